"""The quantiser: what it writes, where it puts the pairs, and what it refuses."""

import re

import numpy as np
import onnx
import pytest
from networks import Encoder, Network, encoder
from onnx import TensorProto, helper
from quantised_models import (
    NETWORKS,
    Index,
    answer,
    as_written,
    finished,
    linear,
    one_product,
    pictures,
    products_in,
    quantised,
    rows,
    small_encoder,
    small_resnet,
    tokens,
)
from tiny_models import normal, relative_l2, save, value

import ingot

# The options, and the error against FP32 that a few layers of their rounding stay within.
MODES = {
    "int8": ({"precision": "int8"}, 0.04),
    "fp8": ({"precision": "fp8"}, 0.1),
    "int8 with int4 weights": ({"precision": "int8", "weights": "int4"}, 0.15),
    "int8 weights": ({"weights": "int8"}, 0.02),
    "int4 weights": ({"weights": "int4"}, 0.2),
}


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("name", NETWORKS)
def test_the_written_model_is_standard_and_is_what_build_compiles(name, mode, device, tmp_path):
    (make, samples), (options, limit) = NETWORKS[name], MODES[mode]
    model, (inputs,) = make(), samples(1, seed=100)
    options = options | {"calibrate": samples(8)}
    written = quantised(model, tmp_path, **options)
    (expected,), (defined,) = as_written(model, inputs), as_written(written, inputs)
    error = relative_l2(defined, expected)
    assert 1e-4 < error < limit

    # A value near a tie may round either way, and the next layers' roundings then differ too.
    assert relative_l2(answer(written, inputs, device), defined) < (error / 2 if "precision" in options else 1e-5)
    built = answer(model, inputs, device, **options)
    assert relative_l2(built, expected) < limit
    np.testing.assert_array_equal(built, answer(written, inputs, device, precision=options.get("precision", "fp32")))


def test_a_residual_network_stores_each_activation_once(cli, tmp_path):
    index = Index(quantised(small_resnet(), tmp_path, calibrate=pictures(2)))
    first, *others = index.of("Conv")
    assert index.of("BatchNormalization", "Mul") == []
    assert index.sources(first) == [None] * 3
    assert all(index.sources(node)[:2] == ["DequantizeLinear"] * 2 for node in others)
    assert [index.sources(node) for node in index.of("Add")] == [["Conv", "DequantizeLinear"]] * 2
    assert index.of("Add")[0].input[1] == others[0].input[0]
    assert index.coding(index.of("MaxPool")[0].input[0]) == index.coding(others[0].input[0])
    zeros = [index.coding(node.input[0])[1] for node in others]
    assert all(zero == 0 and zero.dtype == np.uint8 for zero in zeros)
    on_codes, in_floats = products_in(cli, tmp_path / "quantised.onnx")
    assert (len(on_codes), len(in_floats)) == (5, 2)
    graph = cli("inspect", tmp_path / "quantised.onnx", "--graph", "--device", "ref").stdout
    assert re.search(r"WindowReduce.* : uint8", graph)


def test_a_padded_convolution_gets_no_zero_point_and_a_depthwise_one_no_codes(tmp_path):
    net = Network()
    shifted = net.op("Add", net.op("Abs", "x"), -0.3)
    x = net.op("Conv", shifted, net.weight("padded", (16, 16, 3, 3)), pads=[1] * 4)
    x = net.op("Conv", x, net.weight("depthwise", (16, 1, 3, 3)), pads=[1] * 4, group=16)
    x = net.op("Conv", net.op("HardSwish", net.op("Mul", x, 10.0)), net.weight("pointwise", (16, 16, 1, 1)))
    model = finished(net, x, (1, 16, 8, 8), (1, 16, 8, 8))
    index = Index(quantised(model, tmp_path, calibrate=[normal(1, 16, 8, 8)]))
    padded, depthwise, pointwise = index.of("Conv")
    assert index.coding(padded.input[0])[1] == 0
    assert index.sources(depthwise) == ["Conv", None]
    assert index.coding(pointwise.input[0])[1] > 0


@pytest.mark.parametrize("precision", ["int8", "fp8"])
def test_a_transformer_keeps_its_residual_stream_and_attention_in_floats(precision, cli, tmp_path):
    index = Index(quantised(small_encoder(), tmp_path, precision=precision, calibrate=tokens(2)))
    assert len(index.of("QuantizeLinear")) == 4 * 2
    readers = {node.op_type for node in index.nodes if "DequantizeLinear" in index.sources(node)}
    assert readers == {"MatMul"}
    on_codes, in_floats = products_in(cli, tmp_path / "quantised.onnx")
    assert (len(on_codes), in_floats) == (4 * 2, [])


def kept_range(calibrator, samples, folder):
    index = Index(quantised(one_product(), folder, calibrate=samples, calibrator=calibrator))
    scale, zero = index.coding(index.named("fc").input[0])
    return scale * (np.iinfo(zero.dtype).max - zero)


def test_each_calibrator_keeps_the_range_that_defines_it(tmp_path):
    # Every channel has the same elements, so there is nothing to smooth.
    column = np.random.default_rng(0).exponential(size=200_000).astype(np.float32)
    column[0] = 30
    samples = [np.repeat(part[:, None], 32, axis=1) for part in np.split(column, 4)]
    assert kept_range("minmax", samples, tmp_path) == pytest.approx(30)
    assert kept_range("percentile", samples, tmp_path) == pytest.approx(np.sort(column)[-3], rel=1e-3)
    assert np.quantile(column, 0.999) < kept_range("entropy", samples, tmp_path) < 15

    def squared_error(limit):
        return np.square(np.minimum(np.rint(column / limit * 255), 255) * limit / 255 - column).mean()

    least = min(map(squared_error, np.linspace(5, 30, 51)))
    assert squared_error(kept_range("auto", samples, tmp_path)) < 1.02 * least


@pytest.mark.parametrize("calibrator", ["auto", "minmax", "percentile", "entropy"])
@pytest.mark.parametrize("level", [0, 3])
def test_a_constant_activation_is_kept(calibrator, level):
    inputs = {"x": np.full((4, 32), level, np.float32)}
    actual = answer(one_product(), inputs, precision="int8", calibrate=[inputs], calibrator=calibrator)
    np.testing.assert_allclose(actual, as_written(one_product(), inputs)[0], atol=0.02 * level)


def with_outlier_channel(norm, is_read_again):
    net = Encoder(32, 2)
    if norm == "whole":
        x = net.norm("x", "norm")
    else:
        unit = net.op("LayerNormalization", "x", np.ones(32))
        x = net.op("Add", net.op("Mul", net.weight("norm.weight", (32,), mean=1), unit), net.weight("norm.bias", (32,)))
    y = net.op("Add", linear(net, x, "first"), linear(net, x, "second"))
    net.weights["norm.weight"][3] *= 100
    for name in ("first.weight", "second.weight"):
        net.weights[name][3] /= 100
    return finished(net, net.op("Add", y, net.op("Tanh", x)) if is_read_again else y)


@pytest.mark.parametrize("is_read_again", [False, True])
@pytest.mark.parametrize("norm", ["whole", "in pieces"])
def test_an_outlier_channel_is_smoothed_in_the_norm_if_its_readers_allow(norm, is_read_again, tmp_path):
    model, (inputs,) = with_outlier_channel(norm, is_read_again), rows(1, seed=100)
    written = quantised(model, tmp_path, calibrate=rows(16))
    assert relative_l2(as_written(written, inputs)[0], as_written(model, inputs)[0]) < 0.025
    assert len(Index(written).of("Mul")) - len(Index(model).of("Mul")) == is_read_again


def test_the_bias_makes_up_for_the_rounding_of_the_weights(tmp_path):
    net = Network()
    model = finished(net, net.op("Gemm", "x", net.weight("weight", (32, 32)), transB=1, alpha=2.0))
    inputs = {"x": 0.01 * normal(4096, 32) + 1}
    written = quantised(model, tmp_path, calibrate=[inputs])
    (expected,), (actual,) = as_written(model, inputs), as_written(written, inputs)
    bias = Index(written).constants[Index(written).of("Gemm")[0].input[2]]
    assert np.abs((actual - expected).mean(0)).max() < 0.1 * np.abs(bias).max()


@pytest.mark.parametrize("options", [{"precision": "int8"}, {"weights": "int8"}, {"weights": "int4"}])
def test_weights_are_found_in_every_spelling_and_stored_once(options, cli, tmp_path):
    net = Network()
    shared = net.weight("shared", (32, 32), deviation=0.2)
    x = net.op("MatMul", "x", net.op("Transpose", net.op("Identity", shared)))
    x = net.op("Gemm", x, shared, net.weight("bias", (1, 32)), transB=1, beta=0.5)
    x = net.op("MatMul", x, net.op("Constant", value=onnx.numpy_helper.from_array(normal(32, 32))))
    half = net.constant(normal(32, 32, seed=1).astype(np.float16))
    model = finished(net, net.op("MatMul", x, net.op("Cast", half, to=TensorProto.FLOAT)))
    written = quantised(model, tmp_path, calibrate=rows(8), **options)
    (inputs,) = rows(1, seed=100)
    limit = 0.25 if "int4" in options.values() else 0.04
    assert relative_l2(as_written(written, inputs)[0], as_written(model, inputs)[0]) < limit
    assert sum(tensor.dims == [32, 32] for tensor in written.graph.initializer) == 3
    assert len(products_in(cli, tmp_path / "quantised.onnx")[0]) == 4


@pytest.mark.parametrize("options", [{"precision": "int8"}, {"precision": "fp8"}, {"weights": "int4"}])
def test_a_float16_model_keeps_its_type(options, tmp_path):
    net = Network()
    net.op("MatMul", "x", normal(32, 32).astype(np.float16), output="y")
    model = net.model([value("x", "float16", [16, 32])], [value("y", "float16", [16, 32])])
    inputs = {"x": normal(16, 32, seed=1).astype(np.float16)}
    actual = answer(quantised(model, tmp_path, calibrate=[inputs], **options), inputs)
    assert actual.dtype == np.float16
    assert 1e-3 < relative_l2(actual, as_written(model, inputs)[0]) < 0.12


@pytest.mark.parametrize("precision", ["fp32", "fp16", "bf16"])
def test_compressed_weights_make_a_small_engine(precision, tmp_path):
    model, (inputs,) = encoder("batch", "length", width=256, heads=4, layers=2, vocabulary=8000), tokens(1)
    sizes = {}
    for weights, limit in {"int8": 0.03, "int4": 0.2}.items():
        ingot.build(model, device="cpu", precision=precision, weights=weights).save(tmp_path / weights)
        sizes[weights] = (tmp_path / weights).stat().st_size
        actual = ingot.load(tmp_path / weights, device="cpu").run(inputs)["states"]
        assert relative_l2(actual, as_written(model, inputs)[0]) < limit
    assert sizes["int4"] < sizes["int8"] <= 0.3 * model.ByteSize()


def test_a_table_of_labels_stays_exact(tmp_path):
    net = Network()
    labels = np.arange(3200, dtype=np.float32).reshape(100, 32)
    net.op("Gather", labels, "ids", output="y")
    model = net.model([value("ids", "int64", [2])], [value("y", "float32", [2, 32])])
    np.testing.assert_array_equal(answer(model, {"ids": np.array([5, 99])}, weights="int8"), labels[[5, 99]])


def test_kept_nodes_are_not_quantised(tmp_path):
    net = Network()
    model = finished(net, net.op("Add", linear(net, "x", "kept"), linear(net, "x", "other")))
    index = Index(quantised(model, tmp_path, precision="int8", calibrate=rows(2), weights="int8", keep_fp32="ke*"))
    assert list(index.named("kept").input) == ["x", "kept.weight"]
    assert index.sources(index.named("other")) == ["DequantizeLinear"] * 2


def test_layers_in_a_subgraph_are_left_with_a_notice(tmp_path, caplog):
    net = Network()
    x = linear(net, "x", "fc")
    nodes = [helper.make_node("MatMul", [x, "fc.weight"], ["inner"])]
    branch = helper.make_graph(nodes, "branch", [], [value("inner", "float32", None)])
    is_positive = net.op("Greater", net.op("ReduceSum", "x", keepdims=0), 0.0)
    model = finished(net, net.op("If", is_positive, then_branch=branch, else_branch=branch))
    written = quantised(model, tmp_path, calibrate=rows(4))
    assert "inside an If, a Loop, a Scan or a function are not quantised; the model has 2" in caplog.text
    assert relative_l2(answer(written, rows(1)[0]), as_written(model, rows(1)[0])[0]) < 0.02


def test_the_command_writes_a_model_that_needs_no_other_file(cli, tmp_path):
    (tmp_path / "source").mkdir()
    source, output = tmp_path / "source/model.onnx", tmp_path / "small.onnx"
    onnx.save(small_resnet(), source, save_as_external_data=True, size_threshold=0)
    np.savez(tmp_path / "sample.npz", **pictures(1)[0])
    result = cli.json("quantize", source, "-o", output, "--calibrate", tmp_path / "sample.npz")
    assert result["remarks"] == ["of 7 layers with weights, 5 compute in int8"]
    expected = quantised(small_resnet(), tmp_path, calibrate=pictures(1))
    actual = onnx.load(output, load_external_data=False)
    np.testing.assert_array_equal(as_written(actual, pictures(1)[0]), as_written(expected, pictures(1)[0]))


def test_a_model_that_is_quantised_needs_no_samples(tmp_path):
    written = quantised(one_product(), tmp_path, calibrate=rows(2))
    assert quantised(written, tmp_path).graph == written.graph


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ([], "int8 takes its scales from sample inputs; give some with --calibrate"),
        (["--precision", "fp8"], "fp8 takes its scales from sample inputs"),
        (["--precision", "fp16"], "fp16 quantises nothing"),
        (["--weights", "int3"], "choose int8 or int4"),
        (["--calibrator", "best"], "choose auto, minmax, percentile or entropy"),
        (["--calibrate", "negative.npy"], 'negative.npy: with this sample the tensor "Sqrt_0" is not finite'),
        (["--weights", "int8", "-o", "model.onnx"], "would overwrite the model"),
        (["--weights", "int8", "-o", "absent/out.onnx"], "absent/out.onnx"),
    ],
)
def test_a_refusal_names_the_cause_and_writes_nothing(options, message, cli, tmp_path):
    net = Network()
    save(finished(net, linear(net, net.op("Sqrt", "x"), "fc")), tmp_path / "model.onnx")
    np.save(tmp_path / "negative.npy", -np.ones((2, 32), np.float32))
    output = [] if "-o" in options else ["-o", "out.onnx"]
    assert message in cli("quantize", "model.onnx", *output, *options, status=2, cwd=tmp_path).stderr
    assert sorted(path.name for path in tmp_path.iterdir()) == ["model.onnx", "negative.npy"]
