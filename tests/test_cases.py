"""How `@case` names its cases, and which mistakes it refuses."""

import types

import pytest

import suite
from suite.core.cases import cases_in


def declared(source):
    module = types.ModuleType("cases")
    exec("from suite import case\n" + source, vars(module))
    return cases_in(module)


def test_the_public_names():
    assert set(suite.__all__) >= {"Flow", "Job", "Lowered", "Skip", "case"}


def test_parameters_are_part_of_the_name():
    grid = (
        '{"dim": [-1], "mode": ["nearest-exact"], "keep": [True, False], "k": [(2, 3)], "p": {"half": 0.5}}'
    )
    assert [case.name for case in declared(f"@case(grid={grid})\ndef op(): ...")] == [
        "op_dimm1_nearest_exact_keep_k2x3_half",
        "op_dimm1_nearest_exact_no_keep_k2x3_half",
    ]


def declare_for_another_file(name):
    def built(): ...

    built.__name__ = name
    suite.case(built)


def test_a_helper_of_another_file_may_declare_cases():
    source = "from tests.test_cases import declare_for_another_file\ndeclare_for_another_file('made')"
    assert [case.name for case in declared(source)] == ["made"]


def test_a_function_gets_the_parameters_it_names():
    (case,) = declared('@case(grid={"a": [1], "b": [2]}, dtypes="int32")\ndef op(b, dtype): return b, dtype')
    assert case.call(case.function, "the dtype") == (2, "the dtype")


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ("@case\ndef op(): ...\n@case\ndef op(): ...", "two cases are named 'op'"),
        ('@case(grid={"a": []})\ndef op(): ...', "would never run"),
        ('@case(grid={"a": [object()]})\ndef op(): ...', "no stable name"),
        ('@case(dtypes=["float"])\ndef op(): ...', "unknown dtype"),
        ("@case(dynamic_shapes=({},))\ndef op(): ...", "second size"),
    ],
)
def test_a_mistake_fails_at_import(source, message):
    with pytest.raises(ValueError, match=message):
        declared(source)
