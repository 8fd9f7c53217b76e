"""Generated graphs are valid, repeatable and steerable. Nothing here loads a backend."""

import subprocess
import sys

import pytest
import torch

from suite.fuzz.builder import GraphBuilder
from suite.fuzz.layers import FOLLOWERS, LAYERS
from suite.fuzz.steering import Avoidance, Coverage, Guidance
from suite.records.triggers import holds
from suite.sources.tensors import tensors_of


def graphs(seed, count, **guidance):
    steering, built = Guidance(**guidance), []
    for number in range(count):
        built.append(GraphBuilder(seed, number, steering).build())
        steering.coverage.add(built[-1])
    return built


@pytest.fixture(scope="module")
def sample_graphs():
    return graphs(1, 20)


def test_a_graph_is_a_short_case_whose_outputs_fp16_holds(sample_graphs):
    for graph in sample_graphs:
        exec(graph.source.replace("@case(", "# @case("), scope := {})
        model, inputs = scope[graph.name]()
        assert 2 <= len(graph.nodes) <= 20 and graph.source.count("\n") < 70
        for output in tensors_of(model(*inputs)):
            assert 0 < output.double().abs().max() < 1000 or output.numel() < 4


def test_the_case_files_pass_ruff(sample_graphs, tmp_path):
    for graph in sample_graphs:
        (tmp_path / f"{graph.name}.py").write_text(graph.source)
    # Every file imports F, whether or not a layer uses it. A graph drops some outputs of an op on purpose,
    # and keeps graph layer on one line, however long.
    rules = ["--select", "E,F,W,I,B,UP,SIM,RUF", "--ignore", "F401,RUF059,E501"]
    settings = ["--isolated", "--no-cache", "--config", "lint.isort.known-first-party = ['suite']"]
    command = [sys.executable, "-m", "ruff", "check", *rules, *settings, tmp_path]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr


def test_a_seed_gives_the_same_graphs_whatever_ran_before(sample_graphs):
    torch.manual_seed(99)
    assert graphs(1, 3) == sample_graphs[:3]
    assert not {graph.source for graph in graphs(2, 3)} & {graph.source for graph in sample_graphs}


def test_graphs_differ_in_their_ops(sample_graphs):
    covered = Coverage()
    for graph in sample_graphs:
        covered.add(graph)
    assert len(covered.ops) > 50 and len(covered.op_pairs) > 50


@pytest.mark.full
def test_it_steers_round_a_trigger_and_keeps_the_ops_other_uses():
    trigger = {"aten.pad.default": ["mode: reflect"]}
    favour = dict.fromkeys(LAYERS, 0.0) | {"pad": 1.0}
    free, steered = (graphs(3, 6, favour=favour, avoided=avoided) for avoided in ([], [trigger]))
    assert any(holds(trigger, graph.nodes) for graph in free)
    assert not any(holds(trigger, graph.nodes) for graph in steered)
    assert all(holds({"aten.pad.default": []}, graph.nodes) for graph in steered)


def test_a_rule_widens_only_while_no_right_graph_has_it():
    avoidance = Avoidance()
    assert not avoidance.failed("qnn", "mismatch", {"pad": ["rank: 3", "mode: reflect"]})
    assert avoidance.failed("qnn", "mismatch", {"pad": ["rank: 4", "mode: reflect"]})
    assert avoidance.triggers == [{"pad": ["mode: reflect"]}]
    avoidance.was_right("qnn", [("pad", ["rank: 4", "mode: constant"])])
    avoidance.failed("qnn", "mismatch", {"pad": ["rank: 5", "mode: circular"]})
    assert avoidance.triggers == [{"pad": ["mode: reflect"]}, {"pad": ["rank: 5", "mode: circular"]}]


def test_each_follower_is_a_layer():
    assert {*FOLLOWERS, *(name for names in FOLLOWERS.values() for name in names)} <= LAYERS.keys()
