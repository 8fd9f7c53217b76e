"""Reads a model as a list of steps, which can be cut, tapped and written as source.

`torch_graph` and `onnx_graph` are the readers of the two formats. `nodes` and `request` import no torch.
"""
