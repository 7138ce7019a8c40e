// The table of cells. It sorts by the values themselves, and never by their rounded text.
const isTuned = rows.some((row) => row.arm.overWinner);
const FIRST_ORDER = rows.length && rows.every((row) => !row.cell.isMapped) && isTuned ? "winner" : "ratio";
const axisColumn = (axis) => ({ key: axis.key, title: axis.title, value: axis.code, text: (row) => valueOf(axis, row) });
const standing = (row) => (row.arm.standing?.startsWith("winner") ? 0 : row.arm.overWinner);
const units = [...new Set(rows.map((row) => row.arm.unit))].sort();
// The answer comes first, so that a phone shows it without scrolling sideways.
const COLUMNS = [
  { key: "number", title: "cell", value: (row) => row.cell.number, text: (row) => html("a", { href: linkTo(row.cell) }, row.cell.number) },
  axisColumn(axisCalled("policy")),
  ...(isTuned ? [
    { key: "winner", title: "over the winner", isNumber: true, value: standing, text: (row) => fixed(row.arm.overWinner, 3) },
    { key: "standing", title: "against the winner", value: standing, text: (row) => row.arm.standing },
  ] : []),
  { key: "ratio", title: "over the baseline", isNumber: true, value: (row) => row.arm.ratio, text: (row) => fixed(row.arm.ratio, 3) },
  { key: "verdict", title: "verdict", value: axisCalled("verdict").code, text: (row) => row.arm.verdict },
  ...axes.filter((axis) => !["policy", "verdict"].includes(axis.key) && (varies(axis, rows) || axis.key === "kernel")).map(axisColumn),
  { key: "us", title: "µs", isNumber: true, value: (row) => row.arm.us, text: (row) => fixed(row.arm.us, 2) },
  { key: "interval", title: "95% interval", isNumber: true, value: (row) => row.arm.interval && parseFloat(row.arm.interval), text: (row) => row.arm.interval },
  ...(rows.some((row) => row.arm.rate)
    ? [{ key: "rate", title: "throughput", isNumber: true, value: (row) => row.arm.rate, group: (row) => units.indexOf(row.arm.unit), text: (row) => rateOf(row.arm) }]
    : []),
];
const rateOf = (arm) => arm.rate && `${fixed(arm.rate, 0)} ${arm.unit}`;

// `order` is a column's key, with a minus before it for descending. Empty values go last.
function sorted(chosen, order) {
  const column = COLUMNS.find((each) => each.key === order.replace(/^-/, "")) ?? COLUMNS[0];
  const sign = order.startsWith("-") ? -1 : 1;
  const compare = (a, b) => (a === undefined) - (b === undefined) || sign * (a - b) || 0;
  const byGroup = (a, b) => (column.group && column.value(a) && column.value(b) ? column.group(a) - column.group(b) : 0);
  return [...chosen].sort((a, b) => byGroup(a, b) || compare(column.value(a), column.value(b)));
}

function tableHead(onSort) {
  const heading = (column) => html("th", { scope: "col", class: column.isNumber && "n", "data-key": column.key },
    html("button", { type: "button", onclick: () => onSort(column.key) }, column.title));
  return html("thead", {}, html("tr", {}, COLUMNS.map(heading)));
}

const tableRow = (row) => html("tr", {}, COLUMNS.map((column) => html("td", { class: column.isNumber && "n" }, column.text(row))));
