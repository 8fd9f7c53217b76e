// Builds the Op support view, which has a row for each op and a column for each framework, precision and SoC.
// A cell is { support, testedAlone, cases }, where `cases` holds the indices of its pairs by what each shows.

const RUNS_ON_HTP = "runs on the HTP simulator";
const RUNS_ON_DEVICE = "runs on a device";
// Each value of `Support` in support.py borrows the colour of a status.
const SUPPORT_COLOURS = {
  [RUNS_ON_HTP]: "pass",
  [RUNS_ON_DEVICE]: "pass",
  "falls back": "fallback",
  compiles: "compiled",
  unclear: "skip",
  fails: "error",
  wrong: "mismatch",
  crashes: "crash",
};

function supportView() {
  const gridArea = html("div");

  function applyFilters() {
    const listedRows = data.support.rows.filter(supportRowFilter());
    const headings = data.support.columns.map(supportHeading);
    gridArea.replaceChildren(grid("Support by op", ["Op", ...headings], listedRows, supportRow));
  }

  const content = [
    explanation(
      "Each cell shows the worst that an op's cases proved on the HTP simulator or its column's device, and in how many of them. A failing case " +
      "with several ops blames the op that triage reduced it to, or none. * marks an op that no case could judge alone."),
    html("div", { class: "controls" }, searchBox("Search ops"), supportChips()),
    gridArea,
  ];
  return { content, applyFilters };
}

// Returns a chip for every kind of support that some cell has.
function supportChips() {
  const cells = data.support.rows.flatMap((row) => row.cells).filter((cell) => cell !== null);
  const counts = countBy(cells, (cell) => cell.support);
  return Object.entries(SUPPORT_COLOURS)
    .filter(([support]) => counts.has(support))
    .map(([support, status]) => chip({ key: "support", value: support, count: counts.get(support), status }));
}

// Returns a test of whether any cell of a row passes the chips and the search that the address holds.
function supportRowFilter() {
  const allowsSupport = chipFilter("support");
  const matchesSearch = searchFilter(({ op, cell, column: { framework, precision, soc, flow, words } }) => ({
    names: op,
    prose: [cell.support, framework, precision, soc, flow, words].join(" "),
  }));
  const cellMatches = (op, cell, column) => cell !== null && allowsSupport(cell.support) && matchesSearch({ op, cell, column });
  return ({ op, cells }) => cells.some((cell, index) => cellMatches(op, cell, data.support.columns[index]));
}

function supportHeading({ framework, precision, flow, soc, options }) {
  return [`${framework} ${precision}`, html("small", {}, joinPresent([flow, soc, options], " · "))];
}

function supportRow({ op, cells }) {
  const tableCells = cells.map((cell, column) => tableCell(cell && supportButton(op, cell, column)));
  return html("tr", {}, html("th", { scope: "row" }, op), tableCells);
}

// Returns a button such as "runs * 3/4", where 3 of the op's 4 cases show that it runs.
function supportButton(op, cell, column) {
  const attributes = {
    ...statusStyle(SUPPORT_COLOURS[cell.support], "cell"),
    tabindex: -1,
    title: supportNote(cell, column),
    "aria-label": `${op}, ${supportColumnName(column)}: ${cell.support}`,
    onclick: () => navigate({ ...NO_PANEL, op, in: data.support.columns[column].key }),
  };
  const word = cell.support === RUNS_ON_HTP ? "runs" : cell.support;
  const share = `${cell.cases[cell.support].length}/${pairsOfCell(cell).length}`;
  return html("button", attributes, cell.testedAlone ? word : `${word} *`, html("span", {}, share));
}

const pairsOfCell = (cell) => Object.values(cell.cases).flat().map((index) => pairs[index]);

function supportColumnName(column) {
  const { framework, precision, soc } = data.support.columns[column];
  return `${framework} ${precision} on ${soc}`;
}

// Says which column a cell is in, and how many of its cases show what.
function supportNote(cell, column) {
  const counts = Object.entries(cell.cases).map(([support, indices]) => `${indices.length} ${support}`);
  return `${supportColumnName(column)}. Cases: ${counts.join(", ")}.`;
}

// Returns the pairs behind one cell for the side panel, or null if there is no such cell.
function supportList(columnKey, op) {
  const column = data.support.columns.findIndex(({ key }) => key === columnKey);
  const cell = data.support.rows.find((row) => row.op === op)?.cells[column];
  if (!cell) return null;
  return {
    toolbar: badge(SUPPORT_COLOURS[cell.support], cell.support),
    title: op,
    note: supportNote(cell, column),
    listedPairs: pairsOfCell(cell),
  };
}
