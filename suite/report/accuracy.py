"""The table of accuracy against the float model, as the terminal and every report show it."""

from collections.abc import Mapping, Sequence

from suite.records.result import EXACT_DB, GENERATED, Accuracy, Result, Status
from suite.report.text import plural, qualified

HEADER = (
    "model",
    "flow",
    "output",
    "SQNR",
    "cosine",
    "top-1",
    "simulated",
    "quantizer",
    "backend",
    "partitions",
    "size",
)
LEGEND = (
    "SQNR, cosine and top-1 are the backend's against the float model, and `simulated` is the quantized "
    "model's SQNR against it on the CPU. `quantizer` and `backend` are their shares of the error. "
    "Top-1 is over all calls, and the others are the worst call's."
)
NO_FLOAT_MODEL = "A model that came quantized needs --reference to be measured against its float model."
# Below this the judge, too, takes the signal for lost. It is a cosine of about 0.975.
DESTROYED_DB = 13.0
_FEW_CASES, _MOST_ROWS = 8, 60


def models_among(results: Sequence[Result]) -> list[Result]:
    """Every result of a run of a few cases, and those of the user's own model files in any run."""
    few = len({(result.case, result.dtype) for result in results}) <= _FEW_CASES
    return [each for each in results if (few and GENERATED not in each.tags) or each.from_model_file]


def destroyed(results: Sequence[Result]) -> list[Result]:
    """Those that do not fail, and yet leave too little of the model. The user's own bar comes first."""
    return [
        result
        for result in models_among(results)
        if not (result.status.fails or result.require) and result.metrics.get("sqnr", EXACT_DB) < DESTROYED_DB
    ]


def accuracy_table(results: Sequence[Result]) -> tuple[list[list[str]], str]:
    """The rows, and what the figures are measured against. The worst are kept where there are too many."""
    shown = [(result, row) for result in models_among(results) for row in result.accuracy]
    worst = sorted(shown, key=lambda each: each[1].backend.get("sqnr", EXACT_DB))[:_MOST_ROWS]
    rows = [
        [
            result.case + ("" if result.dtype == "float32" else f" ({result.dtype})"),
            qualified(result.flow, result) + " on a device" * result.on_device,
            _output_name(row),
            _decibels(row.backend.get("sqnr")),
            _cosine(row.backend),
            f"{row.backend['top1']:.1%}" if "top1" in row.backend else "-",
            _decibels(row.simulation.get("sqnr")),
            *_shares(row),
            str(result.partitions),
            _size(result.artifact_bytes or 0),
        ]
        for result, row in sorted(worst, key=lambda each: (each[0].case, each[0].flow, each[0].soc))
    ]
    notes = [LEGEND, NO_FLOAT_MODEL * any(not row.backend for _, row in shown)]
    notes.append(f"These are the lowest {len(rows)} of {len(shown)}." * (len(rows) < len(shown)))
    return rows, " ".join(filter(None, notes))


def doubts(results: Sequence[Result]) -> str:
    """Why a run in which nothing failed is still no success. Empty if it is one."""
    if lost := destroyed(results):
        lowest = min(result.metrics["cosine"] for result in lost)
        pairs = f"{len(lost)} of {plural(len(results), 'pair')}"
        return f"Accuracy is lost in {pairs}: cosine {lowest:.2f} against the float model"
    if results and all(result.status in (Status.INCONCLUSIVE, Status.SKIP) for result in results):
        return "Inconclusive: no pair was shown to be right or wrong"
    return ""


def _output_name(row: Accuracy) -> str:
    return f"{row.name} (without {row.unmeasured} NaN or Inf)" if row.unmeasured else row.name


def _shares(row: Accuracy) -> list[str]:
    """Of the error's power. The backend's is whatever it adds to the simulation's."""
    if not row.backend:
        return ["?", f"{_decibels(row.from_simulation)} from its CPU run"]
    if row.backend["sqnr"] >= EXACT_DB:
        return ["-", "-"]
    share = min(10 ** ((row.backend["sqnr"] - row.simulation["sqnr"]) / 10), 1.0) if row.simulation else 0.0
    return [f"{share:.0%}", f"{1 - share:.0%}"]


def _decibels(level: float | None) -> str:
    return "-" if level is None else "exact" if level >= EXACT_DB else f"{level:.1f} dB"


def _cosine(figures: Mapping[str, float]) -> str:
    """Rounded down, so that it never seems to meet a bar that it misses."""
    return f"{int(figures['cosine'] * 1e5) / 1e5:.5f}" if "cosine" in figures else "-"


def _size(count: int) -> str:
    return f"{count / 1e6:.1f} MB" if count >= 1e5 else f"{count / 1e3:.1f} kB"
