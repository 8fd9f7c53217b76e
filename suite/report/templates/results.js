// Builds the Results view, which has a row for each case and a column for each flow, and the Changes view.

// The chips of the address's key "only". A pair must pass every one of them that is pressed.
const ONLY_FILTERS = {
  unexpected: (pair) => pair.isUnexpected,
  warnings: (pair) => pair.hasWarnings,
};

function resultsView() {
  if (pairs.length === 0) return { content: explanation("No pair has a result.") };
  const rowsByName = caseRows();
  const rowsWorstFirst = rowsByName.toSorted((a, b) => b.urgency - a.urgency);
  const pairsByColumn = Map.groupBy(pairs, (pair) => pair.column);
  const orderMenu = html("select",
    { "aria-label": "Order", name: "order", onchange: (event) => navigate({ order: event.target.value }) },
    html("option", { value: "" }, "Worst first"),
    html("option", { value: "name" }, "By name"));
  const countLabel = html("span", { class: "muted", role: "status" });
  const gridArea = html("div");

  function applyFilters() {
    const matches = pairFilter();
    const rows = orderMenu.value === "name" ? rowsByName : rowsWorstFirst;
    const listedRows = rows.filter((row) => row.pairs.some(matches));
    countLabel.textContent = `${formatCount(listedRows.length)} of ${plural(rows.length, "case")}`;
    const headings = data.columns.map((column, index) => resultHeading(column, pairsByColumn.get(index)));
    gridArea.replaceChildren(grid("Results by case and flow", ["Case", ...headings], listedRows, (row) => resultRow(row, matches)));
  }

  const content = [
    html("div", { class: "controls" }, searchBox("Search cases, ops and causes"), orderMenu, countLabel),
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

// Ranks a pair by its status, with any unexpected result above every expected one.
function urgencyOf(pair) {
  return pair.isUnexpected ? STATUSES.length + severity(pair.status) : severity(pair.status);
}

// Returns a test of whether a pair passes the chips and the search that the address holds.
function pairFilter() {
  const terms = searchTerms();
  const allowsStatus = chipFilter("status");
  const onlyNames = chosenValues("only");
  return (pair) =>
    allowsStatus(pair.status) &&
    onlyNames.every((name) => ONLY_FILTERS[name]?.(pair)) &&
    terms.every((term) => pairSearchText(pair).includes(term));
}

// Returns all the words by which a search finds a pair. They are kept on the pair, since every key searches again.
function pairSearchText(pair) {
  if (pair.searchText === undefined) {
    const words = [pair.id, pair.status, pair.setup, pair.cause, pair.ops];
    if (data.hasBaseline) words.push(pair.kind);
    words.push(...pair.findings.map((finding) => finding.title));
    pair.searchText = words.join(" ").toLowerCase();
  }
  return pair.searchText;
}

function resultChips() {
  return html("div", { class: "controls", role: "group", "aria-label": "Filter by status" },
    data.hasBaseline && onlyChip("unexpected", "unexpected"),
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

// Returns the text beside a cell's status, and the class for it. News about the baseline comes before the SQNR.
function resultNote(pair) {
  if (data.hasBaseline && pair.isUnexpected) return { note: "NEW", noteClass: "new" };
  if (data.hasBaseline && isFailure(pair.status)) return { note: "known", noteClass: "known" };
  if (pair.kind === "fixed") return { note: "fixed" };
  return { note: briefOutcome(pair) };
}

// Shows a section for the baseline and one for the earlier run, whichever the report was given.
function changesView() {
  const content = data.comparisons.map(({ title, summary, versions, groups }) => [
    html("h2", {}, title),
    html("p", {}, summary),
    versions.length > 0 && html("p", { class: "mono" }, versions.join(", ")),
    groups.length > 0 ? groups.map(changeGroup) : explanation("No result changed."),
  ]);
  return { content };
}

// Lists the pairs with one kind of change. Regressions and fixes start unfolded.
function changeGroup({ name, isWorse, items }) {
  const listItems = items.map(([indexOrId, text]) =>
    (typeof indexOrId === "number" ? { pair: pairs[indexOrId], text } : { id: indexOrId, text }));
  return html("details", { open: isWorse || name === "fixed" },
    html("summary", { class: isWorse ? "worse" : null }, `${name} (${formatCount(items.length)})`),
    pairList(listItems));
}
