"""Finds and builds the cases that Python code declares. Runs in the child."""

import pkgutil
import re
import sys
from collections.abc import Callable, Iterator
from importlib import import_module, util
from importlib.machinery import SourceFileLoader
from pathlib import Path
from types import ModuleType
from typing import Any

import torch

from suite.core.cases import Case, cases_in
from suite.core.torch_internals import pytree
from suite.flows.base import Tensors
from suite.sources.tensors import copies, distinct_tensors, seed_everything, tensors_of
from suite.sources.torch_subject import TorchSubject


def import_file(path: Path) -> ModuleType:
    """Import a user's file. As with `python file.py`, the file can import the modules beside it."""
    sys.path.insert(0, str(path.parent))
    name = "lowercheck_cases_" + re.sub(r"\W", "_", path.stem)
    spec = util.spec_from_file_location(name, path, loader=SourceFileLoader(name, str(path)))
    assert spec and spec.loader
    module = util.module_from_spec(spec)
    sys.modules[name] = module
    spec.loader.exec_module(module)
    return module


def cases_in_package(name: str) -> Iterator[tuple[str, list[Case]]]:
    """Yield the name and the cases of each public module in a package. `name` may also be one module."""
    folders = getattr(import_module(name), "__path__", [])
    submodules = [submodule.name for submodule in pkgutil.iter_modules(folders, f"{name}.")]
    for module_name in submodules or [name]:
        is_private = module_name.rpartition(".")[2].startswith("_")
        if not is_private:
            yield module_name, cases_in(import_module(module_name))


def build_case(case: Case, seed: int) -> TorchSubject:
    """Call a case's functions, and return its model with the inputs of all its calls."""
    torch.backends.mkldnn.enabled = case.onednn
    seed_everything(seed)
    dtype = getattr(torch, case.dtype)
    model, inputs = _model_and_inputs(case, dtype)
    set_eval_mode(model)
    args = _as_arguments(inputs, dtype)
    _require_input_of_dtype(case, args, dtype)
    shapes = case.call(case.dynamic_shapes, dtype) if callable(case.dynamic_shapes) else case.dynamic_shapes
    if dtype == torch.float16:
        model = model.half()
    subject = TorchSubject(model, args, dynamic_shapes=shapes)

    input_count = len(subject.input_names)
    if case.more_inputs:
        subject.calls = [*subject.calls, *_calls_from(case, case.more_inputs, "more_inputs", input_count)]
        subject.calibration = subject.calls
    if case.calibration:
        subject.calibration = _calls_from(case, case.calibration, "calibration", input_count)
    return subject


def _model_and_inputs(case: Case, dtype: torch.dtype) -> tuple[torch.nn.Module, Any]:
    """Call the case's own function, and check what it returns."""
    returned = case.call(case.function, dtype)
    if not (isinstance(returned, tuple) and len(returned) == 2 and isinstance(returned[0], torch.nn.Module)):
        raise TypeError(f"a case returns (module, inputs), and {case.name} returned {_type_names(returned)}")
    return returned[0], returned[1]


def set_eval_mode(model: torch.nn.Module) -> None:
    try:
        model.eval()
    except NotImplementedError:
        # A module that came from an exported graph refuses, and keeps the mode that it was exported in.
        for module in model.modules():
            module.training = False


def _as_arguments(inputs: Any, dtype: torch.dtype) -> tuple[Any, ...]:
    """Return a case's inputs as a tuple. In a float16 case, each float32 tensor is converted."""
    args = tuple(inputs) if isinstance(inputs, tuple | list) else (inputs,)
    if dtype != torch.float16:
        return args
    # A tensor that is given twice must still be one tensor afterwards.
    halves = {id(tensor): tensor.half() for tensor in tensors_of(args) if tensor.dtype == torch.float32}
    return pytree.tree_map(lambda leaf: halves.get(id(leaf), leaf), args)


def _require_input_of_dtype(case: Case, args: tuple[Any, ...], dtype: torch.dtype) -> None:
    """Refuse an integer or boolean variant of a case that would not use that dtype at all."""
    if dtype.is_floating_point or case.takes_dtype:
        return
    if all(tensor.dtype != dtype for tensor in tensors_of(args)):
        raise TypeError(f"{case.name} has no {case.dtype} input; give its function a `dtype` parameter")


def _calls_from(case: Case, function: Callable[..., Any], option: str, input_count: int) -> list[Tensors]:
    """Call the function that was given to one of `@case`'s options, and flatten each call that it returns."""
    dtype = getattr(torch, case.dtype)
    calls: list[Tensors] = [
        copies(distinct_tensors(_as_arguments(inputs, dtype))) for inputs in case.call(function, dtype)
    ]
    if not calls or any(len(inputs) != input_count for inputs in calls):
        raise TypeError(f"{option} must return a list of inputs, each laid out like the case's own")
    return calls


def _type_names(value: Any) -> str:
    """Name a value's type, or the types inside a tuple, as in "(Tensor, list)"."""
    if isinstance(value, tuple):
        return f"({', '.join(map(_type_names, value))})"
    return type(value).__name__
