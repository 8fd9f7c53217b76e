"""A crash, an error and a mismatch of the pinned toolchain, each in the middle of a sound network."""

import torch
import torch.nn.functional as F
from torch import nn

from suite import case


class Empty(nn.Module):
    def forward(self, x):
        rows = x.flatten(0, 2)
        return x + (rows[:, :0] @ rows[:0]).view_as(x)


class Crop(nn.Module):
    def forward(self, x):
        return F.pad(x, (-1, 1, -2, 2), value=1.0)


class Replicate(nn.Module):
    def forward(self, x):
        return F.pad(x, (1, 2, 0, 0), mode="replicate")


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
    return around(Crop())


@case
def mismatch():
    return around(Replicate())
