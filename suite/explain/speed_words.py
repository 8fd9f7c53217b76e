"""Puts a pair's estimate into sentences: its latency, where its time goes, and what it wastes."""

from collections.abc import Iterator, Sequence

from suite.explain.shares import EstimatedPart, TimeShares
from suite.flows.htp import CONVERSIONS
from suite.records.cost import Cost
from suite.records.result import Result
from suite.report import speed
from suite.report.text import plural

_PARTS_NAMED = 6
# The parts add up well if their sum is within this factor of the whole.
_GOOD_AGREEMENT = 1.3
# Ops that only move or convert values are named once they write this share of all that the model writes.
_WASTEFUL_SHARE = 0.05


def speed_sentences(result: Result, shares: TimeShares | None) -> list[str]:
    """Return the paragraphs on a pair's speed. `shares` is None if the user did not ask where time goes."""
    cost, paragraphs = result.cost, estimate_sentences(result)
    if cost is None or cost.cycles is None:
        return paragraphs
    if shares is None:
        return [f"{paragraphs[0]} Give --estimate to see where the time goes."]
    wastes = list(_wastes(result, cost, shares.parts)) or ["The model has none of the usual wastes."]
    return [*paragraphs, _where_time_goes(shares), *wastes]


def estimate_sentences(result: Result) -> list[str]:
    """Return one paragraph with a pair's estimate and its remarks, or none if it was not estimated."""
    cost = result.cost
    if cost is None:
        return []
    headline = [] if cost.cycles is None else [_headline(result, cost)]
    remarks = [f"{remark[0].upper()}{remark[1:]}." for remark in speed.remarks(cost)]
    if cost.measured_ms is not None:
        headline.append(f"On the device, one call took {speed.measured_text(cost)}.")
    return [" ".join([*headline, *remarks])]


def _headline(result: Result, cost: Cost) -> str:
    figures = f"{cost.cycles:,} cycles and {speed.size_text(cost.traffic_bytes)} of DDR traffic"
    if cost.latency_ms is None:
        return f"One call is estimated at {figures}."
    return (
        f"One call on {result.soc} is estimated at {speed.latency_text(cost)}, and is likely to take "
        f"{speed.range_text(cost)}, with {figures}."
    )


def _where_time_goes(shares: TimeShares) -> str:
    """Name the costliest parts, and say how far their shares can be trusted."""
    estimated = [part for part in shares.parts if part.share is not None]
    if not estimated or shares.sum_over_whole is None:
        return f"The model's time could not be divided: {shares.obstacle or 'no part compiles by itself'}."
    costliest = sorted(estimated, key=lambda part: -(part.share or 0.0))[:_PARTS_NAMED]
    listed = "; ".join(f"{part.share:.0%} in {part.name}" for part in costliest)
    text = (
        f"Where the time goes: {listed}. Estimated apart, the parts add up to {shares.sum_over_whole:.0%} of "
        "the whole model's cycles"
    )
    if missing := [part for part in shares.parts if part.share is None]:
        lacking = f"{plural(len(missing), 'part')} that gave no estimate, such as {missing[0].name}"
        return f"{text}. The shares are of those parts alone, and leave out {lacking}."
    if shares.sum_over_whole > _GOOD_AGREEMENT:
        return f"{text}, so the shares are rough. The excess was put down to the parts' inputs and outputs."
    if shares.sum_over_whole < 1 / _GOOD_AGREEMENT:
        return f"{text}, so some of the time comes only from running the parts together."
    return f"{text}."


def _wastes(result: Result, cost: Cost, parts: Sequence[EstimatedPart]) -> Iterator[str]:
    """Yield a sentence on each way in which the model spends time on something other than its arithmetic."""
    if result.fallback_ops or result.partitions > 1:
        on_cpu = plural(sum(result.fallback_ops.values()), "op")
        yield (
            f"Trips to the CPU: {on_cpu} on the CPU, and {plural(result.partitions, 'partition')} on HTP. "
            f"Each partition pays for a call, and {speed.size_text(cost.edge_bytes)} go between the two."
        )
    if cost.spill_bytes:
        yield _spills(cost, parts)
    if moved := _moved_by(("Transpose",), cost):
        yield (
            f"Transposes: {moved}. HTP keeps channels last, so a permute, or an op that needs another order, "
            "copies the whole tensor."
        )
    if moved := _moved_by(CONVERSIONS, cost):
        yield (
            f"Conversions between precisions: {moved}. They come where a layer has another precision than "
            "its neighbours, and at float inputs and outputs."
        )


def _spills(cost: Cost, parts: Sequence[EstimatedPart]) -> str:
    text = (
        f"Spills to DDR: {speed.size_text(cost.spill_bytes)} of the traffic is values that do not fit into "
        "HTP's on-chip memory"
    )
    spills_by_part = {
        part.name: part.cost.spill_bytes for part in parts if part.cost and part.cost.spill_bytes
    }
    if spills_by_part:
        text += f", most of all in {max(spills_by_part, key=lambda name: spills_by_part[name])}"
    return f"{text}. Smaller inputs, or fewer bits, make them fit."


def _moved_by(ops: Sequence[str], cost: Cost) -> str:
    """Say how much the QNN nodes of these ops write, or return "" if that is too little to matter."""
    moved_bytes = sum(cost.qnn_op_bytes.get(op, 0) for op in ops)
    share = moved_bytes / (sum(cost.qnn_op_bytes.values()) or 1)
    if share < _WASTEFUL_SHARE:
        return ""
    nodes = plural(sum(cost.qnn_ops.get(op, 0) for op in ops), "QNN node")
    return f"{speed.size_text(moved_bytes)} in {nodes}, which is {share:.0%} of all that the model writes"
