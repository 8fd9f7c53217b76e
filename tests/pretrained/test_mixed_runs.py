"""A run that has `hf:` models beside other targets, or that gains one when it resumes."""

from dataclasses import replace
from pathlib import Path

import pytest

from suite.core.errors import UsageError
from suite.plugin.resuming import resumed_manifest
from suite.records.answers import TaskRecord
from suite.records.runs import Manifest, Run, Settings, rerun_command
from tests.report.builders import result


@pytest.mark.parametrize(
    ("target", "task", "options"),
    [
        ("hf:acme/writer", TaskRecord(name="generation"), ["--data", "--generate"]),
        ("hf:acme/tagger", TaskRecord(name="labels"), ["--data"]),
        ("model.onnx", None, ["--inputs"]),
    ],
)
def test_a_rerun_has_only_the_options_that_its_model_takes(target, task, options):
    settings = Settings(data="lines.txt", generate=4, inputs="inputs.npz")
    words = rerun_command(result(target=target, task=task), settings).split()
    assert [word for word in words if word in ("--data", "--generate", "--inputs")] == options


def test_the_models_libraries_must_stay_only_where_both_commands_use_them():
    plain = Manifest(environment={"packages": {"torch": "2"}})
    old, new = (
        replace(plain, environment={**plain.environment, "model_packages": {"transformers": version}})
        for version in ("5.1", "5.2")
    )

    def resumed(before, now):
        return resumed_manifest(Run(Path("run"), before, []), now, [], None)

    assert old.toolchain == plain.toolchain
    assert resumed(plain, old).model_packages == resumed(old, plain).model_packages == {"transformers": "5.1"}
    with pytest.raises(UsageError, match=r"transformers was 5\.1, and is 5\.2"):
        resumed(old, new)
