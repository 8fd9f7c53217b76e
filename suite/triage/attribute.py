"""Names a fault's owner from the rung that departed and from how other flows fare. No rule names an op."""

from collections.abc import Mapping

from suite.flows import FRAMEWORKS, htp, siblings
from suite.flows.base import Flow, framework_of
from suite.flows.framework import Owner
from suite.probes.prober import ProbeResult
from suite.probes.symptom import framework_of_result, same_wrong_answer, trace_of
from suite.records.result import Problem, Stage, Status

_LIBRARIES = {**htp.LIBRARIES, "libtorch": "pytorch", "libc10": "pytorch"}


def comparisons(flow: Flow, onnx: bool) -> dict[str, str]:
    """The flows whose results tell whose fault a failure of `flow` is, by their role."""
    if not (control := framework_of(flow).control):
        return {}
    roles = {"control": control}
    if not flow.control:
        ours = [each for each in siblings(flow) if each.backend == flow.backend]
        theirs = [each for each in siblings(flow) if each not in ours]
        roles["float"] = ours[0].name
        if theirs and not onnx:
            roles["other"] = next((e for e in theirs if e.precision == flow.precision), theirs[-1]).name
    return {role: name for role, name in roles.items() if name != flow.name}


def needs_arbiter(seen: ProbeResult) -> bool:
    """Whether a framework exported the model, and its own runtime then failed on that."""
    framework = framework_of_result(seen.result)
    if seen.result.stage is not Stage.EXPORT or not framework.arbiter:
        return False
    return seen.symptom.rung not in ("", "exported graph") or seen.symptom.site.startswith(
        f"{framework.name}/"
    )


def owner_of(
    seen: ProbeResult,
    others: Mapping[str, ProbeResult],
    arbiter: str = "",
    extreme: bool = False,
    in_both: bool = False,
) -> Owner:
    """`others` are the results of `comparisons` for the same model, by role.

    `extreme` is the model's. `in_both` says that the case had one wrong answer through both frameworks.
    """
    result, symptom = seen.result, seen.symptom
    parts = framework_of_result(result)
    if result.status is Status.CRASH:
        known = [each.libraries for each in (parts, *FRAMEWORKS.values())]
        for prefix, name in (pair for libraries in (*known, _LIBRARIES) for pair in libraries.items()):
            if symptom.library.startswith(prefix):
                return Owner(name, "The faulting frame is in its library, and no model should crash that.")
        return Owner("unknown", "The stack does not end in a library of the toolchain.")
    if result.status not in (Status.ERROR, Status.MISMATCH) or result.stage in (Stage.BUILD, Stage.REFERENCE):
        return Owner("unknown", "Nothing shows whether the model or the toolchain is at fault.")
    if result.stage is Stage.EXPORT:
        return _of_export(seen, arbiter)
    if not parts.control:
        return Owner("unknown", "The flow comes from a plugin, and has no control.")
    framework, name, bridge = parts.name, parts.title, parts.bridge or parts.name
    if result.stage is Stage.QUANTIZE:
        return Owner(framework, f"It goes wrong in {name}'s quantizer, before QNN is loaded.")
    control = others.get("control")
    if result.control or (control and control.symptom.same_way(symptom)):
        return Owner(framework, f"{name} fails in this way without QNN.")
    if symptom.site and parts.bridge:
        return Owner(bridge, f"{name} itself raises, but only with the QNN provider.")
    if symptom.site:
        return Owner(framework, f"The exception is raised under {name}'s own code, and not by QNN.")
    if result.status is Status.MISMATCH and not result.partitions:
        return Owner(framework, f"No op ran on HTP, so {name} computed the wrong answer itself.")
    if symptom.problem in ("packed", Problem.DTYPE, Problem.SHAPE, Problem.COUNT):
        return Owner(bridge, f"{name} declares the outputs' types and shapes to QNN.")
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


def _of_export(seen: ProbeResult, arbiter: str) -> Owner:
    framework = framework_of_result(seen.result)
    if not needs_arbiter(seen):
        frames = trace_of(seen.result, seen.log).framework_frames(framework)
        if any(each.startswith(("torch/onnx/", "onnxscript/")) for each in frames):
            return Owner("pytorch", "The exception is raised in `torch.onnx.export`.")
        if seen.result.status is Status.MISMATCH:
            return Owner("pytorch", "The graph from `torch.export` already differs from eager mode.")
        return Owner("unknown", "`torch.export` refuses the model, which may or may not be exportable.")
    return framework.owner_of_export(arbiter, seen.result.status is Status.MISMATCH)


def _of_backend(seen: ProbeResult, other: ProbeResult | None, in_both: bool) -> Owner:
    """QNN gave the error or the answer. It may have been asked the wrong thing."""
    result = seen.result
    if other is None:
        return Owner("unknown", "No other framework ran this model, so nothing tells this one from QAIRT.")
    framework = framework_of_result(result)
    ours, theirs = framework.title, framework_of_result(other.result).title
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
            framework.bridge or framework.name,
            f"HTP gets this model right through {theirs}, so the difference lies in what {ours} asks of QNN. "
            "That does not rule out a fault in the QNN op that it picks.",
        )
    if other.result.status.fails:
        return Owner("unknown", f"It fails through {theirs} too, but differently.")
    return Owner("unknown", f"{theirs} does not show HTP computing it right, so it may be {ours} or QAIRT.")
