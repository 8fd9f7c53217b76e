"""The page as a maintainer uses it, on real runs with two SoCs, a regression, a fix and a new version."""

import shutil
from pathlib import Path

import pytest
from playwright.sync_api import expect

from tests.conftest import Command
from tests.report.builders import command


@pytest.fixture(scope="module")
def report(tmp_path_factory):
    folder = tmp_path_factory.mktemp("nights")
    shutil.copy(Path(__file__).with_name("cases") / "nights.py", folder)
    (info := folder / "older/torchvision-0.29.0.dist-info").mkdir(parents=True)
    (info / "METADATA").write_text("Metadata-Version: 2.1\nName: torchvision\nVersion: 0.29.0\n")
    lowercheck, new = Command(folder), {"NIGHT": "new"}
    run = ["nights.py", "-n", 1, "--filter"]
    lowercheck(*run, "pool", "-l", "ort_qnn", "--out", "last-night", env={"PYTHONPATH": str(info.parent)})
    lowercheck(*run, "pool.*ort|sum_qnn|linear", "-l", "qnn", "ort_qnn", "--out", "a", env=new)
    lowercheck(*run, "aborts|linear", "-l", "ort_qnn_8a8w", "--soc", "SM8750", "--out", "b", env=new)
    assert lowercheck("triage", "a", "--filter", "sum", "-n", 1, env=new).returncode == 0
    old, a, b = (folder / name for name in ("last-night", "a", "b"))
    command("report", a, b, "--against", old, "--history", b, "--out", folder / "tonight")
    return folder / "tonight/index.html"


def tab(page, name):
    page.get_by_role("tab", name=name).click()
    return page.locator("main")


def open_the_crash(page):
    page.get_by_label("empty_sum on qnn").click()
    return page.locator("#detail")


def test_back_undoes_each_step_and_the_address_restores_it(page):
    panel, selected = page.locator("#detail"), page.locator("[aria-selected=true]")
    tab(page, "Op support")
    page.get_by_role("searchbox").press_sequentially("pool")
    page.locator(".chip[value=wrong]").click()
    page.locator(".cell[data-status=mismatch]").click()
    panel.locator(".link").first.click()
    expect(panel).to_contain_text("Run it again")
    page.go_back()
    page.reload()
    expect(panel.locator(".link")).to_have_count(2)
    expect(page.get_by_role("searchbox")).to_have_value("pool")
    expect(page.locator(".chip[aria-pressed=true]")).to_contain_text("wrong")
    page.go_back()
    expect(panel).to_be_hidden()
    page.go_back()
    page.go_back()
    expect(page.get_by_role("searchbox")).to_have_value("")
    page.go_back()
    expect(selected).to_have_text("Results")


def test_no_stale_pair_stays_in_the_address(page):
    expect(open_the_crash(page)).to_be_visible()
    tab(page, "Trend")
    assert page.url.endswith("#view=Trend")
    expect(page.locator("#detail")).to_be_hidden()


def test_the_arrow_keys_reach_every_cell_of_rows_that_share_no_column(page):
    page.locator(".chip[value=crash]").click()
    cells = page.locator(".cell")
    expect(cells).to_have_count(2)
    cells.first.focus()
    page.keyboard.press("ArrowDown")
    expect(cells.last).to_be_focused()
    page.keyboard.press("ArrowUp")
    expect(cells.first).to_be_focused()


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
    excerpt = open_the_crash(page).locator("details:has(summary:text('Log excerpt')) pre")
    for text in ("stage lower", "libQnnHtp.so  "):
        expect(excerpt).to_contain_text(text)
    for text in ("GraphHtpSettings", "cpuinfo", "Thread ", "FatalSignalHandler"):
        expect(excerpt).not_to_contain_text(text)


def test_changes_say_against_what_and_how_much(page):
    view = tab(page, "Changes")
    for text in ("last-night", "2 pairs compared, and 1 regression", "torchvision 0.29.0 ->", "fixed (1)"):
        expect(view).to_contain_text(text)


def test_changes_say_that_nothing_broke(page, report, tmp_path):
    runs = report.parent.parent
    command("report", runs / "a", runs / "b", "--against", runs / "b", "--out", tmp_path)
    page.goto((tmp_path / "index.html").as_uri() + "#view=Changes")
    expect(page.locator("main")).to_contain_text("2 pairs compared, and nothing broke")


def test_the_trend_ends_with_this_run_and_has_no_point_for_a_part_of_it(page):
    rows = tab(page, "Trend").locator("tr:has(td)")
    expect(rows).to_have_count(2)
    expect(rows.last).to_contain_text("this run")
    expect(page.locator("svg text.marked")).to_have_count(2)


@pytest.mark.parametrize(
    ("words", "cases"),
    [
        ("int8", ["aborts_on_the_other_soc", "linear"]),
        ("crash", ["aborts_on_the_other_soc", "empty_sum"]),
        ("sm8750 pass", ["linear"]),
    ],
)
def test_search_knows_precisions_statuses_and_socs(page, words, cases):
    page.get_by_role("searchbox").fill(words)
    expect(page.locator(".grid tbody th")).to_have_text(cases)


def test_a_phone_shows_results_and_legible_charts(page):
    page.set_viewport_size({"width": 390, "height": 700})
    assert page.locator("#tabs").bounding_box()["y"] < 140
    for name in ("Results", "Changes", "Op support", "Findings", "Environment", "Trend", "Accuracy"):
        tab(page, name)
        assert page.evaluate("document.documentElement.scrollWidth") <= 390, name
    assert page.locator("svg text").first.bounding_box()["height"] >= 11
    page.mouse.wheel(0, 400)
    expect(page.locator("header")).not_to_be_in_viewport()


def test_each_tab_keeps_its_own_scroll_position(page):
    page.set_viewport_size({"width": 1000, "height": 580})
    tab(page, "Accuracy").evaluate("main => main.scrollTop = 60")
    assert tab(page, "Environment").evaluate("main => main.scrollTop") == 0
    assert tab(page, "Accuracy").evaluate("main => main.scrollTop") == 60


def test_commands_are_quoted_statuses_explained_and_the_lowest_passes_listed(page):
    page.get_by_text("What the statuses mean").click()
    expect(page.get_by_text("some or all ops ran on the CPU")).to_be_visible()
    expect(tab(page, "Environment")).to_contain_text("--filter 'aborts|linear'")
    expect(tab(page, "Accuracy").locator(".pairs .link").first).to_contain_text("linear_ort_qnn_8a8w")


def test_the_summary_gives_a_cause_once_and_in_prose(report):
    summary = report.with_name("summary.md").read_text()
    assert "  - killed by SIGFPE in `libQnnHtp.so`" in summary
    assert "was pass, now mismatch\n" in summary
