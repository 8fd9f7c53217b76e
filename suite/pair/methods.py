"""Chooses which method of a compiled file a pair checks. A context's graphs are its methods.

Throughout, `whole` describes the file as a whole, and `file` is its name for a message.
"""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace

from suite.core.errors import UsageError, unknown
from suite.flows.base import Lowered, Slot, Tensors

_DEFAULT_METHOD = "forward"


def named(file: str, whole: Lowered, name: str) -> Lowered:
    """Return the method that --method names."""
    if not whole.methods:
        raise UsageError(f"{file} has no methods or graphs to choose from, so drop --method.")
    if name not in whole.methods:
        raise unknown(f"method or graph of {file}:", name, whole.methods)
    return whole.methods[name]()


def fitting(file: str, whole: Lowered, inputs: Tensors, outputs: Tensors) -> Lowered:
    """Return the method that a reference with these inputs and outputs stands for."""
    if _is_one_model(whole):
        return whole
    methods = {name: describe() for name, describe in whole.methods.items()}
    candidates = [
        name
        for name, method in methods.items()
        if method.built and _may_fit(method.built.inputs, inputs) and _may_fit(method.built.outputs, outputs)
    ]
    if len(candidates) == 1:
        return methods[candidates[0]]
    # Where nothing fits, `forward` is still the likely one, and its misfit makes the clearest message.
    if _DEFAULT_METHOD in (candidates or methods):
        return methods[_DEFAULT_METHOD]
    if candidates:
        raise UsageError(
            f"the reference fits several methods of {file}: {', '.join(candidates)}. "
            "Say which it stands for with --method."
        )
    raise UsageError(
        f"the reference has the inputs and outputs of no method of {file}: {', '.join(methods)}. "
        "Give --reference the model that one was made from, and name that one with --method."
    )


def every(whole: Lowered) -> list[Lowered]:
    """Return all that must be loaded to load the whole file."""
    if _is_one_model(whole):
        return [whole]
    return [describe() for describe in whole.methods.values()]


def together(methods: Sequence[Lowered]) -> Lowered:
    """Return the first method, with the placement of them all."""
    fallback_ops: Counter[str] = Counter()
    for method in methods:
        fallback_ops += Counter(method.fallback_ops)
    return replace(
        methods[0],
        fallback_ops=dict(fallback_ops),
        partitions=sum(method.partitions for method in methods),
        loaded_with=methods[1:],
    )


def left_out(whole: Lowered, checked: Sequence[Lowered]) -> list[str]:
    """Return the names of the file's methods that none of `checked` runs."""
    covered = {name for method in checked if method.built for name in method.built.covers}
    return [name for name in whole.methods if name not in covered]


def _is_one_model(whole: Lowered) -> bool:
    """Say whether there is no method to choose. An ONNX file is one model, however many graphs it calls."""
    has_named_methods = bool(whole.built and whole.built.method)
    return len(whole.methods) <= 1 or not has_named_methods


def _may_fit(slots: Sequence[Slot], tensors: Tensors) -> bool:
    """Compare sizes alone and in any order, since a file may have another dtype and layout than its model."""
    if len(slots) != len(tensors):
        return False
    for (_, shape), tensor in zip(slots, tensors, strict=True):
        static_sizes = Counter(size for size in shape if size is not None)
        if len(shape) != tensor.ndim or not static_sizes <= Counter(tensor.shape):
            return False
    return True
