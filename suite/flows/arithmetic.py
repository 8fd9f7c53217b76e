"""Measures how much of a quantized model's arithmetic was left in float. Runs in the child."""

import math
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

import torch

from suite.flows import graphs
from suite.flows.base import Job
from suite.records.op_names import stem

_MOST_IN_FLOAT = 0.5
_OPS_NAMED = 3
# The stems, in ATen or in ONNX, of the ops that compute nothing, so that their dtype costs nothing.
_MOVES_DATA = re.compile(
    r"assert.*|alias|cast.*|cat|chunk|clone|concat|constant.*|contiguous|detach.*|dropout|embedding|expand.*"
    r"|flatten|full.*|gather.*|identity|if|index|indexselect|lift.*|loop|ones.*|pad|permute|repeat|reshape"
    r"|scan|select|slice|split.*|squeeze|stack|t|tile|to|transpose|typeas|unbind|unflatten|unsqueeze|view.*"
    r"|zeros.*"
)
_MATRIX_PRODUCTS = ("linear", "matmul", "mm", "bmm", "addmm", "baddbmm", "scaleddotproductattention")


@dataclass(frozen=True)
class NodeArithmetic:
    """The arithmetic of one node that computes on floats, or on integers that stand for them."""

    op: str
    # Multiplications for a product, and output values for any other op.
    operations: int
    quantized: bool


def warn_if_mostly_float(job: Job, nodes: Iterable[NodeArithmetic]) -> None:
    """Warn where a quantized flow's result is mostly that of a float model."""
    in_float: Counter[str] = Counter()
    total = 0
    for node in nodes:
        total += node.operations
        if not node.quantized and node.operations:
            in_float[node.op] += node.operations
    if in_float.total() > _MOST_IN_FLOAT * total:
        ops = ", ".join(op for op, _ in in_float.most_common(_OPS_NAMED))
        job.warn(
            f"little was quantized: about {in_float.total() / total:.0%} of the arithmetic is still in "
            f"float, most of it in {ops}. So this result says little about the quantized precision"
        )


def moves_data(op: str) -> bool:
    """Tell whether an ATen or ONNX op only copies, selects or makes values."""
    return bool(_MOVES_DATA.fullmatch(stem(op)))


def size(shape: Sequence[object]) -> int:
    """Count a tensor's values. A size that is not known counts as 1."""
    return math.prod(length for length in shape if isinstance(length, int))


def of_exported_graph(module: torch.fx.GraphModule) -> Iterator[NodeArithmetic]:
    """Yield the arithmetic of an exported graph that has quantize and dequantize nodes."""
    for node in graphs.operator_nodes(module):
        op = graphs.op_name(node.target)
        operands = [source for source in node.all_input_nodes if _is_float(source.meta.get("val"))]
        if not operands or graphs.is_quantization(op) or moves_data(op):
            continue
        if stem(op) in ("addmm", "baddbmm"):
            # These take their bias first.
            operands = operands[-2:]
        # A bias may stay in float, and so only the first two operands count.
        quantized = all(_is_dequantized(operand) for operand in operands[:2])
        yield NodeArithmetic(op, _operations(node, operands), quantized)


def _is_float(value: object) -> bool:
    return isinstance(value, torch.Tensor) and value.is_floating_point()


def _is_dequantized(node: torch.fx.Node) -> bool:
    return hasattr(node.target, "namespace") and graphs.is_quantization(graphs.op_name(node.target))


def _operations(node: torch.fx.Node, operands: Sequence[torch.fx.Node]) -> int:
    """Count the multiplications of a product, or the output values of any other op."""
    name, output = stem(graphs.op_name(node.target)), node.meta.get("val")
    data, *weights = [operand.meta["val"].shape for operand in operands]
    output_values = size(output.shape if isinstance(output, torch.Tensor) else data)
    if name.startswith("conv") and weights:
        # A transposed convolution applies its kernel once for each input value.
        kernel_uses = size(data) if "transpose" in name else output_values
        return kernel_uses * size(weights[0][1:])
    if name in _MATRIX_PRODUCTS:
        return output_values * size(data[-1:])
    if name in ("lstm", "gru", "rnntanh", "rnnrelu"):
        steps = size(data[:-1])
        return steps * sum(size(weight) for weight in weights if len(weight) == 2)
    return output_values
