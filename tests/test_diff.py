import pytest

from suite.baseline.diff import Change, diff
from suite.core.errors import UsageError
from suite.records.result import EXACT_DB, Output
from tests.report.builders import command, result, write_run


def accurate(*sqnrs):
    return result("accuracy", outputs=[Output(f"y{n}", sqnr_db=sqnr) for n, sqnr in enumerate(sqnrs)])


def test_each_change_is_listed_beside_the_versions(tmp_path, capsys):
    changes = {
        "Broke": ("pass", "crash"),
        "Fails differently": ("error", "crash"),
        "Lost delegation": ("pass", "fallback"),
        "No longer checked": ("pass", "skip"),
        "Fixed": ("mismatch", "pass"),
    }
    old, new = ([result(name[:2], pair[side]) for name, pair in changes.items()] for side in (0, 1))
    old[-1], new[-1] = result("was_wrong", "mismatch"), result("was_wrong")
    runs = write_run(tmp_path / "old", old, torch="2.14.1"), write_run(tmp_path / "new", new)
    assert command("diff", *runs) == 1
    printed = capsys.readouterr().out
    for name, changed in zip(changes, new, strict=True):
        assert f"{name} (1):\n  {changed.id}" in printed
    assert "torch 2.14.1 -> 2.15.0" in printed
    assert "4 regressions in 5 pairs" in printed


@pytest.mark.parametrize(
    ("old", "new", "lost"),
    [((60,), (50,), True), ((60,), (57,), False), ((40, 70), (40, 45), True), ((EXACT_DB,), (140,), False)],
)
def test_lost_accuracy(old, new, lost):
    comparison = diff([accurate(*old)], [accurate(*new)])
    assert [difference.change for difference in comparison.differences] == (
        [Change.LOST_ACCURACY] if lost else []
    )


def test_fixes_known_failures_and_other_selections_are_no_regression(tmp_path):
    old = write_run(tmp_path / "old", [result("a", "crash"), result("b", "error"), result("c")])
    new = write_run(tmp_path / "new", [result("a", "crash"), result("b"), result("d", "crash")])
    assert command("diff", old, new) == 0


def test_another_soc_is_compared_and_named():
    comparison = diff([result()], [result(status="crash", soc="SM8750")])
    assert (comparison.regressions, comparison.settings) == (1, ["soc SM8650 -> SM8750"])


def test_several_socs_are_matched_each_with_its_own():
    results = [result(), result(status="crash", soc="SM8750")]
    comparison = diff(results, results[::-1])
    assert (comparison.compared, comparison.differences) == (2, [])


def test_a_comparison_that_shows_nothing_is_no_success(tmp_path):
    old = write_run(tmp_path / "old", [result("a"), result("b")])
    unfinished = write_run(tmp_path / "new", [result("a")], ids=[result("a").id, result("b").id])
    assert command("diff", old, unfinished) == 3
    with pytest.raises(UsageError, match="no pair in common"):
        command("diff", old, write_run(tmp_path / "other", [result("z")]))
