"""The script that runs a kept ONNX model on a device."""

from suite.flows.htp import SOCS


def files(model: str, soc: str, judging: str) -> dict[str, str]:
    script = f'''\
"""Runs this folder's model on a device with an {soc}. It needs: pip install numpy onnxruntime-qnn"""
import os
from pathlib import Path

os.environ["ORT_DISABLE_TELEMETRY"] = "1"

import numpy as np
import onnxruntime as ort
import onnxruntime_qnn as qnn

here = Path(__file__).absolute().parent
ort.register_execution_provider_library(qnn.EP_NAME, qnn.get_library_path())
devices = [device for device in ort.get_ep_devices() if device.ep_name == qnn.EP_NAME]
options = ort.SessionOptions()
provider = {{"backend_path": qnn.get_qnn_htp_path(), "soc_model": "{SOCS[soc]}"}}
options.add_provider_for_devices(devices, provider)
session = ort.InferenceSession(here / {model!r}, options, enable_fallback=False)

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
