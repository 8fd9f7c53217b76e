"""Every use of a private ONNX Runtime name. tests/test_internals.py fails when one moves."""

from onnxruntime.capi import onnxruntime_pybind11_state

InvalidArgument = onnxruntime_pybind11_state.InvalidArgument
NoKernel = onnxruntime_pybind11_state.NotImplemented
