"""An ONNX model as a subject, with its own run on the CPU as its reference. Runs in the child."""

import re
import tempfile
from collections import Counter
from collections.abc import Callable, Collection, Sequence
from functools import cached_property
from pathlib import Path

import onnx_ir as ir
import onnx_ir.passes.common
import torch

from suite.flows import features, onnx_on_cpu
from suite.flows.base import ErrorModel, Tensors
from suite.flows.places import onnx_place
from suite.judge.overflow import Overflow
from suite.judge.rounding import Rounding, fused_weight
from suite.records.triggers import Use
from suite.sources.onnx_overflow import find_overflow
from suite.sources.onnx_rounding import QUANTIZED_OPS, round_every_value
from suite.sources.subject import Subject

_INTEGER_PRODUCT = re.compile("Integer|QLinear(MatMul|Conv)|QGemm|QAttention|DynamicQuantize(MatMul|LSTM)")
# One protobuf holds at most 2 GiB.
_INLINE_BYTES = 2**30


class OnnxSubject(Subject):
    def __init__(self, model: ir.Model, calls: Sequence[Tensors]) -> None:
        self.model = model
        self._halved: dict[type[ErrorModel], Callable[[Tensors], Tensors]] = {}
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
        if any(name.startswith(QUANTIZED_OPS) for name in self.ops):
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
        """Return the model as a backend with these errors computes it."""
        backend = type(errors)
        if backend not in self._halved:
            model = ir.load(self.onnx_model)
            round_every_value(model.graph, errors)
            self._halved[backend] = self._rewritten_on_cpu(model)
        return self._halved[backend]

    def overflow(self) -> Overflow | None:
        """Return where the model overflows in the float16 that it declares, if that changes an output."""
        assert self.onnx_model
        return find_overflow(self.onnx_model, self.calls, self._rewritten_on_cpu) if self.uses_half else None

    def _rewritten_on_cpu(self, model: ir.Model) -> Callable[[Tensors], Tensors]:
        return self._on_cpu(save(ir.passes.common.NameFixPass()(model).model))

    def _on_cpu(self, file: Path) -> Callable[[Tensors], Tensors]:
        """Only an optimized session multiplies integers exactly on every CPU."""
        multiplies_integers = any(_INTEGER_PRODUCT.search(node.op_type) for node in self.model.graph)
        return onnx_on_cpu(file, optimize=multiplies_integers)

    def run(self, calls: Sequence[Tensors]) -> list[Tensors]:
        return [self._exact(inputs) for inputs in calls]

    def run_rounded(self, half: bool, errors: ErrorModel, trial: int) -> list[Tensors]:
        run, rounded = self._in_half(errors) if half else self._exact, Rounding(half, errors, trial).round
        weight = [torch.tensor(fused_weight(trial), dtype=torch.float32)] if half else []
        calls = [list(map(rounded, run([*map(rounded, inputs), *weight]))) for inputs in self.calls]
        for index, value in enumerate(self.model.graph.outputs if half and trial else ()):
            # Such integers are a float in steps, and a backend's own requantizing is up to one step off.
            if (maker := value.producer()) and maker.op_type.startswith(("QuantizeLinear", "QLinear")):
                for outputs in calls:
                    limits = torch.iinfo(dtype := outputs[index].dtype)
                    outputs[index] = (
                        (outputs[index].int() + (-1) ** trial).clamp(limits.min, limits.max).to(dtype)
                    )
        return [*calls]


def save(model: ir.Model) -> Path:
    path = Path(tempfile.mkdtemp(), "model.onnx")
    size = sum(value.const_value.nbytes for value in model.graph.initializers.values())
    if size > _INLINE_BYTES:
        ir.save(model, path, external_data="model.onnx.data")
    else:
        ir.save(ir.external_data.load_to_model(model), path)
    return path
