"""Lists the findings: as findings.json, as a README, and as a folder of drafts to check in."""

import json
import shutil
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

from suite.core.files import write_whole
from suite.records.result import Status
from suite.report.text import clean, plural, span
from suite.triage.finding import Finding
from suite.triage.markup import render
from suite.triage.titles import title

_SECTIONS = {
    Status.CRASH: "Crashes",
    Status.MISMATCH: "Silent wrong answers",
    Status.ERROR: "Errors",
    Status.TIMEOUT: "Timeouts",
    Status.OOM: "Out of memory",
    Status.INVALID: "Invalid cases",
}


def write_index(findings: Sequence[Finding], folder: Path, environment: Mapping[str, Any]) -> None:
    write_whole(folder / "findings.json", json.dumps(list(map(_entry, findings)), indent=2) + "\n")
    text = _readme(findings, environment, summary(findings), lambda each: f"{each.folder}/issue.md")
    write_whole(folder / "README.md", text)


def export(findings: Sequence[Finding], source: Path, folder: Path, environment: Mapping[str, Any]) -> int:
    """Each verified draft as one file, which holds its script. Returns how many."""
    verified = [finding for finding in findings if finding.verified]
    for finding in verified:
        draft = source / finding.folder / "issue.md"
        shutil.copy(draft, folder / f"{finding.folder}.md")
        side_files = finding.reduced.side_files if finding.reduced else ()
        if side_files or finding.script not in draft.read_text(encoding="utf-8"):
            (folder / finding.folder).mkdir(exist_ok=True)
            for name in ("repro.py", *side_files):
                shutil.copy(draft.with_name(name), folder / finding.folder)
    pairs = plural(sum(len(finding.members) for finding in verified), "failing pair")
    text = f"{plural(len(verified), 'verified finding')}, from {pairs}. Each draft holds its script."
    write_whole(folder / "README.md", _readme(verified, environment, text, lambda each: f"{each.folder}.md"))
    return len(verified)


def summary(findings: Sequence[Finding]) -> str:
    pairs = plural(sum(len(finding.members) for finding in findings), "failing pair")
    verified = sum(finding.verified for finding in findings)
    return f"{plural(len(findings), 'finding')} from {pairs}; {verified} with a verified script."


def state(finding: Finding) -> str:
    if finding.attempts:
        verb = "crashed" if finding.status is Status.CRASH else "failed"
        rate = f"{verb} {finding.reproduced} of {finding.attempts}"
        return f"verified, {rate}" if finding.verified else f"not verified, {rate}: {finding.note}"
    return f"unconfirmed: {finding.note}"


def _flows(finding: Finding) -> list[str]:
    return sorted({member.failure.result.flow for member in finding.members})


def _entry(finding: Finding) -> dict[str, Any]:
    return {
        "signature": clean(finding.signature),
        "title": title(finding),
        "status": finding.status,
        "cause": clean(finding.seen.result.message),
        "owner": finding.owner.name,
        "owner_reason": finding.owner.reason,
        "ids": sorted({member.failure.result.id for member in finding.members}),
        "flows": _flows(finding),
        "precisions": sorted({member.failure.result.precision for member in finding.members}),
        "dir": finding.folder if finding.drafted else "",
        "reproduced": finding.reproduced,
        "attempts": finding.attempts,
        "nodes_before": finding.nodes_before,
        "nodes_after": finding.nodes_after,
        "layers": [{"op": e.op, "module": e.module, "source": clean(e.line)} for e in finding.steps[:20]],
        "verified": finding.verified,
        "note": clean(finding.note),
    }


def _readme(
    findings: Sequence[Finding], environment: Mapping[str, Any], text: str, link: Callable[[Finding], str]
) -> str:
    sections: dict[str, list[list[str]]] = {}
    for finding in findings:
        before, after = finding.nodes_before, finding.nodes_after
        said, _, note = state(finding).partition(": ")
        row = [
            title(finding) + (f" ([draft]({link(finding)}))" if finding.drafted else ""),
            finding.owner.name,
            ", ".join(map(span, _flows(finding))),
            str(len(finding.members)),
            f"{after} of {before}" if after < before else str(before or ""),
            f"{said}: {span(note, 200)}" if note else said,
        ]
        heading = "Near the bound" if finding.lead.marginal else _SECTIONS[finding.status]
        sections.setdefault(heading, []).append(row)
    packages = [f"{name} {each}" for name, each in environment["packages"].items() if name != "lowercheck"]
    versions = [*packages, f"QAIRT {environment['qairt']}"]
    return render("index.md.jinja", summary=text, versions=versions, sections=sections.items())
