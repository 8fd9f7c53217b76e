"""Saves a module so that a child gets the very model that the user's process has.

A plain pickle names each class, and the child would import it. That fails for a class in `__main__`, in a
notebook or in a test. It also gives another model, with no error, if a file was edited or a class or a global
variable was changed since the import. So the user's own code is saved whole, which cloudpickle calls "by
value". Only where that cannot be done is it imported again, and the child then checks that it is the same.
"""

import copyreg
import linecache
import marshal
import re
import sys
import sysconfig
import threading
from collections.abc import Collection, Iterator, Mapping
from contextlib import ExitStack, suppress
from dataclasses import replace
from importlib import import_module
from importlib.machinery import SourceFileLoader
from pathlib import Path
from types import CodeType, FunctionType, ModuleType, SimpleNamespace
from typing import IO, Any

import cloudpickle
import torch

from suite.core.torch_internals import pytree
from suite.flows import PACKAGES
from suite.sources.module_file import ModuleHeader
from suite.sources.saved_module import SavedModule, UsersFunction

# Libraries of models that are slow to import, and safe to import in a warm parent.
_MODEL_LIBRARIES = ("timm", "torchvision", "transformers")
# These are never the user's own code, even where they are installed from a checkout.
_LIBRARIES = {"lowercheck", "suite", *_MODEL_LIBRARIES, *(name.replace("-", "_") for name in PACKAGES)}
_STANDARD_LIBRARY = sysconfig.get_path("stdlib") + "/"
_INSTALLED = re.compile(r"/(site|dist)-packages/")
_DEFINES_OPS = re.compile(rb"torch\.library|from torch import .*\blibrary\b|load_library|register_lowering")
# cloudpickle has one list, for all threads, of the modules that it saves by value.
_REGISTRY_LOCK = threading.Lock()


class _OnOtherDevice(ValueError):
    """The model holds a tensor that is not on the CPU."""


def save(saved: SavedModule, file: Path) -> None:
    """Write a module's file, or raise ValueError if the model cannot be pickled."""
    users_modules = _users_modules()
    classes = {base for module in saved.model.modules() for base in type(module).__mro__}
    class_modules = {cls.__module__ for cls in classes}
    importable = {name for name, module in users_modules.items() if _can_be_imported(module)}
    used = _reachable(class_modules, users_modules)
    header = ModuleHeader(
        search_path=[str(Path(folder).absolute()) for folder in sys.path],
        library_modules=sorted(
            name
            for name in class_modules
            if name.partition(".")[0] in _MODEL_LIBRARIES and name in sys.modules
        ),
        op_modules=sorted(name for name in used & importable if _defines_ops(users_modules[name])),
    )
    # An op is registered by an import, and cannot be pickled.
    attempts = [users_modules.keys() - importable]
    if importable and not header.op_modules:
        attempts.insert(0, set(users_modules))

    for by_value in attempts:
        functions = list(_users_functions(classes, used, {"__main__", *by_value}))
        try:
            whole = replace(saved, users_functions=functions, containers=[], sources={})
            _write(header, whole, file, [users_modules[name] for name in by_value])
            return
        except (OSError, _OnOtherDevice):
            raise
        except Exception as error:
            failure = error
    raise ValueError(
        f"the model cannot be pickled for the process that checks it ({type(failure).__name__}: {failure}). "
        "Remove what holds that from the model, or give torch.export.export(model, inputs) in its place."
    ) from failure


def _write(header: ModuleHeader, saved: SavedModule, file: Path, by_value: Collection[ModuleType]) -> None:
    with _REGISTRY_LOCK, ExitStack() as cleanup:
        registered = cloudpickle.list_registry_pickle_by_value()
        for module in by_value:
            if module.__name__ not in registered:
                cloudpickle.register_pickle_by_value(module)
                cleanup.callback(cloudpickle.unregister_pickle_by_value, module)
        stream: IO[bytes] = cleanup.enter_context(file.open("wb"))
        header.write(stream)
        # Unlike a pickle, `torch.save` keeps tensors that share memory together.
        pickle_module = SimpleNamespace(__name__="cloudpickle", Pickler=_pickler_for(saved))
        torch.save(saved, stream, pickle_module=pickle_module, pickle_protocol=cloudpickle.DEFAULT_PROTOCOL)


def _pickler_for(saved: SavedModule) -> type:
    """Return a pickler's class that adds to `saved.containers` and `saved.sources` as it goes."""

    class ModelPickler(cloudpickle.Pickler):
        def reducer_override(self, value: Any) -> Any:
            if isinstance(value, torch.Tensor) and not value.is_cpu:
                raise _OnOtherDevice(f"the model holds a tensor on {value.device}. Move it to the CPU.")
            if isinstance(value, torch.nn.Module) and torch.nn.utils.parametrize.is_parametrized(value):
                # torch refuses to pickle such a layer, because a plain pickle cannot name its class.
                return copyreg.__newobj__, (type(value),), vars(value)  # type: ignore[attr-defined]
            if isinstance(value, ModuleType) and type(value) is not ModuleType:
                # cloudpickle knows only plain modules, and not torch's configurations or a lazy library.
                return import_module, (value.__name__,)
            if isinstance(value, type) and value in pytree.SUPPORTED_NODES and not _is_torchs(value):
                saved.containers.append(pytree.SUPPORTED_NODES[value])
            if isinstance(value, CodeType):
                if value.co_filename in linecache.cache and not _is_installed(value.co_filename):
                    saved.sources[value.co_filename] = linecache.getlines(value.co_filename)
                # cloudpickle would drop the file's name, and no node or traceback could then give its line.
                return marshal.loads, (marshal.dumps(value),)
            return super().reducer_override(value)

    return ModelPickler


def _is_torchs(cls: type) -> bool:
    """Say whether a container is one that torch registers by itself."""
    return cls.__module__.partition(".")[0] in ("builtins", "collections", "torch")


def _is_installed(file: str) -> bool:
    return bool(_INSTALLED.search(file)) or file.startswith((_STANDARD_LIBRARY, "<frozen"))


def _users_modules() -> dict[str, ModuleType]:
    """Return each imported module, other than `__main__`, whose source is not a library's."""
    modules = {}
    for name, module in sys.modules.copy().items():
        if type(module) is not ModuleType or name.partition(".")[0] in _LIBRARIES:
            continue
        # Asking a lazy module for `__file__` could run its code, so the module's own dict is read.
        file = str(vars(module).get("__file__"))
        if module.__name__ == name != "__main__" and file.endswith(".py") and not _is_installed(file):
            modules[name] = module
    return modules


def _can_be_imported(module: ModuleType) -> bool:
    """Say whether a child would find this module by its name. One that pytest has rewritten is not alike."""
    if type(vars(module).get("__loader__")) is not SourceFileLoader:
        return False
    package = module.__name__.partition(".")[0]
    return any(finder.find_spec(package, None) for finder in sys.meta_path if hasattr(finder, "find_spec"))


def _reachable(names: Collection[str], users_modules: Mapping[str, ModuleType]) -> set[str]:
    """Return the user's modules among these, and those that they or `__main__` import, at any depth."""
    reached: set[str] = set()
    waiting = ["__main__", *(name for name in names if name in users_modules)]
    while waiting:
        name = waiting.pop()
        if name in reached or name not in sys.modules:
            continue
        reached.add(name)
        for value in list(vars(sys.modules[name]).values()):
            origin = _module_name_of(value)
            if origin in users_modules:
                waiting.append(origin)
    return reached - {"__main__"}


def _module_name_of(value: Any) -> str:
    """Name the module that a global variable is, or that it was imported from."""
    if type(value) is ModuleType:
        return value.__name__
    if issubclass(type(value), torch.library.CustomOpDef):
        return getattr(vars(value).get("_init_fn"), "__module__", "")
    return str(value.__module__) if issubclass(type(value), type | FunctionType) else ""


def _defines_ops(module: ModuleType) -> bool:
    with suppress(OSError):
        return bool(_DEFINES_OPS.search(Path(str(module.__file__)).read_bytes()))
    return False


def _users_functions(
    classes: Collection[type], used_modules: Collection[str], by_value: Collection[str]
) -> Iterator[UsersFunction]:
    """Yield the user's functions in what the child will import: the model's classes and their modules.

    In a library, each is a patch, such as another `forward` for its attention.
    """
    module_names = {"torch", "torch.nn.functional", *used_modules, *(cls.__module__ for cls in classes)}
    owners: dict[str, Any] = {
        name: sys.modules[name]
        for name in sorted(module_names)
        if name in sys.modules and name not in by_value
    }
    for cls in sorted(classes, key=str):
        if vars(owners.get(cls.__module__, object)).get(cls.__qualname__) is cls:
            owners[f"{cls.__module__}:{cls.__qualname__}"] = cls
    for owner_name, owner in owners.items():
        for name, value in list(vars(owner).items()):
            is_special = name.startswith("__") and name != "__call__"
            if type(value) is FunctionType and not is_special and _is_users(value):
                yield UsersFunction(owner=owner_name, name=name, function=value, code=value.__code__)


def _is_users(function: FunctionType) -> bool:
    """Say whether a function's code is the user's. `functools.wraps` leaves its globals as they are."""
    package = str(function.__globals__.get("__name__")).partition(".")[0]
    if package == "__main__":
        return True
    file = function.__globals__.get("__file__")
    return package not in _LIBRARIES and isinstance(file, str) and not _is_installed(file)
