"""Writes an explanation as sentences, as layers.json, and as a page."""

import json
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

from suite.core.files import write_whole
from suite.explain.explainer import Explanation
from suite.explain.layers import Cause, Culprit, Layer
from suite.explain.page import page_text
from suite.explain.speed_words import speed_sentences
from suite.flows import flow_named
from suite.records.answers import AGREEMENT
from suite.records.codec import plain
from suite.records.cost import SPEED_BARS
from suite.records.result import Result
from suite.records.runs import Settings, rerun_command
from suite.report.answers import percent
from suite.report.text import one_line, plural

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


def tune_command(result: Result, settings: Settings) -> str:
    """Return the shell command that tunes the explained pair, or "" if its flow takes no recipe."""
    if not flow_named(result.flow).takes_recipes:
        return ""
    # explain can work on a model's speed without running the model, and tune cannot.
    return rerun_command(result, replace(settings, compile_only=False), "tune")


def write(explanation: Explanation, settings: Settings, folder: Path) -> None:
    """Write layers.json, with one layer a line, and index.html."""
    rows = ",\n".join(json.dumps(plain(layer)) for layer in explanation.layers)
    write_whole(folder / "layers.json", f"[\n{rows}\n]\n")
    page = page_text(explanation, sentences(explanation), tune_command(explanation.result, settings))
    write_whole(folder / "index.html", page)


def _outcome(result: Result) -> str:
    """Say how the pair ended, and how near it came to the float model."""
    text = f"{result.id} is {result.status}"
    if result.status.fails and result.stage:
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
