"""Measures how much lowercheck adds to a plain script that exports, lowers and runs a pretrained model.

python -m benchmarks.share [--model NAME...] [--flow NAME...] [--samples N]
"""

import argparse
import os
import resource
import tempfile
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from benchmarks.common import COMPLETED, time_python
from suite.isolation import linux
from suite.isolation.child import Send
from suite.isolation.launcher import Launcher
from suite.planning.discovery import Discovery
from suite.records.result import Result
from suite.records.runs import Settings, load_run
from suite.sources import CaseRef
from suite.toolchain import HERE

# Each model's name on the hub, and its sizes for --dim.
MODELS: Mapping[str, tuple[str, Mapping[str, int]]] = {
    "distilbert": ("distilbert/distilbert-base-uncased-finetuned-sst-2-english", {"sequence": 32}),
    "resnet18": ("timm/resnet18.a1_in1k", {}),
    "minilm": ("sentence-transformers/all-MiniLM-L6-v2", {"sequence": 32}),
}
FLOWS = ("qnn", "qnn_16a8w", "ort_qnn", "ort_qnn_16a8w")


@dataclass(frozen=True)
class CommandTime:
    """The seconds that a command took: on the clock, and on the CPU in all of its processes."""

    wall: float
    cpu: float


def measure(
    arguments: Sequence[object], env: Mapping[str, str] | None, statuses: Sequence[int]
) -> CommandTime:
    """Run the interpreter with these arguments, and time it from its start to its exit."""
    cpu_before = cpu_seconds_of_children()
    wall = time_python(arguments, env=env, accepted_statuses=statuses)
    # A process counts only once it has been waited for, so this waits for any that outlived the command.
    with suppress(ChildProcessError):
        while True:
            os.wait()
    return CommandTime(wall, cpu_seconds_of_children() - cpu_before)


def cpu_seconds_of_children() -> float:
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


def save_calls(request: tuple[CaseRef, Settings, Path], send: Send) -> None:
    """Save the inputs that lowercheck makes for a model, so that the script gets the same. In a child."""
    import torch

    from suite.sources.jobs import load_subject
    from suite.sources.torch_subject import TorchSubject

    case, settings, file = request
    subject = load_subject(case, settings)
    assert isinstance(subject, TorchSubject)
    saved = {
        "class": type(subject.flat.model).__name__,
        "folder": str(Path(case.location).parent),
        "input_names": list(subject.input_names),
        "calls": list(map(tuple, subject.calls)),
        "calibration": list(map(tuple, subject.calibration)),
    }
    torch.save(saved, file)


def prepare(dims_by_model: Mapping[str, Mapping[str, int]], folder: Path) -> None:
    """Download each model and save its inputs in the folder. Neither side is timed for that."""
    with Launcher() as launcher:
        # The children must be able to import this module, which is no part of the installed package.
        launcher.warm("site:addsitedir", str(Path(__file__).parent.parent))
        for model, dims in dims_by_model.items():
            settings = Settings(dims=dims)
            discovery = Discovery(launcher, settings)
            (case,) = discovery.cases(f"hf:{MODELS[model][0]}")
            discovery.ask("benchmarks.share:save_calls", (case, settings, folder / f"{model}.pt"), model)


def time_script(model: str, flow: str, folder: Path) -> CommandTime:
    # The script gets the same QAIRT and threads as lowercheck's children, but not their slower malloc.
    env = HERE.child_environment(Path(tempfile.mkdtemp(dir=folder)))
    del env["GLIBC_TUNABLES"]
    return measure(["-m", "benchmarks.plain_pretrained", flow, folder / f"{model}.pt"], env, [0])


def time_lowercheck(
    model: str, flow: str, dims: Mapping[str, int], folder: Path
) -> tuple[CommandTime, Result]:
    out = folder / f"{model}-{flow}"
    command = ["-m", "runner", f"hf:{MODELS[model][0]}", "--flow", flow, "--no-estimate", "--out", out]
    for name, size in dims.items():
        command += ["--dim", f"{name}={size}"]
    command_time = measure(command, None, COMPLETED)
    (result,) = load_run(out).results
    if not result.outputs:
        raise SystemExit(f"{result.id} was not run to its end: {result.status}: {result.message}")
    return command_time, result


def row(model: str, result: Result, script: CommandTime, lowercheck: CommandTime) -> str:
    cells = [model, f"`{result.flow}`", f"`{result.status}`"]
    for plain_seconds, seconds in [(script.cpu, lowercheck.cpu), (script.wall, lowercheck.wall)]:
        cells += [f"{plain_seconds:.1f} s", f"{seconds:.1f} s", f"{seconds / plain_seconds - 1:+.0%}"]
    return f"| {' | '.join(cells)} |"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", nargs="+", choices=MODELS, default=list(MODELS))
    parser.add_argument("--flow", nargs="+", choices=FLOWS, default=FLOWS[:2])
    parser.add_argument("--samples", type=int, default=2, help="how many to run, and to calibrate on")
    args = parser.parse_args()
    counts = {"samples": args.samples, "calibration": args.samples}
    dims_by_model = {model: {**MODELS[model][1], **counts} for model in args.model}
    linux.adopt_orphans()

    stage_lines = []
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        prepare(dims_by_model, folder)
        print(
            "| model | flow | status | script, CPU | ours, CPU | added | script, wall | ours, wall | added |"
        )
        print("|---|---|---|" + "--:|" * 6)
        for model, dims in dims_by_model.items():
            for flow in args.flow:
                script = time_script(model, flow, folder)
                lowercheck, result = time_lowercheck(model, flow, dims, folder)
                print(row(model, result, script, lowercheck), flush=True)
                stages = ", ".join(
                    f"{stage} {seconds:.1f}" for stage, seconds in result.stage_seconds.items()
                )
                stage_lines.append(f"{model} on {flow}, {result.calls} calls: {stages}")
    print("\nThe wall seconds of lowercheck's stages:", *stage_lines, sep="\n")


if __name__ == "__main__":
    main()
