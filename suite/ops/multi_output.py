"""Ops with several outputs, partly used and returned out of order."""

import functools
from typing import Any

import numpy as np
import torch
from torch import Tensor

from suite import case
from suite.flows.custom_ops import CustomLowering, QnnEquivalent, register_lowering
from suite.ops._kit import Built, Fn, Op, distinct

multi_output = functools.partial(
    case, tags=["multi_output"], source="https://github.com/pytorch/executorch/issues/22011"
)

# The outputs that a case returns, in order, from an op with two outputs and from one with five.
OF_TWO = {"swapped": (1, 0), "values_only": (0,), "indices_only": (1,)}
OF_FIVE = {"out_of_order": (3, 0, 1), "last_only": (4,)}


def _picking(op: Op, order: tuple[int, ...]) -> Fn:
    """Return a module that calls `op`, and returns only the outputs at these positions."""

    def pick(x: Tensor) -> tuple[Tensor, ...]:
        outputs = op(x)
        return tuple(outputs[index] for index in order)

    return Fn(pick)


@multi_output(grid={"order": OF_TWO})
def topk_outputs(order: tuple[int, ...]) -> Built:
    return _picking(lambda x: x.topk(3), order), (distinct(4, 10),)


@multi_output(grid={"order": OF_TWO})
def sort_outputs(order: tuple[int, ...]) -> Built:
    return _picking(torch.sort, order), (distinct(4, 10),)


@multi_output(grid={"order": OF_FIVE})
def unbind_outputs(order: tuple[int, ...]) -> Built:
    return _picking(lambda x: x.unbind(1), order), (torch.randn(3, 5, 8),)


@multi_output(grid={"order": OF_FIVE})
def split_outputs(order: tuple[int, ...]) -> Built:
    return _picking(lambda x: x.split(4, -1), order), (torch.randn(2, 3, 20),)


@multi_output()
def split_outputs_returned_and_consumed() -> Built:
    def forward(x: Tensor) -> tuple[Tensor, ...]:
        first, _, third, fourth = x.split([2, 3, 4, 4], -1)
        return fourth, third * fourth, first

    return Fn(forward), (torch.randn(2, 3, 13),)


def _split6_for_qnn(x: Tensor) -> QnnEquivalent:
    """Express `split6` as QNN's Split, which takes the index at which each later part starts."""
    starts = np.arange(1, 6, dtype=np.uint32) * np.uint32(x.shape[-1] // 6)
    return QnnEquivalent(
        op_type="Split", tensor_params={"split_index": starts}, scalar_params={"axis": np.uint32(x.ndim - 1)}
    )


def _split6_for_onnx(x: Any) -> Any:
    # Only a flow that exports to ONNX needs onnxscript, which is slow to import.
    from onnxscript import opset18

    return opset18.Split(x, axis=-1, num_outputs=6)


@functools.cache
def split6() -> Op:
    """Register the op `lowercheck::split6` and its lowerings, once in a process, and return the op.

    The op cuts the last dimension into six equal parts.
    """
    op = torch.library.custom_op(
        "lowercheck::split6",
        # A custom op's outputs may not alias its input.
        lambda x: tuple(part.clone(memory_format=torch.contiguous_format) for part in x.chunk(6, -1)),
        mutates_args=(),
        schema="(Tensor x) -> (Tensor, Tensor, Tensor, Tensor, Tensor, Tensor)",
    )
    op.register_fake(lambda x: tuple(x.new_empty(*x.shape[:-1], x.shape[-1] // 6) for _ in range(6)))
    register_lowering(
        "lowercheck.split6.default", CustomLowering(to_qnn=_split6_for_qnn, to_onnx=_split6_for_onnx)
    )
    return op


@multi_output()
def custom_six_outputs() -> Built:
    return _picking(split6(), (4, 0, 1)), (torch.randn(2, 3, 24),)
