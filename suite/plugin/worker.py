"""Runs in each worker: makes one pytest item a pair, and has a child run it. It never loads QNN."""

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
from suite.pair.spec import Pair, PairRequest
from suite.plugin.plan import Plan, stage_file
from suite.records.result import Result, Status, worst_of
from suite.records.runs import Manifest, rerun_command
from suite.toolchain import HERE

# The attribute of a test report that carries a pair's records, or a Stop, to the controller.
PAYLOAD = "lowercheck_payload"


class Worker:
    def __init__(self, plan: Plan, executor: Executor) -> None:
        self.plan = plan
        self.executor = executor

    @classmethod
    def on_xdist(cls, plan: Plan) -> "Worker":
        if plan.scratch:
            linux.die_with_parent()
        executor = Executor(plan.flows, plan.preload, plan.scratch)
        if plan.settings.isolation == "fork":
            executor.warm()
        return cls(plan, executor)

    @pytest.hookimpl(tryfirst=True)
    def pytest_make_collect_report(self, collector: pytest.Collector) -> pytest.CollectReport:
        items: list[pytest.Item | pytest.Collector] = [
            PairItem.from_parent(collector, name=pair.item, nodeid=pair.item, pair=pair, worker=self)
            for pair in self.plan.pairs
        ]
        return pytest.CollectReport(collector.nodeid, "passed", None, items)

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_makereport(self, item: "PairItem", call: Any) -> Generator[None, Any, Any]:
        report = yield
        if call.when == "call" and item.payload is not None:
            setattr(report, PAYLOAD, pickle.dumps(item.payload))
            item.payload = None
        return report

    def pytest_unconfigure(self) -> None:
        self.executor.close()

    def run(self, pair: Pair) -> list[Record]:
        plan = self.plan
        if not plan.scratch:
            _check_same_toolchain(plan)
        settings = replace(plan.settings, soc=pair.soc or plan.settings.soc)
        progress = plan.scratch and stage_file(plan.scratch, pair.item)
        request = PairRequest(pair, settings, plan.keep_artifacts, progress=progress, inspect=plan.inspect)
        with self._turn(pair):
            records = [self.executor.run(request) for _ in range(plan.repeat)]
            result = worst_of([record.result for record in records])
            if plan.baseline and result.status.fails and self.unexpected(result):
                fresh = replace(request, settings=replace(settings, isolation="fresh"))
                records.append(self.executor.run(fresh))
        if progress:
            progress.unlink(missing_ok=True)
        return records

    def unexpected(self, result: Result) -> bool:
        return assess(result, self.plan.baseline, self.plan.fail_on).unexpected

    @contextmanager
    def _turn(self, pair: Pair) -> Iterator[None]:
        if not self.plan.scratch or (pair.case.memory_mb or 0) <= self.plan.share_mb:
            yield
            return
        with (self.plan.scratch / "heavy.lock").open("w") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            yield


class PairItem(pytest.Item):
    def __init__(self, *, pair: Pair, worker: Worker, **node: Any) -> None:
        super().__init__(**node)
        self.pair, self.worker = pair, worker
        self.payload: list[Record] | Stop | None = None
        self.extra_keyword_matches.update(pair.case.tags)

    def runtest(self) -> None:
        try:
            self.payload = records = self.worker.run(self.pair)
        except Stop as stop:
            self.payload = stop
            pytest.skip(str(stop))
        except OSError as error:
            self.payload = Stop(f"cannot start a pair: {error}. Check TMPDIR, then continue with --resume.")
            pytest.skip(str(error))
        result = worst_of([record.result for record in records])
        outcome = f"{result.status}{f' at {result.stage}' if result.stage else ''}: {result.message}"
        if self.worker.unexpected(result):
            rerun = f"rerun: {rerun_command(result, self.worker.plan.settings)}"
            pytest.fail("\n".join(filter(None, [outcome, result.hint, rerun])), pytrace=False)
        if result.status.fails:
            pytest.xfail(outcome)
        if result.status in (Status.SKIP, Status.INCONCLUSIVE):
            pytest.skip(outcome)

    def reportinfo(self) -> tuple[Path, int, str]:
        return self.path, 0, self.name


def _check_same_toolchain(plan: Plan) -> None:
    here = Manifest(environment=HERE.environment()).toolchain
    for name in plan.toolchain.keys() - {"backend_opinfo"}:
        if here.get(name) != plan.toolchain[name]:
            raise ToolchainError(
                f"a remote worker has {name} {here.get(name)}, and this machine {plan.toolchain[name]}. "
                "Install the same versions on both."
            )
