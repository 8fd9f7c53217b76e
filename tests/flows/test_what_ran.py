"""What a flow changed, or left in float, reaches the result."""

from suite.records.recipe import Recipe, RecipeEntry


def test_an_option_that_the_flow_set_is_recorded_apart_from_the_users(attempt):
    result = attempt("suite.ops.indexing", "embedding_bag", "ort_qnn", "int64").result
    assert (result.flow_options, result.changed_options) == ({}, {"context_enable": "0"})


def test_executorch_says_when_most_of_the_arithmetic_stays_in_float(attempt, tmp_path):
    assert attempt("plain.py", "conv_linear", "qnn_8a8w").result.warnings == ()
    recipe = tmp_path / "recipe.toml"
    recipe.write_text(Recipe(layers=[RecipeEntry(precision="float", ops=["conv2d", "linear"])]).to_toml())
    result = attempt("plain.py", "conv_linear", "qnn_8a8w", recipe=str(recipe)).result
    assert any("still in float, most of it in aten.conv2d" in warning for warning in result.warnings)
