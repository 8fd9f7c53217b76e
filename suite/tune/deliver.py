"""Writes the recipe, has build.py make the model, and judges what it made."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from suite.core.files import write_whole
from suite.explain.layers import Layer
from suite.pair.spec import BUILD_SCRIPT, Pair, PairRequest
from suite.records.recipe import Entry, Recipe, enclosing
from suite.records.result import Result
from suite.records.runs import rerun_command
from suite.report.text import one_line, plural
from suite.tune.search import Attempt, Search

RECIPE = "recipe.toml"
FILES = [RECIPE, BUILD_SCRIPT, "calibration.pt", "float_model.*", "model.*", "model_*"]


def deliver(search: Search, best: Attempt, folder: Path) -> tuple[Result, list[str]]:
    """The verdict on the model that was built, and what to tell the user."""
    recipe = replace(best.recipe, layers=[_by_module(each, search.layers) for each in best.recipe.layers])
    write_whole(folder / RECIPE, recipe.to_toml())
    target = search.target(recipe)
    search.say(f"Running {BUILD_SCRIPT}, and judging the model that it makes")
    request = PairRequest(Pair(target.case, target.flow), target.settings, build_in=folder.absolute())
    result = search.prober.executor.attempt(request).result
    verified = result.status.is_right

    figures = ", ".join(f"{name} {value:.5g}" for name, value in result.metrics.items())
    lines = [f"Verified: {result.status}, {figures}."]
    if not verified:
        why = (
            "The budget ran out. Run it again to go on" if search.out_of_time else "No recipe was good enough"
        )
        lines = [
            f"{why}. The best attempt is {result.status}, {figures or 'with no outputs'}: {result.message}"
        ]
    elif search.searched_calls and recipe != Recipe():
        lines.append(f"The search used {len(search.searched_calls)} of its {result.calls} calls.")
    if result.artifact_bytes:
        lines.append(_placement(result))
    lines += [each for each in (recipe.reason, *map(_described, best.recipe.layers)) if each]
    lines += ["It needs no change."] * (verified and recipe == Recipe())
    lines += [f"warning: {each}" for each in result.warnings]
    made = sorted(file.name for file in folder.iterdir() if file.is_file())
    gate = rerun_command(result, replace(target.settings, recipe=str(folder / RECIPE)))
    return result, [
        *(one_line(line, 900) for line in lines),
        f"\nin {folder}: {', '.join(made)}",
        f"gate: {gate}",
    ]


def _placement(result: Result) -> str:
    on_htp, on_cpu = sum(result.delegated_ops.values()), sum(result.fallback_ops.values())
    ops, partitions = plural(on_htp + on_cpu, "op"), plural(result.partitions, "partition")
    return f"{on_htp} of {ops} run on HTP, in {partitions}."


def _described(entry: Entry) -> str:
    how = {"16": "in 16 bits", "float": "in float", "cpu": "on the CPU"}[entry.precision]
    return f"{plural(len(entry.nodes), 'node') if entry.nodes else 'Some nodes'} {how}. {entry.reason}"


def _by_module(entry: Entry, layers: Sequence[Layer]) -> Entry:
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
