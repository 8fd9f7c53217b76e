"""Each option of the QNN provider is passed on, warned of, or refused with its reason."""

import ast
import re
from dataclasses import replace

import numpy as np
import pytest

from suite.core.errors import UsageError
from suite.flows import check_options, flow_named
from suite.flows.lowering import Setup
from suite.flows.onnxruntime.options import OPTIONS, affinity_example
from tests.conftest import ROOT
from tests.flows import onnx_files

FLOW = flow_named("ort_qnn")
SETUP = Setup(soc="SM8650")


def provider_source(**options):
    return FLOW.snippets(replace(SETUP, options=options))["provider"].code


@pytest.mark.parametrize(
    ("key", "value", "reason"),
    [
        ("backend_type", "cpu", "another backend"),
        ("backend_path", "/sdk/libQnnGpu.so", "another backend"),
        ("qnn_saver_path", "libQnnSaver.so", "in HTP's place"),
        ("dump_qnn_ir_dlc", "1", "in HTP's place"),
        ("soc_model", "57,69", "--soc"),
        ("htp_arch", "73,75", "--soc"),
        ("profiling_level", "basic", "profiling_file_path"),
        ("op_affinity", "missing.json", "No such file"),
        ("htp_bf16_enable", "yes", "must match"),
    ],
)
def test_an_option_that_would_not_check_htp_is_refused(key, value, reason):
    with pytest.raises(UsageError, match=reason):
        check_options([flow_named("qnn"), FLOW], {key: value})


@pytest.mark.parametrize("text", ['a", "backend_path": "x', "{sdk}\\n'''", "é😀"])
def test_a_value_stays_text_in_a_script(text):
    tree = ast.parse(provider_source(op_packages=text))
    (provider,) = [node for node in ast.walk(tree) if isinstance(node, ast.Dict)]
    values = {key.value: value for key, value in zip(provider.keys, provider.values, strict=True)}
    assert len(provider.keys) == 4 and values["op_packages"].value == text


def test_the_manual_lists_every_option():
    listed = set(re.findall(r"`([\w.]+)[`=]", (ROOT / "docs/reference/flows.md").read_text()))
    assert OPTIONS.keys() - listed == set()


def test_options_that_would_stop_the_simulator_are_warned_of(attempt):
    idle = {
        "backend_path": r"C:\sdk\QnnHtp.dll",
        "device_id": "1",
        "enable_htp_prepare_only": "1",
        "enable_htp_shared_memory_allocator": "1",
        "htp_reused_io_limit_mb": "4",
        "htp_share_resource_optimization": "1",
        "json_qnn_graph_dir": "graphs",
        "offload_graph_io_quantization": "0",
    }
    options = {**idle, "backend_type": "htp", "soc_model": "sm8650", "enable_htp_graph_splitting": "1"}
    check_options([FLOW], options)
    result = attempt("plain.py", "conv_linear", "ort_qnn", flow_options=options).result
    assert result.status == "pass", result.message
    assert {warning.split()[1].partition("=")[0] for warning in result.warnings} == idle.keys()


def test_an_option_reaches_the_provider(attempt, tmp_path):
    options = {"profiling_level": "basic", "profiling_file_path": str(tmp_path / "events 'é'.csv")}
    assert attempt("plain.py", "linear", "ort_qnn", flow_options=options).result.status == "pass"
    assert (tmp_path / "events 'é'.csv").stat().st_size


def test_another_soc_than_the_runs_is_refused(attempt):
    result = attempt("plain.py", "linear", "ort_qnn", flow_options={"soc_model": "69"}).result
    assert result.status == "invalid" and "--soc SM8750" in result.message


def test_bfloat16_runs_where_the_soc_has_it(attempt):
    options = {"htp_bf16_enable": "1"}
    result = attempt("plain.py", "linear", "ort_qnn", flow_options=options).result
    assert result.status == "skip" and "--soc SC8480XP" in result.message
    result = attempt("plain.py", "linear", "ort_qnn", flow_options=options, soc="SC8480XP").result
    # fp16 gives about 70 dB here, and bfloat16 has three bits fewer.
    assert result.partitions == 1 and 40 < result.sqnr_db < 60


def test_a_fallback_can_be_made_an_error(attempt):
    options = {"session.disable_cpu_ep_fallback": "1"}
    result = attempt("plain.py", "rank_six", "ort_qnn", flow_options=options).result
    assert result.status == "error" and "fallback to CPU" in result.message


def test_an_op_that_the_provider_keeps_on_the_cpu_by_default_says_how_to_move_it(attempt, tmp_path):
    file = onnx_files.write(
        tmp_path,
        """net (float[1,4,32] q, float[1,4,16] k, float[1,4,16] v, float[1,1,4,16] pk, float[1,1,4,16] pv)
            => (float[1,4,32] y, float[1,1,4,16] nk, float[1,1,4,16] nv) {
            y, nk, nv = com.microsoft.GroupQueryAttention<num_heads=2, kv_num_heads=1>(q, k, v, pk, pv, l, n)
        }""",
        l=np.array([3], "int32"),
        n=np.array(4, "int32"),
    )
    reason = attempt(file, "net", "ort_qnn").result.fallback_reasons["GroupQueryAttention"]
    advised = affinity_example("GroupQueryAttention", "HTP")
    assert "by default" in reason and advised in reason
    (tmp_path / "affinity.json").write_text(advised)
    options = {"op_affinity": str(tmp_path / "affinity.json")}
    assert attempt(file, "net", "ort_qnn", flow_options=options).result.status == "pass"


def test_a_recipe_is_named_for_the_other_nodes_of_its_op(attempt, tmp_path):
    file = onnx_files.write(
        tmp_path, "net (float[4,8] x) => (float[4,8] y) { a = Tanh(x) b = Neg(a) y = Tanh(b) }"
    )
    (tmp_path / "recipe.toml").write_text('[[layers]]\nprecision = "cpu"\nnodes = ["Tanh_0"]')
    result = attempt(file, "net", "ort_qnn", recipe=str(tmp_path / "recipe.toml")).result
    assert [node.node for node in result.fallback_nodes] == ["Tanh_0", "Tanh_2"]
    assert all("recipe" in node.reason and "op_affinity" not in node.reason for node in result.fallback_nodes)
