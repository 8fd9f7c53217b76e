"""Names a fault's owner from the rung that departed and from how other flows fare. No rule names an op."""

from collections.abc import Mapping
from dataclasses import dataclass

from suite.flows.base import Flow
from suite.flows.builtin import BUILT_IN
from suite.result import Problem, Stage, Status
from suite.triage.bench import Seen
from suite.triage.symptom import same_wrong_answer, trace_of

NAMES = {"executorch": "ExecuTorch", "onnxruntime": "ONNX Runtime"}
_CONTROLS = {"executorch": "portable", "onnxruntime": "ort_cpu"}
# The part of each framework that talks to QNN.
_BRIDGES = {"executorch": "executorch", "onnxruntime": "onnxruntime-qnn"}
_LIBRARIES = {
    "libQnn": "qairt",
    "libHtp": "qairt",
    "libonnxruntime_providers_qnn": "onnxruntime-qnn",
    "libonnxruntime": "onnxruntime",
    "onnxruntime_pybind": "onnxruntime",
    "PyQnn": "executorch",
    "_portable_lib": "executorch",
    "libqnn_executorch": "executorch",
    "libexecutorch": "executorch",
    "libtorch": "pytorch",
    "libc10": "pytorch",
}
_ARBITRATED = {
    "invalid": ("pytorch", "ONNX's own checker rejects the model that the exporter wrote."),
    "wrong alike": (
        "pytorch",
        "The exported model gives the same wrong answer on ONNX Runtime's CPU provider and in ONNX's "
        "reference evaluator, so the translation is wrong.",
    ),
    "wrong": ("pytorch", "The exported model is wrong in ONNX's reference evaluator too."),
    "raises": ("pytorch", "The exported model does not run in ONNX's reference evaluator either."),
}


@dataclass(frozen=True)
class Owner:
    name: str
    reason: str


def witnesses(flow: Flow, onnx: bool) -> dict[str, str]:
    """The flows whose results tell whose fault a failure of `flow` is, by their role."""
    if flow.name not in BUILT_IN:
        return {}
    roles = {"control": _CONTROLS[flow.framework]}
    if not flow.control:
        bridged = [each for each in BUILT_IN.values() if not each.control]
        ours = [each for each in bridged if each.framework == flow.framework]
        theirs = [each for each in bridged if each.framework != flow.framework]
        roles["float"] = ours[0].name
        if not onnx:
            roles["other"] = next((e for e in theirs if e.precision == flow.precision), theirs[-1]).name
    return {role: name for role, name in roles.items() if name != flow.name}


def needs_arbiter(seen: Seen) -> bool:
    """Whether an ONNX model was exported, and then failed on the CPU provider."""
    if seen.result.stage is not Stage.EXPORT:
        return False
    return seen.symptom.rung.startswith("ONNX") or seen.symptom.site.startswith("onnxruntime/")


def owner_of(
    seen: Seen, others: Mapping[str, Seen], arbiter: str = "", extreme: bool = False, in_both: bool = False
) -> Owner:
    """`others` are the witnesses' results for the same model, by role.

    `extreme` is the model's. `in_both` says that the case had one wrong answer through both frameworks.
    """
    result, symptom = seen.result, seen.symptom
    if result.status is Status.CRASH:
        for prefix, name in _LIBRARIES.items():
            if symptom.library.startswith(prefix):
                return Owner(name, "The faulting frame is in its library, and no model should crash that.")
        return Owner("unknown", "The stack does not end in a library of the toolchain.")
    if result.status not in (Status.ERROR, Status.MISMATCH) or result.stage in (Stage.BUILD, Stage.REFERENCE):
        return Owner("unknown", "Nothing shows whether the model or the toolchain is at fault.")
    if result.stage is Stage.EXPORT:
        return _of_export(seen, arbiter)
    if result.flow not in BUILT_IN:
        return Owner("unknown", "The flow comes from a plugin, and has no control.")
    framework, name = result.framework, NAMES[result.framework]
    if result.stage is Stage.QUANTIZE:
        return Owner(framework, f"It goes wrong in {name}'s quantizer, before QNN is loaded.")
    control = others.get("control")
    if result.control or (control and control.symptom.same_way(symptom)):
        return Owner(framework, f"{name} fails in this way without QNN.")
    if symptom.site and framework == "onnxruntime":
        return Owner(_BRIDGES[framework], "ONNX Runtime itself raises, but only with the QNN provider.")
    if symptom.site:
        return Owner(framework, f"The exception is raised under {name}'s own code, and not by QNN.")
    if result.status is Status.MISMATCH and not result.partitions:
        return Owner(framework, f"No op ran on HTP, so {name} computed the wrong answer itself.")
    if symptom.problem in ("packed", Problem.DTYPE, Problem.SHAPE, Problem.COUNT):
        return Owner(_BRIDGES[framework], f"{name} declares the outputs' types and shapes to QNN.")
    if result.status is Status.ERROR and result.stage is not Stage.LOWER and result.fallback_ops:
        return Owner(framework, f"{name}'s runtime refuses a program that {name} made.")
    if "bad scale" in result.message and not result.precision.startswith("fp"):
        return Owner(framework, f"QNN refuses a scale that {name}'s quantizer chose.")
    # What a quantizer leaves alone runs in fp16.
    in_half = result.precision == "fp16" or (
        "float" in others and same_wrong_answer(result, others["float"].result)
    )
    if result.status is Status.MISMATCH and in_half and extreme:
        return Owner(
            "unknown",
            "The op's inputs and outputs fit fp16, but at these magnitudes a step inside it may not. "
            f"That step may be QNN's, or come of how {name} decomposes the op.",
        )
    return _of_backend(seen, others.get("other"), in_both)


def _of_export(seen: Seen, arbiter: str) -> Owner:
    if not needs_arbiter(seen):
        frames = trace_of(seen.result, seen.log).framework_frames()
        if any(each.startswith(("torch/onnx/", "onnxscript/")) for each in frames):
            return Owner("pytorch", "The exception is raised in `torch.onnx.export`.")
        if seen.result.status is Status.MISMATCH:
            return Owner("pytorch", "The graph from `torch.export` already differs from eager mode.")
        return Owner("unknown", "`torch.export` refuses the model, which may or may not be exportable.")
    if arbiter in _ARBITRATED:
        return Owner(*_ARBITRATED[arbiter])
    if arbiter == "right" and seen.result.status is Status.MISMATCH:
        return Owner(
            "onnxruntime", "The model is right in ONNX's reference evaluator, and wrong on the CPU provider."
        )
    return Owner("unknown", "The CPU provider refuses the exported model, and ONNX's checker does not.")


def _of_backend(seen: Seen, other: Seen | None, in_both: bool) -> Owner:
    """QNN gave the error or the answer. It may have been asked the wrong thing."""
    result = seen.result
    if other is None:
        return Owner("unknown", "No other framework ran this model, so nothing tells this one from QAIRT.")
    ours, theirs = NAMES[result.framework], NAMES[other.result.framework]
    alike = other.symptom.same_way(seen.symptom)
    if alike and (result.status is Status.ERROR or in_both or same_wrong_answer(result, other.result)):
        return Owner(
            "qairt",
            "It fails in the same way through both frameworks, so in QAIRT, "
            "unless both ask it the same wrong thing.",
        )
    if in_both and result.status is Status.MISMATCH:
        return Owner(
            "qairt",
            "The original case gave the same wrong answer through both frameworks, so it is in QAIRT, "
            f"unless both ask it the same wrong thing. This smaller model shows it through {ours} only.",
        )
    if other.result.status is Status.PASS and other.result.precision == result.precision:
        return Owner(
            _BRIDGES[result.framework],
            f"HTP gets this model right through {theirs}, so the difference lies in what {ours} asks of QNN. "
            "That does not rule out a fault in the QNN op that it picks.",
        )
    if other.result.status.fails:
        return Owner("unknown", f"It fails through {theirs} too, but differently.")
    return Owner("unknown", f"{theirs} does not show HTP computing it right, so it may be {ours} or QAIRT.")
