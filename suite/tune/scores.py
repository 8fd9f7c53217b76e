"""What the search knows of how well a recipe did."""

import math
from collections.abc import Mapping
from dataclasses import dataclass

from suite.explain.explainer import has_backend_fault
from suite.pair.speed_bars import with_speed_bars
from suite.probes.outcome import ProbeResult
from suite.probes.symptom import Symptom, is_marginal
from suite.records.answers import COUNTING_BARS
from suite.records.recipe import Recipe
from suite.records.result import EXACT_DB, Result, Stage, Status
from suite.tune.typical import typical_sample

# An output with a lower SQNR than this is too coarse to be trusted beyond the samples that were seen.
SOUND_DB = 20.0
# A bar on SQNR or cosine is met widely once the error could double and still meet it.
_WIDE_MARGIN_DB = 6.0
# With no more headroom than this either way, luck decides whether a count of answers meets its bar.
_LUCK_DB = 3.0


@dataclass(frozen=True, kw_only=True)
class Score:
    """The judge's verdict on one run of a recipe, and the figures by which runs are compared."""

    status: Status
    # The SQNR against the float model. It is the worst sample's, unless `typical_sample` gives another.
    level_db: float
    # How far the run is above its tightest bar on SQNR or cosine. It is negative for a miss.
    margin_db: float | None = None
    # The same for the bars that count answers, which only a simulation measures. See `pair/headroom.py`.
    headroom_db: float | None = None
    # Whether the level is that of many samples' mean error, which says more than a count of near ties does.
    is_typical: bool = False
    # The share of answers that the run lacks of such a bar, or 0 if it meets them all.
    answers_lacking: float = 0.0
    # Whether the toolchain went wrong, which more bits do not mend.
    has_fault: bool = False
    # Whether that fault is only a near miss of the judge's bound, while --require is met widely.
    is_near_miss: bool = False
    # How the run ended, if it ended before it gave any outputs.
    stopped_by: Symptom | None = None
    # For a model that generates: how many of its graphs are wrong by themselves.
    wrong_graphs: int = 0
    # Whether the run misses --require latency or partitions.
    is_too_slow: bool = False
    cpu_ops: int = 0
    partitions: int = 1
    # The compiler's estimate of the work on HTP, or 0 if there is none.
    cycles: int = 0
    # For a model that generates, `cycles` are those of one token. These are spent once for each prompt.
    prompt_cycles: int = 0

    @classmethod
    def of(cls, run: ProbeResult, require: Mapping[str, float], speed_bars: Mapping[str, float]) -> "Score":
        """Return a run's score. `require` has the bars on accuracy, which the run was held to."""
        result = run.result
        level_without_metrics = -EXACT_DB if result.status.fails else result.sqnr_db or 0.0
        typical = typical_sample(result)
        return cls(
            status=result.status,
            level_db=typical.level_db if typical else result.metrics.get("sqnr", level_without_metrics),
            margin_db=margin_db(result.metrics, require),
            headroom_db=result.headroom_db,
            is_typical=typical is not None,
            answers_lacking=_answers_lacking(result.metrics, require),
            has_fault=has_backend_fault(result),
            is_near_miss=is_near_miss(result, require),
            stopped_by=None if result.outputs else run.symptom,
            wrong_graphs=sum(notes.is_wrong for notes in run.graph_notes.values()),
            is_too_slow=with_speed_bars(result, speed_bars).missed != result.missed,
            cpu_ops=sum(result.fallback_ops.values()),
            partitions=result.partitions,
            cycles=(result.cost and result.cost.cycles) or 0,
            prompt_cycles=(result.cost and result.cost.prompt_cycles) or 0,
        )

    @property
    def is_right(self) -> bool:
        return self.status.is_right

    @property
    def is_usable(self) -> bool:
        """Whether the model is accurate enough that no op should be sent to the CPU for its sake."""
        return self.is_right or self.is_near_miss

    @property
    def was_refused(self) -> bool:
        return self.status is Status.INVALID

    @property
    def demerit(self) -> tuple[bool, int, int, bool, float, float]:
        """A key that sorts the best usable model first.

        The CPU's time is not known, so it counts most. Passing the judge is worth only time on HTP.
        """
        # A run whose estimate has failed is not known to be fast.
        cycles = (self.cycles or math.inf, self.prompt_cycles or math.inf)
        return self.is_too_slow, self.cpu_ops, self.partitions, not self.is_right, *cycles

    @property
    def _is_decided_by_luck(self) -> bool:
        is_near_the_bar = self.headroom_db is not None and abs(self.headroom_db) <= _LUCK_DB
        is_checked = not self.has_fault and self.status is not Status.INCONCLUSIVE
        return is_checked and (is_near_the_bar or self.is_typical)

    def gains_on(self, earlier: "Score", least_db: float) -> bool:
        """Tell whether this score is better by at least `least_db`, or is right where the other was not."""
        if self.is_right != earlier.is_right and not (
            self._is_decided_by_luck and earlier._is_decided_by_luck
        ):
            return self.is_right
        return self.level_db >= earlier.level_db + least_db

    def has_less_headroom_than(self, earlier: "Score") -> bool:
        """Tell whether the headroom has fallen by more than luck explains."""
        if self.headroom_db is None or earlier.headroom_db is None:
            return False
        return self.headroom_db <= earlier.headroom_db - _LUCK_DB

    def gets_past(self, earlier: "Score") -> bool:
        """Tell whether this run is rid of what stopped the earlier one, or of one graph's fault."""
        if self.was_refused:
            return False
        if earlier.stopped_by is None:
            return self.stopped_by is None and self.wrong_graphs < earlier.wrong_graphs
        return self.stopped_by is None or not self.stopped_by.same_way(earlier.stopped_by)


# The score of a recipe that does not apply to the model, as when a rewrite changes its answer in float.
REFUSED = Score(status=Status.INVALID, level_db=-EXACT_DB)


@dataclass(frozen=True, kw_only=True)
class TuneAttempt:
    """A recipe, with its score in the quantizer's simulation on the CPU or on the backend."""

    recipe: Recipe
    score: Score
    simulated: bool

    @property
    def is_right_on_backend(self) -> bool:
        return self.score.is_right and not self.simulated


def noise_power(level_db: float) -> float:
    """Return the power of the error that leaves this SQNR, where the signal's power is 1."""
    return 10 ** (-level_db / 10)


def margin_db(metrics: Mapping[str, float], bars: Mapping[str, float]) -> float | None:
    """Return how much the error could grow and still meet the bars on SQNR and cosine, if any is set."""
    margins = []
    if "sqnr" in bars and "sqnr" in metrics:
        margins.append(metrics["sqnr"] - bars["sqnr"])
    if "cosine" in bars and "cosine" in metrics:
        # The power of a small error is proportional to what the cosine lacks of 1.
        allowed, actual = (max(1 - figures["cosine"], 1e-12) for figures in (bars, metrics))
        margins.append(10 * math.log10(allowed / actual))
    return min(margins, default=None)


def _answers_lacking(metrics: Mapping[str, float], bars: Mapping[str, float]) -> float:
    shortfalls = [least - metrics.get(name, 0.0) for name, least in bars.items() if name in COUNTING_BARS]
    return max([0.0, *shortfalls])


def meets(metrics: Mapping[str, float], bars: Mapping[str, float]) -> bool:
    """Tell whether there is a figure for each of these bars on accuracy, and it is at least that bar."""
    return all(metrics.get(name, -math.inf) >= least for name, least in bars.items())


def is_near_miss(result: Result, bars: Mapping[str, float]) -> bool:
    """Tell whether the backend misses the judge's bound by little, and meets the user's bars by far."""
    if not (bars and result.stage is Stage.RUN and is_marginal(result) and meets(result.metrics, bars)):
        return False
    margin = margin_db(result.metrics, bars)
    if margin is None:
        # A share of agreeing answers does not show how near it is to falling.
        return result.metrics.get("sqnr", 0.0) >= SOUND_DB + _WIDE_MARGIN_DB
    return margin >= _WIDE_MARGIN_DB
