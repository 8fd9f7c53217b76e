// Reads the model's nodes from the data of page.py, and builds the side panel for one of them.

const nodes = data.nodes.map((node, position) => ({ ...node, position }));
const nodesByName = new Map(nodes.map((node) => [node.name, node]));

const moduleLabel = (name) => name || "(the model itself)";
const percent = (share) => (share === null ? "" : `${(100 * share).toFixed(1)}%`);
const isOnCpu = (node) => node.placement === "cpu";

// The change that opens a node. A module stays open beneath it, for the Back button.
const addressOfNode = (node) => ({ node: node.name });

// Says where a node ran. Partitions count from 1 here, and from 0 in layers.json.
function placeOf({ placement, partition }) {
  const word = { htp: "HTP", cpu: "CPU" }[placement] ?? placement;
  return partition === null ? word : `${word} ${partition + 1}`;
}

const blameBadge = ({ blame, cause }) => blame && badge("crash", joinPresent([blame, cause], " "));

// What is shown of each node, in the table and in the panel. `of` gives nothing where a node has no such figure.
const NODE_FIGURES = [
  { label: "blame", of: blameBadge, meaning: "The node's rank among the causes of the error, and its cause." },
  {
    label: "ran on",
    of: (node) => html("span", { class: isOnCpu(node) ? "worse" : null }, placeOf(node)),
    meaning: "HTP with the number of the partition, or the CPU. A folded node was merged into others.",
  },
  { label: "range", of: (node) => node.range, meaning: "Its least and greatest value in the float model." },
  {
    label: "simulation SQNR",
    of: (node) => decibels(node.simulationDb),
    meaning: "How near it is to the float model in the quantized graph on the CPU, with all the error that it inherits.",
  },
  {
    label: "own error in simulation",
    of: (node) => decibels(node.ownSimulationDb),
    meaning: "Only the error that the node adds there to what it was given, as an SQNR.",
  },
  {
    label: "backend SQNR",
    of: (node) => decibels(node.backendDb),
    meaning: "How near it is to the float model on the backend, with all the error that it inherits.",
  },
  {
    label: "own error on backend",
    of: (node) => decibels(node.ownBackendDb),
    meaning: "Only the error that the node adds on the backend, as an SQNR.",
  },
  {
    label: "effect on outputs",
    of: (node) => decibels(node.effectDb),
    meaning: "The outputs' SQNR if the node's own error were the only one.",
  },
  { label: "share of time", of: (node) => percent(node.costShare), meaning: "Its share of the estimated time on HTP." },
].filter((figure) => nodes.some(figure.of));

// Orders nodes by their rank in the blame, and the others by their effect and then by their own error.
function byHarm(a, b) {
  const ownError = (node) => node.ownBackendDb ?? node.ownSimulationDb;
  const compareBy = (keyOf) => (keyOf(a) ?? Number.MAX_VALUE) - (keyOf(b) ?? Number.MAX_VALUE);
  return compareBy((node) => node.blame) || compareBy((node) => node.effectDb) || compareBy(ownError);
}

function nodePanel(node) {
  const figures = NODE_FIGURES.map(({ label, of }) => [label, of(node)]).filter(([, value]) => value);
  const readers = nodes.filter((other) => other.reads.includes(node.name));
  const body = [
    html("h2", {}, node.name),
    html("p", { class: "muted" }, `${node.op} in ${moduleLabel(node.module)} · node ${node.position + 1} of ${nodes.length}`),
    node.fallbackReason && html("p", { class: "notice" }, `It stayed on the CPU: ${node.fallbackReason}`),
    factTable(figures),
    section("Source", node.source && html("pre", { class: "wrap" }, node.source)),
    section("It reads", nodeLinks(node.reads)),
    section("It is read by", nodeLinks(readers.map((reader) => reader.name))),
  ];
  return { body };
}

// Returns a line for each name, which opens the node if the page has it.
function nodeLinks(names) {
  if (names.length === 0) return null;
  return names.map((name) => {
    const node = nodesByName.get(name);
    return html("div", { class: "mono text" }, node ? internalLink(addressOfNode(node), name) : name);
  });
}
