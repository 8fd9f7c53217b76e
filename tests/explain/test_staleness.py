"""Nothing that was cached or recorded for one model stands for another."""

import fcntl
from contextlib import closing
from dataclasses import replace

import numpy as np
import onnx
import pytest
import torch

from suite.cli import main
from suite.core.errors import UsageError
from suite.pair.execute import Record
from suite.pair.spec import Pair, PairRequest
from suite.planning.discovery import Discovery
from suite.plugin.recorder import Recorder
from suite.probes.prober import Prober
from suite.probes.target import Target
from suite.records.runs import Manifest, Settings, load_run
from suite.sources import CaseRef
from suite.sources.contents import contents_of
from suite.sources.torch_subject import TorchSubject
from suite.toolchain import HERE
from suite.triage.failures import failure_of, with_cases
from tests.report import builders

# torch.from_file opens its file from C++, as safetensors does from Rust.
CASE = """
import time, torch
from pathlib import Path
from suite import case

@case
def net():
    layer = torch.nn.Linear(4, 4, bias=False)
    layer.weight.data.copy_(torch.from_file(str(Path(__file__).with_name("w.bin")), size=16).view(4, 4))
    return layer, (torch.randn(2, 4),)

@case
def unseeded():
    return torch.nn.Tanh(), (torch.full((4,), time.time() % 1),)

@case
def demanding():
    held = torch.ones(2**26)
    time.sleep(0.5)
    return torch.nn.Tanh(), (held[:4].clone(),)
"""


@pytest.fixture(scope="module")
def prober(tmp_path_factory):
    with closing(
        Prober(["ort_cpu"], ["suite.sources.onnx_model"], tmp_path_factory.mktemp("c"), {})
    ) as shared:
        yield shared


def train(folder, value):
    np.full(16, value, np.float32).tofile(folder / "w.bin")


def target(file, name="net", **settings):
    return Target(CaseRef(name=name, target=str(file), location=str(file)), "ort_cpu", Settings(**settings))


@pytest.fixture
def case_file(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    train(tmp_path, 1)
    (file := tmp_path / "net.py").write_text(CASE)
    return file


def test_cached_runs_follow_weights_that_python_never_opens(prober, case_file):
    (first, run), (again, _) = (prober.first_run(target(case_file)) for _ in range(2))
    train(case_file.parent, 2)
    retrained, new_run = prober.first_run(target(case_file))
    assert first.fingerprint == again.fingerprint != retrained.fingerprint
    # Stored baselines hold this one, so it must stay what the releases made it.
    assert run.result.fingerprint == new_run.result.fingerprint


def test_cached_runs_follow_the_role_of_each_file(prober, tmp_path):
    text = '<ir_version: 9, opset_import: ["" : 18]> net (float[4] x) => (float[4] y) { y = Relu(x) }'
    onnx.save(onnx.parser.parse_model(text), tmp_path / "net.onnx")
    pair = target(tmp_path / "net.onnx", inputs=str(tmp_path / "a.npz"), calibration=str(tmp_path / "b.npz"))
    fingerprints = set()
    for names in (["a.npz", "b.npz"], ["b.npz", "a.npz"]):
        for value, name in enumerate(names, 1):
            np.savez(tmp_path / name, x=np.full(4, value))
        fingerprints.add(prober.first_run(pair)[0].fingerprint)
    assert len(fingerprints) == 2


@pytest.mark.parametrize(("limit", "status"), [({"timeout": 0.2}, "timeout"), ({"memory_limit": 100}, "oom")])
def test_a_run_that_hit_a_limit_runs_again_once_it_is_raised(prober, case_file, limit, status):
    limited = replace(target(case_file, "demanding", **limit), fingerprint=status)
    stopped = prober.probe(limited, None)
    assert stopped.result.status == status and prober.probe(limited, None) == stopped
    finished = prober.probe(replace(limited, settings=Settings()), None)
    assert finished.result.status == "pass" and prober.probe(limited, None) == finished


def test_a_resume_and_a_triage_see_new_weights(prober, case_file):
    launcher = prober.executor.warm()
    pairs = [Pair(target(case_file, name).case, "ort_cpu") for name in ("unseeded", "net")]

    def resumed():
        manifest, discovery = Manifest(environment=HERE.environment()), Discovery(launcher, Settings())
        return closing(Recorder(case_file.parent / "run", manifest, pairs, discovery, resume=True))

    with resumed() as recorder:
        recorder.begin([pair.item for pair in pairs], narrowed=False)
        for pair in pairs:
            recorder.add([prober.executor.attempt(PairRequest(pair, Settings()))])
    with resumed() as recorder:
        assert len(recorder.done) == 2
    train(case_file.parent, 2)
    with pytest.raises(UsageError, match=r"test_net_.* whose weights have changed"):
        resumed()

    run = load_run(case_file.parent / "run")
    failures = [failure_of(run, run.results[1]), failure_of(run, replace(run.results[1], contents={}))]
    recorded, released = with_cases(failures, run, launcher)
    train(case_file.parent, 1)
    restored, released_restored = with_cases(failures, run, launcher)
    assert "weights have changed" in recorded.problem and not (restored.problem or released.problem)
    assert released.fingerprint != released_restored.fingerprint


def test_a_resume_sees_another_file_behind_an_option(tmp_path):
    (recipe := tmp_path / "recipe.toml").write_text("")
    manifest = Manifest(settings=Settings(recipe=str(recipe)))
    with closing(Recorder(tmp_path, manifest, [])) as recorder:
        recorder.begin([], narrowed=False)
        recorder.add([Record(builders.result(), b"")])
    Recorder(tmp_path, manifest, [], resume=True).close()
    recipe.write_text("per_channel = true")
    with pytest.raises(UsageError, match="--recipe has changed"):
        Recorder(tmp_path, manifest, [], resume=True)


class Applies(torch.nn.Module):
    def __init__(self, value):
        super().__init__()
        self.value = value


def captures(value):
    return lambda x: x * value


@pytest.mark.parametrize(
    "holding",
    [
        lambda n: n / 2,
        lambda n: ["nearest", "linear"][n],
        lambda n: [torch.nn.ReLU, torch.nn.GELU][n](),
        lambda n: captures(torch.tensor(n)),
        lambda n: {"table": [np.full(3, n)]},
        lambda n: torch.full((3, 4), n, dtype=torch.bfloat16).T,
        lambda n: torch.tensor([n + 1j]).conj(),
        lambda n: torch.eye(3).mul(n + 1).to_sparse(),
        lambda n: torch.empty(n, 0),
    ],
)
def test_every_way_to_hold_a_value_counts_but_not_in_a_built_in_case(holding):
    own, built_in = (CaseRef(name="a", target="", location=place) for place in ("/a.py", "suite.ops.unary"))
    subjects = [TorchSubject(Applies(holding(n)), (torch.ones(2),)) for n in (0, 0, 1)]
    first, same, other = (contents_of(own, subject) for subject in subjects)
    assert first == same != other and contents_of(built_in, subjects[0]) == {}


@pytest.mark.parametrize("command", ["tune", "explain"])
def test_a_folder_takes_one_command_at_a_time(tmp_path, capsys, command):
    (tmp_path / ".cache").mkdir()
    with (tmp_path / ".cache/lowercheck.lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        words = ["ops", "--flow", "ort_qnn", "--filter", "kf_l2_norm_large_values", "--out", str(tmp_path)]
        assert main([command, *words]) == 2
    assert "another tune or explain is writing" in capsys.readouterr().err
