"""The table of rewrites, a recipe's entries for it, and the code that build.py gets from it."""

import ast
from dataclasses import replace
from pathlib import Path

import pytest

from suite.flows import BUILT_IN
from suite.pair import known
from suite.pair.building import build_script
from suite.records.recipe import AppliedRecipe, AppliedRewrite, Recipe, RecipeError, RewriteEntry
from suite.rewrites import REWRITES, check_names
from suite.rewrites.for_speed import FOR_SPEED
from suite.rewrites.workarounds import WORKAROUNDS
from tests.flows.test_generated_scripts import PLAIN, assert_ruff_accepts
from tests.tune.test_recipe import HOSTILE, NODES

PAGE = Path(__file__).parents[2] / "docs/reference/rewrites.md"


def load(folder, text):
    (folder / "recipe.toml").write_text(text)
    return Recipe.load(str(folder / "recipe.toml"))


def test_rewrites_survive_the_recipes_file(tmp_path):
    entries = [RewriteEntry(name="b", nodes=[HOSTILE], reason='"x"'), RewriteEntry(name="a", optional=True)]
    recipe = Recipe(rewrites=entries)
    assert load(tmp_path, recipe.to_toml()).to_toml() == recipe.to_toml()
    assert [entry.optional for entry in load(tmp_path, recipe.to_toml()).rewrites] == [False, True]
    assert not recipe.changes_nothing


@pytest.mark.parametrize(
    ("entry", "cause"),
    [
        ('nodes = ["mm"]', "needs a name"),
        ('name = "pad_then_pool"\nnode = "mm"', "node"),
        ('name = "pad_then_pool"\nnodes = []', "empty list"),
        ('name = "pad_than_pool"', "Did you mean 'pad_then_pool'"),
        ('name = "pad_then_pool"\nmodules = "block"', "module 'block' matches nothing"),
    ],
)
def test_a_bad_entry_is_refused_with_its_cause(tmp_path, entry, cause):
    with pytest.raises(RecipeError, match=cause):
        recipe = load(tmp_path, f"[[rewrites]]\n{entry}")
        check_names(recipe)
        recipe.applied_to(NODES)


def test_each_graph_gets_the_rewrites_that_select_its_nodes():
    entries = [RewriteEntry(name="all", nodes=["*"]), RewriteEntry(name="one", nodes=["relu"])]
    recipes = Recipe(rewrites=entries, graph="decode").by_graph({"prefill": NODES, "decode": NODES})
    assert recipes["prefill"].applied_to(NODES).rewrites == [AppliedRewrite("all")]
    assert recipes["decode"].applied_to(NODES).rewrites == [
        AppliedRewrite("all"),
        AppliedRewrite("one", ["relu"]),
    ]


def test_build_py_can_hold_any_rewrite_and_all_of_them_together(tmp_path):
    scripts = {}
    for flow, is_onnx in (("qnn_16a8w", False), ("ort_qnn_16a8w", True)):
        rows = [row for row in REWRITES.values() if row.function(is_onnx=is_onnx) and not row.needs_quantizer]
        for chosen in (*([row] for row in rows), rows):
            recipe = AppliedRecipe(rewrites=[AppliedRewrite(row.name, [HOSTILE]) for row in chosen])
            setup = replace(PLAIN, recipe=recipe, from_onnx=is_onnx, calibration="calibration")
            scripts[f"script_{len(scripts)}"] = build_script(BUILT_IN[flow], setup, "float_model", "model")
    assert_ruff_accepts(tmp_path, scripts)
    for script in scripts.values():
        imports = [
            node for node in ast.walk(ast.parse(script)) if isinstance(node, ast.Import | ast.ImportFrom)
        ]
        assert not any("suite" in ast.unparse(statement) for statement in imports)


def test_each_rewrite_that_a_published_finding_names_exists():
    assert {finding.fix["name"] for finding in known.findings() if "name" in finding.fix} <= REWRITES.keys()


def test_the_manual_lists_every_rewrite():
    names = [row.name for row in (*WORKAROUNDS, *FOR_SPEED)]
    assert [name for name in names if f"`{name}`" not in PAGE.read_text()] == []
