"""The HTML report: one file that needs nothing else."""

from collections.abc import Iterator, Sequence
from typing import Any

import pandas as pd

from policybench.analysis.agreement import agreement
from policybench.analysis.results import Results, stacked
from policybench.analysis.statistics.core import DIFFERENT
from policybench.model.axes import CONDITIONS
from policybench.model.built_in import SUMMARIES
from policybench.model.records import BuiltInRecord
from policybench.model.values import counted
from policybench.report.explanation import coverage_sentence
from policybench.report.html.answer import answer, with_links
from policybench.report.html.data import page_data
from policybench.report.html.links import CellNames, Link
from policybench.report.html.templating import render
from policybench.report.labels import distinguishing_axes, phrase, short_gpu, varying
from policybench.report.presenters.base import Presenter, presenter_of
from policybench.report.presenters.cells import CellPresenter
from policybench.report.presenters.reproduce import SPEC_NAME
from policybench.report.screen import trouble_lines
from policybench.report.size_charts import as_blocks, overviews
from policybench.report.terms import TERMS
from policybench.report.text.views import cell_view, tally_view
from policybench.store.folders import resume_command
from policybench.version import __version__

_MOST_TROUBLE_LINES = 20


def report_html(parts: Sequence[Results]) -> str:
    names = CellNames(parts)
    presenters = [*map(presenter_of, parts)]
    with_cells = [each.results for each in presenters if isinstance(each, CellPresenter)]
    verdicts = stacked(part.verdicts for part in with_cells or parts)
    verdicts = verdicts if with_cells else verdicts[:0]
    first = answer(parts, names)
    swept = [p.results for p in presenters if isinstance(p, CellPresenter) and p.lists_verdicts]
    terms = dict.fromkeys(["policy", *(term for each in presenters for term in each.terms)])
    cards = "GPUs" if len({part.meta.gpu.uuid for part in parts}) == len(parts) else "runs"
    settings = {cards: varying(verdicts, ["gpu"]), "conditions": varying(verdicts, CONDITIONS)}
    comparisons = [
        _comparison(verdicts, k, across, names) for k, across in settings.items() if across
    ]
    return render(
        "report.html",
        version=__version__,
        title=_title(parts),
        runs=[_run_details(part, names) for part in parts],
        answer=first,
        tally=tally_view(verdicts),
        kernels=_by_kernel(verdicts, names) if verdicts["kernel"].nunique() > 1 else None,
        descriptions=_built_in_summaries(parts),
        policies=_of_differing_policies(verdicts)["policy"].unique(),
        comparisons=comparisons,
        by_size=[
            block
            for kernel in overviews(swept).values()
            for panels in kernel.values()
            for block in as_blocks(panels)
        ],
        environment=_environment(parts),
        terms={term: TERMS[term] for term in terms},
        data=with_cells
        and {**page_data(with_cells, names), "strips": first.strips, "stripAxis": first.axis},
    )


def _title(parts: Sequence[Results]) -> str:
    gpus = [*dict.fromkeys(short_gpu(part.meta.gpu.name) for part in parts)]
    kernels = [*dict.fromkeys(name for part in parts for name in part.meta.kernels)]
    subject = ", ".join(kernels) if len(kernels) <= 3 else counted(len(kernels), "kernel")
    questions = {presenter_of(part).question for part in parts}
    question = questions.pop() if len(questions) == 1 else Presenter.question
    return f"{question} {subject} on the {' and the '.join(gpus)}"


def _run_details(results: Results, names: CellNames) -> dict[str, Any]:
    meta, cells = results.meta, results.tables.cells
    presenter = presenter_of(results)
    reproduction = presenter.reproduction()
    has_cells = isinstance(presenter, CellPresenter)
    safety = presenter.safety(everything=True) if isinstance(presenter, CellPresenter) else ()
    is_explained = has_cells and len(results.explanations)
    lines = [
        *presenter.trust(),
        coverage_sentence(results.explanations) if is_explained else "",
    ]
    failed, skipped = (
        trouble_lines(cells, status, everything=True) for status in ("failed", "skipped")
    )
    throttled = (cells["status"] == "throttled").sum()
    warnings = len(results.warnings) - (not meta.complete)
    alerts = [
        "" if meta.complete else "the run is incomplete",
        f"{counted((cells['status'] == 'failed').sum(), 'cell')} failed" if failed else "",
        f"the GPU was throttled throughout {counted(throttled, 'cell')}" if throttled else "",
        counted(warnings, "warning") if warnings else "",
    ]
    return {
        "name": short_gpu(results.gpu),
        "lines": [*filter(None, lines)],
        "alert": "; ".join(filter(None, alerts)),
        "warnings": results.warnings,
        "failed": _shortened(failed),
        "skipped": _shortened(skipped) if has_cells else [],
        "safety": with_links(safety, results, names),
        "resume": None
        if meta.complete or not meta.strategy
        else resume_command(results.path, meta),
        "command": reproduction.command,
        "spec": reproduction.spec,
        "spec_name": SPEC_NAME,
    }


def _shortened(lines: list[str]) -> list[str]:
    more = len(lines) - _MOST_TROUBLE_LINES
    return [*lines[:_MOST_TROUBLE_LINES], f"And {more:,} more, under Cells."] if more > 0 else lines


def _of_differing_policies(verdicts: pd.DataFrame) -> pd.DataFrame:
    """The verdicts of the policies that ever differ from the baseline, or all if none does."""
    differing = verdicts.loc[verdicts["verdict"].isin(DIFFERENT), "policy"]
    return verdicts[verdicts["policy"].isin(differing)] if len(differing) else verdicts


def _built_in_summaries(parts: Sequence[Results]) -> dict[str, str]:
    records = (each for part in parts for each in part.meta.kernels.items())
    names = {name for name, record in records if isinstance(record, BuiltInRecord)}
    return {name: summary for name, summary in SUMMARIES.items() if name in names}


def _by_kernel(verdicts: pd.DataFrame, names: CellNames) -> pd.DataFrame:
    shown = _of_differing_policies(verdicts)
    axes = [
        a for a in (*varying(verdicts, ["gpu"]), *distinguishing_axes(verdicts)) if a != "kernel"
    ]
    rows = []
    for (kernel, policy), group in shown.groupby(["kernel", "policy"], sort=False):
        wins, losses = (
            group[group["verdict"] == v].sort_values("ratio") for v in ("faster", "slower")
        )
        row = [kernel, policy, len(group), len(wins), len(losses)]
        for end in (wins.head(1), losses.tail(1)):
            first = next(iter(end.to_dict("records")), None)
            row += (
                [names.link(f"{first['ratio']:.2f}", first), phrase(first, axes)]
                if first
                else ["none", ""]
            )
        rows.append(row)
    columns = [
        "kernel",
        "policy",
        "cells",
        "faster",
        "slower",
        "best",
        "best at",
        "worst",
        "worst at",
    ]
    view = pd.DataFrame(rows, columns=columns)
    first_columns = ["kernel", "best", "worst", "policy"]  # which a phone shows without scrolling
    view = view[[*first_columns, *view.columns.drop(first_columns)]]
    return view if view["policy"].nunique() > 1 else view.drop(columns="policy")


def _comparison(
    verdicts: pd.DataFrame, kind: str, across: list[str], names: CellNames
) -> dict[str, Any]:
    found = agreement(verdicts, across)
    compared = f"{counted(found.compared, 'verdict')} that can be compared"
    if not found.compared:
        sentence = f"The {kind} have no launch with a clear verdict in common."
    elif not found.count:
        sentence = f"The {kind} agree in all {compared}."
    else:
        opposite = f"{found.opposite:,} of them" if found.opposite else "None of them"
        sentence = (
            f"The {kind} disagree in {found.count:,} of the {compared}. "
            f"{opposite} went from faster to slower."
        )
    rows = found.differing
    if len(rows):
        widest = rows[rows["launch_number"] == rows["launch_number"].min()]
        low, high = (f"{widest['ratio'].agg(end):.2f}" for end in ("min", "max"))
        sentence += (
            f" They differ most for {widest['kernel'].iloc[0]}, with ratios from {low} to {high}."
        )
    axes = dict.fromkeys(["kernel", *varying(verdicts, ["gpu"]), *distinguishing_axes(verdicts)])
    launches = rows.drop_duplicates("launch_number").set_index("launch_number")
    view = cell_view(launches, [*(axis for axis in axes if axis not in across), "policy"])
    columns: dict[str, dict[float, Link]] = {
        phrase(row, across): {} for row in verdicts.drop_duplicates(across).to_dict("records")
    }
    for row in rows.to_dict("records"):
        link = names.link(f"{row['ratio']:.3f} {row['verdict']}", row)
        columns[phrase(row, across)][row["launch_number"]] = link
    results = pd.DataFrame(columns, view.index, dtype=object).fillna("")
    results["verdicts"] = launches["disagrees"].map({True: "disagree", False: ""})
    return {
        "kind": kind,
        "sentence": sentence,
        "table": pd.concat([view.iloc[:, :1], results, view.iloc[:, 1:]], axis=1),
    }


def _environment(parts: Sequence[Results]) -> pd.DataFrame:
    def facts(part: Results) -> Iterator[tuple[str, str]]:
        yield "measured", part.meta.created
        yield "SM groups", ", ".join(map(str, part.meta.sm_groups))
        yield from part.meta.environment().items()

    columns = {short_gpu(part.gpu): pd.Series(dict(facts(part))) for part in parts}
    names = list(dict.fromkeys(name for column in columns.values() for name in column.index))
    return pd.DataFrame(columns).reindex(names).fillna("").reset_index(names="fact")
