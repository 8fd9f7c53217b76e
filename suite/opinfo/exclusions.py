"""The ops and samples that are left out, each with its reason. Names are OpInfo's, and `*` is a wildcard."""

from collections.abc import Callable
from dataclasses import dataclass
from fnmatch import fnmatchcase
from functools import cache

import torch
from torch import Tensor

from suite.opinfo.database import Sample

# For each reason, the ops that are left out whole.
OPS = {
    "random": """
        bernoulli cauchy exponential geometric log_normal multinomial normal normal.* rand_like randint
        randint_like randn randn_like uniform pca_lowrank svd_lowrank nn.functional.fractional_max_pool?d
        nn.functional.feature_alpha_dropout.with_train
    """,
    "the output is uninitialised, in whole or in part": """
        empty empty_* new_empty new_empty_strided resize_ resize_as_ _batch_norm_with_update
    """,
    "complex": """
        cdouble cfloat chalf complex polar view_as_complex stft linalg.eig linalg.eigvals
        fft.*fft fft.*fft2 fft.*fftn imag istft view_as_real nn.functional.silu.complex
    """,
    "sparse": "to_sparse sparse.*",
    "more than one answer is right: signs, bases or pivots may differ": """
        svd linalg.svd linalg.eigh linalg.qr geqrf lu linalg.lu linalg.lu_factor* linalg.ldl_factor*
        linalg.lstsq*
    """,
    "the answer depends on float32's own bits or rounding": """
        nextafter hash_tensor linalg.matrix_rank* linalg.pinv.singular
    """,
    "undefined for the negative values that it is given": "byte",
    "reads memory outside its input": "as_strided.partial_views",
    "takes no tensor, so the graph is a constant": """
        arange broadcast_shapes eye full linspace logspace ones scalar_tensor signal.windows.* tril_indices
        triu_indices zeros
    """,
    "returns no tensor": "allclose equal item",
    "for GPUs or float8 only": """
        jiterator_* bmm.triton_optimized torch._scaled_mm* torch.ops.aten._flash_attention_forward
        torch.ops.aten._efficient_attention_forward nn.functional.batch_norm.without_cudnn
    """,
    "its list of samples changes with the seed, so names would not stay put": """
        masked.std masked.var nn.functional.max_unpool?d.grad
    """,
    "only training calls it": "*_backward _softmax_backward_data",
    "torch.export cannot capture it: it branches on its data": """
        corrcoef cov nn.functional.ctc_loss nn.functional.gaussian_nll_loss
    """,
}


@dataclass(frozen=True)
class SampleRule:
    """Leaves out some samples of an op. It never reads a tensor's values, which change with the seed."""

    # Patterns of names, with spaces between them.
    ops: str
    reason: str
    applies: Callable[[Sample], bool]


SAMPLES = (
    SampleRule("*", "takes no tensor", lambda sample: not sample.tensors),
    SampleRule(
        "*",
        "sparse or complex",
        lambda sample: any(
            tensor.layout != torch.strided or tensor.is_complex() for tensor in sample.tensors
        ),
    ),
    SampleRule(
        "nn.functional.*dropout*", "random", lambda sample: sample.kwargs.get("training") is not False
    ),
    SampleRule("nn.functional.rrelu", "random", lambda sample: sample.kwargs.get("training", False)),
    SampleRule(
        "nn.functional.scaled_dot_product_attention",
        "random",
        lambda sample: sample.argument(4, "dropout_p", 0) > 0,
    ),
    SampleRule(
        "nn.functional.multi_head_attention_forward",
        "random",
        lambda sample: sample.argument(10, "dropout_p") > 0,
    ),
    SampleRule("unravel_index", "returns no tensor", lambda sample: sample.args[1] == ()),
    SampleRule(
        "topk", "the order is unspecified", lambda sample: not sample.argument(4, "sorted", default=True)
    ),
    SampleRule(
        "nn.functional.embedding nn.functional.embedding_bag",
        "max_norm rewrites the weights",
        lambda sample: sample.kwargs.get("max_norm") is not None,
    ),
    SampleRule(
        "nn.functional.one_hot",
        "torch.export cannot capture a class count that comes from the data",
        lambda sample: sample.argument(1, "num_classes", -1) == -1,
    ),
    SampleRule(
        "narrow tensor_split",
        "torch.export cannot capture a position that is a tensor",
        lambda sample: any(isinstance(argument, Tensor) for argument in sample.args[1:]),
    ),
)


def matches(name: str, patterns: str) -> bool:
    """Say whether an op's name matches any of the patterns, which have white space between them."""
    return any(fnmatchcase(name, pattern) for pattern in patterns.split())


def op_reason(name: str) -> str | None:
    """Return why an op is left out, or None if it is kept."""
    return next((reason for reason, patterns in OPS.items() if matches(name, patterns)), None)


def sample_reason(name: str, sample: Sample) -> str | None:
    """Return why a sample of this op is left out, or None if it is kept."""
    return next((rule.reason for rule in _rules(name) if rule.applies(sample)), None)


@cache
def _rules(name: str) -> list[SampleRule]:
    return [rule for rule in SAMPLES if matches(name, rule.ops)]
