"""Gives a model that generates the cost of one decode step, which is what each token costs. In the child."""

from collections.abc import Callable, Mapping
from dataclasses import replace

from suite.records.cost import Cost
from suite.records.generation import DECODE


def cost_of_one_step(estimates: Mapping[str, Callable[[], Cost]]) -> Cost:
    """Estimate each graph. Return decode's cost, with a first note that gives the other graphs'."""
    step = estimates[DECODE]()
    others = [_in_words(graph, estimate) for graph, estimate in estimates.items() if graph != DECODE]
    note = (
        f"the figures are for one decode step, which gives one token. For each prompt, {' and '.join(others)}"
    )
    return replace(step, notes=[note, *step.notes])


def _in_words(graph: str, estimate: Callable[[], Cost]) -> str:
    try:
        cost = estimate()
    except Exception as error:
        # Decode's figures stand without this graph's.
        return f"{graph} has no estimate, since its compile raised {type(error).__name__}"
    if cost.latency_ms is not None:
        figure = f"{graph} takes about {cost.latency_ms:,.2f} ms"
    elif cost.cycles is not None:
        figure = f"{graph} takes {cost.cycles:,} cycles"
    else:
        return f"{graph} has no estimate"
    return figure if cost.complete else f"{figure}, not counting {', or '.join(cost.uncounted)}"
