"""Finds and builds the cases that Python code declares. Runs in the child."""

import pkgutil
import re
import sys
from collections.abc import Iterator
from importlib import import_module, util
from importlib.machinery import SourceFileLoader
from pathlib import Path
from types import ModuleType
from typing import Any

import torch

from suite.core.cases import Case, cases_in
from suite.core.torch_internals import pytree
from suite.flows.base import Tensors
from suite.sources.subject import TorchSubject, copies, distinct_tensors, seed_everything, tensors_of


def import_file(path: Path) -> ModuleType:
    # As `python file.py` would, so that it can import the modules beside it.
    sys.path.insert(0, str(path.parent))
    name = "lowercheck_cases_" + re.sub(r"\W", "_", path.stem)
    spec = util.spec_from_file_location(name, path, loader=SourceFileLoader(name, str(path)))
    assert spec and spec.loader
    module = sys.modules[name] = util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


def cases_in_package(name: str) -> Iterator[tuple[str, list[Case]]]:
    """Of each of its public modules, or of `name` itself if that is a module."""
    inside = [
        each.name for each in pkgutil.iter_modules(getattr(import_module(name), "__path__", []), f"{name}.")
    ]
    for module in inside or [name]:
        if not module.rpartition(".")[2].startswith("_"):
            yield module, cases_in(import_module(module))


def build_case(case: Case, seed: int) -> TorchSubject:
    torch.backends.mkldnn.enabled = case.onednn
    seed_everything(seed)
    dtype = getattr(torch, case.dtype)
    built = case.call(case.function, dtype)
    if not (isinstance(built, tuple) and len(built) == 2 and isinstance(built[0], torch.nn.Module)):
        raise TypeError(f"a case returns (module, inputs), and {case.name} returned {_described(built)}")
    model = built[0]
    try:
        model.eval()
    except NotImplementedError:
        # A module that came from an exported graph refuses, and keeps the mode that it was exported in.
        for module in model.modules():
            module.training = False

    def arguments(inputs: Any) -> tuple[Any, ...]:
        args = tuple(inputs) if isinstance(inputs, tuple | list) else (inputs,)
        if dtype != torch.float16:
            return args
        halved = {id(each): each.half() for each in tensors_of(args) if each.dtype == torch.float32}
        return pytree.tree_map(lambda leaf: halved.get(id(leaf), leaf), args)

    args = arguments(built[1])
    if (
        not dtype.is_floating_point
        and not case.takes_dtype
        and dtype not in {t.dtype for t in tensors_of(args)}
    ):
        raise TypeError(f"{case.name} has no {case.dtype} input; give its function a `dtype` parameter")
    shapes = case.call(case.dynamic_shapes, dtype) if callable(case.dynamic_shapes) else case.dynamic_shapes
    subject = TorchSubject(model.half() if dtype == torch.float16 else model, args, dynamic_shapes=shapes)

    def calls_from(function: Any, option: str) -> list[Tensors]:
        calls: list[Tensors] = [
            copies(distinct_tensors(arguments(inputs))) for inputs in case.call(function, dtype)
        ]
        if not calls or any(len(inputs) != len(subject.input_names) for inputs in calls):
            raise TypeError(f"{option} must return a list of inputs, each laid out like the case's own")
        return calls

    if case.more_inputs:
        subject.calls = subject.calibration = [*subject.calls, *calls_from(case.more_inputs, "more_inputs")]
    if case.calibration:
        subject.calibration = calls_from(case.calibration, "calibration")
    return subject


def _described(value: Any) -> str:
    return f"({', '.join(map(_described, value))})" if isinstance(value, tuple) else type(value).__name__
