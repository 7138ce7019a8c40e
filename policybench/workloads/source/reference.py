"""The user's functions that say what a kernel must write, and how to compare it."""

import inspect
import pickle
import re
from collections import Counter
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

from policybench.errors import UsageError
from policybench.model import values
from policybench.workloads import arrays
from policybench.workloads.arrays import Held
from policybench.workloads.user_code import FileFunction
from policybench.workloads.workload import Array, Comparison


@dataclass(frozen=True)
class Reference:
    function: FileFunction | bytes
    """A function that was given in Python is held pickled."""

    @classmethod
    def parse(cls, key: str, given: object, folder: Path) -> Self:
        if not callable(given):
            return cls(FileFunction.parse(key, given, folder))
        import cloudpickle  # plain pickle refuses lambdas and what a notebook defines

        try:
            return cls(cloudpickle.dumps(given))
        except Exception as error:
            raise UsageError(
                f"{key} cannot be sent to a worker process ({error}). "
                "Have it use only its arguments and imported modules."
            ) from None

    def taken(self, known: Mapping[str, Any]) -> dict[str, Any]:
        """The known values that the function has parameters for, by its names for them."""
        names = spellings(known)
        parameters = inspect.signature(self.loaded()).parameters
        return {name: known[names[name]] for name in parameters if name in names}

    def loaded(self) -> Callable[..., Any]:
        function = self.function
        return function.load() if isinstance(function, FileFunction) else pickle.loads(function)

    def expected(
        self, xp: Any, known: Mapping[str, Any], outputs: Collection[str]
    ) -> dict[str, Array]:
        """Each array's expected value. `known` has the parameters, scalars and `Held` arrays."""
        held = {name: value for name, value in known.items() if isinstance(value, Held)}
        wanted = self.taken(known).items()
        result = self.loaded()(
            **{n: arrays.as_given(v) if isinstance(v, Held) else v for n, v in wanted}
        )
        if not isinstance(result, Mapping):
            only = outputs or held.keys()
            if len(only) != 1:
                raise UsageError("the reference must return a dict of arrays, by argument name")
            result = dict.fromkeys(only, result)
        expected = {}
        names = spellings(held)
        for spelling, value in result.items():
            name = names[values.choice("reference", spelling, names)]
            answer = arrays.on_gpu(xp, value)
            array = held[name]
            are_float8_bits = answer.array.dtype == array.array.dtype == "uint8"
            encoding = answer.encoding or (array.encoding if are_float8_bits else None)
            expected[name] = arrays.decoded(answer.array, encoding).reshape(array.array.shape)
        return expected


@dataclass(frozen=True)
class _Comparer:
    reference: Reference

    def __call__(self, actual: Array, expected: Array) -> Any:
        return self.reference.loaded()(actual, expected)


def parse_comparison(key: str, table: Mapping[str, Any], folder: Path) -> Comparison:
    function = table.get("compare")
    return Comparison(
        values.flag(f"{key}.unordered", values.plain(table.get("unordered", False))),
        values.number(f"{key}.differing", values.plain(table.get("differing", 0)), 0, 0.5),
        None
        if function is None
        else _Comparer(Reference.parse(f"{key}.compare", function, folder)),
    )


def spellings(names: Collection[str]) -> dict[str, str]:
    """Each name by its spellings. The field job.x is also job_x, and x if that is unambiguous."""
    last = {name: re.split(r"\.|::", name)[-1] for name in names}
    uses = Counter(last.values())
    return {
        **{field: name for name, field in last.items() if uses[field] == 1},
        **{re.sub(r"\W+", "_", name).rstrip("_"): name for name in names},
        **{name: name for name in names},
    }
