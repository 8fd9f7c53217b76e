"""Writes `-r FILE`: the CSV of ExecuTorch's own suite, for the scripts and sheets that read that format."""

import csv
import json
from collections.abc import Mapping, Sequence
from pathlib import Path

from suite.core.errors import UsageError
from suite.records.cost import SPEED_BARS, Cost
from suite.records.result import Result, Stage, Status
from suite.report.text import csv_cell, failure_cause, one_line

_OUTPUTS = 2
_ERROR_CHARS = 400
COLUMNS = (
    "Test ID",
    "Test Case",
    "Subtest",
    "Flow",
    "Params",
    "Result",
    "Result Detail",
    "Delegated",
    "Quantize Time (s)",
    "Lower Time (s)",
    "Delegated Nodes",
    "Undelegated Nodes",
    "Delegated Ops",
    "Undelegated Ops",
    "PTE Size (Kb)",
    *(
        f"Output {index} {measure}"
        for index in range(_OUTPUTS)
        for measure in ("Error Max", "Error MAE", "SNR")
    ),
    "Error",
)
# These follow ExecuTorch's own columns, and only in a run that says something of speed.
SPEED_COLUMNS = (
    "Estimated Latency (ms)",
    "Estimated Latency Low (ms)",
    "Estimated Latency High (ms)",
    "Estimate Complete",
    "Estimated Cycles",
    "Partitions",
)
_FAILURE_DETAILS: Mapping[Stage | None, str] = {
    Stage.QUANTIZE: "Quantization Failed",
    Stage.LOWER: "Lowering Failed",
    Stage.SERIALIZE: "Lowering Failed",
    Stage.LOAD: "PTE Load Failed",
    Stage.RUN: "PTE Run Failed",
}
# ExecuTorch has only Pass, Fail and Skip, and a pair that proved nothing must not read as Pass.
_SKIP_DETAILS = {Status.SKIP: "", Status.INCONCLUSIVE: "Inconclusive", Status.COMPILED: "Compiled Only"}


def write_csv(results: Sequence[Result], file: Path) -> None:
    """Write one row for each result, and raise UsageError if the file cannot be written."""
    has_speed = any(result.estimate or result.require.keys() & SPEED_BARS for result in results)
    columns = (*COLUMNS, *SPEED_COLUMNS) if has_speed else COLUMNS
    try:
        file.parent.mkdir(parents=True, exist_ok=True)
        with file.open("w", encoding="utf-8", newline="") as stream:
            writer = csv.DictWriter(stream, columns, extrasaction="ignore")
            writer.writeheader()
            writer.writerows(map(_row, results))
    except OSError as error:
        raise UsageError(
            f"cannot write {file} ({error.strerror}). Give -r a file you can write to."
        ) from None


def _row(result: Result) -> dict[str, object]:
    """Return a result's cells by their columns. A column that is left out stays empty."""
    verdict, detail = _verdict(result)
    row: dict[str, object] = {
        "Test ID": csv_cell(result.id),
        "Test Case": csv_cell(result.case),
        "Subtest": 0,
        "Flow": csv_cell(result.flow),
        "Params": csv_cell(json.dumps({**result.params, "dtype": f"torch.{result.dtype}"})),
        "Result": verdict,
        "Result Detail": detail,
        "Delegated": any(result.delegated_ops.values()),
        "Quantize Time (s)": _number(result.stage_seconds.get(Stage.QUANTIZE)),
        "Lower Time (s)": _number(result.stage_seconds.get(Stage.LOWER)),
        "Partitions": result.partitions,
    }
    if result.estimate:
        row |= _estimate_cells(result.estimate)
    if result.artifact_bytes is not None:
        row["PTE Size (Kb)"] = _number(result.artifact_bytes / 1000)
    if not result.status.is_right:
        row["Error"] = csv_cell(one_line(failure_cause(result, ": "), _ERROR_CHARS))
    if result.delegated_ops or result.fallback_ops:
        row |= _placement_cells("Delegated", result.delegated_ops)
        row |= _placement_cells("Undelegated", result.fallback_ops)
    measured_outputs = [] if result.status is Status.SKIP else result.outputs
    for index, output in enumerate(measured_outputs[:_OUTPUTS]):
        row[f"Output {index} Error Max"] = _number(output.max_error)
        row[f"Output {index} Error MAE"] = _number(output.mean_error)
        row[f"Output {index} SNR"] = _number(output.sqnr_db)
    return row


def _verdict(result: Result) -> tuple[str, str]:
    """Return the cells `Result` and `Result Detail`, in ExecuTorch's words."""
    if result.status is Status.MISMATCH:
        return "Fail", "Output Mismatch"
    if result.status.fails:
        return "Fail", _FAILURE_DETAILS.get(result.stage, "Unknown Failure")
    if result.status in _SKIP_DETAILS:
        return "Skip", _SKIP_DETAILS[result.status]
    return "Pass", ""


def _estimate_cells(cost: Cost) -> dict[str, object]:
    return {
        "Estimated Latency (ms)": _number(cost.latency_ms),
        "Estimated Latency Low (ms)": _number(cost.low_ms),
        "Estimated Latency High (ms)": _number(cost.high_ms),
        "Estimate Complete": cost.complete,
        "Estimated Cycles": cost.cycles,
    }


def _placement_cells(prefix: str, ops: Mapping[str, int]) -> dict[str, object]:
    sorted_ops = dict(sorted(ops.items()))
    return {f"{prefix} Nodes": sum(ops.values()), f"{prefix} Ops": csv_cell(str(sorted_ops))}


def _number(value: float | None) -> str:
    return "" if value is None else f"{value:.3f}"
