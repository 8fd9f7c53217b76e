"""The page as a maintainer uses it, on runs with two SoCs, a regression, a fix and a new version."""

import pytest
from playwright.sync_api import expect

from suite.records.result import Output
from tests.report.builders import command, result, write_findings, write_run
from tests.report.pages import open_the_crash, tab


def pool(name, status):
    return result(f"pool_{name}", status, "ort_qnn", graph_ops={"aten.avg_pool2d.default": 1})


@pytest.fixture(scope="module")
def report(tmp_path_factory):
    folder = tmp_path_factory.mktemp("nights")
    old = write_run(
        folder / "last-night",
        [pool("breaks", "pass"), pool("mends", "mismatch")],
        environment={"packages": {"torchvision": "0.29.0"}},
    )
    crash = result("empty_sum", "crash", message="killed by SIGFPE in libQnnHtp.so")
    linears = [result("linear", flow=flow) for flow in ("qnn", "ort_qnn")]
    a = write_run(
        folder / "a",
        [crash, pool("breaks", "mismatch"), pool("mends", "pass"), *linears],
        started="2030-01-02T00:00:00+00:00",
    )
    write_findings(a, crash)
    int8 = {"flow": "ort_qnn_8a8w", "precision": "8a8w", "soc": "SM8750"}
    coarse_output = Output("output 0", (4, 8), "float32", 42.0, 30.0)
    b = write_run(
        folder / "b",
        [
            result("aborts_on_the_other_soc", "crash", **int8),
            result("linear", outputs=[coarse_output], **int8),
        ],
        started="2030-01-02T01:00:00+00:00",
        command=["lowercheck", "ops", "--filter", "aborts|linear"],
    )
    command("report", a, b, "--against", old, "--history", b, "--out", folder / "tonight")
    return folder / "tonight/index.html"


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
