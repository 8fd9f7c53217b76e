"""Failures and findings that need no toolchain, and a check of generated source."""

import subprocess
import sys
from dataclasses import replace

from suite.flows import flow_named
from suite.graph.nodes import ReducedModel
from suite.probes.failure import Failure
from suite.probes.outcome import ProbeResult
from suite.records.faults import STATE
from suite.records.result import Check, Output, Problem, Result, Stage, Status, Violation, pair_id
from suite.records.runs import Settings
from suite.triage.culprit import CulpritOp, CulpritOps
from suite.triage.member import members_of

PACKED = {"dtype": "int64", "sqnr": -190.0, "off_by": 2.0**34}
FINALIZE = "EPFail: Failed to finalize QNN graph. Code: 1002"


def traceback(file, function, exception):
    frame = f'  File "{file}", line 3, in {function}\n    code\n'
    return f"Traceback (most recent call last):\n{frame}{exception}\n"


def pair_run(case, flow, status, **fields):
    known = flow_named(flow)
    result = Result(
        id=pair_id(case, flow, "float32"),
        case=case,
        flow=flow,
        dtype="float32",
        soc="SM8650",
        seed=0,
        status=Status(status),
        framework=known.framework.name,
        precision=known.precision,
        control=known.control,
        partitions=1,
    )
    return ProbeResult(replace(result, **fields), "")


def crash(case, flow, offset, library="libQnnHtp.so", signal="SIGFPE"):
    stack = f"frame #6: <unknown function> + {offset} (0x7f{len(case):x} in /{case}/{library})"
    return pair_run(case, flow, "crash", stage=Stage.LOWER, signal=signal, native_stack=stack)


def error(case, message, function="define_node", flow="qnn", exception=None):
    stack = traceback(f"/{case}/site-packages/executorch/builder.py", function, exception or message)
    return pair_run(case, flow, "error", stage=Stage.LOWER, message=message, python_stack=stack)


def native(case, message, flow="qnn"):
    return error(case, message, flow=flow, exception="RuntimeError: Failed to generate Qnn context binary.")


def wrong(case, flow="qnn", sqnr=3.0, off_by=1.0, dtype="float32", problem=Problem.VALUES):
    violation = Violation(kind=Check.SQNR, measured=sqnr, bound=40.0)
    output = Output("output", (4,), dtype, sqnr, 40.0, max_error=off_by, problem=problem, violation=violation)
    return pair_run(case, flow, "mismatch", stage=Stage.RUN, rung="backend", outputs=[output])


def altered(run, **fields):
    return ProbeResult(replace(run.result, **fields), "")


def misshapen(case, rank):
    violation = Violation(kind=Check.SHAPE, measured=rank, bound=3)
    return altered(wrong(case), outputs=[Output("output", problem=Problem.SHAPE, violation=violation)])


def members(*located):
    """Make a member of each pair of a run and its culprit's name."""
    failures = [Failure(run.result, "", run.symptom, Settings()) for run, _ in located]
    new_members = members_of(failures, [failure.result for failure in failures])
    for member, (_, name) in zip(new_members, located, strict=True):
        member.culprit_ops, member.located = culprit(name) if name else None, True
        member.reduced = ReducedModel(source="", tensors=[["x", "float32", [5, 0]]])
    return new_members


def culprit(name):
    """Make the culprit with a name such as "pad" or "pad(replicate)"."""
    if name == STATE:
        return CulpritOps(needs_state=True)
    family, _, detail = name.removesuffix(")").partition("(")
    return CulpritOps((CulpritOp(family, (detail,) if detail else ()),))


def ruff_complaints(folder):
    """Lint the Python files in a folder. A script may have to set a variable before it imports (E402).

    A script is meant to be short, so its calls of `zip` need no `strict` (B905).
    """
    rules = ["--select", "E4,E7,E9,F,B,W", "--ignore", "E402,B905", "--target-version", "py311"]
    words = [sys.executable, "-m", "ruff", "check", "--isolated", "--no-cache", "--quiet", *rules, folder]
    assert any(folder.glob("*.py"))
    done = subprocess.run([*words, "--output-format", "concise"], text=True, capture_output=True, check=False)
    return done.stdout + done.stderr
