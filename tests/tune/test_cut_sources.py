"""Ruff accepts every kind of source that a cut is written as. The tests that build a model lint build.py."""

from contextlib import closing
from dataclasses import replace

import numpy as np
import onnx
import pytest

from suite.graph.nodes import Cut
from suite.graph.request import CASE_FILE
from suite.probes.prober import Prober
from suite.probes.target import Target
from suite.records.runs import Settings
from suite.sources import CaseRef
from tests.conftest import ROOT
from tests.triage.builders import ruff_complaints

SHAPES = ROOT / "tests/triage/cases/shapes.py"


@pytest.fixture(scope="module")
def prober(executor, tmp_path_factory):
    """Borrows the session's warm parent, since no flow is run here."""
    with closing(Prober(["ort_cpu"], [], tmp_path_factory.mktemp("cache"), {})) as shared:
        shared.executor.warm = executor.warm
        yield shared


def target(file, name, **settings):
    return Target(CaseRef(name=name, target=str(file), location=str(file)), "ort_cpu", Settings(**settings))


def complaints_about(reduced, folder):
    """Write a reduced model's source as a script, and lint that and the folder's other scripts."""
    (folder / "model.py").write_text("\n".join(["import torch", *reduced.imports, reduced.source, ""]))
    return ruff_complaints(folder)


@pytest.mark.parametrize(
    ("file", "name", "simplified", "shows_its_kind"),
    [
        (SHAPES, "stateful", {}, "register_buffer"),
        (SHAPES, "stateful", {"stateless": True, "tidy": True}, "torch.manual_seed"),
        (SHAPES, "dynamic", {}, "dynamic_shapes=dynamic_shapes"),
        (SHAPES, "branches", {}, "cond("),
        (SHAPES, "calibrated", {}, "saved = torch.load"),
        (ROOT / "tests/fixtures/plain.py", "registers_a_composite_op", {}, "load_subject("),
    ],
)
def test_a_cut_of_a_pytorch_model(prober, tmp_path, file, name, simplified, shows_its_kind):
    pair = target(file, name)
    reduced = prober.reduced(pair, Cut(prober.graph(pair).nodes, **simplified))
    case_file = (prober.scratch / "cut" / CASE_FILE).read_text()
    assert shows_its_kind in case_file
    (tmp_path / CASE_FILE).write_text(case_file)
    assert complaints_about(reduced, tmp_path) == ""


def test_a_cut_with_a_rewrite_keeps_its_source_and_is_lowered_rewritten(prober):
    pair = target(SHAPES, "dynamic")
    cut = Cut(prober.graph(pair).nodes)
    (name,) = prober.fitting_rewrites(pair, cut, ["count_axis_from_zero", "pad_then_pool"])
    assert prober.reduced(pair, replace(cut, rewrite=name)) == prober.reduced(pair, cut)
    result = prober.probe(pair, replace(cut, rewrite=name)).result
    assert result.status.is_right and list(result.rewrites) == ["count_axis_from_zero"], result.message


@pytest.mark.parametrize(("width", "side_files"), [(2, []), (64, ["model.onnx"])])
def test_a_cut_of_an_onnx_model(prober, tmp_path, width, side_files):
    model = onnx.parser.parse_model(f"""<ir_version: 9, opset_import: ["" : 18]>
        net (float[1, {width}] x) => (float[1, {width}] y) {{ y = MatMul(x, w) }}""")
    model.graph.initializer.append(onnx.numpy_helper.from_array(np.eye(width, dtype=np.float32), "w"))
    onnx.save(model, tmp_path / "net.onnx")
    np.savez(tmp_path / "in.npz", x=np.linspace(-1, 1, width)[None])
    pair = target(tmp_path / "net.onnx", "net", inputs=str(tmp_path / "in.npz"))
    reduced = prober.reduced(pair, Cut(prober.graph(pair).nodes))
    assert list(reduced.side_files) == side_files
    assert complaints_about(reduced, tmp_path) == ""
