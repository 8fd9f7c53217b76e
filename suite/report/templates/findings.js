// Triage's findings: their view, and the panels of a finding and of its draft.

function findingsView(whenChosen) {
  const list = h("div");
  const card = (finding) => h("article", { class: "card" },
    h("div", { class: "row" }, finding.status && badge(finding.status), h("h2", {}, inline(finding.title))),
    findingFacts(finding),
    finding.cause && h("pre", { class: "wrap" }, finding.cause),
    findingLinks(finding, link({ ...NO_PANEL, finding: finding.number }, plural(finding.pairs.length, "pair"))));
  whenChosen(() => {
    const [terms, owners] = [searched(), chosen("owner")];
    const text = ({ title, status, owner, root, cause, pairs: indices }) =>
      [title, status, owner, root, cause, ...indices.map((index) => `${pairs[index].id} ${pairs[index].setup}`)].join(" ").toLowerCase();
    const found = data.findings.filter((each) => (!owners.length || owners.includes(each.owner)) && terms.every((term) => text(each).includes(term)));
    const cards = h("div");
    list.replaceChildren(cards, found.length ? paged(cards, found, card) : explain("Nothing matches."));
  });
  const owners = [...tally(data.findings, (each) => each.owner)].map(([owner, total]) => chip("owner", owner, total));
  return [h("div", { class: "controls" }, searchBox("Search findings"), owners), list];
}

const findingFacts = (finding) => [
  h("p", { class: "muted" }, "Owner: ", h("b", {}, finding.owner), ` · ${finding.evidence}`),
  ...[["Root", finding.root], ["Workaround", finding.workaround], ["Versions", finding.versions]].map(
    ([name, text]) => text && h("p", {}, h("span", { class: "muted" }, `${name}: `), inline(text))),
];

const findingLinks = (finding, ...more) => h("p", { class: "row" },
  document.getElementById(`draft-${finding.number}`) && link({ draft: finding.number }, "Draft"),
  finding.files.filter((path) => !path.endsWith("/issue.md")).map((path) => fileLink(path, path.split("/").at(-1))),
  more);

const findingPanel = (finding) => [
  finding.status && badge(finding.status),
  h("h2", {}, inline(finding.title)), findingFacts(finding), findingLinks(finding),
  section(plural(finding.pairs.length, "pair"), pairList(finding.pairs.map((index) => [pairs[index], pairs[index].cause]))),
];

async function draftPanel(finding) {
  const { source, tree, tracker } = await unpack(`draft-${finding.number}`);
  const node = (each) => (typeof each === "string" ? each : h(each[0], { tabindex: each[0] === "pre" && 0 }, each.slice(1).map(node)));
  const file = tracker && h("a", { href: tracker, rel: "noreferrer", target: "_blank" }, "Open the tracker");
  return [[copyButton(source, "Copy"), file], h("div", { class: "draft" }, tree.map(node))];
}
