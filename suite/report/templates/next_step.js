// Builds the part of a pair's panel that leads on from a failure: to its finding, or to the command that would make one.

const RELATED_FINDINGS_SHOWN = 3;

function findingSection(pair, detail) {
  if (pair.findings.length > 0) return section("Finding", pair.findings.map(linkedFinding));
  if (detail.explainCommand) {
    const reason = html("p", {}, "A missed requirement is no fault of the toolchain. This finds the layers behind it:");
    return section("Find the cause", [reason, commandWithCopyButton(detail.explainCommand)]);
  }
  if (!detail.triageOptions) return null;
  return section("Finding", [
    html("p", {}, "This failure has not been triaged."),
    relatedFindings(pair).map(({ finding, otherPair }) => [
      html("p", {}, `The same case has a finding on ${columnName(otherPair.column)}, which may be the same fault:`),
      linkedFinding(finding),
    ]),
    triageInstructions(detail),
  ]);
}

function linkedFinding(finding) {
  return html("div", { class: "card" },
    html("p", {}, internalLink(addressOfFinding(finding), withCodeSpans(finding.title))),
    findingFacts(finding),
    findingLinks(finding));
}

// Returns the findings of a pair's case: first those of its flow on another SoC, then those of a like failure in another flow.
function relatedFindings(pair) {
  const failures = pairs.filter((other) => other.caseName === pair.caseName && isFailure(other.status));
  const inSameFlow = failures.filter((other) => other.id === pair.id);
  const inOtherFlows = failures.filter((other) => other.id !== pair.id && other.status === pair.status);
  const related = [...inSameFlow, ...inOtherFlows].flatMap((otherPair) =>
    otherPair.findings.map((finding) => ({ finding, otherPair })));
  const byFinding = Map.groupBy(related, ({ finding }) => finding);
  return [...byFinding.values()].map(([first]) => first).slice(0, RELATED_FINDINGS_SHOWN);
}

function triageInstructions(detail) {
  const folder = folderOfPage();
  const remarks = [
    !folder && "`RUN` is the folder that holds this page.",
    findings.length > 0 && "This replaces the folder's own list of findings. Leave out `--filter` to take every failure.",
  ];
  return [
    html("p", {}, "This reduces the failure, and drafts an issue:"),
    commandWithCopyButton(`lowercheck triage ${folder ? shellWord(folder) : "RUN"} ${detail.triageOptions}`),
    html("p", { class: "muted" }, withCodeSpans(joinPresent(remarks, " "))),
  ];
}

// Returns the folder that the page was opened from, or null if a server gave it. The file itself holds no local path.
function folderOfPage() {
  if (location.protocol !== "file:" || location.host) return null;
  try {
    return decodeURIComponent(location.pathname.slice(0, location.pathname.lastIndexOf("/"))) || "/";
  } catch {
    // The folder's name is not UTF-8.
    return null;
  }
}

const shellWord = (word) => (/^[\w@%+=:,./-]+$/.test(word) ? word : `'${word.replaceAll("'", `'"'"'`)}'`);
