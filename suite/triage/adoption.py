"""Writes a finding's reduced model as a case, and adds such cases to a file of cases."""

import re
import textwrap
from collections.abc import Sequence
from pathlib import Path

from suite.core.errors import UsageError
from suite.core.files import write_whole
from suite.graph.nodes import ReducedModel

CASE_FILE = "case.py"
_DOCSTRING = '"""The reduced models of findings. `lowercheck adopt` adds them."""'
_IMPORTS = ("from typing import Any", "import torch", "from suite import case")
# Two blank lines part a file's docstring and imports from its code.
_END_OF_IMPORTS = "\n\n\n"
# The argument of `@case` for each variable that a model's source may define beside `model` and `inputs`.
_CASE_ARGUMENTS = {
    "calls": 'more_inputs=lambda: {builder}()["calls"][1:]',
    "calibration": 'calibration=lambda: {builder}()["calibration"]',
    "dynamic_shapes": 'dynamic_shapes=lambda: {builder}()["dynamic_shapes"]',
}
_PLAIN_CASE = """\
@case(tags=["found"])
def {name}() -> Any:
{body}
    return model, inputs"""
# The case and the arguments of `@case` each pick their variables from one function that builds them all.
_CASE_WITH_BUILDER = """\
def {builder}() -> Any:
{body}
    return locals()


@case(tags=["found"], {arguments})
def {name}() -> Any:
    variables = {builder}()
    return variables["model"], variables["inputs"]"""


def as_case(folder: str, title: str, model: ReducedModel) -> str:
    """Return a Python file with one case, which is the reduced model of the finding with this folder."""
    _, _, without_status = folder.partition("-")
    name = "found_" + re.sub(r"\W", "_", without_status)
    builder = f"_{name}"
    # Many cases share a file, so each one's module is named after its finding.
    class_name = "".join(word.capitalize() for word in name.split("_"))
    source = re.sub(r"\bModel(?=\()", class_name, _fit_for_linters(model.source))
    comment = textwrap.indent(textwrap.fill(title.replace("`", "").rstrip(".") + ".", 96), "# ")
    body = textwrap.indent(f"{comment}\n{source}", "    ")
    arguments = [
        argument.format(builder=builder)
        for variable, argument in _CASE_ARGUMENTS.items()
        if f"\n{variable} = " in source
    ]
    if arguments:
        code = _CASE_WITH_BUILDER.format(
            name=name, builder=builder, body=body, arguments=", ".join(arguments)
        )
    else:
        code = _PLAIN_CASE.format(name=name, body=body)
    return _file_of_cases(model.imports, code)


def adopt(folders: Sequence[Path], file: Path) -> list[str]:
    """Add the cases in these findings' folders to a file, and return the names of those that were new.

    What the file holds already stays as it is.
    """
    text = file.read_text(encoding="utf-8-sig") if file.exists() else _file_of_cases([], "")
    added = []
    for folder in folders:
        imports, code = _read_case(folder)
        name = re.findall(r"^def (found_\w+)", code, re.MULTILINE)[0]
        if not re.search(rf"^def {name}\(", text, re.MULTILINE):
            text = f"{_with_imports(text, imports).rstrip()}\n\n\n{code}"
            added.append(name)
    if added:
        write_whole(file, text)
    return added


def _read_case(folder: Path) -> tuple[list[str], str]:
    """Return the import statements and the code of the case in a finding's folder."""
    if not (folder / CASE_FILE).is_file():
        raise UsageError(
            f"{folder} has no {CASE_FILE}. Give a finding's folder, such as RUN/triage/crash-sum-0e00a8. "
            "A finding has none if it is of an ONNX file, or if its values are too many to write out."
        )
    head, _, code = (folder / CASE_FILE).read_text(encoding="utf-8-sig").partition(_END_OF_IMPORTS)
    after_docstring = head.splitlines()[1:]
    return [line for line in after_docstring if line], code


def _with_imports(text: str, imports: Sequence[str]) -> str:
    """Add the imports that a file lacks, after its import of torch or else at its end."""
    present = set(text.splitlines())
    missing = "".join(f"{statement}\n" for statement in imports if statement not in present)
    torch_import = re.search(r"^import torch\n", text, re.MULTILINE)
    position = torch_import.end() if torch_import else len(text)
    return text[:position] + missing + text[position:]


def _fit_for_linters(source: str) -> str:
    """Adapt a model's source to stand inside a function of this repository, which is linted and formatted."""
    source = re.sub(r"\n{3,}", "\n\n", source)
    source = re.sub(r"def (\w+)\(([\w, ]*)\):", _annotated, source)
    # A formatter would give each number of a tensor its own line, so a statement that closes one is marked.
    return re.sub(r"^( *\].*[^,\n]| *\])$", r"\1  # fmt: skip", source, flags=re.MULTILINE)


def _annotated(definition: re.Match[str]) -> str:
    """Add type annotations to the first line of a function."""
    function, parameters = definition.groups()
    annotated = [name if name == "self" else f"{name}: Any" for name in parameters.split(", ") if name]
    return_type = "None" if function == "__init__" else "Any"
    return f"def {function}({', '.join(annotated)}) -> {return_type}:"


def _file_of_cases(imports: Sequence[str], code: str) -> str:
    """Return a Python file with this code, and with its imports in the three groups that ruff wants."""
    standard: list[str] = []
    from_torch: list[str] = []
    from_suite: list[str] = []
    for statement in sorted({*_IMPORTS, *imports}, key=lambda line: (line.startswith("from"), line)):
        package = statement.split()[1].split(".")[0]
        if package == "suite":
            from_suite.append(statement)
        elif package.startswith("torch"):
            from_torch.append(statement)
        else:
            standard.append(statement)
    blocks = [_DOCSTRING, *("\n".join(group) for group in (standard, from_torch, from_suite))]
    return "\n\n".join(blocks) + f"{_END_OF_IMPORTS}{code}\n"
