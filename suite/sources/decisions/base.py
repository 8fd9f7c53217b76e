"""What is asked of a model's selections, whatever its format."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping

import torch

from suite.flows.base import ErrorModel, Tensors
from suite.judge.selections.noise import ScoreNoise

# Runs a model on one call's inputs, with new noise each time, at this multiple of its level.
NoisyModel = Callable[[Tensors, float], Tensors]


class Decisions(ABC):
    """A model's selections. Each tensor of scores that one of them reads has a name."""

    # Empty where the model selects nothing.
    scores: list[str]

    @abstractmethod
    def exact_scores(self) -> list[dict[str, torch.Tensor]]:
        """Return each call's scores, but for those that lie after another selection, whose order varies."""

    @abstractmethod
    def rounded_scores(self, errors: ErrorModel, trial: int) -> list[dict[str, torch.Tensor]]:
        """Return the same scores as `exact_scores`, as they are in one of the judge's runs in fp16."""

    @abstractmethod
    def with_noise(self, noises: Mapping[str, ScoreNoise]) -> NoisyModel:
        """Return the model with noise where a selection reads its scores, and nowhere else."""
