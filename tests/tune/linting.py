"""Runs ruff on a generated script."""

import subprocess
import sys


def lint_errors(source):
    """Return what ruff finds wrong. A script may import late (E402), and zip without `strict` (B905)."""
    rules = ["--select", "E4,E7,E9,F,B,W", "--ignore", "E402,B905"]
    command = [sys.executable, "-m", "ruff", "check", "--isolated", "--no-cache", "--quiet", *rules, "-"]
    done = subprocess.run(command, input=source, text=True, capture_output=True, check=False)
    return done.stdout + done.stderr
