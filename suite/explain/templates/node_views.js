// Builds the views of explain's page: the nodes with the verdict above them, the modules, and where the time goes.

// The chips of the address's key "only". A node must pass every one of them that is pressed.
const NODE_CHIPS = [
  { value: "blamed", label: "blamed", passes: (node) => node.blame !== null },
  { value: "cpu", label: "on the CPU", passes: isOnCpu },
];

const hasTimeShares = nodes.some((node) => node.costShare !== null);
const byTime = (a, b) => (b.costShare ?? 0) - (a.costShare ?? 0);

// Returns "a", "a.b" and "a.b.c" for "a.b.c".
const withEnclosingModules = (name) => name.split(".").map((_, index, words) => words.slice(0, index + 1).join("."));

// As in a recipe, a module holds the nodes of its submodules too.
// It has the first rank of its nodes, and the sum of their shares. The modules come in the graph's order.
const memberships = nodes.flatMap((node) => withEnclosingModules(node.module).map((name) => ({ name, node })));
const modules = [...Map.groupBy(memberships, ({ name }) => name)].map(([name, entries]) => {
  const members = entries.map(({ node }) => node);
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
      plots.length > 0 && [plotLegend(), plots.map(plotCard)],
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

const PART_FIGURES = [
  { label: "share of the time on HTP", of: ({ share }) => (share === null ? "no estimate" : [html("meter", { value: share }), percent(share)]) },
  { label: "cycles alone", of: ({ share, cycles }) => share !== null && formatCount(cycles ?? 0) },
  { label: "spills alone", of: ({ spills }) => spills },
];

function timeView() {
  const headings = figureHeadings("part", PART_FIGURES).map((heading) => html("th", { scope: "col" }, heading));
  const rows = data.parts.map((part) => figureRow(part, html("span", { class: "mono" }, part.name), PART_FIGURES));
  const table = html("table", { class: "list figures" }, html("thead", {}, html("tr", {}, headings)), html("tbody", {}, rows));
  const content = [
    explanation("Each part was estimated as a model of its own. Its cycles include moving its inputs and outputs, and its share does not."),
    html("div", { class: "fitted" }, table),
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
  const rowOf = (item) => figureRow(item, nameOf(item), figures);
  return html("div", { class: "fitted" }, grid(`Figures by ${noun}`, figureHeadings(noun, figures), items, rowOf, "list figures"));
}

const figureHeadings = (noun, figures) => [noun, ...figures.map(({ label }) => label)];

function figureRow(item, name, figures) {
  return html("tr", {}, tableCell(name), figures.map(({ label, of }) => html("td", { "data-label": label }, of(item))));
}

const rowButton = (text, changes) => html("button", { class: "link mono", tabindex: -1, onclick: () => navigate(changes) }, text);
