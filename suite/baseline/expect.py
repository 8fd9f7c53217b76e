"""The one place that decides whether a result is expected."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, replace
from enum import StrEnum

from suite.baseline import cycles
from suite.baseline.files import Baseline, BaselineEntry
from suite.baseline.outcome import Outcome
from suite.records.result import Result, Stage, Status


class Kind(StrEnum):
    """Says how a result stands to what was expected. Reports list the kinds in this order."""

    BROKE = "new failure"
    DIFFERENT = "fails differently"
    LOST_DELEGATION = "lost delegation"
    UNCHECKED = "no longer checked"
    SLOWER = "slower"
    FIXED = "fixed"
    FASTER = "faster"
    UNCOVERED = "uncovered"
    NOT_RUN = "not run"
    FLAKY = "flaky"
    KNOWN = "known failure"
    EXPECTED = "as expected"

    @property
    def is_unexpected(self) -> bool:
        """Tell whether a result of this kind fails the run."""
        return self in _UNEXPECTED


_UNEXPECTED = frozenset({Kind.BROKE, Kind.DIFFERENT, Kind.LOST_DELEGATION, Kind.UNCHECKED, Kind.SLOWER})
_NOT_IN_BASELINE = "not in the baseline"


@dataclass(frozen=True, slots=True)
class Assessment:
    """Says whether a result is expected, and why."""

    kind: Kind
    # This text is for people, as in "was pass, now crash at lower (SIGFPE)".
    reason: str = ""
    # What `reason` says apart from the result's own outcome ("was pass"), or None if it does not give that.
    background: str | None = None

    @property
    def unexpected(self) -> bool:
        return self.kind.is_unexpected

    def reason_beside(self, result: Result) -> str:
        """Return the reason for a place that also shows the result's message, without repeating that."""
        if result.message and self.background is not None:
            return self.background
        return self.reason


_AS_EXPECTED = Assessment(Kind.EXPECTED)


def assess(result: Result, baseline: Baseline | None, fail_on: Collection[str] = ()) -> Assessment:
    """Decide whether a result is expected. Without a baseline, every failure is unexpected.

    A status in `fail_on` counts as a failure, so it is unexpected unless the baseline records it.
    """
    now = Outcome.of(result)
    if baseline is None:
        if _counts_as_failure(now, fail_on):
            return Assessment(Kind.BROKE, str(now), background="")
        return _AS_EXPECTED
    entry = baseline.entry(result)
    if entry is None:
        if _counts_as_failure(now, fail_on):
            return Assessment(Kind.BROKE, f"{now}; {_NOT_IN_BASELINE}", background=_NOT_IN_BASELINE)
        return Assessment(Kind.UNCOVERED, _NOT_IN_BASELINE)

    assessment = _compare_with_entry(entry, now, fail_on)
    if assessment.unexpected:
        return assessment
    # The result is the worst attempt, so a known crash would otherwise hide a new wrong answer.
    accepted_statuses = (now.status, entry.outcome.status, *entry.also)
    for attempt in result.attempts:
        if attempt.status.fails and attempt.status not in accepted_statuses:
            return Assessment(Kind.DIFFERENT, f"was {entry.outcome}, and one attempt gave {attempt.status}")
    return change_of_speed(entry.outcome, entry.cycles, result) or assessment


def change_of_speed(was: Outcome, recorded_cycles: int | None, result: Result) -> Assessment | None:
    """Say that a pair is slower or faster than was recorded, if it is, and if its work on HTP is the same."""
    now, cost = Outcome.of(result), result.estimate
    if not recorded_cycles or cost is None:
        return None
    # A pair that was mended, or has fewer ops on the CPU, may rightly cost more. The opposite is worse news.
    if was.status.fails != now.status.fails or was.fallback_ops != now.fallback_ops:
        return None
    if not cost.cycles:
        return Assessment(Kind.UNCHECKED, f"it had an estimate of its speed, and now {cost.why_missing}")
    if cycles.is_slower(recorded_cycles, cost.cycles):
        return Assessment(Kind.SLOWER, cycles.change_text(recorded_cycles, cost.cycles))
    # Ops that the compiler has no cost for make a model seem faster.
    counts_all_of_htp = cost.complete or bool(result.fallback_ops)
    if counts_all_of_htp and cycles.is_faster(recorded_cycles, cost.cycles):
        return Assessment(Kind.FASTER, cycles.change_text(recorded_cycles, cost.cycles))
    return None


def _compare_with_entry(entry: BaselineEntry, now: Outcome, fail_on: Collection[str]) -> Assessment:
    """Compare an outcome with the recorded one, and then apply `fail_on` and the entry's flaky mark."""
    assessment = compare(entry.outcome, now)
    has_new_status = now.status is not entry.outcome.status
    if assessment.kind is Kind.FIXED and has_new_status and _counts_as_failure(now, fail_on):
        # A crash that became a fallback is no fix for a user who fails on fallbacks.
        assessment = replace(assessment, kind=Kind.DIFFERENT)
    if entry.flaky and _is_excused_as_flaky(assessment.kind, now, entry):
        assessment = replace(assessment, kind=Kind.FLAKY)
    return assessment


def compare(was: Outcome, now: Outcome) -> Assessment:
    """Say how a pair changed. `diff`, `bisect` and the baselines share this, so that they cannot disagree."""
    kind = _kind_of_change(was, now)
    if kind is Kind.EXPECTED:
        return _AS_EXPECTED
    if kind is Kind.KNOWN:
        if worsening := now.worse_than(was):
            return Assessment(Kind.DIFFERENT, f"was {was}, and is worse: {worsening}")
        is_described_alike = (was.stage, was.signature) == (now.stage, now.signature)
        return Assessment(kind, str(now), background="") if is_described_alike else Assessment(kind, str(was))
    if kind is Kind.LOST_DELEGATION:
        moved_ops = _added_ops(was.fallback_ops, now.fallback_ops)
        ops = ", ".join(f"{op} x{count}" for op, count in moved_ops.items()) or "some ops"
        return Assessment(kind, f"was {was.status}, now on the CPU: {ops}")
    if kind is Kind.DIFFERENT and str(was) == str(now):
        # The two failures have the same message, so only their signatures show how they differ.
        return Assessment(kind, f"was {replace(was, message='')}, now {replace(now, message='')}")
    return Assessment(kind, f"was {was}, now {now}", background=f"was {was}")


def _kind_of_change(was: Outcome, now: Outcome) -> Kind:
    """Classify a change of outcome. The first rule that applies decides."""
    if now.status.fails:
        if not was.status.fails:
            return Kind.BROKE
        return Kind.KNOWN if now.fails_like(was) else Kind.DIFFERENT
    if now.quantizer_took_nothing and was.status is Status.INCONCLUSIVE:
        # Earlier releases recorded such a pair as inconclusive, and their baselines must still hold.
        return Kind.FIXED if now.status.is_right else Kind.EXPECTED
    if now.status in (Status.INCONCLUSIVE, Status.SKIP) and now.status is not was.status:
        return Kind.UNCHECKED
    if was.status.fails:
        shows_only_when_run = was.status is Status.MISMATCH or was.stage in (Stage.RUN, Stage.COMPARE)
        return Kind.NOT_RUN if now.status is Status.COMPILED and shows_only_when_run else Kind.FIXED
    if was.status is Status.SKIP:
        return Kind.EXPECTED if now.status is Status.SKIP else Kind.FIXED
    return _kind_of_change_when_both_lower(was, now)


def _kind_of_change_when_both_lower(was: Outcome, now: Outcome) -> Kind:
    """Classify a change between two outcomes of which neither is a failure or a skip."""
    began_to_fall_back = was.status is Status.PASS and now.status is Status.FALLBACK
    if began_to_fall_back or _added_ops(was.fallback_ops, now.fallback_ops):
        return Kind.LOST_DELEGATION
    if now.status is not was.status:
        return Kind.NOT_RUN if now.status is Status.COMPILED else Kind.FIXED
    ops_that_left_the_cpu = _added_ops(now.fallback_ops, was.fallback_ops)
    return Kind.FIXED if ops_that_left_the_cpu else Kind.EXPECTED


def _added_ops(before: Mapping[str, int], after: Mapping[str, int]) -> dict[str, int]:
    """Return each op that has more nodes in `after` than in `before`, with how many more."""
    return {op: count - before.get(op, 0) for op, count in sorted(after.items()) if count > before.get(op, 0)}


def _counts_as_failure(outcome: Outcome, fail_on: Collection[str]) -> bool:
    # A pair that was only compiled, or could not be judged, still shows where its ops were placed.
    has_forbidden_fallback = bool(outcome.fallback_ops) and Status.FALLBACK in fail_on
    return outcome.status.fails or outcome.status in fail_on or has_forbidden_fallback


def _is_excused_as_flaky(kind: Kind, now: Outcome, entry: BaselineEntry) -> bool:
    """Tell whether a flaky mark covers this change: a lucky pass, a listed status, or the same fault."""
    if kind is Kind.FIXED:
        return True
    if kind.is_unexpected and now.status in entry.also:
        return True
    # Memory corruption dies of a different signal, or is off by a different amount, each time.
    both_crash = now.status is Status.CRASH and entry.outcome.status is Status.CRASH
    return kind is Kind.DIFFERENT and (both_crash or now.fails_like(entry.outcome))
