"""Runs in each worker: makes a pytest item of each pair, and has a child run it. Never loads QNN."""

import fcntl
import pickle
from collections.abc import Generator, Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

import pytest

from suite.baseline import assess
from suite.core.errors import Stop, ToolchainError
from suite.isolation import linux
from suite.pair.execute import Executor, Record
from suite.pair.spec import Pair, PairRequest, wants_estimate
from suite.plugin.plan import Plan, stage_file
from suite.probes.shared_runs import MOST_SHARED_PAIRS, SharedRuns
from suite.records.result import Result, Status, worst_of
from suite.records.runs import Manifest, rerun_command
from suite.toolchain import HERE

# The attribute of a test report that carries a pair's records, or a Stop, to the controller.
PAYLOAD = "lowercheck_payload"


class Worker:
    """A pytest plugin that collects the plan's pairs in place of any files, and runs them."""

    def __init__(self, plan: Plan, executor: Executor) -> None:
        self.plan = plan
        self.executor = executor
        is_shared = 0 < len(plan.pairs) <= MOST_SHARED_PAIRS and not (plan.is_remote or plan.inspect)
        self._shared = SharedRuns("run") if is_shared else None

    @classmethod
    def on_xdist(cls, plan: Plan) -> "Worker":
        """Make the worker of one of xdist's processes, and start its warm parent's imports."""
        if not plan.is_remote:
            linux.die_with_parent()
        executor = Executor(plan.flows, plan.preload, plan.scratch)
        if plan.settings.isolation == "fork":
            executor.warm()
        return cls(plan, executor)

    @pytest.hookimpl(tryfirst=True)
    def pytest_make_collect_report(self, collector: pytest.Collector) -> pytest.CollectReport:
        """Answer pytest's first request to collect with the plan's pairs, so that it imports no file."""
        items: list[pytest.Item | pytest.Collector] = [
            PairItem.from_parent(collector, name=pair.item, nodeid=pair.item, pair=pair, worker=self)
            for pair in self.plan.pairs
        ]
        return pytest.CollectReport(collector.nodeid, "passed", None, items)

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_makereport(self, item: "PairItem", call: Any) -> Generator[None, Any, Any]:
        """Move a pair's records onto its report, which xdist sends to the controller."""
        report = yield
        if call.when == "call" and item.payload is not None:
            setattr(report, PAYLOAD, pickle.dumps(item.payload))
            item.payload = None
        return report

    def pytest_unconfigure(self) -> None:
        self.executor.close()

    def run(self, pair: Pair) -> list[Record]:
        """Run a pair as often as the plan asks, and return each attempt."""
        plan = self.plan
        if plan.is_remote:
            _refuse_other_toolchain(plan)
        settings = replace(plan.settings, soc=pair.soc or plan.settings.soc)
        progress_file = stage_file(plan.scratch, pair.item) if plan.scratch else None
        request = PairRequest(
            pair,
            settings,
            keep_artifacts=plan.keep_artifacts,
            progress=progress_file,
            inspect=plan.inspect,
            estimate=wants_estimate(pair.case, settings),
            identifies=self._shared is not None,
        )
        with self._memory_turn(pair):
            records = [self.executor.run(request) for _ in range(plan.repeat)]
            result = worst_of([record.result for record in records])
            if plan.baseline and result.status.fails and self.is_unexpected(result):
                # A second attempt in a new interpreter shows whether the warm parent's state played a part.
                fresh_request = replace(request, settings=replace(settings, isolation="fresh"))
                records.append(self.executor.run(fresh_request))
        if progress_file:
            progress_file.unlink(missing_ok=True)
        if self._shared and len({record.result.status for record in records}) == 1:
            self._shared.add(request, records[0])
        elif self._shared:
            for record in records:
                self._shared.withdraw(request, record)
        return records

    def is_unexpected(self, result: Result) -> bool:
        return assess(result, self.plan.baseline, self.plan.fail_on).unexpected

    @contextmanager
    def _memory_turn(self, pair: Pair) -> Iterator[None]:
        """For a pair that needs more than its share of memory, wait until no other such pair is running."""
        needs_much_memory = (pair.case.memory_mb or 0) > self.plan.share_mb
        if not (needs_much_memory and self.plan.scratch):
            yield
            return
        with (self.plan.scratch / "heavy.lock").open("w") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            yield


class PairItem(pytest.Item):
    """One pair as a pytest test."""

    def __init__(self, *, pair: Pair, worker: Worker, **node_arguments: Any) -> None:
        super().__init__(**node_arguments)
        self.pair = pair
        self.worker = worker
        # What the controller is to get, from when the pair has run until its report is made.
        self.payload: list[Record] | Stop | None = None
        # So that -k matches tags too.
        self.extra_keyword_matches.update(pair.case.tags)

    def runtest(self) -> None:
        """Run the pair. An error that must end the whole run is passed on, and the item is skipped."""
        try:
            records = self.worker.run(self.pair)
        except Stop as stop:
            self.payload = stop
            pytest.skip(str(stop))
        except OSError as error:
            self.payload = Stop(f"cannot start a pair: {error}. Check TMPDIR, then continue with --resume.")
            pytest.skip(str(error))
        self.payload = records
        self._set_pytest_outcome(worst_of([record.result for record in records]))

    def _set_pytest_outcome(self, result: Result) -> None:
        """Fail, xfail or skip the item as the result demands. Returning lets the item pass."""
        place = f" at {result.stage}" if result.stage else ""
        outcome = f"{result.status}{place}: {result.message}"
        if self.worker.is_unexpected(result):
            lines = [outcome]
            if result.hint:
                lines.append(result.hint)
            lines.append(f"rerun: {rerun_command(result, self.worker.plan.settings)}")
            pytest.fail("\n".join(lines), pytrace=False)
        if result.status.fails:
            pytest.xfail(outcome)
        if result.status in (Status.SKIP, Status.INCONCLUSIVE):
            pytest.skip(outcome)

    def reportinfo(self) -> tuple[Path, int, str]:
        return self.path, 0, self.name


def _refuse_other_toolchain(plan: Plan) -> None:
    """Raise ToolchainError if this machine's versions are not the controller's, which the run records."""
    versions_here = Manifest(environment=HERE.environment(), settings=plan.settings).toolchain
    # Only a child can find out `backend_opinfo`, and only the controller has asked one.
    for name in plan.toolchain.keys() - {"backend_opinfo"}:
        if versions_here.get(name) != plan.toolchain[name]:
            raise ToolchainError(
                f"a remote worker has {name} {versions_here.get(name)}, and this machine "
                f"{plan.toolchain[name]}. Install the same versions on both."
            )
