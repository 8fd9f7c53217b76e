"""A run is shared between commands only while nothing that decided it has changed."""

import os
from contextlib import closing
from dataclasses import replace

import numpy as np
import pytest

from suite.core.errors import OutOfTime
from suite.pair.execute import Record
from suite.probes.budget import CommandBudget, DefaultBudget
from suite.probes.prober import Prober
from suite.probes.shared_runs import SharedRuns
from suite.probes.target import Target
from suite.records.result import Status
from suite.records.runs import Settings
from suite.sources import CaseRef
from suite.toolchain import stamp

# None of these edits is in a file that Python opens, and the first two leave the float outputs as they were.
CASE = """
import time, torch
from pathlib import Path
from suite import case

class Net(torch.nn.Module):
    def __init__(self, unused_row, has_relu):
        super().__init__()
        rows = torch.tensor([[1.0, 2.0], [3.0, 4.0], [unused_row, 0]])
        self.table = torch.nn.Embedding.from_pretrained(rows)
        self.has_relu = bool(has_relu)

    def forward(self, x):
        return self.table(x).relu() if self.has_relu else self.table(x)

@case
def net():
    unused_row, has_relu, token = torch.from_file(str(Path(__file__).with_name("knobs.bin")), size=3).tolist()
    return Net(unused_row, has_relu), (torch.tensor([0, int(token)]),)

@case
def slow():
    time.sleep(600)
"""


@pytest.fixture(scope="module")
def prober(tmp_path_factory):
    folder = tmp_path_factory.mktemp("sharing")
    lines = []
    shared = SharedRuns("explain", folder / "runs")
    # A checkout may be edited while its tests run, and nothing would be shared then.
    fixed_stamp = replace(shared.stamp("ort_cpu"), changed_at=0.0)
    shared.stamp = lambda flow: fixed_stamp
    budget = CommandBudget(say=lines.append)
    with closing(Prober(["ort_cpu"], [], folder, {}, budget=budget, shared=shared)) as made:
        made.lines, made.shared = lines, shared
        yield made


def target_in(folder, knobs=(0, 0, 1), name="net", **settings):
    np.array(knobs, np.float32).tofile(folder / "knobs.bin")
    (file := folder / "net.py").write_text(CASE)
    return Target(CaseRef(name=name, target=str(file), location=str(file)), "ort_cpu", Settings(**settings))


def test_a_run_is_reused_only_for_the_same_model_samples_settings_and_code(prober, tmp_path, monkeypatch):
    def is_found(*knobs, or_unbarred=False, **settings):
        target = prober.whole_pairs.identified(target_in(tmp_path, *knobs, **settings))
        return prober.whole_pairs.earlier_run(target, or_unbarred=or_unbarred) is not None

    _, run = prober.first_run(target_in(tmp_path))
    (moved := tmp_path / "moved").mkdir()
    _, again = prober.first_run(target_in(moved, timeout=900.0))
    assert again.result.to_json() == replace(run.result, target=str(moved / "net.py")).to_json()
    assert prober.lines[-1].startswith("Reusing the run of test_net_ort_cpu_float32 that `explain` made at")

    assert not any(is_found(knobs) for knobs in [(9, 0, 1), (0, 1, 1), (0, 0, 0)])
    assert not is_found(seed=1) and not is_found(require={"cosine": 0.5})
    assert is_found(require={"cosine": 0.5}, or_unbarred=True)
    monkeypatch.setattr(prober.shared, "stamp", lambda flow: stamp.CodeStamp("other code", 0.0))
    assert not is_found()


def test_a_run_is_not_reused_past_a_limit_or_after_a_later_run_hung(prober, tmp_path):
    target, run = prober.first_run(target_in(tmp_path, seed=5))

    def is_found(**limits):
        limited = replace(target, settings=replace(target.settings, **limits))
        return prober.whole_pairs.earlier_run(limited) is not None

    assert is_found() and not is_found(timeout=run.result.seconds / 2) and not is_found(memory_limit=1)
    hung = Record(replace(run.result, status=Status.TIMEOUT), b"", identity=target.identity)
    prober.shared.add(target.request(), hung)
    assert not is_found()


def test_an_edit_of_a_file_that_a_flow_option_names_makes_another_pair(prober, tmp_path):
    affinity = tmp_path / "affinity.json"
    target = target_in(tmp_path, flow_options={"op_affinity": str(affinity)})
    fingerprints = []
    for backend in ("CPU", "CPU", "HTP"):
        affinity.write_text(f'{{"op_type": {{"Gather": "{backend}"}}}}')
        fingerprints.append(prober.whole_pairs.identified(target).fingerprint)
    assert fingerprints[0] == fingerprints[1] != fingerprints[2]


def test_the_stamp_follows_an_edit_in_our_code_or_a_source_checkout_and_the_environment(
    tmp_path, monkeypatch
):
    own, checkout, linked = (tmp_path / name for name in ("suite", "framework", "backends"))
    for folder in (own, checkout, linked):
        folder.mkdir()
        (folder / "module.py").write_text("a = 1")
    (checkout / "backends").symlink_to(linked)
    (linked / "loop").symlink_to(checkout)
    monkeypatch.setattr(stamp, "_OWN_CODE", own)
    monkeypatch.setattr(stamp, "_toolchain_folders", lambda flow: [checkout])
    digests = [stamp.code_stamp("qnn").digest]
    assert stamp.code_stamp("qnn").digest == digests[0]
    for number, folder in enumerate((own, checkout, linked)):
        (folder / "module.py").write_text("a = 2")
        os.utime(folder / "module.py", (number, number))
        digests.append(stamp.code_stamp("qnn").digest)
    monkeypatch.setenv("QNN_SOME_SWITCH", "1")
    assert len({*digests, stamp.code_stamp("qnn").digest}) == 5


class FakeClock:
    now = 0.0

    def __call__(self):
        return self.now


def test_a_budget_keeps_time_back_and_reports_on_a_quiet_step():
    clock, lines = FakeClock(), []
    budget = CommandBudget(100.0, lines.append, clock)
    with budget.keeping_back(lambda: 30.0):
        clock.now = 20.0
        assert budget.allows({"stage": "run", "progress": "running sample 2 of 8"})
        clock.now = 71.0
        assert not budget.allows({"stage": "lower"})
    assert lines == ["... running sample 2 of 8 (80 s left)", "... at the stage lower (29 s left)"]
    with budget.keeping_back(lambda: 1000.0):
        assert budget.left == pytest.approx(29 / 2)
    clock.now = 101.0
    with budget.overdrawn():
        budget.check()
    with pytest.raises(OutOfTime):
        budget.check()


def test_the_default_budget_never_cuts_the_first_run_short():
    clock = FakeClock()
    budget = CommandBudget(DefaultBudget(runs=5, least_seconds=10.0), clock=clock)
    budget.check()
    clock.now = 1000.0
    assert budget.allows({}) and budget.left == 4000.0


def test_a_child_that_the_budget_stops_leaves_no_result_and_no_cached_run(prober, tmp_path):
    slow, cached_before = target_in(tmp_path, name="slow"), set(prober.cache.folder.rglob("*.json"))
    launcher = prober.executor.warm()
    launcher.overseer = CommandBudget(0.5)
    try:
        with pytest.raises(OutOfTime):
            prober.probe(slow, None)
    finally:
        launcher.overseer = prober.budget
    assert set(prober.cache.folder.rglob("*.json")) == cached_before
