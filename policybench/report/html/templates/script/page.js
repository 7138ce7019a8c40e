// The address holds the filters, the order and the open cell, so that links and Back just work.
const PAGE_ROWS = 15, MORE_ROWS = 100;
const byId = (id) => document.getElementById(id);
const state = () => new URLSearchParams(location.hash.includes("=") ? location.hash.replace(/^#\/?/, "") : "");
const filterAxes = axes.filter((axis) => varies(axis, rows));
let drawnFor, listed, ignored;

function navigate(changes, how = "pushState") {
  const next = state();
  for (const [key, value] of Object.entries(changes)) value ? next.set(key, value) : next.delete(key);
  history[how]({ isOverPage: how === "pushState" ? next.has("cell") : history.state?.isOverPage }, "", `#/${next}`);
  render();
}

// An open cell is one step of the history, however it was reached, so Back always closes it.
const openCell = (name) => navigate({ cell: name }, state().has("cell") ? "replaceState" : "pushState");

function putCellOverPage() {
  const name = state().get("cell");
  if (!name || history.state?.isOverPage) return render();
  const page = state();
  page.delete("cell");
  history.replaceState(null, "", `#/${page}`);
  openCell(name);
}

function showRows(count) {
  const body = byId("all").tBodies[0];
  body.append(...listed.slice(body.rows.length, body.rows.length + count).map(tableRow));
  byId("more").hidden = body.rows.length >= listed.length;
  const of = `${fixed(listed.length, 0)} of ${fixed(rows.length, 0)} rows match`;
  byId("count").textContent = `${of}${byId("more").hidden ? "" : `; the first ${body.rows.length} are shown`}. A row is a cell under a policy.`;
  if (ignored.length) byId("count").append(` This report has no ${ignored.join(" or ")}, so that filter is ignored.`);
}

function renderCells(now) {
  const wanted = filterAxes.map((axis) => [axis, axis.values.indexOf(now.get(axis.key) || null)]);
  for (const [axis, code] of wanted) byId(`filter-${axis.key}`).value = code < 0 ? "" : axis.values[code];
  const chosen = rows.filter((row) => wanted.every(([axis, code]) => code < 0 || axis.code(row) === code));
  const order = now.get("sort") ?? FIRST_ORDER;
  for (const heading of byId("all").tHead.rows[0].cells) {
    const way = { [heading.dataset.key]: "ascending", [`-${heading.dataset.key}`]: "descending" }[order];
    way ? heading.setAttribute("aria-sort", way) : heading.removeAttribute("aria-sort");
  }
  const isKnown = (key) => key === "sort" || axisCalled(key)?.values.includes(now.get(key));
  ignored = [...now].filter(([key]) => !isKnown(key)).map((pair) => pair.join("="));
  listed = sorted(chosen, order);
  byId("all").tBodies[0].replaceChildren();
  showRows(PAGE_ROWS);
  byId("maps").replaceChildren(...heatmaps(chosen));
}

function render() {
  const now = state(), name = now.get("cell");
  now.delete("cell");
  // Opening a cell leaves the table as it is, so that the focus can go back to where it was.
  if (drawnFor !== String(now)) renderCells(now);
  drawnFor = String(now);
  if (name) showDetail(byId("detail"), cellsByName.get(name));
  else byId("detail").close();
}

function followLink(event) {
  const target = event.target.closest("a")?.getAttribute("href");
  if (!target?.startsWith("#") || event.ctrlKey || event.metaKey || event.shiftKey) return;
  event.preventDefault();
  if (target.startsWith("#/cell=")) return openCell(target.slice("#/cell=".length));
  const section = byId(target.slice(1));
  history.pushState(null, "", location.href); // Back returns to where the link was, filters and all
  section.tabIndex = -1;
  section.focus({ preventScroll: true });
  section.scrollIntoView();
}

function filterControl(axis) {
  const options = axis.values.filter(Boolean).map((value) => html("option", { value }, value));
  const onchange = (event) => navigate({ [axis.key]: event.target.value });
  return html("label", {}, axis.title, html("select", { id: `filter-${axis.key}`, onchange }, html("option", { value: "" }, "any"), options));
}

const clearFilters = () => navigate(Object.fromEntries(filterAxes.map((axis) => [axis.key, ""])));
byId("filters").append(...filterAxes.map(filterControl));
if (filterAxes.length) byId("filters").append(html("button", { type: "button", onclick: clearFilters }, "Clear"));
byId("all").append(tableHead((key) => navigate({ sort: (state().get("sort") ?? FIRST_ORDER) === key ? `-${key}` : key })), html("tbody"));
byId("more").onclick = () => {
  const first = byId("all").tBodies[0].rows.length;
  showRows(MORE_ROWS);
  byId("all").tBodies[0].rows[first].querySelector("a").focus();
};
byId("detail").onclose = () => state().has("cell") && !byId("detail").open && history.back();
byId("detail").onclick = ({ target, clientX: x, clientY: y }) => {
  const box = byId("detail").getBoundingClientRect();
  if (target === byId("detail") && (x < box.left || x > box.right || y < box.top || y > box.bottom)) target.close();
};
for (const body of document.querySelectorAll("section:not(#cells) tbody")) {
  withArrowKeys(body, [...body.rows].map((row) => [...row.querySelectorAll("a")]));
}
document.addEventListener("click", followLink);
addEventListener("hashchange", putCellOverPage);

let chartWidth;
function drawChart() {
  const box = byId("strips");
  if (box && box.clientWidth !== chartWidth) box.replaceChildren(stripChart((chartWidth = box.clientWidth)));
}
addEventListener("resize", drawChart);
drawChart();
putCellOverPage();
if (ignored.length || filterAxes.some((axis) => state().has(axis.key))) byId("cells").scrollIntoView();
