"""A user's script, with no `__main__` guard, checks its own classes on the real toolchain."""

import json
import signal
import time
from pathlib import Path

import psutil
import pytest

from tests.conftest import Command

BESIDE = """
import torch

BOUNDED = False

class Head(torch.nn.Module):
    def forward(self, x):
        return x.tanh() if BOUNDED else x.relu()
"""
SCRIPT = """
import ctypes, dataclasses, json, os, pathlib, random, signal, threading
import psutil, torch
from torch import nn
import beside, lowercheck

@dataclasses.dataclass
class Outputs:
    hidden: torch.Tensor
    head: torch.Tensor

torch.export.register_dataclass(Outputs)

class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.body = nn.Sequential(nn.Linear(8, 8), nn.Dropout(), nn.GELU())
        self.head = beside.Head()

    def forward(self, x, scale):
        hidden = self.body(x) * scale
        return Outputs(hidden, self.head(hidden))

class Segfault(nn.Module):
    def forward(self, x):
        ctypes.string_at(0)

def state():
    return {
        "model": (net.training, net.body[0].weight.tolist()),
        "handlers": [signal.getsignal(number) for number in (signal.SIGINT, signal.SIGTERM, signal.SIGIO)],
        "generators": (torch.get_rng_state().tolist(), random.getstate()),
        "folder": (os.getcwd(), sorted(os.listdir())),
        "threads": (threading.active_count(), torch.get_num_threads()),
        "environment": dict(os.environ),
    }

# None of these three changes is in what a new process would import.
beside.BOUNDED = True
pathlib.Path("beside.py").write_text("raise SystemExit")
nn.GELU.forward = lambda self, x: x.sigmoid()

torch.manual_seed(0)
net, x = Net(), torch.randn(4, 8)
options = {"flow": "ort_qnn", "estimate": False}
before = state()
passed = lowercheck.check(net, [{"x": x, "scale": 2}, {"scale": 2, "x": -x.numpy()}], **options)
parents = [process.pid for process in psutil.Process().children()]
crashed = lowercheck.check(Segfault(), x, **options)
print(json.dumps({
    "changed": [name for name, value in state().items() if value != before[name]],
    "parents": [parents, [process.pid for process in psutil.Process().children()]],
    "passed": [passed.ok, passed.status, passed.calls],
    "ops": list(passed.graph_ops),
    "outputs": sorted({row.name for row in passed.accuracy}),
    "shown": repr(passed),
    "crashed": [crashed.ok, crashed.status, crashed.signal],
    "log": (crashed.folder / crashed.log).read_text(),
    "folder": str(crashed.folder),
}))
"""
HANGS = """
import pathlib, time
import psutil, torch
import lowercheck

class Hang(torch.nn.Module):
    def forward(self, x):
        pathlib.Path("started").touch()
        time.sleep(600)

try:
    lowercheck.check(Hang(), torch.ones(2), flow="ort_cpu")
except KeyboardInterrupt:
    print("left:", psutil.Process().children(recursive=True))
"""


@pytest.fixture(scope="module")
def facts(tmp_path_factory):
    folder = tmp_path_factory.mktemp("script")
    (folder / "beside.py").write_text(BESIDE)
    (folder / "script.py").write_text(SCRIPT)
    done = Command(folder)(module="script")
    assert (done.returncode, done.stderr) == (0, "")
    return json.loads(done.stdout)


def test_a_class_of_the_script_passes(facts):
    assert facts["passed"] == [True, "pass", 2]
    assert facts["outputs"] == ["output.head", "output.hidden"]
    assert "checked in eval mode" in facts["shown"] and "1 partition" in facts["shown"]


def test_the_model_is_the_one_in_memory_and_not_the_one_on_disk(facts):
    assert {"aten.tanh.default", "aten.sigmoid.default"} <= set(facts["ops"])


def test_a_segfault_is_a_result_with_a_log(facts):
    assert facts["crashed"] == [False, "crash", "SIGSEGV"]
    assert "stage reference" in facts["log"]


def test_the_scripts_process_is_left_as_it_was(facts):
    assert facts["changed"] == []


def test_one_warm_parent_serves_both_checks_and_nothing_outlives_the_script(facts):
    after_first, after_second = facts["parents"]
    assert len(after_first) == 1 and after_first == after_second
    assert not psutil.pid_exists(after_first[0]) and not Path(facts["folder"]).exists()


@pytest.mark.full
def test_ctrl_c_leaves_no_process(lowercheck, tmp_path):
    (tmp_path / "hangs.py").write_text(HANGS)

    def default_interrupt():
        signal.signal(signal.SIGINT, signal.SIG_DFL)

    with lowercheck.start(module="hangs", preexec_fn=default_interrupt) as process:
        while not (tmp_path / "started").exists():
            assert process.poll() is None, process.communicate()
            time.sleep(0.1)
        descendants = psutil.Process(process.pid).children(recursive=True)
        process.send_signal(signal.SIGINT)
        assert process.communicate(timeout=60)[0] == "left: []\n"
    assert len(descendants) == 2 and psutil.wait_procs(descendants, timeout=10)[1] == []
