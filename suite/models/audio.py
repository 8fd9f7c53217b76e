"""Speech models, built on one-dimensional convolutions."""

from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from suite.core.cases import case
from suite.models._conditioning import SAMPLES, condition


class ConformerBlock(nn.Module):
    """Attention and then a convolution, between two feed-forward layers that each count half."""

    def __init__(self, width: int, heads: int = 4, kernel: int = 15) -> None:
        super().__init__()
        self.before, self.after = (
            nn.Sequential(
                nn.LayerNorm(width), nn.Linear(width, 4 * width), nn.SiLU(), nn.Linear(4 * width, width)
            )
            for _ in range(2)
        )
        self.attention_norm, self.convolution_norm, self.final_norm = (nn.LayerNorm(width) for _ in range(3))
        self.attention = nn.MultiheadAttention(width, heads, batch_first=True)
        self.convolution = nn.Sequential(
            nn.Conv1d(width, 2 * width, 1),
            nn.GLU(dim=1),
            nn.Conv1d(width, width, kernel, padding=kernel // 2, groups=width),
            nn.BatchNorm1d(width),
            nn.SiLU(),
            nn.Conv1d(width, width, 1),
        )

    def forward(self, x: Tensor) -> Tensor:
        x = x + 0.5 * self.before(x)
        normed = self.attention_norm(x)
        x = x + self.attention(normed, normed, normed, need_weights=False)[0]
        x = x + self.convolution(self.convolution_norm(x).transpose(1, 2)).transpose(1, 2)
        return self.final_norm(x + 0.5 * self.after(x))


class WaveNet(nn.Module):
    """Gated causal convolutions whose dilation doubles at each layer."""

    def __init__(self, width: int = 32, depth: int = 4) -> None:
        super().__init__()
        self.stem = nn.Conv1d(1, width, 4)
        self.gates = nn.ModuleList(nn.Conv1d(width, 2 * width, 2, dilation=2**i) for i in range(depth))
        self.mixers = nn.ModuleList(nn.Conv1d(width, width, 1) for _ in range(depth))
        self.head = nn.Sequential(nn.ReLU(), nn.Conv1d(width, 16, 1))

    def forward(self, x: Tensor) -> Tensor:
        x = self.stem(F.pad(x, (3, 0)))
        for gate, mixer in zip(self.gates, self.mixers, strict=True):
            signal, opening = gate(F.pad(x, (gate.dilation[0], 0))).chunk(2, dim=1)
            x = x + mixer(signal.tanh() * opening.sigmoid())
        return self.head(x)


@case(tags=["smoke"])
def conformer_block() -> Any:
    return condition(ConformerBlock(96), torch.randn(SAMPLES, 40, 96)), (torch.randn(1, 40, 96),)


@case
def wavenet() -> Any:
    return condition(WaveNet(), torch.randn(SAMPLES, 1, 128)), (torch.randn(1, 1, 128),)
