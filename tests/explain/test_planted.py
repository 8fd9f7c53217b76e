"""`explain` ranks a planted culprit first, and `tune` mends it with most ops still on HTP."""

from contextlib import closing

import pytest

from suite.explain.explainer import Explainer
from suite.probes.prober import Prober
from suite.probes.target import Target
from suite.records.runs import Settings
from suite.sources import CaseRef
from suite.tune.deliver import deliver
from suite.tune.folder import TuneFolder
from suite.tune.tuner import Tuner
from tests.conftest import ROOT
from tests.triage.builders import ruff_complaints

QUICK = [("resize", "ort_qnn", "backend")]
MORE = [
    ("outlier", "ort_qnn_8a8w", "outlier"),
    ("overflow", "ort_qnn", "overflow"),
    ("small_mask", "qnn_8a8w", "mask"),
    ("outlier", "qnn_8a8w", "outlier"),
    ("mask", "ort_qnn_16a8w", "mask"),
    ("overflow", "qnn", "overflow"),
    ("weights", "ort_qnn_16a8w", "weights"),
    ("weights", "qnn_16a8w", "weights"),
    ("resize", "qnn", "backend"),
    ("pool", "ort_qnn", "backend"),
    ("conv", "qnn", "backend"),
    ("argmax", "qnn", "backend"),
]


@pytest.fixture(scope="module")
def prober(tmp_path_factory):
    flows = sorted({flow for _, flow, _ in QUICK + MORE})
    with closing(Prober(flows, ["suite.explain.analysis"], tmp_path_factory.mktemp("cache"), {})) as shared:
        yield shared


def first_run(prober, culprit, flow, **settings):
    file = str(ROOT / "tests/fixtures/planted.py")
    case = CaseRef(name=f"net_{culprit}", dtype="float32", target=file, location=file)
    return prober.first_run(Target(case, flow, Settings(**settings)))


@pytest.mark.parametrize(
    ("culprit", "flow", "cause"), QUICK + [pytest.param(*row, marks=pytest.mark.full) for row in MORE]
)
def test_a_planted_culprit_is_named_and_mended(prober, tmp_path, culprit, flow, cause):
    require = {"sqnr": 20.0} if cause in ("outlier", "mask", "weights") else {}
    target, run = first_run(prober, culprit, flow, require=require)
    assert run.result.status not in ("pass", "fallback")
    explanation = Explainer(prober, print).explain(target, run)
    (first,) = (layer for layer in explanation.layers if layer.blame == 1)
    assert (first.module.split(".")[0], first.cause) == ("planted", cause)
    assert first.source.startswith("planted.py:")

    tuner = Tuner(prober, target, run)
    result, _ = deliver(tuner, tuner.run(), TuneFolder(tmp_path))
    on_htp, on_cpu = (sum(ops.values()) for ops in (result.delegated_ops, result.fallback_ops))
    assert result.status in ("pass", "fallback") and on_htp >= 9 * on_cpu
    assert "suite" not in (tmp_path / "build.py").read_text()
    assert ruff_complaints(tmp_path) == ""


@pytest.mark.full
def test_one_rewrite_mends_a_fault_in_every_block_and_keeps_the_model_on_htp(prober, tmp_path):
    file = str(ROOT / "tests/fixtures/planted.py")
    case = CaseRef(name="faulty_in_every_block", dtype="float32", target=file, location=file)
    target, run = prober.first_run(Target(case, "ort_qnn", Settings(require={"partitions": 1})))
    tuner = Tuner(prober, target, run)
    result, lines = deliver(tuner, best := tuner.run(), TuneFolder(tmp_path))
    assert (run.result.status, result.status, result.partitions) == ("mismatch", "pass", 1), lines
    assert [entry.selects_all for entry in best.recipe.rewrites] == [True] and not best.recipe.layers


def test_a_sound_network_has_no_culprit_and_needs_no_recipe(prober):
    target, run = first_run(prober, "nothing", "ort_qnn")
    explanation = Explainer(prober, print).explain(target, run)
    assert not explanation.culprits and not explanation.caveats
    assert all(layer.placement == "htp" and layer.backend_db > 45 for layer in explanation.layers)
    assert not Tuner(prober, target, run).run().recipe.layers


def test_a_relu_that_the_quantizer_folds_is_no_error_of_the_node_before_it(prober):
    explanation = Explainer(prober, print).explain(*first_run(prober, "nothing", "ort_qnn_8a8w"))
    levels = [layer.own_simulation_db for layer in explanation.layers if layer.own_simulation_db is not None]
    assert len(levels) >= 16 and min(levels) > 25


def test_inputs_past_the_calibrated_range_are_named(prober):
    file = str(ROOT / "tests/fixtures/plain.py")
    case = CaseRef(name="calibrated_too_narrowly", dtype="float32", target=file, location=file)
    run = prober.first_run(Target(case, "ort_qnn_8a8w", Settings()))
    assert Explainer(prober, print).explain(*run).culprits[0].cause == "calibration"
