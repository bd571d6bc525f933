"""Models that come quantised agree with ONNX Runtime, and their products are made on the codes."""

import ml_dtypes
import numpy as np
import onnx
import pytest
from networks import Network
from onnxruntime import quantization
from quantised_models import NETWORKS, answer, as_written, finished, products_in
from tiny_models import normal, relative_l2, save, value


def codes(dtype, *shape, seed=0):
    limits = ml_dtypes.iinfo(dtype)
    return np.random.default_rng(seed).integers(limits.min, limits.max, shape, endpoint=True).astype(dtype)


def scales(*shape):
    return np.random.default_rng(1).uniform(0.01, 0.02, shape).astype(np.float32)


def check(model, inputs, device, cli, folder, count=1):
    """Floats agree closely. Codes may differ by a step where a value is near a tie."""
    (expected,), actual = as_written(model, inputs), answer(model, inputs, device)
    assert actual.dtype == expected.dtype
    if expected.dtype == np.float32:
        assert relative_l2(actual, expected) < 1e-5
    elif expected.dtype == np.int32:
        np.testing.assert_array_equal(actual, expected)
    else:
        assert len(np.unique(expected)) > 20
        assert np.abs(actual.astype(int) - expected).max() <= 1
        assert (actual != expected).mean() < 0.01
    on_codes, in_floats = products_in(cli, save(model, folder / "model.onnx"))
    assert (len(on_codes) >= count, in_floats) == (True, [])


# The operator, its attributes, the shapes of the input and the weights, and the weights' axis of output channels.
PRODUCTS = {
    "MatMul": ({}, (2, 5, 64), (64, 24), 1),
    "Gemm": ({"transB": 1}, (10, 64), (24, 64), 0),
    "Conv": ({"pads": [1] * 4, "strides": [2, 1]}, (2, 32, 7, 7), (24, 32, 3, 3), 0),
}


@pytest.mark.parametrize(("dtype", "has_zero"), [(np.int8, False), (np.int8, True), (np.uint8, True)])
@pytest.mark.parametrize("grain", ["tensor", "axis"])
@pytest.mark.parametrize("kind", PRODUCTS)
def test_pairs(kind, grain, dtype, has_zero, device, cli, tmp_path):
    attributes, given, shape, axis = PRODUCTS[kind]
    net = Network()
    coding = np.float32(0.03), dtype(11 if has_zero else 0)
    x = net.op("DequantizeLinear", net.op("QuantizeLinear", "x", *coding), *coding)
    count = (shape[axis],) if grain == "axis" else ()
    zero = codes(dtype, *count, seed=2) if has_zero else np.zeros(count, dtype)
    weights = net.op("DequantizeLinear", codes(dtype, *shape), scales(*count), zero, axis=axis)
    model = finished(net, net.op(kind, x, weights, **attributes), given, None)
    check(model, {"x": normal(*given)}, device, cli, tmp_path)


@pytest.mark.parametrize(
    ("dtype", "has_zero"), [(np.int8, False), (ml_dtypes.int4, False), (ml_dtypes.int4, True), (ml_dtypes.uint4, True)]
)
@pytest.mark.parametrize("kind", PRODUCTS)
def test_weights_in_blocks(kind, dtype, has_zero, device, cli, tmp_path):
    attributes, given, shape, axis = PRODUCTS[kind]
    net = Network()
    blocks = [size // 16 if each == 1 - axis else size for each, size in enumerate(shape)]
    zero = [codes(dtype, *blocks, seed=2)] if has_zero else []
    weights = net.op("DequantizeLinear", codes(dtype, *shape), scales(*blocks), *zero, axis=1 - axis, block_size=16)
    model = finished(net, net.op(kind, "x", weights, **attributes), given, None, opset=21)
    model.ir_version = 10
    check(model, {"x": normal(*given)}, device, cli, tmp_path)


@pytest.mark.parametrize(("first", "second"), [(np.uint8, np.uint8), (np.uint8, np.int8), (np.int8, np.int8)])
@pytest.mark.parametrize("name", ["MatMulInteger", "ConvInteger", "QLinearMatMul", "QLinearConv"])
def test_operators_on_codes(name, first, second, device, cli, tmp_path):
    attributes, given, shape, _ = PRODUCTS["Conv" if "Conv" in name else "MatMul"]
    net = Network()
    # With seven bits ONNX Runtime's sums of pairs cannot saturate.
    weights, zeros = codes(second, *shape) // 2, (first(100), second(64 if second == np.uint8 else 0))
    if name.endswith("Integer"):
        net.op(name, "x", weights, *zeros, output="y", **attributes)
    else:
        bias = [codes(np.int16, 24).astype(np.int32)] if "Conv" in name else []
        operands = np.float32(0.02), zeros[0], weights, scales(24), np.full(24, zeros[1]), np.float32(0.5), first(70)
        net.op(name, "x", *operands, *bias, output="y", **attributes)
    model = net.model([value("x", first, given)], [onnx.ValueInfoProto(name="y")])
    check(model, {"x": codes(first, *given, seed=3)}, device, cli, tmp_path)


class Reader:
    def __init__(self, samples):
        self.samples = iter(samples)

    def get_next(self):
        return next(self.samples, None)


def by_onnx_runtime(model, samples, form, folder):
    source, path = save(model, folder / "source.onnx"), folder / "quantised.onnx"
    options = {"per_channel": True, "reduce_range": True}
    if form == "dynamic":
        quantization.quantize_dynamic(source, path, **options)
    else:
        options |= {"quant_format": quantization.QuantFormat[form], "activation_type": quantization.QuantType.QUInt8}
        options |= {"extra_options": {"ForceQuantizeNoInputCheck": True}}
        quantization.quantize_static(source, path, Reader(samples), **options)
    return path


def assert_agrees(model, path, inputs, device):
    """A value near a tie may round either way, but far less comes of that than of quantising."""
    (exact,), (expected,) = as_written(model, inputs), as_written(onnx.load(path), inputs)
    assert relative_l2(answer(path, inputs, device), expected) < relative_l2(expected, exact) / 2


@pytest.mark.parametrize("form", ["dynamic", "QDQ", "QOperator"])
@pytest.mark.parametrize(("name", "layers"), [("resnet", 7), ("encoder", 8)])
def test_what_onnx_runtimes_quantiser_writes(name, layers, form, device, cli, tmp_path):
    make, samples = NETWORKS[name]
    model = make()
    for tensor in model.graph.initializer:  # It cannot calibrate an infinite mask.
        if np.isinf(array := onnx.numpy_helper.to_array(tensor)).any():
            tensor.CopyFrom(onnx.numpy_helper.from_array(np.full_like(array, -10), tensor.name))
    path = by_onnx_runtime(model, samples(4), form, tmp_path)
    assert_agrees(model, path, samples(1)[0], device)
    assert len(products_in(cli, path)[0]) >= layers


def test_the_rest_of_its_own_operators(device, tmp_path):
    net = Network()
    x = net.op("Conv", "x", net.weight("weight", (8, 8, 1, 1), deviation=0.4))
    gated = net.op("Mul", net.op("LeakyRelu", x, alpha=0.2), net.op("Sigmoid", x))
    chosen = net.op("Where", normal(8, 1, 1) > 0, gated, x)
    pooled = net.op("AveragePool", net.op("Concat", chosen, gated, axis=1), kernel_shape=[3, 3], pads=[1] * 4)
    model = finished(net, net.op("Softmax", pooled, axis=1), (2, 8, 6, 6), (2, 16, 6, 6))
    inputs = {"x": normal(2, 8, 6, 6)}
    path = by_onnx_runtime(model, [inputs], "QOperator", tmp_path)
    written = {node.op_type.removeprefix("QLinear") for node in onnx.load(path).graph.node if node.domain}
    assert written == {"LeakyRelu", "Sigmoid", "Mul", "Where", "Concat", "AveragePool", "Softmax"}
    assert_agrees(model, path, inputs, device)
