// The tables: results, changes and op support.

function resultsView(whenChosen) {
  if (!pairs.length) return explain("No pair has a result.");
  const rows = [...Map.groupBy(pairs, (pair) => pair.name)].map(([name, cells]) => ({
    name, cells, rank: Math.max(...cells.map((pair) => severity.get(pair.status) + 100 * pair.unexpected)),
  }));
  rows.sort((a, b) => (a.name < b.name ? -1 : 1));
  const worstFirst = rows.toSorted((a, b) => b.rank - a.rank);
  const byColumn = Map.groupBy(pairs, (pair) => pair.column);
  const order = h("select", { "aria-label": "Order", name: "order", onchange: () => go({ order: order.value }) },
    h("option", { value: "" }, "Worst first"), h("option", { value: "name" }, "By name"));
  const count = h("span", { class: "muted", role: "status" });
  const map = h("div");

  whenChosen(() => {
    const [terms, statuses, flags] = [searched(), chosen("status"), chosen("only")];
    const text = (pair) => (pair.text ??= [
      pair.id, pair.status, pair.setup, pair.cause, pair.ops, data.baseline ? pair.kind : "", ...pair.findings.map((each) => each.title),
    ].join(" ").toLowerCase());
    const matches = (pair) =>
      (!statuses.length || statuses.includes(pair.status)) && flags.every((flag) => pair[flag]) && terms.every((term) => text(pair).includes(term));
    const listed = (order.value ? rows : worstFirst).filter((row) => row.cells.some(matches));
    count.textContent = `${number(listed.length)} of ${plural(rows.length, "case")}`;
    const heads = data.columns.map(([flow, extra], column) => [flow, extra && h("small", {}, extra), statusBar(byColumn.get(column))]);
    map.replaceChildren(grid("Results by case and flow", ["Case", ...heads], listed, (row) => resultRow(row, matches)));
  });
  const flag = (name, label) => {
    const total = pairs.filter((pair) => pair[name]).length;
    return total > 0 && chip("only", name, total, null, label);
  };
  const counts = statusCounts(pairs);
  return [
    h("div", { class: "controls" }, searchBox("Search cases, ops and causes"), order, count),
    h("div", { class: "controls", role: "group", "aria-label": "Filter by status" },
      data.baseline && flag("unexpected", "unexpected"),
      counts.map(([status, total]) => chip("status", status, total, status)),
      flag("warnings", "⚠ with warnings")),
    h("details", { class: "legend" }, h("summary", {}, "What the statuses mean"),
      h("table", { class: "list narrow" }, [...meaning].map(([status, text]) => h("tr", {}, td(badge(status)), td(text)))),
      explain("A figure in dB is the SQNR of the pair's worst output: its signal over its error. Each 6 dB is one more right bit.")),
    map,
    document.getElementById("accuracy").content.cloneNode(true),
  ];
}

function statusBar(items) {
  const counts = statusCounts(items);
  const text = counts.map(([status, count]) => `${count} ${status}`).join(", ");
  return h("div", { class: "bar", title: text }, counts.map(([status, count]) => h("span", { "data-status": status, style: `flex: ${count}` })));
}

function resultRow({ name, cells }, matches) {
  const row = data.columns.map(() => h("td"));
  for (const pair of cells) {
    const known = data.baseline && !pair.unexpected && failing.has(pair.status);
    const news = data.baseline && pair.unexpected;
    const note = news ? "NEW" : known ? "known" : pair.kind === "fixed" ? "fixed" : pair.gist || decibels(pair.sqnr);
    row[pair.column].append(h("button", {
      ...look(pair.status, `cell ${news ? "new" : known ? "known" : ""} ${matches(pair) ? "" : "unmatched"}`),
      tabindex: -1, title: pair.cause || null, onclick: () => go({ ...NO_PANEL, ...toPair(pair) }),
      "aria-label": `${name} on ${columnName(pair.column)}: ${pair.status} ${note}`.trim(),
    }, pair.status + (pair.warnings ? " ⚠" : ""), h("span", {}, note)));
  }
  return h("tr", {}, h("th", { scope: "row" }, name), row);
}

function changesView() {
  return data.changes.map(({ title, summary, versions, groups }) => [
    h("h2", {}, title),
    h("p", {}, summary),
    versions.length > 0 && h("p", { class: "mono" }, versions.join(", ")),
    !groups.length && explain("No result changed."),
    groups.map(([name, worse, items]) => h("details", { open: worse || name === "fixed" },
      h("summary", { class: worse ? "worse" : null }, `${name} (${number(items.length)})`),
      pairList(items.map(([which, reason]) => [typeof which === "number" ? pairs[which] : which, reason])))),
  ]);
}

const RUNS = "runs on the HTP simulator";
const SUPPORT_COLOURS = {
  [RUNS]: "pass", "falls back": "fallback", compiles: "compiled", unclear: "skip", fails: "error", wrong: "mismatch", crashes: "crash",
};

function supportView(whenChosen) {
  const { columns, rows } = data.support;
  const matrix = h("div");
  const counts = tally(rows.flatMap(([, cells]) => cells.filter(Boolean)), (cell) => cell.support);
  whenChosen(() => {
    const [terms, supports] = [searched(), chosen("support")];
    const matches = (op, cell, { framework, precision, soc, flow, words }) => cell && (!supports.length || supports.includes(cell.support)) &&
      terms.every((term) => [op, cell.support, framework, precision, soc, flow, words].join(" ").toLowerCase().includes(term));
    const listed = rows.filter(([op, cells]) => cells.some((cell, column) => matches(op, cell, columns[column])));
    const heads = columns.map((column) => [
      `${column.framework} ${column.precision}`, h("small", {}, [column.flow, column.soc, column.options].filter(Boolean).join(" · ")),
    ]);
    matrix.replaceChildren(grid("Support by op", ["Op", ...heads], listed, supportRow));
  });
  return [
    explain("Each cell shows the worst that an op's cases proved on the HTP simulator, and in how many of them. A failing case " +
      "with several ops blames the op that triage reduced it to, or none. * marks an op that no case could judge alone."),
    h("div", { class: "controls" }, searchBox("Search ops"), Object.entries(SUPPORT_COLOURS).map(([support, status]) =>
      counts.has(support) && chip("support", support, counts.get(support), status))),
    matrix,
  ];
}

function supportFacts(cell, column) {
  const { framework, precision, soc } = data.support.columns[column];
  const where = `${framework} ${precision} on ${soc}`;
  const note = `${where}. Cases: ${Object.entries(cell.cases).map(([shows, each]) => `${each.length} ${shows}`).join(", ")}.`;
  return { where, note, all: Object.values(cell.cases).flat(), status: SUPPORT_COLOURS[cell.support] };
}

function supportRow([op, cells]) {
  return h("tr", {}, h("th", { scope: "row" }, op), cells.map((cell, column) => {
    if (!cell) return h("td");
    const { where, note, all, status } = supportFacts(cell, column);
    return h("td", {}, h("button", {
      ...look(status, "cell"), tabindex: -1, title: note, "aria-label": `${op}, ${where}: ${cell.support}`,
      onclick: () => go({ ...NO_PANEL, list: `op:${column}:${op}` }),
    }, (cell.support === RUNS ? "runs" : cell.support) + (cell.alone ? "" : " *"), h("span", {}, `${cell.cases[cell.support].length}/${all.length}`)));
  }));
}

function supportList(column, ...name) {
  const title = name.join(":");
  const cell = data.support.rows.find(([op]) => op === title)?.[1][Number(column)];
  if (!cell) return null;
  const { note, all, status } = supportFacts(cell, Number(column));
  return { top: badge(status, cell.support), title, note, listed: all.map((index) => pairs[index]) };
}
