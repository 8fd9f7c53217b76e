"""`tune` replaces only what it wrote itself, and never a verified model by a failed attempt."""

from pathlib import Path

import pytest

from suite.core.errors import UsageError
from suite.tune.folder import TuneFolder

FIRST = {"recipe.toml": "recipe 1", "build.py": "script 1", "model.pte": "model 1", "calibration.pt": "1"}
SECOND = {"recipe.toml": "recipe 2", "build.py": "script 2", "model_ctx.onnx": "model 2"}


def write(folder, files):
    for name, text in files.items():
        (folder / name).parent.mkdir(exist_ok=True)
        (folder / name).write_text(text)


def contents(folder):
    return {file.name: file.read_text() for file in folder.iterdir() if file.is_file()}


def tune(folder, files, *, verified=True, meanwhile=None, in_use=()):
    output = TuneFolder(folder)
    output.claim()
    write(output.empty_staging(), files)
    write(folder, meanwhile or {})
    return output.place(verified=verified, in_use=in_use)


@pytest.fixture
def released(tmp_path):
    """A folder as the releases left it that kept no record of their files."""
    (tmp_path / ".cache/lowercheck-tune").mkdir(parents=True)
    write(tmp_path, FIRST)
    return tmp_path


@pytest.mark.parametrize(("before", "after"), [(True, True), (False, True), (False, False)])
def test_a_delivery_replaces_the_whole_of_one_that_is_no_better(tmp_path, before, after):
    tune(tmp_path, FIRST, verified=before)
    write(tmp_path, {"model_notes.txt": "mine", "model.pte": "made again by build.py"})
    assert tune(tmp_path, SECOND, verified=after).folder == tmp_path
    assert contents(tmp_path) == SECOND | {"model_notes.txt": "mine"}


def test_the_files_of_each_graph_are_replaced_and_guarded_like_the_others(tmp_path):
    tune(tmp_path, FIRST | {"encoder/build.py": "encoder 1", "prefill/build.py": "prefill 1"})
    assert tune(tmp_path, SECOND | {"prefill/build.py": "prefill 2"}).folder == tmp_path
    assert (contents(tmp_path / "encoder"), contents(tmp_path / "prefill")) == ({}, {"build.py": "prefill 2"})
    write(tmp_path, {"prefill/build.py": "mine"})
    with pytest.raises(UsageError, match=r"prefill/build\.py is not as tune left it"):
        TuneFolder(tmp_path).claim()


@pytest.mark.parametrize(("is_verified", "folder"), [(True, "attempt-1"), (False, "")])
def test_one_graph_does_not_replace_a_whole_model_that_is_verified(tmp_path, is_verified, folder):
    tune(tmp_path, FIRST | {"prefill/build.py": "prefill 1"}, verified=is_verified)
    assert tune(tmp_path, SECOND).folder == tmp_path / folder
    assert contents(tmp_path) == (FIRST if is_verified else SECOND)
    assert (tmp_path / "prefill/build.py").exists() == is_verified


def test_a_failed_attempt_goes_beside_a_verified_model(tmp_path):
    tune(tmp_path, FIRST)
    attempts = [tune(tmp_path, SECOND, verified=False) for _ in range(2)]
    assert [(placed.folder.name, placed.obstacle) for placed in attempts] == [
        ("attempt-1", None),
        ("attempt-2", None),
    ]
    assert (contents(tmp_path), contents(attempts[0].folder)) == (FIRST, SECOND)


@pytest.mark.parametrize("name", ["recipe.toml", "build.py", "calibration.pt"])
def test_an_edit_is_refused_before_the_search(tmp_path, name):
    tune(tmp_path, FIRST)
    write(tmp_path, {name: "mine"})
    with pytest.raises(UsageError, match=f"{name} is not as tune left it"):
        TuneFolder(tmp_path).claim()
    (tmp_path / name).unlink()
    assert tune(tmp_path, SECOND).folder == tmp_path


@pytest.mark.parametrize("name", ["recipe.toml", "build.py", "model_ctx.onnx"])
def test_a_file_that_is_written_during_the_search_is_kept(tmp_path, name):
    tune(tmp_path, FIRST)
    placed = tune(tmp_path, SECOND, meanwhile={name: "mine"})
    assert placed.obstacle == tmp_path / name
    assert (contents(tmp_path), contents(placed.folder)) == (FIRST | {name: "mine"}, SECOND)


def test_a_file_that_the_command_reads_is_not_removed(tmp_path):
    tune(tmp_path, FIRST | {"calibrated_on.npz": "samples"})
    tune(tmp_path, SECOND, in_use=[tmp_path / "calibrated_on.npz"])
    assert contents(tmp_path) == SECOND | {"calibrated_on.npz": "samples"}


def test_a_releases_folder_is_replaced_only_where_no_edit_can_be_lost(released):
    assert tune(released, FIRST | {"model.pte": "failed"}, verified=False).folder != released
    assert tune(released, FIRST | {"build.py": "script 2"}).obstacle == released / "build.py"
    assert contents(released) == FIRST
    assert tune(released, FIRST | {"model.pte": "rebuilt"}).folder == released
    assert tune(released, SECOND).folder == released


def test_files_that_a_kill_left_half_moved_are_still_tunes_own(tmp_path, monkeypatch):
    tune(tmp_path, FIRST)
    move = Path.replace

    def dies_at_the_recipe(source, destination):
        if destination.name == "recipe.toml":
            raise KeyboardInterrupt
        return move(source, destination)

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(Path, "replace", dies_at_the_recipe)
        tune(tmp_path, SECOND)
    tune(tmp_path, SECOND)
    assert contents(tmp_path) == SECOND


def test_the_best_recipe_so_far_is_recipe_toml_until_the_folder_holds_a_model(tmp_path):
    for text in ("first try", "second try"):
        output = TuneFolder(tmp_path)
        output.claim()
        output.keep_best(text)
    assert list(contents(tmp_path)) == ["recipe.toml"] and output.best_so_far == tmp_path / "recipe.toml"
    assert (
        "not verified" in contents(tmp_path)["recipe.toml"] and "second try" in output.best_so_far.read_text()
    )

    tune(tmp_path, FIRST)
    output.keep_best("third try")
    assert contents(tmp_path) == FIRST | {"best_so_far.toml": output.best_so_far.read_text()}
    tune(tmp_path, SECOND)
    assert contents(tmp_path) == SECOND


def test_the_best_recipe_so_far_replaces_no_file_of_the_users(tmp_path):
    output = TuneFolder(tmp_path)
    output.claim()
    write(tmp_path, mine := {"recipe.toml": "mine", "best_so_far.toml": "mine too"})
    output.keep_best("a try")
    assert contents(tmp_path) == mine and output.best_so_far is None
