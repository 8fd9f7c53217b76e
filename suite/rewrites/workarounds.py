"""The rewrites that go round a backend's faults. Imports no torch."""

from suite.rewrites.row import Rewrite

# A title uses the same words for an input that has such an index.
NEGATIVE_INDEX = "a negative index"

# Triage and `tune` try them in this order, which starts with those that change the least.
WORKAROUNDS = (
    Rewrite(
        name="add_batch_dimension",
        advice="add a batch dimension",
        avoids="an unbatched input",
        in_torch="arguments:add_batch_dimension_in_torch",
    ),
    Rewrite(
        name="widen_indices",
        advice="make the indices int64",
        avoids="int32 indices",
        in_torch="indexing:widen_indices_in_torch",
    ),
    Rewrite(
        name="count_indices_from_zero",
        advice="count the indices from 0",
        avoids=NEGATIVE_INDEX,
        in_torch="indexing:count_indices_from_zero_in_torch",
        in_onnx="indexing:count_indices_from_zero_in_onnx",
    ),
    Rewrite(
        name="give_default_list",
        advice="give `stride`",
        avoids="the default `stride`",
        in_torch="arguments:give_default_list_in_torch",
    ),
    Rewrite(
        name="count_axis_from_zero",
        advice="count `dim` from 0",
        avoids="a negative `dim`",
        in_torch="arguments:count_axis_from_zero_in_torch",
        in_onnx="arguments:count_axis_from_zero_in_onnx",
    ),
    Rewrite(
        name="apply_alpha",
        advice="multiply by `alpha` first",
        in_torch="arguments:apply_alpha_in_torch",
    ),
    Rewrite(
        name="square_by_multiplying",
        advice="write a square as a product",
        in_torch="arithmetic:multiply_square_in_torch",
        in_onnx="arithmetic:multiply_square_in_onnx",
    ),
    Rewrite(
        name="vector_as_matrix",
        advice="make the vector a matrix",
        in_torch="arithmetic:vector_as_matrix_in_torch",
    ),
    Rewrite(
        name="split_max_and_index",
        advice="take the value and its index apart",
        in_torch="indexing:split_max_and_index_in_torch",
    ),
    Rewrite(
        name="sort_as_topk",
        advice="use `topk` on the last axis, and cast its indices through int32",
        in_torch="indexing:sort_as_topk_in_torch",
    ),
    Rewrite(
        name="index_as_gather",
        advice="merge the indexed axes, and gather along the one that is left",
        in_torch="indexing:index_as_gather_in_torch",
        in_onnx="indexing:index_as_gather_in_onnx",
    ),
    Rewrite(
        name="mean_as_pool",
        advice="write the mean of an image as a pool",
        in_torch="pooling:mean_as_pool_in_torch",
        in_onnx="pooling:mean_as_pool_in_onnx",
    ),
    Rewrite(
        name="pad_then_pool",
        advice="pad until every window is whole, and pool without padding or `ceil_mode`",
        in_torch="pooling:pad_then_pool_in_torch",
        in_onnx="pooling:pad_then_pool_in_onnx",
    ),
    Rewrite(
        name="gather_then_pool",
        advice="gather each window to one width, and use a plain pool",
        in_torch="pooling:gather_then_pool_in_torch",
    ),
    Rewrite(
        name="pool_as_matmul",
        advice="average along each axis with a constant matrix",
        in_torch="pooling:pool_as_matmul_in_torch",
        in_onnx="pooling:pool_as_matmul_in_onnx",
    ),
    Rewrite(
        name="resize_as_gather",
        advice="gather the nearest positions along each axis",
        in_torch="resizing:resize_as_gather_in_torch",
        in_onnx="resizing:resize_as_gather_in_onnx",
    ),
    Rewrite(
        name="resize_as_matmul",
        advice="interpolate along each axis with a constant matrix",
        in_torch="resizing:resize_as_matmul_in_torch",
        in_onnx="resizing:resize_as_matmul_in_onnx",
    ),
    Rewrite(
        name="pad_as_gather",
        advice="write the padding as a gather or a concatenation",
        in_torch="padding:pad_as_gather_in_torch",
        in_onnx="padding:pad_as_gather_in_onnx",
    ),
    Rewrite(
        name="pad_before_conv",
        advice="concatenate the zeros first, and convolve without padding",
        in_torch="padding:pad_before_conv_in_torch",
        in_onnx="padding:pad_before_conv_in_onnx",
    ),
    Rewrite(
        name="spell_out_norm",
        advice="spell out the normalization in simpler ops",
        in_torch="norms:spell_out_norm_in_torch",
    ),
    Rewrite(
        name="prelu_as_relu",
        advice="write `prelu` with `relu`",
        in_torch="arithmetic:prelu_as_relu_in_torch",
    ),
    Rewrite(
        name="keep_exp_small",
        advice="keep the argument of `exp` between -30 and 0",
        in_torch="arithmetic:keep_exp_small_in_torch",
        in_onnx="arithmetic:keep_exp_small_in_onnx",
    ),
    Rewrite(
        name="fold_to_rank_4",
        advice="merge axes until no tensor has more than four",
        in_torch="ranks:fold_to_rank_4_in_torch",
        in_onnx="ranks:fold_to_rank_4_in_onnx",
    ),
    Rewrite(
        name="compute_in_float",
        advice="compute it in float",
        in_torch="arguments:compute_in_float_in_torch",
        in_onnx="arguments:compute_in_float_in_onnx",
    ),
)
