"""Runs a repro.py in a new interpreter. As a child's child it has the limits and clean-up of any pair."""

import os
import subprocess
import sys
from collections.abc import Mapping
from pathlib import Path

from suite.isolation.child import Send


def run(request: tuple[Path, Mapping[str, str]], send: Send) -> None:
    script, environment = request
    command = [sys.executable, "-X", "faulthandler", script.name]
    scratch = {"TMPDIR": os.environ["TMPDIR"]}
    send(
        code=subprocess.run(
            command, cwd=script.parent, env={**environment, **scratch}, check=False
        ).returncode
    )
