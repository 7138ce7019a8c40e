// One cell: its verdicts, the reason, its samples, and where its blocks ran.
function plainTable(label, headings, lines) {
  const entry = (tag, text, at) => html(tag, { class: at ? "n" : undefined }, text);
  const head = html("thead", {}, html("tr", {}, headings.map((text, at) => entry("th", text, at))));
  return scrolling(label, html("table", {}, head, html("tbody", {}, lines.map((line) => html("tr", {}, line.map((text, at) => entry("td", text, at)))))));
}

function verdictTable(cell) {
  const columns = [
    ["policy", (arm) => arm.policy], ["over the winner", (arm) => fixed(arm.overWinner, 3)], ["against the winner", (arm) => arm.standing],
    ["verdict", (arm) => arm.verdict], ["over the baseline", (arm) => fixed(arm.ratio, 3)],
    ["95% interval", (arm) => arm.interval], ["µs", (arm) => fixed(arm.us, 2)], ["throughput", rateOf],
    ["whole graph, µs", (arm) => fixed(arm.wholeUs, 2)], ["processes", (arm) => arm.processes],
  ].filter(([, text]) => cell.arms.some(text));
  return plainTable("Verdicts", columns.map(([title]) => title), cell.arms.map((arm) => columns.map(([, text]) => text(arm))));
}

function placement(cell, width) {
  const policies = cell.arms.map((arm) => arm.policy).filter((policy) => Object.hasOwn(cell.evidence, policy));
  const lines = data.evidence.map((title, at) => [title, ...policies.map((policy) => cell.evidence[policy][at])]);
  const known = lines.filter((line) => line.slice(1).some(Boolean));
  if (!known.length) return [];
  const each = width < 580 ? width : (width - 16) / 2;
  const isTraced = known.length > 2;
  const absent = isTraced ? `The report holds no chart of this cell's blocks.${cell.command ? " To get one, run this and then policybench report:" : ""}` : "Its blocks were not traced.";
  return [
    html("h3", {}, "Placement"), plainTable("Placement", ["figure", ...policies], known),
    cell.trace && html("div", { class: "timelines" }, cell.trace.blocks.map(([policy, packed]) => timeline(cell.trace, policy, packed, each))),
    html("p", { class: "note" }, cell.trace
      ? [html("span", { class: "dot faster" }), "the first wave ", html("span", { class: "dot slower" }), "started after a block had ended"]
      : absent),
    isTraced && cell.command && html("div", { class: "code" }, html("pre", {}, cell.command)),
  ];
}

function elsewhere(cell) {
  const sameLaunch = data.cells.filter((other) => other.launch === cell.launch && other !== cell);
  const line = (other) => html("li", {}, html("a", { href: linkTo(other) }, other.setting || other.title), ": ",
    other.arms.filter((arm) => arm.listed).map((arm) => `${arm.policy} ${fixed(arm.ratio, 3)} ${arm.verdict}`).join("; "));
  return sameLaunch.length ? [html("h3", {}, "The same launch elsewhere"), html("ul", {}, sameLaunch.map(line))] : [];
}

function showDetail(dialog, cell) {
  if (!dialog.open) dialog.showModal();
  const width = dialog.clientWidth - 48;
  const close = html("button", { type: "button", onclick: () => dialog.close() }, "Close");
  if (!cell) {
    const title = html("h2", { id: "detail-title" }, "That link is to a cell that this report does not hold.");
    return dialog.replaceChildren(html("div", { class: "top" }, title, close));
  }
  const address = location.href.split("#")[0] + linkTo(cell);
  const copyLink = html("button", { type: "button", onclick: () => copy(copyLink, address) }, "Copy link");
  const reasons = cell.arms.filter((arm) => arm.why).map((arm) => html("p", {}, html("b", {}, `Why ${arm.policy} is ${arm.verdict}. `), arm.why));
  dialog.replaceChildren(html("div", {},
    html("div", { class: "top" }, html("h2", { id: "detail-title" }, `Cell ${cell.number}: ${cell.title}`), copyLink, close),
    cell.notes.map((text) => html("p", { class: "warning" }, text)),
    verdictTable(cell), reasons, html("p", { class: "note" }, cell.shape),
    cell.samples && [html("h3", {}, "Samples"), distributionChart(cell, width)],
    placement(cell, width), elsewhere(cell)));
  dialog.scrollTop = 0;
  close.focus();
}
