"""Reading and writing by index. No write has two sources, unless it accumulates."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from suite import case
from suite.ops._kit import Built, Fn, Op, mask

READS: dict[str, Op] = {
    "first": lambda x, index: x[index],
    "last": lambda x, index: x[..., index],
    "negative": lambda x, index: x[:, index - 4],
    "matrix": lambda x, index: x[:, index.view(2, 2)],
    "two_adjacent": lambda x, index: x[:, index, index.flip(0)],
    "two_apart": lambda x, index: x[index, :, index],
    "select": lambda x, index: x.index_select(1, index),
    "select_last": lambda x, index: x.index_select(-1, index),
}


@case(grid={"op": READS})
def index(op: Op) -> Built:
    return Fn(op, index=torch.tensor([3, 0, 1, 3])), (torch.randn(4, 5, 6),)


@case(dtypes=["int32", "int64"])
def index_runtime_negative(dtype: torch.dtype) -> Built:
    return Fn(lambda x, index: x[index]), (torch.randn(6, 8), torch.tensor([-1, 2, -6, 4], dtype=dtype))


@case(grid={"dim": [0, -1]})
def gather(dim: int) -> Built:
    return Fn(lambda x, index: x.gather(dim, index)), (torch.randn(5, 5), torch.randint(5, (5, 5)))


@case
def gather_smaller_index() -> Built:
    return Fn(lambda x, index: x.gather(1, index)), (torch.randn(4, 5, 6), torch.randint(5, (2, 3, 4)))


@case(dtypes=["int32", "int64"], tags=["smoke"])
def embedding(dtype: torch.dtype) -> Built:
    return nn.Embedding(20, 8), (torch.randint(20, (2, 6), dtype=dtype),)


@case(dtypes=["int64"])
def embedding_padding_idx() -> Built:
    return nn.Embedding(10, 8, padding_idx=-1), (torch.tensor([9, 0, 3, 9, 5]),)


@case(dtypes=["int64"])
def embedding_large_ids() -> Built:
    # fp16 cannot hold an odd id above 2048.
    return nn.Embedding(4100, 2), (torch.arange(4099, 2049, -130),)


@case(dtypes=["int64"])
def embedding_bag() -> Built:
    return nn.EmbeddingBag(20, 8), (torch.randint(20, (4, 3)),)


@case(dtypes=["int64"])
def one_hot() -> Built:
    return Fn(lambda x: F.one_hot(x, 5)), (torch.randint(5, (2, 6)),)


WRITES: dict[str, Op] = {
    "put": lambda x, new, index: x.index_put((index,), new),
    "put_accumulate": lambda x, new, index: x.index_put((index // 4,), new, accumulate=True),
    "put_broadcast": lambda x, new, index: x.index_put((index,), new[0]),
    "put_points": lambda x, new, index: x.index_put((index, index.flip(0)), new[:, 0]),
    "copy_columns": lambda x, new, index: x.index_copy(1, index, new.T),
    "add_alpha": lambda x, new, index: x.index_add(0, index, new, alpha=2),
    "fill": lambda x, new, index: x.index_fill(-1, index, 2.5),
}


@case(grid={"op": WRITES})
def write_index(op: Op) -> Built:
    return Fn(op, index=torch.tensor([4, 0, 2])), (torch.randn(6, 6), torch.randn(3, 6))


@case
def write_by_mask() -> Built:
    def forward(x: Tensor, where: Tensor) -> Tensor:
        y = x * 2
        y[where] = -1.0
        return y

    return Fn(forward), (torch.randn(4, 8), mask(4, 8))


SCATTERS: dict[str, Op] = {
    "src": lambda x, index, new: x.scatter(1, index, new),
    "value": lambda x, index, new: x.scatter(-1, index, 2.5),
    "larger_src": lambda x, index, new: x.scatter(1, index[:2, :2], new),
    "add_repeated": lambda x, index, new: x.scatter_add(1, index // 2, new),
    "prod": lambda x, index, new: x.scatter_reduce(1, index, new, "prod"),
    "amax": lambda x, index, new: x.scatter_reduce(1, index // 2, new, "amax"),
    "sum_without_self": lambda x, index, new: x.scatter_reduce(1, index // 2, new, "sum", include_self=False),
}


@case(grid={"op": SCATTERS})
def scatter(op: Op) -> Built:
    return Fn(op), (torch.randn(4, 6), torch.rand(4, 6).argsort()[:, :3].contiguous(), torch.randn(4, 3))


INSERTS: dict[str, Op] = {
    "slice_defaults": lambda x, new: x.slice_scatter(new, end=3),
    "slice_step": lambda x, new: x.slice_scatter(new.T, dim=1, start=1, step=2),
    "slice_negative": lambda x, new: x.slice_scatter(new.T, dim=-1, start=-4, end=-1),
    "select": lambda x, new: x.select_scatter(new[0], 0, 2),
    "select_last": lambda x, new: x.select_scatter(new[0], -1, -1),
    "diagonal": lambda x, new: x.diagonal_scatter(new[0]),
}


@case(grid={"op": INSERTS})
def insert(op: Op) -> Built:
    return Fn(op), (torch.randn(6, 6), torch.randn(3, 6))
