"""A pair's estimate, from the real compiler."""

from functools import cache

import pytest

from suite.flows import BUILT_IN
from suite.flows.htp import latency
from suite.flows.htp.graph_estimate import unwrapped_cycles
from suite.pair.spec import Pair, PairRequest, wants_estimate
from suite.records.result import REQUIREMENT, Status
from suite.records.runs import Settings
from suite.sources import CaseRef
from tests.conftest import ROOT

FULL = pytest.mark.full


@pytest.fixture(scope="module")
def estimated(executor):
    @cache
    def run(name, flow="ort_qnn", *, bars=(), options=(), compile_only=True, **settings):
        case = CaseRef(name=name, target="costly.py", location=str(ROOT / "tests/fixtures/costly.py"))
        given = Settings(
            require=dict(bars), flow_options=dict(options), compile_only=compile_only, **settings
        )
        return executor.attempt(PairRequest(Pair(case, flow), given, estimate=True)).result

    return run


HTP_FLOWS = [name for name, flow in BUILT_IN.items() if not flow.control]


@pytest.mark.parametrize(
    "flow", [name if name in ("qnn", "ort_qnn") else pytest.param(name, marks=FULL) for name in HTP_FLOWS]
)
def test_every_htp_flow_gives_a_latency_inside_its_range(estimated, flow):
    result = estimated("small", flow)
    cost = result.cost
    assert result.status is Status.COMPILED and cost.complete and not cost.uncounted
    assert 0 < cost.low_ms < cost.latency_ms < cost.high_ms < 2
    assert cost.cycles > 0 and cost.spill_bytes == 0 and cost.measured_ms is None
    assert cost.qnn_ops["Conv2d"] == 1
    # The input and the output each have 32 x 28 x 28 values, of one byte at least and four at most.
    assert 2 * 25_088 <= cost.edge_bytes <= 8 * 25_088 and cost.traffic_bytes >= 2 * 25_088
    borrows_a_fit = any("the fit for 16a8w was used" in note for note in cost.notes)
    assert borrows_a_fit == (BUILT_IN[flow].precision not in ("fp16", "8a8w", "16a8w"))


def test_both_frameworks_get_the_same_cycles_for_the_same_graph(estimated):
    assert estimated("small", "qnn").cost.cycles == estimated("small", "ort_qnn").cost.cycles


@pytest.mark.parametrize("flow", ["ort_qnn", pytest.param("qnn", marks=FULL)])
def test_running_the_model_first_and_another_soc_change_no_cycle(estimated, flow):
    first, after_a_run = (
        estimated("small", flow).cost,
        estimated("small", flow, compile_only=False, soc="SM8750"),
    )
    assert after_a_run.status is Status.PASS and after_a_run.cost.cycles == first.cycles
    assert after_a_run.cost.latency_ms < first.latency_ms


def test_more_arithmetic_costs_more(estimated):
    assert estimated("large").cost.cycles > 5 * estimated("small").cost.cycles


@FULL
def test_values_that_do_not_fit_are_spilled(estimated):
    cost = estimated("too_large_for_on_chip_memory").cost
    assert 0 < cost.spill_bytes < cost.traffic_bytes


@FULL
@pytest.mark.parametrize("flow", ["qnn_8a8w", "ort_qnn_8a8w"])
def test_a_soc_with_less_on_chip_memory_spills_more(estimated, flow):
    roomy, cramped = (estimated("holds_five_megabytes", flow, soc=soc) for soc in ("SM8650", "SM7675"))
    assert cramped.cost.spill_bytes > roomy.cost.spill_bytes


@pytest.mark.parametrize(
    ("reported", "microseconds", "cycles"),
    [
        (408_407, 272, 408_407),
        (18_446_744_071_810_077_976, 1_599_555, 2_395_493_656),
        (5, 2_867_900, 2**32 + 5),
    ],
)
def test_the_compilers_count_of_cycles_is_unwrapped(reported, microseconds, cycles):
    assert unwrapped_cycles(reported, microseconds) == cycles


@FULL
def test_a_model_whose_count_wraps_does_not_seem_fast(estimated):
    assert estimated("past_32_bits").cost.cycles == pytest.approx(6 * 798_500_000, rel=0.01)


def test_a_soc_that_nobody_measured_gets_cycles_and_no_milliseconds(estimated):
    result = estimated("small", soc="SM8475", bars=(("latency", 1000),))
    cost = result.cost
    assert cost.cycles == estimated("small").cost.cycles
    assert (cost.latency_ms, cost.low_ms, cost.high_ms) == (None, None, None)
    assert result.missed == ["latency"] and "no times are published for fp16 on SM8475" in result.message


@pytest.mark.parametrize("flow", ["ort_qnn", pytest.param("qnn", marks=FULL)])
def test_ops_on_the_cpu_make_it_incomplete_and_each_partition_pays_for_a_call(estimated, flow):
    result = estimated("through_the_cpu", flow, bars=(("latency", 1000), ("partitions", 1)))
    cost = result.cost
    assert result.partitions == 2 and not cost.complete and "erf" in cost.uncounted[0].lower()
    call_ms = latency.shipped_fits().fits["SM8650"]["fp16"].milliseconds_per["calls"]
    assert 2 * call_ms < cost.latency_ms < 3 * call_ms
    assert (result.status, result.rung, result.missed) == (
        Status.MISMATCH,
        REQUIREMENT,
        ["latency", "partitions"],
    )


def test_the_users_own_optimization_level_is_the_one_that_is_estimated(estimated):
    assumed, own = (
        estimated("small"),
        estimated("small", options=(("htp_graph_finalization_optimization_mode", "1"),)),
    )
    assert "the estimate assumes" in assumed.cost.notes[0] and not own.cost.notes
    assert own.cost.cycles != assumed.cost.cycles and not assumed.changed_options


@pytest.mark.parametrize(
    ("name", "reason"),
    [
        ("estimate_crashes", "was killed by SIGSEGV while it was estimating"),
        ("estimate_raises", "ZeroDivisionError"),
        pytest.param("estimate_hangs", "was still running after 10 s while it was estimating", marks=FULL),
    ],
)
def test_an_estimate_that_goes_wrong_changes_no_status(estimated, name, reason):
    result = estimated(name, compile_only=False, timeout=10)
    assert (result.status, result.stage, result.signal, result.message) == (Status.PASS, None, None, "")
    assert result.cost.cycles is None and not result.cost.complete and reason in result.cost.why_missing


def test_a_crashed_estimate_satisfies_no_bar(estimated):
    result = estimated("estimate_crashes", bars=(("latency", 1000),))
    assert result.status is Status.MISMATCH and "SIGSEGV" in result.message


def test_the_fit_is_that_of_the_precision_that_htp_computes_in(estimated, tmp_path):
    recipe = tmp_path / "recipe.toml"
    recipe.write_text('[[layers]]\nmodules = ["stem", "heavy"]\nprecision = "float"\n')
    cost = estimated("one_heavy_layer", "ort_qnn_8a8w", recipe=str(recipe)).cost
    rates = latency.shipped_fits().fits["SM8650"]["fp16"].milliseconds_per
    assert cost.latency_ms == pytest.approx(
        latency.milliseconds(rates, latency.quantities(cost, 1)), abs=1e-3
    )


def test_a_control_has_no_estimate(estimated):
    assert estimated("small", "ort_cpu").cost is None


@pytest.mark.parametrize(
    ("target", "tags", "settings", "expected"),
    [
        ("model.onnx", (), {}, True),
        ("cases.py", (), {}, True),
        ("hf:timm/resnet18.a1_in1k", (), {}, True),
        ("model.onnx", (), {"estimate": False}, False),
        ("models", (), {}, False),
        ("graph.py", ("fuzz",), {}, False),
        ("models", (), {"estimate": True}, True),
        ("ops", (), {"require": {"latency": 1}}, True),
        ("ops", (), {"require": {"partitions": 1}}, False),
    ],
)
def test_a_users_own_model_is_estimated_by_default(target, tags, settings, expected):
    case = CaseRef(name="model", target=target, location="", tags=tags)
    assert wants_estimate(case, Settings(**settings)) is expected
