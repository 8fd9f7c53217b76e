"""A runner needs only the lowered file's record, and says where the outputs were computed."""

from pathlib import Path
from types import SimpleNamespace

import pytest
import torch

from suite.flows import flow_named
from suite.flows.base import Lowered
from suite.flows.runner import load_runner, simulator_or_cpu
from suite.records.ran_on import RanOn

# A case that prints where the runner of its pair ran.
TELLS_WHERE = """
import torch

from suite import case
from suite.flows.runner import LocalRunner


@case
def net():
    run = LocalRunner.run
    LocalRunner.run = lambda runner, calls: print("ran on", runner.ran_on) or run(runner, calls)
    return torch.nn.Linear(8, 4), (torch.randn(2, 8),)
"""


def runner_of_plug_in(function, *, control=False):
    flow = SimpleNamespace(control=control, load=lambda job, lowered: function)
    return load_runner(flow, None, None)


def test_outputs_outlive_a_backend_that_writes_each_call_to_the_same_place():
    memory = torch.zeros(2)
    runner = runner_of_plug_in(lambda inputs: [memory.copy_(inputs[0]), None])
    first, second = runner.run([[torch.ones(2)], [-torch.ones(2)]])
    assert (first[0].tolist(), second[0].tolist(), first[1]) == ([1, 1], [-1, -1], None)


@pytest.mark.parametrize(("control", "ran_on"), [(True, RanOn.CPU), (False, None)])
def test_a_plug_ins_function_is_known_to_run_on_the_cpu_only_in_a_control(control, ran_on):
    assert runner_of_plug_in(list, control=control).ran_on is ran_on


@pytest.mark.parametrize(
    ("flow", "partitions", "ran_on"),
    [("qnn", 2, RanOn.SIMULATOR), ("qnn", 0, RanOn.CPU), ("xnnpack", 1, RanOn.CPU)],
)
def test_only_a_qnn_partition_runs_on_the_simulator(flow, partitions, ran_on):
    lowered = Lowered(artifact=Path("model.pte"), delegated_ops={}, partitions=partitions)
    assert simulator_or_cpu(flow_named(flow), lowered) is ran_on


@pytest.mark.parametrize(
    ("flow", "ran_on"), [("qnn", "simulator"), ("ort_qnn", "simulator"), ("ort_cpu", "cpu")]
)
def test_each_frameworks_runner_says_where_it_ran(attempt, tmp_path, flow, ran_on):
    (tmp_path / "tells_where.py").write_text(TELLS_WHERE)
    record = attempt(tmp_path / "tells_where.py", "net", flow)
    assert (record.result.status, record.result.on_device) == ("pass", False), record.result.message
    assert f"ran on {ran_on}\n" in record.log.decode()
