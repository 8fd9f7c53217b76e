"""Has a child run each pair, and checks that a failure is not a broken toolchain's. Runs in the worker."""

import errno
import os
import shlex
import shutil
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path

from suite.core import machine
from suite.core.errors import ToolchainError, UsageError, disk_full
from suite.devices.spec import doctor_command
from suite.devices.turns import run_job
from suite.flows import float_flow, flow_named
from suite.flows.base import Flow, framework_of
from suite.isolation import watch
from suite.isolation.launcher import Launcher, ParentKeepsDying
from suite.pair import known
from suite.pair.endings import ChildNotes, result_of, result_without_report
from suite.pair.spec import ARTIFACTS_FOLDER, Pair, PairRequest, options_for
from suite.records.codec import decode
from suite.records.generation import GraphNotes
from suite.records.identity import ExportedIdentity
from suite.records.inspection import INSPECTION_FILE, Inspection
from suite.records.ran_on import RanOn
from suite.records.result import Result, Stage, Status
from suite.records.runs import Settings
from suite.sources import CaseRef
from suite.toolchain import HERE, INSTALL, Toolchain

_NO_ROOM_ERRORS = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
_LEAST_FREE_BYTES = 2**16
# A tiny model that every working toolchain lowers whole.
CANARY = CaseRef(name="canary", target="doctor", location="suite.sources.jobs")


@dataclass(frozen=True)
class Record:
    """One attempt at a pair: its result, with all else that the child left."""

    result: Result
    log: bytes
    # The contents of the files that --keep-artifacts keeps, by name.
    artifacts: Mapping[str, bytes] = field(default_factory=dict)
    # For each lowered node: the exported node that it was made from, and its partition.
    placement: Sequence[tuple[str, int | None]] = ()
    inspection: Inspection | None = None
    # These two are for sharing the run. The second is None unless the request has bars on speed.
    identity: ExportedIdentity | None = None
    result_before_speed_bars: Result | None = None
    graph_notes: Mapping[str, GraphNotes] = field(default_factory=dict)


class Executor:
    """Runs pairs one at a time, each in its own process."""

    def __init__(
        self,
        flows: Sequence[str],
        preload: Sequence[str] = (),
        scratch: Path | None = None,
        launcher: Launcher | None = None,
        toolchain: Toolchain = HERE,
    ) -> None:
        """`preload` names slow modules that the cases import. `launcher` is one that is already started."""
        self._flows = list(flows)
        self._preload = list(preload)
        self._scratch = scratch
        self._launcher = launcher or Launcher(scratch, toolchain)
        self._is_warming = False
        # Each flow and SoC that needs no health check any more.
        self._checked: set[tuple[str, str]] = set()

    def close(self) -> None:
        self._launcher.close()

    def warm(self, *, rehearse: bool = True) -> Launcher:
        """Start the warm-up, and do not wait for it. A rehearsal pays off from the second pair on."""
        if not self._is_warming:
            self._is_warming = True
            self._launcher.warm("suite.pair.warm:import_flows", self._flows)
            self._launcher.warm("suite.pair.warm:import_modules", self._preload)
            self._launcher.warm("suite.pair.warm:speed_up", self._flows)
            if rehearse:
                self._launcher.warm("suite.pair.warm:rehearse", self._flows)
        return self._launcher

    def attempt(self, request: PairRequest) -> Record:
        """Run a pair once, with no health check."""
        if request.settings.isolation == "fork":
            return _run_child(self.warm(), request)
        with Launcher(self._scratch, self._launcher.toolchain) as launcher:
            launcher.overseer = self._launcher.overseer
            launcher.warm("suite.pair.warm:import_flows", [request.pair.flow])
            return _run_child(launcher, request)

    def attempt_and_check_device(self, request: PairRequest) -> Record:
        """Run a pair once. Raise ToolchainError if it fails on a device that fails a tiny model too."""
        record = self.attempt(request)
        if not request.simulate and _may_be_devices_fault(record.result):
            self._check_device(request.pair.flow, request.settings, after=record.result)
        return record

    def run(self, request: PairRequest) -> Record:
        """Run a pair. Raise ToolchainError if it does not pass and the flow cannot lower a tiny model."""
        record = self.attempt(request)
        result = record.result
        flow = request.pair.flow
        if result.status is Status.PASS and result.delegated_ops:
            self._checked.add((flow, result.soc))
        elif _may_be_devices_fault(result):
            self._check_device(flow, request.settings, after=result)
        elif self._needs_health_check(flow, result):
            self.check(flow, request.settings)
        return record

    def _needs_health_check(self, flow: str, result: Result) -> bool:
        """Say whether this result may be a broken toolchain's. A skipped or invalid pair lowered nothing."""
        # A plug-in flow that only names its framework has no title, and has not asked for the check.
        has_health_check = bool(framework_of(flow_named(flow)).title)
        is_checked = (flow, result.soc) in self._checked
        # A right answer with most of its ops on the backend shows more than the tiny model could.
        is_mostly_delegated = sum(result.delegated_ops.values()) > sum(result.fallback_ops.values())
        if result.status is Status.FALLBACK and is_mostly_delegated:
            return False
        return has_health_check and not is_checked and result.status not in (Status.SKIP, Status.INVALID)

    def _check_device(self, flow: str, settings: Settings, after: Result) -> None:
        """Run the tiny model on the device again. Unlike a toolchain, a device can break during a run."""
        try:
            self.check(flow, settings)
        except ToolchainError as error:
            raise ToolchainError(
                f"{error} So the {after.status} of {after.id} is not recorded. Restart the device, and "
                "continue with --resume, or repeat the same `explain` or `tune`. If that pair stops the "
                "device again, leave it out with --filter."
            ) from None

    def check(self, flow: str, settings: Settings) -> Result:
        """Run the tiny model, which tells a broken toolchain from a case that fails or falls back.

        Return its result, or raise ToolchainError.
        """
        defaults = Settings(isolation=settings.isolation)
        requested = replace(
            defaults,
            soc=settings.soc,
            flow_options=_general_options(flow_named(flow), settings),
            device=settings.device,
            device_facts=settings.device_facts,
        )
        request = PairRequest(Pair(CANARY, flow), requested)
        result = self.attempt(request).result
        if result.status is Status.SKIP and requested != defaults:
            # The flow does not apply with these settings, so only the default ones can be checked.
            self._checked.add((flow, settings.soc))
            return self.check(flow, defaults)
        if result.status is not Status.PASS:
            # One stray signal must not condemn a toolchain.
            result = self.attempt(replace(request, verbose=True)).result

        if result.status is Status.MISMATCH and result.quantized:
            if settings.device:
                # An SoC without fp16 skips the float flow, so the simulator is the device's yardstick.
                on_simulator = self.attempt(replace(request, settings=requested.without_device())).result
                if on_simulator.status is Status.PASS:
                    raise _toolchain_error(result, _advice_on_settings(requested))
            # The flow lowers and runs. If its float flow is right, this is one precision's fault to report.
            if in_float := float_flow(flow_named(flow)):
                self.check(in_float, replace(requested, flow_options={}) if settings.device else defaults)
        elif result.status is not Status.PASS:
            if requested == defaults:
                raise _toolchain_error(result, self._version_advice(flow_named(flow)))
            # This raises its own error if the default settings fail too.
            self.check(flow, defaults)
            raise _toolchain_error(result, _advice_on_settings(requested))
        self._checked.add((flow, settings.soc))
        return result

    def _version_advice(self, flow: Flow) -> str | None:
        """Say what to do, if the toolchain's versions are known not to work together."""
        if not flow.uses_qairt:
            return None
        return framework_of(flow).version_advice(self._launcher.toolchain.environment())


def _may_be_devices_fault(result: Result) -> bool:
    """Say whether a device whose NPU has stopped working could have given this result."""
    if not result.device:
        return False
    # Where the provider cannot start HTP, it leaves the whole model to the CPU.
    lost_htp = result.ran_on is RanOn.CPU and not result.control
    return lost_htp or (result.status.fails and result.stage in (Stage.LOAD, Stage.RUN))


def _advice_on_settings(settings: Settings) -> str:
    """Say what to change, where the tiny model fails with these settings and passes with the default ones."""
    if not settings.device:
        return f"It can with the default settings, so change {_as_flags(settings)}."
    return (
        f"It can on this machine's simulator, so the fault is in {_as_flags(settings)} or in the device, "
        f"which `{doctor_command(settings.device)}` checks."
    )


def _general_options(flow: Flow, settings: Settings) -> dict[str, str]:
    """Return the flow's options, but for those that pick out parts of the user's model."""
    return {
        name: value for name, value in options_for(flow, settings).items() if name not in flow.model_options
    }


def _as_flags(settings: Settings) -> str:
    """Write a run's SoC and flow options as the user typed them."""
    flags = [f"--soc {settings.soc}"]
    for name, value in settings.flow_options.items():
        flags.append(f"--flow-option {shlex.quote(f'{name}={value}')}")
    return " ".join(flags)


def _toolchain_error(result: Result, advice: str | None) -> ToolchainError:
    """Return the error for a tiny model that did not pass."""
    cause = result.message or next(iter(result.fallback_reasons.values()), "every op fell back to the CPU")
    return ToolchainError(
        f"{result.flow} cannot lower and run a tiny model ({result.status}: {cause}). "
        f"{advice or result.hint or INSTALL}"
    )


def _run_child(launcher: Launcher, request: PairRequest) -> Record:
    """Run a pair in one of this launcher's children, and collect all that the child leaves."""
    memory_mb = request.settings.memory_limit or machine.default_memory_limit_mb()
    limits = watch.Limits(request.seconds, memory_mb)
    try:
        job = run_job(launcher, "suite.pair.stages:run", request, limits, request.settings, request.pair.id)
        with job as (report, folder):
            notes = decode(ChildNotes, report.fields)
            if notes.status is not Status.PASS and out_of_room(folder, report):
                raise disk_full()
            kept = folder / ARTIFACTS_FOLDER
            files = [file for file in sorted(kept.rglob("*")) if file.is_file()]
            artifacts = {str(file.relative_to(kept)): file.read_bytes() for file in files}
    except ParentKeepsDying:
        result = result_without_report(request, "its parent process was killed each time that it ran")
        return Record(result, log=b"")
    if notes.refused:
        raise UsageError(notes.message)

    result = result_of(request, report, notes, folder)
    inspection = (
        framework_of(flow_named(request.pair.flow)).inspection(artifacts) if request.inspect else None
    )
    if inspection:
        result = replace(
            result, passes=[name for name, has_changed in inspection.passes.items() if has_changed]
        )
    linked = partial(
        known.linked, suspected=notes.suspects_on_backend, is_onnx_file=request.pair.case.origin.holds_onnx
    )
    before_speed_bars = None
    if notes.identity and request.settings.speed_bars:
        unbarred = replace(request, settings=request.settings.without_speed_bars())
        before_speed_bars = linked(result_of(unbarred, report, notes, folder))
    artifacts.pop(INSPECTION_FILE, None)
    kept_artifacts = artifacts if request.keep_artifacts else {}
    return Record(
        linked(result),
        report.log,
        kept_artifacts,
        notes.placement,
        inspection,
        notes.identity,
        before_speed_bars,
        notes.graph_notes,
    )


def out_of_room(folder: Path, report: watch.ChildReport) -> bool:
    """Say whether a child's disk is or was full.

    A library that cannot write may delete what it wrote, which leaves room again. So the child's output is
    also searched for the system's own words for that error.
    """
    output = report.log.decode(errors="replace") + report.fields.get("problem", "")
    reported_no_room = any(os.strerror(code) in output for code in _NO_ROOM_ERRORS)
    return reported_no_room or shutil.disk_usage(folder).free < _LEAST_FREE_BYTES
