"""The flows by name. Only this package names ExecuTorch or ONNX Runtime, and only a child imports them."""

import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from functools import cache
from importlib import import_module, metadata
from pathlib import Path

from suite.core.errors import UsageError, unknown
from suite.flows import executorch, htp, onnxruntime
from suite.flows.base import Flow, Tensors, framework_of
from suite.flows.causes import LogReader
from suite.flows.framework import Framework

ALIASES = {"qnn_int8": "qnn_8a8w"}
ENTRY_POINT = "lowercheck.flows"
BUILT_IN = {
    flow.name: flow for flow in sorted([*executorch.FLOWS, *onnxruntime.FLOWS], key=lambda e: e.control)
}
FRAMEWORKS = {framework_of(flow).name: framework_of(flow) for flow in BUILT_IN.values()}
# The packages whose versions a run records, and the job that reports what a full SDK adds to those.
PACKAGES = (
    "executorch",
    "torch",
    "torchvision",
    "torchao",
    "onnxruntime-qnn",
    "onnxruntime",
    "onnx",
    "onnxscript",
)
SDK_FACTS = executorch.SDK_FACTS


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
        for flow in flows:
            if key in flow.options and (reason := framework_of(flow).option_refusal(key, options)):
                raise UsageError(f"--flow-option {key}={value} is refused: {reason}")
        for pattern in patterns:
            if not re.fullmatch(pattern, value):
                raise UsageError(f"--flow-option {key}={value} is not valid: the value must match {pattern}")


@cache
def framework_for(flow: str, name: str) -> Framework:
    """A result's framework. It has only a name where its flow gives no more, or is not installed here."""
    with suppress(UsageError):
        if (known := framework_of(flow_named(flow))).title:
            return known
    return FRAMEWORKS.get(name) or Framework.named(name)


@cache
def log_reader(framework: Framework | None = None) -> LogReader:
    """One that knows every built-in framework's logs too, since a plug-in may build on those."""
    return LogReader(htp.LOGS, list(dict.fromkeys(filter(None, [framework, *FRAMEWORKS.values()]))))


def onnx_on_cpu(model: Path | bytes, optimize: bool = False) -> Callable[[Tensors], Tensors]:
    """An ONNX model's reference, as a function. In the child only."""
    return import_module("suite.flows.onnxruntime.sessions").cpu_runner(model, optimize)


def siblings(flow: Flow) -> list[Flow]:
    """The flows that reach the same accelerator, through any framework. Built-in ones come first."""
    loaded = []
    for name in names() if flow.name not in BUILT_IN else BUILT_IN:
        with suppress(UsageError):
            loaded.append(flow_named(name))
    return [
        e
        for e in loaded
        if not e.control and (e.backend == flow.backend or (e.uses_qairt and flow.uses_qairt))
    ]


def float_flow(flow: Flow) -> str | None:
    """The name of the flow that is this one without quantization."""
    return next(
        (e.name for e in siblings(flow) if e.backend == flow.backend and e.precision.startswith("fp")), None
    )
