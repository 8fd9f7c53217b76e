// The side panel: one pair in full, a list of pairs, a finding or its draft.

const panel = document.getElementById("detail");
let opener = null;
let shown = "";

// Each panel that the address names lies over the next, and Back takes it off.
async function renderPanel() {
  const at = address();
  const named = pairs.filter((pair) => pair.id === at.get("pair"));
  const [kind, ...key] = (at.get("list") ?? "").split(":");
  const layers = [
    ["draft", document.getElementById(`draft-${at.get("draft")}`) && data.findings[at.get("draft")], draftPanel],
    ["pair", named.find((pair) => String(pair.column) === at.get("column")) ?? named[0], pairPanel],
    ["finding", data.findings.find((finding) => String(finding.number) === at.get("finding")), findingPanel],
    ["list", kind === "op" ? supportList(...key) : kind === "sqnr" && accuracyList(...key), listPanel],
  ].filter(([, item]) => item);
  const wanted = layers.length ? Object.keys(NO_PANEL).map((name) => at.get(name)).join("|") : "";
  if (wanted === shown) return;
  shown = wanted;
  if (!wanted) {
    panel.hidden = true;
    opener?.removeAttribute("aria-current");
    opener?.focus({ preventScroll: true });
    return;
  }
  const [name, item, make] = layers[0];
  const [top, ...content] = await make(item);
  if (shown !== wanted) return;
  if (main.contains(document.activeElement)) {
    opener?.removeAttribute("aria-current");
    (opener = document.activeElement).setAttribute("aria-current", "true");
  }
  const back = layers[1] && h("button", { class: "plain-button", onclick: () => go({ [name]: null, ...(name === "pair" && { column: null }) }) }, "← Back");
  const close = h("button", { class: "plain-button push", onclick: () => go(NO_PANEL) }, "Close (Esc)");
  panel.replaceChildren(h("div", { class: "row" }, back, top, close), h("div", {}, content));
  panel.className = `of-${name}`;
  panel.hidden = false;
  panel.scrollTop = 0;
  panel.focus({ preventScroll: true });
}

const listPanel = ({ top, title, note, listed }) =>
  [top, h("h2", {}, title), explain(note), pairList(listed.map((pair) => [pair, pair.gist || decibels(pair.sqnr)]))];

async function pairPanel(pair) {
  const detail = (await unpack(`block-${Math.floor(pair.index / data.block)}`))[pair.index % data.block];
  const facts = [
    data.columns[pair.column][0], detail.soc, `seed ${detail.seed ?? 0}`,
    ...Object.entries(detail.options ?? {}).map((option) => option.join("=")),
    `${(detail.seconds ?? 0).toFixed(1)} s`, detail.memory && `${detail.memory.toFixed(0)} MB`,
  ];
  const where = [detail.signal, detail.stage && `at ${detail.stage}`, detail.rung && `(${detail.rung})`];
  return [
    [badge(pair.status), failing.has(pair.status) && h("b", {}, where.filter(Boolean).join(" "))],
    h("h2", {}, pair.id),
    h("p", { class: "muted" }, facts.filter(Boolean).join(" · ")),
    h("p", {}, meaning.get(pair.status)),
    section(failing.has(pair.status) ? "Cause" : "Reason", detail.message && h("pre", { class: "wrap" }, detail.message)),
    detail.hint && h("p", {}, inline(detail.hint)),
    (detail.warnings ?? []).map((warning) => h("p", { class: "notice" }, warning)),
    data.baseline && section("Baseline", [
      h("p", {}, h("b", { class: pair.unexpected ? "worse" : null }, pair.kind), detail.reason && `: ${detail.reason}`),
      Object.entries(detail.notes ?? {}).map(([key, text]) => h("p", {}, h("span", { class: "muted" }, `${key}: `), webLink(text))),
    ]),
    section("Finding", pair.findings.length > 0 && pair.findings.map((finding) => [
      h("p", {}, link({ ...NO_PANEL, finding: finding.number }, inline(finding.title))), findingFacts(finding), findingLinks(finding),
    ])),
    section("Stages", stages(pair, detail)),
    section("Outputs", outputs(detail)),
    section("Op placement", placement(detail)),
    section("Attempts", detail.attempts && table(["status", "stage", "process", "cause"], detail.attempts.map(
      ([status, stage, isolation, ...cause]) => [td(badge(status)), td(stage), td(isolation), td(cause.filter(Boolean).join(" "), "text")]))),
    section("Run it again", command(detail.rerun)),
    folded("Log excerpt", detail.excerpt, true),
    folded("Native stack", detail.native, !detail.excerpt),
    folded("Python stack", detail.python, !detail.native),
    detail.log && h("p", {}, fileLink(detail.log, "Whole log")),
    detail.source && h("p", {}, "Source: ", webLink(detail.source)),
  ];
}

const section = (title, content) => content && h("section", {}, h("h3", {}, title), content);
const folded = (title, text, open) => text && h("details", { open }, h("summary", {}, title), h("pre", { tabindex: 0 }, text));
const webLink = (text) => (/^https?:\/\/\S+$/.test(text) ? h("a", { href: text, rel: "noreferrer" }, text) : text);

function command(text) {
  const code = h("pre", { class: "wrap" }, text);
  return [code, copyButton(text, "Copy", code)];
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
