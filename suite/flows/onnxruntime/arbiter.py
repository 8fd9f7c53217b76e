"""Finds out why an exported ONNX model fails on the CPU provider. Runs in the child.

ONNX's own checker and reference evaluator tell a wrong model from a wrong runtime. If the model is wrong, the
fault is in the exporter's optimizer or in the translation of one op.
"""

import inspect
from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import Any

import onnx
import torch
from onnx.reference import ReferenceEvaluator

from suite.core import torch_internals
from suite.flows import graphs, versions
from suite.flows.base import Tensors
from suite.flows.onnxruntime import internals, sessions
from suite.judge.on_cpu import all_close
from suite.records.inspection import Root

# The release whose private names `watch_onnx_translations` replaces. On others, no translation is blamed.
TRANSLATION_WATCH_WRITTEN_FOR = {"torch": "2.15"}
_OPTIMIZER = Root("onnxscript's optimizer, in `onnxscript/optimizer`", "onnxscript")


def verdicts(
    program: torch.export.ExportedProgram, inputs: Tensors, expected: Tensors
) -> Iterator[dict[str, Any]]:
    """Yield the `verdict` on a program's ONNX model, and then the `root` of its fault if that is found.

    The verdict comes first, since the search for the root may crash.
    """
    translations = {}
    if versions.are_installed(TRANSLATION_WATCH_WRITTEN_FOR):
        translations = torch_internals.watch_onnx_translations()
    exported = torch.onnx.export(program, verbose=False, optimize=False)
    unoptimized = exported.model_proto
    exported.optimize()
    verdict = _verdict(exported.model_proto, inputs, expected)
    yield {"verdict": verdict}
    if verdict == "right":
        return
    if _is_right_on_cpu(unoptimized, inputs, expected):
        yield {"root": _OPTIMIZER}
    elif translations:
        node = _first_wrong_node(unoptimized, exported.exported_program, inputs, list(translations))
        if translation := translations[node]:
            yield {"root": _root_of(translation)}


def _root_of(translation: Any) -> Root:
    """Name a translation by its Python function, which the exporter may have wrapped."""
    function = getattr(translation, "func", None) or getattr(translation, "function", translation)
    function = inspect.unwrap(function)
    file = graphs.package_path(inspect.getfile(function))
    owner = "onnxscript" if file.startswith("onnxscript") else "pytorch"
    return Root(f"the translation `{function.__name__}` in `{file}`", owner, whole=True)


def _verdict(model: onnx.ModelProto, inputs: Tensors, expected: Tensors) -> str:
    """Say what ONNX's checker and reference evaluator make of a model.

    "wrong alike" means that the evaluator and the CPU provider give the same wrong answer.
    """
    try:
        onnx.checker.check_model(model, full_check=True)
    except Exception:
        return "invalid"
    try:
        evaluator = ReferenceEvaluator(model)
    except Exception:
        return "lacks an op"
    try:
        outputs = evaluator.run(None, sessions.feed([value.name for value in model.graph.input], inputs))
    except Exception as error:
        lacks_op = isinstance(error, NotImplementedError) or isinstance(error.__cause__, NotImplementedError)
        return "lacks an op" if lacks_op else "raises"
    if all_close(outputs, expected):
        return "invalid arguments" if _has_invalid_arguments(model, inputs) else "right"
    evaluated = [torch.as_tensor(output) for output in outputs]
    return "wrong alike" if _is_right_on_cpu(model, inputs, evaluated) else "wrong"


def _has_invalid_arguments(model: onnx.ModelProto, inputs: Tensors) -> bool:
    """Tell whether one of the CPU provider's kernels says that its inputs break the op's specification."""
    try:
        sessions.cpu_function(model.SerializeToString())(inputs)
    except Exception as error:
        return isinstance(error, internals.InvalidArgument) and "while running" in str(error)
    return False


def _is_right_on_cpu(model: onnx.ModelProto, inputs: Tensors, expected: Tensors) -> bool:
    """Tell whether the CPU provider runs a model and gives the expected outputs."""
    try:
        return all_close(sessions.cpu_function(model.SerializeToString())(inputs), expected)
    except Exception:
        return False


def _first_wrong_node(model: onnx.ModelProto, program: Any, inputs: Tensors, names: Sequence[str]) -> str:
    """Return the first of these nodes of `program` whose value the ONNX model gets wrong, or else the last.

    The exporter names each ONNX value after the node that it translates.
    """
    interpreter = torch.fx.Interpreter(program.module(check_guards=False), garbage_collect_values=False)
    with suppress(Exception):
        interpreter.run(*(tensor.clone() for tensor in inputs))
    values = {node.name: value for node, value in interpreter.env.items() if isinstance(value, torch.Tensor)}
    for name in names[:-1]:
        start = _model_up_to(model, name) if name in values else None
        if start is not None and not _is_right_on_cpu(start, inputs, [values[name].detach()]):
            return name
    return names[-1]


def _model_up_to(model: onnx.ModelProto, value: str) -> onnx.ModelProto | None:
    """Return a copy of a model that ends at this value and returns it, or None if no node makes the value."""
    producers = [position for position, node in enumerate(model.graph.node) if value in node.output]
    if not producers:
        return None
    start = onnx.ModelProto.FromString(model.SerializeToString())
    del start.graph.node[producers[-1] + 1 :]
    del start.graph.output[:]
    del start.graph.value_info[:]
    start.graph.output.add(name=value)
    return start
