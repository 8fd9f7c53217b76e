"""`hf:` targets on the real toolchain, through the commands."""

import json
import shlex

import pytest

from suite.records.runs import load_run
from tests.pretrained import tiny_models as tiny
from tests.pretrained.test_tasks import MODELS

REAL_MODEL = "hf:timm/resnet18.a1_in1k"


def only_result(folder):
    (result,) = load_run(folder).results
    return result


def test_a_real_model_is_checked_in_one_command(lowercheck):
    sizes = ["--dim", "image=64", "samples=2", "calibration=4", "--no-estimate"]
    ran = lowercheck(
        REAL_MODEL, "--flow", "ort_qnn_16a8w", *sizes, "--require", "agreement=0.5", "--out", "run"
    )
    assert ran.returncode == 0, ran.stdout + ran.stderr
    result = only_result(lowercheck.folder / "run")
    assert result.status == "pass" and result.partitions == 1 and result.metrics["agreement"] >= 0.5
    assert load_run(lowercheck.folder / "run").manifest.model_packages.keys() == {"transformers", "timm"}
    task = result.task
    assert (task.name, task.judged_samples, task.calibration_samples) == ("labels", 2, 4)
    assert len(task.revision) == 40 and task.revision[:12] in ran.stdout
    assert "of 2 samples" in ran.stdout and "no --data" in ran.stdout and "top-1" not in ran.stdout.lower()


@pytest.mark.full
def test_every_task_exports_and_agrees_on_the_cpu(lowercheck):
    targets = [f"hf:{make(lowercheck.folder / kind)}" for kind, (_, make) in MODELS.items()]
    unknown = tiny.vit(lowercheck.folder / "unknown", "ViTForMaskedImageModeling")
    ran = lowercheck(*targets, f"hf:{unknown}", "--flow", "ort_cpu", "-n", 1, "--out", "run")
    assert ran.returncode == 0, ran.stdout + ran.stderr
    results = load_run(lowercheck.folder / "run").results
    assert len(results) == len(MODELS) + 1 and all(result.status == "pass" for result in results)
    assert all(
        result.metrics.get("agreement") == (None if result.case == "unknown" else 1) for result in results
    )


@pytest.mark.full
def test_a_run_on_the_hub_stays_with_its_revision(hub, lowercheck):
    folder = lowercheck.folder
    old = hub.publish("acme/tagger", tiny.bert(folder / "old", "BertForTokenClassification", num_labels=30))
    words = ["--flow", "ort_qnn_8a8w", "--require", "agreement=1", "--out", "run", "-n", 1]
    ran = lowercheck("hf:acme/tagger", *words)
    result = only_result(folder / "run")
    assert ran.returncode == 1 and (result.stage, result.missed) == ("quantize", ["agreement"]), ran.stdout
    assert result.task.disagreements[0].backend in ran.stdout
    assert all("torch/" not in agent and "/acme/tagger" in path for path, agent in hub.requests)

    hub.publish("acme/tagger", tiny.bert(folder / "new", "BertForTokenClassification"))
    refused = lowercheck("hf:acme/tagger", *words, "--resume")
    assert refused.returncode == 2 and f"Give hf:acme/tagger@{old}" in refused.stderr
    assert lowercheck(f"hf:acme/tagger@{old}", *words, "--resume").returncode == 1

    (why,) = [line for line in ran.stdout.splitlines() if line.startswith("why:")]
    explained = lowercheck(*shlex.split(why)[2:], "--out", "why")
    assert "% agreement" in explained.stdout, explained.stdout + explained.stderr
    assert any(
        "encoder.layer.0" in layer["module"] for layer in json.loads((folder / "why/layers.json").read_text())
    )


@pytest.mark.full
def test_tune_wins_the_agreement_back(lowercheck):
    tiny.bert(lowercheck.folder / "tagger", "BertForTokenClassification", num_labels=4)
    tuned = lowercheck(
        "tune",
        "hf:tagger",
        "--flow",
        "ort_qnn_8a8w",
        "--require",
        "agreement=0.5",
        "--no-estimate",
        "--out",
        "tuned",
    )
    assert tuned.returncode == 0, tuned.stdout + tuned.stderr
    assert "Verified" in tuned.stdout and "agreement" in tuned.stdout and "top1" not in tuned.stdout
    assert "shrink_mask_fill" in (lowercheck.folder / "tuned/recipe.toml").read_text()
