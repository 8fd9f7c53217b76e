"""Stops torch repeating itself at each export. Runs in the warm parent; `--isolation fresh` has none of it.

Each speed-up replaces a private name, so each is left out on a version that it was not written for.
"""

import copy
import re
import typing
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass
from functools import cache
from importlib import import_module
from typing import Any

import torch

from suite import toolchain


def _materialize_composite_ops_once() -> None:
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


def _override_for_present_devices_only() -> None:
    """Each decomposition pass overrides 550 ops for 21 device keys, and a child sees no accelerator."""
    from torch.export import exported_program

    # Each override evaluates an annotation, and only `typing` remembers its subscripts.
    torch._ops.Callable = typing.Callable

    for keys in (
        exported_program._AUTOGRAD_ALIAS_BACKEND_KEYS_TO_OVERRIDE,
        exported_program._BACKEND_KEYS_TO_OVERRIDE,
    ):
        keys[:] = [key for key in keys if key.name.removeprefix("Autograd") in ("CPU", "Meta")]


def _build_onnx_registry_once() -> None:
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


def _parse_qnn_options_once() -> None:
    import_module("suite.flows.executorch.internals").cache_option_parsing()


@dataclass(frozen=True)
class Speedup:
    install: Callable[[], None]
    # Each package's major.minor.
    written_for: Mapping[str, str]
    # The prefix of the flows that gain; empty for all.
    flows: str = ""


SPEEDUPS = (
    Speedup(_materialize_composite_ops_once, {"torch": "2.15"}),
    Speedup(_override_for_present_devices_only, {"torch": "2.15"}),
    Speedup(_build_onnx_registry_once, {"torch": "2.15", "onnxscript": "0.7"}, "ort_"),
    Speedup(_parse_qnn_options_once, {"executorch": "1.6"}, "qnn"),
)


def applicable(
    flows: Collection[str], version: Callable[[str], str | None] = toolchain.version
) -> list[Speedup]:
    def is_release(package: str, series: str) -> bool:
        # A nightly or a source build (2.15.0.dev1, 2.15.0a0+git) may differ from the release.
        return bool(re.fullmatch(rf"{re.escape(series)}\.\d+(\+(cpu|cu\d+))?", version(package) or ""))

    return [
        speedup
        for speedup in SPEEDUPS
        if any(flow.startswith(speedup.flows) for flow in flows)
        and all(is_release(package, series) for package, series in speedup.written_for.items())
    ]


def install(flows: Collection[str]) -> None:
    for speedup in applicable(flows):
        speedup.install()
