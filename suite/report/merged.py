"""Writes a sweep as a run's folder, which every command then opens as one run."""

import json
import shutil
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path

from suite.errors import UsageError
from suite.report.sweep import MERGED, Sweep, gather
from suite.result import plain
from suite.runs import Manifest, Run, read_manifest

_OURS = ("run.json", "results.jsonl", "index.html", "summary.md", "junit.xml", "support.csv", "parts", "logs")


def write_merged(sweep: Sweep, out: Path) -> None:
    _check_free(sweep, out)
    out.mkdir(parents=True, exist_ok=True)
    record = {
        "parts": sweep.parts,
        "results": len(sweep.results),
        "absent": sweep.absent,
        "trend": sweep.trend,
        "findings": sweep.findings,
    }
    # These two come first: a merge that is cut short then reads as incomplete, and can be done again.
    (out / MERGED).write_text(json.dumps(plain(record)), encoding="utf-8")
    (out / "run.json").write_text(json.dumps(plain(_manifest(sweep)), indent=1), encoding="utf-8")
    with (out / "results.jsonl").open("w", encoding="utf-8") as file:
        file.writelines(result.to_json() + "\n" for result in sweep.results)

    for folder in {name.rpartition("/")[0] for name in sweep.sources}:
        (out / folder).mkdir(parents=True, exist_ok=True)
    for name in sweep.sources:
        if source := sweep.source(name):
            shutil.copyfile(source, f"{out}/{name}")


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
    return replace(
        manifests[0] if manifests else Manifest(),
        targets=_union(each.targets for each in manifests),
        flows=_union(each.flows for each in manifests),
        fail_on=_union(each.fail_on for each in manifests),
        ids=sorted(_union(each.ids for each in manifests)),
        shard=None,
        selection="",
        # Not every target need have run on every flow.
        narrowed=True,
    )


def _union(groups: Iterable[Iterable[str]]) -> list[str]:
    return list(dict.fromkeys(each for group in groups for each in group))
