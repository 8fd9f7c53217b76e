"""Judges each part of a float output at its own scale.

Scores beside boxes are tiny against the RMS of the whole output, so a bound on the whole cannot see them.
Three modules hold the checks. `part_errors` bounds each part's error. For a quantized output, `survival`
bounds each part's gain, and `wiped_parts` finds the parts that quantization itself loses.
"""

import numpy as np

from suite.judge.bounds import FLOAT32_FLOOR, Array, rms, step_noise
from suite.judge.expectation import Expectation, Trials, Values, flat
from suite.judge.opinions import Opinion, Right, Unsure, Wrong
from suite.judge.part_errors import Parts
from suite.judge.prose import name_region, name_signal
from suite.judge.survival import Survival
from suite.judge.whole import representable
from suite.judge.wiped_parts import wiped_part

_FLOAT32_EPSILON = 2.0**-23


def judge_parts(actual: Values, expected: Expectation) -> Opinion:
    """Judge each part of a float output, and run more trials only while some part is wrong without them."""
    if actual.size == 1 or (expected.simulation is None and np.array_equal(actual, expected.reference)):
        return Right()
    batches = expected.trials()
    trials: Trials[Values] = Trials()
    while True:
        parts, error = _parts_and_error(actual, expected, trials)
        survival = parts.survival(error)
        violation = parts.violation(error)
        if survival and not violation:
            violation = survival.violation()
        if not violation or trials.final:
            break
        trials = next(batches)

    if not violation:
        return _judge_simulation(parts, survival) if parts.simulated else Right()
    if trials.rounded or trials.jittered:
        return Wrong(violation)
    where = name_region(violation.region) or "the error"
    return Unsure(f"no rounding simulation ran to tell whether rounding explains {where}")


def _judge_simulation(parts: Parts, survival: Survival | None) -> Opinion:
    """Say which part the simulation itself loses, since the backend cannot be held to that part."""
    warning = ""
    if wiped := wiped_part(parts):
        reason = f"quantization wipes out {name_region(wiped.region)}"
        if wiped.is_large:
            return Unsure(reason)
        warning = f"{reason}, so that part is not checked"
    if survival and (unchecked := survival.unchecked()):
        signal = name_signal(unchecked.region, keeps_mean=unchecked.keeps_mean)
        if unchecked.is_lost_by_backend:
            return Unsure(f"the backend is far off in {signal}, which rounding to fp16 would lose too")
        reason = f"quantization leaves too little of {signal} to check it"
        if unchecked.is_large:
            return Unsure(reason)
        warning = warning or reason
    return Right(warning=warning)


def _parts_and_error(actual: Values, expected: Expectation, trials: Trials[Values]) -> tuple[Parts, Array]:
    """Return what the output's parts are held to, and the output's error. Both omit what is not finite."""
    values = flat(actual)
    reference = expected.flat_reference
    answers = expected.flat_answers(trials)
    judged = representable(values, expected, answers) & np.isfinite(reference) & np.isfinite(values)
    is_all_judged = judged.all()

    def where_judged(flat_values: Array) -> Array:
        return (flat_values if is_all_judged else np.where(judged, flat_values, 0.0)).reshape(actual.shape)

    judged_reference = where_judged(reference)
    is_float32 = expected.floor == FLOAT32_FLOOR
    parts = Parts(
        judged=judged.reshape(actual.shape),
        reference=judged_reference,
        deviations=[where_judged(answer - reference) for answer in answers],
        step_noise=step_noise(judged_reference, expected.bits),
        # In fp32, a cancellation down to the last bit of the output's RMS is explained with no trial.
        least_noise=rms(judged_reference) * _FLOAT32_EPSILON if is_float32 else 0.0,
        simulated=expected.simulation is not None,
        final=trials.final,
        jittered_count=len(trials.jittered),
    )
    return parts, where_judged(values - reference)
