"""Gathers the source of some functions of one package, with all that they use. Imports no torch."""

import ast
import symtable
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from pathlib import Path

_ROOT = Path(__file__).parents[2]


@dataclass(frozen=True)
class PlainCode:
    """Definitions that need nothing of lowercheck, in an order in which they can run, and their imports."""

    code: str
    imports: Sequence[str]


def plain_code(functions: Iterable[str], package: str = "suite.rewrites") -> PlainCode:
    """Return the source of each "module:function", and of every function, class and constant that it uses."""
    gatherer = _SourceGatherer(package)
    for function in functions:
        module, _, name = function.partition(":")
        gatherer.add(f"{package}.{module}", name)
    return PlainCode("\n\n\n".join(gatherer.definitions), gatherer.imports())


class _SourceGatherer:
    """Follows names from one definition to the next, and keeps each definition after those that it uses."""

    def __init__(self, package: str) -> None:
        self._package = package
        self.definitions: list[str] = []
        self._module_of: dict[str, str] = {}
        self._imports: set[str] = set()
        self._imported_names: dict[str, set[str]] = {}

    def add(self, module: str, name: str) -> None:
        """Take what a global name of this module stands for. A builtin needs nothing."""
        match _statements_by_name(module).get(name):
            case None:
                pass
            case ast.ImportFrom(module=str(origin)) if origin.startswith(f"{self._package}."):
                self.add(origin, name)
            case ast.ImportFrom(module=str(origin), names=aliases):
                (alias,) = [alias for alias in aliases if _bound_by(alias) == name]
                self._imported_names.setdefault(origin, set()).add(ast.unparse(alias))
            case ast.Import() as statement:
                self._imports.add(ast.unparse(statement))
            case statement:
                self._add_definition(module, name, statement)

    def imports(self) -> list[str]:
        from_imports = [
            f"from {origin} import {', '.join(sorted(names))}"
            for origin, names in self._imported_names.items()
        ]
        return sorted([*self._imports, *from_imports])

    def _add_definition(self, module: str, name: str, statement: ast.stmt) -> None:
        if name in self._module_of:
            if self._module_of[name] != module:
                raise ValueError(f"{module} and {self._module_of[name]} both define {name}. Rename one.")
            return
        self._module_of[name] = module
        text = _text_of(module, statement)
        for used in _globals_in(symtable.symtable(text, module, "exec")):
            self.add(module, used)
        self.definitions.append(text)


@cache
def _module_lines(module: str) -> list[str]:
    return _ROOT.joinpath(*module.split(".")).with_suffix(".py").read_text(encoding="utf-8").splitlines()


@cache
def _statements_by_name(module: str) -> Mapping[str, ast.stmt]:
    """Return the top-level statement that binds each global name of a module."""
    statements: dict[str, ast.stmt] = {}
    for statement in ast.parse("\n".join(_module_lines(module))).body:
        match statement:
            case ast.Import(names=aliases) | ast.ImportFrom(names=aliases):
                statements |= {_bound_by(alias): statement for alias in aliases}
            case ast.FunctionDef(name=name) | ast.ClassDef(name=name):
                statements[name] = statement
            case ast.Assign(targets=[ast.Name(id=name)]) | ast.AnnAssign(target=ast.Name(id=name)):
                statements[name] = statement
    return statements


def _bound_by(alias: ast.alias) -> str:
    return alias.asname or alias.name.partition(".")[0]


def _text_of(module: str, statement: ast.stmt) -> str:
    """Return a statement's lines, with its decorators and the comment above it."""
    lines = _module_lines(module)
    start = min(node.lineno for node in (statement, *getattr(statement, "decorator_list", ()))) - 1
    while start and lines[start - 1].startswith("#"):
        start -= 1
    return "\n".join(lines[start : statement.end_lineno])


def _globals_in(scope: symtable.SymbolTable) -> Iterator[str]:
    """Yield each global name that a scope, or any scope inside it, reads."""
    for symbol in scope.get_symbols():
        if symbol.is_global() and symbol.is_referenced():
            yield symbol.get_name()
    for inner in scope.get_children():
        yield from _globals_in(inner)
