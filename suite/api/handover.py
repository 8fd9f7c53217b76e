"""Writes a model and inputs that are in memory to files, which the command then takes like any others."""

import inspect
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch.export import ExportedProgram

from suite.api import pickling
from suite.api.calls import calls_of, describe, in_order_of, is_float64_array, require_alike, with_own_tensors
from suite.core.torch_internals import pytree
from suite.sources import module_file
from suite.sources.saved_module import CallArguments, SavedModule
from suite.sources.tensors import tensors_of

_LONGEST_NAME = 100


def hand_over(model: Any, data: Mapping[str, Any], folder: Path) -> tuple[str, dict[str, Path]]:
    """Write the files into `folder`, and return the target and the options that name them.

    `data` holds `inputs` and `calibration`, as far as they were given in memory. A `model` that is a string
    is a target already.
    """
    calls = {keyword: calls_of(given, keyword) for keyword, given in data.items()}
    if _is_exported_graph(model) and "inputs" in calls:
        model = _exported_again(model, calls["inputs"][0])
    if isinstance(model, torch.nn.Module):
        return str(_save_module(model, calls, folder)), {}
    if isinstance(model, ExportedProgram):
        calls = {keyword: _tensor_calls(model, given, keyword) for keyword, given in calls.items()}
        model = str(_save_program(model, folder))
    elif not isinstance(model, str):
        raise TypeError(
            "the model is a torch.nn.Module, an ExportedProgram, a path or an hf: name, and this is a "
            f"{type(model).__name__}."
        )
    return model, {keyword: _save_arrays(given, keyword, folder) for keyword, given in calls.items()}


def _is_exported_graph(model: Any) -> bool:
    """Say whether a model is what `ExportedProgram.module()` or `convert_pt2e` returns."""
    return isinstance(model, torch.fx.GraphModule) and any("val" in node.meta for node in model.graph.nodes)


def _exported_again(graph: torch.fx.GraphModule, call: CallArguments) -> ExportedProgram:
    """Export a graph, which cannot be pickled whole. That runs none of the user's code and no kernel."""
    try:
        return torch.export.export(graph, *with_own_tensors(call, keeps_float64=False))
    except Exception as error:
        raise ValueError(
            f"the graph cannot be exported with these inputs ({type(error).__name__}: {error}). "
            "Give inputs like those that it was first exported with."
        ) from error


def _save_module(model: torch.nn.Module, calls: Mapping[str, list[CallArguments]], folder: Path) -> Path:
    if "inputs" not in calls:
        raise TypeError("a module needs inputs that are tensors, as in check(model, (x,)).")
    _require_on_cpu({**dict(model.named_parameters()), **dict(model.named_buffers())})
    is_float64 = any(weight.dtype == torch.float64 for weight in model.parameters())
    warnings = []
    if not is_float64 and any(map(is_float64_array, pytree.tree_leaves(dict(calls)))):
        warnings.append("NumPy's float64 inputs were rounded to float32")

    first_given = calls["inputs"][0]
    _require_fitting_signature(model, first_given)
    own_calls = {
        keyword: [
            with_own_tensors(in_order_of(first_given, call), keeps_float64=is_float64) for call in given
        ]
        for keyword, given in calls.items()
    }
    for keyword, given in own_calls.items():
        require_alike(own_calls["inputs"][0], given, keyword)

    name = re.sub(r"\W+", "_", type(model).__name__)[:_LONGEST_NAME]
    file = folder / f"{name}{module_file.SUFFIX}"
    saved = SavedModule(
        model=model,
        calls=own_calls["inputs"],
        calibration=own_calls.get("calibration", ()),
        warnings=warnings,
    )
    pickling.save(saved, file)
    return file


def _require_on_cpu(weights: Mapping[str, Any]) -> None:
    for name, weight in weights.items():
        if isinstance(weight, torch.Tensor) and not weight.is_cpu:
            fix = "Load its weights first" if weight.is_meta else "Give copy.deepcopy(model).cpu()"
            raise ValueError(f"the model's {name} is on {weight.device}, and must be on the CPU. {fix}.")


def _require_fitting_signature(model: torch.nn.Module, call: CallArguments) -> None:
    """Refuse arguments that `forward` cannot take, as when a list was meant as one call."""
    # A hook may change the arguments on their way to `forward`.
    if vars(model).get("_forward_pre_hooks"):
        return
    args, kwargs = call
    try:
        inspect.signature(model.forward, follow_wrapped=False).bind(*args, **kwargs)
    except ValueError:
        # A built-in function has no signature to check.
        return
    except TypeError as error:
        raise TypeError(
            f"the inputs do not fit {type(model).__name__}.forward: {error}. A tuple holds the arguments of "
            "one call, and a list holds several calls."
        ) from None


def _save_program(program: ExportedProgram, folder: Path) -> Path:
    _require_on_cpu({**program.state_dict, **program.constants})
    file = folder / "program.pt2"
    try:
        torch.export.save(program, file)
    except OSError:
        raise
    except Exception as error:
        raise ValueError(
            f"torch.export.save cannot save the program for the process that checks it ({error}). "
            "Give the module that it was exported from."
        ) from error
    return file


def _tensor_calls(
    program: ExportedProgram, calls: Sequence[CallArguments], keyword: str
) -> list[CallArguments]:
    """Return each call as the program's tensors in order, and refuse one that is unlike its example."""
    if program.example_inputs is None:
        raise ValueError("the program has no example inputs. Set program.example_inputs = (args, kwargs).")
    example = tuple(program.example_inputs[0]), dict(program.example_inputs[1])
    example_leaves, example_layout = pytree.tree_flatten(example)
    tensor_calls: list[CallArguments] = []
    for call in calls:
        # The reader of .npz files gives each tensor the dtype that the program takes.
        own_call = with_own_tensors(in_order_of(example, call), keeps_float64=True)
        leaves, layout = pytree.tree_flatten(own_call)
        if layout != example_layout:
            raise ValueError(
                f"{keyword} has other arguments than the program was exported with, which are "
                f"{len(example[0])} by position and {list(example[1]) or 'none'} by keyword."
            )
        for expected, leaf in zip(example_leaves, leaves, strict=True):
            are_tensors = isinstance(expected, torch.Tensor) and isinstance(leaf, torch.Tensor)
            if not are_tensors and describe(leaf) != describe(expected):
                raise ValueError(
                    f"{keyword} has {describe(leaf)} where the program was exported with "
                    f"{describe(expected)}. Export it again with these arguments."
                )
        tensor_calls.append((tuple(tensors_of(leaves)), {}))
    return tensor_calls


def _save_arrays(calls: Sequence[CallArguments], keyword: str, folder: Path) -> Path:
    """Write a model file's calls as an .npz file. Keyword arguments go by the names of the file's inputs."""
    # This brings in ONNX, which takes seconds and which the check of a module does not need here.
    from suite.sources import npz

    own_calls = [with_own_tensors(in_order_of(calls[0], call), keeps_float64=True) for call in calls]
    array_calls = [pytree.tree_map(lambda leaf: _as_tensor(leaf, keyword), call) for call in own_calls]
    # A file has an input for each place, even where the first call gives one tensor twice.
    require_alike(pytree.tree_map(torch.Tensor.detach, array_calls[0]), array_calls, keyword)
    names = list(array_calls[0][1])
    tensor_calls = [tensors_of(call) for call in array_calls]
    if names and len(names) != len(tensor_calls[0]):
        raise TypeError(f"{keyword} must have one tensor under the name of each input of the model file.")
    arrays: dict[str, Any]
    if names:
        samples = zip(names, zip(*tensor_calls, strict=True), strict=True)
        arrays = {name: npz.to_array(_joined(tensors)) for name, tensors in samples}
    else:
        arrays = npz.named_arrays("input", tensor_calls)
    file = folder / f"{keyword}.npz"
    np.savez(file, **arrays)
    return file


def _as_tensor(leaf: Any, keyword: str) -> torch.Tensor:
    if isinstance(leaf, torch.Tensor):
        return leaf
    if isinstance(leaf, int | float):
        return torch.from_numpy(np.array(leaf))
    raise TypeError(f"{keyword} holds {leaf!r}, and a model file takes only tensors. Leave it out.")


def _joined(samples: Sequence[torch.Tensor]) -> torch.Tensor:
    return samples[0] if len(samples) == 1 else torch.stack(list(samples))
