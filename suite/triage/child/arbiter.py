"""Where an exported ONNX model goes wrong on the CPU provider: is it the model, or the provider?"""

from collections.abc import Sequence
from typing import Any

import numpy as np
import onnx
import torch
from onnx.reference import ReferenceEvaluator

from suite.flows.onnxruntime import sessions
from suite.isolation.child import Send
from suite.pair.loading import load_subject
from suite.pair.spec import CaseRef
from suite.runs import Settings


def run(request: tuple[CaseRef, Settings], send: Send) -> None:
    """Sends what ONNX's own checker and reference evaluator make of the model."""
    subject = load_subject(*request)
    expected = subject.reference(keeps_state=False)[0]
    subject.export()
    model = torch.onnx.export(subject.program, verbose=False).model_proto
    try:
        onnx.checker.check_model(model, full_check=True)
    except Exception:
        send(verdict="invalid")
        return
    feed = sessions.feed([each.name for each in model.graph.input], subject.calls[0])
    try:
        outputs = ReferenceEvaluator(model).run(None, feed)
    except Exception:
        send(verdict="raises")
        return
    if _close(outputs, expected):
        send(verdict="right")
        return
    send(verdict="wrong")
    if _close(outputs, sessions.run_on_cpu(model.SerializeToString(), subject.calls[:1])[0]):
        send(verdict="wrong alike")


def _close(arrays: Sequence[Any], tensors: Sequence[torch.Tensor]) -> bool:
    def same(array: Any, other: Any) -> bool:
        tolerance = 1e-2 if other.dtype == np.float16 else 1e-4
        scale = float(np.abs(other[np.isfinite(other)].astype(float)).max(initial=0))
        alike = (array.shape, array.dtype) == (other.shape, other.dtype)
        return alike and np.allclose(array, other, rtol=0, atol=tolerance * scale, equal_nan=True)

    pairs = zip(arrays, tensors, strict=False)
    return len(arrays) == len(tensors) and all(same(np.asarray(a), t.numpy()) for a, t in pairs)
