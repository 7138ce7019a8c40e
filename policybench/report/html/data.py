"""What the page's script draws from: every cell, with its verdicts, samples and placement."""

import base64
import string
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import pandas as pd

from policybench.analysis.results import Results, stacked
from policybench.model.axes import CONDITIONS, SHOWN_COLUMNS
from policybench.model.settings_text import parse_settings
from policybench.model.values import FreeParameter
from policybench.report.html.links import CellNames
from policybench.report.labels import heading, phrase, value_label, varying, without_default_axes
from policybench.report.presenters.cells import with_cells
from policybench.report.text.views import intervals, verdict_words

BINS, _HEIGHTS = 48, string.digits + string.ascii_letters
_MOST_TRACED_BLOCKS = 600_000  # 4 MB
_HEATMAP_AXES = ("cluster_shape", "blocks_per_sm")
_EVIDENCE = {
    "resident_blocks": ("blocks that fit at once", "{:,.0f}"),
    "waves_needed": ("waves needed", "{:,.0f}"),
    "sms_used": ("SMs used", "{:.0f}"),
    "most_blocks_on_one_sm": ("most blocks on one SM", "{:.1f}"),
    "idle_tail": ("idle share of the SMs' time", "{:.0%}"),
    "longest_block_us": ("longest block, µs", "{:.1f}"),
}


def page_data(parts: Sequence[Results], names: CellNames) -> dict[str, Any]:
    cells = stacked(part.tables.cells for part in parts)
    axes = list(_axes(cells))
    launch = cells.groupby([c for c in SHOWN_COLUMNS if c not in CONDITIONS], dropna=False).ngroup()
    settings = varying(cells, ["gpu", *CONDITIONS])
    details = [each for part in parts for each in _details(part, _MOST_TRACED_BLOCKS // len(parts))]
    return {
        "axes": [{k: v for k, v in axis.items() if k != "codes"} for axis in axes],
        "evidence": [title for title, _ in _EVIDENCE.values()],
        "cells": [
            {
                "name": names(row["gpu"], row["cell"]),
                "number": row["cell"],
                "setting": phrase(row, settings),
                "launch": int(launch.iloc[at]),
                "at": [axis["codes"][at] for axis in axes],
                **details[at],
            }
            for at, row in enumerate(cells.to_dict("records"))
        ],
    }


def _axes(cells: pd.DataFrame) -> Iterator[dict[str, Any]]:
    """The report's axes, each with its values in order. A kernel's parameters are axes too."""
    for column in ("gpu", *SHOWN_COLUMNS):
        if column == "params":
            yield from _parameters(cells)
        elif (
            column == "kernel" or cells[column].nunique(dropna=False) > 1 or column in _HEATMAP_AXES
        ):
            by = ["cluster_size", column] if column == "cluster_shape" else [column]
            ordered = cells if column in ("gpu", "kernel") else cells.sort_values(by)
            labels = [value_label(column, value) for value in cells[column]]
            order = [value_label(column, value) for value in ordered[column].drop_duplicates()]
            yield _axis(column, "GPU" if column == "gpu" else heading(column), labels, order)


def _parameters(cells: pd.DataFrame) -> Iterator[dict[str, Any]]:
    settings = [parse_settings(text) for text in cells["params"]]
    for name in dict.fromkeys(name for each in settings for name in each):
        labels = [each.get(name, "") for each in settings]
        if pd.Series(labels).groupby(cells["kernel"].to_numpy()).nunique().max() > 1:
            values = {label: FreeParameter().parse(name, label) for label in labels}
            order = sorted(values, key=lambda text: (isinstance(values[text], str), values[text]))
            yield _axis(f"params.{name}", name, labels, order)


def _axis(key: str, title: str, labels: list[str], order: list[str]) -> dict[str, Any]:
    codes = {label: code for code, label in enumerate(dict.fromkeys(order))}
    return {
        "key": key,
        "title": title,
        "values": [*codes],
        "codes": [codes[each] for each in labels],
    }


def _details(results: Results, most_blocks: int) -> Iterator[dict[str, Any]]:
    arms = _arms(results)
    evidence = _evidence(results)
    distributions = _distributions(results)
    traces = _traces(results, most_blocks)
    (presenter,) = with_cells([results])
    for row in results.tables.cells.itertuples():
        values = {**row._asdict(), "gpu": results.gpu}
        shape = (
            f"{row.blocks:,} blocks, {row.occupancy} on an SM, with {row.registers} registers a "
            f"thread and {row.shared_bytes:,} bytes of shared memory."
            if pd.notna(row.blocks)
            else ""
        )
        yield {
            "title": presenter.cell_name(
                values, without_default_axes(values, [*SHOWN_COLUMNS, "gpu"])
            ),
            "notes": [*filter(None, [row.reason, *row.warnings.split("\n")])],
            "shape": shape,
            "isMapped": presenter.lists_verdicts and results.meta.kernels[row.kernel].takes_shape,
            "arms": arms[row.cell],
            "evidence": evidence[row.cell],
            "samples": distributions.get(row.cell),
            "trace": traces.get(row.cell),
            "command": None if row.cell in traces else presenter.command_for_cell(row),
        }


def _arms(results: Results) -> dict[int, list[dict[str, Any]]]:
    rows = stacked([results.summary, results.control])
    arms = defaultdict(list)
    (presenter,) = with_cells([results])
    listed = presenter.listed_rows()
    details = presenter.arm_details()
    why = {(row.cell, row.policy): row.why for row in results.explanations.itertuples()}
    words = verdict_words(rows)
    for row, interval, whole_us in zip(
        rows.itertuples(), intervals(rows, 3), rows.get("graph_us", rows["time_us"]), strict=True
    ):
        arm = {
            "policy": row.policy,
            "baseline": row.baseline,
            "verdict": row.verdict or row.status,
            "listed": row.Index in listed.index,
            "us": _rounded(row.time_us),
            "wholeUs": _rounded(whole_us) if whole_us != row.time_us else None,
            "ratio": _rounded(row.ratio),
            "interval": interval,
            "rate": _rounded(row.throughput),
            "unit": row.unit,
            "processes": None if pd.isna(row.replicates) else int(row.replicates),
            "why": why.get((row.cell, row.policy))
            or f"It is {words[row.Index]}, which is on the threshold."
            * (words[row.Index] != row.verdict),
            **details.get((row.cell, row.policy), {}),
        }
        arms[row.cell].append({key: value for key, value in arm.items() if value})
    return arms


def _rounded(value: float) -> float | None:
    return None if pd.isna(value) else float(f"{value:.7g}")


def _evidence(results: Results) -> dict[int, dict[str, list[str]]]:
    found: dict[int, dict[str, list[str]]] = defaultdict(dict)
    for row in results.tables.placement.to_dict("records"):
        texts = [
            "" if pd.isna(row[k]) else form.format(row[k]) for k, (_, form) in _EVIDENCE.items()
        ]
        if any(texts):
            found[row["cell"]][row["policy"]] = texts
    return found


def _distributions(results: Results) -> dict[int, dict[str, Any]]:
    """A histogram for each arm, over the cell's range. A bin's height is one character."""
    samples = results.judged_samples
    if samples.empty:
        return {}
    by_cell = samples.groupby("cell")["time_us"]
    low = by_cell.min() * 0.995
    high = by_cell.max() * 1.005
    share = (samples["time_us"] - samples["cell"].map(low)) / samples["cell"].map(high - low)
    bins = (share * BINS).astype(int).clip(upper=BINS - 1)
    counts = samples.groupby(["cell", "policy", bins], observed=True).size().unstack(fill_value=0)
    counts = counts.reindex(columns=range(BINS), fill_value=0)
    heights = np.ceil(counts.div(counts.max(axis=1), axis=0) * (len(_HEIGHTS) - 1)).astype(int)
    found: dict[int, dict[str, Any]] = {
        c: {"low": _rounded(low[c]), "high": _rounded(high[c]), "arms": {}} for c in low.index
    }
    for (cell, policy), row, total in zip(
        counts.index, heights.to_numpy(), counts.sum(axis=1), strict=True
    ):
        found[cell]["arms"][policy] = [total, "".join(_HEIGHTS[height] for height in row)]
    return found


def _traces(results: Results, most_blocks: int) -> dict[int, dict[str, Any]]:
    """The baseline beside the policy that differs most, for the most affected cells that fit.

    Each block is its SM's row, its start and its end, as 16-bit numbers.
    """
    traces, meta = results.tables.traces, results.meta
    effect = np.log(results.verdicts["ratio"]).abs().fillna(0).sort_values(ascending=False)
    most_different = (
        results.verdicts.loc[effect.index].drop_duplicates("cell").set_index("cell")["policy"]
    )
    listed = [sm for group in meta.sm_ids for sm in group] or range(meta.gpu.sm_count)
    row_of = {sm: row for row, sm in enumerate(dict.fromkeys([*listed, *traces["sm"].unique()]))}
    by_cell = dict(list(traces.groupby("cell")))
    found = {}
    for cell in (
        cell for cell in dict.fromkeys([*most_different.index, *by_cell]) if cell in by_cell
    ):
        blocks_of_cell = by_cell[cell]
        blocks_of_cell = blocks_of_cell[
            blocks_of_cell["policy"].isin([meta.method.baseline, most_different.get(cell)])
        ]
        if len(blocks_of_cell) > most_blocks:
            continue
        most_blocks = most_blocks - len(blocks_of_cell)
        span_us = max(blocks_of_cell["end_us"].max(), 0.001)
        scaled = blocks_of_cell[["start_us", "end_us"]] * (2**16 - 1) / span_us
        blocks = scaled.assign(sm=blocks_of_cell["sm"].map(row_of))[["sm", "start_us", "end_us"]]
        found[cell] = {
            "us": float(span_us),
            "sms": len(row_of),
            "groups": list(meta.sm_groups),
            "blocks": [
                [policy, base64.b64encode(rows.to_numpy().astype("<u2").tobytes()).decode()]
                for policy, rows in blocks.groupby(blocks_of_cell["policy"], sort=False)
            ],
        }
    return found
