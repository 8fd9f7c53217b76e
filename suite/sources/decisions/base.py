"""What is asked of a model's selections, whatever its format."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping

import torch

from suite.flows.base import Tensors
from suite.judge.selections.noise import ScoreNoise
from suite.records.error_model import ErrorModel

# Takes one call's inputs and a multiple of the noise's usual size, and runs the model with new noise.
NoisyModel = Callable[[Tensors, float], Tensors]


class Decisions(ABC):
    """A model's selections. Each tensor of scores that one of them reads has a name."""

    # The name of each tensor of scores. The list is empty where the model selects nothing.
    scores: list[str]

    @abstractmethod
    def exact_scores(self) -> list[dict[str, torch.Tensor]]:
        """Return each call's scores, but for those that lie after another selection, whose order varies."""

    @abstractmethod
    def rounded_scores(self, errors: ErrorModel, trial: int) -> list[dict[str, torch.Tensor]]:
        """Return the same scores as `exact_scores`, as they are in one rounding simulation of fp16."""

    @abstractmethod
    def with_noise(self, noises: Mapping[str, ScoreNoise]) -> NoisyModel:
        """Return the model with noise where a selection reads its scores, and nowhere else."""
