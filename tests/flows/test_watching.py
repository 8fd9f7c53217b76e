"""Passes, builders and translations are watched only on the releases whose private names are known."""

import pytest
import torch

from suite.core import torch_internals
from suite.flows import versions
from suite.flows.executorch import internals
from suite.flows.onnxruntime import arbiter
from suite.pair.spec import Pair, PairRequest
from suite.records.runs import Settings
from suite.sources import CaseRef

# A case that makes its own process take one package for a later release.
PRETENDS = """
import torch

from suite import case
from suite.flows import versions


@case
def net():
    installed = versions.installed_version
    versions.installed_version = lambda package: "99.0.0" if package == {package!r} else installed(package)
    return torch.nn.Linear(8, 4), (torch.randn(2, 8),)
"""


@pytest.mark.parametrize(
    "written_for",
    [
        internals.PASS_WATCH_WRITTEN_FOR,
        internals.BUILDER_WATCH_WRITTEN_FOR,
        arbiter.TRANSLATION_WATCH_WRITTEN_FOR,
    ],
)
def test_each_watch_is_on_for_the_pinned_toolchain(written_for):
    assert versions.are_installed(written_for)


@pytest.mark.parametrize(
    ("later_package", "unwatched"), [(None, []), ("torchao", ["passes"]), ("executorch", ["builders"])]
)
def test_a_lowering_on_another_release_goes_unwatched_and_says_so(
    executor, tmp_path, later_package, unwatched
):
    file = tmp_path / "pretends.py"
    file.write_text(PRETENDS.format(package=later_package))
    case = CaseRef(name="net", dtype="float32", target=str(file), location=str(file))
    record = executor.attempt(PairRequest(Pair(case, "qnn"), Settings(), inspect="values"))
    assert record.result.status == "pass", record.result.message

    inspected = {"passes": record.inspection.passes, "builders": record.inspection.qnn}
    assert [parts for parts, records in inspected.items() if not records] == unwatched
    assert (record.inspection.half_db is None) == bool(unwatched)
    assert [warning.partition(",")[0] for warning in record.result.warnings] == [
        f"ExecuTorch's {parts} were not watched" for parts in unwatched
    ]


def test_an_export_on_another_release_gets_a_verdict_and_no_translation_is_blamed(monkeypatch):
    monkeypatch.setattr(versions, "installed_version", lambda package: "99.0.0")
    monkeypatch.delattr(torch_internals, "watch_onnx_translations")
    inputs = (torch.ones(2, 3),)
    program = torch.export.export(torch.nn.ReLU(), inputs)
    assert list(arbiter.verdicts(program, inputs, [-inputs[0]])) == [{"verdict": "wrong alike"}]
