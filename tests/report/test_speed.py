"""The estimate in each of the reports."""

import csv
from xml.etree import ElementTree

import pytest
import xmlschema

from suite.report.executorch_csv import COLUMNS
from tests.conftest import ROOT
from tests.estimate.builders import cost, taking
from tests.report.builders import command, result, write_run
from tests.report.pages import tab

HOSTILE = "the ops on the CPU (<img src=x onerror=alert(1)>|@everyone x1)"


@pytest.fixture(scope="module")
def report(tmp_path_factory):
    folder = tmp_path_factory.mktemp("speed")
    incomplete = result("pad", "fallback", partitions=3, cost=cost(complete=False, uncounted=[HOSTILE]))
    old = write_run(folder / "old", [taking(2_000_000), incomplete])
    new = write_run(folder / "new", [taking(4_000_000), incomplete])
    command("report", new, "--against", old, "--out", folder / "out", "-r", folder / "out/results.csv")
    return folder / "out/index.html"


def test_the_page_has_the_table_the_panel_and_the_change(page):
    row = page.locator("main tr", has_text="4,000,000").first.inner_text().split("\t")
    assert row == ["add", "qnn", "1.50 ms", "1.20 to 1.90 ms", "4,000,000", "24.3 MB", "none", "1"]
    page.get_by_label("pad on qnn").click()
    page.locator("#detail").get_by_text("1.50 ms (incomplete)").wait_for()
    assert f"the estimate does not count {HOSTILE}" in page.locator("#detail").inner_text()
    changes = tab(page, "Changes").inner_text()
    assert "slower (1)" in changes and "from 2,000,000 to 4,000,000 (+100%)" in changes


def test_the_summary_calls_it_an_estimate_and_keeps_text_as_text(report):
    summary = report.with_name("summary.md").read_text()
    assert "### Estimated speed" in summary and "| 1.50 ms (incomplete) |" in summary
    assert "`(<img src=x onerror=alert(1)>|@everyone" in summary


def test_the_csv_has_the_figures_after_executorchs_own_columns(report):
    with report.with_name("results.csv").open(newline="") as file:
        first, second = csv.DictReader(file)
    assert tuple(first)[: len(COLUMNS)] == COLUMNS
    assert (first["Estimated Latency (ms)"], first["Estimate Complete"]) == ("1.500", "True")
    assert (second["Partitions"], second["Estimate Complete"]) == ("3", "False")


def test_junit_has_the_figures_and_keeps_its_schema(report):
    file = report.with_name("junit.xml")
    xmlschema.validate(file, ROOT / "tests/report/junit.xsd")
    properties = {
        element.get("name"): element.get("value") for element in ElementTree.parse(file).iter("property")
    }
    assert properties["test_add_qnn_float32.estimated_latency_ms"] == "1.5"
    assert properties["test_pad_qnn_float32.estimate_complete"] == "false"
    assert properties["test_pad_qnn_float32.partitions"] == "3"
