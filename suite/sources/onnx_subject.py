"""An ONNX model under test, with its own run on the CPU as its reference. Runs in the child."""

import re
from collections import Counter
from collections.abc import Callable, Collection, Sequence
from functools import cached_property
from pathlib import Path

import onnx_ir as ir
import onnx_ir.passes.common
import torch

from suite.flows import features, onnx_on_cpu
from suite.flows.base import Tensors
from suite.flows.places import onnx_place
from suite.judge.overflow import Overflow
from suite.judge.rounding import Rounding, fused_weight
from suite.records.error_model import ErrorModel
from suite.records.triggers import Use
from suite.sources.onnx_files import read_saved, save
from suite.sources.onnx_nodes import HALF, all_nodes, is_quantized
from suite.sources.onnx_overflow import find_overflow
from suite.sources.onnx_rounding import round_every_value
from suite.sources.subject import Subject

# A loaded model, which takes one call's inputs and returns its outputs.
_Session = Callable[[Tensors], Tensors]

_INTEGER_PRODUCT = re.compile("Integer|QLinear(MatMul|Conv)|QGemm|QAttention|DynamicQuantize(MatMul|LSTM)")


class OnnxSubject(Subject):
    """An ONNX model whose sizes are all fixed, with the inputs of its calls."""

    def __init__(self, model: ir.Model, calls: Sequence[Tensors]) -> None:
        self.model = model
        self.calls = calls
        self.calibration = calls
        self.input_names = [value.name for value in model.graph.inputs]
        self.output_names = [value.name for value in model.graph.outputs]
        self._half_sessions: dict[type[ErrorModel], _Session] = {}

    def reference(self, *, keeps_state: bool) -> list[Tensors]:
        self.onnx_model = save(self.model)
        return self.run(self.calls)

    def saved_copy(self) -> ir.Model:
        """Return a copy of the model that `reference` ran, which the caller may change."""
        assert self.onnx_model
        return read_saved(self.onnx_model)

    def export(self) -> None:
        nodes = list(all_nodes(self.model))
        self.places = {node.name: onnx_place(node.name or "", node.metadata_props) for node in nodes}
        modules = {name: module for name, (module, _) in self.places.items()}
        self.nodes = {node.name: (node.op_type, modules[node.name]) for node in nodes}
        self.ops = Counter(node.op_type for node in nodes)
        values = [value for node in nodes for value in (*node.inputs, *node.outputs) if value]
        self.uses_half = any(value.dtype == HALF for value in values)
        if is_quantized(self.model):
            self.quantized_bits = _activation_bits(nodes)

    def uses(self, ops: Collection[str]) -> list[Use]:
        return [
            (node.op_type, features.of_onnx_node(node)) for node in self.model.graph if node.op_type in ops
        ]

    def run(self, calls: Sequence[Tensors]) -> list[Tensors]:
        return [self._exact_session(inputs) for inputs in calls]

    def run_rounded(self, *, half: bool, errors: ErrorModel, trial: int) -> list[Tensors]:
        rounding = Rounding(half=half, errors=errors, trial=trial)
        session = self._half_session(errors) if half else self._exact_session
        # A model that `round_every_value` rewrote has one more input.
        extra_inputs = [torch.tensor(fused_weight(trial), dtype=torch.float32)] if half else []
        results: list[Tensors] = []
        for inputs in self.calls:
            outputs = session([*map(rounding.round, inputs), *extra_inputs])
            outputs = [rounding.round(output) for output in outputs]
            if half and trial:
                outputs = self._with_quantized_outputs_moved(outputs, steps=-1 if trial % 2 else 1)
            results.append(outputs)
        return results

    def overflow(self) -> Overflow | None:
        """Return where the model overflows in the float16 that it declares, if that changes an output."""
        if not self.uses_half:
            return None
        return find_overflow(self.saved_copy, self.calls, self._session_of_rewritten)

    def _with_quantized_outputs_moved(self, outputs: Tensors, steps: int) -> list[torch.Tensor]:
        """Move each quantized output by `steps`, since a backend's requantizing is up to one step off."""
        moved = list(outputs)
        for position, value in enumerate(self.model.graph.outputs):
            producer = value.producer()
            if producer and producer.op_type.startswith(("QuantizeLinear", "QLinear")):
                integers = outputs[position]
                limits = torch.iinfo(integers.dtype)
                moved[position] = (integers.int() + steps).clamp(limits.min, limits.max).to(integers.dtype)
        return moved

    @cached_property
    def _exact_session(self) -> _Session:
        assert self.onnx_model
        return self._session_of(self.onnx_model)

    def _half_session(self, errors: ErrorModel) -> _Session:
        """Return the model as a 16-bit backend with these errors computes it."""
        kind_of_backend = type(errors)
        if kind_of_backend not in self._half_sessions:
            model = self.saved_copy()
            round_every_value(model.graph, errors)
            self._half_sessions[kind_of_backend] = self._session_of_rewritten(model)
        return self._half_sessions[kind_of_backend]

    def _session_of_rewritten(self, model: ir.Model) -> _Session:
        """Load a changed copy of the model, whose new nodes and values have no unique names yet."""
        named = ir.passes.common.NameFixPass()(model).model
        return self._session_of(save(named))

    def _session_of(self, file: Path) -> _Session:
        # Only an optimized session multiplies integers exactly on every CPU.
        multiplies_integers = any(_INTEGER_PRODUCT.search(node.op_type) for node in self.model.graph)
        return onnx_on_cpu(file, optimize=multiplies_integers)


def _activation_bits(nodes: Sequence[ir.Node]) -> int:
    """Return 16 if a quantized model has QuantizeLinear nodes and they all give 16 bits, and else 8."""
    dtypes = {node.outputs[0].dtype for node in nodes if node.op_type == "QuantizeLinear"}
    return 16 if dtypes and dtypes <= {ir.DataType.UINT16, ir.DataType.INT16} else 8
