// Draws the plots along the graph, which have a column for each node. A click opens a node, as its row in the table does.

// All lengths are in pixels.
const PLOT_HEIGHT = 190;
const PLOT_MARGIN = { left: 44, top: 22, bottom: 20 };
const PLACEMENT_STRIP_HEIGHT = 10;
const THINNEST_MARK = 2;
// In a large graph a column is thinner than a pixel, so a blamed node takes any click that is this near.
const BLAMED_NODE_REACH = 5;
const RANKS_LABELLED = 3;
const RANK_LABEL_WIDTH = 11;

const ERROR_PLOT = {
  title: "SQNR against the float model, along the graph",
  axis: { bottom: -20, top: 80, ticks: [0, 20, 40, 60, 80], label: (value) => `${value} dB` },
  series: [
    { name: "simulation", of: (node) => node.simulationDb },
    { name: "backend", of: (node) => node.backendDb },
  ],
  readout: (node) => [
    node.simulationDb !== null && `simulation ${decibels(node.simulationDb)}`,
    node.backendDb !== null && `backend ${decibels(node.backendDb)}`,
  ],
};

const RANGE_PLOT = {
  title: "The largest value of each node",
  axis: { bottom: -3, top: 6, ticks: [-2, 0, 2, 4, 6], label: (value) => `1e${value}` },
  series: [{ name: "largest", of: (node) => node.powerOfTen }],
  readout: (node) => [node.range],
};

const hasPoints = (series) => nodes.some((node) => series.of(node) !== null);

function plotLegend() {
  const entries = [
    ...ERROR_PLOT.series.filter(hasPoints).map(({ name }) => [name, name]),
    nodes.some((node) => node.blame) && ["blamed", "blamed"],
    nodes.some((node) => node.placement === "htp") && ["on-htp", "on HTP"],
    nodes.some(isInOddPartition) && ["on-htp odd", "on HTP, in every second partition"],
    nodes.some(isOnCpu) && ["on-cpu", "on the CPU"],
    nodes.some((node) => node.placement === "folded") && ["on-folded", "folded away"],
  ];
  const keys = entries.filter(Boolean).map(([classes, text]) => html("span", { class: `key ${classes}` }, text));
  return html("p", { class: "row muted" }, keys);
}

const isInOddPartition = (node) => node.placement === "htp" && node.partition % 2 === 1;

// Returns a plot with its title, and under it a line about the node at the pointer.
function plotCard(plot) {
  const readout = html("div", { class: "readout muted" }, "Point at a node to read it, or click to open it.");
  const pointer = svg("line", { class: "pointer", y1: PLOT_MARGIN.top, y2: PLOT_HEIGHT, visibility: "hidden" });
  // Opening the panel narrows the plot, which is then drawn again with the same node marked.
  let pointedNode = null;

  function pointAt(node, layout) {
    pointedNode = node;
    const x = layout.x(node);
    fill(pointer, { x1: x, x2: x, visibility: "visible" }, []);
    readout.textContent = joinPresent([`${node.name} (${node.op})`, ...plot.readout(node)], " · ");
  }

  function draw(width) {
    const layout = plotLayout(plot.axis, width);
    const nodeOf = (event) => nodeAt(event.clientX - event.currentTarget.getBoundingClientRect().left, layout);
    const attributes = {
      class: "plot",
      width,
      height: PLOT_HEIGHT,
      role: "img",
      "aria-label": plot.title,
      onpointermove: (event) => pointAt(nodeOf(event), layout),
      onclick: (event) => navigate({ ...NO_PANEL, ...addressOfNode(nodeOf(event)) }),
    };
    if (pointedNode) pointAt(pointedNode, layout);
    const lines = plot.series.map((series) => drawSeries(series, layout));
    return svg("svg", attributes, drawAxis(plot.axis, layout), drawBlame(layout), lines, drawPlacement(layout), pointer);
  }

  return html("article", { class: "card" }, html("h2", {}, plot.title), drawnToFit(PLOT_HEIGHT, draw), readout);
}

// Works out the scales: `x` gives the middle of a node's column, and `y` the height of a value, kept within the axis.
function plotLayout(axis, width) {
  const columnWidth = (width - PLOT_MARGIN.left) / nodes.length;
  const floor = PLOT_HEIGHT - PLOT_MARGIN.bottom;
  const shareOfAxis = (value) => Math.min(1, Math.max(0, (value - axis.bottom) / (axis.top - axis.bottom)));
  return {
    width,
    columnWidth,
    floor,
    x: (node) => PLOT_MARGIN.left + (node.position + 0.5) * columnWidth,
    y: (value) => floor - shareOfAxis(value) * (floor - PLOT_MARGIN.top),
  };
}

function nodeAt(x, layout) {
  const distanceTo = (node) => Math.abs(layout.x(node) - x);
  const nearBlamedNodes = nodes.filter((node) => node.blame && distanceTo(node) <= BLAMED_NODE_REACH);
  const candidates = nearBlamedNodes.length > 0 ? nearBlamedNodes : nodes;
  return candidates.reduce((nearest, node) => (distanceTo(node) < distanceTo(nearest) ? node : nearest));
}

function drawAxis(axis, layout) {
  return axis.ticks.map((value) => {
    const y = layout.y(value);
    return [
      svg("line", { x1: PLOT_MARGIN.left, x2: layout.width, y1: y, y2: y }),
      svg("text", { x: PLOT_MARGIN.left - 6, y: y + 4, "text-anchor": "end" }, axis.label(value)),
    ];
  });
}

function drawSeries(series, layout) {
  const measured = nodes.filter((node) => series.of(node) !== null);
  const points = measured.map((node) => `${layout.x(node).toFixed(1)},${layout.y(series.of(node)).toFixed(1)}`);
  // A line through one point shows only if it has that point twice.
  if (points.length === 1) points.push(points[0]);
  return svg("polyline", { class: series.name, points: points.join(" ") });
}

// Shades the columns of the blamed nodes, and numbers the worst. A number moves right if the one before is in its way.
function drawBlame(layout) {
  const blamed = nodes.filter((node) => node.blame);
  const width = Math.max(THINNEST_MARK, layout.columnWidth);
  const height = layout.floor - PLOT_MARGIN.top;
  const shades = blamed.map((node) =>
    svg("rect", { class: "blamed", x: layout.x(node) - width / 2, y: PLOT_MARGIN.top, width, height }));
  const worst = blamed.filter((node) => node.blame <= RANKS_LABELLED);
  let freeFrom = 0;
  const labels = worst.map((node, index) => {
    const rightmost = layout.width - (worst.length - index - 0.5) * RANK_LABEL_WIDTH;
    const x = Math.min(Math.max(layout.x(node), freeFrom), rightmost);
    freeFrom = x + RANK_LABEL_WIDTH;
    return svg("text", { class: "rank", x, y: PLOT_MARGIN.top - 6, "text-anchor": "middle" }, node.blame);
  });
  return [shades, labels];
}

// Draws the strip that says where each node ran. Nodes on the CPU come last and are widened, so that one among thousands shows.
function drawPlacement(layout) {
  return [...nodes.filter((node) => !isOnCpu(node)), ...nodes.filter(isOnCpu)].map((node) => {
    // Neighbours overlap a little, which hides the seams between them.
    const width = Math.max(isOnCpu(node) ? THINNEST_MARK : 0, layout.columnWidth + 0.5);
    return svg("rect", {
      class: joinPresent([`on-${node.placement}`, isInOddPartition(node) && "odd"], " "),
      x: layout.x(node) - width / 2,
      y: PLOT_HEIGHT - PLACEMENT_STRIP_HEIGHT,
      width,
      height: PLACEMENT_STRIP_HEIGHT,
    });
  });
}
