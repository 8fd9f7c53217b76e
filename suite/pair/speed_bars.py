"""Applies --require latency and partitions to a finished result. Runs in the worker.

The worker does this because the child may die while it estimates, and a bar must be applied even then.
"""

from collections.abc import Mapping
from dataclasses import replace

from suite.records.cost import LATENCY, PARTITIONS, Cost
from suite.records.result import REQUIREMENT, Result, Stage, Status

# With any other status, the pair has no lowered model that could be held to a bar.
_HELD_TO_BARS = (Status.PASS, Status.FALLBACK, Status.COMPILED, Status.INCONCLUSIVE, Status.MISMATCH)


def with_speed_bars(result: Result, bars: Mapping[str, float]) -> Result:
    """Make a result a mismatch if it misses one of these bars, each of which is the most that is allowed."""
    if not bars or result.status not in _HELD_TO_BARS:
        return result
    if result.control:
        warning = f"--require {' and '.join(bars)} has no effect: {result.flow} does not run on HTP"
        return replace(result, warnings=[*result.warnings, warning])

    shortfalls = {}
    if LATENCY in bars:
        shortfalls[LATENCY] = _latency_shortfall(result.cost, bars[LATENCY])
    if PARTITIONS in bars:
        shortfalls[PARTITIONS] = _partitions_shortfall(result.partitions, bars[PARTITIONS])
    missed = {name: shortfall for name, shortfall in shortfalls.items() if shortfall}
    if not missed:
        return _with_doubts_of_latency(result, bars.get(LATENCY))

    message = "; ".join(filter(None, [result.message, *missed.values()]))
    result = replace(result, message=message, missed=[*result.missed, *missed])
    if result.status is Status.MISMATCH:
        return result
    return replace(result, status=Status.MISMATCH, stage=Stage.LOWER, rung=REQUIREMENT)


def _latency_shortfall(cost: Cost | None, most_ms: float) -> str:
    """Say why the estimate does not show that the model is this fast, or return "" if it does."""
    bar = f"--require allows {most_ms:g} ms"
    if cost is None:
        return f"{bar}, and the pair ended before its latency was estimated"
    if cost.latency_ms is None:
        return f"{bar}, and there is no estimate of the latency: {cost.why_missing}"
    if cost.latency_ms > most_ms:
        return f"the estimated latency is {cost.latency_ms:g} ms, and {bar}"
    if not cost.complete:
        return (
            f"{bar}, and the estimate of {cost.latency_ms:g} ms is incomplete: it does not count "
            f"{' or '.join(cost.uncounted)}"
        )
    return ""


def _partitions_shortfall(partitions: int, most: float) -> str:
    if not partitions:
        return (
            f"--require {PARTITIONS}={most:.0f} is about a model on HTP, and nothing of this one runs there"
        )
    if partitions > most:
        return f"the model is in {partitions} partitions, and --require allows {most:.0f}"
    return ""


def _with_doubts_of_latency(result: Result, most_ms: float | None) -> Result:
    """Warn of all that a latency which meets its bar rests on, since a pass is seldom read any further."""
    cost = result.cost
    if most_ms is None or cost is None:
        return result
    doubts = list(cost.notes)
    if cost.high_ms and cost.high_ms > most_ms:
        doubts.insert(0, f"its range reaches {cost.high_ms:g} ms")
    warnings = [f"the estimate meets --require {LATENCY}={most_ms:g}, but {doubt}" for doubt in doubts]
    return replace(result, warnings=[*result.warnings, *warnings]) if warnings else result
