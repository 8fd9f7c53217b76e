// Runs the side panel, which shows one thing in full, such as a pair or a finding.
// The address may name several such layers at once. The top one is shown, and the Back button takes it off.

const panel = document.getElementById("detail");
// The element that opened the panel. It is marked while the panel is open, and gets the focus back afterwards.
let panelOpener = null;
// The part of the address that the panel shows or is loading, or "" while it is closed.
let panelAddress = "";

// Makes the panel show what the address says.
async function renderPanel() {
  const parameters = address();
  const layers = openLayers(parameters);
  const wantedAddress = layers.length > 0 ? Object.keys(NO_PANEL).map((key) => parameters.get(key)).join("|") : "";
  if (wantedAddress === panelAddress) return;
  panelAddress = wantedAddress;
  if (layers.length === 0) {
    closePanel();
    return;
  }
  const [topLayer] = layers;
  const content = await topLayer.build(topLayer.item);
  // The user may have moved on while the data was being unpacked.
  if (panelAddress !== wantedAddress) return;
  rememberOpener();
  showPanel(topLayer, content, { canGoBack: layers.length > 1 });
}

// Returns the layers that the address names, the top one first, each with the item that it shows.
// If this page has none of those items, the one layer says so.
function openLayers(parameters) {
  const named = panelLayers(parameters).filter(({ key }) => parameters.has(key));
  const layers = named.map((layer) => ({ ...layer, item: layer.find(parameters.get(layer.key)) }));
  const present = layers.filter((layer) => layer.item);
  if (present.length > 0 || named.length === 0) return present;
  const [{ key, otherKeys = [] }] = named;
  const names = [key, ...otherKeys].map((name) => parameters.get(name));
  return [{ key: "absent", item: `${key} ${joinPresent(names, ", ")}`, build: absentPanel }];
}

function absentPanel(description) {
  const text = `This page does not have the ${description}. The link may be from another run.`;
  return { body: html("p", { class: "notice" }, text) };
}

// Notes which element of the view opened the panel. A click inside the panel keeps the earlier opener.
function rememberOpener() {
  if (!main.contains(document.activeElement)) return;
  panelOpener?.removeAttribute("aria-current");
  panelOpener = document.activeElement;
  panelOpener.setAttribute("aria-current", "true");
}

function showPanel(layer, { toolbar, body }, { canGoBack }) {
  const closing = Object.fromEntries([layer.key, ...(layer.otherKeys ?? [])].map((key) => [key, null]));
  const backButton = html("button", { class: "plain-button", onclick: () => navigate(closing) }, "← Back");
  const closeButton = html("button", { class: "plain-button push", onclick: () => navigate(NO_PANEL) }, "Close (Esc)");
  panel.replaceChildren(html("div", { class: "row" }, canGoBack && backButton, toolbar, closeButton), html("div", {}, body));
  panel.className = `of-${layer.key}`;
  panel.hidden = false;
  panel.scrollTop = 0;
  panel.focus({ preventScroll: true });
}

function closePanel() {
  panel.hidden = true;
  panelOpener?.removeAttribute("aria-current");
  panelOpener?.focus({ preventScroll: true });
}
