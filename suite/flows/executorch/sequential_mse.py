"""Applies ExecuTorch's sequential MSE to convolutions and linear layers. build.py holds this code.

The search is ExecuTorch's: it narrows a weight's scales by the factor that gives the layer's output the least
error. ExecuTorch's own `SeqMSE` applies it only to conv2d, and goes by the last calibration call alone.
"""

from collections.abc import Iterator
from contextlib import contextmanager

import torch
from executorch.backends.qualcomm._passes.seq_mse import SeqMseModule
from executorch.backends.qualcomm.quantizer.observers.per_block_param_observer import PerBlockParamObserver
from executorch.backends.qualcomm.quantizer.observers.per_channel_param_observer import (
    PerChannelParamObserver,
)

# The search takes only weights whose output channels come first.
SEARCHED_OPS = ("aten.linear.default", "aten.conv1d.default", "aten.conv2d.default", "aten.conv3d.default")
# The search tries this many factors from 0 to 1, and then as many again round the best of those.
CANDIDATE_FACTORS = 10
# A layer keeps its inputs until they hold this many tokens or pixels.
KEPT_POSITIONS = 512


class RecordedLayer(torch.nn.Module):
    """Keeps the first inputs of one node, and can compute that node on all of them with another weight."""

    def __init__(self, node: torch.fx.Node) -> None:
        super().__init__()
        self.op = node.target
        self.options = node.args[3:]
        self.inputs: list[torch.Tensor] = []
        self.positions = 0

    def record(self, x: torch.Tensor, weight: torch.Tensor) -> None:
        if self.positions < KEPT_POSITIONS:
            self.inputs.append(x.detach().clone())
            self.float_weight = weight.detach()
            # A linear layer has its channels last, and a convolution has them before its spatial axes.
            self.positions += x.numel() // max(x.shape[1 - weight.dim()], 1)

    def forward(self, inputs: list[torch.Tensor]) -> torch.Tensor:
        # The bias adds the same to every candidate, so it is left out.
        return torch.cat([self.op(x, self.weight, None, *self.options).flatten() for x in inputs])


class InputRecorder(torch.nn.Module):
    """Stands in the graph beside a node, and hands that node's operands to its `RecordedLayer`."""

    def __init__(self, layer: RecordedLayer) -> None:
        super().__init__()
        self.record = layer.record

    def forward(self, x: torch.Tensor, weight: torch.Tensor) -> None:
        self.record(x, weight)


class LayerSearch(SeqMseModule):
    """ExecuTorch's search, on a layer that is given and need not be a conv2d."""

    def _make_operator(self, layer: RecordedLayer) -> RecordedLayer:
        layer.weight = torch.nn.Parameter(self.nominal_weight)
        return layer


def searchable_nodes(prepared: torch.fx.GraphModule) -> dict[torch.nn.Module, torch.fx.Node]:
    """Return each observer of a stored weight with channel or block scales, with a node that reads it."""
    nodes = {}
    for node in prepared.graph.nodes:
        if str(node.target) in SEARCHED_OPS and node.args[1].op == "call_module":
            observer = prepared.get_submodule(node.args[1].target)
            is_stored = node.args[1].args[0].op == "get_attr"
            if is_stored and type(observer) in (PerChannelParamObserver, PerBlockParamObserver):
                nodes[observer] = node
    return nodes


@contextmanager
def sequential_mse(prepared: torch.fx.GraphModule) -> Iterator[None]:
    """Record the layers' inputs while the block calibrates, and then narrow the ranges of their weights."""
    layers, recorders = {}, []
    for number, (observer, node) in enumerate(searchable_nodes(prepared).items()):
        layers[observer] = RecordedLayer(node)
        prepared.add_module(f"input_recorder_{number}", InputRecorder(layers[observer]))
        with prepared.graph.inserting_before(node):
            recorders.append(prepared.graph.call_module(f"input_recorder_{number}", node.args[:2]))
    prepared.recompile()
    yield
    for recorder in recorders:
        prepared.graph.erase_node(recorder)
        prepared.delete_submodule(recorder.target)
    prepared.recompile()

    with torch.no_grad():
        for observer, layer in layers.items():
            search = LayerSearch(layer.float_weight, None, layer, observer, CANDIDATE_FACTORS)
            search(layer.inputs, layer(layer.inputs))
            observer.min_val *= search.best_candidate_step
            observer.max_val *= search.best_candidate_step
