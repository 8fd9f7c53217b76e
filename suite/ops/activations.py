"""Activation functions, on inputs wide enough to reach each of their pieces."""

import torch
import torch.nn.functional as F
from torch import nn

from suite import case
from suite.ops._kit import FLOATS, Built, Fn, Op, off_steps, weight

ACTIVATIONS: dict[str, Op] = {
    "relu6": F.relu6,
    "leaky_relu": F.leaky_relu,
    "leaky_relu_steep": lambda x: F.leaky_relu(x, 2.5),
    "elu": F.elu,
    "elu_alpha": lambda x: F.elu(x, 2.0),
    "selu": F.selu,
    "celu": lambda x: F.celu(x, 2.0),
    "gelu_tanh": lambda x: F.gelu(x, approximate="tanh"),
    "silu": F.silu,
    "mish": F.mish,
    "tanh": torch.tanh,
    "logsigmoid": F.logsigmoid,
    "hardsigmoid": F.hardsigmoid,
    "hardswish": F.hardswish,
    "hardtanh": F.hardtanh,
    "hardtanh_positive": lambda x: F.hardtanh(x, 0.5, 3.0),
    "softplus": F.softplus,
    "softplus_beta": lambda x: F.softplus(x, beta=0.5, threshold=4),
    "glu": F.glu,
    "glu_dim1": lambda x: F.glu(x, 1),
}


@case(grid={"op": ACTIVATIONS})
@case(grid={"op": [F.relu, torch.sigmoid]}, tags=["smoke"])
@case(grid={"op": [F.gelu]}, dtypes=FLOATS, tags=["smoke"])
def act(op: Op) -> Built:
    return Fn(op), (3 * torch.randn(2, 4, 16),)


@case(grid={"op": {"threshold": lambda x: F.threshold(x, 0.5, -2.0), "hardshrink": F.hardshrink}})
def act_step(op: Op) -> Built:
    return Fn(op), (off_steps(4, 16),)


@case(grid={"shape": {"rank2": (6, 4), "rank3": (2, 4, 4), "rank4": (1, 4, 4, 4)}})
def prelu_per_channel(shape: tuple[int, ...]) -> Built:
    # Equal sizes let a slope on the wrong axis give a wrong answer instead of an error.
    return Fn(F.prelu, slope=weight(4)), (torch.randn(shape),)


@case
def prelu_shared() -> Built:
    return nn.PReLU(), (torch.randn(1, 3, 4, 5),)


@case(grid={"dim": [0, 1]})
@case(grid={"dim": [-1]}, dtypes=FLOATS, tags=["smoke"])
def softmax(dim: int) -> Built:
    return nn.Softmax(dim), (2 * torch.randn(3, 4, 5, 6),)


@case(grid={"dim": [1, -1]})
def log_softmax(dim: int) -> Built:
    return nn.LogSoftmax(dim), (2 * torch.randn(3, 4, 6),)
