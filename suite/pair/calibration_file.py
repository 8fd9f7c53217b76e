"""Saves the samples that a tuned model was calibrated on, as --calibration takes them. Runs in the child."""

from pathlib import Path

import numpy as np
import torch

from suite.isolation.child import Send
from suite.sources import npz


def save_as_npz(files: tuple[Path, Path], send: Send) -> None:
    """Convert the calls in the first file, which build.py reads, and write them to the second."""
    source, destination = files
    np.savez(destination, **npz.named_arrays("input", torch.load(source)))
    send(saved=True)
