"""Gaps in speed between two flows, from a run to a verified draft."""

import json
from itertools import pairwise

import pytest

from suite.baseline import Baseline
from suite.baseline.gaps import SpeedGap, gaps_in
from suite.baseline.update import update
from suite.graph.nodes import Graph, Step, reference_to
from suite.records.runs import load_run
from suite.triage.slow.pipeline import select
from suite.triage.slow.search import GapSearch, extra_cycles_inside
from tests.conftest import ROOT
from tests.estimate.builders import cost, taking
from tests.report.builders import write_run
from tests.triage.builders import ruff_complaints

MILLION = 1_000_000


def in_8_bits(cycles, flow="qnn_8a8w", **fields):
    return taking(cycles, flow=flow, precision="8a8w", quantized=True, **fields)


@pytest.mark.parametrize(
    ("results", "expected"),
    [
        ([taking(MILLION), taking(2 * MILLION, flow="ort_qnn")], [("ort_qnn", "qnn")]),
        ([taking(MILLION), taking(2 * MILLION - 1, flow="ort_qnn")], []),
        ([taking(MILLION), in_8_bits(1_100_000)], [("qnn_8a8w", "qnn")]),
        ([taking(MILLION), in_8_bits(MILLION // 4)], []),
        # These differ in too few cycles, in both framework and precision, in their SoC, and in their case.
        ([taking(5_000), taking(25_000, flow="ort_qnn")], []),
        ([taking(MILLION), in_8_bits(3 * MILLION, flow="ort_qnn_8a8w")], []),
        ([taking(MILLION), taking(3 * MILLION, flow="ort_qnn", soc="SM8750")], []),
        ([taking(MILLION), taking(3 * MILLION, case="mul", flow="ort_qnn")], []),
        # The flow that seems faster left work on the CPU.
        ([taking(0, cost=cost(cycles=MILLION, complete=False)), taking(3 * MILLION, flow="ort_qnn")], []),
    ],
)
def test_what_is_a_gap(results, expected):
    assert [(gap.slow.flow, gap.fast.flow) for gap in gaps_in(results)] == expected


def test_a_gap_that_the_baseline_has_is_not_triaged_again(tmp_path):
    known = [taking(MILLION), taking(3 * MILLION, flow="ort_qnn")]
    update(tmp_path / "known", known, [])
    baseline = Baseline.load(tmp_path / "known")
    same = load_run(write_run(tmp_path / "same", known))
    worse = load_run(write_run(tmp_path / "worse", [known[0], taking(4 * MILLION, flow="ort_qnn")]))
    assert [len(select(run, None, baseline)) for run in (same, worse)] == [0, 1]


def test_quantizing_a_cuts_own_input_is_no_gap_and_quantizing_inside_it_is_one():
    def extra(edge_bytes):
        slow = in_8_bits(
            0, cost=cost(cycles=300_000, qnn_op_bytes={"Quantize": 200_000}, edge_bytes=edge_bytes)
        )
        return extra_cycles_inside(SpeedGap(slow, in_8_bits(100_000, flow="ort_qnn_8a8w")))

    assert (extra(edge_bytes=800_000), extra(edge_bytes=4_000)) == (0, 199_000)


class PricedNodes:
    """Stands in for the prober. A cut costs the sum of its nodes, and some cost more in the slow flow."""

    def __init__(self, extra_by_node):
        self.extra_by_node = extra_by_node

    def estimate(self, flow, cut, within):
        extra = sum(self.extra_by_node.get(node, 0) for node in cut.nodes) if flow == "ort_qnn" else 0
        return taking(50_000 * len(cut.nodes) + extra, flow=flow)


@pytest.mark.parametrize(
    ("extra_by_node", "expected"),
    [
        ({37: 9 * MILLION}, (37,)),
        ({3: MILLION, 50: 8 * MILLION}, (50,)),
        ({}, None),
    ],
)
def test_the_search_ends_at_the_op_with_most_of_the_gap(extra_by_node, expected):
    names = ["x", *(f"n{number}" for number in range(60))]
    steps = [
        Step(op="Conv", results=[name], arguments=[reference_to(before)]) for before, name in pairwise(names)
    ]
    graph = Graph(steps=steps, inputs=["x"], outputs=names[-1:], varying=names)
    slow_cut = GapSearch(PricedNodes(extra_by_node), graph, "ort_qnn", "qnn", print).smallest(60)
    assert (slow_cut and slow_cut.cut.nodes) == expected


@pytest.mark.full
def test_a_real_gap_becomes_a_verified_draft(lowercheck, tmp_path):
    case = [ROOT / "tests/fixtures/costly.py", "-f", "global_pooling"]
    done = lowercheck(*case, "--flow", "qnn", "ort_qnn", "--compile-only", "-n", "1", "--out", "run")
    assert done.returncode == 0 and "triage: lowercheck triage run" in done.stdout

    done = lowercheck("triage", "run", "-n", "1", "--export", "published")
    assert done.returncode == 0, done.stderr
    (finding,) = json.loads((tmp_path / "run/triage/findings.json").read_text())
    assert (finding["status"], finding["verified"]) == ("slow", True)
    assert "aten.adaptive_avg_pool2d.default" in [layer["op"] for layer in finding["layers"]]
    assert finding["nodes_after"] < finding["nodes_before"]
    draft = (tmp_path / f"published/{finding['dir']}.md").read_text()
    assert (
        "`Relu`, `ReduceMean`" in draft
        and "`Relu`, `PoolAvg2d`" in draft
        and "the slow lowering takes" in draft
    )
    assert ruff_complaints(tmp_path / "run/triage" / finding["dir"]) == ""
    assert finding["title"].replace("`", "")[:30] in done.stdout.replace("`", "")

    assert "0 of 1 script no longer fail" in lowercheck("triage", "published").stdout
    again = lowercheck("triage", "run", "-n", "1", "--known", "published")
    assert "it is known already" in again.stdout
