"""The causes that fail many unlike models, and that one fix would close. No cause names an op.

Findings that have one owner and one shared cause are merged, whether or not their root is proven.
"""

from suite.flows import htp
from suite.graph.nodes import Trait
from suite.records.result import Stage, Status
from suite.triage.evidence import RootEvidence
from suite.triage.qnn_graphs import half_quantized, highest_rank, named_in

# Each is the headline of the merged finding, and findings.json stores it, so its wording is fixed.
KEPT_WHOLE = "An op that is kept whole for HTP fails to lower when HTP refuses it, and does not fall back"
LEFT_IN_FLOAT = "A quantized model gives QNN an op that is quantized on one side only"
RANK_FIVE = "HTP accepts ops on rank-5 tensors, and then cannot compile them"
NONFINITE = "NaN and infinity give wrong answers on HTP"
EMPTY_TENSOR = "An empty tensor crashes HTP's compiler"
EMPTY_TENSOR_ERROR = "HTP accepts ops on an empty tensor, and then cannot compile them"
NEGATIVE_INDEX = "A negative index is passed on to QNN, whose ops take none"
INTEGERS_IN_FLOAT_OP = "Translations give integers to ONNX ops that take only floats"

_HIGHEST_RANK = 5


def headline_of(evidence: RootEvidence) -> str:
    """Return the shared cause that a failure has, or nothing if it has none of these."""
    causes = {
        KEPT_WHOLE: bool(evidence.framework.refused_op(evidence.result.cause)),
        LEFT_IN_FLOAT: half_quantized(evidence.inspection) is not None,
        RANK_FIVE: fails_at_rank_five(evidence),
        NONFINITE: is_wrong_on_nonfinite_values(evidence),
        EMPTY_TENSOR: _crashes_on_an_empty_tensor(evidence),
        EMPTY_TENSOR_ERROR: _fails_to_compile_an_empty_tensor(evidence),
        NEGATIVE_INDEX: evidence.has_negative_index and evidence.right_if_ordinary,
        INTEGERS_IN_FLOAT_OP: exports_integers_to_a_float_op(evidence),
    }
    return next((headline for headline, fits in causes.items() if fits), "")


def fails_at_rank_five(evidence: RootEvidence) -> bool:
    """Tell whether HTP finds no kernel for a model or an op of rank 5, unless it finds none at rank 4."""
    failing_ops = named_in(evidence.result.message, evidence.inspection.qnn)
    return (
        evidence.result.status is Status.ERROR
        and htp.NO_KERNEL_FITS in evidence.result.message
        and (evidence.has_unusual_rank or highest_rank(failing_ops) == _HIGHEST_RANK)
        and highest_rank(evidence.inspection.qnn) == _HIGHEST_RANK
        and not evidence.fails_without(Trait.RANK)
    )


def is_wrong_on_nonfinite_values(evidence: RootEvidence) -> bool:
    """Tell whether the same QNN ops are wrong on NaN or infinity, and right on finite values."""
    return evidence.is_wrong_answer and evidence.has_nonfinite_values and evidence.right_if_ordinary


def exports_integers_to_a_float_op(evidence: RootEvidence) -> bool:
    """Tell whether ONNX's checker rejects an exported model, and takes it once the input is a float."""
    nearest = evidence.nearest_pass
    is_invalid = evidence.arbiter_verdict == "invalid" and not evidence.is_wrong_answer
    return is_invalid and nearest is not None and nearest.change.trait is Trait.NOT_FLOAT


def _fails_to_compile_an_empty_tensor(evidence: RootEvidence) -> bool:
    return (
        evidence.result.status is Status.ERROR
        and evidence.result.stage is Stage.LOWER
        and bool(evidence.qnn_ops)
        and not evidence.failing_run.symptom.site
        and evidence.has_empty_tensor
        and not evidence.fails_without(Trait.EMPTY)
    )


def _crashes_on_an_empty_tensor(evidence: RootEvidence) -> bool:
    return (
        evidence.result.status is Status.CRASH
        and evidence.result.stage is Stage.LOWER
        and evidence.failing_run.symptom.library.startswith(tuple(htp.LIBRARIES))
        and evidence.has_empty_tensor
        and not evidence.fails_without(Trait.EMPTY)
    )
