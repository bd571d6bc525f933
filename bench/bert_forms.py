"""One BERT with seeded weights, written three ways: in standard operators, with TensorRT's plugins, and by ONNX
Runtime's optimiser. All take `input_ids`, `segment_ids` and `mask`, int32 [batch, length], and give `hidden`."""

import dataclasses
import logging
import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import onnx
from numpy.typing import NDArray
from onnx import helper, numpy_helper

Array = NDArray[Any]
Weights = dict[str, Array]

INPUTS = ("input_ids", "segment_ids", "mask")


@dataclasses.dataclass(frozen=True)
class Sizes:
    """Those of BERT-base by default."""

    layers: int = 12
    hidden: int = 768
    heads: int = 12
    inner: int = 3072
    words: int = 30522
    positions: int = 512


def seeded_weights(sizes: Sizes) -> Weights:
    """With biases, and attention that is far from uniform, so that a mistake in either shows."""
    rng = np.random.default_rng(0)
    weights: Weights = {}

    def draw(name: str, shape: Sequence[int], spread: float, centre: float = 0) -> None:
        weights[name] = (rng.random(shape, np.float32) - 0.5) * (spread * math.sqrt(12)) + centre

    def dense(name: str, rows: int, columns: int, gain: float) -> None:
        draw(f"{name}.weight", [rows, columns], gain / math.sqrt(rows))
        draw(f"{name}.bias", [columns], 0.05)

    def norm(name: str) -> None:
        draw(f"{name}.gamma", [sizes.hidden], 0.1, 1)
        draw(f"{name}.beta", [sizes.hidden], 0.05)

    for name, rows in ("word", sizes.words), ("position", sizes.positions), ("token_type", 2):
        draw(name, [rows, sizes.hidden], 0.05)
    norm("embedding")
    for layer in range(sizes.layers):
        for name, gain in ("query", 1.5), ("key", 1.5), ("value", 0.5), ("mix", 0.5):
            dense(f"{layer}.{name}", sizes.hidden, sizes.hidden, gain)
        dense(f"{layer}.up", sizes.hidden, sizes.inner, 0.5)
        dense(f"{layer}.down", sizes.inner, sizes.hidden, 0.5)
        norm(f"{layer}.first")
        norm(f"{layer}.second")
    return weights


def seeded_inputs(sizes: Sizes, batch: int, length: int) -> dict[str, Array]:
    """The first row is full, and the others may end in padding."""
    rng = np.random.default_rng([batch, length])
    mask = np.arange(length) < np.array([length, *rng.integers(1, length + 1, batch - 1)])[:, None]
    values = rng.integers(0, sizes.words, mask.shape), rng.integers(0, 2, mask.shape), mask
    return {name: value.astype(np.int32) for name, value in zip(INPUTS, values, strict=True)}


class Writer:
    """`write("Add", x, 1.0)` appends a node and returns the name of its output. Whatever is no name is a constant."""

    def __init__(self, weights: Weights) -> None:
        self.weights = dict(weights)
        self.model = onnx.ModelProto(ir_version=8, opset_import=[helper.make_opsetid("", 17)])

    def several(self, count: int, operator: str, *operands: Any, **attributes: Any) -> list[str]:
        graph = self.model.graph
        name = f"{operator}_{len(graph.node)}"
        inputs = [each if isinstance(each, str) else self.constant(each) for each in operands]
        outputs = [f"{name}.{index}" for index in range(count)]
        graph.node.append(helper.make_node(operator, inputs, outputs, name, **attributes))
        return outputs

    def __call__(self, operator: str, *operands: Any, **attributes: Any) -> str:
        return self.several(1, operator, *operands, **attributes)[0]

    def constant(self, value: Any) -> str:
        name = f"constant_{len(self.model.graph.initializer)}"
        array = np.asarray(value, np.float32 if isinstance(value, float) else None)
        self.model.graph.initializer.append(numpy_helper.from_array(array, name))
        return name

    def dense(self, x: str, name: str) -> str:
        return self("Add", self.weights[f"{name}.bias"], self("MatMul", x, self.weights[f"{name}.weight"]))

    def feed_forward(self, x: str, layer: int) -> str:
        x = self.dense(x, f"{layer}.up")
        gate = self("Add", self("Erf", self("Div", x, math.sqrt(2))), 1.0)
        return self.dense(self("Mul", self("Mul", x, gate), 0.5), f"{layer}.down")

    def finish(self, inputs: dict[str, list[str]], result: str, shape: Sequence[str | int]) -> onnx.ModelProto:
        graph = self.model.graph
        graph.name = "bert"
        next(node for node in graph.node if node.output[0] == result).output[0] = "hidden"
        graph.input.extend(helper.make_tensor_value_info(name, onnx.TensorProto.INT32, inputs[name]) for name in inputs)
        graph.output.append(helper.make_tensor_value_info("hidden", onnx.TensorProto.FLOAT, shape))
        return self.model


def plain(sizes: Sizes, weights: Weights) -> onnx.ModelProto:
    """Spelt as PyTorch exports it, which is what the optimiser looks for."""
    write = Writer(weights)
    size = sizes.hidden // sizes.heads

    def norm(x: str, name: str) -> str:
        return write("LayerNormalization", x, weights[f"{name}.gamma"], weights[f"{name}.beta"], axis=-1, epsilon=1e-12)

    def heads(x: str, name: str, order: list[int]) -> str:
        return write("Transpose", write("Reshape", write.dense(x, name), [0, 0, sizes.heads, size]), perm=order)

    length = write("Unsqueeze", write("Gather", write("Shape", "input_ids"), 1, axis=0), [0])
    places = write("Slice", np.arange(sizes.positions)[None], [0], length, [1], [1])
    x = write(
        "Add", write("Gather", weights["word"], "input_ids"), write("Gather", weights["token_type"], "segment_ids")
    )
    x = norm(write("Add", x, write("Gather", weights["position"], places)), "embedding")
    shown = write("Cast", write("Unsqueeze", write("Unsqueeze", "mask", [1]), [2]), to=onnx.TensorProto.FLOAT)
    bias = write("Mul", write("Sub", 1.0, shown), -10000.0)
    for layer in range(sizes.layers):
        q, v = (heads(x, f"{layer}.{name}", [0, 2, 1, 3]) for name in ("query", "value"))
        scores = write("Div", write("MatMul", q, heads(x, f"{layer}.key", [0, 2, 3, 1])), math.sqrt(size))
        context = write("MatMul", write("Softmax", write("Add", scores, bias), axis=-1), v)
        context = write("Reshape", write("Transpose", context, perm=[0, 2, 1, 3]), [0, 0, sizes.hidden])
        x = norm(write("Add", write.dense(context, f"{layer}.mix"), x), f"{layer}.first")
        x = norm(write("Add", write.feed_forward(x, layer), x), f"{layer}.second")
    return write.finish({name: ["batch", "length"] for name in INPUTS}, x, ["batch", "length", sizes.hidden])


def with_plugins(sizes: Sizes, weights: Weights, packed: bool = False) -> onnx.ModelProto:
    """Its output is [length, batch, size], as the plugins have it. With `packed` the sequences lie end to end, and
    `cu_seqlens` and `max_seqlen` take the place of the mask."""
    write = Writer(weights)
    write.model.opset_import.append(helper.make_opsetid("trt.plugins", 1))
    plugin: dict[str, Any] = {"domain": "trt.plugins", "plugin_version": "2" if packed else "1"}

    def tensors(**names: str) -> dict[str, Any]:
        return {attribute: numpy_helper.from_array(weights[name]) for attribute, name in names.items()}

    def wide(x: str) -> str:
        return write("Unsqueeze", x, [-2, -1])

    def narrow(x: str) -> str:
        return write("Squeeze", x, [-2, -1])

    def norm(x: str, skip: str, name: str) -> str:
        fields = tensors(gamma=f"{name}.gamma", beta=f"{name}.beta")
        return write("CustomSkipLayerNormPluginDynamic", wide(x), skip, ld=sizes.hidden, type_id=0, **fields, **plugin)

    if packed:
        inputs = {"input_ids": ["tokens"], "segment_ids": ["tokens"], "cu_seqlens": ["ends"], "max_seqlen": ["longest"]}
        given = list(inputs)
    else:
        inputs = {name: ["batch", "length"] for name in INPUTS}
        given = [write("Transpose", name, perm=[1, 0]) for name in inputs]
    tables = tensors(
        **{f"bert_embeddings_{name}_embeddings": name for name in ("word", "position", "token_type")},
        **{f"bert_embeddings_layernorm_{name}": f"embedding.{name}" for name in ("gamma", "beta")},
    )
    x, lengths = write.several(2, "CustomEmbLayerNormPluginDynamic", *given, output_fp16=0, **tables, **plugin)
    attention = {"hidden_size": sizes.hidden, "num_heads": sizes.heads, "has_mask": 1, "type_id": 0, **plugin}
    if packed:
        attention["var_seqlen"] = 1
    for layer in range(sizes.layers):
        for kind in "weight", "bias":  # Each head's query, key and value lie together.
            parts = [weights[f"{layer}.{name}.{kind}"] for name in ("query", "key", "value")]
            by_head = np.stack([part.reshape(*part.shape[:-1], sizes.heads, -1) for part in parts], -2)
            write.weights[f"{layer}.all.{kind}"] = by_head.reshape(*parts[0].shape[:-1], -1)
        projected = wide(write.dense(narrow(x), f"{layer}.all"))
        context = write(
            "CustomQKVToContextPluginDynamic", projected, lengths, *given[2:] if packed else [], **attention
        )
        x = norm(write.dense(narrow(context), f"{layer}.mix"), x, f"{layer}.first")
        x = norm(write.feed_forward(narrow(x), layer), x, f"{layer}.second")
    if packed:
        return write.finish(inputs, narrow(x), ["tokens", sizes.hidden])
    return write.finish(inputs, narrow(x), ["length", "batch", sizes.hidden])


def optimised(sizes: Sizes, weights: Weights) -> onnx.ModelProto:
    from onnxruntime.transformers import fusion_options, optimizer

    options = fusion_options.FusionOptions("bert")
    options.enable_shape_inference = False  # It needs SymPy, and every fusion is found without it.
    model = plain(sizes, weights)
    logging.disable(logging.WARNING)  # It would say so.
    try:
        result: onnx.ModelProto = optimizer.optimize_by_fusion(model, "bert", sizes.heads, sizes.hidden, options).model
    finally:
        logging.disable(logging.NOTSET)
    fused = {node.op_type for node in result.graph.node if node.domain == "com.microsoft"}
    if missing := {"Attention", "BiasGelu", "EmbedLayerNormalization", "SkipLayerNormalization"} - fused:
        raise RuntimeError(f"ONNX Runtime's optimiser wrote no {' and no '.join(sorted(missing))}")
    return result


FORMS: dict[str, Callable[[Sizes, Weights], onnx.ModelProto]] = {
    "plain": plain,
    "tensorrt": with_plugins,
    "onnxruntime": optimised,
}
