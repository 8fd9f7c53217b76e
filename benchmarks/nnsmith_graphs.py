"""Writes NNSmith's graphs as .pt2 files: python -m benchmarks.nnsmith_graphs FOLDER COUNT."""

import logging
import random
import sys
from pathlib import Path
from typing import Any

import torch
from nnsmith.graph_gen import model_gen
from nnsmith.materialize import Model
from nnsmith.narrow_spec import auto_opset

# These match the models that `fuzz` generates: about 7 layers, and tensors that the simulator runs at once.
NODES = 7
MOST_ELEMENTS = 4096
DTYPES = ["float32", "int32", "bool"]


def save_graph(model_class: Any, ops: Any, seed: int, file: Path) -> None:
    """Have NNSmith generate one model from `ops`, and export it. NNSmith or the export may raise."""
    graph = model_gen(
        ops, "symbolic-cinit", NODES, seed, max_elem_per_tensor=MOST_ELEMENTS, dtype_choices=DTYPES
    )
    model = model_class.from_gir(graph.make_concrete())
    model.refine_weights()
    module = model.torch_model.eval()
    # torch.export cannot trace NNSmith's checks for NaN.
    module.debug_numeric = lambda _: None
    module.check_intermediate_numeric = False
    module.use_gradient = False
    inputs = tuple(map(torch.from_numpy, model.make_oracle().input.values()))
    torch.export.save(torch.export.export(module, inputs), file)


def main(folder: Path, wanted_graphs: int) -> None:
    logging.disable(logging.WARNING)
    folder.mkdir(parents=True, exist_ok=True)
    model_class = Model.init("torch", backend_target="cpu")
    model_class.add_seed_setter()
    # NNSmith first tries its ops on random shapes, and raises on some shapes.
    random.seed(0)
    ops = auto_opset(model_class, None, vulops=False)

    saved_graphs = 0
    # Some seeds give no graph, so up to twice as many are tried.
    for seed in range(2 * wanted_graphs):
        try:
            save_graph(model_class, ops, seed, folder / f"smith{seed}.pt2")
        except Exception as error:
            print(f"seed {seed} gives no graph: {type(error).__name__}", file=sys.stderr)
            continue
        saved_graphs += 1
        if saved_graphs == wanted_graphs:
            break
    print(f"{saved_graphs} graphs")


if __name__ == "__main__":
    main(Path(sys.argv[1]), int(sys.argv[2]))
