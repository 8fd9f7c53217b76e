"""The options of a run, for the command line and for pytest alike, and the request that they make."""

import argparse
import math
import re
import sys
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, fields, replace
from pathlib import Path
from typing import Any

from suite import flows
from suite.core.errors import UsageError
from suite.flows.htp import SOCS
from suite.planning.required import parse_requirement, requirements_by_name
from suite.records.runs import DEFAULT_SOC, Settings, load_run
from suite.sources import SUITE_ALIASES, expand


def positive(kind: Callable[[str], Any]) -> Callable[[str], Any]:
    def number(text: str) -> Any:
        value = kind(text)
        if not 0 < value < math.inf:
            raise argparse.ArgumentTypeError(f"{text} must be more than 0")
        return value

    return number


def count(text: str) -> int:
    if int(text) < 0:
        raise argparse.ArgumentTypeError(f"{text} must be 0 or more")
    return int(text)


def seed(text: str) -> int:
    if not text.isdecimal() or int(text) >= 2**63:
        raise argparse.ArgumentTypeError(f"{text} must be a whole number from 0 to 2^63 - 1")
    return int(text)


def _assignment(kind: Callable[[str], Any]) -> Callable[[str], tuple[str, Any]]:
    def assignment(text: str) -> tuple[str, Any]:
        key, equals, value = text.partition("=")
        if not (key and equals):
            raise argparse.ArgumentTypeError(f"{text!r} needs a name, an = and a value")
        return key, kind(value)

    return assignment


def _shard(text: str) -> tuple[int, int]:
    found = re.fullmatch(r"(\d+)/(\d+)", text)
    if not found or not 1 <= int(found[1]) <= int(found[2]):
        raise argparse.ArgumentTypeError(f"{text!r} must be K/N with K from 1 to N, such as 1/4")
    return int(found[1]), int(found[2])


def _option(help: str, metavar: str | None = None, **more: Any) -> dict[str, Any]:
    return {
        "help": help,
        "default": None,
        **({"metavar": metavar} if metavar else {"action": "store_true"}),
        **more,
    }


_Table = dict[tuple[str, ...], dict[str, Any]]
_MANY: dict[str, Any] = {"nargs": "+", "action": "extend"}
SELECTION: _Table = {
    ("-l", "--flow"): _option("flows to run (default: qnn; for an .onnx target, ort_qnn)", "NAME", **_MANY),
    ("-b", "--backend"): _option("every flow of a backend, such as qualcomm or ort_qnn", "NAME", **_MANY),
    ("-f", "--filter"): _option("only ids in which this regular expression is found", "REGEX"),
    ("--tag",): _option("only cases with one of these tags, such as smoke", "TAG", **_MANY),
    ("--skip-tag",): _option("leave out cases with one of these tags, such as slow", "TAG", **_MANY),
    ("--op",): _option("only cases that use one of these ops, such as conv2d", "NAME", **_MANY),
    ("--all-samples",): _option("take every OpInfo sample, and not a few for each op"),
    ("--sample",): _option("only this many cases, chosen by a stable hash", "N", type=positive(int)),
    ("--shard",): _option("only part K of N, split by a stable hash", "K/N", type=_shard),
    ("--rerun-failed",): _option(
        "only the pairs that failed in that run, with its settings", "RUN", type=Path
    ),
}
SETTINGS: _Table = {
    ("--soc",): _option(f"the chips to compile for (default: {DEFAULT_SOC})", "A,B", action="append"),
    ("--flow-option",): _option("a backend setting", "KEY=VALUE", type=_assignment(str), **_MANY),
    ("--compile-only",): _option("lower and load, but do not run"),
    ("--seed",): _option("seeds weights and inputs (default: 0)", "N", type=seed),
    ("--timeout",): _option(
        "for each pair (default: the case's own, or 300)", "SECONDS", type=positive(float)
    ),
    ("--memory-limit",): _option("for each pair (default: 80%% of memory)", "MB", type=positive(int)),
    ("--isolation",): _option(
        "fork a warm process (default), or start a fresh one", "fork|fresh", choices=["fork", "fresh"]
    ),
    ("--inputs",): _option("real inputs for a .pt2 or .onnx model", "FILE.npz"),
    ("--calibration",): _option("calibration inputs for a .pt2 or .onnx model", "FILE.npz"),
    ("--reference",): _option("the float .pt2 or .onnx model behind a quantized or compiled target", "FILE"),
    ("--method",): _option("one method of a .pte, or one graph of a context (default: all)", "NAME"),
    ("--encodings",): _option(
        "AIMET's quantization of an .onnx model (default: the .encodings file beside it)", "FILE"
    ),
    ("--require",): _option(
        "the least sqnr, cosine or top1 against the float model, as in sqnr=30dB or top1=98%%",
        "NAME=VALUE",
        type=parse_requirement,
        **_MANY,
    ),
    ("--postprocess",): _option("its postprocess(inputs, outputs) gives the arrays to judge", "FILE.py"),
    ("--recipe",): _option("a recipe, from `tune` or written by hand", "FILE"),
    ("--device-outputs",): _option(
        "judge these outputs of a device, and not the simulator's", "DIR|FILE.npz"
    ),
    ("--dim",): _option("fix a symbolic dimension", "NAME=N", type=_assignment(positive(int)), **_MANY),
}
RECORDING: _Table = {
    ("--out",): _option("the run's folder (default: reports/<time>)", "DIR", type=Path),
    ("--resume",): _option("continue the run in --out"),
    ("-r", "--report"): _option("also write a CSV with the columns of ExecuTorch's suite", "FILE", type=Path),
    ("--keep-artifacts",): _option("save each lowered model with its inputs and reference outputs"),
    ("--repeat",): _option("run each pair this many times, and keep the worst", "N", type=positive(int)),
    ("--baseline",): _option("fail only on what these expectations do not know", "DIR", type=Path),
    ("--strict",): _option("with --baseline, also fail on fixed, stale and uncovered ids"),
    ("--fail-on",): _option(
        "also fail on fallback, inconclusive or skip",
        "STATUS",
        choices=["fallback", "inconclusive", "skip"],
        **_MANY,
    ),
    ("--max-fail",): _option("stop after this many unexpected failures", "N", type=positive(int)),
}
GROUPS = {"selection": SELECTION, "settings": SETTINGS, "recording": RECORDING}


def add_to(parser: argparse.ArgumentParser, titles: Iterable[str]) -> None:
    for title in titles:
        group = parser.add_argument_group(title)
        for names, settings in GROUPS[title].items():
            group.add_argument(*names, **settings)


@dataclass(frozen=True, kw_only=True)
class Request:
    command: Sequence[str]
    targets: Sequence[str]
    flows: Sequence[str]
    settings: Settings
    filter: re.Pattern[str] | None = None
    tag: Sequence[str] = ()
    skip_tag: Sequence[str] = ()
    op: Sequence[str] = ()
    sample: int | None = None
    shard: tuple[int, int] | None = None
    only: frozenset[str] | None = None
    out: Path | None = None
    resume: bool = False
    report: Path | None = None
    keep_artifacts: bool = False
    repeat: int = 1
    baseline: Path | None = None
    strict: bool = False
    fail_on: Sequence[str] = ()
    max_fail: int | None = None
    is_sample: bool = False

    @property
    def narrowed(self) -> bool:
        chosen = (self.filter, self.tag, self.skip_tag, self.op, self.sample, self.is_sample)
        return any(chosen) or self.only is not None


def compile_filter(pattern: str) -> re.Pattern[str]:
    try:
        return re.compile(pattern)
    except re.error as error:
        raise UsageError(
            f"--filter {pattern!r} is not a regular expression: {error}. Escape it with \\."
        ) from None


def request_from(args: argparse.Namespace, targets: Sequence[str], command: Sequence[str]) -> Request:
    given = {name: value for name, value in vars(args).items() if value is not None}
    flow_names, settings, only = given.get("flow", []), Settings(), None
    if earlier := given.get("rerun_failed"):
        run = load_run(earlier)
        failed = [result for result in run.results if result.status.fails]
        if not failed:
            raise UsageError(f"nothing failed in {earlier}, so there is nothing to rerun.")
        only, settings = frozenset(result.id for result in failed), run.manifest.settings
        targets = targets or [result.target for result in failed]
        flow_names = flow_names or ([] if "backend" in given else [result.flow for result in failed])
    if not targets:
        raise UsageError(
            "no target. Give ops, models, opinfo, onnx, a .py, .pt2, .onnx or .pte file, a context "
            "binary, or a folder, ahead of the options."
        )
    targets = list(dict.fromkeys(SUITE_ALIASES.get(target, target) for target in targets))

    chosen = flows.select(flow_names, given.get("backend", []))
    defaults = dict.fromkeys(each.default_flow for target in targets for each in expand(target))
    chosen = chosen or flows.select(defaults, [])
    settings = _settings(settings, given)
    flows.check_options(chosen, dict(given.get("flow_option", [])))
    if settings.require and settings.compile_only:
        raise UsageError("--require needs outputs, and --compile-only gives none. Drop one of them.")
    if given.get("strict") and "baseline" not in given:
        raise UsageError("--strict needs --baseline DIR.")
    known = {each.name: given[each.name] for each in fields(Request) if each.name in given}
    known.update(
        command=command,
        targets=targets,
        flows=[flow.name for flow in chosen],
        settings=settings,
        filter=compile_filter(given["filter"]) if "filter" in given else None,
        only=only,
    )
    return Request(**known)


def _unknown_soc(name: str) -> UsageError:
    """Offer a SoC only where `name` is a part of its name. A name that is merely alike is another chip."""
    completions = [soc for soc in SOCS if name in soc]
    suggestion = f" Did you mean {completions[0]!r}?" if len(completions) == 1 else ""
    return UsageError(
        f"the SoC {name!r} is not known to this toolchain.{suggestion} It compiles for: {', '.join(SOCS)}."
    )


def _settings(base: Settings, given: dict[str, Any]) -> Settings:
    *earlier, last = given.get("soc", [base.soc])
    if earlier:
        print(
            f"lowercheck: warning: only the last --soc counts. For several, give --soc "
            f"{','.join(given['soc'])}",
            file=sys.stderr,
        )
    socs = list(dict.fromkeys(each.strip().upper() for each in last.split(",")))
    for soc in socs:
        if soc not in SOCS:
            raise _unknown_soc(soc)
    return replace(
        replace(base, **{each.name: given[each.name] for each in fields(Settings) if each.name in given}),
        soc=",".join(socs),
        flow_options={**base.flow_options, **dict(given.get("flow_option", []))},
        dims={**base.dims, **dict(given.get("dim", []))},
        require={**base.require, **requirements_by_name(given.get("require", []))},
    )
