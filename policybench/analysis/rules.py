"""When to use a policy, when to avoid it and when not to bother, as far as one run shows.

A rule is one or two tests that an engineer can make before measuring. It describes the run's cells,
exceptions and all, and is no forecast for a kernel that is unlike them.
"""

import itertools
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from policybench.analysis.results import Results
from policybench.analysis.verdicts import as_judged
from policybench.model.axes import CONDITIONS

USE, AVOID, SKIP, OTHER = "use", "avoid", "skip", "other"
WAVES_SAVED = "waves_saved"
_EQUAL = ("kernel", "gpu", "block_size", "waves", *CONDITIONS)
_ORDERED = ("cluster_size", "occupancy")
_SECOND_TEST, _KERNELS_NAME, _MECHANISM = 0.85, 0.9, 1.2  # what each is worth in a rule's score
_MOST_RULES, _WORTH_ADDING = 2, 0.15

Mask = NDArray[np.bool_]


@dataclass(frozen=True)
class Test:
    column: str
    relation: Literal["is", "at least", "at most"]
    value: Any


@dataclass(frozen=True, eq=False)
class Rule:
    advice: str
    tests: tuple[Test, ...]
    rows: pd.DataFrame
    """All the verdicts that pass its tests. For OTHER, those that pass no rule's."""


def with_waves_saved(results: Results) -> pd.DataFrame:
    """Its verdicts, each with whether its policy needs fewer waves than the baseline."""
    rows, waves = as_judged(results.verdicts), results.tables.placement
    waves = dict(
        zip(zip(waves["cell"], waves["policy"], strict=True), waves["waves_needed"], strict=True)
    )
    own, base = (
        pd.array([waves.get(key) for key in zip(rows["cell"], rows[side], strict=True)], "Int64")
        for side in ("policy", "baseline")
    )
    return rows.assign(**{WAVES_SAVED: (own < base).fillna(False).astype(bool)})


def rules(rows: pd.DataFrame) -> list[Rule]:
    """For the verdicts of one policy against one baseline."""
    faster, slower, same = (np.asarray(rows["verdict"] == v) for v in ("faster", "slower", "same"))
    size = np.abs(np.log(rows["ratio"].fillna(1).to_numpy()))
    candidates = list(_conjunctions(rows))

    def to_use(mask: Mask, new: Mask) -> float:
        is_sound = faster[new].mean() >= 0.7 and slower[mask].sum() <= 0.15 * mask.sum()
        return is_sound * (size[new & faster].sum() - 2 * size[new & slower].sum())

    def to_avoid(mask: Mask, new: Mask) -> float:
        lost, won = size[new & slower].sum(), size[new & faster].sum()
        return (slower[new].mean() >= 0.2 and lost >= 2 * won) * (lost - won)

    def to_skip(mask: Mask, new: Mask) -> float:
        return (same[mask].mean() >= 0.8 and not (faster | slower)[mask].any()) * same[new].sum()

    found, covered = [], np.zeros(len(rows), bool)
    for advice, score in ((USE, to_use), (AVOID, to_avoid), (SKIP, to_skip)):
        for tests, mask in _best(candidates, score):
            found.append(Rule(advice, tests, rows[mask]))
            covered |= mask
    return found if covered.all() else [*found, Rule(OTHER, (), rows[~covered])]


def _best(
    candidates: list[tuple[tuple[Test, ...], Mask]], score: Callable[[Mask, Mask], float]
) -> Iterator[tuple[tuple[Test, ...], Mask]]:
    """A later rule is scored by the cells that it adds."""
    taken, least = np.zeros_like(candidates[0][1]), 0.0
    for _ in range(_MOST_RULES):
        scores = [
            _plainness(tests) * score(mask, new) if (new := mask & ~taken).any() else 0
            for tests, mask in candidates
        ]
        if (top := max(scores)) <= least:
            return
        tests, mask = candidates[scores.index(top)]
        yield tests, mask
        taken, least = taken | mask, _WORTH_ADDING * top


def _plainness(tests: tuple[Test, ...]) -> float:
    """A short rule, and one that rests on a mechanism, carries over to other kernels best."""
    weights = {"kernel": _KERNELS_NAME, WAVES_SAVED: _MECHANISM}
    return _SECOND_TEST ** len(tests) * float(np.prod([weights.get(t.column, 1) for t in tests]))


def _conjunctions(rows: pd.DataFrame) -> Iterator[tuple[tuple[Test, ...], Mask]]:
    singles = [(test, mask) for test, mask in _tests(rows) if mask.any() and not mask.all()]
    yield (), np.ones(len(rows), bool)
    yield from (((test,), mask) for test, mask in singles)
    for (first, one), (second, other) in itertools.combinations(singles, 2):
        if first.column != second.column and (both := one & other).any():
            yield (first, second), both


def _tests(rows: pd.DataFrame) -> Iterator[tuple[Test, Mask]]:
    yield Test(WAVES_SAVED, "is", True), rows[WAVES_SAVED].to_numpy()
    for column in (*_EQUAL, *_ORDERED):
        codes, values = pd.factorize(rows[column], use_na_sentinel=False)
        for code, value in enumerate(values[:40]):
            if not (pd.isna(value) and column not in CONDITIONS):
                yield Test(column, "is", value), codes == code
    for column in _ORDERED:
        numbers = rows[column].to_numpy(float, na_value=np.nan)
        for value in sorted(rows[column].dropna().unique()):
            yield Test(column, "at least", value), numbers >= value
            yield Test(column, "at most", value), numbers <= value
