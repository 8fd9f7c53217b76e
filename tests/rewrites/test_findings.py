"""Each finding whose workaround is a rewrite: wrong without it, and right with it, wholly on HTP."""

import numpy as np
import onnx
import pytest
import torch

from suite.ops.convolution import conv1d_weight_norm
from suite.records.result import Status
from tests.rewrites.spellings import floats, graph

pytestmark = pytest.mark.full

OPS, HERE = "suite.ops", "rewritable.py"
# For each rewrite: its findings, each with a flow and a case that show the fault.
IN_CASES = {
    "add_batch_dimension": [
        ("error-conv-860184", "qnn_8a8w", OPS, "conv2d_unbatched"),
        ("error-pixel-shuffle-7ca37f", "qnn", OPS, "pixel_shuffle_unbatched"),
        (
            "error-scaled-dot-product-attention-300cac",
            "ort_qnn",
            OPS,
            "found_scaled_dot_product_attention_300cac",
        ),
    ],
    "count_indices_from_zero": [
        ("mismatch-index-42c869", "qnn_8a8w", OPS, "index_negative"),
        ("mismatch-index-put-d1ac44", "qnn", OPS, "kf_index_put_negative"),
    ],
    "give_default_list": [("error-max-pool-b21caf", "qnn", OPS, "max_pool2d_default_stride")],
    "apply_alpha": [("mismatch-rsub-4838ae", "qnn", OPS, "alpha_rsub")],
    "square_by_multiplying": [("error-pow-mean-5208cf", "ort_qnn", HERE, "written_out_rms_norm")],
    "reciprocal_as_division": [("mismatch-rsqrt-d4448b", "ort_qnn_16a8w", OPS, "rms_norm_small_values")],
    "vector_as_matrix": [("error-matmul-a4505b", "qnn", OPS, "matmul_by_vector")],
    "split_max_and_index": [("crash-min-f43aee", "qnn", OPS, "pick_max_dim1")],
    "sort_as_topk": [("mismatch-argsort-cf4126", "qnn", OPS, "order_topk_smallest")],
    "index_as_gather": [("error-index-04bf50", "ort_qnn", OPS, "found_index_04bf50")],
    "mean_as_pool": [("crash-permute-mul-bd96be", "ort_qnn", HERE, "end_of_convnext")],
    "pad_then_pool": [
        ("mismatch-avg-pool-9e4241", "ort_qnn", OPS, "avg_pool2d_ceil_mode"),
        ("mismatch-avg-pool-4e4f80", "ort_qnn", OPS, "kf_avgpool_divisor"),
        ("mismatch-max-pool-348c5e", "qnn", OPS, "max_pool2d_ceil_mode_padded"),
        ("error-avg-pool-37b263", "ort_qnn", OPS, "avg_pool2d_ceil_mode_padded"),
        ("error-max-pool-e1dbcc", "ort_qnn", OPS, "max_pool2d_ceil_mode_padded"),
    ],
    "gather_then_pool": [
        ("mismatch-adaptive-max-pool-93f34f", "qnn", OPS, "adaptive_max_pool2d_uneven"),
        ("error-adaptive-max-pool-6f9a48", "ort_qnn", OPS, "adaptive_max_pool2d_uneven"),
    ],
    "pool_as_matmul": [
        ("error-adaptive-avg-pool-ba7220", "qnn", OPS, "adaptive_avg_pool2d_uneven"),
        ("error-adaptive-avg-pool-748798", "ort_qnn", OPS, "pool3d_adaptive_avg"),
        ("mismatch-avg-pool-squeeze-00a39e", "ort_qnn", OPS, "local_response_norm"),
    ],
    "resize_as_gather": [
        ("mismatch-upsample-nearest-59692e", "qnn", OPS, "resize_nearest_by_1p7"),
        ("mismatch-upsample-nearest-exact-8d30ee", "ort_qnn", OPS, "found_upsample_nearest_exact_8d30ee"),
    ],
    "resize_as_matmul": [
        ("mismatch-upsample-bilinear-25c9ec", "ort_qnn", OPS, "resize_bilinear_by_1p7"),
        ("mismatch-upsample-bilinear-aa-0bb215", "ort_qnn", OPS, "found_upsample_bilinear_aa_0bb215"),
        ("mismatch-upsample-bicubic-40750f", "qnn", OPS, "resize_bicubic_by_1p7"),
        ("mismatch-upsample-linear-8979c3", "ort_qnn", OPS, "resize1d_linear"),
        ("mismatch-upsample-linear-1c40bc", "qnn", OPS, "resize1d_linear"),
    ],
    "pad_as_gather": [
        ("mismatch-pad-1daa9f", "ort_qnn", OPS, "kf_replicate_pad"),
        ("mismatch-pad-4297e2", "ort_qnn_8a8w", OPS, "padding_value_out_of_range"),
        ("error-pad-5179a8", "qnn", OPS, "kf_negative_pad"),
    ],
    "pad_before_conv": [("error-conv-cbe7fb", "qnn", OPS, "conv1d_same_even_kernel")],
    "spell_out_norm": [
        ("mismatch-batch-norm-91540a", "qnn", OPS, "batch_norm2d_large_eps"),
        ("mismatch-batch-norm-574b41", "qnn", OPS, "batch_norm2d_no_affine"),
        ("mismatch-group-norm-0e05d3", "qnn", OPS, "group_norm_rank3_no_affine"),
        ("mismatch-instance-norm-f63eb6", "qnn", OPS, "instance_norm2d_large_eps"),
        ("mismatch-instance-norm-b4e031", "qnn", OPS, "instance_norm2d_running_stats"),
        ("error-instance-norm-fe65de", "qnn", OPS, "instance_norm1d"),
        ("error-rms-norm-66efb0", "qnn", OPS, "rms_norm_two_dims"),
    ],
    "prelu_as_relu": [("mismatch-prelu-4631a7", "qnn", OPS, "prelu_per_channel_rank3")],
    "keep_exp_small": [
        ("mismatch-softplus-2b99a9", "qnn", OPS, "large_softplus"),
        ("mismatch-softplus-a458ee", "ort_qnn", OPS, "large_softplus"),
        ("mismatch-logsumexp-131894", "ort_qnn", OPS, "large_logsumexp"),
    ],
    "fold_to_rank_4": [
        ("error-reshape-permute-21c7bf", "ort_qnn", HERE, "windows_of_maxvit"),
        ("error-hardswish-aea029", "qnn", OPS, "found_hardswish_aea029"),
        ("error-sign-d2d0e2", "ort_qnn", OPS, "found_sign_d2d0e2"),
    ],
    "compute_in_float": [("mismatch-to-5e7d05", "ort_qnn", OPS, "found_to_5e7d05")],
}
# More faults, each with its status, its flow, its case and the rewrite that mends it.
IN_REAL_MODELS = [
    ("error", "qnn", OPS, "conv1d_weight_norm", "fold_constants"),
    ("error", "ort_qnn_16a8w", OPS, "conv1d_weight_norm", "fold_constants"),
    ("error", "qnn", OPS, "layer_norm_of_constants", "fold_constants"),
    ("mismatch", "ort_qnn_16a8w", OPS, "rms_norm_small_values", "rms_norm_as_layer_norm"),
    ("inconclusive", "ort_qnn_16a8w", HERE, "rms_norm_with_outlier", "rms_norm_as_layer_norm"),
    ("mismatch", "ort_qnn_16a8w", HERE, "attention_with_shared_key", "center_keys"),
    ("mismatch", "qnn", OPS, "sin_many_periods", "keep_angles_small"),
    ("inconclusive", "qnn_16a8w", OPS, "layer_norm_large_bias", "widen_bias_range"),
]
SMALL_IMAGE = {"x": (1, 1, 4, 4)}
TO_8_BY_8 = "int64[4] sizes = {1, 1, 8, 8}"
# The findings whose models are ONNX files. Each is the model in its finding's script.
IN_FILES = {
    "count_indices_from_zero": [
        (
            "mismatch-gatherelements-75659b",
            graph({"x": (3, 3), "at": torch.tensor([[-1, -2, 0], [-2, 0, 0]])}, "y = GatherElements(x, at)"),
        ),
        (
            "mismatch-scatterelements-abfe9f",
            graph(
                {"x": (1, 5), "at": torch.tensor([[1, -3]]), "new": (1, 2)},
                "y = ScatterElements<axis = 1>(x, at, new)",
            ),
        ),
    ],
    "break_ties": [
        (
            "mismatch-topk-6f474d",
            graph(
                {"x": torch.tensor([[0, 0, 0, 0], [1, 1, 1, 1], [2, 2, 1, 1]])},
                "values, y = TopK(x, k)",
                "int64[1] k = {3}",
            ),
        )
    ],
    "pad_then_pool": [
        (
            "mismatch-averagepool-6f8ed8",
            graph(SMALL_IMAGE, "y = AveragePool<ceil_mode = 1, kernel_shape = [3, 3], strides = [2, 2]>(x)"),
        ),
        (
            "mismatch-averagepool-a0c206",
            graph({"x": (1, 3, 2, 2)}, "y = AveragePool<kernel_shape = [3, 3], pads = [2, 2, 2, 2]>(x)"),
        ),
        (
            "mismatch-averagepool-f7676f",
            graph(
                {"x": (1, 3, 32, 32)}, 'y = AveragePool<auto_pad = "SAME_LOWER", kernel_shape = [2, 2]>(x)'
            ),
        ),
    ],
    "resize_as_gather": [
        (
            "mismatch-resize-bbc8c1",
            graph(SMALL_IMAGE, 'y = Resize<nearest_mode = "ceil">(x, "", "", sizes)', TO_8_BY_8),
        ),
        (
            "mismatch-resize-2fb776",
            graph({"x": (1, 1, 2, 4)}, 'y = Resize(x, "", scales)', "float[4] scales = {1, 1, 0.6, 0.6}"),
        ),
    ],
}


WRITTEN_OUT_RMS_NORM = graph(
    {"x": torch.linspace(-0.1, 0.1, 128).reshape(1, 4, 32)},
    "squares = Mul(x, x) mean = ReduceMean(squares, last) sum = Add(mean, eps) root = Sqrt(sum) "
    "factor = Reciprocal(root) y = Mul(x, factor)",
    "int64[1] last = {-1}, float eps = {0.00001}",
)
# ONNX files with a fault that was found in a PyTorch model, or in a quantized flow.
MORE_FILES = [
    ("mismatch", "ort_qnn_16a8w", WRITTEN_OUT_RMS_NORM, "reciprocal_as_division"),
    ("mismatch", "ort_qnn_16a8w", WRITTEN_OUT_RMS_NORM, "rms_norm_as_layer_norm"),
    ("mismatch", "ort_qnn", graph({"x": torch.arange(-127.0, 129.0)}, "y = Sin(x)"), "keep_angles_small"),
    (
        "mismatch",
        "ort_qnn_8a8w",
        graph(
            {"x": (6, 4)},
            "y = BatchNormalization(x, scale, bias, mean, variance)",
            "float[4] scale = {1, 1, 1, 1}, float[4] bias = {0, 0, 0, 0}, "
            "float[4] mean = {-0.4, 0.1, -0.2, 0.3}, float[4] variance = {0.5, 0.7, 1.4, 1}",
        ),
        "spell_out_norm",
    ),
    (
        "error",
        "ort_qnn_16a8w",
        graph({"x": (2, 4, 3, 5)}, "y = PRelu(x, slopes)", floats("slopes", 4, 1, 1)),
        "prelu_as_relu",
    ),
]


def rows_of(table):
    return [pytest.param(rewrite, *row, id=row[0]) for rewrite, rows in table.items() for row in rows]


def recipe_of(rewrite, folder):
    (folder / "recipe.toml").write_text(f'[[rewrites]]\nname = "{rewrite}"')
    return str(folder / "recipe.toml")


def assert_mended(finding, plain, rewritten):
    """`finding` is a status, or a finding's name, which starts with one."""
    assert plain.status == finding.partition("-")[0], plain.message
    assert (rewritten.status, rewritten.partitions) == (Status.PASS, 1), rewritten.message


@pytest.mark.parametrize(("rewrite", "finding", "flow", "where", "case"), rows_of(IN_CASES))
def test_a_rewrite_mends_a_pytorch_model(attempt, tmp_path, rewrite, finding, flow, where, case):
    rewritten = attempt(where, case, flow, recipe=recipe_of(rewrite, tmp_path))
    assert_mended(finding, attempt(where, case, flow).result, rewritten.result)


@pytest.mark.parametrize(("status", "flow", "where", "case", "rewrite"), IN_REAL_MODELS)
def test_a_rewrite_mends_a_part_of_a_real_model(attempt, tmp_path, status, flow, where, case, rewrite):
    rewritten = attempt(where, case, flow, recipe=recipe_of(rewrite, tmp_path))
    assert_mended(status, attempt(where, case, flow).result, rewritten.result)


def test_a_table_of_angles_is_exact_to_fp16_at_late_positions(attempt, tmp_path):
    case = (HERE, "rotary_late_positions", "ort_qnn")
    assert attempt(*case).result.metrics["sqnr"] < 20
    rewritten = attempt(*case, recipe=recipe_of("keep_angles_small", tmp_path)).result
    assert (rewritten.status, rewritten.partitions) == (Status.PASS, 1), rewritten.message
    assert rewritten.metrics["sqnr"] > 60


def without_and_with(attempt, folder, build, flow, rewrite):
    torch.manual_seed(0)
    model, tensors = build()
    file, inputs = folder / "model.onnx", str(folder / "inputs.npz")
    onnx.save(model, file)
    np.savez(inputs, **{value.name: x.numpy() for value, x in zip(model.graph.input, tensors, strict=True)})
    rewritten = attempt(file, "model", flow, inputs=inputs, recipe=recipe_of(rewrite, folder))
    return attempt(file, "model", flow, inputs=inputs).result, rewritten.result


@pytest.mark.parametrize(("rewrite", "finding", "build"), rows_of(IN_FILES))
def test_a_rewrite_mends_an_onnx_file(attempt, tmp_path, rewrite, finding, build):
    assert_mended(finding, *without_and_with(attempt, tmp_path, build, "ort_qnn", rewrite))


@pytest.mark.parametrize(("status", "flow", "build", "rewrite"), MORE_FILES)
def test_a_rewrite_mends_the_same_fault_in_an_onnx_file(attempt, tmp_path, status, flow, build, rewrite):
    assert_mended(status, *without_and_with(attempt, tmp_path, build, flow, rewrite))


def test_folding_mends_a_weight_norm_in_an_onnx_file(attempt, tmp_path):
    def build():
        module, inputs = conv1d_weight_norm()
        return torch.onnx.export(module.eval(), inputs, verbose=False).model_proto, inputs

    assert_mended("error", *without_and_with(attempt, tmp_path, build, "ort_qnn_16a8w", "fold_constants"))


@pytest.mark.parametrize("flow", ["qnn", "ort_qnn"])
def test_a_rewrite_brings_an_encoders_mask_onto_htp(attempt, tmp_path, flow):
    assert attempt(HERE, "padding_mask", flow).result.status is Status.FALLBACK
    rewritten = attempt(HERE, "padding_mask", flow, recipe=recipe_of("index_as_gather", tmp_path)).result
    assert (rewritten.status, rewritten.partitions) == (Status.PASS, 1), rewritten.message
