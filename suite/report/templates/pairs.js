// Reads the report's pairs and findings from the data of page_data.py, and lists pairs.

// Turns a list from `_pair_record` in page_data.py into an object. Texts are indices into `data.strings`.
function readPair(record, index) {
  const [id, caseName, column, status, kind, unexpected, sqnr, cause, ops, setup, warningCount, failureWord] = record;
  return {
    index,
    id,
    caseName: data.strings[caseName],
    // An index into `data.columns`.
    column,
    status: data.strings[status],
    // How the result stands to the baseline, such as "fixed" or "known failure".
    kind: data.strings[kind],
    isUnexpected: unexpected === 1,
    // The worst output's SQNR in dB, or null where `shown_sqnr` in accuracy.py gives none.
    sqnr,
    cause: data.strings[cause],
    ops: data.strings[ops],
    setup: data.strings[setup],
    hasWarnings: warningCount > 0,
    failureWord: data.strings[failureWord],
    findings: [],
    // { name, reason } if the pair is worse than in the earlier run.
    regression: null,
  };
}

const pairs = data.pairs.map(readPair);
const findings = data.findings.map((finding, index) => ({
  ...finding,
  index,
  pairs: finding.pairIndices.map((pairIndex) => pairs[pairIndex]),
}));
for (const finding of findings) {
  for (const pair of finding.pairs) pair.findings.push(finding);
}
const changesSinceEarlierRun = data.comparisons.find((comparison) => comparison.isWithEarlierRun)?.groups ?? [];
for (const { name, items } of changesSinceEarlierRun.filter((group) => group.isWorse)) {
  for (const [pairIndex, reason] of items) pairs[pairIndex].regression = { name, reason };
}

const unpackedById = new Map();

// Returns a promise of the JSON that html.py compressed into the element with this id.
function unpack(id) {
  if (!unpackedById.has(id)) {
    const binary = atob(document.getElementById(id).textContent);
    const bytes = Uint8Array.from(binary, (character) => character.charCodeAt(0));
    const decompressed = new Response(bytes).body.pipeThrough(new DecompressionStream("deflate"));
    unpackedById.set(id, new Response(decompressed).json());
  }
  return unpackedById.get(id);
}

// Returns what pair_detail.py gave for a pair. Its empty fields are undefined.
async function loadDetail(pair) {
  const block = await unpack(`block-${Math.floor(pair.index / data.detailsPerBlock)}`);
  return block[pair.index % data.detailsPerBlock];
}

const hasDraft = (finding) => document.getElementById(`draft-${finding.index}`) !== null;
const loadDraft = (finding) => unpack(`draft-${finding.index}`);

// Returns [status, count] for every status that these pairs have, from the best status to the worst.
function statusCounts(somePairs) {
  const counts = countBy(somePairs, (pair) => pair.status);
  return STATUSES.filter((status) => counts.has(status)).map((status) => [status, counts.get(status)]);
}

// Says in a word how a pair failed, or else gives its SQNR.
const briefOutcome = (pair) => pair.failureWord || decibels(pair.sqnr);

function columnName(column) {
  const { flow, conditions } = data.columns[column];
  return joinPresent([flow, conditions], " · ");
}

// Returns a list of pairs. An item is { pair, text }, or { id, text } for a pair that has no result here.
function pairList(items) {
  const body = html("tbody");
  const moreButton = fillByPages(body, items, pairListRow);
  return html("div", {}, html("table", { class: "list pairs" }, body), moreButton);
}

function pairListRow({ pair, id, text }) {
  if (!pair) return html("tr", {}, tableCell(""), tableCell(id, "mono"), tableCell(text, "text"));
  const openButton = html("button", { class: "link mono", onclick: () => navigate(addressOfPair(pair)) }, pair.id);
  const { conditions } = data.columns[pair.column];
  return html("tr", {},
    tableCell(badge(pair.status)),
    tableCell([openButton, conditions && mutedLine(conditions)]),
    tableCell(text, "text"));
}

function listPanel({ toolbar, title, note, listedPairs }) {
  const items = listedPairs.map((pair) => ({ pair, text: briefOutcome(pair) }));
  return { toolbar, body: [html("h2", {}, title), explanation(note), pairList(items)] };
}
