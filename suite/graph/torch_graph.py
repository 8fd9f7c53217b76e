"""The reader of exported PyTorch graphs. Runs in the child.

`outline` gives each node's op, place and connections, which is all that `explain` needs. `read` adds the
source of each step, from which cuts are written. `read_without_running` needs no values for that.
"""

import operator
import re
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from typing import Any

import torch
from torch.export.graph_signature import InputKind, OutputKind

from suite.core import torch_internals
from suite.flows import features
from suite.flows.graphs import bind, op_name
from suite.flows.places import Place
from suite.graph import spelling
from suite.graph.nodes import REFERENCE, Graph, Step, reference_to
from suite.sources.tensors import copies, tensors_of
from suite.sources.torch_subject import TorchSubject

_STATE_KINDS = {
    InputKind.PARAMETER: "parameter",
    InputKind.BUFFER: "buffer",
    InputKind.CONSTANT_TENSOR: "constant",
}
# Export adds these checks by itself, and they compute nothing.
_EXPORT_CHECK = re.compile(r"_assert_|sym_constrain_range")
_NO_PLACE: Place = ("", "")


def outline(graph: torch.fx.Graph, places: Mapping[str, Place]) -> dict[torch.fx.Node, Step]:
    """Return a step for each node that has a place and computes something, in the graph's order."""
    return {
        node: _outlined(node, places[node.name])
        for node in graph.nodes
        if node.name in places and _computes(node)
    }


def read(subject: TorchSubject) -> tuple[Graph, dict[str, torch.Tensor]]:
    """Export the model, and return its graph as steps of source, with the tensors that it stores."""
    # The runner adds these outputs to any model, and will add them to a cut.
    subject.flat.echoed_inputs = subject.flat.echoed_buffers = ()
    subject.export()
    program = subject.program
    assert program
    signature = program.graph_signature
    stored = {**program.state_dict, **program.constants}
    state_specs = [spec for spec in signature.input_specs if spec.kind in _STATE_KINDS]
    state = {spec.arg.name: copies([stored[spec.target]])[0] for spec in state_specs}
    inputs = list(signature.user_inputs)
    mutated_state = [spec.arg.name for spec in state_specs if spec.target in subject.mutated_buffers]
    helpers = _helpers_of(program)

    first_values = dict(zip([*state, *inputs], copies([*state.values(), *subject.calls[0]]), strict=True))
    writer = _StepWriter(first_values, helpers, varying={*inputs, *mutated_state})
    with torch.no_grad():
        steps = [writer.write(node, step) for node, step in outline(program.graph, subject.places).items()]
    graph = Graph(
        steps=steps,
        inputs=inputs,
        outputs=[spec.arg.name for spec in signature.output_specs if spec.kind == OutputKind.USER_OUTPUT],
        state={spec.arg.name: _STATE_KINDS[spec.kind] for spec in state_specs},
        varying=sorted(writer.varying),
        dynamic=_dynamic_axes(program.graph) if subject.dynamic_shapes else {},
        helpers=helpers,
    )
    return graph, state


def read_without_running(program: torch.export.ExportedProgram, places: Mapping[str, Place]) -> Graph:
    """Return a program's graph from its shapes alone, so that its weights need hold no values.

    Each step has the plain spelling, and no fact says that a tensor holds a negative number.
    """
    signature = program.graph_signature
    helpers = _helpers_of(program)
    varying = set(signature.user_inputs)
    steps = []
    for node, outlined in outline(program.graph, places).items():
        step = _with_source(node, outlined, spelling.plain_call(node), helpers)
        if step.op.startswith("aten."):
            facts = features.of_node(
                node, lambda source: source.meta.get("val"), lambda source: source.name in varying
            )
            step = replace(step, facts=facts)
        if varying.intersection(step.reads()):
            varying.update(step.results, overwritten_by(node))
        steps.append(step)
    state_specs = [spec for spec in signature.input_specs if spec.kind in _STATE_KINDS]
    return Graph(
        steps=steps,
        inputs=list(signature.user_inputs),
        outputs=[spec.arg.name for spec in signature.output_specs if spec.kind == OutputKind.USER_OUTPUT],
        state={spec.arg.name: _STATE_KINDS[spec.kind] for spec in state_specs},
        varying=sorted(varying),
        helpers=helpers,
    )


def _helpers_of(program: torch.export.ExportedProgram) -> dict[str, str]:
    """Return the source of each function that the program's control flow calls, by name."""
    return {
        node.name: _helper_source(node, program.graph_module)
        for node in program.graph.nodes
        if node.op == "get_attr"
    }


class _StepWriter:
    """Writes steps as source, in order. It runs each one, since a later step's spelling needs real values."""

    def __init__(self, values: dict[str, Any], helpers: Mapping[str, str], varying: set[str]) -> None:
        self._scope = _scope_with(helpers)
        self._helper_names = set(helpers)
        self._values = values | {name: self._scope[name] for name in helpers}
        self._speller = spelling.Speller()
        # The values so far that depend on an input or on mutated state.
        self.varying = varying

    def write(self, node: torch.fx.Node, outlined: Step) -> Step:
        """Return the step with its source and, for an ATen op, its facts."""
        step = _with_source(node, outlined, self._speller.call(node, self._values), self._helper_names)
        if step.op.startswith("aten."):
            facts = features.of_node(node, self._value_of, lambda source: source.name in self.varying)
            step = replace(step, facts=facts)
        _run_step(step, self._values, self._scope)
        if self.varying.intersection(step.reads()):
            self.varying.update(step.results, overwritten_by(node))
        return step

    def _value_of(self, node: torch.fx.Node) -> Any:
        return self._values.get(node.name)


def values_before(
    graph: Graph,
    wanted: Mapping[str, int],
    state: Mapping[str, torch.Tensor],
    calls: Sequence[Sequence[torch.Tensor]],
) -> list[dict[str, torch.Tensor]]:
    """Run the steps, and return for each call each wanted value as it is just before the given step.

    The moment matters, because a later in-place op may overwrite the value.
    """
    scope = _scope_with(graph.helpers)
    varying = set(graph.varying)
    # The calls share these tensors, so that each call sees the state that the one before it left.
    live_state = {name: tensor.clone() if name in varying else tensor for name, tensor in state.items()}
    captured_calls = []
    for number, inputs in enumerate(calls, 1):
        values = {**live_state, **dict(zip(graph.inputs, copies(inputs), strict=True))}
        is_last = number == len(calls)
        end = max(wanted.values(), default=0) if is_last else len(graph.steps)
        with torch.no_grad():
            captured_calls.append(_capture(graph.steps[:end], wanted, values, scope))
    return captured_calls


def _capture(
    steps: Sequence[Step], wanted: Mapping[str, int], values: dict[str, Any], scope: dict[str, Any]
) -> dict[str, torch.Tensor]:
    """Run the steps of one call, and copy each wanted value when it is due. Inputs are due at the start."""
    captured = {name: values[name].clone() for name in wanted if name in values}
    due_before: dict[int, list[str]] = {}
    for name, index in wanted.items():
        if name not in captured:
            due_before.setdefault(index, []).append(name)
    last_use = {name: index for index, step in enumerate(steps) for name in step.reads()}
    for index, step in enumerate(steps):
        _run_step(step, values, scope)
        for name in due_before.get(index + 1, ()):
            captured[name] = values[name].clone()
        # A large model's values would not fit in memory all at once.
        for name in step.reads():
            if last_use[name] == index and wanted.get(name, 0) <= index + 1:
                values.pop(name, None)
    return captured


def _scope_with(helpers: Mapping[str, str]) -> dict[str, Any]:
    """Return the globals for running steps, with the functions that control flow calls."""
    scope = spelling.namespace()
    for source in helpers.values():
        exec(source, scope)
    return scope


def _run_step(step: Step, values: dict[str, Any], scope: dict[str, Any]) -> None:
    result = spelling.evaluate(step.code(), values, scope)
    values.update(zip(step.results, result if step.unpacks else [result], strict=True))


def _computes(node: torch.fx.Node) -> bool:
    """Tell whether a node is a step. A `getitem` is none: it only names one result of an earlier step."""
    is_call = node.op == "call_function" and node.target is not operator.getitem
    return is_call and not _EXPORT_CHECK.search(str(node.target))


def _outlined(node: torch.fx.Node, place: Place) -> Step:
    """Return a step whose code is only the op's name and the values that it reads."""
    value = node.meta.get("val")
    unpacks = isinstance(value, list | tuple)
    results = [node.name]
    if unpacks:
        items = {user.args[1]: user.name for user in node.users if user.target is operator.getitem}
        results = [items.get(index, f"{node.name}_unused_{index}") for index in range(len(value))]
    op = op_name(node.target) if hasattr(node.target, "namespace") else node.target.__name__
    module, line = place
    return Step(
        op=op,
        results=results,
        unpacks=unpacks,
        function=op,
        arguments=[reference_to(source.name) for source in node.all_input_nodes],
        name=node.name,
        module=module,
        line=line,
    )


def _with_source(
    node: torch.fx.Node, outlined: Step, call: spelling.SpelledCall, helpers: Collection[str]
) -> Step:
    """Return the step with this call as its code, and with what a cut must know about its arguments."""

    def with_helpers_by_name(code: str) -> str:
        return REFERENCE.sub(lambda match: match[1] if match[1] in helpers else match[0], code)

    has_schema = hasattr(node.target, "namespace") and node.target.namespace != "higher_order"
    required, optional = bind(node) if has_schema else ({}, {})
    arguments = required | optional
    value = node.meta.get("val")
    return replace(
        outlined,
        function=with_helpers_by_name(call.function),
        arguments=[with_helpers_by_name(code) for code in call.arguments],
        parameters=list(required),
        keywords=call.keywords,
        roles={
            name: parameter
            for parameter, argument in arguments.items()
            for name in REFERENCE.findall(spelling.text(argument))
        },
        modes=[argument for argument in arguments.values() if isinstance(argument, str)],
        choices=_choices(node, required),
        glue=value is not None and not tensors_of(value),
        mutates=bool(overwritten_by(node)),
    )


def _choices(node: torch.fx.Node, required: Mapping[str, Any]) -> list[str]:
    """Return what the required arguments choose: a flag that is set, a dtype, or to leave a tensor out."""
    parameters = torch_internals.parameters_of(node.target) if required else ()
    tensor_parameters = [parameter.name for parameter in parameters if "Tensor" in str(parameter.type)]
    choices = []
    for name, value in required.items():
        if value is True:
            choices.append(name)
        elif isinstance(value, torch.dtype):
            choices.append(str(value).removeprefix("torch."))
        elif value is None and name in tensor_parameters:
            choices.append(f"no {name}")
    return choices


def _helper_source(node: torch.fx.Node, owner: torch.fx.GraphModule) -> str:
    """Return a branch or a loop's body as the source of a function."""
    module = operator.attrgetter(node.target)(owner)
    if not isinstance(module, torch.fx.GraphModule):
        raise spelling.Unwritable(f"an attribute of type {type(module).__name__}")
    body = []
    for inner in module.graph.nodes:
        if inner.op == "get_attr":
            body += _helper_source(inner, module).splitlines()
        elif _computes(inner):
            step = _with_source(inner, _outlined(inner, _NO_PLACE), spelling.plain_call(inner), helpers=())
            targets = ", ".join(step.results) + ("," if step.unpacks else "")
            body.append(f"{targets} = {step.code()}")
        elif inner.op == "output":
            body.append(f"return {spelling.text_with_tuple(inner.args[0])}")
    parameters = ", ".join(placeholder.name for placeholder in module.graph.find_nodes(op="placeholder"))
    # Inside a function, each value is a local variable of the same name.
    return REFERENCE.sub(r"\1", "\n    ".join([f"def {node.name}({parameters}):", *body]))


def overwritten_by(node: torch.fx.Node) -> list[str]:
    """Return the tensor that an in-place op writes to, and every tensor of which that one is a view."""
    names: list[str] = []
    while getattr(node.target, "namespace", "") == "aten" and node.args:
        is_view, mutates = torch_internals.aliasing(node.target)
        writes_through = mutates or (is_view and bool(names))
        if not (writes_through and isinstance(node.args[0], torch.fx.Node)):
            break
        node = node.args[0]
        names.append(node.name)
    return names


def _dynamic_axes(graph: torch.fx.Graph) -> dict[str, list[list[Any]]]:
    """Return each value's dynamic axes, in the form of `Graph.dynamic`."""
    axes: dict[str, list[list[Any]]] = {}
    for node in graph.nodes:
        value = node.meta.get("val")
        shape = value.shape if isinstance(value, torch.Tensor) else ()
        for axis, size in enumerate(shape):
            if isinstance(size, torch.SymInt):
                axes.setdefault(node.name, []).append([axis, *torch_internals.size_range(size)])
    return axes
