"""Triage replaces and removes its own drafts, and never the user's files."""

import json

import pytest

from suite.core.errors import UsageError
from suite.triage.ledger import LEDGER_FILE, Ledger

FILES = {"crash-a.md": b"draft", "crash-a/repro.py": b"script", "crash-a/tensors.pt": b"values"}


def contents(folder):
    files = (file for file in folder.rglob("*") if file.is_file() and file.name != LEDGER_FILE)
    return {str(file.relative_to(folder)): file.read_bytes() for file in files}


@pytest.fixture
def folder(tmp_path):
    Ledger(tmp_path).write("crash-a", FILES, ["test_a"])
    return tmp_path


def test_a_stale_draft_goes_with_its_folder(folder):
    assert Ledger(folder).remove(["crash-a"]) == 1
    assert [file.name for file in folder.iterdir()] == [LEDGER_FILE]


def test_the_users_own_file_beside_it_stays(folder):
    (folder / "crash-a/notes.txt").write_bytes(b"mine")
    Ledger(folder).remove(["crash-a"])
    assert contents(folder) == {"crash-a/notes.txt": b"mine"}


def test_a_file_that_the_draft_no_longer_needs_goes(folder):
    Ledger(folder).write("crash-a", {"crash-a.md": b"newer"}, [])
    assert contents(folder) == {"crash-a.md": b"newer"}


@pytest.mark.parametrize("edited", FILES)
def test_an_edited_draft_is_neither_replaced_nor_removed(folder, edited):
    (folder / edited).write_bytes(b"mine")
    Ledger(folder).write("crash-a", dict.fromkeys(FILES, b"newer"), [])
    ledger = Ledger(folder)
    assert ledger.remove(["crash-a"]) == 0 and "crash-a" in ledger.warning
    assert contents(folder) == FILES | {edited: b"mine"}


def test_deleting_an_edited_draft_has_it_written_again(folder):
    (folder / "crash-a.md").write_bytes(b"mine")
    Ledger(folder).write("crash-a", FILES, [])
    (folder / "crash-a.md").unlink()
    Ledger(folder).write("crash-a", FILES, [])
    assert contents(folder) == FILES


def test_a_file_of_the_same_name_that_triage_never_wrote_stays(tmp_path):
    (tmp_path / "crash-a.md").write_bytes(b"mine")
    Ledger(tmp_path).write("crash-a", FILES, [])
    Ledger(tmp_path).remove(["crash-a"])
    assert contents(tmp_path) == {"crash-a.md": b"mine"}


@pytest.mark.parametrize(("in_the_run", "removed"), [(b"draft", 1), (b"another", 0)])
def test_an_older_releases_draft_goes_only_if_it_is_known_to_be_unedited(tmp_path, in_the_run, removed):
    (tmp_path / "crash-a.md").write_bytes(b"draft")
    (tmp_path / "findings.json").write_text(json.dumps([{"signature": "", "title": "", "dir": "crash-a"}]))
    ledger = Ledger(tmp_path)
    ledger.recognise("crash-a", {"crash-a.md": in_the_run})
    assert ledger.remove(["crash-a"]) == removed
    assert (tmp_path / "crash-a.md").exists() == (not removed)


def test_a_damaged_ledger_is_named(folder):
    (folder / LEDGER_FILE).write_text("<<<<<<< HEAD")
    with pytest.raises(UsageError, match=r"written\.json.*Delete it"):
        Ledger(folder)
