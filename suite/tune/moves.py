"""The changes to a recipe that `tune` can try, and what each of them costs."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial, reduce

from suite.explain.layers import Cause, Culprit
from suite.records.recipe import Placement, Purpose, Recipe, RecipeEntry
from suite.report.text import plural

# Up to this many of a fault's nodes are each tried alone on the CPU.
_TRIED_ALONE = 4
_NAMES_SHOWN = 3


@dataclass(frozen=True, order=True, kw_only=True)
class MoveCost:
    """How much slower a move makes the model. A negative count is a saving.

    The search only adds and compares costs. A node on the CPU outweighs any number in float, and so on down.
    """

    cpu_nodes: int = 0
    float_nodes: int = 0
    sixteen_bit_nodes: int = 0

    def __add__(self, other: "MoveCost") -> "MoveCost":
        return MoveCost(
            cpu_nodes=self.cpu_nodes + other.cpu_nodes,
            float_nodes=self.float_nodes + other.float_nodes,
            sixteen_bit_nodes=self.sixteen_bit_nodes + other.sixteen_bit_nodes,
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


# These change how the whole model is quantized, and leave it as fast as it was.
FREE_MOVES = (
    Move("with per-channel weights", MoveCost(), lambda recipe: replace(recipe, per_channel=True)),
    Move("with histogram calibration", MoveCost(), lambda recipe: replace(recipe, calibration="histogram")),
)


def together(moves: Sequence[Move]) -> Move:
    """Return one move that makes all of these, in order."""
    first, *others = moves
    if not others:
        return first
    return Move(
        f"{first.name}, and {plural(len(others), 'more change')}",
        sum((move.cost for move in others), first.cost),
        lambda recipe: reduce(lambda changed, move: move.apply(changed), moves, recipe),
    )


def moves_to_float(recipe: Recipe, culprits: Sequence[Culprit]) -> list[Move]:
    """Return, for each culprit in order, the move that puts in float whatever the recipe has not raised."""
    raised = {name for entry in recipe.layers for name in entry.nodes}
    moves = []
    for culprit in culprits:
        if nodes := [name for name in culprit.reach if name not in raised]:
            name = f"with {plural(len(nodes), 'more node')} in float, from {culprit.nodes[0]}"
            entry = _entry_for(culprit, "float", nodes)
            moves.append(Move(name, MoveCost(float_nodes=len(nodes)), partial(_with_entry, entry)))
    return moves


def savings(recipe: Recipe, activation_bits: int | None) -> Iterator[list[Move]]:
    """Yield, for each entry that is in float for accuracy, the moves that would make that entry cheaper."""
    for entry in recipe.layers:
        if entry.precision != "float" or entry.purpose is not Purpose.ACCURACY:
            continue
        start, *_ = (*entry.nodes, *entry.modules, *entry.ops)
        count = len(entry.nodes)
        moves = []
        # The last entry is what made the recipe good enough, so only an earlier one can be needless.
        if entry is not recipe.layers[-1]:
            moves.append(
                Move(f"without {start}", MoveCost(float_nodes=-count), partial(_without_entry, entry))
            )
        if activation_bits == 8:
            cost = MoveCost(float_nodes=-count, sixteen_bit_nodes=count)
            moves.append(Move(f"with 16 bits from {start}", cost, partial(_in_16_bits, entry)))
        yield moves


def ways_round(culprit: Culprit, *, quantizes: bool) -> Iterator[Move]:
    """Yield the moves that may avoid what goes wrong at a culprit on the backend."""
    if culprit.cause is not Cause.BACKEND:
        yield _move_elsewhere(culprit, "cpu", culprit.reach)
        return
    if quantizes:
        yield _move_elsewhere(culprit, "float", culprit.reach)
    if len(culprit.nodes) > 1:
        for name in culprit.nodes[:_TRIED_ALONE]:
            yield _move_elsewhere(culprit, "cpu", [name])
    yield _move_elsewhere(culprit, "cpu", culprit.nodes)
    if len(culprit.reach) > len(culprit.nodes):
        yield _move_elsewhere(culprit, "cpu", culprit.reach)


def _move_elsewhere(culprit: Culprit, placement: Placement, nodes: Sequence[str]) -> Move:
    """Return the move that puts some nodes of a culprit on the CPU or in float."""
    names = ", ".join(nodes[:_NAMES_SHOWN])
    apply = partial(_with_entry, _entry_for(culprit, placement, nodes))
    if placement == "float":
        return Move(f"with {names} in float", MoveCost(float_nodes=len(nodes)), apply)
    takes_the_failing_cut = culprit.reproduced and list(nodes) == list(culprit.nodes)
    cost = MoveCost(cpu_nodes=len(nodes))
    return Move(f"with {names} on the CPU", cost, apply, removes_a_fault=takes_the_failing_cut)


def _entry_for(culprit: Culprit, placement: Placement, nodes: Sequence[str]) -> RecipeEntry:
    """Return the entry that places some nodes of a culprit, with its purpose, and a reason for the user."""
    if culprit.cause is Cause.BACKEND:
        start = nodes[0] if len(nodes) == 1 else culprit.nodes[0]
        purpose = Purpose.WORKAROUND
        reason = f"The toolchain's fault is at {start}: {culprit.detail}."
    else:
        purpose = Purpose.ACCURACY
        reason = f"The loss starts at {culprit.nodes[0]}: {culprit.detail}."
    return RecipeEntry(precision=placement, nodes=list(nodes), purpose=purpose, reason=reason)


def _with_entry(added: RecipeEntry, recipe: Recipe) -> Recipe:
    return replace(recipe, layers=[*recipe.layers, added])


def _without_entry(removed: RecipeEntry, recipe: Recipe) -> Recipe:
    return replace(recipe, layers=[entry for entry in recipe.layers if entry is not removed])


def _in_16_bits(narrowed: RecipeEntry, recipe: Recipe) -> Recipe:
    layers = [replace(entry, precision="16") if entry is narrowed else entry for entry in recipe.layers]
    return replace(recipe, layers=layers)
