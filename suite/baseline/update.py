"""Records results in a baseline folder, keeping what people wrote and what the results do not cover."""

import hashlib
import re
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from suite.baseline import cycles
from suite.baseline.comments import Comments, read_comments
from suite.baseline.expect import Kind, assess
from suite.baseline.files import Baseline, BaselineEntry, BaselineFile, Scope, read_folder, target_name
from suite.baseline.outcome import Outcome
from suite.baseline.render import render
from suite.baseline.review import input_settings, manifests_for, stale_ids, version_changes
from suite.core.errors import UsageError
from suite.core.files import write_whole
from suite.flows.causes import normalise
from suite.records.hub_names import is_pretrained
from suite.records.result import Result, Status
from suite.records.runs import Manifest

# A new file takes its comments from this text, which puts the heading above `format`.
_NEW_FILE = (
    "# Written by `lowercheck baseline`. An update keeps comments, notes, links and flaky marks.\nformat = 1"
)


def update(
    folder: Path, results: Sequence[Result], manifests: Sequence[Manifest], *, prune: bool = False
) -> list[str]:
    """Record results in a folder, and return what was done as lines for a terminal.

    `results` has at most one result for a key. With `prune`, entries whose cases are gone are removed.
    """
    files = read_folder(folder)
    results_by_scope = defaultdict(list)
    for result in results:
        results_by_scope[Scope.of(result)].append(result)

    # Nothing is written until every file has been worked out, so that a refusal leaves the folder as it was.
    new_texts = {}
    lines = []
    for scope, scope_results in sorted(results_by_scope.items()):
        old_file = files.get(scope) or BaselineFile(_path_for_new_file(folder, scope), scope)
        text, summary = _updated_text(old_file, scope_results, manifests_for(scope, manifests), prune=prune)
        new_texts[old_file.path] = text
        lines += summary
    try:
        folder.mkdir(parents=True, exist_ok=True)
        for path, text in new_texts.items():
            write_whole(path, text)
    except OSError as error:
        raise UsageError(
            f"cannot write the baseline ({error}). Give --out a folder you can write to."
        ) from None
    return lines


def _updated_text(
    old_file: BaselineFile, results: Sequence[Result], manifests: Sequence[Manifest], *, prune: bool
) -> tuple[str, list[str]]:
    """Return the new text of one file, and the lines that tell the user what changed in it."""
    old_text = old_file.path.read_text(encoding="utf-8-sig") if old_file.path.exists() else _NEW_FILE
    comments = read_comments(old_text)
    toolchain = _common_toolchain(old_file, manifests)
    recorded = _entries_for(results, old_file, manifests)
    entries = {**old_file.entries, **recorded}

    notices = []
    stale = stale_ids(old_file, manifests)
    if prune:
        notices += _prune(entries, stale, comments)
    elif stale:
        notices.append(f"  {len(stale)} stale: no longer a case. --prune removes them.")
    has_untouched_entries = bool(entries.keys() - recorded.keys())
    if has_untouched_entries and (changes := version_changes(old_file.toolchain, toolchain)):
        notices.append(f"  warning: those left alone are from another toolchain: {', '.join(changes)}.")

    settings = _updated_settings(old_file, manifests)
    new_file = replace(old_file, toolchain=toolchain, settings=settings, entries=entries)
    tally = _tally(old_file.entries, recorded, entries)
    return render(new_file, comments), [f"{old_file.path}: {tally}", *notices]


def _entries_for(
    results: Sequence[Result], old_file: BaselineFile, manifests: Sequence[Manifest]
) -> dict[str, BaselineEntry]:
    """Return the new entry of each result, by its id. Refuse to overwrite the entry of another model."""
    baseline = Baseline(old_file.path.parent, {old_file.scope: old_file})
    compile_only = any(manifest.settings.compile_only for manifest in manifests)
    entries = {}
    for result in results:
        old_entry = old_file.entries.get(result.id)
        if old_entry and not old_entry.is_for(result) and _still_exists(old_entry.target):
            raise UsageError(
                f"{old_file.path} has {result.id} for {old_entry.target}, and {result.target} is another "
                "model. Rename one of them, or give another --out."
            )
        entries[result.id] = _updated_entry(result, baseline, compile_only=compile_only)
    return entries


def _updated_entry(result: Result, baseline: Baseline, *, compile_only: bool) -> BaselineEntry:
    """Return the entry that records a result, with the notes and the flaky mark of its old entry."""
    now = Outcome.of(result)
    target = target_name(result.target)
    old_entry = baseline.entry(result) or BaselineEntry(target, now)
    # The outcome is recorded in the same way whatever became of the speed.
    kind = assess(replace(result, cost=None), baseline).kind
    outcome = _outcome_to_record(old_entry.outcome, now, kind, compile_only=compile_only)

    other_statuses = {attempt.status for attempt in result.attempts} - {result.status}
    other_failures = {status for status in other_statuses if status.fails and status is not outcome.status}
    also = tuple(sorted({*old_entry.also, *other_failures}))
    is_unsteady = old_entry.flaky or bool(other_statuses) or _crash_moves_between_attempts(result)
    return BaselineEntry(
        target=target,
        outcome=outcome,
        # A pass is flaky only if it says how it may fail.
        flaky=bool(also) or (is_unsteady and outcome.status is not Status.PASS),
        also=also,
        notes=old_entry.notes,
        fingerprint=result.fingerprint if result.from_own_file else "",
        cycles=_cycles_to_record(old_entry, outcome, result),
    )


def _cycles_to_record(old_entry: BaselineEntry, outcome: Outcome, result: Result) -> int | None:
    """Choose between the recorded cycles and the result's. `outcome` is the one that will be recorded."""
    was, now = old_entry.cycles, cycles.cycles_of(result) or None
    if was is None or outcome != old_entry.outcome:
        return now
    # Within the margin the recorded figure stays, so that it neither churns nor creeps up.
    if now and cycles.has_moved(was, now):
        return now
    return was


def _outcome_to_record(was: Outcome, now: Outcome, kind: Kind, *, compile_only: bool) -> Outcome:
    """Choose between the recorded outcome and the new one, whose assessment is `kind`."""
    # A lucky pass, or a pair that was not run, says nothing about the recorded failure.
    if kind is Kind.FLAKY:
        return was
    if kind is Kind.NOT_RUN and compile_only and now.status is Status.COMPILED:
        return was
    if kind is Kind.KNOWN and now.wrong_outputs and not was.worse_than(now):
        # Within the margin the recorded SQNRs stay, so that they neither churn nor creep down.
        return replace(now, wrong_outputs=was.wrong_outputs or now.wrong_outputs)
    return now


def _crash_moves_between_attempts(result: Result) -> bool:
    """Tell whether the attempts crashed in different places, as when another simulator thread faults."""
    crashes = [attempt for attempt in result.attempts if attempt.status is Status.CRASH]
    return len({(crash.stage, normalise(crash.message)) for crash in crashes}) > 1


def _prune(entries: dict[str, BaselineEntry], stale: Sequence[str], comments: Comments) -> list[str]:
    """Delete the stale entries that nobody wrote on, and return a notice for each one that stays."""
    commented_ids = comments.owners
    notices = []
    for pair_id in stale:
        entry = entries[pair_id]
        if entry.notes or entry.flaky or pair_id in commented_ids:
            notices.append(f"  {pair_id} is stale, and kept for what was written on it. Delete it by hand.")
        else:
            del entries[pair_id]
    return notices


def _tally(
    old: Mapping[str, BaselineEntry], recorded: Mapping[str, BaselineEntry], new: Mapping[str, BaselineEntry]
) -> str:
    """Count what became of a file's entries, as in "2 added, 1 changed". `recorded` came from results."""
    counts: Counter[str] = Counter()
    for pair_id, entry in recorded.items():
        if pair_id not in old:
            counts["added"] += 1
        elif entry == old[pair_id]:
            counts["unchanged"] += 1
        else:
            counts["changed"] += 1
    counts["pruned"] = len(old.keys() - new.keys())
    counts["left alone"] = len(new.keys() - recorded.keys())
    return ", ".join(f"{count} {fate}" for fate, count in sorted(counts.items()) if count)


def _updated_settings(old_file: BaselineFile, manifests: Sequence[Manifest]) -> Mapping[str, Any]:
    """Return the last run's input settings. `all_samples` stays set once any run has had it."""
    if not manifests:
        return old_file.settings
    settings = input_settings(manifests[-1])
    if old_file.settings.get("all_samples") or any(manifest.settings.all_samples for manifest in manifests):
        settings["all_samples"] = True
    return settings


def _common_toolchain(file: BaselineFile, manifests: Sequence[Manifest]) -> Mapping[str, str]:
    """Return the versions that all the runs share, and raise UsageError if they differ."""
    if not manifests:
        return file.toolchain
    toolchain = manifests[0].toolchain
    for manifest in manifests[1:]:
        if changes := version_changes(toolchain, manifest.toolchain):
            raise UsageError(
                f"the runs of {file.scope} are from different toolchains: {', '.join(changes)}. "
                "Give the runs of one."
            )
    return toolchain


def _path_for_new_file(folder: Path, scope: Scope) -> Path:
    """Name a file after its scope, and raise UsageError if a file for another scope has that name."""
    words = [scope.soc, scope.flow]
    if scope.device:
        words.append(scope.device)
    if scope.seed:
        words.append(f"seed{scope.seed}")
    if scope.flow_options:
        words.append(hashlib.sha256(repr(scope.flow_options).encode()).hexdigest()[:8])
    path = folder / (re.sub(r"[^\w-]", "_", "-".join(words)) + ".toml")
    if path.exists():
        raise UsageError(f"{path} should be for {scope}, but says otherwise inside. Rename or correct it.")
    return path


def _still_exists(target: str) -> bool:
    """Say whether an entry's model may still be checked. One on the hub is taken to stay there."""
    return is_pretrained(target) or Path(target).is_file()
