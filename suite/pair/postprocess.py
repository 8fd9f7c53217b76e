"""The user's --postprocess file, which turns a model's outputs into those to judge. Runs in the child."""

from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np

from suite.core.errors import Refusal, UsageError
from suite.flows.base import Tensors
from suite.judge import Calls, Tensor
from suite.sources.python_cases import import_file
from suite.sources.tensors import widen_bfloat16

_HOW_TO_DEFINE = (
    "Define postprocess(inputs, outputs), which takes two lists of arrays and returns a list of arrays."
)


class Postprocess:
    """The `postprocess` function of a user's file."""

    def __init__(self, file: str) -> None:
        self.file = file
        try:
            self._function: Callable[..., Any] = import_file(Path(file).absolute()).postprocess
        except Exception as error:
            raise UsageError(
                f"cannot load {file}: {type(error).__name__}: {error}. {_HOW_TO_DEFINE}"
            ) from None

    def __call__(self, inputs: Tensors, outputs: Sequence[Tensor]) -> list[Tensor]:
        """Postprocess one call. The user's function gets copies, which it may write to."""
        input_arrays = [widen_bfloat16(tensor).numpy().copy() for tensor in inputs]
        returned = self._function(input_arrays, [tensor.values.copy() for tensor in outputs])
        items = returned if isinstance(returned, list | tuple) else [returned]
        arrays = [np.asarray(item) for item in items]
        # NumPy's kinds of dtype: boolean, signed, unsigned and float.
        if not arrays or any(array.dtype.kind not in "biuf" for array in arrays):
            raise UsageError(f"{self.file} returned {returned!r:.80}. {_HOW_TO_DEFINE}")
        return [Tensor(array, array.dtype.name) for array in arrays]

    def check_reads_outputs(
        self, calls: Sequence[Tensors], reference: Calls, required: Collection[str]
    ) -> list[int]:
        """Refuse a function that no wrong output could fail. Return the positions of outputs it ignores."""
        changed_by_output = [
            self._arrays_changed_by(index, calls, reference) for index in range(len(reference[0]))
        ]
        if not any(changed_by_output):
            raise Refusal(
                f"what {self.file} returns does not depend on the model's outputs, so it would check "
                f"nothing. {_HOW_TO_DEFINE} The inputs come first."
            )
        if "top1" in required and not any(0 in changed for changed in changed_by_output):
            raise Refusal(
                f"--require top1 measures the first array that {self.file} returns, which does not depend "
                "on the model's outputs. Return the scores first."
            )
        return [index for index, changed in enumerate(changed_by_output) if not changed]

    def _arrays_changed_by(self, index: int, calls: Sequence[Tensors], reference: Calls) -> set[int]:
        """Return the positions of the returned arrays that change when one of the outputs is wrong."""
        changed: set[int] = set()
        for inputs, outputs in zip(calls, reference, strict=True):
            right = self(inputs, outputs)
            for wrong in _wrong_versions(outputs[index]):
                # A function that raises on made-up values has still shown nothing of what it returns.
                with suppress(Exception), np.errstate(all="ignore"):
                    returned = self(inputs, [*outputs[:index], wrong, *outputs[index + 1 :]])
                    changed |= _differing(right, returned)
            if len(changed) >= len(right):
                break
        return changed


def unread_warnings(output_names: Sequence[str], unread: Sequence[int]) -> list[str]:
    """Return a warning that names the outputs at these positions, which the postprocess ignores."""
    if not unread:
        return []
    names = ", ".join(output_names[index] for index in unread)
    return [f"--postprocess does not use {names}, whose values are therefore not checked"]


def _wrong_versions(output: Tensor) -> Iterator[Tensor]:
    """Yield answers of the output's shape that are wrong in ways which no threshold or argmax survives."""
    values = output.values
    generator = np.random.default_rng(0)
    versions = [np.zeros_like(values), np.ones_like(values), generator.permutation(values.ravel())]
    if values.dtype.kind == "f":
        size = 1 + np.abs(np.nan_to_num(values, posinf=0, neginf=0)).max(initial=0)
        noise = generator.standard_normal(values.shape)
        versions += [values * (1 + 0.01 * noise), -values, size * noise, size * (1 + np.abs(noise))]
    for version in versions:
        yield Tensor(np.reshape(version, values.shape).astype(values.dtype), output.dtype)


def _differing(right: Sequence[Tensor], returned: Sequence[Tensor]) -> set[int]:
    """Return the positions of the right arrays that `returned` lacks, or has with any difference at all."""
    return {
        position
        for position, tensor in enumerate(right)
        if position >= len(returned)
        or not np.array_equal(tensor.values, returned[position].values, equal_nan=True)
    }
