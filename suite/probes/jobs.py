"""The jobs that run a repro script or ask a framework's arbiter. Each runs in a child."""

import os
import subprocess
import sys
import traceback
from collections.abc import Mapping, Sequence
from pathlib import Path
from pkgutil import resolve_name

from suite.isolation.child import Send
from suite.pair import rewriting
from suite.records.recipe import AppliedRewrite
from suite.records.runs import Settings
from suite.sources import CaseRef
from suite.sources.jobs import load_subject


def run_script(request: tuple[str, Path, Mapping[str, str]], send: Send) -> None:
    """Run a script in a new interpreter, which as a child's child has the limits and clean-up of any pair."""
    python, script, environment = request
    command = [python, "-X", "faulthandler", script.name]
    code = subprocess.call(command, cwd=script.parent, env={**environment, "TMPDIR": os.environ["TMPDIR"]})
    send(code=code)


def import_for_script(statements: str) -> None:
    """Do a script's imports in a warm parent, so that each child of that parent finds them done."""
    exec(statements, {})


def run_script_here(script: Path, send: Send) -> None:
    """Run a script in this process, with the output and the exit status that `python repro.py` would give."""
    os.chdir(script.parent)
    try:
        program = compile(script.read_bytes(), script.name, "exec")
        exec(program, {"__name__": "__main__", "__file__": str(script)})
    except Exception as error:
        sys.stdout.flush()
        # The first frame is this function's, which the script run alone would not show.
        script_frames = error.__traceback__.tb_next if error.__traceback__ else None
        traceback.print_exception(error.with_traceback(script_frames))
        send(code=1)
    else:
        send(code=0)


def fit_rewrites(request: tuple[CaseRef, Settings, Sequence[str]], send: Send) -> None:
    """Send as `fits` the nodes of a model that each of the named rewrites would change."""
    case, settings, names = request
    subject = load_subject(case, settings)
    subject.reference(keeps_state=True)
    subject.export()
    send(fits=rewriting.fitting(subject, map(AppliedRewrite, names)))


def arbitrate(request: tuple[str, CaseRef, Settings], send: Send) -> None:
    """Give the exported model and its right answer to an arbiter, and send each thing that it finds."""
    arbiter, case, settings = request
    subject = load_subject(case, settings)
    expected = subject.reference(keeps_state=False)[0]
    subject.export()
    for fields in resolve_name(arbiter)(subject.program, subject.calls[0], expected):
        send(**fields)
