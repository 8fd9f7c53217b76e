"""Chooses the failure that a finding's draft will show, and names the fault's owner and root from it."""

from collections.abc import Sequence
from dataclasses import replace
from enum import IntEnum, auto

from suite.probes.prober import Prober
from suite.records.result import Stage, Status
from suite.triage import rules
from suite.triage.examine import examine
from suite.triage.finding import Finding, obstacle
from suite.triage.locate import Locator
from suite.triage.member import Member, plainest_first
from suite.triage.owners import QAIRT, UNKNOWN

_LEADS_TRIED = 3


class _Doubt(IntEnum):
    """How unsure a finding's owner is. The surest sorts first."""

    NONE = auto()
    # A wrong answer has no root, and there is no other framework to compare with.
    NO_COMPARISON = auto()
    # The other framework is wrong too, but in another way, so a second fault has spoilt that comparison.
    SPOILT_COMPARISON = auto()
    NO_OWNER = auto()


def investigated(prober: Prober, locator: Locator, finding: Finding) -> Finding:
    """Return the finding with its lead, evidence, owner and root, or with a note on why it has none."""
    candidates = [member for member in plainest_first(finding.members) if member.failure.case]
    if not candidates:
        return finding
    best = _examined(prober, locator, finding, candidates[:_LEADS_TRIED])
    # One case may hit a second fault in the flows that it is compared with, where another case does not.
    first_case = best.lead.failure.result.case
    other_cases = [member for member in candidates if member.failure.result.case != first_case]
    for member in other_cases[: _LEADS_TRIED - 1]:
        if not best.evidence or _doubt(best) is _Doubt.NONE:
            break
        retried = _examined(prober, locator, replace(best, evidence=None, note=""), [member])
        if retried.evidence and not retried.note and _doubt(retried) < _doubt(best):
            best = retried
    return best


def _examined(prober: Prober, locator: Locator, finding: Finding, candidates: Sequence[Member]) -> Finding:
    """Return the finding as its first reproducible candidate shows it, or else its first candidate."""
    lead = next((member for member in candidates if _fails_as_source(prober, locator, member)), None)
    if lead:
        finding = replace(finding, lead=lead)
    else:
        note = candidates[0].note or "its graph, written out as source, does not fail in the same way"
        finding = replace(finding, lead=candidates[0], note=note)
    if reason := obstacle(finding):
        return replace(finding, note=reason)

    evidence = examine(prober, finding, lead.reduction if lead else None, locator.comparison_seconds)
    if finding.stands_apart:
        evidence = evidence.without_other_framework()
    finding = replace(finding, evidence=evidence)
    # The evidence may show that fp16 explains the failure, which is a new obstacle.
    if reason := obstacle(finding):
        return replace(finding, note=reason)
    return replace(finding, attribution=rules.attribute(evidence))


def _fails_as_source(prober: Prober, locator: Locator, member: Member) -> bool:
    """Reduce a failure, and tell whether its reduced model still fails once it is written out as source."""
    locator.locate(prober, [member])
    return member.reduction is not None and not member.marginal and member.reduction.prove(prober)


def _doubt(finding: Finding) -> _Doubt:
    """Tell how unsure the owner of an examined finding is."""
    if finding.owner.name == UNKNOWN:
        return _Doubt.NO_OWNER
    other_run = finding.evidence.other_framework_run if finding.evidence else None
    are_both_wrong = other_run and other_run.result.status is finding.status is Status.MISMATCH
    if are_both_wrong and finding.owner.name != QAIRT and not finding.root:
        return _Doubt.SPOILT_COMPARISON
    is_explained = (
        finding.root or finding.attribution.shared_cause or finding.shown_run.result.stage is not Stage.RUN
    )
    is_unexplained_answer = finding.status is Status.MISMATCH and not is_explained
    return _Doubt.NO_COMPARISON if is_unexplained_answer and not other_run else _Doubt.NONE
