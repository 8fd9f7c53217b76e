"""Runs in the controller: plans a run, records its results, and decides how it ends."""

from collections.abc import Mapping, Sequence
from contextlib import ExitStack, suppress
from datetime import UTC, datetime
from pathlib import Path
from typing import TYPE_CHECKING

import psutil

from suite.baseline import Baseline, assess
from suite.core import git_bisect, machine
from suite.core.errors import Exit, Stop, UsageError, interruptible, print_error
from suite.core.scratch import scratch_folder
from suite.flows import SDK_FACTS, flow_named
from suite.flows.htp.qairt import user_sdk
from suite.isolation.launcher import Launcher
from suite.pair.execute import Executor, Record
from suite.pair.spec import Pair
from suite.planning.device import with_device_facts
from suite.planning.discovery import Discovery, preload_for
from suite.planning.options import Request
from suite.planning.selection import PairSelection, in_running_order, select
from suite.plugin.display import Display
from suite.plugin.plan import Plan
from suite.plugin.recorder import REPORTS, Recorder, refuse_to_overwrite
from suite.plugin.summary import show_summary
from suite.records.hub_names import PREFIX
from suite.records.result import Result, Status
from suite.records.runs import MODEL_PACKAGES, Manifest, Run, load_run
from suite.sources.hub_source import MODEL_LIBRARIES
from suite.toolchain import HERE

if TYPE_CHECKING:
    from suite.report.model import Report


class EnoughFailures(Stop):
    """The run has had as many unexpected failures as --max-fail allows."""

    exit = Exit.FAILURES


class Controller:
    """One run, from its plan to its exit status. Something else, usually pytest, runs the pairs.

    The calls come in this order: `begin` once, `finished` for each pair, `conclude`, and `close`.
    """

    def __init__(
        self,
        request: Request,
        jobs: int,
        *,
        record: bool = True,
        live: bool = False,
        selection: PairSelection | None = None,
        launcher: Launcher | None = None,
    ) -> None:
        """Check the request, select its pairs, and open the run's folder.

        Args:
            jobs: The most pairs to run at a time.
            record: False only plans, and writes nothing, as for `pytest --collect-only`.
            live: Show progress and failures as they come. pytest's own terminal does that by itself.
            selection: Pairs to take in place of the request's. Its targets are then only a name, and `add`
                brings more pairs.
            launcher: That of a Python program which checks one model after another. The launcher is left
                open, and that program keeps its own signal handlers.
        """
        self.request = request
        self.display = Display(live=live)
        # The error that ended the run early, if one did.
        self.stop: Stop | None = None
        self._recorder: Recorder | None = None
        self._has_begun = False
        self._was_interrupted = False
        self._unexpected_failures = 0
        self._is_for_git_bisect = git_bisect.is_asked_for(request.command)
        # If anything here raises, the block undoes what was set up. Otherwise `close` does.
        with ExitStack() as cleanup:
            if launcher is None:
                cleanup.enter_context(interruptible())
            self._prepare(cleanup, jobs, selection, launcher, record=record)
            self._cleanup = cleanup.pop_all()

    def _prepare(
        self,
        cleanup: ExitStack,
        jobs: int,
        selection: PairSelection | None,
        launcher: Launcher | None,
        *,
        record: bool,
    ) -> None:
        """Set `plan` and `executor`. The quick checks come first, so that a mistake is refused at once."""
        request = self.request
        out = self._checked_output_folder()
        baseline = Baseline.load(request.baseline) if request.baseline else None
        _require_toolchain(request.flows)
        if record:
            request = self.request = with_device_facts(request)

        scratch = cleanup.enter_context(scratch_folder())
        cleanup.enter_context(self.display.heartbeat(scratch))
        launcher = launcher or cleanup.enter_context(Launcher(scratch))
        discovery = Discovery(launcher, request.settings)
        selection = selection or select(request, discovery)
        manifest = _manifest_of(request, selection, discovery)
        pairs = selection.pairs
        if record:
            self._recorder = Recorder(out, manifest, pairs, discovery, resume=request.resume)
            cleanup.callback(self._recorder.close)
            pairs = [pair for pair in pairs if not self.is_done(pair.item)]

        self.jobs = max(1, min(jobs, len(pairs)))
        self.plan = self._plan_for(pairs, baseline, manifest.toolchain, scratch)
        # With no xdist worker, this process is the worker, and the parent that listed the cases runs them.
        self.executor = Executor(self.plan.flows, self.plan.preload, scratch, launcher)

    def _checked_output_folder(self) -> Path | None:
        """Refuse bad options for the output, and return the run's folder, or None if it gets a new one."""
        request = self.request
        if self._is_for_git_bisect and request.resume:
            raise UsageError("--resume would give every commit the first one's results. Drop it, and --out.")
        out = request.out
        if out is None and request.resume:
            out = REPORTS / "latest"
        if out is not None:
            refuse_to_overwrite(out, resume=request.resume)
        if request.report and request.report.is_dir():
            raise UsageError(
                f"--report {request.report} is a folder. Give a file's name, such as results.csv."
            )
        return out

    def _plan_for(
        self, pairs: Sequence[Pair], baseline: Baseline | None, toolchain: Mapping[str, str], scratch: Path
    ) -> Plan:
        return Plan(
            pairs=in_running_order(pairs, self.jobs),
            flows=list(dict.fromkeys(pair.flow for pair in pairs)),
            preload=preload_for(pair.case for pair in pairs),
            settings=self.request.settings,
            repeat=self.request.repeat,
            keep_artifacts=self.request.keep_artifacts,
            baseline=baseline,
            fail_on=self.request.fail_on,
            toolchain=toolchain,
            share_mb=machine.available_mb() / self.jobs,
            scratch=scratch,
        )

    def close(self) -> None:
        self.display.close()
        self._cleanup.close()

    @property
    def folder(self) -> Path:
        """The folder that the run is recorded in."""
        assert self._recorder
        return self._recorder.path

    def is_done(self, item: str) -> bool:
        """Say whether the pair with this `Pair.item` has a recorded result."""
        return self._recorder is not None and item in self._recorder.done

    def begin(self, items: Sequence[str]) -> None:
        """Record which pairs are to run: what pytest's own selection, such as -k, has left of the plan.

        Each xdist worker reports the same items, so only the first call counts.
        """
        if not self._recorder or self._has_begun:
            return
        if self.plan.pairs and not items:
            raise UsageError("nothing is selected. Widen -k; `--collect-only -q` prints a selection.")
        self._has_begun = True
        self._recorder.begin(items, narrowed=len(items) < len(self.plan.pairs))
        self.display.begin(self._recorder.manifest, len(items), len(self._recorder.done), self.jobs)

    def add(self, pairs: Sequence[Pair]) -> None:
        """Record that these pairs belong to the run too. `fuzz` calls this in place of `begin`."""
        assert self._recorder
        self._has_begun = True
        self._recorder.begin([pair.item for pair in pairs], narrowed=False)

    def finished(self, records: list[Record] | Stop) -> None:
        """Take what a worker sent for one pair: its attempts, or an error that ends the run."""
        if isinstance(records, Stop):
            raise records
        assert self._recorder
        # A pair can arrive twice, if it was queued again when its worker died.
        if not self.is_done(self._recorder.item(records[0].result)):
            self.record(records)

    def record(self, records: Sequence[Record]) -> Result:
        """Store and show one pair's attempts as one result. Raises EnoughFailures at --max-fail."""
        assert self._recorder
        result = self._recorder.add(records)
        assessment = assess(result, self.plan.baseline, self.plan.fail_on)
        self.display.finished(self._recorder.item(result), result, assessment)
        if assessment.unexpected:
            self._unexpected_failures += 1
        if self._unexpected_failures == self.request.max_fail:
            raise EnoughFailures(
                f"stopped after {self._unexpected_failures} unexpected failure(s), as --max-fail asks."
            )
        return result

    def abort(self, *, interrupted: bool) -> None:
        """Kill the workers now. Left alone, each would first finish its pair."""
        self._was_interrupted = interrupted
        self.executor.close()
        for process in psutil.Process().children(recursive=True):
            with suppress(psutil.NoSuchProcess):
                process.kill()

    def conclude(self, *, cut_short: bool = False) -> Exit:
        """Write the reports, print the summary, and return the exit status.

        `cut_short` says that pytest stopped early on a failure because it was asked to, as by -x.
        """
        self.display.close()
        status = Exit.OK
        if self._recorder and self._has_begun:
            status = self._report(load_run(self._recorder.path))
        if self.stop:
            print_error(self.stop)

        if self._was_interrupted:
            return Exit.INTERRUPTED
        if self.stop:
            return self.stop.exit
        if status is Exit.INCOMPLETE and cut_short:
            return Exit.FAILURES
        return status

    def _report(self, run: Run) -> Exit:
        """Print the summary, write the report's files, and return the status that the results alone give.

        This sets `stop` where something else must decide the exit status.
        """
        from suite.report.write import report_of

        report = report_of(run, self.plan.baseline, strict=self.request.strict)
        unexpected = [result for result, assessment in report.assessed() if assessment.unexpected]
        show_summary(self.display.console, run, unexpected, report.review.lines())
        if self._is_for_git_bisect and report.exit in (Exit.OK, Exit.FAILURES):
            self._skip_commit_if_untested(unexpected or run.results, report.exit)
        if report.exit is Exit.USAGE and run.results:
            self.stop = UsageError(
                f"every pair was skipped, so nothing was checked: {run.results[0].message}"
            )
        self._write_report_files(report, run)
        return report.exit

    def _write_report_files(self, report: "Report", run: Run) -> None:
        """Write the run's reports, and the CSV of --report. A failure to write hides no earlier `stop`."""
        from suite.report.executorch_csv import write_csv
        from suite.report.write import write_formats

        try:
            write_formats(report, run.path)
            if self.request.report:
                self.request.report.parent.mkdir(parents=True, exist_ok=True)
                write_csv(run.results, self.request.report)
        except Stop as stop:
            self.stop = self.stop or stop
        except OSError as error:
            self.stop = self.stop or Stop(f"cannot write a report: {error}. `report {run.path}` tries again.")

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


def _require_toolchain(flow_names: Sequence[str]) -> None:
    """Raise ToolchainError if something that these flows need is not installed."""
    flows = [flow_named(name) for name in flow_names]
    packages = {package for flow in flows for package in flow.packages}
    HERE.require(packages, needs_qairt=any(flow.uses_qairt for flow in flows))


def _manifest_of(request: Request, selection: PairSelection, discovery: Discovery) -> Manifest:
    """Return the manifest of a run that starts now. It has no ids until the run begins."""
    environment = HERE.environment()
    if any(target.startswith(PREFIX) for target in request.targets):
        environment[MODEL_PACKAGES] = HERE.versions_of(MODEL_LIBRARIES)
    sdk = user_sdk()
    if sdk and (sdk / "lib/python").is_dir():
        # Only a child can tell whether a full SDK's Python packages load.
        environment |= discovery.ask(SDK_FACTS, None, "the SDK's lib/python")
    return Manifest(
        started=datetime.now(UTC).isoformat(timespec="seconds"),
        command=request.command,
        directory=str(Path.cwd()),
        targets=request.targets,
        flows=request.flows,
        settings=request.settings,
        shard=request.shard,
        selection=selection.digest,
        narrowed=request.narrowed,
        fail_on=request.fail_on,
        baseline=str(request.baseline) if request.baseline else None,
        environment=environment,
    )
