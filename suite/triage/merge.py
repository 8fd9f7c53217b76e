"""Parts and joins findings once their roots are known, so that each finding is one fault."""

from collections.abc import Sequence
from dataclasses import replace

from suite.probes.symptom import same_wrong_answer
from suite.records.result import Status
from suite.triage.finding import Finding, listed
from suite.triage.identity import fault_of
from suite.triage.member import plainest_first
from suite.triage.owners import PYTORCH, QAIRT, UNKNOWN
from suite.triage.qnn_graphs import same_ops_and_parameters

# A fault of one of these owners may show through both frameworks.
_SHARED_OWNERS = (QAIRT, PYTORCH, UNKNOWN)


def split_off(finding: Finding) -> Finding | None:
    """Move the failures in other frameworks to a new finding, if the fault is in the lead's framework."""
    framework = finding.lead.failure.result.framework
    elsewhere = [member for member in finding.members if member.failure.result.framework != framework]
    if not elsewhere or finding.owner.name in _SHARED_OWNERS:
        return None
    finding.members = [member for member in finding.members if member not in elsewhere]
    return replace(listed(elsewhere, finding.note), stands_apart=True)


def merged(findings: Sequence[Finding]) -> list[Finding]:
    """Keep the plainest finding of each fault, and give it the failures of the others."""
    finding_of_lead = {finding.lead: finding for finding in findings}
    kept: list[Finding] = []
    for lead in plainest_first(list(finding_of_lead)):
        finding = finding_of_lead[lead]
        twin = next((plainer for plainer in kept if _are_one_fault(plainer, finding)), None)
        if twin:
            twin.members = [*twin.members, *finding.members]
        else:
            kept.append(finding)
    return kept


def _are_one_fault(first: Finding, second: Finding) -> bool:
    """Tell whether two findings have one root, or else one reduced model with one wrong answer."""
    # A new fault that joined a known one would get no draft.
    if first.known_as != second.known_as or first.owner.name != second.owner.name:
        return False
    if first.root and second.root:
        return _share_a_root(first, second) or _are_onnx_spellings(first, second)
    first_model, second_model = first.lead.reduced, second.lead.reduced
    if not (first_model and second_model and first_model.source == second_model.source):
        return False
    return same_wrong_answer(first.shown_run.result, second.shown_run.result)


def _share_a_root(first: Finding, second: Finding) -> bool:
    """Tell whether one part of the toolchain is at fault in both findings, and in one way.

    A root such as "QNN's `MatMul`, which dies of SIGFPE" fits several faults, so the failures must agree too.
    """
    if not first.root or first.root != second.root:
        return False
    return first.root.is_one_fault or fault_of(first.lead).without_context().covers(fault_of(second.lead))


def _are_onnx_spellings(first: Finding, second: Finding) -> bool:
    """Tell whether two wrong answers differ only in how ONNX spells their op, as `Cast` and `CastLike` do.

    A root names the spelling, so the two roots differ though QNN is given the same graph.
    """
    first_evidence, second_evidence = first.evidence, second.evidence
    first_model, second_model = first.lead.reduced, second.lead.reduced
    if not (first_evidence and second_evidence and first_model and second_model):
        return False
    return (
        first.status is Status.MISMATCH
        and first_evidence.culprit_is_onnx
        and second_evidence.culprit_is_onnx
        and first.shown_run.symptom == second.shown_run.symptom
        and first.shown_run.result.precision == second.shown_run.result.precision
        and first_evidence.ignored_argument == second_evidence.ignored_argument
        and first_model.unusual == second_model.unusual
        and same_ops_and_parameters(first_evidence.qnn_ops, second_evidence.qnn_ops)
    )
