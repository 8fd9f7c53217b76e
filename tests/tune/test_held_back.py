"""`tune` verifies on samples that neither calibration nor the search has seen, or says that it did not."""

import numpy as np
import onnx
import pytest
import torch

from suite.graph.nodes import Cut
from suite.probes.failure import Failure
from suite.probes.target import Target
from suite.records.answers import TaskRecord
from suite.records.identity import Identity
from suite.records.recipe import Recipe
from suite.records.runs import Settings
from suite.sources import CaseRef
from suite.tune.deliver import deliver
from suite.tune.folder import TuneFolder
from suite.tune.samples import Obstacle, split_samples
from suite.tune.tuner import Tuner
from suite.tune.verdict import verdict_lines
from tests.report.builders import result

FLOW = "ort_qnn_8a8w"


def identity(samples, calibration=None, **more):
    return Identity(
        outputs="o", samples=list(samples), calibration_samples=calibration and list(calibration), **more
    )


@pytest.mark.parametrize(
    ("given", "held_back", "obstacle"),
    [
        (identity("abcdef"), [1, 3, 5], None),
        (identity("aabbccdd"), [2, 3, 6, 7], None),
        (identity("abcd", "xyz"), [1, 3], None),
        (identity("abcd", "bcd"), [0], None),
        (identity("abcd", "dcbax"), [], Obstacle.IN_CALIBRATION),
        (identity("abc"), [], Obstacle.TOO_FEW),
        (identity("abababab"), [], Obstacle.TOO_FEW),
        (identity("abcd", has_state=True), [], Obstacle.STATE),
        (identity("abcd", has_several_shapes=True), [], Obstacle.SHAPES),
    ],
)
def test_what_is_held_back_and_what_is_said_of_it(given, held_back, obstacle):
    split = split_samples(given, quantizes=True)
    assert (split.held_back, split.obstacle) == (held_back, obstacle)
    assert sorted([*split.searched, *held_back]) == list(range(len(given.samples)))
    _, measured_on = verdict_lines(result(), split, given, on_held_back=bool(held_back), out_of_time=False)
    assert (f"on {len(held_back)} held-back" if held_back else "None was held back") in measured_on


def test_only_a_float_flow_may_give_up_every_held_back_sample():
    quantized, in_float = (split_samples(identity("abcd"), quantizes=flag) for flag in (True, False))
    assert quantized.with_spare_searched().held_back == [1]
    assert in_float.with_spare_searched().obstacle is Obstacle.ALL_NEEDED


def test_figures_that_meet_the_bar_verify_nothing_that_is_in_doubt():
    doubted = result(
        status="inconclusive", metrics={"cosine": 0.999}, require={"cosine": 0.99}, message="label"
    )
    given = identity("abc")
    split = split_samples(given, quantizes=True)
    text = " ".join(verdict_lines(doubted, split, given, on_held_back=False, out_of_time=False))
    assert "Verified" not in text and "inconclusive, cosine 0.999: label" in text and "cannot verify" in text


@pytest.mark.parametrize(("compared", "least"), [(10, "79%"), (100, "97%"), (200, None)])
def test_an_agreement_on_few_answers_is_not_taken_for_the_true_one(compared, least):
    task = TaskRecord(name="labels", compared=compared)
    agreeing = result(metrics={"agreement": 1.0}, require={"agreement": 0.98}, task=task)
    given = identity("abcd")
    split = split_samples(given, quantizes=True)
    _, _, *warning = verdict_lines(agreeing, split, given, on_held_back=True, out_of_time=False)
    assert [f"may be as low as {least}" in line for line in warning] == ([True] if least else [])


def test_a_limit_is_not_blamed_on_the_samples():
    given = identity("abcd")
    split = split_samples(given, quantizes=True)
    (line,) = verdict_lines(result(status="oom"), split, given, on_held_back=True, out_of_time=False)
    assert "Raise --memory-limit" in line


def tuner_of(prober, folder, samples):
    model = onnx.parser.parse_model("""<ir_version: 9, opset_import: ["" : 18]>
        net (float[8, 8] x) => (float[8, 8] y) { square = MatMul(x, x) y = Add(square, x) }""")
    onnx.save(model, file := folder / "net.onnx")
    np.savez(folder / "in.npz", x=samples)
    settings = Settings(inputs=str(folder / "in.npz"), require={"cosine": 0.99})
    case = CaseRef(name="net", target=str(file), location=str(file))
    return Tuner(prober, *prober.first_run(Target(case, FLOW, settings)))


@pytest.mark.parametrize(
    ("loud", "calibrated", "verified"),
    [pytest.param(None, [0, 2], True, marks=pytest.mark.full), (1, [0, 2], False), (3, [0, 2, 3], True)],
)
def test_the_model_is_calibrated_on_no_sample_that_verifies_it(prober, tmp_path, loud, calibrated, verified):
    samples = np.random.default_rng(0).uniform(-1, 1, (4, 8, 8)).astype(np.float32)
    samples[0] *= 1.3
    if loud is not None:
        samples[loud] *= 2.5
    tuner = tuner_of(prober, tmp_path, samples)
    (out := tmp_path / "out").mkdir()
    outcome, lines = deliver(tuner, tuner.run(), TuneFolder(out))

    assert (outcome.status.is_right, lines[0].startswith("Verified")) == (verified, verified)
    assert outcome.calls == 4 - len(calibrated)
    assert np.array_equal([x for (x,) in torch.load(out / "calibration.pt")], samples[calibrated])
    assert np.array_equal(list(np.load(out / "calibrated_on.npz").values()), samples[calibrated])
    assert f"--calibration {out / 'calibrated_on.npz'}" in lines[-1]


def test_a_cut_of_the_graph_holds_no_held_back_sample(prober, tmp_path):
    tuner = tuner_of(prober, tmp_path, np.random.default_rng(1).normal(size=(6, 8, 8)))
    target = tuner.target(Recipe())
    failure = Failure.of(target, prober.probe(target, None))
    reduced = prober.reduced(failure, cut := Cut(prober.graph(failure).nodes))
    assert (reduced.calls, reduced.calibration, prober.probe(failure, cut).result.calls) == (3, 0, 3)
