"""Judges a call whose few values lie near zero by chance, at the scale that the other calls show.

Two logits are both near zero when a classifier is undecided. Their error is no smaller for that, since it
comes from the same large values inside the model. A call whose inputs are small is another matter: its error
is small too, and it keeps its own scale.
"""

from collections.abc import Sequence

import numpy as np

from suite.judge.bounds import LOST_SIGNAL_DB, Bound, allowed_error, bound_for, decibels, rms
from suite.judge.outputs import STEADY_VALUES, Expectation, Opinion, Right, Unsure, Values, Wrong, judge_parts
from suite.records.result import Check

# docs/judge.md gives the reason for each figure.
_QUIET = 2.0
_ALIKE = 8.0
_NOISES, _ERRORS_ELSEWHERE = 8.0, 3.2
_CHECKS_OF_SIZE = (Check.SQNR, Check.ELEMENT)


def calls_with_small_inputs(sizes: Sequence[Sequence[float]]) -> set[int]:
    """Return the calls in which an input is far smaller than it usually is, given each input's RMS."""
    usual = [rms(np.array(of_one_input)) for of_one_input in zip(*sizes, strict=True)]
    return {
        call
        for call, of_one_call in enumerate(sizes)
        if any(size * _ALIKE < typical for size, typical in zip(of_one_call, usual, strict=True))
    }


def among_calls(
    opinion: Opinion, call: int, actual: Sequence[Values], expected: Sequence[Expectation]
) -> Opinion:
    """Reconsider the opinion of one call, given the same output of every call."""
    if not _may_be_quiet_by_chance(opinion, call, actual, expected):
        return opinion
    bounds = [_own_bound(expectation) for expectation in expected]
    errors = [
        rms(values.astype(np.float64) - expectation.reference)
        for values, expectation in zip(actual, expected, strict=True)
    ]
    others = [other for other in range(len(actual)) if other != call]
    own, scale = bounds[call], rms(np.array([bound.scale for bound in bounds]))
    usual_noise = float(np.median([bounds[other].noise for other in others]))
    noise = max(own.noise, usual_noise)
    # Far less noise than the other calls have shows that the values inside the model are small too.
    if own.noise * _ALIKE < usual_noise or decibels(scale, noise) < LOST_SIGNAL_DB:
        return opinion

    # The other calls are held to their own bounds, and show any error that the trials do not have.
    explained = max(_NOISES * noise, _ERRORS_ELSEWHERE * float(np.median([errors[i] for i in others])))
    allowed = min(explained, allowed_error(scale, noise, expected[call].floor))
    if errors[call] > allowed:
        return opinion
    if isinstance(part := judge_parts(actual[call], expected[call]), Wrong):
        return part
    warning = f"its values are near zero, so it is checked at the other calls' scale, to within {allowed:.2g}"
    return Right(warning=warning)


def _may_be_quiet_by_chance(
    opinion: Opinion, call: int, actual: Sequence[Values], expected: Sequence[Expectation]
) -> bool:
    if isinstance(opinion, Wrong):
        is_about_size = opinion.violation.kind in _CHECKS_OF_SIZE
    else:
        is_about_size = isinstance(opinion, Unsure)
    references = [expectation.reference for expectation in expected]
    if not is_about_size or actual[call].dtype.kind != "f" or actual[call].size >= STEADY_VALUES:
        return False
    if any(values.shape != reference.shape for values, reference in zip(actual, references, strict=True)):
        return False
    if not all(values.size and np.isfinite(values).all() for values in (*actual, *references)):
        return False
    scales = np.array([rms(reference.astype(np.float64)) for reference in references])
    return bool(0 < scales[call] * _QUIET < rms(scales))


def _own_bound(expected: Expectation) -> Bound:
    reference = expected.reference.astype(np.float64).reshape(-1)
    answers = [answer.astype(np.float64).reshape(-1) for answer in expected.answers([*expected.trials()][-1])]
    finite = [answer for answer in answers if np.isfinite(answer).all()]
    is_simulated = expected.simulation is not None
    return bound_for(reference, finite, expected.floor, expected.bits, len(finite), simulated=is_simulated)
