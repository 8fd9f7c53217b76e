"""The script that runs a kept ONNX model on a device."""

import json

from suite.flows.base import RECEIPT_MARK, Lowered
from suite.flows.lowering import Setup
from suite.flows.onnxruntime import session_settings


def files(lowered: Lowered, soc: str, judging: str) -> dict[str, str]:
    """Return the Python script that runs a lowered file on a device, by the script's name."""
    settings = session_settings.for_htp(lowered.setup or Setup(soc=soc), on_hardware=True)
    script = f'''\
"""Runs this folder's model on a device with an {soc}. It needs: pip install numpy onnxruntime-qnn"""
import json
import os
import platform
import sys
import zipfile
from pathlib import Path

os.environ["ORT_DISABLE_TELEMETRY"] = "1"

here = Path(__file__).absolute().parent
# An earlier run's outputs must not pass for this one's.
(here / "device_outputs.npz").unlink(missing_ok=True)

import numpy as np
import onnxruntime as ort
import onnxruntime_qnn as qnn

# The options of the run that kept this model.
provider = {_as_source(settings.provider)}
session_config = {_as_source(settings.config)}
op_affinity = {_as_source(settings.op_affinity)}


def refuse(reason):
    sys.exit(f"No outputs were written: {{reason}}")


if platform.machine().lower() not in ("aarch64", "arm64"):
    refuse(f"this machine is {{platform.machine()}}, where QNN only simulates HTP. Run this on the device.")
provider["backend_path"] = qnn.get_qnn_htp_path()
if sys.platform == "linux":
    # HTP looks here for its own half of QNN. A board may already name the folder of another QAIRT.
    folders = [os.path.dirname(provider["backend_path"]), os.environ.get("ADSP_LIBRARY_PATH")]
    os.environ["ADSP_LIBRARY_PATH"] = ";".join(filter(None, folders))
ort.register_execution_provider_library(qnn.EP_NAME, qnn.get_library_path())
devices = [
    device
    for device in ort.get_ep_devices()
    if device.ep_name == qnn.EP_NAME and device.device.type == ort.OrtHardwareDeviceType.NPU
]
if not devices:
    refuse("the QNN provider finds no NPU on this machine. Check its driver.")

if op_affinity:
    (here / "op_affinity.json").write_text(json.dumps({{"op_type": op_affinity}}))
    provider["op_affinity"] = str(here / "op_affinity.json")
options = ort.SessionOptions()
options.add_provider_for_devices(devices, provider)
options.add_session_config_entry("session.record_ep_graph_assignment_info", "1")
for key, value in session_config.items():
    options.add_session_config_entry(key, value)
session = ort.InferenceSession(here / {lowered.artifact.name!a}, options, enable_fallback=False)
# Where the provider cannot start HTP, it takes no node, and the CPU runs the model.
if not any(part.ep_name == qnn.EP_NAME for part in session.get_provider_graph_assignment_info()):
    refuse("no node of the model runs on HTP. Any error of the QNN provider is printed above.")

inputs, outputs = np.load(here / "inputs.npz"), {{}}
for call in range(len((here / "input_list.txt").read_text().splitlines())):
    suffix = f"_call{{call + 1}}" if call else ""
    feed = {{slot.name: inputs[f"input_{{i}}{{suffix}}"] for i, slot in enumerate(session.get_inputs())}}
    outputs |= {{f"output_{{i}}{{suffix}}": array for i, array in enumerate(session.run(None, feed))}}
np.savez(here / "device_outputs.npz", **outputs)
with zipfile.ZipFile(here / "device_outputs.npz", "a") as archive:
    archive.comment = f"{RECEIPT_MARK} {{platform.platform()}}".encode()
print("Now copy device_outputs.npz to the folder that the run was started in, and judge it there:")
print({judging!a}, "device_outputs.npz")
'''
    return {"run_on_device.py": script}


def _as_source(texts: object) -> str:
    """Write a mapping of texts as Python source, with one entry on each line."""
    return json.dumps(texts, indent=4, ensure_ascii=False)
