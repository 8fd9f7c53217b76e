"""A lowering as source. The flow runs it, and a repro script holds the same lines. Imports no torch."""

from __future__ import annotations

import json
import linecache
import re
import sys
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from itertools import groupby
from typing import TYPE_CHECKING, Any

from suite.records.recipe import AppliedRecipe

if TYPE_CHECKING:
    from suite.flows.base import Job

_WIDTH = 110


@dataclass(frozen=True, kw_only=True)
class Setup:
    """What a lowering's source depends on, beside its flow."""

    soc: str
    options: Mapping[str, str] = field(default_factory=dict)
    from_onnx: bool = False
    already_quantized: bool = False
    dynamic: bool = False
    mutated_inputs: Sequence[int] = ()
    mutated_buffers: Sequence[str] = ()
    # How many tensors the model returns, and how many calls it is calibrated on.
    outputs: int = 1
    calibration_calls: int = 1
    # The list of those calls. Empty where `inputs` is the one call, and the model mutates nothing.
    calibration: str = ""
    # Its nodes have the names that the snippets see.
    recipe: AppliedRecipe = field(default_factory=AppliedRecipe)
    cpu_ops: Sequence[str] = ()
    # Whether the float inputs and outputs are quantized, as the layers round an op would have them.
    quantized_edges: bool = False
    # Whether a flow runs the source, and so needs more of it than a script does.
    in_flow: bool = False
    verbose: bool = False
    # Where the framework is to write the graph that it gives QNN.
    dump_in: str = ""

    @classmethod
    def of(cls, job: Job) -> Setup:
        return cls(
            soc=job.soc,
            options=job.options,
            from_onnx=job.onnx_model is not None,
            already_quantized=job.already_quantized,
            dynamic=True,
            mutated_inputs=job.mutated_inputs,
            mutated_buffers=job.mutated_buffers,
            calibration_calls=len(job.calibration),
            calibration="calibration",
            recipe=job.recipe,
            in_flow=True,
            verbose=job.verbose,
            dump_in=str(job.inspect_in) if job.inspects_values else "",
        )

    def is_on(self, option: str, default: bool = False) -> bool:
        return self.options.get(option, str(int(default))) == "1"

    def export(self, module: str) -> str:
        mutates = (self.mutated_inputs or self.mutated_buffers) and not self.in_flow
        inputs = "tuple(x.clone() for x in inputs)" if mutates else "inputs"
        shapes = ", dynamic_shapes=dynamic_shapes" * self.dynamic
        return f"torch.export.export({module}, {inputs}{shapes}, strict=False)"


@dataclass(frozen=True, kw_only=True)
class Snippet:
    """Statements of one stage. They may use `torch`, `inputs`, and `program` or an ONNX file's `model`."""

    stage: str
    code: str
    imports: Sequence[str] = ()
    # Statements that must come before any framework is imported.
    preamble: str = ""
    # If they leave a model that can be judged: its rung, and the torch module that it is,
    rung: str = ""
    module: str = ""
    # or else an expression that calls it on `inputs`, and each judged tensor's expression, from `outputs`.
    call: str = ""
    picks: Sequence[str] = ()
    # Whether they only check a rung, so that no later snippet needs them.
    aside: bool = False


class Lowering:
    """Runs a flow's snippets one at a time, so that it can look at what each has made."""

    def __init__(self, snippets: Mapping[str, Snippet], job: Job, **names: Any) -> None:
        self.names = {"calibration": job.calibration, "folder": job.folder, **names}
        self.snippets, self._job, self._stage = snippets, job, ""

    def run(self, name: str, announce: bool = True) -> dict[str, Any]:
        """Returns every variable so far."""
        snippet = self.snippets[name]
        if announce and snippet.stage != self._stage:
            self._stage = snippet.stage
            self._job.stage(snippet.stage)
        source, file = "\n".join(["import torch", *snippet.imports, snippet.code, ""]), f"<lowering: {name}>"
        # So that a traceback shows the line.
        linecache.cache[file] = (len(source), None, source.splitlines(keepends=True), file)
        exec(compile(source, file, "exec"), self.names)
        return self.names


def lines(*parts: str) -> str:
    """Those that are not empty, one a line."""
    return "\n".join(filter(None, parts))


def literal(text: str) -> str:
    """Write any text as a Python string."""
    # JSON's escapes are Python's too, but for the characters that it writes as two.
    return json.dumps(text) if text.isascii() else ascii(text)


def listing(names: Sequence[str]) -> str:
    """A list of strings as source, on several lines if it is long."""
    items = list(map(repr, names))
    short = f"[{', '.join(items)}]"
    return short if len(short) < _WIDTH - 30 else "[\n" + "".join(f"    {each},\n" for each in items) + "]"


def standalone(docstring: str, snippets: Sequence[Snippet]) -> str:
    """A script of these snippets."""
    imports = {"import torch", *(line for each in snippets for line in each.imports)}
    ordered = sorted(imports, key=lambda line: (line.startswith("from"), line))
    standard = [line for line in ordered if line.split()[1].split(".")[0] in sys.stdlib_module_names]
    blocks = [
        lines(f'"""{docstring}"""', *standard),
        *dict.fromkeys(each.preamble for each in snippets),
        lines(*(_wrapped(line) for line in ordered if line not in standard)) + "\n",
        *(lines(*(each.code for each in group)) for _, group in groupby(snippets, lambda each: each.stage)),
    ]
    return re.sub(r"\n{4,}", "\n\n\n", "\n\n".join(filter(None, blocks))).rstrip() + "\n"


def _wrapped(statement: str) -> str:
    start, _, names = statement.partition(" import ")
    return (
        statement if len(statement) <= _WIDTH or ", " not in names else f"{start} import (\n    {names},\n)"
    )
