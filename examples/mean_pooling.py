"""For --postprocess: a sentence's embedding is the mean over its real tokens."""

import numpy as np


def postprocess(inputs: list[np.ndarray], outputs: list[np.ndarray]) -> list[np.ndarray]:
    mask = inputs[1][..., None]
    return [(outputs[0] * mask).sum(1) / mask.sum(1)]
