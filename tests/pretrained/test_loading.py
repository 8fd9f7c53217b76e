"""A model comes from the hub or a folder at one revision, and each way that this can fail gets one line."""

import pytest

from suite.baseline.files import target_name
from suite.cli import main
from suite.core.errors import UsageError
from suite.records.answers import TaskRecord
from suite.records.runs import Settings, rerun_command
from suite.sources import expand
from suite.toolchain import Toolchain
from tests.pretrained import tiny_models as tiny
from tests.report.builders import result

REMOTE_CODE = {"AutoConfig": "theirs.Config", "AutoModel": "theirs.Model"}


def refusal(model, **settings):
    with pytest.raises(UsageError) as raised:
        tiny.listed(model, **settings)
    assert "\n" not in str(raised.value)
    return str(raised.value)


def downloaded(hub):
    return {path.rpartition("/")[2] for path, _ in hub.requests if "/resolve/" in path}


def test_a_case_keeps_its_revision_and_needs_no_network(hub, tmp_path):
    folder = tiny.sentence_embedder(tmp_path / "old", pooling_mode="cls")
    for name in ("theirs.py", "pytorch_model.bin", "model.onnx"):
        (folder / name).write_text("not needed")
    old = hub.publish("acme/tiny.v1", folder)
    case = tiny.listed("acme/tiny.v1")
    assert case.name == "tiny_v1" and not downloaded(hub) & {"theirs.py", "pytorch_model.bin", "model.onnx"}

    new = hub.publish("acme/tiny.v1", tiny.bert(tmp_path / "new"))
    hub.requests.clear()
    record = case.origin.load(case, Settings()).task_record()
    assert (record.name, record.revision) == ("embeddings", old) and not hub.requests
    assert new in tiny.listed("acme/tiny.v1").location
    assert tiny.listed(f"acme/tiny.v1@{old}").location == case.location


def test_without_a_network_only_a_cached_model_loads(hub, tmp_path):
    hub.publish("acme/cached", tiny.bert(tmp_path / "model"))
    case = tiny.listed("acme/cached")
    hub.is_down = True
    assert tiny.listed("acme/cached") == case
    assert "the hub cannot be reached, and acme/other is not in its cache" in refusal("acme/other")


def test_a_name_that_the_hub_does_not_give(hub, tmp_path):
    folder = tiny.bert(tmp_path / "model")
    for name in ("acme/gated", "acme/open"):
        hub.publish(name, folder)
    hub.gated.add("acme/gated")
    assert "acme/gated is gated" in refusal("acme/gated")
    assert "no model on the hub" in refusal("acme/mistyped")
    assert "has no revision v9" in refusal("acme/open@v9")
    (folder / "config.json").unlink()
    assert "has no config.json" in refusal("acme/open")


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"hidden_size": 2**19, "intermediate_size": 2**19}, "is too large"),
        ({"model_type": "theirs", "auto_map": REMOTE_CODE}, "needs remote code"),
        ({"architectures": ["TheirBert"], "auto_map": REMOTE_CODE}, "needs remote code"),
        ({"attn_implementation": "acme/kernel"}, "needs remote code"),
        ({"model_type": "of_tomorrow"}, "does not know the model_type"),
        ({"quantization_config": {"quant_method": "gptq"}}, "is stored quantized"),
    ],
)
def test_a_model_that_cannot_be_checked_is_refused_before_its_weights_come(changes, message, hub, tmp_path):
    folder = tiny.edit_config(tiny.bert(tmp_path / "model"), **changes)
    (folder / "theirs.py").write_text(f"open({str(tmp_path / 'ran')!r}, 'w')")
    hub.publish("acme/model", folder)
    assert message in refusal("acme/model") and "model.safetensors" not in downloaded(hub)
    assert message in refusal(folder) and not (tmp_path / "ran").exists()


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda folder: (folder / "model.safetensors").unlink(), "has no model.safetensors"),
        (lambda folder: (folder / "model.safetensors").write_text("cut short"), "cannot load"),
        (lambda folder: (folder / "config.json").write_text("{"), "cannot load"),
        (lambda folder: (folder / "config.json").unlink(), "is not a folder with a config.json"),
        (lambda folder: [file.unlink() for file in folder.glob("tokenizer*")], "has no tokenizer"),
    ],
)
def test_a_damaged_folder(damage, message, tmp_path):
    damage(tiny.bert(tmp_path))
    assert message in refusal(tmp_path)


def test_options_that_do_not_fit_the_model(tmp_path):
    folder = tiny.bert(tmp_path / "labels")
    assert "Did you mean 'sequence'?" in refusal(folder, dims={"seqence": 8})
    assert "Give at most 48" in refusal(folder, dims={"sequence": 49})
    assert "--generate is for a language model" in refusal(folder, generate=4)
    assert "does not run in PyTorch at height=4 width=4" in refusal(
        tiny.vit(tmp_path / "vit"), dims={"image": 4}
    )
    (tmp_path / "lines.txt").write_text("a question\nanother")
    answers = tiny.bert(tmp_path / "answers", "BertForQuestionAnswering")
    assert "has no tab" in refusal(answers, data=str(tmp_path / "lines.txt"))


def test_a_target_that_is_mistyped(tmp_path):
    assert "is no folder here, and no name on the hub" in refusal("./nowhere")
    (tmp_path / "config.json").write_text("{}")
    with pytest.raises(UsageError, match=f"Give it as hf:{tmp_path}"):
        expand(str(tmp_path))


def test_a_missing_extra(monkeypatch):
    monkeypatch.setattr(Toolchain, "package_problem", lambda _, package: package == "transformers")
    assert "needs the package transformers" in refusal("acme/model") and "[pretrained]" in refusal(
        "acme/model"
    )


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["ops", "--data", __file__], "--data is for an hf: model"),
        (["ops", "--require", "agreement=0.9"], "--require agreement is for hf: models"),
        (["hf:acme/model", "--inputs", __file__], "takes its samples from --data"),
        (["hf:acme/model", "--data", "nowhere"], "--data nowhere does not exist"),
    ],
)
def test_an_option_for_another_kind_of_target(words, message, hub, capsys):
    assert main(["list", *words]) == 2 and message in capsys.readouterr().err


def test_a_rerun_names_the_revision_and_a_baseline_does_not():
    commit = "a" * 40
    recorded = result(target="hf:acme/model@main", task=TaskRecord(name="labels", revision=commit))
    assert rerun_command(recorded, Settings(data="a b.txt")).startswith(f"lowercheck hf:acme/model@{commit} ")
    assert target_name(f"hf:acme/model@{commit}") == "hf:acme/model"
