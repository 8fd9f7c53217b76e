"""Describes what a release offers to programs: its Python names, commands, options, flows and case ids.

To store the description of a release, run this file with that release's checkout on the path:

    PYTHONPATH=CHECKOUT python tests/formats/interface.py > tests/formats/interfaces/COMMIT.json

It uses only what every release has, and so it reads the options from `--help`.
"""

import contextlib
import dataclasses
import importlib
import inspect
import io
import json
import re
from pathlib import Path

import suite
from suite import cli


def parameters_of(function):
    """Return how each parameter of a function can be passed, in order."""
    return [
        {
            "name": parameter.name,
            "kind": parameter.kind.name,
            "required": parameter.default is parameter.empty and "VAR_" not in parameter.kind.name,
        }
        for parameter in inspect.signature(function).parameters.values()
    ]


def attributes_of(public_class):
    """Return the public attributes of a class, including those that it only declares."""
    declared = [name for base in public_class.__mro__ for name in inspect.get_annotations(base)]
    return sorted(name for name in {*declared, *dir(public_class)} if not name.startswith("_"))


def public_names():
    """Return what each public name stands for. The first releases had no package named lowercheck."""
    packages = [suite]
    if Path(suite.__file__).parent.with_name("lowercheck").is_dir():
        packages.append(importlib.import_module("lowercheck"))
    return {name: getattr(package, name) for package in packages for name in package.__all__}


def python_interface():
    """Return the attributes of each public class, and the parameters of everything that can be called."""
    attributes, callables, abstract_methods = {}, {}, {}
    for name, public in public_names().items():
        if not inspect.isclass(public):
            callables[name] = parameters_of(public)
            continue
        attributes[name] = attributes_of(public)
        abstract_methods[name] = sorted(getattr(public, "__abstractmethods__", ()))
        is_protocol = getattr(public, "_is_protocol", False)
        has_public_constructor = "__init__" in vars(public) and not is_protocol and name != "CheckResult"
        if dataclasses.is_dataclass(public) or has_public_constructor:
            callables[name] = parameters_of(public)
        for attribute in attributes[name]:
            method = getattr(public, attribute, None)
            if inspect.isfunction(method) or inspect.ismethod(method):
                callables[f"{name}.{attribute}"] = parameters_of(method)
    return {"attributes": attributes, "callables": callables, "abstract_methods": abstract_methods}


def printed_by(*words):
    """Return what a command prints."""
    with contextlib.redirect_stdout(io.StringIO()) as printed, contextlib.suppress(SystemExit):
        cli.main(words)
    return printed.getvalue()


def options_of(command):
    """Return the flags that a command's help lists. Each option's entry starts two spaces in."""
    entries = re.findall(r"^  (-\S.*?)(?:  |$)", printed_by(command, "--help"), re.MULTILINE)
    return sorted({flag for entry in entries for flag in re.findall(r"(?:^|, )(--?[\w-]+)", entry)})


def command_interface():
    return {
        "options": {command: options_of(command) for command in cli.COMMANDS},
        "exit_statuses": {status.name: status.value for status in cli.Exit},
    }


def built_in_ids():
    """Return the ids of the cases that are written in this repository, in one flow."""
    listing = printed_by("list", "ops", "models", "--flow", "qnn")
    return sorted(word for word in listing.split() if word.startswith("test_"))


if __name__ == "__main__":
    from suite import flows

    described = {**python_interface(), **command_interface(), "flows": flows.names(), "ids": built_in_ids()}
    print(json.dumps(described, indent=1))
