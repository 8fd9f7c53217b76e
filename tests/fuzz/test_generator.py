"""Generated graphs are valid, repeatable and steerable. Nothing here loads a backend."""

import pytest
import torch

from suite.fuzz.builder import Builder
from suite.fuzz.layers import FOLLOWERS, LAYERS
from suite.fuzz.steering import Avoidance, Coverage, Guidance
from suite.records.triggers import holds
from suite.sources.tensors import tensors_of


def graphs(seed, count, **guidance):
    steering, made = Guidance(**guidance), []
    for number in range(count):
        made.append(Builder(seed, number, steering).build())
        steering.coverage.add(made[-1])
    return made


@pytest.fixture(scope="module")
def some():
    return graphs(1, 20)


def test_a_graph_is_a_short_case_whose_outputs_fp16_holds(some):
    for graph in some:
        exec(graph.source.replace("@case(", "# @case("), scope := {})
        model, inputs = scope[graph.name]()
        assert 2 <= len(graph.nodes) <= 20 and graph.source.count("\n") < 70
        for output in tensors_of(model(*inputs)):
            assert 0 < output.double().abs().max() < 1000 or output.numel() < 4


def test_a_seed_gives_the_same_graphs_whatever_ran_before(some):
    torch.manual_seed(99)
    assert graphs(1, 3) == some[:3]
    assert not {each.source for each in graphs(2, 3)} & {each.source for each in some}


def test_graphs_differ_in_their_ops(some):
    covered = Coverage()
    for graph in some:
        covered.add(graph)
    assert len(covered.ops) > 50 and len(covered.op_pairs) > 50


def test_it_steers_round_a_trigger_and_keeps_the_ops_other_uses():
    trigger = {"aten.pad.default": ["mode: reflect"]}
    favour = dict.fromkeys(LAYERS, 0.0) | {"pad": 1.0}
    free, steered = (graphs(3, 6, favour=favour, avoided=avoided) for avoided in ([], [trigger]))
    assert any(holds(trigger, each.nodes) for each in free)
    assert not any(holds(trigger, each.nodes) for each in steered)
    assert all(holds({"aten.pad.default": []}, each.nodes) for each in steered)


def test_a_rule_widens_only_while_no_right_graph_has_it():
    avoidance = Avoidance()
    assert not avoidance.failed("qnn", "mismatch", {"pad": ["rank: 3", "mode: reflect"]})
    assert avoidance.failed("qnn", "mismatch", {"pad": ["rank: 4", "mode: reflect"]})
    assert avoidance.triggers == [{"pad": ["mode: reflect"]}]
    avoidance.was_right("qnn", [("pad", ["rank: 4", "mode: constant"])])
    avoidance.failed("qnn", "mismatch", {"pad": ["rank: 5", "mode: circular"]})
    assert avoidance.triggers == [{"pad": ["mode: reflect"]}, {"pad": ["rank: 5", "mode: circular"]}]


def test_each_follower_is_a_layer():
    assert {*FOLLOWERS, *(each for names in FOLLOWERS.values() for each in names)} <= LAYERS.keys()
