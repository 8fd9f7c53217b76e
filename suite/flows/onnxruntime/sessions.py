"""ONNX Runtime sessions as functions from tensors to tensors."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import onnxruntime as ort
import torch

from suite.flows.base import Tensors


def cpu_session(model: Path | bytes, optimize: bool = False) -> ort.InferenceSession:
    """Unoptimized, it computes what the graph says, and not what a fusion makes of it."""
    options = ort.SessionOptions()
    options.intra_op_num_threads = 1
    # Without VNNI, its uint8 x int8 kernels saturate. With this, the optimizer gives them uint8 weights.
    options.add_session_config_entry("session.x64quantprecision", "1")
    if not optimize:
        options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_DISABLE_ALL
    return ort.InferenceSession(model, options, providers=["CPUExecutionProvider"], enable_fallback=False)


def feed(names: Sequence[str], inputs: Tensors) -> dict[str, Any]:
    return {name: tensor.contiguous().numpy() for name, tensor in zip(names, inputs, strict=True)}


def runner(session: ort.InferenceSession) -> Callable[[Tensors], Tensors]:
    names = [each.name for each in session.get_inputs()]
    return lambda inputs: list(map(_tensor, session.run(None, feed(names, inputs))))


def _tensor(output: Any) -> torch.Tensor:
    """Of NumPy's two 64-bit unsigned types, torch takes only the one that the name gives."""
    array = np.array(output)
    return torch.from_numpy(array.view(array.dtype.name))


def cpu_runner(model: Path | bytes, optimize: bool = False) -> Callable[[Tensors], Tensors]:
    return runner(cpu_session(model, optimize))
