// The data, and the pieces that every view is built from. Text is never parsed as HTML.
const data = JSON.parse(document.getElementById("data").textContent);
const cellsByName = new Map(data.cells.map((cell) => [cell.name, cell]));
const rows = data.cells.flatMap((cell) => cell.arms.filter((arm) => arm.listed).map((arm) => ({ cell, arm })));

// Each axis has a title, its values in their true order, and the position of a row's value among them.
const axes = data.axes.map((axis, at) => ({ ...axis, code: (row) => row.cell.at[at] }));
for (const key of ["policy", "verdict"]) {
  const values = [...new Set(rows.map((row) => row.arm[key]))].sort();
  axes.push({ key, title: key, values, code: (row) => values.indexOf(row.arm[key]) });
}
const axisCalled = (key) => axes.find((axis) => axis.key === key);
const valueOf = (axis, row) => axis.values[axis.code(row)];
const varies = (axis, among) => among.some((row) => axis.code(row) !== axis.code(among[0]));
const isDifferent = (arm) => arm.verdict === "faster" || arm.verdict === "slower";

function build(node, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) {
    if (name.startsWith("on")) node[name] = value;
    else if (value !== undefined && value !== false) node.setAttribute(name, value);
  }
  for (const child of children.flat(Infinity)) if (child || child === 0) node.append(child);
  return node;
}
const html = (tag, attributes = {}, ...children) => build(document.createElement(tag), attributes, children);
const svg = (tag, attributes = {}, ...children) =>
  build(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);

const fixed = (value, digits) =>
  value === undefined ? "" : value.toLocaleString("en", { minimumFractionDigits: digits, maximumFractionDigits: digits });
const linkTo = (cell) => `#/cell=${cell.name}`;
const scrolling = (label, table) => html("div", { class: "scrolls", tabindex: 0, role: "group", "aria-label": label }, table);

function groupBy(items, key) {
  const groups = new Map();
  for (const item of items) {
    if (!groups.has(key(item))) groups.set(key(item), []);
    groups.get(key(item)).push(item);
  }
  return [...groups.values()];
}

// A grid of links takes one Tab stop, and the arrow keys move inside it.
function withArrowKeys(container, grid) {
  const lines = grid.filter((line) => line.length);
  lines.flat().forEach((link, at) => link.setAttribute("tabindex", at ? -1 : 0));
  container.addEventListener("keydown", (event) => {
    const y = lines.findIndex((line) => line.includes(event.target));
    if (y < 0) return;
    const x = lines[y].indexOf(event.target);
    const [across, down] =
      { ArrowLeft: [-1, 0], ArrowRight: [1, 0], ArrowUp: [0, -1], ArrowDown: [0, 1], Home: [-x, 0], End: [1e9, 0] }[event.key] ?? [];
    if (across === undefined) return;
    const line = lines[y + down] ?? lines[y];
    const next = line[Math.max(0, Math.min(x + across, line.length - 1))];
    event.target.setAttribute("tabindex", -1);
    next.setAttribute("tabindex", 0);
    next.focus();
    event.preventDefault();
  });
  return container;
}
