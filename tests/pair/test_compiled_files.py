"""Compiled files with several methods, several SoCs or weights apart, and bare context binaries."""

import json
import pkgutil
import shutil
import subprocess
import sys

import pytest
import torch

from suite.core.errors import UsageError
from suite.flows.base import Chip
from suite.flows.htp import SOCS, chips
from suite.sources import expand, locate
from suite.toolchain import HERE
from tests.conftest import ROOT

CONTEXT_START = bytes.fromhex("00000002 00000003 00000000 00000001")


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    folder = tmp_path_factory.mktemp("compiled")
    environment = HERE.child_environment(folder) | {"PYTHONPATH": str(ROOT)}
    script = ROOT / "tests/fixtures/build_compiled.py"
    subprocess.run([sys.executable, script], cwd=folder, env=environment, check=True)
    return folder


@pytest.fixture
def check(attempt, files):
    def run(name, reference=None, **settings):
        flow = "qnn" if str(name).endswith(".pte") else "ort_qnn"
        reference = reference and str(files / reference)
        return attempt(files / name, "model", flow, reference=reference, **settings).result

    return run


@pytest.mark.parametrize("name", ["methods.pte", "methods.serialized.bin"])
def test_each_method_is_checked_or_named(check, name):
    loaded = check(name)
    assert (loaded.status, loaded.partitions) == ("compiled", 3), loaded.message
    assert check(name, "twin.pt2", method="twin").status == "pass"
    assert check(name, "twin.pt2", method="encode").status == "mismatch"

    only_fit = check(name, "decode.pt2")
    assert only_fit.status == "pass" and "encode, twin, which this run of decode" in only_fit.warnings[0]
    assert "get_width" not in " ".join([*loaded.warnings, *only_fit.warnings])
    assert "fits several methods" in check(name, "twin.pt2").message


def test_a_method_that_does_not_exist_is_refused(check):
    assert "Did you mean 'encode'?" in check("methods.pte", method="encod").message
    assert "difference.onnx is not compiled" in check("difference.onnx", method="forward").message


def test_a_later_architecture_is_refused_and_an_earlier_one_is_noted(check):
    for name in ("v79.onnx", "v79_qnn.bin"):
        result = check(name)
        assert result.status == "invalid" and "V79" in result.message and "V75" in result.message
    assert "built for HTP V73, and SM8650 has V75" in check("v73.onnx").warnings[0]
    # QNN records SM8550 in this context, though only its architecture was asked for.
    same_architecture = check("v73.onnx", soc="SC8380XP")
    assert same_architecture.status == "compiled" and len(same_architecture.warnings) == 1


@pytest.mark.parametrize("chip", [Chip(123, 75), Chip(0, 99)])
def test_an_unlisted_chip_gets_no_other_in_its_place(chip):
    with pytest.raises(UsageError, match="not known to this toolchain") as refusal:
        chips.check("model.pte", "SM8650", [chip])
    assert not any(soc in str(refusal.value) for soc in SOCS)


def test_the_copied_facts_and_private_names_are_executorchs(monkeypatch, tmp_path):
    monkeypatch.setenv("QNN_SDK_ROOT", str(tmp_path))
    table = pkgutil.resolve_name("executorch.backends.qualcomm.serialization.qc_schema:_soc_info_table")
    assert {soc.name: info.htp_info.htp_arch for soc, info in table.items()} == chips.ARCHITECTURES
    assert pkgutil.resolve_name("executorch.exir._serialize._cord:Cord")


@pytest.mark.parametrize("name", ["two_socs.pte", "two_socs_apart.bin"])
def test_a_file_for_several_socs_runs_on_each(check, name):
    for soc in ("SM8650", "SM8750"):
        result = check(name, "encode.pt2", soc=soc)
        assert result.status == "pass" and f"only the one for {soc}" in result.warnings[0], result.message
    refusal = check(name, soc="SM8550").message
    assert "SM8650" in refusal and "SM8750" in refusal and "this run is for SM8550" in refusal


@pytest.mark.parametrize("name", ["sharing.pte", "two_socs.onnx"])
def test_shared_weights_are_a_skip(check, name):
    result = check(name)
    assert result.status == "skip" and "share weights" in result.message


@pytest.mark.parametrize(
    ("folder", "reference", "weights"),
    [("apart", "encode.pt2", {"p_weight.ptd", "p_bias.ptd"}), ("xnnpack", "twin.pt2", {"model.ptd"})],
)
def test_weights_are_read_from_beside_a_program(check, files, tmp_path, folder, reference, weights):
    result = check(f"{folder}/model.pte", reference)
    assert result.status == "fallback" and weights <= result.files.keys(), result.message
    assert ".ptd file, which is missing" in check(shutil.copy(files / folder / "model.pte", tmp_path)).message


def test_two_files_of_the_same_weights_are_not_chosen_between(check, files, tmp_path):
    folder = shutil.copytree(files / "apart", tmp_path / "apart")
    shutil.copy(folder / "p_bias.ptd", folder / "old.ptd")
    assert "old.ptd and p_bias.ptd both hold" in check(folder / "model.pte").message


def test_a_bare_contexts_tensors_are_paired_with_the_references(check):
    assert check("plain_qnn.bin", "difference_b_first.onnx").status == "pass"
    unnamed = check("pair_qnn.bin", "renamed.onnx")
    assert unnamed.status == "inconclusive" and "right in another order" in unnamed.message
    assert check("pair_qnn.bin", "wrong.onnx").status == "mismatch"


def test_a_truncated_context_is_named(check, files, tmp_path):
    (tmp_path / "cut.bin").write_bytes((files / "plain_qnn.bin").read_bytes()[:20_000])
    result = check(tmp_path / "cut.bin")
    assert result.status == "invalid" and "truncated" in result.message


def test_the_scales_of_integer_edges_are_read(files):
    expected = [{"0": [0.125, 100]}, {"0": [0.25, 128]}]
    names = ("integers.pte", "integers.onnx", "integers_qnn.bin")
    assert json.loads((files / "scales.json").read_text()) == dict.fromkeys(names, expected)


def test_a_folder_takes_only_the_contexts_that_stand_alone(files, tmp_path):
    for name in ("plain.onnx", "plain_qnn.bin"):
        shutil.copy(files / name, tmp_path)
    (tmp_path / "qnn.bin").write_bytes(CONTEXT_START)
    torch.save({"weight": torch.ones(2)}, tmp_path / "pytorch_model.bin")
    torch.zeros(64).numpy().tofile(tmp_path / "input.bin")
    assert [source.file.name for source in expand(str(tmp_path))] == ["plain.onnx", "qnn.bin"]


@pytest.mark.parametrize(
    ("name", "format_name"),
    [
        ("model.with_runtime_opt.ort", "ORT format"),
        ("model.dlc", "DLC"),
        ("model.tflite", "LiteRT"),
        ("model.ptd", "Give the .pte"),
        ("model.safetensors", "safetensors file"),
        ("model.onnx.data", "external data"),
        ("model.encodings", "AIMET"),
        ("notes.txt", "is not a .py"),
    ],
)
def test_another_format_is_named_truly(tmp_path, name, format_name):
    (tmp_path / name).touch()
    with pytest.raises(UsageError, match=format_name) as refusal:
        locate(name, tmp_path)
    assert "checkpoint" not in str(refusal.value)
