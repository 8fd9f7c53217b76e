"""The reviews of the published findings are applied, and their experiments give what they claim."""

from collections import defaultdict

import pytest

from benchmarks.published import FINDINGS
from benchmarks.reviews import EXPERIMENTS_FILE, reviews
from suite.records.findings import read_finding_records
from suite.records.runs import load_run

LEADS = {form.dir: lead for lead in read_finding_records(FINDINGS / "findings.json") for form in lead.forms}
BY_FLOW = defaultdict(list)
for review in reviews().values():
    if review.flow:
        BY_FLOW[review.flow].append(review)


def test_each_review_is_in_its_published_finding():
    for name, review in reviews().items():
        finding = LEADS[name]
        assert finding.dir == (review.same_as or name)
        if not review.same_as:
            assert review.subject in finding.title and review.cause == finding.reviewed_cause, name
            assert review.owner in ("", finding.owner) and review.root in ("", finding.root), name
            assert review.workaround in ("", finding.workaround), name
            assert not (review.rejects_root and finding.root), name


@pytest.mark.full
@pytest.mark.parametrize("flow", BY_FLOW)
def test_the_experiments_fail_and_pass_as_their_reviews_say(lowercheck, tmp_path, flow):
    fails = {f"experiment_{name}": True for review in BY_FLOW[flow] for name in review.fails}
    fails |= {f"experiment_{name}": False for review in BY_FLOW[flow] for name in review.passes}
    chosen = f"^test_({'|'.join(fails)})_{flow}_"
    lowercheck(EXPERIMENTS_FILE, "--flow", flow, "--filter", chosen, "--no-estimate", "-n", 1, "--out", "run")
    results = load_run(tmp_path / "run").results
    failed = {result.case for result in results if result.status in ("mismatch", "error", "crash")}
    passed = {result.case for result in results if result.status == "pass"}
    assert (failed, passed) == (
        {case for case in fails if fails[case]},
        {case for case in fails if not fails[case]},
    )
