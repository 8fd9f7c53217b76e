"use strict";
// The data, and the pieces that every view is built from. Text reaches the page only as text nodes.

const data = JSON.parse(document.getElementById("data").textContent);
const severity = new Map(data.statuses.map(([status], rank) => [status, rank]));
const failing = new Set(data.statuses.filter(([, fails]) => fails).map(([status]) => status));
const meaning = new Map(data.statuses.map(([status, , text]) => [status, text]));
const pairs = data.pairs.map(([id, name, column, status, kind, unexpected, sqnr, cause, ops, setup, warnings, gist], index) => ({
  index, id, column, unexpected, sqnr, warnings,
  name: data.strings[name], status: data.strings[status], kind: data.strings[kind],
  cause: data.strings[cause], ops: data.strings[ops], setup: data.strings[setup], gist: data.strings[gist],
  findings: [],
}));
data.findings.forEach((finding, number) => {
  finding.number = number;
  for (const index of finding.pairs) pairs[index].findings.push(finding);
});

const unpacked = new Map();
function unpack(id) {
  if (!unpacked.has(id)) {
    const bytes = Uint8Array.from(atob(document.getElementById(id).textContent), (c) => c.charCodeAt(0));
    unpacked.set(id, new Response(new Response(bytes).body.pipeThrough(new DecompressionStream("deflate"))).json());
  }
  return unpacked.get(id);
}

function build(node, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) {
    if (name.startsWith("on")) node.addEventListener(name.slice(2), value);
    else if (value !== false && value != null) node.setAttribute(name, value);
  }
  node.append(...children.flat(3).filter((child) => child || child === 0));
  return node;
}
const h = (tag, attributes = {}, ...children) => build(document.createElement(tag), attributes, children);
const svg = (tag, attributes = {}, ...children) =>
  build(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);

const number = (value) => value.toLocaleString("en");
const plural = (count, noun) => `${number(count)} ${noun}${count === 1 ? "" : "s"}`;
const decibels = (value) =>
  value == null ? "" : value >= data.exact ? "exact" : value <= -data.exact ? "no signal" : `${Math.round(value)} dB`;
const look = (status, classes) => ({ "data-status": status, class: `${classes} ${failing.has(status) ? "fails" : ""}` });
const badge = (status, text = status) => h("span", { ...look(status, "badge"), title: text === status && meaning.get(status) }, text);
const explain = (text) => h("p", { class: "explain" }, text);
const columnName = (column) => data.columns[column].filter(Boolean).join(" · ");
const fileLink = (path, text) => h("a", { href: "./" + path.split("/").map(encodeURIComponent).join("/") }, text);
const table = (heads, rows) =>
  h("table", { class: "list" }, h("tr", {}, heads.map((head) => h("th", {}, head))), rows.map((row) => h("tr", {}, row)));
const td = (content, classes) => h("td", { class: classes }, content);

// Text with Markdown's code spans, and nothing else of Markdown.
const inline = (text) =>
  text.split(/(?<!`)(`+)(?!`)(.+?)(?<!`)\1(?!`)/).map((part, index) => [part, null, h("code", {}, part.trim())][index % 3]);

function copyButton(text, label, shown) {
  async function onclick({ target }) {
    if (shown) getSelection().selectAllChildren(shown);
    await navigator.clipboard.writeText(text);
    target.textContent = "Copied";
  }
  return h("button", { class: "plain-button", onclick }, label);
}

function tally(items, key) {
  const counts = new Map();
  for (const item of items) counts.set(key(item), (counts.get(key(item)) ?? 0) + 1);
  return counts;
}
const statusCounts = (items) =>
  [...tally(items, (pair) => pair.status)].sort(([a], [b]) => severity.get(a) - severity.get(b));

// Only the rows that have been scrolled to exist, which keeps the page quick at any size.
function paged(body, items, row, size = 100) {
  let shown = 0;
  const button = h("button", { class: "plain-button more", onclick: more });
  const watcher = new IntersectionObserver((entries) => entries.at(-1).isIntersecting && more(), { rootMargin: "300px" });
  function more() {
    body.append(...items.slice(shown, shown + size).map(row));
    shown += size;
    button.hidden = shown >= items.length;
    button.textContent = `Show more (${number(items.length - shown)} left)`;
    if (button.hidden) watcher.disconnect();
  }
  watcher.observe(button);
  more();
  return button;
}

// A table of cells with one tab stop. The arrow keys move within it.
function grid(label, heads, items, row) {
  if (!items.length) return h("p", { class: "muted" }, "Nothing matches.");
  const body = h("tbody", { onkeydown: move, onfocusin: (event) => rove(event.target) });
  const more = paged(body, items, row);
  let stop = body.querySelector("button");
  function rove(cell) {
    stop.tabIndex = -1;
    (stop = cell).tabIndex = 0;
  }
  function move(event) {
    const step = { ArrowLeft: [0, -1], ArrowRight: [0, 1], ArrowUp: [-1, 0], ArrowDown: [1, 0] }[event.key];
    if (!step) return;
    event.preventDefault();
    const from = event.target.closest("td");
    const y = from.parentNode.sectionRowIndex;
    if (y + 2 >= body.rows.length && !more.hidden) more.click();
    // Up and down go to the nearest cell of the next row, which may have none in this column.
    const offset = (cell) => cell.closest("td").cellIndex - from.cellIndex;
    const cells = [...(body.rows[y + step[0]]?.querySelectorAll("button") ?? [])].filter((cell) => step[0] || offset(cell) * step[1] > 0);
    cells.sort((a, b) => Math.abs(offset(a)) - Math.abs(offset(b)))[0]?.focus();
  }
  rove(stop);
  const head = h("thead", {}, h("tr", {}, heads.map((each) => h("th", { scope: "col" }, each))));
  return h("div", { class: "wide" }, h("table", { class: "grid", "aria-label": label }, head, body), more);
}

// Each item is a pair, or the id of one that has no result, and what to say about it.
function pairList(items, size) {
  const body = h("tbody");
  const more = paged(body, items, ([pair, text]) => {
    if (!pair.id) return h("tr", {}, td(""), td(pair, "mono"), td(text, "text"));
    const open = h("button", { class: "link mono", onclick: () => go(toPair(pair)) }, pair.id);
    const extra = data.columns[pair.column][1];
    const name = [open, extra && h("div", { class: "muted" }, extra)];
    return h("tr", {}, td(badge(pair.status)), td(name), td(text, "text"));
  }, size);
  return h("div", {}, h("table", { class: "list pairs" }, body), more);
}
