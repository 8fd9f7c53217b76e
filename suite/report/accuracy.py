"""Builds the table of accuracy against the float model, which the terminal and every report show."""

import math
import re
from collections.abc import Mapping, Sequence

from suite.records.answers import AGREEMENT
from suite.records.result import EXACT_DB, GENERATED, Accuracy, Problem, Result, Status
from suite.report.answers import percent
from suite.report.text import case_label, plural, qualified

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
# The first columns hold names that a user chose, and the rest hold figures.
NAME_COLUMNS = 3
LEGEND = (
    "SQNR and cosine are the backend's worst call against the float model, and `simulated` is the quantized "
    "model's SQNR against it on the CPU. `quantizer` and `backend` are their shares of the error."
)
_TOP1_LEGEND = "Top-1 is how often the largest value is in the same place, over all calls."
_TOP1_COLUMN = HEADER.index("top-1")
# Words in the name of an output whose values are features, of which the largest means nothing.
_FEATURES = re.compile("embed|hidden|pool|feature|box", re.IGNORECASE)
NO_FLOAT_MODEL = "A model that came quantized needs --reference to be measured against its float model."
# Below this SQNR the judge, too, takes the signal for lost. It is a cosine of about 0.975.
DESTROYED_DB = 13.0
# A run in which more than a fifth of a model's answers change is not headed as a success.
_LOW_AGREEMENT = 0.8
_FEW_CASES = 8
_MOST_ROWS = 60
_MOST_OUTPUTS_OF_A_TASK = 4


def shown_sqnr(result: Result) -> float | None:
    """Return the SQNR that stands for a whole pair, or None where any figure would mislead."""
    if result.status is Status.SKIP:
        # A pair with nothing to quantize ran in float, so its outputs say nothing of its flow.
        return None
    # The SQNR leaves out NaN, and outputs of a wrong shape or dtype, so it could call such a pair exact.
    if any(output.problem not in (None, Problem.VALUES) for output in result.outputs):
        return None
    return result.sqnr_db


def models_among(results: Sequence[Result]) -> list[Result]:
    """Return the results that are shown in detail, as those of models.

    They are the results of the user's own model files, and in a run of a few cases all that are not fuzzed.
    A pair that was skipped has nothing to show.
    """
    has_few_cases = len({(result.case, result.dtype) for result in results}) <= _FEW_CASES
    return [
        result
        for result in results
        if result.status is not Status.SKIP
        and (result.from_model_file or (has_few_cases and GENERATED not in result.tags))
    ]


def destroyed(results: Sequence[Result]) -> list[Result]:
    """Return the results of models that do not fail, and yet keep too little of the float model's answer.

    A result with a --require is left out, since the user's own bar comes first.
    """
    return [
        result
        for result in models_among(results)
        if not result.status.fails
        and not result.require
        and result.metrics.get("sqnr", EXACT_DB) < DESTROYED_DB
    ]


def shows_top1(result: Result) -> bool:
    """Say whether a result's top-1 is worth reading: the user requires it, or the output is class scores."""
    if "top1" in result.require:
        return "top1" in result.metrics
    is_model = result.from_own_file or result.target == "models"
    # A pretrained model has the agreement of its own task instead.
    if result.task or not (is_model and result.outputs and "top1" in result.metrics):
        return False
    first = result.outputs[0]
    has_one_row_a_sample = math.prod(first.shape[1:-1]) == 1
    return "logits" in first.name or (has_one_row_a_sample and not _FEATURES.search(first.name))


def shown_metrics(result: Result) -> dict[str, float]:
    """Return the metrics to print, which are those that mean something for this model."""
    return {name: value for name, value in result.metrics.items() if name != "top1" or shows_top1(result)}


def accuracy_header(results: Sequence[Result]) -> list[str]:
    """Return the table's header, which has top-1 only if that means something for one of the models."""
    has_top1 = any(map(shows_top1, models_among(results)))
    return [name for name in HEADER if name != "top-1" or has_top1]


def accuracy_table(results: Sequence[Result]) -> tuple[list[list[str]], str]:
    """Return the table's rows and its legend. If there are too many outputs, the worst are kept."""
    outputs = [(result, accuracy) for result in models_among(results) for accuracy in _shown_outputs(result)]

    def sqnr(output: tuple[Result, Accuracy]) -> float:
        _, accuracy = output
        return accuracy.backend.get("sqnr", EXACT_DB)

    def place_in_table(output: tuple[Result, Accuracy]) -> tuple[str, str, str]:
        result, _ = output
        return result.case, result.flow, result.soc

    worst_outputs = sorted(outputs, key=sqnr)[:_MOST_ROWS]
    rows = [_row(result, accuracy) for result, accuracy in sorted(worst_outputs, key=place_in_table)]

    legend = [LEGEND]
    if "top-1" in accuracy_header(results):
        legend.append(_TOP1_LEGEND)
    else:
        rows = [[*row[:_TOP1_COLUMN], *row[_TOP1_COLUMN + 1 :]] for row in rows]
    if any(not accuracy.backend for _, accuracy in outputs):
        legend.append(NO_FLOAT_MODEL)
    if any(len(_shown_outputs(result)) < len(result.accuracy) for result in models_among(results)):
        legend.append("A pretrained model with many outputs shows its first and its lowest.")
    if len(rows) < len(outputs):
        legend.append(f"These are the lowest {len(rows)} of {len(outputs)}.")
    return rows, " ".join(legend)


def _shown_outputs(result: Result) -> Sequence[Accuracy]:
    """Return a result's outputs. A pretrained model may return each layer's cache, so it shows a few."""
    if not result.task or len(result.accuracy) <= _MOST_OUTPUTS_OF_A_TASK:
        return result.accuracy
    first, *others = result.accuracy
    others.sort(key=lambda accuracy: accuracy.backend.get("sqnr", EXACT_DB))
    return [first, *others][:_MOST_OUTPUTS_OF_A_TASK]


def doubts(results: Sequence[Result]) -> str:
    """Say why a run in which nothing failed is still no success, or return "" if it is one."""
    if destroyed_results := destroyed(results):
        lowest_cosine = min(result.metrics["cosine"] for result in destroyed_results)
        pairs = f"{len(destroyed_results)} of {plural(len(results), 'pair')}"
        return f"Accuracy is lost in {pairs}: cosine {lowest_cosine:.2f} against the float model"
    if shares := _low_agreements(results):
        pairs = f"{len(shares)} of {plural(len(results), 'pair')}"
        return f"Answers change in {pairs}: {percent(min(shares))} agreement with the float model"
    if results and all(result.status in (Status.INCONCLUSIVE, Status.SKIP) for result in results):
        return "Inconclusive: no pair was shown to be right or wrong"
    return ""


def _low_agreements(results: Sequence[Result]) -> list[float]:
    """Return each agreement that is low, in a pair that does not fail and has no bar of the user's on it."""
    shares = [
        result.metrics.get(AGREEMENT, 1.0)
        for result in results
        if not result.status.fails and AGREEMENT not in result.require
    ]
    return [share for share in shares if share < _LOW_AGREEMENT]


def _row(result: Result, accuracy: Accuracy) -> list[str]:
    """Return the cells for one output of one result, in the order of `HEADER`."""
    flow = qualified(result.flow, result)
    if result.on_device and not result.device:
        flow += " on a device"
    output = accuracy.name
    if accuracy.unmeasured:
        output += f" (without {accuracy.unmeasured} NaN or Inf)"
    return [
        case_label(result),
        flow,
        output,
        _decibels(accuracy.backend.get("sqnr")),
        _cosine(accuracy.backend),
        f"{accuracy.backend['top1']:.1%}" if "top1" in accuracy.backend and shows_top1(result) else "-",
        _decibels(accuracy.simulation.get("sqnr")),
        *_error_shares(accuracy),
        str(result.partitions),
        _file_size(result.artifact_bytes or 0),
    ]


def _error_shares(accuracy: Accuracy) -> tuple[str, str]:
    """Return the quantizer's and the backend's shares of the error's power.

    The quantizer's is the error of its simulation on the CPU, and the backend's is whatever it adds to that.
    """
    if not accuracy.backend:
        return "?", f"{_decibels(accuracy.from_simulation)} from its CPU run"
    if accuracy.backend["sqnr"] >= EXACT_DB:
        return "-", "-"
    quantizer_share = 0.0
    if accuracy.simulation:
        power_ratio = 10 ** ((accuracy.backend["sqnr"] - accuracy.simulation["sqnr"]) / 10)
        quantizer_share = min(power_ratio, 1.0)
    return f"{quantizer_share:.0%}", f"{1 - quantizer_share:.0%}"


def _decibels(sqnr_db: float | None) -> str:
    if sqnr_db is None:
        return "-"
    return "exact" if sqnr_db >= EXACT_DB else f"{sqnr_db:.1f} dB"


def _cosine(figures: Mapping[str, float]) -> str:
    """Return the cosine rounded down, so that it never seems to meet a bar that it misses."""
    if "cosine" not in figures:
        return "-"
    return f"{int(figures['cosine'] * 1e5) / 1e5:.5f}"


def _file_size(size_bytes: int) -> str:
    return f"{size_bytes / 1e6:.1f} MB" if size_bytes >= 1e5 else f"{size_bytes / 1e3:.1f} kB"
