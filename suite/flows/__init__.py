"""The flows by name. Only this package imports ExecuTorch or ONNX Runtime, and only in a child."""

import re
from collections.abc import Iterable, Mapping, Sequence
from functools import cache
from importlib import metadata

from suite.errors import UsageError, unknown
from suite.flows.base import Flow
from suite.flows.builtin import BUILT_IN

ALIASES = {"qnn_int8": "qnn_8a8w"}
ENTRY_POINT = "lowercheck.flows"


@cache
def _plugged_in() -> dict[str, metadata.EntryPoint]:
    return {entry.name: entry for entry in metadata.entry_points(group=ENTRY_POINT)}


def names() -> list[str]:
    return list({**BUILT_IN, **_plugged_in()})


@cache
def flow_named(name: str) -> Flow:
    name = ALIASES.get(name, name)
    if name in BUILT_IN:
        return BUILT_IN[name]
    if name not in _plugged_in():
        raise unknown("flow", name, [*names(), *ALIASES])
    entry = _plugged_in()[name]
    try:
        flow = entry.load()()
        if not isinstance(flow, Flow) or not (flow.backend and flow.framework):
            raise TypeError("it is not a subclass of suite.Flow with a backend and a framework")
    except Exception as error:
        raise UsageError(
            f"the flow {name!r} from {entry.value} does not load: {error!r}. Mend or uninstall its package."
        ) from error
    flow.name = name
    return flow


def select(flow_names: Iterable[str], backends: Iterable[str]) -> list[Flow]:
    chosen = [flow_named(name) for name in flow_names]
    for backend in backends:
        every = [flow_named(name) for name in names()]
        if backend not in (known := [flow.backend for flow in every]):
            raise unknown("backend", backend, known)
        chosen += [flow for flow in every if flow.backend == backend]
    return list({flow.name: flow for flow in chosen}.values())


def check_options(flows: Sequence[Flow], options: Mapping[str, str]) -> None:
    for key, value in options.items():
        patterns = [flow.options[key] for flow in flows if key in flow.options]
        known = [each for flow in flows for each in flow.options]
        if not known:
            raise UsageError(f"the selected flows take no options, so drop --flow-option {key}={value}.")
        if not patterns:
            raise unknown("option for the selected flows:", key, known)
        for pattern in patterns:
            if not re.fullmatch(pattern, value):
                raise UsageError(f"--flow-option {key}={value} is not valid: the value must match {pattern}")
