"""Runs in the controller: plans a run, records its results, and decides how it ends."""

import shutil
import tempfile
from collections.abc import Sequence
from contextlib import ExitStack, suppress
from datetime import UTC, datetime
from pathlib import Path

import psutil

from suite import machine, toolchain
from suite.baseline import Baseline, assess, review
from suite.discovery import Discovery, preload_for
from suite.errors import Exit, Stop, UsageError, interruptible
from suite.flows import flow_named
from suite.flows.builtin import uses_qnn
from suite.isolation.launcher import Launcher
from suite.options import Request
from suite.pair.execute import Executor, Record
from suite.plugin.display import Display
from suite.plugin.plan import Plan
from suite.recorder import REPORTS, Recorder, check_out
from suite.result import Status
from suite.runs import Manifest, Run, load_run
from suite.selection import in_running_order, select


class EnoughFailures(Stop):
    exit = Exit.FAILURES


class Controller:
    def __init__(self, request: Request, jobs: int, record: bool = True, live: bool = False) -> None:
        """`live` shows progress and failures as they come; under pytest's own terminal, that does."""
        self.request = request
        self.display = Display(live)
        self.stop: Stop | None = None
        self._recorder: Recorder | None = None
        self._begun = self._interrupted = False
        self._failures = 0
        with ExitStack() as cleanup:
            cleanup.enter_context(interruptible())
            self._prepare(cleanup, jobs, record)
            self._cleanup = cleanup.pop_all()

    def _prepare(self, cleanup: ExitStack, jobs: int, record: bool) -> None:
        request = self.request
        out = request.out or (REPORTS / "latest" if request.resume else None)
        check_out(out, request.resume)
        if request.report and request.report.is_dir():
            raise UsageError(
                f"--report {request.report} is a folder. Give a file's name, such as results.csv."
            )
        baseline = Baseline.load(request.baseline) if request.baseline else None
        flows = [flow_named(name) for name in request.flows]
        toolchain.require({package for flow in flows for package in flow.packages}, any(map(uses_qnn, flows)))

        scratch = Path(tempfile.mkdtemp(prefix="lowercheck-"))
        cleanup.callback(shutil.rmtree, scratch, ignore_errors=True)
        launcher = cleanup.enter_context(Launcher(scratch))
        discovery = Discovery(launcher, request.settings)
        selection = select(request, discovery)
        manifest = self._manifest(discovery, selection.digest)
        pairs = selection.pairs
        if record:
            self._recorder = recorder = Recorder(out, request.resume, manifest, pairs)
            cleanup.callback(recorder.close)
            pairs = [pair for pair in pairs if pair.id not in recorder.done]

        self.jobs = max(1, min(jobs, len(pairs)))
        self.plan = Plan(
            pairs=in_running_order(pairs, self.jobs),
            flows=list(dict.fromkeys(pair.flow for pair in pairs)),
            preload=preload_for({pair.case.location for pair in pairs}),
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
        request, environment = self.request, toolchain.environment()
        if (sdk := toolchain.user_sdk()) and (sdk / "lib/python").is_dir():
            environment |= discovery.ask("suite.pair.warm:send_backend_opinfo", None, "the SDK's lib/python")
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

    def is_done(self, pair_id: str) -> bool:
        return self._recorder is not None and pair_id in self._recorder.done

    def begin(self, ids: Sequence[str]) -> None:
        """`ids` is what is left of the plan after pytest's own selection, such as -k."""
        if self._recorder and not self._begun:
            if self.plan.pairs and not ids:
                raise UsageError("nothing is selected. Widen -k; `--collect-only -q` prints a selection.")
            self._begun = True
            self._recorder.begin(ids, narrowed=len(ids) < len(self.plan.pairs))
            self.display.begin(self._recorder.manifest, len(ids), len(self._recorder.done), self.jobs)

    def finished(self, records: list[Record] | Stop) -> None:
        if isinstance(records, Stop):
            raise records
        assert self._recorder
        if self.is_done(records[0].result.id):
            return
        result = self._recorder.add(records)
        assessment = assess(result, self.plan.baseline, self.plan.fail_on)
        self.display.finished(result, assessment)
        self._failures += assessment.unexpected
        if self._failures == self.request.max_fail:
            raise EnoughFailures(f"stopped after {self._failures} unexpected failure(s), as --max-fail asks.")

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
        status = Exit.OK
        if self._recorder and self._begun:
            run = load_run(self._recorder.path)
            status = self._summarise(run, cut_short)
            self._write_reports(run)
        if self.stop and (not isinstance(self.stop, EnoughFailures) or status is not Exit.FAILURES):
            status = self.stop.exit
        if self.stop:
            self.display.error(str(self.stop))
        return Exit.INTERRUPTED if self._interrupted else status

    def _summarise(self, run: Run, cut_short: bool) -> Exit:
        baseline = self.plan.baseline
        unexpected = [
            result for result in run.results if assess(result, baseline, self.plan.fail_on).unexpected
        ]
        checked = review([run], baseline) if baseline else None
        self.display.summary(run, unexpected, checked.lines() if checked else [])
        if run.missing and not cut_short:
            return Exit.INCOMPLETE
        if unexpected or (checked and self.request.strict and checked.strict_failure):
            return Exit.FAILURES
        if (
            run.results
            and not self.request.shard
            and all(result.status is Status.SKIP for result in run.results)
        ):
            self.stop = UsageError(
                f"every pair was skipped, so nothing was checked: {run.results[0].message}"
            )
        return Exit.OK

    def _write_reports(self, run: Run) -> None:
        from suite import report

        try:
            report.write_reports([run], run.path, self.plan.baseline, strict=self.request.strict)
            if self.request.report:
                self.request.report.parent.mkdir(parents=True, exist_ok=True)
                report.write_csv(run.results, self.request.report)
        except Stop as stop:
            self.stop = self.stop or stop
        except OSError as error:
            self.stop = self.stop or Stop(f"cannot write a report: {error}. `report {run.path}` tries again.")
