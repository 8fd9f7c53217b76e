"""Where a model's time goes."""

import json

import pytest

from suite.explain.shares import TimeShares, without_edges
from suite.explain.speed_words import speed_sentences
from suite.graph.blocks import blocks_of, cut_of, name_of, split_by_module
from suite.graph.nodes import Graph, Step, reference_to, values_that_vary
from suite.records.cost import Cost
from tests.conftest import ROOT
from tests.estimate.builders import cost
from tests.report.builders import result


def graph_of(*nodes):
    """Make a graph from tuples of a node's name, op, module, and the names of the values that it reads."""
    steps = [
        Step(name=name, op=op, module=module, results=[name], arguments=list(map(reference_to, reads)))
        for name, op, module, *reads in nodes
    ]
    return Graph(
        steps=steps, inputs=["x"], outputs=[steps[-1].name], varying=list(values_that_vary(steps, ["x"]))
    )


def test_a_fused_node_stays_with_its_op_and_a_cut_keeps_its_quantization():
    graph = graph_of(
        ("weight", "DequantizeLinear", "", "integers"),
        ("first", "Conv", "stem", "x"),
        ("relu", "Relu", "act", "first"),
        ("quantized", "QuantizeLinear", "", "relu"),
        ("floats", "DequantizeLinear", "", "quantized"),
        ("second", "Conv", "head", "floats", "weight"),
    )
    first, second = blocks_of(graph)
    assert (first.nodes, second.nodes) == ((1, 2, 3), (5,))
    assert cut_of(graph, [second]).nodes == (0, 4, 5)


@pytest.mark.parametrize("layers", [2, 5, 100])
def test_a_split_follows_the_modules_and_loses_no_block(layers):
    nodes = []
    for number in range(2 * layers):
        nodes.append(
            (f"n{number}", "Conv", f"body.{number // 2}.conv{number % 2}", nodes[-1][0] if nodes else "x")
        )
    graph = graph_of(*nodes)
    blocks = blocks_of(graph)
    runs = split_by_module(graph, blocks, most=12)
    assert len(runs) == min(layers, 12) and [block for run in runs for block in run] == blocks
    last_of_first = "body.0" if layers <= 12 else "n0 in body.0.conv0 to n15 in body.7.conv1"
    assert name_of(graph, runs[0], blocks) == last_of_first


def test_a_part_is_not_charged_for_its_edges():
    parts = [Cost(cycles=1100, edge_bytes=100), Cost(cycles=900, edge_bytes=900)]
    assert without_edges(parts, Cost(cycles=1000)) == [1000, 0]
    assert without_edges(parts, Cost(cycles=3000)) == [1100, 900]


def test_each_waste_is_named_only_where_it_is():
    def text(**fields):
        return " ".join(speed_sentences(result(**fields), TimeShares()))

    wastes = ["Trips to the CPU", "Spills to DDR", "Transposes", "Conversions between precisions"]
    lean = text(partitions=1, cost=cost(qnn_op_bytes={"Conv2d": 1000, "Transpose": 10}))
    assert "none of the usual wastes" in lean and not any(waste in lean for waste in wastes)
    moving = cost(spill_bytes=10**6, qnn_op_bytes={"Conv2d": 1000, "Transpose": 500, "Convert": 500})
    assert all(waste in text(status="fallback", partitions=2, cost=moving) for waste in wastes)


@pytest.mark.parametrize("flow", ["ort_qnn", pytest.param("qnn_8a8w", marks=pytest.mark.full)])
def test_explain_finds_the_heavy_layer(lowercheck, tmp_path, flow):
    done = lowercheck(
        *("explain", ROOT / "tests/fixtures/costly.py", "-f", "one_heavy_layer", "--flow", flow),
        *("--require", "latency=0.01", "--compile-only", "--out", "why"),
    )
    assert done.returncode == 0, done.stderr
    assert "and --require allows 0.01 ms" in done.stdout and "the parts add up to" in done.stdout
    layers = json.loads((tmp_path / "why/layers.json").read_text())
    shares = {layer["module"]: layer["cost_share"] for layer in layers}
    assert (
        shares["heavy"] > 0.8 and shares["stem.1"] == 0 and sum(shares.values()) == pytest.approx(1, abs=1e-4)
    )
    assert "Where the time goes" in (tmp_path / "why/index.html").read_text()
