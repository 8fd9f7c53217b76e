// Says which views and side panels explain's page has, and which keys of the address open them.

const ALL_VIEWS = [
  { name: "Nodes", build: nodesView, hasData: true },
  { name: "Modules", build: modulesView, hasData: true },
  { name: "Where the time goes", build: timeView, hasData: data.parts.length > 0 },
];

const NO_PANEL = { module: null, node: null };

function panelLayers() {
  return [
    { key: "node", find: (name) => nodesByName.get(name), build: nodePanel },
    { key: "module", find: (name) => modules.find((module) => module.name === name), build: modulePanel },
  ];
}

// An earlier release's page linked to a node by its position, as in "#node-12".
function changesForOlderAddress(parameters) {
  const anchor = [...parameters.keys()].find((key) => /^node-\d+$/.test(key));
  if (!anchor) return {};
  const position = Number(anchor.slice("node-".length));
  return { [anchor]: null, node: nodes[position]?.name ?? anchor };
}
