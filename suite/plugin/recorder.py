"""Writes a run's folder. Runs in the controller, which never runs a model and never loads QNN."""

import hashlib
import json
import os
import re
import stat
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from itertools import count
from pathlib import Path

from suite.core.errors import Stop, UsageError
from suite.core.files import lock_folder, write_whole
from suite.core.fingerprints import option_digests
from suite.pair.execute import Record
from suite.pair.spec import Pair
from suite.planning.discovery import Discovery
from suite.plugin.resuming import resumed_manifest
from suite.records.codec import decode, plain
from suite.records.generation import GRAPH_NAMES
from suite.records.result import Result, worst_of
from suite.records.runs import Manifest, load_run

# Where a run goes when it has no --out.
REPORTS = Path("reports")
_REPORT_FILES = ("index.html", "summary.md", "junit.xml", "support.csv")


def refuse_to_overwrite(folder: Path, *, resume: bool) -> None:
    """Raise UsageError if a run in `folder` would replace files there, unless it resumes their run."""
    has_manifest = (folder / "run.json").exists()
    if resume and has_manifest:
        return
    results = folder / "results.jsonl"
    if has_manifest or (results.exists() and results.stat().st_size > 0):
        raise UsageError(f"{folder} already holds a run. Give another --out, or continue it with --resume.")
    for name in _REPORT_FILES:
        if (folder / name).exists():
            raise UsageError(f"a run would overwrite {folder / name}. Give another --out.")


class Recorder:
    """Appends results to a run's folder, and keeps other commands out of it until it is closed."""

    def __init__(
        self,
        out: Path | None,
        manifest: Manifest,
        pairs: Sequence[Pair],
        discovery: Discovery | None = None,
        *,
        resume: bool = False,
    ) -> None:
        """Open the folder `out`, or else a new one under REPORTS.

        A resume checks that the recorded results are of the same models as `pairs`. With a `discovery`, it
        builds the user's finished cases again for that.
        """
        self.manifest = manifest
        # The items of the pairs that have a result.
        self.done: set[str] = set()
        try:
            self.path = out or _new_folder()
            (self.path / "logs").mkdir(parents=True, exist_ok=True)
            flags = os.O_RDWR | os.O_CREAT | os.O_APPEND
            self._results_fd = os.open(self.path / "results.jsonl", flags, 0o666)
        except OSError as error:
            raise UsageError(
                f"cannot write to {out or REPORTS}: {error.strerror}. Give another --out."
            ) from None
        try:
            lock_folder(self.path, self._results_fd, "run")
            # Any earlier check was made without the lock, so another run may have come and gone since.
            refuse_to_overwrite(self.path, resume=resume)
            self._option_digests = option_digests(manifest.settings.paths)
            if (self.path / "run.json").exists():
                self._resume(pairs, discovery)
        except BaseException:
            self.close()
            raise

    def _resume(self, pairs: Sequence[Pair], discovery: Discovery | None) -> None:
        """Take over the run that is in the folder."""
        run = load_run(self.path)
        self.manifest = resumed_manifest(run, self.manifest, pairs, discovery)
        self.done = {self.item(result) for result in run.results}
        with self._stopping_if_unwritable():
            self._mend_last_line()

    def close(self) -> None:
        """Close results.jsonl, which also releases the lock."""
        os.close(self._results_fd)

    def item(self, result: Result) -> str:
        """Return the `Pair.item` of the pair that gave this result."""
        return self.manifest.settings.item(result.id, result.soc)

    def begin(self, items: Sequence[str], *, narrowed: bool) -> None:
        """Add these pairs to the manifest, and write it. `narrowed` says that others were left out."""
        # An item is an id, and then "@" and a SoC if the run has several.
        ids = {item.partition("@")[0] for item in items}
        self.manifest = replace(
            self.manifest,
            ids=sorted(ids.union(self.manifest.ids)),
            narrowed=self.manifest.narrowed or narrowed,
        )
        with self._stopping_if_unwritable():
            write_whole(self.path / "run.json", json.dumps(plain(self.manifest), indent=1) + "\n")

    def add(self, records: Sequence[Record]) -> Result:
        """Store one pair's attempts as one result, with their logs and the worst one's artifacts."""
        stem = file_stem(self.item(records[0].result).replace("@", "."))
        with self._stopping_if_unwritable():
            attempts = [self._store_log(record, stem, number) for number, record in enumerate(records, 1)]
            result = worst_of(attempts)
            result = replace(result, contents={**self._option_digests, **result.contents})
            worst_record = max(records, key=lambda record: record.result.status.severity)
            if worst_record.artifacts:
                result = replace(result, artifacts=self._store_artifacts(worst_record.artifacts, stem))
            # The line comes last, so that the files which it names are there even after a kill.
            self._append((result.to_json() + "\n").encode())
        self.done.add(self.item(result))
        return result

    def _store_log(self, record: Record, stem: str, attempt_number: int) -> Result:
        """Write one attempt's log, and return the attempt's result with the log's path in it."""
        log = f"logs/{stem}.log" if attempt_number == 1 else f"logs/{stem}.{attempt_number}.log"
        (self.path / log).write_bytes(record.log)
        attempts = tuple(replace(attempt, log=log) for attempt in record.result.attempts)
        return replace(record.result, log=log, attempts=attempts)

    def _store_artifacts(self, artifacts: Mapping[str, bytes], stem: str) -> str:
        """Write a pair's files, and return their folder's path within the run."""
        relative_folder = f"artifacts/{stem}"
        folder = self.path / relative_folder
        folder.mkdir(parents=True, exist_ok=True)
        for name, content in artifacts.items():
            # Each graph of a model that generates has a subfolder. No other path may lead anywhere.
            path = Path(name)
            subfolder = folder / path.parent if str(path.parent) in GRAPH_NAMES else folder
            subfolder.mkdir(exist_ok=True)
            file = subfolder / path.name
            file.write_bytes(content)
            if file.suffix == ".sh":
                file.chmod(file.stat().st_mode | stat.S_IXUSR)
        return relative_folder

    def _append(self, line: bytes) -> None:
        """Add all of `line` to results.jsonl, or none of it if the disk fills up on the way."""
        size_before = os.fstat(self._results_fd).st_size
        try:
            while line:
                written = os.write(self._results_fd, line)
                line = line[written:]
        except OSError:
            os.ftruncate(self._results_fd, size_before)
            raise

    def _mend_last_line(self) -> None:
        """Remove a last line that a kill cut short, or finish it if it lacks only its newline."""
        content = (self.path / "results.jsonl").read_bytes()
        end_of_whole_lines = content.rfind(b"\n") + 1
        unfinished_line = content[end_of_whole_lines:]
        if not unfinished_line:
            return
        try:
            decode(Result, json.loads(unfinished_line))
        except ValueError:
            os.ftruncate(self._results_fd, end_of_whole_lines)
        else:
            self._append(b"\n")

    @contextmanager
    def _stopping_if_unwritable(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            raise Stop(
                f"cannot write to {self.path}: {error.strerror}. The results so far are kept. "
                "Free some space or mend the permissions, then continue with --resume."
            ) from None


def file_stem(pair_id: str) -> str:
    """Return a name for the pair's files: its id, or a safe form with a digest if the id is odd or long."""
    if re.fullmatch(r"[\w.-]+", pair_id) and len(pair_id.encode()) <= 200:
        return pair_id
    safe_start = re.sub(r"[^A-Za-z0-9_]", "_", pair_id)[:180]
    return f"{safe_start}-{hashlib.sha256(pair_id.encode()).hexdigest()[:12]}"


def _new_folder() -> Path:
    """Make a folder under REPORTS that is named for the time, and point `latest` at it."""
    REPORTS.mkdir(exist_ok=True)
    stamp = time.strftime("%Y-%m-%d_%H-%M-%S")
    # Several runs may start in the same second.
    for number in count(1):
        folder = REPORTS / (stamp if number == 1 else f"{stamp}_{number}")
        with suppress(FileExistsError):
            folder.mkdir()
            break
    # The link is made under another name and then renamed, so that `latest` is never missing.
    link = REPORTS / f".latest-{folder.name}"
    link.symlink_to(folder.name)
    try:
        link.replace(REPORTS / "latest")
    except IsADirectoryError:
        # Someone's run was given --out reports/latest.
        link.unlink()
    return folder
