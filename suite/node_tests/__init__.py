"""ONNX's own node tests, read from the installed package. Importing this builds them, which takes seconds."""

import re
import warnings
from collections.abc import Callable, Sequence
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
        PREFIX + re.sub(r"\W", "_", each.name.removeprefix("test_")): each for each in collect_testcases()
    }

_NUMERIC = {
    getattr(TensorProto, name)
    for name in "FLOAT FLOAT16 DOUBLE BOOL INT8 INT16 INT32 INT64 UINT8 UINT16 UINT32 UINT64".split()  # noqa: SIM905
}
# After a node's first input, these are what a real model computes. The others are shapes, axes and weights.
_COMPUTED = re.compile(
    r"[XYQV]|b|indices|I|updates?|grid|condition|rois|batch_indices|scores|target|labels|offset|.*mask|"
    r"initial_[hc]|past_.*|key|value|position_ids|write_indices"
)


class LeftOut(Exception):
    """A test that is no case, with the rule's reason."""


@dataclass(frozen=True)
class NodeTest:
    model: onnx.ModelProto
    inputs: Tensors
    expected: Tensors
    rtol: float
    atol: float

    @property
    def dtype(self) -> str:
        names = [str(each.dtype).removeprefix("torch.") for each in self.inputs]
        return "float32" if "float32" in names else names[0]

    def accepts(self, run: Callable[[Tensors], Tensors]) -> bool:
        """Whether `run` gives the expected outputs, within the test's own tolerance."""
        try:
            pairs = list(zip(run(self.inputs), self.expected, strict=True))
        except Exception:
            return False
        return all(
            got.shape == due.shape
            and np.allclose(got.numpy(), due.numpy(), self.rtol, self.atol, equal_nan=True)
            for got, due in pairs
        )


def survey() -> tuple[dict[str, NodeTest], dict[str, str]]:
    """The cases by name, and why each other test is left out."""
    found, reasons = {}, {}
    for name in _TESTS:
        try:
            found[name] = node_test(name)
        except LeftOut as reason:
            reasons[name] = str(reason)
    return found, reasons


def node_test(name: str) -> NodeTest:
    if not (test := _TESTS.get(name)):
        raise LeftOut("the installed onnx has no such test")
    if "_expanded" in name:
        raise LeftOut("it repeats another test, with the op's function body inlined")
    model = onnx.ModelProto.FromString(test.model.SerializeToString())
    graph = model.graph
    if any(each.type.tensor_type.elem_type not in _NUMERIC for each in (*graph.input, *graph.output)):
        raise LeftOut("it has a sequence, an optional, a string, or a number type that NumPy lacks")
    if not graph.input:
        raise LeftOut("it has no input")
    inputs, expected = (list(map(_array, each)) for each in test.data_sets[0])
    expected = [_without_residue(each) if test.atol else each for each in expected]
    given = dict(zip((each.name for each in graph.input), inputs, strict=True))
    if any(_is_random(node, given) for node in graph.node):
        raise LeftOut("its output is random")
    for constant in _constants(model):
        graph.initializer.append(numpy_helper.from_array(given.pop(constant), constant))
        graph.input.remove(next(each for each in graph.input if each.name == constant))
    for number, node in enumerate(graph.node):
        node.name = node.name or f"{node.op_type}_{number}"

    too_new = _opset(model) > newest_opset()
    model = _converted(model) if too_new else model
    model.ir_version = max(helper.find_min_ir_version_for(model.opset_import, ignore_unknown=True), 4)
    found = NodeTest(model, _tensors(given.values()), _tensors(expected), test.rtol, test.atol)
    try:
        run = onnx_on_cpu(model.SerializeToString())
    except Exception as error:
        if too_new or re.search(
            "NOT_IMPLEMENTED|not a registered function|deprecated|not supported", str(error)
        ):
            raise LeftOut("the runtime says that it does not implement this op, type or attribute") from None
        return found
    if too_new and not found.accepts(run):
        raise LeftOut("its opset is too new, and it gives another answer once converted")
    return found


@cache
def newest_opset() -> int:
    """That the runtime loads."""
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
    return next((each.version for each in model.opset_import if not each.domain), 0)


def _converted(model: onnx.ModelProto) -> onnx.ModelProto:
    try:
        converted = version_converter.convert_version(model, newest_opset())
        onnx.checker.check_model(converted, full_check=True)
    except Exception:
        raise LeftOut("its opset is too new, and ONNX cannot convert it") from None
    return converted


def _constants(model: onnx.ModelProto) -> list[str]:
    """The inputs that a real model holds as initializers. QNN takes few of them as anything else."""
    if len(model.graph.node) > 1 or (node := model.graph.node[0]).domain:
        return []
    formal = onnx.defs.get_schema(node.op_type, _opset(model)).inputs
    names = [each.name for each in formal]
    is_variadic = any(each.option == each.option.Variadic for each in formal)
    if is_variadic or names == ["A", "B"]:
        return []
    # With a query and values, K is the keys. Elsewhere it is a count.
    computed = {"K"} if "V" in names else set()
    return [
        name
        for name, role in zip(node.input[1:], names[1:], strict=False)
        if name and name != node.input[0] and not (_COMPUTED.fullmatch(role) or role in computed)
    ]


def _is_random(node: onnx.NodeProto, given: dict[str, np.ndarray]) -> bool:
    if node.op_type == "Dropout":
        ratio, training = (given.get(name) for name in [*node.input, "", ""][1:3])
        return bool(training) and (ratio is None or bool(ratio))
    return node.op_type.startswith(("Random", "Bernoulli", "Multinomial"))


def _without_residue(expected: np.ndarray) -> np.ndarray:
    """NumPy leaves 1e-15 where a sum cancels. The judge would hold such values to their own scale."""
    if expected.dtype.kind != "f":
        return expected
    sizes = np.abs(expected)
    usual = np.median(sizes[np.isfinite(sizes) & (sizes > 1e-5)].tolist() or [0.0])
    return np.where(sizes < 2.0**-20 * usual, 0, expected).astype(expected.dtype)


def _array(value: Any) -> np.ndarray:
    return numpy_helper.to_array(value) if isinstance(value, TensorProto) else np.asarray(value)


def _tensors(arrays: Any) -> Sequence[torch.Tensor]:
    return [torch.from_numpy(np.array(each, order="C")) for each in arrays]
