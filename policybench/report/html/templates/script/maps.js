// Heatmaps over cluster size and occupancy, for one kernel at a time.
const MOST_MAPS = 12;
const SHADES = [["faster-3", "<0.75"], ["faster-2", "<0.9"], ["faster-1", "faster"], ["same", "same"],
  ["slower-1", "slower"], ["slower-2", ">1.1"], ["slower-3", ">1.33"], ["unclear", "? unclear"]];

function shadeOf({ verdict, ratio }) {
  if (verdict === "faster") return `faster-${1 + (ratio < 0.9) + (ratio < 0.75)}`;
  if (verdict === "slower") return `slower-${1 + (ratio > 1.1) + (ratio > 1.33)}`;
  return ratio === undefined ? "none" : verdict;
}

function square(row) {
  const { ratio, verdict, policy } = row.arm;
  const text = ratio === undefined ? { skipped: "skip", failed: "fail" }[verdict] ?? "–" : fixed(ratio, 2) + (verdict === "unclear" ? "?" : "");
  const about = { href: linkTo(row.cell), "aria-label": `${text}, ${verdict}: ${row.cell.title}, ${policy}`, title: row.arm.why };
  return html("a", about, text);
}

function heatmap(own, all, caption) {
  const [across, up] = ["cluster_shape", "blocks_per_sm"].map(axisCalled);
  const [xs, ys] = [across, up].map((axis) => [...new Set(all.map(axis.code))].sort((a, b) => a - b));
  const grid = [];
  const lines = ys.reverse().map((y, at) => {
    const found = xs.map((x) => own.find((row) => across.code(row) === x && up.code(row) === y));
    const links = found.map((row) => row && square(row));
    grid.push(links.filter(Boolean));
    return html("tr", {},
      at === 0 && html("th", { rowspan: ys.length, class: "side", scope: "rowgroup" }, "blocks/SM"),
      html("th", { scope: "row" }, up.values[y]),
      found.map((row, x) => html("td", { class: row && `shade ${shadeOf(row.arm)}` }, links[x])));
  });
  const foot = html("tfoot", {},
    html("tr", {}, html("td", { colspan: 2 }), xs.map((x) => html("th", { scope: "col" }, across.values[x]))),
    html("tr", {}, html("td", { colspan: 2 }), html("th", { colspan: xs.length, scope: "colgroup" }, "cluster size")));
  const table = html("table", { class: "map" }, html("caption", {}, caption), html("tbody", {}, lines), foot);
  const key = html("div", { class: "key" }, SHADES.map(([shade, text]) => html("span", { class: `shade ${shade}` }, text)));
  return html("figure", {}, withArrowKeys(table, grid), key);
}

function heatmaps(chosen) {
  const effect = (own) => own.reduce((sum, { arm }) => sum + (isDifferent(arm) ? Math.abs(Math.log(arm.ratio)) : 0), 0);
  const kernel = axisCalled("kernel"), kernels = groupBy(chosen.filter((row) => row.cell.isMapped), kernel.code);
  if (!kernels.length) return [];
  const ofKernel = kernels.reduce((a, b) => (effect(b) > effect(a) ? b : a));
  const policies = groupBy(ofKernel, (row) => `${row.arm.policy} over ${row.arm.baseline}`);
  const differing = policies.filter(effect);
  const shown = (differing.length ? differing : policies).flat();
  const apart = axes.filter((axis) => !["cluster_shape", "blocks_per_sm", "verdict", "policy"].includes(axis.key) && varies(axis, shown));
  const panels = groupBy(shown, (row) => [row.arm.policy, row.arm.baseline, ...apart.map((axis) => axis.code(row))].join());
  const caption = ([row]) => [
    html("b", {}, `${row.arm.policy} / ${row.arm.baseline}`), html("br"),
    apart.filter((axis) => valueOf(axis, row)).map((axis) => `${axis.title} ${valueOf(axis, row)}`).join(", "),
  ];
  const notes = [
    kernels.length > 1 && "Of the kernels that match the filters, this is the one for which the policy matters most.",
    shown.length < ofKernel.length && "A policy that never differed is drawn only if you choose it.",
    panels.length > MOST_MAPS && `These are the first ${MOST_MAPS} of ${panels.length} maps: filter to see the others.`,
  ];
  return [
    html("h3", {}, `Heatmaps of ${valueOf(kernel, shown[0])}`),
    html("p", { class: "note" }, notes.filter(Boolean).join(" ")),
    html("div", { class: "maps" }, panels.slice(0, MOST_MAPS).map((own) => heatmap(own, shown, caption(own)))),
  ];
}
