"""The ONNX Runtime flows. Runs in the warm parent (imports) and in the child."""

import os

# The Linux wheel sends telemetry unless this is set before it is imported.
os.environ["ORT_DISABLE_TELEMETRY"] = "1"
