"""Stops torch repeating itself at each export. Runs in the warm parent; `--isolation fresh` has none."""

import copy
from collections.abc import Callable
from functools import cache, partial
from typing import Any

import torch

from suite.flows.framework import Speedup


def materialize_composite_ops_once() -> None:
    """torch looks up every composite op once a namespace, 225 times a lowering, in case one is new."""
    from torch._export import utils
    from torch.export import decomp_utils, exported_program

    materialize, collect = utils._materialize_cpp_cia_ops, utils._collect_all_valid_cia_ops
    seen: list[str] = []
    collecting = False

    def materialize_if_new() -> None:
        nonlocal seen
        if not collecting:
            registered = torch._C._dispatch_get_registrations_for_dispatch_key("CompositeImplicitAutograd")
            if registered != seen:
                materialize()
                seen = registered

    def collect_all() -> Any:
        nonlocal collecting
        materialize_if_new()
        collecting = True
        try:
            return collect()
        finally:
            collecting = False

    utils._materialize_cpp_cia_ops = materialize_if_new
    # Its answer is fixed once an op is registered, and is asked of every op outside ATen at each pass.
    utils._check_valid_to_preserve = cache(utils._check_valid_to_preserve)
    for module in (utils, decomp_utils, exported_program):
        module._collect_all_valid_cia_ops = collect_all


def override_for_present_devices_only() -> None:
    """Each decomposition pass overrides 550 ops for 21 device keys, and a child sees no accelerator."""
    from torch.export import exported_program

    py_impl = torch._ops.OperatorBase.py_impl

    def quick_py_impl(operator: Any, key: Any) -> Any:
        """Without the closure and the checks of every other kind of key."""
        if type(key) is not torch._C.DispatchKey or key in operator.py_kernels or key == python_key:
            return py_impl(operator, key)
        return partial(register, operator, key)

    def register(operator: Any, key: Any, kernel: Any) -> Any:
        operator.py_kernels[key] = kernel
        operator._dispatch_cache.clear()
        return kernel

    python_key = torch._C.DispatchKey.Python
    torch._ops.OperatorBase.py_impl = quick_py_impl
    for keys in (
        exported_program._AUTOGRAD_ALIAS_BACKEND_KEYS_TO_OVERRIDE,
        exported_program._BACKEND_KEYS_TO_OVERRIDE,
    ):
        keys[:] = [key for key in keys if key.name.removeprefix("Autograd") in ("CPU", "Meta")]


def share_unset_random_state() -> None:
    """Each trace makes 12 empty tensors under its fake mode, only to say that a GPU's seed is not set."""
    from torch._decomp.decompositions_for_rng import PhiloxState

    unset = vars(PhiloxState())
    PhiloxState.reset = lambda state: state.__dict__.update(unset)


class _Unwritten:
    """Stands for something that `recompile` makes, on the class that each graph module has to itself."""

    def __init__(self, write: Callable[[], Any], name: str) -> None:
        self._write, self._name = write, name

    def __get__(self, instance: Any, owner: type) -> Any:
        self._write()
        return getattr(owner if instance is None else instance, self._name)

    def __getattr__(self, name: str) -> Any:
        """It is also what `recompile` returns."""
        if name.startswith("__"):
            raise AttributeError(name)
        return getattr(self._write(), name)


def write_fx_code_when_needed() -> None:
    """torch.fx writes and compiles a graph's source after each pass, 300 times a lowering, and runs few."""
    recompile, made = torch.fx.GraphModule.recompile, ("forward", "_code", "_lineno_map", "_prologue_start")

    def recompile_later(module: Any) -> Any:
        kind = type(module)
        if kind.recompile is not recompile_later:
            return recompile(module)
        if info := getattr(module._graph._codegen, "pytree_info", None):
            module._in_spec, module._out_spec = info.in_spec, info.out_spec

        def write() -> Any:
            for name in made:
                if isinstance(vars(kind).get(name), _Unwritten):
                    delattr(kind, name)
            return recompile(module)

        for name in made:
            setattr(kind, name, _Unwritten(write, name))
        for name in made[1:]:
            vars(module).pop(name, None)
        module._recompile_submodules()
        return _Unwritten(write, "")

    def written_first(pickler: Callable[..., Any]) -> Callable[..., Any]:
        return lambda module, *rest: module.code and pickler(module, *rest)

    torch.fx.GraphModule.recompile = recompile_later
    for name in ("__reduce__", "__reduce_package__"):
        setattr(torch.fx.GraphModule, name, written_first(getattr(torch.fx.GraphModule, name)))


def build_onnx_registry_once() -> None:
    """The exporter parses the source of 500 translations at each export."""
    from onnxscript.function_libs.torch_lib.registration import default_registry
    from torch.onnx._internal.exporter._registration import ONNXRegistry
    from torch.onnx._internal.exporter._torchlib._torchlib_registry import get_torchlib_ops

    build = ONNXRegistry.from_torchlib
    built: dict[tuple[int, ...], Any] = {}

    def key(opset: int) -> tuple[int, ...]:
        """Changes with a new translation, and with a new op that a translation was waiting for."""
        outside_aten = [name.split(".")[0] for name in default_registry if not name.startswith("aten::")]
        return (
            opset,
            len(get_torchlib_ops()),
            sum(len(each.overloads) + len(each.complex) for each in default_registry.values()),
            sum(bool(torch._C._jit_get_schemas_for_operator(name)) for name in outside_aten),
        )

    def from_torchlib(cls: type, opset_version: int | None = None) -> Any:
        opset = opset_version or ONNXRegistry().opset_version
        if (shared := built.get(key(opset))) is None:
            # The first build imports the translations, so the key is taken after it.
            shared = build(opset)
            built[key(opset)] = shared
        # An export adds its custom translations to the registry that it gets.
        registry = copy.copy(shared)
        registry.functions = {op: list(functions) for op, functions in shared.functions.items()}
        return registry

    ONNXRegistry.from_torchlib = classmethod(from_torchlib)


FOR_EVERY_EXPORT = (
    Speedup(f"{__name__}:materialize_composite_ops_once", {"torch": "2.15"}),
    Speedup(f"{__name__}:override_for_present_devices_only", {"torch": "2.15"}),
    Speedup(f"{__name__}:share_unset_random_state", {"torch": "2.15"}),
    Speedup(f"{__name__}:write_fx_code_when_needed", {"torch": "2.15"}),
)
