"""The screen of a `tune` run: each winner, its gain and its reason, its ties, and its code."""

import shlex
from collections.abc import Iterator
from typing import Any

import pandas as pd

from policybench.analysis.results import Results
from policybench.analysis.winners import condition_sets, problem_settings, tunable_settings
from policybench.model.axes import CHOICES, CONDITIONS
from policybench.model.cells import split_settings
from policybench.model.policies import UNSET
from policybench.model.search import FINALIST, LOST, OUTRANKED, UNTRIED
from policybench.model.values import FreeParameter
from policybench.report.labels import phrase, varying
from policybench.report.text.blocks import Block
from policybench.report.text.launch_code import also_to_change, code_blocks
from policybench.report.text.views import cell_view, intervals, numbers
from policybench.store.folders import POLICY_TABLE

_TIES, _WITH_CODE = 5, 3
_OUTCOMES = {
    FINALIST: "reached the final",
    LOST: "clearly lost",
    OUTRANKED: "were close, but outranked",
    "skipped": "cannot launch",
    "failed": "failed",
    UNTRIED: "were not tried",
}


def tuning_advice(results: Results) -> Iterator[Block]:
    search, winners = results.tables.search, results.tuned
    if not results.meta.complete and search.empty:
        yield Block("The search was cut short, so there is no winner yet.", "strong")
    elif winners.empty:
        yield Block("No launch has been confirmed, so there is no winner.", "strong")
    for _, rows in results.standings.safest.groupby("kernel", sort=False):
        yield from _safest(results, rows)
    for number, winner in enumerate(winners.to_dict("records")):
        yield Block()
        yield from _answer(results, winner)
        if winner["verdict"] in ("faster", "") and number < _WITH_CODE:
            yield from _code(results, winner)
        yield from _ties(results, winner)
    if len(winners) > _WITH_CODE:
        yield Block("Run.tuned lists them all, and Run.cells has each one's whole shape.")
    if len(search):
        yield from (Block(), *_search_lines(results))


def _answer(results: Results, winner: dict[str, Any]) -> Iterator[Block]:
    setting, launch = setting_name(results, winner), launch_name(results, winner)
    took = f"{winner['time_us']:.1f} us"
    if pd.notna(winner["time_low_us"]):
        took += f" ({winner['time_low_us']:.1f} to {winner['time_high_us']:.1f})"
    if pd.notna(winner["throughput"]):
        took += f", {winner['throughput']:,.0f} {winner['unit']}"
    ratio = f"{winner['ratio']:.3f} ({winner['ratio_low']:.3f} to {winner['ratio_high']:.3f})"
    per_work = ", for each unit of work" * bool(winner["work"] != winner["present_work"])
    gain = f"{ratio} of the present launch's {winner['present_us']:.1f} us{per_work}"
    so_far = " among those tried" * bool((results.tables.search["outcome"] == UNTRIED).any())
    if winner["present"]:
        yield Block(
            f"Nothing to gain for {setting}{so_far}: the present launch is the best.", "strong"
        )
        yield Block(f"It takes {took}: {launch}.")
    elif winner["verdict"] in ("faster", ""):
        yield Block(f"Best for {setting}{so_far}: {launch}: {took}", "strong")
        if winner["verdict"]:
            yield Block(f"That saves {1 - winner['ratio']:.0%}: it takes {gain}.", "strong")
    else:
        amount = "Nothing to gain" if winner["verdict"] == "same" else "No clear gain"
        yield Block(f"{amount} for {setting}{so_far}: keep the present launch.", "strong")
        yield Block(f"The quickest was {launch}, with {gain}.")
    if winner["why"]:
        yield Block(winner["why"])


def _ties(results: Results, winner: dict[str, Any]) -> Iterator[Block]:
    ties = results.standings.ties
    ties = ties[(ties["group"] == winner["group"]) & (ties["cell"] != winner["cell"])]
    if len(ties := ties.drop_duplicates("cell")):
        view = _view(results, ties).assign(
            ratio=numbers(ties["ratio"], 3), interval=intervals(ties, 3)
        )
        yield Block(
            "Not clearly slower than the quickest",
            table=view.head(_TIES),
            cells=[*ties["cell"][:_TIES]],
        )


def _safest(results: Results, rows: pd.DataFrame) -> Iterator[Block]:
    worst = rows.iloc[0].to_dict()
    yield Block()
    yield Block(
        f"Best worst case for {worst['kernel']}: {launch_name(results, worst)}. It takes at most "
        f"{worst['worst']:.2f} of a winner's time.",
        "strong",
    )
    view = pd.DataFrame({"for": [setting_name(results, row) for row in rows.to_dict("records")]})
    blocks = rows["cell"].map(results.tables.cells.set_index("cell")["blocks"])
    view = view.assign(
        blocks=[*blocks], us=numbers(rows["time_us"], 1), ratio=numbers(rows["ratio"], 3)
    )
    yield from (
        Block(
            "Against each winner",
            table=view.assign(interval=intervals(rows, 3)),
            cells=[*rows["cell"]],
        ),
        Block(),
    )
    if blocks.nunique() > 1 and not _is_function(results, worst):
        yield Block(
            "Its grid follows the conditions, as in the table. The code has that of the first row."
        )
    yield from _code(results, worst)


def _search_lines(results: Results) -> Iterator[Block]:
    search = results.tables.search
    counts = search["outcome"].value_counts()
    told = "; ".join(f"{counts[key]:,} {text}" for key, text in _OUTCOMES.items() if key in counts)
    yield Block(f"Of the candidates, {told}. Run.search lists them.")
    for outcome, lead in (("failed", "Failed"), (UNTRIED, "Not tried")):
        if len(rows := search[search["outcome"] == outcome]):
            first = rows.iloc[0].to_dict()
            launch = launch_name(results, {**first, "has_policy": False})
            yield Block(f"{lead}, such as {launch}: {first['reason']}", "warning")
    for _, rows in search.groupby(condition_sets(search, results.meta)):
        if (
            not rows["cell"].isin(results.standings.finalists["cell"]).any()
            and results.meta.complete
        ):
            first = rows.iloc[0].to_dict()
            reason = first["reason"] if rows["cell"].isna().all() else "its finalists failed"
            yield Block(f"No winner for {setting_name(results, first)}: {reason}", "error")
    cells = results.tables.cells
    if cells["cell"][cells["status"] == "failed"].isin(search["cell"][search["present"]]).any():
        yield Block("The present launch failed in the final, so no gain over it is given.", "error")
    if results.meta.tuning and not results.meta.tuning.present:
        yield Block("For the gain over your own launch, name it with --present.")


def setting_name(results: Results, row: dict[str, Any]) -> str:
    (problem,) = problem_settings(pd.DataFrame([row]), results.meta)
    conditions = phrase(row, varying(results.tables.search, CONDITIONS))
    inside = ", ".join(filter(None, [problem, conditions]))
    return row["kernel"] + f" ({inside})" * bool(inside)


def _is_function(results: Results, row: Any) -> bool:
    return results.meta.kernels[row["kernel"]].launches is not None


def _policy(row: Any) -> str:
    return (
        ""
        if not row["has_policy"]
        else "its own policy"
        if row["policy"] == UNSET
        else row["policy"]
    )


def launch_name(results: Results, row: dict[str, Any]) -> str:
    (tuned,) = tunable_settings(pd.DataFrame([row]), results.meta)
    shape = "" if _is_function(results, row) else phrase(row, CHOICES)
    return ", ".join(filter(None, [tuned, shape, _policy(row)])) or "as it is"


def _view(results: Results, rows: pd.DataFrame) -> pd.DataFrame:
    rows = rows.assign(params=tunable_settings(rows, results.meta))
    rows = rows.assign(policy=[_policy(row) for row in rows.to_dict("records")])
    shape = () if _is_function(results, rows.iloc[0]) else CHOICES
    view = cell_view(rows, ["params", *shape, "policy"]).assign(us=numbers(rows["time_us"], 1))
    return view.loc[:, (view != "").any()]


def _code(results: Results, row: dict[str, Any]) -> Iterator[Block]:
    record, cells = results.meta.kernels[row["kernel"]], results.tables.cells
    (tuned,) = tunable_settings(pd.DataFrame([row]), results.meta)
    if not record.target:
        yield from code_blocks(cells, row, f"Its launch{f', built with {tuned}' * bool(tuned)}:")
        yield from also_to_change(record)
        return
    factory = record.target["function"].rpartition(":")[2]
    settings = (each.partition("=") for each in split_settings(row["params"])[:-1])
    given = ", ".join(f"{name}={FreeParameter().parse(name, text)!r}" for name, _, text in settings)
    yield from (Block("Its function:"), Block(f"{factory}({given})", "code"))
    if not row["has_policy"] or row["policy"] == UNSET:
        return
    if results.path and row["cell"] in set(results.changes["cell"]):
        table = shlex.quote(str(results.path / POLICY_TABLE))
        yield from (
            Block("And its policy:"),
            Block(f"policybench apply {table} -- COMMAND", "code"),
        )
    else:
        yield Block(
            f"Its cluster kernels were all under {row['policy']}. `measure` says which gain."
        )
