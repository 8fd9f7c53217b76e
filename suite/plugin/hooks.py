"""Runs in the controller: passes pytest's and xdist's events to the run, and the plan to the workers."""

import pickle
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import pytest

from suite.core.errors import Stop
from suite.plugin.worker import PAYLOAD, Worker

if TYPE_CHECKING:
    from suite.plugin.controller import Controller

# The key of xdist's `workerinput` under which a worker finds the pickled plan.
PLAN_KEY = "lowercheck"
# A pair whose worker dies more often than this is left without a result, which makes the run incomplete.
_MOST_REQUEUES = 5


class ControllerHooks:
    """A pytest plugin that connects one session to one `Controller`."""

    def __init__(self, controller: "Controller", *, caller_concludes: bool = False) -> None:
        """With `caller_concludes`, the end of the session prints no summary and sets no exit status."""
        self.controller = controller
        self._caller_concludes = caller_concludes
        self._worker_deaths_by_item: Counter[str] = Counter()

    @pytest.hookimpl(tryfirst=True)
    def pytest_sessionstart(self, session: pytest.Session) -> None:
        """Make this process the worker, unless xdist has workers of its own."""
        plugins = session.config.pluginmanager
        if plugins.has_plugin("dsession"):
            # Each of xdist's workers starts its own warm parent, so the controller's is no longer needed.
            self.controller.executor.close()
        else:
            plugins.register(Worker(self.controller.plan, self.controller.executor))

    @pytest.hookimpl(optionalhook=True)
    def pytest_configure_node(self, node: Any) -> None:
        """Give the plan to one of xdist's workers."""
        plan = self.controller.plan
        is_on_this_machine = node.gateway.spec.popen
        if not is_on_this_machine:
            plan = replace(plan, scratch=None)
        node.workerinput[PLAN_KEY] = pickle.dumps(plan)

    @pytest.hookimpl(optionalhook=True)
    def pytest_xdist_node_collection_finished(self, ids: Sequence[str]) -> None:
        with self._ending_session_on_stop():
            self.controller.begin(ids)

    def pytest_collection_finish(self, session: pytest.Session) -> None:
        with self._ending_session_on_stop():
            self.controller.begin([item.nodeid for item in session.items])

    def pytest_runtest_logstart(self, nodeid: str) -> None:
        self.controller.display.started(nodeid)

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        """Record the pair that a worker has attached to a report."""
        # The payload holds logs and artifacts, so it is taken off the report, which pytest keeps to the end.
        if payload := vars(report).pop(PAYLOAD, None):
            with self._ending_session_on_stop():
                self.controller.finished(pickle.loads(payload))
        elif report.failed and not self.controller.is_done(report.nodeid):
            self.controller.display.note(f"{report.nodeid} got no result: {report.longreprtext}")

    @pytest.hookimpl(optionalhook=True)
    def pytest_handlecrashitem(self, crashitem: str, report: Any, sched: Any) -> None:
        """Queue a pair again when its worker dies. A worker runs no model, so the pair is not to blame."""
        self._worker_deaths_by_item[crashitem] += 1
        if self._worker_deaths_by_item[crashitem] > _MOST_REQUEUES:
            return
        report.outcome = "rerun"
        if not self.controller.is_done(crashitem):
            sched.mark_test_pending(crashitem)

    def pytest_report_teststatus(self, report: Any) -> tuple[str, str, str] | None:
        """Tell pytest's terminal how to show a pair that was queued again: its category, letter and word."""
        return ("rerun", "R", "RERUN") if report.outcome == "rerun" else None

    def pytest_keyboard_interrupt(self, excinfo: pytest.ExceptionInfo[BaseException]) -> None:
        """Kill the workers. pytest calls this for `pytest.exit` too, which is no interruption."""
        self.controller.abort(interrupted=excinfo.type is KeyboardInterrupt)

    @pytest.hookimpl(trylast=True)
    def pytest_sessionfinish(self, session: pytest.Session) -> None:
        """Print the summary, and replace pytest's exit status with the run's."""
        if self._caller_concludes or session.config.option.collectonly:
            return
        print()
        session.exitstatus = self.controller.conclude(
            cut_short=bool(session.shouldfail or session.shouldstop)
        )

    @contextmanager
    def _ending_session_on_stop(self) -> Iterator[None]:
        """Keep a Stop for the summary and end the session. pytest would show it as an internal error."""
        try:
            yield
        except Stop as stop:
            self.controller.stop = stop
            pytest.exit("the run was stopped")
