"""The layers that graphs are made of.

Each writes one expression, which the builder then runs and may refuse.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from suite.fuzz.choices import CHANNELS, Choices

FLOAT, INTEGER, BOOL = ("float32",), ("int32", "int64"), ("bool",)
NUMBER, ANY = (*FLOAT, *INTEGER), (*FLOAT, *INTEGER, *BOOL)
Write = Callable[[Choices], str]


@dataclass(frozen=True)
class Layer:
    name: str
    write: Write
    # Higher for what real models do.
    weight: float
    ranks: Sequence[int]
    dtypes: Sequence[str]
    # Its answer jumps where its input crosses a step or ties, so it is best given values that are far apart.
    steps: bool


LAYERS: dict[str, Layer] = {}


def layer(
    weight: float = 1,
    ranks: Sequence[int] = range(6),
    dtypes: Sequence[str] = FLOAT,
    steps: bool = False,
    name: str = "",
) -> Callable[[Write], Write]:
    def declare(write: Write) -> Write:
        LAYERS[name or write.__name__] = Layer(name or write.__name__, write, weight, ranks, dtypes, steps)
        return write

    return declare


def forms(
    text: str,
    weight: float,
    ranks: Sequence[int] = range(6),
    dtypes: Sequence[str] = FLOAT,
    steps: bool = False,
) -> None:
    """A layer for each line.

    `{x}` is the input, and any other field is the method of `Choices` with that name.
    """

    class Fields(dict[str, object]):
        def __init__(self, x: Choices) -> None:
            super().__init__(x=x)
            self.x = x

        def __missing__(self, key: str) -> object:
            name = key.rstrip("2")
            self[key] = self.x.maybe(0.5, keepdim=True) if name == "keep" else getattr(self.x, name)()
            return self[key]

    def writer(line: str) -> Write:
        return lambda x: line.format_map(Fields(x))

    for line in map(str.strip, text.replace(";", "\n").split("\n")):
        if line:
            layer(weight, ranks, dtypes, steps, line)(writer(line))


SOME = range(1, 6)
forms(
    "F.relu({x}); F.gelu({x}); F.silu({x}); torch.sigmoid({x}); F.hardswish({x}); torch.tanh({x}); "
    "F.relu6({x})",
    0.6,
)
forms(
    """
    F.gelu({x}, approximate="tanh"); F.hardsigmoid({x}); F.hardtanh({x}, -0.5, 2.0); F.leaky_relu({x}, 0.2)
    F.elu({x}, alpha=0.5); F.selu({x}); F.celu({x}, 2.0); F.mish({x}); F.softplus({x}, beta=2.0)
    F.softsign({x}); F.logsigmoid({x}); F.tanhshrink({x}); F.softshrink({x}); F.dropout({x}, training=False)
    torch.exp({x} * 0.5); torch.sin({x}); torch.cos({x}); torch.atan({x}); torch.erf({x})
    torch.sqrt({x}.abs() + 1); torch.exp2({x}); torch.rsqrt({x}.abs() + 1); torch.log({x}.abs() + 1)
    torch.log1p({x}.abs()); torch.log2({x}.abs() + 1); torch.log10({x}.abs() + 1)
    torch.reciprocal({x}.abs() + 1); torch.expm1({x} * 0.5); torch.sinh({x} * 0.5); torch.cosh({x} * 0.5)
    torch.asinh({x}); torch.asin({x}.tanh() * 0.8); torch.acos({x}.tanh() * 0.8); torch.tan({x}.tanh())
    torch.atanh({x}.tanh() * 0.8); torch.acosh({x}.abs() + 1.5); torch.logit({x}.sigmoid(), 0.1)
    ({x}.abs() + 1) ** {number}; 2.0 ** {x}; ({x}.abs() + 1) ** {operand}; torch.atan2({x}, {divisor})
    torch.hypot({x}, {like}); torch.logaddexp({x}, {like}); torch.lerp({x}, {like}, 0.25)
    torch.nan_to_num({x}); torch.addcmul({x}, {like}, {like2}, value=0.5); torch.xlogy({x}, {like}.abs() + 2)
    {x}.half().float(); {x} + torch.isnan({x}); torch.where(torch.isinf({x}), 0.0, {x})
    torch.deg2rad({x}) * 50; torch.sinc({x})
    """,
    0.25,
)
forms("{x} + {operand}; {x} * {operand}; {x} - {operand}", 2, dtypes=NUMBER)
forms(
    """
    {operand} - {x}; {x} / {divisor}; torch.add({x}, {operand}, alpha=2); torch.sub({x}, {operand}, alpha=3)
    torch.rsub({x}, {operand}, alpha=2); torch.maximum({x}, {like}); torch.minimum({x}, {like}); -{x}
    {x}.abs(); {x}.square(); {x} ** 2; {x} ** 3; {x} * {x}; {x}.clamp(-1, 1); {x}.clamp(min=0)
    {x}.clamp(max={number}); {x}.clamp(min={like}); {x}.clamp_min(-1); torch.where({mask}, {x}, {operand})
    {x}.masked_fill({mask}, {number}); torch.where({mask}, {number}, {x}); {x} + torch.ones_like({x})
    {x} * torch.full_like({x}, {number}); {x} + {x}.new_zeros({broadcast}); {x}.clone().add_({operand})
    {x}.clone().copy_({like}) + {x}; {x}.relu(); {x} + torch.empty_like({x}).fill_(2); torch.fmax({x}, {like})
    {x} * torch.scalar_tensor(2); {x} + 0; {x} * 1
    """,
    0.45,
    dtypes=NUMBER,
)
forms(
    """
    {x}.floor(); {x}.ceil(); {x}.round(); {x}.trunc(); {x}.sign(); {x} // {divisor}; {x} % {divisor}
    torch.fmod({x}, {divisor}); torch.div({x}, {divisor}, rounding_mode="trunc"); {x}.frac()
    torch.div({x}, {divisor}, rounding_mode="floor"); F.threshold({x}, 0.5, -1.0); F.hardshrink({x})
    {x} > {operand}; {x} <= {operand}; {x} >= 0.5; {x} < 0; {x}.int(); {x}.long(); {x}.int().float()
    torch.where({x} > 0, {x}, {operand}); torch.copysign({like}, {x}); {x} * ({x} > 0); {x}.round(decimals=1)
    """,
    0.4,
    dtypes=NUMBER,
    steps=True,
)
# Equal integers would tie.
forms(
    """
    {x}.argmax({dim}{keep}); {x}.argmin({dim}{keep}); {x}.argmax(); {x}.max({dim}{keep}); {x}.min({dim}{keep})
    {x}.sort({dim}); {x}.argsort({dim}, descending=True); {x}.topk(2, {dim})
    {x}.topk(1, {dim}, largest=False); {x}.gather(-1, {x}.argmax(-1, keepdim=True)); {x}.cummax({dim})[0]
    {x}.kthvalue(2, {dim})[0]
    """,
    0.5,
    steps=True,
)
forms(
    """
    {x} == {operand}; {x} != {operand}; {x} & {like}; {x} | {like}; {x} ^ {like}; ~{x}; {x}.float()
    {x}.bool(); torch.logical_and({x}, {like}); torch.logical_or({x}, {like}); torch.logical_xor({x}, {like})
    {x}.int(); torch.logical_not({x}); {x}.any({dim}{keep}); {x}.all({dim}{keep}); {x}.sum({dim}{keep})
    {x}.cumsum({dim}); {x} * 0.5; {x}.long(); torch.where({mask}, {x}, {like}); {x}.to(torch.uint8)
    {x}.float().mean({dim})
    """,
    0.35,
    dtypes=(*INTEGER, *BOOL),
)
forms("F.softmax({x}, {dim}); {x}.mean({dims}{keep}); {x}.sum({dims}{keep})", 1.5, SOME)
forms(
    """
    F.log_softmax({x}, {dim}); {x}.amax({dims}{keep}); {x}.amin({dims}{keep}); {x}.max({dim}{keep})[0]
    {x}.mean(); {x}.min({dim}{keep})[0]; {x}.sum(); {x}.max(); {x}.min(); {x}.amax(); {x}.var({dims}{keep})
    {x}.std({dim}{keep}); {x}.var({dim}, correction=0); torch.var_mean({x}, {dim}{keep})
    {x}.logsumexp({dim}{keep}); {x}.cumsum({dim}); torch.linalg.vector_norm({x}, dim={dims}{keep})
    torch.linalg.vector_norm({x}, 1, {dim}{keep}); {x}.norm()
    torch.linalg.vector_norm({x}, float("inf"), {dim}); F.normalize({x}, dim={dim}); F.glu({x}, {dim})
    F.cosine_similarity({x}, {like}, {dim}); {x}.prod({dim}{keep}); {x}.topk(2, {dim})[0]; {x}.sort({dim})[0]
    {x} - {x}.mean({dim}, keepdim=True); {x} * torch.rsqrt({x}.pow(2).mean(-1, keepdim=True) + 1e-5)
    {x}.diff(dim={dim}); {x} * torch.sigmoid({x}); {x} * F.hardsigmoid({x}.mean((-2, -1), keepdim=True))
    F.softmin({x}, {dim}); {x}.mean(None{keep}); torch.aminmax({x}, dim={dim}); F.mse_loss({x}, {like})
    F.l1_loss({x}, {like}, reduction="none"); F.softmax({x}.masked_fill({mask}, -5.0), -1)
    {x} + torch.arange({x}.shape[-1]) * 0.1; {x}.median({dim})[0]
    """,
    0.4,
    SOME,
)
forms("{x}.transpose({dim}, {dim2}); {x}.flatten(1); {x}.chunk(2, {dim})", 1, SOME, ANY)
forms(
    """
    {x}.flatten(); {x}.flatten(-2); {x}.flatten(0, 1); {x}.squeeze(); {x}.squeeze({dim}); {x}.flip({dims})
    {x}.mT; {x}.roll(2, {dim}); {x}.roll(-1); {x}.roll((1, -2), (0, -1)); {x}.movedim({dim}, {dim2})
    {x}.contiguous().clone(); {x}.split(2, {dim}); {x}.unbind({dim}); {x}.chunk(3, {dim})[1:]
    {x}.chunk(2, {dim})[::-1]; {x}.chunk(3, {dim})[-1]; {x}.unbind({dim})[-1]; {x}.tensor_split(2, {dim})
    {x}.triu(); {x}.tril(-1); {x}.triu(1); {x}.unfold({dim}, 2, 2); {x}.diagonal(0, {dim}, {dim2})
    {x}.diagonal(1, -2, -1); {x}.repeat_interleave(2, {dim}); {x}.tile(2); {x}.detach()
    {x}.unflatten({dim}, (2, -1)); {x}.unflatten(-1, (-1, 2)).flip(-1).flatten(-2); {x}.rot90(1, (-2, -1))
    {x}.expand(2, *{x}.shape); {x}[..., None, :]; {x}[None].squeeze(0); {x}.transpose(0, -1).transpose(0, -1)
    torch.cat([{x}, {x}], {dim}); torch.cat([{x}], {dim}); torch.cat({x}.chunk(2, {dim})[::-1], {dim})
    {x}.contiguous().as_strided((2, 3), (2, 1), 1); torch.diag_embed({x})
    """,
    0.35,
    SOME,
    ANY,
)


def _spatial(x: Choices, unbatched: float = 0.07) -> tuple[int, int]:
    """How many spatial dimensions an op is to see, and the channels before them."""
    count = x.rank - 1 if x.rank < 5 and (x.rank == 2 or x.odds(unbatched)) else x.rank - 2
    return count, x.shape[-count - 1]


def _all(value: int | tuple[int, ...], count: int) -> tuple[int, ...]:
    return value if isinstance(value, tuple) else (value,) * count


@layer(7, (3, 4, 4, 4, 4, 5))
def conv(x: Choices) -> str:
    count, channels = _spatial(x)
    groups = x.pick(1, 1, 1, channels, channels, 2)
    out = groups * x.pick(1, 1, 2) if groups > 1 else x.pick(channels, *CHANNELS)
    kernel = _all(x.each(count, 1, 1, 3, 3, 2, 5), count)
    weight, bias = x.weight(out, channels // groups, *kernel), f", {x.bias(out)}" if x.odds(0.7) else ""
    padding = x.pick(
        tuple(each // 2 for each in kernel), x.each(count, 0, 1, 2), x.each(count, 1, 1, 3), '"same"'
    )
    options = x.maybe(0.3, stride=x.each(count, 2, 2, 1, 3)) + x.maybe(0.7, padding=padding)
    options += x.maybe(0.15, dilation=x.each(count, 2, 1, 3)) + f", groups={groups}" * (groups > 1)
    return f"F.conv{count}d({x}, {weight}{bias}{options})"


@layer(2.5, (3, 4, 4, 5))
def conv_transpose(x: Choices) -> str:
    count, channels = _spatial(x)
    groups, out, kernel = (
        x.pick(1, 1, 1, channels, 2),
        x.pick(1, 2, 3, 4),
        _all(x.each(count, 2, 3, 4, 1), count),
    )
    weight = x.weight(channels, out, *kernel, fan_in=max(channels // groups, 1) * kernel[0])
    bias = f", {x.bias(out * groups)}" if x.odds() else ""
    options = x.maybe(0.7, stride=x.each(count, 2, 2, 1, 3)) + x.maybe(0.35, padding=x.each(count, 1, 0, 2))
    options += x.maybe(0.2, output_padding=x.each(count, 1, 0), dilation=2) + f", groups={groups}" * (
        groups > 1
    )
    return f"F.conv_transpose{count}d({x}, {weight}{bias}{options})"


@layer(3, (2, 3, 4, 4, 5))
def batch_norm(x: Choices) -> str:
    channels = x.shape[1]
    mean, variance = x.store(f"torch.randn({channels}) * 0.3", "mean"), x.scale(channels, parameter=False)
    affine = f", {x.scale(channels)}, {x.bias(channels)}" if x.odds(0.8) else ""
    return f"F.batch_norm({x}, {mean}, {variance}{affine}{x.maybe(0.2, eps=0.1)})"


@layer(4, SOME)
def linear(x: Choices) -> str:
    out = x.pick(x.shape[-1], *CHANNELS)
    return f"F.linear({x}, {x.weight(out, x.shape[-1])}{f', {x.bias(out)}' if x.odds(0.6) else ''})"


@layer(3, SOME)
def matmul(x: Choices) -> str:
    inner, out = x.shape[-1], x.pick(*CHANNELS)
    batch = x.pick(x.shape[:-2], x.shape[:-2], (), x.shape[1:-2], (1,) * (x.rank - 2))
    return x.pick(
        lambda: f"{x} @ {x.weight(*batch, inner, out, fan_in=inner)}",
        lambda: f"{x} @ {x.like((*batch, inner, out))}",
        lambda: f"{x} @ {x.like()}.transpose(-1, -2)",
        lambda: f"{x} @ {x.like((inner,))}",
        lambda: f"{x.weight(out, x.shape[-2 % x.rank])} @ {x}",
        lambda: f'torch.einsum("...ij,...kj->...ki", {x}, {x.like()})',
    )()


@layer(1.5, (2, 3))
def add_product(x: Choices) -> str:
    *batch, rows, inner = x.shape
    out, options = x.pick(*CHANNELS), x.maybe(beta=0.5, alpha=2.0)
    term, other = x.like(x.pick((out,), (rows, out), (rows, 1))), x.like((*batch, inner, out))
    return x.pick(
        f"torch.{'baddbmm' if batch else 'addmm'}({term}, {x}, {other}{options})",
        f"torch.{'bmm' if batch else 'mm'}({x}, {other}) + {term}",
    )


@layer(0.6, (2, 3))
def distance(x: Choices) -> str:
    return x.pick(
        lambda: f"torch.cdist({x}, {x.input(f'torch.randn({list(x.shape)})')}{x.maybe(p=1.0)})",
        lambda: f"F.pdist({x})",
    )()


@layer(1.5, (3, 4))
def attention(x: Choices) -> str:
    length = x.shape[-2]
    options = x.pick(
        lambda: "",
        lambda: ", is_causal=True",
        lambda: ", scale=0.3",
        lambda: f", {x.like((length, length))}",
        lambda: f", {x.store(f'torch.ones({length}, {length}, dtype=torch.bool).tril()', 'mask')}",
    )()
    return f"F.scaled_dot_product_attention({x}, {x.like()}, {x.like()}{options})"


@layer(3, SOME)
def layer_norm(x: Choices) -> str:
    shape, name = x.shape[-x.pick(1, 1, 1, 2, 3) :], x.pick("layer_norm", "layer_norm", "rms_norm")
    weight = f", weight={x.scale(*shape)}" if x.odds(0.75) else ""
    bias = f", bias={x.bias(*shape)}" if name == "layer_norm" and x.odds(0.65) else ""
    return f"F.{name}({x}, {list(shape)}{weight}{bias}{x.maybe(0.2, eps=0.1)})"


@layer(2.5, (2, 3, 4, 4, 5))
def group_norm(x: Choices) -> str:
    channels = x.shape[1]
    affine = f", weight={x.scale(channels)}" if x.odds(0.7) else ""
    affine += (f", bias={x.bias(channels)}" if x.odds(0.7 if affine else 0.15) else "") + x.maybe(
        0.2, eps=0.1
    )
    return x.pick(f"F.group_norm({x}, {x.pick(1, 2, channels)}{affine})", f"F.instance_norm({x}{affine})")


@layer(0.4, (3, 4))
def local_response_norm(x: Choices) -> str:
    return f"F.local_response_norm({x}, {x.pick(2, 3)}, alpha=0.5)"


@layer(1.2, SOME)
def prelu(x: Choices) -> str:
    return (
        f"F.prelu({x}, {x.store(f'torch.rand({x.pick(1, x.shape[1 % x.rank])})', 'slope', parameter=True)})"
    )


@layer(5, (3, 4, 4, 4, 5))
def pool(x: Choices) -> str:
    count, _ = _spatial(x)
    kind, kernel = x.pick("max", "max", "avg", "avg", "avg"), x.each(count, 2, 3, 3, 1, 4)
    options = x.maybe(0.8, stride=x.each(count, 1, 2, 2, 3)) + x.maybe(0.4, padding=x.each(count, 1, 1, 0))
    options += x.maybe(0.25, ceil_mode=True)
    if kind == "max":
        options += x.maybe(0.15, dilation=2)
    else:
        options += x.maybe(0.3, count_include_pad=False) + x.maybe(0.06, divisor_override=3)
    return f"F.{kind}_pool{count}d({x}, {kernel}{options})"


@layer(2.5, (3, 4, 4, 5))
def adaptive_pool(x: Choices) -> str:
    count, _ = _spatial(x)
    size = x.pick(1, x.each(count, 1, 2, 3, 4), tuple(max(each // 2, 1) for each in x.shape[-count:]))
    return x.pick(
        *(f"F.adaptive_{kind}_pool{count}d({x}, {size})" for kind in ("avg", "avg", "max")),
        f"F.lp_pool{count}d({x}.abs(), 2, 2)",
    )


@layer(0.4, (3, 4), steps=True)
def pool_with_indices(x: Choices) -> str:
    return f"F.max_pool{x.rank - 2}d({x}, 2, 2, return_indices=True)"


@layer(3.5, (3, 4, 4, 4, 5))
def resize(x: Choices) -> str:
    count = x.rank - 2
    smooth = {1: ["linear"], 2: ["bilinear", "bilinear", "bicubic"], 3: ["trilinear"]}[count]
    mode = x.pick("nearest", "nearest", "nearest-exact", "area", *smooth, *smooth)
    size = x.pick(f"scale_factor={x.pick(2, 2, 3, 0.5, 1.5)}", f"size={x.each(count, 1, 3, 4, 7, 8, 12)}")
    options = x.maybe(0.4, align_corners=True) + x.maybe(0.08, antialias=True) if mode in smooth else ""
    return f'F.interpolate({x}, {size}, mode="{mode}"{options})'


@layer(1.2, (4, 4, 4, 5))
def grid_sample(x: Choices) -> str:
    points = [x.shape[0], *(x.pick(2, 3, 5) for _ in x.shape[2:]), x.rank - 2]
    grid = x.either(f"torch.rand({points}) * 2.4 - 1.2", "grid")
    options = x.maybe(0.5, padding_mode=x.pick('"border"', '"reflection"')) + x.maybe(0.1, mode='"bicubic"')
    return f"F.grid_sample({x}, {grid}, align_corners={x.odds()}{options})"


@layer(3, SOME, NUMBER)
def pad(x: Choices) -> str:
    mode = x.pick("constant", "constant", "constant", "reflect", "reflect", "replicate", "circular")
    count = x.below(x.rank) + 1 if mode == "constant" else _spatial(x, 0.2)[0] if x.rank > 1 else 0
    x.need(count)
    amounts = [x.pick(0, 1, 1, 2, 3, *[-1] * x.odds(0.15)) for _ in range(2 * count)]
    return (
        f"F.pad({x}, {amounts}"
        + (x.maybe(0.4, value=x.number()) if mode == "constant" else f', mode="{mode}"')
        + ")"
    )


@layer(1.8, (3, 4, 4, 4, 5))
def rearrange(x: Choices) -> str:
    return x.pick(
        f"F.pixel_shuffle({x}, 2)",
        f"F.pixel_unshuffle({x}, 2)",
        f"F.channel_shuffle({x}, 2)",
        f"F.unfold({x}, {x.each(2, 2, 3, 1)}{x.maybe(stride=2, padding=1, dilation=2)})",
        f"F.fold(F.unfold({x}, 2, stride=2), {list(x.shape[-2:])}, 2, stride=2)",
        f"{x}.unflatten(1, (2, -1)).transpose(1, 2).flatten(1, 2)",
    )


@layer(2.5, range(2, 6), ANY)
def permute(x: Choices) -> str:
    return f"{x}.permute({[each - x.rank * x.odds(0.1) for each in x.shuffled(range(x.rank))]})"


@layer(2.5, SOME, ANY)
def reshape(x: Choices) -> str:
    rest, shape = math.prod(x.shape), []
    for _ in range(x.pick(1, 2, 3, 3, 3, 4, 5)):
        shape.append(size := x.pick(*(each for each in range(1, 34) if rest % each == 0)))
        rest //= size
    return f"{x}.reshape({[*x.shuffled(shape), -1]})"


@layer(1.5, range(5), ANY)
def unsqueeze(x: Choices) -> str:
    return f"{x}.unsqueeze({x.dim(more=1)})"


@layer(1.2, range(5), ANY)
def repeat(x: Choices) -> str:
    if 1 in x.shape and x.odds():
        return f"{x}.expand({[3 if size == 1 else x.pick(-1, size) for size in x.shape]})"
    return f"{x}.repeat({[x.pick(1, 1, 2, 3) for _ in range(x.rank + x.odds(0.3))]})"


@layer(3, SOME, ANY)
def sliced(x: Choices) -> str:
    parts = [
        x.pick(":", ":", ":", "1:", ":-1", "::2", "1::3", "-2:", "0", "-1", ":99", "1:-1") for _ in x.shape
    ]
    dim = x.dim()
    half = x.shape[dim] // 2
    return x.pick(
        *[f"{x}[{', '.join(parts)}]"] * 3,
        f"{x}.select({dim}, {x.pick(0, -1, half)})",
        f"{x}.narrow({dim}, {half}, {x.shape[dim] - half})",
        f"{x}.split([1, {half}, {x.shape[dim] - half - 1}], {dim}){x.pick('', '[1:]', '[::2]')}",
    )


@layer(3, SOME, ANY)
def join(x: Choices) -> str:
    if x.odds(0.3):
        return f"torch.stack([{x}, {x.like()}], {x.dim(more=1)})"
    dim, shape = x.dim(), list(x.shape)
    shape[dim] = x.pick(shape[dim], shape[dim], 1, 3)
    parts = x.shuffled([str(x), *(x.like(shape) for _ in range(x.pick(1, 1, 2)))])
    return f"torch.cat([{', '.join(parts)}], {dim})"


@layer(3.5, SOME, ANY)
def read(x: Choices) -> str:
    dim, count = x.dim(), x.pick(1, 2, 3, 5)
    size, before = x.shape[dim], ":, " * (dim % x.rank)
    shape = [
        count if axis == dim % x.rank else x.pick(each, each, max(each - 1, 1))
        for axis, each in enumerate(x.shape)
    ]
    return x.pick(
        lambda: f"{x}.index_select({dim}, {x.index(size, count, narrow=0.2)})",
        lambda: f"{x}.gather({dim}, {x.index(size, *shape)})",
        lambda: f"{x}[{before}{x.index(size, *x.pick([count], [2, count]), negative=0.25, narrow=0.15)}]",
        lambda: f"{x}[{x.index(x.shape[0], count)}, ..., {x.index(x.shape[-1], count)}]",
        lambda: f"F.embedding({x.index(x.shape[0], 2, count, narrow=0.3)}, {x})",
    )()


@layer(1, range(1, 4), INTEGER)
def embedding(x: Choices) -> str:
    return x.pick(
        lambda: f"F.embedding({x}.abs(), {x.weight(100, x.pick(4, 8, 33), fan_in=1)})",
        lambda: f"F.one_hot({x}.abs().long(), 10)",
    )()


@layer(4, SOME, NUMBER)
def write(x: Choices) -> str:
    dim = x.dim()
    size, count = x.shape[dim], x.below(x.shape[dim]) + 1
    part, rest = list(x.shape), list(x.shape)
    part[dim] = count
    del rest[dim]

    def rows(shift: int = 0) -> str:
        return x.either(f"torch.randperm({size})[:{count}]" + f" - {shift}" * bool(shift), "index")

    def scatter(name: str, options: str = "", value: bool = False) -> str:
        index, shape = x.unique(dim, count)
        return f"{x}.{name}({dim}, {index}, {x.number() if value else x.like(shape)}{options})"

    return x.pick(
        lambda: scatter("scatter", value=x.odds(0.3)),
        lambda: scatter("scatter_add"),
        lambda: scatter(
            "scatter_reduce",
            ", " + x.pick('"sum"', '"prod"', '"amax"', '"mean"') + x.maybe(include_self=False),
        ),
        lambda: f"{x}.index_copy({dim}, {rows()}, {x.like(part)})",
        lambda: f"{x}.index_add({dim}, {rows()}, {x.like(part)})",
        lambda: f"{x}.index_fill({dim}, {rows()}, {x.number()})",
        lambda: (
            f"torch.ops.aten.index_put({x}, [{'None, ' * (dim % x.rank)}{rows(size * x.odds(0.2))}], "
            f"{x.like(part)}{', True' * x.odds(0.25)})"
        ),
        lambda: f"{x}.slice_scatter({x.like(part)}, {dim}, {x.pick(size - count, -count)})",
        lambda: f"{x}.select_scatter({x.like(rest)}, {dim}, {x.pick(0, -1, count - 1)})",
    )()


@layer(1.2, SOME)
def state(x: Choices) -> str:
    """A running sum, or a cache to which each call writes its part."""
    dim, shape = x.dim() % x.rank, list(x.shape)
    if x.odds():
        return f"{x.store(f'torch.randn({shape})', 'state')}.add_({x}) * 2"
    shape[dim] += 3
    cache, rows = x.store(f"torch.randn({shape})", "cache"), x.input(f"torch.arange({x.shape[dim]}) + 1")
    return f"{cache}.index_copy_({dim}, {rows}, {x}) * 2"


@layer(0.6, (2, 3))
def recurrent(x: Choices) -> str:
    kind, hidden = x.pick("lstm", "gru", "rnn_tanh"), x.pick(3, 4, 8)
    rows = hidden * {"lstm": 4, "gru": 3, "rnn_tanh": 1}[kind]
    weights = [x.weight(rows, x.shape[-1]), x.weight(rows, hidden), x.bias(rows), x.bias(rows)]
    first = x.like([1, x.shape[0], hidden][3 - x.rank :])
    first = f"({first}, {first})" if kind == "lstm" else first
    if x.rank == 2:
        return f"torch.{kind}_cell({x}, {first}, {', '.join(weights)})"
    x.need(x.shape[1] <= 3)
    return f"torch.{kind}({x}, {first}, [{', '.join(weights)}], True, 1, 0.0, False, False, True)[0]"


@layer(0.3, (1, 2))
def stft(x: Choices) -> str:
    options = f"hop_length=2, window={x.store('torch.hann_window(4)', 'window')}, center={x.odds()}"
    return f"torch.view_as_real(torch.stft({x}, 4, {options}, return_complex=True))"


# What follows a layer in real models, and what frameworks fuse with it or lay out anew round it.
_ACTIVATIONS = ["F.relu({x})", "F.relu6({x})", "F.hardswish({x})", "F.silu({x})", "F.gelu({x})", "prelu"]
FOLLOWERS = {
    "conv": [
        "batch_norm",
        "batch_norm",
        "{x} + {operand}",
        "pool",
        "reshape",
        "permute",
        "unsqueeze",
        "join",
        *_ACTIVATIONS,
    ],
    "conv_transpose": ["batch_norm", "sliced", "join", *_ACTIVATIONS[:2]],
    "batch_norm": ["{x} + {operand}", "conv", *_ACTIVATIONS],
    "linear": ["batch_norm", "layer_norm", "reshape", "{x}.chunk(2, {dim})", "attention", *_ACTIVATIONS],
    "matmul": ["{x} + {operand}", "{x} * {operand}", "F.softmax({x}, {dim})"],
    "pad": ["conv", "pool"],
    "permute": ["reshape", "permute", "layer_norm", "linear", "conv", "matmul"],
    "reshape": ["permute", "reshape", "linear", "conv"],
    "resize": ["conv", "join"],
    "pool": ["conv", "{x}.flatten(1)"],
}
