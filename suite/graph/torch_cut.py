"""Makes a cut into a case file of its own, fed with the values that the whole model computes."""

from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from typing import Any

import torch
from torch.overrides import TorchFunctionMode

from suite.flows.base import Tensors
from suite.flows.graphs import is_quantization
from suite.graph import tensors
from suite.graph.nodes import (
    Boundary,
    Cut,
    Graph,
    ReducedModel,
    Step,
    Trait,
    boundary,
    indices_in,
)
from suite.graph.request import CASE_FILE, CutRequest
from suite.graph.tensors import StoredTensors
from suite.graph.torch_graph import values_before
from suite.graph.torch_source import CutFeed, CutSource, imports_for
from suite.judge import ErrorAllowance, Rung, judge
from suite.judge.bounds import FLOAT32_FLOOR
from suite.judge.outputs import Trials
from suite.pair.evidence import for_judge
from suite.records.result import Stage, Status
from suite.sources.torch_subject import TorchSubject

# An op of any other namespace is a custom op.
_KNOWN_NAMESPACES = ("aten", "prims", "higher_order", "torchvision", "quantized_decomposed", "torchao")
# Each op that returns memory without writing to it has this in its name.
_ALLOCATES = "empty"


def cut_out(request: CutRequest, stored: StoredTensors) -> ReducedModel | None:
    """Write the cut as a case file and describe it, or return None if it is no valid model."""
    graph, cut = request.graph, request.cut
    _register_ops(request)
    border = boundary(graph, cut)
    feed = _feed(graph, cut, border, stored)
    is_constant = bool(graph.inputs) and not feed.inputs
    if is_constant and cut.nodes != graph.nodes:
        return None
    # A size may be written in the code too, as in a view's shape. Or that number may mean something else.
    for resize_code in (False, True) if cut.sizes else (False,):
        # A simplified model that raises anything at all is only one that the search cannot use.
        with suppress(Exception):
            return _write_model(request, border, feed, resize_code=resize_code)
    return None


def _register_ops(request: CutRequest) -> None:
    """Make every op of the whole graph callable here, since its steps compute the cut's inputs."""
    steps = request.graph.steps
    if _first_custom_op(steps):
        exec(_registration(request), {})
    exec("\n".join(imports_for("\n".join(step.function for step in steps))), {})


def _feed(graph: Graph, cut: Cut, border: Boundary, stored: StoredTensors) -> CutFeed:
    """Run the whole model for the values that the cut needs, and simplify them as the cut asks."""
    inputs = cut.inputs(graph)
    if cut.one_call:
        stored = stored.first_call_only()
    calls = values_before(graph, border.needs, stored.state, stored.calls)
    calibration = values_before(graph, border.needs, stored.state, stored.calibration)
    if cut.ordinary:
        # Ordinary values have no negative index, or else are near 1. They show whether odd values matter.
        indices = indices_in(graph, border)
        calls = [tensors.made_ordinary(values, inputs, indices) for values in calls]
        calibration = [tensors.made_ordinary(values, inputs, indices) for values in calibration]
    # A buffer starts from its stored value, since the first call may have written to it. With ordinary
    # values the stored ones are left out, or a constant's negative index would come back.
    initial_values = calls[0] if cut.ordinary else {**calls[0], **stored.state}

    def sized(name: str, values: Mapping[str, torch.Tensor]) -> torch.Tensor:
        # The model's own inputs and weights keep their order in memory, which may be the fault. An inner
        # value does not: as a permuted input, it would meet a fault that the whole model never had.
        is_inner = name not in graph.inputs and name not in graph.state
        return tensors.shrunk(values[name].contiguous() if is_inner else values[name], cut.sizes)

    def as_fed(values: Mapping[str, torch.Tensor], names: Iterable[str]) -> dict[str, torch.Tensor]:
        return tensors.varied({name: sized(name, values) for name in names}, inputs, cut.variation)

    def inputs_of(values: Mapping[str, torch.Tensor]) -> list[torch.Tensor]:
        return list(as_fed(values, inputs).values())

    at_the_start = as_fed(initial_values, border.needs)
    return CutFeed(
        inputs=inputs,
        state={name: tensor for name, tensor in at_the_start.items() if name not in inputs},
        calls=[inputs_of(values) for values in calls],
        calibration=[inputs_of(values) for values in calibration],
    )


def _write_model(request: CutRequest, border: Boundary, feed: CutFeed, *, resize_code: bool) -> ReducedModel:
    """Write the case file, run it, and return the model's description."""
    steps = [request.graph.steps[index] for index in border.steps]
    source = CutSource(request, border, feed, resize_code=resize_code)
    imports = imports_for(source.text())
    custom_op = _first_custom_op(steps)
    registration = _registration(request) if custom_op else ""
    (request.folder / CASE_FILE).write_text(_case_file_text(source, feed, imports, registration))
    subject, outputs = _run_eagerly(request, source, imports)
    if any(_ALLOCATES in step.op for step in steps) and _reads_unwritten_memory(subject):
        raise ValueError("the cut has lost the op that filled a tensor, so it has no right answer")

    mutated_buffers = [name.removeprefix("model.") for name in subject.mutated_buffers]
    # A flow that keeps no state can show a mutation only as one more output.
    mutated = [source.parameters[index] for index in subject.mutated_inputs]
    mutated += [f"self.{name}" for name in mutated_buffers]
    more_outputs = [] if request.keeps_state else [f"{tensor}.clone()" for tensor in mutated]

    fed = {**dict(zip(feed.inputs, feed.calls[0], strict=True)), **feed.state}
    indices = [fed[name] for name in indices_in(request.graph, border) if name in fed]
    unusual = tensors.traits_of(list(fed.values()), indices)
    if source.dynamic_shapes:
        unusual[Trait.DYNAMIC_SHAPE] = "a dynamic shape"
    return ReducedModel(
        source=source.text(more_outputs),
        imports=imports,
        side_files=source.side_files,
        lines=source.forward_lines(),
        outputs=border.outputs,
        tensors=tensors.described((source.variables[name], tensor) for name, tensor in fed.items()),
        inputs=len(feed.inputs),
        unusual=unusual,
        calls=len(feed.calls),
        calibration=len(feed.calibration),
        dynamic=bool(source.dynamic_shapes),
        mutated_inputs=subject.mutated_inputs,
        mutated_buffers=mutated_buffers,
        finite_outputs=tensors.all_finite(outputs),
        quantized=any("." in step.op and is_quantization(step.op) for step in steps),
        real_values=source.real_values,
        custom_op=custom_op,
    )


def _case_file_text(source: CutSource, feed: CutFeed, imports: Sequence[str], registration: str) -> str:
    """Return a file with one `@case`, named `cut`, which any flow can run."""
    options = []
    if len(feed.calls) > 1:
        options.append("more_inputs=lambda: calls[1:]")
    if feed.calibration:
        options.append("calibration=lambda: calibration")
    if source.dynamic_shapes:
        options.append("dynamic_shapes=dynamic_shapes")
    head = ["import torch", *imports, "from suite import case", registration]
    case = [f"@case({', '.join(options)})", "def cut():", "    return model, inputs\n"]
    return "\n".join([*head, source.text(), *case])


def _run_eagerly(
    request: CutRequest, source: CutSource, imports: Sequence[str]
) -> tuple[TorchSubject, Sequence[Tensors]]:
    """Run the source on all of its data, which shows that it is valid and what it mutates."""
    scope: dict[str, Any] = {"__file__": str(request.folder / CASE_FILE)}
    exec("\n".join(["import torch", *imports, source.text()]), scope)
    subject = TorchSubject(scope["model"], scope["inputs"])
    subject.calls = scope.get("calls", subject.calls)
    outputs = subject.reference(keeps_state=True)
    subject.run(scope.get("calibration", []))
    return subject, outputs


class _FilledAllocations(TorchFunctionMode):
    """Writes one value to all the memory that `torch.empty` and its like return."""

    def __init__(self, value: int) -> None:
        super().__init__()
        self._value = value

    def __torch_function__(self, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = function(*args, **(kwargs or {}))
        is_allocation = _ALLOCATES in getattr(function, "__name__", "") and torch.is_tensor(result)
        return result.fill_(self._value) if is_allocation else result


def _reads_unwritten_memory(subject: TorchSubject) -> bool:
    """Tell whether a model's outputs depend on what its memory held beforehand."""
    with _FilledAllocations(0):
        on_zeros = subject.reference(keeps_state=True)
    with _FilledAllocations(1):
        on_ones = subject.reference(keeps_state=True)
    names = [f"output {index}" for index in range(len(on_zeros[0]))]
    # Both runs were eager and on the CPU, so no rounding is simulated to widen the bound.
    allowance = ErrorAllowance(FLOAT32_FLOOR, lambda: iter([Trials(final=True)]))
    second_run = Rung("run on other memory", Stage.EXPORT, for_judge(on_ones), allowance)
    return judge(names, for_judge(on_zeros), [second_run]).status is Status.MISMATCH


def _first_custom_op(steps: Iterable[Step]) -> str:
    ops = (step.op for step in steps)
    return next((op for op in ops if "." in op and op.split(".")[0] not in _KNOWN_NAMESPACES), "")


def _registration(request: CutRequest) -> str:
    """Return code that builds the original case, which is the one way to register its custom ops."""
    return (
        "from suite.sources.jobs import load_subject\n"
        "from suite.sources import CaseRef\n"
        "from suite.records.runs import Settings\n"
        f"load_subject({request.case!r}, {request.settings!r})"
    )
