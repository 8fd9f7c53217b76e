"""A program that was written against a release still works. `interfaces` holds what each release offered."""

import json
from pathlib import Path

import pytest

from suite import flows
from tests.formats import interface

POSITIONAL_KINDS = ("POSITIONAL_ONLY", "POSITIONAL_OR_KEYWORD")
KEYWORD_KINDS = ("POSITIONAL_OR_KEYWORD", "KEYWORD_ONLY")
DESCRIPTIONS = sorted(Path(__file__).with_name("interfaces").glob("*.json"))

# A flow as the first release's manual described one. Its backend is wrong wherever the model takes a sine.
FIRST_RELEASE_FLOW = """
from suite import Flow, Lowered, Skip

class Early(Flow):
    backend = "early"
    framework = "pytorch"
    precision = "fp32"

    def lower(self, job):
        job.stage("lower")
        module = job.program().module()
        if "tanh" in module.code:
            raise Skip("this backend has no tanh")
        job.rung("unlifted graph", job.run_module(module, job.calls))
        job.warn("an early warning")
        (job.folder / "model.txt").write_text(module.code)
        return Lowered(artifact=job.folder / "model.txt", delegated_ops={"all": 1}, state=module)

    def load(self, job, lowered):
        offset = 1 if "sin" in lowered.state.code else 0
        return lambda inputs: [output + offset for output in lowered.state(*inputs)]
"""
FIRST_RELEASE_CASES = """
import torch
from suite import case

class Apply(torch.nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, x):
        return self.function(x)

@case(grid={"function": {"cos": torch.cos, "sin": torch.sin, "tanh": torch.tanh}})
def apply(function):
    return Apply(function), (torch.randn(4, 8),)
"""


@pytest.fixture(params=DESCRIPTIONS, ids=lambda path: path.stem)
def release(request):
    return json.loads(request.param.read_text())


@pytest.fixture(scope="module")
def todays_ids():
    return set(interface.built_in_ids())


def names_of(parameters, kinds):
    return [parameter["name"] for parameter in parameters if parameter["kind"] in kinds]


def required_names(parameters):
    return {parameter["name"] for parameter in parameters if parameter["required"]}


def test_both_releases_are_described():
    assert {"6c3fe9e", "917b1d0"} <= {path.stem for path in DESCRIPTIONS}


def test_every_public_attribute_is_still_there(release):
    today = interface.python_interface()["attributes"]
    for public_class, attributes in release["attributes"].items():
        assert set(attributes) - set(today[public_class]) == set(), public_class


def test_a_subclass_has_no_new_method_to_write(release):
    today = interface.python_interface()["abstract_methods"]
    for public_class, methods in release["abstract_methods"].items():
        assert set(today[public_class]) <= set(methods), public_class


def test_every_call_that_worked_still_binds_its_arguments_alike(release):
    today = interface.python_interface()["callables"]
    for name, parameters in release["callables"].items():
        positional = names_of(parameters, POSITIONAL_KINDS)
        assert names_of(today[name], POSITIONAL_KINDS)[: len(positional)] == positional, name
        assert set(names_of(parameters, KEYWORD_KINDS)) <= set(names_of(today[name], KEYWORD_KINDS)), name
        assert required_names(today[name]) <= required_names(parameters), name


def test_every_command_option_flow_and_exit_status_is_still_there(release):
    today = interface.command_interface()
    for command, options in release["options"].items():
        assert set(options) - set(today["options"][command]) == set(), command
    assert release["exit_statuses"].items() <= today["exit_statuses"].items()
    assert set(release["flows"]) <= set(flows.names())


def test_every_built_in_case_keeps_its_id(release, todays_ids):
    assert release["ids"] and set(release["ids"]) - todays_ids == set()


def test_a_flow_and_cases_written_for_the_first_release_run(lowercheck, tmp_path):
    (tmp_path / "early.py").write_text(FIRST_RELEASE_FLOW)
    (tmp_path / "cases.py").write_text(FIRST_RELEASE_CASES)
    metadata = tmp_path / "early-1.dist-info"
    metadata.mkdir()
    (metadata / "METADATA").write_text("Name: early\nVersion: 1\n")
    (metadata / "entry_points.txt").write_text("[lowercheck.flows]\nearly = early:Early\n")

    done = lowercheck("cases.py", "--flow", "early", "-n1", "--out", "run", env={"PYTHONPATH": str(tmp_path)})

    assert done.returncode == 1, done.stderr
    results = map(json.loads, (tmp_path / "run/results.jsonl").read_text().splitlines())
    assert {result["id"]: (result["status"], result["warnings"]) for result in results} == {
        "test_apply_cos_early_float32": ("pass", ["an early warning"]),
        "test_apply_sin_early_float32": ("mismatch", ["an early warning"]),
        "test_apply_tanh_early_float32": ("skip", []),
    }
