"""An op between two convolutions, where a backend's change to channels-last must pass through it."""

import torch
import torch.nn.functional as F
from torch import nn

from suite import case
from suite.ops._kit import Built, Fn, Op, trained, weight

# Channels, height and width are all 4, so that a confused axis gives a wrong answer instead of an error.
BETWEEN: dict[str, Op] = {
    "reshape": lambda x: x.reshape(1, 8, 2, 4),
    "flatten": lambda x: x.flatten(2).unsqueeze(-1),
    "permute": lambda x: x.permute(0, 2, 3, 1),
    "transpose": lambda x: x.transpose(2, 3),
    "squeeze": lambda x: x.squeeze(0).unsqueeze(1),
    "slice": lambda x: x[:, 1:3, :, ::2],
    "select": lambda x: x[:, :, 1].unsqueeze(1),
    "split": lambda x: torch.sub(*x.split(2, 1)),
    "unbind": lambda x: x.unbind(2)[1].unsqueeze(-1),
    "cat_channels": lambda x: torch.cat([x, x.relu()], 1),
    "cat_width": lambda x: torch.cat([x, x.relu()], -1),
    "stack": lambda x: torch.stack([x, x.relu()], 2).flatten(1, 2),
    "expand": lambda x: x[:, :, :1].expand(-1, -1, 3, -1),
    "repeat": lambda x: x.repeat(1, 2, 1, 3),
    "flip": lambda x: x.flip(1),
    "roll": lambda x: x.roll(1, 2),
    "pad": lambda x: F.pad(x, (1, 0, 0, 2, 1, 1)),
    "reflect_pad": lambda x: F.pad(x, (1, 0, 0, 2), "reflect"),
    "pixel_shuffle": lambda x: F.pixel_shuffle(x, 2),
    "pixel_unshuffle": lambda x: F.pixel_unshuffle(x, 2),
    "channel_shuffle": lambda x: F.channel_shuffle(x, 2),
    "index": lambda x: x[:, [2, 0, 3]],
    "gather": lambda x: x.gather(1, (torch.arange(64) % 3).view(1, 4, 4, 4)),
    "slice_scatter": lambda x: x.slice_scatter(-x[:, :2], 1, 2),
    "resize": lambda x: F.interpolate(x, (6, 8), mode="bilinear"),
    "mean_channels": lambda x: x.mean(1, keepdim=True),
    "sum_dropping_dim": lambda x: x.sum(2).unsqueeze(-1),
    "amax": lambda x: x.amax(-1, keepdim=True),
    "max_dim": lambda x: x.max(1, keepdim=True).values,
    "topk": lambda x: x.topk(2, 1).values,
    "sort": lambda x: x.sort().values,
    "cumsum": lambda x: x.cumsum(2),
    "softmax": lambda x: x.softmax(1),
    "layer_norm": lambda x: F.layer_norm(x, (4,)),
    "glu": lambda x: F.glu(x, 1),
    "matmul": lambda x: x @ x,
}
# QNN has no median, so this one falls back between two delegated convolutions.
FALLING_BACK: dict[str, Op] = {"median": lambda x: x[..., :3].median(-1, keepdim=True).values}


@case(grid={"op": BETWEEN | FALLING_BACK}, tags=["pattern"])
def between_convs(op: Op) -> Built:
    channels = op(torch.zeros(1, 4, 4, 4)).shape[1]
    net = nn.Sequential(nn.Conv2d(3, 4, 3), Fn(op), nn.Conv2d(channels, 5, 1, bias=False))
    return net, (2 * torch.randn(1, 3, 6, 6),)


@case(grid={"shape": {"width": (4,), "channels": (4, 1, 1), "plane": (4, 4)}}, tags=["pattern"])
def conv_times_constant(shape: tuple[int, ...]) -> Built:
    net = nn.Sequential(nn.Conv2d(3, 4, 3), Fn(torch.mul, scale=weight(*shape)))
    return net, (torch.randn(1, 3, 6, 6),)


AFTER: dict[str, Op] = {
    "prelu": lambda: trained(nn.PReLU(4)),
    "linear": lambda: nn.Linear(4, 6),
    "classifier": lambda: nn.Sequential(nn.Flatten(), nn.Linear(64, 10)),
    "group_norm": lambda: trained(nn.GroupNorm(2, 4)),
    "tokens": lambda: Fn(lambda x: x.flatten(2).transpose(1, 2)),
}


@case(grid={"make": AFTER}, tags=["pattern"])
def conv_then(make: Op) -> Built:
    return nn.Sequential(nn.Conv2d(3, 4, 3), make()), (torch.randn(1, 3, 6, 6),)


@case(tags=["pattern"])
def conv_plus_lower_rank_input() -> Built:
    net = Fn(lambda x, other, conv: conv(x) + other, conv=nn.Conv2d(3, 4, 3))
    return net, (torch.randn(1, 3, 6, 6), torch.randn(4, 4))


@case(tags=["pattern"])
def conv_channels_last_input() -> Built:
    return nn.Conv2d(3, 4, 3), (torch.randn(1, 3, 6, 6).contiguous(memory_format=torch.channels_last),)
