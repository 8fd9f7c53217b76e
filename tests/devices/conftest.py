import pytest

from benchmarks import loopback
from tests.report.tools import program

# Makes the device's Python say that it is an Arm machine, and that the simulator is its NPU.
PRETEND_ARM = "import platform; platform.machine = lambda: 'aarch64'\n"
PRETEND_NPU = (
    "import types, onnxruntime as ort; "
    "ort.OrtHardwareDeviceType = types.SimpleNamespace(NPU=ort.OrtHardwareDeviceType.CPU)\n"
)


@pytest.fixture
def board(tmp_path_factory):
    """A real sshd on the loopback address, whose Python has only the wheel and what that requires."""
    program("ssh")
    program(loopback.SSHD or "sshd")
    device = loopback.LoopbackDevice(tmp_path_factory.mktemp("board"))
    device.start()
    yield device
    device.kill()


def start_python_with(board, code):
    """Have the process of each pair on the device run `code` first."""
    (board.site_packages / "sitecustomize.py").write_text(
        f"import os, sys\nif 'harness.py' in sys.orig_argv:\n"
        f"    os.environ['ORT_DISABLE_TELEMETRY'] = '1'\n    exec({code!r})\n"
    )
