"""Runs in the worker: has a child run one pair, and turns how it ended into a result."""

import errno
import os
import re
import shutil
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, assert_never

from suite import causes, machine, toolchain
from suite.errors import DiskFull, ToolchainError
from suite.fingerprints import fingerprint
from suite.flows import flow_named
from suite.flows.builtin import BUILT_IN, uses_qnn
from suite.isolation import watch
from suite.isolation.launcher import Launcher, ParentKeepsDying
from suite.pair.spec import CaseRef, Order, Pair
from suite.result import Attempt, Result, Stage, Status
from suite.runs import Settings

_NO_ROOM = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
_LEAST_FREE = 2**16
CANARY = CaseRef(name="canary", target="doctor", location="canary")


@dataclass(frozen=True)
class Record:
    """One attempt at a pair."""

    result: Result
    log: bytes
    artifacts: Mapping[str, bytes] = field(default_factory=dict)


class Executor:
    """Runs pairs one at a time, each in its own process."""

    def __init__(
        self,
        flows: Sequence[str],
        preload: Sequence[str] = (),
        scratch: Path | None = None,
        launcher: Launcher | None = None,
    ) -> None:
        """`preload` names slow modules that the cases import. `launcher` is one that is already started."""
        self._flows, self._preload, self._scratch = list(flows), list(preload), scratch
        self._launcher = launcher or Launcher(scratch)
        self._warm = False
        self._proven: set[str] = set()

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

    def run(self, order: Order) -> Record:
        """Raises ToolchainError where the flow cannot lower even a tiny model."""
        record = self.attempt(order)
        result, flow = record.result, order.pair.flow
        if result.status is Status.PASS and result.delegated_ops:
            self._proven.add(flow)
        elif (
            flow in BUILT_IN
            and flow not in self._proven
            and result.status not in (Status.SKIP, Status.INVALID)
        ):
            self.check(flow, order.settings)
        return record

    def check(self, flow: str, settings: Settings) -> Result:
        """Run the tiny model, which tells a broken toolchain from a case that fails or falls back."""
        plain = Settings(isolation=settings.isolation)
        # An option that leaves ops on the CPU, or picks out weights, is about the run's own models.
        options = {k: v for k, v in settings.flow_options.items() if k in flow_named(flow).options}
        options = {k: v for k, v in options.items() if k not in ("skip_ops", "block_size")}
        ours = replace(plain, soc=settings.soc, flow_options=options)
        order = Order(Pair(CANARY, flow), ours)
        result = self.attempt(order).result
        if result.status is Status.SKIP and ours != plain:
            return self.check(flow, plain)
        if result.status is not Status.PASS:
            # One stray signal must not condemn a toolchain.
            result = self.attempt(replace(order, verbose=True)).result
        if result.status is Status.MISMATCH and result.quantized:
            # It lowers and runs. If the float flow is right too, this is one precision's fault to report.
            self.check(flow.removesuffix(f"_{result.precision}"), plain)
        elif result.status is not Status.PASS:
            why = result.message or next(
                iter(result.fallback_reasons.values()), "every op fell back to the CPU"
            )
            chosen = flow_named(flow)
            advice = uses_qnn(chosen) and toolchain.mismatch_advice(chosen.framework)
            if ours != plain:
                self.check(flow, plain)
                given = " ".join(
                    [f"--soc {ours.soc}", *(f"--flow-option {k}={v}" for k, v in options.items())]
                )
                advice = f"It can with the default settings, so change {given}."
            raise ToolchainError(
                f"{flow} cannot lower and run a tiny model ({result.status}: {why}). "
                f"{advice or result.hint or toolchain.INSTALL}"
            )
        self._proven.add(flow)
        return result

    def attempt(self, order: Order) -> Record:
        if order.settings.isolation == "fork":
            return _attempt(self.warm(), order)
        with Launcher(self._scratch) as launcher:
            launcher.warm("suite.pair.warm:import_flows", [order.pair.flow])
            return _attempt(launcher, order)


def _attempt(launcher: Launcher, order: Order) -> Record:
    limits = watch.Limits(order.seconds, order.settings.memory_limit or machine.default_memory_limit_mb())
    try:
        with launcher.run("suite.pair.stages:run", order, limits) as (outcome, folder):
            if outcome.fields.get("status") != Status.PASS and out_of_room(folder, outcome):
                raise DiskFull
            artifacts = {file.name: file.read_bytes() for file in sorted(folder.glob("artifacts/*"))}
    except ParentKeepsDying:
        fields = {"status": Status.ERROR, "message": "its parent process was killed each time that it ran"}
        return Record(_result(order, fields), b"")
    fields = _fields(outcome)
    for name in ("message", "native_stack", "python_stack"):
        if text := fields.get(name):
            # The same failure reads the same in every run.
            fields[name] = re.sub(rf"{re.escape(str(folder.parent))}(/tmp\w{{8}})*", "<tmp>", text)
    return Record(_result(order, fields), outcome.log, artifacts)


def out_of_room(folder: Path, outcome: watch.Outcome) -> bool:
    """A library that cannot write may say so in any words, and may then delete what it wrote."""
    said = outcome.log.decode(errors="replace") + outcome.fields.get("problem", "")
    return any(os.strerror(code) in said for code in _NO_ROOM) or shutil.disk_usage(folder).free < _LEAST_FREE


def _fields(outcome: watch.Outcome) -> dict[str, Any]:
    fields = {"stage": Stage.BUILD, **outcome.fields}
    log = outcome.log.decode(errors="replace")
    fields |= {"seconds": round(outcome.seconds, 3), "peak_rss_mb": round(outcome.peak_rss_mb, 1)}
    fields["fallback_reasons"] = causes.fallback_reasons(log, fields.get("fallback_ops", {}))
    fields["fingerprint"] = fingerprint(fields.get("files", {}))
    # Once it has a verdict, a child only looks for the cause, and its death changes nothing.
    match watch.Finished() if fields.get("status") == Status.MISMATCH else outcome.ending:
        case watch.Finished():
            if exceptions := fields.get("exceptions"):
                fields["message"] = causes.explain_error(exceptions, log)
        case watch.Crashed(signal):
            fields |= {
                "status": Status.CRASH,
                "signal": signal,
                "message": causes.explain_crash(signal, outcome.native_stack, log),
                "native_stack": outcome.native_stack,
                "python_stack": outcome.python_stack,
            }
        case watch.ExitedEarly():
            message = f"the process {outcome.ending} before it had a result"
            fields |= {"status": Status.ERROR, "message": causes.with_last_words(message, log)}
        case watch.TimedOut():
            fields |= {"status": Status.TIMEOUT, "message": f"the process {outcome.ending} (--timeout)"}
        case watch.OutOfMemory():
            fields |= {"status": Status.OOM, "message": f"the process {outcome.ending} (--memory-limit)"}
        case other:
            assert_never(other)
    if Status(fields["status"]).fails and not fields.get("hint"):
        fields["hint"] = causes.hint(" ".join([fields.get("message", ""), *fields.get("exceptions", ())]))
    return fields


def _result(order: Order, fields: Mapping[str, Any]) -> Result:
    case, flow, settings = order.pair.case, flow_named(order.pair.flow), order.settings
    result = Result.from_dict(
        {
            **fields,
            "id": order.pair.id,
            "case": case.name,
            "flow": flow.name,
            "dtype": case.dtype,
            "soc": settings.soc,
            "seed": settings.seed,
            "flow_options": {
                key: value for key, value in settings.flow_options.items() if key in flow.options
            },
            "target": case.target,
            "framework": flow.framework,
            "precision": flow.precision,
            "control": flow.control,
            "params": case.params,
            "tags": case.tags,
            "source": case.source,
        }
    )
    attempt = Attempt(
        result.status, result.stage, result.signal, result.message, result.seconds, settings.isolation
    )
    return replace(result, attempts=(attempt,))
