"""For a user's own kernel or function: the best launch, and the code that makes it."""

from collections.abc import Iterator

import pandas as pd

from policybench.analysis.results import Results
from policybench.model.axes import CONDITIONS
from policybench.model.records import CallerRecord, SourceRecord
from policybench.model.settings_text import with_node, without_node
from policybench.model.values import counted
from policybench.report.labels import distinguishing_axes, phrase, varying
from policybench.report.text.blocks import Block
from policybench.report.text.launch_code import also_to_change, code_blocks
from policybench.report.text.views import cell_view, numbers

_LISTED = 6


def workload_advice(results: Results) -> Iterator[Block]:
    for name, record in results.meta.kernels.items():
        advise = _ADVICE.get(type(record))
        if advise:
            yield from advise(results, name)


def _best_launches(results: Results, kernel: str) -> Iterator[Block]:
    best, rows = (t[t["kernel"] == kernel] for t in (results.best, results.summary))
    if best.empty:
        return
    axes = distinguishing_axes(rows)
    baseline = results.meta.method.baseline
    best = best.merge(rows[["cell", "policy", "verdict", "ratio", "throughput", "unit"]])
    # A tie is spoken for by its first launch that is shown to be as quick as the winner, and at the
    # baseline if that is one, so that another seed gives the same answer.
    ranking = results.ranking
    in_doubt = ranking[["cell", "policy"]].assign(
        is_in_doubt=~ranking["winner"] & (ranking["verdict"] != "same"),
        sets_policy=ranking["policy"] != baseline,
    )
    best = best.merge(in_doubt)
    # A policy that is not clearly faster than its cell's baseline is no safer a pick than that.
    alike = best.groupby(["cell", best["verdict"] == "faster"])
    best = best.assign(is_in_doubt=alike["is_in_doubt"].transform("min"))
    best = best.sort_values(["group", "is_in_doubt", "sets_policy"], kind="stable")
    ties = [tie for _, tie in best.groupby("group")]
    yield Block()
    if best["throughput"].isna().any() and rows["blocks"].nunique() > 1:
        yield Block(
            "Launches with different grids are not ranked, as their work may differ. "
            "To rank them, give the kernel's bytes or flops."
        )
    yield from (Block(_headline(tie, axes, baseline), "strong") for tie in ties[:_LISTED])
    if len(ties) > _LISTED:
        yield Block(f"... and {len(ties) - _LISTED:,} more, which Run.best lists.")
    if len(ties) == 1 and best["cell"].nunique() > 1 and len(best) < best["among"].iloc[0]:
        view = cell_view(best, [*axes, "policy"]).assign(us=numbers(best["time_us"], 1))
        yield Block("The tie", table=view.head(_LISTED), cells=[*best["cell"][:_LISTED]])
        yield Block()
    first = best.iloc[0]
    yield from code_blocks(results, first, f"The launch of {phrase(first, axes)}:")
    yield from also_to_change(results.meta.kernels[kernel].spec_value(kernel))


def _headline(tie: pd.DataFrame, axes: list[str], baseline: str) -> str:
    top = tie.iloc[0]
    launches = tie["cell"].nunique()
    if launches > 1 and len(tie) == top["among"]:
        shared = phrase(top, [axis for axis in axes if axis not in varying(tie, axes)])
        return f"Best: {shared}: a tie. All {launches:,} launches are alike, under every policy."
    rate = f", {top['throughput']:,.0f} {top['unit']}" if pd.notna(top["throughput"]) else ""
    gain = (
        f"{top['ratio']:.2f} of {baseline}'s time there"
        if top["verdict"] == "faster"
        else "no other policy is clearly faster there"
    )
    tied = f", in a tie with {counted(launches - 1, 'other launch')}" if launches > 1 else ""
    return (
        f"Best: {phrase(top, axes)}, {top['policy']}: {top['time_us']:.1f} us{rate} ({gain}){tied}"
    )


def _policies_to_change(results: Results, function: str) -> Iterator[Block]:
    kernels, changes, rows = (
        table[table["kernel"] == function]
        for table in (results.kernels, results.changes, results.summary)
    )
    if kernels.empty:  # it could not be captured, and its cell says why
        return
    in_clusters = kernels["cluster_shape"] != ""
    others = kernels[~in_clusters]
    rest = f"{counted(len(others), 'kernel')} ({counted(others['count'].sum(), 'launch')})"
    if not in_clusters.any():
        yield Block(f"None of its {rest} runs in clusters, so no policy applies.", "strong")
        return
    yield Block()
    names = dict(zip(kernels["node"], kernel_names(kernels), strict=True))
    conditions = varying(rows, CONDITIONS)
    for change in changes.to_dict("records"):
        variant = without_node(change["params"])
        where = ", ".join(filter(None, [variant, phrase(change, conditions)]))
        after_us = change.get("graph_us", change["time_us"])
        before_us = change.get("graph_baseline_us", change["baseline_us"])
        itself = f"It goes from {change['baseline_us']:.1f} to {change['time_us']:.1f} us. "
        yield Block(
            f"Best: {change['policy']} for {names[change['node']]}{where and f' ({where})'}. "
            f"{itself if after_us != change['time_us'] else ''}The whole function then takes "
            f"{after_us:.1f} us, from {before_us:.1f} us under {change['present']}.",
            "strong",
        )
    if len(changes):
        first = changes.iloc[0]
        yield from code_blocks(results, first, f"Its launch, for {names[first['node']]}:")
    elif (rows["verdict"] != "").any():
        yield Block("Best: the present policies. No other is clearly faster.", "strong")
    found = kernels[in_clusters]
    cell_of = dict(zip(rows["params"], rows["cell"], strict=True))
    cells = [cell_of.get(with_node(k.params, k.node)) for k in found.itertuples()]
    yield Block("Kernels found", table=_launch_view(found), cells=cells)
    if len(others):
        yield Block(f"Without clusters, so that no policy applies: {rest}.")


def kernel_names(kernels: pd.DataFrame) -> pd.Series:
    """The readable name, with the number that tells one kernel's launch shapes apart."""
    return kernels["name"] + kernels["node"].str.extract(r"(#\d+)$")[0].fillna("")


def _launch_view(kernels: pd.DataFrame) -> pd.DataFrame:
    headings = {
        "params": "params",
        "node": "kernel",
        "count": "launches",
        "cluster_shape": "cluster",
        "blocks": "blocks",
        "block_size": "threads",
        "occupancy": "blocks/SM",
        "policy": "policy",
    }
    view = kernels.assign(node=kernel_names(kernels))[list(headings)].rename(columns=headings)
    return view.loc[:, (view != "").any()]


_ADVICE = {SourceRecord: _best_launches, CallerRecord: _policies_to_change}
