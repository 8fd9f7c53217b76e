"""Opens ONNX Runtime sessions, and calls them with torch tensors. Runs in the child."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import onnxruntime as ort
import torch

from suite.flows.base import Tensors
from suite.flows.htp import qairt
from suite.flows.lowering import Lowering
from suite.flows.onnxruntime.source import PROVIDER


def cpu_session(model: Path | bytes, *, optimize: bool = False) -> ort.InferenceSession:
    """Open a model on the CPU. Unless it is optimized, it computes what its graph says, with no fusion."""
    options = ort.SessionOptions()
    options.intra_op_num_threads = 1
    # Without VNNI, the uint8 x int8 kernels saturate. This makes the optimizer use uint8 weights.
    options.add_session_config_entry("session.x64quantprecision", "1")
    if not optimize:
        options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_DISABLE_ALL
    return ort.InferenceSession(model, options, providers=["CPUExecutionProvider"], enable_fallback=False)


def htp_session(lowering: Lowering, snippet: str) -> ort.InferenceSession:
    """Set up the QNN provider, run the snippet of this name, and return the session that it opens."""
    qairt.load()
    if all(device.ep_name != PROVIDER for device in ort.get_ep_devices()):
        lowering.run("register", announce=False)
    if not lowering.run("provider", announce=False)["devices"]:
        raise RuntimeError("the QNN execution provider offers no device")
    # The lowering must not keep the session, so that its memory is freed when the caller is done with it.
    return lowering.run(snippet, announce=False).pop("session")


def feed(names: Sequence[str], inputs: Tensors) -> dict[str, Any]:
    """Return one call's inputs as a session takes them: arrays by name."""
    return {name: tensor.contiguous().numpy() for name, tensor in zip(names, inputs, strict=True)}


def call(session: ort.InferenceSession, inputs: Tensors) -> list[torch.Tensor]:
    """Make one call of a session, and return its outputs."""
    names = [value.name for value in session.get_inputs()]
    return [to_tensor(output) for output in session.run(None, feed(names, inputs))]


def cpu_function(model: Path | bytes, *, optimize: bool = False) -> Callable[[Tensors], Tensors]:
    """Return a function that makes one call of a model on the CPU."""
    session = cpu_session(model, optimize=optimize)
    return lambda inputs: call(session, inputs)


def to_tensor(output: Any) -> torch.Tensor:
    """Return a copy of one of a session's outputs as a tensor."""
    array = np.array(output)
    # NumPy has two 64-bit unsigned types, and torch takes only the one that the dtype's name gives.
    return torch.from_numpy(array.view(array.dtype.name))
