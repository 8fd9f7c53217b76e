"""The `doctor` command. It says what is wrong with the toolchain, and how to mend it."""

import argparse
from collections.abc import Iterator
from contextlib import closing
from dataclasses import dataclass

from suite.core.errors import Exit, ToolchainError

# One flow of each framework.
_FLOWS = ("qnn", "ort_qnn")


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
    parser.usage = "%(prog)s"


def main(args: argparse.Namespace) -> int:
    problem_count = 0
    for state in _part_states():
        print(state, flush=True)
        if state.problem:
            problem_count += 1
    if problem_count:
        print(f"\n{problem_count} problem(s).")
        return Exit.INCOMPLETE
    print("\nThe toolchain works.")
    return Exit.OK


def _part_states() -> Iterator[_PartState]:
    """Yield the state of the platform, each package and QAIRT at once, and then of each framework."""
    from concurrent.futures import ThreadPoolExecutor

    from suite.flows import PACKAGES
    from suite.toolchain import HERE, platform_problem

    environment = HERE.environment()
    yield _PartState("platform", f"{environment['os']}, Python {environment['python']}", platform_problem())
    for package in PACKAGES:
        yield _PartState(package, HERE.version(package) or "on the path", HERE.package_problem(package))
    qairt = f"{environment['qairt']}, from {environment['qairt_from']}"
    yield _PartState("QAIRT", qairt, HERE.qairt_problem())
    # Each thread only waits for a process of its own, so the frameworks are tried at the same time.
    with ThreadPoolExecutor() as threads:
        yield from threads.map(_try_tiny_model, _FLOWS)


def _try_tiny_model(flow_name: str) -> _PartState:
    """Lower and run a tiny model in one flow, and return what that shows of the flow's framework."""
    from suite.flows import flow_named
    from suite.flows.base import framework_of
    from suite.pair.execute import Executor
    from suite.records.runs import Settings
    from suite.toolchain import HERE

    flow = flow_named(flow_name)
    framework = framework_of(flow).title
    try:
        HERE.require(flow.packages, needs_qairt=True)
    except ToolchainError:
        return _PartState(framework, problem="not tried, because of the above")
    try:
        with closing(Executor([flow_name])) as executor:
            result = executor.check(flow_name, Settings(isolation="fresh"))
    except ToolchainError as error:
        return _PartState(framework, problem=str(error))
    outcome = f"lowered a tiny model and ran it on the HTP simulator: {result.sqnr_db:.0f} dB"
    return _PartState(framework, outcome)
