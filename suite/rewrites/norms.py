"""Spells out a normalization in simpler ops."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import onnx_ir as ir
import torch
import torch.nn.functional as F
from torch.fx import Node

from suite.rewrites.onnx_edits import NodeWriter, attribute_of, each_onnx_node, shape_of, stored_input
from suite.rewrites.torch_edits import (
    arguments_of,
    aten_name,
    constant_value,
    each_torch_node,
    example,
    respell,
)

_STATISTICS = ("running_mean", "running_var", "weight", "bias")


def _scaled_and_shifted(
    x: torch.Tensor, scale: torch.Tensor | None, shift: torch.Tensor | None
) -> torch.Tensor:
    """Apply a factor and an offset for each channel, either of which may be left out."""
    by_channel = [1, -1] + [1] * (x.ndim - 2)
    if scale is not None:
        x = x * scale.reshape(by_channel)
    return x if shift is None else x + shift.reshape(by_channel)


def _group_norm(x: torch.Tensor, groups: int, weight: Any, bias: Any, eps: float) -> torch.Tensor:
    rows = x.reshape(x.shape[0], groups, -1)
    normalized = F.layer_norm(rows, rows.shape[-1:], eps=eps)
    return _scaled_and_shifted(normalized.reshape(x.shape), weight, bias)


def _rms_norm(x: torch.Tensor, shape: Sequence[int], weight: Any, eps: float) -> torch.Tensor:
    rows = x.reshape(1, -1, math.prod(shape))
    normalized = (rows * torch.rsqrt((rows * rows).mean(-1, keepdim=True) + eps)).reshape(x.shape)
    return normalized if weight is None else normalized * weight


@each_torch_node("batch_norm", "instance_norm", "group_norm", "rms_norm")
def spell_out_norm_in_torch(node: Node) -> bool:
    op, x, arguments = aten_name(node), node.args[0], arguments_of(node)
    weight, eps = arguments["weight"], arguments["eps"]
    if op == "rms_norm":
        eps = torch.finfo(example(x).dtype).eps if eps is None else eps
        return respell(node, _rms_norm, x, arguments["normalized_shape"], weight, eps)
    if op == "group_norm":
        return respell(node, _group_norm, x, arguments["num_groups"], weight, arguments["bias"], eps)
    if op == "instance_norm" and arguments["running_mean"] is None:
        return respell(node, _group_norm, x, example(x).shape[1], weight, arguments["bias"], eps)
    if arguments.get("training") or arguments.get("use_input_stats"):
        return False
    return _use_running_statistics(node, arguments)


def _use_running_statistics(node: Node, arguments: dict[str, Any]) -> bool:
    """Fold stored statistics and weights into one factor and one offset for each channel."""
    stored = {name: constant_value(arguments[name]) for name in _STATISTICS if arguments[name] is not None}
    values = {name: tensor.double() for name, tensor in stored.items() if tensor is not None}
    if len(values) < len(stored):
        return False
    scale = values.get("weight", 1.0) * torch.rsqrt(values["running_var"] + arguments["eps"])
    shift = values.get("bias", 0.0) - values["running_mean"] * scale
    dtype = example(node).dtype
    return respell(node, _scaled_and_shifted, node.args[0], scale.to(dtype), shift.to(dtype))


@each_onnx_node("BatchNormalization")
def spell_out_norm_in_onnx(node: ir.Node) -> bool:
    """Fold stored statistics and weights into one factor and one offset for each channel."""
    x, stored = node.inputs[0], [stored_input(node, position) for position in range(1, 5)]
    statistics = [array.astype(np.float64) for array in stored if array is not None]
    if len(statistics) < len(stored) or len(node.outputs) > 1 or attribute_of(node, "training_mode"):
        return False
    weight, bias, mean, variance = statistics
    scale = weight / np.sqrt(variance + attribute_of(node, "epsilon", 1e-5))
    by_channel = [-1] + [1] * (len(shape_of(x)) - 2)
    scale, shift = (
        array.reshape(by_channel).astype(x.dtype.numpy()) for array in (scale, bias - mean * scale)
    )
    writer = NodeWriter(node)
    return writer.finish(writer.add("Add", writer.add("Mul", x, scale), shift))
