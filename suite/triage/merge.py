"""Parts and joins findings once their roots are known, so that each finding is one fault."""

from collections.abc import Sequence
from dataclasses import replace

from suite.graph.nodes import Trait
from suite.graph.variations import VariationKind
from suite.probes.prober import Prober
from suite.probes.symptom import same_wrong_answer
from suite.records.findings import FindingRecord
from suite.records.result import Status
from suite.triage import nearest, older_findings
from suite.triage.finding import Finding, listed
from suite.triage.identity import fault_of
from suite.triage.member import Member, plainest_first
from suite.triage.owners import PYTORCH, QAIRT, UNKNOWN
from suite.triage.qnn_graphs import same_ops_and_parameters
from suite.triage.record import record_of

# A signature holds an op's arguments and dtypes, but none of these triggers, so it may join two faults.
_TRAITS_OUTSIDE_SIGNATURES = (Trait.PERMUTED, Trait.EMPTY, Trait.NEGATIVE_INDEX, Trait.NOT_FINITE)
_VARIATIONS_OUTSIDE_SIGNATURES = (VariationKind.LONGER_AXIS, VariationKind.CONSTANT_INPUT)
# A fault of one of these owners may show through both frameworks.
_SHARED_OWNERS = (QAIRT, PYTORCH, UNKNOWN)


def split(prober: Prober, finding: Finding, seconds: float) -> list[Finding]:
    """Move the failures that the finding's root cannot explain to new findings, and return those."""
    parts = (_split_off(finding), _split_by_argument(finding), _split_by_trigger(prober, finding, seconds))
    return [part for part in parts if part]


def _moved_out(finding: Finding, members: Sequence[Member]) -> Finding:
    """Take these failures out of a finding, and return a new finding that has them."""
    finding.members = [member for member in finding.members if member not in members]
    return listed(members, finding.note)


def _split_off(finding: Finding) -> Finding | None:
    """Move the failures in other frameworks to a new finding, if the fault is in the lead's framework."""
    framework = finding.lead.failure.result.framework
    elsewhere = [member for member in finding.members if member.failure.result.framework != framework]
    if not elsewhere or finding.owner.name in _SHARED_OWNERS:
        return None
    return replace(_moved_out(finding, elsewhere), stands_apart=True)


def _split_by_trigger(prober: Prober, finding: Finding, seconds: float) -> Finding | None:
    """Move the wrong answers that the lead's nearest pass does not mend to a new finding."""
    if not finding.nearest_pass or finding.status is not Status.MISMATCH:
        return None
    change = finding.nearest_pass.change
    if change.trait not in _TRAITS_OUTSIDE_SIGNATURES and change.kind not in _VARIATIONS_OUTSIDE_SIGNATURES:
        return None
    lead_case = finding.lead.failure.result.case
    unmended = [
        member
        for member in finding.members
        if member.failure.result.case != lead_case and _has_another_trigger(prober, member, change, seconds)
    ]
    if not unmended:
        return None
    return replace(_moved_out(finding, unmended), lacks_trigger=finding.lacks_trigger + change.trigger)


def _split_by_argument(finding: Finding) -> Finding | None:
    """Move the failures that do not give the lead's ignored argument to a new finding.

    An ONNX op is left alone, since its builder may ignore an attribute's default too.
    """
    evidence = finding.evidence
    argument = evidence.ignored_argument if evidence and not evidence.culprit_is_onnx else ""
    if not (argument and _gives(finding.lead, argument)):
        return None
    others = [member for member in finding.members if member.reduction and not _gives(member, argument)]
    if not others:
        return None
    return replace(_moved_out(finding, others), lacks_trigger=finding.lacks_trigger + argument)


def _gives(member: Member, argument: str) -> bool:
    """Tell whether a failure's reduced model gives this argument any value but None."""
    steps = member.reduction.steps if member.reduction else []
    return any(step.named_arguments.get(argument, "None") != "None" for step in steps)


def _has_another_trigger(prober: Prober, member: Member, change: nearest.ModelChange, seconds: float) -> bool:
    """Tell whether a failure was reduced, and no change of this kind makes its model pass."""
    reduction = member.reduction
    if not reduction or reduction.out_of_time:
        return False
    alike = (
        candidate
        for candidate in nearest.changes(prober, reduction)
        if (candidate.trait, candidate.kind) == (change.trait, change.kind)
    )
    return not any(nearest.passes_with(prober, reduction, candidate, seconds) for candidate in alike)


def merged(findings: Sequence[Finding]) -> list[Finding]:
    """Keep one finding of each fault, and give it the failures of the others.

    The plainest finding that has a root is kept, or else the plainest.
    """
    finding_of_lead = {finding.lead: finding for finding in findings}
    in_order = [finding_of_lead[lead] for lead in plainest_first(list(finding_of_lead))]
    kept: list[Finding] = []
    for finding in sorted(in_order, key=lambda finding: finding.root is None):
        twin = next((earlier for earlier in kept if _are_one_fault(earlier, finding)), None)
        if twin:
            twin.members = [*twin.members, *finding.members]
            twin.merged = [*twin.merged, replace(record_of(finding), dir=finding.folder)]
        else:
            kept.append(finding)
    return kept


def merged_records(records: Sequence[FindingRecord]) -> list[FindingRecord]:
    """Merge the stored findings that have one owner and one shared cause, into the first that has a root."""
    leads: dict[tuple[str, str], FindingRecord] = {}
    for record in sorted(records, key=lambda record: not record.has_proven_root):
        key = (record.owner, record.shared_cause) if record.shared_cause else ("", record.dir)
        leads[key] = with_forms(leads[key], record.forms) if key in leads else record
    lead_named = {lead.dir: lead for lead in leads.values()}
    return [lead_named[record.dir] for record in records if record.dir in lead_named]


def with_forms(lead: FindingRecord, forms: Sequence[FindingRecord]) -> FindingRecord:
    """Return a stored finding with these others merged into it."""
    everything = [lead, *forms]
    return replace(
        lead,
        # The faults of an older record are read from its own pairs, which are about to be joined by others.
        faults=lead.faults or older_findings.faults_of(lead),
        ids=sorted({pair for record in everything for pair in record.ids}),
        flows=sorted({flow for record in everything for flow in record.flows}),
        precisions=sorted({precision for record in everything for precision in record.precisions}),
        real_models=sorted({model for record in everything for model in record.real_models}),
        merged=[*lead.merged, *forms],
    )


def _are_one_fault(first: Finding, second: Finding) -> bool:
    """Tell whether two findings have one cause or root, or else one reduced model with one wrong answer."""
    # A new fault that joined a known one would get no draft.
    if first.known_as != second.known_as or first.owner.name != second.owner.name:
        return False
    if first.attribution.shared_cause or second.attribution.shared_cause:
        return first.attribution.shared_cause == second.attribution.shared_cause
    if first.attribution.likeness and first.attribution.likeness == second.attribution.likeness:
        return first.lacks_trigger == second.lacks_trigger
    if first.missing_feature or second.missing_feature:
        return first.missing_feature == second.missing_feature
    if first.root and second.root:
        return _share_a_root(first, second)
    if first.lacks_trigger != second.lacks_trigger:
        return False
    first_model, second_model = first.lead.reduced, second.lead.reduced
    if first_model and second_model and first_model.source == second_model.source:
        return same_wrong_answer(first.shown_run.result, second.shown_run.result)
    return _are_onnx_spellings(first, second)


def _share_a_root(first: Finding, second: Finding) -> bool:
    """Tell whether one part of the toolchain is at fault in both findings, and in one way.

    A root such as a builder's function that raises fits several faults, so the failures must agree too.
    """
    return first.root == second.root and fault_of(first.lead).without_context().covers(fault_of(second.lead))


def _are_onnx_spellings(first: Finding, second: Finding) -> bool:
    """Tell whether two wrong answers differ only in how ONNX spells their op, as `Cast` and `CastLike` do."""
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
