"""The `doctor` command. It says what is wrong with the toolchain or with a device, and how to mend it."""

import argparse
from collections.abc import Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass
from typing import TYPE_CHECKING

from suite.core.errors import Exit, Stop, ToolchainError, UsageError

if TYPE_CHECKING:
    from suite.records.runs import Settings

# One flow of each framework.
_FLOWS = ("qnn", "ort_qnn")
# The flows that a device is tried with: the second is for an SoC that has no fp16.
_DEVICE_FLOW, _QUANTIZED_DEVICE_FLOW = "ort_qnn", "ort_qnn_8a8w"


@dataclass(frozen=True)
class _PartState:
    """The state of one part of the toolchain."""

    part: str
    # What to print if the part works, such as its version.
    description: str = ""
    # What is wrong with the part and how to mend it, or None if it works.
    problem: str | None = None

    def __str__(self) -> str:
        verdict = "FAIL" if self.problem else "ok"
        return f"{verdict:5}{self.part:17}{self.problem or self.description}"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.usage = "%(prog)s [--device SPEC [--soc NAME]]"
    parser.add_argument(
        "--device",
        metavar="SPEC",
        help="check this machine too, as in ssh=USER@HOST//python=PATH, and run the tiny model there",
    )
    parser.add_argument("--soc", metavar="NAME", help="check the device against this chip (default: its own)")


def main(args: argparse.Namespace) -> int:
    from suite.devices import spec
    from suite.planning.options import socs_from

    socs = socs_from([args.soc]) if args.soc else []
    if args.device is not None:
        spec.parse(args.device)
    elif socs:
        raise UsageError("--soc is for the check of a device. Drop it, or give --device.")
    problem_count = 0
    for state in _part_states(args.device, socs):
        print(state, flush=True)
        if state.problem:
            problem_count += 1
    if problem_count:
        print(f"\n{problem_count} problem(s).")
        return Exit.INCOMPLETE
    print("\nThe toolchain and the device work." if args.device else "\nThe toolchain works.")
    return Exit.OK


def _part_states(device: str | None, socs: Sequence[str]) -> Iterator[_PartState]:
    """Yield the state of the platform, each package and QAIRT, and then of a device or each framework."""
    from concurrent.futures import ThreadPoolExecutor

    from suite.flows import PACKAGES
    from suite.records.runs import Settings
    from suite.toolchain import HERE, platform_problem

    environment = HERE.environment()
    yield _PartState("platform", f"{environment['os']}, Python {environment['python']}", platform_problem())
    for package in PACKAGES:
        yield _PartState(package, HERE.version(package) or "on the path", HERE.package_problem(package))
    qairt = f"{environment['qairt']}, from {environment['qairt_from']}"
    yield _PartState("QAIRT", qairt, HERE.qairt_problem())
    if device:
        yield from _device_states(device, socs)
        return
    # Each thread only waits for a process of its own, so the frameworks are tried at the same time.
    with ThreadPoolExecutor() as threads:
        yield from threads.map(lambda flow: _try_tiny_model(flow, Settings(isolation="fresh")), _FLOWS)


def _device_states(device: str, socs: Sequence[str]) -> Iterator[_PartState]:
    """Yield the state of the connection and of each part of a device, and then of a tiny model on it."""
    from suite.devices import asking, fit
    from suite.flows.htp import SOCS_WITHOUT_FP16
    from suite.records.runs import DEFAULT_SOC, Settings
    from suite.toolchain import HERE

    try:
        facts = asking.ask(device)
    except asking.DeviceUnreachable as error:
        yield _PartState("device", problem=str(error))
        return
    parts = list(fit.parts_of(facts, HERE.environment(), socs))
    for part in parts:
        description = f"{part.description}: {part.warning}" if part.warning else part.description
        yield _PartState(f"device {part.name}", description, str(part.problem) if part.problem else None)
    if any(part.problem for part in parts):
        return
    soc = fit.soc_of(facts) or next(iter(socs), DEFAULT_SOC)
    flow = _QUANTIZED_DEVICE_FLOW if soc in SOCS_WITHOUT_FP16 else _DEVICE_FLOW
    yield _try_tiny_model(flow, Settings(isolation="fresh", soc=soc, device=device, device_facts=facts))


def _try_tiny_model(flow_name: str, settings: "Settings") -> _PartState:
    """Lower and run a tiny model in one flow, and return what that shows of the flow's framework."""
    from suite.flows import flow_named
    from suite.flows.base import framework_of
    from suite.pair.execute import Executor
    from suite.toolchain import HERE

    flow = flow_named(flow_name)
    framework = framework_of(flow).title
    try:
        HERE.require(flow.packages, needs_qairt=True)
    except ToolchainError:
        return _PartState(framework, problem="not tried, because of the above")
    try:
        with closing(Executor([flow_name])) as executor:
            result = executor.check(flow_name, settings)
    except Stop as error:
        return _PartState(framework, problem=str(error))
    place = "the HTP simulator"
    if result.device:
        place = "the device's HTP" if result.on_device else "the device's HTP simulator"
    return _PartState(framework, f"lowered a tiny model and ran it on {place}: {result.sqnr_db:.0f} dB")
