"""The rewrites that help quantization. Imports no torch."""

from suite.records.recipe import Purpose
from suite.rewrites.row import Rewrite

# `tune` puts them into a recipe in this order. `tune.free_moves` has the order in which it tries them.
FOR_QUANTIZATION = (
    Rewrite(
        name="shrink_mask_fill",
        advice="give the attention's mask a smaller fill",
        caveat="a row in which every score is masked gets another answer, and where the attention runs in "
        "float, a masked score far above the calibration's range is no longer hidden",
        in_torch="mask_fill:shrink_mask_fill_in_torch",
        in_onnx="mask_fill:shrink_mask_fill_in_onnx",
        purpose=Purpose.ACCURACY,
    ),
    Rewrite(
        name="widen_bias_range",
        advice="keep the largest biases from overflowing int32",
        in_torch="biases:widen_bias_range_in_torch",
        purpose=Purpose.ACCURACY,
        needs_quantizer=True,
        changes_observers=True,
        idle_reason="no bias overflows in this flow's quantizer",
    ),
    Rewrite(
        name="equalize_layers",
        advice="even out the weights of neighbouring layers",
        in_torch="channel_ranges:equalize_layers_in_torch",
        in_onnx="channel_ranges:equalize_layers_in_onnx",
        purpose=Purpose.ACCURACY,
    ),
    Rewrite(
        name="smooth_outliers",
        advice="move outlier channels into the weights",
        in_torch="channel_ranges:smooth_outliers_in_torch",
        in_onnx="channel_ranges:smooth_outliers_in_onnx",
        purpose=Purpose.ACCURACY,
    ),
    Rewrite(
        name="trim_unused_ranges",
        advice="spend no steps on values that a later ReLU or GELU discards",
        in_torch="unused_ranges:trim_unused_ranges_in_torch",
        in_onnx="unused_ranges:trim_unused_ranges_in_onnx",
        purpose=Purpose.ACCURACY,
        needs_quantizer=True,
        idle_reason="no activation has a range that a later ReLU, GELU or sum leaves unused",
    ),
    Rewrite(
        name="round_by_gptq",
        advice="round the weights by GPTQ, so that their errors cancel",
        in_torch="gptq:round_by_gptq_in_torch",
        in_onnx="gptq:round_by_gptq_in_onnx",
        purpose=Purpose.ACCURACY,
        needs_quantizer=True,
        idle_reason="it fits no layer, or brings the outputs no nearer to float",
    ),
    Rewrite(
        name="correct_biases",
        advice="correct the biases for the rounding of the weights",
        in_torch="biases:correct_biases_in_torch",
        in_onnx="biases:correct_biases_in_onnx",
        purpose=Purpose.ACCURACY,
        needs_quantizer=True,
        idle_reason="its layers have no bias, or correcting them brings the outputs no nearer to float",
    ),
)
