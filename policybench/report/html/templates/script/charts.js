// Charts are drawn at the width that they get, so that their text keeps its size on a phone.
function roundTicks(low, high, count) {
  const rough = (high - low) / count;
  const power = 10 ** Math.floor(Math.log10(rough));
  const step = power * [1, 2, 5, 10].find((factor) => factor * power >= rough);
  const ticks = [];
  for (let n = Math.ceil(low / step); n * step <= high; n++) ticks.push(Number((n * step).toPrecision(8)));
  return ticks;
}

function xAxis(ticks, x, top, bottom, width, title) {
  return [
    ticks.map((tick) => [
      svg("line", { x1: x(tick), x2: x(tick), y1: top, y2: bottom + 3 }),
      svg("text", { x: x(tick), y: bottom + 16, "text-anchor": "middle", class: "tick" }, String(tick)),
    ]),
    svg("text", { x: width / 2, y: bottom + 33, "text-anchor": "middle" }, title),
  ];
}

function wrapped(text, width) {
  const lines = [""];
  for (const word of text.split(" ")) {
    if (lines.at(-1) && (lines.at(-1) + word).length * 7 > width) lines.push("");
    lines[lines.length - 1] += `${word.slice(0, Math.floor(width / 7))} `;
  }
  return lines;
}

// A row of dots for each strip, on one logarithmic scale.
function stripChart(width) {
  const ratios = data.strips.flatMap((strip) => strip.dots.map((dot) => dot[1]));
  const low = ratios.reduce((a, b) => Math.min(a, b), 0.97) * 0.98;
  const high = ratios.reduce((a, b) => Math.max(a, b), 1.03) * 1.02;
  const x = (ratio) => 12 + ((width - 24) * Math.log(ratio / low)) / Math.log(high / low);
  const ticks = roundTicks(low, high, width / 55).filter((tick, at, all) => at === 0 || x(tick) - x(all[at - 1]) > 26);
  const labels = [], places = [], grid = [], guides = [];
  let y = 0;
  for (const strip of data.strips) {
    for (const line of wrapped(strip.label, width)) labels.push(svg("text", { x: 0, y: (y += 15) }, line));
    const isDense = strip.dots.length > 12;
    const height = isDense ? 40 : 16, top = y + 5;
    guides.push(ticks.map((tick) => svg("line", { x1: x(tick), x2: x(tick), y1: top, y2: top + height })));
    guides.push(svg("line", { x1: x(1), x2: x(1), y1: top, y2: top + height, class: "one" }));
    grid.push(strip.dots.map(([name, ratio, verdict, policy], at) => {
      const cell = cellsByName.get(name);
      const [cx, cy] = [x(ratio), top + height * (isDense ? 0.1 + 0.8 * ((at * 0.618) % 1) : 0.5)];
      const label = `${cell.title}, ${policy}: ${fixed(ratio, 3)}, ${verdict}`;
      const link = svg("a", { href: linkTo(cell), "aria-label": label },
        svg("circle", { cx, cy, r: isDense ? 3 : 5, class: verdict }, svg("title", {}, label)));
      places.push({ cx, cy, cell });
      return link;
    }));
    y = top + height + 2;
  }
  // A dot is too small for a finger, so a tap near one counts.
  function openNearest(event) {
    if (event.target.closest("a")) return;
    const box = event.currentTarget.getBoundingClientRect();
    const distance = (place) => Math.hypot(box.left + place.cx - event.clientX, box.top + place.cy - event.clientY);
    const nearest = places.reduce((a, b) => (distance(b) < distance(a) ? b : a), places[0]);
    if (nearest && distance(nearest) < 24) navigate({ cell: nearest.cell.name });
  }
  const about = { width, height: y + 40, role: "group", "aria-label": `${data.stripAxis}. The arrow keys move between cells.` };
  const chart = svg("svg", { ...about, onclick: openNearest }, guides, xAxis(ticks, x, y, y, width, data.stripAxis), labels, grid);
  return withArrowKeys(chart, grid);
}

const HEIGHTS = "0123456789abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ";

function distributionChart(cell, width) {
  const { low, high, arms } = cell.samples;
  const x = (us) => 14 + ((width - 28) * (us - low)) / (high - low);
  const shown = cell.arms.filter((arm) => Object.hasOwn(arms, arm.policy));
  const parts = shown.map((arm, at) => {
    const [count, heights] = arms[arm.policy];
    const floor = 54 * (at + 1), step = (width - 28) / heights.length;
    const bars = [...heights].map((digit, bin) => {
      const height = digit === "0" ? 0 : 2 + (32 * HEIGHTS.indexOf(digit)) / HEIGHTS.length;
      const style = isDifferent(arm) ? arm.verdict : "same";
      return height > 0 && svg("rect", { x: 14 + bin * step, y: floor - height, width: step - 0.5, height, class: style });
    });
    const mean = arm.us && svg("line", { x1: x(arm.us), x2: x(arm.us), y1: floor - 36, y2: floor + 2, class: "mean" });
    return [svg("line", { x1: 0, x2: width, y1: floor, y2: floor }), bars, mean, svg("text", { x: 0, y: floor - 39 }, `${arm.policy}, ${fixed(count, 0)} samples`)];
  });
  const bottom = 54 * shown.length;
  const label = `Histograms of each policy's samples, from ${fixed(low, 1)} to ${fixed(high, 1)} microseconds`;
  return svg("svg", { width, height: bottom + 40, role: "img", "aria-label": label },
    xAxis(roundTicks(low, high, width / 90), x, 20, bottom, width, "time of one launch (µs); the line is the mean"), parts);
}

// SMs down and time across. Blocks that share an SM at one time get a lane each.
function timeline(trace, policy, packed, width) {
  const bytes = new DataView(Uint8Array.from(atob(packed), (letter) => letter.charCodeAt(0)).buffer);
  const blocks = Array.from({ length: bytes.byteLength / 6 }, (_, at) =>
    [0, 2, 4].map((offset) => bytes.getUint16(6 * at + offset, true))).sort((a, b) => a[1] - b[1]);
  const busyUntil = Array.from({ length: trace.sms }, () => []);
  const lanes = blocks.map(([sm, start, end]) => {
    const free = busyUntil[sm].findIndex((until) => until <= start);
    const lane = free < 0 ? busyUntil[sm].length : free;
    busyUntil[sm][lane] = end;
    return lane;
  });
  const [left, top, height] = [34, 20, 264];
  const x = (us) => left + ((width - left - 10) * us) / trace.us;
  const at = (tick) => x((tick * trace.us) / 65535).toFixed(1);
  const row = height / trace.sms, lane = row / Math.max(...busyUntil.map((own) => own.length));
  const firstEnd = blocks.reduce((least, block) => Math.min(least, block[2]), 65535);
  const paths = { early: "", late: "" };
  blocks.forEach(([sm, start, end], index) => {
    const y = (top + sm * row + lanes[index] * lane).toFixed(2);
    paths[start > firstEnd ? "late" : "early"] += `M${at(start)} ${y}H${at(Math.max(end, start + 150))}v${lane.toFixed(3)}H${at(start)}z`;
  });
  let edge = 0;
  const groups = trace.groups.map((size) => {
    const y = top + edge * row;
    const label = size > 7 && svg("text", { x: left - 3, y: y + 9, "text-anchor": "end", class: "tick", "font-size": 9 }, String(edge));
    edge += size;
    return [svg("line", { x1: left, x2: x(trace.us), y1: y, y2: y, class: "one" }), label];
  });
  const lastEnd = blocks.reduce((most, block) => Math.max(most, block[2]), 0);
  const title = `${policy}: ${fixed((lastEnd * trace.us) / 65535, 1)} µs on ${busyUntil.filter((own) => own.length).length} SMs`;
  return svg("svg", { width, height: top + height + 40, role: "img", "aria-label": `Where and when the blocks ran. ${title}` },
    xAxis(roundTicks(0, trace.us, width / 70), x, top, top + height, width, "µs since the first block started"),
    svg("path", { d: paths.early, class: "faster", opacity: 0.55 }), svg("path", { d: paths.late, class: "slower" }), groups,
    svg("text", { x: left, y: 13 }, title),
    svg("text", { transform: `translate(10 ${top + height / 2}) rotate(-90)`, "text-anchor": "middle" }, "SMs, in their groups"));
}
