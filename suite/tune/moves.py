"""The changes to a recipe that `tune` can try, and what each of them costs."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial, reduce
from typing import Literal

from suite.explain.layers import Cause, Culprit
from suite.records.recipe import Placement, Purpose, Recipe, RecipeEntry, RewriteEntry
from suite.report.text import plural
from suite.rewrites import REWRITES
from suite.rewrites.row import Rewrite

FOR_ACCURACY = [
    name
    for name, rewrite in REWRITES.items()
    if rewrite.purpose is Purpose.ACCURACY or rewrite.also_for_accuracy
]
# Up to this many of a fault's nodes are each tried alone on the CPU.
_TRIED_ALONE = 4
_NAMES_SHOWN = 3
Narrowed = Literal["", "activations", "unused ranges", "whole weights"]


@dataclass(frozen=True, order=True, kw_only=True)
class MoveCost:
    """How much slower a move makes the model. A negative count is a saving.

    The search only adds and compares costs. A node on the CPU outweighs any time on HTP, and the count of
    nodes that get more bits decides only where there is no estimate.
    """

    cpu_nodes: int = 0
    # The compiler's estimate for the nodes that the move changes.
    cycles: int = 0
    raised_nodes: int = 0

    def __add__(self, other: "MoveCost") -> "MoveCost":
        return MoveCost(
            cpu_nodes=self.cpu_nodes + other.cpu_nodes,
            cycles=self.cycles + other.cycles,
            raised_nodes=self.raised_nodes + other.raised_nodes,
        )


@dataclass(frozen=True)
class Move:
    """One change to a recipe."""

    # The name ends a line of progress that starts with "Simulated" or "Ran", as "with 16 bits from conv".
    name: str
    cost: MoveCost
    apply: Callable[[Recipe], Recipe]
    # Whether the move is known to remove a fault, even if another fault keeps the score from showing that.
    removes_a_fault: bool = False
    # Whether most models that lose accuracy need the move.
    is_usually_needed: bool = False
    # Whether a larger loss may hide what the move gains, so that it is kept at first unless it does harm.
    may_gain_later: bool = False
    # The ranges that the move narrows, if that is all it does. Whole weights have one scale for the tensor.
    narrows: Narrowed = ""
    # For a move that takes bits away: the SQNR that the error which it lets back in would leave, if known.
    effect_db: float | None = None
    # Other moves to try in turn in place of this one, for as long as the model does not lower or run.
    substitutes: Sequence["Move"] = ()


def together(moves: Sequence[Move]) -> Move:
    """Return one move that makes all of these, in order."""
    first, *others = moves
    if not others:
        return first
    rest = others[0].name if len(others) == 1 else plural(len(others), "more change")
    return Move(
        f"{first.name}, and {rest}",
        sum((move.cost for move in others), first.cost),
        lambda recipe: reduce(lambda changed, move: move.apply(changed), moves, recipe),
    )


def adding(entry: RecipeEntry | RewriteEntry) -> Callable[[Recipe], Recipe]:
    """Return the change that adds this entry to a recipe, unless the recipe has it."""
    if isinstance(entry, RewriteEntry):
        return partial(_with_rewrite, entry)
    return lambda recipe: (
        recipe if entry in recipe.layers else replace(recipe, layers=[*recipe.layers, entry])
    )


def removal(entry: RecipeEntry | RewriteEntry, cycles: int = 0) -> Move:
    """Return the move that takes an entry out of a recipe, which saves about this many cycles."""

    def without_entry(recipe: Recipe) -> Recipe:
        layers = [other for other in recipe.layers if other != entry]
        return replace(recipe, layers=layers, rewrites=[other for other in recipe.rewrites if other != entry])

    if isinstance(entry, RewriteEntry):
        return Move(f"without {entry.name}", MoveCost(), without_entry)
    count = len(entry.nodes) or 1
    saving = MoveCost(cycles=-cycles, raised_nodes=-count)
    if entry.precision == "cpu":
        saving = MoveCost(cpu_nodes=-count)
    return Move(f"without {_first_name(entry)}", saving, without_entry)


def narrowing(entry: RecipeEntry) -> Move:
    """Return the move that gives 16 bits to the nodes that an entry keeps in float."""

    def in_16_bits(recipe: Recipe) -> Recipe:
        layers = [replace(other, precision="16") if other == entry else other for other in recipe.layers]
        return replace(recipe, layers=layers)

    return Move(f"with 16 bits from {_first_name(entry)}", MoveCost(), in_16_bits)


def rewriting(entry: RewriteEntry) -> Move:
    """Return the move that adds a rewrite."""
    where = "" if entry.selects_all else f" at {', '.join(entry.nodes[:_NAMES_SHOWN])}"
    return Move(f"with {entry.name}{where}", MoveCost(), adding(entry))


def for_speed(rewrite: Rewrite) -> Move:
    """Return the move that adds a rewrite for speed, wherever it fits."""
    reason = f"HTP's compiler estimates fewer cycles if you {rewrite.advice}."
    return rewriting(RewriteEntry(name=rewrite.name, purpose=Purpose.SPEED, reason=reason))


def unraised_nodes(recipe: Recipe, culprit: Culprit) -> list[str]:
    """Return the nodes in a culprit's reach that the recipe has not yet put in float or on the CPU."""
    raised = {name for entry in recipe.layers if entry.precision != "16" for name in entry.nodes}
    return [name for name in culprit.reach if name not in raised]


def to_float(culprit: Culprit, nodes: Sequence[str]) -> Move:
    """Return the move that wins back what a culprit loses, by keeping these nodes in float."""
    name = f"with {plural(len(nodes), 'more node')} in float, from {culprit.nodes[0]}"
    return Move(name, MoveCost(raised_nodes=len(nodes)), adding(entry_for(culprit, "float", nodes)))


def entries_for_the_cpu(culprit: Culprit) -> list[RecipeEntry]:
    """Return the ways to keep on the CPU what goes wrong at a culprit."""
    groups = [culprit.reach]
    if culprit.cause is Cause.BACKEND:
        groups = [*([name] for name in culprit.nodes[:_TRIED_ALONE]), culprit.nodes, culprit.reach]
    return [entry_for(culprit, "cpu", nodes) for nodes in dict.fromkeys(map(tuple, groups))]


def placing(entry: RecipeEntry) -> Move:
    """Return the move that adds an entry which puts some nodes on the CPU or in float."""
    names = ", ".join(entry.nodes[:_NAMES_SHOWN])
    if len(entry.nodes) > _NAMES_SHOWN:
        names += f" and {len(entry.nodes) - _NAMES_SHOWN} more"
    if entry.precision == "cpu":
        return Move(f"with {names} on the CPU", MoveCost(cpu_nodes=len(entry.nodes)), adding(entry))
    return Move(f"with {names} in float", MoveCost(raised_nodes=len(entry.nodes)), adding(entry))


def entry_for(culprit: Culprit, placement: Placement, nodes: Sequence[str]) -> RecipeEntry:
    """Return the entry that places some nodes of a culprit, with its purpose, and a reason for the user."""
    if culprit.cause is Cause.BACKEND:
        start = nodes[0] if len(nodes) == 1 else culprit.nodes[0]
        purpose = Purpose.WORKAROUND
        reason = f"The toolchain's fault is at {start}: {culprit.detail}."
    else:
        purpose = Purpose.ACCURACY
        reason = f"The loss starts at {culprit.nodes[0]}: {culprit.detail}."
    return RecipeEntry(precision=placement, nodes=list(nodes), purpose=purpose, reason=reason)


def _first_name(entry: RecipeEntry) -> str:
    first, *_ = (*entry.nodes, *entry.modules, *entry.ops)
    return first


def _with_rewrite(added: RewriteEntry, recipe: Recipe) -> Recipe:
    """Add a rewrite. Those for accuracy go first, in the table's order, since they read the ops as given."""
    of_that_name = [entry for entry in recipe.rewrites if entry.name == added.name]
    if any(entry == added or (entry.selects_all and not entry.graph) for entry in of_that_name):
        return recipe
    rewrites = list(recipe.rewrites)
    position = len(rewrites)
    if added.name in FOR_ACCURACY:
        earlier = FOR_ACCURACY[: FOR_ACCURACY.index(added.name)]
        position = next((at for at, entry in enumerate(rewrites) if entry.name not in earlier), position)
    rewrites.insert(position, added)
    return replace(recipe, rewrites=rewrites)
