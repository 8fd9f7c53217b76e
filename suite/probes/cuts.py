"""Has a child read a model's graph, and make cuts of it into models that a flow can run."""

import shutil
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from suite.core.files import write_whole
from suite.flows import flow_named
from suite.graph import request
from suite.graph.nodes import Cut, Graph, ReducedModel
from suite.probes.cache import OutcomeCache, short_digest
from suite.probes.children import ProbeChildren
from suite.probes.target import Probed, settings_for_a_part
from suite.records.codec import decode
from suite.records.recipe import Recipe, RewriteEntry
from suite.records.runs import Settings
from suite.sources import CaseRef


class CutMaker:
    """Graphs and the descriptions of cuts are cached. Only the latest cut's files are kept, in `folder`."""

    def __init__(self, children: ProbeChildren, cache: OutcomeCache, folder: Path) -> None:
        self._children = children
        self._cache = cache
        self._folder = folder
        # A large graph is slow to decode, so the latest one stays in memory, by its key.
        self._latest_graph: dict[str, Graph | str] = {}
        # The fields of the cut whose files are in the folder, by its key.
        self._latest_cut: dict[str, dict[str, Any] | None] = {}

    def graph(self, probed: Probed) -> Graph | str:
        """Return the case's graph, or a clause that says why it has none."""
        key = self._cache.model_key(probed)
        if key in self._latest_graph:
            return self._latest_graph[key]
        limited_before = self._cache.limited_outcomes
        fields = self._cache.remembered(key, lambda: self._read_graph(probed), probed)
        problem = fields.get("problem", "it dies before it gives a graph to cut")
        graph = decode(Graph, fields["graph"]) if "graph" in fields else problem
        if self._cache.limited_outcomes == limited_before:
            self._latest_graph = {key: graph}
        return graph

    def reduced(self, probed: Probed, cut: Cut, within: float | None = None) -> ReducedModel | None:
        """Return the cut as a model of its own, or None if it is no valid model."""
        key = self._cut_key(probed, cut)
        fields = self._cache.remembered(key, lambda: self._write_cut(probed, cut, within), probed)
        return decode(ReducedModel, fields) if fields else None

    def side_files(self, probed: Probed, cut: Cut, reduced: ReducedModel) -> list[Path]:
        """Return the files that the cut's source reads. They last until another cut is written."""
        if reduced.side_files:
            self._write_cut(probed, cut)
        return [self._folder / name for name in reduced.side_files]

    def runnable(self, probed: Probed, cut: Cut | None) -> tuple[CaseRef, Settings]:
        """Write the cut's files, and return the case and settings that run them. None is the whole model."""
        assert probed.case
        if cut is None:
            return probed.case, self._with_rewrites(probed.settings, probed.rewrites)
        self._write_cut(probed, cut)
        location = self._if_written(request.CASE_FILE) or self._if_written(request.ONNX_FILE) or ""
        settings = replace(
            settings_for_a_part(probed.settings),
            inputs=self._if_written(request.INPUTS_FILE),
            calibration=self._if_written(request.CALIBRATION_FILE),
            dims={},
        )
        settings = self._with_rewrites(settings, [*probed.rewrites, *filter(None, [cut.rewrite])])
        return replace(probed.case, name="cut", dtype="float32", location=location), settings

    def _with_rewrites(self, settings: Settings, names: Sequence[str]) -> Settings:
        """Return the settings with a recipe that applies each of these rewrites wherever it fits."""
        if not names:
            return settings
        file = self._folder.with_name("rewrites.toml")
        write_whole(
            file, Recipe(rewrites=[RewriteEntry(name=name, optional=True) for name in names]).to_toml()
        )
        return replace(settings, recipe=str(file))

    def _read_graph(self, probed: Probed) -> dict[str, Any]:
        assert probed.case
        folder = self._graph_folder(probed)
        folder.mkdir(exist_ok=True)
        graph_request = request.GraphRequest(
            case=probed.case,
            settings=probed.settings,
            keeps_state=flow_named(probed.flow).keeps_state,
            calls=probed.calls,
            calibration_calls=probed.calibration_calls,
            folder=folder,
        )
        return self._children.call("suite.graph.jobs:read_graph", graph_request, probed)

    def _write_cut(self, probed: Probed, cut: Cut, within: float | None = None) -> dict[str, Any] | None:
        """Put the cut's files into the folder, unless they are there. Return its `ReducedModel`'s fields."""
        key = self._cut_key(probed, cut)
        graph = self.graph(probed)
        assert probed.case and isinstance(graph, Graph)
        if key in self._latest_cut:
            return self._latest_cut[key]
        self._latest_cut = {}
        shutil.rmtree(self._folder, ignore_errors=True)
        self._folder.mkdir()
        cut_request = request.CutRequest(
            case=probed.case,
            settings=probed.settings,
            graph=graph,
            cut=cut,
            private=probed.private,
            keeps_state=flow_named(probed.flow).keeps_state,
            source=self._graph_folder(probed),
            folder=self._folder,
        )
        limited_before = self._cache.limited_outcomes
        fields = self._children.call("suite.graph.jobs:cut_out", cut_request, probed, within).get("reduced")
        if self._cache.limited_outcomes == limited_before:
            self._latest_cut = {key: fields}
        return fields

    def _graph_folder(self, probed: Probed) -> Path:
        """Return the folder that holds the graph's tensors."""
        return self._cache.folder / self._cache.model_key(probed)

    def _cut_key(self, probed: Probed, cut: Cut) -> str:
        """Return a key without the flow and the settings, so that a model's pairs share their cuts."""
        return short_digest("reduced", self._cache.model_key(probed), replace(cut, rewrite=""))

    def _if_written(self, name: str) -> str | None:
        file = self._folder / name
        return str(file) if file.exists() else None
