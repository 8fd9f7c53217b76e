"""Writes the recipe, has build.py make the model, and judges what it made."""

import json
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from suite.core.errors import OutOfTime, UsageError
from suite.core.files import write_whole
from suite.explain.speed_words import estimate_sentences
from suite.pair.spec import BUILD_SCRIPT
from suite.pair.speed_bars import with_speed_bars
from suite.probes.target import Target
from suite.probes.whole_pairs import cut_short
from suite.records.codec import plain
from suite.records.generation import DECODE
from suite.records.recipe import Recipe, RecipeEntry, enclosing
from suite.records.result import Result
from suite.records.runs import Settings, rerun_command
from suite.report.text import one_line, plural
from suite.sources import CaseRef
from suite.tune.comparison import TuneComparison, advice_on_fp16, compare, table_lines
from suite.tune.folder import RECIPE, Placed, TuneFolder
from suite.tune.scores import TuneAttempt
from suite.tune.tuner import Tuner
from suite.tune.verdict import verdict_lines
from suite.tune.wider_flow import advice_on_16_bits

_CALIBRATION = "calibrated_on.npz"
_LONGEST_PARAGRAPH = 900
_ENTRIES_SHOWN = 5
_PLACES = {"16": "in 16 bits", "float": "in float", "cpu": "on the CPU"}
_GO_ON = "Raise --budget, or run it again to go on."


@dataclass(frozen=True, kw_only=True)
class PrintedFigures:
    """What `tune` last printed for a folder, as data. The benchmarks read it, and it is no stored format."""

    case: CaseRef
    settings: Settings
    comparison: TuneComparison
    # The positions of the calls that the tuned model was judged on, and whether they were held back.
    calls: Sequence[int]
    on_held_back: bool


@dataclass(frozen=True, kw_only=True)
class _BuiltModel:
    """The model in the staging folder, with the verdict on it."""

    attempt: TuneAttempt
    # The attempt's recipe, as it was written.
    recipe: Recipe
    result: Result
    calls: Sequence[int]
    on_held_back: bool = False


def as_written(recipe: Recipe, tuner: Tuner) -> Recipe:
    """Return a recipe in the form that the user gets, which outlives a new export as far as it can."""
    if tuner.graphs:
        # An entry with no graph of its own is the user's, in which a module would count in every graph.
        layers = [
            _by_module(entry, tuner.graphs[entry.graph].nodes) if entry.graph else entry
            for entry in recipe.layers
        ]
        return replace(recipe, layers=layers)
    target, others = tuner.whole, tuner.for_other_graphs
    layers = [_by_module(entry, target.nodes) for entry in recipe.layers]
    recipe = replace(recipe, layers=[*layers, *others.layers], rewrites=[*recipe.rewrites, *others.rewrites])
    return replace(recipe, graph=target.settings.method or "") if recipe.names_nodes else recipe


def out_of_time_report(target: Target, activity: str, kept_recipe: Path | None) -> tuple[Result, list[str]]:
    """Return the result and the words for a budget that ended before `activity`, and so left no model."""
    lines = [f"The budget ran out before {activity}, so there is no new model. {_GO_ON}"]
    if kept_recipe:
        lines.append(f"The best recipe so far, which is not verified, is {kept_recipe}.")
    return cut_short(target.request(), activity), lines


def deliver(tuner: Tuner, best: TuneAttempt | None, output: TuneFolder) -> tuple[Result, list[str]]:
    """Build the best attempt's model, and return the verdict on it and what to tell the user.

    Raises UsageError, with those lines, if a file that may be the user's work kept it out of its folder.
    """
    try:
        built = _built_and_judged(tuner, best, output)
        missed_held_back = built.on_held_back and not built.result.status.is_right
        if best and missed_held_back and (best := tuner.after_checking_spare_samples(best, simulated=False)):
            built = _built_and_judged(tuner, best, output)
    except OutOfTime:
        return out_of_time_report(tuner.whole, "the model was built and judged", output.best_so_far)
    with tuner.prober.budget.overdrawn():
        _save_calibration(tuner, output.staging.absolute())
    in_use = [tuner.whole.case.origin.file, *map(Path, tuner.whole.settings.paths.values())]
    placed = output.place(verified=built.result.status.is_right, in_use=in_use)

    comparison = compare(tuner, built.recipe, built.result, built.calls)
    if placed.folder == output.path:
        figures = PrintedFigures(
            case=tuner.whole.case,
            settings=tuner.whole.settings,
            comparison=comparison,
            calls=built.calls,
            on_held_back=built.on_held_back,
        )
        write_whole(output.figures_file, json.dumps(plain(figures)))
    result = with_speed_bars(built.result, tuner.whole.settings.speed_bars)
    lines = [
        *_report(tuner, built, result, comparison),
        *advice_on_16_bits(tuner, built.attempt.recipe, built.result),
        "",
        *_files_and_gate(tuner, result, placed, output.path),
    ]
    if placed.obstacle:
        raise UsageError(
            f"{placed.obstacle} may hold your own edits, so {output.path} is left as it was, and the new "
            f"files are in {placed.folder}. Use those, or give another --out.\n\n" + "\n".join(lines)
        )
    return result, lines


def _built_and_judged(tuner: Tuner, best: TuneAttempt | None, output: TuneFolder) -> _BuiltModel:
    """Build the model, and judge it on the held-back samples if it is right on the searched ones."""
    if best is None:
        raise OutOfTime
    recipe, split = as_written(best.recipe, tuner), tuner.split
    tuner.prober.budget.check()
    tuner.say(f"Running {BUILD_SCRIPT}, and judging the model that it makes")

    def judged_on(calls: Sequence[int], *, on_held_back: bool = False) -> _BuiltModel:
        result = _build(tuner, recipe, calls, output)
        return _BuiltModel(attempt=best, recipe=recipe, result=result, calls=calls, on_held_back=on_held_back)

    if not split.held_back:
        return judged_on(split.searched)
    if best.score.is_near_miss and not best.simulated:
        # A pass on the held-back samples alone would hide that the judge fails the others.
        return judged_on(sorted([*split.searched, *split.held_back]))
    if not best.is_right_on_backend:
        on_searched = judged_on(split.searched)
        if not on_searched.result.status.is_right:
            return on_searched
    return judged_on(split.held_back, on_held_back=True)


def _build(tuner: Tuner, recipe: Recipe, calls: Sequence[int], output: TuneFolder) -> Result:
    """Build the model in the staging folder, and judge it on these calls."""
    staging = output.empty_staging().absolute()
    write_whole(staging / RECIPE, recipe.to_toml())
    # The estimate does not depend on the samples that are judged, so the search's own will do.
    known_cost = tuner.best_run.result.estimate if tuner.best_run else None
    needs_estimate = known_cost is None and tuner.whole.settings.estimate is not False
    request = replace(tuner.target(recipe, calls).request(), build_in=staging, estimate=needs_estimate)
    result = tuner.prober.executor.attempt_and_check_device(request).result
    return replace(result, cost=known_cost) if known_cost and result.partitions else result


def _report(tuner: Tuner, built: _BuiltModel, barred: Result, comparison: TuneComparison) -> list[str]:
    """Say how the model did, what its recipe changes, and how it compares. `barred` has the bars on speed."""
    whole = tuner.whole
    verdict = verdict_lines(
        built.result,
        tuner.split,
        tuner.identity,
        on_held_back=built.on_held_back,
        out_of_time=tuner.out_of_time,
    )
    if built.result.status.is_right and not barred.status.is_right:
        verdict[0] = f"The model is right, but misses --require: {barred.message}."
    if built.result.status.is_right and tuner.out_of_time:
        verdict.append(f"The budget ended the search, so a faster recipe may exist. {_GO_ON}")
    paragraphs = [*verdict, *_model_lines(barred, built.attempt.recipe)]
    return [
        *(one_line(paragraph, _LONGEST_PARAGRAPH) for paragraph in paragraphs),
        "",
        *table_lines(comparison, whole.settings.accuracy_bars),
        *advice_on_fp16(comparison, whole),
    ]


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
    lines += [*_files(placed, has_graphs=bool(tuner.graphs)), f"gate: {rerun_command(result, settings)}"]
    if tuner.split.calibrates_on_inputs and tuner.split.held_back and not settings.calibration:
        lines.append("The gate calibrates on every sample, so its figures will differ from these.")
    if settings.method and result.task:
        whole = rerun_command(result, replace(settings, method=None))
        lines.append(
            f"All of that is about the {settings.method} graph alone. To check the whole model: {whole}"
        )
    return lines


def _files(placed: Placed, *, has_graphs: bool) -> list[str]:
    """List the files that were delivered, with a line for each folder."""
    names_by_folder = defaultdict(list)
    for file in sorted(map(Path, placed.names), key=lambda file: len(file.parts)):
        names_by_folder[placed.folder / file.parent].append(file.name)
    lines = [f"in {folder}: {', '.join(names)}" for folder, names in names_by_folder.items()]
    if has_graphs:
        lines.append(f"{RECIPE} is for every graph. The files beside it are those of the {DECODE} graph.")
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
    for rewrite in recipe.rewrites:
        lines.append(f"Rewritten with {rewrite.name}. {rewrite.reason}")
    for precision, place in _PLACES.items():
        entries = [entry for entry in recipe.layers if entry.precision == precision]
        for entry in entries[:_ENTRIES_SHOWN]:
            nodes = plural(len(entry.nodes), "node") if entry.nodes else "Some nodes"
            of_graph = f" of {entry.graph}" if entry.graph else ""
            lines.append(f"{nodes}{of_graph} {place}. {entry.reason}")
        if others := entries[_ENTRIES_SHOWN:]:
            nodes = plural(
                len({(entry.graph, node) for entry in others for node in entry.nodes}), "more node"
            )
            lines.append(f"{nodes} {place}, for the reasons that {RECIPE} gives.")
    if result.status.is_right and recipe.changes_nothing:
        lines.append("It needs no change.")
    return lines + [f"warning: {warning}" for warning in result.warnings]


def _by_module(entry: RecipeEntry, nodes: Mapping[str, tuple[str, str]]) -> RecipeEntry:
    """Return the entry with each module's name in place of its nodes, where the entry has all of those.

    A module's name outlives a new export of the model, and a node's name may not.
    """
    nodes_in = defaultdict(set)
    for name, (_, innermost) in nodes.items():
        for module in enclosing(innermost):
            nodes_in[module].add(name)
    modules = list(entry.modules)
    loose_nodes = set(entry.nodes)
    for module, members in nodes_in.items():
        if members <= loose_nodes:
            modules.append(module)
            loose_nodes -= members
    return replace(entry, modules=modules, nodes=[name for name in entry.nodes if name in loose_nodes])
