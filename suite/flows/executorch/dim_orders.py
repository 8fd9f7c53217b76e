"""Reads the order in memory of a .pte method's inputs and outputs. Runs in the child."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from executorch.exir import schema

from suite.core import layouts
from suite.flows.base import CallingConvention


def with_dim_orders(convention: CallingConvention, plan: Any) -> CallingConvention:
    """Add to `convention` what the method's execution plan says of its tensors."""
    return replace(
        convention,
        input_dim_orders=_permuted(plan, plan.inputs),
        output_dim_orders=_permuted(plan, plan.outputs),
    )


def _permuted(plan: Any, value_ids: Sequence[int]) -> dict[int, list[int]]:
    """Return the dim order of each of these tensors that is not row-major, by its position."""
    orders = {}
    for position, value_id in enumerate(value_ids):
        tensor = plan.values[value_id].val
        if not isinstance(tensor, schema.Tensor):
            continue
        # An axis of size 1 can stand anywhere, and the memory is the same.
        if not layouts.is_plain([axis for axis in tensor.dim_order if tensor.sizes[axis] > 1]):
            orders[position] = list(tensor.dim_order)
    return orders
