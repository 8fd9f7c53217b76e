// The plots: SQNR for each flow, and the trend.

// Stacked bars. Each has a label for the axis, a title, [status, count] parts, and perhaps an action.
function barChart(name, bars, width, height) {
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
  const shapes = bars.map(({ label, title, parts, action }, index) => {
    const x = left + (index + 0.5) * step;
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
    return [svg("g", button, svg("title", {}, title), stack), label && svg("text", { x, y: height - 6, "text-anchor": "middle" }, label)];
  });
  return svg("svg", { viewBox: `0 0 ${width} ${height}`, role: "group", "aria-label": name }, lines, shapes);
}

const legend = (statuses) => h("p", { class: "row muted" }, statuses.map((status) => h("span", { class: "key", "data-status": status }, status)));

function accuracyView() {
  const [size, last] = [5, 21];
  const binOf = ({ sqnr }) => (sqnr >= data.exact ? last + 2 : Math.max(0, Math.min(last, Math.floor(sqnr / size) + 1)));
  const range = (bin) =>
    bin === 0 ? "below 0 dB" : bin > last ? "exact" : bin === last ? "100 dB or more" : `${(bin - 1) * size} to ${bin * size} dB`;
  const measured = pairs.filter((pair) => pair.sqnr != null).sort((a, b) => a.sqnr - b.sqnr);
  const plots = [...Map.groupBy(measured, (pair) => pair.column)].sort(([a], [b]) => a - b).map(([column, items]) => {
    const bins = Map.groupBy(items, binOf);
    const bars = Array.from({ length: last + 3 }, (_, bin) => {
      const inside = bins.get(bin) ?? [];
      return {
        label: bin === last + 2 ? "exact" : bin % 4 === 1 && `${(bin - 1) * size}${bin === last ? "+" : ""}`,
        title: `${range(bin)}: ${plural(inside.length, "pair")}`,
        parts: statusCounts(inside),
        action: () => showList(null, columnName(column), `SQNR ${range(bin)}, lowest first.`, inside),
      };
    });
    const median = decibels(items[Math.floor(items.length / 2)].sqnr);
    return h("article", { class: "card" },
      h("h2", {}, columnName(column), h("span", { class: "muted" }, ` · ${plural(items.length, "pair")}, median ${median}`)),
      barChart(`SQNR on ${columnName(column)}`, bars, 480, 180));
  });
  return [
    explain("Pairs by the SQNR of their worst output against eager PyTorch, in dB. Higher is better. A bar opens its pairs."),
    legend(statusCounts(measured).map(([status]) => status)),
    h("div", { class: "plots" }, plots),
  ];
}

function trendView() {
  const statuses = [...severity.keys()].filter((status) => data.trend.some((point) => point.counts[status]));
  const when = (point) => point.started.slice(0, 16).replace("T", " ");
  const chart = (name, shown) => h("article", { class: "card" }, h("h2", {}, name), barChart(name, data.trend.map((point, index) => ({
    label: index % Math.ceil(data.trend.length / 8) === 0 && point.started.slice(5, 10),
    title: `${when(point)}: ${shown.map((status) => `${point.counts[status] ?? 0} ${status}`).join(", ")}`,
    parts: shown.filter((status) => point.counts[status]).map((status) => [status, point.counts[status]]),
  })), 560, 200));
  const rows = data.trend.map((point, index) => {
    const before = data.trend[index - 1]?.toolchain ?? point.toolchain;
    const changed = Object.entries(point.toolchain).filter(([name, version]) => before[name] !== version);
    return [
      td(when(point), "nowrap"), statuses.map((status) => td(number(point.counts[status] ?? 0))),
      td(changed.map(([name, version]) => `${name} ${before[name] ?? "absent"} → ${version}`).join(", "), "mono"),
    ];
  });
  return [
    legend(statuses),
    h("div", { class: "plots" }, chart("Failures", statuses.filter((status) => failing.has(status))), chart("All pairs", statuses)),
    table(["started", ...statuses, "versions that changed"], rows.reverse()),
  ];
}
