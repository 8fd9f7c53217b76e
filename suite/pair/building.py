"""Writes build.py, which makes a pair's lowered model without lowercheck, and runs it. Runs in the child."""

import shutil
import subprocess
import sys
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import torch

from suite.core import torch_internals
from suite.flows import BUILT_IN
from suite.flows.base import Flow, Lowered
from suite.flows.lowering import BACKEND_RUNG, Setup, Snippet, lines, listing, standalone
from suite.flows.quantizer_rewrites import quantizer_rewrites
from suite.pair.job import PairJob
from suite.pair.spec import BUILD_SCRIPT
from suite.records.result import Stage
from suite.rewrites import ONNX_APPLIER, REWRITES, TORCH_APPLIER
from suite.rewrites.source import plain_code

_CALIBRATION_FILE = "calibration.pt"
_PROGRAM_FILE = "float_model.pt2"
_DEFINE_RUN = """

def run(module, calls):
    with torch.no_grad():
        for inputs in calls:
            module(*(x.clone() for x in inputs))

"""


def built(job: PairJob, flow: Flow, lowered: Lowered, folder: Path) -> Lowered:
    """Write build.py and its inputs to `folder`, run it, and return `lowered` with the file that it made."""
    assert lowered.setup
    artifact = folder / lowered.artifact.name
    torch.save([list(inputs) for inputs in job.calibration], folder / _CALIBRATION_FILE)
    float_model = _save_float_model(job, folder)
    program = None if job.subject.onnx_model else job.subject.program
    dynamic_shapes = torch_internals.dynamic_shapes_source(program) if program else ""
    script = build_script(flow, lowered.setup, float_model, artifact.name, dynamic_shapes)
    (folder / BUILD_SCRIPT).write_text(script)

    job.stage(Stage.SERIALIZE)
    job.clock.send(progress=f"running {BUILD_SCRIPT}")
    artifact.unlink(missing_ok=True)
    if subprocess.call([sys.executable, "-P", BUILD_SCRIPT], cwd=folder):
        raise RuntimeError(f"{BUILD_SCRIPT} failed. Run it to see why")
    job.clock.send(progress="")
    return replace(lowered, artifact=artifact)


def build_script(flow: Flow, setup: Setup, float_model: str, artifact: str, dynamic_shapes: str = "") -> str:
    """Write the script that lowers the file `float_model` to the file `artifact`, both in its own folder.

    `dynamic_shapes` is the source of that argument of `torch.export.export`, if the model has dynamic sizes.
    """
    script_setup = replace(setup, in_flow=False, verbose=False, dynamic=bool(dynamic_shapes))
    steps = [snippet for snippet in flow.snippets(script_setup).values() if _helps_to_build(snippet)]
    start = _read_inputs(
        float_model, dynamic_shapes, is_onnx=setup.from_onnx, defines_run=_may_call_run(flow, steps)
    )
    docstring = (
        f"Makes {artifact} for {setup.soc} from the float model and the calibration inputs beside this file."
        "\n\nWritten by `lowercheck tune` from recipe.toml. It needs only the framework.\n"
    )
    return standalone(
        docstring, [start, _rewriting(flow, script_setup), *steps, flow.saving(f'here / "{artifact}"')]
    )


def _rewriting(flow: Flow, setup: Setup) -> Snippet:
    """Return the step that defines the recipe's rewrites, and applies them to `program` or `model`."""
    # The flow's own steps call these, and they share much of their code with the others.
    for_quantizer = [
        REWRITES[rewrite.name].function(is_onnx=flow.takes_onnx)
        for rewrite in quantizer_rewrites(setup.recipe, is_onnx=flow.takes_onnx)
    ]
    rewrites = [rewrite for rewrite in setup.recipe.rewrites if not REWRITES[rewrite.name].needs_quantizer]
    if not rewrites:
        definitions = plain_code(for_quantizer)
        code = f"\n{definitions.code}\n\n" if for_quantizer else ""
        return Snippet(stage="rewrite", code=code, imports=definitions.imports)
    applier = ONNX_APPLIER if setup.from_onnx else TORCH_APPLIER
    functions = [REWRITES[rewrite.name].function(is_onnx=setup.from_onnx) for rewrite in rewrites]
    calls = []
    for rewrite, function in zip(rewrites, functions, strict=True):
        nodes = "None" if rewrite.nodes is None else listing(rewrite.nodes)
        calls.append(f"# {rewrite.name}: {REWRITES[rewrite.name].advice}.")
        calls.append(f"{_name_in(applier)}(rewritten, {_name_in(function)}, {nodes}, calibration)")
    if setup.from_onnx:
        start, end = "rewritten = ir.from_proto(model)", "model = ir.to_proto(rewritten)"
    else:
        start, end = (
            "rewritten = program.module(check_guards=False)",
            f"program = {setup.export('rewritten')}",
        )
    definitions = plain_code([applier, *functions, *for_quantizer])
    code = lines(f"\n{definitions.code}\n\n", start, *calls, end)
    return Snippet(stage="rewrite", code=code, imports=definitions.imports)


def _name_in(function: str) -> str:
    """Return the second part of "module:function"."""
    return function.partition(":")[2]


def _save_float_model(job: PairJob, folder: Path) -> str:
    """Put the model in `folder`, with any files of its weights, and return its file's name."""
    # The script applies the rewrites itself, so it starts from the user's own model.
    program, onnx_model = job.subject.program, job.subject.onnx_model
    if not onnx_model:
        assert program
        torch.export.save(torch_internals.copy_program(program), folder / _PROGRAM_FILE)
        return _PROGRAM_FILE
    # The model gets a new name, since the artifact may have its old one.
    name = f"float_{onnx_model.name}"
    for file in onnx_model.parent.iterdir():
        shutil.copy(file, folder / name if file == onnx_model else folder)
    return name


def _helps_to_build(snippet: Snippet) -> bool:
    """Tell whether a step is needed to make the artifact, and does not only check a model or load it."""
    loads_artifact = snippet.stage == Stage.LOAD or snippet.rung == BACKEND_RUNG
    return not snippet.aside and not loads_artifact


def _may_call_run(flow: Flow, steps: Sequence[Snippet]) -> bool:
    # A plug-in that was written before `uses_run` existed does not say, and an unused `run` does no harm.
    return flow.name not in BUILT_IN or any(snippet.uses_run for snippet in steps)


def _read_inputs(float_model: str, dynamic_shapes: str, *, is_onnx: bool, defines_run: bool) -> Snippet:
    """Return the script's first step, which defines the variables that a lowering starts from."""
    imports = ["from pathlib import Path"]
    code = [
        "here = Path(__file__).parent",
        f'calibration = torch.load(here / "{_CALIBRATION_FILE}")',
    ]
    if is_onnx:
        imports.append("import onnx")
        code.append(f'model = onnx.load(here / "{float_model}")')
    else:
        code.append(f'program = torch.export.load(here / "{float_model}")')
    if dynamic_shapes:
        # A calibration call may have a size of 1, which an export would fix.
        code += ["inputs = tuple(program.example_inputs[0])", f"dynamic_shapes = {dynamic_shapes}"]
    else:
        code.append("inputs = tuple(calibration[0])")
    if defines_run:
        code.append(_DEFINE_RUN)
    return Snippet(stage="build", code=lines(*code), imports=imports)
