"""A recipe: which parts of a model get more bits or stay on the CPU, and how it is quantized."""

import tomllib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any, Literal

import tomlkit

from suite.core.errors import Refusal, UsageError, nearest
from suite.records.codec import decode_strictly

Placement = Literal["16", "float", "cpu"]
_PRECISIONS = ("16", "float", "cpu")


class RecipeError(Refusal):
    """It ends the run: no result would be of the recipe that the user meant."""


@dataclass(frozen=True, kw_only=True)
class RecipeEntry:
    """A module stands for every node in it. Each name may hold `*`."""

    precision: Placement
    modules: Sequence[str] = ()
    nodes: Sequence[str] = ()
    ops: Sequence[str] = ()
    reason: str = ""


@dataclass(frozen=True, kw_only=True)
class AppliedRecipe:
    """A recipe as it applies to one model."""

    per_channel: bool = False
    calibration: str = "minmax"
    # By the node's name in the exported graph, or in the ONNX file.
    precisions: Mapping[str, str] = field(default_factory=dict)

    def nodes(self, *precisions: str) -> list[str]:
        return [name for name, precision in self.precisions.items() if precision in precisions]


@dataclass(frozen=True, kw_only=True)
class Recipe:
    per_channel: bool = False
    calibration: Literal["minmax", "histogram"] = "minmax"
    # Why those two are as they are.
    reason: str = ""
    layers: Sequence[RecipeEntry] = ()

    @classmethod
    def load(cls, path: str) -> "Recipe":
        try:
            data = tomllib.loads(Path(path).read_text(encoding="utf-8-sig"))
            layers = [
                vars(_entry(each)) for each in decode_strictly(list[dict[str, Any]], data.get("layers", []))
            ]
            return decode_strictly(cls, data | {"layers": layers})
        except (OSError, ValueError, UsageError) as error:
            raise RecipeError(f"cannot read the recipe {path}: {error}") from None

    def to_toml(self) -> str:
        document = tomlkit.document()
        document.add(tomlkit.comment("Apply it with `lowercheck TARGET --flow FLOW --recipe FILE`."))
        document.update(
            {
                key: value
                for key, value in vars(self).items()
                if key != "layers" and value != getattr(Recipe, key)
            }
        )
        tables = tomlkit.aot()
        for entry in self.layers:
            items = {
                key: tomlkit.item(list(v) if isinstance(v, tuple | list) else v)
                for key, v in vars(entry).items()
                if v
            }
            for item in items.values():
                if isinstance(item, tomlkit.items.Array):
                    item.multiline(len(item.as_string()) > 90)
            tables.append(items)
        if self.layers:
            document["layers"] = tables
        return tomlkit.dumps(document)

    def applied_to(self, nodes: Mapping[str, tuple[str, str]]) -> AppliedRecipe:
        """`nodes` has each one's op and module, by its name. A later entry overrides an earlier one."""
        names = {
            "node": {name: [name] for name in nodes},
            "op": {name: [op, *op.split(".")[1:2]] for name, (op, _) in nodes.items()},
            "module": {name: enclosing(module) for name, (_, module) in nodes.items()},
        }
        precisions: dict[str, str] = {}
        for entry in self.layers:
            for kind, patterns in (("module", entry.modules), ("node", entry.nodes), ("op", entry.ops)):
                for pattern in patterns:
                    found = [
                        name for name, each in names[kind].items() if any(_matches(e, pattern) for e in each)
                    ]
                    if not found:
                        guess = nearest(pattern, {name for each in names[kind].values() for name in each})
                        raise RecipeError(
                            f"the recipe's {kind} {pattern!r} matches nothing in this model.{guess} "
                            "`lowercheck explain` lists the names."
                        )
                    precisions |= dict.fromkeys(found, entry.precision)
        return AppliedRecipe(
            per_channel=self.per_channel, calibration=self.calibration, precisions=precisions
        )


def _entry(data: Mapping[str, Any]) -> RecipeEntry:
    """As people write it: `precision = 16`, and one name in place of a list."""
    lists = {key: [data[key]] for key in ("modules", "nodes", "ops") if isinstance(data.get(key), str)}
    if (precision := str(data.get("precision"))) not in _PRECISIONS:
        raise ValueError('each of [[layers]] needs a precision: "16", "float" or "cpu".')
    entry = decode_strictly(RecipeEntry, {**data, **lists, "precision": precision})
    if not (entry.modules or entry.nodes or entry.ops):
        raise ValueError("each of [[layers]] needs modules, nodes or ops.")
    return entry


def enclosing(module: str) -> list[str]:
    parts = module.split(".") if module else []
    return [".".join(parts[:end]) for end in range(1, len(parts) + 1)]


def _matches(name: str, pattern: str) -> bool:
    return fnmatchcase(name, pattern.replace("[", "[[]").replace("?", "[?]"))
