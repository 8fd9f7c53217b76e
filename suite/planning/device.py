"""Asks the machine of --device what it is, before anything is lowered for it."""

from dataclasses import replace

from suite.core.errors import print_error
from suite.devices import asking, fit
from suite.flows import check_run_on_devices, flow_named
from suite.planning.options import Request
from suite.toolchain import HERE


def with_device_facts(request: Request) -> Request:
    """Return the request with its device's answer, and refuse a device that does not fit.

    Unless --soc was given, the models are then compiled for the device's own SoC.
    """
    settings = request.settings
    if not settings.device:
        return request
    check_run_on_devices([flow_named(name) for name in request.flows])
    facts = asking.ask(settings.device)
    for part in fit.parts_of(facts, HERE.environment(), settings.socs if request.has_chosen_soc else []):
        if part.problem:
            raise part.problem
        if part.warning:
            print_error(f"warning: {part.warning}.")
    settings = replace(settings, device_facts=facts, soc=fit.soc_of(facts) or settings.soc)
    return replace(request, settings=settings)
