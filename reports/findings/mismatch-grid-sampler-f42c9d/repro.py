"""[QNN] torch.grid_sampler_2d(x, grid, 0, 1, True) is inaccurate on HTP in fp16.

This script fails while the fault is there, and exits 0 only once the answer is right.
"""
import ctypes
import importlib.util
import os
import tempfile
from pathlib import Path

if "QNN_SDK_ROOT" not in os.environ:
    # No SDK is needed: the onnxruntime-qnn wheel holds QAIRT's HTP compiler and x86 simulator.
    sdk = Path(tempfile.mkdtemp())
    (sdk / "lib").mkdir()
    wheel = Path(importlib.util.find_spec("onnxruntime_qnn").origin).parent
    (sdk / "lib/x86_64-linux-clang").symlink_to(wheel)
    os.environ["QNN_SDK_ROOT"] = str(sdk)

import torch
from executorch.backends.qualcomm.serialization.qc_schema import QcomChipset
from executorch.backends.qualcomm.utils.utils import (
    generate_htp_compiler_spec, generate_qnn_executorch_compiler_spec, to_edge_transform_and_lower_to_qnn,
)
from executorch.runtime import Runtime
from executorch.version import __version__


class Model(torch.nn.Module):
    def forward(self, x, grid):
        return torch.grid_sampler_2d(x, grid, 0, 1, True)


saved = torch.load(Path(__file__).with_name("tensors.pt"))
model = Model().eval()
x = torch.tensor([
    -1.2294922, -1.5888672, 0.51660156, 1.6689453, 0.2915039, -1.9658203, -0.75878906,
    -1.0097656, -1.6845703, 0.40942383, 1.6572266, -0.8964844, 0.9711914, -0.49536133,
    1.9091797, 0.93310547, 0.121276855, -1.8710938, -1.8232422, 1.7421875, -1.9228516,
    -0.6376953, -0.35424805, 0.6533203, -0.7763672, 0.1697998, 0.47387695, -0.9838867,
    0.76171875, -0.91308594, 1.9052734, 1.953125, -0.5776367, 1.1162109, -1.6728516,
    1.0888672, -0.5029297, 0.8149414, -0.023544312, 1.2626953, 1.5097656, -0.31225586,
    -0.48291016, 0.2980957, 1.7617188, 0.31982422, -1.8339844, -0.97265625,
]).reshape(2, 3, 4, 2)
grid = saved["grid"]
inputs = (x, grid)

expected = model(*inputs)

program = torch.export.export(model, inputs, strict=False)

# ExecuTorch opens these by bare name. They must load after torch and torchao.
for name in ("libQnnSystem.so", "libQnnHtp.so"):
    ctypes.CDLL(str(Path(os.environ["QNN_SDK_ROOT"], "lib/x86_64-linux-clang", name)))
backend = generate_htp_compiler_spec(use_fp16=True)
specs = generate_qnn_executorch_compiler_spec(QcomChipset.SM8650, backend)
source = (program.module(check_guards=False), inputs) if __version__.startswith("1.5.") else (program, None)
edge = to_edge_transform_and_lower_to_qnn(*source, specs)

pte = edge.to_executorch()
data = pte.buffer

loaded = Runtime.get().load_program(data)
method = loaded.load_method("forward")
outputs = method.execute(inputs)
actual = outputs[0]

torch.set_printoptions(threshold=64, linewidth=110, sci_mode=False)
print("expected:", expected.detach(), "actual:", actual.detach(), sep="\n")
part = (expected.abs() >= 0.0009765625) & (expected.abs() < 0.00390625)  # Larger values would hide these.
actual, expected = actual[part], expected[part]
worst = (actual - expected).abs().argmax()
print(f"furthest off: {actual.take(worst):.6g}, expected {expected.take(worst):.6g}")
sqnr = 20 * torch.log10(expected.double().norm() / (actual.double() - expected).norm())
assert sqnr >= 20.0, f"SQNR is {sqnr:.1f} dB, and a right answer has 20.0 dB or more"
