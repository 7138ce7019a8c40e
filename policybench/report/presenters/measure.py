"""What a run of `measure` shows: a sweep of one function, which is repeated from Python."""

from policybench.model.axes import AXES
from policybench.report.presenters.base import Reproduction
from policybench.report.presenters.reproduce import python_call
from policybench.report.presenters.sweep import SweepPresenter

_SETTINGS = (
    *("policy", "baseline", "rounds", "max_rounds", "seed", "threshold"),
    *(axis.name for axis in AXES if axis.role == "condition" and axis.name != "launch"),
)


class MeasurePresenter(SweepPresenter):
    def reproduction(self) -> Reproduction:
        meta = self.results.meta
        ((name, record),) = meta.as_dict()["kernels"].items()
        given = {key: meta.spec[key] for key in _SETTINGS if key in meta.spec}
        settings = {"name": name, **record.get("options", {}), **given}
        return python_call("measure", ["fn", "outputs"], settings)
