from contextlib import closing
from pathlib import Path

import pytest

from suite.pair.spec import Pair, PairRequest
from suite.probes.failure import Failure
from suite.probes.prober import Prober
from suite.probes.symptom import Symptom
from suite.records.runs import Settings
from suite.sources import SUITES, CaseRef

CASES = Path(__file__).with_name("cases")


@pytest.fixture(scope="session")
def prober(tmp_path_factory):
    flows = [
        "qnn",
        "qnn_8a8w",
        "ort_qnn",
        "ort_qnn_8a8w",
        "portable",
        "ort_cpu",
        "qnn_16a8w",
        "ort_qnn_16a8w",
    ]
    with closing(Prober(flows, [], tmp_path_factory.mktemp("cache"), {})) as shared:
        yield shared


@pytest.fixture(scope="session")
def pair(prober):
    """Runs a case of tests/triage/cases, a module or a model file, and returns it as triage takes it."""

    def run(file, name, flow, dtype="float32", **settings):
        location = file if file in SUITES.values() or str(file).startswith("suite.") else str(CASES / file)
        case = CaseRef(name=name, dtype=dtype, target=str(file), location=location)
        record = prober.executor.attempt(PairRequest(Pair(case, flow), Settings(**settings)))
        log = record.log.decode()
        return Failure(record.result, log, Symptom.of(record.result, log), Settings(**settings), case)

    return run
