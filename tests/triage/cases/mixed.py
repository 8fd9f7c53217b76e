"""One fault of the ONNX exporter in two cases, a case that raises, and one that passes."""

import torch
from torch import nn

from suite import case


@case(grid={"size": [4, 6]})
def pooled(size):
    return nn.Sequential(nn.Tanh(), nn.AvgPool2d(2, divisor_override=3)), (torch.randn(1, 2, size, size),)


@case
def broken():
    raise ValueError("```\n# @everyone | <b>bold</b> `x` [link](http://example.invalid)")


@case
def sound():
    return nn.ReLU(), (torch.randn(2, 8),)
