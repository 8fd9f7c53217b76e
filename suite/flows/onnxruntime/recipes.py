"""Puts a recipe into the names of a prepared ONNX graph, and finds the nodes that it cannot change."""

import re
from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace

import onnx
import torch

from suite.flows import places
from suite.flows.base import Flow, Job, precision_of
from suite.flows.lowering import Setup
from suite.flows.onnxruntime import arithmetic
from suite.flows.onnxruntime.origins import Origins
from suite.flows.quantizer_rewrites import quantizer_rewrites
from suite.records.idle_entries import IdleCause
from suite.records.op_names import bare
from suite.records.recipe import AppliedRewrite
from suite.rewrites import REWRITES

# A session removes these, or computes them before the model runs.
_DROPPED_OPS = ("Constant", "Dropout", "Identity")
_PRODUCT = re.compile(r"conv|(linear|matmul|mm|addmm)$")


def setup_with_recipe(flow: Flow, job: Job, graph: onnx.GraphProto, origins: Origins) -> Setup:
    """Return the job's setup, with the recipe's nodes replaced by the nodes of this graph.

    The provider keeps only whole op types on the CPU, so the setup names those too.
    """
    if not (job.recipe.precisions or quantizer_rewrites(job.recipe, is_onnx=True)):
        return Setup.of(job)
    if not job.onnx_model:
        origins = _with_fused_products(job.program().graph, origins)
    job.recipe_misses(_unreached_nodes(job, graph, origins))
    chosen = {
        node.name: precision
        for node in graph.node
        if node.op_type != "Constant" and (precision := _precision_of(job, origins[node.name]))
    }
    cpu_ops = _cpu_ops(graph, [node for node in graph.node if chosen.get(node.name) == "cpu"])
    # A node for the CPU is not quantized either.
    precisions = {name: "16" if precision == "16" else "float" for name, precision in chosen.items()}
    if cpu_ops:
        job.warn(f"ONNX Runtime keeps only whole op types on the CPU, so every {', '.join(cpu_ops)} is there")
    if precision_of(flow).activation_bits == 8:
        precisions = _readers_of_16_bits(graph, precisions) | precisions
    rewrites = [_in_graphs_names(rewrite, origins) for rewrite in job.recipe.rewrites]
    recipe = replace(job.recipe, precisions=precisions, rewrites=rewrites)
    return replace(Setup.of(job), recipe=recipe, cpu_ops=cpu_ops)


def _in_graphs_names(rewrite: AppliedRewrite, origins: Origins) -> AppliedRewrite:
    """Rename the nodes of a rewrite that acts on the quantized graph. The others act on the user's model."""
    if rewrite.nodes is None or not REWRITES[rewrite.name].needs_quantizer:
        return rewrite
    named = set(rewrite.nodes)
    return replace(rewrite, nodes=[node for node, sources in origins.items() if named.intersection(sources)])


def _with_fused_products(exported: torch.fx.Graph, origins: Origins) -> Origins:
    """Add each convolution or product that the exporter fused with the op after it, and named for that op."""
    remaining = {name for names in origins.values() for name in names}
    fused_into = {}
    for node in exported.nodes:
        name = places.origin(node.meta.get("stack_trace"))
        if name not in remaining and len(node.users) == 1 and _PRODUCT.match(bare(str(node.target))):
            (reader,) = node.users
            fused_into[places.origin(reader.meta.get("stack_trace"))] = name
    return {
        node: [*names, *(fused_into[name] for name in names if name in fused_into)]
        for node, names in origins.items()
    }


def _precision_of(job: Job, model_nodes: Sequence[str]) -> str | None:
    """Return the highest precision that the recipe gives any of the nodes that were fused into one."""
    precisions = {job.recipe.precisions.get(name) for name in model_nodes}
    return next((precision for precision in ("cpu", "float", "16") if precision in precisions), None)


def _cpu_ops(graph: onnx.GraphProto, on_cpu: Sequence[onnx.NodeProto]) -> list[str]:
    """Return the op types that must stay on the CPU if these nodes are to run there."""
    ops = {node.op_type for node in on_cpu}
    # A session fuses a MatMul and the Add after it into a Gemm, before it places any node.
    products = {node.output[0] for node in on_cpu if node.op_type == "MatMul"}
    if any(node.op_type == "Add" and products.intersection(node.input) for node in graph.node):
        ops.add("Gemm")
    return sorted(ops)


def _readers_of_16_bits(graph: onnx.GraphProto, precisions: Mapping[str, str]) -> dict[str, str]:
    """Give 16 bits to the readers of a 16-bit node, as ONNX Runtime's own mixed precision does."""
    wide_values = {name for node in graph.node if precisions.get(node.name) == "16" for name in node.output}
    return {node.name: "16" for node in graph.node if wide_values.intersection(node.input)}


def _unreached_nodes(job: Job, graph: onnx.GraphProto, origins: Origins) -> dict[str, IdleCause]:
    """Return the recipe's nodes on which their precision has no effect, each with the cause."""
    parts_of = defaultdict(list)
    for node in graph.node:
        if node.op_type not in _DROPPED_OPS:
            for name in origins[node.name]:
                parts_of[name].append(node)
    _, *bodies = arithmetic.graphs_in(graph)
    nested = {node.name for body in bodies for node in body.node}
    not_floats = _values_of_other_types(graph)

    unreached = {}
    for name, precision in job.recipe.precisions.items():
        if not parts_of[name]:
            unreached[name] = IdleCause.NESTED if name in nested else IdleCause.FOLDED
        elif precision != "cpu" and not any(_may_touch_floats(part, not_floats) for part in parts_of[name]):
            unreached[name] = IdleCause.NOT_QUANTIZED
    return unreached


def _values_of_other_types(graph: onnx.GraphProto) -> set[str]:
    """Return the values that the graph declares to be no float32 tensors."""
    declared = (*graph.input, *graph.value_info, *graph.output)
    dtypes = {value.name: value.type.tensor_type.elem_type for value in declared}
    dtypes |= {weight.name: weight.data_type for weight in graph.initializer}
    return {name for name, dtype in dtypes.items() if dtype != onnx.TensorProto.FLOAT}


def _may_touch_floats(node: onnx.NodeProto, not_floats: Collection[str]) -> bool:
    return any(name and name not in not_floats for name in (*node.input, *node.output))
