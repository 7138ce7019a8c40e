"""Why a policy was faster or slower, from what fitted on the GPU and where the blocks went.

Each rule looks at the slower policy's placement and the faster one's, and gives a sentence only
if its mechanism points the right way. What no rule accounts for is called unexplained.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import pandas as pd

from policybench.analysis.statistics.core import DIFFERENT
from policybench.analysis.verdicts import judge
from policybench.model.values import counted, neighbour_parts

UNEXPLAINED = "unexplained"


@dataclass(frozen=True)
class Case:
    slow: Any
    fast: Any
    """`slow` and `fast` are the two policies' rows of the placement table."""
    gap_us: float
    blocks: int
    cluster_size: int
    sm_count: int
    """The number of SMs that the kernel could use."""
    held_sms: int = 0

    def excess(self, figure: str) -> float:
        """The slower policy's figure minus the faster one's.

        If the cell was not traced this is NaN, which makes every comparison false.
        """
        slow = getattr(self.slow, figure)
        fast = getattr(self.fast, figure)
        return float("nan") if pd.isna(slow) or pd.isna(fast) else float(slow - fast)

    @property
    def neighbour_phrase(self) -> str:
        taken = f"With {self.held_sms} SMs taken by the neighbour and {self.sm_count} left, "
        return taken if self.held_sms else ""

    def covers_gap(self, figure: str) -> bool:
        return self.excess(figure) >= self.gap_us / 2

    @property
    def has_even_blocks(self) -> bool:
        return all(
            side.longest_block_us < 2 * side.mean_block_us for side in (self.slow, self.fast)
        )


def _extra_wave(case: Case) -> str | None:
    slow, fast, blocks = case.slow, case.fast, case.blocks
    if not case.excess("waves_needed") > 0:
        return None
    idle = 0 if pd.isna(slow.sms_used) else round(case.sm_count - slow.sms_used)
    leaves = f" and leaves {idle} SMs idle" if idle else ""
    needs = "a second wave" if slow.waves_needed == 2 else f"{slow.waves_needed} waves"
    other = (
        f"all {blocks}"
        if fast.waves_needed == 1
        else f"{fast.resident_blocks} and needs {fast.waves_needed}"
    )
    return (
        f"{slow.policy} fits {slow.resident_blocks} of the {blocks} blocks at once{leaves}, "
        f"so it needs {needs}; {fast.policy} fits {other}."
    )


def _launch_rate(case: Case) -> str | None:
    slow, fast = case.slow, case.fast
    if not (slow.longest_block_us < slow.span_us / 4 and case.covers_gap("last_start_us")):
        return None
    if case.excess("resident_blocks") or case.excess("sms_used"):
        return None
    return (
        f"The blocks are so short that starting them is the cost: {slow.policy} takes "
        f"{slow.last_start_us:.1f} us to start all {case.blocks}, "
        f"{fast.policy} {fast.last_start_us:.1f} us."
    )


def _fuller_sm(case: Case) -> str | None:
    slow, fast = case.slow, case.fast
    if not (case.excess("most_blocks_on_one_sm") >= 0.5 and case.has_even_blocks):
        return None
    return (
        f"{slow.policy} uses {slow.sms_used:.0f} SMs and gives the busiest "
        f"{round(slow.most_blocks_on_one_sm, 1):g} blocks; {fast.policy} uses {fast.sms_used:.0f} "
        f"and gives the busiest {round(fast.most_blocks_on_one_sm, 1):g}."
    )


def _piled_up_work(case: Case) -> str | None:
    slow, fast = case.slow, case.fast
    # If every block is slower, the cause is not where the slowest ones went.
    is_local = case.excess("mean_block_us") < case.excess("longest_block_us") / 2
    if not (case.covers_gap("longest_block_us") and case.covers_gap("busiest_sm_us") and is_local):
        return None
    return (
        f"{slow.policy} piles {slow.busiest_sm_us:.0f} us of block time onto one SM, where "
        f"{fast.policy}'s busiest has {fast.busiest_sm_us:.0f} us, so its slowest block takes "
        f"{slow.longest_block_us:.1f} us instead of {fast.longest_block_us:.1f}."
    )


def _waiting_for_room(case: Case) -> str | None:
    slow, fast = case.slow, case.fast
    if not (case.covers_gap("last_start_us") and case.excess("doubled_up") <= -0.05):
        return None
    return (
        f"{slow.policy} waits for room on {case.cluster_size} separate SMs, so its last cluster "
        f"starts at {slow.last_start_us:.1f} us; {fast.policy} lets {fast.doubled_up:.0%} of the "
        f"clusters share an SM and starts its last at {fast.last_start_us:.1f} us."
    )


_RULES: dict[str, Callable[[Case], str | None]] = {
    "extra wave": _extra_wave,
    "launch rate": _launch_rate,
    "fuller SM": _fuller_sm,
    "piled-up work": _piled_up_work,
    "waiting for room": _waiting_for_room,
}


def cause_of(case: Case) -> tuple[str, str]:
    lead = "The evidence does not account for this:"
    if case.excess("span_us") < case.gap_us / 4:
        return UNEXPLAINED, f"{lead} the traced launches did not show the difference."
    for cause, rule in _RULES.items():
        sentence = rule(case)
        if sentence:
            return cause, case.neighbour_phrase + sentence
    if pd.isna(case.excess("span_us")):
        return UNEXPLAINED, f"{lead} no extra wave was found, and this launch was not traced."
    if case.covers_gap("mean_block_us") or case.covers_gap("longest_block_us"):
        return (
            UNEXPLAINED,
            f"{lead} blocks run longer under {case.slow.policy}, for no clear reason.",
        )
    return UNEXPLAINED, f"{lead} no single difference in placement is large enough."


def explain(verdicts: pd.DataFrame, placement: pd.DataFrame, sm_counts: pd.Series) -> pd.DataFrame:
    """The faster and slower verdicts of one run, largest first, with `cause` and `why`.

    `sm_counts` has the number of SMs of each cell's GPU or partition.
    """
    different = verdicts[verdicts["verdict"].isin(DIFFERENT)]
    size = different["ratio"].map(lambda ratio: -max(ratio, 1 / ratio))
    different = different.loc[size.sort_values(kind="stable").index]
    evidence = {(row.cell, row.policy): row for row in placement.itertuples()}
    found = []
    for row in different.itertuples():
        sides = [evidence.get((row.cell, policy)) for policy in (row.baseline, row.policy)]
        if None in sides:
            found.append((UNEXPLAINED, "The run holds no placement for this cell."))
            continue
        slow, fast = sides if row.verdict == "faster" else sides[::-1]
        gap_us = abs(row.time_us - row.baseline_us)
        held = neighbour_parts(row.neighbour)[1]
        sizes = row.blocks, row.cluster_size, sm_counts[row.cell] - held, held
        found.append(cause_of(Case(slow, fast, gap_us, *sizes)))
    reasons = pd.DataFrame(found, different.index, ["cause", "why"], dtype=str)
    return pd.concat([different, reasons], axis=1).reset_index(drop=True)


def default_behaviour(
    samples: pd.DataFrame, placement: pd.DataFrame, policies: list[str], threshold: float
) -> str:
    """Which of `policies` DEFAULT behaved like, by time and by what fitted on the GPU."""
    others = [policy for policy in policies if policy not in ("DEFAULT", "UNSET")]
    if "DEFAULT" not in policies or not others or samples.empty:
        return "Sweep DEFAULT and another policy to see which one it behaves like."
    judged = judge(samples, ["cell"], "DEFAULT", threshold)
    fits = placement.pivot(index="cell", columns="policy", values="resident_clusters")
    fits = fits.reindex(columns=policies).astype("float64")
    differences = judged["verdict"].isin(DIFFERENT).groupby(judged["policy"]).sum()
    counts = {
        p: (int(differences[p]), int(((fits[p] - fits["DEFAULT"]).abs() > 0).sum())) for p in others
    }
    cells = judged["cell"].nunique()
    alike = [p for p, (timed, fitted) in counts.items() if timed <= cells / 100 and not fitted]
    detail = "; ".join(
        f"{policy} took another time in {timed}, and fitted another number of blocks in {fitted}"
        for policy, (timed, fitted) in counts.items()
    )
    if len(alike) == len(others):
        tried = " or ".join(others)
        return f"Nothing told DEFAULT from {tried}, in {counted(cells, 'cell')}."
    headline = f"like {' and '.join(alike)}" if alike else "like none of the others"
    return f"DEFAULT behaved {headline}. Of {counted(cells, 'cell')}, {detail}."
