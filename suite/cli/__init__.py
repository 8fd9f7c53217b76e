"""The command line. A command's module is imported only when it is the one asked for."""

import argparse
import os
import sys
import traceback
from collections.abc import Sequence
from importlib import import_module
from typing import NoReturn

from suite.core import git_bisect
from suite.core.errors import Exit, Stop, UsageError, interruptible

COMMANDS = {
    "run": "run cases x flows (the default command)",
    "list": "print the selected ids",
    "doctor": "check the toolchain by lowering and running a tiny model",
    "explain": "name the layer that loses a model's accuracy, and the cause",
    "tune": "find the cheapest recipe that makes a model right, and build it",
    "triage": "group, confirm and reduce a run's failures, and draft issues",
    "fuzz": "run generated graphs, and triage what fails",
    "adopt": "add a finding's reduced model to the ops suite",
    "bisect": "find the release in which a pair changed",
    "report": "merge runs or shards, and write every report",
    "diff": "what broke, was fixed or changed between two runs",
    "baseline": "write or update expectations from runs",
}
_MODULES = {"list": "listing"}
_ABOUT = "Checks that PyTorch models and ops lower correctly to Qualcomm's NPU (QNN HTP)."


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise UsageError(f"{message}. See `{self.prog} --help`.")


def main(argv: Sequence[str] | None = None) -> int:
    words = list(sys.argv[1:] if argv is None else argv)
    with interruptible():
        return _run_for_git(words) if git_bisect.is_asked_for(words) else _run(words)


def _run_for_git(words: list[str]) -> int:
    """Keep git from reading as good or bad an exit that says nothing of the commit."""
    try:
        status = _run(words)
    except SystemExit:
        # argparse leaves this way after --help.
        return git_bisect.ABORT
    except Exception:
        traceback.print_exc()
        return git_bisect.ABORT
    # A mistake in the command would be the same at every commit, so it ends the search.
    return {Exit.USAGE.value: git_bisect.ABORT, Exit.INCOMPLETE.value: git_bisect.SKIP}.get(status, status)


def _run(words: list[str]) -> int:
    named = bool(words) and words[0] in COMMANDS
    command = words[0] if named else "run"
    module = import_module(f"suite.cli.{_MODULES.get(command, command)}")
    commands = "".join(f"  {name:10}{summary}\n" for name, summary in COMMANDS.items())
    parser = _Parser(
        prog=f"lowercheck {command}" if named else "lowercheck",
        description=COMMANDS[command] if named else f"{_ABOUT}\n\ncommands:\n{commands}",
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    module.add_arguments(parser)
    try:
        if not words:
            parser.print_help()
            return Exit.USAGE
        args = parser.parse_intermixed_args(words[named:])
        args.command = ["lowercheck", *words]
        status = module.main(args)
        sys.stdout.flush()
        return int(status)
    except Stop as stop:
        print(f"lowercheck: {stop}", file=sys.stderr)
        return int(stop.exit)
    except KeyboardInterrupt:
        print("lowercheck: interrupted", file=sys.stderr)
        return int(Exit.INTERRUPTED)
    except BrokenPipeError:
        # As in `lowercheck list ops | head`. Python would otherwise fail again when it flushes at exit.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return int(Exit.OK if command == "list" else Exit.INCOMPLETE)
    except OSError as error:
        print(f"lowercheck: {error}. Check that TMPDIR and the output folder have room.", file=sys.stderr)
        return int(Exit.INCOMPLETE)
