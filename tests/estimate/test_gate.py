"""Cycles in baselines and in `diff`."""

import tomllib

import pytest

from suite.baseline import Baseline, Kind, assess, review
from suite.baseline.diff import Change, diff
from suite.baseline.update import update
from suite.core.errors import UsageError
from suite.records.cost import Cost
from suite.records.runs import load_run
from tests.estimate.builders import cost, taking
from tests.report.builders import command, result, write_run

ID = "test_add_qnn_float32"


def recorded(folder, *results):
    update(folder, results, [])
    return tomllib.loads((folder / "SM8650-qnn.toml").read_text()).get("cycles", {})


@pytest.mark.parametrize(
    ("now", "kind"),
    [
        (taking(1_040_000), Kind.EXPECTED),
        (taking(1_060_000), Kind.SLOWER),
        (taking(1_060_000, status="compiled"), Kind.SLOWER),
        (taking(900_000), Kind.FASTER),
        (taking(2_000_000, status="mismatch"), Kind.BROKE),
        (taking(500_000, status="fallback"), Kind.LOST_DELEGATION),
        (result(partitions=1), Kind.EXPECTED),
        (taking(0, cost=Cost(why_missing="the process was killed")), Kind.UNCHECKED),
        (taking(0, cost=cost(cycles=500_000, complete=False)), Kind.EXPECTED),
    ],
)
def test_a_baseline_and_diff_agree_on_what_is_slower(tmp_path, now, kind):
    was = taking(1_000_000)
    assert recorded(tmp_path, was) == {ID: 1_000_000}
    assert assess(now, Baseline.load(tmp_path)).kind is kind
    changes = [difference.change for difference in diff([was], [now]).differences]
    assert (Change.SLOWER in changes, Change.FASTER in changes) == (kind is Kind.SLOWER, kind is Kind.FASTER)


def test_an_op_that_leaves_the_cpu_may_add_cycles(tmp_path):
    recorded(tmp_path, taking(1_000_000, status="fallback"))
    assert assess(taking(3_000_000), Baseline.load(tmp_path)).kind is Kind.FIXED
    assert recorded(tmp_path, taking(3_000_000)) == {ID: 3_000_000}


def test_a_known_wrong_answer_is_still_held_to_its_speed(tmp_path):
    on_cpu = {"fallback_ops": {"aten.pad.default": 1}}
    recorded(tmp_path, taking(1_000_000, status="mismatch", **on_cpu))
    assert assess(taking(2_000_000, status="mismatch", **on_cpu), Baseline.load(tmp_path)).kind is Kind.SLOWER


def test_an_update_keeps_the_cycles_until_they_move(tmp_path):
    recorded(tmp_path, taking(1_000_000))
    assert recorded(tmp_path, taking(1_040_000)) == recorded(tmp_path, result()) == {ID: 1_000_000}
    assert recorded(tmp_path, taking(1_080_000)) == {ID: 1_080_000}


def test_cycles_that_were_edited_to_nothing_are_refused(tmp_path):
    recorded(tmp_path, taking(1_000_000))
    file = tmp_path / "SM8650-qnn.toml"
    file.write_text(file.read_text().replace("1000000", "0"))
    with pytest.raises(UsageError, match="must be more than 0"):
        Baseline.load(tmp_path)


def test_a_run_without_estimates_is_told_that_speed_went_unchecked(tmp_path):
    recorded(tmp_path / "known", taking(1_000_000))
    run = load_run(write_run(tmp_path / "run", [result(partitions=1)]))
    assert "their speed went unchecked" in " ".join(review([run], Baseline.load(tmp_path / "known")).warnings)


def test_diff_and_the_gate_exit_1_for_a_slower_model(tmp_path, capsys):
    old, new = (write_run(tmp_path / str(cycles), [taking(cycles)]) for cycles in (1_000_000, 1_500_000))
    assert command("diff", old, new) == 1
    assert (
        f"Slower (1):\n  {ID}: the estimated cycles went from 1,000,000 to 1,500,000 (+50%)"
        in capsys.readouterr().out
    )
    assert command("diff", new, old) == 0
    command("baseline", old, "--out", tmp_path / "known")
    assert command("report", new, "--baseline", tmp_path / "known", "--out", tmp_path / "report") == 1
    assert "### Slower (1)" in (tmp_path / "report/summary.md").read_text()
