"""How a recipe is read, written, and matched with a model's nodes."""

import pytest

from suite.records.recipe import Purpose, Recipe, RecipeEntry, RecipeError

NODES = {
    "mm": ("aten.linear.default", "blocks.1.up"),
    "relu": ("aten.relu.default", "blocks.1"),
    "mm_1": ("aten.linear.default", "blocks.10.up"),
}
HOSTILE = "/head/<script>alert(1)</script>'\"/Add"
# A recipe as `tune` wrote it before entries had a purpose.
RELEASED = """\
# Apply it with `lowercheck TARGET --flow FLOW --recipe FILE`.
per_channel = true
reason = "With per-channel weights it goes from 11.0 dB to 14.2 dB."

[[layers]]
precision = "float"
modules = ["blocks.1"]
nodes = ["mm_1"]
reason = "The loss starts at mm: its rounding gives 12 dB."
"""


def test_a_module_is_matched_by_whole_names_and_later_entries_win():
    entries = [
        RecipeEntry(precision="16", ops=["linear"]),
        RecipeEntry(precision="cpu", modules=["blocks.1"]),
    ]
    assert Recipe(layers=entries).applied_to(NODES).precisions == {"mm": "cpu", "relu": "cpu", "mm_1": "16"}
    everywhere = Recipe(layers=[RecipeEntry(precision="float", modules=["*.up"])])
    assert everywhere.applied_to(NODES).nodes("float") == ["mm", "mm_1"]


def test_a_recipe_survives_its_file_as_an_editor_saves_it(tmp_path):
    recipe = Recipe(
        per_channel=True, layers=[RecipeEntry(precision="16", nodes=[HOSTILE], reason='a "b"\nc')]
    )
    (file := tmp_path / "recipe.toml").write_text(recipe.to_toml(), encoding="utf-8-sig", newline="\r\n")
    assert Recipe.load(str(file)).to_toml() == recipe.to_toml()


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("per_chanel = true", "per_chanel"),
        ('calibration = "entropy"', "entropy"),
        ('[[layers]]\nnodes = ["a"]', "needs a precision"),
        ("[[layers]]\nprecision = 16", "needs modules, nodes or ops"),
        ("layers = [", "cannot read the recipe"),
    ],
)
def test_a_bad_recipe_is_refused_with_its_cause(tmp_path, text, cause):
    (file := tmp_path / "recipe.toml").write_text(text)
    with pytest.raises(RecipeError, match=cause):
        Recipe.load(str(file))


def test_a_recipe_of_an_earlier_release_loads_whole(tmp_path):
    (file := tmp_path / "recipe.toml").write_text(RELEASED)
    recipe = Recipe.load(str(file))
    assert recipe.layers[0].purpose is Purpose.ACCURACY
    assert recipe.to_toml().replace('purpose = "accuracy"\n', "") == RELEASED
    assert recipe.applied_to(NODES).nodes("float") == ["mm", "relu", "mm_1"]


@pytest.mark.parametrize(
    ("reason", "purpose"),
    [("The toolchain's fault is at mm: it crashes.", Purpose.WORKAROUND), ("We need it exact.", None)],
)
def test_only_a_reason_that_tune_wrote_gives_an_entry_a_purpose(tmp_path, reason, purpose):
    (file := tmp_path / "recipe.toml").write_text(
        f'[[layers]]\nprecision = "cpu"\nnodes = "mm"\nreason = "{reason}"\n'
    )
    assert Recipe.load(str(file)).layers[0].purpose is purpose


def test_a_purpose_is_kept_in_the_file_and_is_no_part_of_the_model(tmp_path):
    entry = RecipeEntry(precision="cpu", nodes=["mm"], purpose=Purpose.WORKAROUND, reason="It crashes.")
    (file := tmp_path / "recipe.toml").write_text(Recipe(layers=[entry]).to_toml())
    recipe = Recipe.load(str(file))
    assert recipe.layers[0].purpose is Purpose.WORKAROUND
    bare = Recipe(layers=[RecipeEntry(precision="cpu", nodes=["mm"])])
    assert recipe.without_notes().to_toml() == bare.to_toml()
