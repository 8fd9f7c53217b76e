"""Reads Qualcomm's published times, and has lowercheck estimate the same models. `latency` fits the two."""

import csv
import subprocess
import sys
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

from benchmarks.common import python_command
from suite.flows.htp.graph_estimate import ESTIMATED_SOC, on_chip_megabytes
from suite.records.cost import Cost
from suite.records.result import Result
from suite.records.runs import load_run, read_manifest
from suite.toolchain import HERE

TIMES_FILE = Path(__file__).with_name("data") / "device_latency.csv"
_FLOWS = {"fp16": "ort_qnn", "8a8w": "ort_qnn_8a8w", "16a8w": "ort_qnn_16a8w"}
_IMAGE_SIZE = 224


@dataclass(frozen=True, kw_only=True)
class PublishedTime:
    """The time of one call of one of torchvision's models on a real device."""

    model: str
    precision: str
    device: str
    soc: str
    # "onnx" for ONNX Runtime, or "qnn_dlc" for QNN's own runner.
    runtime: str
    milliseconds: float


def published_times() -> list[PublishedTime]:
    with TIMES_FILE.open(encoding="utf-8", newline="") as file:
        return [
            PublishedTime(
                model=row["torchvision_model"],
                precision=row["precision"],
                device=row["device"],
                soc=row["nearest_soc"],
                runtime=row["runtime"],
                milliseconds=float(row["ms"]),
            )
            for row in csv.DictReader(file)
        ]


def estimated_costs(times: Sequence[PublishedTime], folder: Path) -> dict[str, Cost]:
    """Estimate the models of these times, which share an SoC and a precision. Return each model's cost.

    The runs are kept in `folder`. SoCs with the same on-chip memory have the same cycles, and share a run.
    """
    soc, precision = times[0].soc, times[0].precision
    if on_chip_megabytes(soc) == on_chip_megabytes(ESTIMATED_SOC):
        soc = ESTIMATED_SOC
    run_folder = folder / f"{precision}-{soc}"
    models = sorted({time.model for time in times})
    if run_folder.exists() and read_manifest(run_folder).environment["qairt"] != HERE.environment()["qairt"]:
        sys.exit(f"{run_folder} has the estimates of another QAIRT. Give another folder.")
    if not set(models) <= {result.case for result in _results_in(run_folder)}:
        files = [_onnx_file(model, folder) for model in models]
        _estimate(files, precision, soc, run_folder)
    # The published models ran wholly on HTP, so a model that does not is left out.
    whole = [
        result for result in _results_in(run_folder) if result.partitions == 1 and not result.fallback_ops
    ]
    return {result.case: result.cost for result in whole if result.cost and result.cost.cycles}


def _results_in(run_folder: Path) -> Sequence[Result]:
    return load_run(run_folder).results if run_folder.exists() else []


def _estimate(files: Iterable[Path], precision: str, soc: str, run_folder: Path) -> None:
    """Compile and estimate these files. One that fails is printed by the run, and is left out of the fit."""
    options = ["--flow", _FLOWS[precision], "--soc", soc, "--compile-only", "--estimate", "-n", "1"]
    if precision == "8a8w":
        # The published models have a scale for each channel of a weight. In 16a8w that option would leave
        # ConvNeXt's layer norms on the CPU.
        options += ["--flow-option", "per_channel=1"]
    if run_folder.exists():
        options.append("--resume")
    subprocess.call(python_command(["-m", "runner", *files, *options, "--out", run_folder]))


def _onnx_file(model_name: str, folder: Path) -> Path:
    """Export one of torchvision's models with random weights, unless that is done, and return its file."""
    import torch
    import torchvision

    from suite.models._conditioning import on_images

    file = folder / f"{model_name}.onnx"
    if not file.exists():
        torch.manual_seed(0)
        options = {"aux_logits": False, "init_weights": False} if model_name == "googlenet" else {}
        model, inputs = on_images(torchvision.models.get_model(model_name, **options), _IMAGE_SIZE)
        # The older exporter keeps a global pooling as a pooling, as the published models have it. The newer
        # one writes a ReduceMean, which costs HTP more.
        torch.onnx.export(model, inputs, file, dynamo=False, opset_version=20)
    return file
