import itertools

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from suite.baseline import Baseline, assess
from suite.core.errors import UsageError
from suite.records.result import Attempt, Status
from suite.records.runs import Settings
from tests.report.builders import command, result, write_run

FIRST = [result("b", "error"), result("a", "crash"), result("c"), result("d", "fallback"), result("e")]
A, B, C = (f"test_{name}_qnn_float32" for name in "abc")


@pytest.fixture
def file(tmp_path):
    return tmp_path / "base" / "SM8650-qnn.toml"


@pytest.fixture
def record(tmp_path, file):
    numbers = itertools.count()

    def record(results, *options, **fields):
        run = write_run(tmp_path / f"run{next(numbers)}", results, **fields)
        assert command("baseline", run, "--out", file.parent, *options) == 0
        return Baseline.load(file.parent)

    record(FIRST)
    return record


def edit(file, old, new):
    text = file.read_text()
    assert old in text
    file.write_text(text.replace(old, new, 1))


def test_a_run_matches_its_own_baseline_whatever_the_order(record, file):
    before = file.read_text()
    baseline = record(FIRST[::-1])
    assert file.read_text() == before
    assert before.index(A) < before.index(B)
    assert not any(assess(recorded, baseline).unexpected for recorded in FIRST)


@settings(max_examples=25, deadline=None)
@given(text=st.text(min_size=1) | st.sampled_from(['a"#b', "x\x1b[0m\\", "[known.x]", "'''"]))
def test_any_text_survives_two_updates(tmp_path_factory, text):
    folder = tmp_path_factory.mktemp("text")
    results = [result(text, "error", message=text), result(text + "2", "fallback", fallback_ops={text: 1})]
    results = [*results, result(text + "3")]
    run = write_run(folder / "run", results)
    for _ in range(2):
        command("baseline", run, "--out", folder / "base")
    baseline = Baseline.load(folder / "base")
    assert [assess(recorded, baseline).kind for recorded in results] == [
        "known failure",
        *["as expected"] * 2,
    ]


def test_an_update_keeps_what_people_wrote_beside_its_entry(record, file):
    edit(file, f"[known.{A}]", f'# above a\n[known.{A}]  # beside a\nnote = """see #1\n[x]"""\nissue = 7')
    edit(file, f"[known.{B}]", f"# above b\n[known.{B}]\nflaky = true  # one night in ten")
    edit(file, 'stage = "lower"', 'stage = "lower"  # in the optimizer')
    edit(file, f'"{C}",', f'"{C}",  # was broken once')
    file.write_text(file.read_text() + "# the end\n")

    record([result("a"), result("b"), result("c", "mismatch"), result("aa", "crash")], narrowed=True)
    baseline = record([result("z")], narrowed=True)

    text = file.read_text()
    assert f"# above a\n# in the optimizer\n[known.{A}]  # beside a\n" in text
    assert f"# above b\n[known.{B}]" in text
    assert "flaky = true  # one night in ten" in text
    assert f"[known.{C}]  # was broken once" in text
    assert text.endswith("# the end\n")
    fixed, flaky = baseline.entry(result("a")), baseline.entry(result("b"))
    assert (fixed.outcome.status, fixed.notes) == ("pass", {"note": "see #1\n[x]", "issue": 7})
    assert flaky.outcome.status == "error"
    assert baseline.entry(result("d")).outcome.fallback_ops == {"aten.pad.default": 1}


def test_prune_removes_only_stale_entries_that_nobody_wrote_on(record, file):
    edit(file, f"[known.{A}]", f'[known.{A}]\nnote = "mine"')
    assert record([result("c")]).entry(result("b"))
    record([result("c")], "--prune")
    assert (A in file.read_text(), B in file.read_text()) == (True, False)


def test_attempts_that_disagree_are_recorded_as_flaky(record):
    attempts = [Attempt(Status.TIMEOUT), Attempt(Status.CRASH)]
    wavering = result("c", "crash", attempts=attempts)
    baseline = record([wavering])
    assert baseline.entry(wavering).also == (Status.TIMEOUT,)
    assert not assess(wavering, baseline).unexpected


@pytest.mark.parametrize(
    ("first", "second", "flaky"),
    [
        ("SIGSEGV, under ScaleOffsetInterface", "SIGSEGV, under continue_execution_fast", True),
        ("SIGSEGV, under ScaleOffsetInterface", "SIGSEGV, under ScaleOffsetInterface", False),
        ("SIGABRT: bad pointer 0x55d0", "SIGABRT: bad pointer 0x7f3a", False),
    ],
)
def test_a_crash_that_moves_between_attempts_is_recorded_as_flaky(record, first, second, flaky):
    attempts = [Attempt(Status.CRASH, message=f"killed by {signal}") for signal in (first, second)]
    crashed = result("c", "crash", attempts=attempts)
    assert record([crashed]).entry(crashed).flaky is flaky


def test_a_compile_only_run_does_not_erase_what_running_showed(record):
    baseline = record([result("c", "compiled")], settings=Settings(compile_only=True))
    assert baseline.entry(result("c")).outcome.status == "pass"


def test_each_seed_and_option_gets_its_own_file(record):
    record([result("a", seed=1)])
    baseline = record([result("a", flow_options={"opt": "../3"})])
    assert len(baseline.files) == 3
    assert baseline.entry(result("a")).outcome.status == "crash"


def test_runs_of_two_toolchains_are_refused(tmp_path):
    runs = [write_run(tmp_path / torch, [result(torch)], torch=torch) for torch in "12"]
    with pytest.raises(UsageError, match="torch 1 -> 2"):
        command("baseline", *runs, "--out", tmp_path / "base")
    assert not (tmp_path / "base").exists()


def test_a_file_saved_on_windows_reads_and_updates_the_same(record, file):
    before, text = Baseline.load(file.parent), file.read_text()
    file.write_bytes(text.replace("\n", "\r\n").encode("utf-8-sig"))
    assert Baseline.load(file.parent) == before
    record(FIRST)
    assert file.read_text() == text


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ('"crash"', '"crsh"', f"{A}.*Did you mean 'crash'"),
        ('stage = "lower"', "flakey = true", f"{A}.*Did you mean 'flaky'"),
        ('stage = "lower"', 'flaky = "yes"', f"{A}.*true, false"),
        ('status = "crash"', "", f"{A}.*status is missing"),
        ('status = "crash"', 'status = "pass"\nflaky = true', f"{A}.*how it may fail"),
        (f'"{C}"', f'"{A}"', f"{A} is listed twice"),
        ("seed = 0", 'seed = "0"', "whole number"),
        ("seed = 0", "seed =", r"line \d+"),
        ("format = 1", "format = 2", "newer"),
    ],
)
def test_a_mistake_is_named_and_the_file_left_alone(record, file, old, new, message):
    edit(file, old, new)
    before = file.read_text()
    with pytest.raises(UsageError, match=f"{file.name}.*{message}"):
        record(FIRST)
    assert file.read_text() == before


def test_a_folder_without_files_is_no_baseline(tmp_path):
    with pytest.raises(UsageError, match="not a baseline"):
        Baseline.load(tmp_path / "typo")
