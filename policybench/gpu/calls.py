"""Errors from the driver, as exceptions with a cause."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from cuda.bindings import driver

from policybench.gpu.interface import CellFailure
from policybench.workloads.workload import Unlaunchable


class DriverError(RuntimeError):
    pass


def checked(result: tuple[Any, ...]) -> Any:
    """The value, or values, that a cuda.bindings call returned after its status."""
    status, *values = result
    if status:
        raise DriverError(status.name)
    return values[0] if len(values) == 1 else tuple(values)


@contextmanager
def reporting_faults() -> Iterator[None]:
    """Raise a kernel's fault as a `CellFailure`, whichever library's call ran into it.

    A fault poisons the context: every later call returns the same status.
    """
    try:
        yield
    except (CellFailure, Unlaunchable):
        raise
    except Exception as error:
        (status,) = driver.cuCtxSynchronize()
        if status:
            raise CellFailure("fault", f"the kernel faulted with {status.name}") from error
        raise
