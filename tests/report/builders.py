"""Results and run folders for tests that need no model."""

import argparse
import importlib
import json
from dataclasses import replace

from suite.records.codec import plain
from suite.records.result import Output, Problem, Result, Stage, Status, pair_id
from suite.records.runs import Manifest, Settings

STACK = (
    "frame #0: c10::FatalSignalHandler::stacktrace(bool) + 0x71 (0x7f01 in /opt/torch/lib/libc10.so)\n"
    "frame #3: GraphPrepare::run_optimize_passes(int) + 0x12 (0x7f02 in /opt/qnn/libQnnHtp.so)\n"
)
_USUAL = {
    "pass": {"outputs": [Output("output 0", (2, 3), "float32", 60.0, 30.0)]},
    "fallback": {"fallback_ops": {"aten.pad.default": 1}},
    "error": {"stage": Stage.LOWER, "message": "no properties registered for q::GenPad"},
    "crash": {"stage": Stage.LOWER, "signal": "SIGFPE", "native_stack": STACK},
    "timeout": {"stage": Stage.LOWER},
    "mismatch": {
        "stage": Stage.RUN,
        "rung": "backend",
        "outputs": [Output("output 0", (2, 3), "float32", 3.0, 30.0, problem=Problem.VALUES)],
    },
}


def result(case="add", status="pass", flow="qnn", **fields):
    usual = Result(
        id=pair_id(case, flow, "float32"),
        case=case,
        flow=flow,
        dtype="float32",
        soc="SM8650",
        seed=0,
        status=Status(status),
        target="ops",
        framework="onnxruntime" if flow.startswith("ort") else "executorch",
        precision="fp16",
        graph_ops={f"aten.{case}.default": 1},
    )
    return replace(usual, **_USUAL.get(status, {}) | fields)


def write_run(path, results, torch="2.15.0", **fields):
    first = results[0] if results else result()
    usual = Manifest(
        started="2030-01-01T00:00:00+00:00",
        targets=["ops"],
        flows=sorted({entry.flow for entry in results}),
        settings=Settings(soc=first.soc, seed=first.seed, flow_options=first.flow_options),
        environment={"packages": {"torch": torch}, "qairt": "2.51.0"},
        ids=[entry.id for entry in results],
    )
    (path / "logs").mkdir(parents=True)
    (path / "run.json").write_text(json.dumps(plain(replace(usual, **fields))))
    (path / "results.jsonl").write_text("".join(entry.to_json() + "\n" for entry in results))
    return path


def write_findings(run, *results, title="SIGFPE while lowering addmm"):
    (run / "triage" / "one").mkdir(parents=True)
    (run / "triage" / "one" / "issue.md").write_text("the draft")
    finding = {"signature": "s", "title": title, "owner": "qairt", "dir": "one", "status": "crash"}
    finding |= {"reproduced": 4, "attempts": 5, "nodes_before": 30, "nodes_after": 1, "verified": True}
    (run / "triage" / "findings.json").write_text(json.dumps([finding | {"ids": [r.id for r in results]}]))


def command(name, *arguments):
    module = importlib.import_module(f"suite.cli.{name}")
    parser = argparse.ArgumentParser()
    module.add_arguments(parser)
    return module.main(parser.parse_args(list(map(str, arguments))))
