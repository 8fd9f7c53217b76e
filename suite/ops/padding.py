"""Every pad mode in one, two and three dimensions, with different amounts on each side."""

import torch
import torch.nn.functional as F

from suite import case
from suite.ops._kit import Built, Fn, Op, values

AMOUNTS = {"1d": (2, 1), "2d": (1, 2, 3, 0), "3d": (1, 2, 0, 1, 2, 0)}


@case(grid={"mode": ["constant", "reflect", "replicate", "circular"], "amounts": AMOUNTS})
def pad(mode: str, amounts: tuple[int, ...]) -> Built:
    return Fn(lambda x: F.pad(x, amounts, mode)), (torch.randn(1, 2, *(5, 4, 6)[: len(amounts) // 2]),)


UNUSUAL: dict[str, Op] = {
    "value_out_of_range": lambda x: F.pad(x, (1, 1), value=-9.0),
    "batch_and_channels": lambda x: F.pad(x, (0, 0, 0, 0, 1, 2, 1, 0), value=0.5),
    "reflect_widest": lambda x: F.pad(x, (4, 4, 3, 3), "reflect"),
    "reflect_cropping": lambda x: F.pad(x, (-1, 2, 1, -1), "reflect"),
    "reflect_unbatched": lambda x: F.pad(x[0], (1, 2, 2, 1), "reflect"),
}


@case(grid={"op": UNUSUAL})
def padding(op: Op) -> Built:
    return Fn(op), (torch.randn(1, 3, 4, 5),)


@case(dtypes=["int32", "bool"])
def pad_with_ones(dtype: torch.dtype) -> Built:
    return Fn(lambda x: F.pad(x, (1, 2), value=1)), (values(dtype, 4, 8),)
