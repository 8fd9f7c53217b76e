"""Any mix of float, 16-bit and 8-bit layers lowers, wherever each of those precisions lowers alone."""

import random

import pytest
import torch

from suite.fuzz.builder import GraphBuilder
from suite.fuzz.layers import LAYERS
from suite.fuzz.steering import Guidance
from suite.records.recipe import Purpose, Recipe, RecipeEntry

SEED = 24
# Many rare ops fail in every precision, and such a graph says nothing of mixing.
COMMON_LAYERS = Guidance(favour={name: kind.weight for name, kind in LAYERS.items()}, steers=False)


def generated_case(folder, number):
    """Write a generated graph's file, and return that file, the case's name, and the names of its nodes."""
    graph = GraphBuilder(SEED, number, COMMON_LAYERS).build()
    (file := folder / f"{graph.name}.py").write_text(graph.source)
    exec(graph.source.replace("@case(", "# @case("), scope := {})
    model, inputs = scope[graph.name]()
    nodes = torch.export.export(model.eval(), tuple(inputs), strict=False).graph.nodes
    return file, graph.name, [node.name for node in nodes if node.op == "call_function"]


def random_recipe(nodes, number):
    """Give each node one of the three precisions. With a purpose, an entry that is idle is no error."""
    rng = random.Random(f"{SEED} {number}")
    chosen = {node: rng.choice(["8", "16", "float"]) for node in nodes}
    entries = [
        RecipeEntry(precision=precision, nodes=[node], purpose=Purpose.ACCURACY)
        for node, precision in chosen.items()
        if precision != "8"
    ]
    return Recipe(per_channel=rng.random() < 0.5, layers=entries)


def is_whole_on_htp(result):
    # The judge skips a model with nothing quantized, and cannot decide on one that rounding ruins.
    return result.status in ("pass", "inconclusive", "skip") and not result.fallback_ops


def mixes_that_fail(attempt, folder, framework, numbers):
    """Return the failures that only the mix explains, and how many mixes pass."""
    failures, passed = {}, 0
    for number in numbers:
        file, name, nodes = generated_case(folder, number)
        (recipe := folder / f"{name}.toml").write_text(random_recipe(nodes, number).to_toml())
        mixed = attempt(file, name, f"{framework}_8a8w", recipe=str(recipe)).result
        passed += mixed.status == "pass"
        alone = (attempt(file, name, framework + ending).result for ending in ("_8a8w", "", "_16a8w"))
        if not is_whole_on_htp(mixed) and all(map(is_whole_on_htp, alone)):
            failures[name] = (mixed.status, mixed.message, mixed.fallback_reasons)
    return failures, passed


@pytest.mark.full
@pytest.mark.parametrize("framework", ["qnn", "ort_qnn"])
def test_any_mix_lowers_where_each_precision_does(attempt, tmp_path, framework):
    failures, passed = mixes_that_fail(attempt, tmp_path, framework, range(12))
    assert failures == {}
    assert passed >= 6
