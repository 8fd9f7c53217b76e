"""`explain` works on one graph of a model that generates."""

import pytest

from suite.cli.one_pair import _for_one_graph
from suite.records.runs import Settings


@pytest.mark.parametrize(("graph", "bars"), [("encoder", ["sqnr"]), ("decode", ["agreement", "sqnr"])])
def test_only_a_graph_that_chooses_tokens_is_held_to_an_agreement(graph, bars):
    said = []
    settings = _for_one_graph(Settings(require={"agreement": 0.98, "sqnr": 20.0}), graph, said.append)
    assert (settings.method, list(settings.require), bool(said)) == (graph, bars, graph == "encoder")
