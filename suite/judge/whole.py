"""Judges a float output as a whole: where its NaNs and infinities are, and how large its error is."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from suite.judge import noisy_positions, regions
from suite.judge.bounds import FP16_MAX, LOST_SIGNAL_DB, Array, Bound, bound_for, decibels, rms, same_class
from suite.judge.expectation import Expectation, Trials, Values, decoys, flat
from suite.judge.opinions import Opinion, Right, Unsure, Wrong, gravest
from suite.judge.regions import Mask
from suite.records.result import Check, Region, Violation

# From this many values on, a simulation's own error is a good measure of its noise.
STEADY_VALUES = 32
# A repeated value is a fill, such as a mask's, if it is this many times larger than every other value.
_FILL_RATIO = 16
_ALL_NOISE_REASON = "it is too sensitive to check at this precision: rounding alone changes it completely"

# Positions in a flattened output.
_Indices = NDArray[np.intp]


def judge_whole(actual: Values, expected: Expectation) -> Opinion:
    """Judge the output, and run the trials only if it would be wrong without them."""
    opinion = _judge_with_trials(actual, expected, Trials())
    if isinstance(opinion, Wrong):
        return _judge_with_trials(actual, expected, expected.all_trials())
    return opinion


def representable(actual: Array, expected: Expectation, answers: Sequence[Array]) -> Mask:
    """Return where the precision can hold the answer, since only there can a backend be held to it.

    It cannot where one of the right `answers` overflows, or otherwise differs from the reference in being
    finite. The arrays are flat.
    """
    reference = expected.flat_reference
    is_held = np.ones(actual.size, dtype=bool)
    for answer in answers:
        is_held &= same_class(answer, reference)
    if expected.clamps:
        was_clamped = (np.abs(reference) >= FP16_MAX) & (actual != reference)
        is_held &= ~was_clamped
    if is_held.mean() < 0.5:
        # Where most values overflow, the rest went through the same overflow. A backend may give Inf for
        # those too, or saturate and so shrink them. It may not give zero or the wrong sign.
        has_overflowed = np.abs(actual) >= FP16_MAX
        has_shrunk = (actual * reference > 0) & (np.abs(actual) < np.abs(reference))
        is_held &= ~has_overflowed & ~has_shrunk
        if _has_nan(answers) and not np.isnan(actual).all():
            is_held &= ~np.isnan(actual)
    return is_held


def _has_nan(answers: Sequence[Array]) -> bool:
    return any(np.isnan(answer).any() for answer in answers)


def _judge_with_trials(actual: Values, expected: Expectation, trials: Trials[Values]) -> Opinion:
    values = flat(actual)
    reference = expected.flat_reference
    answers = expected.flat_answers(trials)
    is_held = representable(values, expected, answers)

    is_wrong_class = is_held & ~same_class(values, reference)
    if not _has_nan([reference, *answers]) and np.isnan(values).all():
        # An overflow explains an infinity, but not an output of nothing but NaN.
        is_wrong_class = np.isnan(values)
    if is_wrong_class.any():
        return Wrong(regions.violation_at_first(Check.NONFINITE, is_wrong_class, actual.shape))

    opinions: list[Opinion] = []
    if not is_held.all():
        # The count is the model's own where it has one, so that the message does not depend on the backend.
        lost_count = int((~representable(reference, expected, answers)).sum()) or int((~is_held).sum())
        opinions.append(Unsure(f"the precision cannot hold {lost_count} of {values.size} values"))
    comparable = np.flatnonzero(is_held & np.isfinite(reference))
    for indices, region in _with_and_without_fill(reference, comparable):
        opinions.append(_judge_together(indices, region, values, expected, answers, len(trials.jittered)))
    return gravest(opinions)


def _with_and_without_fill(reference: Array, indices: _Indices) -> Iterator[tuple[_Indices, Region]]:
    """Yield all the indices, and then those of the data alone if a large fill value would hide the data."""
    if not indices.size:
        return
    yield indices, Region()
    sizes = np.abs(_at(indices, reference))
    is_data = sizes < sizes.max()
    is_peak_repeated = np.count_nonzero(~is_data) > 1
    if not is_peak_repeated:
        return
    data_sizes = sizes[is_data]
    if data_sizes.any() and sizes.max() > _FILL_RATIO * data_sizes.max():
        # The region ends at a round number between the data and the fill.
        yield indices[is_data], Region(least=0.0, most=float(f"{2 * data_sizes.max():.2g}"))


def _at(indices: _Indices, values: Array) -> Array:
    """Return the values at these ascending indices, without a copy where that is all of them."""
    return values if indices.size == values.size else values[indices]


def _judge_together(
    indices: _Indices,
    region: Region,
    all_values: Array,
    expected: Expectation,
    answers: Sequence[Array],
    jittered_count: int,
) -> Opinion:
    """Hold the finite values at `indices`, which `region` names, to one bound.

    `answers` are right outputs, which show how much error the precision explains. The quantizer's simulation
    comes first, if there is one. The last `jittered_count` come from inputs that were moved a little.
    """
    values = _at(indices, all_values)
    reference = _at(indices, expected.flat_reference)
    samples = [_at(indices, answer) for answer in answers]
    simulation = None if expected.simulation is None else samples[0]
    noise_count = len(samples)
    if simulation is not None and indices.size >= STEADY_VALUES:
        # Jittered inputs then only show which decisions can flip: they add noise that no backend has.
        noise_count -= jittered_count
    bound = bound_for(
        reference, samples, expected.floor, expected.bits, noise_count, simulated=simulation is not None
    )
    # The scale is the reference's RMS, so it is 0 for a reference of zeros, which has no SQNR.
    required_db = decibels(bound.scale, bound.allowed) if bound.scale else None

    violation = _violation(bound, values, reference, simulation)
    if violation and violation.kind is Check.ELEMENT:
        deviations = [sample - reference for sample in samples[:noise_count]]
        limits = noisy_positions.element_limits(deviations, indices, expected.reference.shape, bound.scale)
        bound = replace(bound, element=np.maximum(bound.element, limits))
        violation = _violation(bound, values, reference, simulation)
    if violation is None:
        return _doubt(bound, values, reference, simulation) or Right(required_db)
    # `floor` is the relative error that is always allowed. With no signal, the inputs give the scale.
    nearly_zero = expected.floor * expected.input_scale
    if not bound.scale and np.abs(values).max() <= nearly_zero:
        return Unsure("the reference is all zeros, and the output is nearly so")
    if violation.region.element:
        region = regions.element_at(int(indices[violation.region.element[0]]), expected.reference.shape)
    if violation.kind is Check.ZEROS:
        violation = replace(violation, bound=max(bound.allowed, nearly_zero))
    return Wrong(replace(violation, region=region), required_db)


def _violation(bound: Bound, values: Array, reference: Array, simulation: Array | None) -> Violation | None:
    """Return the violation against the reference, unless the values are within the bound of the simulation.

    A backend may follow the simulation, or do better than the simulation by fusing ops.
    """
    if simulation is not None and bound.violation(values, simulation) is None:
        return None
    return bound.violation(values, reference)


def _doubt(bound: Bound, values: Array, reference: Array, simulation: Array | None) -> Unsure | None:
    """Return any reason why being within the bound does not show that the values are right."""
    if simulation is not None:
        simulation_error = rms(simulation - reference)
        simulation_db = decibels(bound.scale, simulation_error)
        if simulation_db < LOST_SIGNAL_DB:
            return Unsure(f"the quantizer's simulation has lost the signal ({simulation_db:.1f} dB)")
        if simulation_error > bound.far and rms(values - reference) > bound.far:
            # This happens when a quantizer gives an op the range of one input, and so clips the other.
            return Unsure(f"the quantizer's simulation is far off at some values ({simulation_db:.1f} dB)")
    is_exact_constant = (values == reference).all() and (reference == reference[0]).all()
    if is_exact_constant:
        return None
    if decibels(bound.scale, bound.noise) < LOST_SIGNAL_DB:
        return Unsure(_ALL_NOISE_REASON, is_all_noise=True)
    for name, decoy in decoys(reference):
        if not _violation(bound, decoy, reference, simulation):
            return Unsure(f"{name} would pass too")
    return None
