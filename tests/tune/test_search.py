"""The search, on a table of scores and with no toolchain."""

from dataclasses import replace

import pytest

from suite.core.errors import OutOfTime
from suite.explain.layers import Cause, Culprit
from suite.flows import flow_named
from suite.probes.symptom import Symptom
from suite.records.recipe import Purpose, Recipe, RecipeEntry, RewriteEntry
from suite.records.result import EXACT_DB, Status
from suite.tune import free_moves, moves
from suite.tune.accuracy import AccuracyGoal
from suite.tune.moves import MoveCost
from suite.tune.scores import REFUSED, Score, TuneAttempt
from suite.tune.search import Search

POOL, GATHER = "pad_then_pool", "index_as_gather"
MASK = "shrink_mask_fill"


def right(level_db=40.0, **fields):
    return Score(status=Status.PASS, level_db=level_db, **fields)


def lossy(level_db):
    return Score(status=Status.MISMATCH, level_db=level_db)


def wrong(level_db):
    return Score(status=Status.MISMATCH, level_db=level_db, has_fault=True)


def stopped(cause):
    symptom = Symptom(status=Status.ERROR, cause=cause)
    return Score(status=Status.ERROR, level_db=-EXACT_DB, has_fault=True, stopped_by=symptom)


def near_miss():
    return Score(status=Status.MISMATCH, level_db=40.0, has_fault=True, is_near_miss=True)


def outlier(node):
    return Culprit(cause=Cause.OUTLIER, nodes=[node], reach=[node], detail="it has an outlier")


def fault(*nodes):
    return Culprit(cause=Cause.BACKEND, nodes=nodes, reach=nodes, detail="it fails")


def rewrite(name, cycles=0, *, proven=False):
    move = moves.rewriting(RewriteEntry(name=name, purpose=Purpose.WORKAROUND))
    return replace(move, cost=MoveCost(cycles=cycles), removes_a_fault=proven)


def on_cpu(*nodes, proven=False):
    entries = moves.entries_for_the_cpu(fault(*nodes))
    return [replace(moves.placing(entry), removes_a_fault=proven) for entry in entries]


def short(recipe):
    """Write a recipe as the tables do, such as "per_channel pad_then_pool a:float b+c:cpu"."""
    words = []
    if recipe.per_channel:
        words.append("per_channel")
    if recipe.calibration != "minmax":
        words.append(recipe.calibration)
    words += [entry.name for entry in recipe.rewrites]
    return " ".join([*words, *(f"{'+'.join(entry.nodes)}:{entry.precision}" for entry in recipe.layers)])


class TableBench:
    """Looks scores up by `short(recipe)`.

    A recipe that a table lacks scores as it does without per-channel weights, or else as the empty one.
    `faults` has the groups of moves that go round each recipe's fault.
    """

    def __init__(self, backend, simulation=None, *, losses="", faults=None, bits=16, most_runs=100, **more):
        self.backend = backend
        self.simulation = simulation
        self.quantizes = simulation is not None
        self.losses = [outlier(node) for node in losses]
        self.faults = faults or {}
        self.bits = bits
        self.most_runs = most_runs
        self.fitting = more.get("fitting", ())
        self.onto_htp = list(more.get("onto_htp", ()))
        self.for_speed = more.get("for_speed", ())
        self.simulated = []
        self.ran = []

    def attempt(self, recipe, label, *, simulated):
        table, log = (self.simulation, self.simulated) if simulated else (self.backend, self.ran)
        if short(recipe) not in log:
            if len(self.simulated) + len(self.ran) >= self.most_runs:
                raise OutOfTime
            log.append(short(recipe))
        score = table.get(short(recipe)) or table.get(short(replace(recipe, per_channel=False)), table[""])
        return TuneAttempt(recipe=recipe, score=score, simulated=simulated)

    def free_moves(self):
        return free_moves.free_moves(flow_named(f"qnn_{self.bits}a8w"), self.fitting)

    def may_help(self, move, attempt):
        return True

    def moves_for_accuracy(self, attempt, gain_db):
        unraised = [culprit for culprit in self.losses if moves.unraised_nodes(attempt.recipe, culprit)]
        return [moves.to_float(culprit, culprit.nodes) for culprit in unraised], 1

    def narrowings(self, recipe):
        return [moves.narrowing(entry) for entry in recipe.layers if self.bits == 8]

    def removals_of_bits(self, recipe):
        return [moves.removal(entry) for entry in recipe.layers if entry.purpose is Purpose.ACCURACY]

    def removals_of_free_moves(self, recipe):
        return free_moves.removals(recipe, Recipe())

    def adds_cpu_ops(self, attempt):
        return attempt.score.cpu_ops > self.backend[""].cpu_ops

    def ways_round_fault(self, attempt):
        return self.faults.get(short(attempt.recipe), ())

    def moves_onto_htp(self, attempt):
        return [self.onto_htp.pop(0)] if self.onto_htp else []

    def moves_for_speed(self, attempt):
        return self.for_speed


def search_on(bench, **goal):
    return Search(bench, Recipe(), AccuracyGoal(**goal))


def recipe_from(bench, **goal):
    best = search_on(bench, **goal).run()
    assert best.is_right_on_backend
    return short(best.recipe)


def test_a_model_that_is_right_is_left_alone():
    bench = TableBench({"": right()}, {"": right()})
    assert (recipe_from(bench), bench.simulated, bench.ran) == ("", [""], [""])


def test_a_free_move_comes_before_more_bits_and_says_what_it_is_worth():
    table = {"": lossy(10), "per_channel": right(31), "a:float": right(50)}
    bench = TableBench(table, table, losses="a")
    best = search_on(bench).run()
    assert bench.simulated == ["", "per_channel"] and bench.ran == ["per_channel"]
    assert best.recipe.reason == "Without per-channel weights, the simulation goes from 31.0 dB to 10.0 dB."


def test_the_usual_free_moves_are_made_together_since_neither_gains_alone():
    table = {"": lossy(10), f"per_channel {MASK}": right(30)}
    bench = TableBench(table, table, fitting=[MASK])
    assert recipe_from(bench) == bench.simulated[1] == f"per_channel {MASK}" and len(bench.ran) == 1


def test_a_free_move_that_is_not_needed_is_taken_out_again():
    table = {"": lossy(10), MASK: right(29), f"per_channel {MASK}": right(35)}
    assert recipe_from(TableBench(table, table, fitting=[MASK])) == MASK


def test_a_move_that_is_refused_does_not_take_the_others_with_it():
    table = {"": lossy(10), MASK: REFUSED, "per_channel": right()}
    assert recipe_from(TableBench(table, table, fitting=[MASK])) == "per_channel"


def test_a_free_move_that_gains_little_is_tried_again_once_a_large_loss_is_gone():
    table = {"": lossy(2), "histogram": lossy(2.9), "a:float": lossy(15), "histogram a:float": right()}
    assert recipe_from(TableBench(table, table, losses="a")) == "histogram a:float"


def test_only_free_moves_are_made_for_a_level_that_is_merely_wanted():
    table = {"": right(8), "per_channel": right(15), "a:float": right(40)}
    assert recipe_from(TableBench(table, table, losses="a"), wanted_db=20) == "per_channel"


def test_the_batch_doubles_while_equal_losses_hide_one_another():
    everything = "a:float b:float c:float d:float"
    table = {"": lossy(10), "per_channel": lossy(8), everything: right()}
    bench = TableBench(table, table, losses="abcde")
    assert recipe_from(bench) == everything
    assert bench.simulated[3:6] == ["a:float", "a:float b:float", everything]


@pytest.mark.parametrize(
    ("level_db", "next_tried"), [(11, "a:float b:float c:float"), (14, "a:float b:float")]
)
def test_the_next_batch_is_larger_only_after_a_small_gain(level_db, next_tried):
    table = {"": lossy(10), "per_channel": lossy(8), "a:float": lossy(level_db)}
    bench = TableBench(table, table, losses="abcd")
    search_on(bench).run()
    assert bench.simulated[3:5] == ["a:float", next_tried]


@pytest.mark.parametrize("kept", ["a", "b"])
def test_an_entry_that_is_not_needed_is_dropped_wherever_it_stands(kept):
    table = {"": lossy(10), "a:float b:float": right(), f"{kept}:float": right()}
    bench = TableBench(table, table, losses="ab")
    bench.moves_for_accuracy = lambda attempt, gain_db: (
        TableBench.moves_for_accuracy(bench, attempt, 0)[0],
        2,
    )
    assert recipe_from(bench) == f"{kept}:float" and len(bench.ran) == 1


@pytest.mark.parametrize(
    ("narrow_on_backend", "expected"),
    [(right(), "a:16"), (stopped("no such conversion"), "a:float"), (right(cpu_ops=2), "a:float")],
)
def test_16_bits_replace_float_unless_the_backend_cannot_take_them(narrow_on_backend, expected):
    table = {"": lossy(10), "a:float": right(), "a:16": right()}
    assert recipe_from(TableBench(table | {"a:16": narrow_on_backend}, table, losses="a", bits=8)) == expected


def test_each_entry_that_can_do_with_16_bits_gets_them():
    table = {"": lossy(10), "a:float": lossy(14), "a:float b:float": right(), "a:float b:16": right()}
    assert recipe_from(TableBench(table, table, losses="ab", bits=8)) == "a:float b:16"


def test_a_saving_that_breaks_the_simulation_is_not_made():
    table = {"": lossy(10), "a:float": right(), "a:16": stopped("the quantizer raises")}
    bench = TableBench(table, table, losses="a", bits=8)
    assert recipe_from(bench) == "a:float" and bench.ran == ["a:float"]


def test_the_simulation_gets_a_margin_where_only_the_backend_misses():
    simulation = {"": right(21), "a:float": right(23), "a:float b:float": right(25)}
    bench = TableBench({"": lossy(19), "a:float b:float": right(23)}, simulation, losses="ab")
    assert recipe_from(bench) == "a:float b:float" and bench.ran == ["", "a:float b:float"]


def test_a_right_simulation_must_also_reach_the_least_level():
    table = {"": lossy(5), "a:float": right(12), "a:float b:float": right(25)}
    assert recipe_from(TableBench(table, table, losses="ab")) == "a:float"
    assert recipe_from(TableBench(table, table, losses="ab"), least_db=20) == "a:float b:float"


def test_a_fault_is_tried_on_htp_and_then_with_ever_more_on_the_cpu():
    faults = {"": [[rewrite(POOL)], on_cpu("a", "b")]}
    bench = TableBench({"": wrong(3), "a+b:cpu": right()}, faults=faults)
    assert recipe_from(bench) == "a+b:cpu"
    assert bench.ran == ["", POOL, "a:cpu", "b:cpu", "a+b:cpu"]


def test_of_two_moves_that_mend_a_fault_the_one_with_fewer_cycles_is_made():
    faults = {"": [[rewrite(POOL, 900, proven=True), rewrite(GATHER, 100, proven=True)], on_cpu("a")]}
    bench = TableBench({"": wrong(3), POOL: right(), GATHER: right(), "a:cpu": right()}, faults=faults)
    assert recipe_from(bench) == GATHER and bench.ran == ["", GATHER]


@pytest.mark.parametrize(
    ("before", "after_one", "proven", "is_mended"),
    [
        (stopped("first"), stopped("second"), False, True),
        (stopped("first"), wrong(-EXACT_DB), False, True),
        (wrong(3), wrong(7), False, True),
        (stopped("first"), stopped("first"), True, True),
        (stopped("first"), stopped("first"), False, False),
        (stopped("first"), REFUSED, True, False),
        (wrong(3), wrong(5), False, False),
        (wrong(3), stopped("a new crash"), True, False),
    ],
)
def test_a_second_fault_is_reached_only_from_a_move_that_helped(before, after_one, proven, is_mended):
    backend = {"": before, POOL: after_one, f"{POOL} b:cpu": right()}
    bench = TableBench(backend, faults={"": [[rewrite(POOL, proven=proven)]], POOL: [on_cpu("b")]})
    assert search_on(bench).run().is_right_on_backend == is_mended


def test_a_near_miss_is_not_traded_for_a_pass_with_ops_on_the_cpu():
    faults = {"": [[rewrite(POOL)], on_cpu("a")]}
    bench = TableBench({"": wrong(3), POOL: near_miss(), "a:cpu": right(cpu_ops=9)}, faults=faults)
    best = search_on(bench).run()
    assert (short(best.recipe), best.score.status, bench.ran) == (POOL, Status.MISMATCH, ["", POOL])


def test_a_near_miss_is_mended_by_a_move_that_stays_on_htp():
    assert recipe_from(TableBench({"": near_miss(), POOL: right()}, faults={"": [[rewrite(POOL)]]})) == POOL


def test_a_right_model_that_misses_a_bar_on_speed_does_not_end_the_search():
    backend = {"": wrong(3), "a:cpu": right(cpu_ops=1, is_too_slow=True), "a+b:cpu": right(cpu_ops=2)}
    assert recipe_from(TableBench(backend, faults={"": [on_cpu("a", "b")]})) == "a+b:cpu"
    del backend["a+b:cpu"]
    assert recipe_from(TableBench(backend, faults={"": [on_cpu("a", "b")]})) == "a:cpu"


def test_ops_leave_the_cpu_in_the_very_first_run():
    bench = TableBench({"": right(cpu_ops=1), GATHER: right()}, {"": right()}, onto_htp=[rewrite(GATHER)])
    assert (recipe_from(bench), bench.ran) == (GATHER, [GATHER])


def test_a_rewrite_that_brings_no_op_back_from_the_cpu_is_dropped_even_if_it_saves_cycles():
    backend = {"": right(cpu_ops=2), GATHER: right(cpu_ops=1, cycles=900)}
    backend[f"{GATHER} {POOL}"] = right(cpu_ops=1, cycles=800)
    assert recipe_from(TableBench(backend, onto_htp=[rewrite(GATHER), rewrite(POOL)])) == GATHER


def test_a_rewrite_that_is_refused_does_not_leave_the_ops_of_the_others_on_the_cpu():
    backend = {"": right(cpu_ops=2), f"{POOL} {GATHER}": REFUSED, POOL: REFUSED, GATHER: right(cpu_ops=1)}
    bench = TableBench(backend)
    bench.moves_onto_htp = lambda attempt: [] if attempt else [rewrite(POOL), rewrite(GATHER)]
    assert recipe_from(bench) == GATHER


@pytest.mark.parametrize(("without_it", "expected"), [(right(), ""), (right(cpu_ops=1), GATHER)])
def test_a_workaround_stays_only_if_the_model_is_worse_without_it(without_it, expected):
    removal = moves.removal(RewriteEntry(name=GATHER, purpose=Purpose.WORKAROUND))
    bench = TableBench({"": without_it, GATHER: right()}, onto_htp=[rewrite(GATHER)], for_speed=[removal])
    assert recipe_from(bench) == expected


def test_with_no_right_recipe_the_nearest_is_returned_and_the_backend_is_spared():
    table = {"": lossy(10), "per_channel": lossy(8), "a:float": lossy(16)}
    search = search_on(bench := TableBench(table, table, losses="ab"))
    assert (short(search.run().recipe), bench.ran, search.out_of_time) == ("a:float", [], False)


def test_the_best_attempt_so_far_is_handed_on_after_each_run_and_outlives_the_budget():
    table = {"": lossy(10), "per_channel": lossy(16), "per_channel histogram": lossy(3)}
    kept = []
    search = Search(TableBench(table, table, losses="a", most_runs=3), Recipe(), AccuracyGoal(), kept.append)
    assert (short(search.run().recipe), search.out_of_time) == ("per_channel", True)
    assert list(map(short, kept)) == ["", "per_channel", "per_channel"]


def test_a_rewrite_for_accuracy_goes_before_the_workarounds():
    recipe = Recipe(rewrites=[RewriteEntry(name=POOL)], layers=[RecipeEntry(precision="cpu", nodes=["a"])])
    assert short(moves.rewriting(RewriteEntry(name=MASK)).apply(recipe)) == f"{MASK} {POOL} a:cpu"


def test_what_the_users_own_recipe_sets_is_never_taken_out():
    users = Recipe(per_channel=True, rewrites=[RewriteEntry(name=MASK)])
    undoing = free_moves.removals(replace(users, calibration="histogram"), users)
    assert [move.name for move in undoing] == ["without histogram calibration"]


def test_moves_made_together_add_their_costs():
    batch = moves.together([moves.to_float(outlier(node), [node]) for node in "abc"])
    assert batch.name == "with 1 more node in float, from a, and 2 more changes"
    assert (batch.cost, short(batch.apply(Recipe()))) == (MoveCost(raised_nodes=3), "a:float b:float c:float")
