"""Stops torch repeating itself at each export. Runs in the warm parent; `--isolation fresh` has none."""

import copy
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any, NamedTuple

import torch

from suite.flows.framework import Speedup

_COMPOSITE = torch._C.DispatchKey.CompositeImplicitAutograd


def list_composite_ops_once() -> None:
    """torch looks through every op of 45 namespaces five times a lowering, in case a composite one is new."""
    from torch._export import utils
    from torch.export import decomp_utils, exported_program

    materialize, collect = utils._materialize_cpp_cia_ops, utils._collect_all_valid_cia_ops
    py_impl = torch._ops.OperatorBase.py_impl
    seen: list[str] = []
    found: set[Any] = set()

    def collect_if_new() -> set[Any]:
        nonlocal seen, found
        if (registered := torch._C._dispatch_get_registrations_for_dispatch_key(_COMPOSITE.name)) != seen:
            materialize()
            # It would do that again for each namespace.
            utils._materialize_cpp_cia_ops = lambda: None
            try:
                seen, found = registered, collect()
            finally:
                utils._materialize_cpp_cia_ops = materialize
        return set(found)

    def watched_py_impl(operator: Any, key: Any) -> Any:
        """An op can also be made composite in Python alone."""
        if key == _COMPOSITE and operator not in found:
            seen.clear()
        return py_impl(operator, key)

    torch._ops.OperatorBase.py_impl = watched_py_impl
    # Its answer is fixed once an op is registered.
    utils._check_valid_to_preserve = cache(utils._check_valid_to_preserve)
    for module in (utils, decomp_utils, exported_program):
        module._collect_all_valid_cia_ops = collect_if_new


def override_for_present_devices_only() -> None:
    """Each decomposition pass overrides 550 ops for 21 device keys, and a child sees no accelerator."""
    from torch.export import exported_program

    for keys in (
        exported_program._AUTOGRAD_ALIAS_BACKEND_KEYS_TO_OVERRIDE,
        exported_program._BACKEND_KEYS_TO_OVERRIDE,
    ):
        keys[:] = [key for key in keys if key.name.removeprefix("Autograd") in ("CPU", "Meta")]


class _Override(NamedTuple):
    """What torch's override made of one op."""

    kernels_before: dict[Any, Any]
    kernels: dict[Any, Any]
    fake_rule: Any
    name: tuple[str, str]


def replay_overrides() -> None:
    """Each decomposition pass makes the same five kernels and a fake rule for each composite op."""
    from torch._subclasses.fake_impls import op_implementations_dict as rules
    from torch.export import exported_program

    override = exported_program._override_composite_implicit_decomp
    recorded: dict[Any, _Override] = {}

    @contextmanager
    def replayed(decompositions: dict[Any, Any]) -> Iterator[None]:
        known, new = [], {}
        for op, decomposition in decompositions.items():
            made = recorded.get(op)
            if made and op.py_kernels == made.kernels_before and op not in rules:
                known.append((op, op.py_kernels, made, decomposition))
            else:
                new[op] = decomposition
        # An op's own fake rule is not the override's.
        to_record = {op: dict(op.py_kernels) for op in new if op not in rules}
        with override(new):
            for op, before in to_record.items():
                name = op._schema.name, op._schema.overload_name
                recorded[op] = _Override(before, dict(op.py_kernels), rules[op], name)
            for op, _, made, decomposition in known:
                op.py_kernels, rules[op] = {**made.kernels, _COMPOSITE: decomposition}, made.fake_rule
                op._dispatch_cache.clear()
                torch._C._fake_dispatch_register_op_impl(*made.name)
            try:
                yield
            finally:
                for op, own_kernels, made, _ in known:
                    op.py_kernels = own_kernels
                    op._dispatch_cache.clear()
                    if rules.pop(op, None):
                        torch._C._fake_dispatch_deregister_op_impl(*made.name)

    exported_program._override_composite_implicit_decomp = replayed


def index_decompositions_once() -> None:
    """To pick a few decompositions, torch sorts all 1,100 by op, at each call."""
    from torch import _decomp

    pick = _decomp.get_decompositions
    picked: dict[tuple[Any, ...], tuple[Any, list[Any]]] = {}

    def get_decompositions(aten_ops: Any, type: str = "post_autograd") -> dict[Any, Any]:
        ops, table = tuple(aten_ops), _decomp.global_decomposition_table.get(type, {})
        if (key := (type, len(table), *map(id, ops))) not in picked:
            # Keeping the ops keeps their ids theirs.
            picked[key] = ops, list(pick(ops, type))
        return {op: table[op] for op in picked[key][1]}

    for module in list(sys.modules.values()):
        if getattr(module, "__dict__", {}).get("get_decompositions") is pick:
            vars(module)["get_decompositions"] = get_decompositions


def share_unset_random_state() -> None:
    """Each trace makes 12 empty tensors under its fake mode, only to say that a GPU's seed is not set."""
    from torch._decomp.decompositions_for_rng import PhiloxState

    unset = vars(PhiloxState())
    PhiloxState.reset = lambda state: state.__dict__.update(unset)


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


FOR_EVERY_EXPORT = tuple(
    Speedup(f"{__name__}:{each.__name__}", {"torch": "2.15"})
    for each in (
        list_composite_ops_once,
        override_for_present_devices_only,
        replay_overrides,
        index_decompositions_once,
        share_unset_random_state,
    )
)
