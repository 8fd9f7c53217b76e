"""Saves MiniLM's ONNX file, with real sentences to judge it on and others to calibrate it: minilm.py DIR"""

import shutil
import sys
from pathlib import Path

import numpy as np
from huggingface_hub import hf_hub_download
from tokenizers import Tokenizer

MODEL, TOKENS = "Xenova/all-MiniLM-L6-v2", 16
SENTENCES = {
    "inputs": [
        "The train to the coast leaves at noon.",
        "How do I reset my password?",
        "She painted the fence a pale green.",
        "Prices rose faster than wages last year.",
    ],
    "calibration": [
        "A cat sleeps on the warm windowsill.",
        "Where can I buy a ticket?",
        "The committee will publish its report on Friday morning.",
        "Heavy rain closed the mountain road.",
        "He plays the violin in a small orchestra.",
        "Add two eggs and stir well.",
        "The new phone has a brighter screen and a larger battery.",
        "Thank you.",
    ],
}


def main(folder: Path) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    shutil.copy(hf_hub_download(MODEL, "onnx/model.onnx"), folder / "minilm.onnx")
    tokenizer = Tokenizer.from_file(hf_hub_download(MODEL, "tokenizer.json"))
    for name, sentences in SENTENCES.items():
        # One call a sentence, each a batch of one. The padding token is 0.
        ids = np.zeros((len(sentences), 1, TOKENS), np.int64)
        for row, sentence in zip(ids, sentences, strict=True):
            tokens = list(tokenizer.encode(sentence).ids)[:TOKENS]
            row[0, : len(tokens)] = tokens
        mask = (ids != 0).astype(np.int64)
        np.savez(folder / f"{name}.npz", input_ids=ids, attention_mask=mask, token_type_ids=0 * ids)


if __name__ == "__main__":
    main(Path(sys.argv[1]))
