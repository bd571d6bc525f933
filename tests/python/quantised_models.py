"""Small models to quantise, and ways to look at the result."""

import numpy as np
import onnx
import onnxruntime
from networks import Network, encoder, resnet
from onnx import numpy_helper
from tiny_models import normal, value

import ingot


def small_resnet():
    return resnet("batch", 32, widths=(16, 32), blocks=1, classes=10)


def pictures(count, seed=0):
    return [{"images": normal(2, 3, 32, 32, seed=seed + index)} for index in range(count)]


def small_encoder():
    return encoder("batch", "length", width=32, heads=2, layers=2)


def tokens(count, seed=0):
    ids = [np.random.default_rng(seed + index).integers(0, 100, (2, 12 + index)) for index in range(count)]
    return [{"input_ids": each, "attention_mask": np.ones_like(each)} for each in ids]


def rows(count, seed=0, width=32):
    return [{"x": normal(16, width, seed=seed + index)} for index in range(count)]


NETWORKS = {"resnet": (small_resnet, pictures), "encoder": (small_encoder, tokens)}


def linear(net, x, name, inputs=32, outputs=32):
    """The node has that name, and its weights `name.weight`."""
    y = net.op("MatMul", x, net.weight(f"{name}.weight", (inputs, outputs), deviation=inputs**-0.5))
    net.nodes[-1].name = name
    return y


def finished(net, y, given=("rows", 32), result=("rows", 32), opset=18):
    """With the input "x" and the output "y"."""
    net.op("Identity", y, output="y")
    model = net.model([value("x", "float32", given)], [value("y", "float32", result)])
    model.opset_import[0].version = opset
    return model


def one_product():
    net = Network()
    return finished(net, linear(net, "x", "fc"))


def as_written(model, inputs):
    """ONNX Runtime's outputs with no rewrites, since on some processors its fused integer kernels saturate."""
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.intra_op_num_threads = 1
    return onnxruntime.InferenceSession(model.SerializeToString(), options).run(None, inputs)


def quantised(model, folder, **options):
    """What `ingot.quantize` writes, which must pass ONNX's checker."""
    path = folder / "quantised.onnx"
    ingot.quantize(model, path, device="cpu", **options)
    onnx.checker.check_model(path, full_check=True)
    return onnx.load(path)


def answer(model, inputs, device="cpu", **options):
    return next(iter(ingot.build(model, device=device, **options).run(inputs).values()))


def products_in(cli, path, *options):
    """The lines of the optimised graph that hold a quantised product or convolution, and those that hold another."""
    lines = cli("inspect", path, "--graph", "--device", "ref", *options).stdout.splitlines()
    products = [line for line in lines if " = MatMul" in line or " = Conv" in line]
    return [line for line in products if "quantised" in line], [line for line in products if "quantised" not in line]


class Index:
    def __init__(self, model):
        self.nodes = list(model.graph.node)
        self.makers = {name: node for node in self.nodes for name in node.output}
        self.constants = {tensor.name: numpy_helper.to_array(tensor) for tensor in model.graph.initializer}

    def of(self, *kinds):
        return [node for node in self.nodes if node.op_type in kinds]

    def named(self, name):
        return next(node for node in self.nodes if node.name == name)

    def sources(self, node):
        """The operator that makes each operand, or None."""
        return [self.makers[name].op_type if name in self.makers else None for name in node.input]

    def coding(self, name):
        """The scale and the zero point of a dequantised tensor."""
        return tuple(self.constants[operand] for operand in self.makers[name].input[1:])
