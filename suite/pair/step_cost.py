"""Gives a model that generates the cost of one decode step, which is what each token costs. In the child."""

from collections.abc import Callable, Mapping
from dataclasses import replace

from suite.records.cost import Cost
from suite.records.generation import DECODE


def cost_of_one_step(estimates: Mapping[str, Callable[[], Cost]]) -> Cost:
    """Estimate each graph. Return decode's cost, with the other graphs' cycles, and a first note on those."""
    step = estimates[DECODE]()
    others = {graph: _cost_or_error(estimate) for graph, estimate in estimates.items() if graph != DECODE}
    figures = " and ".join(_in_words(graph, cost) for graph, cost in others.items())
    note = f"the figures are for one decode step, which gives one token. For each prompt, {figures}"
    cycles = [cost.cycles for cost in others.values() if isinstance(cost, Cost) and cost.cycles is not None]
    prompt_cycles = sum(cycles) if len(cycles) == len(others) else None
    return replace(step, notes=[note, *step.notes], prompt_cycles=prompt_cycles)


def _cost_or_error(estimate: Callable[[], Cost]) -> Cost | Exception:
    try:
        return estimate()
    except Exception as error:
        # Decode's figures stand without this graph's.
        return error


def _in_words(graph: str, cost: Cost | Exception) -> str:
    if isinstance(cost, Exception):
        return f"{graph} has no estimate, since its compile raised {type(cost).__name__}"
    if cost.latency_ms is not None:
        figure = f"{graph} takes about {cost.latency_ms:,.2f} ms"
    elif cost.cycles is not None:
        figure = f"{graph} takes {cost.cycles:,} cycles"
    else:
        return f"{graph} has no estimate"
    return figure if cost.complete else f"{figure}, not counting {', or '.join(cost.uncounted)}"
