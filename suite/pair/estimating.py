"""Estimates what a lowered model costs on HTP. Runs in the child.

The estimate needs one more compile, which can crash or hang like any other. So it is made only after the
pair's verdict has been sent, and the worker then takes the child's death for the estimate's failure alone.
"""

import os
import time
import traceback
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import replace

from suite.flows.base import Flow, Lowered, precision_of
from suite.flows.htp import PLUMBING, estimator, latency, qairt
from suite.flows.htp.graph_estimate import ESTIMATED_SOC, GraphEstimate
from suite.pair.job import Clock, PairJob
from suite.pair.spec import ESTIMATE_MARK
from suite.records.cost import Cost
from suite.records.precision import FP16, Precision

# A model's precision counts as mixed if less than this share of its values have the commonest one.
_SHARE_OF_ONE_PRECISION = 0.8
_MOST_NODES_LISTED = 24
_MOST_OPS_NAMED = 4
_MOST_ERROR_CHARS = 300


def send_cost(clock: Clock, estimate: Callable[[], Cost]) -> None:
    """Call `estimate` with a time limit of its own, and send the cost. The verdict must have been sent."""
    clock.send(is_estimating=True, extra_seconds=sum(clock.seconds.values()))
    os.write(2, ESTIMATE_MARK.encode())
    clock.show_progress("estimate")
    started = time.perf_counter()
    try:
        cost = estimate()
    except Exception as error:
        traceback.print_exc()
        first_line = f"{type(error).__name__}: {error}".splitlines()[0][:_MOST_ERROR_CHARS]
        cost = Cost(
            why_missing=f"the compile for {ESTIMATED_SOC} that gives the estimate failed: {first_line}"
        )
    clock.send(
        cost=cost, stage_seconds={**clock.seconds, "estimate": round(time.perf_counter() - started, 3)}
    )


def cost_of(job: PairJob, flow: Flow, lowered: Lowered) -> Cost:
    """Compile a lowered model once more, and return what one call of it is estimated to cost."""
    if job.subject.compiled:
        return Cost(why_missing="a compiled file cannot be estimated. Give the model that it was made from")
    if not lowered.partitions:
        return Cost(why_missing="nothing runs on HTP")
    if lowered.compile_for_estimate is None:
        return Cost(why_missing=f"{flow.name} has no way to estimate a model")

    with estimator.watching() as graphs:
        assumptions = lowered.compile_for_estimate()
    if not graphs:
        return Cost(
            why_missing=f"the compiler gave no estimate when it compiled the model for {ESTIMATED_SOC}"
        )
    uncounted = _uncounted(lowered, graphs)
    cost = replace(_sum_of(graphs), complete=not uncounted, uncounted=uncounted, notes=assumptions)
    build = qairt.build_in(qairt.libraries(None))
    precision, is_mixed = _precision_in_use(flow, graphs)
    return latency.with_latency(cost, lowered.partitions, job.soc, precision, build, is_mixed=is_mixed)


def _sum_of(graphs: Sequence[GraphEstimate]) -> Cost:
    """Add up the figures of a model's partitions."""
    nodes = [node for graph in graphs for node in graph.nodes]
    bytes_by_op: Counter[str] = Counter()
    for node in nodes:
        bytes_by_op[node.op] += node.output_bytes
    return Cost(
        cycles=sum(graph.cycles for graph in graphs),
        traffic_bytes=sum(graph.traffic_bytes for graph in graphs),
        spill_bytes=sum(graph.spill_bytes for graph in graphs),
        edge_bytes=sum(graph.edge_bytes for graph in graphs),
        qnn_ops=Counter(node.op for node in nodes),
        qnn_op_bytes=bytes_by_op,
        qnn_order=[node.op for node in nodes] if len(nodes) <= _MOST_NODES_LISTED else [],
    )


def _uncounted(lowered: Lowered, graphs: Sequence[GraphEstimate]) -> list[str]:
    """Describe each kind of work that the figures leave out."""
    uncounted = []
    if lowered.fallback_ops:
        uncounted.append(f"the ops on the CPU ({_most_common(Counter(lowered.fallback_ops))})")
    if count_without_cost := sum(graph.count_without_cost for graph in graphs):
        ops = Counter(op for graph in graphs for op in graph.ops_without_cost)
        examples = f" (in {_most_common(ops)})" if ops else ""
        uncounted.append(
            f"{count_without_cost} of the compiler's inner ops, which it has no cost for{examples}"
        )
    if len(graphs) != lowered.partitions:
        uncounted.append(
            f"the difference between the model's {lowered.partitions} partitions and the {len(graphs)} that "
            f"were estimated on {ESTIMATED_SOC}"
        )
    return uncounted


def _most_common(counts: Counter[str]) -> str:
    """List the commonest ops with their counts, as in "aten.sort.default x2, aten.cumsum.default x1"."""
    listed = [f"{op} x{count}" for op, count in counts.most_common(_MOST_OPS_NAMED)]
    if len(counts) > len(listed):
        listed.append(f"{len(counts) - len(listed)} more kinds")
    return ", ".join(listed)


def _precision_in_use(flow: Flow, graphs: Sequence[GraphEstimate]) -> tuple[Precision, bool]:
    """Return the precision of most values that HTP computes, and whether many others have another.

    That need not be the flow's: a model may have come quantized, or a recipe may keep layers in float.
    """
    values_by_bits: Counter[int | None] = Counter()
    for graph in graphs:
        for node in graph.nodes:
            if node.op not in PLUMBING:
                values_by_bits.update(node.values_by_bits)
    precision = precision_of(flow)
    if not values_by_bits.total():
        return precision, False
    ((bits, values),) = values_by_bits.most_common(1)
    if bits != precision.activation_bits:
        precision = Precision.named(f"{bits}a8w") if bits else FP16
    return precision, values < _SHARE_OF_ONE_PRECISION * values_by_bits.total()
