"""Judges a call whose few values lie near zero by chance, at the scale that the other calls show.

Two logits are both near zero when a classifier is undecided. Their error is no smaller for that, since it
comes from the same large values inside the model. A call whose inputs are small is another matter: its error
is small too, and it keeps its own scale.
"""

from collections.abc import Sequence

import numpy as np

from suite.judge.bounds import LOST_SIGNAL_DB, Bound, allowed_error, bound_for, decibels, rms
from suite.judge.expectation import Expectation, Values
from suite.judge.opinions import Opinion, Right, Unsure, Wrong
from suite.judge.parts import judge_parts
from suite.judge.whole import STEADY_VALUES
from suite.records.result import Check

# A call is quiet if its output is this many times smaller than the output of all calls together.
_QUIET_RATIO = 2.0
# A call is unlike the others if an input, or its noise, is this many times smaller than theirs.
_UNLIKE_RATIO = 8.0
# Beside the bound at the scale of all calls, a quiet call's error must be within this many noises, or within
# this many times the error of the other calls.
_NOISES = 8.0
_ERRORS_ELSEWHERE = 3.2
# Only these checks depend on the scale. A NaN or a wrong gain is as wrong at any scale.
_CHECKS_OF_SIZE = (Check.SQNR, Check.ELEMENT)


def calls_with_small_inputs(sizes: Sequence[Sequence[float]]) -> set[int]:
    """Return the calls in which an input is far smaller than it usually is, given each input's RMS."""
    usual_sizes = [rms(np.array(of_one_input)) for of_one_input in zip(*sizes, strict=True)]
    return {
        call
        for call, of_one_call in enumerate(sizes)
        if any(size * _UNLIKE_RATIO < usual for size, usual in zip(of_one_call, usual_sizes, strict=True))
    }


def among_calls(
    opinion: Opinion, call: int, actual: Sequence[Values], expected: Sequence[Expectation]
) -> Opinion:
    """Reconsider the opinion of one call, given the same output of every call."""
    if not (_depends_on_scale(opinion) and _may_be_quiet_by_chance(call, actual, expected)):
        return opinion
    errors = [
        rms(values.astype(np.float64) - expectation.reference)
        for values, expectation in zip(actual, expected, strict=True)
    ]
    allowed = _allowed_at_common_scale(call, errors, expected)
    if allowed is None or errors[call] > allowed:
        return opinion
    of_parts = judge_parts(actual[call], expected[call])
    if isinstance(of_parts, Wrong):
        return of_parts
    warning = f"its values are near zero, so it is checked at the other calls' scale, to within {allowed:.2g}"
    return Right(warning=warning)


def _depends_on_scale(opinion: Opinion) -> bool:
    if isinstance(opinion, Wrong):
        return opinion.violation.kind in _CHECKS_OF_SIZE
    return isinstance(opinion, Unsure)


def _may_be_quiet_by_chance(call: int, actual: Sequence[Values], expected: Sequence[Expectation]) -> bool:
    """Say whether the call has only a few floats, which are much smaller than those of the other calls."""
    if actual[call].dtype.kind != "f" or actual[call].size >= STEADY_VALUES:
        return False
    references = [expectation.reference for expectation in expected]
    if any(values.shape != reference.shape for values, reference in zip(actual, references, strict=True)):
        return False
    if not all(values.size and np.isfinite(values).all() for values in (*actual, *references)):
        return False
    scales = np.array([rms(reference.astype(np.float64)) for reference in references])
    return bool(0 < scales[call] * _QUIET_RATIO < rms(scales))


def _allowed_at_common_scale(
    call: int, errors: Sequence[float], expected: Sequence[Expectation]
) -> float | None:
    """Return the RMS error that a call may have at the scale of all calls, or None if it keeps its own."""
    bounds = [_bound_of_call(expectation) for expectation in expected]
    other_calls = [number for number in range(len(errors)) if number != call]
    scale = rms(np.array([bound.scale for bound in bounds]))
    usual_noise = float(np.median([bounds[number].noise for number in other_calls]))
    noise = max(bounds[call].noise, usual_noise)
    # Far less noise than the other calls have shows that the values inside the model are small too.
    if bounds[call].noise * _UNLIKE_RATIO < usual_noise or decibels(scale, noise) < LOST_SIGNAL_DB:
        return None

    # The other calls are held to their own bounds, and show any error that the trials do not have.
    usual_error = float(np.median([errors[number] for number in other_calls]))
    explained = max(_NOISES * noise, _ERRORS_ELSEWHERE * usual_error)
    return min(explained, allowed_error(scale, noise, expected[call].floor))


def _bound_of_call(expected: Expectation) -> Bound:
    """Return the bound of one call at its own scale, from every trial whose answer is finite."""
    answers = expected.flat_answers(expected.all_trials())
    samples = [answer for answer in answers if np.isfinite(answer).all()]
    return bound_for(
        expected.flat_reference,
        samples,
        expected.floor,
        expected.bits,
        noise_count=len(samples),
        simulated=expected.simulation is not None,
    )
