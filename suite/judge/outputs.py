"""Judges one output against its reference. Works on NumPy arrays, and knows nothing of flows."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, Generic, TypeVar

import numpy as np
from numpy.typing import NDArray

from suite.judge.bounds import (
    FLOAT32_FLOOR,
    LOST_SIGNAL_DB,
    Array,
    Bound,
    bound_for,
    decibels,
    rms,
    same_class,
    step_noise,
)
from suite.judge.parts import Parts
from suite.judge.prose import name_region, name_signal
from suite.judge.regions import Mask
from suite.judge.survival import Survival
from suite.records.result import Check, Region, Violation

_LOST_SHARE = 0.25
_FILL_RATIO = 16
_PART_APART_DB = 10.0
FP16_MAX = 65504.0
# From this many values on, a simulation's own error is a good measure of its noise.
STEADY_VALUES = 32

Values = NDArray[Any]
Answer = TypeVar("Answer")


@dataclass(frozen=True)
class Right:
    required_db: float | None = None
    warning: str = ""


@dataclass(frozen=True)
class Unsure:
    reason: str


@dataclass(frozen=True)
class Wrong:
    violation: Violation
    required_db: float | None = None


Opinion = Right | Unsure | Wrong
_ALL_NOISE = Unsure("the precision cannot hold the answer: rounding alone loses the signal")


@dataclass(frozen=True)
class Trials(Generic[Answer]):
    """Answers that the precision explains: with each op rounded, and from inputs moved by half a step."""

    rounded: Sequence[Answer] = ()
    jittered: Sequence[Answer] = ()
    # Whether no more are to be had.
    final: bool = False


@dataclass(frozen=True)
class Expectation:
    """What one output is held to."""

    reference: Values
    floor: float
    # Ever more trials. They are costly, so the next lot is asked for only while a check fails.
    trials: Callable[[], Iterator[Trials[Values]]]
    bits: int | None = None
    simulation: Values | None = None
    # An all-zero reference has no scale of its own.
    input_scale: float = 0.0
    # A quantizer rightly swaps an infinite constant for a finite one.
    clamps: bool = False

    def answers(self, trials: Trials[Values]) -> list[Values]:
        """The simulation's comes first."""
        return [*([] if self.simulation is None else [self.simulation]), *trials.rounded, *trials.jittered]


def judge_values(actual: Values, expected: Expectation) -> Opinion:
    """`actual` has the reference's shape and dtype."""
    if actual.size == 0:
        return Right()
    with np.errstate(all="ignore"):
        if actual.dtype.kind != "f":
            opinion = _judge_exactly(actual, expected, Trials())
            return (
                opinion
                if isinstance(opinion, Right)
                else _judge_exactly(actual, expected, [*expected.trials()][-1])
            )
        opinion = _judge_floats(actual, expected, Trials())
        if isinstance(opinion, Wrong):
            opinion = _judge_floats(actual, expected, [*expected.trials()][-1])
        if opinion == _ALL_NOISE:
            return opinion
        if not isinstance(opinion, Wrong):
            return _gravest([opinion, judge_parts(actual, expected)])
        if (
            opinion.violation.kind is Check.SQNR
            and (level := opinion.violation.measured or 0) > LOST_SIGNAL_DB
        ):
            # Where the output is not wrong all over, a part of it says more.
            part = judge_parts(actual, expected)
            if isinstance(part, Wrong) and (part.violation.measured or 0) < level - _PART_APART_DB:
                return part
        return opinion


def measure(actual: Values, reference: Values) -> tuple[float, float, float]:
    """SQNR in dB, and the largest and the mean error, where both are finite."""
    got, expected = _flat(actual), _flat(reference)
    finite = np.isfinite(got) & np.isfinite(expected)
    if not finite.any():
        return decibels(0.0, float(not same_class(got, expected).all())), 0.0, 0.0
    error = np.abs(got[finite] - expected[finite])
    return decibels(rms(expected[finite]), rms(error)), float(error.max()), float(error.mean())


def _gravest(opinions: Sequence[Opinion]) -> Opinion:
    """Of right ones, the first, with any warning of the others."""
    for kind in (Wrong, Unsure):
        if found := next((each for each in opinions if isinstance(each, kind)), None):
            return found
    right = [each for each in opinions if isinstance(each, Right)] or [Right()]
    return replace(right[0], warning=max(each.warning for each in right))


def _flat(values: Values) -> Array:
    return values.astype(np.float64).reshape(-1)


def _element(index: int, shape: tuple[int, ...]) -> Region:
    return Region(element=[int(each) for each in np.unravel_index(index, shape)])


def _at_first(kind: Check, wrong: Mask, shape: tuple[int, ...]) -> Wrong:
    region = _element(int(np.argmax(wrong)), shape)
    return Wrong(Violation(kind=kind, region=region, measured=float(wrong.sum()), bound=0.0))


def _decoys(reference: Values) -> Iterator[tuple[str, Values]]:
    """Wrong answers that a check worth the name would refuse."""
    if reference.any():
        yield "zeros", np.zeros_like(reference)
    if (reference != reference[0]).any():
        shuffled = np.random.default_rng(0).permutation(reference)
        yield "shuffled values", shuffled if (shuffled != reference).any() else np.roll(reference, 1)


def _judge_exactly(actual: Values, expected: Expectation, trials: Trials[Values]) -> Opinion:
    got, reference = actual.reshape(-1), expected.reference.reshape(-1)
    answers = np.stack([reference, *(each.reshape(-1) for each in expected.answers(trials))])
    unseen = ~(answers == got).any(axis=0)
    wrong = unseen & (answers == reference).all(axis=0)
    flips = 0 if expected.simulation is None else int((answers[1] != reference).sum())
    # Trials disturb float inputs only, so they cannot find every value that quantization can flip.
    if wrong.any() and (got != reference).sum() > 2 * flips:
        return _at_first(Check.EXACT, wrong, actual.shape)
    if unseen.any():
        return Unsure(f"{int(unseen.sum())} values differ where a tie or rounding decides the answer")
    if flips > _LOST_SHARE * got.size:
        return Unsure("the quantizer's simulation has lost the signal")
    if (got != reference).any():
        for name, decoy in _decoys(reference):
            if (answers == decoy).any(axis=0).all():
                return Unsure(f"ties and rounding decide so much that {name} would pass too")
    return Right()


def _held(got: Array, expected: Expectation, answers: Sequence[Array]) -> Mask:
    """Where the precision can hold the answer."""
    reference = _flat(expected.reference)
    held = np.ones(got.size, dtype=bool)
    for answer in answers:
        held &= same_class(answer, reference)
    if expected.clamps:
        held &= ~(np.abs(reference) >= FP16_MAX) | (got == reference)
    if held.mean() < 0.5:
        # The rest went through the same overflow. A backend may give Inf there, or saturate and shrink them.
        held &= ~(np.abs(got) >= FP16_MAX) & ~((got * reference > 0) & (np.abs(got) < np.abs(reference)))
        if any(np.isnan(each).any() for each in answers) and not np.isnan(got).all():
            held &= ~np.isnan(got)
    return held


def _judge_floats(actual: Values, expected: Expectation, trials: Trials[Values]) -> Opinion:
    got, reference = _flat(actual), _flat(expected.reference)
    answers = [_flat(each) for each in expected.answers(trials)]
    held = _held(got, expected, answers)
    stray = held & ~same_class(got, reference)
    if not any(np.isnan(each).any() for each in (reference, *answers)) and np.isnan(got).all():
        # An overflow explains an infinity.
        stray = np.isnan(got)
    if stray.any():
        return _at_first(Check.NONFINITE, stray, actual.shape)
    opinions = [
        _judge_together(part, region, got, expected, answers, len(trials.jittered))
        for part, region in _with_and_without_fill(reference, np.flatnonzero(held & np.isfinite(reference)))
    ]
    if not held.all():
        beyond = int((~_held(reference, expected, answers)).sum()) or int((~held).sum())
        opinions.insert(0, Unsure(f"the precision cannot hold {beyond} of {got.size} values"))
    return _gravest(opinions)


def _with_and_without_fill(
    reference: Array, judged: NDArray[np.intp]
) -> Iterator[tuple[NDArray[np.intp], Region]]:
    """All of it; and, since a large fill value such as a mask's would hide the data, the data alone."""
    if not judged.size:
        return
    yield judged, Region()
    sizes = np.abs(reference[judged])
    rest = sizes < sizes.max()
    if (~rest).sum() > 1 and sizes[rest].any() and sizes.max() > _FILL_RATIO * sizes[rest].max():
        yield judged[rest], Region(least=0.0, most=float(f"{2 * sizes[rest].max():.2g}"))


def _judge_together(
    part: NDArray[np.intp],
    region: Region,
    actual: Array,
    expected: Expectation,
    answers: Sequence[Array],
    jittered: int,
) -> Opinion:
    got, reference = actual[part], _flat(expected.reference)[part]
    samples = [answer[part] for answer in answers]
    simulated = samples[:1] if expected.simulation is not None else []
    # Moved inputs then only show which decisions can flip: they add noise that no backend has.
    steady = bool(simulated) and part.size >= STEADY_VALUES
    bound = bound_for(
        reference, samples, expected.floor, expected.bits, len(samples) - jittered * steady, bool(simulated)
    )
    required = decibels(bound.scale, bound.allowed) if bound.scale else None

    if found := _violation(bound, got, [*simulated, reference]):
        if not bound.scale and np.abs(got).max() <= expected.floor * expected.input_scale:
            return Unsure("the reference is all zeros, and the output is nearly so")
        if found.region.element:
            region = _element(int(part[found.region.element[0]]), expected.reference.shape)
        if found.kind is Check.ZEROS:
            found = replace(found, bound=max(bound.allowed, expected.floor * expected.input_scale))
        return Wrong(replace(found, region=region), required)
    if simulated and (level := decibels(bound.scale, rms(simulated[0] - reference))) < LOST_SIGNAL_DB:
        return Unsure(f"the quantizer's simulation has lost the signal ({level:.1f} dB)")
    if simulated and rms(simulated[0] - reference) > bound.far < rms(got - reference):
        # As when a quantizer gives an op one input's range, and clips the other.
        return Unsure(f"the quantizer's simulation is far off at some values ({level:.1f} dB)")
    if (got == reference).all() and (reference == reference[0]).all():
        return Right(required)
    if decibels(bound.scale, bound.noise) < LOST_SIGNAL_DB:
        return _ALL_NOISE
    for name, decoy in _decoys(reference):
        if not _violation(bound, decoy, [*simulated, reference]):
            return Unsure(f"{name} would pass too")
    return Right(required)


def _violation(bound: Bound, got: Array, targets: Sequence[Array]) -> Violation | None:
    """A backend may follow the simulation, or do better than it by fusing ops."""
    violations = [bound.violation(got, target) for target in targets]
    return None if None in violations else violations[-1]


def judge_parts(actual: Values, expected: Expectation) -> Opinion:
    """Judge each part of a float output at its own scale."""
    if actual.size == 1 or (expected.simulation is None and np.array_equal(actual, expected.reference)):
        return Right()
    lots, trials = expected.trials(), Trials[Values]()
    while True:
        parts, error = _parts(actual, expected, trials)
        survival = parts.survival(error)
        violation = parts.violation(error) or (survival.violation() if survival else None)
        if not violation or trials.final:
            break
        trials = next(lots)
    if violation and not (trials.rounded or trials.jittered):
        where = name_region(violation.region) or "the error"
        return Unsure(f"no trial ran to tell whether rounding explains {where}")
    if violation:
        return Wrong(violation)
    return _judge_simulation(parts, survival) if parts.simulated else Right()


def _judge_simulation(parts: Parts, survival: Survival | None) -> Opinion:
    """Say which part the simulation itself loses, since the backend cannot be held to that part."""
    opinion: Opinion = Right()
    if lost := parts.lost_in_simulation():
        region, is_large = lost
        reason = f"quantization wipes out {name_region(region)}"
        if is_large:
            return Unsure(reason)
        opinion = Right(warning=f"{reason}, so that part is not checked")
    if survival and (unchecked := survival.unchecked()):
        signal = name_signal(unchecked.region, keeps_mean=unchecked.keeps_mean)
        reason = f"quantization leaves too little of {signal} to check it"
        if unchecked.is_large:
            return Unsure(reason)
        if not lost:
            opinion = Right(warning=reason)
    return opinion


def _parts(actual: Values, expected: Expectation, trials: Trials[Values]) -> tuple[Parts, Array]:
    got, reference = _flat(actual), _flat(expected.reference)
    answers = [_flat(each) for each in expected.answers(trials)]
    judged = _held(got, expected, answers) & np.isfinite(reference) & np.isfinite(got)

    def shaped(values: Array) -> Array:
        return np.where(judged, values, 0.0).reshape(actual.shape)

    kept = shaped(reference)
    parts = Parts(
        judged.reshape(actual.shape),
        kept,
        [shaped(each - reference) for each in answers],
        step_noise(kept, expected.bits),
        # This much cancellation is explained in fp32, with no trial.
        least_noise=rms(kept) * 2.0**-23 * (expected.floor == FLOAT32_FLOOR),
        simulated=expected.simulation is not None,
        final=trials.final,
        jittered=len(trials.jittered),
    )
    return parts, shaped(got - reference)
