"""When to use a policy, when to avoid it and when not to bother, as far as one run shows.

A rule is one or two tests that an engineer can make before measuring. It describes the run's cells,
exceptions and all, and is no forecast for a kernel that is unlike them.
"""

import itertools
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from policybench.analysis.results import Results
from policybench.model.axes import CONDITIONS

USE, AVOID, SKIP, OTHER = "use", "avoid", "skip", "other"
WAVES_SAVED = "waves_saved"
_CATEGORY_COLUMNS = ("kernel", "gpu", "block_size", "waves", *CONDITIONS)
_ORDERED_COLUMNS = ("cluster_size", "occupancy")
# A rule's score is multiplied by these: for each test, and for a test of the kernel or the waves.
_TEST_WEIGHT, _KERNEL_WEIGHT, _WAVES_WEIGHT = 0.85, 0.9, 1.2
LEAST_SAME_TO_SKIP = 0.8
_MOST_RULES, _MIN_SCORE_SHARE = 2, 0.15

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
    """The verdicts that pass its tests, and that no other rule has."""

    has_exceptions: bool = False
    """Whether an earlier rule took verdicts that pass. The order is SKIP, AVOID, USE."""


def with_waves_saved(results: Results) -> pd.DataFrame:
    """The run's verdicts, each with whether its policy needs fewer waves than the baseline.

    `fit` and `baseline_fit` are the blocks that fit at once under the two.
    """
    rows = results.verdicts
    placement = results.tables.placement.astype({"policy": str}).set_index(["cell", "policy"])
    arm, base = (
        placement.reindex(pd.MultiIndex.from_frame(rows[["cell", side]])).set_axis(rows.index)
        for side in ("policy", "baseline")
    )
    saves = (arm["waves_needed"] < base["waves_needed"]).fillna(False).astype(bool)
    fits = {"fit": arm["resident_blocks"], "baseline_fit": base["resident_blocks"]}
    return rows.assign(**{WAVES_SAVED: saves}, **fits)


def rules(rows: pd.DataFrame) -> list[Rule]:
    """The rules that describe the verdicts of one policy against one baseline."""
    faster, slower, same = (np.asarray(rows["verdict"] == v) for v in ("faster", "slower", "same"))
    size = np.abs(np.log(rows["ratio"].fillna(1).to_numpy()))
    candidates = list(_conjunctions(rows))

    def to_use(new: Mask) -> float:
        if faster[new].mean() < 0.7 or slower[new].mean() > 0.15:
            return 0
        return faster[new].mean() * (size[new & faster].sum() - 2 * size[new & slower].sum())

    def to_avoid(new: Mask) -> float:
        lost = size[new & slower].sum()
        won = size[new & faster].sum()
        return lost - won if slower[new].mean() >= 0.2 and lost >= 2 * won else 0

    def to_skip(new: Mask) -> float:
        never_matters = same[new].mean() >= LEAST_SAME_TO_SKIP and not (faster | slower)[new].any()
        return same[new].sum() if never_matters else 0

    found = []
    covered = np.zeros(len(rows), bool)
    for advice, score in ((SKIP, to_skip), (AVOID, to_avoid), (USE, to_use)):
        min_score = 0.0
        covered_by_other_advice = covered.copy()
        for _ in range(_MOST_RULES):
            scores = [
                _generality(tests) * score(new) if (new := mask & ~covered).any() else 0
                for tests, mask in candidates
            ]
            top = max(scores)
            if top <= min_score:
                break
            tests, mask = candidates[scores.index(top)]
            found.append(
                Rule(
                    advice,
                    tests,
                    rows[mask & ~covered],
                    bool((mask & covered_by_other_advice).any()),
                )
            )
            covered = covered | mask
            min_score = _MIN_SCORE_SHARE * top
    found.sort(key=lambda rule: (USE, AVOID, SKIP).index(rule.advice))
    return found if covered.all() else [*found, Rule(OTHER, (), rows[~covered])]


def _generality(tests: tuple[Test, ...]) -> float:
    """A short rule, and one that rests on a mechanism, carries over to other kernels best."""
    weights = {"kernel": _KERNEL_WEIGHT, WAVES_SAVED: _WAVES_WEIGHT}
    return _TEST_WEIGHT ** len(tests) * float(np.prod([weights.get(t.column, 1) for t in tests]))


def _conjunctions(rows: pd.DataFrame) -> Iterator[tuple[tuple[Test, ...], Mask]]:
    singles = [(test, mask) for test, mask in _tests(rows) if mask.any() and not mask.all()]
    yield (), np.ones(len(rows), bool)
    yield from (((test,), mask) for test, mask in singles)
    for (first, one), (second, other) in itertools.combinations(singles, 2):
        if first.column != second.column and (both := one & other).any():
            yield (first, second), both


def _tests(rows: pd.DataFrame) -> Iterator[tuple[Test, Mask]]:
    yield Test(WAVES_SAVED, "is", True), rows[WAVES_SAVED].to_numpy()
    for column in (*_CATEGORY_COLUMNS, *_ORDERED_COLUMNS):
        codes, values = pd.factorize(rows[column], use_na_sentinel=False)
        for code, value in enumerate(values[:40]):
            if not (pd.isna(value) and column not in CONDITIONS):
                yield Test(column, "is", value), codes == code
    for column in _ORDERED_COLUMNS:
        numbers = rows[column].to_numpy(float, na_value=np.nan)
        for value in sorted(rows[column].dropna().unique()):
            yield Test(column, "at least", value), numbers >= value
            yield Test(column, "at most", value), numbers <= value
