"""A finding's reduced model as a case, and adding that to a file of cases."""

import re
import textwrap
from collections.abc import Sequence
from pathlib import Path

from suite.core.errors import UsageError
from suite.core.files import write_whole
from suite.graph.nodes import ReducedModel

CASE_FILE = "case.py"
_HEAD = '"""The reduced models of findings. `lowercheck adopt` adds them."""'
_IMPORTS = ("from typing import Any", "import torch", "from suite import case")


def as_case(folder: str, title: str, model: ReducedModel) -> str:
    name = "found_" + re.sub(r"\W", "_", folder.partition("-")[2])
    source = re.sub(r"def (\w+)\(([\w, ]*)\):", _annotated, re.sub(r"\n{3,}", "\n\n", model.source))
    # A formatter would give each number of a tensor a line.
    source = re.sub(r"^( *\].*[^,\n]| *\])$", r"\1  # fmt: skip", source, flags=re.MULTILINE)
    comment = textwrap.indent(textwrap.fill(title.replace("`", "").rstrip(".") + ".", 96), "# ")
    later = {
        "calls": f'more_inputs=lambda: _{name}()["calls"][1:]',
        "calibration": f'calibration=lambda: _{name}()["calibration"]',
        "dynamic_shapes": f'dynamic_shapes=lambda: _{name}()["dynamic_shapes"]',
    }
    options = "".join(f", {text}" for each, text in later.items() if f"\n{each} = " in source)
    declared = f'@case(tags=["found"]{options})\ndef {name}() -> Any:\n'
    body = textwrap.indent(
        f"{comment}\n{source}\nreturn {'locals()' if options else 'model, inputs'}", "    "
    )
    if options:
        uses = f'    made = _{name}()\n    return made["model"], made["inputs"]'
        return _file(model.imports, f"def _{name}() -> Any:\n{body}\n\n\n{declared}{uses}")
    return _file(model.imports, declared + body)


def adopt(folders: Sequence[Path], file: Path) -> list[str]:
    """Returns the names of the cases that were new to `file`. What it holds stays as it is."""
    text = file.read_text(encoding="utf-8-sig") if file.exists() else _file([], "")
    added = []
    for folder in folders:
        if not (folder / CASE_FILE).is_file():
            raise UsageError(
                f"{folder} has no {CASE_FILE}. Give a finding's folder, such as RUN/triage/crash-sum-0e00a8. "
                "A finding has none if it is of an ONNX file, or if its values are too many to write out."
            )
        head, _, code = (folder / CASE_FILE).read_text(encoding="utf-8-sig").partition("\n\n\n")
        name = re.findall(r"^def (found_\w+)", code, re.MULTILINE)[0]
        if not re.search(rf"^def {name}\(", text, re.MULTILINE):
            missing = [each for each in head.splitlines()[1:] if each and each not in text.splitlines()]
            after = re.search(r"^import torch\n", text, re.MULTILINE)
            cut = after.end() if after else len(text)
            text = (
                f"{text[:cut]}{''.join(f'{each}{chr(10)}' for each in missing)}{text[cut:]}".rstrip()
                + f"\n\n\n{code}"
            )
            added.append(name)
    if added:
        write_whole(file, text)
    return added


def _annotated(found: re.Match[str]) -> str:
    parameters = ", ".join(
        each if each == "self" else f"{each}: Any" for each in found[2].split(", ") if each
    )
    return f"def {found[1]}({parameters}) -> {'None' if found[1] == '__init__' else 'Any'}:"


def _file(imports: Sequence[str], code: str) -> str:
    groups: list[list[str]] = [[], [], []]
    for line in sorted({*_IMPORTS, *imports}, key=lambda each: (each.startswith("from"), each)):
        package = line.split()[1].split(".")[0]
        groups[2 if package == "suite" else package.startswith("torch")].append(line)
    return "\n\n".join([_HEAD, *map("\n".join, groups)]) + f"\n\n\n{code}\n"
