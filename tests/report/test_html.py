import pytest
from playwright.sync_api import expect

from tests.report.builders import command, result, write_findings, write_run

MARKUP = "</script><!--<img src=x onerror=alert(1)>"


@pytest.fixture(scope="module")
def report(tmp_path_factory):
    folder = tmp_path_factory.mktemp("html")
    filler = [result(f"z{n:03}") for n in range(300)]
    crash = result("addmm", "crash", log="logs/a.log", message="in /home/ann/a.py", hint="Try another shape")
    same = [*filler, result("pad", "mismatch"), result("pad", "fallback", "ort_qnn")]
    same.append(result(MARKUP, "error", message=MARKUP, source="javascript:alert(1)", warnings=[MARKUP]))
    old = write_run(folder / "old", [*same, result("addmm")], torch="2.14.1")
    new = write_run(folder / "new", [*same, crash], started="2030-01-02T00:00:00+00:00")
    (new / "logs" / "a.log").write_bytes(
        b"[ERROR] the cause\n" + b"noise \xff /home/ann/x\n" * 900 + b"the end"
    )
    write_findings(new, crash)
    (new / "triage/one/issue.md").write_text(f"# {MARKUP}\n\n[a](javascript:alert(1)) ![b](http://c.invalid)")
    command("baseline", old, "--out", folder / "base")
    command("report", new, "--baseline", folder / "base", "--against", old)
    return new / "index.html"


def test_what_is_new_comes_first_and_opens_by_keyboard(page):
    expect(page.locator("h1")).to_have_text("1 unexpected result in 304 pairs")
    expect(page.locator(".cell[tabindex='0']")).to_have_count(1)
    first = page.locator(".cell").first
    first.focus()
    for key in ("ArrowDown", "ArrowLeft", "ArrowRight", "ArrowUp", "Enter"):
        page.keyboard.press(key)
    panel = page.locator("#detail")
    for text in ("SIGFPE at lower", "Try another shape", "GraphPrepare", "the cause", "the end", "--filter"):
        expect(panel).to_contain_text(text)
    expect(panel).not_to_contain_text("/home/ann")
    page.keyboard.press("Escape")
    expect(panel).to_be_hidden()
    expect(first).to_be_focused()


def test_search_and_filters_reach_rows_that_are_not_drawn(page):
    rows = page.locator(".grid tbody th")
    assert rows.count() < 300
    page.keyboard.press("/")
    page.keyboard.type("Z299")
    expect(rows).to_have_text(["z299"])
    page.get_by_role("searchbox").fill("")
    page.locator(".chip[data-status=fallback]").click()
    expect(rows).to_have_text(["pad"])
    page.locator(".cell[data-status=fallback]").click()
    page.reload()
    expect(page.locator("#detail")).to_contain_text("aten.pad.default")


def test_markup_stays_text(page):
    page.locator(".cell[data-status=error]").click()
    expect(page.locator("#detail pre").first).to_have_text(MARKUP)
    expect(page.locator("img, a[href^=javascript]")).to_have_count(0)


def test_a_support_cell_leads_to_its_cases(page):
    page.get_by_role("tab", name="Op support").click()
    page.get_by_label("aten.pad.default, executorch fp16 on SM8650: wrong").click()
    page.locator("#detail .link").click()
    expect(page.locator("#detail")).to_contain_text("3 dB")
    expect(page.locator("#detail")).to_contain_text("at run (first wrong in the backend)")


def test_the_other_views_open_by_keyboard(page):
    page.get_by_role("tab", name="Results").focus()
    for text in (
        "was pass, now crash",
        "aten.addmm",
        "failed 4 of 5",
        "median 60 dB",
        "2.14.1 → 2.15.0",
        "2.51.0",
    ):
        page.keyboard.press("ArrowRight")
        expect(page.locator("main")).to_contain_text(text)


def test_the_theme_follows_the_system_and_the_button(page):
    page.emulate_media(color_scheme="dark")
    expect(page.locator("body")).to_have_css("background-color", "rgb(15, 19, 24)")
    page.locator("#theme").click()
    expect(page.locator("body")).to_have_css("background-color", "rgb(255, 255, 255)")
    page.reload()
    expect(page.locator("body")).to_have_css("background-color", "rgb(255, 255, 255)")


def test_markup_in_a_draft_stays_text(page):
    page.get_by_role("tab", name="Findings").click()
    page.get_by_role("link", name="Draft").click()
    expect(page.locator(".draft")).to_contain_text(MARKUP)
    expect(page.locator("img, .draft a")).to_have_count(0)
