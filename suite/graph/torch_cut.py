"""Makes a cut into a case file of its own, fed with the values that the whole model computes."""

import builtins
import keyword
import re
import textwrap
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from importlib import import_module
from typing import Any

import torch

from suite.flows.base import Tensors
from suite.flows.graphs import is_quantization
from suite.graph import literals
from suite.graph.nodes import REFERENCE, Boundary, Cut, Graph, ReducedModel, boundary, indices_in
from suite.graph.request import CASE_FILE, CutRequest
from suite.graph.torch_graph import TENSORS, tap
from suite.isolation.child import Send
from suite.sources.subject import TorchSubject

_IMPORTS = {
    r"\bF\.": "import torch.nn.functional as F",
    r"\bmath\.": "import math",
    r"\boperator\.": "import operator",
    r"\bPath\(": "from pathlib import Path",
    r"torch\.ops\.torchvision\.": "import torchvision",
    r"torch\.ops\.(quantized_decomposed|torchao)\.": "import torchao.quantization.pt2e.quantize_pt2e",
}
_KNOWN_SPACES = ("aten", "prims", "higher_order", "torchvision", "quantized_decomposed", "torchao")
# The names that repro.py uses itself.
_TAKEN = {
    *dir(builtins), *keyword.kwlist, *dir(torch.nn.Module()),
    "torch", "F", "math", "operator", "self", "model", "inputs", "calls", "calibration", "saved", "program",
    "expected", "actual", "right", "answer", "outputs", "options", "session", "method", "edge", "ort", "os",
    "sys", "sdk", "folder",
}  # fmt: skip


@dataclass(frozen=True)
class _Feed:
    """What crosses a cut's boundary."""

    inputs: Sequence[str]
    state: Mapping[str, torch.Tensor]
    calls: Sequence[Sequence[torch.Tensor]]
    calibration: Sequence[Sequence[torch.Tensor]]


def cut_out(request: CutRequest, send: Send) -> None:
    """Sends nothing where the cut is no valid model."""
    torch.backends.mkldnn.enabled = False
    stored = torch.load(request.source / TENSORS, mmap=True)
    if request.graph.onnx:
        send(reduced=import_module("suite.graph.onnx_graph").cut_out(request, stored))
        return
    graph, cut = request.graph, request.cut
    if _custom_op(graph, range(len(graph.steps))):
        exec(_registration(request), {})
    exec("\n".join(_imports("\n".join(step.function for step in graph.steps))), {})
    edge = boundary(graph, cut)
    feed = _feed(graph, cut, edge, stored)
    if graph.inputs and not feed.inputs and cut.nodes != graph.nodes:
        return
    # A size may be written in the code too, as in a view's shape. Or that number may mean something else.
    for resize_code in (False, True) if cut.sizes else (False,):
        with suppress(Exception):
            if cut.respelled:
                original = _as_model(
                    replace(request, cut=replace(cut, respelled="")), edge, feed, resize_code
                )[1]
            model, reference = _as_model(request, edge, feed, resize_code)
            if cut.respelled:
                torch.testing.assert_close(reference, original, equal_nan=True)
            send(reduced=model)
            return


def _feed(graph: Graph, cut: Cut, edge: Boundary, stored: Mapping[str, Any]) -> _Feed:
    varying = set(graph.varying)
    inputs = [name for name in edge.needs if name in varying and name not in graph.state]
    calls, calibration = stored["calls"], stored["calibration"]
    if cut.one_call:
        calls, calibration = calls[:1], []
    crossing = [tap(graph, edge.needs, stored["state"], each) for each in (calls, calibration)]

    def sized(name: str, tensor: torch.Tensor) -> torch.Tensor:
        # The model's own inputs and weights keep their order in memory, which may be the fault. An inner
        # value does not: as a permuted input, it would meet a fault that the whole model never had.
        is_own = name in graph.inputs or name in graph.state
        return literals.shrunk(tensor if is_own else tensor.contiguous(), cut.sizes)

    if cut.ordinary:
        indices = indices_in(graph, edge)
        crossing = [[literals.ordinary(values, inputs, indices) for values in each] for each in crossing]
    first = crossing[0][0]
    before = {} if cut.ordinary else stored["state"]
    state = {name: sized(name, before.get(name, first[name])) for name in edge.needs if name not in inputs}
    fed, calibrated = (
        [[sized(name, values[name]) for name in inputs] for values in taps] for taps in crossing
    )
    return _Feed(inputs, state, fed, calibrated)


def _as_model(
    request: CutRequest, edge: Boundary, feed: _Feed, resize_code: bool
) -> tuple[ReducedModel, Sequence[Tensors]]:
    """With its outputs."""
    graph, cut = request.graph, request.cut
    names = _names(graph, edge, feed)
    copied = [name for name in feed.state if cut.stateless and name in graph.varying]
    on_self = feed.state.keys() - copied
    shown = {name: f"self.{each}" if name in on_self else each for name, each in names.items()}
    writer = literals.Literals(cut.tidy, request.private)
    held = [
        _held(graph.state.get(name, "buffer"), names[name], writer.write(names[name], tensor), tensor)
        for name, tensor in feed.state.items()
    ]
    variables = [names[name] for name in feed.inputs]
    data = [
        f"{name} = {writer.write(name, each)}" for name, each in zip(variables, feed.calls[0], strict=True)
    ]
    data.append(f"inputs = {literals.as_tuple(variables)}")
    if len(feed.calls) > 1:
        data.append(writer.calls("calls", ["inputs"], feed.calls[1:]))
    if feed.calibration:
        data.append(writer.calls("calibration", [], feed.calibration))
    dynamic = [] if cut.one_call else _dynamic_shapes(graph, feed.inputs)
    loading, side_files = writer.finish(request.folder)
    statements = [f"{names[name]} = self.{names[name]}.clone()" for name in copied]
    statements += _statements(graph, cut, edge, shown, resize_code)
    helpers = [text for name, text in graph.helpers.items() if any(name in each for each in statements)]

    def source(echoed: Sequence[str]) -> str:
        body = _forward(statements, [*(shown[name] for name in edge.outputs), *echoed])
        setup = [*loading, "torch.manual_seed(0)", "model = Model().eval()", *data, *dynamic]
        if not any("rand" in each or "uniform_" in each for each in (*held, *data)):
            setup.remove("torch.manual_seed(0)")
        return "\n\n\n".join([*helpers, _class(held, variables, body), "\n".join(setup)])

    imports = _imports(source([]))
    custom = _custom_op(graph, edge.steps)
    options = {
        "more_inputs=lambda: calls[1:]": len(feed.calls) > 1,
        "calibration=lambda: calibration": bool(feed.calibration),
        "dynamic_shapes=dynamic_shapes": bool(dynamic),
    }
    head = ["import torch", *imports, "from suite import case", _registration(request) if custom else ""]
    tail = f"@case({', '.join(each for each, wanted in options.items() if wanted)})"
    file = request.folder / CASE_FILE
    file.write_text("\n".join([*head, source([]), tail, "def cut():", "    return model, inputs\n"]))

    # Running it shows that it is valid, and what it mutates. For a flow without state, it returns that too.
    scope: dict[str, Any] = {"__file__": str(file)}
    exec("\n".join(["import torch", *imports, source([])]), scope)
    subject = TorchSubject(scope["model"], scope["inputs"])
    subject.calls = scope.get("calls", subject.calls)
    reference = subject.reference(keeps_state=True)
    subject.run(scope.get("calibration", []))
    echoed = [f"{variables[index]}.clone()" for index in subject.mutated_inputs]
    buffers = [name.removeprefix("model.") for name in subject.mutated_buffers]
    echoed += [f"self.{name}.clone()" for name in buffers]

    tensors = {**dict(zip(feed.inputs, feed.calls[0], strict=True)), **feed.state}
    indices = [tensors[name] for name in indices_in(graph, edge) if name in tensors]
    model = ReducedModel(
        source=source([] if request.keeps_state else echoed),
        imports=imports,
        side_files=side_files,
        lines=_forward(statements, [shown[name] for name in edge.outputs]),
        outputs=edge.outputs,
        tensors=literals.described((names[name], each) for name, each in tensors.items()),
        traits=literals.traits(list(tensors.values()), indices) + ["a dynamic shape"] * bool(dynamic),
        calls=len(feed.calls),
        calibration=len(feed.calibration),
        dynamic=bool(dynamic),
        mutated_inputs=subject.mutated_inputs,
        mutated_buffers=buffers,
        finite_outputs=literals.all_finite(reference),
        quantized=any("." in (op := graph.steps[index].op) and is_quantization(op) for index in edge.steps),
        real_values=writer.real_values,
        custom_op=custom,
        inputs=len(feed.inputs),
    )
    return model, reference


def _names(graph: Graph, edge: Boundary, feed: _Feed) -> dict[str, str]:
    """A tensor is named after the parameter that takes it, or the op that makes it."""
    taken, names = set(_TAKEN), {}

    def give(value: str, *choices: str) -> None:
        numbered = (f"{choices[0]}_{number}" for number in range(1, len(taken)))
        names[value] = next((each for each in choices if each not in taken), None) or next(
            each for each in numbered if each not in taken
        )
        taken.add(names[value])

    for value, index in edge.needs.items():
        role = graph.steps[index].roles.get(value, "") if graph.steps else ""
        if role not in ("", "self", "input", "other", "tensors"):
            give(value, role.lower())
        elif value in feed.inputs:
            give(value, "x", "y", "z")
        else:
            give(value, graph.state.get(value, "constant").replace("parameter", "weight"))
    for step in (graph.steps[index] for index in edge.steps):
        for value in step.results:
            give(value, "out" if len(edge.steps) == 1 else step.family.lower(), f"{step.family.lower()}_out")
    return names


def _statements(
    graph: Graph, cut: Cut, edge: Boundary, shown: Mapping[str, str], resize_code: bool
) -> list[str]:
    used = {*edge.outputs, *(name for index in edge.steps for name in graph.steps[index].reads())}
    smaller = {str(old): str(new) for old, new in cut.sizes} if resize_code else {}
    lines = []
    for index in edge.steps:
        step = graph.steps[index].respelled(cut.respelled)
        code = step.code(cut.dropped(index))
        code = re.sub(r"(?<![\w.])\d+(?![\w.])", lambda found: smaller.get(found[0], found[0]), code)
        code = REFERENCE.sub(lambda found: shown[found[1]], code)
        targets = ", ".join(shown[name] if name in used else "_" for name in step.results)
        if step.unpacks and len(step.results) == 1:
            targets = f"({targets},)"
        lines.append(f"{targets} = {code}" if used.intersection(step.results) else code)
    return lines


def _forward(statements: Sequence[str], returned: Sequence[str]) -> list[str]:
    outputs = ", ".join(returned) or "()"
    if statements and statements[-1].startswith(f"{outputs} = ") and len(returned) == 1:
        return [*statements[:-1], "return " + statements[-1].removeprefix(f"{outputs} = ")]
    return [*statements, f"return {outputs}"]


def _held(kind: str, name: str, value: str, tensor: torch.Tensor) -> str:
    if kind == "parameter" and tensor.is_floating_point():
        return f"self.{name} = torch.nn.Parameter({value})"
    return f"self.{name} = {value}" if kind == "constant" else f'self.register_buffer("{name}", {value})'


def _class(held: Sequence[str], parameters: Sequence[str], body: Sequence[str]) -> str:
    def method(header: str, lines: Sequence[str]) -> str:
        return textwrap.indent(f"def {header}:\n" + textwrap.indent("\n".join(lines), "    "), "    ")

    methods = [method("__init__(self)", ["super().__init__()", *held])] if held else []
    methods.append(method(f"forward({', '.join(['self', *parameters])})", body))
    return "class Model(torch.nn.Module):\n" + "\n\n".join(methods)


def _dynamic_shapes(graph: Graph, inputs: Sequence[str]) -> list[str]:
    symbols: dict[str, tuple[str, str]] = {}

    def dimension(symbol: str | None, low: int, high: int | None) -> str:
        limits = f"min={low}" + (f", max={high}" if high else "")
        if symbol is None:
            return f"torch.export.Dim.AUTO({limits})"
        return symbols.setdefault(symbol, (f"size{len(symbols)}", limits))[0]

    if not any(name in graph.dynamic for name in inputs):
        return []
    shapes = [
        "{" + ", ".join(f"{axis}: {dimension(*rest)}" for axis, *rest in graph.dynamic.get(name, ())) + "}"
        for name in inputs
    ]
    declared = [f'{name} = torch.export.Dim("{name}", {limits})' for name, limits in symbols.values()]
    return [*declared, f"dynamic_shapes = {literals.as_tuple(shapes)}"]


def _imports(source: str) -> list[str]:
    return [line for pattern, line in _IMPORTS.items() if re.search(pattern, source)]


def _custom_op(graph: Graph, steps: Sequence[int]) -> str:
    ops = (graph.steps[index].op for index in steps)
    return next((op for op in ops if "." in op and op.split(".")[0] not in _KNOWN_SPACES), "")


def _registration(request: CutRequest) -> str:
    """Building the original case is the one way to register its custom ops."""
    return (
        "from suite.sources.jobs import load_subject\nfrom suite.sources import CaseRef\n"
        f"from suite.records.runs import Settings\nload_subject({request.case!r}, {request.settings!r})"
    )
