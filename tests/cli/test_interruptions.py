"""Whole runs that are interrupted or killed."""

import json
import os
import random
import signal
import time
import uuid

import psutil
import pytest

from suite.records.runs import load_run
from tests.conftest import ROOT

RUN = [ROOT / "tests/fixtures/quick.py", "--flow", "ort_cpu", "--out", "run"]


def wait_until(condition):
    deadline = time.monotonic() + 300
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.02)


class Scene:
    """Marks a run's processes through their environment, and gives them a temporary folder of their own."""

    def __init__(self, folder):
        self.folder = folder
        self.marker = folder / "hanging"
        (folder / "tmp").mkdir()
        self.env = {"SCENE": uuid.uuid4().hex, "TMPDIR": str(folder / "tmp")}

    def processes(self):
        return [
            process
            for process in psutil.process_iter(["environ"])
            if (process.info["environ"] or {}).get("SCENE") == self.env["SCENE"]
        ]

    def lines(self):
        file = self.folder / "run/results.jsonl"
        return file.read_bytes().count(b"\n") if file.exists() else 0

    def hanging_child(self):
        wait_until(lambda: self.marker.exists() and self.marker.read_text())
        return psutil.Process(int(self.marker.read_text()))

    def assert_each_id_once(self):
        run = load_run(self.folder / "run")
        assert sorted(result.id for result in run.results) == sorted(run.manifest.ids)
        assert [result.status for result in run.results] == ["pass"] * 24


@pytest.fixture
def scene(tmp_path):
    scene = Scene(tmp_path)
    yield scene
    for process in scene.processes():
        process.kill()


def test_ctrl_c_keeps_results_and_leaves_nothing_behind(lowercheck, scene):
    env = scene.env | {"HANG_AND_TOUCH": str(scene.marker)}
    process = lowercheck.start(*RUN, "-n2", env=env, start_new_session=True)
    scene.hanging_child()
    wait_until(lambda: scene.lines() >= 2)
    os.killpg(process.pid, signal.SIGINT)
    out, err = process.communicate()
    assert process.returncode == 130 and "--resume" in out and "Traceback" not in out + err
    assert len(load_run(scene.folder / "run").results) >= 2
    assert (scene.folder / "run/index.html").exists()
    wait_until(lambda: not scene.processes())
    assert not list((scene.folder / "tmp").iterdir())


@pytest.mark.full
def test_a_killed_worker_is_replaced_and_its_pair_is_not_blamed(lowercheck, scene):
    process = lowercheck.start(*RUN, "-n2", env=scene.env | {"HANG_AND_TOUCH": str(scene.marker)})
    child = scene.hanging_child()
    child.parent().parent().kill()
    out, err = process.communicate()
    assert process.returncode == 0, out + err
    scene.assert_each_id_once()
    wait_until(lambda: not scene.processes())
    assert not list((scene.folder / "tmp").iterdir())


@pytest.mark.full
def test_a_run_killed_three_times_and_resumed_has_each_id_once(lowercheck, scene):
    chance = random.Random(0)
    results = scene.folder / "run/results.jsonl"
    for jobs, tear in (("-n2", 1), ("-n1", 40), ("-n1", 0)):
        goal = scene.lines() + chance.randint(2, 4)
        process = lowercheck.start(*RUN, jobs, "--resume", env=scene.env)
        wait_until(lambda goal=goal: scene.lines() >= goal)
        time.sleep(chance.random() * 0.2)
        process.kill()
        process.communicate()
        wait_until(lambda: not scene.processes())
        os.truncate(results, results.stat().st_size - tear)
    kept = results.read_bytes()

    assert lowercheck(*RUN, "-n1", "--resume", env=scene.env).returncode == 0
    scene.assert_each_id_once()
    assert results.read_bytes().startswith(kept)
    assert not list((scene.folder / "tmp").iterdir())

    refused = lowercheck(*RUN, "--resume", "--seed", "1")
    assert refused.returncode == 2 and "seed was 0, and is 1" in refused.stderr
    manifest = json.loads((scene.folder / "run/run.json").read_text())
    manifest["environment"]["qairt"] = "2.49.40"
    (scene.folder / "run/run.json").write_text(json.dumps(manifest))
    refused = lowercheck(*RUN, "--resume")
    assert refused.returncode == 2 and "qairt was 2.49.40" in refused.stderr
    scene.assert_each_id_once()


@pytest.mark.full
def test_a_full_disk_stops_the_run_and_what_was_written_stays_readable(lowercheck, scene):
    (scene.folder / "run/logs").mkdir(parents=True)
    (scene.folder / "run/logs/test_quick_n2_ort_cpu_float32.log").symlink_to("/dev/full")
    done = lowercheck(*RUN, "-n1", env=scene.env)
    assert done.returncode == 3 and "No space left on device" in done.stderr and "--resume" in done.stderr
    assert len(load_run(scene.folder / "run").results) == 2
