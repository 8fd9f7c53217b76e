"""Linear layers, matrix products, distances and transforms."""

import functools

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from suite import case
from suite.ops._kit import (
    FLOATS,
    Built,
    Fn,
    values,
    weight,
)

Shapes = tuple[tuple[int, ...], ...]


@case(grid={"shape": {"rank1": (16,), "rank3": (2, 3, 16), "rank4": (2, 3, 2, 16)}})
@case(grid={"shape": {"rank2": (4, 16)}}, dtypes=FLOATS, tags=["smoke"])
def linear(shape: tuple[int, ...]) -> Built:
    return nn.Linear(16, 12), (torch.randn(shape),)


@case
def linear_one_output_no_bias() -> Built:
    return nn.Linear(17, 1, bias=False), (torch.randn(12, 17),)


@case
def linear_weight_as_input() -> Built:
    return Fn(F.linear), (torch.randn(4, 8), torch.randn(6, 8), torch.randn(6))


@case
def linear_hadamard_weight() -> Built:
    # A quantizer may recognise this weight, and replace the layer with a dedicated transform.
    matrix = functools.reduce(torch.kron, [torch.tensor([[1.0, 1.0], [1.0, -1.0]])] * 4)
    return Fn(F.linear, matrix=nn.Parameter(matrix / 4)), (torch.randn(1, 4, 16),)


PRODUCTS = {
    "batched": ((2, 3, 4, 8), (2, 3, 8, 5)),
    "broadcast": ((2, 1, 4, 8), (3, 8, 5)),
    "matrix_by_batch": ((4, 8), (3, 8, 5)),
    "by_vector": ((3, 4, 8), (8,)),
    "vector_first": ((8,), (8, 12)),
}


@case(grid={"shapes": PRODUCTS})
@case(grid={"shapes": {"matrices": ((4, 8), (8, 6))}}, dtypes=[*FLOATS, "int32"])
def matmul(shapes: Shapes, dtype: torch.dtype) -> Built:
    return Fn(torch.matmul), tuple(values(dtype, *shape) for shape in shapes)


@case
def mm_constant_first() -> Built:
    return Fn(lambda x, matrix: torch.mm(matrix, x), matrix=weight(6, 8)), (torch.randn(8, 5),)


@case(tags=["smoke"])
def bmm() -> Built:
    return Fn(torch.bmm), (torch.randn(3, 4, 8), torch.randn(3, 8, 5))


@case(grid={"options": {"plain": {}, "scaled": {"alpha": 0.5, "beta": -2}, "beta0": {"beta": 0}}})
def addmm(options: dict[str, float]) -> Built:
    net = Fn(
        lambda x, bias, matrix: torch.addmm(bias, x, matrix, **options), bias=weight(6), matrix=weight(8, 6)
    )
    return net, (torch.randn(4, 8),)


@case
def baddbmm() -> Built:
    net = Fn(lambda bias, x, y: torch.baddbmm(bias, x, y, beta=2, alpha=0.5))
    return net, (torch.randn(1, 4, 5), torch.randn(3, 4, 8), torch.randn(3, 8, 5))


EINSUMS = {
    "scores": ("bqhd,bkhd->bhqk", ((1, 4, 2, 8), (1, 5, 2, 8))),
    "outer": ("i,j->ij", ((6,), (5,))),
    "diagonal": ("bii->bi", ((3, 5, 5),)),
}


@case(grid={"spec": EINSUMS})
def einsum(spec: tuple[str, Shapes]) -> Built:
    equation, shapes = spec
    return Fn(functools.partial(torch.einsum, equation)), tuple(torch.randn(shape) for shape in shapes)


@case(grid={"p": [1, 2]})
def cdist(p: int) -> Built:
    return Fn(lambda x, y: torch.cdist(x, y, p)), (torch.randn(2, 5, 3), torch.randn(2, 6, 3))


@case
def pdist() -> Built:
    return Fn(F.pdist), (torch.randn(6, 3),)


@case
def cosine_similarity() -> Built:
    return nn.CosineSimilarity(-1), (torch.randn(12, 6), torch.randn(12, 6))


@case(grid={"center": [False, True]})
def stft(*, center: bool) -> Built:
    def spectrum(signal: Tensor, window: Tensor) -> Tensor:
        return torch.view_as_real(
            torch.stft(signal, 16, 8, window=window, center=center, return_complex=True)
        )

    return Fn(spectrum, window=torch.hann_window(16)), (torch.randn(1, 64),)
