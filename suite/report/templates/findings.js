// Shows triage's findings: their view, and the side panels of a finding and of its draft.

function findingsView() {
  const listArea = html("div");

  function applyFilters() {
    const filters = [searchFilter(findingSearchTexts), findingChipFilter()];
    const listed = findings.filter((finding) => filters.every((passes) => passes(finding)));
    const cards = html("div");
    const footer = listed.length > 0 ? fillByPages(cards, listed, findingCard) : explanation("Nothing matches.");
    listArea.replaceChildren(cards, footer);
  }

  const controls = html("div", { class: "controls" }, searchBox("Search findings"), findingChips());
  return { content: [controls, listArea], applyFilters };
}

const hitsRealModels = (finding) => finding.realModels.length > 0;

// Returns a chip for each owner, one for each kind if there are several, and one for the findings of real models.
function findingChips() {
  const chipsOf = (key) => [...countBy(findings, (finding) => finding[key])].map(([value, count]) => chip({ key, value, count }));
  const kindChips = chipsOf("kind");
  const realCount = findings.filter(hitsRealModels).length;
  return [
    chipsOf("owner"),
    kindChips.length > 1 && kindChips,
    realCount > 0 && chip({ key: "only", value: "real", count: realCount, label: "hit by real models" }),
  ];
}

function findingChipFilter() {
  const [allowsOwner, allowsKind] = [chipFilter("owner"), chipFilter("kind")];
  const onlyReal = chosenValues("only").includes("real");
  return (finding) => allowsOwner(finding.owner) && allowsKind(finding.kind) && (!onlyReal || hitsRealModels(finding));
}

function findingSearchTexts(finding) {
  const names = [finding.name, finding.title, ...finding.realModels, ...finding.pairs.map((pair) => pair.id)];
  const facts = finding.facts.map(([, text]) => text);
  const prose = [finding.status, finding.kind, finding.owner, finding.cause, ...facts, ...finding.pairs.map((pair) => pair.setup)];
  return { names: names.join(" "), prose: prose.join(" ") };
}

function findingCard(finding) {
  const pairsLink = internalLink(addressOfFinding(finding), plural(finding.pairs.length, "pair"));
  return html("article", { class: "card" },
    html("div", { class: "row" }, finding.status && badge(finding.status), html("h2", {}, withCodeSpans(finding.title))),
    findingFacts(finding),
    finding.cause && html("pre", { class: "wrap" }, finding.cause),
    findingLinks(finding, pairsLink));
}

// Returns a finding's kind and owner, and a line for each fact that `StoredFinding.facts` in findings.py gave.
function findingFacts(finding) {
  return [
    html("p", { class: "muted" }, "Owner: ", html("b", {}, finding.owner), ` · ${finding.kind} · ${finding.progress}`),
    finding.facts.map(([label, text]) => labelledLine(label, withCodeSpans(text))),
  ];
}

// Returns a row of links to a finding's files. The draft opens in the panel, and the others as plain files.
function findingLinks(finding, lastLink = null) {
  return html("p", { class: "row" },
    hasDraft(finding) && internalLink({ draft: finding.name }, "Draft"),
    finding.otherFiles.map((path) => fileLink(path, path.split("/").at(-1))),
    lastLink);
}

function findingPanel(finding) {
  const items = finding.pairs.map((pair) => ({ pair, text: pair.cause }));
  const body = [
    html("h2", {}, withCodeSpans(finding.title)),
    findingFacts(finding),
    findingLinks(finding),
    section(plural(items.length, "pair"), pairList(items)),
  ];
  return { toolbar: finding.status && badge(finding.status), body };
}

async function draftPanel(finding) {
  const { source, tree, tracker } = await loadDraft(finding);
  const trackerLink = tracker && html("a", { href: tracker, rel: "noreferrer", target: "_blank" }, "Open the tracker");
  return { toolbar: [copyButton(source), trackerLink], body: html("div", { class: "draft" }, tree.map(draftElement)) };
}

// Builds one node of the tree from drafts.py, which is either text or a list of a tag and its children.
function draftElement(node) {
  if (typeof node === "string") return node;
  const [tag, ...children] = node;
  // The tabindex lets the keyboard scroll a block of code.
  return html(tag, tag === "pre" ? { tabindex: 0 } : {}, children.map(draftElement));
}
