"""The `run` command. It drives pytest, so that pairs run in only one way and xdist is the only scheduler."""

import argparse
import os
from collections.abc import Sequence
from contextlib import closing
from typing import TYPE_CHECKING

from suite.core import git_bisect
from suite.core.errors import CannotLoad, Exit, Stop, UsageError, print_error
from suite.planning import options

if TYPE_CHECKING:
    from suite.plugin.controller import Controller

_PYTEST_ARGUMENTS = (
    # Nothing of the user's own pytest set-up may select, reorder or rerun pairs.
    f"--config-file={os.devnull}",
    "--rootdir=.",
    "--noconftest",
    "--disable-plugin-autoload",
    # A run captures, reports and cleans up by itself, so these parts of pytest would only be in the way.
    "--capture=no",
    "--assert=plain",
    "-pno:cacheprovider",
    "-pno:faulthandler",
    "-pno:terminal",
    "-pno:tmpdir",
    # Nothing is loaded automatically, so the two plugins that a run needs are named.
    "-pxdist.plugin",
    "-psuite.plugin",
)
# The environment variables through which the user's pytest set-up would still get in.
_PYTEST_VARIABLES = ("PYTEST_ADDOPTS", "PYTEST_PLUGINS")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.usage = "%(prog)s TARGET... [options]"
    parser.add_argument(
        "targets",
        nargs="*",
        metavar="TARGET",
        help="take the cases from a built-in suite (models, ops, opinfo or onnx), a .py file of cases, "
        "a .pt2, .onnx or .pte file, a QNN context binary, a folder of models, or hf:NAME for a pretrained "
        "model on the Hugging Face hub or in a folder",
    )
    options.add_to(parser, options.GROUPS)
    parser.add_argument(
        "--git-bisect",
        action="store_true",
        help="exit as `git bisect run` expects: with 0 for a good commit, 1 for a bad one, and 125 for one "
        "that cannot be tested",
    )
    workers = parser.add_argument_group("workers")
    add_jobs_option(workers)
    workers.add_argument(
        "--tx",
        action="append",
        metavar="SPEC",
        help="run the pairs on this pytest-xdist worker, such as ssh=HOST. Repeat the option for more",
    )


def add_jobs_option(parser: argparse._ActionsContainer) -> None:
    """Add -n to a parser, or to one of its groups."""
    parser.add_argument(
        "-n",
        "--jobs",
        type=jobs,
        metavar="N",
        help="run N pairs at a time (default: one for each core, as far as the free memory allows)",
    )


def jobs(text: str) -> int | None:
    """Parse the value of -n. As in pytest, `auto` asks for the default, and 0 means one at a time."""
    if text == "auto":
        return None
    if int(text) < 0:
        raise ValueError(text)
    return max(int(text), 1)


def main(args: argparse.Namespace) -> int:
    return _run_for_git(args) if args.git_bisect else _run(args)


def _run_for_git(args: argparse.Namespace) -> int:
    """Run the pairs, and return the status that tells `git bisect run` what they show of this commit."""
    try:
        status = _run(args)
    except (Stop, OSError) as error:
        print_error(error)
        # A mistake in the command would be the same at every commit, so it ends the search. A target that
        # does not load may well load at the next commit.
        is_mistake = isinstance(error, UsageError) and not isinstance(error, CannotLoad)
        return git_bisect.ABORT if is_mistake else git_bisect.SKIP
    return git_bisect.SKIP if status in (Exit.USAGE, Exit.INCOMPLETE) else status


def _run(args: argparse.Namespace) -> Exit:
    """Plan the run, have pytest run the pairs that have no result yet, and print the summary."""
    # The options are checked before the slow imports, so that a mistake is refused at once.
    request = options.request_from(args, args.targets, args.command)

    from suite.core import machine
    from suite.plugin.controller import Controller

    most_jobs = len(args.tx) if args.tx else (args.jobs or machine.default_jobs())
    with closing(Controller(request, most_jobs, live=True)) as controller:
        pending_pairs = controller.plan.pairs
        if not pending_pairs:
            controller.begin([])
            return controller.conclude()
        worker_specs = args.tx or _local_worker_specs(controller.jobs)
        if not worker_specs and request.settings.isolation == "fork":
            # This process will be the worker. Its warm parent imports the frameworks while pytest starts.
            attempt_count = len(pending_pairs) * request.repeat
            controller.executor.warm(rehearse=attempt_count > 1)
        return _run_under_pytest(controller, worker_specs)


def _local_worker_specs(job_count: int) -> list[str]:
    """Return xdist's description of each worker on this machine. A single job needs no worker process."""
    return ["popen"] * job_count if job_count > 1 else []


def _run_under_pytest(controller: "Controller", worker_specs: Sequence[str]) -> Exit:
    """Run the controller's pairs in a pytest session, then conclude the run and return its status."""
    import pytest

    from suite.plugin.hooks import ControllerHooks

    for variable in _PYTEST_VARIABLES:
        os.environ.pop(variable, None)
    arguments = [*_PYTEST_ARGUMENTS, *(f"--tx={spec}" for spec in worker_specs)]
    if worker_specs:
        arguments.append("--dist=load")
    pytest_status = pytest.main(arguments, plugins=[ControllerHooks(controller, caller_concludes=True)])

    status = controller.conclude()
    # If pytest itself broke down, perhaps before any pair began, the run must not look like a success.
    session_ended_normally = pytest_status in (pytest.ExitCode.OK, pytest.ExitCode.TESTS_FAILED)
    if status is Exit.OK and not session_ended_normally:
        return Exit.INCOMPLETE
    return status
