"""A run in memory, and `load`."""

import logging
import operator
import pkgutil
import warnings
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from os import PathLike
from pathlib import Path
from typing import Any, TypeVar

import pandas as pd

from policybench.analysis.parameters import with_parameters
from policybench.analysis.results import Results, all_warnings, results_of, stacked
from policybench.analysis.samples import cell_columns
from policybench.analysis.statistics.core import VERDICTS
from policybench.analysis.summary import side_by_side
from policybench.analysis.verdicts import ONE_PROCESS, baseline_among, judge_samples
from policybench.errors import UsageError
from policybench.model import values
from policybench.model.kinds import FINISH_STOPPED_WATCH
from policybench.model.presets import THRESHOLD
from policybench.model.values import counted
from policybench.report.presenters.base import Presenter, presenter_of
from policybench.report.selection import selected
from policybench.store.folders import incomplete
from policybench.store.reader import find_runs, read_run, stopped_watches

StrPath = str | PathLike[str]
P = TypeVar("P", bound=Presenter)
log = logging.getLogger("policybench")


@dataclass(frozen=True, eq=False, repr=False)
class Run:
    """The measurements of a sweep, `tune`, `measure`, `watch` or `verify`, or of several together.

    docs/api.md lists the columns of its tables. With several runs, the tables hold them all, `gpu`
    tells them apart, and `meta` is {"runs": [...]}.
    """

    _parts: tuple[Results, ...]
    _graph: Callable[[], Any] | None = None

    @property
    def path(self) -> Path | None:
        """Its folder, if it is one run and was stored."""
        return self._parts[0].path if len(self._parts) == 1 else None

    @cached_property
    def meta(self) -> dict[str, Any]:
        """What run.json holds."""
        if len(self._parts) > 1:
            return {"runs": [run.meta for run in self.runs]}
        return self._parts[0].meta.as_dict()

    @property
    def runs(self) -> tuple["Run", ...]:
        """The single runs that this one is made of."""
        return self._singles if len(self._parts) > 1 else (self,)

    @cached_property
    def samples(self) -> pd.DataFrame:
        """The launches that were timed and kept. `watch` keeps only a sample of a long run's."""
        return self._table("samples")

    @cached_property
    def cells(self) -> pd.DataFrame:
        """Every planned cell, with its status and how it was launched."""
        return self._table("tables.cells")

    @cached_property
    def conditions(self) -> pd.DataFrame:
        """Clocks, throttling and other processes, for each cell and replicate."""
        return self._table("tables.conditions")

    @cached_property
    def placement(self) -> pd.DataFrame:
        """For each cell and policy: what fits on the GPU at once, and where the blocks went."""
        return self._table("tables.placement")

    @cached_property
    def traces(self) -> pd.DataFrame:
        """Each block's SM, start and end, for the cells where the policies differ most."""
        return self._table("tables.traces")

    @cached_property
    def kernels(self) -> pd.DataFrame:
        """The launches that `measure` or `watch` found."""
        return self._table("kernels")

    def graph(self) -> Any:
        """The graph with the winning policies. Call its `launch()` in place of the function."""
        if self._graph is None:
            raise UsageError("Only the run that policybench.measure returns holds a graph.")
        return self._graph()

    @property
    def complete(self) -> bool:
        """Whether all that was planned has been measured."""
        return all(part.meta.complete for part in self._parts)

    @property
    def trusted_samples(self) -> pd.DataFrame:
        """The samples without those of cells that failed in a later replicate."""
        return self._table("trusted_samples")

    @cached_property
    def summary(self) -> pd.DataFrame:
        """Every cell under every policy, with the baseline and the cells that have no times."""
        return self._table("summary")

    @cached_property
    def verdicts(self) -> pd.DataFrame:
        """Each policy of each measured cell against the baseline."""
        return self._table("verdicts")

    @cached_property
    def best(self) -> pd.DataFrame:
        """Each launch and policy that cannot be told from the best of its conditions."""
        return self._table("best").drop(columns=["group", "among"])

    @cached_property
    def tuned(self) -> pd.DataFrame:
        """From `tune`: the winner of each set of conditions, against the present launch."""
        return self._own_table("tuned", "tune")

    @property
    def heuristics(self) -> list[Any]:
        """From `tune` over several sizes: one for each kernel and GPU."""
        return [each for part in self._parts for each in getattr(part, "heuristics", ())]

    @property
    def heuristic(self) -> Any:
        """From `tune` over several sizes: a function from the sizes to a dict of choices."""
        if not self.heuristics:
            raise UsageError("Only `tune` over several sizes gives one. Or use fit_heuristic.")
        if len(self.heuristics) > 1:
            raise UsageError("Each kernel and GPU has its own heuristic. See Run.heuristics.")
        return self.heuristics[0]

    @cached_property
    def safest(self) -> pd.DataFrame:
        """From `tune(worst_case=True)`: one launch, against each of the winners."""
        return self._own_table("safest", "tune")

    @cached_property
    def search(self) -> pd.DataFrame:
        """From `tune`: every candidate, and what became of it."""
        return self._own_table("search", "tune")

    @cached_property
    def windows(self) -> pd.DataFrame:
        """From `watch`: the stretches of the program that were timed under each cell's policies."""
        return self._own_table("windows", "watch")

    @cached_property
    def bands(self) -> pd.DataFrame:
        """From `watch`: verdicts pooled over neighbouring grids. A `faster` band is a rule."""
        return self._own_table("bands", "watch")

    @cached_property
    def verified(self) -> pd.DataFrame:
        """From `verify`: the figure before and after, their ratio, and the verdict."""
        return self._own_table("verified", "verify")

    @cached_property
    def pairs(self) -> pd.DataFrame:
        """From `verify`: the figure and the wall time of each run of the program."""
        return self._own_table("pairs", "verify")

    @cached_property
    def versions(self) -> pd.DataFrame:
        """From `sweep(against=...)`: how each version launched each cell, and what it imported."""
        return self._own_table("versions", "sweep --against")

    @cached_property
    def worst_cases(self) -> pd.DataFrame:
        """For each launch and policy, where it loses most, and whether it is safe throughout."""
        return self._table("worst_cases")

    @cached_property
    def control(self) -> pd.DataFrame:
        """The verdicts on the control arm. Any that is faster or slower is a false alarm."""
        return self._table("control")

    @cached_property
    def explanations(self) -> pd.DataFrame:
        """The faster and slower verdicts, each with a `cause` and a sentence, `why`."""
        return self._table("explanations")

    @property
    def warnings(self) -> list[str]:
        """Reasons to trust the run less."""
        return all_warnings(self._parts)

    def side_by_side(self) -> pd.DataFrame:
        """The ratio and verdict of each cell and policy, with a column for each GPU."""
        return side_by_side(self.verdicts)

    @cached_property
    def _singles(self) -> tuple["Run", ...]:
        return tuple(Run((part,)) for part in self._parts)

    def _table(self, name: str) -> pd.DataFrame:
        return public_table(self._parts, operator.attrgetter(name))

    def _own_table(self, name: str, command: str) -> pd.DataFrame:
        parts = [part for part in self._parts if name in part.own_tables]
        if parts:
            return public_table(parts, lambda part: part.own_tables[name].reset_index(drop=True))
        raise UsageError(f"Only a run of {command} holds `{name}`. See docs/api.md for the others.")

    def __str__(self) -> str:
        from policybench.report.screen import run_screen
        from policybench.report.text.blocks import as_text

        return as_text(run_screen(self._parts))

    def _repr_html_(self) -> str:
        from policybench.report.html.templating import blocks_html
        from policybench.report.screen import notebook_screen

        return blocks_html(notebook_screen(self._parts))

    def __repr__(self) -> str:
        counts = self.verdicts["verdict"].value_counts()
        tally = ", ".join(f"{counts.get(verdict, 0)} {verdict}" for verdict in VERDICTS)
        state = "" if self.complete else "incomplete, "
        gpus = ", ".join(part.gpu for part in self._parts)
        return f"<Run on {gpus}: {state}{counted(len(self.cells), 'cell')}; {tally}>"


def parts_of(run: Run) -> tuple[Results, ...]:
    """For the layers above. They are not public."""
    return run._parts


def public_table(
    parts: Sequence[Results], table_of: Callable[[Results], pd.DataFrame]
) -> pd.DataFrame:
    """From several runs, each row says which it is from."""
    tables = [part.public(table_of(part)) for part in parts]
    if len(parts) == 1:
        return tables[0]
    return stacked(
        table.assign(gpu=part.gpu, run=str(part.path or part.meta.id), commit=part.meta.commit)
        for part, table in zip(parts, tables, strict=True)
    )


def load(path: StrPath | Iterable[StrPath], *more: StrPath) -> Run:
    """Read a run. Given several, or a folder of them, read them together to compare their GPUs."""
    is_list = isinstance(path, Iterable) and not isinstance(path, str | pd.DataFrame)
    given: list[Any] = [*(path if is_list and isinstance(path, Iterable) else [path]), *more]
    odd = [each for each in given if not isinstance(each, str | PathLike)]
    if odd:
        raise UsageError(f"Expected the path of a run's folder, not a {type(odd[0]).__name__}.")
    run = read_all([values.path(each) for each in given])
    for part in parts_of(run):
        if not part.meta.complete:
            log.warning(incomplete(part.path, part.meta))
    return run


def as_run(data: Any) -> Run:
    """From a Run, a run's folder, or a list of those."""
    given = data if isinstance(data, list | tuple) else [data]
    if not given:
        raise UsageError("There is nothing to plot: the list of runs is empty.")
    runs = [each if isinstance(each, Run) else load(each) for each in given]
    return runs[0] if len(runs) == 1 else combined([part for run in runs for part in run._parts])


def presenter_for(data: Any, where: dict[str, Any], kind: type[P], command: str) -> P:
    """Of the first run of that command, or of the first on the chosen `gpu`."""
    parts = as_run(data)._parts
    gpus = pd.DataFrame({"gpu": [part.gpu for part in parts]})
    chosen = selected(gpus, values.table("where", where, ("gpu",)))
    for place in chosen.index:
        presenter = presenter_of(parts[place])
        if isinstance(presenter, kind):
            return presenter
    raise UsageError(f"That plot needs a run of {command}.")


def read_all(paths: Sequence[Path]) -> Run:
    folders = {folder.resolve(): folder for path in paths for folder in runs_at(path)}
    if not folders:
        raise UsageError("No run was given. Name a run's folder, or a folder of runs.")
    return combined([read(folder) for folder in folders.values()])


def runs_at(path: Path) -> list[Path]:
    """The run at `path`, or those inside it. A watch that was stopped first gets its run."""
    for logs in stopped_watches(path):
        pkgutil.resolve_name(FINISH_STOPPED_WATCH)(logs)
    return find_runs(path)


def read(folder: Path) -> Results:
    return results_of(folder, *read_run(folder))


def combined(parts: Sequence[Results]) -> Run:
    """Two runs on one model must not be pooled as if they were one, so their folders name them."""
    names = [part.gpu for part in parts]
    folders = [part.path.resolve().name if part.path else part.meta.id[:8] for part in parts]
    if len(set(zip(names, folders, strict=True))) < len(parts):
        folders = [str(part.path or part.meta.id[:8]) for part in parts]
    models = Counter(names)
    return Run(
        tuple(
            part if models[part.gpu] == 1 else part.labelled(f"{part.gpu} ({folder})")
            for part, folder in zip(parts, folders, strict=True)
        )
    )


def verdicts(samples: Any, baseline: str = "DEFAULT", threshold: float = THRESHOLD) -> pd.DataFrame:
    """Judge every other policy of every cell against `baseline`.

    `samples` is a Run, or a DataFrame with `policy`, `replicate`, `round` and `time_us`. The
    result has the columns that identify a cell, `policy`, `ratio` (mean time over the
    baseline's), its 95% interval `ratio_low` to `ratio_high`, and `verdict`: faster or slower if
    the whole interval is further than `threshold` from 1, same if it is all nearer, else unclear.
    """
    threshold = values.threshold("threshold", threshold)
    if isinstance(samples, Run):
        judged = _verdicts_of_runs(samples._parts, baseline, threshold)
    else:
        judged = with_parameters(judge_samples(samples, baseline, threshold))
    if (judged["replicates"] == 1).any():
        warnings.warn(ONE_PROCESS, stacklevel=2)
    return judged


def _verdicts_of_runs(parts: Sequence[Results], baseline: str, threshold: float) -> pd.DataFrame:
    """Each run is judged as its own kind is, whatever it was loaded with."""
    arms = pd.Series([arm for part in parts for arm in part.meta.arms])
    frames = []
    for part in parts:
        judged = part.against(baseline_among(arms, part.arm_called(baseline)), threshold)
        cells = part.tables.cells[["cell", *cell_columns(part.tables.cells)]]
        frames.append(part.public(cells.merge(judged, on="cell").drop(columns="cell")))
    return stacked(frames)
