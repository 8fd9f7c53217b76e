"""Stops torch repeating itself at each export. Runs in the warm parent; `--isolation fresh` has none."""

import copy
import typing
from functools import cache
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

    # Each override evaluates an annotation, and only `typing` remembers its subscripts.
    torch._ops.Callable = typing.Callable

    for keys in (
        exported_program._AUTOGRAD_ALIAS_BACKEND_KEYS_TO_OVERRIDE,
        exported_program._BACKEND_KEYS_TO_OVERRIDE,
    ):
        keys[:] = [key for key in keys if key.name.removeprefix("Autograd") in ("CPU", "Meta")]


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
)
