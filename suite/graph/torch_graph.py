"""Turns a case's exported graph into steps of source, and stores the tensors that they start from."""

import operator
import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from importlib import import_module
from pathlib import Path
from typing import Any

import torch
from torch.export.graph_signature import InputKind, OutputKind

from suite.core import torch_internals
from suite.core.errors import UsageError
from suite.flows import features
from suite.flows.graphs import bind, op_name
from suite.flows.places import Place
from suite.graph import spelling
from suite.graph.nodes import REFERENCE, Graph, Step
from suite.graph.respelling import respellings
from suite.isolation.child import Send
from suite.records.runs import Settings
from suite.sources import CaseRef
from suite.sources.jobs import load_subject
from suite.sources.subject import Subject, TorchSubject, copies, tensors_of

TENSORS = "tensors.pt"
_STATE = {InputKind.PARAMETER: "parameter", InputKind.BUFFER: "buffer", InputKind.CONSTANT_TENSOR: "constant"}
# Export adds these checks by itself, and they compute nothing.
_CHECK = re.compile(r"_assert_|sym_constrain_range")


def read(request: tuple[CaseRef, Settings, bool, Path], send: Send) -> None:
    case, settings, keeps_state, folder = request
    try:
        subject = load_subject(case, settings)
        if subject.compiled:
            raise UsageError("it is a compiled file")
        subject.reference(keeps_state)
        if isinstance(subject, TorchSubject):
            graph, state = _steps_of(subject)
        else:
            graph, state = import_module("suite.graph.onnx_graph").read(subject, folder), {}
    except spelling.Unwritable as error:
        send(problem=f"its graph holds {error}, which has no source form")
    except Exception as error:
        send(problem=f"it gives no graph to cut ({type(error).__name__}: {error})")
    else:
        calibration = [] if subject.calibration is subject.calls else subject.calibration
        torch.save({"state": state, "calls": subject.calls, "calibration": calibration}, folder / TENSORS)
        send(graph=replace(graph, several_calls=_several_calls(subject) or bool(graph.dynamic)))


def _several_calls(subject: Subject) -> bool:
    return len(subject.calls) > 1 or subject.calibration is not subject.calls


def _steps_of(subject: TorchSubject) -> tuple[Graph, dict[str, torch.Tensor]]:
    # The runner adds these outputs to any model, and will add them to a cut.
    subject.flat.echoed_inputs = subject.flat.echoed_buffers = ()
    subject.export()
    program = subject.program
    assert program
    signature, stored = program.graph_signature, {**program.state_dict, **program.constants}
    held = [spec for spec in signature.input_specs if spec.kind in _STATE]
    state = {spec.arg.name: copies([stored[spec.target]])[0] for spec in held}
    inputs = list(signature.user_inputs)
    values = dict(zip([*state, *inputs], copies([*state.values(), *subject.calls[0]]), strict=True))

    scope, speller, steps, helpers = spelling.namespace(), spelling.Speller(), [], {}
    varying = {*inputs, *(spec.arg.name for spec in held if spec.target in subject.mutated_buffers)}

    def value_of(node: torch.fx.Node) -> Any:
        return values.get(node.name)

    with torch.no_grad():
        for node in program.graph.nodes:
            if node.op == "get_attr":
                helpers[node.name] = _helper(node, program.graph_module)
                exec(helpers[node.name], scope)
                values[node.name] = scope[node.name]
            elif _computes(node):
                step = _step(node, speller.call(node, values), set(helpers), subject.places[node.name])
                if step.op.startswith("aten."):
                    facts = features.of_node(node, value_of, lambda each: each.name in varying)
                    step = replace(step, facts=facts, respellings=[*respellings(node, facts, value_of)])
                run_step(step, values, scope)
                steps.append(step)
                if varying.intersection(step.reads()):
                    varying.update([*step.results, *_written(node)])
    outputs = [spec.arg.name for spec in signature.output_specs if spec.kind == OutputKind.USER_OUTPUT]
    graph = Graph(
        steps=steps,
        inputs=inputs,
        outputs=outputs,
        state={spec.arg.name: _STATE[spec.kind] for spec in held},
        varying=sorted(varying),
        dynamic={node.name: axes for node in program.graph.nodes if (axes := _dynamic_axes(node))}
        if subject.dynamic_shapes
        else {},
        helpers=helpers,
    )
    return graph, state


def run_step(step: Step, values: dict[str, Any], scope: dict[str, Any]) -> None:
    result = spelling.evaluate(step.code(), values, scope)
    values.update(zip(step.results, result if step.unpacks else [result], strict=True))


def tap(
    graph: Graph,
    wanted: Mapping[str, int],
    state: Mapping[str, torch.Tensor],
    calls: Sequence[Sequence[torch.Tensor]],
) -> list[dict[str, torch.Tensor]]:
    """For each call, each wanted value as it is before the given step: a later op may overwrite it."""
    scope = spelling.namespace()
    due: dict[int, list[str]] = {}
    for source in graph.helpers.values():
        exec(source, scope)
    for name, index in wanted.items():
        due.setdefault(index, []).append(name)
    last_use = {name: index for index, step in enumerate(graph.steps) for name in step.reads()}
    varying = set(graph.varying)
    held = {name: tensor.clone() if name in varying else tensor for name, tensor in state.items()}
    found = []
    for number, inputs in enumerate(calls, 1):
        values = {**held, **dict(zip(graph.inputs, copies(inputs), strict=True))}
        seen = {name: values[name].clone() for name in wanted if name in values}
        # An earlier call runs to its end, for the state that it leaves.
        end = len(graph.steps) if number < len(calls) else max(due, default=0)
        with torch.no_grad():
            for index in range(end + 1):
                seen |= {name: values[name].clone() for name in due.get(index, ()) if name not in seen}
                if index < end:
                    run_step(graph.steps[index], values, scope)
                    for name in graph.steps[index].reads():
                        if last_use[name] == index:
                            values.pop(name, None)
        found.append(seen)
    return found


def _computes(node: torch.fx.Node) -> bool:
    is_call = node.op == "call_function" and node.target is not operator.getitem
    return is_call and not _CHECK.search(str(node.target))


def _step(node: torch.fx.Node, call: spelling.Call, helpers: set[str], place: Place = ("", "")) -> Step:
    def inline(code: str) -> str:
        return REFERENCE.sub(lambda found: found[1] if found[1] in helpers else found[0], code)

    value, results = node.meta.get("val"), [node.name]
    if unpacks := isinstance(value, list | tuple):
        items = {user.args[1]: user.name for user in node.users if user.target is operator.getitem}
        results = [items.get(index, f"{node.name}_unused_{index}") for index in range(len(value))]
    is_operator = getattr(node.target, "namespace", "higher_order") != "higher_order"
    required, optional = bind(node) if is_operator else ({}, {})
    given = required | optional
    return Step(
        op=op_name(node.target) if hasattr(node.target, "namespace") else node.target.__name__,
        results=results,
        unpacks=unpacks,
        function=inline(call[0]),
        arguments=list(map(inline, call[1])),
        keywords=call[2],
        roles={name: role for role, each in given.items() for name in REFERENCE.findall(spelling.text(each))},
        modes=[each for each in given.values() if isinstance(each, str)],
        choices=_choices(node, required),
        glue=value is not None and not tensors_of(value),
        mutates=bool(_written(node)),
        name=node.name,
        module=place[0],
        line=place[1],
    )


def _choices(node: torch.fx.Node, required: dict[str, Any]) -> list[str]:
    parameters = torch_internals.parameters_of(node.target) if required else ()
    tensors = [each.name for each in parameters if "Tensor" in str(each.type)]
    return [
        name if value is True else f"no {name}" if value is None else str(value).removeprefix("torch.")
        for name, value in required.items()
        if value is True or isinstance(value, torch.dtype) or (value is None and name in tensors)
    ]


def _helper(node: torch.fx.Node, owner: torch.fx.GraphModule) -> str:
    """A branch or a loop's body, as a function."""
    module = operator.attrgetter(node.target)(owner)
    if not isinstance(module, torch.fx.GraphModule):
        raise spelling.Unwritable(f"an attribute of type {type(module).__name__}")
    lines = []
    for inner in module.graph.nodes:
        if inner.op == "get_attr":
            lines += _helper(inner, module).splitlines()
        elif _computes(inner):
            step = _step(inner, spelling.plain_call(inner), set())
            lines.append(f"{', '.join(step.results)}{',' * step.unpacks} = {step.code()}")
        elif inner.op == "output":
            returned = spelling.text(inner.args[0])
            lines.append(f"return ({returned[1:-1]},)" if returned[0] == "[" else f"return {returned}")
    parameters = ", ".join(each.name for each in module.graph.find_nodes(op="placeholder"))
    return REFERENCE.sub(r"\1", "\n    ".join([f"def {node.name}({parameters}):", *lines]))


def _written(node: torch.fx.Node) -> list[str]:
    """The tensor that an in-place op writes to, and those that it is a view of."""
    names: list[str] = []
    while getattr(node.target, "namespace", "") == "aten" and node.args:
        is_view, mutates = torch_internals.aliasing(node.target)
        if not ((mutates or (is_view and names)) and isinstance(node.args[0], torch.fx.Node)):
            break
        node = node.args[0]
        names.append(node.name)
    return names


def _dynamic_axes(node: torch.fx.Node) -> list[list[Any]]:
    value = node.meta.get("val")
    sizes = enumerate(value.shape) if isinstance(value, torch.Tensor) else ()
    return [
        [axis, *torch_internals.size_range(size)] for axis, size in sizes if isinstance(size, torch.SymInt)
    ]
