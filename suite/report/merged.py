"""Writes a sweep as a run's folder with its reports, which every command then opens as one run."""

import json
from collections.abc import Iterable
from concurrent.futures import ProcessPoolExecutor
from dataclasses import replace
from pathlib import Path
from typing import Any

from suite.core.errors import UsageError
from suite.records.codec import plain
from suite.records.runs import Manifest, Run, read_manifest
from suite.report.model import Report
from suite.report.sweep import MERGED, Merge, Sweep, gather
from suite.report.write import write_formats

_OURS = ("run.json", "results.jsonl", "index.html", "summary.md", "junit.xml", "support.csv", "parts", "logs")


def write_merged(report: Report, out: Path) -> None:
    sweep = report.sweep
    _check_free(sweep, out)
    out.mkdir(parents=True, exist_ok=True)
    _write_run(sweep, out)
    # Copying a log a pair takes about as long as all the formats, so it goes on beside them.
    with ProcessPoolExecutor(1) as pool:
        copying = pool.submit(sweep.sources.copy_to, out)
        write_formats(report, out)
        copying.result()


def _write_run(sweep: Sweep, out: Path) -> None:
    record = Merge(sweep.parts, len(sweep.results), sweep.absent, sweep.trend, sweep.findings)
    # These two come first: a merge that is cut short then reads as incomplete, and can be done again.
    (out / MERGED).write_text(json.dumps(plain(record)), encoding="utf-8")
    (out / "run.json").write_text(json.dumps(plain(_manifest(sweep)), indent=1), encoding="utf-8")
    with (out / "results.jsonl").open("w", encoding="utf-8") as file:
        # The same line as Result.to_json gives, and sooner: what was read as JSON needs no checking.
        encode = json.JSONEncoder(default=_fields, check_circular=False).encode
        file.writelines(encode(result) + "\n" for result in sweep.results)


def _fields(record: Any) -> dict[str, Any]:
    return {name: getattr(record, name) for name in record.__slots__}


def _check_free(sweep: Sweep, out: Path) -> None:
    """An earlier merge may be written over only by one that holds all of its runs."""
    if (out / MERGED).exists() and (out / "run.json").exists():
        ours = [plain(manifest) for manifest in sweep.manifests]
        if all(plain(each) in ours for each in gather([Run(out, read_manifest(out), [])]).manifests):
            return
    for name in _OURS:
        if (out / name).exists():
            raise UsageError(
                f"{out} holds another run's {name}, which would be lost. "
                "Give --out a new folder, or delete this one."
            )


def _manifest(sweep: Sweep) -> Manifest:
    """The first run's, widened to all. merged.json has each run's own."""
    manifests = sweep.manifests
    first = manifests[0] if manifests else Manifest()
    return replace(
        first,
        targets=_union(each.targets for each in manifests),
        flows=_union(each.flows for each in manifests),
        fail_on=_union(each.fail_on for each in manifests),
        ids=sorted(_union(each.ids for each in manifests)),
        settings=replace(first.settings, soc=first.settings.socs[0]),
        shard=None,
        selection="",
        # Not every target need have run on every flow.
        narrowed=True,
    )


def _union(groups: Iterable[Iterable[str]]) -> list[str]:
    return list(dict.fromkeys(each for group in groups for each in group))
