"""The layers that move values about: padding, reshaping, slicing, joining, and reading or writing by index.

Each function returns the source of one expression on `draft.x`. Where it picks among lambdas, only the one
that is picked draws its arguments and adds its tensors.
"""

import math

from suite.fuzz.draft import LayerDraft, require
from suite.fuzz.layers.kind import ANY_DTYPE, INTEGER, NOT_SCALAR, NUMBER, layer
from suite.fuzz.layers.networks import spatial_axes

_SUBSCRIPTS = (":", ":", ":", "1:", ":-1", "::2", "1::3", "-2:", "0", "-1", ":99", "1:-1")
_PAD_AMOUNTS = (0, 1, 1, 2, 3)


@layer(weight=3, ranks=NOT_SCALAR, dtypes=NUMBER)
def pad(draft: LayerDraft) -> str:
    mode = draft.pick("constant", "constant", "constant", "reflect", "reflect", "replicate", "circular")
    if mode == "constant":
        amounts = _pad_amounts(draft, axes=draft.below(draft.x.rank) + 1)
        return f"F.pad({draft.x}, {amounts}{draft.some_keywords(0.4, value=draft.number())})"
    require(draft.x.rank > 1)
    amounts = _pad_amounts(draft, axes=spatial_axes(draft, unbatched_chance=0.2))
    return f'F.pad({draft.x}, {amounts}, mode="{mode}")'


def _pad_amounts(draft: LayerDraft, axes: int) -> list[int]:
    """Pick an amount for both ends of each axis. A few are negative, and crop."""
    amounts = []
    for _ in range(2 * axes):
        options = (*_PAD_AMOUNTS, -1) if draft.chance(0.15) else _PAD_AMOUNTS
        amounts.append(draft.pick(*options))
    return amounts


@layer(weight=1.8, ranks=(3, 4, 4, 4, 5))
def rearrange(draft: LayerDraft) -> str:
    x = draft.x
    kernel = draft.per_axis(2, 2, 3, 1)
    unfold_options = draft.some_keywords(stride=2, padding=1, dilation=2)
    return draft.pick(
        f"F.pixel_shuffle({x}, 2)",
        f"F.pixel_unshuffle({x}, 2)",
        f"F.channel_shuffle({x}, 2)",
        f"F.unfold({x}, {kernel}{unfold_options})",
        f"F.fold(F.unfold({x}, 2, stride=2), {list(x.shape[-2:])}, 2, stride=2)",
        f"{x}.unflatten(1, (2, -1)).transpose(1, 2).flatten(1, 2)",
    )


@layer(weight=2.5, ranks=range(2, 6), dtypes=ANY_DTYPE)
def permute(draft: LayerDraft) -> str:
    rank = draft.x.rank
    dims = [dim - rank if draft.chance(0.1) else dim for dim in draft.shuffled(range(rank))]
    return f"{draft.x}.permute({dims})"


@layer(weight=2.5, ranks=NOT_SCALAR, dtypes=ANY_DTYPE)
def reshape(draft: LayerDraft) -> str:
    """Write a reshape to a few factors of the input's size, with what is left over in the last axis."""
    left_over = math.prod(draft.x.shape)
    factors = []
    for _ in range(draft.pick(1, 2, 3, 3, 3, 4, 5)):
        factor = draft.pick(*(size for size in range(1, 34) if left_over % size == 0))
        factors.append(factor)
        left_over //= factor
    return f"{draft.x}.reshape({[*draft.shuffled(factors), -1]})"


@layer(weight=1.5, ranks=range(5), dtypes=ANY_DTYPE)
def unsqueeze(draft: LayerDraft) -> str:
    return f"{draft.x}.unsqueeze({draft.dim(new_dims=1)})"


@layer(weight=1.2, ranks=range(5), dtypes=ANY_DTYPE)
def repeat(draft: LayerDraft) -> str:
    x = draft.x
    if 1 in x.shape and draft.chance():
        return f"{x}.expand({[3 if size == 1 else draft.pick(-1, size) for size in x.shape]})"
    result_rank = x.rank + 1 if draft.chance(0.3) else x.rank
    return f"{x}.repeat({[draft.pick(1, 1, 2, 3) for _ in range(result_rank)]})"


@layer(weight=3, ranks=NOT_SCALAR, dtypes=ANY_DTYPE)
def sliced(draft: LayerDraft) -> str:
    x = draft.x
    subscripted = f"{x}[{', '.join(draft.pick(*_SUBSCRIPTS) for _ in x.shape)}]"
    dim = draft.dim()
    half = x.shape[dim] // 2
    other_half = x.shape[dim] - half
    return draft.pick(
        subscripted,
        subscripted,
        subscripted,
        f"{x}.select({dim}, {draft.pick(0, -1, half)})",
        f"{x}.narrow({dim}, {half}, {other_half})",
        f"{x}.split([1, {half}, {other_half - 1}], {dim}){draft.pick('', '[1:]', '[::2]')}",
    )


@layer(weight=3, ranks=NOT_SCALAR, dtypes=ANY_DTYPE)
def join(draft: LayerDraft) -> str:
    if draft.chance(0.3):
        return f"torch.stack([{draft.x}, {draft.like()}], {draft.dim(new_dims=1)})"
    dim = draft.dim()
    shape = list(draft.x.shape)
    shape[dim] = draft.pick(shape[dim], shape[dim], 1, 3)
    others = [draft.like(shape) for _ in range(draft.pick(1, 1, 2))]
    pieces = draft.shuffled([draft.x.name, *others])
    return f"torch.cat([{', '.join(pieces)}], {dim})"


@layer(weight=3.5, ranks=NOT_SCALAR, dtypes=ANY_DTYPE)
def read(draft: LayerDraft) -> str:
    """Write a read of a few positions along one dimension, by a tensor of indices."""
    x = draft.x
    dim = draft.dim()
    count = draft.pick(1, 2, 3, 5)
    size = x.shape[dim]
    # The index of a gather may be smaller than its input along the other dimensions.
    gather_shape = [
        count if axis == dim % x.rank else draft.pick(length, length, max(length - 1, 1))
        for axis, length in enumerate(x.shape)
    ]

    def subscript() -> str:
        shape = draft.pick([count], [2, count])
        index = draft.index(size, *shape, negative_chance=0.25, int32_chance=0.15)
        whole_axes = ":, " * (dim % x.rank)
        return f"{x}[{whole_axes}{index}]"

    write_read = draft.pick(
        lambda: f"{x}.index_select({dim}, {draft.index(size, count, int32_chance=0.2)})",
        lambda: f"{x}.gather({dim}, {draft.index(size, *gather_shape)})",
        subscript,
        lambda: f"{x}[{draft.index(x.shape[0], count)}, ..., {draft.index(x.shape[-1], count)}]",
        lambda: f"F.embedding({draft.index(x.shape[0], 2, count, int32_chance=0.3)}, {x})",
    )
    return write_read()


@layer(weight=1, ranks=range(1, 4), dtypes=INTEGER)
def embedding(draft: LayerDraft) -> str:
    if draft.pick("embedding", "one_hot") == "one_hot":
        return f"F.one_hot({draft.x}.abs().long(), 10)"
    table = draft.weight(100, draft.pick(4, 8, 33), fan_in=1)
    return f"F.embedding({draft.x}.abs(), {table})"


@layer(weight=4, ranks=NOT_SCALAR, dtypes=NUMBER)
def write(draft: LayerDraft) -> str:
    """Write an op that changes a few positions along one dimension. No position is written twice."""
    x = draft.x
    dim = draft.dim()
    size = x.shape[dim]
    count = draft.below(size) + 1
    written_shape = list(x.shape)
    written_shape[dim] = count
    slice_shape = list(x.shape)
    del slice_shape[dim]

    def new_values() -> str:
        return draft.like(written_shape)

    def positions(*, is_negative: bool = False) -> str:
        expression = f"torch.randperm({size})[:{count}]"
        return draft.input_or_buffer(f"{expression} - {size}" if is_negative else expression, "index")

    def scatter() -> str:
        is_scalar = draft.chance(0.3)
        index = draft.distinct_index(dim, count)
        return f"{x}.scatter({dim}, {index}, {draft.number() if is_scalar else new_values()})"

    def scatter_reduce() -> str:
        reduction = draft.pick("sum", "prod", "amax", "mean")
        options = draft.some_keywords(include_self=False)
        index = draft.distinct_index(dim, count)
        return f'{x}.scatter_reduce({dim}, {index}, {new_values()}, "{reduction}"{options})'

    def index_put() -> str:
        whole_axes = "None, " * (dim % x.rank)
        index = positions(is_negative=draft.chance(0.2))
        values = new_values()
        accumulate = ", True" if draft.chance(0.25) else ""
        return f"torch.ops.aten.index_put({x}, [{whole_axes}{index}], {values}{accumulate})"

    write_op = draft.pick(
        scatter,
        lambda: f"{x}.scatter_add({dim}, {draft.distinct_index(dim, count)}, {new_values()})",
        scatter_reduce,
        lambda: f"{x}.index_copy({dim}, {positions()}, {new_values()})",
        lambda: f"{x}.index_add({dim}, {positions()}, {new_values()})",
        lambda: f"{x}.index_fill({dim}, {positions()}, {draft.number()})",
        index_put,
        lambda: f"{x}.slice_scatter({new_values()}, {dim}, {draft.pick(size - count, -count)})",
        lambda: f"{x}.select_scatter({draft.like(slice_shape)}, {dim}, {draft.pick(0, -1, count - 1)})",
    )
    return write_op()
