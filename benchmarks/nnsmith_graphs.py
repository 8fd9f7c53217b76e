"""Writes NNSmith's graphs as .pt2 files: python -m benchmarks.nnsmith_graphs FOLDER COUNT."""

import logging
import random
import sys
from itertools import count, islice
from pathlib import Path

import torch
from nnsmith.graph_gen import model_gen
from nnsmith.materialize import Model
from nnsmith.narrow_spec import auto_opset

# The sizes of our own graphs: about 7 layers, and tensors that the simulator runs at once.
NODES, ELEMENTS, DTYPES = 7, 4096, ["float32", "int32", "bool"]


def main(folder: Path, wanted: int) -> None:
    logging.disable(logging.WARNING)
    folder.mkdir(parents=True, exist_ok=True)
    backend = Model.init("torch", backend_target="cpu")
    backend.add_seed_setter()
    # Its first look at its own ops draws random shapes, and raises on some.
    random.seed(0)
    ops = auto_opset(backend, None, vulops=False)

    def save(seed: int) -> bool:
        try:
            graph = model_gen(
                ops, "symbolic-cinit", NODES, seed, max_elem_per_tensor=ELEMENTS, dtype_choices=DTYPES
            )
            model = backend.from_gir(graph.make_concrete())
            model.refine_weights()
            module = model.torch_model.eval()
            # torch.export cannot trace NNSmith's checks for NaN.
            module.debug_numeric, module.check_intermediate_numeric = lambda _: None, False
            module.use_gradient = False
            inputs = tuple(map(torch.from_numpy, model.make_oracle().input.values()))
            torch.export.save(torch.export.export(module, inputs), folder / f"smith{seed}.pt2")
        except Exception as error:
            print(f"seed {seed} gives no graph: {type(error).__name__}", file=sys.stderr)
            return False
        return True

    print(f"{len(list(islice(filter(save, islice(count(), 2 * wanted)), wanted)))} graphs")


if __name__ == "__main__":
    main(Path(sys.argv[1]), int(sys.argv[2]))
