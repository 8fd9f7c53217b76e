"""Divides some channels of a tensor by factors, and makes up for that in the weights round it."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from suite.rewrites.op_graph import Op, OpGraph, OpKind, StoredOperand, by_channel, grouped_weight


@dataclass(eq=False)
class ChannelGroup:
    """The tensors that share their channels, such as a layer's output before and after a ReLU."""

    channels: int
    # Each op whose output is one of the tensors, with the axis of its channels.
    axes: dict[Op, int] = field(default_factory=dict)
    # The layers that read one of the tensors, and can take a factor into their weights.
    readers: list[Op] = field(default_factory=list)
    # The other users of each tensor, which need it multiplied back.
    others: dict[Op, list[Op]] = field(default_factory=dict)

    @property
    def writers(self) -> list[Op]:
        """Return the ops whose weights decide the size of each channel."""
        return [op for op in self.axes if op.weight]


def channel_groups(graph: OpGraph, names: Collection[str]) -> list[ChannelGroup]:
    """Return the group that each of the named layers reads, where its channels can be divided."""
    groups: list[ChannelGroup] = []
    grouped: set[Op] = set()
    for layer in graph.ops:
        if layer.kind is not OpKind.LAYER or layer.name not in names or layer.inputs[0] in grouped:
            continue
        group = _group_read_by(layer)
        # Layers may read one tensor along different axes, and only the first of those gets a group.
        if group and grouped.isdisjoint(group.axes):
            groups.append(group)
            grouped.update(group.axes)
    return groups


def _group_read_by(layer: Op) -> ChannelGroup | None:
    """Spread from a layer's input to every tensor that a factor on its channels would reach."""
    assert layer.weight
    assert layer.channel_axis
    groups, _, inputs_of_group, _ = grouped_weight(layer, layer.weight.values).shape
    group = ChannelGroup(groups * inputs_of_group)
    pending = [(layer.inputs[0], layer.channel_axis)]
    while pending:
        op, axis = pending.pop()
        if group.axes.get(op) == axis:
            continue
        if op in group.axes or not _can_divide(op, axis, group.channels):
            return None
        group.axes[op] = axis
        pending += [(source, op.carried_axes[axis]) for source in op.carried]
        for user in op.users:
            if user.kind is OpKind.OUTPUT:
                return None
            if user.kind is OpKind.LAYER and user.channel_axis == axis:
                group.readers.append(user)
            elif next_axis := _axis_after(user, op, axis):
                pending.append((user, next_axis))
            else:
                group.others.setdefault(op, []).append(user)
    return group


def _can_divide(op: Op, axis: int, channels: int) -> bool:
    """Tell whether an op's channels on this axis can be divided through its weights or through its inputs."""
    if op.weight or op.offsets:
        sizes = [offset.values.size for offset in op.offsets]
        if op.weight and op.kind is OpKind.LAYER:
            sizes.append(op.weight.values.shape[op.is_transposed])
        elif op.weight:
            sizes.append(op.weight.values.size)
        if op.channel_axis != axis or set(sizes) != {channels}:
            return False
    return bool(op.weight or (op.carried and axis in op.carried_axes))


def _axis_after(user: Op, op: Op, axis: int) -> int | None:
    """Return the axis on which a user passes on a factor on an op's channels, or None if it does not."""
    if op not in user.carried or (user.offsets and user.channel_axis != axis):
        return None
    return next((new for new, old in user.carried_axes.items() if old == axis), None)


def channel_peaks(
    graph: OpGraph, groups: Sequence[ChannelGroup], calibration: Sequence[Any]
) -> dict[ChannelGroup, np.ndarray]:
    """Return the largest magnitude that each group's readers get in each channel, in calibration."""
    group_of = {reader.inputs[0]: group for group in groups for reader in group.readers}
    peaks = {group: np.zeros(group.channels) for group in groups}
    for outputs in graph.observe(group_of, calibration) if groups else ():
        for op, values in outputs.items():
            group = group_of[op]
            peaks[group] = np.fmax(peaks[group], np.abs(by_channel(values, group.axes[op])).max(axis=1))
    return peaks


def divide_channels(group: ChannelGroup, factors: np.ndarray) -> list[StoredOperand]:
    """Work out the values that divide a group's channels, and return the operands that now hold them."""
    factors = factors.astype(np.float32)
    changed = []
    for op in group.axes:
        for operand in (op.weight, *op.offsets):
            if operand is None:
                continue
            if operand is op.weight and op.kind is OpKind.LAYER:
                _scale_layer(op, 1 / factors.reshape(op.groups, -1, 1, 1))
            else:
                operand.values = operand.values / factors.reshape(operand.values.shape)
            changed.append(operand)
    for reader in group.readers:
        changed.append(_scale_layer(reader, factors.reshape(reader.groups, 1, -1, 1)))
    return changed


def _scale_layer(layer: Op, factors: np.ndarray) -> StoredOperand:
    """Multiply a layer's weight by factors that broadcast against its grouped form, and return it."""
    weight = layer.weight
    assert weight
    scaled = grouped_weight(layer, weight.values) * factors
    weight.values = scaled[0, :, :, 0].T if layer.is_transposed else scaled.reshape(weight.values.shape)
    return weight
