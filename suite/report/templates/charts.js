// Builds the two views with charts: Accuracy, which has a histogram of SQNR for each flow, and Trend.

// Bin 0 holds every SQNR below 0 dB, and bin N starts at (N - 1) * DB_PER_BIN. TOP_BIN has no upper end.
const DB_PER_BIN = 5;
const TOP_BIN = 21;
// One bin stays empty, to set the exact matches apart.
const EXACT_BIN = TOP_BIN + 2;
const BINS_PER_LABEL = 4;
const LOWEST_PASSES_SHOWN = 25;

const binStartDb = (bin) => (bin - 1) * DB_PER_BIN;

function binOf(pair) {
  if (pair.sqnr >= data.exactDb) return EXACT_BIN;
  if (pair.sqnr < 0) return 0;
  return Math.min(TOP_BIN, Math.floor(pair.sqnr / DB_PER_BIN) + 1);
}

function binRange(bin) {
  if (bin === 0) return "below 0 dB";
  if (bin > TOP_BIN) return "exact";
  if (bin === TOP_BIN) return `${binStartDb(bin)} dB or more`;
  return `${binStartDb(bin)} to ${binStartDb(bin + 1)} dB`;
}

// Returns the text under a bin, or null for the bins between two labels.
function binLabel(bin) {
  if (bin === EXACT_BIN) return "exact";
  if (bin === TOP_BIN) return `${binStartDb(bin)}+`;
  return bin % BINS_PER_LABEL === 1 ? String(binStartDb(bin)) : null;
}

// Returns the pairs that have an SQNR, the lowest first.
const measuredPairs = () => pairs.filter((pair) => pair.sqnr !== null).sort((a, b) => a.sqnr - b.sqnr);

// Returns the pairs behind one bar for the side panel, or null if the bar is empty.
function accuracyList(columnKey, bin) {
  const column = data.columns.findIndex(({ key }) => key === columnKey);
  const listedPairs = measuredPairs().filter((pair) => pair.column === column && binOf(pair) === bin);
  if (listedPairs.length === 0) return null;
  return { title: columnName(column), note: `SQNR ${binRange(bin)}, lowest first.`, listedPairs };
}

function accuracyView() {
  const measured = measuredPairs();
  const pairsByColumn = Map.groupBy(measured, (pair) => pair.column);
  const columns = [...pairsByColumn.keys()].sort((a, b) => a - b);
  const content = [
    explanation(
      "These charts count the pairs by the SQNR of their worst output against eager PyTorch, in dB. " +
      "Higher is better. A bar opens its pairs. Skipped pairs are left out, and so are those with a wrong shape, dtype or NaN."),
    colourKey(statusCounts(measured).map(([status]) => status)),
    html("div", { class: "plots" }, columns.map((column) => sqnrHistogram(column, pairsByColumn.get(column)))),
    lowestPasses(measured),
  ];
  return { content };
}

// Returns the card for one flow, whose pairs must be sorted by SQNR.
function sqnrHistogram(column, sortedPairs) {
  const pairsByBin = Map.groupBy(sortedPairs, binOf);
  const bars = Array.from({ length: EXACT_BIN + 1 }, (_, bin) => {
    const binPairs = pairsByBin.get(bin) ?? [];
    return {
      parts: statusCounts(binPairs),
      title: `${binRange(bin)}: ${plural(binPairs.length, "pair")}`,
      label: binLabel(bin),
      action: () => navigate({ ...NO_PANEL, bar: bin, in: data.columns[column].key }),
    };
  });
  const medianPair = sortedPairs[Math.floor(sortedPairs.length / 2)];
  const summary = ` · ${plural(sortedPairs.length, "pair")}, median ${decibels(medianPair.sqnr)}`;
  return html("article", { class: "card" },
    html("h2", {}, columnName(column), html("span", { class: "muted" }, summary)),
    barChart(`SQNR on ${columnName(column)}`, bars, 180));
}

// Lists the first of these pairs that are right but not exact. They must be sorted by SQNR.
function lowestPasses(sortedPairs) {
  const passes = sortedPairs.filter((pair) => ["pass", "fallback"].includes(pair.status) && pair.sqnr < data.exactDb);
  if (passes.length === 0) return null;
  return [
    html("h2", {}, "The lowest passes"),
    explanation("These are right for their precision, and the furthest from the float model."),
    pairList(passes.slice(0, LOWEST_PASSES_SHOWN).map((pair) => ({ pair, text: decibels(pair.sqnr) }))),
  ];
}

// Shows the statuses of this run and the earlier ones. A point of `data.trend` is a `TrendPoint` of trend.py.
function trendView() {
  const statuses = STATUSES.filter((status) => data.trend.some((point) => countAt(point, status) > 0));
  const rows = data.trend.map((point, index) => trendRow(point, data.trend[index - 1], statuses));
  const content = [
    colourKey(statuses),
    html("div", { class: "plots" }, trendChart("Failures", statuses.filter(isFailure)), trendChart("All pairs", statuses)),
    html("div", { class: "wide" }, plainTable(["started", ...statuses, "versions that changed"], rows)),
  ];
  return { content };
}

const countAt = (point, status) => point.counts[status] ?? 0;
// `point.started` has the form "2030-01-02T03:04:05+00:00".
const startMinute = (point) => point.started.slice(0, 16).replace("T", " ");
const startMonthAndDay = (point) => point.started.slice(5, 10);

function trendChart(name, statuses) {
  const bars = data.trend.map((point) => {
    const counts = statuses.map((status) => [status, countAt(point, status)]);
    return {
      parts: counts.filter(([, count]) => count > 0),
      title: `${startMinute(point)}: ${counts.map(([status, count]) => `${count} ${status}`).join(", ")}`,
      label: point.own ? "this run" : startMonthAndDay(point),
      isMarked: point.own,
    };
  });
  return html("article", { class: "card" }, html("h2", {}, name), barChart(name, bars, 200));
}

function trendRow(point, previousPoint, statuses) {
  return [
    tableCell([startMinute(point), point.own && html("b", {}, " this run")], "nowrap"),
    statuses.map((status) => tableCell(formatCount(countAt(point, status)))),
    tableCell(previousPoint ? versionChanges(previousPoint.toolchain, point.toolchain) : "", "mono"),
  ];
}

function versionChanges(oldVersions, newVersions) {
  return Object.entries(newVersions)
    .filter(([name, version]) => oldVersions[name] !== version)
    .map(([name, version]) => `${name} ${oldVersions[name] ?? "absent"} → ${version}`)
    .join(", ");
}
