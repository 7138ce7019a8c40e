"""Which cluster scheduling policy to use, by how much, and how sure that is."""

import importlib
from typing import TYPE_CHECKING, Any

from policybench.errors import NoGpuError, PolicybenchError, UsageError
from policybench.version import __version__ as __version__

if TYPE_CHECKING:
    from policybench import plots
    from policybench.api.measure import measure
    from policybench.api.predict import predict
    from policybench.api.run import Run, load, verdicts
    from policybench.api.sweep import sweep
    from policybench.programs.apply import apply
    from policybench.programs.verify.api import verify
    from policybench.programs.watch.api import watch
    from policybench.tracking.compare import compare
    from policybench.tracking.history import history
    from policybench.tuning.api import tune
    from policybench.tuning.heuristics.from_samples import fit_heuristic

__all__ = [
    "NoGpuError",
    "PolicybenchError",
    "Run",
    "UsageError",
    "apply",
    "compare",
    "fit_heuristic",
    "history",
    "load",
    "measure",
    "plots",
    "predict",
    "sweep",
    "tune",
    "verdicts",
    "verify",
    "watch",
]

# Imported on first use: `--help` and the workers should not wait for pandas.
_HOMES = {
    "Run": "api.run",
    "load": "api.run",
    "verdicts": "api.run",
    "sweep": "api.sweep",
    "measure": "api.measure",
    "predict": "api.predict",
    "tune": "tuning.api",
    "fit_heuristic": "tuning.heuristics.from_samples",
    "watch": "programs.watch.api",
    "apply": "programs.apply",
    "verify": "programs.verify.api",
    "compare": "tracking.compare",
    "history": "tracking.history",
}


def __getattr__(name: str) -> Any:
    if name == "plots":
        return importlib.import_module(f"{__name__}.plots")
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module(f"{__name__}.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
