// Builds the Results view, which has a row for each case and a column for each flow.

// The chips of the address's key "only". A pair must pass every one of them that is pressed.
const ONLY_FILTERS = {
  unexpected: (pair) => pair.isUnexpected,
  regressions: (pair) => pair.regression !== null,
  warnings: (pair) => pair.hasWarnings,
};

function resultsView() {
  if (pairs.length === 0) return { content: explanation("No pair has a result.") };
  const rowsByName = caseRows();
  const rowsWorstFirst = rowsByName.toSorted((a, b) => b.urgency - a.urgency);
  const pairsByColumn = Map.groupBy(pairs, (pair) => pair.column);
  const order = orderMenu([["", "Worst first"], ["name", "By name"]]);
  const countLabel = html("span", { class: "muted", role: "status" });
  const gridArea = html("div");

  function applyFilters() {
    const matches = pairFilter();
    const rows = order.value === "name" ? rowsByName : rowsWorstFirst;
    const listedRows = rows.filter((row) => row.pairs.some(matches));
    countLabel.textContent = `${formatCount(listedRows.length)} of ${plural(rows.length, "case")}`;
    const headings = data.columns.map((column, index) => resultHeading(column, pairsByColumn.get(index)));
    gridArea.replaceChildren(grid("Results by case and flow", ["Case", ...headings], listedRows, (row) => resultRow(row, matches)));
  }

  const content = [
    html("div", { class: "controls" }, searchBox("Search cases, ops and causes"), order, countLabel),
    resultChips(),
    statusGlossary(),
    gridArea,
    copyOfTemplate("accuracy"),
    copyOfTemplate("speed"),
  ];
  return { content, applyFilters };
}

// Groups the pairs by case, in order of name. A row is as urgent as its most urgent pair.
function caseRows() {
  const pairsByCase = Map.groupBy(pairs, (pair) => pair.caseName);
  return [...pairsByCase.keys()].sort().map((name) => {
    const casePairs = pairsByCase.get(name);
    return { name, pairs: casePairs, urgency: Math.max(...casePairs.map(urgencyOf)) };
  });
}

// Ranks a pair by its status, with unexpected results above all others, and regressions next.
function urgencyOf(pair) {
  let urgency = severity(pair.status);
  if (pair.regression) urgency += STATUSES.length;
  if (pair.isUnexpected) urgency += 2 * STATUSES.length;
  return urgency;
}

// Returns a test of whether a pair passes the chips and the search that the address holds.
function pairFilter() {
  const matchesSearch = searchFilter(pairSearchTexts);
  const allowsStatus = chipFilter("status");
  const onlyNames = chosenValues("only");
  return (pair) => allowsStatus(pair.status) && onlyNames.every((name) => ONLY_FILTERS[name]?.(pair)) && matchesSearch(pair);
}

// Returns all the words by which a search finds a pair. They are kept on the pair, since every key searches again.
function pairSearchTexts(pair) {
  if (pair.searchTexts === undefined) {
    const prose = [pair.status, pair.setup, pair.cause, pair.regression?.name, ...pair.findings.map((finding) => finding.title)];
    // Nearly every pair is as expected, and a search for the op "exp" would find them all.
    if (data.hasBaseline && pair.kind !== "as expected") prose.push(pair.kind);
    pair.searchTexts = { names: `${pair.id} ${pair.ops}`, prose: joinPresent(prose, " ") };
  }
  return pair.searchTexts;
}

function resultChips() {
  return html("div", { class: "controls", role: "group", "aria-label": "Filter by status" },
    data.hasBaseline && onlyChip("unexpected", "unexpected"),
    onlyChip("regressions", "worse than the earlier run"),
    statusCounts(pairs).map(([status, count]) => chip({ key: "status", value: status, count, status })),
    onlyChip("warnings", "⚠ with warnings"));
}

// Returns the chip for one of ONLY_FILTERS, or nothing if no pair would pass it.
function onlyChip(name, label) {
  const count = pairs.filter(ONLY_FILTERS[name]).length;
  return count > 0 ? chip({ key: "only", value: name, count, label }) : null;
}

function statusGlossary() {
  const rows = [...STATUS_MEANINGS].map(([status, meaning]) => html("tr", {}, tableCell(badge(status)), tableCell(meaning)));
  return html("details", { class: "legend" },
    html("summary", {}, "What the statuses mean"),
    html("table", { class: "list narrow" }, rows),
    explanation(
      "A pair is one case in one flow. A figure in dB is the SQNR of the pair's worst output: its signal over its error. " +
      "Each 6 dB is one more right bit."));
}

// Returns a column's heading, with a thin bar that shows the share of each status in the column.
function resultHeading({ flow, conditions }, columnPairs) {
  const counts = statusCounts(columnPairs);
  const title = counts.map(([status, count]) => `${count} ${status}`).join(", ");
  const segments = counts.map(([status, count]) => html("span", { "data-status": status, style: `flex: ${count}` }));
  return [flow, conditions && html("small", {}, conditions), html("div", { class: "bar", title }, segments)];
}

// Returns a case's row. Its pairs that do not match the filters are still there, but faint.
function resultRow(row, matches) {
  const cells = data.columns.map(() => html("td"));
  for (const pair of row.pairs) cells[pair.column].append(resultButton(pair, { isMatch: matches(pair) }));
  return html("tr", {}, html("th", { scope: "row" }, row.name), cells);
}

function resultButton(pair, { isMatch }) {
  const { note, noteClass } = resultNote(pair);
  const attributes = {
    ...statusStyle(pair.status, "cell", noteClass, isMatch ? null : "unmatched"),
    tabindex: -1,
    title: pair.cause || null,
    onclick: () => navigate({ ...NO_PANEL, ...addressOfPair(pair) }),
    "aria-label": `${pair.caseName} on ${columnName(pair.column)}: ${pair.status} ${note}`.trim(),
  };
  return html("button", attributes, pair.hasWarnings ? `${pair.status} ⚠` : pair.status, html("span", {}, note));
}

// Returns the text beside a cell's status, and the class for it. News of a change comes before the SQNR.
function resultNote(pair) {
  if (data.hasBaseline && pair.isUnexpected) return { note: "NEW", noteClass: "new" };
  if (pair.regression) return { note: "WORSE", noteClass: "new" };
  if (data.hasBaseline && isFailure(pair.status)) return { note: "known", noteClass: "known" };
  if (pair.kind === "fixed") return { note: "fixed" };
  return { note: briefOutcome(pair) };
}
