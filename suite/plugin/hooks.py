"""Runs in the controller: passes pytest's and xdist's events to the run, and the plan to the workers."""

import pickle
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import pytest

from suite.core.errors import Stop
from suite.plugin.worker import PAYLOAD, Worker

if TYPE_CHECKING:
    from suite.plugin.controller import Controller

# A pair that is running each time a worker dies is left without a result, which makes the run incomplete.
_REQUEUES = 5


class ControllerHooks:
    def __init__(self, controller: "Controller", own_terminal: bool = False) -> None:
        self.controller = controller
        self._own_terminal = own_terminal
        self._requeued: Counter[str] = Counter()

    @pytest.hookimpl(tryfirst=True)
    def pytest_sessionstart(self, session: pytest.Session) -> None:
        config = session.config
        if config.pluginmanager.has_plugin("dsession"):
            self.controller.executor.close()
        else:
            config.pluginmanager.register(Worker(self.controller.plan, self.controller.executor))

    @pytest.hookimpl(optionalhook=True)
    def pytest_configure_node(self, node: Any) -> None:
        plan = self.controller.plan
        node.workerinput["lowercheck"] = pickle.dumps(
            plan if node.gateway.spec.popen else replace(plan, scratch=None)
        )

    @pytest.hookimpl(optionalhook=True)
    def pytest_xdist_node_collection_finished(self, ids: Sequence[str]) -> None:
        self._guarded(self.controller.begin, ids)

    def pytest_collection_finish(self, session: pytest.Session) -> None:
        self._guarded(self.controller.begin, [item.nodeid for item in session.items])

    def pytest_runtest_logstart(self, nodeid: str) -> None:
        self.controller.display.started(nodeid)

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        # Taken off the report, which pytest keeps until the end.
        if payload := vars(report).pop(PAYLOAD, None):
            self._guarded(self.controller.finished, pickle.loads(payload))
        elif report.failed and not self.controller.is_done(report.nodeid):
            self.controller.display.note(f"{report.nodeid} got no result: {report.longreprtext}")

    @pytest.hookimpl(optionalhook=True)
    def pytest_handlecrashitem(self, crashitem: str, report: Any, sched: Any) -> None:
        """A worker never runs a model, so its death is not the pair's doing."""
        self._requeued[crashitem] += 1
        if self._requeued[crashitem] > _REQUEUES:
            return
        report.outcome = "rerun"
        if not self.controller.is_done(crashitem):
            sched.mark_test_pending(crashitem)

    def pytest_report_teststatus(self, report: Any) -> tuple[str, str, str] | None:
        return ("rerun", "R", "RERUN") if report.outcome == "rerun" else None

    def pytest_keyboard_interrupt(self, excinfo: pytest.ExceptionInfo[BaseException]) -> None:
        self.controller.abort(interrupted=excinfo.type is KeyboardInterrupt)

    @pytest.hookimpl(trylast=True)
    def pytest_sessionfinish(self, session: pytest.Session) -> None:
        if not (self._own_terminal or session.config.option.collectonly):
            print()
            session.exitstatus = self.controller.conclude(
                cut_short=bool(session.shouldfail or session.shouldstop)
            )

    def _guarded(self, action: Any, argument: Any) -> None:
        try:
            action(argument)
        except Stop as stop:
            self.controller.stop = stop
            pytest.exit("the run was stopped")
