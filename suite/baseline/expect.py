"""The one place that decides whether a result is expected."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass
from enum import StrEnum

from suite.baseline.files import Baseline, BaselineEntry
from suite.baseline.outcome import Outcome
from suite.records.result import Result, Stage, Status


class Kind(StrEnum):
    """In the order that reports list them."""

    BROKE = "new failure"
    DIFFERENT = "fails differently"
    LOST_DELEGATION = "lost delegation"
    UNCHECKED = "no longer checked"
    FIXED = "fixed"
    UNCOVERED = "uncovered"
    NOT_RUN = "not run"
    FLAKY = "flaky"
    KNOWN = "known failure"
    EXPECTED = "as expected"


_UNEXPECTED = frozenset({Kind.BROKE, Kind.DIFFERENT, Kind.LOST_DELEGATION, Kind.UNCHECKED})


@dataclass(frozen=True, slots=True)
class Assessment:
    kind: Kind
    reason: str = ""

    @property
    def unexpected(self) -> bool:
        return self.kind in _UNEXPECTED


def without_outcome(reason: str, result: Result) -> str:
    """An assessment's reason, for a place that has given the result's status and cause already."""
    now = str(Outcome.of(result))
    return "" if reason == now else reason.removeprefix(f"{now}; ").removesuffix(f", now {now}")


_AS_EXPECTED = Assessment(Kind.EXPECTED)


def assess(result: Result, baseline: Baseline | None, fail_on: Collection[str] = ()) -> Assessment:
    """A status in `fail_on` counts as a failure: it is unexpected unless the baseline records it."""
    now = Outcome.of(result)
    entry = baseline.entry(result) if baseline else None
    if entry is None:
        if _fails(now, fail_on):
            return Assessment(Kind.BROKE, f"{now}; not in the baseline" if baseline else str(now))
        return Assessment(Kind.UNCOVERED, "not in the baseline") if baseline else _AS_EXPECTED

    change = compare(entry.outcome, now)
    if change.kind is Kind.FIXED and _fails(now, fail_on) and now.status is not entry.outcome.status:
        change = Assessment(Kind.DIFFERENT, change.reason)
    if entry.flaky and _excused(change, now, entry):
        change = Assessment(Kind.FLAKY, change.reason)
    if change.unexpected:
        return change
    # The result is the worst attempt, so a known crash would otherwise hide a new wrong answer.
    for attempt in result.attempts:
        if attempt.status.fails and attempt.status not in (now.status, entry.outcome.status, *entry.also):
            return Assessment(Kind.DIFFERENT, f"was {entry.outcome}, and one attempt gave {attempt.status}")
    return change


def compare(was: Outcome, now: Outcome) -> Assessment:
    """How a pair changed. `diff` and the baselines share this, so that they cannot disagree."""
    kind = _change(was, now)
    if kind is Kind.EXPECTED:
        return _AS_EXPECTED
    if kind is Kind.KNOWN and (worse := now.worse_than(was)):
        return Assessment(Kind.DIFFERENT, f"was {was}, and is worse: {worse}")
    if kind is Kind.KNOWN:
        return Assessment(kind, str(was))
    if kind is Kind.LOST_DELEGATION:
        moved = _more(now.fallback_ops, was.fallback_ops)
        ops = ", ".join(f"{op} x{count}" for op, count in moved.items()) or "some ops"
        return Assessment(kind, f"was {was.status}, now on the CPU: {ops}")
    return Assessment(kind, f"was {was}, now {now}")


def _change(was: Outcome, now: Outcome) -> Kind:
    if now.status.fails:
        if not was.status.fails:
            return Kind.BROKE
        return Kind.KNOWN if now.fails_like(was) else Kind.DIFFERENT
    if now.left_alone and was.status is Status.INCONCLUSIVE:
        return Kind.FIXED if now.status.is_right else Kind.EXPECTED
    if now.status in (Status.INCONCLUSIVE, Status.SKIP) and now.status is not was.status:
        return Kind.UNCHECKED
    if was.status.fails:
        needs_running = was.status is Status.MISMATCH or was.stage in (Stage.RUN, Stage.COMPARE)
        return Kind.NOT_RUN if now.status is Status.COMPILED and needs_running else Kind.FIXED
    if was.status is Status.SKIP:
        return Kind.EXPECTED if now.status is Status.SKIP else Kind.FIXED
    if _more(now.fallback_ops, was.fallback_ops) or (was.status, now.status) == (
        Status.PASS,
        Status.FALLBACK,
    ):
        return Kind.LOST_DELEGATION
    if now.status is not was.status:
        return Kind.NOT_RUN if now.status is Status.COMPILED else Kind.FIXED
    return Kind.FIXED if _more(was.fallback_ops, now.fallback_ops) else Kind.EXPECTED


def _more(these: Mapping[str, int], those: Mapping[str, int]) -> dict[str, int]:
    return {op: count - those.get(op, 0) for op, count in sorted(these.items()) if count > those.get(op, 0)}


def _fails(outcome: Outcome, fail_on: Collection[str]) -> bool:
    # A pair that was only compiled, or could not be judged, still shows where its ops were placed.
    on_cpu = bool(outcome.fallback_ops) and Status.FALLBACK in fail_on
    return outcome.status.fails or outcome.status in fail_on or on_cpu


def _excused(change: Assessment, now: Outcome, entry: BaselineEntry) -> bool:
    was = entry.outcome
    # Memory corruption dies of a different signal, or is off by a different amount, each time.
    wanders = change.kind is Kind.DIFFERENT and (
        now.status is was.status is Status.CRASH or now.fails_like(was)
    )
    return change.kind is Kind.FIXED or wanders or (change.unexpected and now.status in entry.also)
