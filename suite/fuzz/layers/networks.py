"""The layers of neural networks: convolutions, products, normalizations, pools and resizing.

Each function returns the source of one expression on `draft.x`. Where it picks among lambdas, only the one
that is picked draws its arguments and adds its tensors.
"""

from suite.fuzz.draft import CHANNELS, LayerDraft
from suite.fuzz.layers.kind import NOT_SCALAR, layer


def spatial_axes(draft: LayerDraft, unbatched_chance: float = 0.07) -> int:
    """Decide how many axes of the input are spatial. The channels come before them, and usually a batch."""
    rank = draft.x.rank
    is_unbatched = rank < 5 and (rank == 2 or draft.chance(unbatched_chance))
    return rank - 1 if is_unbatched else rank - 2


def _kernel(draft: LayerDraft, axes: int, *sizes: int) -> tuple[int, ...]:
    kernel = draft.per_axis(axes, *sizes)
    return kernel if isinstance(kernel, tuple) else (kernel,) * axes


@layer(weight=7, ranks=(3, 4, 4, 4, 4, 5))
def conv(draft: LayerDraft) -> str:
    axes = spatial_axes(draft)
    channels = draft.x.shape[-axes - 1]
    groups = draft.pick(1, 1, 1, channels, channels, 2)
    out_channels = groups * draft.pick(1, 1, 2) if groups > 1 else draft.pick(channels, *CHANNELS)
    kernel = _kernel(draft, axes, 1, 1, 3, 3, 2, 5)
    arguments = draft.weight(out_channels, channels // groups, *kernel)
    if draft.chance(0.7):
        arguments += f", {draft.bias(out_channels)}"
    half_kernel = tuple(size // 2 for size in kernel)
    padding = draft.pick(half_kernel, draft.per_axis(axes, 0, 1, 2), draft.per_axis(axes, 1, 1, 3), '"same"')
    arguments += draft.some_keywords(0.3, stride=draft.per_axis(axes, 2, 2, 1, 3))
    arguments += draft.some_keywords(0.7, padding=padding)
    arguments += draft.some_keywords(0.15, dilation=draft.per_axis(axes, 2, 1, 3))
    if groups > 1:
        arguments += f", groups={groups}"
    return f"F.conv{axes}d({draft.x}, {arguments})"


@layer(weight=2.5, ranks=(3, 4, 4, 5))
def conv_transpose(draft: LayerDraft) -> str:
    axes = spatial_axes(draft)
    channels = draft.x.shape[-axes - 1]
    groups = draft.pick(1, 1, 1, channels, 2)
    out_per_group = draft.pick(1, 2, 3, 4)
    kernel = _kernel(draft, axes, 2, 3, 4, 1)
    arguments = draft.weight(channels, out_per_group, *kernel, fan_in=max(channels // groups, 1) * kernel[0])
    if draft.chance():
        arguments += f", {draft.bias(out_per_group * groups)}"
    arguments += draft.some_keywords(0.7, stride=draft.per_axis(axes, 2, 2, 1, 3))
    arguments += draft.some_keywords(0.35, padding=draft.per_axis(axes, 1, 0, 2))
    arguments += draft.some_keywords(0.2, output_padding=draft.per_axis(axes, 1, 0), dilation=2)
    if groups > 1:
        arguments += f", groups={groups}"
    return f"F.conv_transpose{axes}d({draft.x}, {arguments})"


@layer(weight=3, ranks=(2, 3, 4, 4, 5))
def batch_norm(draft: LayerDraft) -> str:
    channels = draft.x.shape[1]
    mean = draft.buffer(f"torch.randn({channels}) * 0.3", "mean")
    variance = draft.scale(channels, is_parameter=False)
    affine = f", {draft.scale(channels)}, {draft.bias(channels)}" if draft.chance(0.8) else ""
    return f"F.batch_norm({draft.x}, {mean}, {variance}{affine}{draft.some_keywords(0.2, eps=0.1)})"


@layer(weight=4, ranks=NOT_SCALAR)
def linear(draft: LayerDraft) -> str:
    in_features = draft.x.shape[-1]
    out_features = draft.pick(in_features, *CHANNELS)
    weight = draft.weight(out_features, in_features)
    bias = f", {draft.bias(out_features)}" if draft.chance(0.6) else ""
    return f"F.linear({draft.x}, {weight}{bias})"


@layer(weight=3, ranks=NOT_SCALAR)
def matmul(draft: LayerDraft) -> str:
    x = draft.x
    inner = x.shape[-1]
    rows = x.shape[-2] if x.rank > 1 else inner
    outer = draft.pick(*CHANNELS)
    # The other operand has the same batch axes, or ones that broadcast to them.
    batch = draft.pick(x.shape[:-2], x.shape[:-2], (), x.shape[1:-2], (1,) * (x.rank - 2))
    write_product = draft.pick(
        lambda: f"{x} @ {draft.weight(*batch, inner, outer, fan_in=inner)}",
        lambda: f"{x} @ {draft.like((*batch, inner, outer))}",
        lambda: f"{x} @ {draft.like()}.transpose(-1, -2)",
        lambda: f"{x} @ {draft.like((inner,))}",
        lambda: f"{draft.weight(outer, rows)} @ {x}",
        lambda: f'torch.einsum("...ij,...kj->...ki", {x}, {draft.like()})',
    )
    return write_product()


@layer(weight=1.5, ranks=(2, 3))
def add_product(draft: LayerDraft) -> str:
    """Write a matrix product plus a term, as one op or as two."""
    *batch, rows, inner = draft.x.shape
    columns = draft.pick(*CHANNELS)
    options = draft.some_keywords(beta=0.5, alpha=2.0)
    term = draft.like(draft.pick((columns,), (rows, columns), (rows, 1)))
    matrix = draft.like((*batch, inner, columns))
    fused, plain = ("baddbmm", "bmm") if batch else ("addmm", "mm")
    return draft.pick(
        f"torch.{fused}({term}, {draft.x}, {matrix}{options})",
        f"torch.{plain}({draft.x}, {matrix}) + {term}",
    )


@layer(weight=0.6, ranks=(2, 3))
def distance(draft: LayerDraft) -> str:
    if draft.pick("cdist", "pdist") == "pdist":
        return f"F.pdist({draft.x})"
    points = draft.input(f"torch.randn({list(draft.x.shape)})")
    return f"torch.cdist({draft.x}, {points}{draft.some_keywords(p=1.0)})"


@layer(weight=1.5, ranks=(3, 4))
def attention(draft: LayerDraft) -> str:
    length = draft.x.shape[-2]
    causal_mask = f"torch.ones({length}, {length}, dtype=torch.bool).tril()"
    write_option = draft.pick(
        lambda: "",
        lambda: ", is_causal=True",
        lambda: ", scale=0.3",
        lambda: f", {draft.like((length, length))}",
        lambda: f", {draft.buffer(causal_mask, 'mask')}",
    )
    option = write_option()
    return f"F.scaled_dot_product_attention({draft.x}, {draft.like()}, {draft.like()}{option})"


@layer(weight=3, ranks=NOT_SCALAR)
def layer_norm(draft: LayerDraft) -> str:
    shape = draft.x.shape[-draft.pick(1, 1, 1, 2, 3) :]
    function = draft.pick("layer_norm", "layer_norm", "rms_norm")
    weight = f", weight={draft.scale(*shape)}" if draft.chance(0.75) else ""
    bias = f", bias={draft.bias(*shape)}" if function == "layer_norm" and draft.chance(0.65) else ""
    return f"F.{function}({draft.x}, {list(shape)}{weight}{bias}{draft.some_keywords(0.2, eps=0.1)})"


@layer(weight=2.5, ranks=(2, 3, 4, 4, 5))
def group_norm(draft: LayerDraft) -> str:
    channels = draft.x.shape[1]
    weight = f", weight={draft.scale(channels)}" if draft.chance(0.7) else ""
    bias = f", bias={draft.bias(channels)}" if draft.chance(0.7 if weight else 0.15) else ""
    options = weight + bias + draft.some_keywords(0.2, eps=0.1)
    groups = draft.pick(1, 2, channels)
    return draft.pick(f"F.group_norm({draft.x}, {groups}{options})", f"F.instance_norm({draft.x}{options})")


@layer(weight=0.4, ranks=(3, 4))
def local_response_norm(draft: LayerDraft) -> str:
    return f"F.local_response_norm({draft.x}, {draft.pick(2, 3)}, alpha=0.5)"


@layer(weight=1.2, ranks=NOT_SCALAR)
def prelu(draft: LayerDraft) -> str:
    channels = draft.x.shape[1] if draft.x.rank > 1 else draft.x.shape[0]
    slope = draft.parameter(f"torch.rand({draft.pick(1, channels)})", "slope")
    return f"F.prelu({draft.x}, {slope})"


@layer(weight=5, ranks=(3, 4, 4, 4, 5))
def pool(draft: LayerDraft) -> str:
    axes = spatial_axes(draft)
    kind = draft.pick("max", "max", "avg", "avg", "avg")
    kernel = draft.per_axis(axes, 2, 3, 3, 1, 4)
    options = draft.some_keywords(0.8, stride=draft.per_axis(axes, 1, 2, 2, 3))
    options += draft.some_keywords(0.4, padding=draft.per_axis(axes, 1, 1, 0))
    options += draft.some_keywords(0.25, ceil_mode=True)
    if kind == "max":
        options += draft.some_keywords(0.15, dilation=2)
    else:
        options += draft.some_keywords(0.3, count_include_pad=False)
        options += draft.some_keywords(0.06, divisor_override=3)
    return f"F.{kind}_pool{axes}d({draft.x}, {kernel}{options})"


@layer(weight=2.5, ranks=(3, 4, 4, 5))
def adaptive_pool(draft: LayerDraft) -> str:
    axes = spatial_axes(draft)
    halved = tuple(max(size // 2, 1) for size in draft.x.shape[-axes:])
    size = draft.pick(1, draft.per_axis(axes, 1, 2, 3, 4), halved)
    average = f"F.adaptive_avg_pool{axes}d({draft.x}, {size})"
    return draft.pick(
        average,
        average,
        f"F.adaptive_max_pool{axes}d({draft.x}, {size})",
        f"F.lp_pool{axes}d({draft.x}.abs(), 2, 2)",
    )


@layer(weight=0.4, ranks=(3, 4), has_steps=True)
def pool_with_indices(draft: LayerDraft) -> str:
    return f"F.max_pool{draft.x.rank - 2}d({draft.x}, 2, 2, return_indices=True)"


@layer(weight=3.5, ranks=(3, 4, 4, 4, 5))
def resize(draft: LayerDraft) -> str:
    axes = draft.x.rank - 2
    smooth_modes = {1: ["linear"], 2: ["bilinear", "bilinear", "bicubic"], 3: ["trilinear"]}[axes]
    mode = draft.pick("nearest", "nearest", "nearest-exact", "area", *smooth_modes, *smooth_modes)
    size = draft.pick(
        f"scale_factor={draft.pick(2, 2, 3, 0.5, 1.5)}", f"size={draft.per_axis(axes, 1, 3, 4, 7, 8, 12)}"
    )
    options = ""
    if mode in smooth_modes:
        options = draft.some_keywords(0.4, align_corners=True) + draft.some_keywords(0.08, antialias=True)
    return f'F.interpolate({draft.x}, {size}, mode="{mode}"{options})'


@layer(weight=1.2, ranks=(4, 4, 4, 5))
def grid_sample(draft: LayerDraft) -> str:
    axes = draft.x.rank - 2
    grid_shape = [draft.x.shape[0], *(draft.pick(2, 3, 5) for _ in range(axes)), axes]
    # The image spans -1 to 1, so some points fall outside it, where the padding mode matters.
    grid = draft.input_or_buffer(f"torch.rand({grid_shape}) * 2.4 - 1.2", "grid")
    options = draft.some_keywords(0.5, padding_mode=draft.pick('"border"', '"reflection"'))
    options += draft.some_keywords(0.1, mode='"bicubic"')
    return f"F.grid_sample({draft.x}, {grid}, align_corners={draft.chance()}{options})"
