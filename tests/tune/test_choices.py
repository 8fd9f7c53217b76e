"""What `tune` prefers, and what it tells the user to prefer. No toolchain is needed."""

from dataclasses import replace
from types import SimpleNamespace

import pytest

from suite.explain.layers import Analysis, Cause, Culprit
from suite.flows import flow_named
from suite.probes.outcome import ProbeResult
from suite.probes.target import Target
from suite.records.cost import Cost
from suite.records.identity import Identity
from suite.records.recipe import Recipe
from suite.records.result import Check, Output, Problem, Stage, Status, Violation
from suite.records.runs import Settings
from suite.sources import CaseRef
from suite.tune.bench import PairBench
from suite.tune.comparison import ComparedModel, TuneComparison, advice_on_fp16, table_lines
from suite.tune.free_moves import free_moves
from suite.tune.prices import planned_moves
from suite.tune.samples import split_samples
from suite.tune.scores import is_near_miss
from suite.tune.verdict import verdict_lines
from suite.tune.workarounds import Workarounds, fewer_partitions
from tests.report.builders import result

BARS = {"cosine": 0.99}


def planned(effects, level_db, gain_db, prices):
    """Return the nodes of the planned batch, and those that had to be estimated."""
    culprits = [
        Culprit(cause=Cause.ROUNDING, nodes=[node], reach=[node], effect_db=effect, detail="")
        for node, effect in effects.items()
    ]
    estimated = []

    def pricing(groups):
        estimated.extend(node for (node,) in groups)
        return [prices.get(node) for (node,) in groups]

    moves, count = planned_moves(Recipe(), culprits, level_db, gain_db, pricing)
    assert len(moves) == len(culprits)
    return "".join(move.apply(Recipe()).layers[0].nodes[0] for move in moves[:count]), "".join(estimated)


def test_cheap_nodes_get_more_bits_before_a_costly_one_that_loses_a_little_more():
    effects = {"a": 20.0, "b": 21.0, "c": 21.0}
    assert planned(effects, 15.9, 2.0, {"a": 9000, "b": 100, "c": 100}) == ("bc", "abc")
    assert planned(effects, 15.9, 2.0, {"a": 100, "b": 9000, "c": 9000}) == ("a", "abc")
    assert planned(effects, 15.9, 2.0, {}) == ("a", "abc")


def test_nothing_is_estimated_where_there_is_no_choice():
    assert planned({"a": 0.0, "b": 30.0, "c": 30.0}, 0.0, 20.0, {}) == ("a", "")
    assert planned({"a": 30.0, "b": 30.0}, 15.0, 6.0, {}) == ("ab", "")


def missing_the_judge_by(shortfall_db, **metrics):
    violation = Violation(kind=Check.SQNR, measured=40.0, bound=40.0 + shortfall_db)
    outputs = [Output("output", problem=Problem.VALUES, violation=violation)]
    wrong = result(status="mismatch", message="too noisy", metrics={"sqnr": 40.0, **metrics}, require=BARS)
    return replace(wrong, stage=Stage.RUN, outputs=outputs, calls=4)


@pytest.mark.parametrize(
    ("shortfall_db", "bars", "expected"),
    [
        (1.3, {"sqnr": 25.0}, True),
        (1.3, {"cosine": 0.99}, True),
        (1.3, {"agreement": 0.98}, True),
        (1.3, {"sqnr": 38.0}, False),
        (1.3, {"sqnr": 25.0, "top1": 0.9}, False),
        (1.3, {}, False),
        (12.0, {"sqnr": 25.0}, False),
    ],
)
def test_a_near_miss_takes_a_small_shortfall_and_bars_that_are_met_widely(shortfall_db, bars, expected):
    wrong = missing_the_judge_by(shortfall_db, cosine=0.9999, agreement=1.0, top1=0.5)
    assert is_near_miss(wrong, bars) is expected


def test_a_near_miss_is_reported_as_the_mismatch_that_it_is():
    given = Identity(outputs="o", samples=list("abcd"))
    wrong, split = missing_the_judge_by(1.3, cosine=0.9999), split_samples(given, quantizes=False)
    text = " ".join(verdict_lines(wrong, split, given, on_held_back=False, out_of_time=False))
    assert text.startswith("Not verified: mismatch") and "with 20 dB to spare" in text and "will fail" in text


def test_only_small_partitions_go_to_the_cpu_to_meet_the_bar():
    body = [(f"body_{number}", 1) for number in range(40)]
    (move,) = fewer_partitions([("cast", 0), ("index", None), *body], 1)
    assert [(entry.precision, entry.nodes) for entry in move.apply(Recipe()).layers] == [("cpu", ["cast"])]
    assert fewer_partitions([("cast", 0), *body], 2) == []
    assert fewer_partitions([*((f"head_{number}", 0) for number in range(20)), *body], 1) == []


def test_an_op_that_the_recipes_quantization_sends_to_the_cpu_is_tried_in_float():
    nodes = dict.fromkeys(["index", "norm", "linear"], ("op", ""))
    workarounds = Workarounds(None, SimpleNamespace(nodes=nodes), quantizes=True)
    first_run = ProbeResult(result(), "", [("index", None), ("norm", 0), ("linear", 0)])
    with_recipe = ProbeResult(result(), "", [("index", None), ("norm", None), ("linear", 0)])
    (move,) = workarounds.in_float_on_htp(Recipe(), with_recipe, first_run)
    assert [(entry.precision, entry.nodes) for entry in move.apply(Recipe()).layers] == [("float", ["norm"])]
    assert workarounds.in_float_on_htp(Recipe(), first_run, first_run) == []


@pytest.mark.parametrize("rewrite_mends_float", [True, False])
def test_a_node_that_is_wrong_in_float_too_gets_float_together_with_a_rewrite(rewrite_mends_float):
    def probe(failure, cut, *, flow=None, recipe=None, estimate=False):
        is_right = flow == "ort_qnn" and recipe is not None and rewrite_mends_float
        return ProbeResult(result(status=Status.PASS if is_right else Status.MISMATCH), "", [])

    prober = SimpleNamespace(probe=probe, fitting_rewrites=lambda *_: {"center_keys": ["first", "last"]})
    workarounds = Workarounds(prober, SimpleNamespace(flow="ort_qnn_16a8w"), quantizes=True)
    culprit = Culprit(cause=Cause.BACKEND, nodes=["last"], reach=["last", "reader"], detail="")
    proposed = workarounds.on_htp(culprit, SimpleNamespace(failure=None, cut=None))
    changes = [
        ([(entry.name, entry.nodes) for entry in recipe.rewrites], [entry.nodes for entry in recipe.layers])
        for recipe in (move.apply(Recipe()) for move in proposed)
    ]
    assert changes == ([([("center_keys", ["last"])], [["last", "reader"]])] if rewrite_mends_float else [])


def rewrites_onto_htp(workarounds, placement):
    proposed = workarounds.onto_htp(Recipe(), ProbeResult(result(), "", placement))
    return [(entry.name, list(entry.nodes)) for move in proposed for entry in move.apply(Recipe()).rewrites]


def workarounds_where_all_fit(*names):
    prober = SimpleNamespace(fitting_rewrites=lambda *_: {"index_as_gather": names})
    return Workarounds(prober, SimpleNamespace(nodes=dict.fromkeys(names, ("index", ""))), quantizes=False)


def test_a_node_that_the_exporter_merged_into_one_on_the_cpu_is_rewritten_with_it():
    workarounds = workarounds_where_all_fit("refused", "merged", "taken")
    placement = [("refused", None), ("taken", 0)]
    assert rewrites_onto_htp(workarounds, placement) == [("index_as_gather", ["refused", "merged"])]
    assert rewrites_onto_htp(workarounds, placement) == []


def test_a_rewrite_is_tried_again_for_a_node_that_reaches_the_cpu_later():
    workarounds = workarounds_where_all_fit("first", "second")
    assert rewrites_onto_htp(workarounds, [("first", None), ("second", 0)]) == [
        ("index_as_gather", ["first"])
    ]
    assert rewrites_onto_htp(workarounds, [("first", 0), ("second", None)]) == [
        ("index_as_gather", ["second"])
    ]


def lowered(flow, latency_ms, cosine=0.999, **fields):
    cost = Cost(latency_ms=latency_ms, cycles=1000, complete=True)
    figures = {
        "metrics": {"sqnr": 30.0, "cosine": cosine},
        "partitions": 1,
        "artifact_bytes": 10**6,
        "calls": 8,
    }
    return ComparedModel(flow, replace(result(), flow=flow, cost=cost, **figures | fields))


@pytest.mark.parametrize(
    ("in_float", "tuned_status", "is_better"),
    [
        (lowered("qnn", 0.9), Status.PASS, True),
        (lowered("qnn", 1.5), Status.PASS, False),
        (lowered("qnn", 1.5), Status.MISMATCH, True),
        (lowered("qnn", 0.9, cosine=0.9), Status.PASS, False),
        (lowered("qnn", 0.9, status=Status.MISMATCH), Status.PASS, False),
        (lowered("qnn", 0.9, fallback_ops={"Erf": 1}), Status.PASS, False),
    ],
)
def test_fp16_is_advised_only_if_it_is_accurate_and_the_recipe_gains_nothing(
    in_float, tuned_status, is_better
):
    comparison = TuneComparison(
        plain=None, in_float=in_float, tuned=lowered("qnn_8a8w", 1.0, status=tuned_status)
    )
    whole = Target(
        CaseRef(name="net", target="net.py", location="net.py"), "qnn_8a8w", Settings(require=BARS)
    )
    advice = advice_on_fp16(comparison, whole)
    assert bool(advice) is is_better
    assert all("lowercheck tune" in line and "--flow qnn " in line for line in advice[1:])


def test_the_table_of_a_model_that_generates_gives_the_cycles_of_a_prompt():
    tuned = lowered("tuned", 1.0)
    tuned = replace(tuned, result=replace(tuned.result, cost=Cost(latency_ms=1.0, prompt_cycles=25_000)))
    comparison = TuneComparison(plain=lowered("plain", 1.0), in_float=None, tuned=tuned)
    last_cells = [line.rpartition("  ")[2] for line in table_lines(comparison, BARS)]
    assert last_cells == ["cycles for a prompt", "-", "25,000"]


def test_the_table_holds_an_earlier_run_to_the_present_bars():
    comparison = TuneComparison(
        plain=lowered("plain", 0.5, cosine=0.4), in_float=None, tuned=lowered("tuned", 1.0)
    )
    assert table_lines(comparison, BARS) == [
        "model  status            samples     SQNR   cosine  latency  partitions  CPU ops    size",
        "plain  misses --require        8  30.0 dB  0.40000  0.50 ms           1        0  1.0 MB",
        "tuned  pass                    8  30.0 dB  0.99900  1.00 ms           1        0  1.0 MB",
    ]


@pytest.mark.parametrize(
    ("bits", "per_channel", "cause", "skipped"),
    [
        (8, False, Cause.ROUNDING, []),
        (8, True, Cause.ROUNDING, ["with equalize_layers"]),
        (16, False, Cause.OUTLIER, []),
        (16, False, Cause.ROUNDING, ["with smooth_outliers", "with histogram calibration"]),
    ],
)
def test_a_free_move_is_skipped_where_its_loss_is_absent(bits, per_channel, cause, skipped):
    analysis = Analysis(layers=[], culprits=[Culprit(cause=cause, nodes=["a"], reach=["a"], detail="")])
    bench = SimpleNamespace(_activation_bits=bits, _analyse=lambda attempt: analysis)
    bench.loses_to_wide_ranges = lambda attempt: PairBench.loses_to_wide_ranges(bench, attempt)
    attempt = SimpleNamespace(recipe=Recipe(per_channel=per_channel))
    proposed = free_moves(flow_named("qnn_16a8w"), ["equalize_layers", "smooth_outliers", "correct_biases"])
    assert [move.name for move in proposed if not PairBench.may_help(bench, move, attempt)] == skipped


@pytest.mark.parametrize(("op", "is_tried"), [("aten.gelu.default", True), ("Gelu", True), ("Relu", False)])
def test_16_bit_ranges_with_no_outlier_are_trimmed_only_in_a_model_with_a_gelu(op, is_tried):
    bench = SimpleNamespace(
        _activation_bits=16,
        _plain=SimpleNamespace(nodes={"a": (op, "")}),
        loses_to_wide_ranges=lambda _: False,
    )
    proposed = free_moves(flow_named("ort_qnn_16a8w"), ["trim_unused_ranges"])
    (trimming,) = [move for move in proposed if move.name == "with trim_unused_ranges"]
    assert PairBench.may_help(bench, trimming, SimpleNamespace(recipe=Recipe())) is is_tried
