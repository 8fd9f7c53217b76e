"""A user's .pt2 archive as a subject. Runs in the child."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import torch

from suite.core import layouts
from suite.core.errors import UsageError
from suite.core.torch_internals import parameters_of, pytree, size_range
from suite.flows.base import EdgeScale, Tensors
from suite.records.runs import Settings
from suite.sources import edge_scales, encodings, npz, pt2_archive
from suite.sources.subject import Subject, TorchSubject, dense_copy_warnings, tensors_of


def load(path: Path, settings: Settings, any_dims: bool) -> Subject:
    warnings = encodings.not_applied(path, settings, "is a PyTorch archive, whose tensors have other names")
    program = pt2_archive.read(path)
    if program.example_inputs is None:
        raise UsageError(
            f"{path.name} holds no example inputs. Set program.example_inputs = (args, kwargs) before saving."
        )
    if op := next(filter(None, map(_in_training, program.graph.nodes)), None):
        raise UsageError(
            f"{path.name} was saved in training mode, as its {op} shows. Call model.eval(), or after "
            "convert_pt2e move_exported_model_to_eval(model), and export it again."
        )
    example, has_reference = program.example_inputs, bool(settings.reference)
    slots = npz.with_dimensions(_slots(program), dict(settings.dims), any_dims)
    if settings.inputs:
        data = npz.read(settings.inputs, slots, for_two_models=has_reference)
    else:
        data = npz.Data(
            [[_resized(tensor, slot) for tensor, slot in zip(tensors_of(example), slots, strict=True)]]
        )
        if settings.dims:
            warnings.append("the example inputs were repeated or cut to fit --dim; --inputs gives real ones")
    calls = _laid_out_like(tensors_of(example), data.calls)
    sizes = npz.bind_dimensions(slots, calls, settings.inputs or path.name)
    _refuse_sizes_out_of_range(path, program, calls[0])
    if fixed := npz.bind_dimensions(_slots(program), calls, settings.inputs or path.name):
        listed = ", ".join(f"{name}={size}" for name, size in fixed.items())
        warnings.append(f"symbolic dimensions were fixed at the inputs' sizes: {listed}")
    if numbers := [node.name for node in _inputs(program) if isinstance(node.meta["val"], torch.SymInt)]:
        warnings.append(f"these integer arguments were fixed at the example's values: {', '.join(numbers)}")

    given = iter(calls[0])
    args, kwargs = pytree.tree_map_only(torch.Tensor, lambda _: next(given), example)
    subject = TorchSubject(_with_places(program.module(check_guards=False)), args, kwargs)
    subject.input_names = [slot.name for slot in slots]
    subject.warnings = [*warnings, *data.warnings]
    subject.warnings += dense_copy_warnings(subject.input_names, tensors_of(example))
    subject.calls = subject.calibration = calls
    subject.unquantized_inputs = {
        tensor: data.unquantized[as_read]
        for as_read, tensor in zip(tensors_of(data.calls), tensors_of(calls), strict=True)
        if as_read in data.unquantized
    }
    subject.input_scales = {index: slot.scale for index, slot in enumerate(slots) if slot.scale}
    subject.output_scales = _output_scales(program)
    if settings.calibration:
        sized = npz.with_dimensions(slots, sizes)
        calibration = npz.read(settings.calibration, sized, for_two_models=has_reference)
        subject.calibration = _laid_out_like(tensors_of(example), calibration.calls)
        subject.warnings += calibration.warnings
    return subject


def _laid_out_like(examples: Tensors, calls: Sequence[Tensors]) -> list[Tensors]:
    """Give each input the order in memory that the archive was exported with, which an .npz cannot hold."""
    orders = [layouts.dim_order_of(example) for example in examples]
    return [list(map(layouts.in_dim_order, inputs, orders)) for inputs in calls]


def _inputs(program: torch.export.ExportedProgram) -> list[torch.fx.Node]:
    """Return the placeholders that the caller fills, which leaves out the weights."""
    return [node for node in program.graph.nodes if node.name in program.graph_signature.user_inputs]


def _tensor_inputs(program: torch.export.ExportedProgram) -> list[torch.fx.Node]:
    return [node for node in _inputs(program) if isinstance(node.meta["val"], torch.Tensor)]


def _refuse_sizes_out_of_range(path: Path, program: torch.export.ExportedProgram, inputs: Tensors) -> None:
    """The graph was traced for a range of sizes, and outside it may compute something else than the model."""
    for node, tensor in zip(_tensor_inputs(program), inputs, strict=True):
        for axis, (declared, size) in enumerate(zip(node.meta["val"].shape, tensor.shape, strict=True)):
            if isinstance(declared, int):
                continue
            _, least, most = size_range(declared)
            # torch traces as if no dynamic size were 0 or 1, and allows those all the same.
            if (size < least and least > 2) or (most is not None and size > most):
                allowed = f"{least} or more" if most is None else f"{least if least > 2 else 1} to {most}"
                raise UsageError(
                    f"{path.name} was exported for sizes of {allowed} on axis {axis} of {node.name}, "
                    f"and this run has {size}. Give such a size, or export it with a wider range."
                )


def _output_scales(program: torch.export.ExportedProgram) -> dict[int, EdgeScale]:
    """Return the scale of each output that a converted model leaves quantized."""
    nodes = {node.name: node for node in program.graph.nodes}
    returned = [name for name in program.graph_signature.user_outputs if name is not None]
    scales = [edge_scales.torch_scale_of(nodes.get(name), "quantize_per_tensor") for name in returned]
    return {index: scale for index, scale in enumerate(scales) if scale}


def _with_places(module: torch.fx.GraphModule) -> torch.fx.GraphModule:
    """An export of a graph's generated code would lose each node's module and source line."""
    for node in module.graph.nodes:
        if stack := node.meta.get("nn_module_stack"):
            # As the paths of any other model are, inside `Flat`.
            node.meta["nn_module_stack"] = {
                key: (f"model.{path}".rstrip("."), kind) for key, (path, kind) in stack.items()
            }
    generated = module.forward

    def forward(*args: Any, **kwargs: Any) -> Any:
        if not torch.compiler.is_exporting():
            return generated(*args, **kwargs)
        with torch.fx.traceback.preserve_node_meta():
            outputs = torch.fx.Interpreter(module).run(
                *pytree.tree_leaves((args, kwargs)), enable_io_processing=False
            )
        return module.graph.process_outputs(outputs)

    module.forward = forward
    return module


def _in_training(node: torch.fx.Node) -> str:
    """The op's name, if it drops values at random or updates running statistics."""
    if getattr(node.target, "namespace", "") != "aten":
        return ""
    names = [each.name for each in parameters_of(node.target)]
    given = dict(zip(names, node.args, strict=False)) | dict(node.kwargs)
    training = any(given.get(flag) for flag in ("train", "training", "use_input_stats"))
    drops = given.get("dropout_p") or (training and (given.get("p") or given.get("dropout")))
    return str(node.target) if drops or (training and given.get("running_mean") is not None) else ""


def _slots(program: torch.export.ExportedProgram) -> list[npz.Slot]:
    """A symbolic dimension has torch's name for it, such as s77: an archive does not keep the user's."""
    return [
        npz.Slot(
            node.name,
            tuple(size if isinstance(size, int) else str(size) for size in node.meta["val"].shape),
            node.meta["val"].dtype,
            edge_scales.of_torch_input(node),
        )
        for node in _tensor_inputs(program)
    ]


def _resized(tensor: torch.Tensor, slot: npz.Slot) -> torch.Tensor:
    for axis, size in enumerate(slot.shape):
        if isinstance(size, int) and size != tensor.shape[axis]:
            tensor = tensor.index_select(axis, torch.arange(size) % tensor.shape[axis])
    return tensor.detach()
