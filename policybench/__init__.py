"""Which cluster scheduling policy to use, by how much, and how sure that is."""

import importlib
from typing import TYPE_CHECKING, Any

from policybench.errors import NoGpuError, PolicybenchError, UsageError

if TYPE_CHECKING:
    from policybench import plots
    from policybench.analysis.verdicts import verdicts
    from policybench.prediction import predict
    from policybench.run import Run, load
    from policybench.sweeping.api import sweep
    from policybench.sweeping.here import measure
    from policybench.tracking import compare, history

__version__ = "0.1.0"
__all__ = [
    "NoGpuError",
    "PolicybenchError",
    "Run",
    "UsageError",
    "compare",
    "history",
    "load",
    "measure",
    "plots",
    "predict",
    "sweep",
    "verdicts",
]

# Imported on first use: `--help` and the workers should not wait for pandas.
_HOMES = {
    "Run": "run",
    "compare": "tracking",
    "history": "tracking",
    "load": "run",
    "measure": "sweeping.here",
    "predict": "prediction",
    "sweep": "sweeping.api",
    "verdicts": "analysis.verdicts",
}


def __getattr__(name: str) -> Any:
    if name == "plots":
        return importlib.import_module(f"{__name__}.plots")
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module(f"{__name__}.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
