// Tabs, keys and the address, which names the open view and pair so that a link can be shared.

const views = [
  ["Results", () => [resultsView(), document.getElementById("accuracy").content.cloneNode(true)], true],
  ["Changes", changesView, data.changes.length],
  ["Op support", supportView, data.support.rows.length],
  ["Findings", findingsView, data.findings.length],
  ["Accuracy", accuracyView, pairs.some((pair) => pair.sqnr != null)],
  ["Trend", trendView, data.trend.length > 1],
  ["Environment", environmentView, true],
].filter(([, , present]) => present).map(([name, make]) => {
  const view = { name, make };
  view.tab = h("button", { role: "tab", "aria-controls": "view", onclick: () => select(view) }, name);
  return view;
});

function remember(changes) {
  const address = new URLSearchParams(location.hash.slice(1));
  for (const [key, value] of Object.entries(changes)) value == null ? address.delete(key) : address.set(key, value);
  history.replaceState(null, "", `#${address}`);
}

function select(view) {
  opener = null;
  closePanel();
  for (const { tab } of views) {
    tab.setAttribute("aria-selected", tab === view.tab);
    tab.tabIndex = tab === view.tab ? 0 : -1;
  }
  document.getElementById("view").replaceChildren((view.content ??= h("div", {}, view.make())));
  remember({ view: view === views[0] ? null : view.name });
}

function followAddress() {
  const address = new URLSearchParams(location.hash.slice(1));
  select(views.find((view) => view.name === address.get("view")) ?? views[0]);
  const named = pairs.filter((pair) => pair.id === address.get("pair"));
  if (named.length) showPair(named.find((pair) => String(pair.column) === address.get("column")) ?? named[0]);
}

build(document.getElementById("tabs"), {
  onkeydown(event) {
    const step = { ArrowLeft: -1, ArrowRight: 1 }[event.key];
    if (!step) return;
    const next = views.at((views.findIndex((view) => view.tab === event.target) + step) % views.length);
    select(next);
    next.tab.focus();
  },
}, views.map((view) => view.tab));

document.addEventListener("keydown", (event) => {
  if (event.key === "Escape") closePanel();
  if (event.key === "/" && event.target.tagName !== "INPUT") {
    event.preventDefault();
    document.querySelector("input")?.focus();
  }
});

document.getElementById("theme").addEventListener("click", () => {
  const { dataset } = document.documentElement;
  const dark = dataset.theme ? dataset.theme === "dark" : matchMedia("(prefers-color-scheme: dark)").matches;
  dataset.theme = dark ? "light" : "dark";
});

addEventListener("hashchange", followAddress);
followAddress();
