"""Lists the findings: as findings.json, as a README, and as a checklist of each tracker's missing features.

The README and the checklists are made from records alone, so stored findings can be listed again.
"""

import json
import re
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

from suite.core.files import write_whole
from suite.records.findings import FINDINGS_FILE, MISSING_FEATURE, SLOW, FindingRecord
from suite.records.result import Status
from suite.report.advice import some_of
from suite.report.text import plural, span
from suite.triage.finding import Finding
from suite.triage.markup import render
from suite.triage.owners import UNKNOWN
from suite.triage.record import record_of

README_FILE = "README.md"
CHECKLIST_PREFIX = "missing-features"

_FILED_FIRST = 10
_MODELS_NAMED = 3
# An error stops the lowering and says so. A wrong answer or a crash counts as this many errors.
_HARM_OF_WORSE = 3

# Gives the path of a draft from its finding's name.
_LinkMaker = Callable[[str], str]
# A heading of the README, and the findings under it.
_Section = tuple[str, Sequence[FindingRecord]]


def write_index(
    findings: Sequence[Finding],
    folder: Path,
    environment: Mapping[str, Any],
    slow: Sequence[FindingRecord] = (),
) -> None:
    """Write the index of a run's triage folder. `slow` are the findings of slowness."""
    records = [*map(record_of, findings), *slow]
    write_whole(folder / FINDINGS_FILE, json.dumps([record.stored() for record in records], indent=2) + "\n")
    pages = _pages(records, environment, summary(findings), lambda name: f"{name}/issue.md")
    for name, text in pages.items():
        write_whole(folder / name, text)
    for checklist in folder.glob(f"{CHECKLIST_PREFIX}*.md"):
        if checklist.name not in pages:
            checklist.unlink()


def exported_pages(
    records: Sequence[FindingRecord], carried: Sequence[FindingRecord], environment: Mapping[str, Any]
) -> dict[str, str]:
    """Return an export's README and checklists by name. `carried` are an earlier export's findings."""
    failing = [record for record in records if record.status != SLOW]
    bugs = [record for record in failing if record.kind != MISSING_FEATURE]
    opening = (
        f"{plural(len(bugs), 'bug')} and {plural(len(failing) - len(bugs), 'missing feature')}, "
        f"from {plural(_count_pairs(failing), 'failing pair')}. Each draft holds its script."
    )
    if slow_count := len(records) - len(failing):
        opening += (
            f" There {'is' if slow_count == 1 else 'are'} also {plural(slow_count, 'finding')} of slowness."
        )
    return _pages(records, environment, opening, lambda name: f"{name}.md", carried)


def summary(findings: Sequence[Finding]) -> str:
    """Say in one line how many findings there are, and how many of them are known or verified."""
    verified = [finding for finding in findings if finding.verified]
    known = [finding for finding in findings if finding.known_as]
    outcome = f"{len(verified)} with a verified script"
    if known:
        outcome = f"{len(known)} known already, {outcome}"
    # A pair with two faults is in two findings, and counts once.
    pairs = {result.key for finding in findings for result in finding.results}
    return f"{plural(len(findings), 'finding')} from {plural(len(pairs), 'failing pair')}; {outcome}."


def state(finding: Finding) -> str:
    """Say how far the work on a finding got, and why it got no further."""
    progress = _progress(record_of(finding))
    return progress if finding.verified else f"{progress}: {finding.note}"


def file_first(records: Iterable[FindingRecord]) -> list[FindingRecord]:
    """Sort findings by the real models that they fail, and then by their failing pairs and their harm."""

    def urgency(record: FindingRecord) -> tuple[int, int, bool]:
        harm = 1 if record.status == Status.ERROR else _HARM_OF_WORSE
        return len(record.real_models), harm * len(record.ids), record.has_proven_root

    return sorted(records, key=urgency, reverse=True)


def _progress(record: FindingRecord) -> str:
    """Say how far the work on a finding got."""
    if record.status == SLOW:
        return "verified" if record.verified else "not verified"
    if not record.attempts:
        return "listed" if record.known_as or not record.is_bug else "unconfirmed"
    verb = "crashed" if record.status == Status.CRASH else "failed"
    verification = "verified" if record.verified else "not verified"
    return f"{verification}, {verb} {record.reproduced} of {record.attempts}"


def _count_pairs(records: Sequence[FindingRecord]) -> int:
    return len({pair for record in records for pair in record.ids})


def _pages(
    records: Sequence[FindingRecord],
    environment: Mapping[str, Any],
    opening: str,
    link_to: _LinkMaker,
    carried: Sequence[FindingRecord] = (),
) -> dict[str, str]:
    """Return the README and the checklists, by their files' names."""
    packages = environment["packages"].items()
    versions = [f"{name} {version}" for name, version in packages if name != "lowercheck"]
    missing = _by_tracker(record for record in (*records, *carried) if _is_checklist_item(record))
    pages = {
        _checklist_name(tracker): render(
            "checklist.md.jinja",
            tracker=tracker,
            versions=versions,
            rows=[(record, link_to(record.dir) if record.dir else "") for record in items],
        )
        for tracker, items in missing.items()
    }
    others = [record for record in records if not _is_checklist_item(record)]
    bugs = [record for record in others if _is_attributed_bug(record)]
    by_owner = _by_owner(bugs)
    totals = {**by_owner, "**all**": bugs} if len(by_owner) > 1 else by_owner
    pages[README_FILE] = render(
        "index.md.jinja",
        summary=opening,
        carried=[record for record in carried if not _is_checklist_item(record)],
        versions=[*versions, f"QAIRT {environment['qairt']}"],
        owners=[[owner, *_counts(owned)] for owner, owned in totals.items()],
        not_varied=sum(bool(record.dir) and not record.was_varied for record in bugs),
        sections=[
            (heading, [_row(record, link_to) for record in listed])
            for heading, listed in _sections(others, by_owner)
            if listed
        ],
        checklists=[(_checklist_name(tracker), tracker, len(items)) for tracker, items in missing.items()],
    )
    return pages


def _is_checklist_item(record: FindingRecord) -> bool:
    return record.kind == MISSING_FEATURE and not record.known_as


def _checklist_name(tracker: str) -> str:
    return "-".join([CHECKLIST_PREFIX, *re.findall(r"\w+", tracker)]) + ".md"


def _is_attributed_bug(record: FindingRecord) -> bool:
    """Tell whether a finding is a bug whose owner was looked for. A crash's stack is enough for that."""
    was_examined = record.was_varied or record.attempts > 0 or record.owner != UNKNOWN
    return record.is_bug and record.status != SLOW and (was_examined or record.status == Status.CRASH)


def _by_tracker(records: Iterable[FindingRecord]) -> dict[str, list[FindingRecord]]:
    """Part the findings by their tracker, starting with the tracker that has most."""
    parts = defaultdict(list)
    for record in records:
        parts[record.tracker].append(record)
    return dict(sorted(parts.items(), key=lambda part: -len(part[1])))


def _by_owner(bugs: Sequence[FindingRecord]) -> dict[str, list[FindingRecord]]:
    """Part the bugs by their owner, starting with the owner who has most. Like roots stand together."""
    owners = Counter(record.owner for record in bugs)
    in_order = sorted(bugs, key=lambda record: (not record.has_proven_root, record.root))
    return {owner: [bug for bug in in_order if bug.owner == owner] for owner, _ in owners.most_common()}


def _counts(bugs: Sequence[FindingRecord]) -> list[int]:
    """Return the figures of one row of the table of owners."""
    return [
        len(bugs),
        sum(record.has_proven_root for record in bugs),
        sum(bool(record.nearest_pass) for record in bugs),
        sum(bool(record.real_models) for record in bugs),
        sum(record.fix.get("kind") == "rewrite" for record in bugs),
    ]


def _sections(
    records: Sequence[FindingRecord], by_owner: Mapping[str, list[FindingRecord]]
) -> list[_Section]:
    """List the README's tables. In a long list, each tracker's most urgent bugs also come first."""
    bugs = [record for record in records if _is_attributed_bug(record)]
    drafted = [record for record in bugs if record.dir and record.tracker]
    sections: list[_Section] = []
    if len(drafted) > _FILED_FIRST:
        for tracker, filed_there in _by_tracker(drafted).items():
            sections.append((f"File first at {span(tracker)}", file_first(filed_there)[:_FILED_FIRST]))
    sections += [(f"Owner: {owner}", owned) for owner, owned in by_owner.items()]
    rest = [record for record in records if not _is_attributed_bug(record) and record.status != SLOW]
    return [
        *sections,
        ("Explained by the precision", [record for record in rest if not record.is_bug]),
        ("Not worked on", [record for record in rest if record.is_bug]),
        ("Slower than it should be", [record for record in records if record.status == SLOW]),
    ]


def _row(record: FindingRecord, link_to: _LinkMaker) -> list[str]:
    """Return a finding's cells: its title, root, flows, count of pairs, real models and state."""
    link = f" ([draft]({link_to(record.dir)}))" if record.dir else ""
    progress = _progress(record)
    if record.note and not record.verified:
        progress += f": {span(record.note, 200)}"
    return [
        record.title + link,
        record.root if record.has_proven_root else "",
        ", ".join(span(flow) for flow in record.flows),
        str(len(record.ids)),
        some_of([span(model) for model in record.real_models], _MODELS_NAMED),
        progress,
    ]
