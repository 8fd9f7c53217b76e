"""Writes build.py, which makes a pair's lowered model without lowercheck, and runs it. Runs in the child."""

import shutil
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import torch

from suite.flows.base import Flow, Lowered
from suite.flows.lowering import Snippet, lines, standalone
from suite.pair.job import PairJob
from suite.pair.spec import BUILD_SCRIPT
from suite.records.result import Stage

_RUN = """

def run(module, calls):
    with torch.no_grad():
        for inputs in calls:
            module(*(x.clone() for x in inputs))

"""


def built(job: PairJob, flow: Flow, lowered: Lowered, folder: Path) -> Lowered:
    """`lowered`, with the file that the script made in place of its own."""
    assert lowered.setup
    setup, name = replace(lowered.setup, in_flow=False, verbose=False, dynamic=False), lowered.artifact.name
    torch.save([list(inputs) for inputs in job.calibration], folder / "calibration.pt")
    loading = ['calibration = torch.load(here / "calibration.pt")', "inputs = tuple(calibration[0])"]
    if job.onnx_model:
        for file in job.onnx_model.parent.iterdir():
            shutil.copy(file, folder / f"float_{file.name}" if file == job.onnx_model else folder)
        loading.append(f'model = onnx.load(here / "float_{job.onnx_model.name}")')
    else:
        torch.export.save(job.program(), folder / "float_model.pt2")
        loading.append('program = torch.export.load(here / "float_model.pt2")')

    steps = [each for each in flow.snippets(setup).values() if not each.aside and each.rung != "backend"]
    steps = [each for each in steps if each.stage != Stage.LOAD]
    calibrates = any("run(" in each.code for each in steps)
    imports = ["from pathlib import Path", *["import onnx"] * bool(job.onnx_model)]
    start = Snippet(
        stage="build",
        code=lines("here = Path(__file__).parent", *loading, _RUN * calibrates),
        imports=imports,
    )
    about = (
        f"Makes {name} for {job.soc} from the float model and the calibration inputs beside this file.\n\n"
    )
    about += "Written by `lowercheck tune` from recipe.toml. It needs only the framework.\n"
    (folder / BUILD_SCRIPT).write_text(standalone(about, [start, *steps, flow.saving(f'here / "{name}"')]))

    job.stage(Stage.SERIALIZE)
    (folder / name).unlink(missing_ok=True)
    if subprocess.call([sys.executable, "-P", BUILD_SCRIPT], cwd=folder):
        raise RuntimeError(f"{BUILD_SCRIPT} failed. Run it to see why")
    return replace(lowered, artifact=folder / name)
