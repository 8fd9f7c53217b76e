"""Writes a cut of a PyTorch graph as the source of a module and its inputs. Runs in the child."""

import builtins
import keyword
import re
import textwrap
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import chain, count

import torch

from suite.graph import literals
from suite.graph.nodes import REFERENCE, Boundary, Graph, Step
from suite.graph.request import CutRequest

# The import that a source needs if it holds the pattern.
_IMPORTS = {
    r"\bF\.": "import torch.nn.functional as F",
    r"\bmath\.": "import math",
    r"\boperator\.": "import operator",
    r"\bPath\(": "from pathlib import Path",
    r"torch\.ops\.torchvision\.": "import torchvision",
    r"torch\.ops\.(quantized_decomposed|torchao)\.": "import torchao.quantization.pt2e.quantize_pt2e",
}
# The names that Python, a module or repro.py uses itself.
_RESERVED_NAMES = {
    *dir(builtins), *keyword.kwlist, *dir(torch.nn.Module()),
    "torch", "F", "math", "operator", "self", "model", "inputs", "calls", "calibration", "saved", "program",
    "expected", "actual", "right", "answer", "outputs", "options", "session", "method", "edge", "ort", "os",
    "sys", "sdk", "folder",
}  # fmt: skip
# These names of parameters say nothing about the tensor that they take.
_VAGUE_ROLES = ("", "self", "input", "other", "tensors")
_WHOLE_NUMBER = re.compile(r"(?<![\w.])\d+(?![\w.])")


@dataclass(frozen=True)
class CutFeed:
    """The values that cross a cut's boundary."""

    # The graph's names for the values that become the cut's inputs.
    inputs: Sequence[str]
    # The values that become its weights, buffers and constants.
    state: Mapping[str, torch.Tensor]
    calls: Sequence[Sequence[torch.Tensor]]
    calibration: Sequence[Sequence[torch.Tensor]]


class CutSource:
    """The parts of a cut's source. Making one writes the side file, if the tensors need one."""

    def __init__(self, request: CutRequest, border: Boundary, feed: CutFeed, *, resize_code: bool) -> None:
        """With `resize_code`, a number in the code that equals a shrunk size is shrunk too."""
        graph, cut = request.graph, request.cut
        self._request = request
        self._border = border
        # The variable for each of the graph's values, and the expression by which `forward` reads it.
        self.variables = _variable_names(graph, border, feed)
        copied = [name for name in feed.state if cut.stateless and name in graph.varying]
        self._expressions = {
            name: f"self.{variable}" if name in feed.state and name not in copied else variable
            for name, variable in self.variables.items()
        }
        self.parameters = [self.variables[name] for name in feed.inputs]

        writer = literals.Literals(tidy=cut.tidy, private=request.private)
        self._attributes = [self._attribute(name, tensor, writer) for name, tensor in feed.state.items()]
        self._data = writer.assignments(self.parameters, feed.calls, feed.calibration)
        self._loading, self.side_files = writer.finish(request.folder)
        self.real_values = writer.real_values
        self.dynamic_shapes = [] if cut.one_call else _dynamic_shapes(graph, feed.inputs)

        copies = [f"{self.variables[name]} = self.{self.variables[name]}.clone()" for name in copied]
        self._statements = copies + self._step_statements(cut.sizes if resize_code else ())

    def forward_lines(self, more_outputs: Sequence[str] = ()) -> list[str]:
        """Return the body of `forward`, which returns the cut's outputs and then these expressions."""
        returned = [*(self._expressions[name] for name in self._border.outputs), *more_outputs]
        outputs = ", ".join(returned) or "()"
        statements = self._statements
        if len(returned) == 1 and statements and statements[-1].startswith(f"{outputs} = "):
            return [*statements[:-1], "return " + statements[-1].removeprefix(f"{outputs} = ")]
        return [*statements, f"return {outputs}"]

    def text(self, more_outputs: Sequence[str] = ()) -> str:
        """Return the source, without its imports. It defines `model`, `inputs` and the other data."""
        helpers = [
            source
            for name, source in self._request.graph.helpers.items()
            if any(name in statement for statement in self._statements)
        ]
        setup = list(self._loading)
        if any("rand" in line or "uniform_" in line for line in (*self._attributes, *self._data)):
            setup.append(literals.SET_SEED)
        setup += ["model = Model().eval()", *self._data, *self.dynamic_shapes]
        model_class = _model_class(self._attributes, self.parameters, self.forward_lines(more_outputs))
        return "\n\n\n".join([*helpers, model_class, "\n".join(setup)])

    def _attribute(self, name: str, tensor: torch.Tensor, writer: literals.Literals) -> str:
        """Return the statement of `__init__` that stores a tensor, as the kind that it was in the model."""
        variable = self.variables[name]
        value = writer.write(variable, tensor)
        kind = self._request.graph.state.get(name, "buffer")
        if kind == "parameter" and tensor.is_floating_point():
            return f"self.{variable} = torch.nn.Parameter({value})"
        if kind == "constant":
            return f"self.{variable} = {value}"
        return f'self.register_buffer("{variable}", {value})'

    def _step_statements(self, sizes: Sequence[tuple[int, int]]) -> list[str]:
        """Return a statement for each step, in whose code each of these sizes is replaced."""
        graph, cut = self._request.graph, self._request.cut
        used = {
            *self._border.outputs,
            *(name for index in self._border.steps for name in graph.steps[index].reads()),
        }
        smaller = {str(old): str(new) for old, new in sizes}
        statements = []
        for index in self._border.steps:
            step = cut.step(graph, index)
            code = step.code(cut.dropped(index))
            code = _WHOLE_NUMBER.sub(lambda match: smaller.get(match[0], match[0]), code)
            code = REFERENCE.sub(lambda match: self._expressions[match[1]], code)
            statements.append(
                code if used.isdisjoint(step.results) else f"{self._targets(step, used)} = {code}"
            )
        return statements

    def _targets(self, step: Step, used: set[str]) -> str:
        """Return the left side of a step's assignment."""
        targets = ", ".join(self._expressions[name] if name in used else "_" for name in step.results)
        return f"({targets},)" if step.unpacks and len(step.results) == 1 else targets


def imports_for(source: str) -> list[str]:
    """Return the import statements that a source needs, other than `import torch`."""
    return [statement for pattern, statement in _IMPORTS.items() if re.search(pattern, source)]


def _variable_names(graph: Graph, border: Boundary, feed: CutFeed) -> dict[str, str]:
    """Name each tensor after the parameter that takes it, or the op that makes it."""
    preferences = {
        value: _names_from_outside(graph, value, index, feed) for value, index in border.needs.items()
    }
    for index in border.steps:
        step = graph.steps[index]
        family = step.family.lower()
        for value in step.results:
            preferences[value] = ["out" if len(border.steps) == 1 else family, f"{family}_out"]

    taken = set(_RESERVED_NAMES)
    variables = {}
    for value, preferred in preferences.items():
        numbered = (f"{preferred[0]}_{number}" for number in count(1))
        variables[value] = next(name for name in chain(preferred, numbered) if name not in taken)
        taken.add(variables[value])
    return variables


def _names_from_outside(graph: Graph, value: str, first_reader: int, feed: CutFeed) -> list[str]:
    """Return the names that would suit a value from outside the cut, starting with the best."""
    role = graph.steps[first_reader].roles.get(value, "") if graph.steps else ""
    if role not in _VAGUE_ROLES:
        return [role.lower()]
    if value in feed.inputs:
        return ["x", "y", "z"]
    kind = graph.state.get(value, "constant")
    return ["weight" if kind == "parameter" else kind]


def _model_class(attributes: Sequence[str], parameters: Sequence[str], forward_lines: Sequence[str]) -> str:
    methods = []
    if attributes:
        methods.append(_method("__init__(self)", ["super().__init__()", *attributes]))
    methods.append(_method(f"forward({', '.join(['self', *parameters])})", forward_lines))
    return "class Model(torch.nn.Module):\n" + "\n\n".join(methods)


def _method(signature: str, lines: Sequence[str]) -> str:
    body = textwrap.indent("\n".join(lines), "    ")
    return textwrap.indent(f"def {signature}:\n{body}", "    ")


def _dynamic_shapes(graph: Graph, inputs: Sequence[str]) -> list[str]:
    """Return the statements that define `dynamic_shapes`, or none if every input's shape is fixed."""
    if not any(name in graph.dynamic for name in inputs):
        return []
    variables: dict[str, str] = {}
    declarations = []
    shapes = []
    for name in inputs:
        axes = []
        for axis, symbol, least, greatest in graph.dynamic.get(name, ()):
            limits = f"min={least}, max={greatest}" if greatest else f"min={least}"
            if symbol is None:
                axes.append(f"{axis}: torch.export.Dim.AUTO({limits})")
                continue
            if symbol not in variables:
                variable = variables[symbol] = f"size{len(variables)}"
                declarations.append(f'{variable} = torch.export.Dim("{variable}", {limits})')
            axes.append(f"{axis}: {variables[symbol]}")
        shapes.append("{" + ", ".join(axes) + "}")
    return [*declarations, f"dynamic_shapes = {literals.as_tuple(shapes)}"]
