"""The choice among workarounds, with a table of outcomes in place of the toolchain."""

from dataclasses import replace

import pytest

from suite.graph.nodes import Graph, ReducedModel, Step
from suite.probes.reduce import Reduction
from suite.triage.evidence import RootEvidence
from suite.triage.workaround import Workaround, find_workaround
from tests.triage.builders import members, pair_run, wrong

REWRITE = Workaround(
    "Add a batch dimension.",
    {"kind": "rewrite", "advice": "Add a batch dimension", "name": "add_batch_dimension"},
    "an unbatched input",
)
PRECISION = Workaround(
    "Use 16a8w for this layer, as `qnn_16a8w` does.", {"kind": "precision", "precision": "16a8w"}
)
CPU = Workaround(
    'Keep it on the CPU, with a recipe entry of `ops = ["aten.pad.default"]` and `precision = "cpu"`.',
    {"kind": "cpu"},
)


class TableProber:
    """Gives each kind of change the status in a table, and a mismatch if the table has none."""

    def __init__(self, statuses):
        self.statuses = statuses

    def reduced(self, failure, cut):
        return ReducedModel(source="")

    def fitting_rewrites(self, failure, cut, names):
        # The model has no negative index, so the first of these must not be tried.
        return {"count_indices_from_zero": ["pad"], "add_batch_dimension": ["pad"]}

    def probe(self, failure, cut, flow=None, options=None, on_cpu=(), within=None):
        changes = {"rewrite": cut.rewrite, "precision": flow, "option": options, "cpu": on_cpu}
        (kind,) = [kind for kind, change in changes.items() if change]
        assert cut.rewrite != "count_indices_from_zero"
        run = pair_run("a", flow or failure.flow, self.statuses.get(kind, "mismatch"))
        return replace(run, result=replace(run.result, rewrites=[cut.rewrite]))


def workaround_for(op, statuses):
    (member,) = members((wrong("a"), "pad"))
    graph = Graph(steps=[Step(op=op, results=["y"])], inputs=[], outputs=[])
    reduction = Reduction(member.failure, graph, 1, print)
    return find_workaround(TableProber(statuses), reduction, RootEvidence(failing_run=wrong("a")), 1)


@pytest.mark.parametrize(
    ("statuses", "expected"),
    [
        ({"rewrite": "pass", "precision": "pass", "cpu": "fallback"}, REWRITE),
        ({"rewrite": "fallback", "precision": "pass"}, PRECISION),
        ({"rewrite": "fallback", "cpu": "fallback"}, REWRITE),
        ({"precision": "fallback", "cpu": "fallback"}, CPU),
        ({}, Workaround()),
    ],
)
def test_the_first_workaround_that_stays_on_htp_wins(statuses, expected):
    assert workaround_for("aten.pad.default", statuses) == expected


def test_a_rewrites_example_is_given_for_the_op_that_it_shows():
    text = workaround_for("aten.conv2d.default", {"rewrite": "pass"}).text
    assert text == "Add a batch dimension, along the lines of `F.conv2d(x[None], weight)[0]`."
