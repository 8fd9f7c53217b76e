"""Turns a freshly initialised network into one whose output can be judged. Runs in the child.

Default weights give outputs that vanish, overflow fp16 or ignore the input. One forward pass over a few
samples mends that: each layer is fitted just as the data reaches it.
"""

from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F

# How many samples a network is fitted to.
SAMPLES = 4
# A deep stack of centred ReLUs is chaotic: it amplifies rounding error at every layer. With this mean,
# in standard deviations, a sixth of the units are still cut off, and the error grows slowly.
SHIFT = 1.0
# The size of a residual branch beside its shortcut. A fault in one branch still stands far above rounding.
BRANCH_GAIN = 0.3
# The spread of a squeeze-and-excitation gate's logits. Wide ones compound, and some inputs then blow up.
GATE_SPREAD = 0.3

BATCH_NORMS = (nn.BatchNorm1d, nn.BatchNorm2d)
OTHER_NORMS = (nn.LayerNorm, nn.GroupNorm, nn.RMSNorm, nn.InstanceNorm2d)
LAYERS = (nn.Linear, nn.Conv1d, nn.Conv2d)
# torchvision's residual blocks whose branch ends in a BatchNorm.
RESIDUAL_BLOCKS = {
    "BasicBlock",
    "Bottleneck",
    "BottleneckTransform",
    "FusedMBConv",
    "InvertedResidual",
    "MBConv",
    "_InvertedResidual",
}


def images(count: int, size: int, channels: int = 3) -> Tensor:
    """Draw noise with detail at every scale, as a photograph has. White noise looks alike after pooling."""
    total = torch.zeros(count, channels, size, size)
    for cells, weight in ((1, 1.0), (3, 0.7), (8, 0.5), (24, 0.35), (size, 0.25)):
        noise = torch.randn(count, channels, cells, cells)
        noise /= noise.square().mean((1, 2, 3), keepdim=True).sqrt()
        total += weight * F.interpolate(noise, size=size, mode="bilinear")
    return total / 1.25


def on_images(model: nn.Module, size: int, channels: int = 3) -> tuple[nn.Module, tuple[Tensor]]:
    """Fit a model to a few images, and return it with another image as its input."""
    return condition(model, images(SAMPLES, size, channels)), (images(1, size, channels),)


@torch.no_grad()
def condition(model: nn.Module, *batch: Tensor) -> nn.Module:
    """Fit the model, in place, to a batch of several samples."""
    model.eval()
    redraw(model)
    for norm in _branch_ends(model):
        norm.weight.mul_(BRANCH_GAIN)
        norm.bias.normal_(0, 0.1 * BRANCH_GAIN)

    # A layer that is called again, such as a head shared by pyramid levels, keeps its first fit.
    hooks: dict[nn.Module, Any] = {}
    gates = {module.fc2 for module in model.modules() if type(module).__name__ == "SqueezeExcitation"}

    def fit_norm(norm: nn.Module, inputs: tuple[Tensor, ...]) -> None:
        hooks.pop(norm).remove()
        _fit_statistics(norm, inputs[0])

    def fit_layer(layer: nn.Module, _: Any, output: Tensor) -> Tensor:
        hooks.pop(layer).remove()
        return _fit_layer(layer, output, GATE_SPREAD if layer in gates else 1.0)

    for module in model.modules():
        if isinstance(module, BATCH_NORMS):
            hooks[module] = module.register_forward_pre_hook(fit_norm)
        elif isinstance(module, LAYERS):
            hooks[module] = module.register_forward_hook(fit_layer)
    model(*batch)
    for hook in hooks.values():
        hook.remove()
    return model


@torch.no_grad()
def redraw(model: nn.Module) -> nn.Module:
    """Replace the constant initial values. A backend could drop a scale of one or a bias of zero unseen."""
    for module in model.modules():
        if isinstance(module, BATCH_NORMS + OTHER_NORMS) and module.weight is not None:
            module.weight.uniform_(0.8, 1.2)
            if getattr(module, "bias", None) is not None:
                module.bias.normal_(SHIFT if isinstance(module, BATCH_NORMS) else 0, 0.1)
        elif isinstance(module, LAYERS):
            _redraw_layer(module)
    for name, parameter in model.named_parameters():
        if name.endswith("layer_scale"):
            parameter.uniform_(0.8 * BRANCH_GAIN, 1.2 * BRANCH_GAIN)
        elif name.endswith(("class_token", "in_proj_bias")):
            parameter.normal_(0, 0.1)
    return model


def _redraw_layer(layer: nn.Module) -> None:
    """Draw weights that keep the size of the signal. A depthwise kernel is mostly its centre tap."""
    weight = layer.weight
    # Uniform values have no outliers, so they lose least to quantization.
    bound = (3 / weight[0].numel()) ** 0.5
    weight.uniform_(-bound, bound)
    if layer.bias is not None:
        layer.bias.normal_(0, 0.1)
    if getattr(layer, "groups", 1) > 1 and weight.shape[1] == 1:
        # Random taps often sum to nothing, and the next norm then magnifies that channel's rounding error.
        weight.mul_(0.3)
        centre = [size // 2 for size in weight.shape[2:]]
        weight[(..., *centre)] += 1


def _branch_ends(model: nn.Module) -> Iterator[nn.Module]:
    """Yield the BatchNorm that ends each residual branch."""
    for block in model.modules():
        if _adds_a_branch_that_ends_in_a_norm(block):
            norms = [
                module
                for name, module in block.named_modules()
                if isinstance(module, BATCH_NORMS) and not name.startswith("downsample")
            ]
            yield norms[-1]


def _adds_a_branch_that_ends_in_a_norm(block: nn.Module) -> bool:
    """Recognise torchvision's residual blocks by their class names and attributes."""
    has_shortcut = getattr(block, "use_res_connect", getattr(block, "apply_residual", True))
    # ShuffleNet's block shares a name with MobileNet's, but concatenates its branches.
    concatenates = hasattr(block, "branch2")
    # MaxViT's block normalises first and ends in a convolution.
    normalises_first = hasattr(getattr(block, "layers", None), "pre_norm")
    is_residual = type(block).__name__ in RESIDUAL_BLOCKS and has_shortcut
    return is_residual and not concatenates and not normalises_first


def _fit_statistics(norm: nn.Module, values: Tensor) -> None:
    """Set a BatchNorm's running statistics from the values that reach it."""
    variance, mean = torch.var_mean(values.transpose(0, 1).flatten(1), dim=1)
    norm.running_mean.copy_(mean)
    # A channel that happens to be quiet in so few samples must not get a huge gain.
    norm.running_var.copy_((variance + variance.mean()) / 2)


def _fit_layer(layer: nn.Module, output: Tensor, spread: float) -> Tensor:
    """Scale the layer to that spread, and cancel through its bias the part that all samples share."""
    axis = -1 if isinstance(layer, nn.Linear) else 1
    values = output.movedim(axis, -1)
    rows = values.flatten(0, -2)
    if layer.bias is None:
        gain = spread * rows.square().mean().rsqrt()
        layer.weight.mul_(gain)
        return output * gain
    mean = rows.mean(0)
    gain = spread * (rows - mean).square().mean().rsqrt()
    offset = torch.randn_like(mean) * 0.1
    layer.weight.mul_(gain)
    layer.bias.copy_((layer.bias - mean) * gain + offset)
    return ((values - mean) * gain + offset).movedim(-1, axis)
