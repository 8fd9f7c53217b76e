"""Words a finding as one line of Markdown: the ops, what is unusual about them, and how they fail."""

import re
from collections.abc import Collection

from suite.graph.nodes import NEGATIVE_INDEX, ReducedModel, Step, Trait
from suite.probes.symptom import framework_of_result, wrong_output
from suite.records import triggers
from suite.records.faults import PACKED
from suite.records.result import REQUIREMENT, Problem, Result, Stage, Status
from suite.report.text import plural, span
from suite.triage.common import short_name
from suite.triage.evidence import EXPORTED_GRAPH, needs_arbiter
from suite.triage.finding import Finding
from suite.triage.nearest import literal_in
from suite.triage.notes import note_on

# No backend and no precision plays a part in these stages.
BEFORE_BACKEND = (Stage.BUILD, Stage.REFERENCE, Stage.EXPORT)

_VERB_OF_STAGE = {
    Stage.BUILD: "build",
    Stage.REFERENCE: "run in eager mode",
    Stage.EXPORT: "export",
    Stage.QUANTIZE: "quantize",
    Stage.LOWER: "lower",
    Stage.SERIALIZE: "serialize",
    Stage.LOAD: "load",
    Stage.RUN: "run",
    Stage.COMPARE: "run",
}
# When the answer went wrong, by the intermediate model that first gave it.
_WHEN_OF_RUNG = {
    EXPORTED_GRAPH: "after torch.export",
    "ONNX model on the CPU provider": "after export to ONNX",
    "graph prepared for quantization": "once prepared for quantization",
    "quantizer's simulation": "once quantized",
}
# Most tensors have negative values, so the sign of these arguments is no trigger.
_DATA_ARGUMENTS = ("self", "input", "other", "tensors", "source", "src", "values", "weight", "bias")
_TRAITS_OF_VALUES = (Trait.NEGATIVE_INDEX, Trait.NOT_FINITE, Trait.PAST_INT32, Trait.MAGNITUDE)
# One op, or a call of it whose arguments are all variables.
_BARE_CALL = re.compile(r"[\w.]+(\([a-z_]\w*(, [a-z_]\w*)*\))?")
# The name of a case that the fuzzer made ends in a digest, and tells a reader nothing.
_GENERATED_NAME = re.compile(r"_[0-9a-f]{6}$")
_MOST_OPS_NAMED = 4
_MOST_FEATURES_NAMED = 2
_MOST_CALL_CHARS = 72
# An answer with at least this SQNR is called inaccurate, and not wrong.
_INACCURATE_DB = 20


def title(finding: Finding) -> str:
    """Return the title of a finding's draft."""
    # One of several models would make a shared cause look like the fault of that model's op.
    shared = finding.attribution.headline if finding.merged and not finding.reviewed_subject else ""
    return _tracker_tag(finding.shown_run.result) + (shared or _headline(finding))


def _tracker_tag(result: Result) -> str:
    """Return the tag with which titles start in the tracker, followed by a space, or return nothing."""
    framework = framework_of_result(result)
    if result.status is Status.INVALID:
        return ""
    if framework.arbiter and result.stage is Stage.EXPORT:
        return "[ONNX] "
    if result.control or result.stage in BEFORE_BACKEND or not framework.tag:
        return ""
    return f"{framework.tag} "


def _headline(finding: Finding) -> str:
    """Say what fails, and how."""
    result, symptom = finding.shown_run.result, finding.shown_run.symptom
    model, in_precision = finding.reviewed_subject or _failing_model(finding), _in_precision(finding)
    verb = _VERB_OF_STAGE[result.stage or Stage.RUN]
    if finding.lead.corrupts_heap:
        return f"{model} corrupts the heap{in_precision}: the process then crashes or hangs"
    if finding.lead.needs_state:
        fate = "holds uninitialised memory" if result.unwritten_memory else "loses its value"
        return f"A mutated buffer, such as a KV cache, {fate} on HTP"
    if result.status is Status.CRASH:
        in_library = f" in {span(symptom.library)}" if symptom.library else ""
        return f"{model} crashes at the {verb} stage, with {span(symptom.signal)}{in_library}"
    if result.rung == REQUIREMENT:
        return f"{model} misses {span('--require ' + ', '.join(result.missed))}{in_precision}"
    if result.status is Status.MISMATCH:
        processor = "the CPU" if result.control else "HTP"
        when = _WHEN_OF_RUNG.get(symptom.rung, f"on {processor}{in_precision}")
        return f"{model} {_wrongness(finding)} {when}"
    if result.status in (Status.TIMEOUT, Status.OOM):
        return f"{model} runs out of {'time' if result.status is Status.TIMEOUT else 'memory'}"
    if needs_arbiter(finding.shown_run):
        return f"{model} is exported as a model that the runtime refuses: {_cause(result.message)}"
    if result.stage in BEFORE_BACKEND:
        in_precision = ""
    return f"{model} fails to {verb}{in_precision}: {_cause(result.message)}"


def _in_precision(finding: Finding) -> str:
    """Return a phrase such as " in 8a8w" if every failure has that precision, or else nothing."""
    precision = finding.shown_run.result.precision
    is_shared = {result.precision for result in finding.results} == {precision}
    # A plug-in names its own precision, and only a plain word is safe outside a code span.
    is_plain_word = precision.replace("_", "").isalnum()
    return f" in {precision}" if is_shared and is_plain_word and precision != "fp32" else ""


def _failing_model(finding: Finding) -> str:
    """Name the reduced model's ops and what is unusual about them, or the case if the ops are many."""
    reduced, case = finding.reduced or finding.lead.reduced, finding.lead.failure.result.case
    distinct_ops = list(dict.fromkeys(short_name(step.op) for step in finding.steps))
    if not (reduced and distinct_ops):
        return span(case, 80)
    if len(distinct_ops) > _MOST_OPS_NAMED:
        first_ops = " + ".join(map(span, distinct_ops[:_MOST_OPS_NAMED]))
        more = plural(len(distinct_ops) - _MOST_OPS_NAMED, "more op")
        return f"{first_ops} + {more}" if _GENERATED_NAME.search(case) else span(case, 80)
    calls = _calls(finding, reduced)
    ops = " + ".join(span(call) for call in dict.fromkeys(calls))
    if trigger := _trigger(finding):
        return ops if trigger.strip("`") in ops else f"{ops} with {trigger}"
    features = _unusual_features(finding, reduced)
    is_bare = len(calls) == 1 and _BARE_CALL.fullmatch(calls[0])
    if is_bare and reduced.tensors and not (features or finding.root or finding.attribution.suspect):
        # Nothing else says what is special about this use of a common op.
        _, _, shape = reduced.tensors[0]
        features = [f"input shape {list(shape)}"]
    return f"{ops} with {' and '.join(features[:_MOST_FEATURES_NAMED])}" if features else ops


def _trigger(finding: Finding) -> str:
    """Return what the fault is known to need, or nothing if that is not known."""
    ignored = finding.evidence.ignored_argument if finding.evidence else ""
    # A PyTorch model's argument may have another name than the ONNX attribute that is ignored.
    is_onnx_model = bool(finding.lead.reduction and finding.lead.reduction.graph.onnx)
    sources = [step.named_arguments[ignored] for step in finding.steps if ignored in step.named_arguments]
    if sources and literal_in(sources[0]) is not None:
        return span(f"{ignored}={sources[0]}")
    if ignored and not sources and is_onnx_model:
        return f"the default {span(ignored)}"
    if not finding.nearest_pass:
        note = note_on(finding.evidence) if finding.evidence and finding.attribution.suspect else None
        return note.trigger if note else ""
    change = finding.nearest_pass.change
    numbers = change.value if isinstance(change.value, list) else []
    # The list itself is in the call, and its sign says more.
    has_negative = any(isinstance(number, int | float) and number < 0 for number in numbers)
    return f"a negative {span(change.argument)}" if has_negative else change.trigger


def _calls(finding: Finding, reduced: ReducedModel) -> list[str]:
    """Name each node of the reduced model. A lone PyTorch op is shown as its line of source, if short."""
    steps, reduction = finding.steps, finding.lead.reduction
    assert reduction
    is_lone_torch_op = len(steps) == 1 and "." in steps[0].op and len(reduced.lines) <= 2
    if is_lone_torch_op:
        call = re.sub(r"^return |^[\w, ()]+ = |self\.|torch\.ops\.", "", reduced.lines[0])
        if len(call) <= _MOST_CALL_CHARS:
            return [call]
    # Only for a wrong answer has the search shown which of an op's arguments the fault needs.
    if finding.status is not Status.MISMATCH:
        return [short_name(step.op) for step in steps]
    cut = reduction.cut
    return [_with_arguments(step, cut.dropped(index)) for index, step in zip(cut.nodes, steps, strict=True)]


def _with_arguments(step: Step, dropped: Collection[str]) -> str:
    """Name an op with what its required arguments choose, and the optional arguments that were kept."""
    arguments = list(step.choices)
    for name, code in step.keywords.items():
        if name not in dropped:
            arguments.append(name if literal_in(code) is None else f"{name}={code}")
    op = short_name(step.op)
    return f"{op}({', '.join(arguments)})" if arguments else op


def _unusual_features(finding: Finding, reduced: ReducedModel) -> list[str]:
    """List what may trigger the fault: what a rewrite avoided, unusual arguments, and unusual tensors."""
    facts = [fact for facts_of_op in finding.lead.trigger.values() for fact in facts_of_op]
    phrases = [finding.workaround.avoids, *(_phrase_for(fact, facts) for fact in facts), *reduced.traits]
    # The model fails alike without these, so they are no trigger.
    left_out = {
        "",
        *(change.trigger for change in (finding.evidence.failed_changes if finding.evidence else ())),
    }
    # An export sees no values, so they cannot be why it crashes or raises. Nor does a lowering in float.
    result = finding.shown_run.result
    if finding.status is not Status.MISMATCH and result.stage is Stage.EXPORT:
        left_out.add(NEGATIVE_INDEX)
        left_out.update(reduced.unusual.get(trait, "") for trait in _TRAITS_OF_VALUES)
    elif finding.status is not Status.MISMATCH and result.stage is Stage.LOWER and not result.quantized:
        left_out.update(reduced.unusual.get(trait, "") for trait in (Trait.NOT_FINITE, Trait.MAGNITUDE))
    return [phrase for phrase in dict.fromkeys(phrases) if phrase not in left_out]


def _phrase_for(fact: str, all_facts: list[str]) -> str:
    """Word a fact about an argument if that fact is unusual, or else return nothing."""
    name, value = triggers.name_and_value(fact)
    if value == "unbatched":
        return "an unbatched input"
    if name in ("index", "indices") and value in ("int32", "negative"):
        return "int32 indices" if value == "int32" else NEGATIVE_INDEX
    is_axis = triggers.is_axis(name, all_facts) or name.startswith("dim")
    if value == "negative" and not is_axis and name not in _DATA_ARGUMENTS:
        return f"a negative {span(name)}"
    return ""


def _wrongness(finding: Finding) -> str:
    """Say how the answer is wrong, as a phrase that starts with a verb."""
    output = wrong_output(finding.shown_run.result)
    if finding.shown_run.symptom.problem == PACKED:
        return "returns int32 data in an int64 output"
    if not output or output.problem is Problem.COUNT:
        return "returns the wrong number of outputs"
    if output.problem in (Problem.SHAPE, Problem.DTYPE):
        return f"returns the wrong {output.problem}"
    if output.problem is Problem.NONFINITE:
        return "gets NaN or Inf wrong"
    is_near = (output.sqnr_db or 0.0) >= _INACCURATE_DB and "float" in output.dtype
    return "is inaccurate" if is_near else "gives wrong values"


def _cause(message: str) -> str:
    """Return the first sentence of a framework's error, without the names that the export made up."""
    message = re.sub(
        r"^(RuntimeError|EPFail|Fail): |(?<=[Nn]ode )([(']?node_\w+[)']? |aten_\w+ )", "", message
    )
    message = message.removeprefix("InvalidGraph: This is an invalid model. ")
    first_sentence = re.split(r"(?<=[a-z])\. (?=[A-Z])", message)[0]
    return span(first_sentence.rstrip("."), 110)
