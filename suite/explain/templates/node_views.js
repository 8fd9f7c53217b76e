// Builds the views of explain's page: the nodes with the verdict above them, the modules, and where the time goes.

// The chips of the address's key "only". A node must pass every one of them that is pressed.
const NODE_CHIPS = [
  { value: "blamed", label: "blamed", passes: (node) => node.blame !== null },
  { value: "cpu", label: "on the CPU", passes: isOnCpu },
];

const hasTimeShares = nodes.some((node) => node.costShare !== null);
const byTime = (a, b) => (b.costShare ?? 0) - (a.costShare ?? 0);

// A module has the best rank of its nodes, and the sum of their shares. The modules come in the graph's order.
const modules = [...Map.groupBy(nodes, (node) => node.module)].map(([name, members]) => {
  const { blame, cause } = members.toSorted(byHarm)[0];
  const costShare = hasTimeShares ? members.reduce((sum, node) => sum + (node.costShare ?? 0), 0) : null;
  return { name: moduleLabel(name), members, blame, cause, costShare };
});

const MODULE_FIGURES = [
  { label: "blame", of: blameBadge },
  { label: "nodes", of: (module) => formatCount(module.members.length) },
  { label: "nodes on the CPU", of: (module) => module.members.filter(isOnCpu).length || null },
  { label: "share of time", of: (module) => percent(module.costShare) },
].filter((figure) => modules.some(figure.of));

function nodesView() {
  const chips = NODE_CHIPS.map(({ value, label, passes }) => ({ key: "only", value, label, count: nodes.filter(passes).length }));
  const { content, applyFilters } = searchableList({
    noun: "node",
    items: nodes,
    worstFirst: byHarm,
    textsOf: nodeSearchTexts,
    chips: chips.filter(({ count }) => count > 0).map(chip),
    passesChips: (node) => NODE_CHIPS.every(({ value, passes }) => !chosenValues("only").includes(value) || passes(node)),
    tableOf: (listed) => nodeTable(listed, NO_PANEL),
  });
  const [controls, table] = content;
  const plots = [ERROR_PLOT, RANGE_PLOT].filter((plot) => plot.series.some(hasPoints));
  return {
    content: [
      html("div", { class: "paragraphs" }, data.paragraphs.map((text) => html("p", {}, withCodeSpans(text)))),
      tuneInstructions(),
      plots.length > 0 && [plotLegend(), html("div", { class: "plots" }, plots.map(plotCard))],
      controls,
      figureGlossary(),
      table,
    ],
    applyFilters,
  };
}

function tuneInstructions() {
  if (!data.tuneCommand) return null;
  const remark = data.tuneCommandLacksPaths ? " Put back the folders that stand as <...>." : "";
  return html("section", { class: "tune" },
    mutedLine(`This searches for a recipe. Run it where you ran explain.${remark}`),
    html("div", { class: "row" }, commandWithCopyButton(data.tuneCommand)));
}

function figureGlossary() {
  return html("details", { class: "legend" },
    html("summary", {}, "What the columns mean"),
    factTable(NODE_FIGURES.map(({ label, meaning }) => [label, meaning])),
    explanation("SQNR is the signal over its error, so a low figure is bad. Each 6 dB is one more right bit."));
}

function nodeSearchTexts(node) {
  return {
    names: [node.name, node.op, node.module].join(" "),
    prose: joinPresent([node.placement, node.cause, node.source, node.fallbackReason], " "),
  };
}

// Returns the table of some nodes. A click applies `firstChanges` to the address, and then opens its node.
function nodeTable(listed, firstChanges = {}) {
  const nameOf = (node) => [
    rowButton(node.name, { ...firstChanges, ...addressOfNode(node) }),
    mutedLine(joinPresent([node.op, node.module, node.source], " · ")),
    node.fallbackReason && html("div", { class: "worse" }, node.fallbackReason),
  ];
  return figureTable("node", listed, nameOf, NODE_FIGURES);
}

function modulesView() {
  const nameOf = (module) => rowButton(module.name, { ...NO_PANEL, module: module.name });
  return searchableList({
    noun: "module",
    items: modules,
    worstFirst: (a, b) => (a.blame ?? Number.MAX_VALUE) - (b.blame ?? Number.MAX_VALUE),
    textsOf: (module) => ({ names: module.name, prose: module.cause ?? "" }),
    tableOf: (listed) => figureTable("module", listed, nameOf, MODULE_FIGURES),
  });
}

const modulePanel = (module) => ({ body: [html("h2", {}, module.name), nodeTable(module.members)] });

function timeView() {
  const rows = data.parts.map(({ name, share, cycles, spills }) => {
    if (share === null) return [tableCell(name, "mono"), html("td", { colspan: 3 }, "no estimate")];
    const shareCell = tableCell([html("meter", { value: share }), percent(share)]);
    return [tableCell(name, "mono"), shareCell, tableCell(formatCount(cycles ?? 0)), tableCell(spills, "nowrap")];
  });
  const content = [
    explanation("Each part was estimated as a model of its own. Its cycles include moving its inputs and outputs, and its share does not."),
    plainTable(["part", "share of the time on HTP", "cycles alone", "spills alone"], rows),
  ];
  return { content };
}

// Returns a view of the controls that search and sort some items, and of the table that `tableOf` makes of those that match.
function searchableList({ noun, items, worstFirst, textsOf, tableOf, chips = [], passesChips = () => true }) {
  const choices = [["", "Worst first"], ["graph", "In the graph's order"]];
  if (hasTimeShares) choices.push(["time", "Slowest first"]);
  const order = orderMenu(choices);
  const countLabel = html("span", { class: "muted", role: "status" });
  const tableArea = html("div", { class: "steady" });

  function applyFilters() {
    const listed = items.filter(passesChips).filter(searchFilter(textsOf));
    if (order.value !== "graph") listed.sort(order.value === "time" ? byTime : worstFirst);
    countLabel.textContent = `${formatCount(listed.length)} of ${plural(items.length, noun)}`;
    tableArea.replaceChildren(tableOf(listed));
  }

  const controls = html("div", { class: "controls" }, searchBox(`Search ${noun}s`), order, chips, countLabel);
  return { content: [controls, tableArea], applyFilters };
}

// Returns a table with each item's name and its figures, which explain.css fits to any width.
function figureTable(noun, items, nameOf, figures) {
  const rowOf = (item) =>
    html("tr", {}, tableCell(nameOf(item)), figures.map(({ label, of }) => html("td", { "data-label": label }, of(item))));
  const headings = [noun, ...figures.map(({ label }) => label)];
  return html("div", { class: "fitted" }, grid(`Figures by ${noun}`, headings, items, rowOf, "list figures"));
}

const rowButton = (text, changes) => html("button", { class: "link mono", tabindex: -1, onclick: () => navigate(changes) }, text);
