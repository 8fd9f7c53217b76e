"""Cases whose outputs are hard to judge: a fault can hide in them, or a right answer can look like one."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from suite import case

Built = tuple[nn.Module, tuple[Tensor]]


class Detector(nn.Module):
    """Gives the four coordinates of a box, from 0 to `side`, in one tensor with three scores from 0 to 1."""

    def __init__(self, side: float) -> None:
        super().__init__()
        self.side = side
        self.boxes = nn.Conv2d(8, 4, 1)
        self.scores = nn.Conv2d(8, 3, 1)

    def forward(self, x: Tensor) -> Tensor:
        boxes = self.boxes(x).sigmoid() * self.side
        scores = (3 * self.scores(x)).sigmoid()
        return torch.cat([boxes, scores], 1).flatten(2)


class Rescaled(nn.Module):
    """Scales each channel of a convolution by its own size, and then adds one offset to them all."""

    def __init__(self, sizes: Sequence[float], offset: float) -> None:
        super().__init__()
        self.conv = nn.Conv2d(8, len(sizes), 1)
        self.offset = offset
        self.sizes = nn.Parameter(torch.tensor(sizes).view(-1, 1, 1))

    def forward(self, x: Tensor) -> Tensor:
        return self.conv(x) * self.sizes + self.offset


def _image() -> tuple[Tensor]:
    return (torch.randn(1, 8, 16, 16),)


@case(grid={"side": [16, 40, 640]})
def scores_beside_boxes(side: int) -> Built:
    """A fault in the scores is small beside the coordinates."""
    return Detector(side), _image()


@case(grid={"ratio": [10, 25, 1000]})
def unlike_channels(ratio: int) -> Built:
    """A fault in the quietest channel is small beside the loudest channel."""
    return Rescaled([ratio, ratio**0.5, 1.0], offset=0.0), _image()


@case(grid={"offset": [10, 30, 60]})
def round_an_offset(offset: int) -> Built:
    """A fault in the signal is small beside the constant that the signal varies around."""
    return Rescaled([1.0] * 3, offset), _image()


@case(grid={"activation": {"gelu": nn.GELU, "silu": nn.SiLU}})
def nine_blocks(activation: type[nn.Module]) -> Built:
    """HTP fuses each activation into its convolution as a coarse table, and the errors add up."""
    convolutions = [nn.Conv2d(8, 8, 3, padding=1) for _ in range(9)]
    for convolution in convolutions:
        nn.init.kaiming_normal_(convolution.weight)
    return nn.Sequential(*(layer for conv in convolutions for layer in (conv, activation()))), _image()
