"""Says which finding a cut's failure is, and writes the models into the findings. Imports no torch.

An outcome names no finding, so the outcomes still hold after the findings are triaged again.
"""

from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace

from benchmarks.real_models.matching import traits_in
from suite.graph.nodes import MAGNITUDE
from suite.probes.symptom import Symptom
from suite.records import triggers
from suite.records.faults import Fault
from suite.records.findings import FindingRecord
from suite.records.result import Status
from suite.triage.stored import EarlierFinding


@dataclass(frozen=True, kw_only=True)
class CutOutcome:
    """What one run of a cut in one flow showed."""

    key: str
    kind: str
    flow: str
    # The models that have the cut, and the one of them that gave it its values.
    models: Sequence[str]
    values_from: str = ""
    uses: Sequence[triggers.Use] = ()
    # What is unusual about the cut's tensors, in words.
    traits: Sequence[str] = ()
    status: str = ""
    message: str = ""
    # The rest is only for a clear failure: how it looks, and its identity as `triage --known` takes it.
    symptom: Symptom | None = None
    faults: Sequence[Fault] = ()
    # For a wrong answer, the identity of the same failure in the exported ONNX model.
    onnx_faults: Sequence[Fault] = ()


def _has_like_tensors(form: FindingRecord, outcome: CutOutcome) -> bool:
    """Tell whether a cut's tensors are unusual in the ways that a finding's title names, such as NaN."""
    needed, present = traits_in(form.title), traits_in(*outcome.traits)
    if outcome.status != Status.MISMATCH:
        return needed <= present
    # Any other trait could be the reason for a wrong answer, and the size of drawn values is not the model's.
    return needed == present and MAGNITUDE not in present


class Creditor:
    """Compares outcomes with the findings as they are now."""

    def __init__(self, records: Sequence[FindingRecord]) -> None:
        self._records = records
        self._forms = [(record.dir, EarlierFinding(form)) for record in records for form in record.forms]

    def fitting(self, outcome: CutOutcome) -> list[str]:
        """Name the findings that a failure may be. Its models are credited only if there is just one."""
        for faults in (outcome.faults, outcome.onnx_faults):
            # Ops alone do not tell a fault on NaN from one on ordinary values, as a message or a stack does.
            is_known_by_ops = all(fault.trigger for fault in faults)
            fitting = [
                (name, earlier.record)
                for name, earlier in self._forms
                if earlier.covers(faults)
                if not is_known_by_ops or _has_like_tensors(earlier.record, outcome)
            ]
            with_trigger = [
                (name, form)
                for name, form in fitting
                if any(triggers.holds(trigger, outcome.uses) for trigger in form.recognised_by)
            ]
            if fitting:
                return sorted({name for name, _ in with_trigger or fitting})
        return []

    def models_by_finding(self, outcomes: Iterable[CutOutcome]) -> dict[str, set[str]]:
        """Return the models that each finding is confirmed in."""
        models: dict[str, set[str]] = defaultdict(set)
        for outcome in outcomes:
            if len(names := self.fitting(outcome)) == 1:
                models[names[0]].update(outcome.models)
        return dict(models)


def with_models(
    record: FindingRecord, confirmed: Mapping[str, Collection[str]], searched: Collection[str]
) -> FindingRecord:
    """Return a finding with its confirmed models. Any other `searched` model stays only if it fails whole."""
    kept = [model for model in record.real_models if model not in searched or model in record.whole_models]
    return replace(record, real_models=sorted({*kept, *confirmed.get(record.dir, ())}))
