"""The winner at each size: its gain and its reason, its ties, and its code."""

from collections.abc import Iterator
from typing import Any

import pandas as pd

from policybench.analysis.ranking import ties as ties_in
from policybench.model.policies import UNSET
from policybench.model.settings_text import parse_settings, without_node
from policybench.model.values import FreeParameter, counted
from policybench.report.text.blocks import Block
from policybench.report.text.launch_code import also_to_change, code_blocks
from policybench.report.text.views import intervals, numbers
from policybench.tuning.judge import TunedResults
from policybench.tuning.messages import UNTRIED
from policybench.tuning.search_blocks import (
    OUTCOMES,
    launch_name,
    launch_view,
    setting_name,
    shape_axes,
)

_MOST_TIES, MOST_WINNERS_WITH_CODE = 5, 3
_MOSTLY_BLOCKS = 0.9


def winner_blocks(results: TunedResults, table: str) -> Iterator[Block]:
    search, winners = results.search, results.winners
    if not results.meta.complete and search.empty:
        yield Block("The search was cut short, so there is no winner yet.", "strong")
    elif winners.empty:
        yield Block("No launch has been confirmed, so there is no winner.", "strong")
    for _, rows in results.safest.groupby("kernel", sort=False):
        yield from _safest(results, rows, table)
    for number, winner in enumerate(winners.to_dict("records")):
        yield Block()
        yield from _answer(results, winner)
        if winner["verdict"] in ("faster", "") and number < MOST_WINNERS_WITH_CODE:
            yield from _code(results, winner, table)
        yield from _ties(results, winner)
    if len(winners) > MOST_WINNERS_WITH_CODE:
        yield Block(f"Code is shown for only the first {MOST_WINNERS_WITH_CODE} winners.")
    if len(search):
        yield Block()
        yield from search_lines(results)


def _answer(results: TunedResults, winner: dict[str, Any]) -> Iterator[Block]:
    setting = setting_name(results, winner)
    launch = launch_name(results, winner)
    took = f"{winner['time_us']:.1f} us"
    if pd.notna(winner["time_low_us"]):
        took += f" ({winner['time_low_us']:.1f} to {winner['time_high_us']:.1f})"
    if pd.notna(winner["throughput"]):
        took += f", {winner['throughput']:,.0f} {winner['unit']}"
    ratio = f"{winner['ratio']:.3f} ({winner['ratio_low']:.3f} to {winner['ratio_high']:.3f})"
    per_work = ", for each unit of work" if winner["work"] != winner["present_work"] else ""
    gain = f"{ratio} of the present launch's {winner['present_us']:.1f} us{per_work}"
    among_tried = " among those tried" if (results.search["outcome"] == UNTRIED).any() else ""
    dropped = _quickest_dropped(results, winner)
    ruled_out = _other_cluster_size(results, winner)
    if dropped:
        among_tried += " among those that gave the right result"
    if ruled_out:
        among_tried += " at its cluster size"
    if winner["present"]:
        yield Block(
            f"Nothing to gain for {setting}{among_tried}: the present launch is the best.", "strong"
        )
        yield Block(f"It takes {took}: {launch}.")
    elif winner["verdict"] in ("faster", ""):
        yield Block(f"Best for {setting}{among_tried}: {launch}: {took}", "strong")
        if winner["verdict"]:
            yield Block(f"That saves {1 - winner['ratio']:.0%}: it takes {gain}.", "strong")
    else:
        amount = "Nothing to gain" if winner["verdict"] == "same" else "No clear gain"
        yield Block(f"{amount} for {setting}{among_tried}: keep the present launch.", "strong")
        yield Block(f"The quickest was {launch}, with {gain}.")
    span = _span_sentence(results, winner)
    if span:
        yield Block(span, drop_priority=2)
    if winner["why"]:
        yield Block(winner["why"])
    if dropped:
        yield Block(
            f"A quicker launch was dropped: {launch_name(results, dropped)} took "
            f"{dropped['time_us']:.1f} us in the search, but {dropped['reason'].rstrip('.')}. "
            "If such a difference is acceptable, give that array `differing` or `compare`.",
            "strong",
        )
    if ruled_out:
        yield Block(
            f"No other cluster size was measured. For {launch_name(results, ruled_out)}, "
            f"{ruled_out['reason'].rstrip('.')}.",
            "warning",
        )


def _span_sentence(results: TunedResults, winner: dict[str, Any]) -> str:
    """A program's profile shows this shorter time, and a reader would wonder at the difference."""
    spans = results.tables.placement.set_index(["cell", "policy"])["span_us"]
    span_us = spans.get((winner["cell"], winner["policy"]))
    if pd.isna(span_us) or not 0 < span_us < _MOSTLY_BLOCKS * winner["time_us"]:
        return ""
    return (
        f"Its blocks run for {span_us:.1f} us of that. The rest is the cost of starting a launch."
    )


def _searched_with(results: TunedResults, winner: dict[str, Any]) -> pd.DataFrame:
    """The candidates under the winner's conditions. `is_winner` marks those with its launch."""
    search = results.search
    sets = results.condition_sets(search)
    is_winner = (search["cell"] == winner["cell"]).fillna(False)
    return search.assign(is_winner=is_winner)[sets.isin(sets[is_winner])]


def _other_cluster_size(results: TunedResults, winner: dict[str, Any]) -> dict[str, Any] | None:
    """A launch of another cluster size, if all such launches failed or could not be made."""
    search = _searched_with(results, winner)
    others = search[search["cluster_size"] != winner["cluster_size"]]
    if others.empty or not others["outcome"].isin(["skipped", "failed"]).all():
        return None
    return {**others.to_dict("records")[0], "has_policy": False}


def _quickest_dropped(results: TunedResults, winner: dict[str, Any]) -> dict[str, Any] | None:
    """A launch that was well ahead of the winner in the search, and then failed its check."""
    search = _searched_with(results, winner)
    dropped = search[search["outcome"] == "failed"]
    limit_us = search["time_us"][search["is_winner"]].min() * (1 - results.meta.method.threshold)
    dropped = dropped[(dropped["time_us"] < limit_us) & dropped["reason"].str.startswith("under ")]
    if dropped.empty:
        return None
    return {
        **dropped.nsmallest(1, "time_us").to_dict("records")[0],
        "has_policy": winner["has_policy"],
    }


def _ties(results: TunedResults, winner: dict[str, Any]) -> Iterator[Block]:
    ties = ties_in(results.ranking)
    ties = ties[(ties["group"] == winner["group"]) & (ties["cell"] != winner["cell"])]
    ties = ties.drop_duplicates("cell")
    if len(ties):
        view = launch_view(results, ties).assign(
            ratio=numbers(ties["ratio"], 3), interval=intervals(ties, 3)
        )
        yield Block(
            f"Ties: not clearly over {results.meta.method.threshold:.0%} slower than the quickest",
            table=view.head(_MOST_TIES),
            cells=[*ties["cell"][:_MOST_TIES]],
            drop_priority=2,
            instead=[Block(f"{counted(len(ties), 'other launch')} may be about as quick.")],
        )


def _safest(results: TunedResults, rows: pd.DataFrame, table: str) -> Iterator[Block]:
    worst = rows.iloc[0].to_dict()
    yield Block()
    yield Block(
        f"Best worst case for {worst['kernel']}: {launch_name(results, worst)}. It takes at most "
        f"{worst['worst']:.2f} times as long as the winner under the same conditions.",
        "strong",
    )
    view = pd.DataFrame({"for": [setting_name(results, row) for row in rows.to_dict("records")]})
    blocks = rows["cell"].map(results.tables.cells.set_index("cell")["blocks"])
    view = view.assign(
        blocks=[*blocks], us=numbers(rows["time_us"], 1), ratio=numbers(rows["ratio"], 3)
    )
    yield (
        Block(
            "Against each winner",
            table=view.assign(interval=intervals(rows, 3)),
            cells=[*rows["cell"]],
        )
    )
    yield Block()
    if blocks.nunique() > 1 and shape_axes(results, worst):
        yield Block(
            "Its grid depends on the conditions, as the table shows. The code is for the first row."
        )
    yield from _code(results, worst, table)


def search_lines(results: TunedResults) -> Iterator[Block]:
    search = results.search
    counts = search["outcome"].value_counts()
    summary = "; ".join(
        f"{counts[key]:,} {text}" for key, text in OUTCOMES.items() if key in counts
    )
    yield Block(f"Of the candidates (each is a launch under one policy), {summary}.")
    skipped = search["reason"][search["outcome"] == "skipped"]
    # Reasons that differ only in their figures are one.
    for _, alike in skipped.groupby(skipped.str.replace(r"\d[\d,]*", "", regex=True), sort=False):
        such_as = ", such as" * (alike.nunique() > 1)
        yield Block(f"  {len(alike):,} cannot launch{such_as}: {alike.iloc[0]}", drop_priority=3)
    for outcome, lead in (("failed", "Failed"), (UNTRIED, "Not tried")):
        rows = search[search["outcome"] == outcome]
        if len(rows):
            first = rows.iloc[0].to_dict()
            launch = launch_name(results, {**first, "has_policy": False})
            yield Block(f"{lead}, such as {launch}: {first['reason']}", "warning")
    is_sampled = results.meta.tuning.samples_sizes
    for _, rows in () if is_sampled else search.groupby(results.condition_sets(search)):
        if not rows["cell"].isin(results.ranking["cell"]).any() and results.meta.complete:
            first = rows.iloc[0].to_dict()
            reason = first["reason"] if rows["cell"].isna().all() else "its finalists failed"
            yield Block(f"No winner for {setting_name(results, first)}: {reason}", "error")
    cells = results.tables.cells
    if cells["cell"][cells["status"] == "failed"].isin(search["cell"][search["present"]]).any():
        yield Block("The present launch failed in the final, so no gain over it is given.", "error")
    if not results.meta.tuning.present:
        yield Block("For the gain over your own launch, name it with --present.")


def _code(results: TunedResults, row: dict[str, Any], table: str) -> Iterator[Block]:
    record = results.meta.kernels[row["kernel"]]
    return _CODE[record.spec_key](results, row, record.spec_value(row["kernel"]), table)


def _kernel_code(
    results: TunedResults, row: dict[str, Any], kernel: Any, _: str
) -> Iterator[Block]:
    tuned = results.settings(row["kernel"], row["params"], tunable=True)
    title = f"Its launch, built with {tuned}:" if tuned else "Its launch:"
    yield from code_blocks(results, row, title)
    yield from also_to_change(kernel)


def _function_code(
    results: TunedResults, row: dict[str, Any], target: Any, table: str
) -> Iterator[Block]:
    factory = target["function"].rpartition(":")[2]
    settings = parse_settings(without_node(row["params"])).items()
    given = ", ".join(f"{name}={FreeParameter().parse(name, text)!r}" for name, text in settings)
    yield Block("Its function:")
    yield Block(f"{factory}({given})", "code")
    if not row["has_policy"] or row["policy"] == UNSET:
        return
    if row["cell"] in set(results.changes["cell"]):
        yield Block("And its policy:")
        yield Block(f"policybench apply {table} -- COMMAND", "code")
    else:
        yield Block(
            f"Its cluster kernels all ran under {row['policy']}. "
            "Use `measure` to find which of them gain from it."
        )


_CODE = {"kernel": _kernel_code, "target": _function_code}
