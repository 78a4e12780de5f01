// Draws the report from the JSON that page.cpp embeds. Text from the run only ever becomes text nodes.
"use strict";

const run = JSON.parse(document.getElementById("run").textContent);
const ranks = run.ranks.rows.map(([rank, host, state, calls, bytes, late]) => ({
  rank, calls, bytes, late, host: run.ranks.hosts[host], state: run.ranks.states[state],
}));
const worldSize = Math.max(1, (ranks.at(-1)?.rank ?? 0) + 1, (run.missing.runs.at(-1) ?? 0) + 1);
const standing = run.findings.find((finding) => !finding.cleared);

// ---- Building blocks

// `kind` is a tag with its classes, as in "p.quiet". Children that are null, false or empty are left out.
function make(kind, ...children) {
  const [tag, ...classes] = kind.split(".");
  const element = document.createElement(tag);
  element.classList.add(...classes.filter(Boolean));
  element.append(...children.flat().filter(Boolean));
  return element;
}

function section(id, title, subtitle, ...children) {
  const element = make("section", make("div.heading", make("h2", title), make("p.quiet", subtitle)), ...children);
  element.id = id;
  return element;
}

const amount = (number) => number.toLocaleString("en-US");
const counted = (count, noun) => `${amount(count)} ${noun}${count === 1 ? "" : "s"}`;
const largest = (numbers) => numbers.reduce((a, b) => Math.max(a, b ?? 0), 0);
const colour = (name) => getComputedStyle(document.body).getPropertyValue(name);

function bytesText(bytes) {
  const units = ["B", "KiB", "MiB", "GiB", "TiB", "PiB"];
  const power = Math.min(Math.floor(Math.log2(Math.max(bytes, 1)) / 10), units.length - 1);
  return `${(bytes / 1024 ** power).toFixed(power ? 1 : 0)} ${units[power]}`;
}

const delayText = (micros) => (micros < 1e6 ? `${(micros / 1e3).toFixed(1)} ms` : `${(micros / 1e6).toFixed(1)} s`);

function includes({ runs }, rank) {
  for (let i = 0; i < runs.length; i += 2) if (runs[i] <= rank && rank <= runs[i + 1]) return true;
  return false;
}

// A state is worded for one rank.
const stateOf = (set, state) => (set.count === 1 ? state : state.replace(/^was /, "were ").replace(/^is /, "are "));
const crowdSize = (set) => (set.count > 2 ? counted(set.count, "rank") : "");

// Whatever depends on the layout or the theme is drawn once the page stands, and again when they change.
const painters = [];

function canvas(paint) {
  const element = make("canvas");
  painters.push(() => {
    element.width = element.clientWidth * devicePixelRatio;
    element.height = element.clientHeight * devicePixelRatio;
    paint(element.getContext("2d"), element.width, element.height);
  });
  return element;
}

const tip = make("div");
tip.id = "tip";
tip.hidden = true;

function explain(element, textAt) {
  const show = (event) => {
    const box = element.getBoundingClientRect();
    tip.textContent = textAt(event);
    tip.hidden = false;
    const left = (event.clientX ?? box.left) - tip.offsetWidth / 2;
    const fitsBelow = box.bottom + tip.offsetHeight + 8 < innerHeight;
    tip.style.left = `${Math.max(4, Math.min(left, innerWidth - tip.offsetWidth - 20))}px`;
    tip.style.top = `${fitsBelow ? box.bottom + 8 : box.top - tip.offsetHeight - 8}px`;
  };
  for (const name of ["pointermove", "focus"]) element.addEventListener(name, show);
  for (const name of ["pointerleave", "blur"]) element.addEventListener(name, () => (tip.hidden = true));
}

// ---- Finding one rank among folded ones

const finder = Object.assign(make("input"), { type: "number", min: 0, placeholder: "Find a rank", ariaLabel: "Find a rank" });
const holders = new Map();

function holding(set, element) {
  holders.set(element, set);
  return element;
}

function markFound() {
  for (const [element, set] of holders) element.classList.toggle("found", includes(set, finder.valueAsNumber));
}

// ---- The verdict

function preformatted(lines) {
  const first = lines.findIndex((line) => line.text);
  if (first < 0) return null;
  return make("pre", lines.slice(first).flatMap(({ text, marked }) => {
    const words = text.trimStart();
    return [text.slice(0, text.length - words.length), marked ? make("mark", words) : words, "\n"];
  }));
}

function factsText() {
  const all = counted(ranks.length + run.missing.count, "rank");
  return [
    run.missing.count ? `${amount(ranks.length)} of ${all}` : all,
    counted(run.ranks.hosts.length, "node"),
    run.groups && counted(run.groups, "group"),
  ].filter(Boolean).join(" \u00b7 ");
}

function verdicts() {
  const facts = make("p.quiet.facts", factsText());
  const cards = run.findings.map((finding, index) =>
    make(`section.verdict.${finding.severity}.${index ? "later" : ""}`,
      make("div.heading",
        make("span.badge", `${finding.severity}[${finding.check}]`),
        finding.cleared && make("span.quiet", `cleared after ${finding.cleared}`),
        index === 0 && facts),
      make("h1", finding.summary),
      preformatted(finding.lines),
      finding.help.map((help) => make("p.help", make("b", "What to do"), " ", help))));
  if (cards.length === 0) {
    cards.push(make("section.verdict.good",
      make("div.heading", make("span.badge", "no findings"), facts),
      make("h1", run.silenced ? "Every finding was suppressed" : "libguard found nothing wrong in what it observed")));
  }
  cards[0].append(preformatted(run.suppressed) ?? "");
  cards[0].id = "verdict";
  return cards;
}

// ---- The timeline

const NOT_ENTERED = -1;
const NOT_OBSERVED = -2;
const NO_CELL = -3;
const OPEN_STATES = { pending: "not seen to end", failed: "failed", refused: "stopped by libguard" };
const MARKS = {
  open: "not seen to finish",
  odd: "differs, or is stuck",
  absent: "not entered",
  unseen: "not observed",
  moved: "called from another line",
};

// The line from which most ranks made the call in each column.
function usualPlaces(chart) {
  return chart.rows[0].cells.map((_, column) => {
    const votes = new Map();
    for (const row of chart.rows) {
      const place = chart.kinds[row.cells[column]]?.place;
      if (place) votes.set(place, (votes.get(place) ?? 0) + row.ranks.count);
    }
    return [...votes].sort((a, b) => b[1] - a[1])[0]?.[0];
  });
}

function cellText(chart, cell) {
  const kind = chart.kinds[cell];
  if (!kind) return cell === NOT_ENTERED ? MARKS.absent : MARKS.unseen;
  return [kind.action, kind.tensor].filter(Boolean).join(" of ");
}

function cellClasses(chart, cell, column, usual) {
  const kind = chart.kinds[cell];
  if (cell === NOT_OBSERVED) return ["unseen"];
  if (!kind) return column === chart.divergence && !chart.mismatch ? ["absent", "odd"] : ["absent"];
  if (kind.odd) return ["odd"];
  return [kind.op, kind.state in OPEN_STATES && "open", chart.numbered && kind.place !== usual && "moved"].filter(Boolean);
}

function legend(classes) {
  const marks = Object.keys(MARKS).filter((name) => classes.has(name));
  const operations = [...classes].filter((name) => !(name in MARKS));
  return make("div.legend", [...operations, ...marks].map((name) => make("span", make(`i.cell.${name}`), MARKS[name] ?? name)));
}

function drawChart(chart) {
  const columns = chart.rows[0].cells.length;
  const usual = usualPlaces(chart);
  const seen = new Set();
  const grid = make("div.chart");
  grid.style.gridTemplateColumns = `max-content repeat(${columns}, minmax(11px, 34px)) max-content`;
  const put = (element, row, column) => {
    element.style.gridArea = `${row} / ${column}`;
    grid.append(element);
  };

  if (chart.divergence !== null) {
    const band = make("div.band");
    put(band, 2, chart.divergence + 2);
    band.style.gridRowEnd = chart.rows.length + 2;
  }
  const anchor = chart.divergence ?? columns - 1;
  for (let column = anchor % 5; chart.numbered && column < columns; column += 5) {
    put(make(`div.number.${column === chart.divergence ? "blamed" : ""}`, `#${chart.first + column}`), 1, column + 2);
  }
  chart.rows.forEach((row, index) => {
    const label = make(`div.label.${row.culprit ? "blamed" : ""}`, row.ranks.text);
    if (row.ranks.count > 2) label.append(make("small", `\u00d7${amount(row.ranks.count)}`));
    put(holding(row.ranks, label), index + 2, 1);
    let told = anchor;
    row.cells.forEach((cell, column) => {
      if (cell === NO_CELL) return;
      const kind = chart.kinds[cell];
      if (kind?.odd) told = column;
      const classes = cellClasses(chart, cell, column, usual[column]);
      for (const name of kind ? classes : classes.slice(0, 1)) seen.add(name);
      const element = make(`button.cell.${classes.join(".")}`);
      element.ariaLabel = [
        row.ranks.text + (chart.numbered ? `, #${chart.first + column}` : ""),
        cellText(chart, cell),
        kind && (OPEN_STATES[kind.state] ?? kind.state),
        kind?.place,
      ].filter(Boolean).join("\n");
      element.tabIndex = column === anchor ? 0 : -1;
      explain(element, () => element.ariaLabel);
      put(element, index + 2, column + 2);
    });
    const isOdd = cellClasses(chart, row.cells[told], told).includes("odd");
    put(make(`div.aside.${isOdd ? "blamed" : "quiet"}`, cellText(chart, row.cells[told])), index + 2, columns + 2);
  });

  const shown = chart.numbered
    ? `Collectives #${chart.first} to #${chart.first + columns - 1} of ${amount(chart.issued)}.`
    : "The last of each rank, with the latest at the right.";
  const where = chart.divergence !== null ? `Divergence at #${chart.first + chart.divergence}: ` : "Divergence: ";
  return [
    make("p", chart.trouble && make("span.blamed.divergence", `${where}${chart.trouble}. `), make("span.quiet", shown)),
    make("div.scrolls", grid),
    chart.others.count > 0 && make("p.quiet", `Not drawn, as they differ in yet other ways: ${chart.others.text}.`),
    chart.unseen > 0 && make("p.quiet", `${counted(chart.unseen, "member")} not observed.`),
    legend(seen),
  ].filter(Boolean);
}

function timeline() {
  const { charts, left_out: leftOut } = run.timelines;
  if (charts.length === 0) return section("timeline", "Timeline", "No collective calls were observed.");
  const view = make("div.view");
  const choose = (index) => {
    tabs.forEach((tab, other) => (tab.ariaPressed = other === index));
    for (const label of view.querySelectorAll(".label")) holders.delete(label);
    view.replaceChildren(...drawChart(charts[index]));
    markFound();
    showLatest();
  };
  const showLatest = () => (view.querySelector(".scrolls").scrollLeft = view.querySelector(".chart").scrollWidth);
  const tabs = charts.map((chart, index) => {
    const tab = make(`button.${chart.trouble ? "troubled" : ""}`, chart.title);
    tab.addEventListener("click", () => choose(index));
    return tab;
  });
  choose(0);
  painters.push(showLatest);
  return section("timeline", "Timeline", "Ranks against the calls that they must make together.",
    make("div.tabs", tabs), view, leftOut > 0 && make("p.quiet", `${counted(leftOut, "more group")} not drawn.`));
}

// ---- The wait graph

// Each box goes to the right of those that wait for it, except along the arrows that close a cycle.
function arrange({ nodes, edges }) {
  const targets = nodes.map((_, node) => edges.filter(([from]) => from === node).map(([, to]) => to));
  const heights = [];
  const onPath = new Set();
  const measure = (node) => {
    if (heights[node] !== undefined) return heights[node];
    onPath.add(node);
    const height = largest(targets[node].filter((to) => !onPath.has(to)).map((to) => measure(to) + 1));
    onPath.delete(node);
    return (heights[node] = height);
  };
  nodes.forEach((_, node) => measure(node));
  const reaches = (from, goal, passed = new Set()) =>
    from === goal || (!passed.has(from) && passed.add(from) && targets[from].some((to) => reaches(to, goal, passed)));
  return { layers: heights.map((height) => largest(heights) - height), isInCycle: (from, to) => reaches(to, from) };
}

function waitBox(node) {
  const title = make("h3", node.ranks.text || "a rank");
  if (node.unobserved || node.elsewhere) {
    return holding(node.ranks, make("div.box.unknown", title, node.unobserved ? "not observed" : "at other places"));
  }
  const state = stateOf(node.ranks, node.state);

  return holding(node.ranks, make(`div.box.${node.culprit ? "culprit" : ""}`,
    make("div.heading", title, make("span.quiet", crowdSize(node.ranks))),
    make("p", !node.call ? state : [
      node.state === "is waiting" ? (node.ranks.count === 1 ? "has waited" : "have waited")
        : node.state === "was waiting" ? "waited" : `${state} after waiting`,
      node.time,
      node.awaited && `for ${node.awaited}`,
    ].filter(Boolean).join(" ")),
    node.call && make("p.quiet", `in ${node.call}`),
    node.met && make("p", "No rank is missing from this call."),
    node.place && make("code", node.place)));
}

function arrowPath(from, to, graphHeight) {
  const right = (box) => box.offsetLeft + box.offsetWidth;
  const middle = (box) => box.offsetTop + box.offsetHeight / 2;
  if (from === to) {
    const [x, y] = [right(from), from.offsetTop + 12];
    return `M${x},${y} c26,-4 26,24 3,22 m6,-5 l-6,5 l6,4`;
  }
  if (from.offsetLeft < to.offsetLeft) {
    const [x1, y1, x2, y2] = [right(from), middle(from), to.offsetLeft - 3, middle(to)];
    const head = `m-7,-5 l7,5 l-7,5`;
    if (x2 - x1 < from.offsetWidth) return `M${x1},${y1} C${x1 + 40},${y1} ${x2 - 40},${y2} ${x2},${y2} ${head}`;
    // Over the boxes that lie between.
    return `M${x1},${y1} C${x1 + 36},${y1} ${x1 + 10},14 ${x1 + 60},14 H${x2 - 60} C${x2 - 14},14 ${x2 - 44},${y2} ${x2},${y2} ${head}`;
  }
  const [x1, x2, floor] = [from.offsetLeft + 60, right(to) - 60, graphHeight - 8];
  const bottom = (box) => box.offsetTop + box.offsetHeight;
  return `M${x1},${bottom(from)} V${floor - 14} q0,14 -14,14 H${x2 + 14} q-14,0 -14,-14 V${bottom(to) + 3} m-5,7 l5,-7 l5,7`;
}

function waitGraph() {
  const { nodes, edges } = run.waits;
  if (nodes.length === 0) return section("waits", "Waits", "No rank was seen waiting for another.");
  const { layers, isInCycle } = arrange(run.waits);
  const boxes = nodes.map(waitBox);
  const namespace = "http://www.w3.org/2000/svg";
  const arrows = document.createElementNS(namespace, "svg");
  const graph = make("div.graph", arrows);
  graph.classList.toggle("skips", edges.some(([from, to]) => layers[to] > layers[from] + 1));
  graph.classList.toggle("returns", edges.some(([from, to]) => layers[to] < layers[from]));
  for (let layer = 0; layer <= largest(layers); layer++) {
    graph.append(make("div.layer", boxes.filter((_, node) => layers[node] === layer)));
  }
  const isDeadlock = standing?.check === "deadlock";
  painters.push(() => {
    const room = (graph.parentElement.clientWidth + 44) / (largest(layers) + 1) - 72;
    for (const box of boxes) box.style.width = `${Math.max(190, Math.min(room, 480))}px`;
    arrows.replaceChildren(...edges.map(([from, to]) => {
      const path = document.createElementNS(namespace, "path");
      path.setAttribute("d", arrowPath(boxes[from], boxes[to], graph.offsetHeight));
      path.classList.toggle("cycle", isDeadlock && isInCycle(from, to));
      return path;
    }));
  });
  const subtitle = edges.length ? "An arrow leads from the ranks that wait to those that they wait for." : "Where ranks were held up.";
  return section("waits", "Waits", subtitle, make("div.scrolls", graph));
}

// ---- Stacks

function frameList(frames) {
  if (frames.length === 0) return [make("p.quiet", "No Python stack was observed.")];
  const line = (frame) => make(`div.frame.${frame.own ? "own" : ""}.${frame.main ? "main" : ""}`,
    `${frame.location} in ${frame.function}`, frame.source && make("code", frame.source));
  const stretches = [];
  for (const frame of frames) {
    if (frame.own || !stretches.length || stretches.at(-1)[0].own) stretches.push([]);
    stretches.at(-1).push(frame);
  }
  return stretches.map((stretch) => stretch.length === 1 ? line(stretch[0])
    : make("details", make("summary", `${counted(stretch.length, "library frame")}, down to ${stretch.at(-1).function}`), stretch.map(line)));
}

function rankStrip({ ranks: { runs }, culprit }) {
  return canvas((pen, width, height) => {
    pen.fillStyle = colour(culprit ? "--tone" : "--accent");
    const step = width / worldSize;
    for (let i = 0; i < runs.length; i += 2) pen.fillRect(runs[i] * step, 0, Math.max((runs[i + 1] + 1 - runs[i]) * step, 3), height);
  });
}

function stacks() {
  const { crowds, others } = run.stacks;
  return section("stacks", "Stacks", "Ranks grouped by their last known Python stack, outermost call first.",
    make("div.stacks", crowds.map((crowd) => holding(crowd.ranks, make(`div.stack.${crowd.culprit ? "culprit" : ""}`,
      make("div.heading", make("h3", crowd.ranks.text), make("span", stateOf(crowd.ranks, crowd.state)),
        crowd.frames.length > 0 && make("span.quiet.facts", crowd.of)),
      rankStrip(crowd),
      frameList(crowd.frames))))),
    others.count > 0 && holding(others, make("p.quiet", `At yet other places: ${others.text}.`)));
}

// ---- Bytes and lateness

const MEASURES = {
  bytes: { title: "Bytes", text: bytesText, top: largest(ranks.map((rank) => rank.bytes)) },
  // A scale of at least 20 ms keeps ordinary jitter from looking like a straggler.
  late: { title: "Lateness", text: delayText, top: Math.max(largest(ranks.map((rank) => rank.late)), 20e3) },
};
const measureText = (key, rank) => (rank[key] === null ? "not observed" : MEASURES[key].text(rank[key]));
const isFlagged = (key, rank) => key === "late" && includes(run.ranks.late, rank.rank);

function plot(key) {
  const { title, text, top } = MEASURES[key];
  const element = canvas((pen, width, height) => {
    const step = width / worldSize;
    const bar = (rank, wide, isOnlyCap) => {
      const tall = (height * rank[key]) / (top || 1);
      pen.fillRect(Math.floor(rank.rank * step), height - tall, Math.max(Math.ceil(step) - (step > 5), wide), isOnlyCap ? 2 : tall);
    };
    const measured = ranks.filter((rank) => rank[key] !== null);
    pen.fillStyle = colour("--wash");
    for (const rank of measured) bar(rank, 2);
    pen.fillStyle = colour("--accent");
    for (const rank of measured) bar(rank, 2, true);
    pen.fillStyle = colour("--warning");
    for (const rank of measured) if (isFlagged(key, rank)) bar(rank, 3);
  });
  // Many ranks share a pixel. The one that is seen there is the tallest.
  const rankAt = (event) => {
    const perPixel = worldSize / element.clientWidth;
    const near = ranks.filter(({ rank }) => Math.abs(rank + 0.5 - event.offsetX * perPixel) <= Math.max(2 * perPixel, 0.5));
    return near.sort((a, b) => b[key] - a[key])[0];
  };
  explain(element, (event) => {
    const rank = rankAt(event);
    return rank ? `rank ${rank.rank} (${rank.host}): ${measureText(key, rank)}` : "not observed";
  });
  element.addEventListener("click", (event) => {
    finder.value = rankAt(event)?.rank ?? "";
    finder.dispatchEvent(new Event("input"));
  });
  return make("div", make("p", make("b", title), make("span.quiet", `up to ${text(top)}`)), element,
    make("p.quiet", make("span", "rank 0"), make("span", `rank ${worldSize - 1}`)));
}

function rankRow(rank) {
  const measured = (key) => {
    const bar = make(`div.${isFlagged(key, rank) ? "late" : ""}`);
    bar.style.width = `${(100 * rank[key]) / (MEASURES[key].top || 1)}%`;
    return [make(`td.amount.${rank[key] === null ? "quiet" : ""}`, measureText(key, rank)), make("td.bar", bar)];
  };
  return make(`tr.${rank.rank === finder.valueAsNumber ? "found" : ""}`,
    make(`td.${includes(run.culprits, rank.rank) ? "blamed" : ""}`, String(rank.rank)),
    make("td", rank.host), make("td", rank.state),
    make("td.amount", rank.calls === null ? "" : amount(rank.calls)), measured("bytes"), measured("late"));
}

function rankTable() {
  const FIRST_ROWS = 16;
  const isLarge = ranks.length > FIRST_ROWS;
  const body = make("tbody");
  const more = make("button.more");
  let order = isLarge ? { key: "late", sign: -1 } : { key: "rank", sign: 1 };
  let limit = isLarge ? FIRST_ROWS / 2 : FIRST_ROWS;
  const headers = new Map();
  const fill = () => {
    const { key, sign } = order;
    // In a long list, the rank that was asked for and a few culprits stay in sight.
    const priority = ({ rank }) => isLarge && (rank === finder.valueAsNumber ? 2 : run.culprits.count < 4 && includes(run.culprits, rank));
    const value = (rank) => rank[key] ?? -1;
    const sorted = [...ranks].sort((a, b) => priority(b) - priority(a) || sign * ((value(a) > value(b)) - (value(a) < value(b))));
    body.replaceChildren(...sorted.slice(0, limit).map(rankRow));
    more.hidden = limit >= ranks.length;
    more.textContent = `Show more of the other ${amount(ranks.length - limit)}`;
    for (const [name, header] of headers) header.ariaSort = name !== key ? null : sign > 0 ? "ascending" : "descending";
  };
  const header = (key, title, isAmount) => {
    const button = make("button", title);
    button.addEventListener("click", () => {
      order = { key, sign: order.key === key ? -order.sign : isAmount ? -1 : 1 };
      fill();
    });
    headers.set(key, make(`th.${isAmount ? "amount" : ""}`, button));
    return headers.get(key);
  };
  const head = make("tr", header("rank", "Rank"), header("host", "Node"), header("state", "State"),
    header("calls", "Calls", true), header("bytes", "Bytes", true), make("th"), header("late", "Lateness", true), make("th"));
  more.addEventListener("click", () => {
    limit *= 4;
    fill();
  });
  finder.addEventListener("input", fill);
  fill();
  const { late, clock_error: clockError } = run.ranks;
  return section("ranks", "Ranks", "Bytes are of the whole run. Lateness is the mean delay behind the median rank in recent collectives.",
    late.count > 0 && make("p.warning.blamed", `Regularly late: ${late.text}.`),
    isLarge && make("div.plots", plot("bytes"), plot("late")),
    make("div.scrolls", make("table", make("thead", head), body)), more,
    clockError > 0 && make("p.quiet", `The nodes' clocks may be off by up to ${delayText(clockError)}.`));
}

// ---- The page

const summary = preformatted(run.summary);
const sections = [
  ...verdicts(),
  timeline(),
  waitGraph(),
  stacks(),
  rankTable(),
  summary && section("setup", "Set-up", "The batch, the groups and their traffic.", summary),
  run.unseen.length > 0 && section("unseen", "Not observed", "What the evidence does not cover.",
    make("ul", run.unseen.map((spot) => make("li", spot)))),
].filter(Boolean);
const links = sections.filter(({ id }) => id).map((element) =>
  Object.assign(make("a", element.querySelector("h2")?.textContent ?? "Verdict"), { href: `#${element.id}` }));

document.title = `libguard: ${run.findings[0]?.summary ?? "no findings"}`;
document.body.className = (standing ?? run.findings[0])?.severity ?? "good";
document.body.append(
  make("header", make("div", make("div.brand", "lib", make("span", "guard")), make("nav", links), worldSize > 1 && finder)),
  make("main", sections, make("footer", "The same as text: ", make("code", `guard report ${run.run}`))),
  tip);

const paint = () => painters.forEach((painter) => painter());
finder.addEventListener("input", markFound);
addEventListener("resize", paint);
matchMedia("(prefers-color-scheme: dark)").addEventListener("change", paint);
paint();
