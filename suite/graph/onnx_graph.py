"""The reader of ONNX graphs. Runs in the child.

`outline` gives each node's op, place and connections, which is all that `explain` needs. `read` adds what
a cut must know about each node's arguments.
"""

import json
import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
import onnx
import onnx_ir as ir
import torch

from suite.flows import features, onnx_on_cpu
from suite.flows.base import Tensors
from suite.flows.places import onnx_place
from suite.graph.nodes import Graph, Step, reference_to, values_that_vary
from suite.graph.request import ONNX_FILE
from suite.sources.onnx_subject import save

# A longer list of numbers is data, and no argument.
_MOST_ARGUMENT_VALUES = 10
_NUMERIC_ATTRIBUTES = (
    ir.AttributeType.INT,
    ir.AttributeType.INTS,
    ir.AttributeType.FLOAT,
    ir.AttributeType.FLOATS,
)
# An op's schema lists the values of a string attribute only in its description, where they are in quotes.
_QUOTED_WORD = re.compile(r"""["'`](\w+)["'`]""")


def value_keys(graph: ir.Graph) -> dict[ir.Value, str]:
    """Return the name by which steps know each value. It is a position, as ONNX names hold any character."""
    computed = (value for node in graph for value in node.outputs)
    values = [*graph.inputs, *graph.initializers.values(), *computed]
    return {value: f"v{number}" for number, value in enumerate(values)}


def values_by_key(graph: ir.Graph) -> dict[str, ir.Value]:
    return {key: value for value, key in value_keys(graph).items()}


def outline(graph: ir.Graph) -> Graph:
    """Return the graph as steps whose code is only the op's name and the values that it reads."""
    keys = value_keys(graph)
    steps = [_outlined(node, keys) for node in graph]
    inputs = [keys[value] for value in graph.inputs]
    return Graph(
        onnx=True,
        steps=steps,
        inputs=inputs,
        outputs=[keys[value] for value in graph.outputs],
        state={keys[value]: "parameter" for value in graph.initializers.values()},
        varying=sorted(values_that_vary(steps, inputs)),
    )


def read(model: ir.Model, folder: Path) -> Graph:
    """Copy the model into the folder, from which cuts will be made, and return its graph in full."""
    model = ir.external_data.load_to_model(model)
    ir.save(model, folder / ONNX_FILE, external_data=f"{ONNX_FILE}.data")
    graph = outline(model.graph)
    keys = value_keys(model.graph)
    steps = [
        _with_arguments(step, node, keys, model.opset_imports)
        for step, node in zip(graph.steps, model.graph, strict=True)
    ]
    return replace(graph, steps=steps)


def load_with_outputs(file: Path, keys: Iterable[str]) -> ir.Model:
    """Load a model, and make these values its only outputs."""
    model = ir.load(file)
    values = values_by_key(model.graph)
    model.graph.outputs.clear()
    model.graph.outputs.extend(values[key] for key in keys)
    return model


def computed_values(
    file: Path, keys: Sequence[str], calls: Iterable[Tensors]
) -> list[dict[str, torch.Tensor]]:
    """Run a model on the CPU, and return these values for each call."""
    run = onnx_on_cpu(save(load_with_outputs(file, keys)))
    return [dict(zip(keys, run(inputs), strict=True)) for inputs in calls]


def _outlined(node: ir.Node, keys: Mapping[ir.Value, str]) -> Step:
    # A branch or a loop's body may read the outer graph's values.
    readers = ir.traversal.RecursiveGraphIterator([node]) if _has_subgraph(node) else [node]
    reads = [keys[value] for reader in readers for value in reader.inputs if value in keys]
    module, line = onnx_place(node.name or "", node.metadata_props)
    return Step(
        op=node.op_type,
        results=[keys[value] for value in node.outputs],
        function=node.op_type,
        arguments=[reference_to(key) for key in reads],
        glue=node.op_type == "Constant",
        name=node.name,
        module=module,
        line=line,
    )


def _has_subgraph(node: ir.Node) -> bool:
    graph_types = (ir.AttributeType.GRAPH, ir.AttributeType.GRAPHS)
    return any(attribute.type in graph_types for attribute in node.attributes.values())


def _with_arguments(
    outlined: Step, node: ir.Node, keys: Mapping[ir.Value, str], opsets: Mapping[str, int]
) -> Step:
    """Return the step with its optional attributes, the roles of its inputs, its facts and its modes."""
    schema_key = (node.op_type, opsets[node.domain], node.domain)
    schema = onnx.defs.get_schema(*schema_key) if onnx.defs.has(*schema_key) else None
    inputs = zip(schema.inputs if schema else [], node.inputs, strict=False)
    attributes = node.attributes.values()
    strings = [attribute.value for attribute in attributes if attribute.type == ir.AttributeType.STRING]
    return replace(
        outlined,
        keywords=_optional_attributes(node, schema) if schema else {},
        constant_inputs=_constant_inputs(node, schema) if schema else {},
        alternatives=_alternatives(node, schema) if schema else {},
        roles={keys[value]: declared.name for declared, value in inputs if value in keys},
        facts=features.of_onnx_node(node),
        modes=[string for string in strings if isinstance(string, str) and string != "NOTSET"],
        # A draft says where its node is, and the node's name is the nearest thing to a module.
        module=outlined.module or node.name,
    )


def _optional_attributes(node: ir.Node, schema: onnx.defs.OpSchema) -> dict[str, str]:
    """Return the optional attributes that are not at their defaults, each with its source."""
    texts = {}
    declarations = schema.attributes
    for name, attribute in node.attributes.items():
        if name not in declarations or declarations[name].required:
            continue
        default = declarations[name].default_value
        if default.type and ir.from_proto(default).value == attribute.value:
            continue
        if isinstance(attribute.value, str):
            # A dollar sign could be taken for the start of a reference.
            texts[name] = json.dumps(attribute.value).replace("$", "")
        elif attribute.type in _NUMERIC_ATTRIBUTES:
            texts[name] = _source_of(np.asarray(attribute.value))
        else:
            texts[name] = "..."
    return texts


def _source_of(numbers: np.ndarray) -> str:
    """Write a number or a short list of numbers, without the digits that float32 has added."""
    if numbers.ndim > 1 or numbers.size > _MOST_ARGUMENT_VALUES or numbers.dtype.kind not in "iuf":
        return "..."
    values = [
        float(f"{value:.7g}") if isinstance(value, float) else value for value in numbers.ravel().tolist()
    ]
    return repr(values if numbers.ndim else values[0])


def _constant_inputs(node: ir.Node, schema: onnx.defs.OpSchema) -> dict[str, str]:
    """Return the source of each small initializer that is an argument, as scales are, and not a weight."""
    without_gradient = onnx.defs.OpSchema.DifferentiationCategory.NonDifferentiable
    sources = {}
    # The first input is the data, even of an op that has no gradient at all.
    for declared, value in list(zip(schema.inputs, node.inputs, strict=False))[1:]:
        tensor = value.const_value if value is not None else None
        is_argument = declared.differentiation_category == without_gradient
        if is_argument and tensor is not None and 0 < tensor.size <= _MOST_ARGUMENT_VALUES:
            sources[declared.name] = _source_of(tensor.numpy())
    return {name: source for name, source in sources.items() if source != "..."}


def _alternatives(node: ir.Node, schema: onnx.defs.OpSchema) -> dict[str, list[str]]:
    """Return the other values that each string attribute may have. Some may make no valid model."""
    alternatives = {}
    for name, declared in schema.attributes.items():
        if declared.type == onnx.defs.OpSchema.AttrType.STRING:
            value = (
                node.attributes[name].value if name in node.attributes else declared.default_value.s.decode()
            )
            words = dict.fromkeys(_QUOTED_WORD.findall(declared.description))
            alternatives[name] = [json.dumps(word) for word in words if word != value]
    return alternatives
