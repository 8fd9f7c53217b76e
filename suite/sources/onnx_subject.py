"""An ONNX model as a subject, with its own run on the CPU as its reference. Runs in the child."""

import re
import tempfile
from collections import Counter
from collections.abc import Callable, Collection, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import onnx_ir as ir
import onnx_ir.passes.common
import torch

from suite.flows import features, onnx_on_cpu
from suite.flows.base import ErrorModel, Tensors
from suite.flows.places import onnx_place
from suite.judge.rounding import OFFSET_ERROR, Rounding
from suite.records.triggers import Use
from suite.sources.subject import Subject

_QUANTIZED = ("QuantizeLinear", "DequantizeLinear", "QLinear", "DynamicQuantize", "MatMulNBits")
_INTEGER_PRODUCT = re.compile("Integer|QLinear(MatMul|Conv)|QGemm|QAttention|DynamicQuantize(MatMul|LSTM)")
_RECURRENT = ("LSTM", "GRU", "RNN")
_PRODUCTS = ("Conv", "ConvTranspose", "MatMul", "Gemm", *_RECURRENT)
# One protobuf holds at most 2 GiB.
_INLINE_BYTES = 2**30


class OnnxSubject(Subject):
    def __init__(self, model: ir.Model, calls: Sequence[Tensors]) -> None:
        self.model = model
        self._halved: Callable[[Tensors], Tensors] | None = None
        self.calls = self.calibration = calls
        self.input_names = [value.name for value in model.graph.inputs]
        self.output_names = [value.name for value in model.graph.outputs]

    def reference(self, keeps_state: bool) -> list[Tensors]:
        self.onnx_model = save(self.model)
        return self.run(self.calls)

    def export(self) -> None:
        nodes = list(ir.traversal.RecursiveGraphIterator(self.model.graph))
        self.places = {node.name: onnx_place(node.name or "", node.metadata_props) for node in nodes}
        self.nodes = {node.name: (node.op_type, self.places[node.name][0]) for node in nodes}
        self.ops = Counter(node.op_type for node in nodes)
        values = [value for node in nodes for value in (*node.inputs, *node.outputs) if value]
        self.uses_half = any(value.dtype == ir.DataType.FLOAT16 for value in values)
        if any(name.startswith(_QUANTIZED) for name in self.ops):
            types = {node.outputs[0].dtype for node in nodes if node.op_type == "QuantizeLinear"}
            self.quantized_bits = 16 if types and types <= {ir.DataType.UINT16, ir.DataType.INT16} else 8

    def uses(self, ops: Collection[str]) -> list[Use]:
        return [
            (node.op_type, features.of_onnx_node(node)) for node in self.model.graph if node.op_type in ops
        ]

    @cached_property
    def _exact(self) -> Callable[[Tensors], Tensors]:
        assert self.onnx_model
        return self._on_cpu(self.onnx_model)

    def _in_half(self, errors: ErrorModel) -> Callable[[Tensors], Tensors]:
        """Each float tensor is cast to fp16 and back before it is used."""
        model = ir.load(self.onnx_model)
        graph = model.graph
        # So that the outputs are used, and rounded, too.
        for index, output in enumerate(graph.outputs):
            graph.append(last := ir.node("Identity", [output]))
            last.outputs[0].type = output.type
            graph.outputs[index] = last.outputs[0]
        tabled = any(node.op_type in _PRODUCTS for node in graph)
        rescaling = {node for node in graph if _rescales(node)}
        for node in list(graph):
            for index, value in enumerate(node.inputs):
                is_scale = node.op_type.startswith((*_QUANTIZED, "Resize")) and index > 0
                if value and value.dtype == ir.DataType.FLOAT and not (is_scale or node in rescaling):
                    rounding = _rounding(value, errors, tabled)
                    graph.insert_before(node, rounding)
                    node.replace_input_with(index, rounding[-1].outputs[0])
        return self._on_cpu(save(ir.passes.common.NameFixPass()(model).model))

    def _on_cpu(self, file: Path) -> Callable[[Tensors], Tensors]:
        """Only an optimized session multiplies integers exactly on every CPU."""
        multiplies_integers = any(_INTEGER_PRODUCT.search(node.op_type) for node in self.model.graph)
        return onnx_on_cpu(file, optimize=multiplies_integers)

    def run(self, calls: Sequence[Tensors]) -> list[Tensors]:
        return [self._exact(inputs) for inputs in calls]

    def run_rounded(self, half: bool, errors: ErrorModel, trial: int) -> list[Tensors]:
        if half and not self._halved:
            self._halved = self._in_half(errors)
        run, rounded = (half and self._halved) or self._exact, Rounding(half, errors, trial).round
        calls = [list(map(rounded, run(list(map(rounded, inputs))))) for inputs in self.calls]
        for index, value in enumerate(self.model.graph.outputs if half and trial else ()):
            # Such integers are a float in steps, and a backend's own requantizing is up to one step off.
            if (maker := value.producer()) and maker.op_type.startswith(("QuantizeLinear", "QLinear")):
                for outputs in calls:
                    limits = torch.iinfo(dtype := outputs[index].dtype)
                    outputs[index] = (
                        (outputs[index].int() + (-1) ** trial).clamp(limits.min, limits.max).to(dtype)
                    )
        return [*calls]


def _rescales(node: ir.Node) -> bool:
    """Whether it multiplies by a dynamic scale, which a backend folds into the product before it."""

    def makers(of: ir.Node) -> list[ir.Node]:
        return list(of.predecessors()) if of.op_type == "Mul" else []

    near = [*makers(node), *(each for maker in makers(node) for each in makers(maker))]
    return any(each.op_type == "DynamicQuantizeLinear" for each in near)


def _rounding(value: ir.Value, errors: ErrorModel, tabled: bool) -> list[ir.Node]:
    """Nodes whose last output is `value`, with the errors that judge.rounding describes."""
    nodes: list[ir.Node] = []

    def add(op: str, *inputs: ir.Value | float, **attributes: Any) -> ir.Value:
        values = [
            add("Constant", value=ir.tensor(np.float32(each))) if isinstance(each, float) else each
            for each in inputs
        ]
        nodes.append(ir.node(op, values, attributes))
        return nodes[-1].outputs[0]

    producer = value.producer()
    op = "" if not producer else "tanh" if producer.op_type in _RECURRENT else producer.op_type.lower()
    centre, most = errors.tables.get(op, (0.0, 0.0))
    if tabled and most:
        error = add("Mul", add("Sub", value, centre), errors.table_share)
        value = add("Sub", value, add("Max", add("Min", error, most), -most))
    if op in errors.offset_inside:
        scale = add("Min", add("Sqrt", add("ReduceMean", add("Mul", value, value), keepdims=0)), 1.0)
        value = add("Add", value, add("Mul", add("Sign", value), add("Mul", scale, OFFSET_ERROR)))
    half = add("Cast", add("Add", value, centre) if centre else value, to=int(ir.DataType.FLOAT16))
    single = add("Cast", half, to=int(ir.DataType.FLOAT))
    if centre:
        add("Sub", single, centre)
    return nodes


def save(model: ir.Model) -> Path:
    path = Path(tempfile.mkdtemp(), "model.onnx")
    size = sum(value.const_value.nbytes for value in model.graph.initializers.values())
    if size > _INLINE_BYTES:
        ir.save(model, path, external_data="model.onnx.data")
    else:
        ir.save(ir.external_data.load_to_model(model), path)
    return path
