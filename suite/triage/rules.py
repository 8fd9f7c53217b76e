"""The table of rules that names a fault's owner and its root. The first rule that fits decides both.

To add a rule, write its test in `owners`, and give it a row here, above every weaker sign that the same
evidence shows. Each row names its experiment, and every root carries the experiment that shows it.
Knowledge that fits only one finding belongs in `notes` instead.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

from suite.flows.framework import Owner
from suite.probes.outcome import ProbeResult
from suite.triage import owners, roots
from suite.triage.evidence import RootEvidence
from suite.triage.root_cause import RootCause, RootExperiment

RootFinder = Callable[[RootEvidence, str], RootCause | None]


@dataclass(frozen=True)
class AttributionRule:
    """One row of the table: a test that names the owner, its experiment, and where the root may then be."""

    test: Callable[[RootEvidence], Owner | None]
    experiment: RootExperiment
    # The first of these that finds a root gives the root. A fault may have an owner and no known root.
    root_finders: Sequence[RootFinder] = ()


@dataclass(frozen=True)
class Attribution:
    """Whose fault a failure is, and where the fault lies if that is known."""

    owner: Owner
    root: RootCause | None = None


_IN_QNN = [roots.qnn_ops]
_IN_QUANTIZER = [roots.failing_quantizer]
# A fault of a framework or its bridge lies in the earliest step of the lowering that shows a sign of one.
_IN_FRAMEWORK = [
    roots.quantizer_leaving_float,
    roots.failing_quantizer,
    roots.noted_root,
    roots.failing_function,
    roots.builder,
]

# These rules see the fault in the framework's own code, so they need no comparison with another flow.
DIRECT_RULES = (
    AttributionRule(owners.right_on_a_copied_buffer, RootExperiment.COPIED_BUFFER, [roots.buffer_keeping]),
    AttributionRule(owners.pass_fails, RootExperiment.WATCHED_PASSES, [roots.faulty_pass]),
    AttributionRule(owners.arbiter_blames_a_part, RootExperiment.ARBITER, [roots.exporter_part]),
    AttributionRule(owners.message_names_a_part, RootExperiment.MESSAGE, [roots.part_in_message]),
    AttributionRule(owners.stack_passes_through_a_part, RootExperiment.STACK, [roots.failing_part]),
)
INDIRECT_RULES = (
    # The process dies, or never gets as far as the toolchain.
    AttributionRule(owners.heap_is_corrupt_after_qnn, RootExperiment.QNN_GRAPH, _IN_QNN),
    AttributionRule(owners.crashes_in_qairt, RootExperiment.STACK, _IN_QNN),
    AttributionRule(owners.crashes_in_the_toolchain, RootExperiment.STACK, _IN_FRAMEWORK),
    AttributionRule(owners.crashes_elsewhere, RootExperiment.STACK, _IN_QUANTIZER),
    AttributionRule(owners.model_may_be_at_fault, RootExperiment.RESULT, _IN_QUANTIZER),
    # From here on the failure is an error or a wrong answer. First, those in which QNN has no part.
    AttributionRule(owners.export_fails, RootExperiment.ARBITER, [roots.noted_root, roots.failing_function]),
    AttributionRule(owners.has_no_control, RootExperiment.RESULT, _IN_QUANTIZER),
    AttributionRule(owners.quantizer_fails, RootExperiment.RESULT, _IN_FRAMEWORK),
    AttributionRule(owners.fails_without_qnn, RootExperiment.CONTROL_FLOW, _IN_FRAMEWORK),
    AttributionRule(owners.framework_raises, RootExperiment.STACK, _IN_FRAMEWORK),
    AttributionRule(owners.wrong_with_nothing_on_htp, RootExperiment.RESULT, _IN_FRAMEWORK),
    # QNN is asked for the wrong thing.
    AttributionRule(owners.outputs_are_misdeclared, RootExperiment.RESULT, _IN_FRAMEWORK),
    AttributionRule(owners.runtime_refuses_the_program, RootExperiment.RESULT, _IN_FRAMEWORK),
    AttributionRule(owners.a_note_fits, RootExperiment.RESULT, _IN_FRAMEWORK),
    AttributionRule(owners.argument_is_ignored, RootExperiment.DROPPED_ARGUMENT, _IN_FRAMEWORK),
    AttributionRule(owners.right_without_negative_index, RootExperiment.ORDINARY_VALUES, _IN_FRAMEWORK),
    AttributionRule(owners.op_is_half_quantized, RootExperiment.QNN_GRAPH, _IN_FRAMEWORK),
    # The rest are inferences. Both frameworks may make one mistake, and one may avoid a faulty QNN op.
    AttributionRule(owners.both_frameworks_fail_alike, RootExperiment.OTHER_FRAMEWORK, _IN_QNN),
    AttributionRule(owners.whole_case_is_wrong_in_both, RootExperiment.OTHER_FRAMEWORK, _IN_QNN),
    AttributionRule(owners.other_framework_is_right, RootExperiment.OTHER_FRAMEWORK, _IN_FRAMEWORK),
    # No other framework shows HTP computing the model.
    AttributionRule(owners.htp_accepts_and_then_fails, RootExperiment.QNN_GRAPH, _IN_QNN),
    AttributionRule(owners.output_is_unwritten, RootExperiment.RESULT, _IN_QNN),
    AttributionRule(owners.right_in_another_precision, RootExperiment.OTHER_PRECISION, _IN_QNN),
    AttributionRule(owners.one_op_is_right_on_ordinary_values, RootExperiment.ORDINARY_VALUES, _IN_QNN),
    AttributionRule(
        owners.precisions_agree_on_the_wrong_answer, RootExperiment.OTHER_PRECISION, _IN_FRAMEWORK
    ),
    AttributionRule(owners.values_are_extreme, RootExperiment.RESULT),
    AttributionRule(owners.nothing_decides, RootExperiment.RESULT),
)
RULES = (*DIRECT_RULES, *INDIRECT_RULES)


def attribute(evidence: RootEvidence) -> Attribution:
    """Name a fault's owner and its root, by the first rule that fits the evidence."""
    for rule in RULES:
        if owner := rule.test(evidence):
            return Attribution(owner, _root_by(rule, evidence, owner))
    raise AssertionError("the last rule must fit any evidence")


def owner_of_crash(run: ProbeResult) -> Owner:
    """Name the owner of a crash on which no experiment was made, from its native stack alone."""
    evidence = RootEvidence(failing_run=run)
    return next(owner for rule in INDIRECT_RULES if (owner := rule.test(evidence)))


def is_seen_directly(evidence: RootEvidence) -> bool:
    """Tell whether the fault shows in the framework's own code, so that no comparison can change that."""
    return any(rule.test(evidence) for rule in DIRECT_RULES)


def _root_by(rule: AttributionRule, evidence: RootEvidence, owner: Owner) -> RootCause | None:
    """Return the first root that the rule's finders see, with the experiment that shows it."""
    for find_root in rule.root_finders:
        if root := find_root(evidence, owner.name):
            return replace(root, experiment=root.experiment or rule.experiment)
    return None
