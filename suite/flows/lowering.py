"""A lowering as source. The flow runs it, and a repro script holds the same lines. Imports no torch."""

from __future__ import annotations

import json
import linecache
import re
import sys
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import groupby
from typing import TYPE_CHECKING, Any

from suite.records.recipe import AppliedRecipe

if TYPE_CHECKING:
    from suite.flows.base import Job

# The names of intermediate models that both frameworks have. Results store them in `rung`.
PREPARED_RUNG = "graph prepared for quantization"
SIMULATION_RUNG = "quantizer's simulation"
BACKEND_RUNG = "backend"

_LINE_WIDTH = 110
# A list on one line must leave room for the assignment before it.
_SHORT_LIST_WIDTH = _LINE_WIDTH - 30


@dataclass(frozen=True, kw_only=True)
class Setup:
    """Everything that a lowering's source depends on, apart from its flow."""

    soc: str
    options: Mapping[str, str] = field(default_factory=dict)
    from_onnx: bool = False
    already_quantized: bool = False
    # Whether the source may use the variable `dynamic_shapes`.
    dynamic: bool = False
    mutated_inputs: Sequence[int] = ()
    mutated_buffers: Sequence[str] = ()
    # How many tensors the model returns.
    outputs: int = 1
    calibration_calls: int = 1
    # The variable that lists the calibration calls. It is empty where `inputs` is the only call and the
    # model mutates nothing.
    calibration: str = ""
    # The recipe's nodes have the names that the snippets see.
    recipe: AppliedRecipe = field(default_factory=AppliedRecipe)
    # The op types to keep on the CPU, for a framework that cannot keep single nodes there.
    cpu_ops: Sequence[str] = ()
    # Whether the float inputs and outputs are quantized, as the neighbouring layers of a network would be.
    quantized_edges: bool = False
    # Whether a flow runs the source. A flow needs a few more lines than a script does.
    in_flow: bool = False
    verbose: bool = False
    # The folder where the framework is to write the graph that it gives QNN.
    dump_in: str = ""

    @classmethod
    def of(cls, job: Job) -> Setup:
        """Return the setup with which a flow lowers this job's model."""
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

    # Plug-ins may pass `default` by position.
    def is_on(self, option: str, default: bool = False) -> bool:  # noqa: FBT001, FBT002
        """Tell whether a flow option is set to 1. Return `default` if it is not given."""
        return self.options[option] == "1" if option in self.options else bool(default)

    def export(self, module: str) -> str:
        """Return the expression that exports the variable `module`."""
        inputs = "inputs"
        if (self.mutated_inputs or self.mutated_buffers) and not self.in_flow:
            # A script uses its inputs again, so the model must not change them.
            inputs = "tuple(x.clone() for x in inputs)"
        shapes = ", dynamic_shapes=dynamic_shapes" if self.dynamic else ""
        return f"torch.export.export({module}, {inputs}{shapes}, strict=False)"


@dataclass(frozen=True, kw_only=True)
class Snippet:
    """Statements of one stage. They may use `torch`, `inputs`, and `program` or an ONNX file's `model`."""

    stage: str
    code: str
    imports: Sequence[str] = ()
    # Statements that must come before any framework is imported.
    preamble: str = ""
    # Where the statements leave a model that can be judged, this is the name of that intermediate model.
    rung: str = ""
    # An expression for that model, if it is a torch module.
    module: str = ""
    # If it is not, `call` is an expression that calls it on `inputs`. Its value is named `outputs`, and
    # `picks` has an expression for each tensor to judge.
    call: str = ""
    picks: Sequence[str] = ()
    # Whether the statements only check an intermediate model, so that no later snippet needs them.
    aside: bool = False
    # Whether the statements call `run(module, calls)`, which a flow or a script must then define.
    uses_run: bool = False


class Lowering:
    """Runs a flow's snippets one at a time, so that the flow can look at what each has made."""

    def __init__(self, snippets: Mapping[str, Snippet], job: Job, **names: Any) -> None:
        # The variables that the snippets read and write.
        self.names = {"calibration": job.calibration, "folder": job.folder, **names}
        self.snippets = snippets
        self._job = job
        self._announced_stage = ""

    # Plug-ins may pass `announce` by position.
    def run(self, name: str, announce: bool = True) -> dict[str, Any]:  # noqa: FBT001, FBT002
        """Run one snippet, after announcing its stage if that is new, and return every variable so far."""
        snippet = self.snippets[name]
        if announce and snippet.stage != self._announced_stage:
            self._announced_stage = snippet.stage
            self._job.stage(snippet.stage)
        source = "\n".join(["import torch", *snippet.imports, snippet.code, ""])
        file_name = f"<lowering: {name}>"
        # A traceback can show only the lines that this cache has.
        linecache.cache[file_name] = (len(source), None, source.splitlines(keepends=True), file_name)
        exec(compile(source, file_name, "exec"), self.names)
        return self.names


def lines(*parts: str) -> str:
    """Join the parts that are not empty, one on each line."""
    return "\n".join(part for part in parts if part)


def literal(text: str) -> str:
    """Write any text as a Python string."""
    # JSON's escapes are Python's too, except for the characters that JSON writes as a surrogate pair.
    return json.dumps(text) if text.isascii() else ascii(text)


def listing(names: Sequence[str]) -> str:
    """Write a list of strings as source, on several lines if it is long."""
    on_one_line = repr(list(names))
    if len(on_one_line) < _SHORT_LIST_WIDTH:
        return on_one_line
    return lines("[", *(f"    {name!r}," for name in names), "]")


def standalone(docstring: str, snippets: Sequence[Snippet]) -> str:
    """Write a script that runs these snippets, with their imports at its top."""
    imports = _sorted_imports(snippets)
    standard_imports = [statement for statement in imports if _is_standard_library(statement)]
    other_imports = [_wrapped(statement) for statement in imports if not _is_standard_library(statement)]
    preambles = dict.fromkeys(snippet.preamble for snippet in snippets)
    stages = [
        lines(*(snippet.code for snippet in same_stage))
        for _, same_stage in groupby(snippets, lambda snippet: snippet.stage)
    ]
    blocks = [
        lines(f'"""{docstring}"""', *standard_imports),
        *preambles,
        lines(*other_imports) + "\n",
        *stages,
    ]
    script = "\n\n".join(block for block in blocks if block)
    # A snippet brings its own blank lines round a definition, and two in a row are enough.
    return re.sub(r"\n{4,}", "\n\n\n", script).rstrip() + "\n"


def imported_module(statement: str) -> str:
    """Return the module's name in `import a.b` or in `from a.b import c`."""
    return statement.split()[1]


def _sorted_imports(snippets: Iterable[Snippet]) -> list[str]:
    statements = {"import torch", *(statement for snippet in snippets for statement in snippet.imports)}
    return sorted(
        _without_repeated_names(statements), key=lambda statement: (statement.startswith("from"), statement)
    )


def _without_repeated_names(statements: Collection[str]) -> list[str]:
    """Take out of each `from` import the names that a longer one brings from the same module."""
    kept = []
    imported: set[tuple[str, str]] = set()
    for statement in sorted(statements, key=lambda statement: (-len(statement), statement)):
        start, is_from_import, names = statement.partition(" import ")
        new_names = [name for name in names.split(", ") if (start, name) not in imported]
        imported.update((start, name) for name in new_names)
        if new_names:
            kept.append(start + is_from_import + ", ".join(new_names))
    return kept


def _is_standard_library(statement: str) -> bool:
    return imported_module(statement).partition(".")[0] in sys.stdlib_module_names


def _wrapped(statement: str) -> str:
    """Put the names of a long import on a line of their own."""
    start, _, names = statement.partition(" import ")
    if len(statement) <= _LINE_WIDTH or ", " not in names:
        return statement
    return f"{start} import (\n    {names},\n)"
