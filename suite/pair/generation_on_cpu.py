"""Generates with the quantizer's simulations of some graphs, and the others in float. Runs in the child."""

from functools import cache

import torch

from suite.flows.base import Tensors
from suite.pair.job import PairJob
from suite.records.result import Stage
from suite.sources.generation import figures
from suite.sources.generation.decoding import DecodingLoop, GraphFunctions
from suite.sources.generation.subjects import Generation


def add_simulation(job: PairJob, generation: Generation, simulations: GraphFunctions) -> list[Tensors]:
    """Give the job's judge what the simulations generate together, and return that for each sample."""
    loop = _loop_with(generation, simulations)

    # The judge runs the simulation again with noise added to its float inputs. The only input here is the
    # number of a sample, so every such run would give the same outputs.
    @cache
    def outputs_of(number: int) -> Tensors:
        with torch.no_grad():
            return loop.teacher_forced(generation.judged[number]).outputs

    job.stage(Stage.QUANTIZE)
    job.simulation(lambda calls: [outputs_of(int(inputs[0])) for inputs in calls], quantized=True)
    return [outputs_of(number) for number in range(len(generation.judged))]


def sqnr_of_logits(generation: Generation, simulations: GraphFunctions) -> float:
    """Return the SQNR of all the generated logits, where only these graphs are quantized."""
    loop = _loop_with(generation, simulations)
    with torch.no_grad():
        logits = torch.cat([loop.teacher_forced(sample).logits for sample in generation.judged])
    return figures.sqnr_db(logits, torch.cat([sample.logits for sample in generation.judged]))


def _loop_with(generation: Generation, simulations: GraphFunctions) -> DecodingLoop:
    return DecodingLoop({**generation.float_loop.graphs, **simulations}, generation.plan)
