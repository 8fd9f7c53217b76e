"""Other spellings of `sin` and `cos`, whose error on HTP grows with the angle.

In a rotary embedding the angle is a token's position times a constant. Merely rounding that product to fp16
does as much harm, so there the result comes from a table. Any other angle is brought into one period.
"""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import onnx_ir as ir
import torch
from torch.fx import Node

from suite.rewrites.chains import ONNX_RESHAPES, TORCH_RESHAPES, reshaped
from suite.rewrites.constants import computed_constants_in_onnx, with_sources
from suite.rewrites.onnx_edits import (
    NodeWriter,
    computed_outputs,
    each_onnx_node,
    has_static_shape,
    is_stored,
    shape_of,
)
from suite.rewrites.torch_edits import (
    aten_name,
    constant_value,
    each_torch_node,
    example,
    has_tensors,
    respell,
)

_TABLE_POSITIONS = 4096
_MOST_FREQUENCIES = 1024
# These add up to 2π. The first two have so few bits that their multiples, up to 227, are exact in fp16.
_PARTS_OF_A_TURN = (6.0, 0.28125, math.tau - 6.28125)
# The ops that may lie between the positions and the angles. None of them treats large positions differently.
_TORCH_ANGLE_OPS = (
    *TORCH_RESHAPES, "to", "_to_copy", "type_as", "expand", "transpose", "permute", "cat", "stack", "repeat",
    "repeat_interleave", "mul", "div", "matmul", "bmm", "outer", "einsum",
)  # fmt: skip
_ONNX_ANGLE_OPS = (*ONNX_RESHAPES, "Cast", "Expand", "Transpose", "Concat", "Tile", "Mul", "Div", "MatMul")


def _table_of_angles(
    shape: Sequence[int], angles_at: Callable[[np.ndarray], np.ndarray]
) -> np.ndarray | None:
    """Return a row of angles for each position, if the model's are each position times the same row."""
    count = math.prod(shape)
    at_one = angles_at(np.ones(shape, np.int64))
    if at_one.size % count or at_one.size // count > _MOST_FREQUENCIES:
        return None
    frequencies = at_one.reshape(count, -1)[0]
    distinct = np.arange(3, 3 + count)
    angles = angles_at(distinct.reshape(shape)).reshape(count, -1)
    if not np.allclose(angles, np.outer(distinct, frequencies), rtol=1e-5, atol=0):
        return None
    return np.outer(np.arange(_TABLE_POSITIONS, dtype=frequencies.dtype), frequencies)


def _within_one_period(op: Any, angles: torch.Tensor) -> torch.Tensor:
    turns = torch.round(angles * (1 / math.tau))
    for part in _PARTS_OF_A_TURN:
        angles = angles - turns * part
    return op(angles)


def _sine_within_one_period(angles: torch.Tensor) -> torch.Tensor:
    return _within_one_period(torch.sin, angles)


def _cosine_within_one_period(angles: torch.Tensor) -> torch.Tensor:
    return _within_one_period(torch.cos, angles)


def _rows_at(table: torch.Tensor, positions: torch.Tensor, shape: list[int]) -> torch.Tensor:
    return table.index_select(0, positions.reshape(-1)).reshape(shape)


def _torch_table(angles: Node) -> tuple[Node, np.ndarray] | None:
    """Return the integer positions that some angles are computed from, and the table of those angles."""
    positions = angles
    steps: list[Node] = []
    constants: dict[Node, Any] = {}
    while example(positions).dtype == torch.float32:
        if aten_name(positions) not in _TORCH_ANGLE_OPS or not has_tensors(positions, any_sizes=False):
            return None
        operands = {operand: constant_value(operand) for operand in positions.all_input_nodes}
        varying = [operand for operand, value in operands.items() if value is None]
        if len(varying) != 1:
            return None
        constants |= operands
        steps.insert(0, positions)
        positions = varying[0]
    if not steps or example(positions).dtype not in (torch.int32, torch.int64):
        return None

    def angles_at(numbers: np.ndarray) -> np.ndarray:
        interpreter = torch.fx.Interpreter(angles.graph.owning_module, garbage_collect_values=False)
        interpreter.env = constants | {positions: torch.tensor(numbers, dtype=example(positions).dtype)}
        for step in steps:
            interpreter.env[step] = interpreter.run_node(step)
        return interpreter.env[angles].numpy()

    table = _table_of_angles(example(positions).shape, angles_at)
    return None if table is None else (positions, table)


@each_torch_node("sin", "cos")
def keep_angles_small_in_torch(node: Node) -> bool:
    angles, is_sine, shape = node.args[0], aten_name(node) == "sin", list(example(node).shape)
    if not example(angles).is_floating_point():
        return False
    if (result := constant_value(node)) is not None:
        return respell(node, reshaped, result, shape)
    if looked_up := _torch_table(angles):
        positions, table = looked_up
        return respell(node, _rows_at, node.target(torch.from_numpy(table)), positions, shape)
    return respell(node, _sine_within_one_period if is_sine else _cosine_within_one_period, angles)


def _onnx_table(angles: ir.Value, constants: set[ir.Node]) -> tuple[ir.Value, np.ndarray] | None:
    """Return the integer positions that some angles are computed from, and the table of those angles."""
    positions, steps = angles, set()
    while positions.dtype == ir.DataType.FLOAT:
        step = positions.producer()
        if step is None or step.domain or step.op_type not in _ONNX_ANGLE_OPS:
            return None
        varying = {value for value in step.inputs if not (is_stored(value) or value.producer() in constants)}
        if len(varying) != 1:
            return None
        steps.add(step)
        (positions,) = varying
    if not (has_static_shape(positions) and positions.dtype in (ir.DataType.INT32, ir.DataType.INT64)):
        return None
    needed = with_sources(steps, lambda node: constants.intersection(node.predecessors()))
    in_order = [node for node in angles.graph if node in needed]

    def angles_at(numbers: np.ndarray) -> np.ndarray:
        return computed_outputs(in_order, {positions: numbers.astype(positions.dtype.numpy())})[angles]

    table = _table_of_angles(shape_of(positions), angles_at)
    return None if table is None else (positions, table)


@each_onnx_node("Sin", "Cos")
def keep_angles_small_in_onnx(node: ir.Node) -> bool:
    angles, writer, constants = node.inputs[0], NodeWriter(node), computed_constants_in_onnx(node.graph)
    if node in constants:
        needed = with_sources([node], lambda source: constants.intersection(source.predecessors()))
        arrays = computed_outputs([source for source in node.graph if source in needed], {})
        return writer.finish(writer.add("Identity", arrays[node.outputs[0]]))
    if looked_up := _onnx_table(angles, constants):
        positions, table = looked_up
        results = np.sin(table) if node.op_type == "Sin" else np.cos(table)
        rows = writer.add("Gather", results, writer.add("Reshape", positions, [-1]))
        return writer.finish(writer.add("Reshape", rows, shape_of(angles)))
    dtype = angles.dtype.numpy()
    turns = writer.add("Round", writer.add("Mul", angles, np.array(1 / math.tau, dtype)))
    for part in _PARTS_OF_A_TURN:
        angles = writer.add("Sub", angles, writer.add("Mul", turns, np.array(part, dtype)))
    return writer.finish(writer.add(node.op_type, angles))
