"""The table of rules that names a fault's owner and its root. The first rule that fits decides both.

To add a rule, write its test in `owners` or `inferences`, and give it a row here, above every weaker sign
that the same evidence shows. A row's root finders name a root only where an experiment shows one.
Knowledge that fits only one finding belongs in `notes` instead.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

from suite.flows.framework import Owner
from suite.probes.outcome import ProbeResult
from suite.triage import inferences, owners, python_stack, qnn_roots, roots, shared_causes
from suite.triage.evidence import RootEvidence
from suite.triage.flaws import flaw_of
from suite.triage.notes import note_on
from suite.triage.root_cause import RootCause, root_sentence

RootFinder = Callable[[RootEvidence], RootCause | None]


@dataclass(frozen=True)
class AttributionRule:
    """One row of the table: a test that names the owner, and where the root may then be."""

    test: Callable[[RootEvidence], Owner | None]
    # The first of these that finds a root gives the root. A fault may have an owner and no known root.
    root_finders: Sequence[RootFinder] = ()


@dataclass(frozen=True)
class Attribution:
    """Whose fault a failure is, and where the fault lies if an experiment shows that."""

    owner: Owner
    root: RootCause | None = None
    # The part that the failure's message or a note points at. No experiment stands behind it.
    suspect: str = ""
    # The cause from `shared_causes`, if the failure has one.
    headline: str = ""
    # A text that is equal where QNN fails on the same work, or one part of the lowering in the same way.
    likeness: str = ""

    @property
    def shared_cause(self) -> str:
        """Return the text that is equal for the failures that one fix would close, or nothing if none is."""
        whole_part = root_sentence(self.root) if self.root and self.root.is_one_fault else ""
        return self.headline or self.suspect or whole_part


_IN_QNN = [qnn_roots.empty_tensor, qnn_roots.qnn_op_under_a_condition]
_IN_GRAPH = [roots.ops_left_in_float, roots.int64_output, roots.wrong_parameters, roots.wrong_tensors]

# These rules see the fault in the framework's own code, so they need no comparison with another flow.
DIRECT_RULES = (
    AttributionRule(owners.feature_is_missing),
    AttributionRule(owners.right_on_a_copied_buffer, [roots.buffer_keeping]),
    AttributionRule(owners.pass_changes_the_answer, [roots.pass_that_changes_the_answer]),
    AttributionRule(owners.fault_goes_with_a_part, [roots.left_out_part]),
    AttributionRule(owners.pass_raises, [roots.raising_pass]),
    AttributionRule(owners.arbiter_blames_a_part, [roots.exporter_part]),
    AttributionRule(owners.message_names_a_part, [roots.translation_in_message]),
    AttributionRule(owners.stack_passes_through_a_part, [roots.failing_part]),
)
INDIRECT_RULES = (
    # The process dies, or never gets as far as the toolchain.
    AttributionRule(owners.heap_is_corrupt_after_qnn),
    AttributionRule(owners.crashes_in_qairt, _IN_QNN),
    AttributionRule(owners.crashes_in_the_toolchain, [roots.output_without_a_tensor, *_IN_GRAPH]),
    AttributionRule(owners.crashes_elsewhere),
    AttributionRule(owners.model_may_be_at_fault),
    # From here on the failure is an error or a wrong answer. First, those in which QNN has no part.
    AttributionRule(owners.export_fails),
    AttributionRule(owners.has_no_control),
    AttributionRule(owners.quantizer_fails),
    AttributionRule(owners.fails_without_qnn),
    AttributionRule(owners.framework_raises, _IN_GRAPH),
    AttributionRule(owners.wrong_with_nothing_on_htp),
    # QNN is asked for the wrong thing.
    AttributionRule(owners.outputs_are_misdeclared, _IN_GRAPH),
    AttributionRule(owners.runtime_refuses_the_program, [roots.ops_left_in_float]),
    AttributionRule(owners.argument_is_ignored, [roots.ignored_argument]),
    AttributionRule(owners.memory_order_is_ignored, [roots.ignored_memory_order]),
    AttributionRule(owners.right_without_negative_index, [roots.negative_index]),
    AttributionRule(owners.op_is_half_quantized, [roots.ops_left_in_float]),
    AttributionRule(owners.graph_has_a_flaw, [roots.flaw_in_the_graph]),
    # HTP has a limit that fails many ops.
    AttributionRule(owners.htp_fails_at_rank_five, [qnn_roots.rank_five]),
    AttributionRule(owners.htp_is_wrong_on_nonfinite_values, [qnn_roots.nonfinite_values]),
    # What was learnt by reading outweighs an inference, but no experiment above.
    AttributionRule(owners.a_note_blames_qairt, _IN_QNN),
    AttributionRule(owners.a_note_fits),
    # The rest are inferences. First come those in which another run has the same QNN ops.
    AttributionRule(inferences.argument_becomes_a_quantized_constant),
    AttributionRule(inferences.both_frameworks_fail_alike, _IN_QNN),
    AttributionRule(inferences.whole_case_is_wrong_in_both),
    AttributionRule(inferences.other_framework_is_right_with_same_ops, _IN_GRAPH),
    AttributionRule(inferences.htp_accepts_and_then_fails, _IN_QNN),
    AttributionRule(inferences.output_is_unwritten, _IN_QNN),
    AttributionRule(inferences.right_in_another_precision, _IN_QNN),
    AttributionRule(inferences.argument_is_passed_on_unchanged, _IN_QNN),
    # The other framework may be right only because it picks other QNN ops.
    AttributionRule(inferences.other_framework_is_right, _IN_GRAPH),
    AttributionRule(inferences.one_op_leaves_the_bridge_no_choice, _IN_QNN),
    AttributionRule(inferences.one_op_is_right_on_ordinary_values),
    AttributionRule(inferences.wrong_in_two_precisions),
    AttributionRule(inferences.graph_cannot_be_built),
    AttributionRule(inferences.values_are_extreme),
    AttributionRule(inferences.nothing_decides),
)
RULES = (*DIRECT_RULES, *INDIRECT_RULES)


def attribute(evidence: RootEvidence) -> Attribution:
    """Name a fault's owner and its root, by the first rule that fits the evidence."""
    rule, owner = next((rule, owner) for rule in RULES if (owner := rule.test(evidence)))
    root = next(filter(None, (find_root(evidence) for find_root in rule.root_finders)), None)
    is_one_part = rule in DIRECT_RULES and not _suspect_in_message(evidence)
    if root and is_one_part and not shared_causes.exports_integers_to_a_float_op(evidence):
        # That part explains the failure, whatever else the model shares with other failures.
        return _of_one_part(owner, root, evidence)
    if root and _contradicts_a_note(root, rule, evidence):
        root = None
    suspect = (
        _suspect_in_message(evidence)
        or _suspect_in_graph(evidence, rule)
        or _suspect_in_notes(evidence, rule)
    )
    likeness = qnn_roots.likeness(evidence, root) if owner.name == owners.QAIRT else ""
    return Attribution(owner, root, suspect, shared_causes.headline_of(evidence), likeness)


def _of_one_part(owner: Owner, root: RootCause, evidence: RootEvidence) -> Attribution:
    """Return the attribution to a part of the lowering, whose failures are one fault only if they look alike.

    A pass that raises on one op and gives a wrong answer for another has two mistakes.
    """
    if not root.is_one_fault:
        return Attribution(owner, root)
    symptom = evidence.failing_run.symptom
    likeness = f"{symptom.status} from {root_sentence(root)}: {symptom.cause}".removesuffix(": ")
    return Attribution(owner, replace(root, is_one_fault=False), likeness=likeness)


def _contradicts_a_note(root: RootCause, rule: AttributionRule, evidence: RootEvidence) -> bool:
    """Tell whether QAIRT is blamed for a note on one op, though the root would be another op."""
    note = note_on(evidence) if rule.test is owners.a_note_blames_qairt else None
    return note is not None and not all(op in note.suspect for op in root.place.qnn_ops)


def _suspect_in_message(evidence: RootEvidence) -> str:
    owner_and_part = python_stack.root_in_message(evidence.failing_run)
    return owner_and_part[1] if owner_and_part else ""


def _suspect_in_graph(evidence: RootEvidence, rule: AttributionRule) -> str:
    flaw = flaw_of(evidence) if rule.test is owners.graph_has_a_flaw else None
    return flaw.text(evidence.framework.title) if flaw else ""


def _suspect_in_notes(evidence: RootEvidence, rule: AttributionRule) -> str:
    """Return the suspect of the note that fits, unless a stronger rule has overruled that note's owner."""
    note = note_on(evidence)
    is_overruled = owners.a_note_fits(evidence) and rule.test not in (
        owners.a_note_fits,
        owners.a_note_blames_qairt,
    )
    return note.suspect.format(framework=evidence.framework.title) if note and not is_overruled else ""


def owner_of_crash(run: ProbeResult) -> Owner:
    """Name the owner of a crash on which no experiment was made, from its native stack alone."""
    evidence = RootEvidence(failing_run=run)
    return next(owner for rule in INDIRECT_RULES if (owner := rule.test(evidence)))


def is_seen_directly(evidence: RootEvidence) -> bool:
    """Tell whether the fault shows in the framework's own code, so that no comparison can change that."""
    return any(rule.test(evidence) for rule in DIRECT_RULES)


def is_settled(evidence: RootEvidence) -> bool:
    """Tell whether leaving out a part could add nothing: a root is proven, or no part can be at fault."""
    if owners.feature_is_missing(evidence) or owners.right_on_a_copied_buffer(evidence):
        return True
    is_in_qairt = owners.crashes_in_qairt(evidence) or inferences.both_frameworks_fail_alike(evidence)
    return bool(evidence.pass_that_changes_the_answer or is_in_qairt or evidence.corrupts_heap)
