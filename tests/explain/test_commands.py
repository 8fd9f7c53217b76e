"""`explain`, `tune` and `--recipe`, as a user runs them on an ONNX file."""

import json
import subprocess
import sys

import numpy as np
import onnx
import pytest

from suite.records.runs import load_run
from tests.triage.builders import ruff_complaints

HOSTILE = "/head/<script>alert(1)</script>'\"/Add"


def save_masked(folder, addition_name=HOSTILE):
    """Save a model whose mask spoils 16 bits. The recipe in tests/formats was tuned on this model."""
    model = onnx.parser.parse_model("""<ir_version: 9, opset_import: ["" : 18]>
        net (float[8, 8] x, float[8] keep) => (float[8, 8] y) <float one = {1}, float fill = {-1e9}> {
            away = Sub(one, keep)
            mask = Mul(away, fill)
            scores = Add(x, mask)
            weights = Softmax(scores)
            y = MatMul(weights, x)
        }""")
    for node, name in zip(
        model.graph.node, ["/Sub", "/mask/Mul", addition_name, "/head/Softmax", "/MatMul"], strict=True
    ):
        node.name = name
    onnx.save(model, folder / "net.onnx")
    x = np.random.default_rng(0).normal(size=(8, 8)) * 2
    np.savez(folder / "in.npz", x=x, keep=[1.0] * 5 + [0.0] * 3)
    return ["net.onnx", "--flow", "ort_qnn_16a8w", "--inputs", "in.npz", "--require", "cosine=0.999"]


def test_from_a_miss_to_a_recipe_that_gates(lowercheck, tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    pair = save_masked(tmp_path)
    done = lowercheck("explain", *pair, "--out", "why")
    assert done.returncode == 0 and "1. /mask/Mul (Mul, in mask): a mask's fill is -1e+09" in done.stdout
    layers = json.loads((tmp_path / "why/layers.json").read_text())
    assert [layer["blame"] for layer in layers] == [None, 1, 2, None, None]
    assert layers[1]["range"] == [-1e9, 0] and layers[-1]["backend_db"] < 10
    assert "<script>alert" not in (tmp_path / "why/index.html").read_text()

    done = lowercheck("tune", *pair, "--budget", "0.001", "--out", "tuned")
    assert done.returncode == 1 and "The budget ran out" in done.stdout
    assert "Reusing the run" in done.stderr and "Running test_" not in done.stderr
    done = lowercheck("tune", *pair, "--out", "tuned")
    assert done.returncode == 0 and "Verified: pass" in done.stdout
    rows = [line.split("  ")[0] for line in done.stdout.splitlines() if line.startswith("ort_qnn")]
    assert rows == ["ort_qnn_16a8w", "ort_qnn", "ort_qnn_16a8w + recipe"]
    assert ruff_complaints(tmp_path / "tuned") == ""
    (tmp_path / "tuned/model_ctx.onnx").unlink()
    subprocess.run([sys.executable, "-I", tmp_path / "tuned/build.py"], check=True)
    assert (tmp_path / "tuned/model_ctx.onnx").exists()

    assert lowercheck(*pair, "--recipe", "tuned/recipe.toml", "--out", "gate").returncode == 0
    assert load_run(tmp_path / "gate").results[0].metrics["cosine"] > 0.999
    (tmp_path / "stale.toml").write_text('[[layers]]\nprecision = "float"\nmodules = "haed"\n')
    done = lowercheck(*pair, "--recipe", "stale.toml", "--out", "stale")
    assert done.returncode == 2 and "'haed' matches nothing" in done.stderr and "head" in done.stderr


@pytest.mark.full
def test_explain_takes_the_run_that_run_made_and_stops_at_its_budget(lowercheck, tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    pair = save_masked(tmp_path)
    assert lowercheck(*pair, "partitions=1", "--out", "run").returncode == 1
    done = lowercheck("explain", *pair, "--budget", "0.001", "--out", "why")
    assert done.returncode == 0 and "that `run` made" in done.stderr
    assert "is mismatch at quantize" in done.stdout and "The budget ran out before any node" in done.stdout
    assert len(json.loads((tmp_path / "why/layers.json").read_text())) == 5

    np.savez(tmp_path / "in.npz", x=np.eye(8), keep=[1.0] * 8)
    done = lowercheck("explain", *pair, "--budget", "0.001", "--out", "why")
    assert done.returncode == 0 and "Reusing" not in done.stderr
    assert "is timeout. The cause: --budget ran out before the pair had run" in done.stdout


def test_tune_overwrites_no_model_of_the_users(lowercheck, tmp_path):
    (tmp_path / "model.pte").write_text("mine")
    done = lowercheck("tune", *save_masked(tmp_path), "--out", ".")
    assert done.returncode == 2 and "might overwrite model.pte" in done.stderr
    assert (tmp_path / "model.pte").read_text() == "mine"
