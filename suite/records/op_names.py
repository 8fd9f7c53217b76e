"""Reduces the many spellings of an op to one. Exported graphs, each framework's logs and ONNX all differ."""

import re
from functools import cache

# "aten.", "aten::" or "aten_" at the start, and an overload such as ".Tensor" or "_default" at the end.
_ATEN_PREFIX_OR_OVERLOAD = re.compile(r"^aten(?:\.|::|_)|(?:\.\w+|_default|_Tensor|_Scalar)$")
# The way to an op in Python, such as "torch.ops.", and then its namespace, such as "torchvision::".
_PATH_AND_NAMESPACE = re.compile(r"^(?:torch\.ops\.|exir_ops\.edge\.)?(?:aten\.|\w+::|\w+\.(?=\w+\.))?")
# What lowering adds to an op's name, as in "_native_batch_norm_legit_no_training" and "_safe_softmax".
_VARIANT = re.compile(r"^_?native_|^_safe_|_legit\w*|_with_indices")


@cache
def bare(name: str) -> str:
    """Return "avgpool2d" for aten.avg_pool2d.default, aten::avg_pool2d and aten_avg_pool2d_default alike."""
    name = _ATEN_PREFIX_OR_OVERLOAD.sub("", name)
    return name.removesuffix("_copy").replace("_", "").lower()


@cache
def stem(name: str) -> str:
    """Return the bare name, without any namespace, and the same for all variants that lowering makes."""
    name = _PATH_AND_NAMESPACE.sub("", name.strip())
    return bare(_VARIANT.sub("", name))


def is_named(op: str, name: str) -> bool:
    """Say whether a user who types `name` means `op`. `conv` means both conv1d and conv2d."""
    op_in_any_dimension = re.sub(r"\dd$", "", stem(op))
    return stem(name) in (stem(op), op_in_any_dimension)
