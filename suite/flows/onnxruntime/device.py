"""The script that runs a kept ONNX model on a device."""

from suite.flows.base import SETUP_FILE
from suite.flows.htp import SOCS
from suite.flows.lowering import listing
from suite.flows.onnxruntime.source import PROVIDER_OPTIONS


def files(model: str, soc: str, judging: str) -> dict[str, str]:
    """Return the Python script that runs the file `model` on a device, by the script's name."""
    script = f'''\
"""Runs this folder's model on a device with an {soc}. It needs: pip install numpy onnxruntime-qnn"""
import json
import os
import platform
import sys
from pathlib import Path

os.environ["ORT_DISABLE_TELEMETRY"] = "1"

here = Path(__file__).absolute().parent
# An earlier run's outputs must not pass for this one's.
(here / "device_outputs.npz").unlink(missing_ok=True)

import numpy as np
import onnxruntime as ort
import onnxruntime_qnn as qnn

PROVIDER_OPTIONS = {listing(list(PROVIDER_OPTIONS))}


def refuse(reason):
    sys.exit(f"No outputs were written: {{reason}}")


if platform.machine().lower() not in ("aarch64", "arm64"):
    refuse(f"this machine is {{platform.machine()}}, where QNN only simulates HTP. Run this on the device.")
ort.register_execution_provider_library(qnn.EP_NAME, qnn.get_library_path())
devices = [
    device
    for device in ort.get_ep_devices()
    if device.ep_name == qnn.EP_NAME and device.device.type == ort.OrtHardwareDeviceType.NPU
]
if not devices:
    refuse("the QNN provider finds no NPU on this machine. Check its driver.")

setup = json.loads((here / {SETUP_FILE!r}).read_text())
provider = {{"backend_path": qnn.get_qnn_htp_path(), "soc_model": "{SOCS[soc]}"}}
provider["enable_htp_fp16_precision"] = "1"
provider |= {{key: value for key, value in setup["flow_options"].items() if key in PROVIDER_OPTIONS}}
if setup["cpu_ops"]:
    (here / "op_affinity.json").write_text(json.dumps({{"op_type": dict.fromkeys(setup["cpu_ops"], "CPU")}}))
    provider["op_affinity"] = str(here / "op_affinity.json")
options = ort.SessionOptions()
options.add_provider_for_devices(devices, provider)
options.add_session_config_entry("session.record_ep_graph_assignment_info", "1")
if setup["keeps_float_nodes"]:
    options.add_session_config_entry("optimization.disable_specified_optimizers", "WeightBiasQuantization")
session = ort.InferenceSession(here / {model!r}, options, enable_fallback=False)
# Where the provider cannot start HTP, it takes no node, and the CPU runs the model.
if not any(part.ep_name == qnn.EP_NAME for part in session.get_provider_graph_assignment_info()):
    refuse("no node of the model runs on HTP. Any error of the QNN provider is printed above.")

inputs, outputs = np.load(here / "inputs.npz"), {{}}
for call in range(len((here / "input_list.txt").read_text().splitlines())):
    suffix = f"_call{{call + 1}}" if call else ""
    feed = {{slot.name: inputs[f"input_{{i}}{{suffix}}"] for i, slot in enumerate(session.get_inputs())}}
    outputs |= {{f"output_{{i}}{{suffix}}": array for i, array in enumerate(session.run(None, feed))}}
np.savez(here / "device_outputs.npz", **outputs)
print("Now copy device_outputs.npz to the folder that the run was started in, and judge it there:")
print({judging!r}, "device_outputs.npz")
'''
    return {"run_on_device.py": script}
