"""A pair that failed, with what it takes to run it again."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from suite.probes.prober import ProbeResult, Target
from suite.probes.symptom import Symptom
from suite.records.result import GENERATED, Result
from suite.records.runs import Settings
from suite.sources import CaseRef


@dataclass(frozen=True, eq=False)
class Failure:
    result: Result
    log: str
    symptom: Symptom
    settings: Settings
    # None where the pair cannot be run here; `problem` then says why.
    case: CaseRef | None = None
    problem: str = ""
    fingerprint: str = ""
    # As in a `Target`.
    calls: Sequence[int] | None = None
    calibration_calls: Sequence[int] | None = None

    def behind(self, seen: ProbeResult) -> "Failure":
        """Another fault of the same pair, which a cut of its graph shows."""
        same = ("id", "case", "dtype", "target", "tags", "seconds", "graph_ops")
        result = replace(seen.result, **{name: getattr(self.result, name) for name in same})
        return replace(self, result=result, log=seen.log, symptom=seen.symptom)

    @classmethod
    def of(cls, target: Target, seen: ProbeResult) -> "Failure":
        # A cut is of the model alone, so it is the same whatever the recipe.
        settings = replace(target.settings, require={}, recipe=None)
        return cls(
            seen.result,
            seen.log,
            seen.symptom,
            settings,
            target.case,
            fingerprint=target.fingerprint,
            calls=target.calls,
            calibration_calls=target.calibration_calls,
        )

    @property
    def flow(self) -> str:
        return self.result.flow

    @property
    def private(self) -> bool:
        return self.result.from_own_file and GENERATED not in self.result.tags

    @property
    def seconds(self) -> float | None:
        return self.result.seconds

    @property
    def nodes(self) -> int:
        return sum(self.result.graph_ops.values())
