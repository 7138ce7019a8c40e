"""`policybench.fit_heuristic`: a heuristic from times that have been measured already."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from os import PathLike
from typing import Any

import numpy as np
import pandas as pd
from msgspec import structs

from policybench.analysis.parameters import OUR_COLUMNS, column_of, parameter_names
from policybench.analysis.results import Results
from policybench.api.run import Run, as_run, parts_of
from policybench.errors import UsageError
from policybench.model import values
from policybench.model.axes import BY_NAME, CONDITIONS, GRID_AXES
from policybench.model.policies import CONTROL
from policybench.model.values import FreeParameter
from policybench.tuning.heuristics.fitting import Timings, fit_tree
from policybench.tuning.heuristics.heuristic import Heuristic, require_free_names, weighted_mean
from policybench.tuning.heuristics.tree import (
    FEWEST_SIZES,
    MOST_LEAVES,
    Choices,
    Fitted,
    Node,
    worked_out,
)

Present = Callable[..., Mapping[str, Any] | None] | Mapping[str, Any] | None
_LAUNCH_AXES = [name for name, axis in BY_NAME.items() if axis.role == "choice"]
_MOST_POOLED_SCATTER = 0.03


def fit_heuristic(
    samples: Any,
    sizes: str | Sequence[str] | None = None,
    choices: str | Sequence[str] | None = None,
    present: Present = None,
    *,
    most_leaves: int = MOST_LEAVES,
) -> Heuristic:
    """Fit a small decision tree from problem sizes to launches. It needs no GPU.

    `samples` is a Run or its folder, or a DataFrame with the columns `sizes`, `choices`, `time_us`
    and perhaps `weight`. `choices` defaults to the launch axes and `policy`. For a run, `sizes`
    defaults to its parameters, and its tunable ones are choices too.

    `present` takes the sizes as keywords and returns a dict of choices, or is such a dict with
    expressions in it. The heuristic keeps that launch wherever no gain is clear.
    """
    most_leaves = values.integer("most_leaves", most_leaves, 1, 64)
    if isinstance(samples, pd.DataFrame):
        return _fit(samples, sizes, choices, present, most_leaves)
    if not isinstance(samples, Run | str | PathLike):
        raise values.rejected("samples", samples, "a Run, a run's folder or a DataFrame")
    results, *others = parts_of(as_run(samples))
    if others or len(results.meta.kernels) > 1:
        raise UsageError("A heuristic is for one kernel on one GPU. Give those rows of `summary`.")
    (kernel,) = results.meta.kernels
    return fit_to_run(results, kernel, sizes, choices, present, most_leaves)


def fit_to_run(
    results: Results,
    kernel: str,
    sizes: Any = None,
    choices: Any = None,
    present: Present = None,
    most_leaves: int = MOST_LEAVES,
) -> Heuristic:
    record = results.meta.kernels[kernel]
    rows = results.public(results.launch_times)
    rows = rows[rows["kernel"] == kernel]
    tunable = [column_of(name) for name in record.tunable]
    parameters = [column_of(name) for name in parameter_names(rows)]
    sizes = sizes or [n for n in parameters if n not in tunable and rows[n].nunique() > 1]
    sizes = _columns("sizes", sizes, rows)
    if not choices:
        axes = _varying_at_a_size(rows, sizes, _LAUNCH_AXES) if record.takes_shape else []
        choices = [*tunable, *axes, "policy"]
    choices = _columns("choices", choices, rows)
    if present is None and "present" in rows and rows["present"].any():
        known = _launch_columns(rows[rows["present"]], [*sizes, *choices]).to_dict("records")
        by_size = {tuple(row.pop(name) for name in sizes): row for row in known}

        def present(**size: Any) -> Mapping[str, Any] | None:
            return _with_one_grid(by_size.get(tuple(size[name] for name in sizes)))

    # Between sizes, nothing here knows whether `where` holds, and a few say little of the rest.
    is_sparse = len(rows[sizes].drop_duplicates()) < FEWEST_SIZES
    only_timed_sizes = is_sparse or bool(results.meta.spec.get("where"))
    return _fit(rows, sizes, choices, present, most_leaves, only_timed_sizes)


def _fit(
    frame: pd.DataFrame,
    sizes: Any,
    choices: Any,
    present: Present,
    most: int,
    only_timed_sizes: bool = False,
) -> Heuristic:
    frame = frame.rename(columns=lambda name: _spelled(name, frame))
    sizes = _columns("sizes", sizes, frame)
    require_free_names(sizes)
    _columns("samples", "time_us", frame)
    for column in ("gpu", "kernel"):
        if column in frame and column not in sizes and frame[column].nunique() > 1:
            raise UsageError(f"A heuristic is for one {column}. Select the rows of one.")
    if "policy" in frame:
        frame = frame[frame["policy"] != CONTROL]
    if not choices:
        axes = _varying_at_a_size(frame, sizes, [name for name in _LAUNCH_AXES if name in frame])
        choices = [*axes, *(["policy"] if "policy" in frame else [])]
    choices = _columns("choices", choices, frame)
    for name in choices:
        for value in frame[name].unique():
            if isinstance(value, str) and value in sizes:
                raise UsageError(f"choices: {name} has the value {value}, a size. Rename one.")
    conditions = [name for name in CONDITIONS if name in frame and name not in sizes]
    floats = frame[[*sizes, *choices]].select_dtypes(float)
    frame = frame.assign(**floats.convert_dtypes()).reset_index(drop=True)
    timings = _timings(frame, sizes, choices, conditions)
    _require_nothing_pooled(frame, [*sizes, *choices, *conditions])
    constants = _constants(frame, [*sizes, *choices])
    if present is not None:
        timings = _with_present(timings, present, constants, frame)

    first = frame.iloc[0]
    fitted = Fitted(
        kernel=str(first.get("kernel", "kernel")),
        gpu=str(first.get("gpu", "")),
        tree=fit_tree(timings, most),
        bounds=bounds_of(timings.sizes),
        present=_completed(present, timings) if isinstance(present, Mapping) else None,
        constants=constants,
        only_sizes=timings.sizes.drop_duplicates().to_dict("records") if only_timed_sizes else [],
    )
    rows = _in_sample(fitted, timings)
    gain = 1 - weighted_mean(rows, "ratio")
    known = present if callable(present) else None

    tree = fitted.tree.with_leaves(lambda _, leaf: Node(_with_one_grid(leaf.launch)))
    fitted = structs.replace(fitted, tree=tree, present=_with_one_grid(fitted.present))
    return Heuristic(fitted, rows, gain=(gain, np.nan, np.nan), _present=known)


def _with_one_grid(launch: Choices | None) -> Choices | None:
    """A launch has `waves` or `grid`, and its row is empty for the other."""
    return launch and {k: v for k, v in launch.items() if k not in GRID_AXES or v != ""}


def _require_nothing_pooled(frame: pd.DataFrame, keys: list[str]) -> None:
    """Rows that share the keys are averaged, which is right only if they are repeats."""
    log_times = np.log(pd.to_numeric(frame["time_us"]).astype(float))
    group = frame.groupby(keys, dropna=False, observed=True).ngroup()
    residuals = log_times - log_times.groupby(group).transform("mean")
    for name, column in frame.drop(columns=keys).items():
        is_a_setting = name in (*_LAUNCH_AXES, "policy") or name not in OUR_COLUMNS
        is_a_reading = column.dtype.kind == "f" and (column % 1).any() and name != "waves"
        if is_a_setting and not is_a_reading:
            effects = residuals.groupby([group, column.astype(str)]).transform("mean")
            if effects.abs().quantile(0.75) > _MOST_POOLED_SCATTER:  # a few rows may be noisy
                raise UsageError(
                    f"The times depend on {name}. Add it to sizes or choices, or select one value. "
                    "If it only numbers repeats, drop that column."
                )


def _constants(frame: pd.DataFrame, keys: list[str]) -> dict[str, Any]:
    """The parameters and the block size, where the heuristic was fitted at just one value."""
    names = [*map(column_of, parameter_names(frame)), "block_size"]
    columns = [frame[name] for name in names if name in frame and name not in keys]
    return {each.name: each.tolist()[0] for each in columns if each.nunique(dropna=False) == 1}


def bounds_of(sizes: pd.DataFrame) -> dict[str, list[Any]]:
    return {
        name: sorted(set(column)) if column.dtype == object else column.agg(["min", "max"]).tolist()
        for name, column in sizes.items()
    }


def as_sizes(frame: pd.DataFrame) -> pd.DataFrame:
    """Each column as plain numbers, or else as text."""
    columns = {}
    for name, column in frame.items():
        is_number = column.dtype.kind in "iufb"
        columns[name] = pd.Series(column.tolist()) if is_number else column.map(str).astype(object)
    return pd.DataFrame({name: each.reset_index(drop=True) for name, each in columns.items()})


def _spelled(name: Any, frame: pd.DataFrame) -> Any:
    is_ours = values.normal(name) in ("time_us", "policy", "weight", *_LAUNCH_AXES)
    return values.normal(name) if is_ours and values.normal(name) not in frame else name


def _columns(key: str, given: Any, frame: pd.DataFrame) -> list[str]:
    if given is None or not len(given):
        raise UsageError(f"{key}: name at least one column that varies, as in {key}=['batch'].")
    names = [str(name) for name in frame.columns]
    return [*values.axis(key, given, lambda key, name: values.choice(key, name, names))]


def _varying_at_a_size(frame: pd.DataFrame, sizes: list[str], names: list[str]) -> list[str]:
    """An axis that only follows the size is no choice."""
    if not sizes or not names:
        return []
    counts = _launch_columns(frame, [*sizes, *names]).groupby(sizes)[names].nunique(dropna=False)
    return [name for name in names if counts[name].max() > 1]


def _launch_columns(frame: pd.DataFrame, names: list[str]) -> pd.DataFrame:
    """Those columns, with each axis as a spec spells it."""
    table = frame[names].astype(object)
    if "cluster_size" in names and "cluster_shape" in frame:
        shapes = frame["cluster_shape"].astype(object)
        table["cluster_size"] = shapes.map(lambda text: FreeParameter().parse("", str(text)))
    for name in set(names) & set(_LAUNCH_AXES):
        table[name] = table[name].where(table[name].notna(), BY_NAME[name].null)
    return table


def _timings(
    frame: pd.DataFrame, sizes: list[str], choices: list[str], conditions: list[str]
) -> Timings:
    if frame.empty or frame[sizes].isna().any(axis=None):
        raise UsageError("samples: every row needs its sizes, and there must be a row.")
    times = pd.to_numeric(frame["time_us"], errors="coerce").astype(float)
    if (times <= 0).any() or (times.isna() & frame["time_us"].notna()).any():
        raise UsageError(
            "time_us must hold positive numbers. Leave it empty where a launch failed."
        )
    for column in {"status", "outcome"} & set(frame):
        times = times.mask(frame[column] == "failed", np.inf)
    launches = _launch_columns(frame, choices)
    launch = launches.groupby(choices, dropna=False, sort=False).ngroup()
    size = frame.groupby([*sizes, *conditions], dropna=False, sort=False, observed=True).ngroup()
    table = times.groupby([size, launch]).mean().unstack().fillna(np.inf).to_numpy()
    weights = frame["weight"].groupby(size).mean() if "weight" in frame else np.ones(len(table))
    weights = np.asarray(weights, float)
    if not (weights >= 0).all() or not weights.any():
        raise UsageError("weight must hold numbers from 0, and not only 0.")
    ran = np.isfinite(table).any(axis=1)
    if not ran.any():
        raise UsageError("samples: no launch has a time.")
    policies = list(frame["policy"].unique()) if "policy" in frame else [""]
    return Timings(
        sizes=as_sizes(frame.loc[~size.duplicated(), sizes][ran]),
        weights=weights[ran],
        launches=values.plain(launches[~launch.duplicated()].to_dict("records")),
        times_us=table[ran],
        present_us=None,
        plain_policy=next(
            (p for p in ("UNSET", "DEFAULT", "SPREAD") if p in policies), policies[0]
        ),
    )


def _completed(launch: Mapping[str, Any], timings: Timings) -> Choices:
    """With just the choices. One that names no policy has the plain one."""
    given = {"policy": timings.plain_policy, **launch}
    if not given.keys().isdisjoint(GRID_AXES):
        given = dict.fromkeys(GRID_AXES, "") | given
    missing = [name for name in timings.launches[0] if name not in given]
    if missing:
        raise UsageError(f"present: it gives no {missing[0]}. Give every choice.")
    policies = {values.normal(each.get("policy")): each.get("policy") for each in timings.launches}
    given["policy"] = policies.get(values.normal(given["policy"]), given["policy"])
    return {name: values.plain(given[name]) for name in timings.launches[0]}


def _with_present(
    timings: Timings, present: Any, constants: Mapping[str, Any], frame: pd.DataFrame
) -> Timings:
    rows_at = as_sizes(frame[timings.sizes.columns]).groupby([*timings.sizes]).indices
    present_us = []
    for size, times_us in zip(timings.sizes.to_dict("records"), timings.times_us, strict=True):
        given = present(**size) if callable(present) else worked_out(present, constants | size)
        if not isinstance(given, Mapping):
            raise values.rejected("present", given, "a function that returns a dict of choices")
        launch = _completed(given, timings)
        key = tuple(size.values())
        rows = frame.iloc[rows_at[key if len(key) > 1 else key[0]]]
        is_timed = launch in timings.launches and times_us[timings.launches.index(launch)] < np.inf
        if not is_timed or not _was_measured(given, given.keys() - launch.keys(), rows):
            raise UsageError(f"present: {dict(given)} has no time at {size}. Measure it there.")
        present_us.append(times_us[timings.launches.index(launch)])
    return replace(timings, present_us=np.array(present_us))


def _was_measured(launch: Mapping[str, Any], names: set[str], rows: pd.DataFrame) -> bool:
    """For the parts of a launch that are no choice, as far as the rows tell."""
    for name in names & set(rows):
        measured = _launch_columns(rows, [name])[name].tolist()
        is_same_text = values.normal(launch[name]) in map(values.normal, measured)
        if launch[name] not in measured and not is_same_text:
            return False
    return True


def _in_sample(fitted: Fitted, timings: Timings) -> pd.DataFrame:
    present_us = np.full(len(timings.sizes), np.nan)
    present_us = present_us if timings.present_us is None else timings.present_us
    time_us = present_us.copy()
    for row, size in enumerate(timings.sizes.to_dict("records")):
        launch = fitted.launch_at(size)
        if launch is not None:
            time_us[row] = timings.times_us[row, timings.launches.index(launch)]
    return timings.sizes.assign(
        weight=timings.weights,
        time_us=time_us,
        present_us=present_us,
        ratio=time_us / present_us,
        over_best=time_us / timings.best_us,
    )
