// Keeps all that is open or chosen in the address's hash, so that Back, a reload and a shared link restore it.
// A control never changes the page itself: it changes the address, and `render` in main.js follows that.

const address = () => new URLSearchParams(location.hash.slice(1));

// Returns the hash of an address after some changes. A value of null or "" removes its key.
function hashWith(changes, parameters = address()) {
  for (const [key, value] of Object.entries(changes)) {
    if (value === null || value === "") parameters.delete(key);
    else parameters.set(key, value);
  }
  return `#${parameters}`;
}

// Goes to a hash, and shows it. One search is one step of the history, however many keys it took.
function visit(hash, { typing = false } = {}) {
  const currentHash = location.hash || "#";
  if (hash !== currentHash) {
    const continuesSearch = typing && history.state?.typing;
    if (continuesSearch) history.replaceState({ typing }, "", hash);
    else history.pushState({ typing }, "", hash);
  }
  render();
}

// Changes some keys of the address, keeps the others, and shows the result.
function navigate(changes, options) {
  visit(hashWith(changes), options);
}

// Returns a link that changes the address. With Ctrl or Cmd, the browser opens it in a new tab as usual.
function internalLink(changes, content) {
  function follow(event) {
    if (event.ctrlKey || event.metaKey) return;
    event.preventDefault();
    navigate(changes);
  }
  return html("a", { href: hashWith(changes, new URLSearchParams()), onclick: follow }, content);
}

// Returns the values of a key that holds a comma-separated list.
const chosenValues = (key) => address().get(key)?.split(",") ?? [];

// Returns a test of whether the chips of one key let a value through. With no chip pressed, all values pass.
function chipFilter(key) {
  const values = chosenValues(key);
  return (value) => values.length === 0 || values.includes(value);
}

// Returns a button that adds `value` to the address's list `key`, or takes it out. `status` gives it a colour.
function chip({ key, value, count, status = null, label = value }) {
  function toggle() {
    const values = chosenValues(key);
    const newValues = values.includes(value) ? values.filter((other) => other !== value) : [...values, value];
    navigate({ [key]: newValues.join(",") });
  }
  const title = value === status ? STATUS_MEANINGS.get(status) : null;
  const attributes = { class: "chip", "data-status": status, name: key, value, title, onclick: toggle };
  return html("button", attributes, label, " ", html("b", {}, formatCount(count)));
}

function searchBox(label) {
  return html("input", {
    type: "search",
    name: "q",
    placeholder: `${label}  ( / )`,
    "aria-label": label,
    oninput: (event) => navigate({ q: event.target.value }, { typing: true }),
  });
}

// Returns a menu for the address's key "order". A choice is [value, label], and the default has the value "".
function orderMenu(choices) {
  const options = choices.map(([value, label]) => html("option", { value }, label));
  const onchange = (event) => navigate({ order: event.target.value });
  return html("select", { "aria-label": "Order", name: "order", onchange }, options);
}

// Makes the chips, search boxes and menus inside an element show what the address says.
function syncControls(root) {
  for (const button of root.querySelectorAll(".chip")) {
    button.setAttribute("aria-pressed", chosenValues(button.name).includes(button.value));
  }
  for (const control of root.querySelectorAll("input, select")) {
    const value = address().get(control.name) ?? "";
    // Setting a value moves the caret, so a box that is being typed in is left alone.
    if (control.value !== value) control.value = value;
  }
}
