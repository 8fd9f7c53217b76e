"""Wraps one graph of a QNN context binary in an ONNX model, so that ONNX Runtime can run it."""

import re
import tempfile
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import onnx
from onnx import helper

from suite.core.errors import UsageError
from suite.flows.base import Job
from suite.flows.htp import contexts
from suite.flows.htp.system import ContextGraph, ContextTensor

_DOMAIN = "com.microsoft"


@dataclass(frozen=True)
class _ReferenceTensor:
    """An input or output of the reference."""

    name: str
    shape: list[int]


def in_reference_order(job: Job, graph: ContextGraph) -> tuple[ContextGraph, list[str]]:
    """Order a graph's tensors as the reference's, since a compiler keeps no order.

    Also return the names of the tensors whose places neither a name nor a shape settles.
    """
    inputs, outputs = _reference_edges(job)
    given = contexts.in_calling_order(graph.inputs)
    named_inputs, named_outputs = _by_name(inputs, given), _by_name(outputs, graph.outputs)
    ordered = replace(
        graph,
        inputs=named_inputs or _by_shape(inputs, given),
        outputs=named_outputs or _by_shape(outputs, graph.outputs),
    )
    unsure = []
    if not named_inputs and not contexts.are_numbered(given):
        unsure += _of_shared_shapes(ordered.inputs)
    if not named_outputs:
        unsure += _of_shared_shapes(ordered.outputs)
    return ordered, unsure


def new_folder(job: Job) -> Path:
    """Make a folder of its own for one model, inside the job's folder."""
    return Path(tempfile.mkdtemp(dir=job.folder))


def write(job: Job, binary: Path | bytes, graph: ContextGraph, *, is_dlc: bool) -> Path:
    """Write the model into a new folder, with the context binary beside it, and return its path."""
    folder = new_folder(job)
    beside = folder / "context.bin"
    if isinstance(binary, Path):
        beside.symlink_to(binary)
    else:
        beside.write_bytes(binary)
    inputs, outputs = graph.inputs, graph.outputs
    node = helper.make_node(
        "EPContext",
        [tensor.name for tensor in inputs],
        [tensor.name for tensor in outputs],
        # The provider finds the graph by the node's name.
        name=graph.name,
        domain=_DOMAIN,
        source="QNN",
        embed_mode=0,
        ep_cache_context=beside.name,
        main_context=1,
    )
    if is_dlc:
        node.attribute.append(helper.make_attribute("is_multi_soc_ep_context", 1))
    wrapped = helper.make_graph([node], graph.name, list(map(_value, inputs)), list(map(_value, outputs)))
    opsets = [helper.make_opsetid("", 21), helper.make_opsetid(_DOMAIN, 1)]
    path = folder / "model_ctx.onnx"
    onnx.save(helper.make_model(wrapped, opset_imports=opsets, ir_version=10), path)
    return path


def _reference_edges(job: Job) -> tuple[list[_ReferenceTensor], list[_ReferenceTensor]]:
    """Return the reference's inputs and outputs. Only an ONNX model's have names that a context keeps."""
    if job.onnx_model:
        graph = onnx.load(job.onnx_model, load_external_data=False).graph
        return list(map(_onnx_edge, graph.input)), list(map(_onnx_edge, graph.output))
    if not job.calls:
        return [], []
    (output,) = job.program().graph.find_nodes(op="output")
    returned = [getattr(node, "meta", {}).get("val") for node in output.args[0]]
    return (
        [_ReferenceTensor("", list(tensor.shape)) for tensor in job.calls[0]],
        [_ReferenceTensor("", list(getattr(tensor, "shape", ()))) for tensor in returned],
    )


def _onnx_edge(value: onnx.ValueInfoProto) -> _ReferenceTensor:
    return _ReferenceTensor(value.name, [size.dim_value for size in value.type.tensor_type.shape.dim])


def _by_name(edges: Sequence[_ReferenceTensor], tensors: Sequence[ContextTensor]) -> list[ContextTensor]:
    """Return the tensors in the order of the reference's, or nothing if they have other names."""
    by_name = {_plain(tensor.name): tensor for tensor in tensors}
    names = [_plain(edge.name) for edge in edges]
    if len(by_name) == len(tensors) and sorted(names) == sorted(by_name):
        return [by_name[name] for name in names]
    return []


def _by_shape(edges: Sequence[_ReferenceTensor], tensors: Sequence[ContextTensor]) -> list[ContextTensor]:
    """Return the tensors in the order of the reference's shapes, or as they are if they have others."""
    remaining, ordered = list(tensors), []
    for edge in edges:
        same = [tensor for tensor in remaining if list(tensor.shape) == edge.shape]
        transposed = [tensor for tensor in remaining if Counter(tensor.shape) == Counter(edge.shape)]
        if not transposed:
            return list(tensors)
        ordered.append((same or transposed)[0])
        remaining.remove(ordered[-1])
    return list(tensors) if remaining else ordered


def _of_shared_shapes(tensors: Sequence[ContextTensor]) -> list[str]:
    """Return the names of the tensors that have the same shape as another."""
    shapes = Counter(tuple(tensor.shape) for tensor in tensors)
    return [tensor.name for tensor in tensors if shapes[tuple(tensor.shape)] > 1]


def _plain(name: str) -> str:
    """Return a name in the form that survives Qualcomm's converter.

    That converter writes underscores for a name's punctuation, and one before a leading digit.
    """
    return re.sub(r"\W", "_", name).lstrip("_")


def _value(tensor: ContextTensor) -> onnx.ValueInfoProto:
    """Declare a context's tensor as an input or an output of an ONNX graph."""
    if tensor.dtype not in np.sctypeDict:
        raise UsageError(
            f"the context's tensor {tensor.name} is {tensor.dtype}, which cannot be passed to it here. "
            "Build it with inputs and outputs of 8 bits or more."
        )
    dtype = helper.np_dtype_to_tensor_dtype(np.dtype(tensor.dtype))
    return helper.make_tensor_value_info(tensor.name, dtype, tensor.shape)
