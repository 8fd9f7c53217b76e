"""One reader opens the findings.json of every release, and writes back all that it read."""

import json

import pytest

from suite.core.errors import UsageError
from suite.records.findings import read_finding_records
from suite.records.older_findings import mark_of
from tests.conftest import ROOT

STORED = ["tests/formats/1/run/triage", "tests/formats/1-917b1d0/run/triage", "reports/findings"]


@pytest.mark.parametrize("folder", STORED)
def test_stored_findings_open_whole(folder, tmp_path):
    file = ROOT / folder / "findings.json"
    records = read_finding_records(file)
    rows = [record.stored() for record in records]
    assert rows
    for original, row in zip(json.loads(file.read_bytes()), rows, strict=True):
        assert {name: row[name] for name in original} == original
    for record in records:
        assert [mark_of(symptom) for symptom in record.symptoms] == list(record.marks)
    (tmp_path / "findings.json").write_text(json.dumps(rows))
    assert [record.stored() for record in read_finding_records(tmp_path / "findings.json")] == rows


@pytest.mark.parametrize(
    "text", ["", "{}", '[{"title": "a"}]', '[{"signature": "", "title": "", "marks": ["a"]}]']
)
def test_a_damaged_file_is_named(tmp_path, text):
    (tmp_path / "findings.json").write_text(text)
    with pytest.raises(UsageError, match=r"findings\.json"):
        read_finding_records(tmp_path / "findings.json")
