"""`bisect` runs the version that it names, and `--git-bisect` calls no commit bad without cause."""

import base64
import hashlib
import shutil
import zipfile

import pytest

from suite.bisection.toolchains import Candidate
from suite.cli import main, run
from suite.core.errors import ToolchainError


def write_wheel(folder, version):
    info = f"toy-{version}.dist-info"
    files = {
        "toy/core/__init__.py": f"VERSION = {version!r}\n",
        f"{info}/METADATA": f"Metadata-Version: 2.1\nName: toy\nVersion: {version}\n",
        f"{info}/WHEEL": "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n",
    }
    record = f"{info}/RECORD,,\n"
    with zipfile.ZipFile(folder / f"toy-{version}-py3-none-any.whl", "w") as wheel:
        for name, text in files.items():
            wheel.writestr(name, text)
            digest = base64.urlsafe_b64encode(hashlib.sha256(text.encode()).digest()).decode().rstrip("=")
            record += f"{name},sha256={digest},{len(text)}\n"
        wheel.writestr(f"{info}/RECORD", record)


@pytest.fixture
def install(tmp_path, monkeypatch):
    """Has the real uv install a namespace package from a folder of wheels, and gives the cached folder."""
    for version in ("1.0.0", "2.0.0"):
        write_wheel(tmp_path, version)
    (tmp_path / "uv.toml").write_text(f"no-index = true\nfind-links = [{str(tmp_path)!r}]\n")
    monkeypatch.setenv("UV_CONFIG_FILE", str(tmp_path / "uv.toml"))
    monkeypatch.setenv("UV_OFFLINE", "1")
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    return lambda version, say=print: Candidate(version, "toy").toolchain(say).overlays[0]


@pytest.mark.parametrize("damage", ["emptied", "lost", "edited", "swapped"])
def test_a_damaged_folder_is_installed_again(install, damage):
    folder = install("1.0")
    module = folder / "toy/core/__init__.py"
    if damage == "lost":
        module.unlink()
    elif damage == "edited":
        module.write_text("VERSION = '2.0.0'\n")
    else:
        shutil.rmtree(folder)
        folder.mkdir()
    if damage == "swapped":
        shutil.copytree(install("2.0"), folder, dirs_exist_ok=True)
    messages = []
    assert install("1.0", messages.append) == install("1.0", messages.append) == folder
    assert module.read_text() == "VERSION = '1.0.0'\n" and len(messages) == 1 and "again" in messages[0]


def test_a_resolver_that_chooses_another_version_is_caught(install, tmp_path, monkeypatch):
    (tmp_path / "overrides.txt").write_text("toy==2.0.0")
    monkeypatch.setenv("UV_OVERRIDE", str(tmp_path / "overrides.txt"))
    with pytest.raises(ToolchainError, match=r"holds toy 2\.0\.0"):
        install("1.0")
    assert not list(tmp_path.glob("cache/lowercheck/*/toy*"))


def test_a_checkout_that_shadows_the_install_is_caught(install, tmp_path, monkeypatch):
    (tmp_path / "checkout/toy").mkdir(parents=True)
    (tmp_path / "checkout/toy/__init__.py").touch()
    monkeypatch.setenv("PYTHONPATH", str(tmp_path / "checkout"))
    with pytest.raises(ToolchainError, match=r"checkout/toy/__init__\.py in place of toy 1\.0"):
        install("1.0")


@pytest.mark.parametrize(
    "words",
    [
        "ops --git-bisect --no-such-option",
        "ops --timeout soon --git-bisect",
        "ops --git --flow",
        "ops --git_bisect",
        "ops --git-bisect=1",
        "ops --git-bisect --help",
        "ops --git-bisect --resume",
        "tune ops --git-bisect",
        "--git-bisect",
    ],
)
def test_a_mistake_in_the_command_makes_git_abort(words):
    assert main(words.split()) == 128


def test_a_fault_of_our_own_makes_git_abort(monkeypatch, capsys):
    monkeypatch.setattr(run, "main", lambda _: 1 / 0)
    assert main(["ops", "--git-bisect"]) == 128 and "ZeroDivisionError" in capsys.readouterr().err


@pytest.mark.full
def test_git_skips_a_commit_at_which_the_model_itself_fails(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "net.py").write_text("from suite import case\n@case\ndef net():\n    open('absent.pt')\n")
    assert main(["net.py", "--flow", "ort_cpu", "-n", "1", "--git-bisect"]) == 125
