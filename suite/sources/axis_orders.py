"""Finds the transposition that takes one shape to another, such as NCHW to NHWC."""

import itertools
from collections.abc import Sequence

# The axes in their new order, as `torch.permute` takes them.
Order = tuple[int, ...]
# A name, or None, stands for any size.
Shape = Sequence[int | str | None]

# HTP takes no more axes than five, and the orders of many more would take long to list.
_MAX_RANK = 6
_MAX_ORDERS_SHOWN = 4


def fits(shape: Sequence[int], wanted: Shape) -> bool:
    """Say whether a tensor of this shape is one of the wanted shape, as it is."""
    return len(shape) == len(wanted) and all(
        size == wanted_size or not isinstance(wanted_size, int)
        for size, wanted_size in zip(shape, wanted, strict=True)
    )


def channel_moves(rank: int) -> list[Order]:
    """Return the orders that put the channels last and that put them first, after a batch axis."""
    if rank < 3:
        return []
    to_channels_last = (0, *range(2, rank), 1)
    to_channels_first = (0, rank - 1, *range(1, rank - 1))
    return [to_channels_last, to_channels_first]


def fitting_orders(shape: Sequence[int], wanted: Shape) -> list[Order]:
    """Return each transposition that gives the wanted shape.

    Orders that differ only in axes of size 1 move no value differently. Of those, the most usual is kept.
    """
    rank = len(shape)
    if rank != len(wanted) or rank > _MAX_RANK:
        return []
    most_usual_first = (tuple(range(rank)), *channel_moves(rank), *itertools.permutations(range(rank)))
    by_effect: dict[Order, Order] = {}
    for order in most_usual_first:
        if fits([shape[axis] for axis in order], wanted):
            effect = tuple(axis for axis in order if shape[axis] != 1)
            by_effect.setdefault(effect, order)
    return list(by_effect.values())


def likely_orders(shape: Sequence[int], wanted: Shape) -> list[Order]:
    """Return the transpositions that may be meant, for a shape that does not fit as it is.

    A square image always fits a second way, with its height and width exchanged. Nobody stores one so,
    and therefore a move of the channels alone is preferred to every other order.
    """
    orders = fitting_orders(shape, wanted)
    return [order for order in orders if order in channel_moves(len(shape))] or orders


def inverse(order: Order) -> Order:
    """Return the order that undoes this one."""
    return tuple(order.index(axis) for axis in range(len(order)))


def describe(shape: Sequence[int], order: Order) -> str:
    """Put a transposition in words, such as "from [1, 3, 8, 8] to [1, 8, 8, 3] (axes 0, 2, 3, 1)"."""
    return f"from {list(shape)} to {[shape[axis] for axis in order]} (axes {', '.join(map(str, order))})"


def describe_choice(orders: Sequence[Order]) -> str:
    """Name the first few of several orders that fit."""
    return "axes " + " or ".join(str(order) for order in orders[:_MAX_ORDERS_SHOWN])
