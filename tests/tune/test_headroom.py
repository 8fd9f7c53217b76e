"""The headroom of a bar that counts answers: how it is measured, and how the search goes by it."""

from dataclasses import replace

import numpy as np
import pytest

from suite.judge import Tensor
from suite.judge.accuracy import accuracy
from suite.pair.headroom import headroom_db
from suite.tune import moves
from suite.tune.scores import REFUSED
from tests.tune.test_choices import planned
from tests.tune.test_search import MASK, TableBench, lossy, recipe_from, right, search_on


def headroom_of(scores, exact, bars):
    """Return the headroom of one call, whose output has a row of scores for each sample."""
    outputs, floats = ([[Tensor(np.array(rows, np.float32), "float32")]] for rows in (scores, exact))
    return headroom_db(outputs, floats, bars, lambda calls: accuracy(["y"], calls, floats, None)[0].backend)


@pytest.mark.parametrize(
    ("error", "expected"),
    [
        (0.01, 18),
        # The second class is 1 behind the first. An error of 0.2 may grow by 12 dB to 0.8, and not by 15 dB.
        (0.2, 12),
        # An error that happens to favour the right class is no safer.
        (-0.2, 12),
        (0.9, 0),
        (1.9, -6),
        (1000, -30),
    ],
)
def test_the_headroom_is_how_much_the_error_may_grow(error, expected):
    assert headroom_of([[1, error]], [[1, 0]], {"top1": 1.0}) == expected


def test_a_bar_that_allows_a_miss_is_not_held_back_by_one_near_tie():
    exact = [[1, 0.999], [1, 0], [1, 0], [1, 0]]
    scores = [[first, second + 0.2] for first, second in exact]
    assert headroom_of(scores, exact, {"top1": 0.75}) == 12
    assert headroom_of(scores, exact, {"top1": 1.0}) == -30


def test_only_a_bar_that_counts_answers_has_a_headroom():
    assert headroom_of([[1, 0.2]], [[1, 0]], {"sqnr": 10.0}) is None
    assert headroom_of([[1, 0.2]], [[1, 0]], {"agreement": 0.9}) is None


def test_a_wide_headroom_ends_the_free_moves_whatever_the_level():
    table = {"": lossy(2), f"per_channel {MASK}": right(12, headroom_db=15)}
    bench = TableBench(table, table, fitting=[MASK, "correct_biases"])
    assert recipe_from(bench, wanted_db=20) == f"per_channel {MASK}"
    assert not any("correct_biases" in recipe or "histogram" in recipe for recipe in bench.simulated)


@pytest.mark.parametrize(
    ("has_few_answers", "per_channel_db", "expected"),
    [(True, 28, "per_channel"), (True, 20, ""), (False, 28, "")],
)
def test_a_few_easy_answers_do_not_rule_out_the_usual_free_move(has_few_answers, per_channel_db, expected):
    table = {"": right(20, headroom_db=18), "per_channel": right(per_channel_db, headroom_db=18)}
    assert recipe_from(TableBench(table, table), has_few_answers=has_few_answers) == expected


def test_a_narrow_headroom_keeps_the_free_moves_going_whatever_the_level():
    table = {"": right(30, headroom_db=0), "per_channel": right(38, headroom_db=9)}
    assert recipe_from(TableBench(table, table), wanted_db=20) == "per_channel"


@pytest.mark.parametrize(("gptq_db", "expected"), [(30.2, "round_by_gptq a:16"), (25, "a:float")])
def test_gptq_is_tried_last_and_is_kept_until_more_bits_can_show_its_gain(gptq_db, expected):
    table = {
        "": lossy(30),
        "per_channel": lossy(20),
        "round_by_gptq": lossy(gptq_db),
        "a:float": right(45),
        "a:16": lossy(32),
        "round_by_gptq a:float": right(45),
        "round_by_gptq a:16": right(44),
    }
    bench = TableBench(table, table, fitting=["round_by_gptq"], losses="a", bits=8)
    assert recipe_from(bench) == expected
    assert bench.simulated.index("histogram") < bench.simulated.index("round_by_gptq")


def test_histogram_calibration_is_tried_again_once_gptq_has_shrunk_the_error_that_hid_its_gain():
    table = {
        "": lossy(28),
        "per_channel": lossy(20),
        "histogram": lossy(28.4),
        "round_by_gptq": lossy(34),
        "histogram round_by_gptq": right(36.5),
        "round_by_gptq a:float": right(37),
    }
    bench = TableBench(table, table, fitting=["round_by_gptq"], losses="a", bits=8)
    assert recipe_from(bench) == "histogram round_by_gptq"


def test_a_few_easy_answers_are_no_reason_to_spend_time_on_gptq():
    table = dict.fromkeys(["", "per_channel"], right(20, headroom_db=18))
    bench = TableBench(table, table, fitting=["round_by_gptq"])
    assert recipe_from(bench, has_few_answers=True) == ""
    assert "round_by_gptq" not in bench.simulated


@pytest.mark.parametrize(
    ("level_db", "headroom_db", "expected"), [(32, -3, "histogram"), (32, -6, ""), (34, -6, "histogram")]
)
def test_a_small_gain_in_sqnr_does_not_pay_for_lost_headroom(level_db, headroom_db, expected):
    table = {
        "": replace(lossy(30), headroom_db=-3),
        "per_channel": lossy(20),
        "histogram": replace(lossy(level_db), headroom_db=headroom_db),
        "a:float": right(40, headroom_db=3),
        "histogram a:float": right(45, headroom_db=3),
    }
    assert recipe_from(TableBench(table, table, losses="a")) == f"{expected} a:float".strip()


def test_of_attempts_that_all_miss_the_one_with_most_right_answers_is_handed_over():
    table = {
        "": replace(lossy(30), answers_lacking=0.01),
        "per_channel": replace(lossy(20), answers_lacking=0.3),
        "histogram": replace(lossy(35), answers_lacking=0.06),
    }
    assert search_on(TableBench(table, table)).run().score == table[""]


def test_a_lucky_pass_is_not_taken_for_a_gain():
    unlucky = replace(lossy(36), headroom_db=-3)
    assert not right(33, headroom_db=0).gains_on(unlucky, 1.0)
    assert right(33, headroom_db=9).gains_on(unlucky, 1.0)


@pytest.mark.parametrize(("headroom_with_16_bits", "expected"), [(3, "a:16"), (0, "a:float")])
def test_bits_are_taken_away_only_if_some_headroom_is_left(headroom_with_16_bits, expected):
    table = {
        "": lossy(10),
        "a:float": right(headroom_db=12),
        "a:16": right(headroom_db=headroom_with_16_bits),
    }
    assert recipe_from(TableBench(table, table, losses="a", bits=8)) == expected


def test_a_loss_that_is_spread_out_is_planned_in_one_batch_with_no_estimates():
    effects = dict.fromkeys("abcdefghijklmnopqrst", 43.0)
    # Twenty equal errors leave 30 dB, and a gain of 9 dB leaves room for two of them.
    assert planned(effects, 30.0, 9.0, {}) == ("abcdefghijklmnopqr", "")


def test_of_many_entries_only_those_that_the_margin_can_pay_for_are_left_out():
    effects = {"a": 25.0, "b": 25.0, "c": 25.0, "d": 25.0, "e": 50.0, "f": 50.0}
    everything = " ".join(f"{node}:float" for node in effects)
    needed = "a:float b:float c:float d:float"
    table = {"": lossy(10), "per_channel": lossy(8)}
    table |= {everything: right(40, margin_db=3), needed: right(39, margin_db=2)}
    bench = TableBench(table, table, losses=effects)
    bench.moves_for_accuracy = lambda attempt, gain_db: (
        TableBench.moves_for_accuracy(bench, attempt, gain_db)[0],
        len(effects),
    )
    bench.removals_of_bits = lambda recipe: [
        replace(moves.removal(entry), effect_db=effects[entry.nodes[0]]) for entry in recipe.layers
    ]
    assert recipe_from(bench) == needed
    assert [recipe for recipe in bench.simulated if ":" in recipe] == [everything, needed]


def test_a_batch_that_would_leave_nothing_quantized_is_halved():
    table = {"": lossy(30), "a:float b:float": right(38), "a:float b:float c:float d:float": REFUSED}
    bench = TableBench(table, table, losses="abcd")
    bench.moves_for_accuracy = lambda attempt, gain_db: (
        TableBench.moves_for_accuracy(bench, attempt, gain_db)[0],
        4,
    )
    assert recipe_from(bench) == "a:float b:float"


def test_bits_are_added_until_few_answers_have_their_headroom():
    table = {"": right(30, headroom_db=0), "a:float": right(37, headroom_db=6)}
    assert recipe_from(TableBench(table, table, losses="ab")) == ""
    assert recipe_from(TableBench(table, table, losses="ab"), least_headroom_db=6) == "a:float"


def test_a_free_gain_is_kept_under_a_bar_that_counts_answers():
    table = {"": lossy(10), MASK: right(35, headroom_db=18), f"per_channel {MASK}": right(50, headroom_db=18)}
    assert recipe_from(TableBench(table, table, fitting=[MASK])) == f"per_channel {MASK}"


@pytest.mark.parametrize(("headroom_with_bits", "expected"), [(0, ""), (3, "a:16")])
def test_a_headroom_that_is_out_of_reach_costs_no_needless_bits(headroom_with_bits, expected):
    with_bits = right(35, headroom_db=headroom_with_bits)
    table = {"": right(30, headroom_db=0), "per_channel": lossy(8), "a:float": with_bits, "a:16": with_bits}
    table["a:float b:float"] = REFUSED
    assert recipe_from(TableBench(table, table, losses="ab", bits=8), least_headroom_db=6) == expected
