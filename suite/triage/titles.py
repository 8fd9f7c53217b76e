"""A finding in one line of Markdown."""

import re

from suite.graph.nodes import MAGNITUDE, NEGATIVE_INDEX
from suite.probes.symptom import framework_of_result, wrong_output
from suite.records.result import REQUIREMENT, Problem, Stage, Status
from suite.report.findings import STATE
from suite.report.text import span
from suite.triage.finding import Finding

_DOING = {
    Stage.BUILD: "build", Stage.REFERENCE: "run in eager mode", Stage.EXPORT: "export",
    Stage.QUANTIZE: "quantize", Stage.LOWER: "lower", Stage.SERIALIZE: "serialize", Stage.LOAD: "load",
    Stage.RUN: "run", Stage.COMPARE: "run",
}  # fmt: skip
_RUNGS = {
    "exported graph": "after torch.export",
    "ONNX model on the CPU provider": "after export to ONNX",
    "graph prepared for quantization": "once prepared for quantization",
    "quantizer's simulation": "once quantized",
}
# Most tensors have negative values, so the sign of these is no trigger.
_DATA = ("self", "input", "other", "tensors", "source", "src", "values", "weight", "bias")
_OPS_NAMED = 4
_CALL_CHARS = 72
_OF_VALUES = (NEGATIVE_INDEX, "NaN or Inf", "values past", MAGNITUDE)


def title(finding: Finding) -> str:
    result, symptom = finding.seen.result, finding.seen.symptom
    doing, what = _DOING.get(result.stage or Stage.RUN, "run"), _subject(finding)
    precisions = {member.failure.result.precision for member in finding.members}
    precision = f" in {span(result.precision)[1:-1]}" if _plain(result.precision, precisions) else ""
    if finding.lead.corrupts_heap:
        text = f"{what} corrupts the heap{precision}: the process then crashes or hangs"
    elif finding.lead.culprit == STATE:
        holds = "holds uninitialised memory" if result.unwritten_memory else "loses its value"
        text = f"A mutated buffer, such as a KV cache, {holds} on HTP"
    elif result.status is Status.CRASH:
        library = f" in {span(symptom.library)}" if symptom.library else ""
        text = f"{what} crashes at the {doing} stage, with {span(symptom.signal)}{library}"
    elif result.rung == REQUIREMENT:
        text = f"{what} misses {span('--require ' + ', '.join(result.missed))}{precision}"
    elif result.status is Status.MISMATCH:
        backend = ("on the CPU" if result.control else "on HTP") + precision
        text = f"{what} {_wrongness(finding)} {_RUNGS.get(symptom.rung, backend)}"
    elif result.status in (Status.TIMEOUT, Status.OOM):
        text = f"{what} runs out of {'time' if result.status is Status.TIMEOUT else 'memory'}"
    else:
        precision *= result.stage not in (Stage.BUILD, Stage.REFERENCE, Stage.EXPORT)
        text = f"{what} fails to {doing}{precision}: {_cause(result.message)}"
    return _prefix(finding) + text


def _plain(precision: str, precisions: set[str]) -> bool:
    """Whether every member has this one precision, and it is a word."""
    return precisions == {precision} and precision != "fp32" and precision.replace("_", "").isalnum()


def _prefix(finding: Finding) -> str:
    result = finding.seen.result
    framework = framework_of_result(result)
    if result.status is Status.INVALID:
        return ""
    if framework.arbiter and result.stage is Stage.EXPORT:
        return "[ONNX] "
    if result.control or result.stage in (Stage.BUILD, Stage.REFERENCE, Stage.EXPORT):
        return ""
    return framework.tag and f"{framework.tag} "


def _subject(finding: Finding) -> str:
    reduced = finding.reduced or finding.lead.reduced
    names = [step.op.split(".")[1] if "." in step.op else step.op for step in finding.steps]
    if not reduced or not 0 < len(set(names)) <= _OPS_NAMED:
        return span(finding.lead.failure.result.case, 80)
    shown = [
        name + f"({', '.join(details)})" * bool(details and finding.status is Status.MISMATCH)
        for name, details in zip(names, _details(finding), strict=True)
    ]
    if len(names) == 1 and finding.steps[0].op != names[0] and len(reduced.lines) <= 2:
        call = re.sub(r"^return |^[\w, ()]+ = |self\.|torch\.ops\.", "", reduced.lines[0])
        shown = [call] if len(call) <= _CALL_CHARS else shown
    # An export sees no values, so they cannot be why it fails.
    blind = finding.status is not Status.MISMATCH and finding.seen.result.stage is Stage.EXPORT
    telling = list(dict.fromkeys([*_triggers(finding), *reduced.traits]))
    telling = [each for each in telling if not (blind and each.startswith(_OF_VALUES))]
    if (
        not telling
        and reduced.tensors
        and re.fullmatch(r"[\w.]+(\([a-z_]\w*(, [a-z_]\w*)*\))?", "+".join(shown))
    ):
        # Nothing else says what is special about this use of a common op.
        telling = [f"input shape {list(reduced.tensors[0][2])}"]
    traits = " and ".join(telling[:2])
    return " + ".join(map(span, dict.fromkeys(shown))) + (f" with {traits}" if traits else "")


def _details(finding: Finding) -> list[list[str]]:
    """For each node, what its required arguments choose, and the optional ones that the fault needs."""
    assert finding.lead.reduction
    cut = finding.lead.reduction.cut
    return [
        [
            *step.choices,
            *(
                f"{k}={v}" if v.startswith('"') else k
                for k, v in step.keywords.items()
                if k not in cut.dropped(index)
            ),
        ]
        for index, step in zip(cut.nodes, finding.steps, strict=True)
    ]


def _triggers(finding: Finding) -> list[str]:
    """What an equal spelling showed to matter, and what is unusual about the arguments that the fault
    needs."""
    words = [finding.cured_by_avoiding]
    facts = [fact for each in finding.lead.trigger.values() for fact in each]
    for name, _, fact in (each.partition(": ") for each in facts):
        is_axis = any(f"{name}: {each}" in facts for each in ("first", "last", "inner")) or name.startswith(
            "dim"
        )
        if fact == "unbatched":
            words.append("an unbatched input")
        elif name in ("index", "indices") and fact in ("int32", "negative"):
            words.append("int32 indices" if fact == "int32" else NEGATIVE_INDEX)
        elif fact == "negative" and not is_axis and name not in _DATA:
            words.append(f"a negative {span(name)}")
    return list(filter(None, words))


def _wrongness(finding: Finding) -> str:
    output = wrong_output(finding.seen.result)
    if finding.seen.symptom.problem == "packed":
        return "returns int32 data in an int64 output"
    if not output or output.problem is Problem.COUNT:
        return "returns the wrong number of outputs"
    if output.problem in (Problem.SHAPE, Problem.DTYPE):
        return f"returns the wrong {output.problem}"
    if output.problem is Problem.NONFINITE:
        return "gets NaN or Inf wrong"
    return (
        "is inaccurate" if (output.sqnr_db or 0.0) >= 20 and "float" in output.dtype else "gives wrong values"
    )


def _cause(message: str) -> str:
    """The first sentence, without the names that export made up."""
    message = re.sub(
        r"^(RuntimeError|EPFail|Fail): |(?<=[Nn]ode )([(']?node_\w+[)']? |aten_\w+ )", "", message
    )
    message = message.removeprefix("InvalidGraph: This is an invalid model. ")
    return span(re.split(r"(?<=[a-z])\. (?=[A-Z])", message)[0].rstrip("."), 110)
