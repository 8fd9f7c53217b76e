"""Names a fault's owner and its root, from the evidence. No rule names an op."""

from suite.flows import FRAMEWORKS, htp, siblings
from suite.flows.base import Flow, framework_of
from suite.flows.framework import Owner
from suite.probes.prober import ProbeResult
from suite.probes.symptom import framework_of_result, same_wrong_answer, trace_of
from suite.records.inspection import Root
from suite.records.result import Problem, Stage, Status
from suite.triage.roots import (
    Evidence,
    differences,
    faulty_pass,
    half_quantized,
    python_root,
    root_for,
    same_ops,
    same_ops_and_parameters,
)

_LIBRARIES = {**htp.LIBRARIES, "libtorch": "pytorch", "libc10": "pytorch"}
# A control is held to 80 dB, so it may miss that by a rounding while the backend is far off.
_ALIKE_DB = 20.0


def comparisons(flow: Flow, onnx: bool) -> dict[str, str]:
    """The flows whose results tell whose fault a failure of `flow` is, by their role."""
    if not (control := framework_of(flow).control):
        return {}
    roles = {"control": control}
    if not flow.control:
        ours = [each for each in siblings(flow) if each.backend == flow.backend]
        theirs = [each for each in siblings(flow) if each not in ours]
        roles["float"] = ours[0].name
        if flow is ours[0] and (wide := [each for each in ours if each.precision == "16a8w"]):
            roles["precision"] = wide[0].name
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


def attribute(evidence: Evidence) -> tuple[Owner, Root]:
    if root := python_root(evidence):
        if faulty_pass(evidence):
            raises = evidence.inspection.unfinished == root
            reason = (
                "That pass raises."
                if raises
                else "On the CPU, the graph is right before that pass and not after."
            )
        elif evidence.needs_state:
            reason = (
                "The same ops are right on a copy of the buffer, so the fault is in how the buffer is kept."
            )
        elif evidence.export_root.text:
            reason = _of_export(evidence).reason
        else:
            reason = "The failure comes from that code, and not from QNN."
        return Owner(root.owner, reason), root
    owner = owner_of(evidence)
    return owner, root_for(owner.name, evidence)


def owner_of(evidence: Evidence) -> Owner:
    seen, others = evidence.seen, evidence.others
    result, symptom = seen.result, seen.symptom
    parts = framework_of_result(result)
    if evidence.corrupts_heap and evidence.ops and result.stage in (Stage.LOWER, Stage.LOAD, Stage.RUN):
        return Owner(
            "qairt", "The heap is corrupt once QNN has had the graph, so the process dies in any way, later."
        )
    if result.status is Status.CRASH:
        known = [each.libraries for each in (parts, *FRAMEWORKS.values())]
        for prefix, name in (pair for libraries in (*known, _LIBRARIES) for pair in libraries.items()):
            if symptom.library.startswith(prefix):
                return Owner(name, "The faulting frame is in its library, and no model should crash that.")
        return Owner("unknown", "The stack does not end in a library of the toolchain.")
    if result.status not in (Status.ERROR, Status.MISMATCH) or result.stage in (Stage.BUILD, Stage.REFERENCE):
        return Owner("unknown", "Nothing shows whether the model or the toolchain is at fault.")
    if result.stage is Stage.EXPORT:
        return _of_export(evidence)
    if not parts.control:
        return Owner("unknown", "The flow comes from a plugin, and has no control.")
    framework, name, bridge = parts.name, parts.title, parts.bridge or parts.name
    if result.stage is Stage.QUANTIZE:
        return Owner(framework, f"It goes wrong in {name}'s quantizer, before QNN is loaded.")
    if result.control or ("control" in others and fails_alike(others["control"], seen)):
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
    if evidence.wide_integers and result.status is Status.MISMATCH:
        return Owner(bridge, f"HTP has no 64-bit arithmetic, and {name} casts to 32 bits without a check.")
    if evidence.ignored:
        return Owner(
            bridge, f"`{evidence.ignored}` changes the right answer, and not the graph that {name} gives QNN."
        )
    if evidence.negative_index and evidence.right_if_ordinary:
        return Owner(bridge, f"QNN's ops take no negative index, and {name} passes one on. Others are right.")
    if half := half_quantized(evidence.inspection):
        return Owner(bridge, f"{name} gives QNN a `{half.type}` that is quantized on one side only.")
    return _by_the_other_framework(evidence) or _by_itself(evidence)


def fails_alike(one: ProbeResult, other: ProbeResult) -> bool:
    levels = [max(each.result.sqnr_db or 0.0, 0.0) for each in (one, other)]
    return one.symptom.same_way(other.symptom) and abs(levels[0] - levels[1]) <= _ALIKE_DB


def _of_export(evidence: Evidence) -> Owner:
    seen, framework = evidence.seen, framework_of_result(evidence.seen.result)
    if not needs_arbiter(seen):
        frames = trace_of(seen.result, seen.log).framework_frames(framework)
        if any(each.startswith(("torch/onnx/", "onnxscript/")) for each in frames):
            return Owner("pytorch", "The exception is raised in `torch.onnx.export`.")
        if seen.result.status is Status.MISMATCH:
            return Owner("pytorch", "The graph from `torch.export` already differs from eager mode.")
        return Owner("unknown", "`torch.export` refuses the model, which may or may not be exportable.")
    return framework.owner_of_export(evidence.arbiter, seen.result.status is Status.MISMATCH)


def _by_the_other_framework(evidence: Evidence) -> Owner | None:
    """QNN gave the error or the answer. It may have been asked the wrong thing."""
    seen, other = evidence.seen, evidence.others.get("other")
    if other is None:
        return None
    result, framework = seen.result, framework_of_result(seen.result)
    ours, theirs = framework.title, framework_of_result(other.result).title
    graphs = evidence.ops, evidence.graph_of("other")
    differ = differences(*graphs) if same_ops(*graphs) else None
    alike = other.symptom.same_way(seen.symptom)
    if alike and differ == {}:
        return Owner("qairt", "Both frameworks give QNN the same ops and parameters, and both fail.")
    if alike and (
        result.status is Status.ERROR or evidence.in_both or same_wrong_answer(result, other.result)
    ):
        return Owner(
            "qairt", "It fails in the same way through both frameworks, which build their QNN graphs apart."
        )
    if evidence.in_both and result.status is Status.MISMATCH:
        return Owner(
            "qairt",
            "The original case gave the same wrong answer through both frameworks, so it is in QAIRT, "
            f"unless both ask it the same wrong thing. This smaller model shows it through {ours} only.",
        )
    # It may keep some other op on the CPU.
    on_htp = other.result.status is Status.PASS or (other.result.status.is_right and differ is not None)
    if not on_htp or other.result.precision != result.precision:
        return None
    bridge = framework.bridge or framework.name
    if differ:
        values = ", ".join(f"`{name}` is {one} and not {two}" for name, (one, two) in differ.items())
        return Owner(
            bridge, f"HTP is right through {theirs}, with the same QNN ops. Through {ours}, {values}."
        )
    if differ is not None:
        return Owner(
            bridge,
            f"HTP is right through {theirs}, with the same QNN ops and parameters, so {ours} gives them "
            "other tensors.",
        )
    return Owner(
        bridge,
        f"HTP gets this model right through {theirs}, so the difference lies in what {ours} asks of QNN. "
        "That does not rule out a fault in the QNN op that it picks.",
    )


def _by_itself(evidence: Evidence) -> Owner:
    """No other framework shows HTP computing it."""
    result, ops = evidence.seen.result, evidence.ops
    if ops and result.status is Status.ERROR:
        return Owner(
            "qairt", f"HTP accepted each op when asked, and then failed to {result.stage} the graph."
        )
    if ops and result.unwritten_memory:
        return Owner("qairt", "HTP leaves a part of its output unwritten, and reports success.")
    for role in ("float", "precision"):
        theirs = evidence.graph_of(role)
        if same_ops_and_parameters(ops, theirs) and evidence.others[role].result.status.is_right:
            precision = evidence.others[role].result.precision
            return Owner("qairt", f"The same QNN ops, with the same parameters, are right in {precision}.")
    if evidence.right_if_ordinary and len(ops) == 1:
        return Owner(
            "qairt",
            "The same QNN op is right on everyday values, so the fault lies in how HTP treats these. "
            "That does not rule out a parameter that matters only for them.",
        )
    framework = framework_of_result(result)
    name = framework.title
    for other in filter(None, map(evidence.others.get, ("float", "precision"))):
        if (
            ops
            and not evidence.extreme
            and other.result.partitions
            and same_wrong_answer(result, other.result)
        ):
            return Owner(
                framework.bridge or framework.name,
                f"HTP's kernels for {result.precision} and {other.result.precision} agree on the wrong "
                f"answer, which points at what {name} asks of QNN. That does not rule out a step of QAIRT "
                "that both share.",
            )
    if evidence.extreme and result.status is Status.MISMATCH:
        return Owner(
            "unknown", "At these magnitudes a step inside the op may not fit fp16, whoever chose that step."
        )
    return Owner("unknown", f"No other graph shows HTP computing it right, so it may be {name} or QAIRT.")
