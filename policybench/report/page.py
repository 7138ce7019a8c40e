"""The HTML report: one file that needs nothing else."""

import base64
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

import pandas as pd
from matplotlib.colors import to_hex
from matplotlib.figure import Figure

from policybench import __version__
from policybench.analysis.caveats import control_sentence
from policybench.analysis.changes import environment
from policybench.analysis.verdicts import DIFFERENT
from policybench.analysis.winners import without_baseline
from policybench.report import findings
from policybench.report.advice import advice
from policybench.report.figures.charts import placement_of
from policybench.report.figures.gpus import gpu_against_gpu
from policybench.report.figures.heatmap import grid_labels, ink, square_text
from policybench.report.figures.lines import lines
from policybench.report.figures.style import RATIO_COLOURS, RATIO_SCALE, rendered
from policybench.report.labels import (
    effort,
    gpu_of,
    part_on,
    phrase,
    short_gpu,
    telling_axes,
    value_label,
    varying,
)
from policybench.report.paging import PANEL_AXES, split
from policybench.report.reproduce import reproduce_command
from policybench.report.screen import trouble_lines
from policybench.report.templating import render
from policybench.report.views import cell_view, full_view, gpus_view, tally_view, verdict_view

if TYPE_CHECKING:
    from policybench.run import Run

_EXTREMES = 6


def report_html(run: "Run") -> str:
    several = len(run.runs) > 1
    axes = [*(["gpu"] if several else []), *telling_axes(run.cells)]
    explained = run.explanations.sort_values("ratio")
    # One row for each kernel, or the list would repeat one finding from every GPU and size.
    wins = explained[explained["verdict"] == "faster"].drop_duplicates("kernel")
    losses = explained[explained["verdict"] == "slower"][::-1].drop_duplicates("kernel")
    compared = without_baseline(run.summary)
    why = {(row.gpu, row.cell, row.policy): row.why for row in explained.itertuples()}
    return render(
        "report.html",
        version=__version__,
        gpus=[_about(part) for part in run.runs],
        answer=findings.answer_sentences(run.verdicts),
        tally=tally_view(run.verdicts),
        where=findings.where_view(run.verdicts),
        extremes={
            title: verdict_view(rows[:_EXTREMES], axes).assign(why=rows["why"])
            for title, rows in (("Largest wins", wins), ("Largest losses", losses))
            if len(rows)
        },
        placement=_placement(run, explained),
        kernels=[_kernel(own, run.summary, why) for own in split(compared, ["kernel"])],
        side_by_side=_side_by_side(run) if several and len(run.verdicts) else None,
        cells=_all_cells(compared, axes, why),
        environment=_environment(run),
    )


def _image(figure: Figure) -> str:
    return "data:image/png;base64," + base64.b64encode(rendered(figure, "png")).decode()


def _about(run: "Run") -> dict[str, Any]:
    spec = run.meta["spec"]
    return {
        "name": gpu_of(run),
        "size": f"{len(run.cells):,} cells, {effort(spec)}",
        "threshold": f"{spec['threshold'] * 100:g}%",
        "control": control_sentence(run.control),
        "default": findings.default_sentence(run),
        "coverage": findings.coverage_sentence(run.explanations),
        "warnings": run.warnings,
        "failed": trouble_lines(run, "failed", everything=True)[:20],
        "skipped": trouble_lines(run, "skipped", everything=True)[:20],
        "advice": list(advice(run)),
        "command": reproduce_command(run.meta),
    }


def _placement(run: "Run", explained: pd.DataFrame) -> dict[str, str] | None:
    for row in explained.itertuples():
        part = part_on(run, row.gpu)
        if (part.traces["cell"] == row.cell).any():
            return {"image": _image(placement_of(part, row.cell)), "caption": row.why}
    return None


def _kernel(rows: pd.DataFrame, summary: pd.DataFrame, why: dict[Any, str]) -> dict[str, Any]:
    name, changing = rows["kernel"].iloc[0], varying(rows, PANEL_AXES)
    policies = [
        {
            "title": f"{own['policy'].iloc[0]} against {own['baseline'].iloc[0]}",
            "differs": bool(own["verdict"].isin(DIFFERENT).any()),
            "gpus": [
                [_map(part, changing, why) for part in split(on, PANEL_AXES)]
                for on in split(own, ["gpu"])
            ],
        }
        for own in split(rows.sort_values("policy", kind="stable"), ["policy", "baseline"])
    ]
    fixed = [axis for axis in PANEL_AXES[1:] if axis not in changing]
    return {
        "name": name,
        "setting": phrase(rows.iloc[0], fixed),
        "policies": policies,
        "image": _telling_lines(summary[summary["kernel"] == name]),
    }


def _map(rows: pd.DataFrame, changing: list[str], why: dict[Any, str]) -> dict[str, Any]:
    """The heatmap as a table, which stays sharp and can explain a square on hover."""
    xs, ys = grid_labels(rows)
    squares = {
        (row.cluster_shape, value_label("blocks_per_sm", row.blocks_per_sm)): {
            "text": square_text(row),
            "verdict": row.verdict or "none",
            "colours": f"background:{_shade(row.ratio)};color:{ink(row)}",
            "hint": why.get((row.gpu, row.cell, row.policy)) or row.reason,
        }
        for row in rows.itertuples()
    }
    title = ", ".join(
        filter(None, [short_gpu(rows["gpu"].iloc[0]), phrase(rows.iloc[0], changing)])
    )
    return {
        "title": title,
        "xs": xs,
        "rows": {y: [squares.get((x, y)) for x in xs] for y in ys[::-1]},
    }


def _shade(ratio: float) -> str:
    return to_hex(RATIO_COLOURS(RATIO_SCALE(ratio)))


def _telling_lines(rows: pd.DataFrame) -> str | None:
    """Time along the cluster size, through the cell where the policy matters most."""
    effect = (rows["ratio"] - 1).abs().where(rows["verdict"].isin(DIFFERENT))
    if effect.isna().all() or rows["cluster_shape"].nunique() < 2 or rows["gpu"].nunique() > 12:
        return None
    keys = [*PANEL_AXES, "blocks_per_sm"]
    return _image(lines(rows.merge(rows.loc[[effect.idxmax()], keys]), "cluster_shape", "time_us"))


def _side_by_side(run: "Run") -> dict[str, Any]:
    view = gpus_view(run.verdicts, telling_axes(run.cells))
    ratios = run.side_by_side()["ratio"]
    spread = (ratios.max(axis=1) / ratios.min(axis=1)).to_numpy()
    measured = run.verdicts.dropna(subset="ratio")
    return {
        "image": _image(gpu_against_gpu(measured, "ratio"))
        if measured["gpu"].nunique() > 1
        else None,
        "apart": view.iloc[(-spread).argsort()[:10]],
    }


def _all_cells(rows: pd.DataFrame, axes: list[str], why: dict[Any, str]) -> pd.DataFrame:
    view = pd.concat([cell_view(rows, ["cell"]), full_view(rows, axes)], axis=1)
    view["verdict"] = rows["verdict"].where(rows["verdict"] != "", rows["status"])
    view["why"] = [
        why.get((row.gpu, row.cell, row.policy)) or row.reason for row in rows.itertuples()
    ]
    return view


def _environment(run: "Run") -> pd.DataFrame:
    def facts(part: "Run") -> Iterator[tuple[str, str]]:
        yield "measured", part.meta.get("created", "")
        yield "SM groups", ", ".join(map(str, part.meta.get("sm_groups", [])))
        yield from environment(part.meta).items()

    columns = {gpu_of(part): pd.Series(dict(facts(part))) for part in run.runs}
    names = list(dict.fromkeys(name for column in columns.values() for name in column.index))
    return pd.DataFrame(columns).reindex(names).fillna("").reset_index(names="")
