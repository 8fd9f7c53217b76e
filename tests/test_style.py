"""Rules of this project's style that ruff has no check for."""

import ast
from collections import defaultdict
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parent.parent
SOURCE_FOLDERS = ("lowercheck", "suite", "benchmarks", ".ci")
NAMES_THAT_SAY_NOTHING = {"each", "seen", "said", "what", "found"}
BOOLEAN_FUNCTIONS = {"bool", "any", "all", "isinstance"}


@pytest.fixture(scope="module")
def source_nodes():
    """Every node of every source file's syntax tree, with its place."""
    return [
        (f"{path.relative_to(ROOT)}:{node.lineno}", node)
        for folder in SOURCE_FOLDERS
        for path in sorted((ROOT / folder).rglob("*.py"))
        for node in ast.walk(ast.parse(path.read_bytes()))
        if hasattr(node, "lineno")
    ]


def bound_name(node):
    """Return the name of the variable or parameter that a node makes, if it makes one."""
    if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store):
        return node.id
    return node.arg if isinstance(node, ast.arg) else None


def is_boolean(node):
    """Tell whether an expression is a boolean by its form alone."""
    if isinstance(node, ast.UnaryOp):
        return isinstance(node.op, ast.Not)
    if isinstance(node, ast.Call):
        return isinstance(node.func, ast.Name) and node.func.id in BOOLEAN_FUNCTIONS
    return isinstance(node, ast.Compare | ast.BoolOp)


def multiplies_by_a_boolean(node):
    """Tell whether a node multiplies by a boolean. A tensor times a comparison is a mask, and is allowed."""
    if isinstance(node, ast.AugAssign) and isinstance(node.op, ast.Mult):
        factors = [node.target, node.value]
    elif isinstance(node, ast.BinOp) and isinstance(node.op, ast.Mult):
        factors = [node.left, node.right]
    else:
        return False
    literals = ast.JoinedStr | ast.List | ast.Tuple
    has_text_or_list = any(
        isinstance(factor, literals) or isinstance(getattr(factor, "value", None), str) for factor in factors
    )
    booleans = [factor for factor in factors if is_boolean(factor)]
    could_be_a_mask = all(isinstance(boolean, ast.Compare | ast.BoolOp) for boolean in booleans)
    return bool(booleans) and (has_text_or_list or not could_be_a_mask)


def test_a_variable_is_named_for_what_it_holds(source_nodes):
    assert [place for place, node in source_nodes if bound_name(node) in NAMES_THAT_SAY_NOTHING] == []


def test_no_two_classes_share_a_name(source_nodes):
    places = defaultdict(list)
    for place, node in source_nodes:
        if isinstance(node, ast.ClassDef):
            places[node.name.lstrip("_")].append(place)
    assert {name: shared for name, shared in places.items() if len(shared) > 1} == {}


def test_nothing_is_multiplied_by_a_boolean(source_nodes):
    assert [place for place, node in source_nodes if multiplies_by_a_boolean(node)] == []


@pytest.mark.parametrize(
    ("code", "is_refused"),
    [
        ("'s' * (count != 1)", True),
        ("[flag] * (not quiet)", True),
        ("lines *= bool(nodes)", True),
        ("count * any(slow)", True),
        ("x * (x > 0)", False),
        ("'-' * width", False),
    ],
)
def test_the_check_of_products_tells_a_condition_from_a_mask(code, is_refused):
    assert any(map(multiplies_by_a_boolean, ast.walk(ast.parse(code)))) == is_refused
