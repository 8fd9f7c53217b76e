"""Turns a pretrained model that generates into graphs of fixed sizes. Every module here runs in a child.

prompts    from raw samples to what the model is given
greedy     what the model's own `generate` writes, which is the right answer
cache      the layers of a KV cache whose tensors are a graph's inputs and outputs
graphs     the encoder, prefill and decode graphs
decoding   the loop that calls those graphs, on the CPU or on a backend
figures    agreement, perplexity and the texts
subjects   each graph as a model under test, and all of them together
loading    the entry point, which puts these steps together
"""
