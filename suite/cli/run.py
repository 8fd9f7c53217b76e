"""`run`: drives pytest, so that there is one execution path and xdist is the only scheduler."""

import argparse
import os
import sys
from contextlib import closing

from suite.core.errors import CannotLoad, Exit, Stop, UsageError
from suite.planning import options

_GIT_SKIP, _GIT_ABORT = 125, 128


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.usage = "%(prog)s TARGET... [options]"
    parser.add_argument(
        "targets",
        nargs="*",
        metavar="TARGET",
        help="models, ops, opinfo, onnx, a .py, .pt2, .onnx or .pte file, a context binary, or a folder",
    )
    options.add_to(parser, options.GROUPS)
    parser.add_argument(
        "--git-bisect",
        action="store_true",
        help="exit as `git bisect run` wants: 0 good, 1 bad, 125 cannot be tested",
    )
    workers = parser.add_argument_group("workers")
    workers.add_argument(
        "-n", "--jobs", type=jobs, metavar="N", help="pairs at a time (default: from cores and free memory)"
    )
    workers.add_argument(
        "--tx", action="append", metavar="SPEC", help="a pytest-xdist worker, such as ssh=HOST"
    )


def jobs(text: str) -> int | None:
    """As in pytest, `auto` is the default, and 0 is one at a time."""
    if text == "auto":
        return None
    if int(text) < 0:
        raise ValueError(text)
    return max(int(text), 1)


def main(args: argparse.Namespace) -> int:
    if not args.git_bisect:
        return _run(args)
    try:
        status = _run(args)
    except (Stop, OSError) as stop:
        print(f"lowercheck: {stop}", file=sys.stderr)
        # A mistake in the command would mark every commit as bad, so it ends the search.
        is_mistake = isinstance(stop, UsageError) and not isinstance(stop, CannotLoad)
        return _GIT_ABORT if is_mistake else _GIT_SKIP
    return _GIT_SKIP if status in (Exit.USAGE, Exit.INCOMPLETE) else status


def _run(args: argparse.Namespace) -> int:
    request = options.request_from(args, args.targets, args.command)

    from suite.core import machine
    from suite.plugin.controller import Controller

    wanted = len(args.tx) if args.tx else args.jobs or machine.default_jobs()
    with closing(Controller(request, wanted, live=True)) as controller:
        pending = controller.plan.pairs
        if not pending:
            controller.begin([])
            return controller.conclude()
        workers = args.tx or (["popen"] * controller.jobs if controller.jobs > 1 else [])
        if not workers and request.settings.isolation == "fork":
            controller.executor.warm(rehearse=len(pending) * request.repeat > 1)

        import pytest

        from suite.plugin.hooks import ControllerHooks

        # Nothing of the user's own pytest set-up may select, reorder or rerun pairs.
        for variable in ("PYTEST_ADDOPTS", "PYTEST_PLUGINS"):
            os.environ.pop(variable, None)
        words = [
            f"--config-file={os.devnull}",
            "--rootdir=.",
            "--noconftest",
            "--disable-plugin-autoload",
            "--capture=no",
        ]
        words += [
            "--assert=plain",
            "-pno:cacheprovider",
            "-pno:faulthandler",
            "-pno:terminal",
            "-pno:tmpdir",
            "-pxdist.plugin",
            "-psuite.plugin",
        ]
        words += [f"--tx={spec}" for spec in workers] + (["--dist=load"] if workers else [])
        status = pytest.main(words, plugins=[ControllerHooks(controller, own_terminal=True)])
        ours = controller.conclude()
        return Exit.INCOMPLETE if ours is Exit.OK and status not in (0, 1) else ours
