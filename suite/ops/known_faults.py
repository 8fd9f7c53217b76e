"""Small inputs that the pinned toolchain gets wrong.

Their verdicts are tested, and hold for these exact tensors: keep the order of the random draws.
"""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from suite import case
from suite.ops._kit import Built, Fn

known_fault = case(tags=["known_fault"])


@known_fault
def kf_addmm_empty_inner() -> Built:
    return Fn(torch.addmm), (torch.randn(10), torch.randn(5, 0), torch.randn(0, 10))


@known_fault
def kf_index_put_negative() -> Built:
    net = Fn(lambda x, values, rows: x.index_put((rows,), values), rows=torch.tensor([1, -1]))
    return net, (torch.randn(5, 4), torch.randn(2, 4))


@known_fault
def kf_scalar_base_power() -> Built:
    return Fn(lambda x: torch.pow(3.0, x)), (torch.rand(3, 6),)


@known_fault
def kf_replicate_pad() -> Built:
    return nn.ReplicationPad1d((1, 2)), (torch.randn(1, 3, 3),)


@known_fault
def kf_negative_pad() -> Built:
    return Fn(lambda x: F.pad(x, (-1, 1, -2, 1), value=1.0)), (torch.randn(1, 3, 4, 4),)


@known_fault
def kf_minus_inf_mask() -> Built:
    def causal_softmax(x: Tensor, future: Tensor) -> Tensor:
        return x.tanh().masked_fill(future, float("-inf")).softmax(-1)

    return Fn(causal_softmax, future=torch.ones(6, 6, dtype=torch.bool).triu(1)), (torch.randn(1, 2, 6, 6),)


@known_fault
def kf_amax_all_dims() -> Built:
    return Fn(lambda x: x.amax()), (torch.randn(3, 4, 5),)


@known_fault
def kf_avgpool_divisor() -> Built:
    return nn.AvgPool2d(2, divisor_override=3), (torch.randn(1, 2, 4, 4),)


@known_fault
def kf_l2_norm_large_values() -> Built:
    net = Fn(lambda x: x / (torch.linalg.vector_norm(x, dim=-1, keepdim=True) + 1e-6))
    return net, (100 + 50 * torch.rand(1, 3, 32),)


@known_fault
def kf_tiny_weights_large_bias() -> Built:
    conv = nn.Conv2d(2, 3, 1)
    with torch.no_grad():
        conv.weight *= 1e-7
        conv.bias.copy_(torch.tensor([3.0, -6.0, 2.0]))
    return conv, (torch.randn(1, 2, 4, 4),)
