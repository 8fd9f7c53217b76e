"""Mutated buffers and inputs. A second step shows whether the state was kept."""

import torch
from torch import Tensor

from suite import case
from suite.ops._kit import Built, Fn, Op


def _token(position: int) -> tuple[Tensor, Tensor]:
    """Draw the inputs of one call: a new entry for the cache, and its position."""
    return torch.randn(1, 2, 1, 8), torch.tensor([position])


def _assign(cache: Tensor, position: Tensor, new: Tensor) -> None:
    cache[:, :, position] = new


WRITERS: dict[str, Op] = {
    "index_put": _assign,
    "index_copy": lambda cache, position, new: cache.index_copy_(2, position, new),
    "sliding": lambda cache, position, new: cache.copy_(torch.cat([cache[:, :, 1:], new], 2)),
}


@case(
    grid={"write": WRITERS},
    more_inputs=lambda: [_token(3)],
    calibration=lambda: [_token(position) for position in range(6)],
)
def kv_cache(write: Op) -> Built:
    def step(new: Tensor, position: Tensor, cache: Tensor) -> Tensor:
        write(cache, position, new)
        return new @ cache.transpose(2, 3)

    return Fn(step, cache=torch.randn(1, 2, 6, 8)), _token(2)


@case(more_inputs=lambda: [(torch.randn(4, 8),)])
def buffer_running_average() -> Built:
    def step(x: Tensor, average: Tensor) -> Tensor:
        return x - average.mul_(0.5).add_(x, alpha=0.5)

    return Fn(step, average=torch.zeros(4, 8)), (torch.randn(4, 8),)


@case(more_inputs=lambda: [(torch.randn(4, 8),)])
def buffer_read_before_write() -> Built:
    def step(x: Tensor, previous: Tensor) -> Tensor:
        change = x - previous
        previous.copy_(x)
        return change

    return Fn(step, previous=torch.zeros(4, 8)), (torch.randn(4, 8),)


IN_PLACE: dict[str, Op] = {
    "add": lambda x, y: x.add_(y) * 2,
    "slice": lambda x, y: x[1:3].mul_(y[:2]) + 1,
    "copy_broadcast": lambda x, y: x.copy_(y[0]) - y,
}


@case(grid={"op": IN_PLACE})
def mutated_input(op: Op) -> Built:
    return Fn(op), (torch.randn(4, 8), torch.randn(4, 8))
