"""Judges one output against its reference. Works on NumPy arrays, and knows nothing of flows."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from suite.judge.bounds import Array, Bound, bound_for, decibels, rms, same_class
from suite.result import Problem

# Wrong answers have measured up to 13 dB, and right simulations of deep networks 14 dB and over.
LOST_SIGNAL_DB = 13.0
_LOST_SHARE = 0.25
_FILL_RATIO = 16
_FP16_MAX = 65504.0

Values = NDArray[Any]


@dataclass(frozen=True)
class Right:
    required_db: float | None = None


@dataclass(frozen=True)
class Unsure:
    reason: str


@dataclass(frozen=True)
class Wrong:
    problem: Problem
    detail: str
    required_db: float | None = None


Opinion = Right | Unsure | Wrong


@dataclass(frozen=True)
class Yardstick:
    """What one output is measured with."""

    reference: Values
    floor: float
    # Answers that the precision explains. Costly, so asked for only when the floor alone is not met.
    trials: Callable[[], Sequence[Values]]
    bits: int | None = None
    simulation: Values | None = None
    # An all-zero reference has no scale of its own.
    input_scale: float = 0.0
    # A quantizer rightly swaps an infinite constant for a finite one.
    clamps: bool = False


def judge_values(actual: Values, yardstick: Yardstick) -> Opinion:
    """`actual` has the reference's shape and dtype."""
    if actual.size == 0:
        return Right()
    judge = _judge_floats if actual.dtype.kind == "f" else _judge_exactly
    known = [] if yardstick.simulation is None else [yardstick.simulation]
    with np.errstate(all="ignore"):
        opinion = judge(actual, yardstick, known)
        if isinstance(opinion, Wrong) or (isinstance(opinion, Unsure) and judge is _judge_exactly):
            trials = [each for each in yardstick.trials() if each.shape == actual.shape]
            opinion = judge(actual, yardstick, [*known, *trials])
    return opinion


def measure(actual: Values, reference: Values) -> tuple[float, float, float]:
    """SQNR in dB, and the largest and the mean error, where both are finite."""
    got, expected = _flat(actual), _flat(reference)
    finite = np.isfinite(got) & np.isfinite(expected)
    if not finite.any():
        return decibels(0.0, float(not same_class(got, expected).all())), 0.0, 0.0
    error = np.abs(got[finite] - expected[finite])
    return decibels(rms(expected[finite]), rms(error)), float(error.max()), float(error.mean())


def _flat(values: Values) -> Array:
    return values.astype(np.float64).reshape(-1)


def _where(index: int, shape: tuple[int, ...]) -> str:
    return f"element {[int(each) for each in np.unravel_index(index, shape)]}" if shape else "the value"


def _decoys(reference: Values) -> Iterator[tuple[str, Values]]:
    """Wrong answers that a check worth the name would refuse."""
    if reference.any():
        yield "zeros", np.zeros_like(reference)
    if (reference != reference[0]).any():
        shuffled = np.random.default_rng(0).permutation(reference)
        yield "shuffled values", shuffled if (shuffled != reference).any() else np.roll(reference, 1)


def _judge_exactly(actual: Values, yardstick: Yardstick, samples: Sequence[Values]) -> Opinion:
    got, reference = actual.reshape(-1), yardstick.reference.reshape(-1)
    answers = np.stack([reference, *(each.reshape(-1) for each in samples)])
    unseen = ~(answers == got).any(axis=0)
    wrong = unseen & (answers == reference).all(axis=0)
    flips = 0 if yardstick.simulation is None else int((answers[1] != reference).sum())
    # Trials disturb float inputs only, so they cannot find every value that quantization can flip.
    if wrong.any() and (got != reference).sum() > 2 * flips:
        first = int(np.argmax(wrong))
        return Wrong(
            Problem.VALUES,
            f"{int(wrong.sum())} of {got.size} values differ; "
            f"{_where(first, actual.shape)} is {got[first]}, expected {reference[first]}",
        )
    if unseen.any():
        return Unsure(f"{int(unseen.sum())} values differ where a tie or rounding decides the answer")
    if flips > _LOST_SHARE * got.size:
        return Unsure("the quantizer's simulation has lost the signal")
    if (got != reference).any():
        for name, decoy in _decoys(reference):
            if (answers == decoy).any(axis=0).all():
                return Unsure(f"ties and rounding decide so much that {name} would pass too")
    return Right()


def _judge_floats(actual: Values, yardstick: Yardstick, samples: Sequence[Values]) -> Opinion:
    got, reference = _flat(actual), _flat(yardstick.reference)
    answers = [_flat(each) for each in samples]
    held = np.ones(got.size, dtype=bool)
    for answer in answers:
        held &= same_class(answer, reference)
    if yardstick.clamps:
        held &= ~(np.abs(reference) >= _FP16_MAX) | (got == reference)

    beyond = Unsure(f"the precision cannot hold {int((~held).sum())} of {got.size} values")
    if held.mean() < 0.5:
        # The rest went through the same overflow, and came out finite by luck.
        return beyond
    if (stray := held & ~same_class(got, reference)).any():
        first = int(np.argmax(stray))
        return Wrong(
            Problem.NONFINITE,
            f"NaN or Inf differs at {int(stray.sum())} of {got.size} values; "
            f"{_where(first, actual.shape)} is {got[first]:.6g}, expected {reference[first]:.6g}",
        )
    opinions = [
        _judge_part(part, got, reference, answers, yardstick)
        for part in _parts(reference, np.flatnonzero(held & np.isfinite(reference)))
    ]
    if not held.all():
        opinions.insert(0, beyond)
    ranked = (each for kind in (Wrong, Unsure, Right) for each in opinions if isinstance(each, kind))
    return next(ranked, Right())


def _parts(reference: Array, judged: NDArray[np.intp]) -> Iterator[NDArray[np.intp]]:
    """All of it; and, since a large fill value such as a mask's would hide the data, the data alone."""
    if not judged.size:
        return
    yield judged
    sizes = np.abs(reference[judged])
    rest = sizes < sizes.max()
    if (~rest).sum() > 1 and sizes[rest].any() and sizes.max() > _FILL_RATIO * sizes[rest].max():
        yield judged[rest]


def _judge_part(
    part: NDArray[np.intp], actual: Array, whole: Array, answers: Sequence[Array], yardstick: Yardstick
) -> Opinion:
    got, reference = actual[part], whole[part]
    samples = [answer[part] for answer in answers]
    bound = bound_for(reference, samples, yardstick.floor, yardstick.bits)
    simulated = samples[:1] if yardstick.simulation is not None else []
    required = decibels(bound.scale, bound.allowed) if bound.scale else None

    if violation := _violation(bound, got, [*simulated, reference]):
        if not bound.scale and np.abs(got).max() <= yardstick.floor * yardstick.input_scale:
            return Unsure("the reference is all zeros, and the output is nearly so")
        detail, index = violation
        where = "" if index is None else _where(int(part[index]), yardstick.reference.shape) + " "
        return Wrong(Problem.VALUES, where + detail, required)
    if simulated and (level := decibels(bound.scale, rms(simulated[0] - reference))) < LOST_SIGNAL_DB:
        return Unsure(f"the quantizer's simulation has lost the signal ({level:.1f} dB)")
    if simulated and rms(simulated[0] - reference) > bound.allowed < rms(got - reference):
        # As when a quantizer gives an op one input's range, and clips the other.
        return Unsure(f"the quantizer's simulation is far off at some values ({level:.1f} dB)")
    if (got == reference).all() and (reference == reference[0]).all():
        return Right(required)
    if decibels(bound.scale, bound.noise) < LOST_SIGNAL_DB:
        return Unsure("the precision cannot hold the answer: rounding alone loses the signal")
    for name, decoy in _decoys(reference):
        if not _violation(bound, decoy, [*simulated, reference]):
            return Unsure(f"{name} would pass too")
    return Right(required)


def _violation(bound: Bound, got: Array, targets: Sequence[Array]) -> tuple[str, int | None] | None:
    """A backend may follow the simulation, or do better than it by fusing ops."""
    violations = [bound.violation(got, target) for target in targets]
    return None if None in violations else violations[-1]
