"""Many models and SoCs in one run, and what the terminal and the reports say of their accuracy."""

import json
import subprocess
import sys

import numpy as np
import onnx
import pytest

from suite.records.runs import load_run
from tests.conftest import ROOT
from tests.pair.test_model_files import onnx_model


def save(path, body, opset=18):
    onnx.save(
        onnx.parser.parse_model(f'<ir_version: 9, opset_import: ["" : {opset}]> net {body}'),
        path,
        format="protobuf",
    )


@pytest.mark.full
def test_a_folder_of_good_and_bad_files_on_two_socs(lowercheck, tmp_path):
    (folder := tmp_path / "zoo/deeper").mkdir(parents=True)
    onnx.save(onnx_model("batch"), folder / "NET.ONNX", format="protobuf")
    save(folder.parent / "celu.onnx", "(float[4, 8] x) => (float[4, 8] y) { y = Celu(x) }")
    save(folder.parent / "text.onnx", "(float[4] x) => (string[4] y) { y = Cast<to = 8>(x) }")
    save(folder.parent / "new.onnx", "(float[4] x) => (float[4] y) { y = Tanh(x) }", opset=29)
    (folder.parent / "cut.onnx").write_text("no model")
    words = ["zoo", "--soc", "SM8550", "--soc", "SM8650,sm8750", "--dim", "batch=2", "-n1", "--out", "run"]
    done = lowercheck(*words)
    run = load_run(tmp_path / "run")
    assert (done.returncode, run.missing) == (1, []) and "only the last --soc" in done.stderr
    for soc in ("SM8650", "SM8750"):
        results = {result.case: result for result in run.results if result.soc == soc}
        assert (results["deeper_NET"].status, results["celu"].status) == ("pass", "fallback")
        for case, message in {
            "cut": "cut.onnx is truncated",
            "text": "STRING",
            "new": "Opset 29 is too new",
        }.items():
            assert results[case].status == "invalid" and message in results[case].message
        assert f"celu, ort_qnn@{soc}: 0 ops delegated" in done.stdout
    assert (
        lowercheck(*words, "--resume").returncode == 1 and load_run(tmp_path / "run").results == run.results
    )
    assert lowercheck("baseline", "run", "--out", "known").returncode == 0
    assert lowercheck("report", "run", "--baseline", "known", "--strict", "--out", "merged").returncode == 0


def test_an_unnamed_dimension_is_its_own_each_time(attempt, tmp_path):
    save(tmp_path / "net.onnx", "(float[a, a] x) => (float[a, a] y) { y = Tanh(x) }")
    model = onnx.load(tmp_path / "net.onnx")
    for size in model.graph.input[0].type.tensor_type.shape.dim:
        size.dim_param = "?"
    onnx.save(model, tmp_path / "net.onnx")
    np.savez(tmp_path / "x.npz", x=np.linspace(-1, 1, 24).reshape(3, 8))
    assert (
        attempt(tmp_path / "net.onnx", "net", "ort_qnn", inputs=str(tmp_path / "x.npz")).result.status
        == "pass"
    )


@pytest.mark.full
def test_a_destroyed_model_is_no_success_and_a_requirement_fails_it(lowercheck, tmp_path):
    onnx.save(onnx_model(4), tmp_path / "net.onnx")
    np.savez(tmp_path / "narrow.npz", x=np.full((4, 8), 0.001))
    words = ["net.onnx", "--flow", "ort_qnn_8a8w", "--calibration", "narrow.npz"]
    done = lowercheck(*words, "--out", "plain")
    summary = (tmp_path / "plain/summary.md").read_text()
    assert done.returncode == 0 and "Accuracy is lost in 1 of 1 pair" in done.stdout
    assert summary.startswith("## ⚠️ Accuracy is lost") and "| cosine |" in summary
    assert '<h1 class="doubt">' in (tmp_path / "plain/index.html").read_text()

    assert lowercheck(*words, "--require", "cosine=0.99", "--out", "held").returncode == 1
    assert "require cosine unset -> 0.99" in lowercheck("diff", "plain", "held").stdout
    assert lowercheck("triage", "held").returncode == 0
    (finding,) = json.loads((tmp_path / "held/triage/findings.json").read_text())
    assert finding["dir"] == "" and "no bug" in finding["note"]


@pytest.mark.full
def test_a_long_pair_shows_its_stage_when_piped(lowercheck, tmp_path):
    source = "import time, torch\nfrom suite import case\n@case\ndef slow():\n    time.sleep(600)\n"
    (tmp_path / "slow.py").write_text(source)
    with lowercheck.start("slow.py", "--flow", "ort_cpu") as process:
        line = next(line for line in process.stdout if "(build, " in line)
        process.terminate()
    assert "running test_slow_ort_cpu_float32" in line


@pytest.mark.full
def test_pretrained_minilm_ships_in_fp16_and_not_in_16_bits(lowercheck, tmp_path):
    subprocess.run([sys.executable, ROOT / "examples/minilm.py", tmp_path], check=True)
    words = [
        "minilm.onnx",
        "--inputs",
        "inputs.npz",
        "--calibration",
        "calibration.npz",
        "--require",
        "cosine=0.99",
    ]
    words += ["--postprocess", ROOT / "examples/mean_pooling.py", "--flow", "ort_qnn", "ort_qnn_16a8w"]
    assert lowercheck(*words, "-n1", "--out", "run").returncode == 1
    outcomes = {result.flow: (result.status, result.stage) for result in load_run(tmp_path / "run").results}
    assert outcomes == {"ort_qnn": ("pass", None), "ort_qnn_16a8w": ("mismatch", "quantize")}
