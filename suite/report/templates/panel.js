// Runs the side panel, which shows a list of pairs, a finding, one pair in full, or a finding's draft.
// The address may name several of these at once. The top one is shown, and the Back button takes it off.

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

// Returns the layers that the address names and that exist, the top one first.
// `build` turns the `item` into { toolbar, body }, and `closing` is the change of address that removes the layer.
function openLayers(parameters) {
  const layers = [
    { name: "draft", item: draftAt(parameters.get("draft")), build: draftPanel, closing: { draft: null } },
    { name: "pair", item: pairAt(parameters), build: pairPanel, closing: { pair: null, column: null } },
    { name: "finding", item: findingAt(parameters.get("finding")), build: findingPanel, closing: { finding: null } },
    { name: "list", item: listAt(parameters.get("list") ?? ""), build: listPanel, closing: { list: null } },
  ];
  return layers.filter((layer) => layer.item);
}

const findingAt = (indexText) => findings.find((finding) => String(finding.index) === indexText);

// Finds the finding with this index, but only if it has a draft.
function draftAt(indexText) {
  const finding = findingAt(indexText);
  return finding && hasDraft(finding) ? finding : null;
}

// Finds the pair that the address names. Results on different SoCs share an id, and the column tells them apart.
function pairAt(parameters) {
  const withId = pairs.filter((pair) => pair.id === parameters.get("pair"));
  return withId.find((pair) => String(pair.column) === parameters.get("column")) ?? withId[0];
}

// Finds the list that is named "op:COLUMN:OP" or "sqnr:COLUMN:BIN". An op's name may itself hold colons.
function listAt(listName) {
  const [kind, column, ...rest] = listName.split(":");
  if (kind === "op") return supportList(Number(column), rest.join(":"));
  if (kind === "sqnr") return accuracyList(Number(column), Number(rest[0]));
  return null;
}

function listPanel({ toolbar, title, note, listedPairs }) {
  const items = listedPairs.map((pair) => ({ pair, text: briefOutcome(pair) }));
  return { toolbar, body: [html("h2", {}, title), explanation(note), pairList(items)] };
}

// Notes which element of the view opened the panel. A click inside the panel keeps the earlier opener.
function rememberOpener() {
  if (!main.contains(document.activeElement)) return;
  panelOpener?.removeAttribute("aria-current");
  panelOpener = document.activeElement;
  panelOpener.setAttribute("aria-current", "true");
}

function showPanel(layer, { toolbar, body }, { canGoBack }) {
  const backButton = html("button", { class: "plain-button", onclick: () => navigate(layer.closing) }, "← Back");
  const closeButton = html("button", { class: "plain-button push", onclick: () => navigate(NO_PANEL) }, "Close (Esc)");
  panel.replaceChildren(html("div", { class: "row" }, canGoBack && backButton, toolbar, closeButton), html("div", {}, body));
  panel.className = `of-${layer.name}`;
  panel.hidden = false;
  panel.scrollTop = 0;
  panel.focus({ preventScroll: true });
}

function closePanel() {
  panel.hidden = true;
  panelOpener?.removeAttribute("aria-current");
  panelOpener?.focus({ preventScroll: true });
}
