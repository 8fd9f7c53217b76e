"""Runs in the worker: has a child run one pair, and turns how it ended into a result."""

import errno
import os
import re
import shlex
import shutil
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, assert_never

from suite.core import machine
from suite.core.errors import ToolchainError, UsageError, disk_full
from suite.core.fingerprints import fingerprint
from suite.flows import float_flow, flow_named, log_reader
from suite.flows.base import framework_of
from suite.flows.causes import LogReader
from suite.flows.htp import decode_dtypes
from suite.isolation import watch
from suite.isolation.launcher import Launcher, ParentKeepsDying
from suite.pair import known
from suite.pair.spec import Pair, PairRequest
from suite.records.codec import decode
from suite.records.inspection import INSPECTION_FILE, Inspection
from suite.records.result import Attempt, Circumstance, Result, Stage, Status
from suite.records.runs import Settings
from suite.sources import CaseRef
from suite.toolchain import HERE, INSTALL, Toolchain

_NO_ROOM = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
_LEAST_FREE = 2**16
CANARY = CaseRef(name="canary", target="doctor", location="suite.sources.jobs")


@dataclass(frozen=True)
class Record:
    """One attempt at a pair."""

    result: Result
    log: bytes
    artifacts: Mapping[str, bytes] = field(default_factory=dict)
    # For each lowered node: the exported node that it was made from, and its partition.
    placement: Sequence[tuple[str, int | None]] = ()
    inspection: Inspection | None = None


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
        self._flows, self._preload, self._scratch = list(flows), list(preload), scratch
        self._launcher = launcher or Launcher(scratch, toolchain)
        self._warm = False
        self._proven: set[tuple[str, str]] = set()

    def close(self) -> None:
        self._launcher.close()

    def warm(self, rehearse: bool = True) -> Launcher:
        """Start the warm-up, and do not wait for it. A rehearsal pays off from the second pair on."""
        if not self._warm:
            self._warm = True
            self._launcher.warm("suite.pair.warm:import_flows", self._flows)
            self._launcher.warm("suite.pair.warm:import_modules", self._preload)
            self._launcher.warm("suite.pair.warm:speed_up", self._flows)
            if rehearse:
                self._launcher.warm("suite.pair.warm:rehearse", self._flows)
        return self._launcher

    def run(self, request: PairRequest) -> Record:
        """Raises ToolchainError where the flow cannot lower even a tiny model."""
        record = self.attempt(request)
        result, flow = record.result, request.pair.flow
        if result.status is Status.PASS and result.delegated_ops:
            self._proven.add((flow, result.soc))
        elif (
            framework_of(flow_named(flow)).title
            and (flow, result.soc) not in self._proven
            and result.status not in (Status.SKIP, Status.INVALID)
        ):
            self.check(flow, request.settings)
        return record

    def check(self, flow: str, settings: Settings) -> Result:
        """Run the tiny model, which tells a broken toolchain from a case that fails or falls back."""
        plain = Settings(isolation=settings.isolation)
        chosen = flow_named(flow)
        options = {
            k: v
            for k, v in settings.flow_options.items()
            if k in chosen.options.keys() - chosen.model_options
        }
        ours = replace(plain, soc=settings.soc, flow_options=options)
        request = PairRequest(Pair(CANARY, flow), ours)
        result = self.attempt(request).result
        if result.status is Status.SKIP and ours != plain:
            self._proven.add((flow, settings.soc))
            return self.check(flow, plain)
        if result.status is not Status.PASS:
            # One stray signal must not condemn a toolchain.
            result = self.attempt(replace(request, verbose=True)).result
        if result.status is Status.MISMATCH and result.quantized:
            # It lowers and runs. If the float flow is right too, this is one precision's fault to report.
            if in_float := float_flow(chosen):
                self.check(in_float, plain)
        elif result.status is not Status.PASS:
            why = result.message or next(
                iter(result.fallback_reasons.values()), "every op fell back to the CPU"
            )
            environment = self._launcher.toolchain.environment()
            advice = chosen.uses_qairt and framework_of(chosen).version_advice(environment)
            if ours != plain:
                self.check(flow, plain)
                given = " ".join(
                    [
                        f"--soc {ours.soc}",
                        *(f"--flow-option {shlex.quote(f'{k}={v}')}" for k, v in options.items()),
                    ]
                )
                advice = f"It can with the default settings, so change {given}."
            raise ToolchainError(
                f"{flow} cannot lower and run a tiny model ({result.status}: {why}). "
                f"{advice or result.hint or INSTALL}"
            )
        self._proven.add((flow, settings.soc))
        return result

    def attempt(self, request: PairRequest) -> Record:
        if request.settings.isolation == "fork":
            return _attempt(self.warm(), request)
        with Launcher(self._scratch, self._launcher.toolchain) as launcher:
            launcher.warm("suite.pair.warm:import_flows", [request.pair.flow])
            return _attempt(launcher, request)


def _attempt(launcher: Launcher, request: PairRequest) -> Record:
    limits = watch.Limits(request.seconds, request.settings.memory_limit or machine.default_memory_limit_mb())
    try:
        with launcher.run("suite.pair.stages:run", request, limits) as (outcome, folder):
            if outcome.fields.get("status") != Status.PASS and out_of_room(folder, outcome):
                raise disk_full()
            artifacts = {file.name: file.read_bytes() for file in sorted(folder.glob("artifacts/*"))}
    except ParentKeepsDying:
        message = "its parent process was killed each time that it ran"
        return Record(_result(request, {"status": Status.ERROR, "message": message}), b"")
    if outcome.fields.get("refused"):
        raise UsageError(outcome.fields["message"])
    framework = framework_of(flow_named(request.pair.flow))
    fields = _fields(outcome, log_reader(framework))
    for name in ("message", "raised", "native_stack", "python_stack"):
        if text := fields.get(name):
            # The same failure reads the same in every run.
            fields[name] = re.sub(rf"{re.escape(str(folder.parent))}(/tmp\w{{8}})*", "<tmp>", text)
    if inspection := framework.inspection(artifacts) if request.inspect else None:
        fields["passes"] = [each for each, changed in inspection.passes.items() if changed]
    result = known.linked(
        _result(request, fields),
        _suspects(outcome.fields),
        is_onnx_file=request.pair.case.origin.holds_onnx,
    )
    kept = {k: v for k, v in artifacts.items() if request.keep_artifacts and k != INSPECTION_FILE}
    return Record(result, outcome.log, kept, outcome.fields.get("placement", ()), inspection)


def _suspects(fields: Mapping[str, Any]) -> dict[str, Sequence[str]]:
    """Return the findings that the child suspects, but for those whose ops the recipe keeps off HTP."""
    on_cpu = set(fields.get("ops_kept_on_cpu", ()))
    return {name: ops for name, ops in fields.get("suspects", {}).items() if not on_cpu.issuperset(ops)}


def out_of_room(folder: Path, outcome: watch.ChildReport) -> bool:
    """A library that cannot write may say so in any words, and may then delete what it wrote."""
    said = outcome.log.decode(errors="replace") + outcome.fields.get("problem", "")
    return any(os.strerror(code) in said for code in _NO_ROOM) or shutil.disk_usage(folder).free < _LEAST_FREE


def _fields(outcome: watch.ChildReport, logs: LogReader) -> dict[str, Any]:
    fields = {"stage": Stage.BUILD, **outcome.fields}
    log = outcome.log.decode(errors="replace")
    fields |= {"seconds": round(outcome.seconds, 3), "peak_rss_mb": round(outcome.peak_rss_mb, 1)}
    fields |= _fallbacks(fields, logs.fallback_reasons(log, fields.get("fallback_ops", {})))
    fields["fingerprint"] = fingerprint(fields.get("files", {}))
    # Once it has a verdict, a child only looks for the cause, and its death changes nothing.
    match watch.Finished() if fields.get("status") == Status.MISMATCH else outcome.ending:
        case watch.Finished():
            if exceptions := fields.get("exceptions"):
                raised = logs.explain_error(exceptions, log)
                message = decode_dtypes(logs.deeper_cause(raised, log, fields.get("cause", "")))
                if fields.get("dynamic_sizes") and "dynamic" in message.lower():
                    message = f"{message.rstrip('.!')}. The dynamic sizes: {fields['dynamic_sizes']}"
                fields |= {"message": message, "raised": raised * (raised != message)}
        case watch.Crashed(signal):
            fields |= {
                "status": Status.CRASH,
                "signal": signal,
                "message": logs.explain_crash(signal, outcome.native_stack, log),
                "native_stack": outcome.native_stack,
                "python_stack": outcome.python_stack,
            }
        case watch.ExitedEarly():
            message = f"the process {outcome.ending} before it had a result"
            fields |= {"status": Status.ERROR, "message": logs.with_last_words(message, log)}
        case watch.TimedOut(deadlocked=True):
            fields |= {
                "status": Status.TIMEOUT,
                "circumstance": Circumstance.DEADLOCK,
                "message": "the process deadlocked: every thread waits for another",
            }
        case watch.TimedOut():
            fields |= {"status": Status.TIMEOUT, "message": f"the process {outcome.ending} (--timeout)"}
        case watch.OutOfMemory():
            fields |= {"status": Status.OOM, "message": f"the process {outcome.ending} (--memory-limit)"}
        case other:
            assert_never(other)
    if Status(fields["status"]).fails and not fields.get("hint"):
        fields["hint"] = logs.hint(" ".join([fields.get("message", ""), *fields.get("exceptions", ())]))
    return fields


def _fallbacks(fields: Mapping[str, Any], logged: Mapping[str, str]) -> dict[str, Any]:
    """Joins what the flow knew of each node with what the log says of its op."""
    nodes = []
    reasons: dict[str, str] = {}
    for node in fields.get("fallback_nodes", ()):
        said = logged.get(node["op"], "")
        reason = "; ".join(filter(None, [node["reason"], said]))
        nodes.append(node | {"reason": reason or "the framework did not delegate it, and logs no reason"})
        reasons.setdefault(node["op"], nodes[-1]["reason"])
    return {"fallback_nodes": nodes, "fallback_reasons": {**logged, **reasons}}


def _result(request: PairRequest, fields: Mapping[str, Any]) -> Result:
    case, flow, settings = request.pair.case, flow_named(request.pair.flow), request.settings
    result = decode(
        Result,
        {
            **fields,
            "id": request.pair.id,
            "case": case.name,
            "flow": flow.name,
            "dtype": case.dtype,
            "soc": settings.soc,
            "seed": settings.seed,
            "flow_options": {
                key: value for key, value in settings.flow_options.items() if key in flow.options
            },
            "target": case.target,
            "framework": framework_of(flow).name,
            "precision": flow.precision,
            "control": flow.control,
            "params": case.params,
            "tags": case.tags,
            "source": case.source,
            "require": settings.require,
            "on_device": bool(fields.get("from_device") and fields.get("outputs")),
        },
    )
    attempt = Attempt(
        result.status, result.stage, result.signal, result.message, result.seconds, settings.isolation
    )
    return replace(result, attempts=(attempt,))
