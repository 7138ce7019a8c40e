"""The kinds of run. Each is a type of `Metadata` that names its judge and its presenter.

They are named as text, so that the harness imports no feature, and a run only its own kind.
"""

from typing import ClassVar

from policybench.model.metadata import Metadata

KINDS = {
    "sweep": "policybench.model.kinds:SweptRun",
    "measure": "policybench.model.kinds:MeasuredRun",
    "paired": "policybench.tracking.versions.kind:PairedRun",
    "tune": "policybench.tuning.kind:TunedRun",
    "watch": "policybench.programs.kinds:WatchedRun",
    "verify": "policybench.programs.kinds:VerifiedRun",
}
SWEEP_AGAINST = "policybench.tracking.versions.api:sweep_against"
FINISH_STOPPED_WATCH = "policybench.programs.watch.from_logs:finish_stopped_watch"
"""Makes a run from a folder of logs, for whichever command opens it first."""


class SweptRun(Metadata, frozen=True, tag="sweep"):
    judge: ClassVar[str] = "policybench.analysis.results:Results"
    presenter: ClassVar[str] = "policybench.report.presenters.sweep:SweepPresenter"
    strategy: ClassVar[str] = "policybench.measuring.sweeping:Sweep"


class MeasuredRun(Metadata, frozen=True, tag="measure"):
    judge: ClassVar[str] = "policybench.analysis.results:Results"
    presenter: ClassVar[str] = "policybench.report.presenters.measure:MeasurePresenter"
