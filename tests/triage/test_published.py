"""The published findings agree with their index, and claim no more than their experiments show."""

import re
import shutil
from dataclasses import replace

import pytest

from suite.flows import upstream
from suite.records.findings import MISSING_FEATURE, FindingRecord, read_finding_records
from suite.toolchain import HERE
from suite.triage import draft
from suite.triage.export import Export
from suite.triage.index import file_first
from suite.triage.merge import merged_records
from suite.triage.stored import Known
from suite.triage.stored_scripts import scripts_in
from tests.conftest import ROOT

FOLDER = ROOT / "reports/findings"
RECORDS = read_finding_records(FOLDER / "findings.json")
BUGS = [record for record in RECORDS if record.kind != MISSING_FEATURE]


def text_of(record):
    return (FOLDER / f"{record.dir}.md").read_text()


def test_each_file_is_a_finding_a_former_name_or_a_checklist():
    names = [form.dir for record in RECORDS for form in record.forms]
    files = [file.stem for file in FOLDER.glob("*-*.md") if not file.name.startswith("missing-features")]
    assert {record.dir for record in RECORDS} <= set(files) <= set(names) and len(set(names)) == len(names)
    assert [record.dir for record in merged_records(RECORDS)] == [record.dir for record in RECORDS]


def test_a_former_name_points_to_its_finding():
    # A form that was merged before it ever had a draft has no file.
    forms = [(form, record) for record in RECORDS for form in record.merged]
    forms = [(form, record) for form, record in forms if (FOLDER / f"{form.dir}.md").exists()]
    assert len(forms) > 30 and all(f"({record.dir}.md)" in text_of(form) for form, record in forms)


def test_each_missing_feature_is_on_one_checklist():
    lists = "".join(file.read_text() for file in FOLDER.glob("missing-features-*.md"))
    missing = [record for record in RECORDS if record.kind == MISSING_FEATURE]
    assert missing and [lists.count(f"({record.dir}.md)") for record in missing] == [1] * len(missing)


def test_a_draft_gives_a_root_only_with_its_evidence():
    for record in RECORDS:
        assert bool(record.root) == bool(record.evidence), record.dir
        assert draft.head(record) in text_of(record), record.dir


def test_a_draft_needs_neither_a_recipe_nor_an_absent_file():
    for record in RECORDS:
        text = text_of(record)
        assert "recipe entry" not in text and not re.search(r"^lowercheck \S+\.py", text, re.MULTILINE)
        assert "```py\n" in text, record.dir


def test_the_readme_and_the_manual_have_the_true_counts():
    proven = sum(record.has_proven_root for record in BUGS)
    hit = sum(bool(record.real_models) for record in BUGS)
    for page in ("README.md", "docs/reference/triage.md"):
        text = " ".join((ROOT / page).read_text().split())
        counts = (
            f"{len(BUGS)} bugs and {len(RECORDS) - len(BUGS)} missing features",
            f"{proven} of the bugs have a root",
            f"{hit} are confirmed in real models",
        )
        assert [count for count in counts if count not in text] == [], page


def test_each_upstream_thread_is_in_a_draft():
    drafts = "".join(map(text_of, RECORDS))
    threads = [thread for threads in upstream.THREADS.values() for thread in threads]
    assert [thread for thread in threads if thread not in drafts] == []


@pytest.fixture
def export(tmp_path):
    return Export(shutil.copytree(FOLDER, tmp_path / "findings"), tmp_path, print)


def test_the_index_is_what_its_records_give(export, tmp_path):
    toolchain_line = re.compile(r"(?m)^(Toolchain: |\| Versions \|).*")
    assert export.write_index(export.records, HERE.environment()) == 0
    for file in (tmp_path / "findings").glob("*.md"):
        assert toolchain_line.sub("", file.read_text()) == toolchain_line.sub(
            "", (FOLDER / file.name).read_text()
        )
    assert not list((tmp_path / "findings").glob("*.edited-*"))


def test_the_checklists_stay_when_their_findings_are_only_carried_over(export, tmp_path):
    assert export.write_index([], HERE.environment(), carried=export.records) == 0
    for file in FOLDER.glob("missing-features-*.md"):
        assert (
            (tmp_path / "findings" / file.name).read_text().count("- [ ]")
            == file.read_text().count("- [ ]")
            > 0
        )


def test_a_finding_that_is_merged_keeps_its_name_and_stays_known(export, tmp_path):
    alone = [record for record in BUGS if not record.merged and not export.is_edited(record.dir)]
    rootless = next(record for record in alone if not record.root and record.owner == "executorch")
    rooted = next(record for record in alone if record.root and record.owner == "executorch")
    (lead,) = merged_records([replace(record, shared_cause="one fix") for record in (rootless, rooted)])
    export.write_index([lead], HERE.environment())
    folder = tmp_path / "findings"
    assert lead.dir == rooted.dir and set(lead.ids) == {*rootless.ids, *rooted.ids}
    assert f"({rooted.dir}.md)" in (folder / f"{rootless.dir}.md").read_text()
    assert {signature for _, signature, _ in Known.load([folder]).triggers} >= {rootless.signature}
    assert [rootless.dir] in [script.former_names for script in scripts_in(folder)]


def test_real_models_come_first_and_then_harm():
    error = FindingRecord(signature="", title="error", status="error", ids=["a", "b"])
    wrong = FindingRecord(signature="", title="wrong", status="mismatch", ids=["a"])
    hit = replace(error, title="hit", real_models=["resnet18"])
    assert [record.title for record in file_first([error, wrong, hit])] == ["hit", "wrong", "error"]
