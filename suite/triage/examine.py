"""Runs the experiments on a finding's reduced model: its passes, its QNN graph, and how other flows fare.

Each experiment takes the evidence so far, and returns new evidence with its own outcome added.
"""

from contextlib import suppress
from dataclasses import dataclass, replace

from suite.flows import flow_named
from suite.graph.nodes import Cut, Trait
from suite.probes.failure import Failure
from suite.probes.outcome import OutOfTime, ProbeResult
from suite.probes.prober import Prober
from suite.probes.reduce import Reduction
from suite.probes.symptom import framework_of_result, has_generic_error, is_marginal
from suite.records.inspection import LEAVE_OUT, OptionalPart
from suite.records.result import Stage
from suite.triage import nearest, python_stack, rules
from suite.triage.comparisons import FlowRole, comparisons
from suite.triage.evidence import RootEvidence, needs_arbiter
from suite.triage.finding import Finding
from suite.triage.ignored_arguments import find_ignored_argument
from suite.triage.leave_out import with_parts_left_out
from suite.triage.member import Member
from suite.triage.owners import UNKNOWN
from suite.triage.qnn_graphs import changes_kind, main_ops, same_ops_and_parameters
from suite.triage.rewritings import rewrites_for

# Watching the passes runs the graph twice for each pass, which takes too long above this many nodes.
_MOST_INSPECTED_NODES = 40


def examine(prober: Prober, finding: Finding, reduction: Reduction | None, seconds: float) -> RootEvidence:
    """Gather the evidence on a finding's lead: on its `reduction`, or on the whole case if that is None.

    A model that stayed large may take far longer in another flow, so each run gets at most `seconds`.
    """
    failure, stage = finding.lead.failure, finding.lead.reduced_run.result.stage
    cut = reduction.cut if reduction else None
    experiments = _Experiments(prober, failure, cut, seconds)
    is_small = finding.nodes_after <= _MOST_INSPECTED_NODES
    is_onnx_file = bool(failure.case and failure.case.origin.holds_onnx)

    evidence = _initial_evidence(finding, reduction, is_onnx_file=is_onnx_file)
    if needs_arbiter(finding.lead.reduced_run) and not is_onnx_file:
        evidence = experiments.ask_arbiter(evidence)
    if is_small and stage is not Stage.EXPORT:
        evidence = experiments.watch_lowering(evidence)

    flows = comparisons(flow_named(failure.flow), onnx=is_onnx_file)
    # The control flow runs even where the owner is settled, since the reader of a draft will ask about it.
    evidence = experiments.compare(evidence, flows, FlowRole.CONTROL, inspect=False)
    needs_other_flows = not rules.is_seen_directly(evidence) and stage is not Stage.EXPORT
    if needs_other_flows:
        for role in (FlowRole.FLOAT, FlowRole.OTHER_FRAMEWORK):
            evidence = experiments.compare(evidence, flows, role, inspect=is_small)
    if not (reduction and is_small) or evidence.within_fp16:
        return evidence

    if needs_other_flows:
        with suppress(OutOfTime):
            evidence = experiments.get_other_framework_onto_htp(evidence, reduction)
    if not rules.is_settled(evidence):
        evidence = with_parts_left_out(evidence, experiments.run_without)
    evidence = experiments.vary(evidence, reduction)
    if needs_other_flows and not evidence.faulty_part:
        evidence = _with_weaker_signs(evidence, experiments, finding.lead, flows)
    return evidence


def _with_weaker_signs(
    evidence: RootEvidence, experiments: "_Experiments", lead: Member, flows: dict[FlowRole, str]
) -> RootEvidence:
    """Run the experiments that tell the bridge from QAIRT, where no part of the framework is seen to fail."""
    reduction, exported = lead.reduction, lead.onnx_reduction
    assert reduction
    with suppress(OutOfTime):
        if exported:
            evidence = experiments.isolate(evidence, exported)
        if evidence.is_wrong_answer and (exported or not evidence.ignored_argument):
            # The bridge sees the ONNX model, so its arguments are those that a maintainer knows.
            evidence = experiments.vary_arguments(evidence, exported or reduction)
        has_odd_values = evidence.has_negative_index or evidence.has_nonfinite_values
        may_need_odd_values = evidence.is_wrong_answer and (has_odd_values or _has_no_owner(evidence))
        if may_need_odd_values and not evidence.right_if_ordinary:
            evidence = experiments.use_ordinary_values(evidence, reduction)
        if FlowRole.QUANTIZED in flows and _needs_another_precision(evidence):
            quantized_run = experiments.run(reduction.cut, flow=flows[FlowRole.QUANTIZED], inspect=True)
            evidence = evidence.with_comparison(FlowRole.QUANTIZED, quantized_run)
    return evidence


def _needs_another_precision(evidence: RootEvidence) -> bool:
    """Tell whether a fault has no owner, or is a wrong answer of QNN ops that no other flow has run."""
    is_unexplained = evidence.is_wrong_answer and rules.attribute(evidence).root is None
    return _has_no_owner(evidence) or (is_unexplained and evidence.parameter_differences is None)


def _initial_evidence(finding: Finding, reduction: Reduction | None, *, is_onnx_file: bool) -> RootEvidence:
    """Return the evidence that the run and the search for the culprit have given.

    It is about the finding's lead, which is the one failure that the draft will show.
    """
    lead = finding.lead
    traits = lead.reduced.unusual if lead.reduced else {}
    frameworks = {result.framework for result in finding.results if result.case == lead.failure.result.case}
    return RootEvidence(
        failing_run=finding.shown_run,
        culprit=lead.onnx_culprit.ops if lead.onnx_culprit else lead.culprit_ops,
        culprit_is_onnx=is_onnx_file or lead.onnx_culprit is not None,
        nodes=finding.nodes_after,
        needs_state=bool(reduction and reduction.needs_state),
        corrupts_heap=lead.corrupts_heap,
        case_fails_in_both=len(frameworks) > 1,
        has_wide_integers=Trait.PAST_INT32 in traits,
        has_negative_index=Trait.NEGATIVE_INDEX in traits,
        has_nonfinite_values=Trait.NOT_FINITE in traits,
        has_empty_tensor=Trait.EMPTY in traits,
        has_unusual_rank=Trait.RANK in traits,
        has_no_float_input=Trait.NOT_FLOAT in traits,
        has_extreme_values=bool(lead.reduced and lead.reduced.extreme),
    )


def _has_no_owner(evidence: RootEvidence) -> bool:
    return rules.attribute(evidence).owner.name == UNKNOWN


@dataclass(frozen=True)
class _Experiments:
    """The experiments on one failing model: a cut of the case, or the whole case if `cut` is None."""

    prober: Prober
    failure: Failure
    cut: Cut | None
    seconds: float

    def run(
        self, cut: Cut | None, *, flow: str | None = None, inspect: bool = False, verbose: bool = False
    ) -> ProbeResult:
        """Run a cut, by default in the failing flow. Raises OutOfTime if the run takes too long."""
        return self.prober.probe(
            self.failure, cut, flow=flow, inspect=inspect, verbose=verbose, within=self.seconds
        )

    def run_without(self, part: OptionalPart) -> ProbeResult:
        """Run the model in the failing flow, with one part of the lowering left out."""
        options = part.options or {LEAVE_OUT: part.name}
        return self.prober.probe(self.failure, self.cut, inspect=True, options=options, within=self.seconds)

    def vary(self, evidence: RootEvidence, reduction: Reduction) -> RootEvidence:
        """Look for the nearest model that passes."""
        # No op is to blame for lost state, and a corrupt heap lets any model pass by chance.
        comes_and_goes = evidence.corrupts_heap or reduction.tries > 1
        if evidence.needs_state or comes_and_goes or python_stack.missing_feature(evidence.failing_run):
            return evidence
        converts = evidence.is_wrong_answer and any(map(changes_kind, evidence.inspection.qnn))
        nearest_pass, failed_changes = nearest.search(self.prober, reduction, self.seconds, converts=converts)
        evidence = replace(evidence, nearest_pass=nearest_pass, failed_changes=failed_changes)
        if nearest_pass and nearest_pass.change.trait is Trait.NEGATIVE_INDEX:
            evidence = replace(evidence, right_if_ordinary=evidence.passes_with_same_ops)
        return (
            replace(evidence, ignored_argument=evidence.unseen_change.argument)
            if evidence.unseen_change
            else evidence
        )

    def ask_arbiter(self, evidence: RootEvidence) -> RootEvidence:
        """Have the framework's arbiter tell a wrong export from a wrong runtime."""
        arbiter = framework_of_result(self.failure.result).arbiter
        verdict, part = self.prober.arbitrate(self.failure, self.cut, arbiter)
        return replace(evidence, arbiter_verdict=verdict, faulty_exporter_part=part if part.text else None)

    def watch_lowering(self, evidence: RootEvidence) -> RootEvidence:
        """Record the passes that change the answer, and the graph that QNN is given."""
        with suppress(OutOfTime):
            if inspection := self.run(self.cut, inspect=True).inspection:
                return replace(evidence, inspection=inspection, was_inspected=True)
        return evidence

    def compare(
        self, evidence: RootEvidence, flows: dict[FlowRole, str], role: FlowRole, *, inspect: bool
    ) -> RootEvidence:
        """Run the model in the flow that has this role, if there is such a flow and it ends in time."""
        if role in flows:
            with suppress(OutOfTime):
                run = self._run_with_cause(self.cut, flows[role], inspect=inspect)
                return evidence.with_comparison(role, run)
        return evidence

    def get_other_framework_onto_htp(self, evidence: RootEvidence, reduction: Reduction) -> RootEvidence:
        """Where the other framework kept the model from HTP, compare on an equal model that it delegates.

        The equal model must still fail through the framework that is being examined.
        """
        other_run = evidence.other_framework_run
        if not other_run or evidence.qnn_ops_in(FlowRole.OTHER_FRAMEWORK):
            return evidence
        for change, variant in _equal_models(self.prober, reduction).items():
            if not self.prober.reduced(self.failure, variant):
                continue
            their_run = self._run_with_cause(variant, other_run.result.flow, inspect=True)
            if not main_ops(their_run.inspection):
                continue
            our_run = self.run(variant, inspect=True)
            if our_run.inspection and reduction.is_alike(our_run):
                # A run at the verbose log level is kept, since only that run has the error's cause.
                is_verbose = evidence.failing_run is not reduction.failing_run
                return replace(
                    evidence.with_comparison(FlowRole.OTHER_FRAMEWORK, their_run),
                    failing_run=evidence.failing_run if is_verbose else our_run,
                    inspection=our_run.inspection,
                    change_for_delegation=change,
                )
        return evidence

    def isolate(self, evidence: RootEvidence, exported: Reduction) -> RootEvidence:
        """Record the QNN graph of the part of the exported model that is wrong on its own."""
        run = self.prober.probe(exported.failure, exported.cut, inspect=True, within=self.seconds)
        return replace(evidence, isolated_inspection=run.inspection) if exported.is_alike(run) else evidence

    def vary_arguments(self, evidence: RootEvidence, reduction: Reduction) -> RootEvidence:
        """Look for an argument that changes the right answer, and not the graph that QNN is given."""
        ignored = find_ignored_argument(self.prober, reduction, self.seconds)
        return (
            replace(evidence, ignored_argument=ignored[0], argument_proof=ignored[1]) if ignored else evidence
        )

    def use_ordinary_values(self, evidence: RootEvidence, reduction: Reduction) -> RootEvidence:
        """Learn whether the same QNN ops are right on everyday values, and on indices that count from 0."""
        # Other values would give a quantized graph other scales, which the framework chooses.
        changes_scales = evidence.result.quantized and not evidence.has_negative_index
        variant = replace(reduction.cut, ordinary=True)
        if changes_scales or not self.prober.reduced(self.failure, variant):
            return evidence
        run = self.run(variant, inspect=True)
        has_same_ops = same_ops_and_parameters(evidence.qnn_ops, main_ops(run.inspection))
        # A miss that the precision may explain is no fault, here as elsewhere.
        is_right = run.result.status.is_right or is_marginal(run.result)
        return replace(evidence, right_if_ordinary=has_same_ops and is_right)

    def _run_with_cause(self, cut: Cut | None, flow: str, *, inspect: bool) -> ProbeResult:
        """Run a cut in a flow, and again at the verbose log level if the framework hid an error's cause."""
        run = self.run(cut, flow=flow, inspect=inspect)
        if framework_of_result(run.result).hides_causes and has_generic_error(run.result):
            return self.run(cut, flow=flow, inspect=inspect, verbose=True)
        return run


def _equal_models(prober: Prober, reduction: Reduction) -> dict[str, Cut]:
    """Return other ways to write the reduced model, each under the change that a draft names."""
    cut = reduction.cut
    rewrites = [rewrite for rewrite in rewrites_for(prober, reduction) if rewrite.keeps_op]
    variants = {rewrite.advice: replace(cut, rewrite=rewrite.name) for rewrite in rewrites}
    if cut.without:
        variants["keep the case's optional arguments"] = replace(cut, without=())
    return variants
