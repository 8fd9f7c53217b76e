"""Tiny ONNX models for the tests of users' files, and a way to load one without the toolchain."""

import numpy as np
import onnx

from suite.flows import flow_named
from suite.pair.float_model import float_outputs
from suite.records.runs import Settings
from suite.sources import locate

WEIGHTS = (np.random.default_rng(0).standard_normal((4, 3, 3, 3)) * 0.2).astype(np.float32)
PIXELS = np.random.default_rng(1).random((1, 3, 6, 6), dtype=np.float32)


def write(path, signature, body, *, opset=21, ir_version=10, **constants):
    """Save a model that is given in ONNX's text syntax, with these initializers."""
    header = f'<ir_version: {ir_version}, opset_import: ["" : {opset}]>'
    model = onnx.parser.parse_model(f"{header} net {signature} {{ {body} }}")
    for name, values in constants.items():
        model.graph.initializer.append(onnx.numpy_helper.from_array(np.asarray(values), name))
    onnx.save(model, path)
    return path


def write_conv(path, **options):
    return write(path, "(float[1,3,6,6] x) => (float[1,4,4,4] y)", "y = Conv(x, w)", w=WEIGHTS, **options)


def save_arrays(path, *arrays, **named):
    np.savez(path, *arrays, **named)
    return path


def with_paths_in(folder, settings):
    """Return the settings with each text taken as the name of a file in this folder."""
    return {
        name: str(folder / value) if isinstance(value, str) else value for name, value in settings.items()
    }


def settings_of(**options):
    return Settings(**{name: value if name == "dims" else str(value) for name, value in options.items()})


def loaded(path, **options):
    """Load a file as a pair does. Return its subject, and its outputs of the first call on the CPU."""
    source, settings = locate(str(path)), settings_of(**options)
    subject = source.load(source.ref(str(path)), settings)
    outputs = subject.reference(keeps_state=False)
    if settings.reference:
        subject.float_outputs = float_outputs(subject, outputs, settings, flow_named("ort_cpu"))
    subject.export()
    return subject, [output.float().numpy() for output in outputs[0]]
