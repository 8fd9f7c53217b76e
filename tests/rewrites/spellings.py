"""Small models that each rewrite must fit, with the arguments on which a slip would change the answer."""

import math

import numpy as np
import onnx
import torch
import torch.nn.functional as F
from torch import nn

from suite.ops._kit import Fn, distinct, trained

IMAGE = (2, 3, 7, 6)
VOLUME = (2, 2, 5, 4, 3)


def on(function, *shapes, **state):
    """Return a builder of a function or a module, with inputs that are tensors or their shapes."""

    def build():
        inputs = [shape if torch.is_tensor(shape) else distinct(*shape) for shape in shapes]
        model = trained(function) if isinstance(function, nn.Module) else Fn(function, **state)
        return model.eval(), inputs

    return build


def resize(shape, **options):
    return on(lambda x: F.interpolate(x, **options), shape)


def window_attention(x, bias):
    windows = x.reshape(2, 4, 2, 3, 2, 3).permute(0, 2, 4, 3, 5, 1).reshape(2, 4, 9, 4)
    heads = windows.reshape(2, 4, 9, 2, 2).transpose(2, 3)
    weights = (torch.einsum("b g h i d, b g h j d -> b g h i j", heads * 0.5, heads) + bias).softmax(-1)
    return (weights @ heads).permute(0, 1, 3, 2, 4).contiguous().view(2, 4, 9, 4)


def rotary(x, positions, frequencies):
    halves = (frequencies[None, :, None].expand(2, -1, 1) @ positions[:, None].float()).transpose(1, 2)
    angles = torch.cat([halves, halves], -1)
    return x * angles.cos() + angles.sin()


def three_rms_norms(x):
    llama = x.float() * torch.rsqrt(x.float().pow(2).mean(-1, keepdim=True) + 0.5)
    divided = llama / (0.25 + (llama * llama).mean(x.ndim - 1, keepdim=True)).sqrt()
    return (1 / (divided.square().mean(-1, keepdim=True) + 1).sqrt() * divided).view(-1)


def computed_from_weights(x, queries, norm):
    first, second = norm(torch.zeros_like(queries) + queries).t().chunk(2)
    return x * first.sum() + second.max(0).values, queries * 2


def weight_normed(conv):
    return nn.utils.parametrizations.weight_norm(conv, dim=2)


POSITIONS = torch.tensor([[0, 1, 2], [4095, 70, 9]])
INTEGERS = torch.tensor([[3, -2, 0], [-7, 5, 1]])
IN_TORCH = {
    "add_batch_dimension": [
        on(nn.Conv2d(3, 2, 2), IMAGE[1:]),
        on(lambda q: F.scaled_dot_product_attention(q, q * 2, q), (2, 4, 3)),
    ],
    "widen_indices": [on(lambda x, rows: x[:, rows], IMAGE, torch.tensor([2, 0], dtype=torch.int32))],
    "count_indices_from_zero": [
        on(lambda x, rows: x[:, rows], IMAGE, rows=torch.tensor([-1, 0, -3])),
        on(lambda x, rows: x.index_put((rows,), x[:2] * 2), (5, 2), torch.tensor([-1, 1])),
    ],
    "give_default_list": [on(lambda x: F.max_pool2d(x, (2, 3)), IMAGE)],
    "count_axis_from_zero": [on(lambda x: torch.stack([x, x.softmax(-2)], -1).sum((-2, 0)), IMAGE)],
    "apply_alpha": [on(lambda x: torch.rsub(x.sub(1, alpha=3), x.exp(), alpha=-2).add_(x, alpha=0.5), IMAGE)],
    "square_by_multiplying": [on(lambda x: x**2 + x.square() + x**3, IMAGE)],
    "reciprocal_as_division": [on(lambda x: (1 / x, x.abs().rsqrt(), x.amax().reciprocal()), IMAGE)],
    "vector_as_matrix": [on(lambda x, v: (x @ v, v @ x.mT, v @ v), IMAGE, (6,))],
    "split_max_and_index": [on(lambda x: (*x.max(1), *x.min(-1, keepdim=True), x.max()), IMAGE)],
    "sort_as_topk": [
        on(lambda x: (*x.topk(2, 1, largest=False), *x.sort(descending=True), x.argsort(0)), IMAGE)
    ],
    "index_as_gather": [
        on(lambda x: x[torch.arange(2)[:, None, None], torch.arange(3)[None, None]], (2, 3)),
        on(lambda x, rows: x[:, rows[:, None], rows], IMAGE, rows=torch.tensor([-1, 0, 2])),
    ],
    "mean_as_pool": [on(nn.AdaptiveAvgPool2d(1), IMAGE), on(lambda x: x.mean((-1, 2)), IMAGE)],
    "pad_then_pool": [
        on(nn.AvgPool2d((3, 2), 2, (1, 0), ceil_mode=True), IMAGE),
        on(nn.AvgPool2d(3, (3, 2), 1, ceil_mode=True, count_include_pad=False), IMAGE[1:]),
        on(nn.AvgPool3d(2, divisor_override=3), VOLUME),
        on(nn.AvgPool1d(4, ceil_mode=True), (2, 3, 6)),
        on(nn.MaxPool2d(2, 2, 1, ceil_mode=True), IMAGE),
    ],
    "gather_then_pool": [on(nn.AdaptiveMaxPool2d((3, 8)), IMAGE), on(nn.AdaptiveMaxPool1d(4), (2, 3, 7))],
    "pool_as_matmul": [
        on(nn.AdaptiveAvgPool3d((3, 5, 2)), VOLUME),
        on(nn.AvgPool2d(3, 2, 1, ceil_mode=True), IMAGE),
    ],
    "resize_as_gather": [
        resize(IMAGE, scale_factor=(1.7, 0.6)),
        resize(VOLUME, size=(7, 3, 3), mode="nearest-exact"),
    ],
    "resize_as_matmul": [
        resize(IMAGE, scale_factor=(1.7, 0.6), mode="bicubic"),
        resize(IMAGE, size=(3, 9), mode="bilinear", antialias=True, align_corners=True),
        resize((2, 3, 5), size=13, mode="linear"),
        on(lambda x: torch.ops.aten.upsample_bilinear2d.default(x, [11, 4], False, 1.7, 0.7), IMAGE),  # noqa: FBT003
    ],
    "pad_as_gather": [
        *(on(lambda x, mode=mode: F.pad(x, (2, -1, 1, 3), mode), IMAGE) for mode in ("reflect", "replicate")),
        on(lambda x: F.pad(x, (2, 1, 0, 3), "circular"), IMAGE),
        on(lambda x: F.pad(x, (-1, 2, 1, -2), value=-9.0), IMAGE),
    ],
    "pad_before_conv": [
        on(nn.Conv2d(3, 2, (4, 3), padding="same", dilation=(1, 2)), IMAGE),
        on(nn.Conv1d(3, 2, 2, stride=2, padding=3), (2, 3, 5)),
    ],
    "conv1d_in_rows": [
        on(nn.Conv1d(64, 4, 3, stride=2, padding=1), (2, 64, 301)),
        on(nn.Conv1d(64, 4, 4, padding="same", dilation=3, groups=2, bias=False), (64, 131)),
        on(nn.Conv1d(64, 4, 2, stride=5, padding="valid"), (1, 64, 644)),
    ],
    "spell_out_norm": [
        on(nn.BatchNorm2d(3, eps=0.5), IMAGE),
        on(nn.InstanceNorm2d(3, eps=2.0, affine=True), IMAGE),
        on(nn.InstanceNorm1d(3, track_running_stats=True), (2, 3, 5)),
        on(nn.GroupNorm(2, 6), (2, 6, 5)),
        on(nn.RMSNorm((7, 6)), IMAGE),
    ],
    "rms_norm_as_layer_norm": [on(three_rms_norms, IMAGE), on(nn.RMSNorm(5, eps=0.5), (5,))],
    "prelu_as_relu": [on(nn.PReLU(3), IMAGE), on(nn.PReLU(), (5,))],
    "keep_exp_small": [
        on(lambda x: (F.softplus(x * 100), F.softplus(x, 2), (x * 100).logsumexp((0, 2))), IMAGE)
    ],
    "center_keys": [
        on(lambda q, k: F.scaled_dot_product_attention(q, k + 3, k, is_causal=True), IMAGE, IMAGE),
        on(lambda q, k, mask: (mask + q @ (k + 3).mT / 4).softmax(-1), IMAGE, (2, 3, 5, 6), (7, 5)),
    ],
    "keep_angles_small": [
        on(rotary, (2, 3, 4), POSITIONS, frequencies=torch.tensor([1.0, 0.03])),
        on(lambda x: ((x * 20).sin(), (x * 20).cos() * torch.arange(6.0).cos()), IMAGE),
        # These angles are not each position times one row, so no table can hold them.
        on(lambda at, row: ((at * row).sin(), (at.float() * at.float()).cos()), INTEGERS, row=distinct(3)),
    ],
    "fold_constants": [
        on(weight_normed(nn.Conv1d(4, 6, 3, groups=2)), (2, 4, 5)),
        on(computed_from_weights, (2, 3), queries=distinct(3, 4), norm=nn.LayerNorm(4)),
    ],
    "fold_to_rank_4": [
        on(window_attention, (2, 4, 6, 6), (1, 2, 9, 9)),
        on(lambda x: x.reshape(2, 3, 2, 1, 2, 3, 2).permute(4, 6, 1, 3, 5, 0, 2).reshape(12, 12), (4, 36)),
    ],
    "compute_in_float": [on(lambda x: (x // 2, x.logical_not(), x & 1), INTEGERS)],
}


def graph(inputs, body, stored="", opset=19):
    """Return a builder of an ONNX model that gives `y`. `inputs` has each input's shape, or its tensor."""

    def build():
        tensors = {
            name: given if torch.is_tensor(given) else distinct(*given) for name, given in inputs.items()
        }
        declared = ", ".join(
            f"{'float' if tensor.is_floating_point() else 'int64'}{list(tensor.shape)} {name}"
            for name, tensor in tensors.items()
        )
        text = (
            f'<ir_version: 10, opset_import: ["": {opset}]> model ({declared}) => (y) <{stored}> {{ {body} }}'
        )
        model = onnx.parser.parse_model(text)
        for number, node in enumerate(model.graph.node):
            node.name = f"node_{number}"
        return onnx.shape_inference.infer_shapes(model, strict_mode=True), list(tensors.values())

    return build


def on_image(body, stored="", opset=19):
    return graph({"x": IMAGE}, body, stored, opset)


def floats(name, *shape):
    numbers = ", ".join(map(str, np.linspace(-1, 1, math.prod(shape)).round(3)))
    return f"float{list(shape)} {name} = {{{numbers}}}"


IN_ONNX = {
    "count_indices_from_zero": [
        graph({"x": (8, 3), "rows": INTEGERS}, "y = GatherElements(x, rows)"),
        on_image("y = GatherND(x, at)", "int64[2, 2] at = {-1, 0, 0, -2}"),
    ],
    "square_by_multiplying": [on_image("y = Pow(x, two)", "float two = {2}", opset=11)],
    "reciprocal_as_division": [on_image("y = Reciprocal(x)", opset=11)],
    "break_ties": [
        graph(
            {"x": INTEGERS // 4},
            "values, at = TopK(x, k) y = Concat<axis = 0>(values, at)",
            "int64[1] k = {2}",
        ),
        graph({"x": INTEGERS.T // 4}, "values, y = TopK<axis = 0, largest = 0>(x, k)", "int64[1] k = {3}"),
    ],
    "index_as_gather": [
        on_image("y = GatherND(x, at)", "int64[2, 1, 2] at = {-1, 0, 0, 2}"),
        graph({"x": (2,)}, "y = GatherND(x, at)", "int64[2, 1] at = {0, 1}"),
    ],
    "mean_as_pool": [on_image("y = ReduceMean<axes = [-1, 2], keepdims = 0>(x)", opset=13)],
    "pad_then_pool": [
        on_image(
            "pooled = AveragePool<kernel_shape = [3, 2], strides = [3, 2], "
            "pads = [1, 0, 0, 1], ceil_mode = 1>(x) y = Abs(pooled)"
        ),
        on_image('y = AveragePool<kernel_shape = [2, 4], auto_pad = "SAME_LOWER", count_include_pad = 1>(x)'),
        on_image("y = MaxPool<kernel_shape = [2, 3], strides = [2, 2], ceil_mode = 1>(x)"),
    ],
    "pool_as_matmul": [on_image('y = AveragePool<kernel_shape = [2, 3], auto_pad = "SAME_UPPER">(x)')],
    "resize_as_gather": [
        on_image('y = Resize<nearest_mode = "ceil">(x, "", "", sizes)', "int64[4] sizes = {2, 3, 10, 4}"),
        on_image('y = Resize<axes = [3, 2]>(x, "", scales)', "float[2] scales = {1.7, 0.6}"),
    ],
    "resize_as_matmul": [
        on_image('y = Resize<mode = "cubic">(x, "", scales)', "float[4] scales = {1, 1, 0.6, 1.7}", opset=13),
    ],
    "pad_as_gather": [
        on_image(
            'y = Pad<mode = "reflect">(x, pads, "", axes)',
            "int64[4] pads = {1, 2, 0, 3}, int64[2] axes = {-1, 2}",
        ),
        on_image("y = Pad(x, pads, fill)", "int64[8] pads = {0, 0, -1, 2, 0, 1, 1, -2}, float fill = {-9}"),
    ],
    "pad_before_conv": [on_image("y = Conv<pads = [3, 0, 1, 2]>(x, w)", floats("w", 2, 3, 2, 2))],
    "conv1d_in_rows": [
        graph(
            {"x": (2, 64, 301)},
            "y = Conv<pads = [3, 1], strides = [2], dilations = [2], group = 2>(x, w, b)",
            f"{floats('w', 4, 32, 3)}, {floats('b', 4)}",
        ),
        graph({"x": (1, 64, 129)}, "y = Conv(x, w)", floats("w", 1, 64, 2), opset=11),
    ],
    "spell_out_norm": [
        graph(
            {"x": shape},
            "y = BatchNormalization<epsilon = 0.5>(x, scale, bias, mean, variance)",
            f"{floats('scale', 3)}, {floats('bias', 3)}, "
            "float[3] mean = {2, 0, 1}, float[3] variance = {1, 2, 3}",
        )
        for shape in (IMAGE, (5, 3))
    ],
    "rms_norm_as_layer_norm": [
        on_image(
            f"squares = {square} mean = ReduceMean<axes = [-1]>(squares) "
            f"sum = Add(mean, eps) root = Sqrt(sum) {end}",
            "float two = {2}, float eps = {0.5}",
            opset=17,
        )
        for square, end in [
            ("Pow(x, two)", "factor = Reciprocal(root) y = Mul(factor, x)"),
            ("Mul(x, x)", "same = Cast<to = 1>(x) y = Div(same, root)"),
        ]
    ],
    "prelu_as_relu": [on_image("y = PRelu(x, slopes)", floats("slopes", 3, 1, 1))],
    "center_keys": [
        on_image(
            "keys = Transpose<perm = [0, 1, 3, 2]>(x) scores = MatMul(x, keys) scaled = Div(scores, four) "
            "masked = Add(mask, scaled) y = Softmax(masked)",
            f"float four = {{4}}, {floats('mask', 7)}",
        )
    ],
    "keep_angles_small": [
        graph(
            {"at": POSITIONS},
            "column = Unsqueeze(at, last) real = Cast<to = 1>(column) row = Neg(stored) "
            "half = Mul(real, row) angles = Concat<axis = 2>(half, half) y = Cos(angles)",
            f"int64[1] last = {{2}}, {floats('stored', 4)}",
        ),
        on_image(
            "angles = Mul(x, twenty) sines = Sin(angles) stored = Cos(row) y = Add(sines, stored)",
            f"float twenty = {{20}}, {floats('row', 6)}",
        ),
    ],
    "fold_constants": [
        on_image(
            "length = ReduceL2(v, axes) w = Div(v, length) y = Conv(x, w)",
            f"int64[2] axes = {{0, 1}}, {floats('v', 2, 3, 2, 2)}",
        ),
        on_image(
            "first, second = Split<num_outputs = 2>(row) scaled = Mul(x, first) y = Add(scaled, second)",
            floats("row", 12),
        ),
    ],
    "keep_exp_small": [
        on_image("y = Softplus(x)"),
        on_image("y = ReduceLogSumExp(x, axes)", "int64[2] axes = {-1, 1}"),
        on_image("y = ReduceLogSumExp<keepdims = 0, axes = [2]>(x)", opset=12),
    ],
    "fold_to_rank_4": [
        graph(
            {"x": (4, 36)},
            """cut = Reshape(x, six)
            moved = Transpose<perm = [5, 1, 3, 0, 4, 2]>(cut)
            heads = Reshape(moved, five)
            scores = Einsum<equation = "bghid,bghjd->bghij">(heads, heads)
            biased = Add(scores, bias)
            weights = Softmax(biased)
            mixed = MatMul(weights, heads)
            y = Flatten(mixed)""",
            floats("bias", 2, 4, 4) + ", int64[6] six = {2, 3, 2, 2, 3, 2}, int64[5] five = {2, 3, 2, 4, 3}",
        )
    ],
    "compute_in_float": [graph({"x": INTEGERS}, "sum = Add(x, x) y = Cast<to = 9>(sum)")],
}
