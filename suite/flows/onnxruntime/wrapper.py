"""Wraps one graph of a QNN context binary in an ONNX model, so that ONNX Runtime can run it."""

import re
import tempfile
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import onnx
from onnx import helper

from suite.core.errors import UsageError
from suite.flows.base import Job
from suite.flows.htp import contexts
from suite.flows.htp.system import ContextGraph, ContextTensor

_DOMAIN = "com.microsoft"


def new_folder(job: Job) -> Path:
    return Path(tempfile.mkdtemp(dir=job.folder))


def write(job: Job, binary: Path | bytes, graph: ContextGraph, *, is_dlc: bool) -> Path:
    """Write the model into a new folder, with the context binary beside it, and return its path."""
    folder = new_folder(job)
    beside = folder / "context.bin"
    if isinstance(binary, Path):
        beside.symlink_to(binary)
    else:
        beside.write_bytes(binary)
    inputs, outputs = contexts.in_calling_order(graph.inputs), graph.outputs
    if job.onnx_model:
        reference = onnx.load(job.onnx_model, load_external_data=False).graph
        inputs, outputs = _ordered_as(reference.input, inputs), _ordered_as(reference.output, outputs)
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


def _ordered_as(
    values: Sequence[onnx.ValueInfoProto], tensors: Sequence[ContextTensor]
) -> list[ContextTensor]:
    """Put tensors in the order of the reference's, if they have its names. A compiler may reorder them."""
    by_name = {_plain(tensor.name): tensor for tensor in tensors}
    names = [_plain(value.name) for value in values]
    if len(by_name) == len(tensors) and sorted(names) == sorted(by_name):
        return [by_name[name] for name in names]
    return list(tensors)


def _plain(name: str) -> str:
    """Qualcomm's converter writes underscores for a name's punctuation, and one before a leading digit."""
    return re.sub(r"\W", "_", name).lstrip("_")


def _value(tensor: ContextTensor) -> onnx.ValueInfoProto:
    if tensor.dtype not in np.sctypeDict:
        raise UsageError(
            f"the context's tensor {tensor.name} is {tensor.dtype}, which cannot be passed to it here. "
            "Build it with inputs and outputs of 8 bits or more."
        )
    dtype = helper.np_dtype_to_tensor_dtype(np.dtype(tensor.dtype))
    return helper.make_tensor_value_info(tensor.name, dtype, tensor.shape)
