"""Lists the findings, as findings.json and as a README."""

import json
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

from suite.core.files import write_whole
from suite.records.findings import FINDINGS_FILE, FindingRecord
from suite.records.result import Status
from suite.report.text import plural, span
from suite.triage.finding import Finding, Likelihood
from suite.triage.markup import render
from suite.triage.record import record_of
from suite.triage.titles import title

README_FILE = "README.md"

# A heading of the README, and the cells of each row under it.
_Section = tuple[str, list[list[str]]]


def write_index(
    findings: Sequence[Finding],
    folder: Path,
    environment: Mapping[str, Any],
    slow: Sequence[FindingRecord] = (),
) -> None:
    """Write findings.json and README.md into a run's triage folder. `slow` are the findings of slowness."""
    rows = [record.stored() for record in (*map(record_of, findings), *slow)]
    write_whole(folder / FINDINGS_FILE, json.dumps(rows, indent=2) + "\n")
    text = _readme(findings, slow, environment, summary(findings), lambda name: f"{name}/issue.md")
    write_whole(folder / README_FILE, text)


def exported_readme(
    verified: Sequence[Finding],
    slow: Sequence[FindingRecord],
    carried: Sequence[FindingRecord],
    environment: Mapping[str, Any],
) -> str:
    """Return the README of an export. `carried` are the findings of an earlier export whose drafts stay."""
    pairs = plural(_count_pairs(verified), "failing pair")
    opening = f"{plural(len(verified), 'verified finding')}, from {pairs}. Each draft holds its script."
    if slow:
        opening += (
            f" There {'is' if len(slow) == 1 else 'are'} also {plural(len(slow), 'finding')} of slowness."
        )
    return _readme(verified, slow, environment, opening, lambda name: f"{name}.md", carried)


def summary(findings: Sequence[Finding]) -> str:
    """Say in one line how many findings there are, and how many of them are known or verified."""
    verified = [finding for finding in findings if finding.verified]
    known = [finding for finding in findings if finding.known_as]
    outcome = f"{len(verified)} with a verified script"
    if known:
        outcome = f"{len(known)} known already, {outcome}"
    pairs = plural(_count_pairs(findings), "failing pair")
    return f"{plural(len(findings), 'finding')} from {pairs}; {outcome}."


def state(finding: Finding) -> str:
    """Say how far the work on a finding got, and why it got no further."""
    return _progress(finding) if finding.verified else f"{_progress(finding)}: {finding.note}"


def _progress(finding: Finding) -> str:
    """Say how far the work on a finding got."""
    if not finding.attempts:
        return "listed" if finding.known_as or not finding.is_bug else "unconfirmed"
    verb = "crashed" if finding.status is Status.CRASH else "failed"
    verification = "verified" if finding.verified else "not verified"
    return f"{verification}, {verb} {finding.reproduced} of {finding.attempts}"


def _count_pairs(findings: Sequence[Finding]) -> int:
    """Count the failing pairs. A pair with two faults is in two findings, and counts once."""
    return len({result.key for finding in findings for result in finding.results})


def _readme(
    findings: Sequence[Finding],
    slow: Sequence[FindingRecord],
    environment: Mapping[str, Any],
    opening: str,
    link_to: Callable[[str], str],
    carried: Sequence[FindingRecord] = (),
) -> str:
    """Return a README that lists the findings. `link_to` gives the path of a draft from its name."""
    packages = [
        f"{name} {version}" for name, version in environment["packages"].items() if name != "lowercheck"
    ]
    owners = [
        {
            "name": owner,
            "findings": len(bugs),
            "with_root": len([finding for finding in bugs if finding.root]),
            "with_workaround": len([finding for finding in bugs if finding.workaround.text]),
        }
        for owner, bugs in _bugs_by_owner(findings).items()
    ]
    sections = [
        *_sections(findings, link_to),
        ("Slower than it should be", [_slow_row(record, link_to) for record in slow]),
    ]
    return render(
        "index.md.jinja",
        summary=opening,
        carried=carried,
        versions=[*packages, f"QAIRT {environment['qairt']}"],
        owners=owners,
        sections=[(heading, rows) for heading, rows in sections if rows],
    )


def _is_attributed_bug(finding: Finding) -> bool:
    """Tell whether a finding is a bug whose owner was looked for. A crash's stack is enough for that."""
    return finding.is_bug and (finding.evidence is not None or finding.status is Status.CRASH)


def _bugs_by_owner(findings: Sequence[Finding]) -> dict[str, list[Finding]]:
    """Part the bugs by their owner, starting with the owner who has most. Like roots stand together."""
    bugs = [finding for finding in findings if _is_attributed_bug(finding)]
    owners = Counter(finding.owner.name for finding in bugs)
    bugs.sort(key=lambda finding: (finding.root is None, finding.root_text))
    return {owner: [bug for bug in bugs if bug.owner.name == owner] for owner, _ in owners.most_common()}


def _sections(findings: Sequence[Finding], link_to: Callable[[str], str]) -> list[_Section]:
    """List the README's tables. A bug that real models would hit comes first, and again under its owner."""
    bugs = [finding for finding in findings if _is_attributed_bug(finding)]
    by_owner = _bugs_by_owner(findings)
    likely = [finding for finding in bugs if finding.likelihood is not Likelihood.RARE]
    likely.sort(key=lambda finding: finding.likelihood)
    if len(by_owner) == 1 and len(likely) == len(bugs):
        # The first table would only repeat the one owner's table.
        likely = []

    tables = {f"Owner: {owner}": owned for owner, owned in by_owner.items()}
    tables["Explained by the precision"] = [finding for finding in findings if not finding.is_bug]
    tables["Not worked on"] = [finding for finding in findings if finding.is_bug and finding not in bugs]
    likely_rows = [_row(finding, link_to, shows_owner=True) for finding in likely]
    sections = [("What real models would hit", likely_rows)]
    for heading, listed in tables.items():
        sections.append((heading, [_row(finding, link_to, shows_owner=False) for finding in listed]))
    return sections


def _slow_row(record: FindingRecord, link_to: Callable[[str], str]) -> list[str]:
    """Return the same cells as `_row`, for a finding of slowness."""
    link = f" ([draft]({link_to(record.dir)}))" if record.dir else ""
    flows = ", ".join(span(flow) for flow in record.flows)
    progress = "verified" if record.verified else span(record.note, 200)
    return [record.title + link, record.owner, flows, str(len(record.ids)), progress]


def _row(finding: Finding, link_to: Callable[[str], str], *, shows_owner: bool) -> list[str]:
    """Return a finding's cells: its title, its root, its flows, its count of pairs and its state."""
    link = f" ([draft]({link_to(finding.folder)}))" if finding.drafted else ""
    root = finding.root_text
    if shows_owner:
        root = f"{finding.owner.name}: {root}" if root else finding.owner.name
    progress = _progress(finding)
    if finding.note and not finding.verified:
        progress += f": {span(finding.note, 200)}"
    flows = ", ".join(span(flow) for flow in finding.flows)
    return [title(finding) + link, root, flows, str(_count_pairs([finding])), progress]
