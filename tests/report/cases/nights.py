"""Two nights of one matrix. On the second, one case breaks and one is mended."""

import os

import torch
from torch import nn

from suite import case

IS_NEW = os.environ.get("NIGHT") == "new"


class Sum(nn.Module):
    def forward(self, x, empty):
        return x + empty.sum(0)


@case
def empty_sum():
    return Sum(), (torch.randn(2, 4), torch.randn(0, 4))


@case(grid={"name": ["breaks", "mends"]})
def pool(name):
    return nn.AvgPool2d(2, divisor_override=3 if (name == "breaks") == IS_NEW else None), (
        torch.randn(1, 2, 4, 4),
    )


@case
def linear():
    return nn.Linear(8, 8), (torch.randn(4, 8),)


@case
def aborts_on_the_other_soc():
    os.abort()
