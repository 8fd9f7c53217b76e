"""Builds explain's page from the report's parts. The scripts in templates/ read the data from here."""

import math
import shlex
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from suite.explain.explainer import Explanation
from suite.explain.layers import Layer
from suite.explain.shares import EstimatedPart
from suite.records.codec import plain
from suite.report.page import render_page
from suite.report.speed import size_text
from suite.report.text import clean, conditions, plural, shell_line, without_controls

_TEMPLATE = Path(__file__).parent / "templates/explain.html"
_SCRIPTS = ("nodes.js", "plots.js", "node_views.js", "explain.js")


def page_text(explanation: Explanation, paragraphs: Sequence[str], tune_command: str) -> str:
    """Return the page, which opens with these paragraphs. `tune_command` is empty if there is none."""
    result = explanation.result
    parts = explanation.shares.parts if explanation.shares else ()
    shown_command = shell_line(shlex.split(tune_command))
    data = {
        "paragraphs": paragraphs,
        "tuneCommand": shown_command,
        # Only a path outside the working folder is replaced by a placeholder, such as <path>.
        "tuneCommandLacksPaths": shown_command.count("<") > tune_command.count("<"),
        "nodes": [_node_data(layer) for layer in explanation.layers],
        "parts": [_part_data(part) for part in parts],
    }
    facts = [plural(len(explanation.layers), "node")]
    if not result.control:
        facts.append(conditions(result, name_default_soc=True))
    if result.graph:
        facts.append(f"the graph {result.graph}")
    pieces = render_page(_TEMPLATE, _SCRIPTS, plain(data), result=result, facts=facts, paragraphs=paragraphs)
    return "".join(pieces)


def _node_data(layer: Layer) -> dict[str, Any]:
    """Return one node's figures. Its names stay whole, since a recipe needs them as they are."""
    return {
        "name": without_controls(layer.name),
        "op": without_controls(layer.op),
        "module": without_controls(layer.module),
        "reads": [without_controls(name) for name in layer.reads],
        "source": clean(layer.source),
        "placement": layer.placement,
        "partition": layer.partition,
        "fallbackReason": clean(layer.fallback_reason),
        "range": "{:.3g} to {:.3g}".format(*layer.range) if layer.range else "",
        "powerOfTen": _power_of_ten(layer),
        "simulationDb": layer.simulation_db,
        "ownSimulationDb": layer.own_simulation_db,
        "backendDb": layer.backend_db,
        "ownBackendDb": layer.own_backend_db,
        "effectDb": layer.effect_db,
        "costShare": layer.cost_share,
        "blame": layer.blame,
        "cause": layer.cause,
    }


def _power_of_ten(layer: Layer) -> float | None:
    """Return the logarithm of a node's largest value, or None if the plot should leave the node out."""
    if layer.placement == "folded" or not layer.range:
        return None
    size = max(abs(bound) for bound in layer.range)
    return round(math.log10(size), 3) if size else None


def _part_data(part: EstimatedPart) -> dict[str, Any]:
    """Return a row of the table of where the time goes. A part with no estimate has a share of None."""
    return {
        "name": without_controls(part.name),
        "share": part.share,
        "cycles": part.cost.cycles if part.cost else None,
        "spills": size_text(part.cost.spill_bytes) if part.cost else "",
    }
