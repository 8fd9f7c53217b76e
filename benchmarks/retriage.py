"""Triages published findings again, one at a time, and leaves the others as they are.

    python -m benchmarks.retriage [NAME...] [--all] [--limit N] [--cases N]

Each finding is published as soon as it is done, and every probe is cached, so the command can be stopped and
started again. With no name it takes the findings that this release's experiments have not yet been run on.
With --all it then takes every other bug, until each has been through triage's code as that now is.
"""

import argparse
import re
from collections.abc import Mapping, Sequence
from contextlib import closing
from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import TypeVar

from benchmarks.published import FINDINGS, SharedPool, cpu_seconds, say, toolchain_digest
from benchmarks.reviews import (
    correct,
    is_merged_by_review,
    merged_as_reviewed,
    reviews,
    with_reviewed_workaround,
)
from suite.isolation.launcher import Launcher
from suite.planning.discovery import Discovery, preload_for
from suite.probes.cache import short_digest
from suite.probes.failure import Failure
from suite.probes.outcome import ProbeResult
from suite.probes.prober import Prober
from suite.probes.target import Target
from suite.records.codec import decode, plain
from suite.records.findings import MISSING_FEATURE, FindingRecord
from suite.records.result import pair_id
from suite.records.runs import Manifest, Run, Settings
from suite.sources import PACKAGE, CaseRef
from suite.toolchain import HERE
from suite.triage import older_findings
from suite.triage.draft import head
from suite.triage.export import Export
from suite.triage.finding import Finding
from suite.triage.index import file_first
from suite.triage.member import members_of
from suite.triage.merge import merged_records
from suite.triage.pipeline import Triage, TriageLimits, open_pool
from suite.triage.record import record_of
from suite.triage.stored import EarlierFinding, Known

# A draft of a built-in case ends with the command that runs the pair which it shows.
_DRAFTED_PAIR = re.compile(r"--filter '\^(\w+)\$'")

# This file in a finding's folder says why it was kept as it is, and stops it from being tried again unasked.
_KEPT_FILE = "kept.txt"
# This file in a finding's folder holds the `_stamp` that the finding had when it was last taken.
_STAMP_FILE = "stamp.txt"

# A case, and the flow in which it fails.
_Pair = tuple[CaseRef, str]
_Item = TypeVar("_Item")


def main() -> None:
    """Triage the chosen findings again, and print the CPU time that each took."""
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("names", nargs="*", metavar="NAME", help="a finding, such as mismatch-conv-414e23")
    parser.add_argument("--findings", type=Path, default=FINDINGS, help="the folder that triage exported")
    parser.add_argument("--out", type=Path, default=Path("reports/retriage"), help="the folder for the cache")
    parser.add_argument("--limit", type=int, metavar="N", help="stop after this many findings")
    parser.add_argument("--budget", type=float, default=300, help="the seconds for reducing each failure")
    parser.add_argument("--all", action="store_true", help="also take the bugs that were varied already")
    parser.add_argument(
        "--cases", type=int, default=4, metavar="N", help="run the pairs of at most this many cases a finding"
    )
    parser.add_argument(
        "--leads-only", action="store_true", help="run only each draft's own pair, which can split no finding"
    )
    args = parser.parse_args()

    # An earlier call may have been stopped before it did this.
    export = _tidied_export(args.findings, args.out)
    chosen = _chosen(export, args.names) if args.names else _waiting(export, args.out, takes_all=args.all)
    cases = _cases_for(chosen)
    pairs = {}
    for record in chosen:
        own_pairs = _pairs_of(_without_settled_forms(record, args.out), cases, args.findings)
        pairs[record.dir] = own_pairs[:1] if args.leads_only else _of_first_cases(own_pairs, args.cases)
    for name in [name for name, own_pairs in pairs.items() if not own_pairs]:
        print(f"{name}: kept, since no built-in case holds its model")
        del pairs[name]
    names = list(pairs)[: args.limit]
    if not names:
        print("No finding is left to triage.")
        return
    flows = {flow for name in names for _, flow in pairs[name]}
    preload = preload_for([case for name in names for case, _ in pairs[name]])
    with closing(open_pool(args.out, flows, preload, jobs=1)) as pool:
        for name in names:
            cpu_before = cpu_seconds()
            outcome = _renew(name, pairs[name], SharedPool(pool.probers), args)
            print(f"{name}: {outcome} ({cpu_seconds() - cpu_before:.0f} CPU s)", flush=True)
    _tidied_export(args.findings, args.out)


def _tidied_export(findings: Path, out: Path) -> Export:
    """Open the published findings, make the merges that reviews ask for, and renew the drafts' tables."""
    export = Export(findings, out, say)
    _merge_as_reviewed(export, out)
    _renew_heads(export, findings)
    return export


def _merge_as_reviewed(export: Export, out: Path) -> None:
    """Merge the findings that reviews call one fault, once both have been through triage."""
    records = export.records
    taken = [record for record in records if _was_taken(record, out)]
    merged = {record.dir: record for record in merged_as_reviewed(taken)}
    kept = [record for record in records if record not in taken or record.dir in merged]
    export.write_index([merged.get(record.dir, record) for record in kept], HERE.environment())


def _renew_heads(export: Export, folder: Path) -> None:
    """Rewrite the table of each draft that lacks something new, such as a link to upstream."""
    for record in export.records:
        file = folder / f"{record.dir}.md"
        if file.exists() and head(record) not in file.read_text() and not export.is_edited(record.dir):
            export.write_head(record)


def _chosen(export: Export, names: Sequence[str]) -> list[FindingRecord]:
    """Return the findings with these names. The name of a merged finding stands for the one that holds it."""
    holders = {form.dir: record for record in export.records for form in record.forms}
    for name in names:
        if name not in holders:
            raise SystemExit(f"No finding is named {name}. Give a draft's file name without `.md`.")
        if export.is_edited(holders[name].dir):
            raise SystemExit(f"The draft {holders[name].dir}.md was edited. Delete it to have it replaced.")
    return list({holders[name].dir: holders[name] for name in names}.values())


def _waiting(export: Export, out: Path, *, takes_all: bool) -> list[FindingRecord]:
    """Return the bugs that only an earlier release has examined, and with `takes_all` then the others.

    Each of the two parts starts with the most urgent.
    """
    bugs = [record for record in export.records if record.kind != MISSING_FEATURE]
    bugs = file_first(record for record in bugs if not export.is_edited(record.dir))
    if takes_all:
        stale = [record for record in bugs if not _was_taken(record, out)]
        return sorted(stale, key=lambda record: record.was_varied)
    return [record for record in bugs if not (record.was_varied or (out / record.dir / _KEPT_FILE).exists())]


@cache
def _triage_digest() -> str:
    """Return a digest of all that decides what triage finds: the toolchain's versions, and our own code."""
    folders = [PACKAGE / name for name in ("triage", "judge", "rewrites")]
    sources = sorted(
        file for folder in folders for kind in ("*.py", "*.jinja") for file in folder.rglob(kind)
    )
    return short_digest(toolchain_digest(), [file.read_text() for file in sources])


def _stamp(record: FindingRecord) -> str:
    """Return a text that changes with `_triage_digest`, the finding's review, and what is merged into it."""
    return "\n".join(
        [_triage_digest(), repr(reviews().get(record.dir)), *sorted(form.dir for form in record.merged)]
    )


def _was_taken(record: FindingRecord, out: Path) -> bool:
    file = out / record.dir / _STAMP_FILE
    return file.exists() and file.read_text() == _stamp(record)


def _mark_as_taken(record: FindingRecord, out: Path) -> None:
    (out / record.dir).mkdir(exist_ok=True)
    (out / record.dir / _STAMP_FILE).write_text(_stamp(record))


def _without_settled_forms(record: FindingRecord, out: Path) -> FindingRecord:
    """Return a finding without the forms whose pairs need no new run, so that its draft keeps its model.

    Those were taken by themselves with today's code, or merged by a review, which triage would undo.
    """

    def is_settled(form: FindingRecord) -> bool:
        file = out / form.dir / _STAMP_FILE
        return is_merged_by_review(form.dir) or (
            file.exists() and file.read_text().startswith(_triage_digest())
        )

    their_pairs = {pair for form in record.merged if is_settled(form) for pair in form.ids}
    return replace(
        record,
        merged=[form for form in record.merged if not is_settled(form)],
        ids=[pair for pair in record.ids if pair not in their_pairs] or record.ids,
    )


def _cases_for(records: Sequence[FindingRecord]) -> list[CaseRef]:
    """List the cases of each built-in suite that these findings have a pair in."""
    ids = [pair for record in records for pair in record.ids]
    targets = [
        suite for suite in ("opinfo", "onnx") if any(pair.startswith(f"test_{suite}_") for pair in ids)
    ]
    if any(record.real_models for record in records):
        targets.append("models")
    with Launcher() as launcher:
        return Discovery(launcher, Settings()).cases("ops", *targets)


def _pairs_of(record: FindingRecord, cases: Sequence[CaseRef], folder: Path) -> list[_Pair]:
    """List a finding's pairs that can be run here, starting with the one that its draft shows.

    The fuzzer's graphs are not kept, but `ops` has the model to which each of its findings was reduced.
    """
    draft = folder / f"{record.dir}.md"
    drafted = _DRAFTED_PAIR.search(draft.read_text()) if draft.exists() else None
    pairs_by_id = {
        pair_id(case.name, flow, case.dtype): (case, flow) for case in cases for flow in record.flows
    }
    pairs = [pairs_by_id[drafted[1]]] if drafted and drafted[1] in pairs_by_id else []
    for form in record.forms:
        adopted = "found_" + re.sub(r"\W", "_", form.dir.partition("-")[2])
        pairs += [(case, flow) for case in cases if case.name == adopted for flow in form.flows]
    pairs += [pairs_by_id[pair] for pair in record.ids if pair in pairs_by_id]
    return [pair for position, pair in enumerate(pairs) if pair not in pairs[:position]]


def _of_first_cases(pairs: Sequence[_Pair], most_cases: int) -> list[_Pair]:
    """Keep the pairs of the first few cases. The finding keeps its other pairs, without running them."""
    names = list(dict.fromkeys(case.name for case, _ in pairs))[:most_cases]
    return [(case, flow) for case, flow in pairs if case.name in names]


def _first_run(prober: Prober, pair: _Pair) -> tuple[Target, ProbeResult]:
    """Return a pair with its run, which is cached under the fingerprint of its model."""
    target = prober.whole_pairs.identified(Target(*pair, Settings(), private=False))

    def run() -> object:
        outcome = prober.whole_pairs.run(target)
        prober.children.note_if_limited(outcome.result, target.request().seconds)
        return plain(outcome)

    fields = prober.cache.remembered(prober.cache.pair_key("first run", target), run, target)
    return target, decode(ProbeResult, fields)


def _renew(name: str, pairs: Sequence[_Pair], pool: SharedPool, args: argparse.Namespace) -> str:
    """Run a finding's pairs, triage their failures, and publish what replaces it. Return the outcome."""
    folder = args.out / name
    (folder / "triage").mkdir(parents=True, exist_ok=True)
    export = Export(args.findings, folder / "triage", say)
    records = export.records
    earlier = next((record for record in records if record.dir == name), None)
    if earlier is None:
        return "merged into another finding meanwhile"
    runs = [_first_run(pool.probers[0], pair) for pair in pairs]
    failures = [Failure.of(target, run) for target, run in runs if run.result.status.fails]
    results = [run.result for _, run in runs]

    others = [record for record in records if record is not earlier]
    # A pair may have a second fault, which is published already.
    sharing = [EarlierFinding(record) for record in others if set(record.ids) & set(earlier.ids)]
    limits = TriageLimits(args.budget, jobs=1, known=Known(sharing))
    triage = Triage(Run(folder, Manifest(), results), limits, say, pool)
    findings = triage.run([], located=members_of(failures, results))
    verified = [finding for finding in findings if finding.verified]
    heir = _heir(earlier, verified, results[0].id)
    if heir is None:
        reason = "; ".join(finding.note for finding in findings if finding.note) or "no pair fails as it did"
        (folder / _KEPT_FILE).write_text(f"{reason}\n")
        _mark_as_taken(earlier, args.out)
        return f"kept, since {reason}"

    heir.published_as = name
    published = {form.dir for record in others for form in record.forms}
    verified = [finding for finding in verified if finding.folder not in published]
    for finding in verified:
        correct(finding)
    _hand_out_forms(earlier, verified, heir, others)
    renewed = []
    for finding in verified:
        triage.write_draft(finding)
        export.write_draft(finding)
        record = _with_what_was_not_run(finding, earlier, verified) if finding is heir else record_of(finding)
        record = with_reviewed_workaround(record)
        export.write_head(record)
        renewed.append(record)
    taken = {form.dir for record in renewed for form in record.forms}
    updated = [
        replacement
        for record in records
        if record is earlier or record.dir not in taken
        for replacement in (renewed if record is earlier else [record])
    ]
    export.write_index(merged_records(updated), triage.environment)
    for record in renewed:
        _mark_as_taken(record, args.out)
    return "; ".join(f"{record.dir}, with {record.root or 'no root'}" for record in renewed)


def _heir(earlier: FindingRecord, verified: Sequence[Finding], drafted_pair: str) -> Finding | None:
    """Return the new finding that is to keep an earlier one's name, if any fails as that one did."""
    alike = [finding for finding in verified if earlier.status in _statuses_of(finding)]
    return max(
        alike, key=lambda finding: (finding.folder == earlier.dir, drafted_pair in finding.ids), default=None
    )


def _statuses_of(finding: Finding) -> set[str]:
    """Return how a finding's failures show. One fault may give both errors and wrong answers."""
    return {member.failure.symptom.status for member in finding.members}


def _hand_out_forms(
    earlier: FindingRecord, verified: Sequence[Finding], heir: Finding, others: Sequence[FindingRecord]
) -> None:
    """Give each earlier form to the finding that now has its pairs, so that its name still resolves.

    Each name ends up under one finding.
    """
    names = {finding.folder for finding in verified}
    holders = {form.dir: _holder_of(form, verified) or heir for form in earlier.merged}
    # The earlier record of a form has its workaround, and a new one has none, so the earlier one is kept.
    taken = {*names, *holders, *(form.dir for other in others for form in other.forms)}
    for finding in verified:
        new_forms = {form.dir: form for form in finding.merged if form.dir not in taken}
        taken.update(new_forms)
        inherited = [
            form for form in earlier.merged if holders[form.dir] is finding and form.dir not in names
        ]
        finding.merged = [*new_forms.values(), *inherited]
    for finding in verified:
        cause = (finding.owner.name, record_of(finding).shared_cause)
        for other in others:
            has_same_cause = other.shared_cause and (other.owner, other.shared_cause) == cause
            if has_same_cause and not other.has_proven_root:
                finding.merged = [*finding.merged, *other.forms]


def _holder_of(form: FindingRecord, verified: Sequence[Finding]) -> Finding | None:
    """Return the new finding that has a form of this name, or else one that has some of its pairs."""
    by_name = (finding for finding in verified if form.dir in {new.dir for new in finding.merged})
    by_pairs = (finding for finding in verified if set(form.ids) & set(finding.ids))
    return next(by_name, None) or next(by_pairs, None)


def _with_what_was_not_run(
    heir: Finding, earlier: FindingRecord, verified: Sequence[Finding]
) -> FindingRecord:
    """Return the heir's record, with all that the earlier one knew of the pairs which no new finding has."""
    record = record_of(heir)
    record = replace(record, real_models=sorted({*record.real_models, *earlier.real_models}))
    if _is_change_to_the_model(earlier.fix) and not _is_change_to_the_model(record.fix):
        record = replace(record, workaround=earlier.workaround, fix=earlier.fix)
    left_over = set(earlier.ids).difference(*(finding.ids for finding in verified))
    merged_flows = [flow for form in record.merged for flow in form.flows]
    record = replace(record, flows=sorted({*record.flows, *merged_flows}))
    if not left_over:
        return record
    record = replace(
        record,
        ids=sorted({*record.ids, *left_over}),
        flows=sorted({*record.flows, *earlier.flows}),
        precisions=sorted({*record.precisions, *earlier.precisions}),
        culprits=[*(record.culprits or ()), *(old for old in earlier.culprits or () if old.id in left_over)],
    )
    if len(verified) > 1:
        # The earlier faults and triggers include those of the findings that were split off.
        return record
    return replace(
        record,
        faults=_joined(record.faults, earlier.faults or older_findings.faults_of(earlier)),
        recognised_by=_joined(record.recognised_by, earlier.recognised_by),
        symptoms=_joined(record.symptoms, earlier.symptoms),
        marks=_joined(record.marks, earlier.marks),
    )


def _is_change_to_the_model(fix: Mapping[str, str]) -> bool:
    return fix.get("kind") == "rewrite"


def _joined(new: Sequence[_Item], old: Sequence[_Item]) -> list[_Item]:
    return [*new, *(item for item in old if item not in new)]


if __name__ == "__main__":
    main()
