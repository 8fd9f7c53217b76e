"""Judges one output against its reference. Works on NumPy arrays, and knows nothing of flows."""

import numpy as np

from suite.judge.bounds import FP16_MAX, LOST_SIGNAL_DB, decibels, rms, same_class
from suite.judge.expectation import Expectation, Trials, Values, flat
from suite.judge.integers import judge_integers
from suite.judge.opinions import Opinion, Right, Unsure, Wrong, gravest
from suite.judge.parts import judge_parts
from suite.judge.whole import judge_whole
from suite.records.result import Check

# Everything that a caller outside the judge needs to judge one output.
__all__ = [
    "FP16_MAX",
    "Expectation",
    "Opinion",
    "Right",
    "Trials",
    "Unsure",
    "Values",
    "Wrong",
    "judge_values",
    "measure",
]

# A part is named in place of the whole output if the part is this much worse.
_PART_APART_DB = 10.0


def judge_values(actual: Values, expected: Expectation) -> Opinion:
    """Judge the values of an output that has the reference's shape and dtype."""
    if actual.size == 0:
        return Right()
    with np.errstate(all="ignore"):
        if actual.dtype.kind != "f":
            return judge_integers(actual, expected)
        opinion = judge_whole(actual, expected)
        if isinstance(opinion, Wrong):
            return _narrowed_to_a_part(opinion, actual, expected)
        if isinstance(opinion, Unsure) and opinion.is_all_noise:
            return opinion
        return gravest([opinion, judge_parts(actual, expected)])


def _narrowed_to_a_part(wrong: Wrong, actual: Values, expected: Expectation) -> Wrong:
    """Return the violation of one part, where the output is not wrong all over and so a part says more."""
    whole_db = wrong.violation.measured or 0
    if wrong.violation.kind is Check.SQNR and whole_db > LOST_SIGNAL_DB:
        of_part = judge_parts(actual, expected)
        # A part's violation may measure a gain or a shift in place of decibels. Such a figure is small, so
        # that part is nearly always named, and a wrong gain or a shift says more than an SQNR does.
        if isinstance(of_part, Wrong) and (of_part.violation.measured or 0) < whole_db - _PART_APART_DB:
            return of_part
    return wrong


def measure(actual: Values, reference: Values) -> tuple[float, float, float]:
    """Return the SQNR in dB, the largest error and the mean error, where both arrays are finite."""
    values = flat(actual)
    expected = flat(reference)
    finite = np.isfinite(values) & np.isfinite(expected)
    if not finite.any():
        # The output is then either exact or without any signal.
        noise = 0.0 if same_class(values, expected).all() else 1.0
        return decibels(0.0, noise), 0.0, 0.0
    if not finite.all():
        values, expected = values[finite], expected[finite]
    errors = np.abs(values - expected)
    return decibels(rms(expected), rms(errors)), float(errors.max()), float(errors.mean())
