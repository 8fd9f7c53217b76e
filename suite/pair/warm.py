"""Runs in the warm parent: does once what each child would otherwise do again. It never loads QNN."""

import os
from collections.abc import Sequence
from functools import cache
from importlib import import_module
from pkgutil import resolve_name

from suite.flows import flow_named
from suite.pair import known


def import_modules(modules: Sequence[str]) -> None:
    """Import the code that runs a pair, and these modules too."""
    for module in ("suite.pair.stages", *modules):
        import_module(module)


def import_flows(flows: Sequence[str]) -> None:
    """Import the frameworks that the named flows use."""
    import_modules([module for name in flows for module in flow_named(name).modules])


def speed_up(flows: Sequence[str]) -> None:
    """Install, once each, the speed-ups of the named flows that apply to this toolchain's versions."""
    from suite.flows.speedups import FOR_EVERY_EXPORT

    speedups = [*FOR_EVERY_EXPORT, *(speedup for name in flows for speedup in flow_named(name).speedups)]
    for speedup in speedups:
        if speedup.applies():
            _install_once(speedup.install)


@cache
def _install_once(installer: str) -> None:
    resolve_name(installer)()


def rehearse(flows: Sequence[str]) -> None:
    """Take a tiny model through the flows' Python code, whose first call imports and caches a lot."""
    from suite.core.torch_internals import copy_program, fake_rules_kept
    from suite.sources.jobs import canary
    from suite.sources.torch_subject import TorchSubject

    model, inputs = canary()
    subject = TorchSubject(model.eval(), inputs)
    subject.export()
    rehearsals = dict.fromkeys(rehearsal for name in flows for rehearsal in flow_named(name).rehearsals)
    # Given an SDK, a lowering's Python passes may load QNN to read its version.
    sdk_root = os.environ["QNN_SDK_ROOT"]
    os.environ["QNN_SDK_ROOT"] = ""
    with fake_rules_kept():
        for rehearsal in rehearsals:
            resolve_name(rehearsal)(copy_program(subject.program))
    os.environ["QNN_SDK_ROOT"] = sdk_root
    # The judge's first call to np.quantile would import this module.
    import_module("numpy.ma")
    # The stored findings are read once, and cached.
    known.findings()
