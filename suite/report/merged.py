"""Writes a sweep as a run's folder with its reports, which every command then opens as one run."""

import json
from collections.abc import Iterable
from concurrent.futures import ProcessPoolExecutor
from dataclasses import replace
from itertools import chain
from pathlib import Path
from typing import Any

from suite.core.errors import UsageError
from suite.records.codec import plain
from suite.records.runs import Manifest, read_manifest
from suite.report.merge_record import MERGED, MergeRecord, read_merge_record
from suite.report.model import Report
from suite.report.sweep import Sweep
from suite.report.write import write_formats

_NAMES_WRITTEN = (
    "run.json",
    "results.jsonl",
    "index.html",
    "summary.md",
    "junit.xml",
    "support.csv",
    "parts",
    "logs",
)


def write_merged(report: Report, out: Path) -> None:
    """Write the merged results, every report, and a copy of each log and finding into `out`."""
    sweep = report.sweep
    _refuse_to_lose_a_run(sweep, out)
    out.mkdir(parents=True, exist_ok=True)
    _write_run(sweep, out)
    # Copying one log for each pair takes about as long as writing all the formats, so the two overlap.
    with ProcessPoolExecutor(1) as pool:
        copying = pool.submit(sweep.files.copy_to, out)
        write_formats(report, out)
        copying.result()


def _write_run(sweep: Sweep, out: Path) -> None:
    """Write merged.json, run.json and results.jsonl."""
    record = MergeRecord(
        parts=sweep.parts,
        results=len(sweep.results),
        absent=[str(absence) for absence in sweep.absences],
        trend=sweep.trend,
        findings=sweep.findings,
        absences=sweep.absences,
    )
    # The results come last: a merge that is cut short then reads as incomplete, and can be done again.
    (out / MERGED).write_text(json.dumps(plain(record)), encoding="utf-8")
    (out / "run.json").write_text(json.dumps(plain(_merged_manifest(sweep)), indent=1), encoding="utf-8")
    with (out / "results.jsonl").open("w", encoding="utf-8") as file:
        # This gives the same line as Result.to_json, and sooner: what was read as JSON needs no checking.
        encoder = json.JSONEncoder(default=_fields_of, check_circular=False)
        file.writelines(encoder.encode(result) + "\n" for result in sweep.results)


def _fields_of(record: Any) -> dict[str, Any]:
    return {name: getattr(record, name) for name in record.__slots__}


def _refuse_to_lose_a_run(sweep: Sweep, out: Path) -> None:
    """Raise UsageError if `out` holds a run, unless it is an earlier merge of runs that `sweep` has too."""
    if (out / MERGED).exists() and (out / "run.json").exists():
        # A folder from a newer release is refused here, before its merged.json is trusted.
        read_manifest(out)
        manifests = [plain(manifest) for manifest in sweep.manifests]
        if all(plain(part.manifest) in manifests for part in read_merge_record(out).parts):
            return
    for name in _NAMES_WRITTEN:
        if (out / name).exists():
            raise UsageError(
                f"{out} holds another run's {name}, which would be lost. "
                "Give --out a new folder, or delete this one."
            )


def _merged_manifest(sweep: Sweep) -> Manifest:
    """Return the first run's manifest, widened to cover all the runs. merged.json has each run's own."""
    manifests = sweep.manifests
    first = manifests[0] if manifests else Manifest()
    return replace(
        first,
        targets=_ordered_union(manifest.targets for manifest in manifests),
        flows=_ordered_union(manifest.flows for manifest in manifests),
        fail_on=_ordered_union(manifest.fail_on for manifest in manifests),
        ids=sorted(_ordered_union(manifest.ids for manifest in manifests)),
        settings=replace(first.settings, soc=first.settings.socs[0]),
        shard=None,
        selection="",
        # Not every target need have run on every flow.
        narrowed=True,
    )


def _ordered_union(groups: Iterable[Iterable[str]]) -> list[str]:
    return list(dict.fromkeys(chain.from_iterable(groups)))
