"""Writes the repro.py of a gap in speed. It lowers one model in two flows, and compares their cycles."""

import textwrap
from collections.abc import Sequence
from dataclasses import replace

from suite.baseline.gaps import SpeedGap
from suite.flows import flow_named
from suite.flows.htp.graph_estimate import ESTIMATED_SOC
from suite.flows.lowering import BACKEND_RUNG, Setup, Snippet, lines, standalone
from suite.graph.nodes import ReducedModel
from suite.records.result import Result, Stage
from suite.triage.markup import render

_DOCSTRING = f"""\
Lowers one model in two ways, and prints the cycles that HTP's own compiler estimates for each.

The compiler estimates only for a few SoCs, so both are compiled for {ESTIMATED_SOC}. Nothing is run.
This script fails while the gap is there.
"""
_IMPORTS = [
    f"import {name}" for name in ("contextlib", "ctypes", "importlib.util", "mmap", "os", "subprocess", "sys")
]


def write(gap: SpeedGap, model: ReducedModel, *, is_onnx: bool) -> str:
    """Return a script that fails for as long as this model shows the gap."""
    comparison = render("cycles.py.jinja", least_ratio=f"{gap.least_ratio:g}")
    parts = [
        Snippet(stage="build", code=model.source, imports=model.imports),
        Snippet(stage="compare", code=comparison, imports=_IMPORTS),
    ]
    for name, result in {"slow": gap.slow, "fast": gap.fast}.items():
        steps = _lowering(result, model, is_onnx=is_onnx)
        body = textwrap.indent(lines(*(step.code.strip("\n") for step in steps)), 8 * " ")
        parts.append(
            Snippet(stage=name, code=f'if sys.argv[1:] == ["{name}"]:\n    with printing_cycles():\n{body}')
        )
        # The steps' imports still go to the top of the script.
        parts += [replace(step, stage=name, code="") for step in steps]
    return standalone(_DOCSTRING, parts)


def _lowering(result: Result, model: ReducedModel, *, is_onnx: bool) -> Sequence[Snippet]:
    """Return the steps that compile the model in this result's flow, for the SoC that can be estimated."""
    flow = flow_named(result.flow)
    setup = Setup(
        soc=ESTIMATED_SOC,
        options=flow.options_for_estimate({**result.flow_options, **result.changed_options}, result.soc),
        from_onnx=is_onnx,
        already_quantized=model.quantized,
        quantized_edges=result.quantized_edges,
    )
    steps = list(flow.snippets(setup).values())
    if not is_onnx:
        steps.insert(0, Snippet(stage="export", code=f"program = {setup.export('model')}"))
    compiling_stages = (Stage.EXPORT, Stage.QUANTIZE, Stage.LOWER)
    return [
        step
        for step in steps
        if step.stage in compiling_stages and not step.aside and step.rung != BACKEND_RUNG
    ]
