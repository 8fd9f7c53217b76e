"""Runs in the warm parent: does once what each child would otherwise do again. It never loads QNN."""

import os
from collections.abc import Sequence
from importlib import import_module
from pkgutil import resolve_name

from suite.flows import flow_named
from suite.pair import known


def import_modules(modules: Sequence[str]) -> None:
    for module in ("suite.pair.stages", *modules):
        import_module(module)


def import_flows(flows: Sequence[str]) -> None:
    import_modules([module for name in flows for module in flow_named(name).modules])


def speed_up(flows: Sequence[str]) -> None:
    from suite.flows.speedups import FOR_EVERY_EXPORT

    wanted = [*FOR_EVERY_EXPORT, *(each for name in flows for each in flow_named(name).speedups)]
    for install in dict.fromkeys(each.install for each in wanted if each.applies()):
        resolve_name(install)()


def rehearse(flows: Sequence[str]) -> None:
    """Take a tiny model through the flows' Python code, whose first call imports and caches a lot."""
    from suite.core.torch_internals import copy_program, fake_rules_kept
    from suite.sources.jobs import canary
    from suite.sources.subject import TorchSubject

    model, inputs = canary()
    subject = TorchSubject(model.eval(), inputs)
    subject.export()
    # Given an SDK, a lowering's Python passes may load QNN to read its version.
    sdk, os.environ["QNN_SDK_ROOT"] = os.environ["QNN_SDK_ROOT"], ""
    with fake_rules_kept():
        for rehearsal in dict.fromkeys(each for name in flows for each in flow_named(name).rehearsals):
            resolve_name(rehearsal)(copy_program(subject.program))
    os.environ["QNN_SDK_ROOT"] = sdk
    # The judge's first call to np.quantile would import this.
    import_module("numpy.ma")
    known.findings()
