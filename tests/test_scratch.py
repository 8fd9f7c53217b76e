import tempfile

from suite.core.scratch import scratch_folder


def test_a_new_scratch_folder_removes_only_those_of_dead_processes(tmp_path, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    for name in ("lowercheck-dead", "lowercheck-checkout", "other"):
        (tmp_path / name).mkdir()
    for name in ("lowercheck-dead", "other"):
        (tmp_path / name / "lowercheck.lock").touch()
    (tmp_path / "lowercheck-link").symlink_to(tmp_path / "other")
    (tmp_path / "lowercheck-notes.txt").touch()
    kept = {"lowercheck-checkout", "lowercheck-link", "lowercheck-notes.txt", "other"}

    with scratch_folder() as running, scratch_folder() as new:
        assert {path.name for path in tmp_path.iterdir()} == kept | {running.name, new.name}
    assert {path.name for path in tmp_path.iterdir()} == kept
    assert (tmp_path / "other/lowercheck.lock").exists()
