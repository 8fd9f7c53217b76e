"""Which nodes go to float, when HTP is coarser than the simulation and nothing is plainly at fault."""

from dataclasses import replace

import pytest

from suite.explain.layers import Analysis, Cause, Culprit, Layer
from suite.records.recipe import Purpose, Recipe, RecipeEntry
from suite.tune import moves
from suite.tune.coarse_nodes import float_entries
from tests.tune.test_search import TableBench, recipe_from, right, stopped, wrong

# Each node's own SQNR in the simulation and on HTP, and its effect. They are like those of Whisper's encoder.
FIGURES = {"attention": (73.5, 39.6, 26.8), "linear": (38.8, 38.7, 30.4), "gelu": (67.7, 48.0, 36.6)}


def analysis(cause_at_linear=Cause.ROUNDING):
    layers, culprits = [], []
    for name, (simulated, backend, effect) in FIGURES.items():
        layer = Layer(name=name, op=name, reads=[f"before_{name}"])
        layers.append(replace(layer, own_simulation_db=simulated, own_backend_db=backend))
        cause = cause_at_linear if name == "linear" else Cause.ROUNDING
        reach = [name, f"after_{name}"]
        culprits.append(Culprit(cause=cause, nodes=[name], reach=reach, effect_db=effect, detail=""))
    return Analysis(layers, culprits)


def float_entry(recipe, analysis, level_db):
    return next(iter(float_entries(recipe, analysis, level_db)), None)


def test_only_the_nodes_whose_error_the_simulation_lacks_go_to_float():
    entry = float_entry(Recipe(), analysis(), level_db=24.0)
    assert entry.nodes == ["attention", "after_attention", "gelu", "after_gelu"]
    assert (entry.precision, entry.purpose) == ("float", Purpose.WORKAROUND)
    assert entry.reason.startswith("HTP computes attention at 40 dB, where the quantizer's simulation has 74")


def test_coarse_nodes_are_left_alone_if_the_model_has_lost_far_more():
    assert float_entry(Recipe(), analysis(), level_db=10.0) is None


@pytest.mark.parametrize("cause", [Cause.BACKEND, Cause.OVERFLOW])
def test_a_plain_fault_is_dealt_with_first(cause):
    assert float_entry(Recipe(), analysis(cause), level_db=24.0) is None


def test_a_fault_that_costs_little_does_not_hide_the_coarse_nodes():
    assert "attention" in float_entry(Recipe(), analysis(Cause.BACKEND), level_db=19.0).nodes


def test_nodes_that_are_in_float_already_are_not_proposed_again():
    recipe = Recipe(layers=[RecipeEntry(precision="float", nodes=["attention", "after_attention"])])
    assert float_entry(recipe, analysis(), level_db=30.0).nodes == ["gelu", "after_gelu"]
    assert float_entry(recipe, analysis(), level_db=24.0) is None


def test_if_the_model_does_not_lower_the_nodes_before_go_to_float_too_and_then_one_node_is_left_out():
    move, *substitutes = map(moves.placing, float_entries(Recipe(), analysis(), level_db=24.0))
    attention, gelu = "attention+after_attention", "gelu+after_gelu"
    backend = {
        "": wrong(24),
        f"{attention}+{gelu}:float": stopped("no room"),
        f"before_attention+{attention}+before_gelu+{gelu}:float": stopped("no room"),
        f"{attention}:float": stopped("no room"),
        f"{gelu}:float": right(),
    }
    bench = TableBench(backend, faults={"": [[replace(move, substitutes=substitutes)]]})
    assert (recipe_from(bench), bench.ran) == (f"{gelu}:float", list(backend))
