"""A crash, an error and a mismatch of the pinned toolchain, each in the middle of a sound network."""

import torch
import torch.nn.functional as F
from torch import nn

from suite import case


class Empty(nn.Module):
    def forward(self, x):
        rows = x.flatten(0, 2)
        return x + (rows[:, :0] @ rows[:0]).view_as(x)


class EvenKernel(nn.Module):
    def __init__(self):
        super().__init__()
        self.weight = nn.Parameter(torch.randn(4, 4, 2, 2) / 4)

    def forward(self, x):
        return F.conv2d(x, self.weight, padding="same")


class ScaledDifference(nn.Module):
    def forward(self, x):
        return torch.rsub(x, x.tanh(), alpha=3)


class Block(nn.Module):
    def __init__(self):
        super().__init__()
        self.conv = nn.Conv2d(4, 4, 3, padding=1)

    def forward(self, x):
        return x + self.conv(x).relu()


def around(fault):
    layers = [*(Block() for _ in range(6)), fault, *(Block() for _ in range(4))]
    return nn.Sequential(*layers), (torch.randn(1, 4, 8, 8),)


@case
def crash():
    return around(Empty())


@case
def error():
    return around(EvenKernel())


@case
def mismatch():
    return around(ScaledDifference())


class Negation(nn.Module):
    def forward(self, x):
        return torch.logical_not(x)


@case
def truth_of_integers():
    """The fault is in one of the nodes that its op exports to."""
    return Negation(), (torch.randint(-3, 4, (4, 8), dtype=torch.int32),)


class Peak(nn.Module):
    def forward(self, x):
        return x.amax()


@case
def two_faults():
    layers = nn.Tanh(), nn.AvgPool2d(2, divisor_override=3), nn.ReLU(), Peak()
    return nn.Sequential(*layers), (torch.randn(1, 2, 4, 4),)


@case
def batch_norm_eps():
    norm = nn.BatchNorm1d(4, eps=0.5, affine=False)
    norm.running_var.uniform_(0.5, 1.5)
    return norm, (torch.randn(1, 4, 8),)


class Fold(nn.Module):
    def forward(self, x):
        return nn.functional.fold(x, (7, 2), 2, stride=2)


@case
def fold_with_a_spare_row():
    return Fold(), (torch.randn(1, 8, 3),)
