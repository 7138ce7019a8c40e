"""Why a tuned launch beats the present one, from where the blocks of each went."""

from typing import Any

import pandas as pd

from policybench.analysis.explain import UNEXPLAINED
from policybench.model.settings_text import parse_settings, settings_text
from policybench.model.values import counted
from policybench.store.tables import Tables

_MORE_THREADS_FACTOR = 1.4


def why_it_wins(tables: Tables, explanations: pd.DataFrame, winner: Any) -> str:
    """Why the winner beats the present launch, or failing that why its policy wins its cell."""
    of_winner = explanations[
        (explanations["cell"] == winner.cell) & (explanations["policy"] == winner.policy)
    ]
    policy_reason = " ".join(of_winner.loc[of_winner["cause"] != UNEXPLAINED, "why"])
    if pd.isna(winner.present_cell):
        return policy_reason
    if winner.verdict != "faster":
        return ""
    if winner.present_cell == winner.cell:
        return (
            " ".join(of_winner["why"])
            if (of_winner["baseline"] == winner.present_policy).all()
            else ""
        )
    evidence = tables.placement.merge(tables.cells, on="cell").set_index(["cell", "policy"])
    keys = (winner.cell, winner.policy), (winner.present_cell, winner.present_policy)
    if not all(key in evidence.index for key in keys):
        return policy_reason
    new, old = (evidence.loc[key] for key in keys)
    if pd.isna(new["idle_tail"]) or pd.isna(old["idle_tail"]):
        lead = _extra_wave(old) if pd.notna(old["waves_needed"]) else ""
        untraced = (
            "The launches were not traced, so the gain could come from placement or from the code."
        )
        return f"The present launch {lead}. {untraced}" if lead else untraced
    before, after = (parse_settings(launch["params"]).items() for launch in (old, new))
    changed = settings_text(each for each in after if each not in before)
    also = f"The winner also has {changed}, which may explain more." if changed else ""
    return " ".join(
        filter(None, [_placement_difference(old, new, winner.ratio), also, policy_reason])
    )


def _placement_difference(old: Any, new: Any, ratio: float) -> str:
    if new["waves_needed"] < old["waves_needed"] and (wave := _extra_wave(old)):
        waves = "one wave" if new["waves_needed"] == 1 else f"{new['waves_needed']} waves"
        return f"The present launch loses a wave: it {wave}. The winner needs only {waves}."
    # What the present launch would save by keeping the SMs as busy as the winner does.
    if 1 - (1 - old["idle_tail"]) / (1 - new["idle_tail"]) >= (1 - ratio) / 2:
        idle = round(old["sm_count"] - old["sms_used"])
        causes = [_extra_wave(old), f"never uses {counted(idle, 'SM')}" if idle > 0 else ""]
        cause = " and ".join(filter(None, causes)) or "loads the SMs unevenly"
        return (
            f"The present launch {cause}, so SMs stand idle for {old['idle_tail']:.0%} of its "
            f"time, against {new['idle_tail']:.0%} for the winner."
        )
    before, after = (min(r["blocks"], r["resident_blocks"]) * r["block_size"] for r in (old, new))
    if after >= _MORE_THREADS_FACTOR * before:
        return (
            f"The winner keeps {after:,} threads on the GPU at once, and the present launch only "
            f"{before:,}, which leaves it fewer threads to hide latency with."
        )
    return "Idle SMs do not account for it: the winner's blocks get through the work sooner."


def _extra_wave(launch: Any) -> str:
    waves = launch["waves_needed"]
    resident = launch["resident_blocks"]
    last = launch["blocks"] - (waves - 1) * resident
    if waves < 2 or last > resident / 2:
        return ""
    return f"fits {resident:,} blocks at once and needs another wave for its last {last:,}"
