"""A case with two ops, of which one crashes QNN."""

import torch
from torch import nn

from suite import case


class Sum(nn.Module):
    def forward(self, x, empty):
        return x + empty.sum(0)


@case
def empty_sum():
    return Sum(), (torch.randn(2, 4), torch.randn(0, 4))
