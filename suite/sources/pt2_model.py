"""A user's .pt2 archive as a subject. Runs in the child."""

import zipfile
from collections.abc import Sequence
from importlib import import_module
from pathlib import Path
from typing import Any

import torch

from suite.core import layouts
from suite.core.errors import UsageError
from suite.core.torch_internals import parameters_of, pytree
from suite.flows.base import Tensors
from suite.records.runs import Settings
from suite.sources import npz
from suite.sources.subject import Subject, TorchSubject, dense_copy_warnings, tensors_of

_SAVE = "Save it with torch.export.save(torch.export.export(model, inputs), path)."


def load(path: Path, settings: Settings, any_dims: bool) -> Subject:
    program = _read(path)
    if program.example_inputs is None:
        raise UsageError(f"{path.name} holds no example inputs. {_SAVE}")
    if op := next(filter(None, map(_in_training, program.graph.nodes)), None):
        raise UsageError(
            f"{path.name} was saved in training mode, as its {op} shows. Call model.eval(), or after "
            "convert_pt2e move_exported_model_to_eval(model), and export it again."
        )
    example = program.example_inputs
    slots = npz.with_dimensions(_slots(program), dict(settings.dims), any_dims)
    warnings = []
    if settings.inputs:
        calls = npz.read_calls(settings.inputs, slots)
    else:
        calls = [[_resized(tensor, slot) for tensor, slot in zip(tensors_of(example), slots, strict=True)]]
        if settings.dims:
            warnings.append("the example inputs were repeated or cut to fit --dim; --inputs gives real ones")
    if sizes := npz.bind_dimensions(slots, calls, settings.inputs or path.name):
        fixed = ", ".join(f"{name}={size}" for name, size in sizes.items())
        warnings.append(f"symbolic dimensions were fixed at the inputs' sizes: {fixed}")

    calls = _laid_out_like(tensors_of(example), calls)
    given = iter(calls[0])
    args, kwargs = pytree.tree_map_only(torch.Tensor, lambda _: next(given), example)
    subject = TorchSubject(_with_places(program.module(check_guards=False)), args, kwargs)
    subject.input_names = [slot.name for slot in slots]
    subject.warnings = [*warnings, *dense_copy_warnings(subject.input_names, tensors_of(example))]
    subject.calls = subject.calibration = calls
    if settings.calibration:
        calibration = npz.read_calls(settings.calibration, npz.with_dimensions(slots, sizes))
        subject.calibration = _laid_out_like(tensors_of(example), calibration)
    return subject


def _laid_out_like(examples: Tensors, calls: Sequence[Tensors]) -> list[Tensors]:
    """Give each input the order in memory that the archive was exported with, which an .npz cannot hold."""
    orders = [layouts.dim_order_of(example) for example in examples]
    return [list(map(layouts.in_dim_order, inputs, orders)) for inputs in calls]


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


def _read(path: Path) -> torch.export.ExportedProgram:
    if not zipfile.is_zipfile(path):
        raise UsageError(f"{path.name} is truncated, or is not a .pt2 archive. Copy it again. {_SAVE}")
    with zipfile.ZipFile(path) as archive:
        if any(name.endswith("/data.pkl") for name in archive.namelist()):
            raise UsageError(
                f"{path.name} was written by torch.save (a state dict or a module) or by TorchScript, "
                f"and holds no exported graph. {_SAVE}"
            )
    # A converted model's ops exist only once these are imported.
    import_module("torchao.quantization.pt2e.quantize_pt2e")
    import_module("torchvision")
    try:
        with path.open("rb") as file:
            return torch.export.load(file)
    except Exception as error:
        raise UsageError(
            f"torch {torch.__version__} cannot load {path.name}: {error.__cause__ or error}. {_SAVE}"
        ) from None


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
            tuple(size if isinstance(size, int) else str(size) for size in value.shape),
            value.dtype,
        )
        for node in program.graph.nodes
        if node.name in program.graph_signature.user_inputs
        and isinstance(value := node.meta["val"], torch.Tensor)
    ]


def _resized(tensor: torch.Tensor, slot: npz.Slot) -> torch.Tensor:
    for axis, size in enumerate(slot.shape):
        if isinstance(size, int) and size != tensor.shape[axis]:
            tensor = tensor.index_select(axis, torch.arange(size) % tensor.shape[axis])
    return tensor.detach()
