"""Keeps track of the entries of a pair's recipe that change nothing. Runs in the child."""

from collections.abc import Mapping, Sequence

from suite.flows.base import Flow
from suite.flows.recipe_fit import plain_placements
from suite.records.idle_entries import CAUSES_IN_THE_FLOW, IdleCause, IdleEntry, idle_entries
from suite.records.recipe import AppliedRecipe, RecipeError


class RecipeEffects:
    """Learns, as the lowering goes on, which of a recipe's entries are idle."""

    def __init__(self, recipe: AppliedRecipe, flow: Flow, *, came_quantized: bool) -> None:
        self.entries = recipe.entries
        self._plain = plain_placements(flow)
        if came_quantized:
            self._plain = dict.fromkeys(("16", "float"), IdleCause.CAME_QUANTIZED)
        self._unreached: dict[str, IdleCause] = {}
        self.idle: Sequence[IdleEntry] = ()

    def add_unreached(self, causes: Mapping[str, IdleCause]) -> None:
        """Take note of more nodes on which their precision has no effect."""
        self._unreached |= causes
        self.idle = idle_entries(self.entries, self._plain, self._unreached)

    def describe(self, idle: IdleEntry) -> str:
        entry = self.entries[idle.position]
        return idle.describe(entry.precision, entry.label)

    def refuse(self, idle_entries: Sequence[IdleEntry]) -> None:
        """Raise RecipeError for the first of these entries that is a mistake of the user's.

        An entry that `tune` wrote is none, since a stored recipe must go on working. An entry that is idle in
        this flow whatever the model was refused with the options, unless another flow of the run needs it.
        """
        for idle in idle_entries:
            if self.entries[idle.position].is_users and idle.cause not in CAUSES_IN_THE_FLOW:
                raise RecipeError(f"{self.describe(idle)}.")


def idle_in_every_graph(graphs: Sequence[RecipeEffects]) -> list[IdleEntry]:
    """Return the entries that change nothing in any of a model's graphs."""
    idle = {entry.position: entry for graph in graphs for entry in graph.idle}
    for graph in graphs:
        named = {position for position, entry in enumerate(graph.entries) if entry.nodes}
        for position in named - {entry.position for entry in graph.idle}:
            idle.pop(position, None)
    return [idle[position] for position in sorted(idle)]
