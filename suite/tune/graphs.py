"""The graphs of a model that generates, each as a pair of its own, and a recipe as one of them sees it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

from suite.core.errors import UsageError
from suite.probes.prober import Prober
from suite.probes.target import Target
from suite.records.answers import AGREEMENT
from suite.records.generation import DECODE
from suite.records.identity import Identity
from suite.records.recipe import Recipe, RecipeEntry, RewriteEntry, is_for_graph
from suite.tune import moves
from suite.tune.moves import Move


def graph_targets(whole: Target, prober: Prober) -> dict[str, Target]:
    """Return each graph's pair by its name, or nothing if there is one graph to tune. May raise OutOfTime."""
    if whole.settings.method:
        return {}
    # The tokens are chosen by all the graphs together.
    require = {name: bar for name, bar in whole.settings.require.items() if name != AGREEMENT}
    graphs = {}
    for name in whole.identity.graph_names:
        graph = replace(whole, settings=replace(whole.settings, method=name, require=require, recipe=None))
        # The identity of the whole model is that of its decode graph.
        if name != DECODE:
            prober.budget.say(f"Loading the {name} graph")
            graph = prober.whole_pairs.identified(replace(graph, identity=Identity()))
            if not graph.nodes:
                prober.budget.check()
                raise UsageError(
                    f"the {name} graph cannot be exported, and no recipe mends that. To see why, give "
                    f"`lowercheck run` the same options with --method {name}."
                )
        graphs[name] = graph
    return graphs


def divided_at(graph: str | None, recipe: Recipe) -> tuple[Recipe, Recipe]:
    """Return the recipe without its entries for any other graph, and those entries. None keeps them all."""
    if not graph:
        return recipe, Recipe()
    own = replace(
        recipe,
        layers=[entry for entry in recipe.layers if is_for_graph(entry, graph)],
        rewrites=[entry for entry in recipe.rewrites if is_for_graph(entry, graph)],
    )
    others = Recipe(
        layers=[entry for entry in recipe.layers if not is_for_graph(entry, graph)],
        rewrites=[entry for entry in recipe.rewrites if not is_for_graph(entry, graph)],
    )
    return own, others


def identity_by_prompt(decode: Identity) -> Identity:
    """Return the identity with one sample for each prompt, so that a prompt is held back as a whole."""
    digests = dict(zip(decode.prompt_of_call, decode.samples, strict=True))
    return replace(decode, samples=list(digests.values()), prompt_of_call=list(digests))


def calls_from(prompts: Sequence[int] | None, graph: Identity) -> list[int] | None:
    """Return the positions of a graph's calls that are made from these prompts. None stands for all."""
    if prompts is None:
        return None
    return [call for call, prompt in enumerate(graph.prompt_of_call) if prompt in prompts]


@dataclass(frozen=True)
class GraphView:
    """Translates between the whole model's recipe and the part of it that one graph gets."""

    graph: str
    nodes_by_graph: Mapping[str, Mapping[str, tuple[str, str]]]

    def part_of(self, recipe: Recipe) -> Recipe:
        part = recipe.by_graph(self.nodes_by_graph)[self.graph]
        return replace(part, layers=[entry for entry in part.layers if entry.nodes], graph="")

    def for_the_whole(self, move: Move) -> Move:
        """Turn a move that adds or removes entries of this graph's part into one on the whole recipe."""

        def apply(recipe: Recipe) -> Recipe:
            return self._with_new_part(recipe, move.apply(self.part_of(recipe)))

        substitutes = [self.for_the_whole(substitute) for substitute in move.substitutes]
        return replace(move, name=f"{move.name} for {self.graph}", apply=apply, substitutes=substitutes)

    def _with_new_part(self, recipe: Recipe, new_part: Recipe) -> Recipe:
        old_part = self.part_of(recipe)
        layers = [entry for entry in recipe.layers if self._is_kept(entry, recipe.graph, new_part)]
        rewrites = [entry for entry in recipe.rewrites if self._is_kept(entry, recipe.graph, new_part)]
        whole = replace(recipe, layers=layers, rewrites=rewrites)
        for layer in new_part.layers:
            if layer not in old_part.layers:
                whole = moves.adding(replace(layer, graph=self.graph))(whole)
        for rewrite in new_part.rewrites:
            if rewrite not in old_part.rewrites:
                # The graphs share their layers, so a rewrite of every node that it fits is for all of them.
                graph = "" if rewrite.selects_all else self.graph
                whole = moves.adding(replace(rewrite, graph=graph))(whole)
        return whole

    def _is_kept(self, entry: RecipeEntry | RewriteEntry, default_graph: str, new_part: Recipe) -> bool:
        """Tell whether an entry is either no part of this graph's recipe, or is still in its new one."""
        alone = Recipe(layers=[entry]) if isinstance(entry, RecipeEntry) else Recipe(rewrites=[entry])
        part = self.part_of(replace(alone, graph=default_graph))
        return all(in_graph in new_part.entries for in_graph in part.entries)
