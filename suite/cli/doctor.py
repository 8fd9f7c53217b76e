"""`doctor`: names what is wrong with the toolchain, and the fix."""

import argparse
from contextlib import closing

from suite.core.errors import Exit, ToolchainError

_FLOWS = ("qnn", "ort_qnn")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.usage = "%(prog)s"


def main(args: argparse.Namespace) -> int:
    from concurrent.futures import ThreadPoolExecutor

    from suite.flows import BUILT_IN, PACKAGES
    from suite.flows.base import framework_of
    from suite.toolchain import HERE, platform_problem

    environment = HERE.environment()
    problems = 0

    def show(name: str, found: str, problem: str | None) -> None:
        nonlocal problems
        problems += problem is not None
        print(f"{'FAIL' if problem else 'ok':5}{name:17}{problem or found}", flush=True)

    show("platform", f"{environment['os']}, Python {environment['python']}", platform_problem())
    for package in PACKAGES:
        show(package, HERE.version(package) or "on the path", HERE.package_problem(package))
    show("QAIRT", f"{environment['qairt']}, from {environment['qairt_from']}", HERE.qairt_problem())
    with ThreadPoolExecutor() as threads:
        for name, (found, problem) in zip(_FLOWS, threads.map(_try_flow, _FLOWS), strict=True):
            show(framework_of(BUILT_IN[name]).title, found, problem)
    print(f"\n{problems} problem(s)." if problems else "\nThe toolchain works.")
    return Exit.INCOMPLETE if problems else Exit.OK


def _try_flow(name: str) -> tuple[str, str | None]:
    from suite.flows import flow_named
    from suite.pair.execute import Executor
    from suite.records.runs import Settings
    from suite.toolchain import HERE

    try:
        HERE.require(flow_named(name).packages, needs_qairt=True)
    except ToolchainError:
        return "", "not tried, because of the above"
    try:
        with closing(Executor([name])) as executor:
            result = executor.check(name, Settings(isolation="fresh"))
    except ToolchainError as error:
        return "", str(error)
    return f"lowered a tiny model and ran it on the HTP simulator: {result.sqnr_db:.0f} dB", None
