"""Sessions of ONNX Runtime, with and without Ingot."""

import os

import numpy as np
import onnx
import onnxruntime
import pytest
import tiny_models as tiny
from onnx import helper

import ingot.ort

NAME = "IngotExecutionProvider"
INFO, FATAL = 1, 4


def has_provider():
    try:
        return bool(ingot.ort.library_path())
    except ingot.Error:
        return False


# `make ORT=yes` makes a missing provider a failure.
needs_provider = pytest.mark.skipif(
    not has_provider() and os.environ.get("ORT") != "yes", reason="Ingot was built without ONNX Runtime's headers"
)


def settings(severity=2, optimised=True, **entries):
    """Keywords are entries, with __ for a dot."""
    options = onnxruntime.SessionOptions()
    options.log_severity_level = severity
    options.intra_op_num_threads = 1
    if not optimised:
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.add_session_config_entry("session.record_ep_graph_assignment_info", "1")
    for key, value in entries.items():
        options.add_session_config_entry(key.replace("__", "."), str(value))
    return options


def session(model, device="cpu", sess_options=None, **options):
    return ingot.ort.session(model, device=device, sess_options=sess_options or settings(), **options)


def plain(model, severity=3):
    given = model.SerializeToString() if isinstance(model, onnx.ModelProto) else model
    return onnxruntime.InferenceSession(given, settings(severity), providers=["CPUExecutionProvider"])


def subgraphs(made):
    """The operators in each that Ingot has."""
    parts = [part for part in made.get_provider_graph_assignment_info() if part.ep_name == NAME]
    return sorted(sorted(node.op_type for node in part.get_nodes()) for part in parts)


def left(made):
    parts = [part for part in made.get_provider_graph_assignment_info() if part.ep_name != NAME]
    return sorted(node.op_type for part in parts for node in part.get_nodes() if not node.op_type.startswith("Memcpy"))


def assert_as_plain(made, model, inputs, tolerance=1e-5):
    for actual, expected in zip(made.run(None, inputs), plain(model).run(None, inputs), strict=True):
        np.testing.assert_allclose(actual, expected, rtol=tolerance, atol=tolerance, strict=True)


def foreign(source, target):
    """A node that only ONNX Runtime has: 2 * (x - 1)."""
    return helper.make_node("Scaler", [source], [target], domain="ai.onnx.ml", offset=[1.0], scale=[2.0])


def mixed(nodes, inputs, outputs, weights=None, opset=18):
    model = tiny.make_model(nodes, inputs, outputs, weights, opset)
    model.opset_import.append(helper.make_opsetid("ai.onnx.ml", 3))
    return model


def split_dense(weight=tiny.WEIGHT):
    """Two subgraphs, with a value that passes from one to the other and one that passes through ONNX Runtime."""
    nodes = [
        helper.make_node("MatMul", ["x", "weight"], ["product"]),
        helper.make_node("Tanh", ["product"], ["hidden"]),
        foreign("hidden", "scaled"),
        helper.make_node("Mul", ["scaled", "product"], ["y"]),
    ]
    inputs, outputs = [tiny.value("x", "float32", ["batch", 16])], [tiny.value("y", "float32", ["batch", 8])]
    return mixed(nodes, inputs, outputs, {"weight": weight})
