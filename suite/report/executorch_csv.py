"""`-r FILE`: the CSV of ExecuTorch's own suite, for the scripts and sheets that read it."""

import csv
import json
from collections.abc import Iterable, Mapping
from pathlib import Path

from suite.core.errors import UsageError
from suite.records.result import Result, Stage, Status
from suite.report.text import cell, one_line

_OUTPUTS = 2
_MEASURES = ("Error Max", "Error MAE", "SNR")
COLUMNS = (
    *("Test ID", "Test Case", "Subtest", "Flow", "Params", "Result", "Result Detail", "Delegated"),
    *("Quantize Time (s)", "Lower Time (s)", "Delegated Nodes", "Undelegated Nodes"),
    *("Delegated Ops", "Undelegated Ops", "PTE Size (Kb)"),
    *(f"Output {index} {measure}" for index in range(_OUTPUTS) for measure in _MEASURES),
    "Error",
)
_FAILED_AT = {
    Stage.QUANTIZE: "Quantization Failed",
    Stage.LOWER: "Lowering Failed",
    Stage.SERIALIZE: "Lowering Failed",
    Stage.LOAD: "PTE Load Failed",
    Stage.RUN: "PTE Run Failed",
}


def write_csv(results: Iterable[Result], file: Path) -> None:
    try:
        file.parent.mkdir(parents=True, exist_ok=True)
        with file.open("w", encoding="utf-8", newline="") as stream:
            rows = csv.DictWriter(stream, COLUMNS)
            rows.writeheader()
            rows.writerows(map(_row, results))
    except OSError as error:
        raise UsageError(
            f"cannot write {file} ({error.strerror}). Give -r a file you can write to."
        ) from None


def _row(result: Result) -> dict[str, object]:
    verdict, detail = _verdict(result)
    cause = ": ".join(filter(None, [result.signal, result.message]))
    row: dict[str, object] = {
        "Test ID": cell(result.id),
        "Test Case": cell(result.case),
        "Subtest": 0,
        "Flow": cell(result.flow),
        "Params": cell(json.dumps({**result.params, "dtype": f"torch.{result.dtype}"})),
        "Result": verdict,
        "Result Detail": detail,
        "Delegated": any(result.delegated_ops.values()),
        "Quantize Time (s)": _number(result.stage_seconds.get(Stage.QUANTIZE)),
        "Lower Time (s)": _number(result.stage_seconds.get(Stage.LOWER)),
        "PTE Size (Kb)": _number(result.artifact_bytes and result.artifact_bytes / 1000),
        "Error": "" if verdict == "Pass" else cell(one_line(cause, 400)),
    }
    if result.delegated_ops or result.fallback_ops:
        row |= _placement("Delegated", result.delegated_ops) | _placement("Undelegated", result.fallback_ops)
    for index, output in enumerate(result.outputs[:_OUTPUTS]):
        for measure, value in zip(
            _MEASURES, (output.max_error, output.mean_error, output.sqnr_db), strict=True
        ):
            row[f"Output {index} {measure}"] = _number(value)
    return row


def _verdict(result: Result) -> tuple[str, str]:
    """ExecuTorch has only Pass, Fail and Skip, and a pair that proved nothing must not read as Pass."""
    if result.status is Status.MISMATCH:
        return "Fail", "Output Mismatch"
    if result.status.fails:
        return "Fail", (result.stage and _FAILED_AT.get(result.stage)) or "Unknown Failure"
    return {
        Status.SKIP: ("Skip", ""),
        Status.INCONCLUSIVE: ("Skip", "Inconclusive"),
        Status.COMPILED: ("Skip", "Compiled Only"),
    }.get(result.status, ("Pass", ""))


def _placement(where: str, ops: Mapping[str, int]) -> dict[str, object]:
    return {f"{where} Nodes": sum(ops.values()), f"{where} Ops": cell(str(dict(sorted(ops.items()))))}


def _number(value: float | None) -> str:
    return "" if value is None else f"{value:.3f}"
