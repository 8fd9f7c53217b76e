import ast
import csv
import importlib.metadata
from pathlib import Path
from xml.etree import ElementTree

import pytest
import xmlschema
from markdown_it import MarkdownIt

from suite.records.result import Output, Status
from suite.records.runs import load_run
from suite.report.executorch_csv import write_csv
from suite.report.scrub import scrub
from suite.report.support import support_matrix
from suite.report.text import prose
from suite.report.write import report_of, write_formats
from tests.report.builders import command, result, write_findings, write_run

AWKWARD = "=1+1 <img src=x> ]]> `a``b` | [x](http://example.com) \x00\x1b[31m\ud800\ufffe\n# title"
SCHEMA = xmlschema.XMLSchema(Path(__file__).with_name("junit.xsd"))


def rows(file):
    with file.open(newline="", encoding="utf-8") as stream:
        return list(csv.DictReader(stream))


@pytest.fixture
def awkward(tmp_path):
    fields = {"message": AWKWARD, "python_stack": AWKWARD, "warnings": [AWKWARD], "log": "logs/bytes"}
    results = [
        result(AWKWARD + status, status, AWKWARD, graph_ops={AWKWARD: 1}, **fields) for status in Status
    ]
    run = write_run(tmp_path / "run", results, torch=AWKWARD)
    (run / "logs" / "bytes").write_bytes(bytes(range(256)) * 1000)
    write_findings(run, *results, title=AWKWARD)
    assert command("report", run, "-r", run / "et.csv") == 1
    return run


def test_junit_validates_whatever_the_text(awkward):
    SCHEMA.validate(awkward / "junit.xml")
    (suite,) = ElementTree.parse(awkward / "junit.xml").getroot()
    assert [suite.get(name) for name in ("tests", "failures", "errors", "skipped")] == ["11", "1", "5", "2"]


def test_markdown_keeps_text_as_text(awkward):
    html = MarkdownIt("commonmark").enable("table").render((awkward / "summary.md").read_text())
    assert "&lt;img src=x&gt;" in html
    assert not any(tag in html for tag in ("<img", "<a ", "<h1"))
    assert html.count("<td") == 1 + len(Status)


@pytest.mark.parametrize("name", ["et.csv", "support.csv"])
def test_no_cell_is_a_formula(awkward, name):
    cells = [cell for row in rows(awkward / name) for cell in row.values()]
    assert any(cell.startswith("'=1+1") for cell in cells)
    assert not any(cell.startswith("=") for cell in cells)


@pytest.mark.parametrize("ids", [[], ["test_never_ran"]])
def test_an_empty_or_interrupted_run_is_not_green(tmp_path, ids):
    write_formats(report_of(load_run(write_run(tmp_path, [], ids=ids))), tmp_path)
    SCHEMA.validate(tmp_path / "junit.xml")
    assert ElementTree.parse(tmp_path / "junit.xml").find(".//error") is not None
    assert (tmp_path / "summary.md").read_text().startswith("## ❌")


def test_what_is_new_leads_and_what_is_known_does_not_fail(tmp_path):
    old = write_run(tmp_path / "old", [result("known", "crash"), result("new")], torch="2.14.1")
    new = write_run(tmp_path / "new", [result("known", "crash"), result("new", "error")])
    command("baseline", old, "--out", tmp_path / "base")
    command("report", new, "--baseline", tmp_path / "base", "--against", old)
    summary = (new / "summary.md").read_text()
    assert summary.startswith("## ❌ 1 unexpected result in 2 pairs")
    for text in ("q::GenPad", "lowercheck ops --flow qnn", "torch 2.14.1 -> 2.15.0", "Broke (1)"):
        assert text in summary
    assert "test_known" not in summary
    cases = ElementTree.parse(new / "junit.xml").iter("testcase")
    assert [case[0].tag for case in cases] == ["skipped", "error"]


@pytest.mark.parametrize(
    ("text", "markdown"),
    [
        ("SQNR is -3.5 dB, and fp16 needs 30.", None),
        ("`sum` crashes on `x[1]`.", None),
        ("ask @ann about #12 at www.example.com.", "ask `@ann` about `#12` at `www.example.com`."),
        ("1. a_b *c* :smile: GH-1", "`1`. `a_b *c* :smile: GH-1`"),
        ("an odd ` <b> ``", "an odd ``` ` <b> `` ```"),
    ],
)
def test_prose_has_code_spans_only_where_it_needs_them(text, markdown):
    assert prose(text) == (markdown or text)


def test_the_summary_stays_short(tmp_path):
    command("report", write_run(tmp_path, [result(f"c{n}", "error", message="é" * 9000) for n in range(150)]))
    assert (tmp_path / "summary.md").stat().st_size < 20_000
    assert "and 130 more" in (tmp_path / "summary.md").read_text()


def test_the_csv_has_executorchs_columns_and_values(tmp_path):
    passing = result(delegated_ops={"aten::add": 2}, outputs=[Output("y", sqnr_db=-1.5)], artifact_bytes=1500)
    write_csv(
        [passing, *(result(status=status) for status in ("crash", "mismatch", "inconclusive"))],
        tmp_path / "r",
    )
    first, *others = rows(tmp_path / "r")
    # Read, not imported, which would bring in torch.
    theirs = importlib.metadata.distribution("executorch").locate_file(
        "executorch/backends/test/suite/reporting.py"
    )
    (names,) = [
        ast.literal_eval(node.value)
        for node in ast.parse(theirs.read_text()).body
        if isinstance(node, ast.Assign) and node.targets[0].id == "CSV_FIELD_NAMES"
    ]
    measures = [f"Output {n} {measure}" for n in (0, 1) for measure in ("Error Max", "Error MAE", "SNR")]
    assert list(first) == [*names, *measures, "Error"]
    shown = ("Result", "Delegated", "Delegated Ops", "PTE Size (Kb)", "Output 0 SNR")
    assert [first[name] for name in shown] == ["Pass", "True", "{'aten::add': 2}", "1.500", "-1.500"]
    assert [(row["Result"], row["Result Detail"]) for row in others] == [
        ("Fail", "Lowering Failed"),
        ("Fail", "Output Mismatch"),
        ("Skip", "Inconclusive"),
    ]


def both(status, **fields):
    return result("both", status, graph_ops={"aten.add.default": 1, "aten.pad.default": 1}, **fields)


@pytest.mark.parametrize(
    ("results", "add", "pad"),
    [
        ([both("pass")], "runs", "runs"),
        ([both("crash")], "unclear", "unclear"),
        ([both("crash"), both("pass")], "unclear", "unclear"),
        ([both("crash"), result("add")], "runs", "unclear"),
        ([both("crash"), both("pass"), result("pad", "crash")], "runs", "crashes"),
        ([both("pass"), result("pad"), result("pad", "mismatch")], "runs", "wrong"),
        ([both("fallback", fallback_ops={"aten_pad_default": 1})], "unclear", "falls"),
        ([result("add", "inconclusive"), result("pad", "compiled")], "unclear", "compiles"),
        ([result("add", control=True), result("pad", "invalid")], None, None),
        ([result("add", "error", graph_ops={"aten.add.default": 1, "getitem": 2})], "fails", None),
    ],
)
def test_support_claims_only_what_the_cases_prove(results, add, pad):
    support = {op: cell.support.split()[0] for (op, _), cell in support_matrix(results).items()}
    assert (support.get("aten.add.default"), support.get("aten.pad.default")) == (add, pad)


def test_the_support_csv_leads_to_its_cases(tmp_path):
    command("report", write_run(tmp_path, [result(), result(status="crash", soc="SM8750")]))
    assert [(row["soc"], row["support"], row["cases"]) for row in rows(tmp_path / "support.csv")] == [
        ("SM8650", "runs on the HTP simulator", result().id),
        ("SM8750", "crashes", result().id),
    ]


@pytest.mark.parametrize(
    ("text", "scrubbed"),
    [
        ('File "/home/ann/env/lib/python3.11/site-packages/torch/a.py"', 'File "<site-packages>/torch/a.py"'),
        ("(0x7f in /home/ann/secret/libQnnHtp.so)", "(0x7f in <path>/libQnnHtp.so)"),
        ("HOME=/Users/ann", "HOME=<path>"),
        ("file:///mnt/team/model.onnx", "file://<path>/model.onnx"),
        ("node /features/0/Conv, 1/2, https://example.com/home/ann, /usr/lib/libc.so", None),
    ],
)
def test_scrub(text, scrubbed):
    assert scrub(text) == (scrubbed or text)


def test_scrub_makes_the_working_folder_relative(tmp_path, monkeypatch):
    (tmp_path / "my café").mkdir()
    monkeypatch.chdir(tmp_path / "my café")
    assert scrub(f"lowercheck '{Path.cwd()}/cases/a.py'") == "lowercheck './cases/a.py'"


def test_no_report_holds_a_local_path(tmp_path):
    path = "/home/ann/cases.py"
    failing = result(status="error", message=f"in {path}", python_stack=path, target=path)
    command("report", write_run(tmp_path, [failing], command=["lowercheck", path]), "-r", tmp_path / "et.csv")
    for name in ("index.html", "summary.md", "junit.xml", "et.csv"):
        assert "/home/ann" not in (tmp_path / name).read_text()
    assert "lowercheck '<path>/cases.py' --flow" in (tmp_path / "summary.md").read_text()


@pytest.mark.parametrize("status", ["pass", "skip"])
def test_a_clean_shards_own_reports_agree_with_its_exit_status(tmp_path, status):
    report = report_of(load_run(write_run(tmp_path, [result(status=status)], shard=[1, 3])))
    write_formats(report, tmp_path)
    assert report.exit == 0 and "<error" not in (tmp_path / "junit.xml").read_text()
    assert command("report", tmp_path) == 3
