"""ONNX's own node tests, read from the installed package. Importing this builds them, which takes seconds."""

import re
import warnings
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import cache
from typing import Any

import numpy as np
import onnx
import torch
from onnx import TensorProto, helper, numpy_helper, version_converter
from onnx.backend.test.case.node import collect_testcases

from suite.flows import onnx_on_cpu
from suite.flows.base import Tensors

PREFIX = "onnx_"
with warnings.catch_warnings(action="ignore"):
    _TESTS = {
        PREFIX + re.sub(r"\W", "_", test.name.removeprefix("test_")): test for test in collect_testcases()
    }

_NUMERIC = {
    TensorProto.FLOAT, TensorProto.FLOAT16, TensorProto.DOUBLE, TensorProto.BOOL,
    TensorProto.INT8, TensorProto.INT16, TensorProto.INT32, TensorProto.INT64,
    TensorProto.UINT8, TensorProto.UINT16, TensorProto.UINT32, TensorProto.UINT64,
}  # fmt: skip
# The CPU provider's words for an op, a type or an attribute that it lacks.
_NOT_IMPLEMENTED = re.compile("NOT_IMPLEMENTED|not a registered function|deprecated|not supported")
# After a node's first input, these are what a real model computes. The others are shapes, axes and weights.
_COMPUTED = re.compile(
    r"[XYQV]|b|indices|I|updates?|grid|condition|rois|batch_indices|scores|target|labels|offset|.*mask|"
    r"initial_[hc]|past_.*|key|value|position_ids|write_indices"
)


class LeftOut(Exception):
    """A test cannot be a case. The message gives the reason."""


@dataclass(frozen=True)
class NodeTest:
    """A model, usually of one node, with its inputs and the outputs that ONNX says it must give."""

    model: onnx.ModelProto
    inputs: Tensors
    expected: Tensors
    rtol: float
    atol: float

    @property
    def dtype(self) -> str:
        """The dtype in the case's id, which is float32 if any input has it, and else the first input's."""
        names = [str(tensor.dtype).removeprefix("torch.") for tensor in self.inputs]
        return "float32" if "float32" in names else names[0]

    def accepts(self, run: Callable[[Tensors], Tensors]) -> bool:
        """Say whether `run` gives the expected outputs, within the test's own tolerance."""
        try:
            pairs = list(zip(run(self.inputs), self.expected, strict=True))
        except Exception:
            return False
        return all(
            actual.shape == expected.shape
            and np.allclose(actual.numpy(), expected.numpy(), self.rtol, self.atol, equal_nan=True)
            for actual, expected in pairs
        )


def survey() -> tuple[dict[str, NodeTest], dict[str, str]]:
    """Return the tests that are cases, and the reason why each other test is left out, both by name."""
    cases = {}
    reasons = {}
    for name in _TESTS:
        try:
            cases[name] = node_test(name)
        except LeftOut as reason:
            reasons[name] = str(reason)
    return cases, reasons


def node_test(name: str) -> NodeTest:
    """Prepare one of ONNX's tests to run as a case, or raise `LeftOut` with the reason why it cannot."""
    original = _TESTS.get(name)
    if not original:
        raise LeftOut("the installed onnx has no such test")
    if "_expanded" in name:
        raise LeftOut("it repeats another test, with the op's function body inlined")
    model = onnx.ModelProto.FromString(original.model.SerializeToString())
    _require_numeric_edges(model.graph)
    input_values, output_values = original.data_sets[0]
    inputs = {edge.name: _array(value) for edge, value in zip(model.graph.input, input_values, strict=True)}
    expected = [_array(value) for value in output_values]
    if original.atol:
        expected = [_without_residue(output) for output in expected]
    if any(_is_random(node, inputs) for node in model.graph.node):
        raise LeftOut("its output is random")

    for constant in _constants(model):
        _make_initializer(model.graph, constant, inputs.pop(constant))
    for number, node in enumerate(model.graph.node):
        node.name = node.name or f"{node.op_type}_{number}"
    is_too_new = _opset(model) > newest_opset()
    if is_too_new:
        model = _converted(model)
    # Before IR version 4, every initializer had to be an input too.
    model.ir_version = max(helper.find_min_ir_version_for(model.opset_import, ignore_unknown=True), 4)

    test = NodeTest(model, _tensors(inputs.values()), _tensors(expected), original.rtol, original.atol)
    _require_runtime_support(test, is_converted=is_too_new)
    return test


def _require_numeric_edges(graph: onnx.GraphProto) -> None:
    """Leave out a test unless it has an input, and all its inputs and outputs are plain tensors."""
    if any(edge.type.tensor_type.elem_type not in _NUMERIC for edge in (*graph.input, *graph.output)):
        raise LeftOut("it has a sequence, an optional, a string, or a number type that NumPy lacks")
    if not graph.input:
        raise LeftOut("it has no input")


def _make_initializer(graph: onnx.GraphProto, name: str, value: np.ndarray) -> None:
    """Turn an input of the graph into an initializer."""
    graph.initializer.append(numpy_helper.from_array(value, name))
    graph.input.remove(next(edge for edge in graph.input if edge.name == name))


def _require_runtime_support(test: NodeTest, *, is_converted: bool) -> None:
    """Leave out a test that the CPU provider does not implement, or that the change of opset has spoiled.

    Any other failure may be a fault of the runtime, so the test stays a case and shows it.
    """
    try:
        run = onnx_on_cpu(test.model.SerializeToString())
    except Exception as error:
        if is_converted or _NOT_IMPLEMENTED.search(str(error)):
            raise LeftOut("the runtime says that it does not implement this op, type or attribute") from None
        return
    if is_converted and not test.accepts(run):
        raise LeftOut("its opset is too new, and it gives another answer once converted")


@cache
def newest_opset() -> int:
    """Return the newest opset that the installed runtime loads."""
    for version in range(onnx.defs.onnx_opset_version(), 7, -1):
        ir_version = helper.find_min_ir_version_for([helper.make_opsetid("", version)])
        header = f'<ir_version: {ir_version}, opset_import: ["" : {version}]>'
        model = onnx.parser.parse_model(header + "net (float[1] x) => (float[1] y) { y = Neg(x) }")
        try:
            onnx_on_cpu(model.SerializeToString())
        except Exception:
            continue
        return version
    raise RuntimeError("the CPU provider loads no model at all. Run `lowercheck doctor`")


def _opset(model: onnx.ModelProto) -> int:
    """Return the model's version of the standard ops, or 0 if it uses none."""
    return next((opset.version for opset in model.opset_import if not opset.domain), 0)


def _converted(model: onnx.ModelProto) -> onnx.ModelProto:
    """Convert a model down to the newest opset that the runtime loads."""
    try:
        converted = version_converter.convert_version(model, newest_opset())
        onnx.checker.check_model(converted, full_check=True)
    except Exception:
        raise LeftOut("its opset is too new, and ONNX cannot convert it") from None
    return converted


def _constants(model: onnx.ModelProto) -> list[str]:
    """Name the inputs that a real model holds as initializers. QNN takes few of them as anything else."""
    if len(model.graph.node) > 1 or (node := model.graph.node[0]).domain:
        return []
    parameters = onnx.defs.get_schema(node.op_type, _opset(model)).inputs
    # A role is the name that the op's specification gives an input.
    roles = [parameter.name for parameter in parameters]
    is_variadic = any(parameter.option == parameter.option.Variadic for parameter in parameters)
    if is_variadic or roles == ["A", "B"]:
        return []
    # With a query and values, K is the keys. Elsewhere it is a count.
    computed = {"K"} if "V" in roles else set()
    return [
        name
        for name, role in zip(node.input[1:], roles[1:], strict=False)
        if name and name != node.input[0] and not (_COMPUTED.fullmatch(role) or role in computed)
    ]


def _is_random(node: onnx.NodeProto, inputs: dict[str, np.ndarray]) -> bool:
    """Say whether a node draws random numbers. A dropout does only in training, and with a ratio over 0."""
    if node.op_type == "Dropout":
        # Both of these inputs are optional, and the default ratio is 0.5.
        ratio = inputs.get(node.input[1]) if len(node.input) > 1 else None
        training = inputs.get(node.input[2]) if len(node.input) > 2 else None
        return bool(training) and (ratio is None or bool(ratio))
    return node.op_type.startswith(("Random", "Bernoulli", "Multinomial"))


def _without_residue(expected: np.ndarray) -> np.ndarray:
    """Zero the 1e-15 that NumPy leaves where a sum cancels, which the judge would hold to its own scale."""
    if expected.dtype.kind != "f":
        return expected
    sizes = np.abs(expected)
    usual = np.median(sizes[np.isfinite(sizes) & (sizes > 1e-5)].tolist() or [0.0])
    return np.where(sizes < 2.0**-20 * usual, 0, expected).astype(expected.dtype)


def _array(value: Any) -> np.ndarray:
    return numpy_helper.to_array(value) if isinstance(value, TensorProto) else np.asarray(value)


def _tensors(arrays: Iterable[np.ndarray]) -> Sequence[torch.Tensor]:
    return [torch.from_numpy(np.array(array, order="C")) for array in arrays]
