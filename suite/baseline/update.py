"""Records results in a baseline folder, keeping what people wrote and what the results do not cover."""

import hashlib
import re
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from suite.baseline.comments import read_comments
from suite.baseline.expect import Kind, assess
from suite.baseline.files import Baseline, BaselineEntry, File, Scope, read_folder, target_name
from suite.baseline.outcome import Outcome
from suite.baseline.render import render
from suite.baseline.review import input_settings, manifests_for, stale_ids, version_changes
from suite.core.errors import UsageError
from suite.core.files import write_whole
from suite.flows.causes import normalise
from suite.records.result import Result, Status
from suite.records.runs import Manifest

_NEW_FILE = (
    "# Written by `lowercheck baseline`. An update keeps comments, notes, links and flaky marks.\nformat = 1"
)


def update(
    folder: Path, results: Sequence[Result], manifests: Sequence[Manifest], prune: bool = False
) -> list[str]:
    """Takes one result a key. Returns what was done, as lines for a terminal."""
    files = read_folder(folder)
    by_scope = defaultdict(list)
    for result in results:
        by_scope[Scope.of(result)].append(result)

    # Nothing is written until every file has been worked out, so that a refusal leaves the folder as it was.
    texts, lines = {}, []
    for scope, group in sorted(by_scope.items()):
        old = files.get(scope) or File(_free_path(folder, scope), scope)
        texts[old.path], said = _updated(old, group, manifests_for(scope, manifests), prune)
        lines += said
    try:
        folder.mkdir(parents=True, exist_ok=True)
        for path, text in texts.items():
            write_whole(path, text)
    except OSError as error:
        raise UsageError(
            f"cannot write the baseline ({error}). Give --out a folder you can write to."
        ) from None
    return lines


def _updated(
    old: File, results: Sequence[Result], manifests: Sequence[Manifest], prune: bool
) -> tuple[str, list[str]]:
    comments = read_comments(old.path.read_text(encoding="utf-8-sig") if old.path.exists() else _NEW_FILE)
    toolchain = _toolchain(old, manifests)
    baseline = Baseline(old.path.parent, {old.scope: old})
    compile_only = any(manifest.settings.compile_only for manifest in manifests)
    entries = dict(old.entries)
    counts: Counter[str] = Counter()
    for result in results:
        before = entries.get(result.id)
        if before and not before.is_for(result) and Path(before.target).is_file():
            raise UsageError(
                f"{old.path} has {result.id} for {before.target}, and {result.target} is another model. "
                "Rename one of them, or give another --out."
            )
        entries[result.id] = after = _entry(result, baseline, compile_only)
        counts["added" if before is None else "unchanged" if after == before else "changed"] += 1

    remarks = []
    stale, commented = stale_ids(old, manifests), comments.owners
    for name in stale if prune else ():
        if entries[name].notes or entries[name].flaky or name in commented:
            remarks.append(f"  {name} is stale, and kept for what was written on it. Delete it by hand.")
        else:
            del entries[name]
            counts["pruned"] += 1
    if stale and not prune:
        remarks.append(f"  {len(stale)} stale: no longer a case. --prune removes them.")
    if left := len(entries) - len(results):
        counts["left alone"] = left
        if changes := version_changes(old.toolchain, toolchain):
            remarks.append(f"  warning: those left alone are from another toolchain: {', '.join(changes)}.")

    settings = dict(old.settings)
    for manifest in manifests:
        all_samples = settings.get("all_samples") or manifest.settings.all_samples
        settings = input_settings(manifest) | ({"all_samples": True} if all_samples else {})
    new = replace(old, toolchain=toolchain, settings=settings, entries=entries)
    tally = ", ".join(f"{count} {what}" for what, count in sorted(counts.items()))
    return render(new, comments), [f"{old.path}: {tally}", *remarks]


def _entry(result: Result, baseline: Baseline, compile_only: bool) -> BaselineEntry:
    now, target = Outcome.of(result), target_name(result.target)
    entry = baseline.entry(result) or BaselineEntry(target, now)
    kind = assess(result, baseline).kind
    # A lucky pass, or a pair that was not run, says nothing about the recorded failure.
    keep = kind is Kind.FLAKY or (compile_only and now.status is Status.COMPILED and kind is Kind.NOT_RUN)
    outcome = entry.outcome if keep else now
    if kind is Kind.KNOWN and now.wrong_outputs and not entry.outcome.worse_than(now):
        # Within the margin the recorded levels stay, so that they neither churn nor creep down.
        outcome = replace(now, wrong_outputs=entry.outcome.wrong_outputs or now.wrong_outputs)
    others = {attempt.status for attempt in result.attempts} - {result.status}
    also = {*entry.also, *(status for status in others if status.fails and status is not outcome.status)}
    # Which of the simulator's threads faults first can differ between attempts, and with it the signature.
    crashes = {
        (each.stage, normalise(each.message)) for each in result.attempts if each.status is Status.CRASH
    }
    wavers = bool(others) or len(crashes) > 1
    flaky = bool(also) or ((entry.flaky or wavers) and outcome.status is not Status.PASS)
    return BaselineEntry(
        target, outcome, flaky, tuple(sorted(also)), entry.notes, result.fingerprint * result.from_own_file
    )


def _toolchain(file: File, manifests: Sequence[Manifest]) -> Mapping[str, str]:
    for other in manifests[1:]:
        if changes := version_changes(manifests[0].toolchain, other.toolchain):
            raise UsageError(
                f"the runs of {file.scope} are from different toolchains: {', '.join(changes)}. "
                "Give the runs of one."
            )
    return manifests[0].toolchain if manifests else file.toolchain


def _free_path(folder: Path, scope: Scope) -> Path:
    words = [scope.soc, scope.flow]
    if scope.seed:
        words.append(f"seed{scope.seed}")
    if scope.flow_options:
        words.append(hashlib.sha256(repr(scope.flow_options).encode()).hexdigest()[:8])
    path = folder / (re.sub(r"[^\w-]", "_", "-".join(words)) + ".toml")
    if path.exists():
        raise UsageError(f"{path} should be for {scope}, but says otherwise inside. Rename or correct it.")
    return path
