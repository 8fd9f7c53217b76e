"""What real models commonly hold, which puts a finding first. It plays no part in naming a root."""

from collections.abc import Sequence

from suite.records.triggers import essential

# The ops of the 35 models in the `models` suite, as torch.export and as ONNX name them.
_OPS = """
    adaptive_avg_pool2d add alias avg_pool2d batch_norm cat chunk clamp clamp_min clone contiguous conv1d
    conv2d conv_transpose2d div dropout einsum embedding eq exp expand expand_as fill flatten gelu glu
    group_norm hardsigmoid hardswish hardtanh index index_put instance_norm layer_norm linalg_vector_norm
    linear lstm masked_fill matmul max_pool2d mean mul ne neg new_zeros pad permute pixel_shuffle relu
    repeat_interleave reshape rms_norm roll scaled_dot_product_attention select sigmoid silu slice softmax
    squeeze sub swapaxes tanh transpose unflatten unsqueeze upsample_bilinear2d upsample_nearest2d view zero
    zeros zeros_like
    Add AveragePool BatchNormalization Clip Concat Conv ConvTranspose DepthToSpace Div Expand Gather GatherND
    Gelu Gemm HardSigmoid HardSwish InstanceNormalization LSTM LayerNormalization MatMul MaxPool Mul Neg Pad
    Pow Reciprocal ReduceL2 ReduceMean Relu Reshape Resize ScatterND Sigmoid Slice Softmax Split Sqrt Squeeze
    Tanh Transpose Unsqueeze Where
"""
_COMMON_OPS = frozenset(_OPS.split())
# The starts of the facts that make a use of a common op a rare one.
_RARE_FACTS = ("input: unbatched", "dtype: int", "dtype: uint", "dtype: bool", "dtype: float64")


def is_common(op: str, facts: Sequence[str] = ()) -> bool:
    """Tell whether real models commonly hold this op, used as these facts say."""
    is_rare_use = any(fact.startswith(_RARE_FACTS) for fact in essential(facts))
    return short_name(op).strip("_") in _COMMON_OPS and not is_rare_use


def short_name(op: str) -> str:
    """Return `add_` for `aten.add_.Tensor`. An ONNX op's name is short already."""
    return op.split(".")[1] if "." in op else op
