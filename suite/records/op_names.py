"""One op has many spellings: in an exported graph, in each framework's logs, and in ONNX."""

import re
from functools import cache


@cache
def bare(name: str) -> str:
    """The same for aten.avg_pool2d.default, aten::avg_pool2d and aten_avg_pool2d_default."""
    name = re.sub(r"^aten(?:\.|::|_)|(?:\.\w+|_default|_Tensor|_Scalar)$", "", name)
    return name.removesuffix("_copy").replace("_", "").lower()


@cache
def stem(name: str) -> str:
    """Also the same for the variants that a lowering makes of one op, such as its batch norms."""
    name = re.sub(r"^(?:torch\.ops\.|exir_ops\.edge\.)?(?:aten\.|\w+::|\w+\.(?=\w+\.))?", "", name.strip())
    return bare(re.sub(r"^_?native_|^_safe_|_legit\w*|_with_indices", "", name))


def is_named(op: str, name: str) -> bool:
    """Whether a user who says `name` means `op`. `conv` means conv1d and conv2d."""
    return stem(name) in (stem(op), re.sub(r"\dd$", "", stem(op)))
