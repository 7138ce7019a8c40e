"""A run in memory, and `load`."""

import logging
import warnings
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from os import PathLike
from pathlib import Path
from typing import Any

import pandas as pd

from policybench.analysis.results import Results, all_warnings, results_of, stacked
from policybench.analysis.samples import cell_columns
from policybench.analysis.statistics.core import VERDICTS
from policybench.analysis.summary import side_by_side
from policybench.analysis.verdicts import ONE_PROCESS, baseline_among, judge_samples
from policybench.errors import UsageError
from policybench.model import values
from policybench.model.presets import THRESHOLD
from policybench.model.values import counted
from policybench.store.files import stored_form
from policybench.store.folders import incomplete
from policybench.store.reader import find_runs, read_run, stopped_watches

StrPath = str | PathLike[str]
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
        return stored_form(self._parts[0].meta)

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
        return self._table("cells")

    @cached_property
    def conditions(self) -> pd.DataFrame:
        """Clocks, throttling and other processes, for each cell and replicate."""
        return self._table("conditions")

    @cached_property
    def placement(self) -> pd.DataFrame:
        """For each cell and policy: what fits on the GPU at once, and where the blocks went."""
        return self._table("placement")

    @cached_property
    def traces(self) -> pd.DataFrame:
        """Each block's SM, start and end, for the cells where the policies differ most."""
        return self._table("traces")

    @cached_property
    def kernels(self) -> pd.DataFrame:
        """The launches that `measure` or `watch` found."""
        return stacked(part.kernels for part in self._parts)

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
        return stacked(part.trusted_samples for part in self._parts)

    @cached_property
    def summary(self) -> pd.DataFrame:
        """Every cell under every policy, with the baseline and the cells that have no times."""
        return stacked(part.summary for part in self._parts)

    @cached_property
    def verdicts(self) -> pd.DataFrame:
        """Each policy of each measured cell against the baseline."""
        return stacked(part.verdicts for part in self._parts)

    @cached_property
    def best(self) -> pd.DataFrame:
        """Each launch and policy that cannot be told from the best of its conditions."""
        return stacked(part.best for part in self._parts).drop(columns=["group", "among"])

    @cached_property
    def tuned(self) -> pd.DataFrame:
        """From `tune`: the winner of each set of conditions, against the present launch."""
        return self._own_table("tuned", "tune")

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
    def worst_cases(self) -> pd.DataFrame:
        """For each launch and policy, where it loses most, and whether it is safe throughout."""
        return stacked(part.worst_cases for part in self._parts)

    @cached_property
    def control(self) -> pd.DataFrame:
        """The verdicts on the control arm. Any that is faster or slower is a false alarm."""
        return stacked(part.control for part in self._parts)

    @cached_property
    def explanations(self) -> pd.DataFrame:
        """The faster and slower verdicts, each with a `cause` and a sentence, `why`."""
        return stacked(part.explanations for part in self._parts)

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
        if len(self._parts) == 1:
            return getattr(self._parts[0].tables, name)
        return stacked(getattr(part.tables, name).assign(gpu=part.gpu) for part in self._parts)

    def _own_table(self, name: str, command: str) -> pd.DataFrame:
        if tables := [part.own_tables[name] for part in self._parts if name in part.own_tables]:
            return stacked(tables).reset_index(drop=True)
        raise UsageError(f"Only a run of {command} holds `{name}`. See docs/api.md for the others.")

    def __str__(self) -> str:
        from policybench.report.text.blocks import as_text
        from policybench.report.text.screen import run_screen

        return as_text(run_screen(self._parts))

    def _repr_html_(self) -> str:
        from policybench.report.html.templating import blocks_html
        from policybench.report.text.screen import notebook_screen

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


def load(path: StrPath | Iterable[StrPath], *more: StrPath) -> Run:
    """Read a run. Given several, or a folder of them, read them together to compare their GPUs."""
    is_list = isinstance(path, Iterable) and not isinstance(path, str | pd.DataFrame)
    given: list[Any] = [*(path if is_list and isinstance(path, Iterable) else [path]), *more]
    if odd := [each for each in given if not isinstance(each, str | PathLike)]:
        raise UsageError(f"Expected the path of a run's folder, not a {type(odd[0]).__name__}.")
    run = read_all([values.path(each) for each in given])
    for part in parts_of(run):
        if not part.meta.complete:
            log.warning(incomplete(part.path, part.meta))
    return run


def read_all(paths: Sequence[Path]) -> Run:
    folders = {folder.resolve(): folder for path in paths for folder in runs_at(path)}
    if not folders:
        raise UsageError("No run was given. Name a run's folder, or a folder of runs.")
    return combined([read(folder) for folder in folders.values()])


def runs_at(path: Path) -> list[Path]:
    """The run at `path`, or those inside it. A watch that was stopped first gets its run."""
    for folder in stopped_watches(path):
        from policybench.api.watched_run import finish_stopped_watch

        finish_stopped_watch(folder)
    return find_runs(path)


def read(folder: Path) -> Results:
    return results_of(folder, *read_run(folder))


def combined(parts: Sequence[Results]) -> Run:
    """Two runs on one model must not be pooled as if they were one, so their folders name them."""
    names = [part.gpu for part in parts]
    folders = [part.path.resolve().name if part.path else "" for part in parts]
    if len(set(zip(names, folders, strict=True))) < len(parts):
        folders = [str(part.path) for part in parts]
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
        judged = judge_samples(samples, baseline, threshold)
    if (judged["replicates"] == 1).any():
        warnings.warn(ONE_PROCESS, stacklevel=2)
    return judged


def _verdicts_of_runs(parts: Sequence[Results], baseline: str, threshold: float) -> pd.DataFrame:
    """Each run is judged as its own kind is, whatever it was loaded with."""
    arms, frames = pd.Series([arm for part in parts for arm in part.meta.arms]), []
    for part in parts:
        judged = part.against(baseline_among(arms, part.arm_called(baseline)), threshold)
        cells = part.tables.cells[["cell", *cell_columns(part.tables.cells)]]
        frames.append(cells.merge(judged, on="cell").drop(columns="cell"))
    return stacked(frames)
