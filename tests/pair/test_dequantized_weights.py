"""A quantized graph dequantizes a constant weight once, and gives the same answers for that."""

import torch
import torch.ao.quantization.fx._decomposed  # This defines the ops.

from suite.core.torch_internals import TorchDispatchMode
from suite.pair.dequantized_weights import dequantizing_once

aten = torch.ops.aten


def quantized_linear(*, writes_weight):
    """Return a graph that returns a product with its dequantized weight."""
    root = torch.nn.Module()
    root.register_buffer("weight", torch.arange(-3, 3, dtype=torch.int8).view(2, 3))
    graph = torch.fx.Graph()
    x = graph.placeholder("x")
    dequantize = torch.ops.quantized_decomposed.dequantize_per_tensor.default
    weight = graph.call_function(dequantize, (graph.get_attr("weight"), 0.5, 0, -128, 127, torch.int8))
    if writes_weight:
        graph.call_function(aten.mul_.Tensor, (weight, 2))
    graph.output(graph.call_function(aten.linear.default, (x, weight)))
    return torch.fx.GraphModule(root, graph)


class DequantizeCounter(TorchDispatchMode):
    count = 0

    def __torch_dispatch__(self, operator, types, args=(), kwargs=None):
        self.count += operator.namespace == "quantized_decomposed"
        return operator(*args, **(kwargs or {}))


def run_and_count(module, calls):
    with DequantizeCounter() as counter, dequantizing_once(module):
        outputs = torch.stack([module(x) for x in calls])
    assert outputs.equal(torch.stack([module(x) for x in calls]))
    return counter.count


def test_a_weight_is_dequantized_once_for_all_calls():
    assert run_and_count(quantized_linear(writes_weight=False), torch.randn(3, 1, 3)) == 1


def test_a_weight_that_is_written_is_dequantized_in_every_call():
    assert run_and_count(quantized_linear(writes_weight=True), torch.randn(3, 1, 3)) == 3
