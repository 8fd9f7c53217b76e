"""Writes the recipe, has build.py make the model, and judges what it made."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from suite.core.errors import UsageError
from suite.core.files import write_whole
from suite.explain.layers import Layer
from suite.explain.speed_words import estimate_sentences
from suite.pair.spec import BUILD_SCRIPT, wants_estimate
from suite.pair.speed_bars import with_speed_bars
from suite.records.recipe import Recipe, RecipeEntry, enclosing
from suite.records.result import Result
from suite.records.runs import rerun_command
from suite.report.text import one_line, plural
from suite.tune.folder import RECIPE, Placed, TuneFolder
from suite.tune.scores import TuneAttempt
from suite.tune.tuner import Tuner
from suite.tune.verdict import verdict_lines

_CALIBRATION = "calibrated_on.npz"
_LONGEST_PARAGRAPH = 900
_PLACES = {"16": "in 16 bits", "float": "in float", "cpu": "on the CPU"}


def deliver(tuner: Tuner, best: TuneAttempt, folder: Path) -> tuple[Result, list[str]]:
    """Build the best attempt's model, and return the verdict on it and what to tell the user.

    Raises UsageError, with those lines, if a file that may be the user's work kept it out of `folder`.
    """
    recipe = replace(best.recipe, layers=[_by_module(entry, tuner.layers) for entry in best.recipe.layers])
    if recipe.names_nodes:
        recipe = replace(recipe, graph=tuner.whole.settings.method or "")
    output, split = TuneFolder(folder), tuner.split
    tuner.say(f"Running {BUILD_SCRIPT}, and judging the model that it makes")
    # Held-back samples can verify only a recipe that the backend gets right on the searched ones.
    is_right = best.is_right_on_backend
    if not (is_right and split.held_back):
        result = _build(tuner, recipe, split.searched, output)
        is_right = result.status.is_right
    on_held_back = is_right and bool(split.held_back)
    if on_held_back:
        result = _build(tuner, recipe, split.held_back, output)
    _save_calibration(tuner, output.staging.absolute())

    in_use = [tuner.whole.case.origin.file, *map(Path, tuner.whole.settings.paths.values())]
    placed = output.place(verified=result.status.is_right, in_use=in_use)
    verdict = verdict_lines(
        result, split, tuner.whole.identity, on_held_back=on_held_back, out_of_time=tuner.out_of_time
    )
    # The search looks for accuracy alone, so only the model that it ends with is held to the bars on speed.
    was_right = result.status.is_right
    result = with_speed_bars(result, tuner.whole.settings.speed_bars)
    if was_right and not result.status.is_right:
        verdict[0] = f"The model is right, but misses --require: {result.message}."
    lines = [one_line(line, _LONGEST_PARAGRAPH) for line in (*verdict, *_model_lines(result, best.recipe))]
    lines += ["", *_files_and_gate(tuner, result, placed, folder)]
    if placed.obstacle:
        raise UsageError(
            f"{placed.obstacle} may hold your own edits, so {folder} is left as it was, and the new files "
            f"are in {placed.folder}. Use those, or give another --out.\n\n" + "\n".join(lines)
        )
    return result, lines


def _build(tuner: Tuner, recipe: Recipe, calls: Sequence[int], output: TuneFolder) -> Result:
    """Build the model in the staging folder, and judge it on these calls."""
    staging = output.empty_staging().absolute()
    write_whole(staging / RECIPE, recipe.to_toml())
    request = replace(
        tuner.target(recipe, calls).request(),
        build_in=staging,
        estimate=wants_estimate(tuner.whole.case, tuner.whole.settings),
    )
    return tuner.prober.executor.attempt(request).result


def _save_calibration(tuner: Tuner, staging: Path) -> None:
    """Save the samples that the model was calibrated on, in the form that `--calibration` takes.

    Without that file, the command for the user's CI would calibrate on every sample, and check another model.
    """
    split, calibration = tuner.split, staging / "calibration.pt"
    is_needed = split.calibrates_on_inputs and split.held_back and tuner.whole.case.origin.is_model_file
    if is_needed and calibration.exists():
        files = (calibration, staging / _CALIBRATION)
        if not tuner.prober.children.call("suite.pair.calibration_file:save_as_npz", files, tuner.whole):
            (staging / _CALIBRATION).unlink(missing_ok=True)


def _files_and_gate(tuner: Tuner, result: Result, placed: Placed, folder: Path) -> list[str]:
    """Say where the files are, and give the command that checks the recipe again."""
    lines = []
    if placed.folder != folder and not placed.obstacle:
        lines.append(f"{folder} keeps the model of an earlier tune, which this attempt does not replace.")
    settings = replace(tuner.whole.settings, recipe=str(placed.folder / RECIPE))
    if _CALIBRATION in placed.names:
        settings = replace(settings, calibration=str(placed.folder / _CALIBRATION))
    lines += [f"in {placed.folder}: {', '.join(placed.names)}", f"gate: {rerun_command(result, settings)}"]
    if tuner.split.calibrates_on_inputs and tuner.split.held_back and not settings.calibration:
        lines.append("The gate calibrates on every sample, so its figures will differ from these.")
    return lines


def _model_lines(result: Result, recipe: Recipe) -> list[str]:
    """Say where the model's ops run, and what its recipe changes and why."""
    lines = []
    if result.artifact_bytes:
        on_htp = sum(result.delegated_ops.values())
        ops = plural(on_htp + sum(result.fallback_ops.values()), "op")
        lines.append(f"{on_htp} of {ops} run on HTP, in {plural(result.partitions, 'partition')}.")
    lines += estimate_sentences(result)
    if recipe.reason:
        lines.append(recipe.reason)
    for entry in recipe.layers:
        nodes = plural(len(entry.nodes), "node") if entry.nodes else "Some nodes"
        lines.append(f"{nodes} {_PLACES[entry.precision]}. {entry.reason}")
    if result.status.is_right and recipe.changes_nothing:
        lines.append("It needs no change.")
    return lines + [f"warning: {warning}" for warning in result.warnings]


def _by_module(entry: RecipeEntry, layers: Sequence[Layer]) -> RecipeEntry:
    """Return the entry with each module's name in place of its nodes, where the entry has all of those.

    A module's name outlives a new export of the model, and a node's name may not.
    """
    nodes_in = defaultdict(set)
    for layer in layers:
        for module in enclosing(layer.module):
            nodes_in[module].add(layer.name)
    modules = list(entry.modules)
    loose_nodes = set(entry.nodes)
    for module, nodes in nodes_in.items():
        if nodes <= loose_nodes:
            modules.append(module)
            loose_nodes -= nodes
    return replace(entry, modules=modules, nodes=[name for name in entry.nodes if name in loose_nodes])
