"""Lists the findings, as findings.json and as a README."""

import json
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

from suite.core.files import write_whole
from suite.pair import known
from suite.probes.symptom import framework_of_result
from suite.records import triggers
from suite.records.result import Status
from suite.report.text import clean, plural, span
from suite.triage.common import is_common
from suite.triage.finding import Finding
from suite.triage.group import stored_fault_of
from suite.triage.markup import render
from suite.triage.script_fault import fault_of_run
from suite.triage.stored_scripts import script_digest
from suite.triage.titles import title

_FIRST, _NO_BUG, _UNWORKED = "What real models would hit", "Explained by the precision", "Not worked on"
_MOST_TRIGGER_OPS = 4


def write_index(findings: Sequence[Finding], folder: Path, environment: Mapping[str, Any]) -> None:
    write_whole(folder / "findings.json", json.dumps(list(map(entry, findings)), indent=2) + "\n")
    text = _readme(findings, environment, summary(findings), lambda each: f"{each.folder}/issue.md")
    write_whole(folder / "README.md", text)


def exported_readme(
    verified: Sequence[Finding], carried: Sequence[Mapping[str, Any]], environment: Mapping[str, Any]
) -> str:
    """Write the README of an export. `carried` are the entries of an earlier one whose drafts stay."""
    pairs = plural(len({key for finding in verified for key in _keys(finding)}), "failing pair")
    text = f"{plural(len(verified), 'verified finding')}, from {pairs}. Each draft holds its script."
    return _readme(verified, environment, text, lambda finding: f"{finding.folder}.md", carried)


def summary(findings: Sequence[Finding]) -> str:
    pairs = plural(len({key for finding in findings for key in _keys(finding)}), "failing pair")
    verified = sum(finding.verified for finding in findings)
    old = sum(bool(finding.known_as) for finding in findings)
    outcome = f"{old} known already, " * bool(old) + f"{verified} with a verified script"
    return f"{plural(len(findings), 'finding')} from {pairs}; {outcome}."


def state(finding: Finding) -> str:
    if finding.attempts:
        verb = "crashed" if finding.status is Status.CRASH else "failed"
        rate = f"{verb} {finding.reproduced} of {finding.attempts}"
        return f"verified, {rate}" if finding.verified else f"not verified, {rate}: {finding.note}"
    return f"{'listed' if finding.known_as or not finding.is_bug else 'unconfirmed'}: {finding.note}"


def _keys(finding: Finding) -> set[object]:
    return {member.failure.result.key for member in finding.members}


def _flows(finding: Finding) -> list[str]:
    return sorted({member.failure.result.flow for member in finding.members})


def _recognised_by(finding: Finding) -> list[triggers.Trigger]:
    """List the triggers by which a user's model is suspected of this fault."""
    exact = [trigger for member in finding.members for trigger in (member.trigger, member.lowered_trigger)]
    loose = [_loosened(trigger) for trigger in exact if _is_short(trigger)]
    return [json.loads(text) for text in dict.fromkeys(map(json.dumps, loose))]


def _is_short(trigger: triggers.Trigger) -> bool:
    return 0 < len(triggers.ops_in(trigger)) <= _MOST_TRIGGER_OPS


def _loosened(trigger: triggers.Trigger) -> triggers.Trigger:
    """Drop the incidental facts. Most models hold a common op, so one of those keeps all of its facts."""
    return triggers.trigger_from(
        (op, facts if is_common(op) and not _has_mode(facts) else triggers.essential(facts))
        for op, facts in triggers.uses_in(trigger)
    )


def _has_mode(facts: Sequence[str]) -> bool:
    """A word that chooses an algorithm, or an unusual input, sets a use apart by itself."""
    said = [each.partition(": ") for each in triggers.essential(facts)]
    return any(
        name != "dtype" and fact not in ("None", "False", "a number", "int64") for name, _, fact in said
    )


def _faults(finding: Finding) -> list[dict[str, Any]]:
    """List the distinct faults of its failures, by which a later run knows them again."""
    stored = [stored_fault_of(member).stored() for member in finding.members]
    return list({json.dumps(fault): fault for fault in stored}.values())


def _verified_script(finding: Finding) -> dict[str, Any] | None:
    """Say how its script failed, so that a recheck can tell that failure from another."""
    if not (finding.verified and finding.ran):
        return None
    framework = framework_of_result(finding.seen.result)
    fault = fault_of_run(finding.ran, framework, corrupts_heap=finding.lead.corrupts_heap)
    return {"digest": script_digest(finding.script), "fault": fault.stored()} if fault else None


def entry(finding: Finding) -> dict[str, Any]:
    """Return a finding as findings.json holds it."""
    return {
        "signature": clean(finding.signature),
        "title": title(finding),
        "status": finding.status,
        "cause": clean(finding.seen.result.message),
        "owner": finding.owner.name,
        "owner_reason": finding.owner.reason,
        "root": finding.root.text,
        "workaround": finding.workaround,
        "fix": finding.fix,
        "versions": finding.versions,
        "ids": finding.ids,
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
        "is_bug": finding.is_bug,
        "known_as": finding.known_as,
        "culprits": [
            {
                "id": each.failure.result.id,
                "flow": each.failure.flow,
                "status": each.failure.symptom.status,
                "trigger": each.trigger,
            }
            for each in finding.members
            if _is_short(each.trigger)
        ],
        "recognised_by": _recognised_by(finding),
        "marks": sorted({clean(known.mark(member.failure.result)) for member in finding.members}),
        "faults": _faults(finding),
        "script": _verified_script(finding),
    }


def _readme(
    findings: Sequence[Finding],
    environment: Mapping[str, Any],
    text: str,
    link: Callable[[Finding], str],
    carried: Sequence[Mapping[str, Any]] = (),
) -> str:
    """A finding that real models would hit is listed first, and again under its owner."""
    bugs = [each for each in findings if each.is_bug and (each.evidence or each.status is Status.CRASH)]
    owners = Counter(each.owner.name for each in bugs)
    likely = sorted((each for each in bugs if each.likelihood < 2), key=lambda each: each.likelihood)
    sections = {_FIRST: likely * (len(owners) > 1 or len(likely) < len(bugs))}
    for owner, _ in owners.most_common():
        own = [each for each in bugs if each.owner.name == owner]
        sections[f"Owner: {owner}"] = sorted(own, key=lambda each: (not each.root.text, each.root.text))
    sections[_NO_BUG] = [each for each in findings if not each.is_bug]
    sections[_UNWORKED] = [each for each in findings if each.is_bug and each not in bugs]

    def row(finding: Finding, heading: str) -> list[str]:
        said, _, note = state(finding).partition(": ")
        return [
            title(finding) + (f" ([draft]({link(finding)}))" if finding.drafted else ""),
            f"{finding.owner.name}: {finding.root.text}".rstrip(": ")
            if heading == _FIRST
            else finding.root.text,
            ", ".join(map(span, _flows(finding))),
            str(len(_keys(finding))),
            f"{said}: {span(note, 200)}" if note else said,
        ]

    packages = [f"{name} {each}" for name, each in environment["packages"].items() if name != "lowercheck"]
    return render(
        "index.md.jinja",
        summary=text,
        carried=carried,
        versions=[*packages, f"QAIRT {environment['qairt']}"],
        owners=[
            [
                name,
                count,
                *(
                    sum(map(bool, each))
                    for each in zip(
                        *[(e.root.text, e.workaround) for e in sections[f"Owner: {name}"]], strict=True
                    )
                ),
            ]
            for name, count in owners.most_common()
        ],
        sections=[
            (heading, [row(each, heading) for each in group]) for heading, group in sections.items() if group
        ],
    )
