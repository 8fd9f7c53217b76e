"""The search, on a table of scores and with no toolchain."""

from dataclasses import replace

import pytest

from suite.explain.layers import Cause, Culprit
from suite.probes.outcome import OutOfTime
from suite.probes.symptom import Symptom
from suite.records.recipe import Purpose, Recipe, RecipeEntry
from suite.records.result import EXACT_DB, Status
from suite.tune import moves
from suite.tune.moves import Move, MoveCost
from suite.tune.scores import Score, TuneAttempt
from suite.tune.search import Search


def right(level_db=40.0, **fields):
    return Score(status=Status.PASS, level_db=level_db, **fields)


def lossy(level_db):
    return Score(status=Status.MISMATCH, level_db=level_db)


def wrong(level_db):
    return Score(status=Status.MISMATCH, level_db=level_db, has_fault=True)


def stopped(cause):
    symptom = Symptom(status=Status.ERROR, cause=cause)
    return Score(status=Status.ERROR, level_db=-EXACT_DB, has_fault=True, stopped_by=symptom)


def outlier(node):
    return Culprit(cause=Cause.OUTLIER, nodes=[node], reach=[node], detail="it has an outlier")


def fault(*nodes, reproduced=False):
    return Culprit(cause=Cause.BACKEND, nodes=nodes, reach=nodes, detail="it fails", reproduced=reproduced)


def short(recipe):
    """Write a recipe as the tables do, such as "per_channel a:float b+c:cpu"."""
    words = []
    if recipe.per_channel:
        words.append("per_channel")
    if recipe.calibration != "minmax":
        words.append(recipe.calibration)
    return " ".join([*words, *(f"{'+'.join(entry.nodes)}:{entry.precision}" for entry in recipe.layers)])


class TableBench:
    """Looks scores up by `short(recipe)`. A recipe that a table lacks scores as the empty recipe does."""

    def __init__(self, backend, simulation=None, *, losses="", faults=(), bits=16, most_runs=100):
        self.backend = backend
        self.simulation = simulation
        self.quantizes = simulation is not None
        self.losses = [outlier(node) for node in losses]
        self.faults = faults
        self.bits = bits
        self.most_runs = most_runs
        self.simulated = []
        self.ran = []

    def score(self, recipe, label, *, simulated):
        table, log = (self.simulation, self.simulated) if simulated else (self.backend, self.ran)
        if len(self.simulated) + len(self.ran) >= self.most_runs:
            raise OutOfTime
        log.append(short(recipe))
        return table.get(short(recipe), table[""])

    def free_moves(self):
        return moves.FREE_MOVES

    def moves_for_accuracy(self, attempt):
        return moves.moves_to_float(attempt.recipe, self.losses)

    def savings(self, recipe):
        return moves.savings(recipe, self.bits)

    def ways_round_fault(self, attempt):
        placed = {node for entry in attempt.recipe.layers for node in entry.nodes}
        remaining = [culprit for culprit in self.faults if placed.isdisjoint(culprit.nodes)]
        return moves.ways_round(remaining[0], quantizes=self.quantizes) if remaining else ()


def search_on(bench, **options):
    return Search(bench, TuneAttempt(recipe=Recipe(), score=bench.backend[""], simulated=False), **options)


def recipe_from(bench, **options):
    best = search_on(bench, **options).run()
    assert best.is_right_on_backend
    return short(best.recipe)


def test_a_model_that_is_right_is_left_alone():
    bench = TableBench({"": right()}, {"": right()})
    assert recipe_from(bench) == "" and not bench.simulated and not bench.ran


def test_a_free_move_comes_before_more_bits_and_says_what_it_gained():
    table = {"": lossy(10), "per_channel": right(31), "a:float": right(50)}
    bench = TableBench(table, table, losses="a")
    best = search_on(bench).run()
    assert bench.simulated == ["", "per_channel"] and bench.ran == ["per_channel"]
    assert best.recipe.reason == "With per-channel weights it goes from 10.0 dB to 31.0 dB."


def test_a_free_move_that_gains_little_is_dropped_and_tried_again_once_a_large_loss_is_gone():
    table = {"": lossy(2), "per_channel": lossy(2.9), "a:float": lossy(15), "per_channel a:float": right()}
    assert recipe_from(TableBench(table, table, losses="a")) == "per_channel a:float"


def test_the_batch_doubles_while_equal_losses_hide_one_another():
    everything = "a:float b:float c:float d:float"
    table = {"": lossy(10), everything: right()}
    bench = TableBench(table, table, losses="abcde")
    assert recipe_from(bench) == everything
    assert bench.simulated[3:6] == ["a:float", "a:float b:float", everything]


@pytest.mark.parametrize(
    ("level_db", "next_tried"), [(11, "a:float b:float c:float"), (14, "a:float b:float")]
)
def test_the_next_batch_is_larger_only_after_a_small_gain(level_db, next_tried):
    table = {"": lossy(10), "a:float": lossy(level_db)}
    bench = TableBench(table, table, losses="abcd")
    search_on(bench).run()
    assert bench.simulated[3:5] == ["a:float", next_tried]


def test_an_entry_that_a_later_one_made_needless_is_dropped():
    table = {"": lossy(10), "a:float": lossy(14), "a:float b:float": right(), "b:float": right()}
    table["a:16 b:float"] = right()
    assert recipe_from(TableBench(table, table, losses="ab", bits=8)) == "b:float"


@pytest.mark.parametrize(
    ("narrow_on_backend", "expected"),
    [(right(), "a:16"), (stopped("no such conversion"), "a:float"), (right(cpu_ops=2), "a:float")],
)
def test_16_bits_replace_float_unless_the_backend_cannot_take_them(narrow_on_backend, expected):
    table = {"": lossy(10), "a:float": right(), "a:16": right()}
    assert recipe_from(TableBench(table | {"a:16": narrow_on_backend}, table, losses="a", bits=8)) == expected


def test_a_saving_that_breaks_the_simulation_is_not_made():
    table = {"": lossy(10), "a:float": right(), "a:16": stopped("the quantizer raises")}
    bench = TableBench(table, table, losses="a", bits=8)
    assert recipe_from(bench) == "a:float" and bench.ran == ["a:float"]


def test_the_simulation_gets_a_margin_where_only_the_backend_misses():
    simulation = {"": right(21), "a:float": right(23), "a:float b:float": right(25)}
    bench = TableBench({"": lossy(19), "a:float b:float": right(23)}, simulation, losses="ab")
    assert recipe_from(bench) == "a:float b:float" and len(bench.ran) == 1


def test_a_right_simulation_must_also_reach_the_least_level():
    table = {"": lossy(5), "a:float": right(12), "a:float b:float": right(25)}
    assert recipe_from(TableBench(table, table, losses="ab")) == "a:float"
    assert recipe_from(TableBench(table, table, losses="ab"), least_db=20) == "a:float b:float"


def test_a_fault_is_tried_in_float_and_then_with_ever_more_on_the_cpu():
    bench = TableBench({"": wrong(3), "a+b:cpu": right()}, {"": right()}, faults=[fault("a", "b")])
    assert recipe_from(bench) == "a+b:cpu"
    assert bench.ran == ["a+b:float", "a:cpu", "b:cpu", "a+b:cpu"]


def test_any_move_is_ranked_by_its_cost_alone():
    def placing(node, cost):
        entry = RecipeEntry(precision="cpu", nodes=[node])
        return Move(f"with {node}", cost, lambda recipe: replace(recipe, layers=[entry]))

    bench = TableBench({"": wrong(3), "slow:cpu": right(), "quick:cpu": right()})
    bench.ways_round_fault = lambda attempt: [
        placing("slow", MoveCost(cpu_nodes=1)),
        placing("quick", MoveCost(float_nodes=50)),
    ]
    assert recipe_from(bench) == "quick:cpu"


@pytest.mark.parametrize(
    ("before", "after_one", "reproduced", "is_mended"),
    [
        (stopped("first"), stopped("second"), False, True),
        (stopped("first"), wrong(-EXACT_DB), False, True),
        (wrong(3), wrong(7), False, True),
        (stopped("first"), stopped("first"), True, True),
        (stopped("first"), stopped("first"), False, False),
        (wrong(3), wrong(5), False, False),
    ],
)
def test_a_second_fault_is_reached_only_from_a_move_that_helped(before, after_one, reproduced, is_mended):
    backend = {"": before, "a:cpu": after_one, "a:cpu b:cpu": right()}
    bench = TableBench(backend, faults=[fault("a", reproduced=reproduced), fault("b")])
    assert search_on(bench).run().is_right_on_backend == is_mended


def test_with_no_right_recipe_the_nearest_is_returned():
    table = {"": lossy(10), "a:float": lossy(16)}
    search = search_on(TableBench(table, table, losses="ab"))
    best = search.run()
    assert (short(best.recipe), best.simulated, search.out_of_time) == ("a:float", False, False)


def test_the_best_attempt_so_far_outlives_the_budget():
    table = {"": lossy(10), "per_channel": lossy(16)}
    search = search_on(TableBench(table, table, losses="a", most_runs=2))
    best = search.run()
    assert (short(best.recipe), best.simulated, search.out_of_time) == ("per_channel", True, True)


@pytest.mark.parametrize(
    ("purpose", "reason", "names"),
    [
        (Purpose.ACCURACY, "Edited.", ["with 16 bits from block"]),
        (Purpose.WORKAROUND, "The loss starts at a.", []),
        (None, "The loss starts at a.", []),
    ],
)
def test_only_its_purpose_lets_an_entry_be_made_cheaper(purpose, reason, names):
    entry = RecipeEntry(precision="float", modules=["block"], purpose=purpose, reason=reason)
    assert [move.name for group in moves.savings(Recipe(layers=[entry]), 8) for move in group] == names


def test_moves_made_together_add_their_costs():
    batch = moves.together(moves.moves_to_float(Recipe(), [outlier(node) for node in "abc"]))
    assert batch.name == "with 1 more node in float, from a, and 2 more changes"
    assert (batch.cost, short(batch.apply(Recipe()))) == (MoveCost(float_nodes=3), "a:float b:float c:float")
