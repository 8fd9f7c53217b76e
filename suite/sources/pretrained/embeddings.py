"""The task of a model whose answer is one vector for each sample."""

import json
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

import numpy as np
import torch
from safetensors.torch import load_file

from suite.core.errors import UsageError
from suite.records.answers import Disagreement, Tally
from suite.sources.pretrained.checkpoint import MODULES_FILE, Pretrained, is_sentence_embedder
from suite.sources.pretrained.inputs import ProcessedSample
from suite.sources.pretrained.samples import Modality
from suite.sources.pretrained.task import NOT_A_NUMBER, NamedOutputs, Task

LEAST_COSINE = 0.99
# The outputs that are an embedding already, in order of preference.
_READY_EMBEDDINGS = ("image_embeds", "text_embeds", "audio_embeds", "embeddings")
_TOKENS = "last_hidden_state"

_Step = Callable[[np.ndarray], np.ndarray]

# sentence-transformers' ways to pool a [tokens, features] array, in the order in which it joins several.
_POOLINGS: Mapping[str, _Step] = {
    "cls": lambda tokens: tokens[0],
    "max": lambda tokens: tokens.max(0),
    "mean": lambda tokens: tokens.mean(0),
    "mean_sqrt_len_tokens": lambda tokens: tokens.sum(0) / np.sqrt(len(tokens)),
    "weightedmean": lambda tokens: np.average(tokens, axis=0, weights=np.arange(1, len(tokens) + 1)),
    "lasttoken": lambda tokens: tokens[-1],
}
# Older configurations have one switch for each way, under these names.
_POOLING_SWITCHES = {
    "pooling_mode_cls_token": "cls",
    "pooling_mode_max_tokens": "max",
    "pooling_mode_mean_tokens": "mean",
    "pooling_mode_mean_sqrt_len_tokens": "mean_sqrt_len_tokens",
    "pooling_mode_weightedmean_tokens": "weightedmean",
    "pooling_mode_lasttoken": "lasttoken",
}
_ACTIVATIONS = ("Identity", "Tanh", "ReLU", "GELU", "Sigmoid", "SiLU")


class Embeddings(Task):
    """An embedding agrees if it points where the float model's does, and is nearest to that one."""

    name = "embeddings"

    def __init__(self, pretrained: Pretrained) -> None:
        super().__init__(pretrained)
        self._warnings: list[str] = []
        self._steps: list[_Step] = []
        if is_sentence_embedder(pretrained.folder):
            try:
                self._read_steps(pretrained.folder)
            except (OSError, KeyError, ValueError) as error:
                raise UsageError(
                    f"cannot read the pooling that the model's {MODULES_FILE} names ({error!r}). "
                    "Check that its files are whole."
                ) from None

    def _read_steps(self, folder: Path) -> None:
        """Read what sentence-transformers does to the model's tokens."""
        for module in json.loads((folder / MODULES_FILE).read_bytes()):
            kind, step_folder = module["type"].rpartition(".")[2], folder / module["path"]
            if kind == "Pooling":
                self._steps.append(_pooling(step_folder))
            elif kind == "Normalize":
                self._steps.append(_unit_vector)
            elif kind == "Dense" and (dense := _dense(step_folder)):
                self._steps.append(dense)
            elif kind != "Transformer":
                self._warnings.append(f"the embeddings were compared without their {kind} step")

    def embedding(self, outputs: NamedOutputs) -> np.ndarray | None:
        """Return the vector that a user of this model would keep, or None if its outputs hold none."""
        if self._steps:
            vector = outputs[_TOKENS][0].astype(np.float64)
            for step in self._steps:
                vector = step(vector)
            return vector
        names = list(_READY_EMBEDDINGS)
        # A text model's pooler was trained for another purpose, and sentence-transformers never uses it.
        has_random_pooler = any("pooler" in name for name in self.pretrained.missing_weights)
        if self.pretrained.modality is not Modality.TEXT and not has_random_pooler:
            names.append("pooler_output")
        for name in names:
            if name in outputs:
                return outputs[name].ravel().astype(np.float64)
        if _TOKENS not in outputs:
            return None
        states = outputs[_TOKENS][0].astype(np.float64)
        # A convolutional network has its features first, and then height and width.
        return states.mean(0) if states.ndim == 2 else states.reshape(len(states), -1).mean(1)

    def tally(
        self,
        samples: Sequence[ProcessedSample],
        floats: Sequence[NamedOutputs],
        others: Sequence[NamedOutputs],
    ) -> Tally:
        right, other = self._directions(floats), self._directions(others)
        if not right:
            return super().tally(samples, floats, others)
        cosines = np.stack(other) @ np.stack(right).T
        disagreements = [
            Disagreement(sample=sample.name, float="its own embedding", backend=difference)
            for position, sample in enumerate(samples)
            if (difference := _difference(cosines[position], position, samples))
        ]
        return Tally(
            agreeing=len(samples) - len(disagreements),
            compared=len(samples),
            disagreements=disagreements,
            warnings=self._warnings,
        )

    def constant_agreement(self, samples: Sequence[ProcessedSample], floats: Sequence[NamedOutputs]) -> float:
        right = np.stack(self._directions(floats))
        # An embedding agrees only with the nearest ones, which for a float embedding are those equal to it.
        are_equal = right @ right.T >= 1 - np.finfo(np.float32).eps
        return float(are_equal.mean(axis=1).max())

    def _directions(self, run: Sequence[NamedOutputs]) -> list[np.ndarray]:
        """Return each sample's embedding as a unit vector. The list is empty if the outputs hold none."""
        with np.errstate(all="ignore"):
            return [_unit_vector(vector) for vector in map(self.embedding, run) if vector is not None]


def _difference(cosines: np.ndarray, own: int, samples: Sequence[ProcessedSample]) -> str:
    """Say how an embedding is another answer, from its cosine with each float one, or return ""."""
    if np.isnan(cosines[own]):
        return f"{NOT_A_NUMBER}, or only zeros"
    words = f"one at cosine {np.floor(cosines[own] * 1e4) / 1e4:.4f} from it"
    # Some models put every sample at a high cosine from every other, so the cosine alone would show little.
    nearest = int(np.nanargmax(cosines))
    if cosines[nearest] > cosines[own] + np.finfo(np.float32).eps:
        return f"{words}, which is nearer to that of {samples[nearest].name!r}"
    return words if cosines[own] < LEAST_COSINE else ""


def _unit_vector(vector: np.ndarray) -> np.ndarray:
    return vector / np.linalg.norm(vector)


def _pooling(folder: Path) -> _Step:
    config = json.loads((folder / "config.json").read_bytes())
    modes = config.get("pooling_mode") or [mode for key, mode in _POOLING_SWITCHES.items() if config.get(key)]
    poolings = [_POOLINGS[mode] for mode in ([modes] if isinstance(modes, str) else modes or ["mean"])]
    return lambda tokens: np.concatenate([pool(tokens) for pool in poolings])


def _dense(folder: Path) -> _Step | None:
    """Return a linear layer with its activation, or None if it is stored in a way that is not known."""
    config = json.loads((folder / "config.json").read_bytes())
    activation_name = config.get("activation_function", "Tanh").rpartition(".")[2]
    file = folder / "model.safetensors"
    if activation_name not in _ACTIVATIONS or not file.is_file():
        return None
    weights = {name: tensor.double() for name, tensor in load_file(file).items()}
    weight, bias = weights["linear.weight"], weights.get("linear.bias")
    activation = getattr(torch.nn, activation_name)()
    return lambda vector: activation(torch.nn.functional.linear(torch.tensor(vector), weight, bias)).numpy()
