"""Drives tf2onnx, and runs its four kinds of source in TensorFlow. `_convert_worker.py` has the rules for a driver."""

import sys
from pathlib import Path
from typing import Any

import tensorflow as tf
import tf2onnx

# These are never a model's result, though nothing reads them.
_NOT_OUTPUTS = ("Assert", "Const", "NoOp", "Placeholder", "PlaceholderWithDefault")
_VARIABLES = ("Variable", "VariableV2", "VarHandleOp")


def convert(request: "dict[str, Any]") -> None:
    kind, path = request["kind"], request["path"]
    if kind == "keras":
        function, signature = _keras_function(path)
        tf2onnx.convert.from_function(function, signature, output_path=request["onnx"])
        return
    if kind == "saved_model":
        arguments = ["--saved-model", path, "--signature_def", _signature_name(tf.saved_model.load(path, ["serve"]))]
    elif kind == "tflite":
        arguments = ["--tflite", path]
    else:
        inputs, outputs = _graph_ends(_graph_def(path), request["outputs"])
        arguments = ["--graphdef", path, "--inputs", ",".join(inputs), "--outputs", ",".join(outputs)]
    # Its command line is the only way in for a SavedModel.
    sys.argv = ["tf2onnx", *arguments, "--output", request["onnx"]]
    tf2onnx.convert.main()


def run(request: "dict[str, Any]", inputs: "dict[str, Any]") -> "tuple[dict[str, Any], bool]":
    kind, path = request["kind"], request["path"]
    if kind == "tflite":
        return _run_tflite(path, inputs)
    if kind == "keras":
        function, signature = _keras_function(path)
        return function(*(inputs[spec.name] for spec in signature)), False
    if kind == "saved_model":
        model = tf.saved_model.load(path, ["serve"])
        tensors = {name: tf.constant(array) for name, array in inputs.items()}
        return model.signatures[_signature_name(model)](**tensors), False
    with tf.Graph().as_default(), tf.compat.v1.Session() as session:
        tf.import_graph_def(_graph_def(path), name="")
        return session.run({name: name for name in request["output_names"]}, inputs), False


def _signature_name(model: Any) -> str:
    names = [str(name) for name in model.signatures if not name.startswith("_")]
    if "serving_default" in names:
        return "serving_default"
    if len(names) != 1:
        raise SystemExit(
            f"it has no signature serving_default, and {len(names)} others; "
            "save it again with tf.saved_model.save(model, folder, signatures=function)"
        )
    return names[0]


def _keras_function(path: str) -> "tuple[Any, list[Any]]":
    model = tf.keras.models.load_model(path, compile=False)
    if not getattr(model, "inputs", None):
        raise SystemExit("it does not state its inputs; write a SavedModel with model.export(folder), and convert that")
    signature = [tf.TensorSpec(value.shape, value.dtype, value.name.split(":")[0]) for value in model.inputs]
    structure = getattr(model, "input", model.inputs[0])

    def call(*tensors: Any) -> "dict[str, Any]":
        given = tf.nest.pack_sequence_as(structure, tensors)
        results = tf.nest.flatten(model(given, training=False))
        names = getattr(model, "output_names", None) or []
        if len(set(names)) != len(results):
            names = [f"output_{index}" for index in range(len(results))]
        return {name: results[index] for index, name in enumerate(names)}

    return tf.function(call, autograph=False), signature


def _graph_def(path: str) -> Any:
    return tf.compat.v1.GraphDef.FromString(Path(path).read_bytes())


def _graph_ends(graph: Any, chosen: "list[str]") -> "tuple[list[str], list[str]]":
    """The outputs, by default those of the nodes that nothing reads, and the placeholders that they need."""
    nodes = {node.name: node for node in graph.node}
    sources = {node.name: [name.lstrip("^").split(":")[0] for name in node.input] for node in graph.node}
    read = {name for names in sources.values() for name in names}
    last = [node.name for node in graph.node if node.name not in read and node.op not in _NOT_OUTPUTS]
    outputs = [name if ":" in name else name + ":0" for name in chosen or last]
    if not outputs:
        raise SystemExit("no node looks like an output; name one with --output-node")

    needed = set()
    pending = [name.split(":")[0] for name in outputs]
    while pending:
        name = pending.pop()
        if name not in nodes:
            raise SystemExit(f'it has no node "{name}"; its last nodes are {", ".join(last)}')
        if nodes[name].op in _VARIABLES:
            raise SystemExit(f'it is not frozen, so it has no value for "{name}"; freeze it, or give its SavedModel')
        if name not in needed:
            needed.add(name)
            pending += sources[name]
    return [node.name + ":0" for node in graph.node if node.op == "Placeholder" and node.name in needed], outputs


def _run_tflite(path: str, inputs: "dict[str, Any]") -> "tuple[dict[str, Any], bool]":
    interpreter = tf.lite.Interpreter(model_path=path)
    indices = {tensor["name"]: tensor["index"] for tensor in interpreter.get_input_details()}
    for name, array in inputs.items():
        interpreter.resize_tensor_input(indices[name], array.shape)
    interpreter.allocate_tensors()
    for name, array in inputs.items():
        interpreter.set_tensor(indices[name], array)
    interpreter.invoke()
    outputs = {tensor["name"]: interpreter.get_tensor(tensor["index"]) for tensor in interpreter.get_output_details()}
    # Where only the weights are quantised the ONNX model shows no sign of it, yet the interpreter rounds activations.
    return outputs, any(len(tensor["quantization_parameters"]["scales"]) for tensor in interpreter.get_tensor_details())
