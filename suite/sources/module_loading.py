"""Loads a module that `lowercheck.check` saved. Runs in the child."""

import linecache
import pkgutil
import sys
from collections.abc import Mapping, Sequence
from importlib import import_module
from pathlib import Path
from typing import Any

import torch

from suite.core.errors import UsageError
from suite.core.torch_internals import pytree
from suite.flows.base import Tensors
from suite.records.runs import Settings
from suite.sources import encodings, npz
from suite.sources.module_file import ModuleHeader
from suite.sources.python_cases import set_eval_mode
from suite.sources.saved_module import CallArguments, SavedModule, UsersFunction
from suite.sources.slots import Slot, with_dimensions
from suite.sources.subject import Subject
from suite.sources.tensors import copies, tensors_of
from suite.sources.torch_subject import TorchSubject


def load(path: Path, settings: Settings, *, any_dims: bool) -> Subject:
    """Load the module in eval mode, with its own calls or with those that the settings give."""
    warnings = encodings.not_applied(path, settings, "is a PyTorch module")
    saved = _unpickle(path)
    _restore_functions(saved.users_functions)
    _register_containers(saved.containers)
    _remember_sources(saved.sources)
    # A model that was given to `torch.compile` is checked as its Python code, which is also what is exported.
    torch.compiler.set_stance("force_eager")
    if _is_in_training_mode(saved.model):
        warnings.append("the model is in training mode, so a copy of it was checked in eval mode")
    set_eval_mode(saved.model)

    subject = TorchSubject(saved.model, *saved.calls[0])
    slots = [
        Slot(name, tuple(tensor.shape), tensor.dtype)
        for name, tensor in zip(subject.input_names, subject.calls[0], strict=True)
    ]
    # A module has no symbolic dimension, so this only refuses a --dim.
    with_dimensions(slots, settings.dims, any_dims=any_dims)
    subject.warnings = [*warnings, *saved.warnings, *subject.warnings]

    def calls_from(npz_file: str | None, saved_calls: Sequence[CallArguments]) -> list[Tensors]:
        if not npz_file:
            return [_flat_inputs(call, saved.calls[0]) for call in saved_calls]
        data = npz.read(npz_file, slots)
        subject.warnings = [*subject.warnings, *data.warnings]
        return data.calls

    subject.calls = calls_from(settings.inputs, saved.calls)
    subject.calibration = calls_from(settings.calibration, saved.calibration) or subject.calls
    return subject


def _unpickle(path: Path) -> SavedModule:
    with path.open("rb") as file:
        header = ModuleHeader.read(file)
        sys.path[:0] = [folder for folder in header.search_path if folder not in sys.path]
        for name in (*header.library_modules, *header.op_modules):
            import_module(name)
        return torch.load(file, weights_only=False)


def _restore_functions(users_functions: Sequence[UsersFunction]) -> None:
    """Put the user's patches back into what was imported, and refuse code that is not what the user runs."""
    for entry in users_functions:
        if getattr(entry.function, "__code__", None) != entry.code:
            raise UsageError(
                f"{entry.owner.replace(':', '.')}.{entry.name} is not what importing it gives, so another "
                "model would be checked. If its file was edited, import it again and rebuild the model. "
                "If it was patched, use a function of another name, without functools.wraps."
            )
        owner = pkgutil.resolve_name(entry.owner)
        if vars(owner).get(entry.name) is not entry.function:
            setattr(owner, entry.name, entry.function)


def _register_containers(containers: Sequence[Any]) -> None:
    """Register the classes that torch takes apart. An output inside any other class would not be seen."""
    for container in containers:
        if container.type not in pytree.SUPPORTED_NODES:
            pytree.register_pytree_node(
                container.type,
                container.flatten_fn,
                container.unflatten_fn,
                serialized_type_name=f"{container.type.__module__}.{container.type.__qualname__}",
                flatten_with_keys_fn=container.flatten_with_keys_fn,
            )


def _remember_sources(sources: Mapping[str, list[str]]) -> None:
    """Let a traceback, and so a node's source line, quote code that has no file."""
    for name, lines in sources.items():
        # An entry with no time of modification is never checked against a file.
        linecache.cache[name] = (sum(map(len, lines)), None, lines, name)


def _is_in_training_mode(model: torch.nn.Module) -> bool:
    """Say whether any layer is training. A graph has no mode, nor has a module that only holds weights."""
    return any(
        module.training and type(module) is not torch.nn.Module
        for module in model.modules()
        if not isinstance(module, torch.fx.GraphModule)
    )


def _flat_inputs(call: CallArguments, first_call: CallArguments) -> Tensors:
    """Return a call's tensors, with one entry for the places that share a tensor in the first call."""
    by_first_tensor = dict(zip(map(id, tensors_of(first_call)), tensors_of(call), strict=True))
    return copies(list(by_first_tensor.values()))
