"""Runs in the controller: plans a run, records its results, and decides how it ends."""

from collections.abc import Sequence
from contextlib import ExitStack, suppress
from datetime import UTC, datetime
from pathlib import Path

import psutil

from suite.baseline import Baseline, assess
from suite.core import git_bisect, machine
from suite.core.errors import Exit, Stop, UsageError, interruptible
from suite.core.scratch import scratch_folder
from suite.flows import SDK_FACTS, flow_named
from suite.flows.htp.qairt import user_sdk
from suite.isolation.launcher import Launcher
from suite.pair.execute import Executor, Record
from suite.pair.spec import Pair
from suite.planning.discovery import Discovery, preload_for
from suite.planning.options import Request
from suite.planning.selection import PairSelection, in_running_order, select
from suite.plugin.display import Display
from suite.plugin.plan import Plan, stage_file
from suite.plugin.recorder import REPORTS, Recorder, check_out
from suite.plugin.summary import show_summary
from suite.records.result import Result, Status
from suite.records.runs import Manifest, Run, load_run
from suite.toolchain import HERE


class EnoughFailures(Stop):
    exit = Exit.FAILURES


class Controller:
    def __init__(
        self,
        request: Request,
        jobs: int,
        record: bool = True,
        live: bool = False,
        selection: PairSelection | None = None,
    ) -> None:
        """`live` shows progress and failures as they come; under pytest's own terminal, that does.

        With a `selection`, the request's targets are only a name, and `add` brings more pairs.
        """
        self.request = request
        self.display = Display(live)
        self.stop: Stop | None = None
        self._recorder: Recorder | None = None
        self._begun = self._interrupted = False
        self._failures = 0
        self._for_git = git_bisect.is_asked_for(request.command)
        with ExitStack() as cleanup:
            cleanup.enter_context(interruptible())
            self._prepare(cleanup, jobs, record, selection)
            self._cleanup = cleanup.pop_all()

    def _prepare(self, cleanup: ExitStack, jobs: int, record: bool, selection: PairSelection | None) -> None:
        request = self.request
        out = request.out or (REPORTS / "latest" if request.resume else None)
        if self._for_git and request.resume:
            raise UsageError("--resume would give every commit the first one's results. Drop it, and --out.")
        check_out(out, request.resume)
        if request.report and request.report.is_dir():
            raise UsageError(
                f"--report {request.report} is a folder. Give a file's name, such as results.csv."
            )
        baseline = Baseline.load(request.baseline) if request.baseline else None
        flows = [flow_named(name) for name in request.flows]
        HERE.require(
            {package for flow in flows for package in flow.packages}, any(flow.uses_qairt for flow in flows)
        )

        scratch = cleanup.enter_context(scratch_folder())
        cleanup.enter_context(self.display.heartbeat(lambda item: stage_file(scratch, item)))
        launcher = cleanup.enter_context(Launcher(scratch))
        discovery = Discovery(launcher, request.settings)
        selection = selection or select(request, discovery)
        manifest = self._manifest(discovery, selection.digest)
        pairs = selection.pairs
        if record:
            self._recorder = recorder = Recorder(out, request.resume, manifest, pairs, discovery)
            cleanup.callback(recorder.close)
            pairs = [pair for pair in pairs if pair.item not in recorder.done]

        self.jobs = max(1, min(jobs, len(pairs)))
        self.plan = Plan(
            pairs=in_running_order(pairs, self.jobs),
            flows=list(dict.fromkeys(pair.flow for pair in pairs)),
            preload=preload_for(pair.case for pair in pairs),
            settings=request.settings,
            repeat=request.repeat,
            keep_artifacts=request.keep_artifacts,
            baseline=baseline,
            fail_on=request.fail_on,
            toolchain=manifest.toolchain,
            share_mb=machine.available_mb() / self.jobs,
            scratch=scratch,
        )
        # With no xdist worker, this process is the worker, and the parent that listed the cases runs them.
        self.executor = Executor(self.plan.flows, self.plan.preload, scratch, launcher)

    def _manifest(self, discovery: Discovery, digest: str) -> Manifest:
        request, environment = self.request, HERE.environment()
        if (sdk := user_sdk()) and (sdk / "lib/python").is_dir():
            environment |= discovery.ask(SDK_FACTS, None, "the SDK's lib/python")
        return Manifest(
            started=datetime.now(UTC).isoformat(timespec="seconds"),
            command=request.command,
            directory=str(Path.cwd()),
            targets=request.targets,
            flows=request.flows,
            settings=request.settings,
            shard=request.shard,
            selection=digest,
            narrowed=request.narrowed,
            fail_on=request.fail_on,
            baseline=str(request.baseline) if request.baseline else None,
            environment=environment,
        )

    def close(self) -> None:
        self.display.close()
        self._cleanup.close()

    def is_done(self, item: str) -> bool:
        return self._recorder is not None and item in self._recorder.done

    def begin(self, ids: Sequence[str]) -> None:
        """`ids` is what is left of the plan after pytest's own selection, such as -k."""
        if self._recorder and not self._begun:
            if self.plan.pairs and not ids:
                raise UsageError("nothing is selected. Widen -k; `--collect-only -q` prints a selection.")
            self._begun = True
            self._recorder.begin(ids, narrowed=len(ids) < len(self.plan.pairs))
            self.display.begin(self._recorder.manifest, len(ids), len(self._recorder.done), self.jobs)

    @property
    def folder(self) -> Path:
        assert self._recorder
        return self._recorder.path

    def add(self, pairs: Sequence[Pair]) -> None:
        assert self._recorder
        self._begun = True
        self._recorder.begin([pair.item for pair in pairs], narrowed=False)

    def finished(self, records: list[Record] | Stop) -> None:
        if isinstance(records, Stop):
            raise records
        assert self._recorder
        if not self.is_done(self._recorder.item(records[0].result)):
            self.record(records)

    def record(self, records: Sequence[Record]) -> Result:
        assert self._recorder
        result = self._recorder.add(records)
        assessment = assess(result, self.plan.baseline, self.plan.fail_on)
        self.display.finished(self._recorder.item(result), result, assessment)
        self._failures += assessment.unexpected
        if self._failures == self.request.max_fail:
            raise EnoughFailures(f"stopped after {self._failures} unexpected failure(s), as --max-fail asks.")
        return result

    def abort(self, interrupted: bool) -> None:
        """End the workers now: left alone, each would first finish its pair."""
        self._interrupted = interrupted
        self.executor.close()
        descendants = psutil.Process().children(recursive=True)
        for process in descendants:
            with suppress(psutil.NoSuchProcess):
                process.kill()

    def conclude(self, cut_short: bool = False) -> Exit:
        """Write the reports, print the summary, and give the exit status."""
        self.display.close()
        status = self._report(load_run(self._recorder.path)) if self._recorder and self._begun else Exit.OK
        if status is Exit.INCOMPLETE and cut_short:
            # pytest stopped early because it was asked to, on a failure.
            status = Exit.FAILURES
        if self.stop:
            self.display.error(str(self.stop))
        return Exit.INTERRUPTED if self._interrupted else self.stop.exit if self.stop else status

    def _report(self, run: Run) -> Exit:
        from suite.report.executorch_csv import write_csv
        from suite.report.write import report_of, write_formats

        report = report_of(run, self.plan.baseline, self.request.strict)
        unexpected = [result for result, assessment in report.assessed() if assessment.unexpected]
        show_summary(self.display.console, run, unexpected, report.review.lines())
        if self._for_git and report.exit in (Exit.OK, Exit.FAILURES):
            self._skip_commit_if_untested(unexpected or run.results, report.exit)
        if report.exit is Exit.USAGE and run.results:
            self.stop = UsageError(
                f"every pair was skipped, so nothing was checked: {run.results[0].message}"
            )
        try:
            write_formats(report, run.path)
            if self.request.report:
                self.request.report.parent.mkdir(parents=True, exist_ok=True)
                write_csv(run.results, self.request.report)
        except Stop as stop:
            self.stop = self.stop or stop
        except OSError as error:
            self.stop = self.stop or Stop(f"cannot write a report: {error}. `report {run.path}` tries again.")
        return report.exit

    def _skip_commit_if_untested(self, deciding: Sequence[Result], status: Exit) -> None:
        """Have git skip a commit whose exit status rests only on pairs that tested no lowering."""
        untested = {Status.INVALID}
        if status is Exit.OK:
            untested |= {Status.SKIP, Status.INCONCLUSIVE}
        if deciding and all(result.status in untested for result in deciding):
            first = deciding[0]
            self.stop = Stop(
                f"{first.id} is {first.status}, which shows neither a good commit nor a bad one."
            )
