"""The flows by name. Only this package names ExecuTorch or ONNX Runtime, and only a child imports them."""

import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from functools import cache
from importlib import import_module, metadata
from pathlib import Path

from suite.core.errors import UsageError, unknown
from suite.flows import executorch, htp, onnxruntime
from suite.flows.base import Flow, Tensors, framework_of, precision_of
from suite.flows.causes import LogReader
from suite.flows.framework import Framework

ALIASES = {"qnn_int8": "qnn_8a8w"}
ENTRY_POINT = "lowercheck.flows"
# The controls come last.
BUILT_IN = {
    flow.name: flow for flow in sorted([*executorch.FLOWS, *onnxruntime.FLOWS], key=lambda flow: flow.control)
}
FRAMEWORKS = {framework_of(flow).name: framework_of(flow) for flow in BUILT_IN.values()}
# The packages whose versions a run records.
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
# The child's job that reports what a full QAIRT SDK adds to those packages.
SDK_FACTS = executorch.SDK_FACTS
# The source that loads and runs models on the machine of --device.
DEVICE_PROGRAM = Path(onnxruntime.__file__).with_name("device_program.py")


@cache
def _plugged_in() -> dict[str, metadata.EntryPoint]:
    return {entry.name: entry for entry in metadata.entry_points(group=ENTRY_POINT)}


def names() -> list[str]:
    """Return the name of every flow, built in or plugged in."""
    return list({**BUILT_IN, **_plugged_in()})


@cache
def flow_named(name: str) -> Flow:
    """Return the flow of this name or alias. A plug-in's flow is loaded when it is first asked for."""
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
    """Return the flows of these names and all the flows of these backends, each once."""
    chosen = [flow_named(name) for name in flow_names]
    for backend in backends:
        chosen += _flows_of_backend(backend)
    return list({flow.name: flow for flow in chosen}.values())


def _flows_of_backend(backend: str) -> list[Flow]:
    all_flows = [flow_named(name) for name in names()]
    known_backends = [flow.backend for flow in all_flows]
    if backend not in known_backends:
        raise unknown("backend", backend, known_backends)
    return [flow for flow in all_flows if flow.backend == backend]


def check_run_on_devices(flows: Sequence[Flow]) -> None:
    """Refuse the flows that --device cannot take."""
    if refused := [flow.name for flow in flows if not flow.runs_on_devices]:
        taken = [flow.name for flow in BUILT_IN.values() if flow.runs_on_devices]
        raise UsageError(
            f"--device cannot run {', '.join(refused)}. Give --flow with any of {', '.join(taken)}. "
            "For another flow, --keep-artifacts saves the model with a script that runs it on a device."
        )


def check_options(flows: Sequence[Flow], options: Mapping[str, str]) -> None:
    """Refuse a --flow-option that none of these flows knows, or that one of them cannot take."""
    known_keys = [key for flow in flows for key in flow.options]
    for key, value in options.items():
        if not known_keys:
            raise UsageError(f"the selected flows take no options, so drop --flow-option {key}={value}.")
        if key not in known_keys:
            raise unknown("option for the selected flows:", key, known_keys)
        _check_value([flow for flow in flows if key in flow.options], key, options)


def _check_value(flows: Sequence[Flow], key: str, options: Mapping[str, str]) -> None:
    """Refuse the value of one option that all these flows know, unless they all accept it."""
    value = options[key]
    for flow in flows:
        if reason := framework_of(flow).option_refusal(key, options):
            raise UsageError(f"--flow-option {key}={value} is refused: {reason}")
    for flow in flows:
        pattern = flow.options[key]
        if not re.fullmatch(pattern, value):
            raise UsageError(f"--flow-option {key}={value} is not valid: the value must match {pattern}")


@cache
def framework_for(flow: str, name: str) -> Framework:
    """Return the framework of a result, from the names of its flow and its framework.

    The framework has only its name where the flow gives no more, or is not installed here.
    """
    with suppress(UsageError):
        framework = framework_of(flow_named(flow))
        if framework.title:
            return framework
    return FRAMEWORKS.get(name) or Framework.named(name)


@cache
def log_reader(framework: Framework | None = None) -> LogReader:
    """Return a reader of this framework's logs and the built-in ones', since a plug-in may build on those."""
    frameworks = list(FRAMEWORKS.values())
    if framework:
        frameworks.insert(0, framework)
    return LogReader(htp.LOGS, list(dict.fromkeys(frameworks)))


def onnx_on_cpu(model: Path | bytes, *, optimize: bool = False) -> Callable[[Tensors], Tensors]:
    """Return a function that runs an ONNX model on the CPU. Call this only in the child."""
    return import_module("suite.flows.onnxruntime.sessions").cpu_function(model, optimize=optimize)


def siblings(flow: Flow) -> list[Flow]:
    """Return the flows that reach the same accelerator through any framework, the built-in ones first."""
    # A built-in flow's results must not depend on which plug-ins are installed.
    candidates = list(BUILT_IN) if flow.name in BUILT_IN else names()
    loaded = []
    for name in candidates:
        with suppress(UsageError):
            loaded.append(flow_named(name))
    return [other for other in loaded if not other.control and _share_accelerator(flow, other)]


def _share_accelerator(flow: Flow, other: Flow) -> bool:
    return other.backend == flow.backend or (other.uses_qairt and flow.uses_qairt)


def float_flow(flow: Flow) -> str | None:
    """Return the name of the flow that has this flow's backend and does not quantize, if there is one."""
    for other in siblings(flow):
        if other.backend == flow.backend and precision_of(other).is_float:
            return other.name
    return None
