import os
import subprocess
import sys
from contextlib import closing
from pathlib import Path

import pytest

from suite.flows import BUILT_IN
from suite.pair.execute import Executor
from suite.pair.spec import Pair, PairRequest
from suite.records.runs import Settings
from suite.sources import SUITES, CaseRef

ROOT = Path(__file__).resolve().parent.parent
os.environ["ORT_DISABLE_TELEMETRY"] = "1"


@pytest.fixture(scope="session")
def executor():
    """One warm parent for every flow, shared by the tests that need no command line."""
    with closing(Executor(list(BUILT_IN), ["suite.sources.onnx_model"])) as shared:
        yield shared


@pytest.fixture(scope="session")
def attempt(executor):
    """Runs one case of a module, or of a file in tests/fixtures, and returns its record."""

    def run(where, name, flow, dtype="float32", *, keep_artifacts=False, **settings):
        is_built_in = where in SUITES.values() or str(where).startswith("suite.")
        location = where if is_built_in else str(ROOT / "tests/fixtures" / where)
        case = CaseRef(name=name, dtype=dtype, target=str(where), location=location)
        return executor.attempt(PairRequest(Pair(case, flow), Settings(**settings), keep_artifacts))

    return run


class Command:
    """`python -m runner`, from a folder that is not the checkout."""

    def __init__(self, folder):
        self.folder = folder

    def start(self, *words, env=None, module="runner", **more):
        env = {**os.environ, **(env or {})}
        env["PYTHONPATH"] = os.pathsep.join(filter(None, [str(ROOT), env.get("PYTHONPATH")]))
        return subprocess.Popen(
            [sys.executable, "-m", module, *map(str, words)],
            cwd=self.folder,
            env=env,
            text=True,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            **more,
        )

    def __call__(self, *words, **more):
        with self.start(*words, **more) as process:
            try:
                out, err = process.communicate(timeout=600)
            finally:
                process.kill()
        return subprocess.CompletedProcess(words, process.returncode, out, err)


@pytest.fixture
def lowercheck(tmp_path):
    return Command(tmp_path)
