"""Judges an output of integers or booleans. Each value must equal that of some answer known to be right."""

import numpy as np

from suite.judge import regions
from suite.judge.expectation import Expectation, Trials, Values, decoys
from suite.judge.opinions import Opinion, Right, Unsure, Wrong
from suite.records.result import Check

# A simulation that changes more than this share of the values has lost the signal.
_LOST_SHARE = 0.25
# Trials disturb float inputs only, so they cannot find every value that quantization can flip. A backend is
# therefore not called wrong unless it flips over this many times as many values as the simulation does.
_FLIPS_PER_SIMULATED_FLIP = 2


def judge_integers(actual: Values, expected: Expectation) -> Opinion:
    """Judge the output, and run the trials only if it does not pass without them."""
    opinion = _judge_with_trials(actual, expected, Trials())
    if isinstance(opinion, Right):
        return opinion
    return _judge_with_trials(actual, expected, expected.all_trials())


def _judge_with_trials(actual: Values, expected: Expectation, trials: Trials[Values]) -> Opinion:
    values = actual.reshape(-1)
    reference = expected.reference.reshape(-1)
    right_answers = np.stack([reference, *(answer.reshape(-1) for answer in expected.answers(trials))])
    is_in_no_answer = ~(right_answers == values).any(axis=0)
    # A value is beyond dispute only where every right answer agrees on it.
    is_wrong = is_in_no_answer & (right_answers == reference).all(axis=0)
    flips = int((values != reference).sum())
    simulated_flips = 0
    if expected.simulation is not None:
        simulated_flips = int((expected.simulation.reshape(-1) != reference).sum())

    if is_wrong.any() and flips > _FLIPS_PER_SIMULATED_FLIP * simulated_flips:
        return Wrong(regions.violation_at_first(Check.EXACT, is_wrong, actual.shape))
    if is_in_no_answer.any():
        return Unsure(
            f"{int(is_in_no_answer.sum())} values differ where a tie or rounding decides the answer"
        )
    if simulated_flips > _LOST_SHARE * values.size:
        return Unsure("the quantizer's simulation has lost the signal")
    if flips:
        for name, decoy in decoys(reference):
            if (right_answers == decoy).any(axis=0).all():
                return Unsure(f"ties and rounding decide so much that {name} would pass too")
    return Right()
