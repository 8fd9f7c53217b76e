"""A result belongs to one model."""

import shutil
from dataclasses import replace

import onnx
import pytest

from suite.cli import main
from suite.pair.execute import Record
from suite.plugin.recorder import Recorder
from suite.records.runs import Manifest, load_run
from tests.pair.test_model_files import onnx_model
from tests.report import builders

CASE = """
import torch
from suite import case

@case
def net():
    import layers
    return layers.Net(float(open(layers.__file__.replace("layers.py", "gain.txt")).read())), (torch.randn(8),)
"""
LAYERS = """
import torch

class Net(torch.nn.Module):
    def __init__(self, gain):
        super().__init__()
        self.gain = gain

    def forward(self, x):
        return x * self.gain
"""


@pytest.fixture
def command(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)

    def run(*words):
        return main(list(map(str, words))), "".join(capsys.readouterr())

    return run


def test_the_files_of_a_case_are_those_that_it_imports_and_reads(attempt, tmp_path):
    for name, text in {"net.py": CASE, "layers.py": LAYERS, "gain.txt": "2", "unread.txt": ""}.items():
        (tmp_path / name).write_text(text)
    first, again = (attempt(tmp_path / "net.py", "net", flow).result for flow in ("ort_cpu", "portable"))
    assert list(first.files) == ["net.py", "gain.txt", "layers.py"] and again.fingerprint == first.fingerprint
    (tmp_path / "gain.txt").write_text("3")
    assert attempt(tmp_path / "net.py", "net", "ort_cpu").result.fingerprint != first.fingerprint


@pytest.mark.full
def test_a_resume_refuses_another_model_and_an_edited_one(command, tmp_path):
    def save(folder):
        (tmp_path / folder).mkdir(exist_ok=True)
        (tmp_path / folder / "w.bin").unlink(missing_ok=True)
        onnx.save(
            onnx_model(4), tmp_path / folder / "model.onnx", save_as_external_data=True, location="w.bin"
        )

    save("a")
    save("b")
    run = ["--flow", "ort_cpu", "-n", 1, "--out", "run"]
    assert command("a/model.onnx", *run)[0] == 0
    recorded = (tmp_path / "run/results.jsonl").read_text()
    status, output = command("b/model.onnx", *run, "--resume")
    assert status == 2 and "b/w.bin" in output
    assert command("a/model.onnx", *run, "--resume")[0] == 0
    save("a")
    assert command("a/model.onnx", *run, "--resume")[0] == 2
    assert (tmp_path / "run/results.jsonl").read_text() == recorded


def model(tmp_path, run, target, digest, status="crash"):
    (tmp_path / target).parent.mkdir(exist_ok=True)
    (tmp_path / target).touch()
    result = builders.result("model", status, target=target, files={"model.onnx": digest}, fingerprint=digest)
    return builders.write_run(tmp_path / run, [result], targets=[target])


def test_two_files_of_one_name_are_not_merged(command, tmp_path):
    model(tmp_path, "one", "a/model.onnx", "aa")
    model(tmp_path, "two", "b/model.onnx", "bb")
    status, output = command("report", "one", "two", "--out", "merged")
    assert status == 2 and "a/model.onnx and b/model.onnx" in output
    model(tmp_path, "moved", "c/model.onnx", "aa")
    assert command("report", "one", "moved", "--out", "merged")[0] == 1


def test_a_baseline_is_for_one_path_and_outlives_retraining(command, tmp_path):
    assert command("baseline", model(tmp_path, "one", "a/model.onnx", "aa"), "--out", "known")[0] == 0
    status, output = command("report", model(tmp_path, "two", "b/model.onnx", "bb"), "--baseline", "known")
    assert status == 1 and "another model" in output
    assert command("baseline", "two", "--out", "known")[0] == 2
    status, output = command("report", model(tmp_path, "new", "a/model.onnx", "cc"), "--baseline", "known")
    assert status == 0 and "has changed since the baseline" in output
    status, output = command("diff", "one", "new")
    assert status == 0 and "the model a/model.onnx changed" in output


def wrong(tmp_path, run, first, second=None):
    (output,) = builders.result(status="mismatch").outputs
    outputs = [
        replace(output, sqnr_db=first),
        replace(output, name="output 1", sqnr_db=second or 60.0, problem=second and output.problem),
    ]
    return builders.write_run(tmp_path / run, [builders.result(status="mismatch", outputs=outputs)])


@pytest.mark.parametrize(
    ("before", "after", "worse"),
    [
        ([24.0], [0.5], 1),
        ([24.0], [24.0, 9.0], 1),
        ([24.0], [21.0], 0),
        ([-9.0], [-90.0], 0),
        ([3.0, 3.0], [3.0], 0),
    ],
)
def test_a_known_mismatch_does_not_hide_a_worse_one(command, tmp_path, before, after, worse):
    command("baseline", wrong(tmp_path, "old", *before), "--out", "known")
    assert command("report", wrong(tmp_path, "new", *after), "--baseline", "known")[0] == worse
    assert command("diff", "old", "new")[0] == worse


def test_the_kept_artifact_is_the_failing_attempts(tmp_path):
    recorder = Recorder(tmp_path, Manifest(), [])
    attempts = [
        Record(builders.result(status=status), b"", {"model": status.encode()})
        for status in ("pass", "mismatch", "pass")
    ]
    assert (tmp_path / recorder.add(attempts).artifacts / "model").read_text() == "mismatch"
    recorder.close()


@pytest.mark.full
def test_a_full_temporary_folder_stops_the_run_and_blames_no_model(command, tmp_path):
    fills = "\n    if os.path.exists('full'):\n        os.write(os.open('/dev/full', os.O_WRONLY), b'x')\n"
    source = "import os, torch\nfrom suite import case\n@case\ndef net():" + fills
    (tmp_path / "net.py").write_text(source + "    return torch.nn.ReLU(), (torch.randn(8),)\n")
    (tmp_path / "full").mkdir()
    run = ["net.py", "--flow", "ort_cpu", "-n", 1, "--out", "run", "--resume"]
    status, output = command(*run)
    assert (status, load_run(tmp_path / "run").results) == (3, []) and "is full" in output
    shutil.rmtree(tmp_path / "full")
    assert command(*run)[0] == 0
