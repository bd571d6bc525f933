"""Drives caffe2onnx, and runs a model in Caffe. `_convert_worker.py` has the rules for a driver."""

from typing import Any

import onnx

_OPSET = 11


def convert(request: "dict[str, Any]") -> None:
    # Caffe and its converter each register a protobuf package named caffe, so one process imports only one of them.
    from caffe2onnx.src import OPs, caffe2onnx, load_save_model, utils

    network, weights = load_save_model.loadcaffemodel(request["path"], request["weights"])
    _move_coefficients_into_layers(network)
    OPs.createEltwise = _mended(OPs.createEltwise)
    model = caffe2onnx.Caffe2Onnx(network, weights, network.name or "caffe").createOnnxModel()
    utils.freeze(model)
    # It states the installed onnx package's opset, whichever that is.
    model.opset_import[0].version = _OPSET
    onnx.save(model, request["onnx"])


def run(request: "dict[str, Any]", inputs: "dict[str, Any]") -> "tuple[dict[str, Any], bool]":
    import caffe

    network = caffe.Net(request["path"], caffe.TEST, weights=request["weights"])
    # The converter adds "_input" to an Input layer's name, and calls an input that is no layer "input".
    for name in network.inputs:
        network.blobs[name].data[...] = inputs[name + "_input" if name + "_input" in inputs else "input"]
    results = network.forward()
    # It names some outputs by their layers.
    blobs = {name: name if name in results else network.top_names[name][0] for name in request["output_names"]}
    return {name: network.blobs[blob].data for name, blob in blobs.items()}, False


def _move_coefficients_into_layers(network: Any) -> None:
    """Caffe subtracts by a sum with coefficients, which the converter would drop without a word."""
    if any(layer.eltwise_param.coeff for layer in network.layers):
        raise SystemExit("it has sums with coefficients in Caffe's old format; run upgrade_net_proto_text on it first")
    original = type(network)()
    original.CopyFrom(network)
    del network.layer[:]
    for layer in original.layer:
        for index, coefficient in enumerate(layer.eltwise_param.coeff):
            if coefficient != 1:
                name = f"{layer.name}/term{index}"
                scaling = network.layer.add(name=name, type="Power", bottom=[layer.bottom[index]], top=[name])
                scaling.power_param.scale = coefficient
                layer.bottom[index] = name
        network.layer.add().CopyFrom(layer)


def _mended(create_eltwise: Any) -> Any:
    """The converter fails on the shape of any product or maximum, and gives Add more than two operands."""

    def create(*arguments: Any) -> Any:
        made = create_eltwise(*arguments)
        made.outputs_shape = [made.inputs_shape[0]]
        if made.node.op_type == "Add" and len(made.node.input) > 2:
            made.node.op_type = "Sum"
        return made

    return create
