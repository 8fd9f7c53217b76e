"""`tune` names the 16-bit flow only if that is accurate enough and faster than the mixed model."""

from dataclasses import replace

import numpy as np
import onnx
import pytest

from suite.probes.target import Target
from suite.records.recipe import Purpose, Recipe, RecipeEntry
from suite.records.runs import Settings
from suite.sources import CaseRef
from suite.tune.tuner import Tuner
from suite.tune.wider_flow import advice_on_16_bits

FLOW = "ort_qnn_8a8w"


@pytest.mark.full
@pytest.mark.parametrize(
    ("least_sqnr", "purpose", "tuned_ms", "is_advised"),
    [
        (50.0, Purpose.ACCURACY, 100.0, True),
        (150.0, Purpose.ACCURACY, 100.0, False),
        (50.0, Purpose.ACCURACY, 1e-6, False),
        (50.0, Purpose.WORKAROUND, 100.0, False),
    ],
)
def test_when_16_bits_are_advised(prober, tmp_path, least_sqnr, purpose, tuned_ms, is_advised):
    model = onnx.parser.parse_model("""<ir_version: 9, opset_import: ["" : 18]>
        net (float[8, 8] x) => (float[8, 8] y) { square = Mul(x, x) y = Add(square, x) }""")
    onnx.save(model, file := tmp_path / "net.onnx")
    np.savez(tmp_path / "in.npz", x=np.random.default_rng(0).uniform(-1, 1, (8, 8)).astype(np.float32))
    settings = Settings(inputs=str(tmp_path / "in.npz"), require={"sqnr": least_sqnr})
    case = CaseRef(name="net", target=str(file), location=str(file))
    tuner = Tuner(prober, *prober.first_run(Target(case, FLOW, settings)))
    recipe = Recipe(layers=[RecipeEntry(precision="float", ops=["Mul"], purpose=purpose)])
    mixed = prober.probe(tuner.target(recipe), None, estimate=True).result

    advice = advice_on_16_bits(tuner, recipe, replace(mixed, cost=replace(mixed.cost, latency_ms=tuned_ms)))
    assert bool(advice) is is_advised
    if is_advised:
        assert advice[0].startswith("ort_qnn_16a8w may be the better choice")
        assert advice[1].startswith("in 16 bits: lowercheck tune ") and "--flow ort_qnn_16a8w" in advice[1]
