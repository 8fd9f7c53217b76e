"""Runs on the device of --device: says what that machine is, and loads, runs and times ONNX models.

`suite.devices` sends this file's source, and calls its public functions with JSON data in the folder that
holds the pair's files. So it imports nothing of lowercheck, and must work on Linux and on Windows. The
packages are imported inside the functions, so that `describe` can say which one is missing.
"""

from __future__ import annotations

import ctypes
import json
import os
import platform
import statistics
import sys
import time
from ctypes import (
    CFUNCTYPE,
    POINTER,
    Structure,
    byref,
    c_bool,
    c_char_p,
    c_size_t,
    c_uint32,
    c_uint64,
    c_void_p,
)
from functools import lru_cache
from importlib import metadata
from pathlib import Path
from typing import Any

_PACKAGES = ("numpy", "onnxruntime", "onnxruntime-qnn")
_WARM_UP_CALLS = 3
# A model is timed for about this long, and for a number of calls in this range.
_TIMING_SECONDS = 0.5
_LEAST_TIMED_CALLS, _MOST_TIMED_CALLS = 5, 100
# The major version of QnnInterface.h that is described here, and the places of two functions in its table.
_INTERFACE_VERSION = 2
_GET_BUILD_ID, _GET_PLATFORM_INFO = 4, 37

# Each loaded model's session, and the inputs of its first call, by the model's folder.
_sessions: dict[str, Any] = {}
_first_feeds: dict[str, dict[str, Any]] = {}


class _FunctionTable(Structure):
    _fields_ = (
        ("backend", c_uint32),
        ("provider", c_char_p),
        ("core_version", c_uint32 * 3),
        ("backend_version", c_uint32 * 3),
        ("functions", c_void_p * (_GET_PLATFORM_INFO + 1)),
    )


# The next three follow QnnDevice.h and QnnHtpDevice.h. There, what comes after each first field is a union
# that is aligned to 8 bytes.


class _OnChipInfo(Structure):
    _fields_ = (
        ("kind", c_uint32),
        ("on_chip_megabytes", c_size_t),
        ("soc_number", c_uint32),
        ("signs_processes", c_bool),
        ("compresses", c_bool),
        ("architecture", c_uint32),
    )


class _HardwareInfo(Structure):
    _fields_ = (
        ("version", c_uint32),
        ("padding", c_uint32),
        ("id", c_uint32),
        ("kind", c_uint32),
        ("core_count", c_uint32),
        ("cores", c_void_p),
        ("on_chip", POINTER(_OnChipInfo)),
    )


class _PlatformInfo(Structure):
    _fields_ = (
        ("version", c_uint32),
        ("padding", c_uint32),
        ("hardware_count", c_uint32),
        ("hardware", POINTER(_HardwareInfo)),
    )


def describe(*, with_chip: bool) -> dict[str, Any]:
    """Return the fields of `DeviceFacts`. The SoC is left out without `with_chip`."""
    facts: dict[str, Any] = {
        "system": platform.system(),
        "machine": platform.machine(),
        "os": f"{platform.system()} {platform.release()} {platform.machine()}",
        "python": platform.python_version(),
        "interpreter": sys.executable,
        "packages": {name: _version_of(name) for name in _PACKAGES},
    }
    try:
        facts["has_npu"] = any(map(_is_npu, _qnn_devices()))
        facts["qairt"] = _qairt_build()
    except Exception as error:
        return {**facts, "load_error": f"{type(error).__name__}: {error}"}
    # The simulator names a chip too, though it has none.
    if with_chip and facts["has_npu"] and facts["machine"].lower() in ("aarch64", "arm64"):
        facts["soc_number"], facts["architecture"] = _chip()
    return facts


def load(folder: str, model: str, settings: dict[str, Any]) -> list[tuple[str, str, int | None]]:
    """Open a model with these `SessionSettings`. Return each node's op, name and partition on HTP."""
    import onnxruntime as ort
    import onnxruntime_qnn as qnn

    options = ort.SessionOptions()
    options.intra_op_num_threads = settings["threads"]
    if settings["verbose"]:
        options.log_severity_level = 0
    for key, value in {**settings["config"], "session.record_ep_graph_assignment_info": "1"}.items():
        options.add_session_config_entry(key, value)
    path = str(Path(folder, model).absolute())
    if settings["provider"] is None:
        session = ort.InferenceSession(path, options, ["CPUExecutionProvider"], enable_fallback=False)
    else:
        provider = {**settings["provider"], "backend_path": qnn.get_qnn_htp_path()}
        if settings["op_affinity"]:
            affinity_file = Path(f"{folder}-affinity.json").absolute()
            affinity_file.write_text(json.dumps({"op_type": settings["op_affinity"]}))
            provider["op_affinity"] = str(affinity_file)
        # A Snapdragon also offers its GPU, and the simulator is offered as a CPU.
        devices = [device for device in _qnn_devices() if _is_npu(device)] or _qnn_devices()
        options.add_provider_for_devices(devices, provider)
        session = ort.InferenceSession(path, options, enable_fallback=False)
    _sessions[folder] = session

    nodes: list[tuple[str, str, int | None]] = []
    partition_count = 0
    for subgraph in session.get_provider_graph_assignment_info():
        partition = None
        if subgraph.ep_name == qnn.EP_NAME:
            partition = partition_count
            partition_count += 1
        nodes += [(node.op_type, node.name, partition) for node in subgraph.get_nodes()]
    return nodes


def run(folder: str, inputs_file: str, input_counts: list[int], outputs_file: str) -> list[int]:
    """Make a call for each of `input_counts`, and return how many outputs each gave.

    Both files name an array "CALL_INDEX". The file of inputs is removed.
    """
    import numpy as np

    session = _sessions[folder]
    names = [value.name for value in session.get_inputs()]
    outputs: dict[str, Any] = {}
    output_counts = []
    with np.load(inputs_file) as inputs:
        for call, input_count in enumerate(input_counts):
            arrays = [inputs[f"{call}_{index}"] for index in range(input_count)]
            feed = dict(zip(names, arrays, strict=True))
            _first_feeds.setdefault(folder, feed)
            returned = session.run(None, feed)
            outputs.update({f"{call}_{index}": np.array(output) for index, output in enumerate(returned)})
            output_counts.append(len(returned))
    Path(inputs_file).unlink()
    np.savez(outputs_file, **outputs)
    return output_counts


def time_call(folder: str) -> float:
    """Repeat a model's first call, and return the median of its time in milliseconds after a warm-up."""
    session, feed = _sessions[folder], _first_feeds[folder]
    for _ in range(_WARM_UP_CALLS):
        session.run(None, feed)
    seconds: list[float] = []
    while len(seconds) < (_MOST_TIMED_CALLS if sum(seconds) < _TIMING_SECONDS else _LEAST_TIMED_CALLS):
        started_at = time.perf_counter()
        session.run(None, feed)
        seconds.append(time.perf_counter() - started_at)
    return 1000 * statistics.median(seconds)


def _version_of(package: str) -> str | None:
    try:
        return metadata.version(package)
    except metadata.PackageNotFoundError:
        return None


@lru_cache
def _qnn_devices() -> list[Any]:
    """Register the QNN provider, and return the devices that it offers."""
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"
    import onnxruntime as ort
    import onnxruntime_qnn as qnn

    if sys.platform == "linux":
        # HTP looks here for its own half of QNN. A board may already name the folder of another QAIRT.
        folders = [str(Path(qnn.get_qnn_htp_path()).parent), os.environ.get("ADSP_LIBRARY_PATH")]
        os.environ["ADSP_LIBRARY_PATH"] = ";".join(filter(None, folders))
    ort.register_execution_provider_library(qnn.EP_NAME, qnn.get_library_path())
    return [device for device in ort.get_ep_devices() if device.ep_name == qnn.EP_NAME]


def _is_npu(device: Any) -> bool:
    import onnxruntime as ort

    return device.device.type == ort.OrtHardwareDeviceType.NPU


def _htp_functions() -> Any:
    """Load HTP's library, and return its table of functions."""
    import onnxruntime_qnn as qnn

    tables, count = POINTER(POINTER(_FunctionTable))(), c_uint32()
    ctypes.CDLL(qnn.get_qnn_htp_path()).QnnInterface_getProviders(byref(tables), byref(count))
    if not count.value or tables[0].contents.core_version[0] != _INTERFACE_VERSION:
        raise RuntimeError(f"HTP's library does not have version {_INTERFACE_VERSION} of QNN's interface")
    return tables[0].contents.functions


def _qairt_build() -> str:
    build = c_char_p()
    CFUNCTYPE(c_uint64, c_void_p)(_htp_functions()[_GET_BUILD_ID])(byref(build))
    return (build.value or b"").decode().removeprefix("v")


def _chip() -> tuple[int, int]:
    """Return QNN's number of this SoC and the version of its HTP, or zeros if QNN does not say."""
    address = _htp_functions()[_GET_PLATFORM_INFO]
    info = POINTER(_PlatformInfo)()
    if not address or CFUNCTYPE(c_uint64, c_void_p, c_void_p)(address)(None, byref(info)) or not info:
        return 0, 0
    if info.contents.version != 1 or not info.contents.hardware_count:
        return 0, 0
    hardware = info.contents.hardware[0]
    if hardware.version != 1 or not hardware.on_chip:
        return 0, 0
    return hardware.on_chip.contents.soc_number, hardware.on_chip.contents.architecture
