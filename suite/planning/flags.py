"""Declares the options of a run, once for both the command line and pytest. `options` reads their values."""

import argparse
import math
import re
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

from suite.planning.required import parse_requirement
from suite.records.runs import DEFAULT_SOC

# argparse puts a parser's name into its message for a ValueError, as in "invalid number value: 'x'". So the
# parsers below are named for the values that they read.


def positive(kind: Callable[[str], Any]) -> Callable[[str], Any]:
    """Return a parser of a finite int or float that is more than 0."""

    def number(text: str) -> Any:
        value = kind(text)
        if not 0 < value < math.inf:
            raise argparse.ArgumentTypeError(f"{text} must be more than 0")
        return value

    return number


def count(text: str) -> int:
    """Parse a whole number that is 0 or more."""
    if int(text) < 0:
        raise argparse.ArgumentTypeError(f"{text} must be 0 or more")
    return int(text)


def seed(text: str) -> int:
    """Parse a whole number that torch accepts as a seed."""
    if not text.isdecimal() or int(text) >= 2**63:
        raise argparse.ArgumentTypeError(f"{text} must be a whole number from 0 to 2^63 - 1")
    return int(text)


def _assignment(parse_value: Callable[[str], Any]) -> Callable[[str], tuple[str, Any]]:
    """Return a parser of NAME=VALUE."""

    def assignment(text: str) -> tuple[str, Any]:
        name, equals, value = text.partition("=")
        if not (name and equals):
            raise argparse.ArgumentTypeError(f"{text!r} needs a name, an = and a value")
        return name, parse_value(value)

    return assignment


def _shard(text: str) -> tuple[int, int]:
    match = re.fullmatch(r"(\d+)/(\d+)", text)
    if not match or not 1 <= int(match[1]) <= int(match[2]):
        raise argparse.ArgumentTypeError(f"{text!r} must be K/N with K from 1 to N, such as 1/4")
    return int(match[1]), int(match[2])


# These three give the keywords of `add_argument`. Every default is None, so that an option which was not
# given can take its value from elsewhere, such as the run of --rerun-failed.


def _switch(help: str) -> dict[str, Any]:
    return {"action": "store_true", "help": help, "default": None}


def _one_value(metavar: str, help: str, **keywords: Any) -> dict[str, Any]:
    return {"metavar": metavar, "help": help, "default": None, **keywords}


def _many_values(metavar: str, help: str, **keywords: Any) -> dict[str, Any]:
    return _one_value(metavar, help, nargs="+", action="extend", **keywords)


# Each option's names, with the long one last, and its keywords.
_OptionTable = dict[tuple[str, ...], dict[str, Any]]

_SELECTION: _OptionTable = {
    ("-l", "--flow"): _many_values(
        "NAME",
        "lower each model with these flows, such as qnn, qnn_8a8w or ort_qnn_16a8w "
        "(default: qnn, or ort_qnn for an ONNX model)",
    ),
    ("-b", "--backend"): _many_values(
        "NAME", "use every flow of these backends, such as qualcomm or ort_qnn"
    ),
    ("-f", "--filter"): _one_value(
        "REGEX",
        "keep only the pairs whose id contains a match. An id looks like test_resnet18_qnn_float32",
    ),
    ("--tag",): _many_values("TAG", "keep only the cases that have one of these tags, such as smoke"),
    ("--skip-tag",): _many_values("TAG", "leave out the cases that have one of these tags, such as slow"),
    ("--op",): _many_values("NAME", "keep only the cases that use one of these ops, such as conv2d"),
    ("--all-samples",): _switch("in the opinfo suite, take all of each op's sample inputs, and not a few"),
    ("--sample",): _one_value(
        "N", "keep only N of the cases. The same ones are chosen each time", type=positive(int)
    ),
    ("--shard",): _one_value(
        "K/N", "split the pairs into N parts, the same way each time, and keep part K", type=_shard
    ),
    ("--rerun-failed",): _one_value(
        "RUN", "keep only the pairs that failed in the run in this folder, and use its settings", type=Path
    ),
}

_SETTINGS: _OptionTable = {
    ("--soc",): _one_value(
        "A,B", f"compile for these chips, separated by commas (default: {DEFAULT_SOC})", action="append"
    ),
    ("--flow-option",): _many_values(
        "KEY=VALUE", "pass a setting to the backend of each flow that takes it", type=_assignment(str)
    ),
    ("--compile-only",): _switch("lower and load each model, but do not run it"),
    ("--seed",): _one_value("N", "seed the random weights and inputs with N (default: 0)", type=seed),
    ("--timeout",): _one_value(
        "SECONDS",
        "stop a pair that takes longer (default: the case's own limit, or else 300; 3600 for a model file)",
        type=positive(float),
    ),
    ("--memory-limit",): _one_value(
        "MB", "stop a pair that uses more memory (default: 80%% of the machine's)", type=positive(int)
    ),
    ("--isolation",): _one_value(
        "fork|fresh",
        "run each pair in a fork of a process that has already imported the frameworks (the default), "
        "or in a fresh interpreter, which is slower",
        choices=["fork", "fresh"],
    ),
    ("--inputs",): _one_value("FILE.npz", "run a model file on these inputs"),
    ("--calibration",): _one_value(
        "FILE.npz", "calibrate the quantizer of a .pt2 or .onnx model on these inputs"
    ),
    ("--reference",): _one_value(
        "FILE", "compare a quantized or compiled target with this float .pt2 or .onnx model"
    ),
    ("--method",): _one_value(
        "NAME",
        "check only this method of a .pte file, or this graph of a QNN context or of a model that generates "
        "(default: all)",
    ),
    ("--encodings",): _one_value(
        "FILE",
        "quantize an .onnx model with these AIMET encodings (default: the .encodings file of the same name)",
    ),
    ("--require",): _many_values(
        "NAME=VALUE",
        "fail a pair that is less accurate than this against the float model, as in sqnr=30dB, "
        "cosine=0.99, top1=98%% or agreement=0.95, or slower than this, as in latency=5ms or partitions=1",
        type=parse_requirement,
    ),
    ("--estimate",): _switch(
        "estimate each model's time and memory traffic on HTP (default: only for a model of your own)"
    ),
    ("--no-estimate",): _switch("estimate nothing, which saves one compile of each model"),
    ("--data",): _one_value(
        "PATH",
        "run an hf: model on these raw samples: a text file with one a line, or a folder of images or of "
        "sound files",
    ),
    ("--generate",): _one_value(
        "N", "have an hf: language model generate N tokens from each sample", type=positive(int)
    ),
    ("--postprocess",): _one_value(
        "FILE.py", "check the arrays that this file's postprocess(inputs, outputs) returns"
    ),
    ("--recipe",): _one_value(
        "FILE", "give some layers more bits, or keep them on the CPU, as this file says. `tune` writes one"
    ),
    ("--device",): _one_value(
        "SPEC",
        "run each lowered model on another machine, as in ssh=USER@HOST//python=PATH. "
        "This takes the ort_* flows, and `doctor --device` says what that machine needs",
    ),
    ("--device-outputs",): _one_value(
        "DIR|FILE.npz", "check these outputs from a real device, in place of the simulator's"
    ),
    ("--dim",): _many_values(
        "NAME=N",
        "set the size of a model's symbolic dimension, as in batch=1 or sequence=32",
        type=_assignment(positive(int)),
    ),
}

_RECORDING: _OptionTable = {
    ("--out",): _one_value(
        "DIR", "write the results, logs and reports to this folder (default: reports/<time>)", type=Path
    ),
    ("--resume",): _switch("continue the run in --out, or else the latest one, and keep its results"),
    ("-r", "--report"): _one_value(
        "FILE", "also write the results as a CSV file with the columns of ExecuTorch's suite", type=Path
    ),
    ("--keep-artifacts",): _switch("save each lowered model, with its inputs and its reference outputs"),
    ("--repeat",): _one_value("N", "run each pair N times, and record the worst result", type=positive(int)),
    ("--baseline",): _one_value(
        "DIR", "accept the known failures in this folder, which `lowercheck baseline` writes", type=Path
    ),
    ("--strict",): _switch(
        "with --baseline, also fail if it is out of date: a known failure is fixed or its case is gone, "
        "or a pair has no entry"
    ),
    ("--fail-on",): _many_values(
        "STATUS",
        "also count these statuses as failures: fallback, inconclusive or skip",
        choices=["fallback", "inconclusive", "skip"],
    ),
    ("--max-fail",): _one_value("N", "stop after N unexpected failures", type=positive(int)),
}

# The titles are the headings of --help.
GROUPS = {"selection": _SELECTION, "settings": _SETTINGS, "recording": _RECORDING}


def add_to(parser: argparse.ArgumentParser, titles: Iterable[str]) -> None:
    """Add the options of the groups with these titles to a command's parser."""
    for title in titles:
        group = parser.add_argument_group(title)
        for names, keywords in GROUPS[title].items():
            group.add_argument(*names, **keywords)
