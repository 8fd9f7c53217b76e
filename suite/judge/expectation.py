"""What one output is held to: its reference, and other answers that are right at the same precision."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import Any, Generic, TypeVar

import numpy as np
from numpy.typing import NDArray

from suite.judge.bounds import Array

Values = NDArray[Any]
# What one trial gives: the values of one output, or all outputs of all calls.
TrialAnswer = TypeVar("TrialAnswer")


@dataclass(frozen=True)
class Trials(Generic[TrialAnswer]):
    """A batch of answers whose errors the precision explains. A later batch includes the earlier ones."""

    # From the float model, with the inputs and results of each op rounded.
    rounded: Sequence[TrialAnswer] = ()
    # From the quantized model, on inputs that were moved by up to half a quantization step.
    jittered: Sequence[TrialAnswer] = ()
    # Whether this is the last batch.
    final: bool = False


@dataclass(frozen=True)
class Expectation:
    """The reference of one output, with the evidence of how far a right answer may be from it."""

    reference: Values
    # The error that is always allowed, as a share of the reference's RMS.
    floor: float
    # Yields ever larger batches. Trials are costly, so the next batch is asked for only while a check fails.
    trials: Callable[[], Iterator[Trials[Values]]]
    # The bits of quantized activations, or None for a float precision.
    bits: int | None = None
    simulation: Values | None = None
    # The size of the largest input, which stands in for the scale that an all-zero reference lacks.
    input_scale: float = 0.0
    # Whether the output is a quantizer's, which rightly swaps an infinite constant for a finite one.
    clamps: bool = False

    @cached_property
    def flat_reference(self) -> Array:
        return flat(self.reference)

    def all_trials(self) -> Trials[Values]:
        """Run every trial that is still to be run, and return the last batch."""
        return list(self.trials())[-1]

    def answers(self, trials: Trials[Values]) -> list[Values]:
        """Return the answers that the precision explains: any simulation first, and jittered trials last."""
        simulation = [] if self.simulation is None else [self.simulation]
        return [*simulation, *trials.rounded, *trials.jittered]

    def flat_answers(self, trials: Trials[Values]) -> list[Array]:
        return [flat(answer) for answer in self.answers(trials)]


def flat(values: Values) -> Array:
    """Return the values in one dimension and in float64, which is how the judge computes with them."""
    return values.astype(np.float64, order="C").reshape(-1)


def decoys(reference: Values) -> Iterator[tuple[str, Values]]:
    """Yield plainly wrong answers for a flat reference, each with its name.

    A check that would accept one of these could not have failed, and so supports no pass.
    """
    if reference.any():
        yield "zeros", np.zeros_like(reference)
    if (reference != reference[0]).any():
        shuffled = reference[_shuffled_indices(reference.size)]
        yield "shuffled values", shuffled if (shuffled != reference).any() else np.roll(reference, 1)


@lru_cache(maxsize=8)
def _shuffled_indices(size: int) -> NDArray[np.intp]:
    """Return the same shuffle every time. Making one takes long, and each call's outputs need the same."""
    return np.random.default_rng(0).permutation(size)
