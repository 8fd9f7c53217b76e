"""`tune` keeps a rewrite for speed only if the compiler's estimate shows that the model gains by it."""

import numpy as np
import onnx
import pytest

from suite.probes.target import Target
from suite.records.recipe import Purpose, Recipe
from suite.records.result import Status
from suite.records.runs import Settings
from suite.sources import CaseRef
from suite.tune.deliver import deliver
from suite.tune.folder import RECIPE, TuneFolder
from suite.tune.scores import Score
from suite.tune.tuner import Tuner

FLOW = "ort_qnn_16a8w"


def tuner_of_a_convolution(prober, folder, channels, length, stride=1, **settings):
    model = onnx.parser.parse_model(f"""<ir_version: 9, opset_import: ["" : 18]>
        net (float[1, {channels}, {length}] x) => (float[1, {channels}, {length // stride}] y) {{
            y = Conv<pads = [1, 1], strides = [{stride}]>(x, weight)
        }}""")
    dice = np.random.default_rng(0)
    weight = dice.normal(size=(channels, channels, 3)).astype(np.float32)
    model.graph.initializer.append(onnx.numpy_helper.from_array(weight, "weight"))
    onnx.save(model, file := folder / "net.onnx")
    np.savez(folder / "in.npz", x=dice.normal(size=(1, channels, length)).astype(np.float32))
    settings = Settings(inputs=str(folder / "in.npz"), require={"sqnr": 30.0}, **settings)
    case = CaseRef(name="net", target=str(file), location=str(file))
    return Tuner(prober, *prober.first_run(Target(case, FLOW, settings)))


@pytest.mark.parametrize(
    ("stride", "float_row"), [(1, "ort_qnn"), pytest.param(2, "ort_qnn + rewrites", marks=pytest.mark.full)]
)
def test_a_wide_convolution_is_delivered_in_rows_and_compared_with_the_faster_fp16_model(
    prober, tmp_path, stride, float_row
):
    tuner = tuner_of_a_convolution(prober, tmp_path, 512, 128 * stride**2, stride)
    (out := tmp_path / "out").mkdir()
    outcome, lines = deliver(tuner, tuner.run(), TuneFolder(out))

    assert (outcome.status, outcome.rewrites) == (Status.PASS, ["conv1d_in_rows"])
    assert outcome.cost.cycles < 0.8 * tuner.first_run.result.cost.cycles
    assert [entry.purpose for entry in Recipe.load(str(out / RECIPE)).rewrites] == [Purpose.SPEED]
    assert float_row in [line.partition("  ")[0] for line in lines]


@pytest.mark.full
def test_rows_that_are_slower_are_not_kept(prober, tmp_path):
    tuner = tuner_of_a_convolution(prober, tmp_path, 64, 128)
    assert prober.fitting_rewrites(tuner.whole, None, ["conv1d_in_rows"])
    assert tuner.run().recipe.changes_nothing


@pytest.mark.full
def test_without_estimates_no_rewrite_is_made_for_speed(prober, tmp_path):
    assert tuner_of_a_convolution(prober, tmp_path, 512, 128, estimate=False).run().recipe.changes_nothing


def test_the_cycles_of_a_prompt_count_only_where_those_of_a_token_tie():
    def demerit(cycles, prompt_cycles):
        return Score(status=Status.PASS, level_db=40.0, cycles=cycles, prompt_cycles=prompt_cycles).demerit

    assert demerit(10, 500) < demerit(10, 900) < demerit(11, 100)
    # A failed estimate leaves 0 cycles.
    assert demerit(10, 900) < demerit(10, 0) < demerit(0, 0)
