"""The shipped fits, and the method that makes them."""

import pytest

from benchmarks import latency as benchmark
from benchmarks.latency_models import published_times
from suite.flows.htp import SOCS, latency
from suite.records.cost import Cost
from suite.records.precision import FP16, Precision


def test_only_what_was_measured_has_a_fit():
    measured = {(time.soc, time.precision) for time in published_times()}
    fits = latency.shipped_fits().fits
    assert {(soc, precision) for soc in fits for precision in fits[soc]} <= measured
    assert fits.keys() <= SOCS.keys() and "qualcomm/ai-hub-models" in latency.shipped_fits().credit
    for soc in ("SM8650", "SM8750", "SC8380XP"):
        assert fits[soc].keys() == {"fp16", "8a8w", "16a8w"}


@pytest.mark.full
@pytest.mark.parametrize("flow", ["qnn", "ort_qnn"])
def test_the_range_of_resnet18_holds_its_published_time(executor, flow):
    from suite.pair.spec import Pair, PairRequest
    from suite.records.runs import Settings
    from suite.sources import CaseRef

    case = CaseRef(name="resnet18", target="models", location="suite.models")
    request = PairRequest(Pair(case, flow), Settings(compile_only=True), estimate=True)
    cost = executor.attempt(request).result.cost
    assert cost.low_ms < 0.778 < cost.high_ms


def measured(*millions_and_milliseconds):
    return [
        benchmark.Measurement(Cost(cycles=int(millions * 1e6)), ms)
        for millions, ms in millions_and_milliseconds
    ]


def test_one_stray_time_does_not_tilt_the_fit_and_is_not_predicted_from_itself():
    rows = measured(*((millions, 0.1 + 0.3 * millions) for millions in (0.5, 1, 2, 4, 8, 16)), (3, 4.0))
    rates = benchmark.fitted_rates(rows, benchmark.SHIPPED_TERMS)
    assert rates == pytest.approx({"calls": 0.1, "million_cycles": 0.3}, abs=0.01)
    assert benchmark.ratios_left_out(rows, benchmark.SHIPPED_TERMS)[-1] == pytest.approx(0.25, abs=0.001)
    assert benchmark.count_in_range(rows) == 6


def test_a_model_unlike_the_measured_ones_and_another_compiler_are_remarked_on():
    def notes(cost, qairt="2.51.0.1"):
        return " ".join(latency.with_latency(cost, 1, "SM8650", FP16, qairt).notes)

    assert notes(Cost(cycles=10**6, qnn_ops={"Conv2d": 9})) == ""
    assert "only CNNs were measured" in notes(Cost(cycles=10**6, qnn_ops={"MatMul": 2}))
    assert "far larger" in notes(Cost(cycles=10**9))
    assert "this is 2.60.0" in notes(Cost(cycles=10**6), qairt="2.60.0")


def test_a_borrowed_fit_has_a_wider_range():
    own, borrowed = (
        latency.with_latency(Cost(cycles=10**6), 1, "SM8650", Precision.named(name), None)
        for name in ("16a8w", "16a4w")
    )
    assert (
        borrowed.low_ms < own.low_ms < own.latency_ms == borrowed.latency_ms < own.high_ms < borrowed.high_ms
    )
