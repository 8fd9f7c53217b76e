// Builds the small elements that every view uses. Text reaches the page only as text nodes, never as markup.

// Gives a node its attributes and its children, and returns it.
// An attribute named "on..." is an event listener. Children may be nested in arrays. An attribute or a child
// that is false, null or undefined is left out, so `condition && child` adds a child only if the condition holds.
function fill(node, attributes, children) {
  const isAbsent = (value) => value === false || value === null || value === undefined;
  for (const [name, value] of Object.entries(attributes)) {
    if (name.startsWith("on")) node.addEventListener(name.slice("on".length), value);
    else if (!isAbsent(value)) node.setAttribute(name, value);
  }
  node.append(...children.flat(Infinity).filter((child) => !isAbsent(child) && child !== ""));
  return node;
}

function html(tag, attributes = {}, ...children) {
  return fill(document.createElement(tag), attributes, children);
}

function svg(tag, attributes = {}, ...children) {
  return fill(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);
}

// Returns a copy of a <template> that the page's own template filled in.
const copyOfTemplate = (id) => document.getElementById(id).content.cloneNode(true);

// Returns the attributes by which style.css colours an element for a status, along with any other classes.
function statusStyle(status, ...classes) {
  return { "data-status": status, class: joinPresent([...classes, isFailure(status) && "fails"], " ") };
}

// Returns a label in the colour of a status. If it shows the status itself, its tooltip explains that.
function badge(status, text = status) {
  const title = text === status ? STATUS_MEANINGS.get(status) : null;
  return html("span", { ...statusStyle(status, "badge"), title }, text);
}

const explanation = (text) => html("p", { class: "explain" }, text);
const mutedLine = (text) => html("div", { class: "muted" }, text);
const labelledLine = (label, content) => html("p", {}, html("span", { class: "muted" }, `${label}: `), content);

// Returns a section under a heading, or nothing if it has no content.
function section(title, content) {
  return content ? html("section", {}, html("h3", {}, title), content) : null;
}

// Returns a box that calls `draw` with its width, again whenever that changes. Scaling one drawing would shrink its text.
function drawnToFit(height, draw) {
  const box = html("div", { style: `height: ${height}px` });
  let drawnWidth = 0;
  const observer = new ResizeObserver(() => {
    const width = box.clientWidth;
    if (width === 0 || width === drawnWidth) return;
    drawnWidth = width;
    box.replaceChildren(draw(width));
  });
  observer.observe(box);
  return box;
}

// Returns a link to a file of the run. The leading "./" keeps any name from being read as a URL's scheme.
function fileLink(path, text) {
  const encodedPath = path.split("/").map(encodeURIComponent).join("/");
  return html("a", { href: `./${encodedPath}` }, text);
}

// Returns a link if the whole text is a web address, and otherwise the text.
function linkIfWebAddress(text) {
  return /^https?:\/\/\S+$/.test(text) ? html("a", { href: text, rel: "noreferrer" }, text) : text;
}

// A Markdown code span: a run of backticks, the code, and a run of the same length.
const CODE_SPAN = /(?<!`)(?<ticks>`+)(?!`)(?<code>.+?)(?<!`)\k<ticks>(?!`)/g;

// Shows the code spans of a text as <code>. Any other Markdown in it stays as it is written.
function withCodeSpans(text) {
  const parts = [];
  let position = 0;
  for (const match of text.matchAll(CODE_SPAN)) {
    parts.push(text.slice(position, match.index), html("code", {}, match.groups.code.trim()));
    position = match.index + match[0].length;
  }
  parts.push(text.slice(position));
  return parts;
}
