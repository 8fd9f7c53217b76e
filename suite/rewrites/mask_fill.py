"""Gives each attention mask the smallest fill that still hides what it masks.

A mask hides a score by adding a huge negative number. The quantizer's range then stretches to that number,
and all the real scores round to one value.
"""

import math
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import onnx_ir as ir
import torch
from torch.fx import GraphModule, Node

from suite.rewrites.onnx_edits import model_node_of
from suite.rewrites.onnx_op_graph import OnnxOpGraph
from suite.rewrites.op_graph import Op, OpGraph, OpKind, StoredOperand
from suite.rewrites.torch_edits import add_call, arguments_of, aten_name, constant_node, example
from suite.rewrites.torch_op_graph import TorchOpGraph

# A constant of this size or more, on the way into a softmax, is taken for a mask's fill.
FILL_THRESHOLD = 1000
# A masked score stays this far below every other, so its weight is under exp(-20), or 2e-9.
FILL_MARGIN = 20


def shrink_mask_fill_in_torch(
    module: GraphModule, nodes: Sequence[Node], calibration: Sequence[Any]
) -> list[str]:
    for node in nodes:
        if aten_name(node) == "scaled_dot_product_attention":
            _spell_out_fill(node)
    return shrink_fills(TorchOpGraph(module), {node.name for node in nodes}, calibration)


def shrink_mask_fill_in_onnx(
    model: ir.Model, nodes: Sequence[ir.Node], calibration: Sequence[Any]
) -> list[str]:
    return shrink_fills(OnnxOpGraph(model), set(map(model_node_of, nodes)), calibration)


def _spell_out_fill(attention: Node) -> None:
    """Give an attention the additive mask that its boolean mask or its `is_causal` stands for."""
    arguments = arguments_of(attention)
    query, key, mask = arguments["query"], arguments["key"], arguments["attn_mask"]
    if getattr(example(query), "dtype", None) != torch.float32:
        return
    sizes = example(query).shape[-2], example(key).shape[-2]
    if arguments["is_causal"] and all(type(size) is int for size in sizes):
        mask = constant_node(attention, torch.full(sizes, -math.inf).triu(1))
    elif mask and getattr(example(mask), "dtype", None) == torch.bool:
        mask = add_call(attention, torch.ops.aten.where.Scalar, mask, 0.0, -math.inf)
    elif not mask:
        return
    attention.args = (query, key, arguments["value"], mask, arguments["dropout_p"])
    attention.kwargs = {"scale": arguments["scale"], "enable_gqa": arguments["enable_gqa"]}


@dataclass
class MaskedSoftmax:
    """A softmax, with the way by which a mask's fill reaches it."""

    softmax: Op
    fills: list[StoredOperand]
    # The ops that hold a fill, or that pass one on to the softmax.
    path: list[Op]
    # What those ops join with the fill: the scores, and any bias on them.
    scores: list[Op]


def shrink_fills(graph: OpGraph, names: Collection[str], calibration: Sequence[Any]) -> list[str]:
    """Shrink each fill that is at a named node, or passes one. Return the softmaxes that it reaches.

    Those count as the changed nodes, since it is their inputs that change, wherever the fill is stored.

    The new fill is wider than the range of the scores in calibration. Where the scores are quantized, they
    are clipped to that range, so no input can lift a masked score above the others. In float, one can.
    """
    softmaxes = [_trace_mask(op) for op in graph.ops if op.kind is OpKind.SOFTMAX]
    named = [masked for masked in softmaxes if any(op.name in names for op in (masked.softmax, *masked.path))]
    # Several layers may share one mask, whose fill must then be enough for them all.
    reached_by = {
        fill: [masked for masked in softmaxes if fill in masked.fills]
        for fill in dict.fromkeys(fill for masked in named for fill in masked.fills)
    }
    if not reached_by:
        return []
    scores = {op for reached in reached_by.values() for masked in reached for op in masked.scores}
    spans, not_masks = _measure_in_calibration(graph, scores, calibration)

    changed = []
    for fill, reached in reached_by.items():
        if any(_has_unknown_scale(masked, not_masks) for masked in reached):
            # That scale may shrink a small fill until it hides nothing.
            continue
        size = max(_needed_fill(masked, spans) for masked in reached)
        values = np.where(np.abs(fill.values) >= FILL_THRESHOLD, fill.values.clip(-size, size), fill.values)
        if not np.array_equal(values, fill.values):
            graph.store(fill, values)
            changed += [masked.softmax.name for masked in reached]
    return list(dict.fromkeys(changed))


def _trace_mask(softmax: Op) -> MaskedSoftmax:
    """Look for fills among the ops before a softmax, as far back as any matrix product or normalization."""
    ancestors, pending = set(), list(softmax.logits)
    while pending:
        op = pending.pop()
        if op not in ancestors and op.kind not in (OpKind.MATMUL, OpKind.SOFTMAX) and not op.weight:
            ancestors.add(op)
            pending += op.inputs

    holders = [op for op in (*ancestors, softmax) if _fills_of(op)]
    path, pending = set(), [op for op in holders if op is not softmax]
    while pending:
        op = pending.pop()
        if op in ancestors and op not in path:
            path.add(op)
            pending += op.users
    joined = [*softmax.logits, *(source for op in path for source in op.inputs)]
    return MaskedSoftmax(
        softmax,
        fills=[fill for op in sorted(holders, key=lambda op: op.name) for fill in _fills_of(op)],
        path=list(path),
        scores=[op for op in dict.fromkeys(joined) if op not in path],
    )


def _fills_of(op: Op) -> list[StoredOperand]:
    # A product can give the fill its sign, as in `(mask - 1) * 1e9`.
    may_be_positive = op.kind is OpKind.MULTIPLY
    return [
        operand
        for operand in op.constants
        if ((np.abs(operand.values) if may_be_positive else -operand.values) >= FILL_THRESHOLD).any()
    ]


def _measure_in_calibration(
    graph: OpGraph, ops: Collection[Op], calibration: Sequence[Any]
) -> tuple[dict[Op, float], set[Op]]:
    """Return the width of the range that a quantizer gives each op's output, which always holds zero.

    Also return the ops that give any float other than 0 and 1, and so are not masks.
    """
    lowest, highest = dict.fromkeys(ops, 0.0), dict.fromkeys(ops, 0.0)
    not_masks = set()
    for outputs in graph.observe(ops, calibration):
        for op, values in outputs.items():
            is_finite = np.isfinite(values)
            lowest[op] = float(values.min(initial=lowest[op], where=is_finite))
            highest[op] = float(values.max(initial=highest[op], where=is_finite))
            if not _is_zeros_and_ones(values):
                not_masks.add(op)
    return {op: highest[op] - lowest[op] for op in ops}, not_masks


def _is_zeros_and_ones(values: np.ndarray) -> bool:
    return bool(((values == 0) | (values == 1)).all())


def _has_unknown_scale(masked: MaskedSoftmax, not_masks: Collection[Op]) -> bool:
    """Tell whether the fill is multiplied or divided by anything but one stored number or a mask."""
    for op in masked.path:
        if op.has_unknown_divisor:
            return True
        inputs_with_fill = [source for source in op.inputs if source in masked.path]
        if op.kind is not OpKind.MULTIPLY or not inputs_with_fill:
            continue
        stored_tensors = [operand for operand in op.constants if operand.values.size > 1]
        if (
            len(inputs_with_fill) > 1
            or any(source in not_masks for source in op.inputs if source not in inputs_with_fill)
            or not all(_is_zeros_and_ones(operand.values) for operand in stored_tensors)
        ):
            return True
    return False


def _needed_fill(masked: MaskedSoftmax, spans: dict[Op, float]) -> float:
    """Return the size that a fill needs in order to hide any score from a softmax."""
    span = sum(spans[op] for op in masked.scores)
    for op in (*masked.path, masked.softmax):
        # A stored bias on the scores widens their range too.
        for operand in op.constants if op.kind is not OpKind.MULTIPLY else ():
            real_values = operand.values[np.abs(operand.values) < FILL_THRESHOLD]
            span += float(np.ptp(real_values)) if real_values.size else 0.0
    # Some models scale their scores down after they have masked them.
    factor = math.prod(abs(op.factor) for op in masked.path if 0 < abs(op.factor) < 1)
    return float(math.ceil(span + FILL_MARGIN / factor))
