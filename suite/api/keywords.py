"""Turns keywords into the words of a command line, so that the command's own parser checks their values."""

import argparse
import numbers
import os
import re
from collections.abc import Mapping, Sequence
from importlib import import_module
from pathlib import Path
from typing import Any, NoReturn

from suite.core.errors import UsageError, nearest
from suite.planning.flags import GROUPS

_DECLARED = {names[-1]: declaration for table in GROUPS.values() for names, declaration in table.items()}
# Each function's command, which is also the name of that command's module.
_COMMANDS = {"check": "run", "explain": "explain", "tune": "tune"}
# What a command's parser holds that is no option of one pair.
_NOT_KEYWORDS = ("targets", "jobs", "tx", "git_bisect")
_FLAG = re.compile(r"(?:argument (?:-\w/)?)?(?<![\w/-])(--[a-z][a-z0-9-]*)")


class _KeywordParser(argparse.ArgumentParser):
    """Raises UsageError for a bad value, where argparse would end the interpreter."""

    def error(self, message: str) -> NoReturn:
        raise UsageError(f"{message}.")


class Keywords:
    """The keywords of `check`, `explain` or `tune`, which are the options of that function's command."""

    def __init__(self, function: str) -> None:
        self._function = function
        self._command = _COMMANDS[function]
        self._parser = _KeywordParser(allow_abbrev=False)
        import_module(f"suite.cli.{self._command}").add_arguments(self._parser)
        self._names = [name for name in vars(self._parser.parse_args([])) if name not in _NOT_KEYWORDS]

    def parse(self, target: str, options: Mapping[str, Any]) -> argparse.Namespace:
        """Return the arguments that the command would have for this target and these options."""
        words = [word for name, value in options.items() for word in self._words_for(name, value)]
        args = self._parser.parse_args([*words, "--", target])
        args.command = ["lowercheck", self._command, target, *words]
        return args

    def _words_for(self, name: str, value: Any) -> list[str]:
        if name not in self._names:
            advice = nearest(name, self._names) or f" It takes: {', '.join(self._names)}."
            raise TypeError(f"{self._function}() has no keyword {name!r}.{advice}")
        if value is None:
            return []
        flag = f"--{name.replace('_', '-')}"
        declaration = _DECLARED.get(flag, {})
        if declaration.get("action") == "store_true":
            return _switch_words(name, flag, value)
        if declaration.get("nargs") == "+":
            return [f"{flag}={text}" for text in _texts_of_many(name, value)]
        # With the =, a value that starts with a dash is not taken for an option.
        return [f"{flag}={_text_of(name, value)}"]


def in_pythons_words(message: str) -> str:
    """Write each option in one of the command's messages as its keyword, such as `compile_only`."""

    def keyword(match: re.Match[str]) -> str:
        flag = match[1]
        if flag not in _DECLARED and flag != "--budget":
            return match[0]
        name = flag.removeprefix("--").replace("-", "_")
        return f"`{name.removeprefix('no_')}=False`" if name.startswith("no_") else f"`{name}`"

    return _FLAG.sub(keyword, message)


def path_text(path: str | os.PathLike[str]) -> str:
    """Return a path as a shell would have passed it, with the home folder in place of a leading ~."""
    text = os.fspath(path)
    return str(Path(text).expanduser()) if text.startswith("~/") else text


def _switch_words(name: str, flag: str, value: Any) -> list[str]:
    if not isinstance(value, bool):
        raise TypeError(f"{name} is True or False, and not {value!r}.")
    if value:
        return [flag]
    opposite = f"--no-{flag.removeprefix('--')}"
    return [opposite] if opposite in _DECLARED else []


def _texts_of_many(name: str, values: Any) -> list[str]:
    """Spell the values of an option that takes several. A mapping gives one NAME=VALUE for each item."""
    if isinstance(values, Mapping):
        # A backend's settings are switched on and off with 1 and 0.
        items = {key: int(value) if isinstance(value, bool) else value for key, value in values.items()}
        return [f"{key}={_text_of(f'{name}[{key!r}]', value)}" for key, value in items.items()]
    if isinstance(values, Sequence | set | frozenset) and not isinstance(values, str | bytes):
        return [_text_of(name, value) for value in values]
    return [_text_of(name, values)]


def _text_of(name: str, value: Any) -> str:
    if isinstance(value, str | os.PathLike):
        return path_text(value)
    if isinstance(value, numbers.Real) and not isinstance(value, bool):
        return str(value)
    raise TypeError(f"{name} takes one string, path or number, and was given a {type(value).__name__}.")
