"""Ingot's benchmarks. docs/benchmarks.md states the method."""

import os

# ONNX Runtime's wheels report usage unless this is set before they are imported.
os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
