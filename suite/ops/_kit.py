"""What the cases share: modules around functions, and inputs with a deliberate domain."""

import math
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn

Built = tuple[nn.Module, tuple[Any, ...]]  # What a case returns: its module and its inputs.
Op = Callable[..., Any]  # A function of tensors, or one that makes a module.

FLOATS = ("float32", "float16")


class Fn(nn.Module):
    """A function as a module. Each keyword is held as state and passed after the inputs, in order.

    An `nn.Parameter` is held as a parameter, any other tensor as a buffer, a module as a submodule.
    """

    def __init__(self, function: Op, /, **state: Tensor | nn.Module) -> None:
        super().__init__()
        self.function = function
        self.held = tuple(state)
        for name, value in state.items():
            if isinstance(value, nn.Parameter | nn.Module):
                setattr(self, name, value)
            else:
                self.register_buffer(name, value)

    def forward(self, *inputs: Any) -> Any:
        return self.function(*inputs, *(getattr(self, name) for name in self.held))


def weight(*shape: int) -> nn.Parameter:
    return nn.Parameter(torch.randn(shape))


def uniform(low: float, high: float, *shape: int) -> Tensor:
    return torch.empty(shape).uniform_(low, high)


def nonzero(*shape: int) -> Tensor:
    """Draw values of both signs with magnitudes from 0.5 to 2, which are safe to divide by."""
    return uniform(0.5, 2, *shape) * (torch.randint(2, shape) * 2 - 1)


def distinct(*shape: int) -> Tensor:
    """Shuffle evenly spaced values in [-2, 2]. Up to about 200 of them keep their order in 8 bits."""
    count = math.prod(shape)
    return torch.linspace(-2, 2, count)[torch.randperm(count)].reshape(shape)


def off_steps(*shape: int) -> Tensor:
    """Draw values in (-4, 4) at least 0.15 from each multiple of 0.5, so precision decides no rounding."""
    return torch.randint(-8, 8, shape) / 2 + uniform(0.15, 0.35, *shape)


def mask(*shape: int) -> Tensor:
    """Draw a mask that is half true and half false."""
    return distinct(*shape) > 0


def values(dtype: torch.dtype, *shape: int) -> Tensor:
    """Draw ordinary values of any dtype. Integers are small, so that no product of two overflows."""
    if dtype == torch.bool:
        return mask(*shape)
    if dtype.is_floating_point:
        return torch.randn(shape).to(dtype)
    return torch.randint(-9 if dtype.is_signed else 0, 10, shape, dtype=dtype)


def trained(module: nn.Module) -> nn.Module:
    """Move the state that torch initialises to 0 or 1, since a backend that ignored it would pass."""
    with torch.no_grad():
        for name, tensor in (*module.named_parameters(), *module.named_buffers()):
            if tensor.is_floating_point() and tensor.ndim and (tensor == tensor.flatten()[0]).all():
                if name.endswith(("weight", "running_var")):
                    tensor.uniform_(0.5, 1.5)
                else:
                    tensor.uniform_(-0.5, 0.5)
    return module
