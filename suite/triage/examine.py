"""Gathers the evidence on a finding's reduced model: its passes, its QNN graph, and how other flows fare."""

from contextlib import suppress
from dataclasses import replace
from functools import partial

from suite.flows import flow_named
from suite.graph.nodes import NEGATIVE_INDEX, Cut
from suite.probes.failure import Failure
from suite.probes.prober import OutOfTime, Prober, ProbeResult
from suite.probes.reduce import Reduction
from suite.probes.symptom import framework_of_result, has_generic_error
from suite.records.result import Stage, Status
from suite.triage import attribute, roots
from suite.triage.finding import Finding
from suite.triage.roots import Evidence

# A graph is run twice for each pass.
_MOST_INSPECTED = 40


def examine(prober: Prober, finding: Finding, reduction: Reduction | None, seconds: float) -> Evidence:
    """A model that stayed large may take far longer in another flow, so each probe gets `seconds`."""
    lead, failure, cut = finding.lead, finding.lead.failure, reduction.cut if reduction else None
    inspect = finding.nodes_after <= _MOST_INSPECTED
    probe = partial(prober.probe, failure, within=seconds)
    results = [member.failure.result for member in finding.members]
    traits = lead.reduced.traits if lead.reduced else ()
    is_onnx = bool(failure.case and failure.case.origin.holds_onnx)
    evidence = Evidence(
        in_onnx=is_onnx or bool(lead.lowered),
        seen=finding.seen,
        culprit=lead.lowered.rpartition(", rank-")[0] or lead.culprit,
        needs_state=bool(reduction and reduction.needs_state),
        corrupts_heap=lead.corrupts_heap,
        in_both=len({each.framework for each in results if each.case == failure.result.case}) > 1,
        wide_integers="values past int32" in traits,
        negative_index=NEGATIVE_INDEX in traits,
        extreme=bool(lead.reduced and lead.reduced.extreme),
    )
    if attribute.needs_arbiter(lead.seen) and not is_onnx:
        verdict, root = prober.arbitrate(failure, cut, framework_of_result(failure.result).arbiter)
        evidence = replace(evidence, arbiter=verdict, export_root=root)
    with suppress(OutOfTime):
        if (
            inspect
            and lead.seen.result.stage is not Stage.EXPORT
            and (watched := probe(cut, inspect=True).inspection)
        ):
            evidence = replace(evidence, inspection=watched)

    roles = attribute.comparisons(flow_named(failure.flow), is_onnx)
    # Where the fault has been seen in the framework's own code, the control is there for the reader.
    is_settled = bool(roots.python_root(evidence)) or lead.seen.result.stage is Stage.EXPORT
    others = {}
    for role, flow in roles.items():
        if role == "control" or not (is_settled or role == "precision"):
            with suppress(OutOfTime):
                others[role] = _told(partial(probe, cut, flow=flow, inspect=inspect and role != "control"))
    evidence = replace(evidence, others=others)
    if is_settled or not (reduction and inspect):
        return evidence
    with suppress(OutOfTime):
        if "other" in others and not evidence.graph_of("other"):
            evidence = _delegated(prober, failure, reduction, evidence, seconds)
        if finding.status is Status.MISMATCH:
            evidence = replace(evidence, ignored=_ignored(prober, reduction, evidence, seconds))
            if evidence.negative_index or attribute.owner_of(evidence).name == "unknown":
                is_right = _right_if_ordinary(prober, reduction, evidence, seconds)
                evidence = replace(evidence, right_if_ordinary=is_right)
        if "precision" in roles and attribute.owner_of(evidence).name == "unknown":
            seen = probe(cut, flow=roles["precision"], inspect=True)
            evidence = replace(evidence, others={**evidence.others, "precision": seen})
    return evidence


def advice_for(reduction: Reduction) -> list[str]:
    """Each way in which the culprit can be respelled."""
    steps = (reduction.graph.steps[index] for index in reduction.cut.nodes)
    return list(dict.fromkeys(way.advice for step in steps for way in step.respellings))


def _told(probe: partial[ProbeResult]) -> ProbeResult:
    seen = probe()
    hidden = framework_of_result(seen.result).hides_causes and has_generic_error(seen.result)
    return probe(verbose=True) if hidden else seen


def _delegated(
    prober: Prober, failure: Failure, reduction: Reduction, evidence: Evidence, seconds: float
) -> Evidence:
    """The other framework kept it from HTP.

    It may take an equal model, which must still fail through this one.
    """
    cut, flow = reduction.cut, evidence.others["other"].result.flow
    variants = {advice: replace(cut, respelled=advice) for advice in advice_for(reduction)}
    variants["keep the case's optional arguments"] = replace(cut, without=())
    for advice, variant in variants.items():
        if variant != cut and prober.reduced(failure, variant):
            theirs = _told(partial(prober.probe, failure, variant, flow=flow, inspect=True, within=seconds))
            if theirs.inspection and theirs.inspection.qnn:
                ours = prober.probe(failure, variant, inspect=True, within=seconds)
                if ours.inspection and reduction.is_alike(ours):
                    others = {**evidence.others, "other": theirs}
                    seen = ours if evidence.seen is reduction.seen else evidence.seen
                    return replace(
                        evidence, seen=seen, inspection=ours.inspection, others=others, respelled=advice
                    )
    return evidence


def _ignored(prober: Prober, reduction: Reduction, evidence: Evidence, seconds: float) -> str:
    """Without it the model is right, and QNN is given the very same graph."""
    cut: Cut = reduction.cut
    for index in cut.nodes:
        for name in reduction.graph.steps[index].keywords:
            without = replace(cut, without=(*cut.without, (index, name)))
            if name not in cut.dropped(index) and prober.reduced(reduction.failure, without):
                probe = partial(prober.probe, reduction.failure, without, within=seconds)
                if probe().result.status.is_right:
                    inspection = probe(inspect=True).inspection
                    if inspection and roots.same_graph(evidence.inspection, inspection):
                        return name
    return ""


def _right_if_ordinary(prober: Prober, reduction: Reduction, evidence: Evidence, seconds: float) -> bool:
    cut = replace(reduction.cut, ordinary=True)
    # Other values would give a quantized graph other scales, which the framework chooses.
    if (evidence.seen.result.quantized and not evidence.negative_index) or not prober.reduced(
        reduction.failure, cut
    ):
        return False
    seen = prober.probe(reduction.failure, cut, inspect=True, within=seconds)
    ops = roots.main_ops(seen.inspection) if seen.inspection else []
    return roots.same_ops_and_parameters(evidence.ops, ops) and seen.result.status.is_right
