"""The command line.

Each command is a module with `add_arguments(parser)` and `main(args)`. Only the module of the command that
was asked for is imported, and it imports slow packages inside its functions, so that --help is quick.
"""

import argparse
import os
import sys
import traceback
from collections.abc import Sequence
from importlib import import_module
from types import ModuleType
from typing import NoReturn

from suite.core import git_bisect
from suite.core.errors import Exit, Stop, UsageError, interruptible, print_error

COMMANDS = {
    "run": "Lower each model with each flow, run it, and check its outputs. This is the default.",
    "list": "Print the ids of the pairs that `run` would select.",
    "doctor": "Check the toolchain by lowering and running a tiny model.",
    "explain": "Name the layer that loses a model's accuracy, and the cause.",
    "tune": "Find the cheapest recipe that makes a model right, and build it.",
    "triage": "Group, confirm and reduce a run's failures, and draft issues.",
    "fuzz": "Run small random models, and triage those that fail.",
    "adopt": "Add a finding's reduced model to the ops suite.",
    "bisect": "Find the release in which a pair changed.",
    "report": "Merge runs or shards, and write every report.",
    "diff": "List what broke, was fixed or changed between two runs.",
    "baseline": "Record the outcomes that later runs should expect.",
}
_DEFAULT_COMMAND = "run"
# The commands whose module has another name.
_MODULES = {"list": "listing"}
_ABOUT = """\
Checks that PyTorch models and ops lower correctly to Qualcomm's NPU (QNN HTP).

A case is a model with its inputs. A flow lowers a model to one backend at one
precision. A pair is one case in one flow."""


class _Parser(argparse.ArgumentParser):
    """Raises UsageError for a bad command line, where argparse would print its usage and exit."""

    def error(self, message: str) -> NoReturn:
        raise UsageError(f"{message}. See `{self.prog} --help`.")


def main(argv: Sequence[str] | None = None) -> int:
    """Run a command line, which is this process's own by default, and return its exit status."""
    words = list(sys.argv[1:] if argv is None else argv)
    with interruptible():
        return _run_for_git(words) if git_bisect.is_asked_for(words) else _run(words)


def _run_for_git(words: list[str]) -> int:
    """Run a command for `git bisect run`, which must not take an unrelated error for a bad commit."""
    try:
        status = _run(words)
    except SystemExit:
        # argparse leaves this way after --help.
        return git_bisect.ABORT
    except Exception:
        traceback.print_exc()
        return git_bisect.ABORT
    if status == Exit.USAGE:
        # A mistake in the command would be the same at every commit, so it ends the search.
        return git_bisect.ABORT
    if status == Exit.INCOMPLETE:
        return git_bisect.SKIP
    return status


def _run(words: list[str]) -> int:
    """Run a command, and turn each error that a user can mend into one line and an exit status."""
    named_command = words[0] if words and words[0] in COMMANDS else None
    module = _module_of(named_command or _DEFAULT_COMMAND)
    parser = _parser_for(named_command)
    module.add_arguments(parser)
    try:
        if not words:
            parser.print_help()
            return Exit.USAGE
        args = parser.parse_intermixed_args(words[1:] if named_command else words)
        args.command = ["lowercheck", *words]
        status = module.main(args)
        # A closed pipe must raise here, where it is handled, and not when Python exits.
        sys.stdout.flush()
        return int(status)
    except Stop as stop:
        print_error(stop)
        return int(stop.exit)
    except KeyboardInterrupt:
        print_error("interrupted")
        return int(Exit.INTERRUPTED)
    except BrokenPipeError:
        # The reader has gone, as in `lowercheck list ops | head`. Without a new standard output, Python
        # would fail again when it flushes at exit.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return int(Exit.OK if named_command == "list" else Exit.INCOMPLETE)
    except OSError as error:
        print_error(f"{error}. Check that TMPDIR and the output folder have room.")
        return int(Exit.INCOMPLETE)


def _module_of(command: str) -> ModuleType:
    return import_module(f"suite.cli.{_MODULES.get(command, command)}")


def _parser_for(named_command: str | None) -> argparse.ArgumentParser:
    """Return a parser with no arguments yet. If no command was named, its help lists them all."""
    if named_command:
        program = f"lowercheck {named_command}"
        description = COMMANDS[named_command]
    else:
        program = "lowercheck"
        command_lines = "".join(f"  {name:10}{summary}\n" for name, summary in COMMANDS.items())
        description = f"{_ABOUT}\n\ncommands:\n{command_lines}"
    return _Parser(program, description=description, formatter_class=argparse.RawDescriptionHelpFormatter)
