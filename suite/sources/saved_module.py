"""The records in a module's file. `suite.api.pickling` writes them, and `module_loading` reads them."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from types import CodeType
from typing import Any

import torch

# The positional and the keyword arguments of one call.
CallArguments = tuple[tuple[Any, ...], dict[str, Any]]


@dataclass(frozen=True, kw_only=True)
class UsersFunction:
    """A function of the user's, in a class or a module that the child gets by importing it."""

    # The class or the module, as `pkgutil.resolve_name` takes it, and the function's name there.
    owner: str
    name: str
    function: Callable[..., Any]
    # The code that the user's process runs. Unpickling `function` may give other code of the same name.
    code: CodeType


@dataclass(frozen=True, kw_only=True)
class SavedModule:
    """A module with its calls, and the state of its process that a pickle of it would lose."""

    model: torch.nn.Module
    calls: Sequence[CallArguments]
    # Empty if the quantizer is to calibrate on `calls`.
    calibration: Sequence[CallArguments] = ()
    warnings: Sequence[str] = ()
    users_functions: Sequence[UsersFunction] = ()
    # The pickler fills these two as it meets classes and functions, so they must be the last fields.
    # How torch takes apart each container class, such as a registered dataclass.
    containers: list[Any] = field(default_factory=list)
    # The lines of each source that is not a file, such as a notebook's cell.
    sources: dict[str, list[str]] = field(default_factory=dict)
