"""Picks the sample by which `tune` judges a simulation, when the bar counts the answers of many samples.

The worst sample is often one that leaves the calibrated range, as a very sure answer does. Its error is
large, but it seldom changes that answer. The answers that change are the near ties, and how many of those
change depends on the mean size of the error over all samples.
"""

from dataclasses import dataclass

import numpy as np

from suite.records.answers import COUNTING_BARS, counts_many_samples
from suite.records.cost import SPEED_BARS
from suite.records.generation import GENERATION
from suite.records.result import EXACT_DB, Result


@dataclass(frozen=True, kw_only=True)
class TypicalSample:
    """What stands for all of a simulation's samples."""

    # The position of the call with a middling error: half of the summed error is in calls with no less.
    call: int
    # The SQNR of the mean error.
    level_db: float


def typical_sample(result: Result) -> TypicalSample | None:
    """Return what stands for a result's samples, or None if its worst sample should do so."""
    is_simulation = result.headroom_db is not None
    # A bar on SQNR or cosine is one on the worst sample.
    only_counts = result.require.keys() <= {*COUNTING_BARS, *SPEED_BARS}
    # A model that generates is explained graph by graph, and a graph's calls are not the result's.
    generates = result.task is not None and result.task.name == GENERATION
    if generates or not (is_simulation and only_counts and counts_many_samples(result.calls, result.require)):
        return None
    levels = [EXACT_DB if output.sqnr_db is None else output.sqnr_db for output in result.outputs]
    if not levels or len(levels) % result.calls:
        return None
    # A result lists its outputs call by call. Each call's error is that of its worst output.
    errors = 10 ** (-np.reshape(levels, (result.calls, -1)).min(axis=1) / 20)
    largest_first = np.argsort(-errors, kind="stable")
    middle = np.searchsorted(errors[largest_first].cumsum(), errors.sum() / 2)
    return TypicalSample(call=int(largest_first[middle]), level_db=float(-20 * np.log10(errors.mean())))
