"""The folder that `tune` delivers into: which of its files are tune's own, and when they may be replaced."""

import json
import shutil
import signal
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from itertools import count
from pathlib import Path

from suite.core.errors import UsageError
from suite.core.files import write_whole
from suite.core.fingerprints import file_digest
from suite.pair.spec import BUILD_SCRIPT
from suite.records.codec import decode, plain
from suite.records.generation import ENCODER, PREFILL

RECIPE = "recipe.toml"
# The search keeps its best recipe here, where recipe.toml belongs to an earlier model.
_BEST_SO_FAR = "best_so_far.toml"
_UNVERIFIED = "# The best recipe so far of a `tune` that has not finished. It is not verified.\n"
# The first patterns match a lowered model, and the second all that a delivery could overwrite.
_LOWERED = ("model.*", "model_*")
_OF_A_GRAPH = (BUILD_SCRIPT, "calibration.pt", "float_model.*", *_LOWERED)
# A model that generates has its decode graph in the folder itself, and each other graph in a subfolder.
_SUBFOLDERS = ("", ENCODER, PREFILL)
_PATTERNS = (RECIPE, *(str(Path(subfolder, pattern)) for subfolder in _SUBFOLDERS for pattern in _OF_A_GRAPH))
_CACHE = Path(".cache", "lowercheck-tune")


@dataclass(frozen=True, kw_only=True)
class _Delivery:
    """What tune last wrote into the folder."""

    # The digests that each file may have, by its path in the folder. It has two while it is being replaced.
    files: Mapping[str, Sequence[str]] = field(default_factory=dict)
    verified: bool = False


@dataclass(frozen=True)
class Placed:
    """Where a new delivery went."""

    folder: Path
    names: Sequence[str]
    # A file that may be the user's work, and so kept the delivery out of the folder that they named.
    obstacle: Path | None = None


class TuneFolder:
    """The folder of `--out`, whose lock the caller holds.

    Files are built in `staging`, and moved in only once they are judged.
    """

    def __init__(self, path: Path) -> None:
        self.path = path
        self._record = path / _CACHE / "delivered.json"
        self.staging = path / _CACHE / "staging"
        self.figures_file = path / _CACHE / "figures.json"
        # The file that `keep_best` last wrote.
        self.best_so_far: Path | None = None

    def claim(self) -> None:
        """Refuse, before any search, a folder in which tune could overwrite the user's work."""
        delivery = self._delivery()
        if delivery is None:
            clashes = [file for pattern in _PATTERNS for file in self.path.glob(pattern)]
            if not clashes:
                self._write_record(_Delivery())
            elif not (self.path / _CACHE).is_dir():
                raise UsageError(f"tune might overwrite {clashes[0]}. Give another --out.")
        elif changed := self._users_file([RECIPE, BUILD_SCRIPT, *delivery.files], delivery):
            advice = " --recipe FILE starts the search from it." if changed.name == RECIPE else ""
            raise UsageError(
                f"{changed} is not as tune left it, and tune would overwrite it. "
                f"Give another --out, or move that file away.{advice}"
            )

    def keep_best(self, recipe: str) -> None:
        """Put the text of the best recipe so far on disk, without touching a model or the user's work."""
        text, delivery = _UNVERIFIED + recipe, self._delivery()
        if delivery and delivery.files.keys() <= {RECIPE} and not self._users_file([RECIPE], delivery):
            write_whole(self.empty_staging() / RECIPE, text)
            self._move_in({RECIPE: file_digest(self.staging / RECIPE)}, delivery, (), verified=False)
            self.best_so_far = self.path / RECIPE
        elif self._may_replace_best_so_far():
            self.best_so_far = self.path / _BEST_SO_FAR
            write_whole(self.best_so_far, text)

    def _may_replace_best_so_far(self) -> bool:
        file = self.path / _BEST_SO_FAR
        return not file.exists() or file.read_bytes().startswith(_UNVERIFIED.encode())

    def empty_staging(self) -> Path:
        """Return an empty folder to build in, on the same file system."""
        shutil.rmtree(self.staging, ignore_errors=True)
        self.staging.mkdir(parents=True)
        return self.staging

    def place(self, *, verified: bool, in_use: Collection[Path] = ()) -> Placed:
        """Move the staged files in, or into a new subfolder where they would replace something of value.

        An earlier delivery's other files are removed, except those `in_use` by the command.
        """
        files = sorted(file for subfolder in _SUBFOLDERS for file in (self.staging / subfolder).glob("*"))
        staged = {str(file.relative_to(self.staging)): file_digest(file) for file in files if file.is_file()}
        best_so_far = (self.path / _BEST_SO_FAR).resolve()
        if self._may_replace_best_so_far() and best_so_far not in {path.resolve() for path in in_use}:
            best_so_far.unlink(missing_ok=True)
        delivery = self._delivery() or self._unrecorded_delivery(staged)
        obstacle = self._users_file([*staged, *delivery.files], delivery, staged)
        holds_verified = delivery.verified and any((self.path / name).exists() for name in delivery.files)
        # One graph, as --method gives it, is no substitute for a whole model.
        loses_graphs = _has_several_graphs(delivery.files) and not _has_several_graphs(staged)
        if holds_verified and (loses_graphs or not verified):
            return Placed(self._set_aside(), list(staged))
        if obstacle:
            return Placed(self._set_aside(), list(staged), obstacle)
        self._move_in(staged, delivery, in_use, verified=verified)
        return Placed(self.path, list(staged))

    def _set_aside(self) -> Path:
        """Make the staged files a new subfolder, and return it."""
        candidates = (self.path / f"attempt-{number}" for number in count(1))
        return self.staging.rename(next(folder for folder in candidates if not folder.exists()))

    def _move_in(
        self, staged: Mapping[str, str], earlier: _Delivery, in_use: Collection[Path], *, verified: bool
    ) -> None:
        """Replace the earlier delivery by the staged files, which are given with their digests."""
        needed = {path.resolve() for path in in_use}
        old_or_new = {name: list(digests) for name, digests in earlier.files.items()}
        for name, digest in staged.items():
            old_or_new.setdefault(name, []).append(digest)
        with _uninterrupted():
            self.figures_file.unlink(missing_ok=True)
            # After a kill between two moves, the old files and the new are all still known to be tune's.
            self._write_record(_Delivery(files=old_or_new, verified=verified))
            for name in staged:
                (self.path / name).parent.mkdir(exist_ok=True)
                (self.staging / name).replace(self.path / name)
            for name in earlier.files.keys() - staged.keys():
                if (self.path / name).resolve() not in needed:
                    (self.path / name).unlink(missing_ok=True)
            self._write_record(_Delivery(files={name: [staged[name]] for name in staged}, verified=verified))

    def _users_file(
        self, names: Sequence[str], delivery: _Delivery, staged: Mapping[str, str] | None = None
    ) -> Path | None:
        """Return the first of these files that holds neither what tune wrote nor what it will write."""
        for name in dict.fromkeys(names):
            # The user is meant to run build.py, and the compiler does not write the same bytes twice.
            if name in delivery.files and any(map(Path(name).match, _LOWERED)):
                continue
            ours = [*delivery.files.get(name, ()), (staged or {}).get(name)]
            if (file := self.path / name).exists() and file_digest(file) not in ours:
                return file
        return None

    def _unrecorded_delivery(self, staged: Mapping[str, str]) -> _Delivery:
        """Return what to assume of a folder from an earlier release, which kept no record.

        Its model may have been verified, and its recipe and script may have been edited.
        """
        matches = (file for pattern in _PATTERNS for file in self.path.glob(pattern))
        earlier = {str(file.relative_to(self.path)) for file in matches}
        files = {name: [file_digest(self.path / name)] for name in earlier.intersection(staged)}
        # With no digest, a text counts as the user's unless the new one is the very same.
        texts = {RECIPE, BUILD_SCRIPT, *(name for name in files if Path(name).name == BUILD_SCRIPT)}
        return _Delivery(files=files | {name: [] for name in texts}, verified=bool(earlier))

    def _delivery(self) -> _Delivery | None:
        """Read the record of the last delivery. Return None if there is none that can be trusted."""
        try:
            delivery = decode(_Delivery, json.loads(self._record.read_bytes()))
        except (FileNotFoundError, ValueError):
            return None
        # These names are deleted, so none may lead out of the folder.
        return delivery if all(map(_is_in_the_folder, delivery.files)) else None

    def _write_record(self, delivery: _Delivery) -> None:
        self._record.parent.mkdir(parents=True, exist_ok=True)
        write_whole(self._record, json.dumps(plain(delivery), indent=1) + "\n")


def _has_several_graphs(names: Collection[str]) -> bool:
    return any(Path(name).parent.name for name in names)


def _is_in_the_folder(name: str) -> bool:
    return name in (str(Path(subfolder, Path(name).name)) for subfolder in _SUBFOLDERS)


@contextmanager
def _uninterrupted() -> Iterator[None]:
    """Put off Ctrl-C and SIGTERM until the block has ended."""
    before = signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGINT, signal.SIGTERM, signal.SIGHUP})
    try:
        yield
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, before)
