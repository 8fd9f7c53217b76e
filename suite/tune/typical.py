"""Picks the sample by which `tune` judges a simulation, when the bar counts the answers of many samples.

The worst sample is often one that leaves the calibrated range, as a confident prediction does. Its error
is large, but seldom changes its answer. The answers that change are those whose two best scores are nearly
equal, and how many of them change depends on the mean size of the error over all samples.
"""

import bisect
import math
import statistics
from dataclasses import dataclass
from itertools import accumulate

from suite.records.answers import COUNTING_BARS, has_many_samples
from suite.records.cost import SPEED_BARS
from suite.records.generation import GENERATION
from suite.records.result import EXACT_DB, Result


@dataclass(frozen=True, kw_only=True)
class TypicalSample:
    """What stands for all of a simulation's samples."""

    # The position of the call at which the calls' errors, largest first, add up to half of their total.
    call: int
    # The mean of the calls' ratios of error to signal, as an SQNR.
    level_db: float


def typical_sample(result: Result) -> TypicalSample | None:
    """Return what stands for a result's samples, or None if its worst sample should do so."""
    is_simulation = result.headroom_db is not None
    # A bar on SQNR or cosine is one on the worst sample.
    only_counts = result.require.keys() <= {*COUNTING_BARS, *SPEED_BARS}
    # A model that generates is explained graph by graph, and a graph's calls are not the result's.
    generates = result.task is not None and result.task.name == GENERATION
    if generates or not (is_simulation and only_counts and has_many_samples(result.calls, result.require)):
        return None
    levels = [EXACT_DB if output.sqnr_db is None else output.sqnr_db for output in result.outputs]
    if not levels or len(levels) % result.calls:
        return None
    # A result lists its outputs call by call. Each call's error is that of its worst output.
    per_call = len(levels) // result.calls
    errors = [
        10 ** (-min(levels[first : first + per_call]) / 20) for first in range(0, len(levels), per_call)
    ]
    largest_first = sorted(range(result.calls), key=lambda call: -errors[call])
    running_totals = list(accumulate(errors[call] for call in largest_first))
    halfway = bisect.bisect_left(running_totals, running_totals[-1] / 2)
    return TypicalSample(call=largest_first[halfway], level_db=-20 * math.log10(statistics.fmean(errors)))
