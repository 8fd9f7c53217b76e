"""Checks that the file which `build.py` makes in a clean folder gives the figures that `tune` printed.

    python -m benchmarks.rebuilt FOLDER

FOLDER is the --out of a `tune`, and this command runs where that one ran. The script runs with no QAIRT SDK
and nothing of lowercheck's. Its file is then loaded as it is, and nothing is lowered again to judge it.
"""

import argparse
import json
import math
import os
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Mapping
from contextlib import closing
from dataclasses import replace
from pathlib import Path

from benchmarks.common import python_command
from suite.isolation.child import Send
from suite.isolation.watch import Limits
from suite.pair.execute import Executor
from suite.pair.spec import BUILD_SCRIPT, Pair, PairRequest
from suite.planning.discovery import preload_for
from suite.records.codec import decode
from suite.records.generation import GENERATION
from suite.tune.deliver import PrintedFigures
from suite.tune.folder import TuneFolder

_SCRIPTS_FILES = (BUILD_SCRIPT, "calibration.pt", "float_model.*", "model.onnx.data")
_LOWERED_FILES = ("model.pte", "model_ctx.onnx", "model_qdq.onnx", "model.onnx")
_UNSET_VARIABLES = ("PYTHONPATH", "QNN_SDK_ROOT", "LD_LIBRARY_PATH")
_LIMITS = Limits(seconds=24 * 3600, memory_mb=math.inf)


def printed_figures(folder: Path) -> PrintedFigures:
    """Read what `tune` printed for the model in this folder."""
    return decode(PrintedFigures, json.loads(TuneFolder(folder).figures_file.read_bytes()))


def differences(folder: Path) -> dict[str, tuple[float, float | None]]:
    """Build the folder's model again. Return each figure that differs, as printed and as it is now."""
    printed = printed_figures(folder)
    tuned = printed.comparison.tuned.result
    request = PairRequest(
        Pair(printed.case, tuned.flow), replace(printed.settings, recipe=None), calls=printed.calls
    )
    with tempfile.TemporaryDirectory() as clean:
        rebuilt = figures_of(_built_in(Path(clean), folder), request)
    expected = {**tuned.metrics, "partitions": tuned.partitions}
    return {
        name: (value, rebuilt.get(name)) for name, value in expected.items() if rebuilt.get(name) != value
    }


def lowered_file(folder: Path) -> Path:
    """Return the lowered model that `tune` or its script has left in a folder."""
    return next(file for name in _LOWERED_FILES if (file := folder / name).exists())


def figures_of(file: Path, request: PairRequest) -> Mapping[str, float]:
    """Run a lowered file on the request's samples, and return its accuracy and its `partitions`.

    For a model with a task, `compared` counts the answers that the agreement is a share of.
    """
    with closing(Executor([request.pair.flow], preload_for([request.pair.case]))) as executor:
        job = executor.warm(rehearse=False).run("benchmarks.rebuilt:measure", (request, file), _LIMITS)
        with job as (report, _):
            if "figures" not in report.fields:
                sys.exit(f"{file} did not run:\n{report.log.decode(errors='replace')[-3000:]}")
            return dict(report.fields["figures"])


def _built_in(clean: Path, folder: Path) -> Path:
    """Copy the script and its inputs to an empty folder, run it there, and return the file that it makes."""
    for pattern in _SCRIPTS_FILES:
        for file in folder.glob(pattern):
            shutil.copy(file, clean)
    environment = {name: value for name, value in os.environ.items() if name not in _UNSET_VARIABLES}
    script = subprocess.run(
        python_command(["-I", BUILD_SCRIPT]),
        cwd=clean,
        env=environment,
        capture_output=True,
        text=True,
        check=False,
    )
    if script.returncode:
        sys.exit(f"{BUILD_SCRIPT} ended with exit status {script.returncode}:\n{script.stderr[-3000:]}")
    return lowered_file(clean)


def measure(task: tuple[PairRequest, Path], send: Send) -> None:
    """Run a lowered file on the pair's calls, and send its `figures`. Runs in a child."""
    from suite.flows import flow_named
    from suite.flows.runner import load_runner
    from suite.pair.answers import task_figures
    from suite.pair.job import Clock
    from suite.pair.stages import prepare
    from suite.sources.tensors import copies

    request, file = task
    flow = flow_named(request.pair.flow)
    job, _ = prepare(request, flow, Clock(send))
    lowered = flow.adopt(job, file, job.subject.returned)
    outputs = load_runner(flow, job, lowered).run(copies(inputs) for inputs in job.calls)
    figures = {**job.evidence.metrics(outputs), "partitions": lowered.partitions}
    if answers := task_figures(job, outputs):
        figures["compared"] = answers.record.compared
    send(figures=figures)


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("folder", type=Path, help="the folder that tune wrote")
    folder = parser.parse_args().folder
    if not TuneFolder(folder).figures_file.exists():
        sys.exit(f"{folder} holds no model of tune's. Give the --out of a tune that has finished.")
    printed = printed_figures(folder)
    task = printed.comparison.tuned.result.task
    if task and task.name == GENERATION and not printed.settings.method:
        sys.exit(f"{folder} holds several graphs, and this checks one file. Give tune a --method.")
    if changed := differences(folder):
        sys.exit("\n".join(f"{name} was {before}, and is {now}" for name, (before, now) in changed.items()))
    print("The rebuilt file gives every figure that tune printed.")


if __name__ == "__main__":
    main()
