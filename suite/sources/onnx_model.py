"""Loads a user's .onnx file, and fixes its sizes to those of its inputs. Runs in the child."""

from collections.abc import Sequence
from pathlib import Path

import onnx_ir as ir
import onnx_ir.passes.common
import torch

from suite.core.errors import UsageError
from suite.flows.base import Tensors
from suite.records.runs import Settings
from suite.sources import edge_scales, encodings, npz, onnx_files, qdq
from suite.sources.onnx_nodes import computed_values, is_quantized, optional_input, stored_array
from suite.sources.onnx_subject import OnnxSubject
from suite.sources.slots import Slot, bind_dimensions, scales_of, with_dimensions
from suite.sources.subject import Subject

# Before this IR version, every initializer had to be an input too.
_IR_WITH_CONSTANTS = 4
# The position of `training_mode` among a Dropout node's inputs.
_DROPOUT_TRAINING_MODE = 2
# The ways in which a file says that a size is unknown and has no name.
_NAMELESS_SIZES = (None, "", "?", -1)


class _EncodedSubject(OnnxSubject):
    """A model that its encodings have quantized. Its accuracy is measured against itself in float."""

    def reference(self, *, keeps_state: bool) -> list[Tensors]:
        assert self.float_model
        self.float_model.calls = self.calls
        self.float_outputs = self.float_model.reference(keeps_state=keeps_state)
        return super().reference(keeps_state=keeps_state)


def load(path: Path, settings: Settings, *, any_dims: bool) -> Subject:
    """Load the model with the inputs that the settings give. `any_dims` allows a --dim that it lacks."""
    model = onnx_files.read(path)
    graph = model.graph
    weight_warnings = _freeze_weights(path, model)
    _refuse_training(path, graph)
    _refuse_other_outputs(path, graph)
    _name_nodes(graph)

    declared_slots = [_slot_of(value) for value in graph.inputs]
    slots = with_dimensions(declared_slots, settings.dims, any_dims=any_dims)
    inputs = _inputs_for(slots, settings)
    inputs_file = settings.inputs or path.name
    sizes = bind_dimensions(slots, inputs.calls, inputs_file)
    _fix_sizes(model, inputs.calls[0])

    subject = _with_encodings(path, model, inputs.calls, settings)
    subject.warnings = [*inputs.warnings, *weight_warnings, *subject.warnings]
    subject.fixed_dimensions = bind_dimensions(declared_slots, inputs.calls, inputs_file)
    subject.unquantized_inputs = inputs.unquantized
    subject.input_scales = scales_of(slots)
    output_scales = map(edge_scales.of_onnx_output, graph.outputs)
    subject.output_scales = {position: scale for position, scale in enumerate(output_scales) if scale}
    if settings.calibration:
        calibration = npz.read(
            settings.calibration, with_dimensions(slots, sizes), for_two_models=bool(settings.reference)
        )
        subject.calibration = calibration.calls
        subject.warnings += calibration.warnings
    return subject


def _inputs_for(slots: Sequence[Slot], settings: Settings) -> npz.InputData:
    """Read --inputs, or without that option draw the inputs of one call."""
    if settings.inputs:
        return npz.read(settings.inputs, slots, for_two_models=bool(settings.reference))
    warning = f"the inputs are seeded random values (seed {settings.seed}); --inputs gives real ones"
    return npz.InputData(calls=[[_seeded_input(slot) for slot in slots]], warnings=[warning])


def _with_encodings(path: Path, model: ir.Model, calls: Sequence[Tensors], settings: Settings) -> Subject:
    """Return the model as its encodings quantize it, or as it is if it has none."""
    as_given = OnnxSubject(model, calls)
    if is_quantized(model):
        as_given.warnings = encodings.not_applied(path, settings, "is quantized already")
        return as_given
    encodings_path = encodings.file_for(path, settings)
    if not encodings_path:
        return as_given

    qdq_model = model.clone()
    as_given.warnings = qdq.apply(qdq_model, encodings.read(encodings_path))
    if not is_quantized(qdq_model):
        return as_given
    encoded = _EncodedSubject(qdq_model, calls)
    encoded.float_model = as_given
    encoded.warnings = list(as_given.warnings)
    if settings.calibration:
        encoded.warnings.append("--calibration has no effect: the encodings give every scale")
    return encoded


def _freeze_weights(path: Path, model: ir.Model) -> list[str]:
    """Take the weights off the list of inputs, as QNN takes only constant ones. Return a warning of it."""
    graph = model.graph
    weights = [value for value in graph.inputs if value.name in graph.initializers]
    for value in weights:
        graph.inputs.remove(value)
    version = model.ir_version
    model.ir_version = max(version, _IR_WITH_CONSTANTS)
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
    taken_names = {node.name for node in graph}
    for position, node in enumerate(graph):
        if not node.name:
            node.name = f"{node.op_type}_{position}"
            while node.name in taken_names:
                node.name += "_"


def _fix_sizes(model: ir.Model, inputs: Tensors) -> None:
    """Give the model its inputs' sizes, and infer the others from them."""
    for value, tensor in zip(model.graph.inputs, inputs, strict=True):
        value.shape = ir.Shape(list(tensor.shape))
    for value in computed_values(model.graph).values():
        if value.shape is not None and not value.shape.is_static():
            value.shape = None
    ir.passes.common.ShapeInferencePass(check_type=False, strict_mode=False)(model)


def _refuse_other_outputs(path: Path, graph: ir.Graph) -> None:
    """Refuse a model that returns text, a sequence or a map."""
    for value in graph.outputs:
        if value.type is not None and not _is_numeric(value):
            raise UsageError(
                f"the output {value.name} of {path.name} is {value.type}, and HTP gives only numeric "
                "tensors. Cut the model before it, with onnx.utils.extract_model."
            )


def _refuse_training(path: Path, graph: ir.Graph) -> None:
    for node in graph:
        if _is_in_training_mode(node):
            raise UsageError(
                f"{path.name} was saved in training mode, as its {node.op_type} shows. "
                "Call model.eval(), and export it again."
            )


def _is_in_training_mode(node: ir.Node) -> bool:
    """Read a node's `training_mode`, which is an input of Dropout and an attribute of other ops."""
    if node.op_type == "Dropout" and (flag := optional_input(node, _DROPOUT_TRAINING_MODE)):
        flag_array = stored_array(flag)
        if flag_array is not None and flag_array.any():
            return True
    return bool(node.attributes.get_int("training_mode", 0))


def _is_numeric(value: ir.Value) -> bool:
    return isinstance(value.type, ir.TensorType) and value.dtype != ir.DataType.STRING


def _slot_of(value: ir.Value) -> Slot:
    """Describe one of the model's inputs, or refuse an input that HTP cannot take."""
    if not _is_numeric(value) or value.shape is None:
        raise UsageError(
            f"the input {value.name} is not a numeric tensor of known rank, so HTP cannot take it."
        )
    declared_sizes = [size if isinstance(size, int) else size.value for size in value.shape]
    # A size without a name need not equal any other, so each gets a name of its own.
    shape = tuple(
        f"{value.name}_{axis}" if size in _NAMELESS_SIZES else size
        for axis, size in enumerate(declared_sizes)
    )
    dtype = getattr(torch, value.dtype.numpy().name, None)
    if dtype is None or value.dtype.bitwidth < 8:
        raise UsageError(f"the input {value.name} is {value.dtype.name.lower()}, which HTP cannot take.")
    return Slot(value.name, shape, dtype, edge_scales.of_onnx_input(value))


def _seeded_input(slot: Slot) -> torch.Tensor:
    """Draw random values that are valid for an input, whose sizes must all be known."""
    if slot.symbols:
        flags = " ".join(f"--dim {name}=N" for name in slot.symbols)
        raise UsageError(f"the input {slot} has a symbolic dimension. Give {flags}, or --inputs FILE.npz.")
    if slot.dtype.is_floating_point:
        return torch.randn(slot.shape).to(slot.dtype)
    if slot.scale:
        return edge_scales.seeded([int(size) for size in slot.shape], slot.dtype)
    # Bytes are pixels. Wider integers are indices or masks, and 0 and 1 are valid as either.
    limit = 128 if slot.dtype in (torch.uint8, torch.int8) else 2
    return torch.randint(0, limit, slot.shape).to(slot.dtype)
