"""Sound models of every shape that a script must be able to hold."""

import torch
from torch import nn

from suite import case


class Stateful(nn.Module):
    def __init__(self):
        super().__init__()
        self.register_buffer("total", torch.randn(4, 8))

    def forward(self, x, y):
        self.total.add_(x)
        return self.total * y.mul_(2), self.total


class Picks(nn.Module):
    def forward(self, x):
        first, _, third = x.split(4, -1)
        return third.view(x.shape[0], 2, 2).tanh(), first * torch.tensor([1.0, 2.0, 3.0, 4.0])


class Branches(nn.Module):
    def forward(self, x):
        with torch.no_grad():
            y = x.cos()
        return torch.cond(x.sum() > 0, lambda a: a.sin(), lambda a: a + 1, (y,))


@case
def stateful():
    return Stateful(), (torch.randn(4, 8), torch.randn(4, 8))


@case(
    dynamic_shapes=({0: torch.export.Dim("batch", min=2, max=6)},),
    more_inputs=lambda: [(torch.randn(3, 12),)],
)
def dynamic():
    return Picks(), (torch.randn(5, 12),)


@case
def branches():
    return Branches(), (torch.randn(4, 8),)


@case(calibration=lambda: [(2 * torch.randn(2, 32),) for _ in range(3)])
def calibrated():
    return nn.Sequential(nn.Linear(32, 16), nn.ReLU(), nn.Linear(16, 16)), (torch.randn(2, 32),)


class Chooses(nn.BatchNorm1d):
    def forward(self, x):
        return super().forward(x).to(torch.int32)


@case
def chooses():
    return Chooses(8, track_running_stats=False), (torch.randn(4, 8),)


@case
def pointwise():
    return nn.Conv2d(32, 16, 1), (torch.randn(1, 32, 2, 2),)


class ThreeKinds(nn.Module):
    def forward(self, x):
        return x.sin(), (x > 0).int(), x - x


@case
def three_kinds():
    return ThreeKinds(), (torch.randn(4, 8),)


@case
def first_of_two_results():
    return nn.AdaptiveMaxPool1d(4), (torch.randn(3, 6, 8),)
