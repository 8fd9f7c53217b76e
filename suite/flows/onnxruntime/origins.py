"""Traces the nodes of a prepared ONNX graph back to the user's model."""

from collections.abc import Collection, Mapping, Sequence

import onnx

from suite.flows import places
from suite.flows.base import Job

# For each node of a prepared graph, by name: the names of the model's nodes that it stands for.
Origins = Mapping[str, Sequence[str]]


def trace(job: Job, exported: onnx.GraphProto, prepared: onnx.GraphProto) -> Origins:
    """Return the origins of the nodes in `prepared`, which fusions may have made of `exported`."""
    producers = {value: node for node in exported.node for value in node.output}
    remaining_values = {value for node in prepared.node for value in node.output}
    origin_of = places.part_of if job.onnx_model else places.onnx_origin
    origins: dict[str, list[str]] = {}
    origins_of_reader: dict[str, list[str]] = {}
    for node in reversed(prepared.node):
        replaced = _replaced_nodes(node.output[0], producers, remaining_values)
        names = [origin_of(source) for source in replaced]
        # A node that replaces none was added for the sake of the node that reads it.
        origins[node.name] = names or origins_of_reader.get(node.output[0], [])
        origins_of_reader |= dict.fromkeys(node.input, origins[node.name])
    return origins


def _replaced_nodes(
    value: str, producers: Mapping[str, onnx.NodeProto], remaining_values: Collection[str]
) -> list[onnx.NodeProto]:
    """Return the exported node that made `value`, and then the nodes that were fused into it.

    A fusion keeps only the name of its last value. So a node was fused if its value is gone.
    """
    if value not in producers:
        return []
    replaced = [producers[value]]
    # The list grows as it is read, until the walk reaches values that remain.
    for node in replaced:
        lost_inputs = [name for name in node.input if name in producers and name not in remaining_values]
        replaced += [producers[name] for name in lost_inputs if producers[name] not in replaced]
    return replaced
