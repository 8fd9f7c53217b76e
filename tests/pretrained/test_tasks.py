"""Each task finds the answer that a fault changes, and nothing that is not a part of the answer."""

import copy
import json

import numpy as np
import pytest
import soundfile
import torch
from safetensors.torch import save_file

from suite.core.errors import UsageError
from suite.sources.pretrained.checkpoint import load_pretrained
from suite.sources.pretrained.tasks import task_of
from tests.pretrained import tiny_models as tiny

MODELS = {
    "text labels": ("labels", tiny.bert),
    "decoder labels": ("labels", lambda folder: tiny.llama(folder, "LlamaForSequenceClassification")),
    "image labels": ("labels", tiny.vit),
    "sound labels": ("labels", lambda folder: tiny.wav2vec2(folder, "Wav2Vec2ForSequenceClassification")),
    "label sets": (
        "label sets",
        lambda folder: tiny.bert(folder, num_labels=9, problem_type="multi_label_classification"),
    ),
    "token labels": ("token labels", lambda folder: tiny.bert(folder, "BertForTokenClassification")),
    "answer spans": ("answer spans", lambda folder: tiny.bert(folder, "BertForQuestionAnswering")),
    "masked tokens": ("masked tokens", lambda folder: tiny.bert(folder, "BertForMaskedLM")),
    "next tokens": ("next tokens", tiny.llama),
    "sentences": ("embeddings", lambda folder: tiny.sentence_embedder(folder, pooling_mode_mean_tokens=True)),
    "bare text model": ("embeddings", lambda folder: tiny.bert(folder, "BertModel")),
    "bare image model": ("embeddings", lambda folder: tiny.vit(folder, "ViTModel")),
    "images with texts": ("embeddings", tiny.clip),
    "timm labels": ("labels", lambda folder: tiny.timm_network(folder, classes=5)),
    "timm features": ("embeddings", lambda folder: tiny.timm_network(folder, classes=0)),
    "bare encoder-decoder": ("embeddings", tiny.t5),
    "detections": ("detections", tiny.yolos),
    "transcripts": ("transcripts", tiny.wav2vec2),
}


def changed(floats, change, call=0):
    """Return a copy of some outputs, in which `change` has been applied to each output of one call."""
    others = copy.deepcopy(floats)
    for output in others[call]:
        output.values[...] = change(output.values)
    return others


@pytest.mark.parametrize("kind", MODELS)
def test_a_task_counts_the_one_sample_that_is_wrong(kind, tmp_path):
    name, make = MODELS[kind]
    subject, floats = tiny.loaded(make(tmp_path))
    record = subject.task_record()
    assert record.name == name and record.judged_samples == len(floats) >= 4

    assert subject.tally(floats, changed(floats, lambda values: values * 1.0001)).share == 1
    for fault in (np.negative, lambda values: np.nan):
        tally = subject.tally(floats, changed(floats, fault))
        (disagreement,) = tally.disagreements
        assert 0.5 <= tally.share < 1 and disagreement.float != disagreement.backend
    assert "NaN" in disagreement.backend


@pytest.mark.parametrize("kind", ["text labels", "token labels", "next tokens", "sentences", "transcripts"])
def test_one_answer_for_every_sample_is_what_a_constant_model_gives(kind, tmp_path):
    subject, floats = tiny.loaded(MODELS[kind][1](tmp_path))
    if kind != "text labels":
        assert subject.constant_agreement(floats) < 1
    for outputs in floats:
        outputs[0].values[...] = np.arange(outputs[0].values.shape[-1])
    assert subject.constant_agreement(floats) == 1


def test_a_sample_that_runs_only_with_its_padding_is_named(tmp_path):
    soundfile.write(tmp_path / "click.wav", np.full(20, 0.1), 16000)
    subject, floats = tiny.loaded(tiny.wav2vec2(tmp_path / "model"), data=str(tmp_path / "click.wav"))
    (warning,) = subject.padding_warnings(floats)
    assert "'click.wav'" in warning and "padding is therefore judged" in warning


@pytest.mark.parametrize("side", ["left", "right"])
def test_padding_is_no_part_of_an_answer_or_of_what_is_judged(side, tmp_path):
    # The sequence is as long as an output's last axis, so that a size alone cannot say which axis is padded.
    subject, floats = tiny.loaded(
        tiny.bert(tmp_path, "BertModel", side, hidden_size=32), dims={"sequence": 32}
    )
    others = copy.deepcopy(floats)
    masks = [call[subject.input_names.index("attention_mask")].bool().numpy() for call in subject.calls]
    for (tokens, _), mask in zip(others, masks, strict=True):
        assert mask[0, 0] == (side == "right")
        tokens.values[~mask] = np.nan
    assert subject.tally(floats, others).share == 1
    for (tokens, pooled), (whole, _), mask in zip(
        subject.without_padding(others), floats, masks, strict=True
    ):
        assert np.array_equal(tokens.values[0], whole.values[mask]) and pooled.values.shape == (1, 32)


def test_the_frames_of_a_sounds_padding_are_cut_off(tmp_path):
    subject, floats = tiny.loaded(tiny.wav2vec2(tmp_path), dims={"seconds": 4})
    frames = [outputs[0].values.shape[1] for outputs in subject.without_padding(floats)]
    # The model makes 20 frames a second, and the clips last from 1.4 to 2.3 seconds.
    assert floats[0][0].values.shape[1] == 80 and all(28 <= count <= 46 for count in frames)


def test_a_decoder_that_has_no_padding_token_still_classifies_the_last_real_one(tmp_path):
    subject, floats = tiny.loaded(
        tiny.llama(tmp_path, "LlamaForSequenceClassification"), dims={"sequence": 40}
    )
    assert any("has no pad_token_id, so it was set to" in warning for warning in subject.warnings)
    model = load_pretrained(tmp_path, "tiny").model
    for (token_ids, mask), (logits,) in zip(subject.calls, floats, strict=True):
        assert np.allclose(model(token_ids[:, : mask.sum()]).logits.detach(), logits.values, atol=1e-4)


def test_next_tokens_are_a_share_of_the_real_tokens(tmp_path):
    subject, floats = tiny.loaded(tiny.llama(tmp_path))
    others = copy.deepcopy(floats)
    others[0][0].values[0, 2] *= -1
    tally = subject.tally(floats, others)
    real_tokens = sum(int(mask.sum()) for _, mask in subject.calls)
    assert (tally.agreeing, tally.compared) == (real_tokens - 1, real_tokens)


def test_the_label_of_a_special_token_does_not_count(tmp_path):
    subject, floats = tiny.loaded(tiny.bert(tmp_path, "BertForTokenClassification"))
    others = copy.deepcopy(floats)
    others[0][0].values[0, 0] *= -1
    assert subject.tally(floats, others).share == 1


def test_a_reranker_agrees_as_far_as_it_keeps_the_order(tmp_path):
    subject, floats = tiny.loaded(tiny.bert(tmp_path, num_labels=1))
    scores = [outputs[0].values.item() for outputs in floats]
    assert subject.task_record().name == "ranking" and len(scores) == 6
    moved = copy.deepcopy(floats)
    for (output,) in moved:
        output.values[...] += 3
    assert subject.tally(floats, moved).share == 1

    tally = subject.tally(floats, changed(floats, lambda _: max(scores) + 1, call=int(np.argmin(scores))))
    assert (tally.agreeing, tally.compared) == (10, 15)
    assert any(
        row.float.startswith("rank 6") and row.backend.startswith("rank 1") for row in tally.disagreements
    )


TOKENS = np.array([[[1.0, 0.0], [3.0, 8.0], [2.0, 1.0]]])


@pytest.mark.parametrize(
    ("pooling", "embedding"),
    [
        ({"pooling_mode_mean_tokens": True}, [2, 3]),
        ({"pooling_mode_cls_token": True, "pooling_mode_max_tokens": True}, [1, 0, 3, 8]),
        ({"pooling_mode": "lasttoken"}, [2, 1]),
        ({"pooling_mode_weightedmean_tokens": True}, [13 / 6, 19 / 6]),
    ],
)
def test_embeddings_are_pooled_as_the_configuration_says(pooling, embedding, tmp_path):
    task = task_of(load_pretrained(tiny.sentence_embedder(tmp_path, **pooling), "tiny"))
    assert np.allclose(task.embedding({"last_hidden_state": TOKENS}), embedding)


def test_a_dense_step_follows_the_pooling(tmp_path):
    tiny.sentence_embedder(tmp_path, ("2_Dense", "Dense"), pooling_mode="mean")
    (tmp_path / "2_Dense").mkdir()
    (tmp_path / "2_Dense/config.json").write_text(json.dumps({"activation_function": "torch.nn.Tanh"}))
    save_file({"linear.weight": torch.tensor([[1.0, -1.0]])}, tmp_path / "2_Dense/model.safetensors")
    task = task_of(load_pretrained(tmp_path, "tiny"))
    assert np.allclose(task.embedding({"last_hidden_state": TOKENS}), np.tanh(-1))


def test_an_embedding_that_is_another_samples_disagrees_at_any_cosine(tmp_path):
    subject, floats = tiny.loaded(tiny.bert(tmp_path, "BertModel"))
    for tokens, _ in floats:
        tokens.values[...] += 100
    others = copy.deepcopy(floats)
    others[0][0].values[...] = subject.without_padding(floats)[1][0].values.mean(1)
    (disagreement,) = subject.tally(floats, others).disagreements
    assert "cosine 0.999" in disagreement.backend and "nearer to that of" in disagreement.backend


@pytest.fixture(scope="module")
def detector(tmp_path_factory):
    return task_of(load_pretrained(tiny.yolos(tmp_path_factory.mktemp("detector")), "tiny"))


def objects(*rows):
    """Return a detector's outputs for rows of a class, a score and the centre of a box."""
    chances = [
        [score if label == 0 else 0, score if label == 1 else 0, 1 - score] for label, score, _ in rows
    ]
    boxes = [[centre, 0.5, 0.2, 0.2] for _, _, centre in rows]
    return {"logits": np.log(np.array([chances]) + 1e-9), "pred_boxes": np.array([boxes])}


@pytest.mark.parametrize(
    ("backend", "agrees"),
    [
        ([(1, 0.52, 0.7), (0, 0.9, 0.32)], True),
        ([(0, 0.9, 0.3), (1, 0.45, 0.7)], True),
        ([(0, 0.9, 0.3), (1, 0.2, 0.7)], False),
        ([(0, 0.9, 0.4), (1, 0.52, 0.7)], False),
        ([(1, 0.9, 0.3), (1, 0.52, 0.7)], False),
        ([(0, 0.9, 0.3), (0, 0.9, 0.3), (1, 0.52, 0.7)], False),
    ],
    ids=["reordered", "at the threshold", "lost", "moved", "another class", "doubled"],
)
def test_detections_are_matched_by_class_and_overlap(detector, backend, agrees):
    right = detector.answer(None, objects((0, 0.9, 0.3), (1, 0.52, 0.7)))
    assert detector.agrees(right, detector.answer(None, objects(*backend))) == agrees


def test_no_detection_at_all_is_no_agreement(tmp_path):
    folder = tiny.yolos(tmp_path, initializer_range=0.001)
    subject, floats = tiny.loaded(folder, dims={"image": 32})
    tally = subject.tally(floats, floats)
    assert tally.share is None and "no detection for any sample" in tally.warnings[0]
    with pytest.raises(UsageError, match=r"--require agreement cannot be met: .* no detection"):
        tiny.listed(folder, dims={"image": 32}, require={"agreement": 0.9})


def test_an_empty_transcript_is_left_out_and_a_moved_letter_agrees(tmp_path):
    subject, floats = tiny.loaded(tiny.wav2vec2(tmp_path))
    for (logits,) in floats:
        logits.values[...] = np.eye(10)[0]
    others = copy.deepcopy(floats)
    floats[0][0].values[0, 3:5, 5] = others[0][0].values[0, 6, 5] = 9
    tally = subject.tally(floats, others)
    assert (tally.agreeing, tally.compared) == (1, 1) and "leaves out 3 of the 4" in tally.warnings[0]


def test_a_model_of_an_unknown_task_loads_and_has_no_agreement(tmp_path):
    subject, floats = tiny.loaded(tiny.vit(tmp_path, "ViTForMaskedImageModeling"))
    tally = subject.tally(floats, floats)
    assert (
        subject.task_record().name == "unknown" and tally.share is None and "not known" in tally.warnings[0]
    )


def test_what_is_cut_resized_or_random_is_said(tmp_path):
    subject, _ = tiny.loaded(tiny.bert(tmp_path / "text"), dims={"sequence": 16, "image": 8})
    assert "--dim image has no effect, since the model takes text" in subject.warnings
    assert any("samples were cut to 16 tokens" in warning for warning in subject.warnings)

    subject, _ = tiny.loaded(tiny.vit(tmp_path / "image"), dims={"height": 16, "width": 24})
    assert subject.calls[0][0].shape == (1, 3, 16, 24)
    assert any("from the processor's own 32x32 to 16x24" in warning for warning in subject.warnings)

    headless = tiny.edit_config(
        tiny.bert(tmp_path / "bare", "BertModel"), architectures=["BertForTokenClassification"]
    )
    subject, _ = tiny.loaded(headless)
    subject.export()
    assert any(
        "lacks 2 of the model's weights, such as classifier" in warning for warning in subject.warnings
    )
