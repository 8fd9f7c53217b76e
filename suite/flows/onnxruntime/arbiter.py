"""Where an exported ONNX model goes wrong on the CPU provider: is it the model, and which translation made it
so?"""

import inspect
from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import Any

import numpy as np
import onnx
import torch
from onnx.reference import ReferenceEvaluator

from suite.core import torch_internals
from suite.flows import graphs
from suite.flows.base import Tensors
from suite.flows.onnxruntime import sessions
from suite.records.inspection import Root

_OPTIMIZER = Root("onnxscript's optimizer, in `onnxscript/optimizer`", "onnxscript")


def verdicts(
    program: torch.export.ExportedProgram, inputs: Tensors, expected: Tensors
) -> Iterator[dict[str, Any]]:
    """What ONNX's own checker and reference evaluator make of the model, and its root. Later ones count."""
    translations = torch_internals.watch_onnx_translations()
    exported = torch.onnx.export(program, verbose=False, optimize=False)
    raw = exported.model_proto
    exported.optimize()
    model = exported.model_proto
    yield {"verdict": (verdict := _verdict(model, inputs, expected))}
    if verdict == "right":
        return
    if _is_right(raw, inputs, expected):
        yield {"root": _OPTIMIZER}
    elif function := translations.get(
        _first_wrong(raw, exported.exported_program, inputs, list(translations))
    ):
        function = inspect.unwrap(getattr(function, "func", None) or getattr(function, "function", function))
        file = graphs.package_path(inspect.getfile(function))
        owner = "onnxscript" if file.startswith("onnxscript") else "pytorch"
        yield {"root": Root(f"the translation `{function.__name__}` in `{file}`", owner, whole=True)}


def _verdict(model: onnx.ModelProto, inputs: Tensors, expected: Tensors) -> str:
    try:
        onnx.checker.check_model(model, full_check=True)
    except Exception:
        return "invalid"
    evaluator = None
    try:
        evaluator = ReferenceEvaluator(model)
        outputs = evaluator.run(None, sessions.feed([each.name for each in model.graph.input], inputs))
    except Exception as error:
        lacks = not evaluator or any(
            isinstance(each, NotImplementedError) for each in (error, error.__cause__)
        )
        return "lacks an op" if lacks else "raises"
    if _close(outputs, expected):
        return "right"
    return "wrong alike" if _is_right(model, inputs, list(map(torch.as_tensor, outputs))) else "wrong"


def _is_right(model: onnx.ModelProto, inputs: Tensors, expected: Tensors) -> bool:
    with suppress(Exception):
        return _close(sessions.cpu_runner(model.SerializeToString())(inputs), expected)
    return False


def _first_wrong(model: onnx.ModelProto, program: Any, inputs: Tensors, names: Sequence[str]) -> str:
    """The decomposed graph's first node whose value the model does not give.

    Values have their nodes' names.
    """
    run = torch.fx.Interpreter(program.module(check_guards=False), garbage_collect_values=False)
    with suppress(Exception):
        run.run(*(each.clone() for each in inputs))
    values = {node.name: value for node, value in run.env.items() if isinstance(value, torch.Tensor)}
    for name in names[:-1]:
        last = max((n for n, node in enumerate(model.graph.node) if name in node.output), default=None)
        if last is not None and name in values:
            part = onnx.ModelProto.FromString(model.SerializeToString())
            del part.graph.node[last + 1 :], part.graph.output[:], part.graph.value_info[:]
            part.graph.output.add(name=name)
            if not _is_right(part, inputs, [values[name].detach()]):
                return name
    return names[-1] if names else ""


def _close(arrays: Sequence[Any], tensors: Sequence[torch.Tensor]) -> bool:
    def same(array: Any, other: Any) -> bool:
        tolerance = 1e-2 if other.dtype == np.float16 else 1e-4
        scale = float(np.abs(other[np.isfinite(other)].astype(float)).max(initial=0))
        alike = (array.shape, array.dtype) == (other.shape, other.dtype)
        return alike and np.allclose(array, other, rtol=0, atol=tolerance * scale, equal_nan=True)

    pairs = zip(arrays, tensors, strict=False)
    return len(arrays) == len(tensors) and all(same(np.asarray(a), t.numpy()) for a, t in pairs)
