// Tabs, keys and the theme. `render` makes the page show what the address says.

const main = document.getElementById("view");
const views = [
  ["Results", resultsView, true],
  ["Changes", changesView, data.changes.length],
  ["Op support", supportView, data.support.rows.length],
  ["Findings", findingsView, data.findings.length],
  ["Accuracy", accuracyView, pairs.some((pair) => pair.sqnr != null)],
  ["Trend", trendView, data.trend.length > 1],
  ["Environment", () => document.getElementById("environment").content.cloneNode(true), true],
].filter(([, , present]) => present).map(([name, make], index) => {
  // Each keeps its own filters and scroll position.
  const view = { name, make, hash: hashWith({ view: index ? name : null }, new URLSearchParams()), scroll: [0, 0] };
  view.tab = h("button", { role: "tab", "aria-controls": "view", onclick: () => visit(view.hash) }, name);
  return view;
});
let current = null;

// In a narrow window the whole page scrolls.
const scroller = () => (getComputedStyle(main).overflowY === "auto" ? main : document.scrollingElement);

function render() {
  const view = views.find((each) => each.name === address().get("view")) ?? views[0];
  const switched = view !== current;
  if (switched) {
    if (current) current.scroll = [scroller().scrollLeft, scroller().scrollTop];
    current = view;
    for (const { tab } of views) {
      tab.setAttribute("aria-selected", tab === view.tab);
      tab.tabIndex = tab === view.tab ? 0 : -1;
    }
    main.replaceChildren((view.content ??= h("div", {}, view.make((draw) => (view.draw = draw)))));
  }
  view.hash = hashWith(NO_PANEL);
  if (view.drawn !== view.hash) {
    view.drawn = view.hash;
    setControls(view.content);
    view.draw?.();
  }
  if (switched) scroller().scrollTo(...view.scroll);
  renderPanel();
}

build(document.getElementById("tabs"), {
  onkeydown(event) {
    const step = { ArrowLeft: -1, ArrowRight: 1 }[event.key];
    if (!step) return;
    const next = views.at((views.findIndex((view) => view.tab === event.target) + step) % views.length);
    visit(next.hash);
    next.tab.focus();
  },
}, views.map((view) => view.tab));

document.addEventListener("keydown", (event) => {
  if (event.key === "Escape") go(NO_PANEL);
  if (event.key === "/" && event.target.tagName !== "INPUT") {
    event.preventDefault();
    document.querySelector("input")?.focus();
  }
});

// A sandboxed page, as CI servers give, may have no storage.
function stored(use) {
  try { return use(localStorage); } catch { return null; }
}
const { dataset } = document.documentElement;
dataset.theme = stored((storage) => storage.getItem("lowercheck-theme")) ?? "";
document.getElementById("theme").addEventListener("click", () => {
  const dark = dataset.theme ? dataset.theme === "dark" : matchMedia("(prefers-color-scheme: dark)").matches;
  dataset.theme = dark ? "light" : "dark";
  stored((storage) => storage.setItem("lowercheck-theme", dataset.theme));
});

history.scrollRestoration = "manual";
addEventListener("popstate", render);
render();
