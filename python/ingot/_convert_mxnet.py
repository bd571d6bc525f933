"""Drives MXNet's own exporter, and runs a model in MXNet. `_convert_worker.py` has the rules for a driver."""

import json
import re
from typing import Any

import mxnet
import onnx

_NEWEST_OPSET = 13


def convert(request: "dict[str, Any]") -> None:
    symbol, weights = _load(request)
    free = [name for name in symbol.list_inputs() if name not in weights]
    labels = _labels(symbol).intersection(free)
    names = [name for name in free if name not in labels]
    shapes = {name: tuple(shape) for name, shape in request["shapes"].items()}
    if set(shapes) != set(names):
        flags = " ".join(f"--shape {name}=SHAPE" for name in names)
        raise SystemExit(f"an MXNet model does not state its inputs' shapes; give {flags}, such as 1x3x224x224")
    if labels:
        # Inference never reads a label, but the exporter fails on one that has no value.
        sizes = symbol.infer_shape(**shapes)[0]
        weights.update({name: mxnet.nd.zeros(sizes[symbol.list_arguments().index(name)]) for name in labels})

    # The exporter takes the installed onnx package's opset for its own, though it writes none past the newest it knew.
    opset = min(_NEWEST_OPSET, onnx.defs.onnx_opset_version())
    onnx.defs.onnx_opset_version = lambda: opset
    onnx.checker.DEFAULT_CONTEXT.opset_imports = {"": opset}
    mxnet.onnx.export_model(symbol, weights, [shapes[name] for name in names], onnx_file_path=request["onnx"])

    # It also lists the weights as inputs, which would let a caller replace them.
    model = onnx.load(request["onnx"])
    for value in [value for value in model.graph.input if value.name not in names]:
        model.graph.input.remove(value)
    onnx.save(model, request["onnx"])


def run(request: "dict[str, Any]", inputs: "dict[str, Any]") -> "tuple[dict[str, Any], bool]":
    symbol, weights = _load(request)
    executor = symbol.simple_bind(mxnet.cpu(), grad_req="null", **{name: x.shape for name, x in inputs.items()})
    executor.copy_params_from(weights, weights, allow_extra_params=True)
    results = executor.forward(is_train=False, **inputs)
    return {_onnx_name(name): results[index].asnumpy() for index, name in enumerate(symbol.list_outputs())}, False


def _load(request: "dict[str, Any]") -> "tuple[Any, dict[str, Any]]":
    saved = mxnet.nd.load(request["weights"])
    return mxnet.sym.load(request["path"]), {re.sub("^(arg|aux):", "", name): saved[name] for name in saved}


def _labels(symbol: Any) -> "set[str]":
    """What the layers that are both an output and a loss, such as SoftmaxOutput, compare with in training."""
    nodes = json.loads(symbol.tojson())["nodes"]
    return {nodes[node["inputs"][-1][0]]["name"] for node in nodes if node["op"].endswith("Output")}


def _onnx_name(output: str) -> str:
    """The exporter names an output by its node and its number, of which a recurrent layer's states are 1 and 2."""
    numbered = re.sub("_statecell_output$", "_output2", re.sub("_state_output$", "_output1", output))
    return re.sub(r"_output(\d?)$", r"\1", numbered)
