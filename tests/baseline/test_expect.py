import pickle
from pathlib import Path

import pytest

from suite.baseline import Baseline, Kind, assess, review
from suite.baseline.files import BaselineEntry, BaselineFile, Scope
from suite.baseline.outcome import Outcome
from suite.flows.htp import WAITING_FRAME
from suite.records.result import Attempt, Output, Problem, Stage, Status
from suite.records.runs import Settings, load_run
from tests.report.builders import STACK, command, result, write_run


def expecting(known, **marks):
    scope = Scope.of(known)
    entries = {known.id: BaselineEntry("ops", Outcome.of(known), **marks)}
    return Baseline(Path(), {scope: BaselineFile(Path(), scope, entries=entries)})


def having(status, **fields):
    return result("add", status, **fields)


def wrong(sqnr, problem):
    return having("mismatch", message=f"{sqnr} dB", outputs=[Output("y", sqnr_db=sqnr, problem=problem)])


@pytest.mark.parametrize("status", Status)
def test_without_a_baseline_only_failures_and_fail_on_are_unexpected(status):
    assert assess(having(status), None).unexpected == status.fails
    assert assess(having(status), None, ["skip"]).unexpected == (status.fails or status == "skip")


@pytest.mark.parametrize("was", Status)
@pytest.mark.parametrize("now", Status)
def test_a_changed_status_is_accepted_only_when_the_answer_is_right(was, now):
    right = now in ("pass", "compiled") or (now == "fallback" and (was.fails or was == "skip"))
    assert assess(having(now), expecting(having(was))).unexpected == (now is not was and not right)


@pytest.mark.parametrize(
    ("was", "now", "kind"),
    [
        (having("crash"), having("crash", signal="SIGSEGV"), Kind.DIFFERENT),
        (having("crash"), having("crash", stage=Stage.RUN), Kind.DIFFERENT),
        (having("crash"), having("crash", native_stack=STACK.replace("run_opt", "other")), Kind.DIFFERENT),
        (having("crash"), having("crash", native_stack=STACK.replace("0x7f", "0x55")), Kind.KNOWN),
        (having("crash"), having("crash", native_stack=None), Kind.KNOWN),
        (
            having("crash", native_stack=STACK.replace("GraphPrepare::run_optimize_passes", WAITING_FRAME)),
            having("crash"),
            Kind.KNOWN,
        ),
        (having("error"), having("error", message="something else"), Kind.DIFFERENT),
        (
            having("error", message="in /a/b.py at 0x1f"),
            having("error", message="in /c/d.py at 0x2"),
            Kind.KNOWN,
        ),
        (wrong(3.0, Problem.VALUES), wrong(-2.5, Problem.VALUES), Kind.KNOWN),
        (wrong(3.0, Problem.VALUES), wrong(3.0, Problem.NONFINITE), Kind.KNOWN),
        (wrong(3.0, Problem.VALUES), wrong(3.0, Problem.SHAPE), Kind.DIFFERENT),
        (having("timeout"), having("timeout", stage=Stage.RUN), Kind.KNOWN),
        (having("fallback"), having("fallback", fallback_ops={"aten.pad.default": 2}), Kind.LOST_DELEGATION),
        (having("fallback"), having("fallback", fallback_ops={"aten.cos.default": 1}), Kind.LOST_DELEGATION),
        (having("fallback", fallback_ops={"aten.pad.default": 2}), having("fallback"), Kind.FIXED),
        (having("pass"), having("compiled", fallback_ops={"aten.pad.default": 1}), Kind.LOST_DELEGATION),
        (having("inconclusive", fallback_ops={"aten.pad.default": 1}), having("fallback"), Kind.FIXED),
        (having("mismatch"), having("compiled"), Kind.NOT_RUN),
        (having("error"), having("compiled"), Kind.FIXED),
        (having("crash"), having("crash", attempts=[Attempt(Status.MISMATCH)]), Kind.DIFFERENT),
    ],
)
def test_changes(was, now, kind):
    assert assess(now, expecting(was)).kind is kind


@pytest.mark.parametrize("was", ["inconclusive", "pass", "mismatch"])
def test_only_an_inconclusive_entry_accepts_nothing_to_quantize(was):
    now = having("skip", circumstance="nothing_to_quantize")
    assert assess(now, expecting(having(was))).unexpected == (was != "inconclusive")


def test_fail_on_accepts_only_what_the_baseline_records():
    assert not assess(having("fallback"), expecting(having("fallback")), ["fallback"]).unexpected
    assert assess(having("fallback"), expecting(having("crash")), ["fallback"]).unexpected
    assert assess(having("compiled", fallback_ops={"aten.pad.default": 1}), None, ["fallback"]).unexpected


def test_flaky_excuses_a_pass_and_the_listed_statuses_and_no_more():
    baseline = expecting(having("crash"), flaky=True, also=(Status.TIMEOUT,))
    for now in (having("pass"), having("timeout"), having("crash", signal="SIGABRT")):
        assert assess(now, baseline).kind is Kind.FLAKY
    for now in (having("mismatch"), having("skip")):
        assert assess(now, baseline).unexpected


@pytest.mark.parametrize("other", [{"seed": 1}, {"soc": "SM8750"}, {"flow_options": {"opt": "3"}}])
def test_a_baseline_does_not_stand_for_other_settings(tmp_path, other):
    baseline = pickle.loads(pickle.dumps(expecting(having("crash"))))
    run = load_run(write_run(tmp_path, [having("crash", **other)]))
    assert assess(run.results[0], baseline).kind is Kind.BROKE
    verdict = review([run], baseline)
    assert "has no file for" in verdict.warnings[0]
    assert (verdict.stale, verdict.uncovered) == ([], [run.results[0].id])


@pytest.fixture
def baseline(tmp_path):
    known = [result("a", "crash"), result("b"), result("gone"), result("net", target="models")]
    command("baseline", write_run(tmp_path / "first", known), "--out", tmp_path / "base")
    return Baseline.load(tmp_path / "base")


def test_review_names_fixed_stale_and_uncovered_ids(tmp_path, baseline):
    run = write_run(tmp_path / "run", [result("a"), result("b"), result("c")], torch="2.16.0")
    verdict = review([load_run(run)], baseline)
    assert (verdict.fixed, verdict.stale, verdict.uncovered) == tuple(
        [result(n).id] for n in ("a", "gone", "c")
    )
    assert verdict.strict_failure
    assert "torch 2.15.0 -> 2.16.0" in verdict.lines()[0]


@pytest.mark.parametrize(
    "fields",
    [
        {"narrowed": True},
        {"shard": [1, 2]},
        {"targets": ["opinfo"]},
        {"ids": [result(name).id for name in ("a", "b", "gone")]},
    ],
)
def test_part_of_a_selection_makes_nothing_stale(tmp_path, baseline, fields):
    assert not review(
        [load_run(write_run(tmp_path / "run", [result("b")], **fields))], baseline
    ).strict_failure


def test_all_the_shards_together_do(tmp_path, baseline):
    runs = [write_run(tmp_path / n, [result(n)], shard=[k, 2]) for k, n in enumerate("ab", 1)]
    assert review(list(map(load_run, runs)), baseline).stale == [result("gone").id]


def test_other_inputs_get_a_warning(tmp_path, baseline):
    run = write_run(tmp_path / "run", [result("b")], settings=Settings(dims={"batch": 4}))
    assert "other inputs" in review([load_run(run)], baseline).warnings[0]
