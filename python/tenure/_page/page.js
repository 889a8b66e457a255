// Draws the report. Users' text enters the page only as text nodes, and is a key only of a Map.
"use strict";

const COLOURS = 8;
const byId = (id) => document.getElementById(id);
// A hidden window has no width, which the charts divide by.
const widthOf = (chart) => Math.max(chart.clientWidth, 200);

function fill(element, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) element.setAttribute(name, value);
  element.append(...children);
  return element;
}

const html = (tag, attributes, ...children) =>
  fill(document.createElement(tag), attributes, children);
const svg = (tag, attributes, ...children) =>
  fill(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);
const swatch = (colour) => html("i", { class: `swatch ${colour}` });
const none = () => html("p", { class: "none" }, "None.");
const sum = (numbers) => numbers.reduce((total, each) => total + each, 0);
const clamp = (value, low, high) => Math.max(low, Math.min(value, high));
const percent = (part, whole) => `${((100 * part) / (whole || 1)).toFixed(1)}%`;
const formatCount = (count) => count.toLocaleString("en");
const formatSeconds = (seconds) => `${Number(seconds.toPrecision(4))} s`;
const powerOfUnit = (bytes) => clamp(Math.floor(Math.log2(bytes) / 10), 0, 4);

function formatBytes(bytes) {
  const power = powerOfUnit(bytes);
  if (!power) return `${bytes} B`;
  return `${(bytes / 1024 ** power).toFixed(1)} ${"KMGT"[power - 1]}iB`;
}

// Round values from zero to `end`, at most `count` steps apart.
function ticks(end, count, least = 0) {
  const decade = 10 ** Math.floor(Math.log10(end / count));
  const round = [1, 2, 5, 10].map((each) => each * decade).find((each) => each >= end / count);
  const step = Math.max(round, least);
  return Array.from({ length: Math.floor(end / step) + 1 }, (_, index) => index * step);
}

const boundText = (failure) =>
  `${failure.is_limit ? "limit" : "capacity"} ${formatBytes(failure.bound_bytes)}`;

function showLegend(id, entries) {
  const items = entries.map(([name, colour]) => html("li", {}, swatch(colour), name));
  byId(id).replaceChildren(...items);
}

// Hover and keyboard

function hideTip() {
  byId("tip").replaceChildren();
  for (const cursor of document.querySelectorAll(".cursor")) cursor.remove();
}

// A line is [text, value, colour], of which the last two may be missing.
function showTip(lines, x, y) {
  const tip = byId("tip");
  for (const [text, value, colour] of lines) {
    const name = html("span", {}, colour ? swatch(colour) : "", text);
    tip.append(html("p", {}, name, value ? html("span", {}, value) : ""));
  }
  const room = document.documentElement.clientWidth - tip.offsetWidth - 8;
  const above = y + tip.offsetHeight + 24 > innerHeight;
  tip.style.left = `${clamp(x + 14, 8, room)}px`;
  tip.style.top = `${Math.max(8, above ? y - tip.offsetHeight - 24 : y + 16)}px`;
}

// Puts a picture in a chart, and lets the pointer and the keyboard visit its items. An item has
// `boxes` to outline and `lines()` for the tip. `find(x, y)` and `move(item, key)` give an item or
// nothing. A chart is one stop for Tab, however many items it has.
function present(chart, picture, { first, find, move, choose }) {
  let current = first;

  function visit(item, pointer) {
    hideTip();
    if (!item) return;
    current = item;
    const cursors = item.boxes.map((box) => svg("rect", { ...box, class: "cursor" }));
    picture.append(...cursors);
    if (!pointer) cursors[0].scrollIntoView({ block: "nearest" });
    const { left, bottom } = cursors[0].getBoundingClientRect();
    showTip(item.lines(), pointer?.clientX ?? left, pointer?.clientY ?? bottom - 10);
  }

  function under(event) {
    const { left, top } = picture.getBoundingClientRect();
    return find(event.clientX - left, event.clientY - top);
  }

  picture.onpointermove = (event) => visit(under(event), event);
  picture.onpointerleave = chart.onblur = hideTip;
  picture.onclick = (event) => {
    const item = under(event);
    if (item && choose) choose(item);
    else visit(item, event);
  };
  chart.onfocus = () => chart.matches(":focus-visible") && visit(current);
  chart.onkeydown = (event) => {
    if (event.altKey || event.ctrlKey || event.metaKey) return;
    if (event.key.startsWith("Arrow")) {
      visit(move(current, event.key.slice("Arrow".length)) ?? current);
    } else if (choose && ["Enter", " ", "Escape"].includes(event.key)) {
      choose(event.key === "Escape" ? null : current);
      chart.onfocus();
    } else {
      if (event.key === "Escape") hideTip();
      return;
    }
    event.preventDefault();
  };
  hideTip();
  chart.replaceChildren(picture);
}

function presentNothing(chart) {
  chart.onfocus = chart.onkeydown = null;
  chart.replaceChildren(none());
}

const covers = (item, x, y) =>
  item.boxes.some(
    (box) => x >= box.x && x <= box.x + box.width && y >= box.y && y <= box.y + box.height,
  );

// Timeline

// A bound that is further above the highest point would flatten the picture.
const FURTHEST_BOUND = 4;

// Marks each failed allocation, and draws the limit that held up to it.
function drawFailures(picture, failures, { x, y, left, right, top, bottom }) {
  let from = left;
  for (const [index, failure] of failures.entries()) {
    const [at, level] = [x(failure.seconds), y(failure.bound_bytes)];
    const isLast = index === failures.length - 1;
    if (failure.bound_bytes && level >= top) {
      const to = isLast ? right : at;
      picture.append(svg("line", { class: "bound", x1: from, x2: to, y1: level, y2: level }));
      if (!index || failure.bound_bytes !== failures[index - 1].bound_bytes) {
        picture.append(svg("text", { class: "alert", x: from + 4, y: level - 5 }, boundText(failure)));
      }
    }
    from = at;
    picture.append(
      svg("line", { class: "failure", x1: at, x2: at, y1: top, y2: bottom }),
      svg("path", { class: "failure", d: `M${at - 5},${top - 5}l10,10m0,-10l-10,10` }),
    );
  }
}

const failureLines = (failure) => [
  [`Failed at ${formatSeconds(failure.seconds)}`, formatBytes(failure.bytes)],
  [failure.place],
  [failure.bound_bytes ? `live, of the ${boundText(failure)}` : "live", formatBytes(failure.live_bytes)],
  ...failure.holders.map((holder) => [holder.place, formatBytes(holder.bytes)]),
];

function drawTimeline(heap) {
  const chart = byId("timeline");
  const { seconds, reserved, libraries } = heap.timeline;
  const series = libraries.map(({ name, live }) => [name, heap.colours.get(name), live]);
  const { failures } = heap;
  const marks = failures.length ? [["failed allocation", "failure"]] : [];
  showLegend("timeline-legend", [...series, ["reserved", "reserved"], ...marks]);
  byId("timeline-parts").textContent = heap.timeline.by_site ? ", by call site" : "";
  if (!seconds.length) return presentNothing(chart);

  const [width, height] = [widthOf(chart), 250];
  const [left, right, top, bottom] = [66, width - 6, 24, height - 22];
  const totals = seconds.map((_, index) => sum(libraries.map(({ live }) => live[index])));
  const highest = Math.max(1, heap.peak_live_bytes, ...reserved, ...totals);
  const bounds = failures.map((failure) => failure.bound_bytes);
  const most = Math.max(highest, ...bounds.filter((each) => each <= FURTHEST_BOUND * highest));
  const end = Math.max(seconds.at(-1), heap.peak_seconds, failures.at(-1)?.seconds ?? 0) || 1;
  const x = (time) => left + ((right - left) * time) / end;
  const y = (bytes) => bottom - ((bottom - top) * bytes) / most;
  const picture = svg("svg", { width, height });

  const unit = 1024 ** powerOfUnit(most / 2);
  for (const tick of ticks(most / unit, 6, unit > 1 ? 0 : 1)) {
    const level = Math.round(y(tick * unit)) + 0.5;
    const label = formatBytes(Math.round(tick * unit)).replace(".0", "");
    picture.append(
      svg("line", { class: "grid", x1: left, x2: right, y1: level, y2: level }),
      svg("text", { x: left - 8, y: level + 4, "text-anchor": "end" }, label),
    );
  }
  for (const tick of ticks(end, Math.max(2, (right - left) / 80))) {
    const anchor = x(tick) > right - 24 ? "end" : "middle";
    picture.append(
      svg("line", { class: "grid", x1: x(tick), x2: x(tick), y1: bottom, y2: bottom + 5 }),
      svg("text", { x: x(tick), y: height - 4, "text-anchor": anchor }, formatSeconds(tick)),
    );
  }

  // Steps, because a count of bytes holds until the next one.
  const steps = (values) =>
    values.flatMap((bytes, index) =>
      [seconds[index], seconds[index + 1] ?? end].map((time) => `${x(time)},${y(bytes)}`),
    );
  let floor = seconds.map(() => 0);
  for (const [, colour, live] of series) {
    const ceiling = floor.map((bytes, index) => bytes + live[index]);
    const points = [...steps(ceiling), ...steps(floor).reverse()].join(" ");
    picture.append(svg("polygon", { class: `area ${colour}`, points }));
    floor = ceiling;
  }
  const peak = x(heap.peak_seconds);
  const label = { class: "strong", x: Math.min(peak, width - 60), y: 13, "text-anchor": "middle" };
  picture.append(
    svg("polyline", { class: "reserved", points: steps(reserved).join(" ") }),
    svg("line", { class: "peak", x1: peak, x2: peak, y1: top - 6, y2: bottom }),
    svg("circle", { class: "peak", cx: peak, cy: y(heap.peak_live_bytes), r: 4 }),
    svg("text", label, `peak ${formatBytes(heap.peak_live_bytes)}`),
  );
  drawFailures(picture, failures, { x, y, left, right, top, bottom });

  const moments = seconds.map((time, index) => ({
    boxes: [{ x: x(time), y: top, width: 0.1, height: bottom - top }],
    lines: () => [
      [`At ${formatSeconds(time)}`, `${formatBytes(totals[index])} live`],
      ["reserved", formatBytes(reserved[index]), "reserved"],
      ...series.map(([name, colour, live]) => [name, formatBytes(live[index]), colour]).reverse(),
    ],
  }));
  const failed = failures.map((failure) => ({
    boxes: [{ x: x(failure.seconds), y: top, width: 0.1, height: bottom - top }],
    lines: () => failureLines(failure),
  }));
  const place = (item) => item.boxes[0].x;
  const items = [...moments, ...failed].sort((a, b) => place(a) - place(b));
  const momentAt = (at) => moments.findLast((item) => place(item) <= at + 0.5) ?? moments[0];
  const find = (at) => failed.findLast((item) => Math.abs(place(item) - at) < 5) ?? momentAt(at);
  const stride = Math.ceil(items.length / 20);
  const strides = { Left: -1, Right: 1, Up: -stride, Down: stride };
  const move = (item, key) => items[clamp(items.indexOf(item) + strides[key], 0, items.length - 1)];
  present(chart, picture, { first: momentAt(peak - 0.5), find, move });
}

// Flame graph

// Builds the tree from frames in depth-first order. The callees of a frame that is folded away go
// to its nearest caller that is shown, where those of the same line merge.
function buildTree(frames, showLibraries) {
  const make = (name, place, library, parent) =>
    ({ name, place, library, parent, bytes: 0, children: new Map() });
  const path = [];
  for (const [depth, name, place, library, bytes] of frames) {
    const parent = path[depth - 1];
    if (parent && library && !showLibraries) {
      path[depth] = parent;
      continue;
    }
    const key = `${name}\n${place}`;
    path[depth] = parent?.children.get(key) ?? make(name, place, library, parent);
    path[depth].bytes += bytes;
    parent?.children.set(key, path[depth]);
  }
  // Stacks that never leave the libraries would otherwise be an unexplained hole.
  const [root] = path;
  const below = sum(frames.filter(([depth]) => depth === 1).map((frame) => frame.at(-1)));
  const bytes = below - sum([...root.children.values()].map((child) => child.bytes));
  if (bytes > 0) root.children.set("", { ...make("(inside libraries)", "", true, root), bytes });
  return root;
}

// A name, then as much of the file, the line and the bytes as `room` characters hold.
function frameLabel(node, room) {
  if (room < 3) return [];
  if (node.name.length > room) return [`${node.name.slice(0, room - 1)}\u2026`];
  const file = node.place.slice(node.place.lastIndexOf("/") + 1);
  const details = [`${file} \u00b7 ${formatBytes(node.bytes)}`, file, file.match(/:\d+$/)?.[0]];
  const detail = details.find((each) => each && node.name.length + 1 + each.length <= room);
  return [node.name, svg("tspan", {}, ` ${detail?.trim() ?? ""}`)];
}

function drawFlame(heap) {
  const chart = byId("flame");
  const zoom = heap.zoom ?? heap.tree;
  byId("reset").disabled = zoom === heap.tree;
  if (!zoom?.bytes) return presentNothing(chart);

  const [rowHeight, characterWidth] = [24, 7.3];
  const picture = svg("svg", { width: widthOf(chart) });
  const rows = [];

  function addFrame(node, depth, x, width, isCaller) {
    const box = { x, y: depth * rowHeight, width: Math.max(width - 1, 1), height: rowHeight - 1 };
    const lines = () => [
      [node.name],
      [node.place],
      [`${formatBytes(node.bytes)}, ${percent(node.bytes, heap.tree.bytes)} of the peak`],
    ];
    (rows[depth] ??= []).push({ node, depth, boxes: [box], lines });
    const colour = isCaller ? "caller" : node.library ? "other" : "own";
    const label = frameLabel(node, Math.floor((width - 10) / characterWidth));
    const shape = svg("rect", { width: box.width, height: box.height, rx: 3 });
    const text = svg("text", { x: 6, y: 16 }, ...label);
    // A nested picture clips its text, whose width depends on the font.
    picture.append(svg("svg", { ...box, class: `frame ${colour}` }, shape, text));
  }

  function addTree(node, depth, x) {
    const width = (widthOf(chart) * node.bytes) / zoom.bytes;
    addFrame(node, depth, x, width, false);
    for (const child of [...node.children.values()].sort((a, b) => b.bytes - a.bytes)) {
      if (child.bytes * widthOf(chart) >= zoom.bytes / 2) x += addTree(child, depth + 1, x);
    }
    return width;
  }

  const callers = [];
  for (let node = zoom.parent; node; node = node.parent) callers.unshift(node);
  callers.forEach((node, depth) => addFrame(node, depth, 0, widthOf(chart), true));
  addTree(zoom, callers.length, 0);
  picture.setAttribute("height", rows.length * rowHeight);

  function move(item, key) {
    const row = rows[item.depth];
    if (key === "Up") return rows[item.depth - 1]?.find(({ node }) => node === item.node.parent);
    if (key === "Down") return rows[item.depth + 1]?.find(({ node }) => node.parent === item.node);
    return row[row.indexOf(item) + (key === "Left" ? -1 : 1)];
  }

  present(chart, picture, {
    first: rows[callers.length][0],
    find: (x, y) => rows[Math.floor(y / rowHeight)]?.find((item) => covers(item, x, y)),
    move,
    choose(item) {
      heap.zoom = item?.node;
      drawFlame(heap);
    },
  });
}

function resetFlame(heap) {
  heap.tree = heap.flame && buildTree(heap.flame, byId("libraries").checked);
  heap.zoom = null;
  drawFlame(heap);
}

// Map of the pool

// A stretch's blocks and the gaps between them, in order of address. A gap has no label.
function withGaps(stretch) {
  const pieces = [];
  let end = 0;
  for (const [offset, bytes, label] of [...stretch.blocks].sort((a, b) => a[0] - b[0])) {
    if (offset > end) pieces.push([end, offset - end]);
    pieces.push([offset, bytes, label]);
    end = Math.max(end, offset + bytes);
  }
  return end < stretch.bytes ? [...pieces, [end, stretch.bytes - end]] : pieces;
}

// The boxes of a span of pixels that wraps like a line of text.
function wrap(start, end, width, top, rowHeight) {
  const boxes = [];
  for (let row = Math.floor(start / width); row * width < end || !boxes.length; row++) {
    const [x, right] = [start, end].map((each) => clamp(each - row * width, 0, width));
    // A hairline parts neighbours of one colour, and the smallest block still gets a pixel.
    const shown = Math.max(right - x > 4 ? right - x - 0.5 : right - x, 1);
    boxes.push({ x, y: top + row * rowHeight, width: shown, height: rowHeight - 2 });
  }
  return boxes;
}

function drawMap(heap) {
  const chart = byId("map");
  const colourOf = (library) => heap.colours.get(library) ?? "other";
  const names = new Set(heap.labels.map(([library]) => library));
  const legend = [...heap.colours].filter(([name]) => names.has(name));
  if (legend.length < names.size) legend.push(["any other", "other"]);
  showLegend("map-legend", [...legend, ["gap", "gap"]]);

  const [width, rowHeight, pixelsForBlock, mostRows] = [widthOf(chart), 20, 12, 24];
  const picture = svg("svg", { width });
  const items = [];
  let top = 0;
  for (const [number, stretch] of heap.map.filter(({ bytes }) => bytes).entries()) {
    const live = percent(sum(stretch.blocks.map(([, bytes]) => bytes)), stretch.bytes);
    const details = ` \u00b7 ${live} live \u00b7 ${stretch.start} \u00b7 ${stretch.process}`;
    const size = svg("tspan", { class: "strong" }, formatBytes(stretch.bytes));
    picture.append(svg("text", { y: top + 16 }, size, details));
    top += 22;
    const rows = clamp(Math.ceil((stretch.blocks.length * pixelsForBlock) / width), 1, mostRows);
    const pixel = (offset) => Math.min(offset / stretch.bytes, 1) * rows * width;
    const whole = wrap(0, rows * width, width, top, rowHeight);
    picture.append(...whole.map((box) => svg("rect", { ...box, class: "block gap" })));
    for (const [offset, bytes, label] of withGaps(stretch)) {
      const [library, place] = heap.labels[label] ?? [];
      const isGap = label === undefined;
      const colour = isGap ? "gap" : colourOf(library);
      const boxes = wrap(pixel(offset), pixel(offset + bytes), width, top, rowHeight);
      const lines = () => [
        [isGap ? "Gap" : place],
        [isGap ? "no block is shown here" : library, formatBytes(bytes), colour],
        [`${stretch.start} + 0x${offset.toString(16)} in ${stretch.process}`],
      ];
      items.push({ number, isGap, boxes, lines });
      if (isGap) continue;
      picture.append(...boxes.map((box) => svg("rect", { ...box, class: `block ${colour}` })));
    }
    top += rows * rowHeight + 4;
  }
  if (!items.length) return presentNothing(chart);
  picture.setAttribute("height", top);

  function find(x, y) {
    const found = items.filter((item) => covers(item, x, y));
    return found.findLast((item) => !item.isGap) ?? found[0];
  }

  function move(item, key) {
    const step = key === "Left" || key === "Up" ? -1 : 1;
    if (key === "Left" || key === "Right") return items[items.indexOf(item) + step];
    return items.find(({ number }) => number === item.number + step);
  }

  present(chart, picture, { first: items[0], find, move });
}

// The page

// A column is [heading, class, a function from a row to its text]. `more` gives what goes under
// a row, folded away in all but the first.
function showTable(id, { rows, count }, columns, more) {
  const link = document.querySelector(`nav a[href="#${id}"]`);
  link.classList.toggle("found", count > 0);
  link.lastChild.append(formatCount(count));
  if (!count) return byId(id).append(none());

  const headings = columns.map(([heading, kind]) => html("th", { class: kind }, heading));
  const cells = (row) =>
    columns.map(([heading, kind, text]) =>
      html("td", { class: kind, "data-heading": heading }, text(row)),
    );
  const body = html("tbody", {});
  for (const [index, row] of rows.entries()) {
    body.append(html("tr", {}, ...cells(row)));
    const [summary, content] = more?.(row) ?? [];
    if (!content?.children.length) continue;
    const details = html("details", {}, html("summary", {}, summary), content);
    details.open = index === 0;
    body.append(html("tr", { class: "more" }, html("td", { colspan: columns.length }, details)));
  }
  const table = html("table", {}, html("thead", {}, html("tr", {}, ...headings)), body);
  byId(id).append(html("div", { class: "rows" }, table));
  if (count > rows.length) {
    const note = `These are the first ${rows.length} of ${formatCount(count)}.`;
    byId(id).append(html("p", { class: "none" }, note));
  }
}

function stackOf({ summary, stack }) {
  const frames = stack.map(([text, library]) => html("li", { class: library ? "" : "own" }, text));
  return [summary, html("ol", { class: "stack" }, ...frames)];
}

function holdersOf({ holders }) {
  const item = ({ place, bytes, summary }) =>
    html("li", {}, html("b", {}, formatBytes(bytes)), ` ${place} \u00b7 ${summary}`);
  return ["who held the memory", html("ol", { class: "stack holders" }, ...holders.map(item))];
}

// The last one comes first, since it is the one that ends a run.
function showFailures({ rows, count }) {
  if (!count) return;
  byId("failures").hidden = document.querySelector('nav a[href="#failures"]').hidden = false;
  const columns = [
    ["Stack", "place", (row) => row.place],
    ["Heap", "", (row) => row.heap],
    ["Time", "number", (row) => formatSeconds(row.seconds)],
    ["Asked for", "number", (row) => formatBytes(row.bytes)],
    ["Live", "number", (row) => formatBytes(row.live_bytes)],
    ["Out of", "number", (row) => (row.bound_bytes ? boundText(row) : "")],
  ];
  showTable("failures", { rows: [...rows].reverse(), count }, columns, holdersOf);
}

// A library has the same colour in every heap, for as long as there are colours enough.
function assignColours(heaps) {
  const namesIn = (heap) => heap.timeline.libraries.map(({ name }) => name);
  const ranks = [...new Set(heaps.flatMap(namesIn))].slice(0, COLOURS);
  for (const heap of heaps) {
    const names = namesIn(heap);
    const spare = [...ranks.keys()].filter((rank) => !names.includes(ranks[rank]));
    const rankOf = (name) => (ranks.includes(name) ? ranks.indexOf(name) : spare.shift());
    heap.colours = new Map(names.map((name) => [name, `colour-${rankOf(name)}`]));
  }
}

function showHeap(heap) {
  const figures = [
    ["Peak live", formatBytes(heap.peak_live_bytes)],
    ["Time of the peak", formatSeconds(heap.peak_seconds)],
    ["Peak reserved", formatBytes(heap.peak_reserved_bytes)],
  ];
  if (heap.peak_spilled_bytes) {
    figures.push(
      ["Peak spilled", formatBytes(heap.peak_spilled_bytes)],
      ["Moved by spilling", formatBytes(heap.spill_moved_bytes)],
      ["Lost to spilling", formatSeconds(heap.spill_seconds)],
    );
  }
  if (heap.outside_own_bytes) {
    figures.push(
      ["Outside Tenure, this process", formatBytes(heap.outside_own_bytes)],
      ["Other processes", formatBytes(heap.outside_others_bytes)],
    );
  } else if (heap.outside_bytes) {
    figures.push(["Outside Tenure", formatBytes(heap.outside_bytes)]);
  }
  byId("figures").replaceChildren(
    ...figures.map(([name, value]) => html("div", {}, html("dt", {}, name), html("dd", {}, value))),
  );
  drawTimeline(heap);
  resetFlame(heap);
  drawMap(heap);
}

function showHeaps(heaps) {
  let shown = heaps[0];
  assignColours(heaps);
  for (const heap of heaps) {
    const input = html("input", { type: "radio", name: "heap", autocomplete: "off" });
    input.checked = heap === shown;
    input.onchange = () => showHeap((shown = heap));
    const size = html("span", {}, formatBytes(heap.peak_live_bytes));
    byId("heaps").append(html("label", {}, input, heap.name, size));
  }
  byId("libraries").onchange = () => resetFlame(shown);
  byId("reset").onclick = () => {
    resetFlame(shown);
    byId("flame").focus();
  };
  let width = byId("heaps").clientWidth;
  showHeap(shown);

  // A scroll bar that comes or goes changes the width too, and without a resize event.
  new ResizeObserver(() =>
    requestAnimationFrame(() => {
      if (width === byId("heaps").clientWidth) return;
      width = byId("heaps").clientWidth;
      for (const draw of [drawTimeline, drawFlame, drawMap]) draw(shown);
    }),
  ).observe(byId("heaps"));
  addEventListener("wheel", hideTip, { passive: true });
}

function main() {
  const [{ title, notes, report: packed }, texts] = JSON.parse(byId("data").textContent);
  const expand = (_, value) => (typeof value === "string" ? texts[value] : value);
  const report = JSON.parse(JSON.stringify(packed), expand);

  document.title = `${title} \u00b7 Tenure`;
  byId("title").append(title);
  byId("notes").append(...notes.map((note) => html("li", {}, note)));

  const lineColumns = [
    ["Line", "place", (row) => row.place],
    ["Library", "", (row) => row.library],
    ["Heap", "", (row) => row.heap],
    ["Bytes", "number", (row) => formatBytes(row.bytes)],
    ["Blocks", "number", (row) => formatCount(row.blocks)],
  ];
  showTable("leaks", report.leaks, lineColumns, stackOf);
  showTable("growing", report.growing, lineColumns, stackOf);
  showFailures(report.failures);
  showTable("misuses", report.misuses, [
    ["What", "", (row) => row.what],
    ["At", "place", (row) => row.at],
    ["Allocated at", "place", (row) => row.allocated_at],
    ["Freed at", "place", (row) => row.freed_at],
    ["Times", "number", (row) => formatCount(row.count)],
  ]);

  for (const heap of report.heaps) {
    heap.failures = report.failures.rows.filter((failure) => failure.heap === heap.name);
  }
  if (report.heaps.length) {
    showHeaps(report.heaps.sort((a, b) => b.peak_live_bytes - a.peak_live_bytes));
  } else {
    for (const part of document.querySelectorAll("[data-heap]")) part.hidden = true;
    byId("no-heap").hidden = false;
  }
}

main();
