// Says which views and side panels the report has, and which keys of the address open them.

const ALL_VIEWS = [
  { name: "Results", build: resultsView, hasData: true },
  { name: "Changes", build: changesView, hasData: data.comparisons.length > 0 },
  { name: "Op support", build: supportView, hasData: data.support.rows.length > 0 },
  { name: "Findings", build: findingsView, hasData: findings.length > 0 },
  { name: "Accuracy", build: accuracyView, hasData: pairs.some((pair) => pair.sqnr !== null) },
  { name: "Trend", build: trendView, hasData: data.trend.length > 1 },
  { name: "Environment", build: () => ({ content: copyOfTemplate("environment") }), hasData: true },
];

// An address holds names and never positions, so that it means the same in a report with other flows or findings.
// "on" is the SoC, seed and options of a pair. "in" is the column of an op's cell, or of a bar of the histogram.
const NO_PANEL = { op: null, bar: null, in: null, finding: null, pair: null, on: null, draft: null };

// The changes that open a pair. A list or a finding stays open beneath it, for the Back button.
const addressOfPair = (pair) => ({ pair: pair.id, on: data.columns[pair.column].setup, draft: null });

// The changes that open a finding, in place of whatever the panel shows.
const addressOfFinding = (finding) => ({ ...NO_PANEL, finding: finding.name });

function panelLayers(parameters) {
  const column = parameters.get("in");
  return [
    { key: "draft", find: draftNamed, build: draftPanel },
    { key: "pair", otherKeys: ["on"], find: (id) => pairWithId(id, parameters.get("on")), build: pairPanel },
    { key: "finding", find: findingNamed, build: findingPanel },
    { key: "op", otherKeys: ["in"], find: (op) => supportList(column, op), build: listPanel },
    { key: "bar", otherKeys: ["in"], find: (bin) => accuracyList(column, Number(bin)), build: listPanel },
  ];
}

// Finds a finding. The same fault from a second run of a merge is named "NAME~2", and any other report has "NAME".
function findingNamed(name) {
  const named = (wantedName) => findings.find((finding) => finding.name === wantedName);
  return named(name) ?? named(name.replace(/~\d+$/, ""));
}

function draftNamed(name) {
  const finding = findingNamed(name);
  return finding && hasDraft(finding) ? finding : null;
}

// Finds the pair with this id and setup, or else the first with the id. Results on different SoCs share an id.
function pairWithId(id, setup) {
  const withId = pairs.filter((pair) => pair.id === id);
  return withId.find((pair) => data.columns[pair.column].setup === setup) ?? withId[0];
}

// Returns the changes that turn the positions in an earlier release's address into names.
function changesForOlderAddress(parameters) {
  const changes = {};
  for (const key of ["finding", "draft"]) {
    const position = parameters.get(key) ?? "";
    if (/^\d+$/.test(position) && findings[position]) changes[key] = findings[position].name;
  }
  if (parameters.has("column")) {
    // If the flows have changed since, that column is another flow's, and says nothing of this pair.
    const column = Number(parameters.get("column"));
    const pair = pairs.find((candidate) => candidate.id === parameters.get("pair") && candidate.column === column);
    Object.assign(changes, { column: null, on: pair ? data.columns[column].setup : null });
  }
  if (parameters.has("list")) {
    // The value was "op:COLUMN:OP" or "sqnr:COLUMN:BIN". An op's name may itself hold colons.
    const [kind, position, ...rest] = parameters.get("list").split(":");
    const [key, columns] = kind === "op" ? ["op", data.support.columns] : ["bar", data.columns];
    Object.assign(changes, { list: null, [key]: rest.join(":"), in: columns[Number(position)]?.key ?? null });
  }
  return changes;
}
