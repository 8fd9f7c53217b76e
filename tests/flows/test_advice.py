"""Advice fits the user's own model and flow, and is said once."""

import io
import tomllib

import numpy as np
import pytest
from rich.console import Console

from suite.flows.base import PlacedNode
from suite.flows.htp import obstacle
from suite.pair import known
from suite.plugin.summary import show_summary
from suite.records.recipe import Recipe, RecipeEntry
from suite.records.result import FallbackNode
from suite.records.runs import load_run
from suite.report.markdown import write_markdown
from suite.report.write import report_of
from tests.flows import onnx_files
from tests.report.builders import result, write_run

OPTION = {"kind": "option", "key": "skip_mutable_buffer", "value": "1"}
REWRITE = {"kind": "rewrite", "advice": "Compute it in float"}
NAMED = {"kind": "rewrite", "advice": "Pad first", "name": "pad_then_pool"}
AS_ENTRY = 'Pad first, with a recipe entry of `[[rewrites]]` and `name = "pad_then_pool"`.'
IN_FLOAT = {"kind": "precision", "precision": "fp16"}


@pytest.mark.parametrize(
    ("fix", "flow", "ops", "is_onnx_file", "expected"),
    [
        ({"kind": "cpu"}, "ort_qnn", [], True, ""),
        ({"kind": "cpu"}, "ort_cpu", ["Cast"], True, ""),
        (OPTION, "qnn", [], False, "Give `--flow-option skip_mutable_buffer=1`."),
        (OPTION, "ort_qnn", [], False, ""),
        (REWRITE, "qnn", [], False, "Compute it in float, as the finding's example does."),
        (REWRITE, "ort_qnn", ["Cast"], True, ""),
        (NAMED, "ort_qnn", [], True, AS_ENTRY),
        (NAMED | {"name": "apply_alpha"}, "ort_qnn", [], True, ""),
        (IN_FLOAT, "ort_qnn_8a8w", [], True, "Use fp16 for this layer, as `ort_qnn` does."),
        (IN_FLOAT, "qnn", [], False, ""),
    ],
)
def test_a_workaround_fits_the_model_and_the_flow_or_is_left_out(fix, flow, ops, is_onnx_file, expected):
    assert known.workaround(fix, result(flow=flow), ops, is_onnx_file=is_onnx_file) == expected


def test_every_stored_workaround_is_data_too():
    assert [
        finding.dir for finding in known.findings() if bool(finding.workaround) != bool(finding.fix)
    ] == []


def test_the_recipe_that_an_onnx_file_is_advised_mends_it(attempt, tmp_path):
    file = onnx_files.write(
        tmp_path, "net (float[4,8] x) => (float[4,8] y) { i = Cast<to=6>(x) y = Cast<to=1>(i) }"
    )
    np.savez(tmp_path / "calls.npz", x=onnx_files.normal(4, 8) * 40)
    calls = str(tmp_path / "calls.npz")
    wrong = attempt(file, "net", "ort_qnn", inputs=calls).result
    assert wrong.status == "mismatch" and "aten." not in wrong.finding.workaround
    entry = tomllib.loads("\n".join(wrong.finding.workaround.split("`")[1::2]))
    (tmp_path / "recipe.toml").write_text(Recipe(layers=[RecipeEntry(**entry)]).to_toml())
    mended = attempt(file, "net", "ort_qnn", inputs=calls, recipe=str(tmp_path / "recipe.toml")).result
    assert mended.status == "fallback"


def test_a_finding_is_not_blamed_once_its_ops_are_on_the_cpu(attempt, tmp_path):
    text = """net (float[1,2,6,6] x) => (float[1,2,8,8] y, float[1,2,6,6] z) {
        y = Pad<mode="edge">(x, pads) i = Cast<to=6>(x) z = Cast<to=1>(i)
    }"""
    file = onnx_files.write(tmp_path, text, pads=np.array([0, 0, 1, 1] * 2))
    (tmp_path / "recipe.toml").write_text(
        Recipe(layers=[RecipeEntry(precision="cpu", ops=["Cast"])]).to_toml()
    )
    wrong = attempt(file, "net", "ort_qnn", recipe=str(tmp_path / "recipe.toml")).result
    assert wrong.status == "mismatch" and "mismatch-pad-" in wrong.finding.link


def test_an_onnx_file_is_not_told_to_change_what_onnx_fixes():
    unsized = PlacedNode(op="Softmax", tensors=[("float32", [1, None])])
    assert "topk" in obstacle(unsized, "")[1]
    assert "extract_model" in obstacle(unsized, "", in_onnx_file=True)[1]
    for op, is_advised in (("Gather", True), ("Reshape", False)):
        node = PlacedNode(op=op, tensors=[("int64", [2])])
        assert ("int32" in obstacle(node, "", in_onnx_file=True)[1]) == is_advised


def test_a_remedy_and_a_hint_are_said_once(tmp_path):
    ops = [f"Op{number}" for number in range(42)]
    fields = {
        "target": "net.onnx",
        "artifact_bytes": 1,
        "hint": "Mend <b>it</b> so.",
        "fallback_ops": dict.fromkeys(ops, 1),
        "fallback_reasons": dict.fromkeys(ops, "it is unsized"),
        "fallback_nodes": [FallbackNode(op, remedy="Fix its size.") for op in ops],
    }
    results = [result("net", "mismatch", flow, **fields) for flow in ("ort_qnn", "ort_qnn_8a8w")]
    run = load_run(write_run(tmp_path / "run", results))
    show_summary(Console(file=(terminal := io.StringIO()), soft_wrap=True), run, results, [])
    write_markdown(report_of(run), tmp_path / "summary.md")
    markdown = (tmp_path / "summary.md").read_text()
    for text in (terminal.getvalue(), markdown):
        assert (text.count("Fix its size."), text.count("Mend"), text.count("and 36 more")) == (1, 1, 1)
    assert terminal.getvalue().count("it is unsized") == len(results)
    assert "`<b>it</b>`" in markdown
