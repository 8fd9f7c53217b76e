"""Attention, with and without masks. No mask hides a whole row, which would have no softmax."""

import functools
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from suite import case
from suite.ops._kit import (
    FLOATS,
    Built,
    Fn,
    Op,
    mask,
    trained,
)

Options = dict[str, Any]


def _visible(queries: int, keys: int) -> Tensor:
    """Draw a mask of the keys that each query may see, which always include its own."""
    return mask(queries, keys) | torch.eye(queries, keys, dtype=torch.bool)


def _heads(queries: int = 6, key_heads: int = 4) -> tuple[Tensor, ...]:
    """Draw the query, the key and the value."""
    return torch.randn(1, 4, queries, 8), torch.randn(1, key_heads, 6, 8), torch.randn(1, key_heads, 6, 8)


@case(grid={"options": {"causal": {"is_causal": True}, "scale": {"scale": 0.8}}})
@case(grid={"options": {"plain": {}}}, dtypes=FLOATS, tags=["smoke"])
def sdpa(options: Options) -> Built:
    return Fn(functools.partial(F.scaled_dot_product_attention, **options)), _heads()


@case(grid={"make": {"bool": _visible, "additive": torch.randn}})
def sdpa_mask(make: Op) -> Built:
    return Fn(F.scaled_dot_product_attention), (*_heads(), make(6, 6))


@case
def sdpa_constant_mask() -> Built:
    return Fn(F.scaled_dot_product_attention, visible=_visible(6, 6)), _heads()


@case
def sdpa_causal_fewer_queries() -> Built:
    return Fn(functools.partial(F.scaled_dot_product_attention, is_causal=True)), _heads(queries=3)


@case
def sdpa_grouped_one_query() -> Built:
    return Fn(functools.partial(F.scaled_dot_product_attention, enable_gqa=True)), _heads(1, key_heads=2)


def _attention(**options: Any) -> nn.Module:
    return trained(nn.MultiheadAttention(16, 4, **options))


LAYERS = {
    "plain": {},
    "batch_first": {"batch_first": True},
    "bias_kv_zero_attn": {"add_bias_kv": True, "add_zero_attn": True},
}


@case(grid={"options": LAYERS})
def mha_self(options: Options) -> Built:
    return Fn(lambda x, attend: attend(x, x, x), attend=_attention(**options)), (2 * torch.randn(4, 3, 16),)


@case
def mha_cross_other_widths() -> Built:
    inputs = 2 * torch.randn(4, 2, 16), torch.randn(6, 2, 8), 2 * torch.randn(6, 2, 12)
    return _attention(kdim=8, vdim=12), inputs


@case
def mha_unbatched_head_weights() -> Built:
    net = Fn(lambda x, attend: attend(x, x, x, average_attn_weights=False), attend=_attention())
    return net, (2 * torch.randn(5, 16),)


@case(grid={"argument": ["attn_mask", "key_padding_mask"]})
def mha(argument: str) -> Built:
    def forward(x: Tensor, hidden: Tensor, attend: nn.Module) -> Tensor:
        return attend(x, x, x, need_weights=False, **{argument: hidden})[0]

    return Fn(forward, attend=_attention()), (2 * torch.randn(4, 4, 16), ~_visible(4, 4))
