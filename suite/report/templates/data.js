"use strict";
// Reads the data that page_data.py embeds in the page, and puts its figures into words.

const data = JSON.parse(document.getElementById("data").textContent);

// `data.statuses` runs from the best status to the worst.
const STATUSES = data.statuses.map(([status]) => status);
const FAILING_STATUSES = new Set(data.statuses.filter(([, fails]) => fails).map(([status]) => status));
const STATUS_MEANINGS = new Map(data.statuses.map(([status, , meaning]) => [status, meaning]));

const severity = (status) => STATUSES.indexOf(status);
const isFailure = (status) => FAILING_STATUSES.has(status);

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
    // The worst output's SQNR in dB, or null if no output was measured.
    sqnr,
    cause: data.strings[cause],
    ops: data.strings[ops],
    setup: data.strings[setup],
    hasWarnings: warningCount > 0,
    failureWord: data.strings[failureWord],
    findings: [],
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

// Returns what `pair_detail` in page_data.py gave for a pair. Its empty fields are undefined.
async function loadDetail(pair) {
  const block = await unpack(`block-${Math.floor(pair.index / data.detailsPerBlock)}`);
  return block[pair.index % data.detailsPerBlock];
}

const hasDraft = (finding) => document.getElementById(`draft-${finding.index}`) !== null;
const loadDraft = (finding) => unpack(`draft-${finding.index}`);

// Counts items by the key that `keyOf` gives to each of them.
function countBy(items, keyOf) {
  const counts = new Map();
  for (const item of items) {
    const key = keyOf(item);
    counts.set(key, (counts.get(key) ?? 0) + 1);
  }
  return counts;
}

// Returns [status, count] for every status that these pairs have, from the best status to the worst.
function statusCounts(somePairs) {
  const counts = countBy(somePairs, (pair) => pair.status);
  return STATUSES.filter((status) => counts.has(status)).map((status) => [status, counts.get(status)]);
}

const formatCount = (count) => count.toLocaleString("en");
const plural = (count, noun) => (count === 1 ? `1 ${noun}` : `${formatCount(count)} ${noun}s`);

// Joins texts, and leaves out the ones that are empty or absent.
const joinPresent = (texts, separator) => texts.filter(Boolean).join(separator);

// JSON has no infinity, so an exact match is stored as `data.exactDb`, and no signal as its negative.
function decibels(sqnr) {
  if (sqnr === null) return "";
  if (sqnr >= data.exactDb) return "exact";
  if (sqnr <= -data.exactDb) return "no signal";
  return `${Math.round(sqnr)} dB`;
}

// Says in a word how a pair failed, or else gives its SQNR.
const briefOutcome = (pair) => pair.failureWord || decibels(pair.sqnr);

function columnName(column) {
  const { flow, conditions } = data.columns[column];
  return joinPresent([flow, conditions], " · ");
}
