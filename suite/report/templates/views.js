// The tables: results, changes, op support and findings.

function resultsView() {
  if (!pairs.length) return explain("No pair has a result.");
  const rows = [...Map.groupBy(pairs, (pair) => pair.name)].map(([name, cells]) => ({
    name, cells, rank: Math.max(...cells.map((pair) => severity.get(pair.status) + 100 * pair.unexpected)),
  }));
  rows.sort((a, b) => (a.name < b.name ? -1 : 1));
  const worstFirst = rows.toSorted((a, b) => b.rank - a.rank);
  const byColumn = Map.groupBy(pairs, (pair) => pair.column);
  const [statuses, flags] = [new Set(), new Set()];
  const box = searchBox("Search cases, ops and causes", draw);
  const order = h("select", { "aria-label": "Order", onchange: draw }, h("option", {}, "Worst first"), h("option", {}, "By name"));
  const count = h("span", { class: "muted", role: "status" });
  const map = h("div");

  function draw() {
    const terms = words(box);
    const matches = (pair) =>
      (!statuses.size || statuses.has(pair.status)) && [...flags].every((flag) => pair[flag]) &&
      terms.every((term) => (pair.text ??= `${pair.id} ${pair.cause} ${pair.ops}`.toLowerCase()).includes(term));
    const shown = (order.selectedIndex ? rows : worstFirst).filter((row) => row.cells.some(matches));
    count.textContent = `${number(shown.length)} of ${plural(rows.length, "case")}`;
    const heads = data.columns.map(([flow, extra], column) => [flow, extra && h("small", {}, extra), statusBar(byColumn.get(column))]);
    map.replaceChildren(grid("Results by case and flow", ["Case", ...heads], shown, resultRow));
  }
  const flag = (name, label) => {
    const total = pairs.filter((pair) => pair[name]).length;
    return total > 0 && chip(flags, name, [label, " ", h("b", {}, number(total))], null, draw);
  };
  draw();
  return [
    h("div", { class: "controls" }, box, order, count),
    h("div", { class: "controls", role: "group", "aria-label": "Filter by status" },
      data.baseline && flag("unexpected", "unexpected"),
      statusCounts(pairs).map(([status, total]) => chip(statuses, status, [status, " ", h("b", {}, number(total))], status, draw)),
      flag("warnings", "⚠ with warnings")),
    map,
  ];
}

function statusBar(items) {
  const counts = statusCounts(items);
  const text = counts.map(([status, count]) => `${count} ${status}`).join(", ");
  return h("div", { class: "bar", title: text }, counts.map(([status, count]) => h("span", { "data-status": status, style: `flex: ${count}` })));
}

function resultRow({ name, cells }) {
  const row = data.columns.map(() => h("td"));
  for (const pair of cells) {
    const known = data.baseline && !pair.unexpected && failing.has(pair.status);
    const news = data.baseline && pair.unexpected;
    const note = news ? "NEW" : known ? "known" : pair.kind === "fixed" ? "fixed" : pair.gist || decibels(pair.sqnr);
    row[pair.column].append(h("button", {
      ...look(pair.status, `cell ${news ? "new" : known ? "known" : ""}`),
      tabindex: -1, title: pair.cause || null, onclick: () => showPair(pair),
      "aria-label": `${name} on ${columnName(pair.column)}: ${pair.status} ${note}`.trim(),
    }, pair.status + (pair.warnings ? " ⚠" : ""), h("span", {}, note)));
  }
  return h("tr", {}, h("th", { scope: "row" }, name), row);
}

function changesView() {
  return data.changes.map(({ title, versions, groups }) => [
    h("h2", {}, title),
    versions.length > 0 && h("p", { class: "mono" }, versions.join(", ")),
    !groups.length && explain("Nothing changed."),
    groups.map(([name, worse, items]) => h("details", { open: worse || name === "fixed" },
      h("summary", { class: worse ? "worse" : null }, `${name} (${number(items.length)})`),
      pairList(items.map(([which, reason]) => [typeof which === "number" ? pairs[which] : which, reason])))),
  ]);
}

const RUNS = "runs on the HTP simulator";
const SUPPORT_COLOURS = {
  [RUNS]: "pass", "falls back": "fallback", compiles: "compiled", unclear: "skip", fails: "error", wrong: "mismatch", crashes: "crash",
};

function supportView() {
  const { columns, rows } = data.support;
  const chosen = new Set();
  const box = searchBox("Search ops", draw);
  const matrix = h("div");
  const counts = tally(rows.flatMap(([, cells]) => cells.filter(Boolean)), (cell) => cell.support);
  function draw() {
    const terms = words(box);
    const shown = rows.filter(([op, cells]) =>
      terms.every((term) => op.toLowerCase().includes(term)) && (!chosen.size || cells.some((cell) => chosen.has(cell?.support))));
    const heads = columns.map((column) => [
      `${column.framework} ${column.precision}`, h("small", {}, [column.flow, column.soc, column.options].filter(Boolean).join(" · ")),
    ]);
    matrix.replaceChildren(grid("Support by op", ["Op", ...heads], shown, supportRow));
  }
  draw();
  return [
    explain("Each cell shows the worst that an op's cases proved on the HTP simulator, and in how many of them. " +
      "A failing case that holds several ops blames none of them. * marks an op that no case could judge alone."),
    h("div", { class: "controls" }, box, Object.entries(SUPPORT_COLOURS).map(([support, status]) =>
      counts.has(support) && chip(chosen, support, [support, " ", h("b", {}, number(counts.get(support)))], status, draw))),
    matrix,
  ];
}

function supportRow([op, cells]) {
  return h("tr", {}, h("th", { scope: "row" }, op), cells.map((cell, column) => {
    if (!cell) return h("td");
    const { framework, precision, soc } = data.support.columns[column];
    const where = `${framework} ${precision} on ${soc}`;
    const all = Object.values(cell.cases).flat();
    const note = `${where}. Cases: ${Object.entries(cell.cases).map(([shows, each]) => `${each.length} ${shows}`).join(", ")}.`;
    const status = SUPPORT_COLOURS[cell.support];
    return h("td", {}, h("button", {
      ...look(status, "cell"), tabindex: -1, title: note, "aria-label": `${op}, ${where}: ${cell.support}`,
      onclick: () => showList(badge(status, cell.support), op, note, all.map((index) => pairs[index])),
    }, (cell.support === RUNS ? "runs" : cell.support) + (cell.alone ? "" : " *"), h("span", {}, `${cell.cases[cell.support].length}/${all.length}`)));
  }));
}

function findingsView() {
  const list = h("div");
  return [list, paged(list, data.findings, (finding) => h("article", { class: "card" },
    h("div", { class: "row" }, finding.status && badge(finding.status), h("h2", {}, finding.title)),
    h("p", { class: "muted" }, "Owner: ", h("b", {}, finding.owner), ` · ${finding.evidence}`),
    finding.cause && h("pre", { class: "wrap" }, finding.cause),
    h("p", { class: "row" }, finding.files.map((path) => fileLink(path, path.split("/").at(-1)))),
    h("details", {}, h("summary", {}, plural(finding.pairs.length, "pair")),
      pairList(finding.pairs.map((index) => [pairs[index], pairs[index].cause])))))];
}

const environmentView = () => document.getElementById("environment").content.cloneNode(true);
