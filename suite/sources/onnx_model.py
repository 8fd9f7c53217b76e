"""Loads a user's .onnx file, and fixes its sizes to those of its inputs. Runs in the child."""

from pathlib import Path

import numpy as np
import onnx_ir as ir
import onnx_ir.passes.common
import torch

from suite.core.errors import UsageError
from suite.records.runs import Settings
from suite.sources import npz
from suite.sources.model_files import read_onnx
from suite.sources.onnx_subject import OnnxSubject
from suite.sources.subject import Subject


def load(path: Path, settings: Settings, any_dims: bool) -> Subject:
    model = _read(path)
    graph = model.graph
    # Older exporters list the weights as inputs too, and QNN takes only constant weights.
    for value in [value for value in graph.inputs if value.name in graph.initializers]:
        graph.inputs.remove(value)
    model.ir_version = max(model.ir_version, 4)

    _refuse_training(path, graph)
    for value in graph.outputs:
        if value.type is not None and not _is_numeric(value):
            raise UsageError(
                f"the output {value.name} of {path.name} is {value.type}, and HTP gives only numeric "
                "tensors. Cut the model before it, with onnx.utils.extract_model."
            )
    for number, node in enumerate(graph):
        node.name = node.name or f"{node.op_type}_{number}"
    declared = [_slot(value) for value in graph.inputs]
    slots = npz.with_dimensions(declared, dict(settings.dims), any_dims)
    calls = npz.read_calls(settings.inputs, slots) if settings.inputs else [[_seeded(slot) for slot in slots]]
    sizes = npz.bind_dimensions(slots, calls, settings.inputs or path.name)
    for value, tensor in zip(graph.inputs, calls[0], strict=True):
        value.shape = ir.Shape(list(tensor.shape))
    for value in (value for node in graph for value in node.outputs):
        if value.shape is not None and not value.shape.is_static():
            value.shape = None
    ir.passes.common.ShapeInferencePass(check_type=False, strict_mode=False)(model)

    subject = OnnxSubject(model, calls)
    subject.fixed_dimensions = npz.bind_dimensions(declared, calls, settings.inputs or path.name)
    if not settings.inputs:
        subject.warnings = [
            f"the inputs are seeded random values (seed {settings.seed}); --inputs gives real ones"
        ]
    if settings.calibration:
        subject.calibration = npz.read_calls(settings.calibration, npz.with_dimensions(slots, sizes))
    return subject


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
    return npz.Slot(value.name, shape, torch.from_numpy(np.empty(0, value.dtype.numpy())).dtype)


def _seeded(slot: npz.Slot) -> torch.Tensor:
    if symbols := [size for size in slot.shape if isinstance(size, str)]:
        flags = " ".join(f"--dim {name}=N" for name in dict.fromkeys(symbols))
        raise UsageError(f"the input {slot} has a symbolic dimension. Give {flags}, or --inputs FILE.npz.")
    if slot.dtype.is_floating_point:
        return torch.randn(slot.shape).to(slot.dtype)
    # Bytes are pixels. Wider integers are indices or masks, and 0 and 1 are valid as either.
    return torch.randint(0, 128 if slot.dtype in (torch.uint8, torch.int8) else 2, slot.shape).to(slot.dtype)
