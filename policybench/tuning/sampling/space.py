"""The problem sizes of one kernel. There may be too many to list, so they are sampled."""

import itertools
import math
from collections.abc import Collection, Sequence
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from policybench.model.cells import Params
from policybench.model.spec import Spec

_MOST_LISTED = 96
_HELD_OUT_ONE_IN = 4


class Space:
    """A size is a row of the spec's `sizes`, with a value of each other parameter."""

    def __init__(self, spec: Spec, kernel: str, tunable: Collection[str]) -> None:
        given = {name: each for name, each in spec.params[kernel].items() if name not in tunable}
        self._names = list(given)
        self._weights = spec.sizes_of(kernel)
        self._rows = sorted(self._weights, key=_in_order)
        self._ranges: dict[str, Sequence[Any]] = {
            name: each if isinstance(each, range) else sorted(each, key=_text_last)
            for name, each in given.items()
            if each
        }
        self._lengths = [len(self._rows), *map(len, self._ranges.values())]
        self.count = math.prod(self._lengths)
        self.is_listed = self.count <= _MOST_LISTED

    @cached_property
    def bounds(self) -> dict[str, list[Any]]:
        """Of the parameters that vary."""
        found = {}
        for name in self._names:
            listed = self.values_of(name)
            known = {listed[0], listed[-1]} if isinstance(listed, range) else set(listed)
            has_text = any(isinstance(value, str) for value in known)
            if len(known) > 1:
                found[name] = sorted(map(str, known)) if has_text else [min(known), max(known)]
        return found

    def values_of(self, name: str) -> Sequence[Any]:
        return self._ranges.get(name) or list({dict(row)[name] for row in self._rows})

    @property
    def constants(self) -> dict[str, Any]:
        first = self._size([0] * len(self._lengths))
        return {name: value for name, value in first if name not in self.bounds}

    def named(self, size: Params) -> dict[str, Any]:
        """As a heuristic takes it."""
        sizes = ((name, value) for name, value in size if name in self.bounds)
        return {n: str(v) if isinstance(self.bounds[n][0], str) else v for n, v in sizes}

    def weight(self, size: Params) -> float:
        return self._weights[tuple(each for each in size if each[0] not in self._ranges)]

    def held_out(self, count: int, seed: int) -> list[Params]:
        """Sizes that stand for all the others. The ends and the heavy sizes are left to the fit."""
        if not self.is_listed:
            sample = self.sample(min(count, self.count // _HELD_OUT_ONE_IN), seed)
            return [size for size in sample if size not in self.essential]
        rng = np.random.default_rng(seed)
        others = [size for size in self.every() if size not in self.essential]
        parts = range(0, len(others), _HELD_OUT_ONE_IN)
        return [others[rng.integers(at, min(at + _HELD_OUT_ONE_IN, len(others)))] for at in parts]

    @cached_property
    def essential(self) -> list[Params]:
        """The corners, where a launch is likeliest to fail, and the sizes that weigh most."""
        ends = itertools.product(*({0, length - 1} for length in self._lengths))
        places: list[Sequence[int]] = list(itertools.islice(ends, 8))
        weights = np.array([self._weights[row] for row in self._rows])
        for row in np.argsort(-weights)[: min(32, len(weights) // 4)]:
            if weights[row] > 2 * weights.mean():
                places.append([row, *(length // 2 for length in self._lengths[1:])])
        return list(dict.fromkeys(map(self._size, places)))

    def every(self) -> list[Params]:
        return [*map(self._size, itertools.product(*map(range, self._lengths)))]

    def sample(self, count: int, seed: int, favours_small: bool = False) -> list[Params]:
        """Spread evenly, or evenly in the logarithm, since launches differ more at small sizes."""
        from scipy.stats import qmc

        shares = qmc.Halton(len(self._lengths), seed=seed).random(count)
        lengths = np.array(self._lengths, float)
        if favours_small:
            # The values of a range grow by its step, so their logarithm follows from its start.
            spans = self._ranges.values()
            starts = [max(r.start / r.step, 4) if isinstance(r, range) else 1e9 for r in spans]
            offsets = np.array([1e9, *starts])
            shares = offsets * np.expm1(shares * np.log1p(lengths / offsets)) / lengths
        places = np.minimum((shares * lengths).astype(np.int64), np.array(self._lengths) - 1)
        return list(dict.fromkeys(map(self._size, places.tolist())))

    def positions(self, sizes: Sequence[Params]) -> NDArray[np.float64]:
        """Coordinates from 0 to 1, in which near sizes are alike."""
        table = pd.DataFrame([self.named(size) for size in sizes])
        columns = []
        for name, ends in self.bounds.items():
            if isinstance(ends[0], str):
                columns.append(table[name].map(ends.index).to_numpy(float))
            else:
                span = float(ends[1]) - ends[0]
                shares = (table[name].to_numpy(float) - ends[0]) / span
                columns.append(np.sqrt(shares))
        return np.column_stack(columns)

    def _size(self, places: Sequence[int]) -> Params:
        row, *others = places
        known = dict(self._rows[row])
        for (name, listed), place in zip(self._ranges.items(), others, strict=True):
            known[name] = listed[place]
        return tuple((name, known[name]) for name in self._names)


def _text_last(value: Any) -> tuple[bool, Any]:
    return isinstance(value, str), value


def _in_order(size: Params) -> list[tuple[bool, Any]]:
    return [_text_last(value) for _, value in size]
