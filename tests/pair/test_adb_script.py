"""run_on_device.sh, with a stand-in for adb that runs each command in a folder of this machine."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

from suite.flows.base import Built, CallingConvention, Lowered
from suite.flows.executorch import device
from suite.pair.kept import has_receipt

ADB = """#!/bin/sh
command=$1
shift
case "$command $*" in
  *cpu.abi | *"uname -m") echo "$MACHINE" ;;
  *soc.model | *soc0/machine) echo SM8650 ;;
  shell*) sh -c "$*" ;;
  push*) cp --no-preserve=mode "$@" ;;
  pull*) cp -r "$@" ;;
esac
"""
# Reads its flags and names its outputs as qnn_executor_runner does. An output says what its call was given.
RUNNER = f"""#!{sys.executable} -S
import os, sys
flags = dict(zip(sys.argv[1::2], sys.argv[2::2]))
assert os.environ["LD_LIBRARY_PATH"] == os.environ["ADSP_LIBRARY_PATH"] == "."
assert open("libQnnHtp.so").read() == os.environ.get("QNN_TARGET", "aarch64-android")
assert os.path.exists(flags["--model_path"]) and os.path.exists("libQnnHtpV75Skel.so")
shapes = [open(flags[flag]).read() for flag in ("--input_shape_path", "--output_shape_path") if flag in flags]
for call, line in enumerate(open(flags["--input_list_path"]).readlines()[: int(os.environ["CALLS"])]):
    with open(f"{{flags['--output_folder_path']}}/output_{{call}}_0.raw", "w") as output:
        output.write(" ".join([open(line.strip()).read(), flags["--method_index"], *shapes]))
"""
MODEL = "it's a model.pte"
SHAPES = {"input_shape_0.txt": "in0", "output_shape_0.txt": "out0"}
MORE_SHAPES = {**SHAPES, "input_shape_1.txt": "in1", "output_shape_1.txt": "out1"}


def run_script(folder, files=(), variables=(), **lowered_fields):
    """Run the script on two calls. Return the finished process, and the texts of the outputs."""
    lowered = Lowered(artifact=Path(MODEL), delegated_ops={}, **lowered_fields)
    texts = {
        **device.files(lowered, "SM8650", "lowercheck"),
        MODEL: "QnnBackend",
        "input_list.txt": "input_0.raw\ninput_0_call2.raw\n",
        "input_0.raw": "first",
        "input_0_call2.raw": "second",
        "method_index.txt": "2",
        "device_outputs/output_0_0.raw": "stale",
        "device_outputs/ran_on.txt": "ran on a device: an earlier one",
        "bin/adb": ADB,
        "build/examples/qualcomm/executor_runner/qnn_executor_runner": RUNNER,
        "build/backends/qualcomm/libqnn_executorch_backend.so": "",
        "sdk/lib/hexagon-v75/unsigned/libQnnHtpV75Skel.so": "",
        **dict(files),
    }
    for target in ("aarch64-android", "aarch64-oe-linux-gcc11.2"):
        texts |= {f"sdk/lib/{target}/{library}": target for library in ("libQnnHtp.so", "libQnnSystem.so")}
    for name, text in texts.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)
    (folder / "bin/adb").chmod(0o755)
    (folder / "phone").mkdir()
    environment = {
        "PATH": f"{folder}/bin:{os.defpath}",
        "QNN_SDK_ROOT": "sdk",
        "EXECUTORCH_BUILD": "build",
        "DEVICE_TMP": str(folder / "phone"),
        "MACHINE": "arm64-v8a",
        "CALLS": "2",
        **dict(variables),
    }
    done = subprocess.run(
        ["sh", folder / "run_on_device.sh"], env=environment, text=True, capture_output=True
    )
    assert list((folder / "phone").iterdir()) == []
    assert has_receipt(folder / "device_outputs") == (done.returncode == 0)
    return done, [file.read_text() for file in sorted((folder / "device_outputs").glob("*.raw"))]


@pytest.mark.parametrize(
    ("files", "variables", "outputs"),
    [
        ({}, {}, ["first 2", "second 2"]),
        ({}, {"QNN_TARGET": "aarch64-oe-linux-gcc11.2", "MACHINE": "aarch64"}, ["first 2", "second 2"]),
        (SHAPES, {}, ["first 2 in0 out0", "second 2 in0 out0"]),
        (MORE_SHAPES, {}, ["first 2 in0 out0", "second 2 in1 out1"]),
    ],
)
def test_each_call_runs_with_its_own_inputs_and_shapes(tmp_path, files, variables, outputs):
    done, returned = run_script(tmp_path, files, variables)
    assert (done.returncode, returned) == (0, outputs), done.stderr


@pytest.mark.parametrize(
    ("arguments", "refusal"),
    [
        ({"variables": {"CALLS": "1"}}, "did not finish"),
        ({"variables": {"CALLS": "a crash"}}, "the runner failed"),
        ({"variables": {"MACHINE": "x86_64"}}, "has no HTP"),
        ({"variables": {"QNN_SDK_ROOT": ""}}, "set QNN_SDK_ROOT"),
        ({"variables": {"DEVICE_TMP": "my folder"}}, "DEVICE_TMP must be"),
        ({"files": {MODEL: "portable"}}, "nothing in this model runs on HTP"),
        ({"built": Built(inputs=[], outputs=[], weights=Path("w.ptd"))}, "takes no .ptd file"),
        ({"files": MORE_SHAPES, "convention": CallingConvention(mutated_buffers=["cache"])}, "has state"),
    ],
)
def test_a_refusal_leaves_no_outputs(tmp_path, arguments, refusal):
    done, returned = run_script(tmp_path, **arguments)
    assert (done.returncode, returned) == (1, []) and refusal in done.stderr, done.stderr


DYNAMIC_CASE = """
import torch
from suite import case

class Net(torch.nn.Module):
    def forward(self, x):
        return x.relu(), x.sum()

@case(
    dynamic_shapes=lambda: ({0: torch.export.Dim("batch", min=2, max=5)},),
    more_inputs=lambda: [(torch.randn(3, 4),)],
)
def net():
    return Net(), (torch.randn(5, 4),)
"""


@pytest.mark.full
def test_a_kept_folder_has_a_script_that_can_be_run_and_each_calls_shapes(lowercheck, tmp_path):
    (tmp_path / "cases.py").write_text(DYNAMIC_CASE)
    done = lowercheck("cases.py", "--keep-artifacts", "--no-estimate", "--out", "run")
    assert done.returncode == 0, done.stdout + done.stderr
    (folder,) = (tmp_path / "run/artifacts").iterdir()
    assert os.access(folder / "run_on_device.sh", os.X_OK)
    assert {file.name: file.read_text() for file in folder.glob("*_shape_*.txt")} == {
        "input_shape_0.txt": "5, 4\n",
        "output_shape_0.txt": "5, 4\n1\n",
        "input_shape_1.txt": "3, 4\n",
        "output_shape_1.txt": "3, 4\n1\n",
    }


def test_a_folder_with_a_space_does_not_remove_its_namesake(tmp_path):
    done, _ = run_script(tmp_path, {"my/file": "kept"}, {"DEVICE_TMP": f"{tmp_path}/my folder"})
    assert "DEVICE_TMP must be" in done.stderr and (tmp_path / "my/file").exists()
