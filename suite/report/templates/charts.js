// The plots: SQNR for each flow, and the trend.

// Stacked bars. Each has a label for the axis, a title, [status, count] parts, and perhaps an action.
// It is drawn at its real width, so that its text keeps its size.
function barChart(name, bars, height) {
  const box = h("div", { style: `height: ${height}px` });
  let width = 0;
  new ResizeObserver(() => {
    if (box.clientWidth && box.clientWidth !== width) box.replaceChildren(drawBars(name, bars, (width = box.clientWidth), height));
  }).observe(box);
  return box;
}

function drawBars(name, bars, width, height) {
  const [left, top, bottom] = [44, 10, 22];
  const tallest = Math.max(1, ...bars.map((bar) => bar.parts.reduce((sum, [, count]) => sum + count, 0)));
  const unit = 10 ** Math.floor(Math.log10(Math.max(1, tallest / 4)));
  const tick = unit * [1, 2, 5, 10].find((each) => each * unit * 4 >= tallest);
  const ticks = Math.ceil(tallest / tick);
  const y = (count) => height - bottom - (count / (ticks * tick)) * (height - top - bottom);
  const step = Math.min(90, (width - left - 8) / bars.length);
  const lines = Array.from({ length: ticks + 1 }, (_, index) => index * tick).map((count) => [
    svg("line", { x1: left, x2: width, y1: y(count), y2: y(count) }),
    svg("text", { x: left - 6, y: y(count) + 4, "text-anchor": "end" }, number(count)),
  ]);
  // From the right, each label that has room.
  let free = width;
  const shapes = [...bars.entries()].reverse().map(([index, { label, title, parts, action, marked }]) => {
    const x = left + (index + 0.5) * step;
    const half = 3.5 * (label || "").length;
    const at = Math.min(x, width - half);
    const fits = label && at + half <= free;
    if (fits) free = at - half - 4;
    let below = 0;
    const stack = parts.map(([status, count]) => {
      below += count;
      // One failure among thousands must still show.
      const size = Math.max(2, y(0) - y(count));
      return svg("rect", { "data-status": status, x: x - step * 0.42, width: step * 0.84, y: Math.min(y(below), y(0) - size), height: size });
    });
    const button = action && parts.length ? {
      role: "button", tabindex: 0, "aria-label": title, onclick: action,
      onkeydown: (event) => ["Enter", " "].includes(event.key) && (event.preventDefault(), action()),
    } : {};
    return [svg("g", button, svg("title", {}, title), stack), fits && svg("text", { x: at, y: height - 6, "text-anchor": "middle", class: marked && "marked" }, label)];
  }).reverse();
  return svg("svg", { width, height, role: "group", "aria-label": name }, lines, shapes);
}

const legend = (statuses) => h("p", { class: "row muted" }, statuses.map((status) => h("span", { class: "key", "data-status": status }, status)));

const [BIN_DB, LAST_BIN] = [5, 21];
const binOf = ({ sqnr }) => (sqnr >= data.exact ? LAST_BIN + 2 : Math.max(0, Math.min(LAST_BIN, Math.floor(sqnr / BIN_DB) + 1)));
const range = (bin) =>
  bin === 0 ? "below 0 dB" : bin > LAST_BIN ? "exact" : bin === LAST_BIN ? "100 dB or more" : `${(bin - 1) * BIN_DB} to ${bin * BIN_DB} dB`;
const lowestFirst = () => pairs.filter((pair) => pair.sqnr != null).sort((a, b) => a.sqnr - b.sqnr);

function accuracyList(column, bin) {
  const listed = lowestFirst().filter((pair) => `${pair.column}:${binOf(pair)}` === `${column}:${bin}`);
  return listed.length && { title: columnName(column), note: `SQNR ${range(Number(bin))}, lowest first.`, listed };
}

function accuracyView() {
  const measured = lowestFirst();
  const passes = measured.filter((pair) => ["pass", "fallback"].includes(pair.status) && pair.sqnr < data.exact).slice(0, 25);
  const plots = [...Map.groupBy(measured, (pair) => pair.column)].sort(([a], [b]) => a - b).map(([column, items]) => {
    const bins = Map.groupBy(items, binOf);
    const bars = Array.from({ length: LAST_BIN + 3 }, (_, bin) => {
      const inside = bins.get(bin) ?? [];
      return {
        label: bin === LAST_BIN + 2 ? "exact" : bin % 4 === 1 && `${(bin - 1) * BIN_DB}${bin === LAST_BIN ? "+" : ""}`,
        title: `${range(bin)}: ${plural(inside.length, "pair")}`,
        parts: statusCounts(inside),
        action: () => go({ ...NO_PANEL, list: `sqnr:${column}:${bin}` }),
      };
    });
    const median = decibels(items[Math.floor(items.length / 2)].sqnr);
    return h("article", { class: "card" },
      h("h2", {}, columnName(column), h("span", { class: "muted" }, ` · ${plural(items.length, "pair")}, median ${median}`)),
      barChart(`SQNR on ${columnName(column)}`, bars, 180));
  });
  return [
    explain("Pairs by the SQNR of their worst output against eager PyTorch, in dB. Higher is better. A bar opens its pairs."),
    legend(statusCounts(measured).map(([status]) => status)),
    h("div", { class: "plots" }, plots),
    passes.length > 0 && [
      h("h2", {}, "The lowest passes"),
      explain("These are right for their precision, and the furthest from the float model."),
      pairList(passes.map((pair) => [pair, decibels(pair.sqnr)])),
    ],
  ];
}

function trendView() {
  const statuses = [...severity.keys()].filter((status) => data.trend.some((point) => point.counts[status]));
  const when = (point) => point.started.slice(0, 16).replace("T", " ");
  const chart = (name, shown) => h("article", { class: "card" }, h("h2", {}, name), barChart(name, data.trend.map((point) => ({
    label: point.own ? "this run" : point.started.slice(5, 10),
    marked: point.own,
    title: `${when(point)}: ${shown.map((status) => `${point.counts[status] ?? 0} ${status}`).join(", ")}`,
    parts: shown.filter((status) => point.counts[status]).map((status) => [status, point.counts[status]]),
  })), 200));
  const rows = data.trend.map((point, index) => {
    const before = data.trend[index - 1]?.toolchain ?? point.toolchain;
    const changed = Object.entries(point.toolchain).filter(([name, version]) => before[name] !== version);
    return [
      td([when(point), point.own && h("b", {}, " this run")], "nowrap"), statuses.map((status) => td(number(point.counts[status] ?? 0))),
      td(changed.map(([name, version]) => `${name} ${before[name] ?? "absent"} → ${version}`).join(", "), "mono"),
    ];
  });
  return [
    legend(statuses),
    h("div", { class: "plots" }, chart("Failures", statuses.filter((status) => failing.has(status))), chart("All pairs", statuses)),
    h("div", { class: "wide" }, table(["started", ...statuses, "versions that changed"], rows)),
  ];
}
