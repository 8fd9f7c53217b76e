"""Which entries of a recipe change nothing, and which of those stop a run. Nothing here is lowered."""

import random

import pytest

from suite.flows import flow_named
from suite.flows.recipe_fit import plain_placements, refuse_unused_parts
from suite.pair.recipe_effects import RecipeEffects, idle_in_every_graph
from suite.records.idle_entries import IdleCause, MatchedEntry, idle_entries
from suite.records.recipe import Purpose, Recipe, RecipeEntry, RecipeError

NODES = {"a": ("aten.linear.default", "first"), "b": ("aten.dropout.default", "second")}


def entries_of(text):
    """Read entries such as "ab:float c:cpu", in which each letter is a node."""
    words = [word.split(":") for word in text.split()]
    return [MatchedEntry(precision=precision, nodes=list(nodes)) for nodes, precision in words]


def recipe_of(*precisions, purpose=None, **settings):
    layers = [RecipeEntry(precision=precision, nodes=["a"], purpose=purpose) for precision in precisions]
    return Recipe(layers=layers, **settings)


@pytest.mark.parametrize(
    ("text", "flow", "expected"),
    [
        ("a:float b:16 c:cpu", "qnn_8a8w", []),
        ("a:float ab:cpu", "qnn_8a8w", [(0, "overridden")]),
        ("ab:float a:cpu", "qnn_8a8w", []),
        ("ab:float a:float", "qnn_8a8w", [(1, "repeated")]),
        ("a:16", "qnn_16a8w", [(0, "flow_has_16_bits")]),
        ("ab:float a:16", "qnn_16a8w", []),
        ("a:float b:cpu", "qnn", [(0, "flow_is_float")]),
        ("ab:cpu a:float", "qnn", []),
        ("z:float", "qnn_8a8w", [(0, "folded")]),
        ("az:float", "qnn_8a8w", []),
        ("az:float a:cpu", "qnn_8a8w", [(0, "folded")]),
    ],
)
def test_an_entry_is_idle_only_if_none_of_its_nodes_changes(text, flow, expected):
    idle = idle_entries(entries_of(text), plain_placements(flow_named(flow)), {"z": IdleCause.FOLDED})
    assert [(entry.position, entry.cause) for entry in idle] == expected


def test_all_idle_entries_can_be_removed_together():
    rng = random.Random(0)
    plain = plain_placements(flow_named("qnn_16a8w"))

    def outcome(entries):
        precisions = {node: entry.precision for entry in entries for node in entry.nodes}
        return {node: precision for node, precision in precisions.items() if precision not in plain}

    removed = 0
    for _ in range(300):
        words = [f"{''.join(rng.sample('abc', 2))}:{rng.choice(['16', 'float', 'cpu'])}" for _ in range(4)]
        entries = entries_of(" ".join(words))
        idle = {entry.position for entry in idle_entries(entries, plain, {})}
        assert outcome(entry for at, entry in enumerate(entries) if at not in idle) == outcome(entries)
        removed += len(idle)
    assert removed > 300


def test_an_entry_is_refused_only_if_no_selected_flow_can_use_it():
    fp16, wide, narrow = map(flow_named, ("qnn", "qnn_16a8w", "ort_qnn_8a8w"))
    with pytest.raises(RecipeError, match=r'in qnn_16a8w, entry 1 .*"16" for a.*16 bits throughout'):
        refuse_unused_parts(recipe_of("16"), [wide, fp16])
    with pytest.raises(RecipeError, match=r"sequential_mse.*changes nothing in ort_qnn_8a8w"):
        refuse_unused_parts(recipe_of(weights="sequential_mse"), [narrow])
    refuse_unused_parts(recipe_of("16", weights="sequential_mse"), [wide, narrow])
    refuse_unused_parts(recipe_of("cpu", "float"), [fp16])
    refuse_unused_parts(recipe_of("16", purpose=Purpose.ACCURACY), [wide])


def test_a_model_that_came_quantized_takes_only_entries_for_the_cpu():
    for precision, causes in (("float", [IdleCause.CAME_QUANTIZED]), ("cpu", [])):
        applied = recipe_of(precision).applied_to(NODES)
        effects = RecipeEffects(applied, flow_named("qnn_8a8w"), came_quantized=True)
        effects.add_unreached({})
        assert [entry.cause for entry in effects.idle] == causes


def test_an_entry_that_changes_one_graph_of_a_model_is_not_idle():
    entries = [RecipeEntry(precision="float", modules=[module]) for module in ("first", "second")]
    nodes_by_graph = {"encoder": {"a": NODES["a"]}, "decode": NODES}
    unreached = {"encoder": "", "decode": "ab"}
    graphs = []
    for name, recipe in Recipe(layers=entries).by_graph(nodes_by_graph).items():
        applied = recipe.applied_to(nodes_by_graph[name])
        graphs.append(RecipeEffects(applied, flow_named("qnn_8a8w"), came_quantized=False))
        graphs[-1].add_unreached(dict.fromkeys(unreached[name], IdleCause.FOLDED))
    assert [entry.position for entry in idle_in_every_graph(graphs)] == [1]
