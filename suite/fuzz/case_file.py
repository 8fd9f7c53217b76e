"""Writes the lines of a generated graph as a file that declares one case."""

import hashlib
import textwrap
from collections.abc import Sequence

from suite.fuzz.draft import NewAttribute
from suite.fuzz.line import GraphLine
from suite.records.result import GENERATED

_FILE = """\
import torch
import torch.nn.functional as F

from suite import case


{model}


@case(tags=["{tag}"])
{function}
"""


def write_case(
    stem: str, lines: Sequence[GraphLine], returned: Sequence[str], *, input_seed: int, attribute_seed: int
) -> tuple[str, str]:
    """Return the name of the case, which starts with `stem`, and the text of its file."""
    inputs = [new_input for line in lines for new_input in line.inputs]
    arguments = ", ".join(new_input.name for new_input in inputs)
    model = _model_class(lines, arguments, returned, attribute_seed)
    drawing = [f"torch.manual_seed({input_seed})"]
    drawing += [f"{new_input.name} = {new_input.expression}" for new_input in inputs]
    # Steering may give one seed and number another graph, which must then be another case.
    digest = hashlib.sha256(repr((model, drawing)).encode()).hexdigest()
    name = f"{stem}_{digest[:6]}"
    function = _block(f"def {name}():", *drawing, f"return Graph(), [{arguments}]")
    return name, _FILE.format(model=model, tag=GENERATED, function=function)


def _model_class(lines: Sequence[GraphLine], arguments: str, returned: Sequence[str], seed: int) -> str:
    methods = []
    declarations = [_declaration(attribute) for line in lines for attribute in line.attributes]
    if declarations:
        methods.append(
            _block("def __init__(self):", "super().__init__()", f"torch.manual_seed({seed})", *declarations)
        )
    statements = [*map(_assignment, lines), f"return {', '.join(returned)}"]
    methods.append(_block(f"def forward(self, {arguments}):", *statements))
    return _block("class Graph(torch.nn.Module):", "\n\n".join(methods))


def _declaration(attribute: NewAttribute) -> str:
    if attribute.is_parameter:
        return f"self.{attribute.name} = torch.nn.Parameter({attribute.expression})"
    return f'self.register_buffer("{attribute.name}", {attribute.expression})'


def _assignment(line: GraphLine) -> str:
    """Write one statement of `forward`, with the shapes of its results in a comment."""
    targets = ", ".join(line.results)
    if line.unpacks and len(line.results) == 1:
        targets += ","
    shapes = ", ".join(str(list(line.tensors[name].shape)) for name in line.results)
    return f"{targets} = {line.code}  # {shapes}"


def _block(header: str, *statements: str) -> str:
    return header + "\n" + textwrap.indent("\n".join(statements), "    ")
