// Starts the page: its tabs, its keys and its theme. `render` makes the page show what the address says.
//
// A page's own scripts define these four names:
// - ALL_VIEWS lists { name, build, hasData }. `build` returns { content, applyFilters }, and a view with filters
//   redraws its list in `applyFilters`.
// - NO_PANEL is the change of address that closes the side panel, so it has every key that opens the panel.
// - panelLayers(parameters) lists { key, otherKeys, find, build }, the top layer first. `find` turns the value of
//   `key` into an item, and `build` turns that item into { toolbar, body }.
// - changesForOlderAddress(parameters) gives the changes that bring an earlier release's address up to date.

const main = document.getElementById("view");

const views = ALL_VIEWS.filter((view) => view.hasData).map(createView);
let currentView = null;

// Returns the state of one view, which keeps its own filters and scroll position while another is shown.
function createView({ name, build }, index) {
  const view = {
    name,
    build,
    // Where its tab leads. The first view is the default, so the address does not name it.
    hash: hashWith({ view: index === 0 ? null : name }, new URLSearchParams()),
    // The hash whose filters its content shows.
    filteredHash: null,
    scroll: { left: 0, top: 0 },
    // These two are set when the view is first shown.
    element: null,
    applyFilters: null,
  };
  view.tab = html("button", { role: "tab", "aria-controls": "view", onclick: () => visit(view.hash) }, name);
  return view;
}

function render() {
  const updates = changesForOlderAddress(address());
  if (Object.keys(updates).length > 0) history.replaceState(null, "", hashWith(updates));
  const view = views.find(({ name }) => name === address().get("view")) ?? views[0];
  const isSwitch = view !== currentView;
  if (isSwitch) switchTo(view);
  view.hash = hashWith(NO_PANEL);
  // Opening or closing the panel changes no filter, and must not redraw the list beside it.
  if (view.filteredHash !== view.hash) {
    view.filteredHash = view.hash;
    syncControls(view.element);
    view.applyFilters?.();
  }
  if (isSwitch) scrollArea().scrollTo(view.scroll);
  renderPanel();
}

// Selects a view's tab and puts its content on the page, building that the first time.
function switchTo(view) {
  if (currentView) currentView.scroll = { left: scrollArea().scrollLeft, top: scrollArea().scrollTop };
  currentView = view;
  for (const { tab } of views) {
    const isSelected = tab === view.tab;
    tab.setAttribute("aria-selected", isSelected);
    tab.tabIndex = isSelected ? 0 : -1;
  }
  if (!view.element) {
    const { content, applyFilters } = view.build();
    view.element = html("div", {}, content);
    view.applyFilters = applyFilters;
  }
  main.replaceChildren(view.element);
}

// Returns the element that scrolls. In a small window style.css lets the whole page do that.
function scrollArea() {
  return getComputedStyle(main).overflowY === "auto" ? main : document.scrollingElement;
}

// Lets the left and right arrows step through the tabs, and wrap around at the ends.
function moveBetweenTabs(event) {
  const step = { ArrowLeft: -1, ArrowRight: 1 }[event.key];
  if (!step) return;
  const index = views.findIndex((view) => view.tab === event.target);
  const nextView = views.at((index + step) % views.length);
  visit(nextView.hash);
  nextView.tab.focus();
}

// Escape closes the panel, and "/" goes to the search box.
function handleShortcut(event) {
  if (event.key === "Escape") navigate(NO_PANEL);
  if (event.key === "/" && event.target.tagName !== "INPUT") {
    event.preventDefault();
    document.querySelector("input")?.focus();
  }
}

const THEME_KEY = "lowercheck-theme";

// Returns "light", "dark", or "" to follow the system. A sandboxed page, as CI servers give, may have no storage.
function savedTheme() {
  try {
    return localStorage.getItem(THEME_KEY) ?? "";
  } catch {
    return "";
  }
}

function toggleTheme() {
  const { dataset } = document.documentElement;
  const isDark = dataset.theme ? dataset.theme === "dark" : matchMedia("(prefers-color-scheme: dark)").matches;
  dataset.theme = isDark ? "light" : "dark";
  try {
    localStorage.setItem(THEME_KEY, dataset.theme);
  } catch {
    // Without storage, the choice lasts until the page is reloaded.
  }
}

document.documentElement.dataset.theme = savedTheme();
document.getElementById("theme").addEventListener("click", toggleTheme);
fill(document.getElementById("tabs"), { onkeydown: moveBetweenTabs }, views.map((view) => view.tab));
document.addEventListener("keydown", handleShortcut);
// Each view restores its own scroll position.
history.scrollRestoration = "manual";
addEventListener("popstate", render);
render();
