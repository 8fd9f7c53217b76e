"""The prober's jobs that are no pair and no graph's. Each runs in a child."""

import os
import subprocess
import sys
import traceback
from collections.abc import Mapping, Sequence
from pathlib import Path
from pkgutil import resolve_name

import torch

from suite.graph import torch_graph
from suite.isolation.child import Send
from suite.pair.selected_calls import selected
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


def import_for_script(statements: str) -> None:
    """In a parent that only imports."""
    exec(statements, {})


def run_script_here(script: Path, send: Send) -> None:
    """As `python repro.py` would, once that has done its imports."""
    os.chdir(script.parent)
    try:
        exec(
            compile(script.read_bytes(), script.name, "exec"),
            {"__name__": "__main__", "__file__": str(script)},
        )
    except Exception as error:
        sys.stdout.flush()
        traceback.print_exception(error.with_traceback(error.__traceback__ and error.__traceback__.tb_next))
        send(code=1)
    else:
        send(code=0)


def read_graph(
    request: tuple[tuple[CaseRef, Settings, bool, Path], Sequence[int] | None, Sequence[int] | None],
    send: Send,
) -> None:
    """Read a case's graph, and keep only the chosen calls for the cuts that will be made of it."""
    reading, judged, calibrated = request
    torch_graph.read(reading, send)
    file = reading[-1] / torch_graph.TENSORS
    if judged and file.exists():
        stored = torch.load(file)
        calls, calibration = selected(stored["calls"], stored["calibration"], judged, calibrated)
        torch.save(
            stored | {"calls": calls, "calibration": [] if calibration is calls else calibration}, file
        )


def arbitrate(request: tuple[str, CaseRef, Settings], send: Send) -> None:
    arbiter, case, settings = request
    subject = load_subject(case, settings)
    expected = subject.reference(keeps_state=False)[0]
    subject.export()
    for fields in resolve_name(arbiter)(subject.program, subject.calls[0], expected):
        send(**fields)
