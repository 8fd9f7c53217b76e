// Draws a chart of stacked bars as SVG.
// A bar is { parts, title, label, isMarked, action }. `parts` lists [status, count] from the bottom up, `title` is
// the tooltip, `label` goes under the bar, `isMarked` makes that label bold, and `action` runs on a click.

// All lengths are in pixels.
const CHART_MARGIN = { left: 44, right: 8, top: 10, bottom: 22 };
const WIDEST_SLOT = 90;
const BAR_SHARE_OF_SLOT = 0.84;
// One failure among thousands of pairs must still show.
const THINNEST_PART = 2;
const LABEL_CHARACTER_WIDTH = 7;
const LABEL_GAP = 4;
const MOST_GRID_STEPS = 4;

const barChart = (name, bars, height) => drawnToFit(height, (width) => drawBarChart(name, bars, width, height));

function drawBarChart(name, bars, width, height) {
  const layout = chartLayout(bars, width, height);
  return svg("svg", { width, height, role: "group", "aria-label": name },
    layout.gridCounts.map((count) => drawGridLine(count, layout)),
    bars.map((bar, index) => drawBar(bar, index, layout)),
    drawLabels(bars, layout));
}

// Works out the scales: `x` gives the middle of the bar with an index, and `y` gives the height of a count.
function chartLayout(bars, width, height) {
  const totals = bars.map((bar) => bar.parts.reduce((total, [, count]) => total + count, 0));
  const gridCounts = roundCountsUpTo(Math.max(1, ...totals));
  const plotHeight = height - CHART_MARGIN.top - CHART_MARGIN.bottom;
  const slotWidth = Math.min(WIDEST_SLOT, (width - CHART_MARGIN.left - CHART_MARGIN.right) / bars.length);
  return {
    width,
    height,
    gridCounts,
    barWidth: slotWidth * BAR_SHARE_OF_SLOT,
    x: (index) => CHART_MARGIN.left + (index + 0.5) * slotWidth,
    y: (count) => height - CHART_MARGIN.bottom - (count / gridCounts.at(-1)) * plotHeight,
  };
}

// Returns a few evenly spaced counts from 0 to at least `largest`. The step is 1, 2 or 5 times a power of ten.
function roundCountsUpTo(largest) {
  const powerOfTen = 10 ** Math.floor(Math.log10(Math.max(1, largest / MOST_GRID_STEPS)));
  const steps = [1, 2, 5, 10].map((factor) => factor * powerOfTen);
  const step = steps.find((candidate) => candidate * MOST_GRID_STEPS >= largest);
  return Array.from({ length: Math.ceil(largest / step) + 1 }, (_, index) => index * step);
}

function drawGridLine(count, layout) {
  const y = layout.y(count);
  return [
    svg("line", { x1: CHART_MARGIN.left, x2: layout.width, y1: y, y2: y }),
    svg("text", { x: CHART_MARGIN.left - 6, y: y + 4, "text-anchor": "end" }, formatCount(count)),
  ];
}

function drawBar(bar, index, layout) {
  const x = layout.x(index) - layout.barWidth / 2;
  const floor = layout.y(0);
  const rectangles = [];
  let stackedCount = 0;
  for (const [status, count] of bar.parts) {
    stackedCount += count;
    const height = Math.max(THINNEST_PART, floor - layout.y(count));
    // A part that was made thicker must not reach below the axis.
    const y = Math.min(layout.y(stackedCount), floor - height);
    rectangles.push(svg("rect", { "data-status": status, x, width: layout.barWidth, y, height }));
  }
  return svg("g", buttonAttributes(bar), svg("title", {}, bar.title), rectangles);
}

// Returns the attributes that make a bar act as a button, which SVG has no element for. An empty bar gets none.
function buttonAttributes({ action, parts, title }) {
  if (!action || parts.length === 0) return {};
  function activateByKey(event) {
    if (event.key !== "Enter" && event.key !== " ") return;
    event.preventDefault();
    action();
  }
  return { role: "button", tabindex: 0, "aria-label": title, onclick: action, onkeydown: activateByKey };
}

// Draws the labels that have room. They are placed from the right, so that the last bar always keeps its own.
function drawLabels(bars, layout) {
  const texts = [];
  let freeUpTo = layout.width;
  for (let index = bars.length - 1; index >= 0; index--) {
    const { label, isMarked } = bars[index];
    if (!label) continue;
    const halfWidth = (LABEL_CHARACTER_WIDTH * label.length) / 2;
    const x = Math.min(layout.x(index), layout.width - halfWidth);
    if (x + halfWidth > freeUpTo) continue;
    freeUpTo = x - halfWidth - LABEL_GAP;
    texts.unshift(svg("text", { x, y: layout.height - 6, "text-anchor": "middle", class: isMarked ? "marked" : null }, label));
  }
  return texts;
}

function colourKey(statuses) {
  const keys = statuses.map((status) => html("span", { class: "key", "data-status": status }, status));
  return html("p", { class: "row muted" }, keys);
}
