"""Chooses which culprits get more bits, by the error that each makes and by what its nodes would cost."""

import statistics
from collections.abc import Callable, Sequence
from dataclasses import replace

from suite.explain.layers import Culprit
from suite.flows import float_flow, flow_named
from suite.graph.blocks import blocks_of, cut_of
from suite.probes.prober import Prober
from suite.probes.target import Target
from suite.records.recipe import Recipe
from suite.report.text import plural
from suite.tune import moves
from suite.tune.moves import Move
from suite.tune.scores import noise_power

# Gives the estimated cycles of each group of nodes in float, or None for a group that has no estimate.
Pricing = Callable[[Sequence[Sequence[str]]], Sequence[int | None]]
# An estimate takes seconds, so only this many of the worst culprits get one, and only if they would suffice.
_MOST_PRICED = 12
# Culprits that make more than this share of all the error hide the others.
_LARGE_SHARE = 0.9


class FloatPrices:
    """Estimates some nodes in fp16, as a model of their own.

    Such a model also pays to move its inputs and outputs, much as the nodes would pay for their conversions.
    """

    def __init__(self, prober: Prober, target: Target) -> None:
        self._prober = prober
        self._target = target
        # The cycles of each group of nodes that has been estimated.
        self.known: dict[tuple[str, ...], int | None] = {}

    def __call__(self, groups: Sequence[Sequence[str]]) -> list[int | None]:
        if new_groups := [group for group in map(tuple, groups) if group not in self.known]:
            self._prober.budget.say(f"Estimating what {plural(len(new_groups), 'change')} would cost")
            for group in new_groups:
                self.known[group] = self._cycles_of(group)
        return [self.known[tuple(group)] for group in groups]

    def _cycles_of(self, names: Sequence[str]) -> int | None:
        in_float = float_flow(flow_named(self._target.flow))
        if in_float is None or self._target.settings.estimate is False:
            return None
        settings = replace(self._target.settings.without_device(), require={}, recipe=None)
        target = replace(self._target, flow=in_float, settings=settings)
        graph = self._prober.graph(target)
        if isinstance(graph, str):
            return None
        positions = {index for index in graph.nodes if graph.steps[index].name in names}
        blocks = [block for block in blocks_of(graph) if positions.intersection(block.nodes)]
        result = self._prober.estimate(target, cut_of(graph, blocks)) if blocks else None
        return result.cost.cycles if result and result.cost else None


def planned_moves(
    recipe: Recipe, culprits: Sequence[Culprit], level_db: float, gain_db: float, pricing: Pricing
) -> tuple[list[Move], int]:
    """Return a move for each culprit, with the best buy first, and how many of them should gain `gain_db`.

    The culprits come worst first. Their errors are taken to add up, as independent noise does.
    """
    candidates = [culprit for culprit in culprits if moves.unraised_nodes(recipe, culprit)]
    noise = sum(map(_noise_of, candidates))
    other_noise = max(noise_power(level_db) - noise, 0.0)
    allowed = (noise + other_noise) * noise_power(gain_db)
    # Whatever it costs, a culprit must be mended if its own error is too large.
    needed = [culprit for culprit in candidates if _noise_of(culprit) > allowed]
    optional = candidates[len(needed) :]
    remaining = other_noise + sum(map(_noise_of, optional))

    worst, others = optional[:_MOST_PRICED], optional[_MOST_PRICED:]
    has_a_choice = len(worst) > 1 and other_noise + sum(map(_noise_of, others)) < allowed < remaining
    if has_a_choice:
        optional = [*_best_buys_first(recipe, worst, pricing), *others]
    # After a large error has gone, the others are measured again, since it may have distorted them.
    has_large_error = sum(map(_noise_of, needed)) > _LARGE_SHARE * (noise + other_noise)
    count = len(needed)
    for culprit in optional:
        if remaining <= allowed or (has_large_error and not has_a_choice):
            break
        remaining -= _noise_of(culprit)
        count += 1
    ordered = [*needed, *optional]
    return [moves.to_float(culprit, moves.unraised_nodes(recipe, culprit)) for culprit in ordered], count


def _best_buys_first(recipe: Recipe, culprits: Sequence[Culprit], pricing: Pricing) -> list[Culprit]:
    """Sort culprits by the cycles that they cost for each unit of error that they remove."""
    groups = [moves.unraised_nodes(recipe, culprit) for culprit in culprits]
    prices = pricing(groups)
    per_node = [cycles / len(group) for cycles, group in zip(prices, groups, strict=True) if cycles]
    usual_per_node = statistics.median(per_node) if per_node else 1.0
    ratios = [
        (cycles or usual_per_node * len(group)) / _noise_of(culprit)
        for culprit, group, cycles in zip(culprits, groups, prices, strict=True)
    ]
    return [culprits[position] for position in sorted(range(len(culprits)), key=ratios.__getitem__)]


def _noise_of(culprit: Culprit) -> float:
    return noise_power(culprit.effect_db or 0.0)
