"""Merges what the graphs of a generating model each send into the fields of one result. Runs in the child."""

from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from itertools import chain
from typing import Any

from suite.isolation.child import Send
from suite.records.generation import DECODE, GraphNotes, in_graph
from suite.records.ran_on import RanOn
from suite.records.result import Status

_MOST_WARNINGS = 20


def _added(counts: Sequence[Mapping[str, int]]) -> dict[str, int]:
    return dict(sum(map(Counter, counts), Counter()))


def _united(tables: Sequence[Mapping[str, Any]]) -> dict[str, Any]:
    return {key: value for table in tables for key, value in table.items()}


def _without_disputes(tables: Sequence[Mapping[str, Any]]) -> dict[str, Any]:
    """Unite the tables, but for any key to which two of them give different values."""
    united = _united(tables)
    return {
        key: value for key, value in united.items() if all(table.get(key, value) == value for table in tables)
    }


def _joined(lists: Sequence[Sequence[Any]]) -> list[Any]:
    return list(chain.from_iterable(lists))


def _distinct(lists: Sequence[Sequence[str]]) -> list[str]:
    return list(dict.fromkeys(_joined(lists)))


def _htp_if_any(places: Sequence[RanOn | None]) -> RanOn | None:
    return next((place for place in places if place is not RanOn.CPU), RanOn.CPU)


# How the graphs' values of a field become one. Any other field is passed on as it is.
_MERGERS: Mapping[str, Callable[[Any], Any]] = {
    "graph_ops": _added,
    "delegated_ops": _added,
    "fallback_ops": _added,
    "fallback_nodes": _joined,
    "rewrites": _distinct,
    "op_placement": _without_disputes,
    "suspects": _united,
    "changed_options": _united,
    # A model whose graphs each lower whole has one partition, as any other such model has.
    "partitions": max,
    "artifact_bytes": sum,
    "quantized": any,
    "ran_on": _htp_if_any,
    "from_device": any,
}
# One graph's figures would pass for those of the whole generation.
_OF_THE_WHOLE_ALONE = ("task", "metrics", "accuracy", "simulated", "calls")
_OF_THE_VERDICT = ("status", "stage", "graph", "rung", "message", "outputs", "hint", "unwritten_memory")


class GraphReports:
    """Stands between the pair's clock and the worker. It never waits, since a graph may kill the child."""

    def __init__(self, send: Send, graph_names: Sequence[str]) -> None:
        self._send = send
        self._graph_names = graph_names
        # The graph that is being worked on. It is empty for the whole generation.
        self._graph = ""
        self._values: dict[str, dict[str, Any]] = {}
        self._graphs_by_warning: dict[str, set[str]] = {}
        self._first_wrong_graph: str | None = None
        self._notes: dict[str, GraphNotes] = {}

    @property
    def has_mismatch(self) -> bool:
        return self._first_wrong_graph is not None

    def enter(self, graph: str) -> None:
        """Take all that is sent from now on for this graph's."""
        self._graph = graph
        self.send(graph=graph)

    def note(self, graph: str, **changes: Any) -> None:
        """Set some fields of a graph's `GraphNotes`, and send the notes on all graphs."""
        self._notes[graph] = replace(self._notes.get(graph, GraphNotes()), **changes)
        self._send(graph_notes=self._notes)

    def send(self, **fields: Any) -> None:
        """Send one graph's fields, merged with those of the graphs before it."""
        if self._graph:
            if "placement" in fields:
                self.note(self._graph, placement=fields["placement"])
            if fields.get("status") is Status.MISMATCH:
                self.note(self._graph, is_wrong=True)
            fields = {name: value for name, value in fields.items() if name not in _OF_THE_WHOLE_ALONE}
        else:
            fields.pop("graph_ops", None)
        if self._graph != DECODE:
            # As with the estimate, the time is that of one decode step.
            fields.pop("measured_ms", None)
        for name in fields.keys() & _MERGERS.keys():
            by_graph = self._values.setdefault(name, {})
            by_graph[self._graph] = fields[name]
            fields[name] = _MERGERS[name](list(by_graph.values()))
        if "warnings" in fields:
            fields["warnings"] = self._with_warnings(fields["warnings"])
        if self._first_wrong_graph not in (None, self._graph):
            # The first wrong graph keeps the verdict, whatever becomes of the later ones.
            fields = {name: value for name, value in fields.items() if name not in _OF_THE_VERDICT}
        elif fields.get("status") is Status.MISMATCH:
            self._first_wrong_graph = self._graph
            fields["message"] = in_graph(self._graph, fields["message"])
        self._send(**fields)

    def _with_warnings(self, warnings: Sequence[str]) -> list[str]:
        """Note one graph's warnings, and return all so far. One that only some graphs have names them."""
        for warning in warnings:
            self._graphs_by_warning.setdefault(warning, set()).add(self._graph)
        worded = []
        for warning, graphs in self._graphs_by_warning.items():
            is_general = "" in graphs or graphs.issuperset(self._graph_names)
            names = [name for name in self._graph_names if name in graphs and not is_general]
            worded.append(in_graph(" and ".join(names), warning))
        return worded[:_MOST_WARNINGS]
