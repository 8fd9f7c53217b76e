"""The layers that are one short expression, each of which is written as a template.

In a template, `{x}` is the layer's input, and `_FIELDS` says what every other field is filled with.
"""

import re
from collections.abc import Callable, Sequence
from functools import partial
from string import Formatter

from suite.fuzz.draft import LayerDraft
from suite.fuzz.layers.kind import ANY_DTYPE, ANY_RANK, BOOL, FLOAT, INTEGER, NOT_SCALAR, NUMBER, LayerKind

# A field has one value throughout a template, so a template that needs another uses `dim2` or `like2`.
_FIELDS: dict[str, Callable[[LayerDraft], object]] = {
    "x": lambda draft: draft.x,
    "dim": LayerDraft.dim,
    "dim2": LayerDraft.dim,
    "dims": LayerDraft.dims,
    "keep": lambda draft: draft.some_keywords(0.5, keepdim=True),
    "broadcast": LayerDraft.broadcast_shape,
    "number": LayerDraft.number,
    "operand": LayerDraft.operand,
    "divisor": LayerDraft.divisor,
    "mask": LayerDraft.mask,
    "like": LayerDraft.like,
    "like2": LayerDraft.like,
}


def _fill(template: str, draft: LayerDraft) -> str:
    """Draw a value for each field, in the order in which the template first names them."""
    fields = dict.fromkeys(name for _, name, _, _ in Formatter().parse(template) if name)
    return template.format_map({name: _FIELDS[name](draft) for name in fields})


def _layers(
    templates: str,
    *,
    weight: float,
    ranks: Sequence[int] = ANY_RANK,
    dtypes: Sequence[str] = FLOAT,
    has_steps: bool = False,
) -> list[LayerKind]:
    """Make a layer of each template, which is also its name. A semicolon or a new line ends a template."""
    names = [template.strip() for template in re.split("[;\n]", templates)]
    return [LayerKind(name, partial(_fill, name), weight, ranks, dtypes, has_steps) for name in names if name]


_COMMON_ACTIVATIONS = _layers(
    "F.relu({x}); F.gelu({x}); F.silu({x}); torch.sigmoid({x}); F.hardswish({x}); torch.tanh({x}); "
    "F.relu6({x})",
    weight=0.6,
)
_FLOAT_FUNCTIONS = _layers(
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
    weight=0.25,
)
_COMMON_ARITHMETIC = _layers("{x} + {operand}; {x} * {operand}; {x} - {operand}", weight=2, dtypes=NUMBER)
_OTHER_ARITHMETIC = _layers(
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
    weight=0.45,
    dtypes=NUMBER,
)
_STEP_FUNCTIONS = _layers(
    """
    {x}.floor(); {x}.ceil(); {x}.round(); {x}.trunc(); {x}.sign(); {x} // {divisor}; {x} % {divisor}
    torch.fmod({x}, {divisor}); torch.div({x}, {divisor}, rounding_mode="trunc"); {x}.frac()
    torch.div({x}, {divisor}, rounding_mode="floor"); F.threshold({x}, 0.5, -1.0); F.hardshrink({x})
    {x} > {operand}; {x} <= {operand}; {x} >= 0.5; {x} < 0; {x}.int(); {x}.long(); {x}.int().float()
    torch.where({x} > 0, {x}, {operand}); torch.copysign({like}, {x}); {x} * ({x} > 0); {x}.round(decimals=1)
    """,
    weight=0.4,
    dtypes=NUMBER,
    has_steps=True,
)
# These take only floats, because equal integers would tie.
_ORDERINGS = _layers(
    """
    {x}.argmax({dim}{keep}); {x}.argmin({dim}{keep}); {x}.argmax(); {x}.max({dim}{keep}); {x}.min({dim}{keep})
    {x}.sort({dim}); {x}.argsort({dim}, descending=True); {x}.topk(2, {dim})
    {x}.topk(1, {dim}, largest=False); {x}.gather(-1, {x}.argmax(-1, keepdim=True)); {x}.cummax({dim})[0]
    {x}.kthvalue(2, {dim})[0]
    """,
    weight=0.5,
    has_steps=True,
)
_LOGIC = _layers(
    """
    {x} == {operand}; {x} != {operand}; {x} & {like}; {x} | {like}; {x} ^ {like}; ~{x}; {x}.float()
    {x}.bool(); torch.logical_and({x}, {like}); torch.logical_or({x}, {like}); torch.logical_xor({x}, {like})
    {x}.int(); torch.logical_not({x}); {x}.any({dim}{keep}); {x}.all({dim}{keep}); {x}.sum({dim}{keep})
    {x}.cumsum({dim}); {x} * 0.5; {x}.long(); torch.where({mask}, {x}, {like}); {x}.to(torch.uint8)
    {x}.float().mean({dim})
    """,
    weight=0.35,
    dtypes=(*INTEGER, *BOOL),
)
_COMMON_REDUCTIONS = _layers(
    "F.softmax({x}, {dim}); {x}.mean({dims}{keep}); {x}.sum({dims}{keep})", weight=1.5, ranks=NOT_SCALAR
)
_OTHER_REDUCTIONS = _layers(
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
    weight=0.4,
    ranks=NOT_SCALAR,
)
_COMMON_VIEWS = _layers(
    "{x}.transpose({dim}, {dim2}); {x}.flatten(1); {x}.chunk(2, {dim})",
    weight=1,
    ranks=NOT_SCALAR,
    dtypes=ANY_DTYPE,
)
_OTHER_VIEWS = _layers(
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
    weight=0.35,
    ranks=NOT_SCALAR,
    dtypes=ANY_DTYPE,
)

TEMPLATE_LAYERS = [
    *_COMMON_ACTIVATIONS,
    *_FLOAT_FUNCTIONS,
    *_COMMON_ARITHMETIC,
    *_OTHER_ARITHMETIC,
    *_STEP_FUNCTIONS,
    *_ORDERINGS,
    *_LOGIC,
    *_COMMON_REDUCTIONS,
    *_OTHER_REDUCTIONS,
    *_COMMON_VIEWS,
    *_OTHER_VIEWS,
]
