"""Runs a function or a pair in a child, and tells the cache when a limit decided the outcome."""

from dataclasses import replace
from typing import Any

from suite.devices.turns import run_job
from suite.isolation import watch
from suite.isolation.launcher import ParentKeepsDying
from suite.pair.execute import Executor
from suite.pair.spec import DEFAULT_SECONDS
from suite.probes.cache import OutcomeCache
from suite.probes.outcome import OutOfTime
from suite.probes.target import Probed, limits_for
from suite.records.result import Result, Status

# This is how the kernel ends a process when the machine runs out of memory.
_KILLED = watch.Crashed("SIGKILL")


class ProbeChildren:
    """The children of one executor's warm parent."""

    def __init__(self, executor: Executor, cache: OutcomeCache) -> None:
        self._executor = executor
        self._cache = cache

    def call(
        self, function: str, argument: Any, probed: Probed, within: float | None = None
    ) -> dict[str, Any]:
        """Call "module:function" in a child, and return the fields that it sent before it ended.

        Raises OutOfTime if it takes longer than `within` seconds.
        """
        full_limits = limits_for(probed, DEFAULT_SECONDS)
        limits = replace(full_limits, seconds=seconds_within(within, full_limits.seconds))
        try:
            job = run_job(self._executor.warm(), function, argument, limits, probed.settings, "a measurement")
            with job as (report, _):
                ending, fields = report.ending, report.fields
        except ParentKeepsDying:
            self._cache.note_limited_outcome()
            return {}
        if isinstance(ending, watch.TimedOut) and limits != full_limits:
            raise OutOfTime
        if isinstance(ending, watch.TimedOut | watch.OutOfMemory) or ending == _KILLED:
            self._cache.note_limited_outcome()
        return fields

    def note_if_limited(self, result: Result, seconds: float) -> None:
        """Tell the cache if a limit decided the result of a pair that was given this many seconds."""
        if was_stopped_by_a_limit(result, seconds):
            self._cache.note_limited_outcome()


def was_stopped_by_a_limit(result: Result, seconds: float) -> bool:
    """Tell whether a limit on time or memory may have decided the result of a pair that had this long."""
    stopped = result.status in (Status.TIMEOUT, Status.OOM) or result.signal == _KILLED.signal
    # A pair that outlasted its time may have had its judging cut short.
    return stopped or result.seconds >= seconds


def seconds_within(budget: float | None, limit: float) -> float:
    """Return the time that a child gets from what is left of a budget. Raise OutOfTime if nothing is."""
    if budget is None:
        return limit
    if budget <= 0:
        raise OutOfTime
    return min(budget, limit)
