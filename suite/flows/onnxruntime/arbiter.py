"""Where an exported ONNX model goes wrong on the CPU provider: is it the model, or the provider?"""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import onnx
import torch
from onnx.reference import ReferenceEvaluator

from suite.flows.base import Tensors
from suite.flows.onnxruntime import sessions


def verdicts(program: torch.export.ExportedProgram, inputs: Tensors, expected: Tensors) -> Iterator[str]:
    """What ONNX's own checker and reference evaluator make of the model. The last one counts."""
    model = torch.onnx.export(program, verbose=False).model_proto
    try:
        onnx.checker.check_model(model, full_check=True)
    except Exception:
        yield "invalid"
        return
    try:
        outputs = ReferenceEvaluator(model).run(
            None, sessions.feed([e.name for e in model.graph.input], inputs)
        )
    except Exception:
        yield "raises"
        return
    yield "right" if (right := _close(outputs, expected)) else "wrong"
    if not right and _close(outputs, sessions.cpu_runner(model.SerializeToString())(inputs)):
        yield "wrong alike"


def _close(arrays: Sequence[Any], tensors: Sequence[torch.Tensor]) -> bool:
    def same(array: Any, other: Any) -> bool:
        tolerance = 1e-2 if other.dtype == np.float16 else 1e-4
        scale = float(np.abs(other[np.isfinite(other)].astype(float)).max(initial=0))
        alike = (array.shape, array.dtype) == (other.shape, other.dtype)
        return alike and np.allclose(array, other, rtol=0, atol=tolerance * scale, equal_nan=True)

    pairs = zip(arrays, tensors, strict=False)
    return len(arrays) == len(tensors) and all(same(np.asarray(a), t.numpy()) for a, t in pairs)
