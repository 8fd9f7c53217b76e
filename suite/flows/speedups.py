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
    """Make torch list its composite ops again only when one has been added.

    torch looks through every op of 45 namespaces five times a lowering, in case a composite one is new.
    """
    from torch._export import utils
    from torch.export import decomp_utils, exported_program

    materialize, collect = utils._materialize_cpp_cia_ops, utils._collect_all_valid_cia_ops
    py_impl = torch._ops.OperatorBase.py_impl
    known_registrations: list[str] = []
    composite_ops: set[Any] = set()

    def collect_if_new() -> set[Any]:
        nonlocal known_registrations, composite_ops
        registrations = torch._C._dispatch_get_registrations_for_dispatch_key(_COMPOSITE.name)
        if registrations != known_registrations:
            materialize()
            # `collect` would materialize the ops again for each namespace.
            utils._materialize_cpp_cia_ops = lambda: None
            try:
                composite_ops = collect()
                known_registrations = registrations
            finally:
                utils._materialize_cpp_cia_ops = materialize
        return set(composite_ops)

    def watched_py_impl(operator: Any, key: Any) -> Any:
        # An op can also be made composite in Python alone, which the dispatcher does not list.
        if key == _COMPOSITE and operator not in composite_ops:
            known_registrations.clear()
        return py_impl(operator, key)

    torch._ops.OperatorBase.py_impl = watched_py_impl
    # The answer of this check is fixed once an op is registered.
    utils._check_valid_to_preserve = cache(utils._check_valid_to_preserve)
    for module in (utils, decomp_utils, exported_program):
        module._collect_all_valid_cia_ops = collect_if_new


def override_for_present_devices_only() -> None:
    """Make torch override composite ops only for the CPU and the meta device.

    Each decomposition pass overrides 550 ops for 21 device keys, and a child sees no accelerator.
    """
    from torch.export import exported_program

    for keys in (
        exported_program._AUTOGRAD_ALIAS_BACKEND_KEYS_TO_OVERRIDE,
        exported_program._BACKEND_KEYS_TO_OVERRIDE,
    ):
        keys[:] = [key for key in keys if key.name.removeprefix("Autograd") in ("CPU", "Meta")]


class _RecordedOverride(NamedTuple):
    """The kernels of one op before and under torch's override, and the fake rule that the override adds."""

    kernels_before: dict[Any, Any]
    kernels: dict[Any, Any]
    fake_rule: Any
    # The op's name, and its overload's.
    name: tuple[str, str]


def replay_overrides() -> None:
    """Record how torch overrides each composite op, and put the same kernels in place the next time.

    Each decomposition pass makes the same five kernels and a fake rule for each composite op.
    """
    from torch._subclasses.fake_impls import op_implementations_dict as rules
    from torch.export import exported_program

    override = exported_program._override_composite_implicit_decomp
    recorded: dict[Any, _RecordedOverride] = {}

    @contextmanager
    def replayed(decompositions: dict[Any, Any]) -> Iterator[None]:
        replayable, new = [], {}
        for op, decomposition in decompositions.items():
            record = recorded.get(op)
            if record and op.py_kernels == record.kernels_before and op not in rules:
                replayable.append((op, op.py_kernels, record, decomposition))
            else:
                new[op] = decomposition
        # An op's own fake rule is not the override's.
        to_record = {op: dict(op.py_kernels) for op in new if op not in rules}
        with override(new):
            for op, before in to_record.items():
                name = op._schema.name, op._schema.overload_name
                recorded[op] = _RecordedOverride(before, dict(op.py_kernels), rules[op], name)
            for op, _, record, decomposition in replayable:
                op.py_kernels = {**record.kernels, _COMPOSITE: decomposition}
                rules[op] = record.fake_rule
                op._dispatch_cache.clear()
                torch._C._fake_dispatch_register_op_impl(*record.name)
            try:
                yield
            finally:
                for op, own_kernels, record, _ in replayable:
                    op.py_kernels = own_kernels
                    op._dispatch_cache.clear()
                    if rules.pop(op, None):
                        torch._C._fake_dispatch_deregister_op_impl(*record.name)

    exported_program._override_composite_implicit_decomp = replayed


def index_decompositions_once() -> None:
    """Remember which decompositions torch picks for each list of ops.

    To pick a few decompositions, torch sorts all 1,100 by op, at each call.
    """
    from torch import _decomp

    pick = _decomp.get_decompositions
    picked: dict[tuple[Any, ...], tuple[Any, list[Any]]] = {}

    def get_decompositions(aten_ops: Any, type: str = "post_autograd") -> dict[Any, Any]:
        ops, table = tuple(aten_ops), _decomp.global_decomposition_table.get(type, {})
        key = (type, len(table), *map(id, ops))
        if key not in picked:
            # The entry holds the ops, so that no other object can take the ids in its key.
            picked[key] = ops, list(pick(ops, type))
        _, overloads = picked[key]
        return {op: table[op] for op in overloads}

    # Many modules have already imported the function by name.
    for module in list(sys.modules.values()):
        if getattr(module, "__dict__", {}).get("get_decompositions") is pick:
            vars(module)["get_decompositions"] = get_decompositions


def share_unset_random_state() -> None:
    """Make every trace share one unset random state.

    Each trace makes 12 empty tensors under its fake mode, only to say that a GPU's seed is not set.
    """
    from torch._decomp.decompositions_for_rng import PhiloxState

    unset = vars(PhiloxState())
    PhiloxState.reset = lambda state: state.__dict__.update(unset)


def build_onnx_registry_once() -> None:
    """Build the ONNX exporter's table of translations once, and give each export a copy.

    The exporter parses the source of 500 translations at each export.
    """
    from onnxscript.function_libs.torch_lib.registration import default_registry
    from torch.onnx._internal.exporter._registration import ONNXRegistry
    from torch.onnx._internal.exporter._torchlib._torchlib_registry import get_torchlib_ops

    build = ONNXRegistry.from_torchlib
    built: dict[tuple[int, ...], Any] = {}

    def key(opset: int) -> tuple[int, ...]:
        """Return a key that changes with a new translation, or a new op that a translation waits for."""
        outside_aten = [name.split(".")[0] for name in default_registry if not name.startswith("aten::")]
        return (
            opset,
            len(get_torchlib_ops()),
            sum(len(entry.overloads) + len(entry.complex) for entry in default_registry.values()),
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
    Speedup(f"{__name__}:{install.__name__}", {"torch": "2.15"})
    for install in (
        list_composite_ops_once,
        override_for_present_devices_only,
        replay_overrides,
        index_decompositions_once,
        share_unset_random_state,
    )
)
