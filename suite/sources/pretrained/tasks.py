"""Finds a model's task, from the Auto class of transformers that its own class belongs to."""

from transformers.models.auto import modeling_auto

from suite.sources.pretrained import labels
from suite.sources.pretrained.checkpoint import Pretrained, is_sentence_embedder
from suite.sources.pretrained.detections import Detections
from suite.sources.pretrained.embeddings import Embeddings
from suite.sources.pretrained.task import Task
from suite.sources.pretrained.transcripts import Transcripts


def task_of(pretrained: Pretrained) -> Task:
    """Return the model's task. A model of no known task gets one that has no answers."""
    return _task_class(pretrained)(pretrained)


def _task_class(pretrained: Pretrained) -> type[Task]:
    if is_sentence_embedder(pretrained.folder):
        return Embeddings
    if _is_for(pretrained, "SEQUENCE_CLASSIFICATION", "IMAGE_CLASSIFICATION", "AUDIO_CLASSIFICATION"):
        return _classifiers_task(pretrained)
    if _is_for(pretrained, "TOKEN_CLASSIFICATION", "AUDIO_FRAME_CLASSIFICATION"):
        return labels.TokenLabels
    if _is_for(pretrained, "QUESTION_ANSWERING"):
        return labels.AnswerSpans
    if _is_for(pretrained, "MASKED_LM") and getattr(pretrained.tokenizer, "mask_token_id", None) is not None:
        return labels.MaskedTokens
    if pretrained.is_causal:
        return labels.NextTokens
    if _is_for(pretrained, "CTC"):
        return Transcripts
    if _is_for(pretrained, "OBJECT_DETECTION"):
        return Detections
    # Any other model may still give an embedding. If its outputs hold none, the task turns out unknown.
    class_name = type(pretrained.model).__name__
    is_bare = "For" not in class_name.replace("Former", "") and "Head" not in class_name
    return Embeddings if is_bare or _is_for(pretrained, "AUDIO_XVECTOR") else Task


def _classifiers_task(pretrained: Pretrained) -> type[Task]:
    config = pretrained.model.config
    problem = getattr(config, "problem_type", None)
    if problem == "multi_label_classification":
        return labels.LabelSets
    if config.num_labels == 1:
        return labels.Ranking
    return Task if problem == "regression" else labels.Labels


def _is_for(pretrained: Pretrained, *purposes: str) -> bool:
    """Say whether the model's class is listed in `MODEL_FOR_<purpose>_MAPPING_NAMES` for one of these."""
    class_name = type(pretrained.model).__name__
    return any(
        class_name in (names if isinstance(names, tuple) else [names])
        for purpose in purposes
        for names in getattr(modeling_auto, f"MODEL_FOR_{purpose}_MAPPING_NAMES").values()
    )
