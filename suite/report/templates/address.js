// The address holds all that is open or chosen, so that Back, a reload and a shared link restore it.

const address = () => new URLSearchParams(location.hash.slice(1));
const NO_PANEL = { list: null, pair: null, column: null, finding: null, draft: null };
const toPair = (pair) => ({ pair: pair.id, column: pair.column, draft: null });

function hashWith(changes, start = address()) {
  for (const [key, value] of Object.entries(changes)) (value ?? "") === "" ? start.delete(key) : start.set(key, value);
  return `#${start}`;
}

function visit(hash, typing = false) {
  // One search is one step of the history, however many keys it took.
  if (hash !== (location.hash || "#")) history[typing && history.state?.typing ? "replaceState" : "pushState"]({ typing }, "", hash);
  render();
}
const go = (changes, typing) => visit(hashWith(changes), typing);

const link = (changes, ...content) => h("a", {
  href: hashWith(changes, new URLSearchParams()),
  onclick: (event) => event.ctrlKey || event.metaKey || (event.preventDefault(), go(changes)),
}, content);

const chosen = (key) => address().get(key)?.split(",") ?? [];
const searched = () => (address().get("q") ?? "").toLowerCase().split(/\s+/).filter(Boolean);

// A toggle that adds `value` to the address's list `key`, or takes it out.
function chip(key, value, total, status, label = value) {
  const toggled = () => (chosen(key).includes(value) ? chosen(key).filter((each) => each !== value) : [...chosen(key), value]);
  const onclick = () => go({ [key]: toggled().join(",") });
  const title = value === status && meaning.get(status);
  return h("button", { class: "chip", "data-status": status, name: key, value, title, onclick }, label, " ", h("b", {}, number(total)));
}

const searchBox = (label) =>
  h("input", { type: "search", name: "q", placeholder: `${label}  ( / )`, "aria-label": label, oninput: (event) => go({ q: event.target.value }, true) });

function setControls(root) {
  for (const each of root.querySelectorAll(".chip")) each.setAttribute("aria-pressed", chosen(each.name).includes(each.value));
  for (const each of root.querySelectorAll("input, select")) {
    const value = address().get(each.name) ?? "";
    if (each.value !== value) each.value = value;
  }
}
