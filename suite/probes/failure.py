"""A pair that failed, with what it takes to run it again."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from suite.probes.outcome import ProbeResult
from suite.probes.symptom import Symptom
from suite.probes.target import Target
from suite.records.recipe import Purpose
from suite.records.result import GENERATED, Result
from suite.records.runs import Settings
from suite.rewrites import REWRITES
from suite.sources import CaseRef

# The fields of a result that say which pair it is, and not how that pair ended.
_FIELDS_OF_THE_PAIR = ("id", "case", "dtype", "target", "tags", "seconds", "graph_ops")


@dataclass(frozen=True, eq=False)
class Failure:
    """A failed result, with the case and settings that a prober needs to run it or its cuts."""

    result: Result
    log: str
    symptom: Symptom
    settings: Settings
    # None where the pair cannot be run here; `problem` then says why.
    case: CaseRef | None = None
    problem: str = ""
    # These three are as in a `Target`.
    fingerprint: str = ""
    calls: Sequence[int] | None = None
    calibration_calls: Sequence[int] | None = None
    # The workarounds that the pair was lowered with. A cut without them would show the faults that they mend.
    rewrites: Sequence[str] = ()

    @classmethod
    def of(cls, target: Target, run: ProbeResult) -> "Failure":
        """Return the failure that a run of the user's pair showed."""
        # A cut is of the model alone, so it is the same whatever the recipe's layers.
        settings = replace(target.settings, require={}, recipe=None)
        return cls(
            run.result,
            run.log,
            run.symptom,
            settings,
            target.case,
            fingerprint=target.fingerprint,
            calls=target.calls,
            calibration_calls=target.calibration_calls,
            rewrites=[name for name in run.result.rewrites if REWRITES[name].purpose is Purpose.WORKAROUND],
        )

    def behind(self, cut_run: ProbeResult) -> "Failure":
        """Return another fault of the same pair, which the run of a cut of its graph has shown."""
        of_the_pair = {name: getattr(self.result, name) for name in _FIELDS_OF_THE_PAIR}
        result = replace(cut_run.result, **of_the_pair)
        return replace(self, result=result, log=cut_run.log, symptom=cut_run.symptom)

    @property
    def flow(self) -> str:
        return self.result.flow

    @property
    def private(self) -> bool:
        """Tell whether the model is the user's own, and not a built-in or a generated one."""
        return self.result.from_own_file and GENERATED not in self.result.tags

    @property
    def seconds(self) -> float | None:
        return self.result.seconds

    @property
    def nodes(self) -> int:
        """Return the number of nodes in the whole model."""
        return sum(self.result.graph_ops.values())
