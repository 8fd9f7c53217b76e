"""Loads a user's .pt2 archive, and fixes its sizes to those of its inputs. Runs in the child."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import torch
from torch.export import ExportedProgram

from suite.core import layouts
from suite.core.errors import UsageError
from suite.core.torch_internals import parameters_of, pytree, size_range
from suite.flows.base import EdgeScale, Tensors
from suite.records.runs import Settings
from suite.sources import aliased_buffers, edge_scales, encodings, npz, pt2_archive
from suite.sources.slots import Slot, bind_dimensions, scales_of, with_dimensions
from suite.sources.subject import Subject
from suite.sources.tensors import dense_copy_warnings, tensors_of
from suite.sources.torch_subject import TorchSubject


def load(path: Path, settings: Settings, *, any_dims: bool) -> Subject:
    """Load the model with the inputs that the settings give. `any_dims` allows a --dim that it lacks."""
    warnings = encodings.not_applied(path, settings, "is a PyTorch archive, whose tensors have other names")
    program = pt2_archive.read(path)
    _refuse_unusable(path, program)
    examples = tensors_of(program.example_inputs)

    declared_slots = _slots_of(program)
    slots = with_dimensions(declared_slots, settings.dims, any_dims=any_dims)
    if settings.inputs:
        inputs = npz.read(settings.inputs, slots, for_two_models=bool(settings.reference))
    else:
        resized = [_resized(example, slot) for example, slot in zip(examples, slots, strict=True)]
        inputs = npz.InputData(calls=[resized])
        if settings.dims:
            warnings.append("the example inputs were repeated or cut to fit --dim; --inputs gives real ones")
    calls = _laid_out_like(examples, inputs.calls)
    inputs_file = settings.inputs or path.name
    sizes = bind_dimensions(slots, calls, inputs_file)
    _refuse_sizes_out_of_range(path, program, calls[0])
    warnings += _warnings_of_what_was_fixed(program, bind_dimensions(declared_slots, calls, inputs_file))

    subject = _subject_of(program, calls)
    subject.input_names = [slot.name for slot in slots]
    subject.warnings = [*warnings, *inputs.warnings, *dense_copy_warnings(subject.input_names, examples)]
    subject.unquantized_inputs = {
        laid_out: inputs.unquantized[as_read]
        for as_read, laid_out in zip(tensors_of(inputs.calls), tensors_of(calls), strict=True)
        if as_read in inputs.unquantized
    }
    subject.input_scales = scales_of(slots)
    subject.output_scales = _output_scales(program)
    if settings.calibration:
        calibration = npz.read(
            settings.calibration, with_dimensions(slots, sizes), for_two_models=bool(settings.reference)
        )
        subject.calibration = _laid_out_like(examples, calibration.calls)
        subject.warnings += calibration.warnings
    return subject


def _refuse_unusable(path: Path, program: ExportedProgram) -> None:
    """Refuse an archive that has no example inputs, writes to a constant, or is in training mode."""
    if program.example_inputs is None:
        raise UsageError(
            f"{path.name} holds no example inputs. Set program.example_inputs = (args, kwargs) before saving."
        )
    if constants := aliased_buffers.written_constants(program):
        raise UsageError(
            f"{path.name} writes to its constant {constants[0]}, which no framework can lower. "
            f"{aliased_buffers.CAUSE}. Register the tensor as a buffer, and export again with strict=True."
        )
    for node in program.graph.nodes:
        if is_in_training_mode(node):
            raise UsageError(
                f"{path.name} was saved in training mode, as its {node.target} shows. Call model.eval(), or "
                "after convert_pt2e move_exported_model_to_eval(model), and export it again."
            )


def is_in_training_mode(node: torch.fx.Node) -> bool:
    """Say whether a node drops values at random or updates running statistics."""
    if getattr(node.target, "namespace", "") != "aten":
        return False
    names = [parameter.name for parameter in parameters_of(node.target)]
    arguments = dict(zip(names, node.args, strict=False)) | dict(node.kwargs)
    # Attention has no flag for training, and drops values whenever it is given a probability.
    if arguments.get("dropout_p"):
        return True
    is_training = any(arguments.get(flag) for flag in ("train", "training", "use_input_stats"))
    drops_values = bool(arguments.get("p") or arguments.get("dropout"))
    has_statistics = arguments.get("running_mean") is not None
    return is_training and (drops_values or has_statistics)


def _subject_of(program: ExportedProgram, calls: Sequence[Tensors]) -> TorchSubject:
    """Return the program as a model whose example arguments hold the first call's tensors."""
    first_inputs = iter(calls[0])
    args, kwargs = pytree.tree_map_only(torch.Tensor, lambda _: next(first_inputs), program.example_inputs)
    subject = TorchSubject(_with_places(program.module(check_guards=False)), args, kwargs)
    subject.calls = calls
    subject.calibration = calls
    return subject


def _warnings_of_what_was_fixed(program: ExportedProgram, sizes: dict[str, int]) -> list[str]:
    """Name the sizes and the integer arguments that the archive leaves open, and that this run fixes."""
    warnings = []
    if sizes:
        listed = ", ".join(f"{name}={size}" for name, size in sizes.items())
        warnings.append(f"symbolic dimensions were fixed at the inputs' sizes: {listed}")
    if integers := [node.name for node in _inputs(program) if isinstance(node.meta["val"], torch.SymInt)]:
        warnings.append(f"these integer arguments were fixed at the example's values: {', '.join(integers)}")
    return warnings


def _laid_out_like(examples: Tensors, calls: Sequence[Tensors]) -> list[Tensors]:
    """Give each input the order in memory that the archive was exported with, which an .npz cannot hold."""
    orders = [layouts.dim_order_of(example) for example in examples]
    return [list(map(layouts.in_dim_order, inputs, orders)) for inputs in calls]


def _inputs(program: ExportedProgram) -> list[torch.fx.Node]:
    """Return the placeholders that the caller fills, which leaves out the weights."""
    return [node for node in program.graph.nodes if node.name in program.graph_signature.user_inputs]


def _tensor_inputs(program: ExportedProgram) -> list[torch.fx.Node]:
    return [node for node in _inputs(program) if isinstance(node.meta["val"], torch.Tensor)]


def _refuse_sizes_out_of_range(path: Path, program: ExportedProgram, inputs: Tensors) -> None:
    """Refuse a size that the graph was not traced for, at which it may compute something else."""
    for node, tensor in zip(_tensor_inputs(program), inputs, strict=True):
        for axis, (declared, size) in enumerate(zip(node.meta["val"].shape, tensor.shape, strict=True)):
            if not isinstance(declared, int) and (allowed := _range_that_excludes(size, declared)):
                raise UsageError(
                    f"{path.name} was exported for sizes of {allowed} on axis {axis} of {node.name}, "
                    f"and this run has {size}. Give such a size, or export it with a wider range."
                )


def _range_that_excludes(size: int, declared: torch.SymInt) -> str:
    """Put a dynamic dimension's range in words if `size` lies outside it, and else return ""."""
    _, least, most = size_range(declared)
    # torch traces as if no dynamic size were 0 or 1, and allows those all the same.
    has_lower_limit = least > 2
    is_too_small = has_lower_limit and size < least
    is_too_large = most is not None and size > most
    if not (is_too_small or is_too_large):
        return ""
    if most is None:
        return f"{least} or more"
    return f"{least if has_lower_limit else 1} to {most}"


def _output_scales(program: ExportedProgram) -> dict[int, EdgeScale]:
    """Return the scale of each output that a converted model leaves quantized."""
    nodes = {node.name: node for node in program.graph.nodes}
    returned = [name for name in program.graph_signature.user_outputs if name is not None]
    scales = [edge_scales.torch_scale_of(nodes.get(name), "quantize_per_tensor") for name in returned]
    return {position: scale for position, scale in enumerate(scales) if scale}


def _with_places(module: torch.fx.GraphModule) -> torch.fx.GraphModule:
    """Make the module keep each node's module path and source line when it is exported again.

    An export of a graph's generated code would lose both, so during an export the graph is interpreted.
    """
    for node in module.graph.nodes:
        if stack := node.meta.get("nn_module_stack"):
            # Every other model's paths start with "model", the attribute of `Flat` that holds it.
            node.meta["nn_module_stack"] = {
                key: (f"model.{path}".rstrip("."), kind) for key, (path, kind) in stack.items()
            }
    generated_forward = module.forward

    def forward(*args: Any, **kwargs: Any) -> Any:
        if not torch.compiler.is_exporting():
            return generated_forward(*args, **kwargs)
        with torch.fx.traceback.preserve_node_meta():
            outputs = torch.fx.Interpreter(module).run(
                *pytree.tree_leaves((args, kwargs)), enable_io_processing=False
            )
        return module.graph.process_outputs(outputs)

    module.forward = forward
    return module


def _slots_of(program: ExportedProgram) -> list[Slot]:
    """Describe each tensor input. A symbolic size has torch's name, such as s77, and not the user's."""
    return [
        Slot(
            node.name,
            tuple(size if isinstance(size, int) else str(size) for size in node.meta["val"].shape),
            node.meta["val"].dtype,
            edge_scales.of_torch_input(node),
        )
        for node in _tensor_inputs(program)
    ]


def _resized(example: torch.Tensor, slot: Slot) -> torch.Tensor:
    """Repeat or cut an example input along each axis to which --dim gave another size."""
    for axis, size in enumerate(slot.shape):
        if isinstance(size, int) and size != example.shape[axis]:
            example = example.index_select(axis, torch.arange(size) % example.shape[axis])
    return example.detach()
