"""Loads a user's .onnx file, and fixes its sizes to those of its inputs. Runs in the child."""

from collections.abc import Sequence
from pathlib import Path

import onnx_ir as ir
import onnx_ir.passes.common
import torch

from suite.core.errors import UsageError
from suite.flows.base import Tensors
from suite.records.runs import Settings
from suite.sources import edge_scales, encodings, npz, qdq
from suite.sources.model_files import read_onnx
from suite.sources.onnx_subject import OnnxSubject
from suite.sources.subject import Subject

_QUANTIZED_OPS = ("QuantizeLinear", "DequantizeLinear", "QLinear", "DynamicQuantize", "MatMulNBits")
# Before this IR version, every initializer had to be an input too.
_IR_WITH_CONSTANTS = 4


class _EncodedSubject(OnnxSubject):
    """A model that its encodings have quantized. Its accuracy is measured against itself in float."""

    def reference(self, keeps_state: bool) -> list[Tensors]:
        assert self.float_model
        self.float_model.calls = self.calls
        self.float_outputs = self.float_model.reference(keeps_state)
        return super().reference(keeps_state)


def load(path: Path, settings: Settings, any_dims: bool) -> Subject:
    model = _read(path)
    graph = model.graph
    warnings = _freeze_weights(path, model)
    _refuse_training(path, graph)
    _refuse_other_outputs(path, graph)
    _name_nodes(graph)

    declared = [_slot(value) for value in graph.inputs]
    slots = npz.with_dimensions(declared, dict(settings.dims), any_dims)
    has_reference = bool(settings.reference)
    if settings.inputs:
        data = npz.read(settings.inputs, slots, for_two_models=has_reference)
    else:
        seeded = f"the inputs are seeded random values (seed {settings.seed}); --inputs gives real ones"
        data = npz.Data([[_seeded(slot) for slot in slots]], [seeded])
    sizes = npz.bind_dimensions(slots, data.calls, settings.inputs or path.name)
    _fix_sizes(model, data.calls[0])

    subject = _with_encodings(path, model, data.calls, settings)
    subject.warnings = [*data.warnings, *warnings, *subject.warnings]
    subject.fixed_dimensions = npz.bind_dimensions(declared, data.calls, settings.inputs or path.name)
    subject.unquantized_inputs = data.unquantized
    subject.input_scales = {index: slot.scale for index, slot in enumerate(slots) if slot.scale}
    output_scales = map(edge_scales.of_onnx_output, graph.outputs)
    subject.output_scales = {index: scale for index, scale in enumerate(output_scales) if scale}
    if settings.calibration:
        sized = npz.with_dimensions(slots, sizes)
        calibration = npz.read(settings.calibration, sized, for_two_models=has_reference)
        subject.calibration = calibration.calls
        subject.warnings += calibration.warnings
    return subject


def _with_encodings(path: Path, model: ir.Model, calls: Sequence[Tensors], settings: Settings) -> Subject:
    """Return the model as its encodings quantize it, or as it is if it has none."""
    subject = OnnxSubject(model, calls)
    if _is_quantized(model):
        subject.warnings = encodings.not_applied(path, settings, "is quantized already")
    elif file := encodings.file_for(path, settings):
        quantized = model.clone()
        subject.warnings = qdq.apply(quantized, encodings.read(file))
        if _is_quantized(quantized):
            return _encoded(quantized, subject, settings)
    return subject


def _encoded(model: ir.Model, in_float: Subject, settings: Settings) -> Subject:
    subject = _EncodedSubject(model, in_float.calls)
    subject.float_model, subject.warnings = in_float, list(in_float.warnings)
    if settings.calibration:
        subject.warnings.append("--calibration has no effect: the encodings give every scale")
    return subject


def _is_quantized(model: ir.Model) -> bool:
    nodes = ir.traversal.RecursiveGraphIterator(model.graph)
    return any(node.op_type.startswith(_QUANTIZED_OPS) for node in nodes)


def _freeze_weights(path: Path, model: ir.Model) -> list[str]:
    """Take the weights off the list of inputs, as QNN takes only constant ones. Return a warning of it."""
    graph = model.graph
    weights = [value for value in graph.inputs if value.name in graph.initializers]
    for value in weights:
        graph.inputs.remove(value)
    version, model.ir_version = model.ir_version, max(model.ir_version, _IR_WITH_CONSTANTS)
    if not weights:
        return []
    warning = (
        f"{path.name} lists {len(weights)} initializer(s) as inputs too, such as {weights[0].name}. "
        "They were made constants for this run"
    )
    if version < _IR_WITH_CONSTANTS:
        return [
            f"{warning}, and the IR version was raised from {version} to {_IR_WITH_CONSTANTS} to allow it"
        ]
    return [
        f"{warning}. As the file stands, a caller may replace them, so the runtime does not take them for "
        "constants and may place their nodes differently. Remove them from graph.input"
    ]


def _name_nodes(graph: ir.Graph) -> None:
    """Give each unnamed node a name of its own, by which results refer to it."""
    taken = {node.name for node in graph}
    for number, node in enumerate(graph):
        if not node.name:
            node.name = f"{node.op_type}_{number}"
            while node.name in taken:
                node.name += "_"


def _fix_sizes(model: ir.Model, inputs: Tensors) -> None:
    """Give the model its inputs' sizes, and infer the others from them."""
    for value, tensor in zip(model.graph.inputs, inputs, strict=True):
        value.shape = ir.Shape(list(tensor.shape))
    for value in (value for node in model.graph for value in node.outputs):
        if value.shape is not None and not value.shape.is_static():
            value.shape = None
    ir.passes.common.ShapeInferencePass(check_type=False, strict_mode=False)(model)


def _refuse_other_outputs(path: Path, graph: ir.Graph) -> None:
    for value in graph.outputs:
        if value.type is not None and not _is_numeric(value):
            raise UsageError(
                f"the output {value.name} of {path.name} is {value.type}, and HTP gives only numeric "
                "tensors. Cut the model before it, with onnx.utils.extract_model."
            )


def _read(path: Path) -> ir.Model:
    model = ir.from_proto(read_onnx(path))
    ir.external_data.set_base_dir(model.graph, path.parent)
    for value in model.graph.initializers.values():
        if isinstance(tensor := value.const_value, ir.ExternalTensor):
            data = Path(tensor.path)
            if not data.is_file():
                raise UsageError(f"the data file {tensor.location} is missing. Put it beside {path.name}.")
            if data.stat().st_size < (tensor.offset or 0) + tensor.nbytes:
                raise UsageError(f"the data file {tensor.location} is truncated. Copy it again.")
    return model


def _refuse_training(path: Path, graph: ir.Graph) -> None:
    for node in graph:
        flag = node.inputs[2] if node.op_type == "Dropout" and len(node.inputs) > 2 else None
        constant = flag and ir.convenience.get_const_tensor(flag)
        if (constant is not None and constant.numpy().any()) or node.attributes.get_int("training_mode", 0):
            raise UsageError(
                f"{path.name} was saved in training mode, as its {node.op_type} shows. "
                "Call model.eval(), and export it again."
            )


def _is_numeric(value: ir.Value) -> bool:
    return isinstance(value.type, ir.TensorType) and value.dtype != ir.DataType.STRING


def _slot(value: ir.Value) -> npz.Slot:
    if not _is_numeric(value) or value.shape is None:
        raise UsageError(
            f"the input {value.name} is not a numeric tensor of known rank, so HTP cannot take it."
        )
    # A size with no name, or with `?` for one, is no other's equal.
    names = [size if isinstance(size, int) else size.value for size in value.shape]
    shape = tuple(
        f"{value.name}_{axis}" if size in (None, "", "?", -1) else size for axis, size in enumerate(names)
    )
    dtype = getattr(torch, value.dtype.numpy().name, None)
    if dtype is None or value.dtype.bitwidth < 8:
        raise UsageError(f"the input {value.name} is {value.dtype.name.lower()}, which HTP cannot take.")
    return npz.Slot(value.name, shape, dtype, edge_scales.of_onnx_input(value))


def _seeded(slot: npz.Slot) -> torch.Tensor:
    if symbols := [size for size in slot.shape if isinstance(size, str)]:
        flags = " ".join(f"--dim {name}=N" for name in dict.fromkeys(symbols))
        raise UsageError(f"the input {slot} has a symbolic dimension. Give {flags}, or --inputs FILE.npz.")
    if slot.dtype.is_floating_point:
        return torch.randn(slot.shape).to(slot.dtype)
    if slot.scale:
        return edge_scales.seeded([int(size) for size in slot.shape], slot.dtype)
    # Bytes are pixels. Wider integers are indices or masks, and 0 and 1 are valid as either.
    return torch.randint(0, 128 if slot.dtype in (torch.uint8, torch.int8) else 2, slot.shape).to(slot.dtype)
