"""What the search knows of how well a recipe did."""

from dataclasses import dataclass

from suite.explain.explainer import has_backend_fault
from suite.probes.outcome import ProbeResult
from suite.probes.symptom import Symptom
from suite.records.recipe import Recipe
from suite.records.result import EXACT_DB, Status


@dataclass(frozen=True, kw_only=True)
class Score:
    """The judge's verdict on one run of a recipe, and the figures by which runs are compared."""

    status: Status
    # The SQNR against the float model.
    level_db: float
    # Whether the toolchain went wrong, which more bits do not mend.
    has_fault: bool = False
    # How the run ended, if it ended before it gave any outputs.
    stopped_by: Symptom | None = None
    cpu_ops: int = 0
    partitions: int = 1

    @classmethod
    def of(cls, run: ProbeResult) -> "Score":
        """Return a run's score. A failure that has no figure gets the lowest level."""
        result = run.result
        level_without_metrics = -EXACT_DB if result.status.fails else result.sqnr_db or 0.0
        return cls(
            status=result.status,
            level_db=result.metrics.get("sqnr", level_without_metrics),
            has_fault=has_backend_fault(result),
            stopped_by=None if result.outputs else run.symptom,
            cpu_ops=sum(result.fallback_ops.values()),
            partitions=result.partitions,
        )

    @property
    def is_right(self) -> bool:
        return self.status.is_right

    @property
    def slowness(self) -> tuple[int, int]:
        """Return a key that sorts the fastest model first."""
        return self.cpu_ops, self.partitions

    def gains_on(self, earlier: "Score", least_db: float) -> bool:
        """Tell whether this score is better by at least `least_db`, or is right where the other was not."""
        return self.level_db >= earlier.level_db + least_db or (self.is_right and not earlier.is_right)

    def gets_past(self, earlier: "Score") -> bool:
        """Tell whether the earlier run was stopped, and this one was not stopped in the same way."""
        if earlier.stopped_by is None:
            return False
        return self.stopped_by is None or not self.stopped_by.same_way(earlier.stopped_by)


@dataclass(frozen=True, kw_only=True)
class TuneAttempt:
    """A recipe, with its score in the quantizer's simulation on the CPU or on the backend."""

    recipe: Recipe
    score: Score
    simulated: bool

    @property
    def is_right_on_backend(self) -> bool:
        return self.score.is_right and not self.simulated
