"""Writes a run's folder. Runs in the controller, which never runs a model and never loads QNN."""

import hashlib
import json
import os
import re
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import asdict, replace
from functools import cache
from itertools import count
from pathlib import Path

from suite.core.errors import Stop, UsageError
from suite.core.files import lock_folder, write_whole
from suite.core.fingerprints import file_digest, option_digests
from suite.pair.execute import Record
from suite.pair.spec import Pair
from suite.planning.changes import changed_option, changed_part, was_built
from suite.planning.discovery import Discovery
from suite.records.codec import decode, plain
from suite.records.result import GENERATED, Result, worst_of
from suite.records.runs import Manifest, Run, Settings, load_run

REPORTS = Path("reports")
_OURS = ("run.json", "index.html", "summary.md", "junit.xml", "support.csv")
# These may change between the sittings of one run: none of them makes a recorded result mean another thing.
_MAY_CHANGE = ("timeout", "memory_limit", "isolation", "all_samples")


def check_out(out: Path | None, resume: bool) -> None:
    """The refusals that need no selection, made before anything slow."""
    if out is None or (resume and (out / "run.json").exists()):
        return
    results = out / "results.jsonl"
    if (out / "run.json").exists() or (results.exists() and results.stat().st_size):
        raise UsageError(f"{out} already holds a run. Give another --out, or continue it with --resume.")
    if clash := next((name for name in _OURS if (out / name).exists()), None):
        raise UsageError(f"a run would overwrite {out / clash}. Give another --out.")


class Recorder:
    """Holds the folder's lock while it is open."""

    def __init__(
        self,
        out: Path | None,
        resume: bool,
        manifest: Manifest,
        pairs: Sequence[Pair],
        discovery: Discovery | None = None,
    ) -> None:
        """With `discovery`, a resume builds the user's finished cases again, to see if they changed."""
        try:
            self.path = out or _new_folder()
            (self.path / "logs").mkdir(parents=True, exist_ok=True)
            self._file = os.open(self.path / "results.jsonl", os.O_RDWR | os.O_CREAT | os.O_APPEND, 0o666)
        except OSError as error:
            raise UsageError(
                f"cannot write to {out or REPORTS}: {error.strerror}. Give another --out."
            ) from None
        try:
            self._open(resume, manifest, pairs, discovery)
        except BaseException:
            self.close()
            raise

    def _open(
        self, resume: bool, manifest: Manifest, pairs: Sequence[Pair], discovery: Discovery | None
    ) -> None:
        lock_folder(self.path, self._file, "run")
        check_out(self.path, resume)
        self.manifest = manifest
        self._option_files = option_digests(manifest.settings.paths)
        self.done: set[str] = set()
        if (self.path / "run.json").exists():
            run = load_run(self.path)
            self.manifest = _continued(self.path, run.manifest, manifest)
            _refuse_other_models(run, pairs)
            _refuse_other_contents(run, pairs, manifest.settings, discovery)
            self.done = set(map(self.item, run.results))
            with self._writing():
                self._mend_last_line()

    def close(self) -> None:
        os.close(self._file)

    def item(self, result: Result) -> str:
        return self.manifest.settings.item(result.id, result.soc)

    def begin(self, items: Sequence[str], narrowed: bool) -> None:
        known, ids = self.manifest, [each.partition("@")[0] for each in items]
        self.manifest = replace(known, ids=sorted({*known.ids, *ids}), narrowed=known.narrowed or narrowed)
        with self._writing():
            write_whole(self.path / "run.json", json.dumps(plain(self.manifest), indent=1) + "\n")

    def add(self, records: Sequence[Record]) -> Result:
        """Store one pair's attempts as one result. Its line comes last, so what it names is always there."""
        stem = file_stem(self.item(records[0].result).replace("@", "."))
        results = []
        with self._writing():
            for number, record in enumerate(records, 1):
                log = f"logs/{stem}{'' if number == 1 else f'.{number}'}.log"
                (self.path / log).write_bytes(record.log)
                attempts = tuple(replace(attempt, log=log) for attempt in record.result.attempts)
                results.append(replace(record.result, log=log, attempts=attempts))
            result = worst_of(results)
            result = replace(result, contents={**self._option_files, **result.contents})
            if artifacts := max(records, key=lambda record: record.result.status.severity).artifacts:
                result = replace(result, artifacts=f"artifacts/{stem}")
                (folder := self.path / "artifacts" / stem).mkdir(parents=True, exist_ok=True)
                for name, content in artifacts.items():
                    (folder / Path(name).name).write_bytes(content)
            self._append((result.to_json() + "\n").encode())
        self.done.add(self.item(result))
        return result

    def _append(self, line: bytes) -> None:
        size = os.fstat(self._file).st_size
        try:
            while line:
                line = line[os.write(self._file, line) :]
        except OSError:
            os.ftruncate(self._file, size)
            raise

    def _mend_last_line(self) -> None:
        """A kill can tear the last line anywhere, even just before its newline."""
        content = (self.path / "results.jsonl").read_bytes()
        whole = content.rfind(b"\n") + 1
        if whole < len(content):
            try:
                decode(Result, json.loads(content[whole:]))
                self._append(b"\n")
            except ValueError:
                os.ftruncate(self._file, whole)

    @contextmanager
    def _writing(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            raise Stop(
                f"cannot write to {self.path}: {error.strerror}. The results so far are kept. "
                "Free some space or mend the permissions, then continue with --resume."
            ) from None


def file_stem(pair_id: str) -> str:
    if re.fullmatch(r"[\w.-]+", pair_id) and len(pair_id.encode()) <= 200:
        return pair_id
    return (
        re.sub(r"[^A-Za-z0-9_]", "_", pair_id)[:180] + "-" + hashlib.sha256(pair_id.encode()).hexdigest()[:12]
    )


def _new_folder() -> Path:
    REPORTS.mkdir(exist_ok=True)
    stamp = time.strftime("%Y-%m-%d_%H-%M-%S")
    for number in count(1):
        folder = REPORTS / (stamp if number == 1 else f"{stamp}_{number}")
        with suppress(FileExistsError):
            folder.mkdir()
            break
    link = REPORTS / f".latest-{folder.name}"
    link.symlink_to(folder.name)
    try:
        link.replace(REPORTS / "latest")
    except IsADirectoryError:
        # Someone's run was given --out reports/latest.
        link.unlink()
    return folder


def _refuse_other_models(run: Run, pairs: Sequence[Pair]) -> None:
    """A recorded result must not stand for another file of its name, or for the same file since edited."""
    cases = {(pair.case.name, pair.case.dtype): pair.case for pair in pairs}
    digest = cache(file_digest)
    for result in run.results:
        if not (case := cases.get((result.case, result.dtype))):
            continue
        now = Path(case.location)
        if not result.from_own_file:
            changed = [case.target] * now.is_absolute()
        elif result.files:
            paths = [now, *(now.parent / name for name in list(result.files)[1:])]
            files = zip(paths, result.files.values(), strict=True)
            changed = [os.path.relpath(path) for path, was in files if digest(path) != was]
        else:
            # Without a fingerprint, only the path is known.
            was = Path(run.manifest.directory, result.target)
            changed = [case.target] * (was.exists() and digest(was) != digest(now))
        if changed:
            raise UsageError(
                f"cannot resume {run.path}: its {result.id} is from {result.target}, and {changed[0]} "
                "has changed since or is another file. Put that back, or give another --out."
            )


def _refuse_other_contents(
    run: Run, pairs: Sequence[Pair], settings: Settings, discovery: Discovery | None
) -> None:
    """Refuse a change that the list of a result's files does not show, such as one in safetensors weights."""
    recorded = [result for result in run.results if result.contents]
    # Every pair of a run has the same options, so one result speaks for all.
    if recorded and (option := changed_option(recorded[0], settings)):
        raise UsageError(
            f"cannot resume {run.path}: the file of {option} has changed since, or is another file. "
            "Put that back, or give another --out."
        )
    if not discovery:
        return
    cases = {(pair.case.name, pair.case.dtype): pair.case for pair in pairs}
    for result in recorded:
        if not was_built(result) or GENERATED in result.tags:
            continue
        case = cases.pop((result.case, result.dtype), None)
        if case and (part := changed_part(result, case, settings, discovery)):
            raise UsageError(
                f"cannot resume {run.path}: its {result.id} is from {result.target}, whose {part} have "
                "changed since. Put those back, or give another --out."
            )


def _continued(path: Path, old: Manifest, new: Manifest) -> Manifest:
    """The manifest of a resumed run. Its selection may grow; what decides a result may not change."""

    def facts(manifest: Manifest) -> dict[str, object]:
        settings = {
            name: value for name, value in asdict(manifest.settings).items() if name not in _MAY_CHANGE
        }
        return plain({**settings, "shard": manifest.shard, **manifest.toolchain})

    before, now = facts(old), facts(new)
    if changed := [
        f"{name} was {before.get(name)}, and is {now.get(name)}"
        for name in before | now
        if before.get(name) != now.get(name)
    ]:
        raise UsageError(f"cannot resume {path}: {'; '.join(changed)}. Put that back, or give another --out.")
    same = old.selection == new.selection
    return replace(
        old,
        targets=list(dict.fromkeys([*old.targets, *new.targets])),
        flows=list(dict.fromkeys([*old.flows, *new.flows])),
        settings=replace(new.settings, all_samples=old.settings.all_samples or new.settings.all_samples),
        narrowed=old.narrowed or not same,
        fail_on=new.fail_on,
        baseline=new.baseline,
    )
