"""A recipe's rewrites in whole pairs, on the real toolchain."""

import runpy
from pathlib import Path

import pytest
import torch

from suite.core.errors import UsageError
from suite.pair.spec import Pair, PairRequest
from suite.records.result import Status
from suite.records.runs import Settings
from suite.sources import CaseRef

CASES = Path(__file__).parent.parent / "fixtures/rewritable.py"
SECOND_SQUARE = """
[[rewrites]]
name = "square_by_multiplying"
modules = ["3"]
"""


@pytest.fixture(scope="module")
def onnx_file(tmp_path_factory):
    file = tmp_path_factory.mktemp("onnx") / "squares.onnx"
    model, inputs = runpy.run_path(str(CASES))["two_squares"]()
    torch.onnx.export(model.eval(), inputs, file, external_data=False, verbose=False)
    return file


def run(executor, folder, location, flow, recipe, **request):
    (folder / "recipe.toml").write_text(recipe)
    case = CaseRef(name="two_squares", dtype="float32", target=str(location), location=str(location))
    settings = Settings(recipe=str(folder / "recipe.toml"))
    return executor.attempt(PairRequest(Pair(case, flow), settings, **request)).result


def test_a_layer_names_what_its_node_was_rewritten_to(executor, tmp_path):
    recipe = SECOND_SQUARE + '[[layers]]\nprecision = "cpu"\nnodes = ["pow_2"]'
    result = run(executor, tmp_path, CASES, "qnn", recipe)
    assert (result.status, result.fallback_ops) == (Status.FALLBACK, {"aten.mul.Tensor": 1}), result.message
    assert [node.node for node in result.fallback_nodes] == ["pow_2"]
    assert list(result.rewrites) == ["square_by_multiplying"]
    assert result.graph_ops["aten.pow.Tensor_Scalar"] == 2
    assert any("rewrote the model (square_by_multiplying at pow_2)" in text for text in result.warnings)


def test_a_rewrite_that_fits_nothing_is_refused(executor, tmp_path):
    with pytest.raises(UsageError, match="fits none of the nodes that its entry names"):
        run(executor, tmp_path, CASES, "qnn", SECOND_SQUARE.replace('"3"', '"2"'))


@pytest.mark.full
@pytest.mark.parametrize(("flow", "from_onnx"), [("qnn_16a8w", False), ("ort_qnn_16a8w", True)])
def test_build_py_holds_the_rewrite_and_makes_the_same_model(executor, tmp_path, onnx_file, flow, from_onnx):
    location = onnx_file if from_onnx else CASES
    direct = run(executor, tmp_path, location, flow, SECOND_SQUARE)
    built = run(executor, tmp_path, location, flow, SECOND_SQUARE, build_in=tmp_path)
    assert built.status is Status.PASS, built.message
    assert built.metrics == direct.metrics
    script = (tmp_path / "build.py").read_text()
    assert "def multiply_square_in_" in script
    assert "suite" not in script
