"""Small graphs that test fusion, sharing, partitioning, and the wiring of inputs and outputs."""

import functools
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from suite import case
from suite.ops._kit import (
    Built,
    Fn,
    Op,
    distinct,
    off_steps,
    trained,
    weight,
)

pattern = functools.partial(case, tags=["pattern"])


@case(tags=["pattern", "smoke"])
def conv_bn_relu() -> Built:
    net = nn.Sequential(nn.Conv2d(3, 8, 3), nn.BatchNorm2d(8), nn.ReLU())
    return trained(net), (torch.randn(1, 3, 8, 8),)


@pattern()
def conv_transpose_bn() -> Built:
    net = nn.Sequential(nn.ConvTranspose2d(4, 4, 2, 2, bias=False), nn.BatchNorm2d(4))
    return trained(net), (3 * torch.randn(1, 4, 4, 4),)


@pattern(grid={"make": {"relu": nn.ReLU, "bn": lambda: trained(nn.BatchNorm2d(4))}})
def conv_returned_before(make: Op) -> Built:
    # Fusing the two layers would change the first output.
    net = Fn(lambda x, conv, after: (y := conv(x), after(y)), conv=nn.Conv2d(3, 4, 3), after=make())
    return net, (torch.randn(1, 3, 6, 6),)


@case(tags=["pattern", "smoke"])
def conv_residual() -> Built:
    net = Fn(lambda x, conv: (x + conv(x)).relu(), conv=nn.Conv2d(4, 4, 3, padding=1))
    return net, (torch.randn(1, 4, 6, 6),)


@pattern()
def conv_channel_gate() -> Built:
    gate = nn.Sequential(nn.AdaptiveAvgPool2d(1), nn.Conv2d(8, 8, 1), nn.Hardsigmoid())
    return Fn(lambda x, gate: x * gate(8 * x), gate=gate), (torch.randn(1, 8, 4, 4),)


@pattern()
def pad_then_max_pool() -> Built:
    # These zeros may not be folded into the pool, which pads with -inf.
    return nn.Sequential(nn.ZeroPad2d(1), nn.MaxPool2d(2)), (torch.randn(1, 3, 6, 6) - 1,)


CONSTANTS: dict[str, Op] = {
    "first_operand": lambda x, constant: constant - x,
    "cat": lambda x, constant: torch.cat([constant[:1], x]),
    "activated": lambda x, constant: x * constant.sigmoid(),
    "transposed": lambda x, constant: x @ constant.T,
    "compared": lambda x, constant: torch.where(constant > 0, x, constant),
    "returned": lambda x, constant: (x.relu(), constant * 2),
}


@pattern(grid={"op": CONSTANTS})
def constant(op: Op) -> Built:
    return Fn(op, constant=nn.Parameter(off_steps(4, 8))), (torch.randn(4, 8),)


@pattern(grid={"make": {"linear": lambda: nn.Linear(6, 6), "conv": lambda: nn.Conv2d(4, 4, 3, padding=1)}})
def shared(make: Op) -> Built:
    return Fn(lambda x, layer: layer(layer(x).relu()), layer=make()), (3 * torch.randn(1, 4, 6, 6),)


@pattern()
def shared_conv_two_norms() -> Built:
    # Folding either norm into the shared weight would corrupt the other branch.
    def forward(x: Tensor, y: Tensor, conv: nn.Module, first: nn.Module, second: nn.Module) -> Tensor:
        return first(conv(x)) + second(conv(y))

    net = Fn(forward, conv=nn.Conv2d(3, 4, 3), first=nn.BatchNorm2d(4), second=nn.BatchNorm2d(4))
    return trained(net), (torch.randn(1, 3, 6, 6), torch.randn(1, 3, 6, 6))


@pattern()
def shared_kernel_two_dilations() -> Built:
    def forward(x: Tensor, kernel: Tensor) -> Tensor:
        return F.conv1d(x, kernel, padding=1) + F.conv1d(x, kernel, padding=2, dilation=2)

    return Fn(forward, kernel=weight(4, 3, 3)), (torch.randn(1, 3, 10),)


@pattern(dtypes=["int64"])
def shared_embedding_and_head() -> Built:
    net = Fn(lambda ids, table: F.linear(F.embedding(ids, table), table), table=weight(12, 8))
    return net, (torch.randint(12, (1, 5)),)


@pattern(dtypes=["int64"])
def shared_ids_two_tables() -> Built:
    net = Fn(lambda ids, a, b: a(ids) + b(ids), a=nn.Embedding(12, 8), b=nn.Embedding(12, 8))
    return net, (torch.randint(12, (1, 5)),)


@pattern()
def shared_indices_two_axes() -> Built:
    net = Fn(lambda x, index: x[index].index_select(1, index), index=torch.tensor([4, 0, 2, 5]))
    return net, (torch.randn(6, 6),)


@pattern()
def topk_indices_gathered() -> Built:
    def forward(scores: Tensor, x: Tensor) -> tuple[Tensor, Tensor]:
        best = scores.topk(3).indices
        return x.gather(-1, best), best

    return Fn(forward), (distinct(4, 8), torch.randn(4, 8))


@pattern()
def fallback_with_bypass() -> Built:
    def forward(x: Tensor, first: nn.Module, second: nn.Module) -> Tensor:
        y = first(x)
        return second(y.erf()) + y

    return Fn(forward, first=nn.Linear(8, 8), second=nn.Linear(8, 8)), (torch.randn(4, 8),)


WIRINGS: dict[str, Op] = {
    "returned_twice": lambda x, y: (z := x + y, z),
    "equal_outputs": lambda x, y: (x + y, x + y),
    "input_returned": lambda x, y: (x * y, x),
    "input_cloned": lambda x, y: (y.clone(), x.relu()),
    "unused_first_input": lambda x, y: y.tanh(),
    "inputs_used_backwards": lambda x, y: (y.relu(), x.tanh() - y),
    "same_operand_twice": lambda x, y: x * x + y,
    # Past ten, sorting by name no longer gives the order.
    "twelve_outputs": lambda x, y: tuple(x + y * n for n in range(2, 14)),
    "inverse_permutes": lambda x, y: x.T.T + y,
}


@pattern(grid={"op": WIRINGS})
def wiring(op: Op) -> Built:
    return Fn(op), (torch.randn(4, 8), torch.randn(4, 8))


@pattern()
def wiring_nested() -> Built:
    def forward(named: dict[str, Tensor], pair: list[Tensor], scale: float) -> dict[str, Any]:
        return {"sum": named["b"] + pair[0], "parts": [named["a"] * scale, (pair[1].relu(),)]}

    return Fn(forward), (
        {"b": torch.randn(8), "a": torch.randn(2, 8)},
        [torch.randn(8), torch.randn(3, 8)],
        1.5,
    )
