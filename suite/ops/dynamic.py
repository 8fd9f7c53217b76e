"""Dynamic shapes. Each case also runs at a second, smaller size."""

import torch
from torch import nn

from suite import case
from suite.ops._kit import Built, Fn, Op, weight


def _dynamic(axes: tuple[int, ...], first: tuple[int, ...], second: tuple[int, ...]) -> Op:
    """Declare a case whose one input varies along `axes`, between 2 and its first size."""
    return case(
        dynamic_shapes=lambda: (
            {axis: torch.export.Dim(f"axis{axis}", min=2, max=first[axis]) for axis in axes},
        ),
        more_inputs=lambda: [(torch.randn(second),)],
        tags=["dynamic"],
    )


IMAGE = (4, 3, 8, 8)
TOKENS = (2, 8, 16)

any_batch = _dynamic((0,), IMAGE, (2, 3, 8, 8))
any_image_size = _dynamic((2, 3), IMAGE, (4, 3, 5, 6))
any_length = _dynamic((1,), TOKENS, (2, 5, 16))


@any_batch
def dynamic_batch_conv() -> Built:
    return nn.Conv2d(3, 4, 3), (torch.randn(IMAGE),)


@any_batch
def dynamic_batch_flatten() -> Built:
    return nn.Sequential(nn.Flatten(), nn.Linear(192, 6)), (torch.randn(IMAGE),)


@any_image_size
def dynamic_image_conv() -> Built:
    return nn.Conv2d(3, 4, 3, padding=1), (torch.randn(IMAGE),)


@any_image_size
def dynamic_image_resize() -> Built:
    return nn.Upsample(scale_factor=2), (torch.randn(IMAGE),)


@any_length
def dynamic_length_add() -> Built:
    return Fn(lambda x, bias: (x + bias).relu(), bias=weight(16)), (torch.randn(TOKENS),)


@any_length
def dynamic_length_linear() -> Built:
    return nn.Linear(16, 6), (torch.randn(TOKENS),)


@any_length
def dynamic_length_mean() -> Built:
    return Fn(lambda x: x.mean(1)), (torch.randn(TOKENS),)


@any_length
def dynamic_length_softmax() -> Built:
    return nn.Softmax(1), (torch.randn(TOKENS),)


@any_length
def dynamic_length_last_token() -> Built:
    return Fn(lambda x: x.tanh()[:, -1]), (torch.randn(TOKENS),)
