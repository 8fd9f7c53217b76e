"""Says whether a tuned model is verified, and on which samples its figures were measured."""

import math
from collections.abc import Sequence

from suite.records.answers import AGREEMENT
from suite.records.identity import Identity
from suite.records.result import Result, Status
from suite.report.accuracy import shown_metrics
from suite.report.text import plural
from suite.tune.samples import ENOUGH_SAMPLES, Obstacle, Split
from suite.tune.scores import is_near_miss, margin_db

_Z_OF_95_PERCENT = 1.645
# A result that a limit ended says nothing of its recipe.
LIMIT_OPTIONS = {Status.TIMEOUT: "--timeout", Status.OOM: "--memory-limit"}
_OBSTACLES = {
    Obstacle.TOO_FEW: f"that takes {ENOUGH_SAMPLES} different samples or more",
    Obstacle.STATE: "the model keeps state, so its calls are one sequence",
    Obstacle.SHAPES: "the calls have different shapes, and the model must be built for all of them",
    Obstacle.IN_CALIBRATION: "the calibration data holds every one of them",
    Obstacle.ALL_NEEDED: "the first recipe missed on those that were, so the search took them too",
    Obstacle.UNKNOWN: "the float model gave no outputs when it was run alone",
}


def verdict_lines(
    result: Result, split: Split, identity: Identity, *, on_held_back: bool, out_of_time: bool
) -> list[str]:
    """Return the sentences that open tune's report. Only the status decides whether it says Verified."""
    figures = ", ".join(f"{name} {value:.5g}" for name, value in shown_metrics(result).items())
    outcome = f"{result.status}, {figures}" if figures else str(result.status)
    if result.status.is_right:
        return [f"Verified: {outcome}.", _measured_on(split, identity), *_luck(result)]
    if is_near_miss(result, result.require):
        return _near_miss_lines(result, outcome)
    if limit := LIMIT_OPTIONS.get(result.status):
        return [f"The model could not be judged: {result.message}. Raise {limit}, and run it again to go on."]
    if on_held_back:
        return [
            f"The recipe is right on the {plural(len(split.searched), 'sample')} that the search used, but "
            f"not on the {len(split.held_back)} held back. There it is {outcome}: {result.message}",
            *_doubt(result),
            f"Held back: {_numbered(split.held_back)}. {_more_data(split)}",
        ]
    why = "The budget ran out. Run it again to go on" if out_of_time else "No recipe was good enough"
    lines = [f"{why}. The best attempt is {outcome}: {result.message}", *_doubt(result)]
    if result.metrics:
        lines.append(f"Those figures are from the {plural(result.calls, 'sample')} that the search used.")
    return lines


def _near_miss_lines(result: Result, outcome: str) -> list[str]:
    """Say why a model that meets --require is handed over as a mismatch."""
    margin = margin_db(result.metrics, result.require)
    by_far = "" if margin is None else f" with {margin:.0f} dB to spare"
    return [
        f"Not verified: {outcome}, on {plural(result.calls, 'sample')}. The judge finds a little more error "
        f"than the precision explains: {result.message}.",
        f"It meets --require{by_far}, so tune sent no op to the CPU to close that gap, and the gate below "
        "will fail too. Without --require, tune goes on until the judge passes, even by way of the CPU.",
    ]


def _luck(result: Result) -> list[str]:
    """Warn if too few answers were compared to show that new ones will meet the bar on agreement."""
    bar, compared = result.require.get(AGREEMENT), result.task.compared if result.task else 0
    if bar is None or not compared:
        return []
    least = least_likely_share(result.metrics[AGREEMENT], compared)
    if least >= bar:
        return []
    return [
        f"Only {compared} answers were compared, so the true agreement may be as low as {least:.0%}. "
        "Give more samples to narrow that."
    ]


def least_likely_share(share: float, count: int) -> float:
    """Return the lower end of Wilson's one-sided 95% interval, for a share that was seen among `count`."""
    spread = _Z_OF_95_PERCENT**2 / count
    half_width = math.sqrt(spread * share * (1 - share) + spread**2 / 4)
    return (share + spread / 2 - half_width) / (1 + spread)


def _doubt(result: Result) -> list[str]:
    """Explain figures that look good enough beside a status that is not."""
    if result.status is not Status.INCONCLUSIVE or not (result.require and result.metrics):
        return []
    return ["Its figures meet --require, but they do not settle that doubt, so tune cannot verify it."]


def _measured_on(split: Split, identity: Identity) -> str:
    """Say which samples a verified result is of, and why if none of them was held back."""
    if split.obstacle is None:
        users = "Calibration and the search" if split.calibrates_on_inputs else "The search"
        different = len({identity.samples[position] for position in split.held_back})
        repeats = f" ({different} different)" if different < len(split.held_back) else ""
        return (
            f"That was measured on {plural(len(split.held_back), 'held-back sample')}{repeats}, of "
            f"{len(identity.samples)}. {users} used only the other {len(split.searched)}."
        )
    calibrated = split.calibrates_on_inputs or split.obstacle is Obstacle.IN_CALIBRATION
    users = "calibration and the search" if calibrated else "the search"
    different = len(set(identity.samples))
    repeats = f" ({different} different)" if different < len(identity.samples) else ""
    samples = f"the {plural(len(identity.samples), 'sample')}{repeats}" if different else "the samples"
    return (
        f"That was measured on {samples} that {users} used, so new inputs may do worse. "
        f"None was held back: {_OBSTACLES[split.obstacle]}."
    )


def _more_data(split: Split) -> str:
    """Advise on the data that would help a recipe that missed on the held-back samples."""
    if split.calibrates_on_inputs:
        return "Give more samples like those, or calibration data that covers their range."
    return "Give more samples like those, among the inputs and the calibration data."


def _numbered(positions: Sequence[int], most: int = 12) -> str:
    """Name the samples at these positions, or the first of them if there are many."""
    numbers = ", ".join(str(position) for position in positions[:most])
    more = f" and {len(positions) - most} more" if len(positions) > most else ""
    return f"{'sample' if len(positions) == 1 else 'samples'} {numbers}{more}, counted from 0"
