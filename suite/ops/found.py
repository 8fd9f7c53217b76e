"""The reduced models of findings. `lowercheck adopt` adds them."""

# These models call ATen ops as the exported graph did, with their flags by position.
# ruff: noqa: FBT003

from typing import Any

import torch
import torch.nn.functional as F

from suite import case


@case(tags=["found"])
def found_group_norm_a47a02() -> Any:
    # [QNN] torch.group_norm(x, 4, weight=weight, bias=bias) gives wrong values on HTP.
    class GroupNormA47a02(torch.nn.Module):
        def __init__(self) -> None:
            super().__init__()
            self.weight = torch.nn.Parameter(torch.tensor([0.806, 0.821, 1.0, 0.779]))
            self.bias = torch.nn.Parameter(torch.tensor([0.938, -0.04, -0.167, 0.407]))

        def forward(self, x: Any) -> Any:
            return torch.group_norm(x, 4, weight=self.weight, bias=self.bias)

    model = GroupNormA47a02().eval()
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
    class MaxPoolC75750(torch.nn.Module):
        def forward(self, x: Any) -> Any:
            return F.max_pool1d(x, [4], dilation=[2])

    torch.manual_seed(0)
    model = MaxPoolC75750().eval()
    x = torch.randn(1, 6, 8)
    inputs = (x,)
    return model, inputs


@case(tags=["found"])
def found_sort_975a4c() -> Any:
    # [QNN] torch.sort(x) with input shape [1] gives wrong values on HTP in 8a8w.
    class Sort975a4c(torch.nn.Module):
        def forward(self, x: Any) -> Any:
            out, sort_out = torch.sort(x)
            return out, sort_out

    model = Sort975a4c().eval()
    x = torch.tensor([1.75])
    inputs = (x,)
    return model, inputs


@case(tags=["found"])
def found_index_put_082ef5() -> Any:
    # [QNN EP] aten.index_put(x, [None, None, indices], values) with a negative index gives wrong
    # values on HTP in fp16.
    class IndexPut082ef5(torch.nn.Module):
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

    model = IndexPut082ef5().eval()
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
    class IndexCopy8043ad(torch.nn.Module):
        def __init__(self) -> None:
            super().__init__()
            self.register_buffer("index", torch.tensor([3, 1, 5, 4, 2, 0]))

        def forward(self, x: Any, source: Any) -> Any:
            return torch.index_copy(x, 3, self.index, source)

    model = IndexCopy8043ad().eval()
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
    class ConvC335b4(torch.nn.Module):
        def forward(self, x: Any, weight: Any) -> Any:
            return F.conv2d(x, weight, padding=[1, 1])

    model = ConvC335b4().eval()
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
    class Relu20743b(torch.nn.Module):
        def forward(self, x: Any) -> Any:
            return F.relu(x)

    model = Relu20743b().eval()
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
    class IndexCopy1bb446(torch.nn.Module):
        def __init__(self) -> None:
            super().__init__()
            self.register_buffer("index", torch.tensor([3, 1, 5, 4, 2, 0]))

        def forward(self, x: Any, source: Any) -> Any:
            return torch.index_copy(x, 3, self.index, source)

    model = IndexCopy1bb446().eval()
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
def found_stack_5941c2() -> Any:
    # [QNN EP] torch.stack([x, y], dim=1) with int64 input crashes at the lower stage, with SIGSEGV in
    # libQnnHtp.so.
    class Stack5941c2(torch.nn.Module):
        def forward(self, x: Any, y: Any) -> Any:
            return torch.stack([x, y], dim=1)

    model = Stack5941c2().eval()
    x = torch.tensor([
        2, -4, 1, 9, 2, -1, -7, -4, -4, -9, 3, -2, 1, 8, 9, -6, 8, 0, 7, 2, -1, 6, -4, 1,
    ]).reshape(3, 2, 2, 2)  # fmt: skip
    y = torch.tensor([
        -4, 7, 0, -2, -4, 6, 8, 3, -2, 6, 6, -1, 5, 5, -4, 7, 1, -7, -2, -5, -5, 8, 2, 0,
    ]).reshape(3, 2, 2, 2)  # fmt: skip
    inputs = (x, y)
    return model, inputs


@case(tags=["found"])
def found_index_fill_aadfe3() -> Any:
    # [QNN] torch.index_fill(x, 1, index, 2) with rank-5 input crashes at the lower stage, with
    # SIGSEGV in libQnnHtp.so.
    class IndexFillAadfe3(torch.nn.Module):
        def __init__(self) -> None:
            super().__init__()
            self.register_buffer("index", torch.tensor([29, 10, 25, 1, 28, 18, 26, 9, 5, 30, 22, 27, 8, 0]))

        def forward(self, x: Any) -> Any:
            return torch.index_fill(x, 1, self.index, 2)

    torch.manual_seed(0)
    model = IndexFillAadfe3().eval()
    x = torch.randn(1, 31, 1, 2, 1)
    inputs = (x,)
    return model, inputs


@case(tags=["found"])
def found_index_add_d19e22() -> Any:
    # [QNN] torch.index_add(x, 3, index, source) with int64 input crashes at the run stage, with
    # SIGSEGV in libQnnHtp.so.
    class IndexAddD19e22(torch.nn.Module):
        def __init__(self) -> None:
            super().__init__()
            self.register_buffer("index", torch.tensor([3, 1]))
            self.register_buffer("source", torch.tensor([
                -9, -9, -6, -8, 4, 1, 2, 0, -7, 2, -1, -7, -4, 1, 0, -5,
            ]).reshape(2, 2, 2, 2))  # fmt: skip

        def forward(self, x: Any) -> Any:
            return torch.index_add(x, 3, self.index, self.source)

    model = IndexAddD19e22().eval()
    x = torch.tensor([
        9, 4, 2, -6, 1, -9, -9, 7, -5, -6, -8, -7, 7, 4, 3, 9, 0, 6, 9, -1, 3, 3, 9, 6, 2,
        0, 7, -9, 0, 2, 1, 6,
    ]).reshape(2, 2, 2, 4)  # fmt: skip
    inputs = (x,)
    return model, inputs


@case(tags=["found"])
def found_unsqueeze_transpose_cab405() -> Any:
    # [QNN] unsqueeze + transpose corrupts the heap in fp16: the process then crashes or hangs.
    class UnsqueezeTransposeCab405(torch.nn.Module):
        def forward(self, x: Any, y: Any) -> Any:
            unsqueeze = torch.unsqueeze(x, 0)
            transpose = torch.transpose(y, 0, -1)
            transpose_out = torch.transpose(transpose, 0, -1)
            return unsqueeze, transpose_out

    model = UnsqueezeTransposeCab405().eval()
    x = torch.tensor([
        -1.6818348, -0.6861427, -0.6790881, -0.68608576, -5.88224, 1.6898859, -0.36834866,
        -0.27817166, 0.92827743, 0.040932797, 0.22789937, -0.01721415, 2.9259248,
        -4.2500906, 1.8784993, -3.566259, -0.756764, -0.09716649, -0.04458216, -0.2280418,
        -2.9540114, 0.12460768, 0.7619651, -1.133608, 0.13821487, 0.10582918, 0.13446708,
        0.05931986, -0.114041544, 0.2040668, -0.014852644, -0.56129766, -0.9209211,
        -0.68089044, -0.53071105, -0.79748505, -2.6108856, -1.1709383, 0.45808277,
        -2.375263, 1.5292448, 0.44129196, 0.32294333, 0.49800318, 6.8509603, -2.519015,
        -0.17506707, 0.1647079, -0.2065751, 0.2858247, 0.27490732, 0.21455733, -2.0954766,
        1.6980591, 0.01974374, 0.3257166, 0.8374594, 0.2371945, 0.3215068, 0.24853651,
        3.1206498, -3.8926024, 1.9718435, -2.3827515,
    ]).reshape(1, 8, 8)  # fmt: skip
    y = torch.tensor([
        0.0012702193, 0.022396134, 0.073988505, 0.010980666, 0.09886196, 0.004025154,
        0.090183936, 0.030145418,
    ]).reshape(1, 8)  # fmt: skip
    inputs = (x, y)
    return model, inputs


@case(tags=["found"])
def found_max_pool_bf6835() -> Any:
    # [QNN EP] F.max_pool2d(x, [4, 1], stride=[2, 2]) corrupts the heap in fp16: the process then
    # crashes or hangs.
    class MaxPoolBf6835(torch.nn.Module):
        def forward(self, x: Any) -> Any:
            return F.max_pool2d(x, [4, 1], stride=[2, 2])

    model = MaxPoolBf6835().eval()
    x = torch.tensor([
        0.55745876, -0.537283, -1.8711371, 0.17909157, 1.247436, 0.884751, -1.7817094,
        0.18197104, 0.7224529, -0.14049125, -0.099870086, 2.2331395, 1.6847963, -2.2193468,
        -0.0324291, -0.1906479, 0.6909783, 0.51138, 2.6493442, -0.68312484, 0.82757676,
        0.3165665, 0.009901583, -0.018382192, -1.8448508, 0.20486459, -0.559611,
        -0.18008947, 0.6869865, 1.6455164, 2.4158056, 0.7078545, 0.43452254, 1.1134962,
        -0.8156727, 0.73601055, 0.83317894, 1.5315139, -0.02834636, 0.7611008, 1.1441973,
        0.3368979, 2.5557034, 0.23583794, 1.0313164, 0.5971273, 1.0198922, 1.604676,
        1.3350306, 1.3024101, 0.91557837, 1.2133882, 1.4403291, 1.3317187, 0.3799113,
        -0.8245072, 0.32608104, -1.2437916, -0.44360095, 1.06835, 1.1649836, -0.49223405,
        0.052427888, -1.0137694, -0.59221274, 1.0350909, 1.0638292, -0.4980672, -0.4402178,
        -0.16344172, -1.2296026, 0.0329777,
    ]).reshape(1, 1, 12, 6)  # fmt: skip
    inputs = (x,)
    return model, inputs


@case(tags=["found"])
def found_conv_transpose_9f2cfb() -> Any:
    # [QNN EP] F.conv_transpose3d(x, weight, stride=[3, 3, 2]) with rank-5 input gives wrong values on
    # HTP in fp16.
    class ConvTranspose9f2cfb(torch.nn.Module):
        def __init__(self) -> None:
            super().__init__()
            self.weight = torch.nn.Parameter(torch.randn(2, 3, 2, 2, 2) * 0.1)

        def forward(self, x: Any) -> Any:
            return F.conv_transpose3d(x, self.weight, stride=[3, 3, 2])

    torch.manual_seed(0)
    model = ConvTranspose9f2cfb().eval()
    x = torch.tensor([
        -0.164, -0.81, -0.138, -2.0, 1.11, -0.0779, 0.181, -0.247, -0.244, 0.518, -1.52,
        0.86,
    ]).reshape(1, 2, 2, 1, 3)  # fmt: skip
    inputs = (x,)
    return model, inputs


@case(tags=["found"])
def found_logical_xor_b602ad() -> Any:
    # [QNN EP] torch.logical_xor(x, y) with int64 input gives wrong values on HTP in fp16.
    class LogicalXorB602ad(torch.nn.Module):
        def forward(self, x: Any, y: Any) -> Any:
            return torch.logical_xor(x, y)

    model = LogicalXorB602ad().eval()
    x = torch.tensor([
        7, 6, 6, -7, 6, 9, -8, 0, 8, -2, -5, 3, -5, -6, 2, 0, 6, 7, -3, 2, -2, -6, 9, -5, 0,
        8, 6, 7, 8, -2, 0, -3, -8, 1, 0, -1,
    ]).reshape(1, 3, 6, 2)  # fmt: skip
    y = torch.tensor([
        4, -1, 2, 4, -8, 5, 9, 9, -3, 8, 0, -6, -1, -8, 3, -2, 9, -1, 4, 8, 2, -4, 2, -2, 7,
        8, 5, -6, -9, 5, 3, 2, -6, -3, -3, 6,
    ]).reshape(1, 3, 6, 2)  # fmt: skip
    inputs = (x, y)
    return model, inputs


@case(tags=["found"])
def found_upsample_bilinear_aa_0bb215() -> Any:
    # [ONNX] aten._upsample_bilinear2d_aa.vec(x, [8, 3], True, None) gives wrong values after export
    # to ONNX.
    class UpsampleBilinearAa0bb215(torch.nn.Module):
        def forward(self, x: Any) -> Any:
            return torch.ops.aten._upsample_bilinear2d_aa.vec(x, [8, 3], True, None)

    model = UpsampleBilinearAa0bb215().eval()
    x = torch.tensor([
        -0.04217, 0.1325, 0.9408, 0.0129, 0.9864, -0.1363, -0.384, 0.2202, 2.004, -0.1264,
        -0.09225, -0.4774, 0.2615, -0.04294, -0.002585, -0.06235, -0.1298, -0.09226,
    ]).reshape(1, 3, 6, 1)  # fmt: skip
    inputs = (x,)
    return model, inputs


@case(tags=["found"])
def found_avg_pool_35cff1() -> Any:
    # [QNN] F.avg_pool1d(x, [4], ceil_mode=True) gives wrong values on HTP in 8a8w.
    class AvgPool35cff1(torch.nn.Module):
        def forward(self, x: Any) -> Any:
            return F.avg_pool1d(x, [4], ceil_mode=True)

    model = AvgPool35cff1().eval()
    x = torch.tensor([
        -1.11, -1.08, -1.09, 0.274, -1.99, -0.924, -0.25, -0.485, -0.28, 0.537, -0.33,
        -0.913, -0.219, 1.18, 0.0421, -1.24, -1.36, 0.958, -0.227, 0.721, 1.87, 0.166,
        0.434, -1.0,
    ]).reshape(3, 4, 2)  # fmt: skip
    inputs = (x,)
    return model, inputs


@case(tags=["found"])
def found_conv_ff41f7() -> Any:
    # [QNN] F.conv2d(x, weight, stride=[3, 3], padding=[1, 1], groups=6) gives wrong values on HTP in
    # fp16.
    class ConvFf41f7(torch.nn.Module):
        def __init__(self) -> None:
            super().__init__()
            self.weight = torch.nn.Parameter(torch.randn(12, 1, 2, 2) * 0.3)

        def forward(self, x: Any) -> Any:
            return F.conv2d(x, self.weight, stride=[3, 3], padding=[1, 1], groups=6)

    torch.manual_seed(0)
    model = ConvFf41f7().eval()
    x = torch.tensor([
        -0.365, 0.0333, 0.978, -0.426, -0.183, -0.944, -0.255, 0.245, 0.777, -0.23, -2.1,
        -0.0884, 0.138, -0.712, 0.00393, -0.389, 1.84, -0.427, 0.561, -0.308, -0.645, 0.251,
        -0.985, 0.166,
    ]).reshape(2, 6, 2, 1)  # fmt: skip
    inputs = (x,)
    return model, inputs


@case(tags=["found"])
def found_einsum_252a93() -> Any:
    # [QNN] torch.einsum("...ij,...kj->...ki", [x, y]) gives wrong values on HTP in fp16.
    class Einsum252a93(torch.nn.Module):
        def forward(self, x: Any, y: Any) -> Any:
            return torch.einsum("...ij,...kj->...ki", [x, y])

    model = Einsum252a93().eval()
    x = torch.tensor([[[-3.0, -2.0, 2.0], [-1.0, 4.0, 3.0]]])
    y = torch.tensor([[[0.6, -0.26, -0.653], [0.668, -0.426, 0.00203]]])
    inputs = (x, y)
    return model, inputs


@case(tags=["found"])
def found_topk_eq_b7df6d() -> Any:
    # [QNN] topk + eq gives wrong values on HTP in fp16.
    class TopkEqB7df6d(torch.nn.Module):
        def forward(self, x: Any) -> Any:
            _, topk_out = torch.topk(x, 2)
            return topk_out == 3

    torch.manual_seed(0)
    model = TopkEqB7df6d().eval()
    x = torch.empty(3, 4, 4).uniform_(-3.75, 3.75)
    inputs = (x,)
    return model, inputs


@case(tags=["found"])
def found_softmax_cat_5b00ba() -> Any:
    # [QNN] softmax + cat gives wrong values on HTP in 8a8w.
    class SoftmaxCat5b00ba(torch.nn.Module):
        def forward(self, x: Any) -> Any:
            softmax = F.softmax(x, 2)
            return torch.cat([softmax, x])

    model = SoftmaxCat5b00ba().eval()
    x = torch.tensor([
        4.73, -2.91, -3.76, -4.47, 3.1, -0.939, -0.908, -2.48, 0.87, 0.933, 1.75, -0.0285,
        2.88, -1.6, -2.24, -2.96,
    ]).reshape(1, 4, 4)  # fmt: skip
    inputs = (x,)
    return model, inputs


@case(tags=["found"])
def found_conv_transpose_0f40ab() -> Any:
    # [QNN] F.conv_transpose2d(x, weight, groups=2) gives wrong values on HTP in 8a8w.
    class ConvTranspose0f40ab(torch.nn.Module):
        def __init__(self) -> None:
            super().__init__()
            self.weight = torch.nn.Parameter(torch.tensor([
                0.595, -0.476, -0.375, -0.0688, -0.209, 0.0842, -0.539, -0.597, 0.25, 0.173,
                0.00336, -0.201, 0.124, 0.259, 0.143, 0.625,
            ]).reshape(2, 2, 2, 2))  # fmt: skip

        def forward(self, x: Any) -> Any:
            return F.conv_transpose2d(x, self.weight, groups=2)

    model = ConvTranspose0f40ab().eval()
    x = torch.tensor([[[[-0.00247, 0.648]], [[0.948, -0.268]]]])
    inputs = (x,)
    return model, inputs


@case(tags=["found"])
def found_max_pool_with_indices_28e246() -> Any:
    # [QNN] F.max_pool1d_with_indices(x, [2]) gives wrong values on HTP in 8a8w.
    class MaxPoolWithIndices28e246(torch.nn.Module):
        def forward(self, x: Any) -> Any:
            out, max_pool_with_indices_out = F.max_pool1d_with_indices(x, [2])
            return out, max_pool_with_indices_out

    model = MaxPoolWithIndices28e246().eval()
    x = torch.tensor([[[0.75, -1.25, 3.25, -3.75], [3.75, 1.25, -2.75, 2.75]]])
    inputs = (x,)
    return model, inputs


@case(tags=["found"])
def found_to_4c3bed() -> Any:
    # [QNN] x.to(torch.float32) with int32 input gives wrong values on HTP in 8a8w.
    class To4c3bed(torch.nn.Module):
        def forward(self, x: Any) -> Any:
            return x.to(torch.float32)

    model = To4c3bed().eval()
    x = torch.tensor([
        9, -8, 2, -9, -8, 8, -1, 2, 6, -7, 1, 3, -6, 0, 1, 6, -3, 6, 7, 1, 3, -5, 0, -6, -9,
        7, -7, 2, -4, -8, 6, 2,
    ], dtype=torch.int32).reshape(1, 4, 2, 4)  # fmt: skip
    inputs = (x,)
    return model, inputs


@case(tags=["found"])
def found_topk_3b208a() -> Any:
    # [QNN] torch.topk(x, 1) gives wrong values on HTP in 8a8w.
    class Topk3b208a(torch.nn.Module):
        def forward(self, x: Any) -> Any:
            out, topk_out = torch.topk(x, 1)
            return out, topk_out

    model = Topk3b208a().eval()
    x = torch.tensor([3.25, -3.25])
    inputs = (x,)
    return model, inputs


@case(tags=["found"])
def found_threshold_b7c0c9() -> Any:
    # [QNN] F.threshold(x, 0.5, -1.0) with a negative value and int32 input returns the wrong dtype on
    # HTP in fp16.
    class ThresholdB7c0c9(torch.nn.Module):
        def forward(self, x: Any) -> Any:
            return F.threshold(x, 0.5, -1.0)

    model = ThresholdB7c0c9().eval()
    x = torch.tensor([-9], dtype=torch.int32)
    inputs = (x,)
    return model, inputs


@case(tags=["found"])
def found_upsample_linear_4c7132() -> Any:
    # [QNN] aten.upsample_linear1d(x, None, True, [2.0]) gives wrong values on HTP in fp16.
    class UpsampleLinear4c7132(torch.nn.Module):
        def forward(self, x: Any) -> Any:
            return torch.ops.aten.upsample_linear1d(x, None, True, [2.0])

    model = UpsampleLinear4c7132().eval()
    x = torch.tensor([
        0.182, -0.513, -1.29, 0.123, 0.5, 0.838, 0.633, 0.291, -0.817, 0.129, -0.0494,
        0.897, -1.23, 0.623, -1.47, 0.625, -0.413, -0.182, 0.862, -0.528, 0.496, 0.937,
        -0.0403, 0.486,
    ]).reshape(3, 2, 4)  # fmt: skip
    inputs = (x,)
    return model, inputs


@case(tags=["found"])
def found_to_5e7d05() -> Any:
    # [QNN EP] x.to(torch.bool) with int64 input gives wrong values on HTP in fp16.
    class To5e7d05(torch.nn.Module):
        def forward(self, x: Any) -> Any:
            return x.to(torch.bool)

    model = To5e7d05().eval()
    x = torch.tensor([
        1, -8, 5, 0, 5, 3, 1, -4, -7, -8, 4, 4, 1, -4, 0, 5, 3, 9, 1, -1, -4, 9, 5, -3, 9,
        2, 2, -9, -6, -3, 3, 0, -8, -8, 8, -2,
    ]).reshape(2, 6, 3)  # fmt: skip
    inputs = (x,)
    return model, inputs


@case(tags=["found"])
def found_upsample_nearest_exact_8d30ee() -> Any:
    # [QNN EP] aten._upsample_nearest_exact2d(x, None, [3.0, 3.0]) gives wrong values on HTP in fp16.
    class UpsampleNearestExact8d30ee(torch.nn.Module):
        def forward(self, x: Any) -> Any:
            return torch.ops.aten._upsample_nearest_exact2d(x, None, [3.0, 3.0])

    torch.manual_seed(0)
    model = UpsampleNearestExact8d30ee().eval()
    x = torch.randn(2, 33, 1, 4)
    inputs = (x,)
    return model, inputs


@case(tags=["found"])
def found_ceil_4d97d1() -> Any:
    # [ONNX] torch.ceil(x) with int64 input fails to export: Type Error: Type 'tensor(int64)' of input
    # parameter (inputs_0) of operator (Ceil) in node is invalid.
    class Ceil4d97d1(torch.nn.Module):
        def forward(self, x: Any) -> Any:
            return torch.ceil(x)

    model = Ceil4d97d1().eval()
    x = torch.tensor([[[0, 0, 1], [1, 1, 1]]])
    inputs = (x,)
    return model, inputs


@case(tags=["found"])
def found_floor_d1206e() -> Any:
    # [ONNX] torch.floor(x) with int64 input fails to export: Type Error: Type 'tensor(int64)' of
    # input parameter (inputs_0) of operator (Floor) in node is invalid.
    class FloorD1206e(torch.nn.Module):
        def forward(self, x: Any) -> Any:
            return torch.floor(x)

    model = FloorD1206e().eval()
    x = torch.tensor([
        2, 4, 5, 9, -3, -2, -8, -5, 5, 1, -7, 6, 6, -1, -9, 9, 1, 6, 0, -2, -3, -7, 9, -8,
    ]).reshape(1, 3, 2, 4)  # fmt: skip
    inputs = (x,)
    return model, inputs


@case(tags=["found"])
def found_kthvalue_c60ae2() -> Any:
    # [QNN] torch.kthvalue(x, 2) fails to load: kernel 'aten::kthvalue.values' not found.
    class KthvalueC60ae2(torch.nn.Module):
        def forward(self, x: Any) -> Any:
            out, _ = torch.kthvalue(x, 2)
            return out

    model = KthvalueC60ae2().eval()
    x = torch.tensor([[-1.75, -3.25], [3.75, -0.75]])
    inputs = (x,)
    return model, inputs


@case(tags=["found"])
def found_gather_026d3f() -> Any:
    # [QNN EP] torch.gather(x, -2, index) with rank-5 input fails to lower in fp16: Op creation
    # failure, op id=0x404600000002 (q::*Input5D) total_inputs=2 (QNN error 1002).
    class Gather026d3f(torch.nn.Module):
        def forward(self, x: Any, index: Any) -> Any:
            return torch.gather(x, -2, index)

    torch.manual_seed(0)
    model = Gather026d3f().eval()
    x = torch.randn(1, 2, 2, 7, 2)
    index = torch.tensor([[[[[2, 3], [0, 1]], [[0, 2], [3, 0]]]]])
    inputs = (x, index)
    return model, inputs


@case(tags=["found"])
def found_im2col_e3fad6() -> Any:
    # [QNN] aten.im2col(x, [2, 2], [1, 1], [0, 0], [2, 2]) fails to lower in fp16: HTP refused
    # aten.im2col.default, which has no other lowering: No node visitor, unsupported.
    class Im2colE3fad6(torch.nn.Module):
        def forward(self, x: Any) -> Any:
            return torch.ops.aten.im2col(x, [2, 2], [1, 1], [0, 0], [2, 2])

    model = Im2colE3fad6().eval()
    x = torch.tensor([
        0.617, -0.29, -1.18, -0.838, -0.607, 1.0, 0.154, 0.272, 0.271, -0.929, 1.02, 1.07,
        0.862, -0.518, -1.81, 0.785, 0.0686, 0.178, -0.189, 0.17, 0.399, -0.443, -0.528,
        0.962,
    ]).reshape(2, 2, 6)  # fmt: skip
    inputs = (x,)
    return model, inputs


@case(tags=["found"])
def found_col2im_b016b9() -> Any:
    # [ONNX] col2im with input shape [4, 12] fails to export: Node Op (Col2Im) [ShapeInferenceError]
    # input must have rank 3.
    class Col2imB016b9(torch.nn.Module):
        def forward(self, x: Any) -> Any:
            return torch.ops.aten.col2im(
                x, output_size=[8, 6], kernel_size=[2, 2], dilation=[1, 1], padding=[0, 0], stride=[2, 2]
            )

    torch.manual_seed(0)
    model = Col2imB016b9().eval()
    x = torch.randn(4, 12)
    inputs = (x,)
    return model, inputs


@case(tags=["found"])
def found_im2col_04d1e6() -> Any:
    # [ONNX] aten.im2col(x, [2, 2], [1, 1], [0, 0], [2, 2]) fails to export: Node Op (Pad)
    # [ShapeInferenceError] Pads has incorrect number of values.
    class Im2col04d1e6(torch.nn.Module):
        def forward(self, x: Any) -> Any:
            return torch.ops.aten.im2col(x, [2, 2], [1, 1], [0, 0], [2, 2])

    model = Im2col04d1e6().eval()
    x = torch.tensor([
        0.617, -0.29, -1.18, -0.838, -0.607, 1.0, 0.154, 0.272, 0.271, -0.929, 1.02, 1.07,
        0.862, -0.518, -1.81, 0.785, 0.0686, 0.178, -0.189, 0.17, 0.399, -0.443, -0.528,
        0.962,
    ]).reshape(2, 2, 6)  # fmt: skip
    inputs = (x,)
    return model, inputs


@case(tags=["found"])
def found_pow_36444f() -> Any:
    # [ONNX] x ** exponent fails to export: Type Error: Type 'tensor(bool)' of input parameter
    # (inputs_1) of operator (Pow) in node is invalid.
    class Pow36444f(torch.nn.Module):
        def forward(self, x: Any, exponent: Any) -> Any:
            return x**exponent

    model = Pow36444f().eval()
    x = torch.tensor([
        1.176, 1.001, 3.344, 2.15, 1.295, 2.418, 1.517, 1.052, 1.04, 2.618, 1.045, 2.068,
        1.697, 1.248, 1.52, 1.577, 2.638, 1.106, 1.43, 1.598, 2.41, 2.436, 1.049, 1.075,
        2.301, 1.121, 1.047, 1.827, 1.368, 1.093, 1.815,
    ])  # fmt: skip
    exponent = torch.tensor([
        True, True, True, True, False, True, True, False, True, False, True, False, True,
        False, False, True, False, False, False, True, False, False, False, True, False,
        False, True, False, True, False, False,
    ])  # fmt: skip
    inputs = (x, exponent)
    return model, inputs


@case(tags=["found"])
def found_trunc_681905() -> Any:
    # [ONNX] torch.trunc(x) with int32 input fails to export: Type Error: Type 'tensor(int32)' of
    # input parameter (val_0) of operator (Floor) in node is invalid.
    class Trunc681905(torch.nn.Module):
        def forward(self, x: Any) -> Any:
            return torch.trunc(x)

    model = Trunc681905().eval()
    x = torch.tensor([
        7, 9, 6, 1, 4, 7, -9, 6, 9, 2, 7, 2, -2, 7, 0, -2, -2, 7,
    ], dtype=torch.int32).reshape(1, 3, 3, 2)  # fmt: skip
    inputs = (x,)
    return model, inputs


@case(tags=["found"])
def found_round_a63077() -> Any:
    # [ONNX] torch.round(x) with int32 input fails to export: Type Error: Type 'tensor(int32)' of
    # input parameter (inputs_0) of operator (Round) in node is invalid.
    class RoundA63077(torch.nn.Module):
        def forward(self, x: Any) -> Any:
            return torch.round(x)

    model = RoundA63077().eval()
    x = torch.tensor([
        -5, -7, 4, -3, -9, -8, -1, 3, -7, 0, 6, -5, -2, -9, 0, 1, -5, 2, -7, -3, -3, -4, 0,
        7, 7, 8, 2, -8, 7, 2, -4, 4, -3, 8, 6, 0,
    ], dtype=torch.int32).reshape(3, 2, 2, 3)  # fmt: skip
    inputs = (x,)
    return model, inputs


@case(tags=["found"])
def found_conv_transpose_20762b() -> Any:
    # [ONNX] F.conv_transpose2d(x, weight, output_padding=[1, 1], dilation=[2, 2]) fails to export:
    # InvalidArgument: Non-zero status code returned while running ConvTranspose node.
    class ConvTranspose20762b(torch.nn.Module):
        def __init__(self) -> None:
            super().__init__()
            self.weight = torch.nn.Parameter(torch.tensor([
                0.137, -0.414, 0.406, -0.243, -0.101, -0.129, 0.0349, -0.107, 0.212, 0.119, 0.404,
                -0.119, -0.292, -0.0789, 0.11, -0.0268, -0.153, 0.0348, 0.36, 0.0328, 0.0839,
                -0.395, -0.478, 0.35,
            ]).reshape(2, 3, 1, 4))  # fmt: skip

        def forward(self, x: Any) -> Any:
            return F.conv_transpose2d(x, self.weight, output_padding=[1, 1], dilation=[2, 2])

    model = ConvTranspose20762b().eval()
    x = torch.tensor([
        0.983, 0.2, 0.688, -0.0951, -0.107, -0.0996, -0.575, -0.597, 0.114, 1.23, -0.884,
        0.407, -0.713, 0.129, -0.889, -0.42, -1.49, -0.398, 2.06, 0.28, -0.619, -0.386,
        -0.555, -1.14, 0.625, 1.64, 1.05, -0.348, 0.702, -0.718, 0.394, 1.46,
    ]).reshape(2, 2, 2, 4)  # fmt: skip
    inputs = (x,)
    return model, inputs


@case(tags=["found"])
def found_scaled_dot_product_attention_300cac() -> Any:
    # [ONNX] F.scaled_dot_product_attention(query, key, value) with input shape [2, 2, 2] fails to
    # export: AssertionError: only 4D query, key, and value are supported.
    class ScaledDotProductAttention300cac(torch.nn.Module):
        def __init__(self) -> None:
            super().__init__()
            self.register_buffer("key", torch.tensor([
                0.724, 1.22, 0.0415, -1.94, 0.11, 0.163, -0.591, 1.21,
            ]).reshape(2, 2, 2))  # fmt: skip
            self.register_buffer("value", torch.tensor([
                0.139, 1.05, -0.692, -0.836, 0.37, 0.403, -0.0832, 0.0887,
            ]).reshape(2, 2, 2))  # fmt: skip

        def forward(self, query: Any) -> Any:
            return F.scaled_dot_product_attention(query, self.key, self.value)

    model = ScaledDotProductAttention300cac().eval()
    query = torch.tensor([
        -1.63, -0.722, -0.895, 0.139, 1.01, -0.342, 0.885, -0.662,
    ]).reshape(2, 2, 2)  # fmt: skip
    inputs = (query,)
    return model, inputs


@case(tags=["found"])
def found_cummax_fe9999() -> Any:
    # [ONNX] torch.cummax(x, -3) fails to export: DispatchError: No ONNX function found for
    # <OpOverload(op='aten.cummax', overload='default')>. Failure messa.
    class CummaxFe9999(torch.nn.Module):
        def forward(self, x: Any) -> Any:
            out, _ = torch.cummax(x, -3)
            return out

    model = CummaxFe9999().eval()
    x = torch.tensor([
        -3.25, -0.25, 2.25, 2.75, 1.25, 0.75, -2.25, -3.75, -1.75, -2.75, 1.75, -0.75,
        -1.25, 3.25, 3.75, 0.25,
    ]).reshape(1, 4, 4)  # fmt: skip
    inputs = (x,)
    return model, inputs


@case(tags=["found"])
def found_kthvalue_086f06() -> Any:
    # [ONNX] torch.kthvalue(x, 2) fails to export: DispatchError: No ONNX function found for
    # <OpOverload(op='aten.kthvalue', overload='default')>. Failure mes.
    class Kthvalue086f06(torch.nn.Module):
        def forward(self, x: Any) -> Any:
            out, _ = torch.kthvalue(x, 2)
            return out

    model = Kthvalue086f06().eval()
    x = torch.tensor([[-1.75, -3.25], [3.75, -0.75]])
    inputs = (x,)
    return model, inputs


@case(tags=["found"])
def found_permute_index_fill_a67b04() -> Any:
    # [ONNX] permute + index_fill fails to export: DispatchError: No ONNX function found for
    # <OpOverload(op='prims.copy_strided', overload='default')>. Failur.
    class PermuteIndexFillA67b04(torch.nn.Module):
        def forward(self, x: Any, index: Any) -> Any:
            permute = torch.permute(x, [2, 0, 1])
            return torch.index_fill(permute, 1, index, 1.5)

    model = PermuteIndexFillA67b04().eval()
    x = torch.tensor([[[2.29], [-1.14]], [[0.231], [1.93]]])
    index = torch.tensor([0])
    inputs = (x, index)
    return model, inputs


@case(tags=["found"])
def found_fmax_52297a() -> Any:
    # [ONNX] torch.fmax(x, y) with int32 input fails to export: DispatchError: No ONNX function found
    # for <OpOverload(op='prims.fmax', overload='default')>. Failure messag.
    class Fmax52297a(torch.nn.Module):
        def forward(self, x: Any, y: Any) -> Any:
            return torch.fmax(x, y)

    model = Fmax52297a().eval()
    x = torch.tensor([
        0, -6, 6, -6, -5, 2, -9, 3, 0, 9, -5, 5, 6, -2, -3, 4, -9, 9, 8, 4, -3, 1, 8, 0, -1,
        -7, -6, 0, -3, 1, 9, 6, -6, 9, 8, -9,
    ], dtype=torch.int32).reshape(1, 4, 9)  # fmt: skip
    y = torch.tensor([
        0, 3, -9, 2, -5, -6, 6, -6, 0, 9, -9, 4, -3, -2, 6, 5, -5, 9, -6, -7, -1, 0, 8, 1,
        -3, 4, 8, -9, 8, 9, -6, 6, 9, 1, -3, 0,
    ], dtype=torch.int32).reshape(1, 4, 9)  # fmt: skip
    inputs = (x, y)
    return model, inputs


@case(tags=["found"])
def found_hypot_380885() -> Any:
    # [ONNX] torch.hypot(x, y) with rank-5 input fails to export: DispatchError: No ONNX function
    # found for <OpOverload(op='prims.hypot', overload='default')>. Failure messa.
    class Hypot380885(torch.nn.Module):
        def forward(self, x: Any, y: Any) -> Any:
            return torch.hypot(x, y)

    model = Hypot380885().eval()
    x = torch.tensor([
        1.77, -0.54, 0.72, -0.587, 0.213, -1.53, 0.92, -0.233, 3.48, -2.02, -0.377, 0.282,
        -0.886, -0.162, -0.483, 1.54, 0.341, -1.42, -0.621, -0.475, 1.95, 0.734, 0.924,
        -0.565,
    ]).reshape(1, 2, 6, 1, 2)  # fmt: skip
    y = torch.tensor([
        1.77, -0.731, 0.72, -0.796, 0.213, -2.08, 0.92, -0.316, 3.48, -2.74, -0.511, 0.282,
        -1.2, -0.22, -0.655, 1.54, 0.341, -1.92, -0.841, -0.644, 1.95, 0.734, 0.924, -0.765,
    ]).reshape(1, 2, 6, 1, 2)  # fmt: skip
    inputs = (x, y)
    return model, inputs


@case(tags=["found"])
def found_adaptive_max_pool_7b01eb() -> Any:
    # [QNN] aten.adaptive_max_pool2d(x, [4, 4]) fails to load in fp16: kernel
    # 'aten::adaptive_max_pool2d.out' not found.
    class AdaptiveMaxPool7b01eb(torch.nn.Module):
        def forward(self, x: Any) -> Any:
            out, _ = torch.ops.aten.adaptive_max_pool2d(x, [4, 4])
            return out

    model = AdaptiveMaxPool7b01eb().eval()
    x = torch.tensor([
        0.824, -0.949, 1.53, 0.425, 1.3, 0.163, -1.08, 1.94, 1.58, -0.33, 0.429, -0.634,
        2.08, 0.334, -0.293, -0.721, -0.219, -0.643, -0.0894, -0.512, 1.8, -0.5, 1.03,
        0.0218,
    ]).reshape(3, 2, 2, 2)  # fmt: skip
    inputs = (x,)
    return model, inputs


@case(tags=["found"])
def found_cummax_0b69d6() -> Any:
    # [QNN] torch.cummax(x, -3) fails to load in fp16: kernel 'aten::cummax.out' not found.
    class Cummax0b69d6(torch.nn.Module):
        def forward(self, x: Any) -> Any:
            out, _ = torch.cummax(x, -3)
            return out

    model = Cummax0b69d6().eval()
    x = torch.tensor([
        -3.25, -0.25, 2.25, 2.75, 1.25, 0.75, -2.25, -3.75, -1.75, -2.75, 1.75, -0.75,
        -1.25, 3.25, 3.75, 0.25,
    ]).reshape(1, 4, 4)  # fmt: skip
    inputs = (x,)
    return model, inputs


@case(tags=["found"])
def found_exp2_1f911d() -> Any:
    # [QNN] torch.exp2(x) with rank-0 input fails to load in fp16: kernel 'aten::exp2.out' not found.
    class Exp21f911d(torch.nn.Module):
        def forward(self, x: Any) -> Any:
            return torch.exp2(x)

    model = Exp21f911d().eval()
    x = torch.tensor(0.705)
    inputs = (x,)
    return model, inputs


@case(tags=["found"])
def found_fmax_91d187() -> Any:
    # [QNN] torch.fmax(x, y) with int32 input fails to load in fp16: kernel 'aten::fmax.out' not
    # found.
    class Fmax91d187(torch.nn.Module):
        def forward(self, x: Any, y: Any) -> Any:
            return torch.fmax(x, y)

    model = Fmax91d187().eval()
    x = torch.tensor([
        0, -6, 6, -6, -5, 2, -9, 3, 0, 9, -5, 5, 6, -2, -3, 4, -9, 9, 8, 4, -3, 1, 8, 0, -1,
        -7, -6, 0, -3, 1, 9, 6, -6, 9, 8, -9,
    ], dtype=torch.int32).reshape(1, 4, 9)  # fmt: skip
    y = torch.tensor([
        0, 3, -9, 2, -5, -6, 6, -6, 0, 9, -9, 4, -3, -2, 6, 5, -5, 9, -6, -7, -1, 0, 8, 1,
        -3, 4, 8, -9, 8, 9, -6, 6, 9, 1, -3, 0,
    ], dtype=torch.int32).reshape(1, 4, 9)  # fmt: skip
    inputs = (x, y)
    return model, inputs


@case(tags=["found"])
def found_hypot_98bb35() -> Any:
    # [QNN] torch.hypot(x, y) with rank-5 input fails to load in fp16: kernel 'aten::hypot.out' not
    # found.
    class Hypot98bb35(torch.nn.Module):
        def forward(self, x: Any, y: Any) -> Any:
            return torch.hypot(x, y)

    model = Hypot98bb35().eval()
    x = torch.tensor([
        1.77, -0.54, 0.72, -0.587, 0.213, -1.53, 0.92, -0.233, 3.48, -2.02, -0.377, 0.282,
        -0.886, -0.162, -0.483, 1.54, 0.341, -1.42, -0.621, -0.475, 1.95, 0.734, 0.924,
        -0.565,
    ]).reshape(1, 2, 6, 1, 2)  # fmt: skip
    y = torch.tensor([
        1.77, -0.731, 0.72, -0.796, 0.213, -2.08, 0.92, -0.316, 3.48, -2.74, -0.511, 0.282,
        -1.2, -0.22, -0.655, 1.54, 0.341, -1.92, -0.841, -0.644, 1.95, 0.734, 0.924, -0.765,
    ]).reshape(1, 2, 6, 1, 2)  # fmt: skip
    inputs = (x, y)
    return model, inputs


@case(tags=["found"])
def found_round_f19e17() -> Any:
    # [QNN] torch.round(x, decimals=1) fails to load: kernel 'aten::round.decimals_out' not found.
    class RoundF19e17(torch.nn.Module):
        def forward(self, x: Any) -> Any:
            return torch.round(x, decimals=1)

    torch.manual_seed(0)
    model = RoundF19e17().eval()
    x = torch.randn(3, 4, 2, 2) * 0.4
    inputs = (x,)
    return model, inputs


@case(tags=["found"])
def found_conv_transpose_8b3776() -> Any:
    # [QNN EP] F.conv_transpose3d(x, weight, stride=[2, 1, 3]) with rank-5 input fails to lower in
    # fp16: NULL_EXEC op has output block (nil) at position 12 which is null or not in inputs (QNN
    # error 1002).
    class ConvTranspose8b3776(torch.nn.Module):
        def __init__(self) -> None:
            super().__init__()
            self.weight = torch.nn.Parameter(torch.tensor([
                -0.389, 0.506, 0.0214, 0.249, 1.01, -0.923, 0.661, -0.45, 0.0191, -0.718, -0.465,
                0.82, -0.453, 0.0185, -0.492, -1.39, -0.266, -0.584, 0.514, -0.436, 0.151, -0.379,
                -0.722, -0.31, -0.87, -0.786, 0.0174, -0.727, 0.401, 0.0666, -0.873, 0.235,
            ]).reshape(4, 1, 2, 1, 4))  # fmt: skip

        def forward(self, x: Any) -> Any:
            return F.conv_transpose3d(x, self.weight, stride=[2, 1, 3])

    torch.manual_seed(0)
    model = ConvTranspose8b3776().eval()
    x = torch.randn(1, 4, 3, 1, 4)
    inputs = (x,)
    return model, inputs


@case(tags=["found"])
def found_and_b6f5f7() -> Any:
    # [QNN] x & y with int64 input and rank-5 input fails to lower in fp16: Op creation failure, op
    # id=0x402300000002 (q::*Input5D) total_inputs=2 (QNN error 1002).
    class AndB6f5f7(torch.nn.Module):
        def forward(self, x: Any, y: Any) -> Any:
            return x & y

    model = AndB6f5f7().eval()
    x = torch.tensor([
        -9, -1, -7, 3, -3, -7, 7, 6, -5, -6, 6, 2, -4, 7, -8, 2, -9, -6, 0, -9, 7, -9, -5,
        -5, -4, -2, -3, 8, -9, -7, -1, 1, -7, -3, 0, -4, 6, 1, 2, -3, -3, -7, 9, 1, -7, 7,
        7, -8,
    ]).reshape(1, 3, 2, 2, 4)  # fmt: skip
    y = torch.tensor([
        -7, -1, -9, 1, 5, -9, -3, 0, -3, 4, 7, 9, -6, -4, -9, -4, -2, 6, 7, -5, -2, 4, 7,
        -8, -3, 2, 7, 1, 9, 9, -2, -8, 9, 7, 9, -2, -2, -6, 8, -2, -5, 8, 4, 7, -6, -1, -7,
        2,
    ]).reshape(1, 3, 2, 2, 4)  # fmt: skip
    inputs = (x, y)
    return model, inputs


@case(tags=["found"])
def found_square_6f0788() -> Any:
    # [QNN] torch.square(x) with int64 input and rank-5 input fails to lower in fp16: Op creation
    # failure, op id=0x401d00000002 (q::*Input5D) total_inputs=2 (QNN error 1002).
    class Square6f0788(torch.nn.Module):
        def forward(self, x: Any) -> Any:
            return torch.square(x)

    model = Square6f0788().eval()
    x = torch.tensor([
        1, -5, -4, -4, -5, 8, 1, -2, 6, 6, 0, 4, -5, 1, 0, 7, -4, 3, 1, 4, 0, -5, 1, -5, -3,
        8, 5, -3, 3, 9, -3, 2,
    ]).reshape(1, 2, 2, 2, 4)  # fmt: skip
    inputs = (x,)
    return model, inputs


@case(tags=["found"])
def found_mul_6f74e9() -> Any:
    # [QNN EP] x * 0.5 with int64 input and rank-5 input fails to lower in fp16: Op creation failure,
    # op id=0x40b500000002 (q::*Input5D) total_inputs=2 (QNN error 1002).
    class Mul6f74e9(torch.nn.Module):
        def forward(self, x: Any) -> Any:
            return x * 0.5

    model = Mul6f74e9().eval()
    x = torch.tensor([
        6, -4, -7, -3, -6, 8, -6, 1, 7, 9, -4, -7, -3, 8, -3, 6,
    ]).reshape(1, 2, 2, 2, 2)  # fmt: skip
    inputs = (x,)
    return model, inputs


@case(tags=["found"])
def found_trunc_b26c49() -> Any:
    # [QNN] torch.trunc(x) with rank-5 input fails to lower in fp16: Op creation failure, op
    # id=0x403d00000011 (q::ElementWiseSign_fp16) total_inputs=1 (QNN error 1002).
    class TruncB26c49(torch.nn.Module):
        def forward(self, x: Any) -> Any:
            return torch.trunc(x)

    model = TruncB26c49().eval()
    x = torch.tensor([
        0.75, 3.25, -1.75, 0.25, 1.25, -0.75, -0.25, -3.75, -1.25, -1.75, 2.25, -2.75,
        -1.75, -1.75, 1.75, -2.25, 3.25, 1.75, 0.75, 2.25, -0.25, 2.25, 3.25, 1.25, 3.75,
        3.75, -2.25, -1.25, -1.25, 1.25, 0.25, 1.75, 3.25, -0.25, 2.75, 3.25, 3.25, 0.25,
        0.75, -2.75, -1.75, -3.75, 2.75, 2.75, -0.25, 1.25, -1.25, 0.25,
    ]).reshape(2, 2, 3, 2, 2)  # fmt: skip
    inputs = (x,)
    return model, inputs


@case(tags=["found"])
def found_sign_d2d0e2() -> Any:
    # [QNN EP] torch.sign(x) with rank-5 input fails to lower in fp16: Op creation failure, op
    # id=0x402100000010 (q::ElementWiseSign_fp16) total_inputs=1 (QNN error 1002).
    class SignD2d0e2(torch.nn.Module):
        def forward(self, x: Any) -> Any:
            return torch.sign(x)

    model = SignD2d0e2().eval()
    x = torch.tensor([
        1.03, 1.92, 0.692, 1.62, 0.928, 2.1, 1.02, 1.19, 0.768, 0.86, 0.471, 1.83, 1.16,
        1.5, 0.759, 0.933,
    ]).reshape(1, 2, 2, 2, 2)  # fmt: skip
    inputs = (x,)
    return model, inputs


@case(tags=["found"])
def found_trunc_e18193() -> Any:
    # [QNN EP] torch.trunc(x) with rank-5 input fails to lower in fp16: Op creation failure, op
    # id=0x404100000010 (q::ElementWiseSign_fp16) total_inputs=1 (QNN error 1002).
    class TruncE18193(torch.nn.Module):
        def forward(self, x: Any) -> Any:
            return torch.trunc(x)

    model = TruncE18193().eval()
    x = torch.tensor([
        0.75, 3.25, -1.75, 0.25, 1.25, -0.75, -0.25, -3.75, -1.25, -1.75, 2.25, -2.75,
        -1.75, -1.75, 1.75, -2.25, 3.25, 1.75, 0.75, 2.25, -0.25, 2.25, 3.25, 1.25, 3.75,
        3.75, -2.25, -1.25, -1.25, 1.25, 0.25, 1.75, 3.25, -0.25, 2.75, 3.25, 3.25, 0.25,
        0.75, -2.75, -1.75, -3.75, 2.75, 2.75, -0.25, 1.25, -1.25, 0.25,
    ]).reshape(2, 2, 3, 2, 2)  # fmt: skip
    inputs = (x,)
    return model, inputs


@case(tags=["found"])
def found_adaptive_max_pool_633e05() -> Any:
    # [QNN] torch.adaptive_max_pool1d(x, [1]) fails to lower in 8a8w: Op creation failure, op
    # id=0x40230000001a (q::Flatten) total_inputs=1 (QNN error 1002).
    class AdaptiveMaxPool633e05(torch.nn.Module):
        def forward(self, x: Any) -> Any:
            out, _ = torch.adaptive_max_pool1d(x, [1])
            return out

    model = AdaptiveMaxPool633e05().eval()
    x = torch.tensor([[[1.3, 1.907, 0.9402, 0.8355, 1.555, 1.283, 1.5, 1.564]]])
    inputs = (x,)
    return model, inputs


@case(tags=["found"])
def found_avg_pool_7c776a() -> Any:
    # [QNN] F.avg_pool1d(x, [2]) fails to lower in 8a8w: Op creation failure, op id=0x40200000001a
    # (q::Flatten) total_inputs=1 (QNN error 1002).
    class AvgPool7c776a(torch.nn.Module):
        def forward(self, x: Any) -> Any:
            return F.avg_pool1d(x, [2])

    model = AvgPool7c776a().eval()
    x = torch.tensor([[[0.0795, 0.0883, 0.173, 0.0579, 0.106, 0.00542]]])
    inputs = (x,)
    return model, inputs


@case(tags=["found"])
def found_repeat_interleave_9157e1() -> Any:
    # [QNN] torch.repeat_interleave(x, 2) fails to lower in 8a8w: Op creation failure, op
    # id=0x401c00000012 (q::Flatten) total_inputs=1 (QNN error 1002).
    class RepeatInterleave9157e1(torch.nn.Module):
        def forward(self, x: Any) -> Any:
            return torch.repeat_interleave(x, 2)

    model = RepeatInterleave9157e1().eval()
    x = torch.tensor([-0.75])
    inputs = (x,)
    return model, inputs


@case(tags=["found"])
def found_linear_clone_0f064f() -> Any:
    # [QNN] linear + clone + copy_ + add fails to lower in 8a8w: Op creation failure, op
    # id=0x405500000017 (q::ForceFormat_Crouton) total_inputs=1 (QNN error 1002).
    class LinearClone0f064f(torch.nn.Module):
        def __init__(self) -> None:
            super().__init__()
            self.weight = torch.nn.Parameter(torch.tensor([
                -0.668, 0.452, -0.231, 0.261, -1.17, 0.19, 0.126, -0.117, 0.0562, -0.438, 0.642,
                0.285, 0.36, -0.078, -0.109, -0.233, -1.26, 0.409, -0.098, 0.8, 0.164, -0.275,
                0.102, 0.97,
            ]).reshape(6, 4))  # fmt: skip
            self.register_buffer("src", torch.tensor([-0.0597, -0.0193, 0.887, 0.0175, 0.82, -0.241]))

        def forward(self, x: Any) -> Any:
            linear = F.linear(x, self.weight)
            clone = torch.clone(linear)
            copy = clone.copy_(self.src)
            return copy + linear

    model = LinearClone0f064f().eval()
    x = torch.tensor([0.547, -0.37, -1.67, -0.496])
    inputs = (x,)
    return model, inputs


@case(tags=["found"])
def found_mean_73628e() -> Any:
    # [QNN] torch.mean(x, [-4, 0]) with rank-5 input fails to lower in 8a8w: Op creation failure, op
    # id=0x404300000010 (q::ForceFormat_Crouton) total_inputs=1 (QNN error 1002).
    class Mean73628e(torch.nn.Module):
        def forward(self, x: Any) -> Any:
            return torch.mean(x, [-4, 0])

    model = Mean73628e().eval()
    x = torch.tensor([
        0.3751, -0.1673, 1.112, -0.04009, -0.673, 0.9172, 1.052, -0.4454, -0.3795, -0.2577,
        -0.2583, -0.07247, -0.274, -0.4795, 0.3844, -0.4031,
    ]).reshape(1, 4, 1, 2, 2)  # fmt: skip
    inputs = (x,)
    return model, inputs


@case(tags=["found"])
def found_rms_norm_addcmul_a8e7cb() -> Any:
    # [QNN EP] rms_norm + addcmul fails to lower in fp16: Op creation failure, op id=0x407e00000002
    # (q::ForceFormat_Crouton) total_inputs=1 (QNN error 1002).
    class RmsNormAddcmulA8e7cb(torch.nn.Module):
        def forward(self, x: Any) -> Any:
            rms_norm = F.rms_norm(x, [3])
            return torch.addcmul(x, rms_norm, rms_norm, value=0.5)

    torch.manual_seed(0)
    model = RmsNormAddcmulA8e7cb().eval()
    x = torch.randn(2, 6, 3)
    inputs = (x,)
    return model, inputs


@case(tags=["found"])
def found_prelu_1ca98b() -> Any:
    # [QNN EP] F.prelu(x, weight) with rank-5 input fails to lower in fp16: Op creation failure, op
    # id=0x40e900000011 (q::ForceFormat_Crouton) total_inputs=1 (QNN error 1002).
    class Prelu1ca98b(torch.nn.Module):
        def __init__(self) -> None:
            super().__init__()
            self.weight = torch.nn.Parameter(torch.tensor([0.738]))

        def forward(self, x: Any) -> Any:
            return F.prelu(x, self.weight)

    model = Prelu1ca98b().eval()
    x = torch.tensor([
        1.77, -0.731, 0.72, -0.796, 0.213, -2.08, 0.92, -0.316, 3.48, -2.74, -0.511, 0.282,
        -1.2, -0.22, -0.655, 1.54, 0.341, -1.92, -0.841, -0.644, 1.95, 0.734, 0.924, -0.765,
    ]).reshape(1, 2, 6, 1, 2)  # fmt: skip
    inputs = (x,)
    return model, inputs


@case(tags=["found"])
def found_to_61e14f() -> Any:
    # [QNN EP] x.to(torch.float32) with bool input and rank-5 input fails to lower in fp16: Op
    # creation failure, op id=0x402600000002 (q::ForceFormat_Crouton) total_inputs=1 (QNN error 1002).
    class To61e14f(torch.nn.Module):
        def forward(self, x: Any) -> Any:
            return x.to(torch.float32)

    model = To61e14f().eval()
    x = torch.tensor([
        True, False, False, False, False, False, False, False, False, False, False, False,
        False, False, True, False, False, True, False, True, False, True, False, False,
    ]).reshape(1, 1, 12, 1, 2)  # fmt: skip
    inputs = (x,)
    return model, inputs


@case(tags=["found"])
def found_index_04bf50() -> Any:
    # [QNN EP] aten.index(x, [indices]) with a negative index and int32 input fails to lower in fp16:
    # Op creation failure, op id=0x401d00000011 (q::GatherNd.constIdx.tcm) total_inputs=3 (QNN error
    # 1002).
    class Index04bf50(torch.nn.Module):
        def __init__(self) -> None:
            super().__init__()
            self.register_buffer("indices", torch.tensor([[0, 0], [-1, 0]]))

        def forward(self, x: Any) -> Any:
            return torch.ops.aten.index(x, [self.indices])

    model = Index04bf50().eval()
    x = torch.tensor([
        9, 4, -7, -5, -8, -2, 9, 3, -5, -3, 1, 8, -5, -8, 0, 2, -5, -1, -5, 4,
    ], dtype=torch.int32).reshape(1, 2, 5, 2)  # fmt: skip
    inputs = (x,)
    return model, inputs


@case(tags=["found"])
def found_select_index_07b351() -> Any:
    # [QNN EP] select + index + pad with int64 input fails to lower in fp16: Op creation failure, op
    # id=0x402000000017 (q::GatherNd.constIdx.tcm) total_inputs=3 (QNN error 1002).
    class SelectIndex07b351(torch.nn.Module):
        def __init__(self) -> None:
            super().__init__()
            self.register_buffer("indices", torch.tensor([0, 0, 1]))

        def forward(self, x: Any) -> Any:
            select = torch.select(x, 0, 0)
            index = torch.ops.aten.index(select, [self.indices])
            return F.pad(index, [0, 1])

    model = SelectIndex07b351().eval()
    x = torch.tensor([[-1, -7]])
    inputs = (x,)
    return model, inputs


@case(tags=["found"])
def found_repeat_interleave_f0a422() -> Any:
    # [QNN EP] torch.repeat_interleave(x, 2, dim=-1) with int32 input fails to lower in fp16: Op
    # creation failure, op id=0x404800000013 (q::Reshape) total_inputs=1 (QNN error 1002).
    class RepeatInterleaveF0a422(torch.nn.Module):
        def forward(self, x: Any) -> Any:
            return torch.repeat_interleave(x, 2, dim=-1)

    model = RepeatInterleaveF0a422().eval()
    x = torch.tensor([
        3, -4, 4, -7, -8, -4, 2, 7, 4, 7, 2, -1, -5, 5, -7, 9, -2, 3, 2, 6, -3, -3, -2, -7,
        -6, -3, 0, 5, -8, 9, -5, 5, -6, -7, 3, -8, 0, -2, 5, 5,
    ], dtype=torch.int32).reshape(2, 2, 5, 2)  # fmt: skip
    inputs = (x,)
    return model, inputs


@case(tags=["found"])
def found_index_copy_7ea0e2() -> Any:
    # [QNN] buffer.index_copy_(3, index, source) fails to lower in fp16: Op creation failure, op
    # id=0x404c0000001e (q::ScatterNd.tcm) total_inputs=4 (QNN error 1002).
    class IndexCopy7ea0e2(torch.nn.Module):
        def __init__(self) -> None:
            super().__init__()
            self.register_buffer("buffer", torch.randn(1, 2, 2, 9))

        def forward(self, index: Any, source: Any) -> Any:
            return self.buffer.index_copy_(3, index, source)

    torch.manual_seed(0)
    model = IndexCopy7ea0e2().eval()
    index = torch.tensor([1, 2, 3, 4, 5, 6])
    source = torch.tensor([
        0.0985, 0.217, -0.0888, 0.0742, -0.187, -0.0927, 0.081, 0.683, 0.263, 0.463, -0.549,
        0.245, -0.232, -0.605, -0.143, 0.0892, 0.112, 0.0558, -0.406, -0.248, -0.0775, 0.13,
        0.291, -0.572,
    ]).reshape(1, 2, 2, 6)  # fmt: skip
    inputs = (index, source)
    return model, inputs


@case(tags=["found"])
def found_unbind_prelu_a1b4a9() -> Any:
    # [QNN] unbind + prelu with rank-5 input fails to lower in 8a8w: Op creation failure, op
    # id=0x407b00000029 (q::TableLookup) total_inputs=2 (QNN error 1002).
    class UnbindPreluA1b4a9(torch.nn.Module):
        def __init__(self) -> None:
            super().__init__()
            self.weight = torch.nn.Parameter(torch.tensor([0.738]))

        def forward(self, x: Any) -> Any:
            _, unbind_out, unbind_1, unbind_2 = torch.unbind(x, dim=3)
            prelu = F.prelu(unbind_2, self.weight)
            return unbind_out, unbind_1, prelu

    torch.manual_seed(0)
    model = UnbindPreluA1b4a9().eval()
    x = torch.randn(1, 1, 6, 4, 2)
    inputs = (x,)
    return model, inputs


@case(tags=["found"])
def found_cat_minimum_f5a671() -> Any:
    # [QNN EP] fuzz_0_88_a8b6db fails to lower in fp16: Op creation failure, op id=0x407a00000025
    # (q::reduce_mean.fp16) total_inputs=2 (QNN error 1002).
    class CatMinimumF5a671(torch.nn.Module):
        def __init__(self) -> None:
            super().__init__()
            self.register_buffer("buffer", torch.tensor([
                -0.217, 0.122, -0.915, -0.347, -0.793, 0.21, 0.805, 0.704,
            ]).reshape(1, 2, 2, 2))  # fmt: skip
            self.register_buffer("buffer_1", torch.tensor([
                0.00211, 0.165, -0.127, -1.15, 1.23, -0.777, -0.193, 0.677, 1.75, -0.0311, -0.317,
                -0.756, 0.939, 0.97, 0.518, 0.0953,
            ]).reshape(2, 2, 2, 2))  # fmt: skip
            self.register_buffer("mask", torch.tensor([
                False, True, True, True, True, True, False, False, True, True, True, False, False,
                True, False, True,
            ]).reshape(2, 2, 2, 2))  # fmt: skip
            self.weight = torch.nn.Parameter(torch.tensor([[0.349, 0.469], [-0.929, -0.146]]))
            self.bias = torch.nn.Parameter(torch.tensor([0.519, 0.12]))

        def forward(self, x: Any) -> Any:
            cat = torch.cat([x, self.buffer])
            minimum = torch.minimum(cat, self.buffer_1)
            masked_fill = torch.masked_fill(minimum, self.mask, -5.0)
            softmax = F.softmax(masked_fill, -1)
            cumsum = torch.cumsum(softmax, 2)
            linear = F.linear(cumsum, self.weight, bias=self.bias)
            adaptive_avg_pool = F.adaptive_avg_pool2d(linear, [1, 1])
            return softmax, adaptive_avg_pool

    model = CatMinimumF5a671().eval()
    x = torch.tensor([
        -0.991, 0.352, 0.296, 0.025, -0.329, -1.69, 1.14, -0.513,
    ]).reshape(1, 2, 2, 2)  # fmt: skip
    inputs = (x,)
    return model, inputs


@case(tags=["found"])
def found_gather_fbfd54() -> Any:
    # [QNN] torch.gather(x, 3, index) with int32 input and rank-5 input fails to lower in fp16:
    # OpDef_Const failed to generate tensor (QNN error 6007).
    class GatherFbfd54(torch.nn.Module):
        def __init__(self) -> None:
            super().__init__()
            self.register_buffer("index", torch.tensor([
                7, 5, 4, 5, 1, 3, 2, 0, 7, 5, 6, 7, 2, 6, 5, 1,
            ]).reshape(1, 2, 2, 2, 2))  # fmt: skip

        def forward(self, x: Any) -> Any:
            return torch.gather(x, 3, self.index)

    model = GatherFbfd54().eval()
    x = torch.tensor([
        1, -1, 1, 1, 1, -1, -1, 1, -1, -1, -1, 1, 1, -1, 0, 1, 1, 1, -1, -1, 1, -1, -1, 1,
        1, 1, -1, -1, -1, 1, -1, 1, 1, 0, -1, 1, -1, 1, 1, -1, 1, -1, -1, 1, -1, -1, 1, -1,
        1, 1, -1, -1, 1, 1, 1, -1, 1, -1, 1, -1, -1, 1, -1, 1,
    ], dtype=torch.int32).reshape(1, 2, 2, 8, 2)  # fmt: skip
    inputs = (x,)
    return model, inputs


@case(tags=["found"])
def found_softmax_triu_13ef96() -> Any:
    # [QNN] softmax + triu fails to lower in fp16: permute(sparse_coo): number of dimensions in the
    # tensor input does not match the length of the desired orde.
    class SoftmaxTriu13ef96(torch.nn.Module):
        def forward(self, x: Any) -> Any:
            softmax = F.softmax(x, 2)
            return torch.triu(softmax)

    torch.manual_seed(0)
    model = SoftmaxTriu13ef96().eval()
    x = torch.randn(1, 4, 4, 3) * 0.3
    inputs = (x,)
    return model, inputs


@case(tags=["found"])
def found_topk_avg_pool_190fd2() -> Any:
    # [QNN] topk + avg_pool2d with the default stride fails to lower in fp16: AttributeError:
    # 'NoneType' object has no attribute 'get'.
    class TopkAvgPool190fd2(torch.nn.Module):
        def forward(self, x: Any) -> Any:
            topk, topk_out = torch.topk(x, 1, dim=-3)
            avg_pool = F.avg_pool2d(topk, [1, 1], count_include_pad=False)
            return topk_out, avg_pool

    model = TopkAvgPool190fd2().eval()
    x = torch.tensor([
        -1.25, -0.75, -2.75, 1.25, 0.25, -2.25, -3.75, 2.25, 2.75, -0.25, -1.75, 1.75,
    ]).reshape(1, 2, 2, 3)  # fmt: skip
    inputs = (x,)
    return model, inputs


@case(tags=["found"])
def found_im2col_bd668a() -> Any:
    # [QNN] aten.im2col(x, [2, 2], [1, 1], [0, 0], [2, 2]) fails to lower in fp16: AssertionError:
    # block size is not integer.
    class Im2colBd668a(torch.nn.Module):
        def forward(self, x: Any) -> Any:
            return torch.ops.aten.im2col(x, [2, 2], [1, 1], [0, 0], [2, 2])

    model = Im2colBd668a().eval()
    x = torch.tensor([
        -1.79, 0.0745, -1.47, -1.28, 0.493, 0.5, 1.14, -0.8, -0.925, 0.797, -2.06, -0.466,
        -0.408, 0.781, -0.499, 0.603, 0.771, -2.27, 0.342, -0.365, -0.253, 0.43, -0.275,
        0.0331, 0.819, -0.81, -0.14, -1.3,
    ]).reshape(1, 2, 7, 2)  # fmt: skip
    inputs = (x,)
    return model, inputs


@case(tags=["found"])
def found_col2im_clone_ec194c() -> Any:
    # [QNN] col2im + clone + copy_ fails to lower in fp16: expand: attempting to expand a dimension of
    # length 7 -> 6!.
    class Col2imCloneEc194c(torch.nn.Module):
        def forward(self, x: Any, src: Any) -> Any:
            col2im = torch.ops.aten.col2im(
                x, output_size=[7, 2], kernel_size=[2, 2], dilation=[1, 1], padding=[0, 0], stride=[2, 2]
            )
            clone = torch.clone(col2im)
            return clone.copy_(src)

    torch.manual_seed(0)
    model = Col2imCloneEc194c().eval()
    x = torch.randn(1, 24, 3)
    src = torch.randn(1, 6, 7, 2)
    inputs = (x, src)
    return model, inputs


@case(tags=["found"])
def found_gather_selu_5d1579() -> Any:
    # [QNN] gather + selu fails to lower in 8a8w: HTP refused aten.elu.default, which has no other
    # lowering: Tensor 0 and 0 have mismatching datatypes. unsig.
    class GatherSelu5d1579(torch.nn.Module):
        def __init__(self) -> None:
            super().__init__()
            self.register_buffer("index", torch.tensor([0]))

        def forward(self, x: Any) -> Any:
            gather = torch.gather(x, -1, self.index)
            selu = F.selu(x)
            return gather, selu

    model = GatherSelu5d1579().eval()
    x = torch.tensor([-5.82])
    inputs = (x,)
    return model, inputs


@case(tags=["found"])
def found_hardswish_aea029() -> Any:
    # [QNN] F.hardswish(x) with rank-5 input fails to lower in fp16: HTP refused
    # aten.hardswish.default, which has no other lowering: A tensor has incorrect Rank 5.
    class HardswishAea029(torch.nn.Module):
        def forward(self, x: Any) -> Any:
            return F.hardswish(x)

    model = HardswishAea029().eval()
    x = torch.tensor([
        -0.0737, -0.037, -0.0117, 0.174, 0.0736, -0.308, 0.0384, 0.0765, -0.14, 0.116,
        0.0191, -0.0733, -0.283, 0.237, 0.731, 1.95, 1.61, -1.03, -0.199, 0.713, -0.621,
        -0.683, -2.11, -0.405,
    ]).reshape(2, 1, 2, 2, 3)  # fmt: skip
    inputs = (x,)
    return model, inputs


@case(tags=["found"])
def found_pad_a910d2() -> Any:
    # [QNN] F.pad(x, [2, 3], mode="reflect") with int32 input fails to lower in fp16: HTP refused
    # aten.reflection_pad1d.default, which has no other lowering: Unsupported input/output datatypes .
    class PadA910d2(torch.nn.Module):
        def forward(self, x: Any) -> Any:
            return F.pad(x, [2, 3], mode="reflect")

    model = PadA910d2().eval()
    x = torch.tensor([[-7, -1, 8, -2], [2, 6, -9, 8]], dtype=torch.int32)
    inputs = (x,)
    return model, inputs


@case(tags=["found"])
def found_index_softshrink_b1428c() -> Any:
    # [QNN] index + softshrink with a negative index and int32 input fails to lower in fp16: inDims is
    # NULL (QNN error 1002).
    class IndexSoftshrinkB1428c(torch.nn.Module):
        def __init__(self) -> None:
            super().__init__()
            self.register_buffer("indices", torch.tensor([[0, 0], [-1, 0]]))

        def forward(self, x: Any, y: Any) -> Any:
            index = torch.ops.aten.index(x, [self.indices])
            softshrink = F.softshrink(y)
            return index, softshrink

    model = IndexSoftshrinkB1428c().eval()
    x = torch.tensor([
        9, 4, -7, -5, -8, -2, 9, 3, -5, -3, 1, 8, -5, -8, 0, 2, -5, -1, -5, 4,
    ], dtype=torch.int32).reshape(1, 2, 5, 2)  # fmt: skip
    y = torch.tensor([0.59, -0.43, 0.428])
    inputs = (x, y)
    return model, inputs


@case(tags=["found"])
def found_conv_prelu_1c7c97() -> Any:
    # [QNN] conv2d + prelu with an unbatched input fails to lower in 8a8w: no properties registered
    # for q::LeakyRelu (QNN error 1002).
    class ConvPrelu1c7c97(torch.nn.Module):
        def __init__(self) -> None:
            super().__init__()
            self.weight = torch.nn.Parameter(torch.tensor([
                0.186, -0.0988, -0.173, -0.0367, 0.126, 0.425, -0.112, -0.0668, 0.105, -0.453,
                -0.181, 0.424, 0.798, 0.0603, -0.0791, -0.48, -0.00501, -0.824, -0.00877, 0.104,
                -0.147, 0.124, 0.127, -0.205, -0.293, -0.253, -0.05, 0.173, -0.000654, 0.537,
            ]).reshape(2, 1, 3, 5))  # fmt: skip
            self.weight_1 = torch.nn.Parameter(torch.tensor([0.91]))

        def forward(self, x: Any) -> Any:
            conv = F.conv2d(x, self.weight)
            return F.prelu(conv, self.weight_1)

    torch.manual_seed(0)
    model = ConvPrelu1c7c97().eval()
    x = torch.randn(1, 4, 9)
    inputs = (x,)
    return model, inputs


@case(tags=["found"])
def found_rms_norm_cd92ec() -> Any:
    # [QNN] F.rms_norm(x, [1]) fails to lower in 8a8w: no properties registered for
    # q::rmsnorm_8_compute_mean_squared.replace (QNN error 1002).
    class RmsNormCd92ec(torch.nn.Module):
        def forward(self, x: Any) -> Any:
            return F.rms_norm(x, [1])

    model = RmsNormCd92ec().eval()
    x = torch.tensor([
        -0.212, 0.103, -0.501, 0.287, 0.167, 0.119, -0.452, -0.103, 0.0919, 0.139, 0.107,
        0.153, -0.217, 0.129, 0.111, 0.00434, 0.268, 0.00921, -0.00741, -0.29, -0.0162,
        -0.0649, -0.353, 0.214,
    ]).reshape(3, 1, 8, 1)  # fmt: skip
    inputs = (x,)
    return model, inputs


@case(tags=["found"])
def found_conv_5504c3() -> Any:
    # [QNN EP] F.conv3d(x, weight, padding="same", dilation=[2, 2, 2], groups=2) with an unbatched
    # input fails to lower in fp16: Node OpType:Conv with domain:com.ms.internal.nhwc was inserted
    # using the NHWC format as requested by QNNExe.
    class Conv5504c3(torch.nn.Module):
        def __init__(self) -> None:
            super().__init__()
            self.weight = torch.nn.Parameter(torch.tensor([
                0.163, -0.429, -0.134, 0.2, 0.576, -0.0853, 0.0914, -0.0932, -0.226, 0.0797,
                -0.0334, -0.235, 0.284, 0.0915, 0.0123, -0.21,
            ]).reshape(2, 1, 2, 2, 2))  # fmt: skip

        def forward(self, x: Any) -> Any:
            return F.conv3d(x, self.weight, padding="same", dilation=[2, 2, 2], groups=2)

    model = Conv5504c3().eval()
    x = torch.tensor([
        -0.584, -0.836, 0.571, 2.31, 0.745, 2.23, 0.184, -0.15, -0.621, -1.41, 0.984, 0.642,
        2.03, 2.57, -0.0672, 1.6, 0.313, 1.84, -0.17, 0.584, 1.91, 2.14, 1.02, 0.38, -0.951,
        -0.0369, -0.329, 0.349, -0.567, -0.917, -0.296, -0.227,
    ]).reshape(2, 2, 4, 2)  # fmt: skip
    inputs = (x,)
    return model, inputs


@case(tags=["found"])
def found_addcmul_cat_56b81e() -> Any:
    # [QNN] addcmul + cat fails to quantize in 8a8w: AttributeError: 'GraphModule' object has no
    # attribute 'addcmul'.
    class AddcmulCat56b81e(torch.nn.Module):
        def __init__(self) -> None:
            super().__init__()
            self.register_buffer("tensor1", torch.tensor([
                0.49, -0.419, -0.739, 0.0375, -0.911, -0.118, 1.43, -1.3, 0.276, 0.341, 0.502, 1.35,
                -0.63, 0.671, 2.3, 1.68, -0.313, -0.352,
            ]).reshape(3, 6))  # fmt: skip
            self.register_buffer("tensor2", torch.tensor([
                -1.69, 0.685, -0.701, 0.231, 0.013, -0.615, -1.01, -0.215, -0.194, -0.0973, -1.4,
                -0.358, -1.07, 1.2, -0.603, 0.478, 2.71, -0.172,
            ]).reshape(3, 6))  # fmt: skip

        def forward(self, x: Any, y: Any) -> Any:
            addcmul = torch.addcmul(x, self.tensor1, self.tensor2)
            return torch.cat([y, x, addcmul])

    model = AddcmulCat56b81e().eval()
    x = torch.tensor([
        -0.0949, 1.33, 0.845, -0.267, -0.578, 0.591, -0.876, 0.27, -1.9, 1.22, -0.624,
        -0.15, 0.144, 0.655, 0.398, -0.719, -1.21, -0.118,
    ]).reshape(3, 6)  # fmt: skip
    y = torch.tensor([
        -1.01, 0.683, 0.604, -0.762, -1.08, 0.127, -2.09, -0.0906, -2.43, 0.706, -1.48,
        -0.892, -0.0203, 0.559, -0.794, -0.817, -2.13, -0.587,
    ]).reshape(3, 6)  # fmt: skip
    inputs = (x, y)
    return model, inputs


@case(tags=["found"])
def found_split_cd16ad() -> Any:
    # [QNN] torch.split(x, 2) with bool input fails to quantize in 8a8w: AssertionError: Expecting
    # input to have dtype torch.float32, but got dtype: torch.bool.
    class SplitCd16ad(torch.nn.Module):
        def forward(self, x: Any) -> Any:
            (out,) = torch.split(x, 2)
            return out

    model = SplitCd16ad().eval()
    x = torch.zeros(2, 6, 2, dtype=torch.bool)
    inputs = (x,)
    return model, inputs


@case(tags=["found"])
def found_select_scatter_1bb446() -> Any:
    # [QNN] torch.select_scatter(x, src, 1, 7) with int32 input fails to quantize in 8a8w:
    # AssertionError: Expecting input to have dtype torch.float32, but got dtype: torch.int32.
    class SelectScatter1bb446(torch.nn.Module):
        def __init__(self) -> None:
            super().__init__()
            self.register_buffer("src", torch.tensor([[9, -5], [2, 9]], dtype=torch.int32))

        def forward(self, x: Any) -> Any:
            return torch.select_scatter(x, self.src, 1, 7)

    model = SelectScatter1bb446().eval()
    x = torch.tensor([
        -8, -9, 7, 0, 6, 5, 2, 7, 3, 0, 6, 1, -3, -8, -7, -5, 5, 5, -8, 5, 3, 8, 7, -8, -1,
        2, 2, -6, 1, -8, -4, -5, -4, 4, -8, 3, -8, -3, 6, -1, -7, 2, 1, 9, 1, 0, -1, 0, -4,
        3, 4, 3, 7, 1, -8, 6, 2, 0, -5, -2, -1, 0, -9, 6,
    ], dtype=torch.int32).reshape(2, 16, 2)  # fmt: skip
    inputs = (x,)
    return model, inputs


@case(tags=["found"])
def found_chunk_index_f4fd5e() -> Any:
    # [QNN] chunk + index + permute fails to run in fp16: Check failed (index_val >= 0 && index_val <
    # in.size(i)): Index -1074831358 is out of bounds for input dimen.
    class ChunkIndexF4fd5e(torch.nn.Module):
        def __init__(self) -> None:
            super().__init__()
            self.register_buffer("indices", torch.zeros(3, dtype=torch.int64))

        def forward(self, x: Any, indices_1: Any, y: Any) -> Any:
            (chunk,) = torch.chunk(x, 2)
            index = torch.ops.aten.index(chunk, [self.indices, None, indices_1])
            permute = torch.permute(y, [0, 1])
            permute_out = torch.permute(permute, [1, 0])
            return permute, permute_out, index

    model = ChunkIndexF4fd5e().eval()
    x = torch.tensor([
        1.57, 1.23, -0.936, 1.1, 0.266, 1.36, 0.187, -1.15, 0.24, 2.04, 0.425, -2.88,
        -0.382, 0.0746, -0.451, -1.07, 1.58, 0.712, 0.105, 0.923, 0.139, -0.267, -0.0439,
        -0.872, 1.43, -0.503, 2.11, 0.265, 1.34, 0.854, -0.648, -0.272,
    ]).reshape(1, 4, 8)  # fmt: skip
    indices_1 = torch.tensor([7, 7, 2])
    y = torch.tensor([
        -1.87, -0.853, -2.23, -0.272, -1.15, -1.21, -1.83, 0.192, -0.925, -0.325, 0.105,
        1.7,
    ]).reshape(3, 4)  # fmt: skip
    inputs = (x, indices_1, y)
    return model, inputs


@case(tags=["found"])
def found_remainder_or_662c03() -> Any:
    # [QNN] remainder + __or__ with int32 input fails to run in fp16: Unhandled dtype Float for
    # bitwise_or.Tensor_out.
    class RemainderOr662c03(torch.nn.Module):
        def forward(self, x: Any, y: Any, z: Any) -> Any:
            remainder = x % y
            return remainder | z

    model = RemainderOr662c03().eval()
    x = torch.tensor([
        6, 7, -5, 7, 6, 7, 9, -9, 7, -2, -9, 9, 1, 2, -6, 1, 9, 9, -1, -5, 9, -4, 9, -1, -9,
        1, 8, 0, 3, -2, 1, -7,
    ], dtype=torch.int32).reshape(2, 4, 4)  # fmt: skip
    y = torch.tensor([[[2]], [[4]]], dtype=torch.int32)
    z = torch.tensor([
        2, 1, -9, 7, 1, -9, -8, 0, 2, -6, 7, 9, 3, -2, -5, 6, 3, 6, 9, 0, 7, 2, 0, -9, -4,
        2, -2, -9, -2, -5, 2, -3,
    ], dtype=torch.int32).reshape(2, 4, 4)  # fmt: skip
    inputs = (x, y, z)
    return model, inputs


@case(tags=["found"])
def found_permute_index_fill_da3dd8() -> Any:
    # [QNN] permute + index_fill fails to serialize in fp16: Missing out variants:
    # {'prims::copy_strided'}.
    class PermuteIndexFillDa3dd8(torch.nn.Module):
        def forward(self, x: Any, index: Any) -> Any:
            permute = torch.permute(x, [2, 0, 1])
            return torch.index_fill(permute, 1, index, 1.5)

    model = PermuteIndexFillDa3dd8().eval()
    x = torch.tensor([[[2.29], [-1.14]], [[0.231], [1.93]]])
    index = torch.tensor([0])
    inputs = (x, index)
    return model, inputs


@case(tags=["found"])
def found_pow_mean_5208cf() -> Any:
    # [QNN EP] Llama's RMS normalization fails to lower in fp16: Op creation failure, op id=0x401a00000002
    # (q::ForceFormat_Crouton) total_inputs=1 (QNN error 1002).
    class PowMean5208cf(torch.nn.Module):
        def __init__(self) -> None:
            super().__init__()
            self.weight = torch.nn.Parameter(torch.tensor([0.8, 1.3]))

        def forward(self, x: Any) -> Any:
            mean = torch.mean(x**2, [-1], keepdim=True)
            return self.weight * (x * torch.rsqrt(mean + 1e-05))

    torch.manual_seed(0)
    model = PowMean5208cf().eval()
    x = torch.randn(1, 4, 2)
    inputs = (x,)
    return model, inputs
