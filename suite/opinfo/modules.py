"""Turns a sample into a module and its inputs. Runs in the child."""

from collections.abc import Callable
from typing import Any

from torch import Tensor, nn

from suite.opinfo.database import OpEntry, Sample, tensors_in

_WEIGHT_BIAS = {1: "weight", 2: "bias"}
_NORM = {2: "weight", 3: "bias"}
_STATISTICS_FIRST = {1: "running_mean", 2: "running_var", 3: "weight", 4: "bias"}
_STATISTICS_LAST = {1: "weight", 2: "bias", 3: "running_mean", 4: "running_var"}

# The arguments that a real model holds as state, by position and keyword. Backends need them constant.
STATE: dict[str, dict[int, str]] = {
    **{f"nn.functional.conv{kind}{axes}d": _WEIGHT_BIAS for kind in ("", "_transpose") for axes in (1, 2, 3)},
    "nn.functional.linear": _WEIGHT_BIAS,
    "nn.functional.bilinear": _NORM,
    "nn.functional.prelu": {1: "weight"},
    # OpInfo passes the table first.
    "nn.functional.embedding": {0: "weight"},
    "nn.functional.embedding_bag": {0: "weight"},
    "nn.functional.group_norm": _NORM,
    "nn.functional.layer_norm": _NORM,
    "nn.functional.rms_norm": {2: "weight"},
    "nn.functional.batch_norm": _STATISTICS_FIRST,
    "nn.functional.instance_norm": _STATISTICS_FIRST,
    "native_group_norm": _WEIGHT_BIAS,
    "native_layer_norm": _NORM,
    "native_batch_norm": _STATISTICS_LAST,
    "_native_batch_norm_legit": _STATISTICS_LAST,
    "nn.functional.multi_head_attention_forward": {
        5: "in_proj_weight",
        6: "in_proj_bias",
        7: "bias_k",
        8: "bias_v",
        11: "out_proj_weight",
        12: "out_proj_bias",
        18: "q_proj_weight",
        19: "k_proj_weight",
        20: "v_proj_weight",
    },
}


class Call(nn.Module):
    """Calls an op as a sample does, with each tensor taken from the module's state or the next input."""

    def __init__(self, function: Callable[..., Any], sample: Sample, state: dict[int, str]) -> None:
        super().__init__()
        self.function = function
        self.sample = sample
        names_by_id = {id(sample.argument(position, name)): name for position, name in state.items()}
        # For each tensor of the sample, its name in the module's state, or None if it is an input.
        self.state_names = [names_by_id.get(id(tensor)) for tensor in sample.tensors]
        for name, tensor in zip(self.state_names, sample.tensors, strict=True):
            if name and name.startswith("running_"):
                self.register_buffer(name, tensor.clone())
            elif name:
                self.register_parameter(name, nn.Parameter(tensor.clone(), requires_grad=False))

    def forward(self, *inputs: Tensor) -> Any:
        next_inputs = iter(inputs)
        tensors = iter([getattr(self, name) if name else next(next_inputs) for name in self.state_names])
        call = self.sample.map(lambda _: next(tensors))
        result = self.function(*call.args, **call.kwargs)
        return result if isinstance(result, Tensor) else tuple(tensors_in(result))


def as_module(op: OpEntry, sample: Sample) -> tuple[nn.Module, tuple[Tensor, ...]]:
    """Return a module that makes the sample's call, and the tensors that are its inputs."""
    module = Call(op.function, sample, STATE.get(op.name, {}))
    named_tensors = zip(module.state_names, sample.tensors, strict=True)
    return module, tuple(tensor.clone() for name, tensor in named_tensors if name is None)
