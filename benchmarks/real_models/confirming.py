"""Runs a cut on the real toolchain, and identifies its failure as triage would."""

import json
from dataclasses import replace
from pathlib import Path

from benchmarks.real_models.crediting import CutOutcome
from benchmarks.real_models.matching import CandidateCut, SharedCut, traits_in
from benchmarks.real_models.sketches import SketchStore
from suite.core.files import write_whole
from suite.flows import flow_named
from suite.graph.nodes import ReducedModel
from suite.graph.request import CASE_FILE
from suite.probes.failure import Failure
from suite.probes.prober import Prober
from suite.probes.symptom import framework_of_result, is_marginal
from suite.probes.target import Target
from suite.records.codec import decode, plain
from suite.records.faults import Fault
from suite.records.result import GENERATED, Stage, Status
from suite.records.runs import Settings
from suite.sources import CaseRef
from suite.triage.identity import fault_of
from suite.triage.locate import Locator
from suite.triage.member import Member
from suite.triage.stored import identities_of

JOBS = "benchmarks.real_models.jobs"
_FAULTS = (Status.CRASH, Status.ERROR, Status.MISMATCH)
# Reducing a failure gets the time of this many runs.
_RUNS_TO_REDUCE = 3


class OutcomeStore:
    """A file for each run of a cut, beside the cut's own case file."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder.absolute()
        files = sorted(self._folder.glob("*/outcome-*.json"))
        outcomes = (decode(CutOutcome, json.loads(file.read_bytes())) for file in files)
        self.outcomes = {(outcome.key, outcome.flow): outcome for outcome in outcomes}

    def case_file(self, key: str) -> Path:
        return self._folder / key / CASE_FILE

    def save(self, outcome: CutOutcome) -> None:
        self.outcomes[outcome.key, outcome.flow] = outcome
        file = self.case_file(outcome.key).with_name(f"outcome-{outcome.flow}.json")
        write_whole(file, json.dumps(plain(outcome)))


class Confirmer:
    """Runs each cut at most once in a flow. `seconds` is the time limit of one run."""

    def __init__(self, prober: Prober, sketches: SketchStore, store: OutcomeStore, seconds: float) -> None:
        self._prober = prober
        self._sketches = sketches
        self._store = store
        self._seconds = seconds

    def outcome_of(self, candidate: CandidateCut) -> CutOutcome | None:
        """Run a candidate unless that was done. Return None if its values cannot show the finding's fault."""
        cut, form = candidate.cut, candidate.sought.form
        outcome = self._store.outcomes.get((cut.key, candidate.flow))
        if outcome is None:
            target = self._target(cut, candidate.flow)
            reduced = self._written(cut, target)
            lacks_a_trait = reduced and not traits_in(form.title) <= traits_in(*reduced.traits)
            if lacks_a_trait and form.status == Status.MISMATCH:
                return None
            outcome = CutOutcome(
                key=cut.key,
                kind=cut.kind,
                flow=candidate.flow,
                models=(),
                values_from=cut.place.model,
                uses=cut.uses,
                status=Status.INVALID,
            )
            if reduced:
                outcome = self._run(target, replace(outcome, traits=reduced.traits))
        # More models may have been read since the cut was run.
        outcome = replace(outcome, models=sorted({*outcome.models, *cut.models}))
        self._store.save(outcome)
        return outcome

    def _target(self, cut: SharedCut, flow: str) -> Target:
        file = str(self._store.case_file(cut.key))
        case = CaseRef(name="cut", target=file, location=file, tags=(GENERATED,))
        return Target(case, flow, Settings(timeout=self._seconds), fingerprint=cut.key, private=False)

    def _written(self, cut: SharedCut, target: Target) -> ReducedModel | None:
        """Write a cut's case file unless it is there. Return the model, or None if that is not valid."""
        folder = self._store.case_file(cut.key).parent
        description = folder / "model.json"
        if not description.exists():
            folder.mkdir(parents=True, exist_ok=True)
            fields = self._prober.children.call(
                f"{JOBS}:write_cut", (cut.place, self._sketches, folder), target
            )
            write_whole(description, json.dumps(fields.get("reduced")))
        stored = json.loads(description.read_bytes())
        return decode(ReducedModel, stored) if stored else None

    def _run(self, target: Target, outcome: CutOutcome) -> CutOutcome:
        """Run a cut, and return its outcome with the result filled in."""
        run = self._prober.probe(target, None)
        outcome = replace(outcome, status=run.result.status, message=run.result.message)
        if run.result.status not in _FAULTS or is_marginal(run.result):
            return outcome
        outcome = replace(outcome, symptom=run.symptom)
        member = _member(Failure.of(target, run))
        if fault_of(member).culprit is None:
            # The message or the stack identifies the fault, so there is nothing to reduce.
            return replace(outcome, faults=identities_of(member))
        if reduced_before := self._like_failure(outcome):
            return replace(outcome, faults=reduced_before.faults, onnx_faults=reduced_before.onnx_faults)
        faults = self._reduced_identity(member)
        return replace(outcome, faults=faults, onnx_faults=self._onnx_identity(member) if faults else ())

    def _like_failure(self, outcome: CutOutcome) -> CutOutcome | None:
        """Return an identified failure of a cut of the same kind, with the same symptom in the same flow."""
        for earlier in self._store.outcomes.values():
            is_alike = (earlier.kind, earlier.flow, earlier.symptom) == (
                outcome.kind,
                outcome.flow,
                outcome.symptom,
            )
            if is_alike and earlier.faults:
                return earlier
        return None

    def _reduced_identity(self, member: Member) -> list[Fault]:
        """Reduce a failure to the ops and arguments that it needs. Out of time, it gets no identity."""
        Locator(_RUNS_TO_REDUCE * self._seconds, lambda _: None).locate(self._prober, [member])
        return identities_of(member) if member.reduction and not member.reduction.out_of_time else []

    def _onnx_identity(self, member: Member) -> list[Fault]:
        """Identify a wrong answer among the exported ONNX nodes, as a finding from ONNX's own tests is."""
        failure, result = member.failure, member.failure.result
        control = framework_of_result(result).control
        is_wrong_on_backend = result.status is Status.MISMATCH and result.stage is Stage.RUN
        if not (is_wrong_on_backend and flow_named(result.flow).takes_onnx and control and member.reduction):
            return []
        export = self._prober.exported(failure, member.reduction.cut, control)
        if export is None:
            return []
        case, settings, fingerprint = export
        target = Target(case, result.flow, settings, fingerprint, private=False)
        run = self._prober.probe(target, None)
        if not run.symptom.same_way(failure.symptom) or is_marginal(run.result):
            return []
        return self._reduced_identity(_member(Failure.of(target, run)))


def _member(failure: Failure) -> Member:
    return Member(failure, fails_in_float=failure.result.number_format.is_float)
