"""Names the part of a toolchain that is at fault, from what was seen inside the lowering.

No rule names an op.
"""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from suite.flows import htp
from suite.probes.prober import ProbeResult
from suite.probes.symptom import MARGIN_DB, framework_of_result, trace_of
from suite.records.inspection import UNSEEN, Inspection, PassChange, QnnOp, Root
from suite.records.result import Problem, Stage, Status, stable_problem

# A pass explains a wrong answer if it leaves the graph at most this much nearer than the backend was.
_EXPLAINS_DB = 15.0
_CHOICE = re.compile(r"mode|scheme|operation|reduction")
_MOST_OPS = 3


@dataclass(frozen=True, kw_only=True)
class Evidence:
    """All that is known of one reduced model."""

    seen: ProbeResult
    inspection: Inspection = field(default_factory=Inspection)
    # The same model in other flows, by role: control, float, precision, other.
    others: Mapping[str, ProbeResult] = field(default_factory=dict)
    # What had to be changed for the other framework to put it on HTP.
    respelled: str = ""
    arbiter: str = ""
    export_root: Root = field(default_factory=Root)
    # An argument that changes the right answer, and not the graph that QNN is given.
    ignored: str = ""
    culprit: str = ""
    # Whether the culprit is made of ONNX ops.
    in_onnx: bool = False
    needs_state: bool = False
    corrupts_heap: bool = False
    # Whether the case had one wrong answer through both frameworks.
    in_both: bool = False
    # Whether it has integers that 32 bits cannot hold; and values that a step inside an op may lose in fp16.
    wide_integers: bool = False
    extreme: bool = False
    negative_index: bool = False
    # Whether HTP is right, with the same QNN ops and parameters, in the cut's `ordinary` form.
    right_if_ordinary: bool = False

    @property
    def ops(self) -> list[QnnOp]:
        return main_ops(self.inspection)

    def graph_of(self, role: str) -> list[QnnOp]:
        other = self.others.get(role)
        return main_ops(other.inspection) if other and other.inspection else []

    @property
    def within_fp16(self) -> bool:
        """Whether the graph that QNN was given is as wrong on the CPU, in fp16."""
        result, level = self.seen.result, self.inspection.half_db
        if (
            level is None
            or result.status is not Status.MISMATCH
            or result.precision != "fp16"
            or faulty_pass(self)
        ):
            return False
        return (
            stable_problem(self.seen.symptom.problem) == Problem.VALUES
            and level <= min(_level(self), 40) + MARGIN_DB
        )


def main_ops(inspection: Inspection) -> list[QnnOp]:
    """Without those that only change a layout or a dtype, unless there are no others."""
    ops = inspection.qnn
    return (
        [op for op in ops if op.type not in htp.PLUMBING]
        or [e for e in ops if e.type not in htp.CONVERSIONS[1:]]
        or ops
    )


def half_quantized(inspection: Inspection) -> QnnOp | None:
    """An op that reads floats and writes quantized values, or the reverse, and is no conversion."""
    for op in (each for each in inspection.qnn if each.type not in htp.CONVERSIONS and each.inputs):
        kinds = {re.sub(r"^u|\d.*", "", each) for each in (op.inputs[0], *op.outputs)}
        if {"float", "q"} <= kinds:
            return op
    return None


def same_ops(ours: Sequence[QnnOp], theirs: Sequence[QnnOp]) -> bool:
    return bool(ours) and [op.type for op in ours] == [op.type for op in theirs]


def differences(ours: Sequence[QnnOp], theirs: Sequence[QnnOp]) -> dict[str, tuple[str, str]]:
    """Of two graphs with the same ops: each parameter that differs."""
    return {
        name: values
        for one, other in zip(ours, theirs, strict=True)
        for name in {**one.params, **other.params}
        for default in [htp.DEFAULTS.get(name, "0")]
        if len({*(values := (one.params.get(name, default), other.params.get(name, default)))}) > 1
    }


def same_ops_and_parameters(ours: Sequence[QnnOp], theirs: Sequence[QnnOp]) -> bool:
    return same_ops(ours, theirs) and not differences(ours, theirs)


def same_graph(one: Inspection, other: Inspection) -> bool:
    return (
        bool(one.qnn)
        and one.qnn == other.qnn
        and not any(UNSEEN in each for op in one.qnn for each in op.inputs)
    )


def faulty_pass(evidence: Evidence) -> Root | None:
    """The first pass that changes the answer as the failure shows it, or after which the graph raises."""
    result, problem = evidence.seen.result, evidence.seen.symptom.problem

    def explains(change: PassChange) -> bool:
        if result.status is not Status.MISMATCH:
            said = re.sub(r"\W+", "", change.raised)[:40]
            return bool(said) and said in re.sub(r"\W+", "", result.cause)
        if result.stage is Stage.QUANTIZE and change.stage is not Stage.QUANTIZE:
            return False
        if stable_problem(problem) == Problem.VALUES:
            return change.kind == Problem.VALUES and change.sqnr_db <= max(_level(evidence), 0) + _EXPLAINS_DB
        return change.kind == problem

    found = next(filter(explains, evidence.inspection.changes), None)
    raising = evidence.inspection.unfinished
    # torch's own passes raise on a graph that an earlier one spoilt.
    return found.root if found else raising if raising and raising.whole else None


def python_root(evidence: Evidence) -> Root | None:
    """Where the framework's own code is seen to be at fault."""
    seen, framework = evidence.seen, framework_of_result(evidence.seen.result)
    result = seen.result
    if evidence.needs_state and framework.state_root:
        return Root(framework.state_root, framework.name)
    if found := faulty_pass(evidence) or (evidence.export_root.text and evidence.export_root):
        return found
    owner = "onnxscript" if result.stage is Stage.EXPORT else framework.bridge or framework.name
    for pattern, text in framework.roots.items():
        if said := re.search(pattern, f"{result.cause}\n{result.message}"):
            return Root(said.expand(text), framework.name if text.startswith(framework.title) else owner)
    frames, how = _frames(seen)
    for frame in frames:
        for pattern, part in framework.parts.items():
            if re.search(pattern, frame):
                file, _, function = frame.rpartition(":")
                package = file.partition("/")[0]
                return Root(
                    f"the {part} in `{file}`, whose `{function}` {how}",
                    {"torch": "pytorch"}.get(package, package),
                )
    return None


def _frames(seen: ProbeResult) -> tuple[list[str], str]:
    """Each as package/file.py:function, the innermost first; and what happens there."""
    result = seen.result
    if result.status is Status.CRASH:
        found = re.findall(r'File ".*?-packages/(.*)", line \d+ in (\w+)', result.python_stack or "")
        return [f"{file}:{name}" for file, name in found], f"dies of {result.signal}"
    trace = trace_of(result, seen.log)
    frames = trace.framework_frames(framework_of_result(result))[::-1] if seen.symptom.site else []
    return frames, f"raises `{trace.exception.partition(':')[0]}`"


def root_for(owner: str, evidence: Evidence) -> Root:
    """For a fault that lies at or below the graph that QNN is given, once its owner is known."""
    result, ops = evidence.seen.result, evidence.ops
    framework = framework_of_result(result)
    if owner == "qairt":
        return Root(_in_qnn(evidence), owner) if 0 < len({op.type for op in ops}) <= _MOST_OPS else Root()
    if owner != "unknown" and evidence.culprit and half_quantized(evidence.inspection):
        return Root(
            f"{framework.title}'s quantizer, which leaves a part of `{evidence.culprit}` in float", owner
        )
    if result.stage is Stage.QUANTIZE or (result.quantized and "bad scale" in result.message):
        return (
            Root(f"{framework.title}'s quantizer, for `{evidence.culprit}`", owner)
            if evidence.culprit
            else Root()
        )
    if evidence.seen.symptom.problem == "packed":
        return Root(f"{framework.title}'s declaration of an int64 output that QNN writes as int32", owner)
    if evidence.wide_integers and owner != "unknown":
        return Root(f"{framework.title}'s cast of int64 to int32, which QNN is asked for", owner)
    if owner not in (framework.name, framework.bridge):
        return Root()
    frames, how = _frames(evidence.seen)
    if (
        evidence.culprit
        and not framework.bridge
        and (own := [e for e in frames if e.startswith(f"{owner}/")])
    ):
        file, _, function = own[0].rpartition(":")
        return Root(f"`{function}` in `{file}`, which {how} for `{evidence.culprit}`", owner)
    if owner != (framework.bridge or framework.name) or not ops:
        return Root()
    if len({op.type for op in ops}) > _MOST_OPS:
        is_one = evidence.in_onnx and "+" not in evidence.culprit
        return Root(f"the QNN provider's builder for `{evidence.culprit}`", owner) if is_one else Root()
    files = list(dict.fromkeys(f"`{op.builder}`" for op in ops if op.builder))
    builder = (
        f"the builder in {' or '.join(files)}" if files else f"the QNN provider's builder of {_types(ops)}"
    )
    theirs = evidence.graph_of("other")
    if (
        same_ops(ops, theirs)
        and evidence.others["other"].result.status.is_right
        and (differ := differences(ops, theirs))
    ):
        return Root(
            f"{builder}, in the {' and '.join(f'`{name}`' for name in differ)} that it gives QNN", owner
        )
    if evidence.negative_index and evidence.right_if_ordinary:
        return Root(f"{builder}, which passes a negative index on", owner)
    if evidence.ignored:
        return Root(f"{builder}, which ignores `{evidence.ignored}`", owner)
    return Root(f"{builder}, for `{evidence.culprit}`", owner)


def _in_qnn(evidence: Evidence) -> str:
    result, ops = evidence.seen.result, evidence.ops
    choices = [
        f"{name}={value}"
        for op in ops
        for name, value in op.params.items()
        if _CHOICE.search(name) and value != "0"
    ]
    dtype = next((each.partition("[")[0] for op in ops for each in op.inputs), "")
    in_float = evidence.others.get("float")
    is_float = dtype.startswith("float") or (in_float and in_float.symptom.same_way(evidence.seen.symptom))
    kind = "" if is_float else " when quantized" if "q" in dtype else f" on {dtype}" * bool(dtype)
    if evidence.corrupts_heap:
        how = "corrupts the heap"
    elif result.status is Status.CRASH:
        how = f"dies of {result.signal}"
    else:
        how = (
            "computes a wrong answer"
            if result.status is Status.MISMATCH
            else f"fails to {'run' if result.stage is Stage.RUN else 'compile'}"
        )
    chosen = f" with `{' '.join(dict.fromkeys(choices))}`" if choices else ""
    return f"QNN's {_types(ops)}{chosen}, which {how}{kind}"


def _types(ops: Sequence[QnnOp]) -> str:
    return " + ".join(dict.fromkeys(f"`{op.type}`" for op in ops))


def _level(evidence: Evidence) -> float:
    """Of the part that the judge found wrong, or of the whole if that is lower."""
    result = evidence.seen.result
    lost = any(each.problem is Problem.NONFINITE for each in result.outputs)
    return 0.0 if lost else result.sqnr_db or 0.0
