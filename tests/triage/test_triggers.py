"""A trigger keeps every node that a fault needs."""

import pytest

from suite.graph.nodes import Cut, Graph, Step, trigger_of
from suite.records.triggers import holds, ops_in, shared

CAST = "aten.to.dtype"
TO_INT, TO_FLOAT = (CAST, ["rank: 2", "dtype: int32"]), (CAST, ["rank: 2", "dtype: float32"])


def trigger(*uses):
    steps = [Step(op=op, results=[f"v{number}"], facts=facts) for number, (op, facts) in enumerate(uses)]
    graph = Graph(steps=steps, inputs=[], outputs=[])
    return trigger_of(graph, Cut(graph.nodes))


def test_an_op_that_occurs_twice_keeps_the_facts_of_both():
    twice = trigger(TO_INT, TO_FLOAT)
    assert list(twice.values()) == [TO_INT[1], TO_FLOAT[1]]
    assert ops_in(twice) == {CAST}


def test_a_trigger_without_a_repeat_is_stored_as_the_releases_stored_it():
    assert trigger(TO_INT, ("Relu", [])) == {CAST: TO_INT[1], "Relu": []}


@pytest.mark.parametrize(
    ("needed", "model", "expected"),
    [
        ([TO_INT, TO_FLOAT], [TO_FLOAT, ("Relu", []), TO_INT], True),
        ([TO_INT, TO_FLOAT], [TO_FLOAT, TO_FLOAT], False),
        ([TO_INT, TO_INT], [TO_INT], False),
        ([TO_INT, TO_INT], [TO_INT, TO_INT, TO_INT], True),
        # The first need fits both nodes, and must leave the second its only one.
        ([(CAST, []), TO_INT], [TO_INT, TO_FLOAT], True),
    ],
)
def test_a_model_must_have_a_repeated_op_as_often(needed, model, expected):
    assert holds(trigger(*needed), model) is expected


def test_widening_keeps_the_repeat():
    wider = shared([trigger(TO_INT, TO_FLOAT), trigger(TO_INT, TO_INT)])
    assert holds(wider, [TO_INT, TO_FLOAT]) and not holds(wider, [TO_INT])
