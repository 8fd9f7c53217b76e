"""Keeps a backend from being blamed, or passed, where a model overflows the float16 that it declares."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Protocol, runtime_checkable

import numpy as np

from suite.judge import Calls, ErrorAllowance, Tensor, Verdict
from suite.judge.bounds import FP16_MAX
from suite.judge.expectation import Trials
from suite.judge.regions import Mask
from suite.records.result import Check, Stage, Status, Violation


@dataclass(frozen=True)
class Overflow:
    """A node's result is too large for float16, so the values that depend on it have no right answer."""

    node: str
    op: str
    # The largest size that the result has in float32, or infinity where that is not known.
    peak: float
    # For each output of each call, the values that the overflow changes.
    spoiled: Sequence[Sequence[Mask]]

    def known_part(self, reference: Calls) -> Calls:
        """Return the reference with each spoiled value marked as unknown."""
        return [
            [_unknown_at(mask, output) for mask, output in zip(masks, outputs, strict=True)]
            for masks, outputs in zip(self.spoiled, reference, strict=True)
        ]

    def excusing(self, allowance: ErrorAllowance, reference: Calls) -> ErrorAllowance:
        """Return the allowance with one more trial, by which no spoiled value is held to the reference."""
        excusing_trial = self.known_part(reference)

        def trials() -> Iterator[Trials[Calls]]:
            for batch in allowance.trials():
                yield replace(batch, jittered=[*batch.jittered, excusing_trial])

        return replace(allowance, trials=trials)

    def applied_to(self, verdict: Verdict, names: Sequence[str], *, is_postprocessed: bool) -> Verdict:
        """Return an inconclusive verdict that names the node, unless there is a fault elsewhere."""
        advice = (
            f"the model's own {self.op} (node {self.node}) overflows float16 on these inputs. "
            "Keep that node and its readers in float32, or scale its inputs down"
        )
        verdict = replace(verdict, warnings=[*verdict.warnings, advice])
        if self._has_other_fault(verdict, is_postprocessed=is_postprocessed):
            return verdict
        return replace(
            verdict,
            status=Status.INCONCLUSIVE,
            stage=Stage.COMPARE,
            rung=None,
            message=self._message(names),
            outputs=[replace(output, problem=None, violation=None) for output in verdict.outputs],
            # A requirement is measured against the reference, which is not this model's answer in float16.
            blind=True,
        )

    def _has_other_fault(self, verdict: Verdict, *, is_postprocessed: bool) -> bool:
        """Say whether the verdict is a mismatch that the overflow cannot have caused."""
        if verdict.status is not Status.MISMATCH:
            return False
        if verdict.stage is not Stage.RUN:
            return True
        violations = [output.violation for output in verdict.outputs if output.violation]
        return not all(
            self._explains(violation, is_postprocessed=is_postprocessed) for violation in violations
        )

    def _explains(self, violation: Violation, *, is_postprocessed: bool) -> bool:
        """Say whether the overflow may have caused a violation that `excusing` could not prevent."""
        masks = self.spoiled[violation.call]
        if violation.kind in (Check.COUNT, Check.DTYPE):
            return False
        if is_postprocessed:
            # A postprocess may carry a spoiled value into any of its results.
            return any(mask.any() for mask in masks)
        mask = masks[violation.output]
        return bool(mask.size and mask.all())

    def _message(self, names: Sequence[str]) -> str:
        name = next(names[index] for masks in self.spoiled for index, mask in enumerate(masks) if mask.any())
        size = f"reaches {self.peak:.3g}" if math.isfinite(self.peak) else "overflows"
        return (
            f"{name}: the model's own {self.op} (node {self.node}) {size}, and the float16 that it declares "
            f"holds {FP16_MAX:.0f} at most, so this output has no right answer"
        )


@runtime_checkable
class HidesOverflow(Protocol):
    """A subject whose reference may be computed in more bits than the model declares."""

    def overflow(self) -> Overflow | None: ...


def _unknown_at(mask: Mask, output: Tensor) -> Tensor:
    """Return the output with NaN at the mask. Integers and booleans have no NaN, and get another value."""
    values = output.values
    unknown = np.nan if values.dtype.kind == "f" else values == 0
    return replace(output, values=np.where(mask, unknown, values).astype(values.dtype))
