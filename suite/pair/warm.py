"""Runs in the warm parent: does once what each child would otherwise do again. It never loads QNN."""

import os
from collections.abc import Sequence
from importlib import import_module

from suite.flows import flow_named
from suite.flows.builtin import BUILT_IN
from suite.isolation.child import Send


def import_modules(modules: Sequence[str]) -> None:
    for module in ("suite.pair.stages", *modules):
        import_module(module)


def import_flows(flows: Sequence[str]) -> None:
    import_modules([module for name in flows for module in flow_named(name).modules])


def speed_up(flows: Sequence[str]) -> None:
    import_module("suite.speedups").install([name for name in flows if name in BUILT_IN])


def rehearse(flows: Sequence[str]) -> None:
    """Take a tiny model through the flows' Python code, whose first call imports and caches a lot."""
    from suite.pair.loading import tiny_model
    from suite.pair.subject import TorchSubject
    from suite.torch_internals import copy_program

    model, inputs = tiny_model()
    subject = TorchSubject(model.eval(), inputs)
    subject.export()
    modules = dict.fromkeys(module for name in flows if name in BUILT_IN for module in BUILT_IN[name].modules)
    # Given an SDK, one of ExecuTorch's passes loads QNN to read its version.
    sdk, os.environ["QNN_SDK_ROOT"] = os.environ["QNN_SDK_ROOT"], ""
    for module in map(import_module, modules):
        if hasattr(module, "rehearse"):
            module.rehearse(copy_program(subject.program))
    os.environ["QNN_SDK_ROOT"] = sdk
    # The judge's first call to np.quantile would import this.
    import_module("numpy.ma")


def send_backend_opinfo(_: None, send: Send) -> None:
    """Runs in a child, because the SDK's Python package loads QNN."""
    send(backend_opinfo=import_module("suite.flows.executorch.internals").backend_opinfo_loads())
