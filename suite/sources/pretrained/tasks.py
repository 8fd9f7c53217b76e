"""Finds a model's task, from the Auto class of transformers that its own class belongs to."""

from suite.sources.pretrained.checkpoint import Pretrained
from suite.sources.pretrained.task import Task


def task_of(pretrained: Pretrained) -> Task:
    return Task(pretrained)
