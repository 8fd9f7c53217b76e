"""A recipe says which parts of a model are rewritten, get more bits or stay on the CPU."""

import tomllib
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from enum import StrEnum
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any, Literal, TypeVar, get_args

import tomlkit

from suite.core.errors import Refusal, UsageError, nearest
from suite.records import older_recipes
from suite.records.codec import decode_strictly
from suite.records.idle_entries import MatchedEntry

Placement = Literal["16", "float", "cpu"]
SEQUENTIAL_MSE = "sequential_mse"
# A list of names that is longer than this gets a line for each.
_ONE_LINE_CHARS = 90


class RecipeError(Refusal):
    """A recipe cannot be used. This ends the run, since no result would be of the recipe that was meant."""


class Purpose(StrEnum):
    """Why `tune` added an entry. A later `tune` that starts from the recipe goes by this."""

    # The nodes lose too much in the flow's own precision.
    ACCURACY = "accuracy"
    # The toolchain has a fault at the nodes.
    WORKAROUND = "workaround"
    # The model is faster with this rewrite.
    SPEED = "speed"


@dataclass(frozen=True, kw_only=True)
class RecipeEntry:
    """One of a recipe's [[layers]]. A module stands for every node in it, and each name may hold `*`."""

    precision: Placement
    modules: Sequence[str] = ()
    nodes: Sequence[str] = ()
    ops: Sequence[str] = ()
    # For a model that generates: the only graph that the entry is for, if it is not for all of them.
    graph: str = ""
    # An entry that a user wrote has no purpose, and `tune` leaves it as it is.
    purpose: Purpose | None = None
    # The reason is for people.
    reason: str = ""

    @property
    def label(self) -> str:
        """Return the words by which a message tells this entry from the others."""
        names = [*self.modules, *self.nodes, *self.ops]
        return ", ".join(names) if len(names) <= 2 else f"{names[0]} and {len(names) - 1} more"


@dataclass(frozen=True, kw_only=True)
class RewriteEntry:
    """One of a recipe's [[rewrites]]. It selects nodes as a layer does, and with no names it selects all."""

    name: str
    modules: Sequence[str] = ()
    nodes: Sequence[str] = ()
    ops: Sequence[str] = ()
    graph: str = ""
    # Whether the rewrite is only left out if it fits nothing or changes the answer, which is else an error.
    optional: bool = False
    purpose: Purpose | None = None
    reason: str = ""

    @property
    def selects_all(self) -> bool:
        return "*" in self.nodes or not (self.modules or self.nodes or self.ops)


_Entry = TypeVar("_Entry", RecipeEntry, RewriteEntry)


@dataclass(frozen=True)
class AppliedRewrite:
    """A rewrite, and the nodes of one model that it may change. None stands for all of them."""

    name: str
    nodes: Sequence[str] | None = None
    optional: bool = False


@dataclass(frozen=True, kw_only=True)
class AppliedRecipe:
    """A recipe as it applies to one model."""

    per_channel: bool = False
    calibration: str = "minmax"
    weights: str = "minmax"
    # The recipe's [[layers]] in order, from which `precisions` was made.
    entries: Sequence[MatchedEntry] = ()
    # The keys are the nodes' names in the exported graph, or in the ONNX file.
    precisions: Mapping[str, str] = field(default_factory=dict)
    rewrites: Sequence[AppliedRewrite] = ()

    def nodes(self, *precisions: str) -> list[str]:
        """Return the names of the nodes that have any of these precisions."""
        return [name for name, precision in self.precisions.items() if precision in precisions]


@dataclass(frozen=True, kw_only=True)
class Recipe:
    """The contents of a recipe.toml, which docs/reference/explain.md describes."""

    per_channel: bool = False
    calibration: Literal["minmax", "histogram"] = "minmax"
    # How the range of each weight is chosen.
    weights: Literal["minmax", "sequential_mse"] = "minmax"
    # This tells people why the settings above are as they are.
    reason: str = ""
    layers: Sequence[RecipeEntry] = ()
    # For a model that generates: the graph that an entry's `nodes` are in, unless the entry has a `graph` of
    # its own. The graphs use the same names for different nodes.
    graph: str = ""
    # They are applied in this order, before anything else.
    rewrites: Sequence[RewriteEntry] = ()

    @classmethod
    def load(cls, path: str) -> "Recipe":
        """Read a recipe's file. Raise RecipeError if it is not valid, or has a key that is not known."""
        try:
            data = tomllib.loads(Path(path).read_text(encoding="utf-8-sig"))
            tables = decode_strictly(list[dict[str, Any]], data.get("layers", []))
            entries = [_read_entry(table) for table in tables]
            rewrite_tables = decode_strictly(list[dict[str, Any]], data.get("rewrites", []))
            rewrites = [_read_rewrite(table) for table in rewrite_tables]
            settings = decode_strictly(cls, data | {"layers": [], "rewrites": []})
            return replace(settings, layers=entries, rewrites=rewrites)
        except (OSError, ValueError, UsageError) as error:
            raise RecipeError(f"cannot read the recipe {path}: {error}") from None

    @property
    def changes_nothing(self) -> bool:
        has_settings = self.per_channel or self.calibration != "minmax" or self.weights != "minmax"
        return not (self.layers or self.rewrites or has_settings)

    def with_reason(self, sentence: str) -> "Recipe":
        """Return the recipe with one more sentence in its reason."""
        return replace(self, reason=f"{self.reason} {sentence}".strip())

    def without_notes(self) -> "Recipe":
        """Return the recipe without its reasons and purposes, which do not change the model."""
        entries = [replace(entry, purpose=None, reason="") for entry in self.layers]
        rewrites = [replace(entry, purpose=None, reason="") for entry in self.rewrites]
        return replace(self, reason="", layers=entries, rewrites=rewrites)

    def to_toml(self) -> str:
        """Return the text of the recipe's file, which leaves out whatever is at its default."""
        document = tomlkit.document()
        document.add(tomlkit.comment("Apply it with `lowercheck TARGET --flow FLOW --recipe FILE`."))
        for key, value in vars(self).items():
            if key not in ("rewrites", "layers") and value != getattr(Recipe, key):
                document[key] = value
        for heading, entries in (("rewrites", self.rewrites), ("layers", self.layers)):
            tables = tomlkit.aot()
            for entry in entries:
                tables.append({key: _toml_item(value) for key, value in vars(entry).items() if value})
            if entries:
                document[heading] = tables
        return tomlkit.dumps(document)

    def applied_to(self, nodes: Mapping[str, tuple[str, str]]) -> AppliedRecipe:
        """Give each node the precision of the last entry that names it.

        `nodes` has each node's op and module, by the node's name. Raises RecipeError for a name in the
        recipe that matches nothing.
        """
        selected_by = _NodeNames(nodes).selected_by
        entries = [
            MatchedEntry(
                precision=entry.precision,
                nodes=selected_by(entry),
                label=entry.label,
                is_users=entry.purpose is None,
            )
            for entry in self.layers
        ]
        rewrites = [
            AppliedRewrite(
                rewrite.name, None if rewrite.selects_all else selected_by(rewrite), rewrite.optional
            )
            for rewrite in self.rewrites
        ]
        return AppliedRecipe(
            per_channel=self.per_channel,
            calibration=self.calibration,
            weights=self.weights,
            entries=entries,
            precisions={node: entry.precision for entry in entries for node in entry.nodes},
            rewrites=rewrites,
        )

    @property
    def entries(self) -> list[RecipeEntry | RewriteEntry]:
        return [*self.rewrites, *self.layers]

    @property
    def names_nodes(self) -> bool:
        """Tell whether any entry names nodes and no graph of its own, and so depends on `graph`."""
        in_rewrites = any(entry.nodes and not (entry.graph or entry.selects_all) for entry in self.rewrites)
        return in_rewrites or any(entry.nodes and not entry.graph for entry in self.layers)

    def check_graphs(self, graph_names: Collection[str]) -> None:
        """Raise RecipeError for an entry whose `graph` the model does not have."""
        for entry in self.entries:
            if entry.graph and entry.graph not in graph_names:
                advice = f"Its graphs are {', '.join(graph_names)}."
                if not graph_names:
                    advice = "Only a model that generates has graphs, so add --generate or remove that line."
                raise RecipeError(
                    f'an entry of the recipe has graph = "{entry.graph}", which this model lacks. {advice}'
                )

    def for_graph(self, graph: str) -> "Recipe":
        """Return the recipe with which --method checks one graph of a model that generates.

        Another graph's layer is emptied and not removed, so that a message counts layers as the file does.
        """
        layers = [
            replace(entry, graph="") if is_for_graph(entry, graph) else _with_nodes(entry, [])
            for entry in self.layers
        ]
        # A rewrite that `tune` wrote for the whole model may fit only the other graphs.
        rewrites = [
            replace(entry, graph="", optional=entry.optional or bool(entry.purpose and entry.selects_all))
            for entry in self.rewrites
            if is_for_graph(entry, graph)
        ]
        return replace(self, layers=layers, rewrites=rewrites)

    def by_graph(self, nodes_by_graph: Mapping[str, Mapping[str, tuple[str, str]]]) -> dict[str, "Recipe"]:
        """Split the recipe among a model's graphs. Each part names nodes, and no modules or ops.

        Every part has every layer, even one with no nodes there, so that a layer has one position in all.
        """
        if self.names_nodes and self.graph not in nodes_by_graph:
            raise RecipeError(
                "the recipe names nodes, and not the graph that they are in. Start it with a line such as "
                f'graph = "{list(nodes_by_graph)[-1]}".'
            )
        layers: dict[str, list[RecipeEntry]] = {graph: [] for graph in nodes_by_graph}
        rewrites: dict[str, list[RewriteEntry]] = {graph: [] for graph in nodes_by_graph}
        for layer in self.layers:
            for graph, nodes in self._selected_in_each(layer, nodes_by_graph).items():
                layers[graph].append(_with_nodes(layer, nodes))
        for rewrite in self.rewrites:
            if rewrite.selects_all:
                for graph in [rewrite.graph] if rewrite.graph else nodes_by_graph:
                    rewrites[graph].append(replace(rewrite, graph=""))
                continue
            for graph, nodes in self._selected_in_each(rewrite, nodes_by_graph).items():
                if nodes:
                    rewrites[graph].append(_with_nodes(rewrite, nodes))
        return {graph: replace(self, layers=layers[graph], rewrites=rewrites[graph]) for graph in layers}

    def _selected_in_each(
        self, entry: RecipeEntry | RewriteEntry, nodes_by_graph: Mapping[str, Mapping[str, tuple[str, str]]]
    ) -> dict[str, list[str]]:
        """Return the nodes that an entry selects in each graph."""
        # Matching the entry's graphs all at once refuses only a name that none of them has.
        all_nodes = {
            f"{graph}/{node}": facts
            for graph, nodes in nodes_by_graph.items()
            if is_for_graph(entry, graph)
            for node, facts in nodes.items()
        }
        qualified = replace(entry, nodes=[f"{entry.graph or self.graph}/{node}" for node in entry.nodes])
        selected: dict[str, list[str]] = {graph: [] for graph in nodes_by_graph}
        for name in _NodeNames(all_nodes).selected_by(qualified):
            graph, _, node = name.partition("/")
            selected[graph].append(node)
        return selected


class _NodeNames:
    """All the names by which an entry can select each node of a model."""

    def __init__(self, nodes: Mapping[str, tuple[str, str]]) -> None:
        self._own_names = {name: [name] for name in nodes}
        self._op_names = {name: _names_of_op(op) for name, (op, _) in nodes.items()}
        self._module_names = {name: enclosing(module) for name, (_, module) in nodes.items()}

    def selected_by(self, entry: RecipeEntry | RewriteEntry) -> list[str]:
        matched = [
            *_matching_nodes("module", entry.modules, self._module_names),
            *_matching_nodes("node", entry.nodes, self._own_names),
            *_matching_nodes("op", entry.ops, self._op_names),
        ]
        return list(dict.fromkeys(matched))


def is_for_graph(entry: RecipeEntry | RewriteEntry, graph: str) -> bool:
    """Tell whether an entry names this graph, or names none and so is for every graph."""
    return entry.graph in ("", graph)


def _with_nodes(entry: _Entry, nodes: Sequence[str]) -> _Entry:
    """Return the entry with these nodes in place of all that it selects."""
    return replace(entry, modules=(), nodes=nodes, ops=(), graph="")


def enclosing(module: str) -> list[str]:
    """Return a module's path and the paths of the modules around it, starting with the outermost."""
    parts = module.split(".") if module else []
    return [".".join(parts[:end]) for end in range(1, len(parts) + 1)]


def _read_entry(table: Mapping[str, Any]) -> RecipeEntry:
    """Read an entry as people write it, which may have `precision = 16`, or one name in place of a list."""
    precision = str(table.get("precision"))
    if precision not in get_args(Placement):
        raise ValueError('each of [[layers]] needs a precision: "16", "float" or "cpu".')
    lists = _single_names_as_lists(table)
    purpose = table.get("purpose", older_recipes.purpose_in(table.get("reason", "")))
    entry = decode_strictly(RecipeEntry, {**table, **lists, "precision": precision, "purpose": purpose})
    if not (entry.modules or entry.nodes or entry.ops):
        raise ValueError("each of [[layers]] needs modules, nodes or ops.")
    return entry


def _read_rewrite(table: Mapping[str, Any]) -> RewriteEntry:
    if "name" not in table:
        raise ValueError("each of [[rewrites]] needs a name.")
    entry = decode_strictly(RewriteEntry, {**table, **_single_names_as_lists(table)})
    if entry.selects_all and "*" not in entry.nodes and table.keys() & {"modules", "nodes", "ops"}:
        raise ValueError(f"the rewrite {entry.name} has an empty list. Leave that out to select every node.")
    return entry


def _single_names_as_lists(table: Mapping[str, Any]) -> dict[str, list[str]]:
    return {key: [table[key]] for key in ("modules", "nodes", "ops") if isinstance(table.get(key), str)}


def _toml_item(value: str | bool | Sequence[str]) -> tomlkit.items.Item:  # noqa: FBT001
    if isinstance(value, bool):
        return tomlkit.item(value)
    if isinstance(value, str):
        return tomlkit.item(str(value))
    names = tomlkit.item(list(value))
    return names.multiline(len(names.as_string()) > _ONE_LINE_CHARS)


def _names_of_op(op: str) -> list[str]:
    """Return the names that a recipe may use for an op, such as `aten.linear.default` and `linear`."""
    return [op, op.split(".")[1]] if "." in op else [op]


def _matching_nodes(kind: str, patterns: Sequence[str], names_of: Mapping[str, Collection[str]]) -> list[str]:
    """Return the nodes that have a name of this kind that any of the patterns matches."""
    matched = []
    for pattern in patterns:
        nodes = [node for node, names in names_of.items() if any(_matches(name, pattern) for name in names)]
        if not nodes:
            guess = nearest(pattern, {name for names in names_of.values() for name in names})
            raise RecipeError(
                f"the recipe's {kind} {pattern!r} matches nothing in this model.{guess} "
                "`lowercheck explain` lists the names."
            )
        matched += nodes
    return matched


def _matches(name: str, pattern: str) -> bool:
    """Tell whether a name matches a pattern in which only `*` is special. Names may hold `[` and `?`."""
    return fnmatchcase(name, pattern.replace("[", "[[]").replace("?", "[?]"))
