"""Small models whose outputs are fed back as inputs."""

import numpy as np
from onnx import TensorProto, helper
from tiny_models import make_model, normal, value

WORDS, HEADS, SIZE = 50, 2, 32
WIDTH = HEADS * SIZE
CACHE = {"present.*": "past.*"}
CARRIED = {"hidden_out": "hidden", "cell_out": "cell", "tail_out": "tail"}


def node(op, inputs, output, **attributes):
    return helper.make_node(op, inputs.split(), output.split(), **attributes)


def decoder(layers=2, names_apart=False):
    """logits[batch, length, WORDS] from ids[batch, length], with causal attention over a cache.

    With `names_apart`, each cache's length has a name of its own, as from PyTorch's newer exporter.
    """
    weights = {
        "table": normal(WORDS, WIDTH),
        "head": normal(WIDTH, WORDS, seed=1) / 8,
        "split": np.array([0, 0, HEADS, SIZE]),
        "merge": np.array([0, 0, WIDTH]),
        "scale": np.float32(SIZE**-0.5),
        "open": np.float32(0),
        "hidden": np.float32(-np.inf),
        "one": np.int64(1),
        "second": np.int64(2),
        "last": np.array([1]),
    }
    nodes = [
        node("Gather", "table ids", "x0"),
        node("Shape", "past.0.key", "past_shape"),
        node("Gather", "past_shape second", "start"),
        node("Shape", "ids", "ids_shape"),
        node("Gather", "ids_shape one", "count"),
        node("Add", "start count", "end"),
        node("Sub", "one one", "zero"),
        node("Range", "zero end one", "keys"),
        node("Range", "start end one", "queries"),
        node("Unsqueeze", "queries last", "column"),
        node("LessOrEqual", "keys column", "seen"),
        node("Where", "seen open hidden", "mask"),
    ]
    inputs, outputs = [value("ids", "int64", ["batch", "length"])], []
    for n in range(layers):
        for index, part in enumerate(("query", "key", "value")):
            weights[f"to_{part}{n}"] = normal(WIDTH, WIDTH, seed=2 + 3 * n + index) / 8
            nodes += [
                node("MatMul", f"x{n} to_{part}{n}", f"flat_{part}{n}"),
                node("Reshape", f"flat_{part}{n} split", f"split_{part}{n}"),
                node("Transpose", f"split_{part}{n}", f"{part}{n}", perm=[0, 2, 1, 3]),
            ]
        for part in ("key", "value"):
            nodes.append(node("Concat", f"past.{n}.{part} {part}{n}", f"present.{n}.{part}", axis=2))
            length = f"past_{part}{n}" if names_apart else "past"
            inputs.append(value(f"past.{n}.{part}", "float32", ["batch", HEADS, length, SIZE]))
            outputs.append(value(f"present.{n}.{part}", "float32", ["batch", HEADS, "total", SIZE]))
        nodes += [
            node("Transpose", f"present.{n}.key", f"turned{n}", perm=[0, 1, 3, 2]),
            node("MatMul", f"query{n} turned{n}", f"scores{n}"),
            node("Mul", f"scores{n} scale", f"scaled{n}"),
            node("Add", f"scaled{n} mask", f"masked{n}"),
            node("Softmax", f"masked{n}", f"weights{n}"),
            node("MatMul", f"weights{n} present.{n}.value", f"mixed{n}"),
            node("Transpose", f"mixed{n}", f"joined{n}", perm=[0, 2, 1, 3]),
            node("Reshape", f"joined{n} merge", f"merged{n}"),
            node("Add", f"x{n} merged{n}", f"x{n + 1}"),
        ]
    nodes.append(node("MatMul", f"x{layers} head", "logits"))
    return make_model(nodes, inputs, [*outputs, value("logits", "float32", ["batch", "length", WORDS])], weights)


def ids(batch, length, seed=0):
    return {"ids": np.random.default_rng(seed).integers(WORDS, size=(batch, length))}


def listener():
    """y[time, batch, 8] from sound[batch, 4, time]: a convolution over the last samples too, then an LSTM.

    The states come first, and the LSTM's have a name of their own for the batch.
    """
    weights = {
        "taps": normal(6, 4, 3) / 3,
        "w": normal(1, 32, 6, seed=1) / 2,
        "r": normal(1, 32, 8, seed=2) / 2,
        "start": np.array([-2]),
        "stop": np.array([2**62]),
        "time_axis": np.array([2]),
        "direction": np.array([1]),
    }
    nodes = [
        node("Concat", "tail sound", "samples", axis=2),
        node("Slice", "samples start stop time_axis", "tail_out"),
        node("Conv", "samples taps", "features"),
        node("Transpose", "features", "steps", perm=[2, 0, 1]),
        helper.make_node(
            "LSTM", ["steps", "w", "r", "", "", "hidden", "cell"], ["all", "hidden_out", "cell_out"], hidden_size=8
        ),
        node("Squeeze", "all direction", "y"),
    ]
    states = {"hidden": [1, "rows", 8], "cell": [1, "rows", 8], "tail": ["batch", 4, 2]}
    inputs = [value(name, "float32", shape) for name, shape in states.items()]
    outputs = [value(f"{name}_out", "float32", shape) for name, shape in states.items()]
    inputs.append(value("sound", "float32", ["batch", 4, "time"]))
    return make_model(nodes, inputs, [*outputs, value("y", "float32", ["time", "batch", 8])], weights)


def sound(batch, time, seed=0):
    return {"sound": normal(batch, 4, time, seed=seed)}


def ledger():
    """Keeps every x[batch, count], and counts steps. tests/runtime/format_3.ingot holds it, so it must not change."""
    nodes = [
        node("Concat", "entries x", "entries_out", axis=1),
        node("ReduceSum", "entries_out axes", "total", keepdims=0),
        node("Add", "steps one", "steps_out"),
        node("Identity", "steps", "step"),
    ]
    inputs = [
        value("entries", "int64", ["batch", "kept"]),
        value("x", "int64", ["batch", "count"]),
        value("steps", "int64", []),
    ]
    names = {"entries_out": ["batch", None], "total": ["batch"], "steps_out": [], "step": []}
    outputs = [value(name, "int64", shape) for name, shape in names.items()]
    return make_model(nodes, inputs, outputs, {"axes": np.array([1]), "one": np.int64(1)})


def of(nodes, inputs, outputs, weights=None):
    """All in float32, from shapes by name."""
    return make_model(
        nodes,
        [value(name, "float32", shape) for name, shape in inputs.items()],
        [helper.make_tensor_value_info(name, TensorProto.FLOAT, None) for name in outputs.split()],
        weights,
    )
