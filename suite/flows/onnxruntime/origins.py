"""Traces the nodes of a prepared ONNX graph back to the user's model, and applies a recipe to them."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace

import onnx

from suite.flows import places
from suite.flows.base import Job
from suite.flows.lowering import Setup
from suite.flows.onnxruntime import arithmetic, changes

# For each node of a prepared graph, by name: the names of the model's nodes that it stands for.
Origins = Mapping[str, Sequence[str]]


def trace(job: Job, exported: onnx.GraphProto, prepared: onnx.GraphProto) -> Origins:
    """Return the origins of the nodes in `prepared`, which fusions may have made of `exported`."""
    producers = {value: node for node in exported.node for value in node.output}
    remaining_values = {value for node in prepared.node for value in node.output}
    origin_of = places.part_of if job.onnx_model else places.onnx_origin
    origins: dict[str, list[str]] = {}
    origins_of_reader: dict[str, list[str]] = {}
    for node in reversed(prepared.node):
        replaced = _replaced_nodes(node.output[0], producers, remaining_values)
        names = [origin_of(source) for source in replaced]
        # A node that replaces none was added for the sake of the node that reads it.
        origins[node.name] = names or origins_of_reader.get(node.output[0], [])
        origins_of_reader |= dict.fromkeys(node.input, origins[node.name])
    return origins


def _replaced_nodes(
    value: str, producers: Mapping[str, onnx.NodeProto], remaining_values: Collection[str]
) -> list[onnx.NodeProto]:
    """Return the exported node that made `value`, and then the nodes that were fused into it.

    A fusion keeps only the name of its last value. So a node was fused if its value is gone.
    """
    if value not in producers:
        return []
    replaced = [producers[value]]
    # The list grows as it is read, until the walk reaches values that remain.
    for node in replaced:
        lost_inputs = [name for name in node.input if name in producers and name not in remaining_values]
        replaced += [producers[name] for name in lost_inputs if producers[name] not in replaced]
    return replaced


def setup_with_recipe(job: Job, graph: onnx.GraphProto, origins: Origins) -> Setup:
    """Return the job's setup, with the recipe put into the names of this graph.

    ONNX Runtime's quantizer takes tensors for 16 bits and nodes for float, and its provider takes op types.
    """
    chosen = [(node, _recipe_precision(job, origins[node.name])) for node in graph.node]
    in_16_bits = [node for node, precision in chosen if precision == "16"]
    in_float = [node for node, precision in chosen if precision in ("float", "cpu")]
    cpu_ops = sorted({node.op_type for node, precision in chosen if precision == "cpu"} - {"Constant"})
    dtypes = {value.name: value.type.tensor_type.elem_type for value in (*graph.value_info, *graph.output)}

    if cpu_ops:
        job.warn(f"ONNX Runtime keeps only whole op types on the CPU, so every {', '.join(cpu_ops)} is there")
    _warn_of_unreached_nodes(job, graph, origins)
    untyped = {node.name for node in in_16_bits if node.output[0] not in dtypes}
    changes.warn_of_unreached_nodes(job, untyped, "ONNX Runtime cannot infer the type of its output")

    wide_values = [name for node in in_16_bits for name in node.output]
    precisions = {name: "16" for name in wide_values if dtypes.get(name) == onnx.TensorProto.FLOAT}
    precisions |= {node.name: "float" for node in in_float}
    return replace(Setup.of(job), recipe=replace(job.recipe, precisions=precisions), cpu_ops=cpu_ops)


def _recipe_precision(job: Job, model_nodes: Sequence[str]) -> str | None:
    """Return the precision of the first of these nodes that the recipe names."""
    precisions = job.recipe.precisions
    return next((precisions[name] for name in model_nodes if name in precisions), None)


def _warn_of_unreached_nodes(job: Job, graph: onnx.GraphProto, origins: Origins) -> None:
    """Warn of the recipe's nodes that are inside a subgraph, or that the exporter left out."""
    wanted = set(job.recipe.precisions)
    if job.onnx_model:
        _, *bodies = arithmetic.graphs_in(graph)
        nested = wanted.intersection(node.name for body in bodies for node in body.node)
        changes.warn_of_unreached_nodes(job, nested, "it does not reach inside a loop or a branch")
    # The exporter drops some nodes of any module, such as its dropout, so only the loss of all is news.
    elif wanted.isdisjoint(name for names in origins.values() for name in names):
        changes.warn_of_unreached_nodes(job, wanted, "the ONNX exporter folded it away")
