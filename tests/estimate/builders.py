"""Results with an estimate, for tests that need no model."""

from dataclasses import replace

from suite.records.cost import Cost
from tests.report.builders import result

USUAL = Cost(
    latency_ms=1.5,
    low_ms=1.2,
    high_ms=1.9,
    complete=True,
    cycles=4_000_000,
    traffic_bytes=24_300_000,
    spill_bytes=0,
)


def cost(**fields):
    return replace(USUAL, **fields)


def taking(cycles, case="add", status="pass", flow="qnn", **fields):
    return result(case, status, flow, **{"cost": cost(cycles=cycles), "partitions": 1, **fields})
