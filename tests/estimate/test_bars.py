"""--require latency and partitions."""

import argparse

import pytest

from suite.pair.speed_bars import with_speed_bars
from suite.planning.required import parse_requirement
from suite.records.result import REQUIREMENT, Stage, Status
from tests.estimate.builders import cost
from tests.report.builders import result


@pytest.mark.parametrize(
    ("text", "bar"),
    [("latency=5", ("latency", 5)), ("latency=0.5ms", ("latency", 0.5)), ("Partitions=3", ("partitions", 3))],
)
def test_a_bar_is_read(text, bar):
    assert parse_requirement(text) == bar


@pytest.mark.parametrize(
    "text", ["latency=0", "latency=-1", "latency=nan", "latency=5s", "partitions=0", "partitions=1.5"]
)
def test_a_bar_that_means_nothing_is_refused(text):
    with pytest.raises(argparse.ArgumentTypeError, match="Write "):
        parse_requirement(text)


@pytest.mark.parametrize("status", ["pass", "fallback", "compiled", "inconclusive"])
def test_a_bar_that_is_met_changes_nothing_and_one_that_is_missed_fails(status):
    given = result(status=status, cost=cost(), partitions=2)
    assert with_speed_bars(given, {"latency": 2, "partitions": 2}) == given
    for bars in ({"latency": 1.4}, {"partitions": 1}):
        held = with_speed_bars(given, bars)
        assert (held.status, held.stage, held.rung) == (Status.MISMATCH, Stage.LOWER, REQUIREMENT)
        assert held.missed == list(bars)


def test_a_bar_that_is_met_warns_of_the_range_and_of_what_was_assumed():
    held = with_speed_bars(
        result(cost=cost(notes=["it is for one decode step"]), partitions=1), {"latency": 1.5}
    )
    assert held.status is Status.PASS and "its range reaches 1.9 ms" in held.warnings[0]
    assert held.warnings[1].endswith("but it is for one decode step")


@pytest.mark.parametrize(
    "estimate",
    [
        None,
        cost(complete=False, uncounted=["the ops on the CPU (Sin x1)"]),
        cost(latency_ms=None, why_missing="no times are published"),
        cost(latency_ms=None, cycles=None, complete=False, why_missing="nothing runs on HTP"),
    ],
)
def test_only_a_complete_estimate_meets_a_latency(estimate):
    assert with_speed_bars(result(cost=estimate, partitions=1), {"latency": 1e6}).missed == ["latency"]


def test_a_model_wholly_on_the_cpu_does_not_meet_a_number_of_partitions():
    assert with_speed_bars(result(status="fallback", partitions=0), {"partitions": 1}).missed == [
        "partitions"
    ]


def test_a_wrong_answer_stays_the_backends_fault_and_a_crash_stays_a_crash():
    wrong = with_speed_bars(result(status="mismatch", message="wrong", cost=cost()), {"latency": 1})
    assert (wrong.stage, wrong.rung) == (Stage.RUN, "backend")
    assert wrong.message == "wrong; the estimated latency is 1.5 ms, and --require allows 1 ms"
    assert with_speed_bars(result(status="crash"), {"latency": 1}) == result(status="crash")


def test_a_control_says_that_it_was_not_held_to_the_bar():
    held = with_speed_bars(result(flow="ort_cpu", control=True), {"latency": 1})
    assert held.status is Status.PASS and "has no effect" in held.warnings[0]
