"""An explanation as sentences, as layers.json, and as a page."""

import json
import math
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path

import jinja2

from suite.core.files import write_whole
from suite.explain.explainer import Explanation
from suite.explain.layers import Cause, Culprit, Layer
from suite.records.codec import plain
from suite.records.result import EXACT_DB
from suite.report.text import clean, one_line, plural

_SHOWN = 3
_REMEDIES = {
    Cause.MASK: "Keep the mask and the nodes that it reaches in float, or give it a smaller fill.",
    Cause.OUTLIER: "Give these nodes 16 bits, or keep them in float.",
    Cause.OVERFLOW: "Keep these nodes on the CPU, or scale their values down.",
    Cause.WEIGHTS: "Per-channel weights would mend that.",
    Cause.CALIBRATION: "Calibrate on data like these inputs.",
    Cause.BACKEND: "That is a fault of the toolchain: keep it on the CPU, and `triage` a run for a report.",
    Cause.ROUNDING: "",
}
# The plots' extent: SQNR in dB, and the size of values in powers of ten.
_DECIBELS, _POWERS = (-20.0, 80.0), (-3.0, 6.0)


def sentences(explanation: Explanation) -> list[str]:
    result, layers = explanation.result, {layer.name: layer for layer in explanation.layers}
    said = f"{result.id} is {result.status}" + f" at {result.stage}" * result.status.fails
    if "sqnr" in result.metrics:
        said += ", at {sqnr:.1f} dB and cosine {cosine:.4f} against the float model".format(**result.metrics)
    lines = [f"{said}." + f" The cause: {result.message}." * bool(result.message and not result.missed)]
    for number, culprit in enumerate(explanation.culprits[:_SHOWN], 1):
        lines.append(f"{number}. {_culprit(culprit, layers)}")
    lines += [result.hint] * bool(result.hint)
    if not explanation.culprits and not result.status.fails and not explanation.caveats:
        lines.append("No node loses enough to be blamed.")
    if on_cpu := [layer for layer in explanation.layers if layer.placement == "cpu" and not result.control]:
        lines.append(
            f"{plural(len(on_cpu), 'node')} fell back to the CPU, the first being {where(on_cpu[0])}."
        )
    return [one_line(line, 900) for line in (*lines, *explanation.caveats)]


def where(layer: Layer) -> str:
    inside = ", ".join(
        filter(None, [layer.op, layer.module and f"in {layer.module}", layer.source.partition(": ")[0]])
    )
    return f"{layer.name} ({inside})"


def _culprit(culprit: Culprit, layers: dict[str, Layer]) -> str:
    first, *others = (layers[name] for name in culprit.nodes if name in layers)
    text = f"{where(first)}: {culprit.detail}."
    if others:
        text += f" It involves {plural(len(others), 'more node')}, such as {others[0].name}."
    if culprit.effect_db is not None:
        text += f" That alone leaves the outputs at {round(culprit.effect_db)} dB."
    if culprit.cause is Cause.BACKEND and not culprit.reproduced:
        return f"{text} That was seen only with its values tapped."
    text += " A cut of these nodes fails untapped too." * culprit.reproduced
    return f"{text} {_REMEDIES[culprit.cause]}".rstrip()


def write(explanation: Explanation, folder: Path) -> None:
    layers = explanation.layers
    write_whole(
        folder / "layers.json", "[\n" + ",\n".join(json.dumps(plain(each)) for each in layers) + "\n]\n"
    )
    here = Path(__file__).parent
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader([here / "templates", here.parent / "report/templates"]),
        autoescape=True,
        finalize=lambda value: clean(value) if type(value) is str else value,
    )
    environment.filters["db"] = lambda level: (
        "" if level is None else "exact" if level >= EXACT_DB else f"{level:.0f}"
    )
    modules = defaultdict(list)
    for layer in layers:
        modules[layer.module].append(layer)
    page = environment.get_template("explain.html").render(
        result=explanation.result,
        sentences=sentences(explanation),
        layers=layers,
        numbers={layer.name: number for number, layer in enumerate(layers)},
        modules=[
            (name, each, min((e.blame for e in each if e.blame), default=None))
            for name, each in modules.items()
        ],
        errors={
            name: _heights([getattr(e, f"{name}_db") for e in layers], _DECIBELS)
            for name in ("simulation", "backend")
        },
        ranges=_heights([_power(e) if e.placement != "folded" else None for e in layers], _POWERS),
        ticks={
            "errors": _ticks([0, 20, 40, 60, 80], _DECIBELS, "{} dB"),
            "ranges": _ticks([-2, 0, 2, 4, 6], _POWERS, "1e{}"),
        },
    )
    write_whole(folder / "index.html", page)


def _power(layer: Layer) -> float | None:
    return math.log10(size) if layer.range and (size := max(map(abs, layer.range))) else None


def _heights(values: Sequence[float | None], extent: tuple[float, float]) -> list[tuple[int, float]]:
    """Each known value's node, and its height from 0 to 1. What is past the extent lies on its edge."""
    low, high = extent
    return [
        (n, round((min(max(e, low), high) - low) / (high - low), 4))
        for n, e in enumerate(values)
        if e is not None
    ]


def _ticks(values: Sequence[float], extent: tuple[float, float], form: str) -> list[tuple[str, float]]:
    return [(form.format(values[n]), height) for n, height in _heights(values, extent)]
