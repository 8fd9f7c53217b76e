"""Writes an explanation as sentences, as layers.json, and as a page."""

import json
import math
from collections import defaultdict
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

import jinja2

from suite.core.files import write_whole
from suite.explain.explainer import Explanation
from suite.explain.layers import Cause, Culprit, Layer
from suite.explain.speed_words import speed_sentences
from suite.records.answers import AGREEMENT
from suite.records.codec import plain
from suite.records.cost import SPEED_BARS
from suite.records.result import EXACT_DB, Result
from suite.report.answers import percent
from suite.report.speed import size_text
from suite.report.text import clean, one_line, plural

_CULPRITS_SHOWN = 3
_LONGEST_PARAGRAPH = 900
_REMEDIES = {
    Cause.MASK: "Keep the mask and the nodes that it reaches in float, or give it a smaller fill.",
    Cause.OUTLIER: "Give these nodes 16 bits, or keep them in float.",
    Cause.OVERFLOW: "Keep these nodes on the CPU, or scale their values down.",
    Cause.WEIGHTS: "Per-channel weights would mend that.",
    Cause.CALIBRATION: "Calibrate on data like these inputs.",
    Cause.BACKEND: "That is a fault of the toolchain: keep it on the CPU, and `triage` a run for a report.",
    Cause.ROUNDING: "",
}


class _PlotAxis(NamedTuple):
    """The vertical axis of a plot. Heights on it go from 0 to 1."""

    bottom: float
    top: float
    marked_values: Sequence[int]
    label_format: str

    def height(self, value: float) -> float:
        """Return a value's height. One that is off the axis lies on its edge."""
        clamped = min(max(value, self.bottom), self.top)
        return round((clamped - self.bottom) / (self.top - self.bottom), 4)

    def points(self, values: Sequence[float | None]) -> list[tuple[int, float]]:
        """Return the position and the height of each value that is known."""
        return [(position, self.height(value)) for position, value in enumerate(values) if value is not None]

    def ticks(self) -> list[tuple[str, float]]:
        """Return the label and the height of each grid line."""
        return [(self.label_format.format(value), self.height(value)) for value in self.marked_values]


_DECIBELS = _PlotAxis(-20.0, 80.0, [0, 20, 40, 60, 80], "{} dB")
_POWERS_OF_TEN = _PlotAxis(-3.0, 6.0, [-2, 0, 2, 4, 6], "1e{}")


def sentences(explanation: Explanation) -> list[str]:
    """Return the paragraphs that the terminal and the page show."""
    result = explanation.result
    layers = {layer.name: layer for layer in explanation.layers}
    lines = [_outcome(result)]
    for number, culprit in enumerate(explanation.culprits[:_CULPRITS_SHOWN], 1):
        lines.append(f"{number}. {_described(culprit, layers)}")
    if result.hint:
        lines.append(result.hint)
    if not explanation.culprits and result.outputs and not result.status.fails and not explanation.caveats:
        lines.append("No node loses enough to be blamed.")
    on_cpu = [layer for layer in explanation.layers if layer.placement == "cpu"]
    if on_cpu and not result.control:
        count = plural(len(on_cpu), "node")
        lines.append(f"{count} fell back to the CPU, the first being {_located(on_cpu[0])}.")
    lines += [*speed_sentences(result, explanation.shares), *explanation.caveats]
    return [one_line(line, _LONGEST_PARAGRAPH) for line in lines]


def write(explanation: Explanation, folder: Path) -> None:
    """Write layers.json, with one layer a line, and index.html."""
    rows = ",\n".join(json.dumps(plain(layer)) for layer in explanation.layers)
    write_whole(folder / "layers.json", f"[\n{rows}\n]\n")
    write_whole(folder / "index.html", _page(explanation))


def _outcome(result: Result) -> str:
    """Say how the pair ended, and how near it came to the float model."""
    text = f"{result.id} is {result.status}"
    if result.status.fails:
        text += f" at {result.stage}"
    if "sqnr" in result.metrics:
        text += ", at {sqnr:.1f} dB and cosine {cosine:.4f} against the float model".format(**result.metrics)
    if AGREEMENT in result.metrics:
        text += f", with {percent(result.metrics[AGREEMENT])} agreement"
    if result.message and (not result.missed or set(result.missed).intersection(SPEED_BARS)):
        return f"{text}. The cause: {result.message}."
    return f"{text}."


def _located(layer: Layer) -> str:
    """Name a node, with its op, its module, and its file and line."""
    module = f"in {layer.module}" if layer.module else ""
    file_and_line = layer.source.partition(": ")[0]
    return f"{layer.name} ({', '.join(filter(None, [layer.op, module, file_and_line]))})"


def _described(culprit: Culprit, layers: Mapping[str, Layer]) -> str:
    """Say where a culprit is, what it does, how that is known, and what would mend it."""
    first, *others = (layers[name] for name in culprit.nodes if name in layers)
    parts = [f"{_located(first)}: {culprit.detail}."]
    if others:
        parts.append(f"It involves {plural(len(others), 'more node')}, such as {others[0].name}.")
    if culprit.effect_db is not None:
        parts.append(f"That alone leaves the outputs at {round(culprit.effect_db)} dB.")
    if culprit.reproduced:
        parts.append("These nodes also fail as a model of their own.")
    if culprit.cause is Cause.BACKEND and not culprit.reproduced:
        parts.append("That was seen only with every value of the graph as an output.")
    else:
        parts.append(_REMEDIES[culprit.cause])
    return " ".join(parts).rstrip()


def _page(explanation: Explanation) -> str:
    here = Path(__file__).parent
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader([here / "templates", here.parent / "report/templates"]),
        autoescape=True,
        # Markup is a subclass of str, and would be escaped a second time if it were cleaned.
        finalize=lambda value: clean(value) if type(value) is str else value,
    )
    environment.filters["db"] = _level_text
    environment.filters["size"] = size_text
    layers = explanation.layers
    return environment.get_template("explain.html").render(
        result=explanation.result,
        sentences=sentences(explanation),
        layers=layers,
        numbers={layer.name: number for number, layer in enumerate(layers)},
        modules=_by_module(layers),
        parts=explanation.shares.parts if explanation.shares else (),
        errors={
            "simulation": _DECIBELS.points([layer.simulation_db for layer in layers]),
            "backend": _DECIBELS.points([layer.backend_db for layer in layers]),
        },
        ranges=_POWERS_OF_TEN.points([_power_of_ten(layer) for layer in layers]),
        ticks={"errors": _DECIBELS.ticks(), "ranges": _POWERS_OF_TEN.ticks()},
    )


def _level_text(level: float | None) -> str:
    if level is None:
        return ""
    return "exact" if level >= EXACT_DB else f"{level:.0f}"


def _by_module(layers: Sequence[Layer]) -> list[tuple[str, list[Layer], int | None]]:
    """Return each module's name, its layers, and the first rank that any of them has in the blame."""
    modules = defaultdict(list)
    for layer in layers:
        modules[layer.module].append(layer)
    return [
        (name, members, min((layer.blame for layer in members if layer.blame), default=None))
        for name, members in modules.items()
    ]


def _power_of_ten(layer: Layer) -> float | None:
    """Return the logarithm of a node's largest value, or None if the plot should leave the node out."""
    if layer.placement == "folded" or not layer.range:
        return None
    size = max(abs(bound) for bound in layer.range)
    return math.log10(size) if size else None
