"""One recipe for all the graphs of a model that generates, and the moves that change one graph's part."""

from dataclasses import replace
from types import SimpleNamespace

import pytest

from suite.records.identity import Identity
from suite.records.recipe import Purpose, Recipe, RecipeEntry, RecipeError, RewriteEntry
from suite.tune import moves
from suite.tune.deliver import as_written
from suite.tune.generation_bench import GenerationBench
from suite.tune.graphs import GraphView, calls_from, divided_at, identity_by_prompt
from suite.tune.samples import split_samples
from tests.tune.test_search import TableBench, recipe_from, rewrite, right, wrong

DECODER = {"add": ("aten.add.Tensor", "layer"), "mul": ("aten.mul.Tensor", "head")}
GRAPHS = {"encoder": {"add": ("aten.add.Tensor", "stem")}, "prefill": DECODER, "decode": DECODER}
ADD_IN_FLOAT = RecipeEntry(precision="float", nodes=["add"], purpose=Purpose.ACCURACY)
EVERYWHERE = RewriteEntry(name="fold_constants", purpose=Purpose.WORKAROUND)


def precisions(recipe):
    return {name: part.applied_to(GRAPHS[name]).precisions for name, part in recipe.by_graph(GRAPHS).items()}


def moved(recipe, graph, move):
    return GraphView(graph, GRAPHS).for_the_whole(move).apply(recipe)


def test_an_entry_with_a_graph_counts_in_that_graph_alone(tmp_path):
    entries = [
        RecipeEntry(precision="float", modules=["head"], graph="prefill"),
        RecipeEntry(precision="cpu", nodes=["add"], graph="encoder"),
        RecipeEntry(precision="16", nodes=["add"]),
    ]
    (file := tmp_path / "recipe.toml").write_text(Recipe(layers=entries, graph="decode").to_toml())
    expected = {"encoder": {"add": "cpu"}, "prefill": {"mul": "float"}, "decode": {"add": "16"}}
    assert precisions(Recipe.load(str(file))) == expected


def test_a_name_that_only_another_graph_has_is_refused():
    with pytest.raises(RecipeError, match="'head' matches nothing"):
        precisions(Recipe(layers=[RecipeEntry(precision="float", modules=["head"], graph="encoder")]))


@pytest.mark.parametrize(
    ("graph_names", "advice"), [(["prefill", "decode"], "are prefill, decode"), ([], "add --generate")]
)
def test_a_graph_that_the_model_lacks_is_refused(graph_names, advice):
    with pytest.raises(RecipeError, match=advice):
        Recipe(rewrites=[replace(EVERYWHERE, graph="encoder")]).check_graphs(graph_names)


def test_one_graph_takes_its_own_entries_at_their_positions_in_the_file():
    layers = [replace(ADD_IN_FLOAT, nodes=["mul"], graph="decode"), replace(ADD_IN_FLOAT, graph="encoder")]
    rewrites = [EVERYWHERE, RewriteEntry(name="center_keys"), RewriteEntry(name="break_ties", graph="decode")]
    applied = Recipe(layers=layers, rewrites=rewrites).for_graph("encoder").applied_to(GRAPHS["encoder"])
    assert [entry.nodes for entry in applied.entries] == [[], ["add"]]
    # Only a rewrite that tune wrote may fit nothing here.
    optional = {rewrite.name: rewrite.optional for rewrite in applied.rewrites}
    assert optional == {"fold_constants": True, "center_keys": False}


def test_a_move_changes_the_nodes_of_its_own_graph_though_another_has_the_same_names():
    recipe = moved(Recipe(), "prefill", moves.placing(ADD_IN_FLOAT))
    recipe = moved(recipe, "decode", moves.placing(ADD_IN_FLOAT))
    assert precisions(recipe) == {"encoder": {}, "prefill": {"add": "float"}, "decode": {"add": "float"}}
    recipe = moved(recipe, "prefill", moves.removal(ADD_IN_FLOAT))
    assert recipe.layers == [replace(ADD_IN_FLOAT, graph="decode")]


def test_a_rewrite_of_every_node_is_for_every_graph_and_one_of_some_nodes_is_not():
    of_some = RewriteEntry(name="center_keys", nodes=["mul"], purpose=Purpose.WORKAROUND)
    recipe = moved(Recipe(), "prefill", moves.together([*map(moves.rewriting, [EVERYWHERE, of_some])]))
    assert recipe.rewrites == [EVERYWHERE, replace(of_some, graph="prefill")]
    assert moved(recipe, "decode", moves.rewriting(EVERYWHERE)) == recipe
    assert moved(recipe, "prefill", moves.removal(of_some)).rewrites == [EVERYWHERE]


def test_a_move_leaves_the_users_entries_as_they_were_written():
    users = Recipe(per_channel=True, layers=[RecipeEntry(precision="cpu", modules=["head"])])
    for graph in GRAPHS:
        recipe = moved(users, graph, moves.placing(ADD_IN_FLOAT))
        assert (recipe.per_channel, recipe.layers) == (
            True,
            [*users.layers, replace(ADD_IN_FLOAT, graph=graph)],
        )


def test_tuning_one_graph_hands_back_the_entries_of_every_graph():
    whole = Recipe(
        layers=[RecipeEntry(precision="float", modules=["head"], graph=name) for name in GRAPHS][1:]
    )
    searched, others = divided_at("prefill", whole)
    assert [entry.graph for entry in searched.layers] == ["prefill"]
    target = SimpleNamespace(nodes=DECODER, settings=SimpleNamespace(method="prefill"))
    written = as_written(searched, SimpleNamespace(graphs={}, whole=target, for_other_graphs=others))
    assert [(entry.graph, entry.modules) for entry in written.layers] == [
        ("prefill", ["head"]),
        ("decode", ["head"]),
    ]


def test_mending_one_graph_is_progress_though_another_keeps_the_figures_low():
    backend = {
        "": replace(wrong(5), wrong_graphs=2),
        "center_keys": replace(wrong(5), wrong_graphs=1),
        "center_keys break_ties": right(),
    }
    faults = {"": [[rewrite("center_keys")]], "center_keys": [[rewrite("break_ties")]]}
    assert recipe_from(TableBench(backend, faults=faults)) == "center_keys break_ties"


def test_the_graphs_give_up_their_small_partitions_in_one_move():
    def bench_with(small_node):
        placement = [(small_node, 0), *((f"body_{number}", 1) for number in range(20))]
        settings = SimpleNamespace(speed_bars={"partitions": 1})
        run = SimpleNamespace(placement=placement)
        return SimpleNamespace(_plain=SimpleNamespace(settings=settings), run_of=lambda attempt: run)

    bench = object.__new__(GenerationBench)
    bench._benches = {"prefill": bench_with("add"), "decode": bench_with("mul")}
    bench._views = {name: GraphView(name, GRAPHS) for name in bench._benches}
    bench._hand_attempt_to = lambda graph, attempt: attempt
    (move,) = bench.moves_for_partitions(None)
    expected = {"encoder": {}, "prefill": {"add": "cpu"}, "decode": {"mul": "cpu"}}
    assert precisions(move.apply(Recipe())) == expected


def test_all_the_steps_of_a_prompt_are_on_one_side():
    decode = Identity(outputs="o", samples=list("abcdefghi"), prompt_of_call=[0, 0, 0, 1, 2, 2, 3, 3, 3])
    split = split_samples(identity_by_prompt(decode), quantizes=True)
    assert (split.searched, split.held_back) == ([0, 2], [1, 3])
    assert calls_from(split.searched, decode) == [0, 1, 2, 4, 5]
