"""The prober's jobs that are no pair and no graph's. Each runs in a child."""

import os
import subprocess
from collections.abc import Mapping
from pathlib import Path
from pkgutil import resolve_name

from suite.isolation.child import Send
from suite.records.runs import Settings
from suite.sources import CaseRef
from suite.sources.jobs import load_subject


def run_script(request: tuple[str, Path, Mapping[str, str]], send: Send) -> None:
    """In a new interpreter. As a child's child it has the limits and clean-up of any pair."""
    python, script, environment = request
    command = [python, "-X", "faulthandler", script.name]
    send(
        code=subprocess.call(command, cwd=script.parent, env={**environment, "TMPDIR": os.environ["TMPDIR"]})
    )


def arbitrate(request: tuple[str, CaseRef, Settings], send: Send) -> None:
    arbiter, case, settings = request
    subject = load_subject(case, settings)
    expected = subject.reference(keeps_state=False)[0]
    subject.export()
    for fields in resolve_name(arbiter)(subject.program, subject.calls[0], expected):
        send(**fields)
