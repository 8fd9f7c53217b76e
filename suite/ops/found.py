"""The reduced models of findings. `lowercheck adopt` adds them."""

from typing import Any

import torch
import torch.nn.functional as F

from suite import case


@case(tags=["found"])
def found_group_norm_a47a02() -> Any:
    # [QNN] torch.group_norm(x, 4, weight=weight, bias=bias) gives wrong values on HTP.
    class Model(torch.nn.Module):
        def __init__(self) -> None:
            super().__init__()
            self.weight = torch.nn.Parameter(torch.tensor([0.806, 0.821, 1.0, 0.779]))
            self.bias = torch.nn.Parameter(torch.tensor([0.938, -0.04, -0.167, 0.407]))

        def forward(self, x: Any) -> Any:
            return torch.group_norm(x, 4, weight=self.weight, bias=self.bias)

    model = Model().eval()
    x = torch.tensor(
        [
            1.36,
            1.59,
            1.92,
            1.29,
            1.69,
            1.54,
            1.14,
            1.6,
            1.05,
            1.31,
            1.23,
            1.22,
        ]
    ).reshape(3, 4)
    inputs = (x,)
    return model, inputs


@case(tags=["found"])
def found_max_pool_c75750() -> Any:
    # [QNN] F.max_pool1d(x, [4], dilation=[2]) gives wrong values on HTP in 8a8w.
    class Model(torch.nn.Module):
        def forward(self, x: Any) -> Any:
            return F.max_pool1d(x, [4], dilation=[2])

    torch.manual_seed(0)
    model = Model().eval()
    x = torch.randn(1, 6, 8)
    inputs = (x,)
    return model, inputs


@case(tags=["found"])
def found_sort_975a4c() -> Any:
    # [QNN] torch.sort(x) with input shape [1] gives wrong values on HTP in 8a8w.
    class Model(torch.nn.Module):
        def forward(self, x: Any) -> Any:
            out, sort_out = torch.sort(x)
            return out, sort_out

    model = Model().eval()
    x = torch.tensor([1.75])
    inputs = (x,)
    return model, inputs


@case(tags=["found"])
def found_index_put_082ef5() -> Any:
    # [QNN EP] aten.index_put(x, [None, None, indices], values) with a negative index gives wrong
    # values on HTP in fp16.
    class Model(torch.nn.Module):
        def __init__(self) -> None:
            super().__init__()
            self.register_buffer(
                "values",
                torch.tensor(
                    [
                        -0.199,
                        0.581,
                        0.877,
                        1.83,
                        -0.499,
                        -0.236,
                        1.25,
                        -0.794,
                        1.03,
                        0.566,
                        0.812,
                        0.102,
                        0.837,
                        0.648,
                        0.991,
                        0.345,
                        1.21,
                        1.43,
                        0.439,
                        0.641,
                        1.8,
                        0.512,
                        1.55,
                        0.488,
                        -2.85,
                        0.959,
                        0.295,
                        -1.17,
                        -0.694,
                        -1.91,
                    ]
                ).reshape(1, 6, 1, 5),
            )

        def forward(self, x: Any, indices: Any) -> Any:
            return torch.ops.aten.index_put(x, [None, None, indices], self.values)

    model = Model().eval()
    x = torch.tensor(
        [
            0.1559,
            -0.7463,
            -1.308,
            0.8092,
            -1.067,
            0.8482,
            -0.3376,
            -1.487,
            0.04979,
            -2.417,
            -0.1229,
            1.271,
            -0.9277,
            -0.2697,
            -0.7837,
            1.113,
            0.406,
            -1.361,
            0.1292,
            -0.08221,
            0.7955,
            1.209,
            -0.7122,
            0.8929,
            -0.01063,
            -0.5767,
            0.5275,
            0.7281,
            -1.489,
            0.5006,
        ]
    ).reshape(1, 6, 1, 5)
    indices = torch.tensor([-1])
    inputs = (x, indices)
    return model, inputs


@case(tags=["found"])
def found_index_copy_8043ad() -> Any:
    # [QNN] torch.index_copy(x, 3, index, source) with int32 input fails to lower in fp16: Oops: Could
    # not prepare op with id 0x40390000001e (QNN error 1002).
    class Model(torch.nn.Module):
        def __init__(self) -> None:
            super().__init__()
            self.register_buffer("index", torch.tensor([3, 1, 5, 4, 2, 0]))

        def forward(self, x: Any, source: Any) -> Any:
            return torch.index_copy(x, 3, self.index, source)

    model = Model().eval()
    x = torch.tensor(
        [
            5,
            8,
            -3,
            0,
            -7,
            3,
            -6,
            -7,
            -6,
            -9,
            2,
            -5,
            -6,
            0,
            -3,
            -2,
            7,
            -8,
            1,
            1,
            -7,
            -4,
            9,
            5,
        ],
        dtype=torch.int32,
    ).reshape(1, 2, 2, 6)
    source = torch.tensor(
        [
            9,
            -7,
            -2,
            3,
            2,
            -8,
            2,
            -5,
            -1,
            4,
            8,
            -9,
            7,
            -3,
            3,
            8,
            -6,
            6,
            -1,
            -5,
            9,
            1,
            -3,
            8,
        ],
        dtype=torch.int32,
    ).reshape(1, 2, 2, 6)
    inputs = (x, source)
    return model, inputs


@case(tags=["found"])
def found_conv_c335b4() -> Any:
    # [QNN] F.conv2d(x, weight, padding=[1, 1]) fails to lower in 8a8w: KeyError: 'scale'.
    class Model(torch.nn.Module):
        def forward(self, x: Any, weight: Any) -> Any:
            return F.conv2d(x, weight, padding=[1, 1])

    model = Model().eval()
    x = torch.tensor([[[[0.316], [1.71], [1.71]], [[0.594], [0.594], [0.732]]]])
    weight = torch.tensor(
        [
            -0.0438,
            0.006,
            -0.212,
            0.056,
            0.178,
            -0.139,
            -0.0647,
            -0.0357,
            0.0912,
            -0.0371,
            -0.0726,
            0.0126,
        ]
    ).reshape(2, 2, 1, 3)
    inputs = (x, weight)
    return model, inputs


@case(tags=["found"])
def found_relu_20743b() -> Any:
    # [QNN EP] F.relu(x) with int64 input fails to lower in fp16: NotImplemented: Could not find an
    # implementation for Relu(14) node with name 'node_relu'.
    class Model(torch.nn.Module):
        def forward(self, x: Any) -> Any:
            return F.relu(x)

    model = Model().eval()
    x = torch.tensor(
        [
            0,
            6,
            3,
            0,
            0,
            -8,
            0,
            -6,
            4,
            0,
            0,
            8,
            0,
            4,
            8,
            0,
            0,
            -6,
            0,
            -6,
            -5,
            0,
            0,
            -9,
            0,
            -6,
            0,
            0,
            0,
            6,
            0,
            -5,
            -6,
            0,
            0,
            -3,
            0,
            -4,
            -8,
            0,
            0,
            4,
            0,
            2,
            -3,
            0,
            0,
            2,
        ]
    ).reshape(1, 8, 2, 3)
    inputs = (x,)
    return model, inputs


@case(tags=["found"])
def found_index_copy_1bb446() -> Any:
    # [QNN] torch.index_copy(x, 3, index, source) with int32 input fails to quantize in 8a8w:
    # AssertionError: Expecting input to have dtype torch.float32, but got dtype: torch.int32.
    class Model(torch.nn.Module):
        def __init__(self) -> None:
            super().__init__()
            self.register_buffer("index", torch.tensor([3, 1, 5, 4, 2, 0]))

        def forward(self, x: Any, source: Any) -> Any:
            return torch.index_copy(x, 3, self.index, source)

    model = Model().eval()
    x = torch.tensor(
        [
            5,
            8,
            -3,
            0,
            -7,
            3,
            -6,
            -7,
            -6,
            -9,
            2,
            -5,
            -6,
            0,
            -3,
            -2,
            7,
            -8,
            1,
            1,
            -7,
            -4,
            9,
            5,
        ],
        dtype=torch.int32,
    ).reshape(1, 2, 2, 6)
    source = torch.tensor(
        [
            9,
            -7,
            -2,
            3,
            2,
            -8,
            2,
            -5,
            -1,
            4,
            8,
            -9,
            7,
            -3,
            3,
            8,
            -6,
            6,
            -1,
            -5,
            9,
            1,
            -3,
            8,
        ],
        dtype=torch.int32,
    ).reshape(1, 2, 2, 6)
    inputs = (x, source)
    return model, inputs
