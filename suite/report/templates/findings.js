// Shows triage's findings: their view, and the side panels of a finding and of its draft.

function findingsView() {
  const countsByOwner = countBy(findings, (finding) => finding.owner);
  const ownerChips = [...countsByOwner].map(([owner, count]) => chip({ key: "owner", value: owner, count }));
  const listArea = html("div");

  function applyFilters() {
    const terms = searchTerms();
    const allowsOwner = chipFilter("owner");
    const listed = findings.filter(
      (finding) => allowsOwner(finding.owner) && terms.every((term) => findingSearchText(finding).includes(term)),
    );
    const cards = html("div");
    const footer = listed.length > 0 ? fillByPages(cards, listed, findingCard) : explanation("Nothing matches.");
    listArea.replaceChildren(cards, footer);
  }

  const controls = html("div", { class: "controls" }, searchBox("Search findings"), ownerChips);
  return { content: [controls, listArea], applyFilters };
}

function findingSearchText(finding) {
  const pairWords = finding.pairs.map((pair) => `${pair.id} ${pair.setup}`);
  return [finding.title, finding.status, finding.owner, finding.root, finding.cause, ...pairWords].join(" ").toLowerCase();
}

function findingCard(finding) {
  const pairsLink = internalLink(addressOfFinding(finding), plural(finding.pairs.length, "pair"));
  return html("article", { class: "card" },
    html("div", { class: "row" }, finding.status && badge(finding.status), html("h2", {}, withCodeSpans(finding.title))),
    findingFacts(finding),
    finding.cause && html("pre", { class: "wrap" }, finding.cause),
    findingLinks(finding, pairsLink));
}

// Returns a finding's owner and evidence, and a line for each further fact that triage established.
function findingFacts(finding) {
  return [
    html("p", { class: "muted" }, "Owner: ", html("b", {}, finding.owner), ` · ${finding.evidence}`),
    finding.root && labelledLine("Root", withCodeSpans(finding.root)),
    finding.workaround && labelledLine("Workaround", withCodeSpans(finding.workaround)),
    finding.versions && labelledLine("Versions", withCodeSpans(finding.versions)),
  ];
}

// Returns a row of links to a finding's files. The draft opens in the panel, and the others as plain files.
function findingLinks(finding, lastLink = null) {
  const otherFiles = finding.files.filter((path) => !path.endsWith("/issue.md"));
  return html("p", { class: "row" },
    hasDraft(finding) && internalLink({ draft: finding.index }, "Draft"),
    otherFiles.map((path) => fileLink(path, path.split("/").at(-1))),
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
