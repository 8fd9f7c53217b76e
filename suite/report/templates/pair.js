// Builds the side panel for one pair. `detail` is from pair_detail.py, which leaves out empty fields.

async function pairPanel(pair) {
  const detail = await loadDetail(pair);
  const failed = isFailure(pair.status);
  const toolbar = [badge(pair.status), failed && html("b", {}, whereItFailed(detail))];
  const body = [
    otherSetupNotice(pair),
    html("h2", {}, pair.id),
    html("p", { class: "muted" }, runFacts(pair, detail)),
    html("p", {}, STATUS_MEANINGS.get(pair.status)),
    section(failed ? "Cause" : "Reason", detail.message && html("pre", { class: "wrap" }, detail.message)),
    section("Faulting frames", detail.faultingFrames && html("pre", { class: "wrap frames" }, detail.faultingFrames)),
    detail.hint && html("p", {}, withCodeSpans(detail.hint)),
    detail.warnings?.map((warning) => html("p", { class: "notice" }, warning)),
    section("Baseline", baselineLines(pair, detail)),
    section("Since the earlier run", regressionLine(pair)),
    findingSection(pair, detail),
    section("Stages", stageList(pair, detail)),
    section("Outputs", outputTable(detail)),
    section("Estimated speed", speedTable(detail)),
    section("Op placement", placementTable(detail)),
    section("Attempts", attemptTable(detail)),
    section("Run it again", commandWithCopyButton(detail.rerunCommand)),
    foldedText("Log excerpt", detail.logExcerpt, { open: true, fromEnd: true }),
    foldedText("Native stack", detail.nativeStack, { open: !detail.faultingFrames }),
    foldedText("Python stack", detail.pythonStack, { open: !detail.faultingFrames, fromEnd: !detail.pythonStackIsInnermostFirst }),
    detail.log && html("p", {}, fileLink(detail.log, "Whole log")),
    detail.source && html("p", {}, "Source: ", linkIfWebAddress(detail.source)),
  ];
  return { toolbar, body };
}

// Warns if the address asks for a SoC, a seed or options with which this report does not have the pair.
function otherSetupNotice(pair) {
  const [wanted, shown] = [address().get("on"), data.columns[pair.column].setup];
  if (!wanted || wanted === shown) return null;
  return html("p", { class: "notice" }, `The link is to this pair on ${wanted}. This report shows it on ${shown}.`);
}

// Returns a phrase such as "SIGFPE at lower", or "at run (first wrong in the backend)".
function whereItFailed(detail) {
  const words = [];
  if (detail.signal) words.push(detail.signal);
  if (detail.stage) words.push(`at ${detail.stage}`);
  if (detail.missesRequirement) words.push("(misses a requirement)");
  if (detail.firstWrongIn) words.push(`(first wrong in the ${detail.firstWrongIn})`);
  return words.join(" ");
}

// Returns one line with the flow and the settings that a pair ran with, and the time and memory that it took.
function runFacts(pair, detail) {
  const flowOptions = Object.entries(detail.flowOptions ?? {}).map(([key, value]) => `${key}=${value}`);
  const facts = [data.columns[pair.column].flow, detail.soc, `seed ${detail.seed ?? 0}`, ...flowOptions];
  facts.push(`${(detail.seconds ?? 0).toFixed(1)} s`);
  if (detail.memoryMb) facts.push(`${detail.memoryMb.toFixed(0)} MB`);
  return joinPresent(facts, " · ");
}

// Says how the result stands to the baseline, and shows the notes that people wrote on its entry.
function baselineLines(pair, detail) {
  if (!data.hasBaseline) return null;
  const kind = html("b", { class: pair.isUnexpected ? "worse" : null }, pair.kind);
  const notes = Object.entries(detail.baselineNotes ?? {});
  return [
    html("p", {}, kind, detail.baselineReason && `: ${detail.baselineReason}`),
    notes.map(([key, text]) => labelledLine(key, linkIfWebAddress(text))),
  ];
}

function regressionLine({ regression }) {
  return regression && html("p", {}, html("b", { class: "worse" }, regression.name), `: ${regression.reason}`);
}

// Lists the stages that a pair reached, with their times. Only the one that failed is coloured.
function stageList(pair, detail) {
  const secondsByStage = detail.stageSeconds ?? {};
  const failedStage = isFailure(pair.status) ? detail.stage : null;
  const reachedStages = data.stages.filter((stage) => stage in secondsByStage || stage === failedStage);
  if (reachedStages.length === 0) return null;
  const items = reachedStages.map((stage) => {
    const colour = stage === failedStage ? pair.status : "skip";
    // A stage that never ended has no time.
    const caption = stage in secondsByStage ? `${secondsByStage[stage].toFixed(2)} s` : pair.status;
    return html("li", statusStyle(colour), stage, html("small", {}, caption));
  });
  return html("ol", { class: "stages" }, items);
}

const OUTPUT_HEADINGS = ["output", "SQNR", "required", "simulation", "max error"];

function outputTable(detail) {
  if (!detail.outputs) return null;
  return [
    plainTable(OUTPUT_HEADINGS, detail.outputs.flatMap(outputRows)),
    detail.moreOutputs && html("p", {}, `and ${detail.moreOutputs} more`),
  ];
}

// Returns the row for a list from `_output_record` in pair_detail.py, and a second row if the output has a remark.
function outputRows([name, dtype, shape, sqnr, requiredSqnr, simulationSqnr, maxError, problem, note]) {
  const figures = [
    tableCell([name, mutedLine(`${dtype} [${shape.join(", ")}]`)], "text"),
    tableCell(decibels(sqnr), problem ? "nowrap worse" : "nowrap"),
    tableCell(decibels(requiredSqnr), "nowrap"),
    tableCell(decibels(simulationSqnr), "nowrap"),
    tableCell(maxError?.toPrecision(3)),
  ];
  const remark = joinPresent([problem, note], ": ");
  if (!remark) return [figures];
  const remarkCell = html("td", { colspan: OUTPUT_HEADINGS.length, class: problem ? "text worse" : "text" }, remark);
  return [figures, [remarkCell]];
}

// Shows the figures of the pair's estimate, and under them what the estimate leaves out or assumes.
function speedTable(detail) {
  if (!detail.speed) return null;
  return [factTable(detail.speed), detail.speedRemarks?.map(mutedLine)];
}

// Lists where each op ran, starting with the ops that fell back to the CPU.
function placementTable(detail) {
  const cpuRows = Object.entries(detail.fallbackOps ?? {}).map(([op, nodeCount]) => [
    tableCell(badge("fallback", "CPU")),
    tableCell([op, fallbackNotes(op, detail).map(mutedLine)], "mono"),
    tableCell(nodeCount),
  ]);
  const backendRows = Object.entries(detail.delegatedOps ?? {}).map(([op, nodeCount]) => [
    tableCell(badge("pass", "backend")),
    tableCell(op, "mono"),
    tableCell(nodeCount),
  ]);
  const rows = [...cpuRows, ...backendRows];
  if (rows.length === 0) return null;
  return [plainTable(["on", "op", "nodes"], rows), html("p", { class: "muted" }, plural(detail.partitions ?? 0, "partition"))];
}

// Returns why an op fell back, and then each distinct place and remedy of its nodes.
function fallbackNotes(op, detail) {
  const placesAndRemedies = new Set();
  for (const [nodeOp, place, remedy] of detail.fallbackNodes ?? []) {
    if (nodeOp !== op) continue;
    if (place) placesAndRemedies.add(`at ${place}`);
    if (remedy) placesAndRemedies.add(remedy);
  }
  const reason = detail.fallbackReasons?.[op];
  return reason ? [reason, ...placesAndRemedies] : [...placesAndRemedies];
}

function attemptTable(detail) {
  if (!detail.attempts) return null;
  const rows = detail.attempts.map(([status, stage, isolation, signal, message]) => [
    tableCell(badge(status)),
    tableCell(stage),
    tableCell(isolation),
    tableCell(joinPresent([signal, message], " "), "text"),
  ]);
  return plainTable(["status", "stage", "process", "cause"], rows);
}

// Returns a long text that can be folded away, or nothing if there is no text.
// Where its last lines are the ones that matter, `fromEnd` scrolls to them.
function foldedText(title, text, { open, fromEnd = false }) {
  if (!text) return null;
  // The tabindex lets the keyboard scroll the text.
  const box = html("pre", { tabindex: 0 }, text);
  // A folded text cannot be scrolled. The event also comes for a text that starts unfolded.
  const ontoggle = () => (box.scrollTop = fromEnd ? box.scrollHeight : 0);
  return html("details", { open, ontoggle }, html("summary", {}, title), box);
}
