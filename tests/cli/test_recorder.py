"""A run's folder survives a kill and a full disk. test_interruptions.py shows the same with whole runs."""

import os
from contextlib import closing

import pytest

from suite.core.errors import Exit, Stop, UsageError
from suite.pair.execute import Record
from suite.plugin.recorder import Recorder
from suite.records.runs import Manifest, Settings, load_run
from tests.report import builders

FIRST, SECOND = builders.result("first"), builders.result("second")


def record(folder, results, manifest=None):
    """Start or resume a run, and add each of the results that it lacks."""
    with closing(Recorder(folder, manifest or Manifest(), [], resume=True)) as recorder:
        recorder.begin([result.id for result in results], narrowed=False)
        for result in results:
            if result.id not in recorder.done:
                recorder.add([Record(result, b"a log")])


def recorded_ids(folder):
    return [result.id for result in load_run(folder).results]


@pytest.mark.parametrize("lost_bytes", [0, 1, 40])
def test_a_resume_mends_a_last_line_that_was_cut_short(tmp_path, lost_bytes):
    record(tmp_path, [FIRST, SECOND])
    file = tmp_path / "results.jsonl"
    whole = file.read_bytes()
    os.truncate(file, len(whole) - lost_bytes)
    record(tmp_path, [FIRST, SECOND])
    assert file.read_bytes() == whole


def test_a_resume_may_change_a_limit_but_not_the_seed_or_the_toolchain(tmp_path):
    record(tmp_path, [FIRST])
    with pytest.raises(UsageError, match="seed was 0, and is 1"):
        record(tmp_path, [SECOND], Manifest(settings=Settings(seed=1)))
    with pytest.raises(UsageError, match="qairt was None, and is 2"):
        record(tmp_path, [SECOND], Manifest(environment={"qairt": "2"}))
    record(tmp_path, [SECOND], Manifest(settings=Settings(timeout=5)))
    assert recorded_ids(tmp_path) == [FIRST.id, SECOND.id]


def test_a_full_disk_stops_the_recording_and_keeps_the_earlier_results(tmp_path):
    (tmp_path / "logs").mkdir()
    (tmp_path / f"logs/{SECOND.id}.log").symlink_to("/dev/full")
    with pytest.raises(Stop, match=r"No space left on device.*--resume") as stopped:
        record(tmp_path, [FIRST, SECOND])
    assert stopped.value.exit is Exit.INCOMPLETE
    assert recorded_ids(tmp_path) == [FIRST.id]
