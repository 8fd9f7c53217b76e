"""Any mix of float, 16-bit and 8-bit layers lowers, wherever each of those precisions lowers alone."""

import random

import pytest
import torch

from suite.fuzz.builder import GraphBuilder
from suite.fuzz.layers import LAYERS
from suite.fuzz.steering import Guidance
from suite.records.recipe import Purpose, Recipe, RecipeEntry

SEED = 24
# Most of the fuzzer's graphs meet a fault in every precision, and such a graph says little of mixing. So
# these graphs have only the layers that networks are mostly made of.
COMMON = {
    *("conv", "batch_norm", "linear", "attention", "layer_norm", "reshape", "permute", "join"),
    *("F.relu({x})", "F.silu({x})", "F.gelu({x})", "F.softmax({x}, {dim})", "{x}.chunk(2, {dim})"),
    *("{x} + {operand}", "{x} * {operand}"),
}
COMMON_LAYERS = Guidance(favour=dict.fromkeys(LAYERS.keys() - COMMON, 0.0), steers=False)


def generated_case(folder, number):
    """Write a generated graph's file, and return that file, the case's name, and the names of its nodes."""
    graph = GraphBuilder(SEED, number, COMMON_LAYERS).build()
    (file := folder / f"{graph.name}.py").write_text(graph.source)
    exec(graph.source.replace("@case(", "# @case("), scope := {})
    model, inputs = scope[graph.name]()
    nodes = torch.export.export(model.eval(), tuple(inputs), strict=False).graph.nodes
    names = [node.name for node in nodes if node.op == "call_function"]
    return file, graph.name, [name for name in names if not name.startswith(("getitem", "_assert"))]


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


def troubles(result):
    """Return all that is wrong with a result. A model that does not lower may hide any other trouble."""
    if result.status in ("error", "crash", "timeout"):
        return {"does not lower"}
    return {*result.fallback_ops, *(["wrong"] if result.status == "mismatch" else [])}


def troubles_of_the_mix(attempt, file, name, framework, mixed):
    """Return the troubles of a mixed result that no single precision has."""
    remaining = troubles(mixed)
    for ending in ("_8a8w", "_16a8w", ""):
        if remaining:
            alone = troubles(attempt(file, name, framework + ending).result)
            remaining = set() if "does not lower" in alone else remaining - alone
    return remaining


@pytest.mark.full
@pytest.mark.parametrize("framework", ["qnn", "ort_qnn"])
def test_any_mix_lowers_where_each_precision_does(attempt, tmp_path, framework):
    failures, passed = {}, 0
    for number in range(10):
        file, name, nodes = generated_case(tmp_path, number)
        (recipe := tmp_path / f"{name}.toml").write_text(random_recipe(nodes, number).to_toml())
        mixed = attempt(file, name, f"{framework}_8a8w", recipe=str(recipe)).result
        passed += mixed.status == "pass"
        if troubles_of_the_mix(attempt, file, name, framework, mixed):
            failures[name] = (mixed.status, mixed.message, mixed.fallback_reasons)
    assert failures == {}
    assert passed >= 5
