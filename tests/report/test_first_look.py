"""What a maintainer needs on opening a nightly's page, and from a link that a colleague sent."""

import json
import shlex
from argparse import ArgumentParser
from dataclasses import replace

import pytest
from playwright.sync_api import expect

from suite.cli import triage
from suite.records.result import REQUIREMENT, Accuracy, Output, Problem, Stage
from tests.report.builders import STACK, command, result, write_findings, write_run
from tests.report.pages import tab

EXACT = Output("output 0", (2, 3), "float32", 300.0, 30.0)
OLD_MESSAGE = "node 'aten_pad_7' of shape [1, 3, 224] was refused"
NEW_MESSAGE = "tensor 'val_12' needs 9437184 bytes of TCM"
WAITING_THREAD = "Thread 0x01 (most recent call first):\n" + '  File "a.py", line 1 in wait\n' * 200
CRASHED_THREAD = 'Current thread 0x02 (most recent call first):\n  File "b.py", line 2 in compile_func\n'
CRASH = result(
    "addmm",
    "crash",
    log="logs/crash.log",
    native_stack=f"{STACK}frame #4: (anonymous namespace)::tile(int) + 0x9 (0x7f03 in /opt/qnn/libQnnHtp.so)",
    python_stack=WAITING_THREAD + CRASHED_THREAD + '  File "c.py", line 3 in outer\n' * 200,
)
UNDRAFTED = result("slow_conv", "timeout")
UNCHANGED = [
    *(result(name) for name in ("mul", "matmul", "index_put_accumulate", "exp")),
    result("exact", outputs=[EXACT]),
    result("argmax", "skip", outputs=[EXACT], accuracy=[Accuracy(name="output 0", backend={"sqnr": 300.0})]),
    result("shape", "mismatch", outputs=[EXACT, Output("output 1", problem=Problem.SHAPE)]),
    result("nan", "mismatch", outputs=[replace(EXACT, problem=Problem.NONFINITE)]),
    result("model", "mismatch", rung=REQUIREMENT, stage=Stage.QUANTIZE, missed=["cosine"]),
    result("raises", "error", message="the simulator gave up", python_stack="File\n" * 200 + "KeyError: 7"),
    UNDRAFTED,
]


def write_three_findings(run):
    write_findings(run, CRASH)
    file = run / "triage/findings.json"
    (drafted,) = json.loads(file.read_text())
    drafted |= {
        "root": "`FoldAddmm`",
        "evidence": "The graph is right before `FoldAddmm`, and wrong after it.",
        "nearest_pass": "an inner size of 1",
        "real_models": ["timm/resnet18"],
    }
    listed = {"signature": "t", "title": "conv times out", "status": "timeout", "ids": [UNDRAFTED.id]}
    listed |= {"note": "left out by --max-findings", "root": "`Conv2d`", "kind": "missing feature"}
    deleted = {
        "signature": "u",
        "title": "a draft that was deleted",
        "dir": "gone",
        "ruled_out": ["Not QNN."],
    }
    file.write_text(json.dumps([drafted, listed, deleted]))


@pytest.fixture(scope="module")
def report(tmp_path_factory):
    """A night on two SoCs whose failures the baseline knows, though three are worse than the night before."""
    folder = tmp_path_factory.mktemp("night")
    was = [CRASH, result("pad", "error", message=OLD_MESSAGE), result("relu")]
    old = write_run(folder / "old", [*UNCHANGED, *was, result("addmm", soc="SM8750")])
    coarser = result("relu", outputs=[replace(EXACT, sqnr_db=40.0)])
    first = write_run(
        folder / "first", [*UNCHANGED, CRASH, result("pad", "error", message=NEW_MESSAGE), coarser]
    )
    (first / "logs/crash.log").write_text("a routine line\n" * 150 + "the last words")
    write_three_findings(first)
    second = write_run(folder / "second", [replace(CRASH, soc="SM8750")])
    command("baseline", first, second, "--out", folder / "base")
    out = folder / "it's $HOME"
    assert (
        command("report", first, second, "--baseline", folder / "base", "--against", old, "--out", out) == 0
    )
    return out / "index.html"


def open_cell(page, label):
    page.get_by_label(label).click()
    return page.locator("#detail")


def visit(page, report, address):
    page.goto(f"{report.as_uri()}#{address}")
    return page.locator("#detail")


def is_in_sight(box, text):
    """Tell whether some text of a scrolling box lies inside the part of the box that shows."""
    return box.evaluate(
        """async (box, text) => {
            await new Promise(requestAnimationFrame);
            const range = new Range(), start = box.textContent.indexOf(text);
            range.setStart(box.firstChild, start);
            range.setEnd(box.firstChild, start + text.length);
            const inner = range.getBoundingClientRect(), outer = box.getBoundingClientRect();
            return inner.top >= outer.top && inner.bottom <= outer.bottom;
        }""",
        text,
    )


def test_regressions_head_the_page_and_their_messages_are_in_changes(page, report):
    headline = "3 regressions since the earlier run, though no unexpected result in 15 pairs"
    expect(page.locator("h1.doubt")).to_have_text(headline)
    assert page.locator(".grid tbody th").all_inner_texts()[:3] == ["addmm", "pad", "relu"]
    expect(page.locator(".cell", has_text="WORSE")).to_have_count(3)
    expect(open_cell(page, "relu on qnn")).to_contain_text("lost accuracy: output 0: 60.0 dB -> 40.0 dB")

    page.get_by_role("link", name="broke (1), fails differently (1), lost accuracy (1)").click()
    expect(page.locator("main h2").first).to_have_text("Against the earlier run")
    change = f"was error at lower ({OLD_MESSAGE}), now error at lower ({NEW_MESSAGE})"
    expect(page.locator("main")).to_contain_text(change)

    summary = report.with_name("summary.md").read_text()
    assert summary.startswith(f"## ⚠️ {headline}")
    assert "### Fails differently (1)" in summary and "9437184 bytes" in summary


@pytest.mark.full
def test_a_change_from_the_baseline_has_messages_wherever_a_run_recorded_them(page, report, tmp_path):
    runs = report.parent.parent
    for name, earlier, was in [
        ("compared", ["--against", runs / "first"], NEW_MESSAGE),
        ("alone", [], "signature: tensor NODE needs N bytes of TCM"),
    ]:
        mended = write_run(tmp_path / name, [result("pad")])
        command("report", mended, "--baseline", runs / "base", *earlier)
        visit(page, mended / "index.html", "view=Changes")
        expect(page.locator("main .pairs").first).to_contain_text(f"was error at lower ({was}), now pass")


@pytest.mark.full
def test_a_failure_leads_to_a_finding_on_another_soc_and_to_triage(page, report):
    panel = open_cell(page, "addmm on qnn · SM8750")
    expect(panel).to_contain_text("The same case has a finding on qnn · SM8650")
    program, name, *words = shlex.split(panel.locator("pre", has_text="lowercheck triage").inner_text())
    parser = ArgumentParser()
    triage.add_arguments(parser)
    arguments = parser.parse_args(words)
    assert (program, name) == ("lowercheck", "triage")
    assert (arguments.run, arguments.filter) == (report.parent, f"^{CRASH.id}$")
    panel.get_by_role("link", name="SIGFPE while lowering addmm").click()
    expect(panel.locator("h2")).to_have_text("SIGFPE while lowering addmm")

    expect(open_cell(page, "model on qnn")).to_contain_text("lowercheck explain ops --flow qnn")
    expect(panel).not_to_contain_text("lowercheck triage")
    expect(open_cell(page, "addmm on qnn · SM8650")).to_contain_text("Nearest pass")
    expect(panel).not_to_contain_text("lowercheck triage")

    # A page that was not opened from a file cannot know its folder.
    page.goto("about:blank")
    page.set_content(report.read_text())
    expect(open_cell(page, "raises on qnn")).to_contain_text("lowercheck triage RUN --filter")


def test_a_finding_shows_its_evidence_and_why_it_has_no_draft(page):
    cards = tab(page, "Findings").locator(".card")
    drafted, listed, deleted = cards.all_inner_texts()
    for line in (
        "Root: FoldAddmm",
        "Evidence: The graph is right before",
        "Nearest pass: an inner size of 1",
    ):
        assert line in drafted
    assert "Real models: timm/resnet18" in drafted and "No draft" not in drafted
    assert "No draft: left out by --max-findings" in listed and "not proven: Conv2d" in listed
    assert "No draft: triage/gone/issue.md is no longer in" in deleted and "Ruled out: Not QNN." in deleted
    page.get_by_role("button", name="missing feature").click()
    expect(cards.locator("h2")).to_have_text(["conv times out"])


@pytest.mark.full
def test_the_faulting_frames_and_the_end_of_the_log_are_in_sight(page):
    panel = open_cell(page, "addmm on qnn · SM8650")
    frames = panel.locator("section:has(h3:text('Faulting frames')) pre")
    expect(frames).to_be_in_viewport(ratio=1)
    expected = ["libQnnHtp.so  GraphPrepare::run_optimize_passes + 0x12", "libQnnHtp.so  tile + 0x9"]
    assert frames.inner_text().splitlines() == expected
    assert is_in_sight(panel.locator("details:has(summary:text('Log excerpt')) pre"), "the last words")
    python_stack = panel.locator("details:has(summary:text('Python stack')) pre")
    panel.get_by_text("Python stack").click()
    assert is_in_sight(python_stack, "compile_func")
    expect(open_cell(page, "raises on qnn")).to_contain_text("KeyError")
    assert is_in_sight(python_stack, "KeyError: 7")


@pytest.mark.full
def test_a_search_matches_words_and_not_their_middles(page):
    searches = [
        ("Results", "mul", ["matmul", "mul"]),
        ("Results", "exp", ["exp"]),
        ("Results", "simul", ["raises"]),
        ("Results", "aten.mul.", ["mul"]),
        ("Results", "(", []),
        ("Op support", "MUL", ["aten.matmul.default", "aten.mul.default"]),
    ]
    for view, words, rows in searches:
        tab(page, view).get_by_role("searchbox").fill(words)
        assert sorted(page.locator(".grid tbody th").all_inner_texts()) == rows, words
    findings = tab(page, "Findings")
    for words, count in [("resnet", 1), ("owe", 0)]:
        findings.get_by_role("searchbox").fill(words)
        expect(findings.locator(".card")).to_have_count(count)


def test_only_a_pair_that_was_compared_in_full_is_exact(page):
    expect(page.locator(".cell", has_text="exact")).to_have_count(1)
    expect(open_cell(page, "argmax on qnn")).to_contain_text("does not apply")
    expect(page.locator("#detail")).not_to_contain_text("exact")
    tab(page, "Accuracy").get_by_label("exact: 1 pair").click()
    expect(page.locator("#detail .link")).to_have_text(["test_exact_qnn_float32"])


@pytest.mark.full
def test_an_address_opens_the_same_thing_in_a_report_with_other_flows(page, report, tmp_path):
    panel, addresses = page.locator("#detail"), {}
    for view, label, text in [
        ("Results", "addmm on qnn · SM8750", "qnn · SM8750 · seed 0"),
        ("Op support", "aten.addmm.default, executorch fp16 on SM8750", "fp16 on SM8750"),
        ("Accuracy", "exact: 1 pair", "test_exact_qnn_float32"),
    ]:
        tab(page, view).get_by_label(label).click()
        addresses[page.url.partition("#")[2]] = text
    tab(page, "Findings").get_by_role("link", name="Draft").click()
    addresses[page.url.partition("#")[2]] = "the draft"

    # This run's flow, SoC and finding come before those that the report had.
    crash = result("addmm", "crash", "a_new_flow", soc="SM8550")
    earlier = write_run(tmp_path / "earlier", [crash], started="2029-01-01T00:00:00+00:00")
    (earlier / "triage").mkdir()
    (earlier / "triage/findings.json").write_text(json.dumps([{"signature": "s", "title": "another"}]))
    command("report", earlier, report.parent, "--out", tmp_path / "wider")
    for address, text in addresses.items():
        visit(page, tmp_path / "wider/index.html", address)
        expect(panel).to_contain_text(text)


@pytest.mark.full
def test_an_older_address_still_opens_and_a_foreign_one_says_what_is_absent(page, report):
    for address, text in [
        (f"pair={CRASH.id}&column=1", "qnn · SM8750 · seed 0"),
        (f"pair={CRASH.id}&column=9", "qnn · SM8650 · seed 0"),
        ("view=Op+support&list=op:1:aten.addmm.default", "fp16 on SM8750"),
        ("view=Accuracy&list=sqnr:0:23", "test_exact_qnn_float32"),
        ("view=Findings&finding=1", "conv times out"),
        ("view=Findings&draft=0", "the draft"),
        (f"pair={CRASH.id}&on=SM8550", "The link is to this pair on SM8550. This report shows it on SM8650."),
        ("pair=test_gone", "does not have the pair test_gone"),
        ("finding=7", "does not have the finding 7"),
    ]:
        expect(visit(page, report, address)).to_contain_text(text)
        assert "column=" not in page.url and "list=" not in page.url


@pytest.mark.full
def test_copy_works_without_the_clipboard_api_and_says_when_it_cannot(page, report):
    page.context.grant_permissions(["clipboard-read", "clipboard-write"])
    page.evaluate("""() => {
        window.realClipboard = navigator.clipboard;
        Object.defineProperty(navigator, "clipboard", { value: undefined });
    }""")
    panel = visit(page, report, "draft=one")
    panel.get_by_role("button", name="Copy").click()
    expect(panel.get_by_role("button", name="Copied")).to_be_focused()
    assert page.evaluate("realClipboard.readText()") == "the draft"

    page.evaluate("() => { document.execCommand = () => false; }")
    open_cell(page, "relu on qnn").get_by_role("button", name="Copy", exact=True).click()
    expect(panel.get_by_role("alert")).to_contain_text("Press Ctrl+C")
    expect(panel).not_to_contain_text("Copied")
    page.keyboard.press("Control+c")
    assert page.evaluate("realClipboard.readText()").startswith("lowercheck ops --flow qnn --filter")
