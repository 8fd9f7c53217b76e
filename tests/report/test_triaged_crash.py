"""The page of a real crash on the real toolchain, after triage and a merge."""

import shutil
from pathlib import Path

import pytest
from playwright.sync_api import expect

from tests.conftest import Command
from tests.report.builders import command, result, write_run
from tests.report.pages import open_the_crash, tab

pytestmark = pytest.mark.full


@pytest.fixture(scope="module")
def report(tmp_path_factory):
    folder = tmp_path_factory.mktemp("crash")
    shutil.copy(Path(__file__).with_name("cases") / "empty_sum.py", folder)
    lowercheck = Command(folder)
    lowercheck("empty_sum.py", "-n", 1, "-l", "qnn", "--out", "crashed")
    assert lowercheck("triage", "crashed", "-n", 1).returncode == 0
    # With a second run, the merge moves the crash's log and its draft into a folder of their own.
    other = write_run(folder / "other", [result("linear")])
    command("report", folder / "crashed", other, "--out", folder / "merged")
    return folder / "merged/index.html"


def test_a_failing_cell_leads_to_its_finding_its_script_and_its_draft(page, report):
    page.context.grant_permissions(["clipboard-read", "clipboard-write"])
    panel = open_the_crash(page)
    title = panel.locator("a:has(code)")
    expect(title).not_to_contain_text("`")
    assert (report.parent / panel.get_by_role("link", name="repro.py").get_attribute("href")).is_file()
    title.click()
    expect(panel).to_contain_text("1 pair")
    panel.get_by_role("link", name="Draft").click()
    expect(panel.locator(".draft h1 code").first).to_contain_text("sum")
    expect(panel.locator(".draft table").first).to_contain_text("Owner")
    tracker = panel.get_by_role("link", name="tracker")
    expect(tracker).to_have_attribute("href", "https://github.com/pytorch/executorch/issues")
    panel.get_by_role("button", name="Copy").click()
    expect(panel).to_contain_text("Copied")
    assert (
        page.evaluate("navigator.clipboard.readText()") == next(report.parent.rglob("issue.md")).read_text()
    )


def test_op_support_takes_a_reduced_finding_as_evidence(page):
    tab(page, "Op support")
    expect(page.get_by_label("aten.sum.dim_IntList, executorch fp16 on SM8650")).to_contain_text("crashes")
    expect(page.get_by_label("aten.add.Tensor, executorch fp16 on SM8650")).to_contain_text("unclear")


def test_a_crashs_excerpt_has_the_lines_before_it_and_the_faulting_frames(page):
    panel = open_the_crash(page)
    excerpt = panel.locator("details:has(summary:text('Log excerpt')) pre")
    expect(excerpt).to_contain_text("stage lower")
    expect(panel.locator("pre.frames")).to_contain_text("libQnnHtp.so  ")
    expect(panel.locator("pre.frames")).not_to_contain_text("FatalSignalHandler")
    for text in ("GraphHtpSettings", "cpuinfo", "Thread ", "FatalSignalHandler"):
        expect(excerpt).not_to_contain_text(text)


def test_the_summary_names_the_library_that_crashed(report):
    assert "  - killed by SIGFPE in `libQnnHtp.so`" in report.with_name("summary.md").read_text()
