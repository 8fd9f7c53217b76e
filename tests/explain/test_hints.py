"""Where a reduction starts."""

from suite.explain.explainer import hints_from
from suite.explain.layers import Analysis, Layer
from suite.graph.nodes import Cut, Graph, Step


def test_a_node_that_departs_from_its_simulation_is_tried_first_alone_and_then_with_its_maker():
    levels = {"lossy": (14.0, 13.9), "view": (None, None), "cast": (300.0, 0.0), "sound": (300.0, 138.0)}
    names = list(levels)
    layers = [
        Layer(name=name, op=name, own_simulation_db=simulated, own_backend_db=backend, reads=names[:n][-1:])
        for n, (name, (simulated, backend)) in enumerate(levels.items())
    ]
    graph = Graph(steps=[Step(op=name, name=name, results=[name]) for name in names], inputs=[], outputs=[])
    assert hints_from(graph, Analysis(layers=layers)) == [Cut((2,)), Cut((1, 2))]
