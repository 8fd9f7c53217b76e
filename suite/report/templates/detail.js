// The side panel: one pair in full, or a list of pairs.

const panel = document.getElementById("detail");
const blocks = new Map();
let opener = null;
let wanted = null;

async function detailOf(pair) {
  const block = Math.floor(pair.index / data.block);
  if (!blocks.has(block)) {
    const bytes = Uint8Array.from(atob(document.getElementById(`block-${block}`).textContent), (c) => c.charCodeAt(0));
    blocks.set(block, new Response(new Response(bytes).body.pipeThrough(new DecompressionStream("deflate"))).json());
  }
  return (await blocks.get(block))[pair.index % data.block];
}

function openPanel(top, ...content) {
  if (!panel.contains(document.activeElement)) {
    opener?.removeAttribute("aria-current");
    opener = document.activeElement;
    opener.setAttribute("aria-current", "true");
  }
  const close = h("button", { class: "plain-button push", onclick: closePanel }, "Close (Esc)");
  panel.replaceChildren(h("div", { class: "row" }, top, close), h("div", {}, content));
  panel.hidden = false;
  panel.scrollTop = 0;
  panel.focus({ preventScroll: true });
}

function closePanel() {
  if (panel.hidden) return;
  panel.hidden = true;
  wanted = null;
  opener?.removeAttribute("aria-current");
  opener?.focus();
  remember({ pair: null, column: null });
}

function showList(top, title, note, listed) {
  wanted = null;
  const again = () => showList(top, title, note, listed);
  openPanel(top, h("h2", {}, title), explain(note), pairList(listed.map((pair) => [pair, pair.gist || decibels(pair.sqnr)]), again));
}

async function showPair(pair, back) {
  wanted = pair;
  const detail = await detailOf(pair);
  if (wanted !== pair) return;
  remember({ pair: pair.id, column: pair.column });
  const facts = [
    data.columns[pair.column][0], detail.soc, `seed ${detail.seed ?? 0}`,
    ...Object.entries(detail.options ?? {}).map((option) => option.join("=")),
    `${(detail.seconds ?? 0).toFixed(1)} s`, detail.memory && `${detail.memory.toFixed(0)} MB`,
  ];
  const where = [detail.signal, detail.stage && `at ${detail.stage}`, detail.rung && `(${detail.rung})`];
  const found = data.findings.filter((finding) => finding.pairs.includes(pair.index));
  openPanel(
    [
      back && h("button", { class: "plain-button", onclick: back }, "← Back"),
      badge(pair.status),
      failing.has(pair.status) && h("b", {}, where.filter(Boolean).join(" ")),
    ],
    h("h2", {}, pair.id),
    h("p", { class: "muted" }, facts.filter(Boolean).join(" · ")),
    section(failing.has(pair.status) ? "Cause" : "Reason", detail.message && h("pre", { class: "wrap" }, detail.message)),
    detail.hint && h("p", {}, detail.hint),
    (detail.warnings ?? []).map((warning) => h("p", { class: "notice" }, warning)),
    data.baseline && section("Baseline", [
      h("p", {}, h("b", { class: pair.unexpected ? "worse" : null }, pair.kind), detail.reason && `: ${detail.reason}`),
      Object.entries(detail.notes ?? {}).map(([key, text]) => h("p", {}, h("span", { class: "muted" }, `${key}: `), webLink(text))),
    ]),
    section("Finding", found.length > 0 && found.map((finding) => h("p", {}, `${finding.title} (${finding.owner})`))),
    section("Stages", stages(pair, detail)),
    section("Outputs", outputs(detail)),
    section("Op placement", placement(detail)),
    section("Attempts", detail.attempts && table(["status", "stage", "process", "cause"], detail.attempts.map(
      ([status, stage, isolation, ...cause]) => [td(badge(status)), td(stage), td(isolation), td(cause.filter(Boolean).join(" "), "text")]))),
    section("Run it again", command(detail.rerun)),
    folded("Native stack", detail.native, true),
    folded("Python stack", detail.python, !detail.native),
    folded("Log excerpt", detail.excerpt, true),
    detail.log && h("p", {}, fileLink(detail.log, "Whole log")),
    detail.source && h("p", {}, "Source: ", webLink(detail.source)),
  );
}

const section = (title, content) => content && h("section", {}, h("h3", {}, title), content);
const folded = (title, text, open) => text && h("details", { open }, h("summary", {}, title), h("pre", { tabindex: 0 }, text));
const webLink = (text) => (/^https?:\/\/\S+$/.test(text) ? h("a", { href: text, rel: "noreferrer" }, text) : text);

function command(text) {
  const shown = h("pre", { class: "wrap" }, text);
  const onclick = async ({ target }) => {
    getSelection().selectAllChildren(shown);
    await navigator.clipboard.writeText(text);
    target.textContent = "Copied";
  };
  return [shown, h("button", { class: "plain-button", onclick }, "Copy")];
}

function stages(pair, detail) {
  const seconds = detail.stages ?? {};
  const failed = failing.has(pair.status) && detail.stage;
  const reached = data.stages.filter((stage) => stage in seconds || stage === failed);
  return reached.length > 0 && h("ol", { class: "stages" }, reached.map((stage) =>
    h("li", look(stage === failed ? pair.status : "skip", ""), stage,
      h("small", {}, seconds[stage] == null ? pair.status : `${seconds[stage].toFixed(2)} s`))));
}

function outputs(detail) {
  if (!detail.outputs) return null;
  const rows = detail.outputs.flatMap(([name, dtype, shape, sqnr, required, simulation, worst, problem, note]) => [
    [
      td([name, h("div", { class: "muted" }, `${dtype} [${shape.join(", ")}]`)], "text"),
      td(decibels(sqnr), problem ? "nowrap worse" : "nowrap"), td(decibels(required), "nowrap"),
      td(decibels(simulation), "nowrap"), td(worst?.toPrecision(3)),
    ],
    ...(problem || note ? [h("td", { colspan: 5, class: problem ? "text worse" : "text" }, [problem, note].filter(Boolean).join(": "))] : []),
  ]);
  return [table(["output", "SQNR", "required", "simulation", "max error"], rows), detail.moreOutputs && h("p", {}, `and ${detail.moreOutputs} more`)];
}

function placement(detail) {
  const rows = [["fallback", "CPU", detail.fallback], ["pass", "backend", detail.delegated]].flatMap(([status, place, ops]) =>
    Object.entries(ops ?? {}).map(([op, count]) => [
      td(badge(status, place)),
      td([op, place === "CPU" && detail.reasons?.[op] && h("div", { class: "muted" }, detail.reasons[op]),
        place === "CPU" && [...new Set((detail.places ?? []).filter(([of]) => of === op).flatMap(([, at, remedy]) => [at && `at ${at}`, remedy]))]
          .map((line) => line && h("div", { class: "muted" }, line))], "mono"),
      td(count),
    ]));
  return rows.length > 0 && [table(["on", "op", "nodes"], rows), h("p", { class: "muted" }, plural(detail.partitions ?? 0, "partition"))];
}
