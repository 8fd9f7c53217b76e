"""Each kind of model, and `explain` and `tune`, from inside a user's own tests on the real toolchain."""

import importlib
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import onnx
import pytest
import torch
from torch import nn

import lowercheck as api
from tests.test_docs import first_block

pytestmark = pytest.mark.full
QUICK = {"flow": "ort_qnn", "estimate": False}
UNPICKLABLE = """
import threading
import torch

LOCK = threading.Lock()

class Locked(torch.nn.Module):
    def forward(self, x):
        return x.tanh() if LOCK else x
"""
CUSTOM_OP = """
import torch

library = torch.library.Library("lowercheck_api_test", "DEF")
library.define("twice(Tensor x) -> Tensor")
library.impl("twice", lambda x: x * 2, "CompositeImplicitAutograd")

class Twice(torch.nn.Module):
    def forward(self, x):
        return torch.ops.lowercheck_api_test.twice(x)
"""


class Scaled(nn.Module):
    def forward(self, x, *, y, scale):
        return x - y * scale


class Outlier(nn.Module):
    """Adds a huge value to one feature and drops that feature again, which leaves the rest few levels."""

    def __init__(self):
        super().__init__()
        self.first, self.last = nn.Linear(16, 16), nn.Linear(15, 16)
        self.register_buffer("spike", torch.eye(16)[0] * 200)

    def forward(self, x):
        return self.last((self.first(x) + self.spike)[:, 1:])


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


@pytest.fixture
def imported(tmp_path, monkeypatch):
    """Writes and imports a module, as if it lay beside the user's script."""
    monkeypatch.syspath_prepend(tmp_path)

    def write_and_import(source):
        (tmp_path / "users_layers.py").write_text(source)
        return importlib.import_module("users_layers")

    yield write_and_import
    sys.modules.pop("users_layers", None)


def test_a_local_class_with_a_parametrized_layer_from_a_thread(tmp_path):
    class Local(nn.Module):
        def __init__(self):
            super().__init__()
            self.layer = nn.utils.parametrizations.weight_norm(nn.Linear(8, 8))

        def forward(self, x):
            return self.layer(x)

    with ThreadPoolExecutor() as pool:
        result = pool.submit(api.check, Local(), np.random.randn(4, 8), out=tmp_path, **QUICK).result()
    assert result.ok, result
    assert "NumPy's float64 inputs were rounded to float32" in result.warnings
    assert result.folder == tmp_path and (tmp_path / "index.html").exists()
    with pytest.raises(ValueError, match="already holds a run"):
        api.check(Local(), torch.randn(4, 8), out=tmp_path)


def test_a_module_that_cannot_be_saved_whole_is_imported_unless_it_was_edited(imported, tmp_path):
    model = imported(UNPICKLABLE).Locked()
    assert api.check(model, torch.randn(4, 8), **QUICK).ok
    (tmp_path / "users_layers.py").write_text(UNPICKLABLE.replace("tanh", "sigmoid"))
    with pytest.raises(ValueError, match=r"users_layers\.Locked\.forward is not what importing it gives"):
        api.check(model, torch.randn(4, 8), **QUICK)


def test_a_local_autograd_function_in_a_compiled_model():
    class Double(torch.autograd.Function):
        @staticmethod
        def forward(ctx, x):
            return x * 2

    class Local(nn.Module):
        def forward(self, x):
            return Double.apply(x)

    result = api.check(torch.compile(Local()), torch.randn(4, 8), **QUICK)
    assert result.ok, result


def test_a_custom_op_is_registered_in_the_child(imported):
    result = api.check(imported(CUSTOM_OP).Twice(), torch.randn(4, 8), **QUICK)
    assert result.ok, result


def test_an_exported_program_and_its_graph():
    x, y = torch.randn(2, 4, 8)
    program = torch.export.export(Scaled(), (x,), {"y": y, "scale": 2})
    assert api.check(program, **QUICK).ok
    with pytest.raises(ValueError, match="other arguments than the program was exported with"):
        api.check(program, (x, y, 2), **QUICK)
    graph = torch.export.export(nn.Linear(8, 8), (x,)).module()
    result = api.check(graph, [x, y], **QUICK)
    assert (result.status, result.calls) == ("pass", 2)


def test_an_onnx_file_with_named_arrays(tmp_path):
    text = """<ir_version: 10, opset_import: ["": 20]>
        difference (float[n, 8] a, float[n, 8] b) => (float[n, 8] c) { c = Sub(a, b) }"""
    onnx.save(onnx.parser.parse_model(text), tmp_path / "sub.onnx")
    calls = [{"b": b, "a": a} for a, b in np.random.default_rng(0).normal(size=(3, 2, 4, 8))]
    result = api.check(tmp_path / "sub.onnx", calls, estimate=False)
    assert (result.status, result.flow, result.calls) == ("pass", "ort_qnn", 3)


def test_calibration_samples_set_the_ranges():
    model, x = nn.Linear(8, 8), torch.randn(4, 8)
    options = {"flow": "ort_qnn_8a8w", "require": {"sqnr": 25}, "estimate": False}
    assert api.check(model, x, calibration=[x, -x], **options).ok
    assert api.check(model, x, calibration=[x / 10], **options).missed == ["sqnr"]


def test_a_hang_is_a_result():
    class Hang(nn.Module):
        def forward(self, x):
            while True:
                pass

    assert api.check(Hang(), torch.ones(2), timeout=1, **QUICK).status == "timeout"


def test_explain_names_the_layer():
    result = api.explain(Outlier(), torch.randn(4, 16), flow="ort_qnn_8a8w", require={"cosine": 0.999})
    assert not result.ok
    (worst,) = [layer for layer in result.layers if layer.blame == 1 and layer.op == "aten.add.Tensor"]
    assert "self.spike" in worst.source and worst.name in repr(result)
    assert (result.folder / "index.html").exists()


def test_tune_builds_a_model_that_meets_the_bar(tmp_path):
    calls = list(torch.randn(4, 32, 16))
    result = api.tune(Outlier(), calls, flow="ort_qnn_8a8w", require={"cosine": 0.99}, out=tmp_path)
    assert result.ok, result
    assert "[[layers]]" in (tmp_path / "recipe.toml").read_text() and (tmp_path / "model_ctx.onnx").exists()


def test_the_guides_first_example():
    exec(first_block("docs/guides/python.md", "python"), {"__name__": "__main__"})
