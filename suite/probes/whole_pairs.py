"""Runs the pair that the user named, unless an earlier command has made that very run."""

import uuid
from contextlib import suppress
from dataclasses import replace

from suite.pair.endings import result_without_report
from suite.pair.execute import Executor
from suite.pair.spec import PairRequest, wants_estimate
from suite.probes.budget import CommandBudget
from suite.probes.cache import short_digest
from suite.probes.children import ProbeChildren
from suite.probes.outcome import OutOfTime, ProbeResult
from suite.probes.shared_runs import SharedRuns
from suite.probes.target import Target
from suite.records.codec import decode
from suite.records.identity import ExportedIdentity
from suite.records.result import Result, Status

# However small the budget is, loading a model gets this long, since nothing can be said of it before that.
_LEAST_LOADING_SECONDS = 60.0


class WholePairs:
    """Gives a pair's run on all of its samples. Like every probe, it is not held to the bars on speed."""

    def __init__(
        self, executor: Executor, children: ProbeChildren, budget: CommandBudget, shared: SharedRuns | None
    ) -> None:
        self._executor = executor
        self._children = children
        self._budget = budget
        self._shared = shared

    def identified(self, target: Target) -> Target:
        """Load and export the model, and return the pair with its identity and its fingerprint.

        This never comes from a cache: only loading can tell which model the pair's files now hold.
        """
        request = target.request()
        seconds = min(request.seconds, max(self._budget.left, _LEAST_LOADING_SECONDS))
        fields = {}
        with suppress(OutOfTime), self._budget.overdrawn():
            fields = self._children.call("suite.pair.stages:identify", request, target, seconds)
        if "identity" not in fields:
            # Nothing that was cached may stand for a model that is not known.
            return replace(target, fingerprint=uuid.uuid4().hex)
        identity, files = decode(ExportedIdentity, fields["identity"]), fields["files"]
        return replace(target, fingerprint=short_digest(files, identity), identity=identity, files=files)

    def earlier_run(self, target: Target, *, or_unbarred: bool = False) -> ProbeResult | None:
        """Return a run that some command has made of this identified pair, and tell the user of it.

        With `or_unbarred`, that command may have had no --require, and so another status.
        """
        if not (self._shared and isinstance(target.identity, ExportedIdentity)):
            return None
        shared = self._shared.find(target.request(), target.identity, target.files, or_unbarred=or_unbarred)
        if shared is None:
            return None
        result = shared.run.result
        lacks_estimate = result.estimate is None and result.artifact_bytes is not None
        if lacks_estimate and target.settings.asks_for_estimate:
            return None
        self._budget.note_step(result.seconds)
        self._budget.say(
            f"Reusing the run of {result.id} that {shared.origin}, with the same model, samples and toolchain"
        )
        return shared.run

    def run(self, target: Target, *, or_unbarred: bool = False) -> ProbeResult:
        """Return an earlier run of this identified pair, or else run it now. May raise OutOfTime."""
        if earlier := self.earlier_run(target, or_unbarred=or_unbarred):
            return earlier
        request = replace(
            target.request(),
            estimate=wants_estimate(target.case, target.settings),
            identifies=self._shared is not None,
        )
        self._budget.check()
        self._budget.say(f"Running {request.pair.id}")
        record = self._executor.run(request)
        if self._shared:
            self._shared.add(request, record)
        return ProbeResult.of(record)


def cut_short(request: PairRequest, activity: str) -> Result:
    """Return the result of a pair that --budget left no time for. `activity` ends "it ran out before"."""
    result = result_without_report(request, f"--budget ran out before {activity}")
    return replace(result, status=Status.TIMEOUT, stage=None, attempts=())
