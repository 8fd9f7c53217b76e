"""Each finding whose workaround is a rewrite: wrong without it, and right with it, wholly on HTP."""

import numpy as np
import onnx
import pytest
import torch

from suite.records.result import Status
from tests.rewrites.spellings import graph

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


def rows_of(table):
    return [pytest.param(rewrite, *row, id=row[0]) for rewrite, rows in table.items() for row in rows]


def recipe_of(rewrite, folder):
    (folder / "recipe.toml").write_text(f'[[rewrites]]\nname = "{rewrite}"')
    return str(folder / "recipe.toml")


def assert_mended(finding, plain, rewritten):
    assert finding.startswith(f"{plain.status}-"), plain.message
    assert (rewritten.status, rewritten.partitions) == (Status.PASS, 1), rewritten.message


@pytest.mark.parametrize(("rewrite", "finding", "flow", "where", "case"), rows_of(IN_CASES))
def test_a_rewrite_mends_a_pytorch_model(attempt, tmp_path, rewrite, finding, flow, where, case):
    rewritten = attempt(where, case, flow, recipe=recipe_of(rewrite, tmp_path))
    assert_mended(finding, attempt(where, case, flow).result, rewritten.result)


@pytest.mark.parametrize(("rewrite", "finding", "build"), rows_of(IN_FILES))
def test_a_rewrite_mends_an_onnx_file(attempt, tmp_path, rewrite, finding, build):
    torch.manual_seed(0)
    model, tensors = build()
    file, inputs = tmp_path / "model.onnx", str(tmp_path / "inputs.npz")
    onnx.save(model, file)
    np.savez(inputs, **{value.name: x.numpy() for value, x in zip(model.graph.input, tensors, strict=True)})
    rewritten = attempt(file, "model", "ort_qnn", inputs=inputs, recipe=recipe_of(rewrite, tmp_path))
    assert_mended(finding, attempt(file, "model", "ort_qnn", inputs=inputs).result, rewritten.result)


@pytest.mark.parametrize("flow", ["qnn", "ort_qnn"])
def test_a_rewrite_brings_an_encoders_mask_onto_htp(attempt, tmp_path, flow):
    assert attempt(HERE, "padding_mask", flow).result.status is Status.FALLBACK
    rewritten = attempt(HERE, "padding_mask", flow, recipe=recipe_of("index_as_gather", tmp_path)).result
    assert (rewritten.status, rewritten.partitions) == (Status.PASS, 1), rewritten.message
