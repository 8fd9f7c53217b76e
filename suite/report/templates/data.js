"use strict";
// Reads the data that page.py embeds in the page, and puts its figures into words.

const data = JSON.parse(document.getElementById("data").textContent);

// `data.statuses` runs from the best status to the worst.
const STATUSES = data.statuses.map(([status]) => status);
const FAILING_STATUSES = new Set(data.statuses.filter(([, fails]) => fails).map(([status]) => status));
const STATUS_MEANINGS = new Map(data.statuses.map(([status, , meaning]) => [status, meaning]));

const severity = (status) => STATUSES.indexOf(status);
const isFailure = (status) => FAILING_STATUSES.has(status);

// Counts items by the key that `keyOf` gives to each of them.
function countBy(items, keyOf) {
  const counts = new Map();
  for (const item of items) {
    const key = keyOf(item);
    counts.set(key, (counts.get(key) ?? 0) + 1);
  }
  return counts;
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
