"""What the experiments on one reduced model showed. `examine` gathers it, and `rules` judges it."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from enum import Enum, auto

from suite.flows.framework import Framework
from suite.graph.nodes import Trait
from suite.probes.outcome import ProbeResult
from suite.probes.symptom import MARGIN_DB, framework_of_result
from suite.records.inspection import Inspection, OptionalPart, PassChange, QnnOp, Root
from suite.records.precision import FP16
from suite.records.result import Problem, Result, Stage, Status, stable_problem
from suite.triage.comparisons import FlowRole
from suite.triage.culprit import CulpritOps
from suite.triage.nearest import ModelChange, NearestPass
from suite.triage.qnn_graphs import (
    changes_kind,
    differences,
    main_ops,
    same_graph,
    same_ops,
    same_ops_and_parameters,
)

# A pass explains a wrong answer if it leaves the graph at most this much nearer than the backend was.
_EXPLAINS_DB = 15.0
# Any graph loses a little in fp16, so an SQNR above this level excuses no failure.
_ORDINARY_FP16_DB = 40.0
# This much of an exception must recur in the failure's message for the two to count as the same.
_MATCHED_CHARS = 40
# The intermediate model that torch.export makes, before any framework has seen it.
EXPORTED_GRAPH = "exported graph"


class ArgumentProof(Enum):
    """How an argument was seen to leave no trace in the QNN graph."""

    # With another value, the very same graph is right.
    PASSES = auto()
    # The same, but the framework hides the values of some float constants. The argument is no float.
    PASSES_WITH_UNSEEN_FLOATS = auto()
    # With a slightly different value, the very same graph is nearer to the right answer, or further from it.
    MOVES_THE_ANSWER = auto()


@dataclass(frozen=True, kw_only=True)
class RootEvidence:
    """All that is known of one reduced model, from which its fault's owner and root are named."""

    # The model's run in the flow that fails, and the passes and QNN graph of that lowering.
    failing_run: ProbeResult
    inspection: Inspection = field(default_factory=Inspection)
    # Whether that lowering was watched. If so, an empty graph means that none was finished.
    was_inspected: bool = False
    # The QNN graph of the part of the exported ONNX model that is wrong on its own, if one was found.
    isolated_inspection: Inspection | None = None
    # The same model's runs in other flows.
    comparisons: Mapping[FlowRole, ProbeResult] = field(default_factory=dict)
    # What had to be changed for the other framework to put the model on HTP, as a draft says it.
    change_for_delegation: str = ""
    # What the framework's arbiter makes of the exported model, and the part of the exporter that it blames.
    arbiter_verdict: str = ""
    faulty_exporter_part: Root | None = None
    # The part without which the fault is gone, with that run, and the parts without which it stays.
    faulty_part: OptionalPart | None = None
    run_without_part: ProbeResult | None = None
    innocent_parts: Sequence[OptionalPart] = ()
    # The first change of the model with which it passes, and those with which it fails as before.
    nearest_pass: NearestPass | None = None
    failed_changes: Sequence[ModelChange] = ()
    # An argument that changes the right answer, and not the graph that QNN is given.
    ignored_argument: str = ""
    argument_proof: ArgumentProof = ArgumentProof.PASSES
    culprit: CulpritOps | None = None
    culprit_is_onnx: bool = False
    nodes: int = 0
    # Whether the same ops are right on a copy of the buffer that they mutate.
    needs_state: bool = False
    corrupts_heap: bool = False
    # Whether the original case had one wrong answer through both frameworks.
    case_fails_in_both: bool = False
    # Whether the inputs have integers that 32 bits cannot hold, values that a step inside an op may lose
    # in fp16, or an index that counts from the end.
    has_wide_integers: bool = False
    has_extreme_values: bool = False
    has_negative_index: bool = False
    has_nonfinite_values: bool = False
    has_empty_tensor: bool = False
    has_unusual_rank: bool = False
    has_no_float_input: bool = False
    # Whether HTP is right, with the same QNN ops and parameters, in the cut's `ordinary` form.
    right_if_ordinary: bool = False

    def with_comparison(self, role: FlowRole, run: ProbeResult) -> "RootEvidence":
        """Return this evidence with the model's run in one more flow."""
        return replace(self, comparisons={**self.comparisons, role: run})

    def without_other_framework(self) -> "RootEvidence":
        """Return this evidence without anything that the other framework showed."""
        kept = dict(self.comparisons)
        kept.pop(FlowRole.OTHER_FRAMEWORK, None)
        return replace(self, comparisons=kept, case_fails_in_both=False)

    def fails_without(self, trait: Trait) -> bool:
        """Tell whether the model was seen to fail as before once its tensors no longer had this trait."""
        return any(change.trait is trait for change in self.failed_changes)

    @property
    def unseen_change(self) -> ModelChange | None:
        """Return the change that makes the model pass, if it leaves no trace in the QNN graph."""
        nearest = self.nearest_pass
        if not (self.is_wrong_answer and nearest and nearest.run.inspection):
            return None
        return nearest.change if same_graph(self.inspection, nearest.run.inspection) else None

    @property
    def result(self) -> Result:
        return self.failing_run.result

    @property
    def framework(self) -> Framework:
        return framework_of_result(self.result)

    @property
    def bridge(self) -> str:
        """Return the owner of the code that builds the QNN graph."""
        return self.framework.bridge or self.framework.name

    @property
    def is_wrong_answer(self) -> bool:
        return self.result.status is Status.MISMATCH

    @property
    def qnn_ops(self) -> list[QnnOp]:
        """Return the main ops of the graph that QNN was given. There are none if QNN was not reached."""
        return main_ops(self.inspection)

    @property
    def suspect_ops(self) -> list[QnnOp]:
        """Return the fewest QNN ops that are known to hold the fault.

        Where a graph only moves and converts its data, those are the casts that can change a value.
        """
        ops = main_ops(self.isolated_inspection) or self.qnn_ops
        return [op for op in ops if changes_kind(op)] or ops

    @property
    def passing_ops(self) -> list[QnnOp]:
        """Return the main QNN ops of the nearest model that passes."""
        return main_ops(self.nearest_pass.run.inspection) if self.nearest_pass else []

    @property
    def passes_with_same_ops(self) -> bool:
        """Tell whether the nearest passing model gives QNN the same ops, with the same parameters."""
        return same_ops_and_parameters(self.qnn_ops, self.passing_ops)

    def qnn_ops_in(self, role: FlowRole) -> list[QnnOp]:
        """Return the main ops of the graph that another flow gave QNN."""
        run = self.comparisons.get(role)
        return main_ops(run.inspection) if run else []

    @property
    def other_framework_run(self) -> ProbeResult | None:
        return self.comparisons.get(FlowRole.OTHER_FRAMEWORK)

    @property
    def parameter_differences(self) -> dict[str, tuple[str, str]] | None:
        """Return the QNN parameters on which the frameworks differ, or None if their QNN ops differ."""
        theirs = self.qnn_ops_in(FlowRole.OTHER_FRAMEWORK)
        return differences(self.qnn_ops, theirs) if same_ops(self.qnn_ops, theirs) else None

    @property
    def pass_that_changes_the_answer(self) -> Root | None:
        """Return the first pass after which the graph, on the CPU, fails as the backend does."""
        return next((change.root for change in self.inspection.changes if self._explains(change)), None)

    @property
    def raising_pass(self) -> Root | None:
        """Return the pass that was at work at the failure."""
        unfinished = self.inspection.unfinished
        # torch's own passes raise on a graph that an earlier pass spoilt, and they are never `whole`.
        return unfinished if unfinished and unfinished.whole else None

    @property
    def has_spoilt_graph(self) -> bool:
        """Tell whether any pass left a graph that fails on the CPU, in whatever way."""
        return any(change.spoils_the_graph for change in self.inspection.changes)

    @property
    def within_fp16(self) -> bool:
        """Tell whether the graph that QNN was given is as wrong on the CPU, in fp16."""
        cpu_db = self.inspection.half_db
        is_wrong_in_fp16 = self.is_wrong_answer and self.result.number_format == FP16
        if cpu_db is None or not is_wrong_in_fp16 or self.pass_that_changes_the_answer:
            return False
        return self._has_wrong_values and cpu_db <= min(self._backend_db, _ORDINARY_FP16_DB) + MARGIN_DB

    def _explains(self, change: PassChange) -> bool:
        """Tell whether what a pass did to the graph on the CPU is the failure itself."""
        if not self.is_wrong_answer:
            raised = _letters_of(change.raised)[:_MATCHED_CHARS]
            return bool(raised) and raised in _letters_of(self.result.cause)
        if self.result.stage is Stage.QUANTIZE and change.stage is not Stage.QUANTIZE:
            return False
        if self._has_wrong_values:
            return change.kind == Problem.VALUES and change.sqnr_db <= max(self._backend_db, 0) + _EXPLAINS_DB
        return change.kind == self.failing_run.symptom.problem

    @property
    def _has_wrong_values(self) -> bool:
        return stable_problem(self.failing_run.symptom.problem) == Problem.VALUES

    @property
    def _backend_db(self) -> float:
        """Return the SQNR of the worst output. A wrong NaN or Inf counts as no signal at all."""
        if any(output.problem is Problem.NONFINITE for output in self.result.outputs):
            return 0.0
        return self.result.sqnr_db or 0.0


def needs_arbiter(run: ProbeResult) -> bool:
    """Tell whether a framework exported the model, and its own runtime then failed on the export."""
    framework = framework_of_result(run.result)
    if run.result.stage is not Stage.EXPORT or not framework.arbiter:
        return False
    is_wrong_after_export = run.symptom.rung not in ("", EXPORTED_GRAPH)
    return is_wrong_after_export or run.symptom.site.startswith(f"{framework.name}/")


def _letters_of(exception: str) -> str:
    """Drop an exception's spaces and punctuation, which change when it is put on one line."""
    return re.sub(r"\W+", "", exception)
