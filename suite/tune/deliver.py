"""Writes the recipe, has build.py make the model, and judges what it made."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from suite.core.errors import UsageError
from suite.core.files import write_whole
from suite.explain.layers import Layer
from suite.pair.spec import BUILD_SCRIPT
from suite.records.recipe import Recipe, RecipeEntry, enclosing
from suite.records.result import Result
from suite.records.runs import rerun_command
from suite.report.text import one_line, plural
from suite.tune.folder import RECIPE, Placed, TuneFolder
from suite.tune.search import Search, TuneAttempt
from suite.tune.verdict import verdict_lines

_CALIBRATION = "calibrated_on.npz"


def deliver(search: Search, best: TuneAttempt, folder: Path) -> tuple[Result, list[str]]:
    """Build the best attempt's model, and return the verdict on it and what to tell the user.

    Raises UsageError, with those lines, if a file that may be the user's work kept it out of `folder`.
    """
    recipe = replace(best.recipe, layers=[_by_module(entry, search.layers) for entry in best.recipe.layers])
    output, split = TuneFolder(folder), search.split
    search.say(f"Running {BUILD_SCRIPT}, and judging the model that it makes")
    # Held-back samples can verify only a recipe that the backend gets right on the searched ones.
    is_right = best.is_right and not best.simulated
    if not (is_right and split.held_back):
        result, staging = _built(search, recipe, split.searched, output)
        is_right = result.status.is_right
    if on_held_back := is_right and bool(split.held_back):
        result, staging = _built(search, recipe, split.held_back, output)
    _save_calibration(search, staging)

    verified, settings = result.status.is_right, search.whole.settings
    in_use = [search.whole.case.origin.file, *map(Path, settings.paths.values())]
    placed = output.place(verified=verified, in_use=in_use)
    lines = verdict_lines(
        result, split, search.whole.identity, on_held_back=on_held_back, out_of_time=search.out_of_time
    )
    if result.artifact_bytes:
        lines.append(_placement(result))
    lines += filter(None, [recipe.reason, *map(_described, best.recipe.layers)])
    if verified and recipe == Recipe():
        lines.append("It needs no change.")
    lines += [f"warning: {warning}" for warning in result.warnings]
    lines = [*(one_line(line, 900) for line in lines), "", *_files_and_gate(search, result, placed, folder)]
    if placed.obstacle:
        raise UsageError(
            f"{placed.obstacle} may hold your own edits, so {folder} is left as it was, and the new files "
            f"are in {placed.folder}. Use those, or give another --out.\n\n" + "\n".join(lines)
        )
    return result, lines


def _built(search: Search, recipe: Recipe, calls: Sequence[int], output: TuneFolder) -> tuple[Result, Path]:
    """Build the model aside and judge it on these calls. Return the result, and the folder of its files."""
    staging = output.empty_staging().absolute()
    write_whole(staging / RECIPE, recipe.to_toml())
    request = replace(search.target(recipe, calls).request(), build_in=staging)
    return search.prober.executor.attempt(request).result, staging


def _save_calibration(search: Search, staging: Path) -> None:
    """Without this file, the gate would calibrate on every sample, and so check another model."""
    split, calibration = search.split, staging / "calibration.pt"
    is_needed = split.calibrates_on_inputs and split.held_back and search.whole.case.origin.is_model_file
    if is_needed and calibration.exists():
        files = (calibration, staging / _CALIBRATION)
        if not search.prober.children.call("suite.pair.calibration_file:save_as_npz", files, search.whole):
            (staging / _CALIBRATION).unlink(missing_ok=True)


def _files_and_gate(search: Search, result: Result, placed: Placed, folder: Path) -> list[str]:
    """Say where the files are, and give the command that checks the recipe again."""
    lines = []
    if placed.folder != folder and not placed.obstacle:
        lines.append(f"{folder} keeps the model of an earlier tune, which this attempt does not replace.")
    settings = replace(search.whole.settings, recipe=str(placed.folder / RECIPE))
    if _CALIBRATION in placed.names:
        settings = replace(settings, calibration=str(placed.folder / _CALIBRATION))
    lines += [f"in {placed.folder}: {', '.join(placed.names)}", f"gate: {rerun_command(result, settings)}"]
    if search.split.calibrates_on_inputs and search.split.held_back and not settings.calibration:
        lines.append("The gate calibrates on every sample, so its figures will differ from these.")
    return lines


def _placement(result: Result) -> str:
    on_htp, on_cpu = sum(result.delegated_ops.values()), sum(result.fallback_ops.values())
    ops, partitions = plural(on_htp + on_cpu, "op"), plural(result.partitions, "partition")
    return f"{on_htp} of {ops} run on HTP, in {partitions}."


def _described(entry: RecipeEntry) -> str:
    how = {"16": "in 16 bits", "float": "in float", "cpu": "on the CPU"}[entry.precision]
    return f"{plural(len(entry.nodes), 'node') if entry.nodes else 'Some nodes'} {how}. {entry.reason}"


def _by_module(entry: RecipeEntry, layers: Sequence[Layer]) -> RecipeEntry:
    """A module's name outlives a new export, so it stands for its nodes wherever it holds no others."""
    inside = defaultdict(set)
    for layer in layers:
        for module in enclosing(layer.module):
            inside[module].add(layer.name)
    modules, left = list(entry.modules), set(entry.nodes)
    for module, names in inside.items():
        if names <= left:
            modules.append(module)
            left -= names
    return replace(entry, modules=modules, nodes=[name for name in entry.nodes if name in left])
