"""Words what the scoreboard's `--tune` pass has recorded: the column "tuned", and a table of details."""

import statistics
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

from benchmarks import rebuilt
from benchmarks.tuned import NewAgreement, times_in
from suite.records.answers import AGREEMENT
from suite.records.recipe import Recipe
from suite.records.result import Result
from suite.report import speed
from suite.report.answers import percent
from suite.report.text import plural
from suite.tune.deliver import PrintedFigures
from suite.tune.folder import RECIPE, TuneFolder

HEADER = (
    "| model | N | recipe | held back | new data | partitions | CPU ops | latency | in fp16 | time "
    "| rebuilt |"
)
_ALIGNMENT = "|---|--:|---|---|---|--:|--:|--:|--:|--:|---|"


def tuned_cell(folder: Path) -> str:
    """Return the text of the "tuned" column: the agreement on all samples that the search never saw."""
    printed, new_agreement = _printed(folder), times_in(folder).on_new_data
    if printed is None:
        return "-" if times_in(folder).tune_seconds is None else "no model"
    result = printed.comparison.tuned.result
    if new_agreement and result.status.is_right:
        return f"`{result.flow}`: {_on_new_data(_with_held_back(new_agreement, printed))}"
    return f"`{result.flow}`: {_held_back(printed)}{' held back' if printed.on_held_back else ''}"


def details(folders: Mapping[str, Path]) -> str:
    """Return the table with a row for each named model that has been tuned, and the median of their times."""
    lines, ratios = [HEADER, _ALIGNMENT], []
    for name, folder in folders.items():
        times, printed = times_in(folder), _printed(folder)
        if not (printed and times.run_seconds and times.tune_seconds):
            continue
        ratios.append(times.tune_seconds / times.run_seconds)
        tuned, in_float = printed.comparison.tuned.result, printed.comparison.in_float
        cells = [
            f"`{name}`",
            str(printed.settings.dims["samples"]),
            _changes(Recipe.load(str(folder / "tune" / RECIPE))),
            _held_back(printed),
            _on_new_data(times.on_new_data) if times.on_new_data else "-",
            str(tuned.partitions or "-"),
            str(sum(tuned.fallback_ops.values())) if tuned.partitions else "-",
            _latency(tuned),
            _latency(in_float.result) if in_float else "-",
            f"{ratios[-1]:.1f} runs",
            {None: "-", True: "same", False: "**differs**"}[times.rebuilds_alike],
        ]
        lines.append(f"| {' | '.join(cells)} |")
    if ratios:
        lines.append(
            f"| median of these {len(ratios)} | | | | | | | | | {statistics.median(ratios):.1f} runs | |"
        )
    return "\n".join(lines) + "\n"


def _printed(folder: Path) -> PrintedFigures | None:
    has_figures = TuneFolder(folder / "tune").figures_file.exists()
    return rebuilt.printed_figures(folder / "tune") if has_figures else None


def _changes(recipe: Recipe) -> str:
    changes = ["per-channel"] if recipe.per_channel else []
    if recipe.calibration != Recipe.calibration:
        changes.append(recipe.calibration)
    changes += dict.fromkeys(f"`{entry.name}`" for entry in recipe.rewrites)
    for precision, place in (("16", "in 16 bits"), ("float", "in float"), ("cpu", "on the CPU")):
        if count := sum(entry.precision == precision for entry in recipe.layers):
            changes.append(f"{plural(count, 'group')} of nodes {place}")
    return ", ".join(changes) or "none"


def _held_back(printed: PrintedFigures) -> str:
    """Give the figure that `tune` printed, and say if it did not verify the model."""
    result = printed.comparison.tuned.result
    if AGREEMENT not in result.metrics or result.task is None:
        return str(result.status)
    searched = "" if printed.on_held_back else ", which were searched on"
    status = "" if result.status.is_right else f" ({result.status})"
    return f"{percent(result.metrics[AGREEMENT])} of {result.task.compared}{searched}{status}"


def _with_held_back(new: NewAgreement, printed: PrintedFigures) -> NewAgreement:
    """Add the answers on the held-back samples to those on the new data."""
    result = printed.comparison.tuned.result
    # One graph's answers are not the whole model's.
    if new.share is None or printed.settings.method or not (printed.on_held_back and result.task):
        return new
    agreeing = round(new.share * new.compared) + round(result.metrics[AGREEMENT] * result.task.compared)
    compared = new.compared + result.task.compared
    return replace(new, share=agreeing / compared, compared=compared)


def _on_new_data(agreement: NewAgreement) -> str:
    if agreement.share is None:
        return agreement.status or "no answers"
    status = f" ({agreement.status})" if agreement.status else ""
    return f"{percent(agreement.share)} of {agreement.compared} {agreement.unit}{status}"


def _latency(result: Result) -> str:
    return speed.latency_text(result.cost) if result.cost else "-"
