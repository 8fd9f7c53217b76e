"""What the result says when the process dies between a generating model's graphs."""

from pathlib import Path

import pytest

from suite.isolation import watch
from suite.pair.endings import ChildNotes, result_of
from suite.pair.spec import Pair, PairRequest
from suite.records.runs import Settings
from tests.generation.tiny_generators import case_of


@pytest.mark.parametrize(
    ("ending", "warnings"),
    [
        (watch.Finished(), []),
        (
            watch.Crashed("SIGKILL"),
            ["the check went no further than this mismatch: the process was killed by SIGKILL"],
        ),
    ],
)
def test_a_death_after_a_graphs_mismatch_is_a_warning(tmp_path, ending, warnings):
    request = PairRequest(Pair(case_of(Path("model")), "ort_qnn"), Settings(generate=4))
    fields = {"status": "mismatch", "stage": "run", "graph": "prefill", "message": "prefill graph: wrong"}
    report = watch.ChildReport(ending, fields, b"", None, None, seconds=1.0, peak_rss_mb=1.0)
    result = result_of(request, report, ChildNotes(), tmp_path)
    assert (result.status, result.message) == ("mismatch", "prefill graph: wrong")
    assert list(result.warnings) == warnings
