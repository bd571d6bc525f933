"""Models that each framework writes, through its real converter, against NumPy. Run by `make test-converters`."""

import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
import pytest

import ingot

pytestmark = pytest.mark.converters

ENVIRONMENTS = Path(os.environ.get("INGOT_TEST_CONVERTERS", Path(__file__).parents[2] / "build/converters"))

RANDOM = np.random.default_rng(1)
FIRST, SECOND = RANDOM.normal(size=(2, 4, 3, 3, 3)).astype(np.float32)
IMAGES = RANDOM.normal(size=(2, 3, 8, 6)).astype(np.float32)

# Each script saves (a + b) * (a - b) for two convolutions a and b, in Python as old as 3.6.
PRELUDE = """
import numpy as np
first, second = np.load("weights.npy")
"""

TENSORFLOW = """
import keras
import tensorflow as tf
from tensorflow.python.framework.convert_to_constants import convert_variables_to_constants_v2

first, second = first.transpose(2, 3, 1, 0), second.transpose(2, 3, 1, 0)

class Model(tf.Module):
    def __init__(self):
        self.kernels = [tf.Variable(first), tf.Variable(second)]

    @tf.function(input_signature=[tf.TensorSpec([None, 8, 6, 3], name="images")])
    def serve(self, images):
        a, b = (tf.nn.conv2d(images, kernel, 1, "VALID") for kernel in self.kernels)
        return {"result": tf.add(a, b, name="sum") * (a - b)}

model = Model()
decoy = tf.function(lambda images: {"result": images}, input_signature=model.serve.input_signature)
tf.saved_model.save(model, "saved", signatures={"another": decoy, "serving_default": model.serve})
tf.saved_model.save(model, "unsigned", signatures={})
function = model.serve.get_concrete_function()
tf.io.write_graph(convert_variables_to_constants_v2(function).graph, ".", "frozen.pb", as_text=False)
with tf.Graph().as_default() as graph:
    tf.compat.v1.placeholder(tf.float32, [2]) * tf.Variable([1.0, 2.0], name="scale")
tf.io.write_graph(graph, ".", "unfrozen.pb", as_text=False)

tf.saved_model.save(model, "single", signatures=model.serve)
for name in ("model", "quantised"):
    converter = tf.lite.TFLiteConverter.from_saved_model("single")
    if name == "quantised":
        converter.optimizations = [tf.lite.Optimize.DEFAULT]
        samples = np.random.default_rng(0).random((8, 1, 1, 8, 6, 3), np.float32)
        converter.representative_dataset = lambda: map(list, samples)
    with open(name + ".tflite", "wb") as file:
        file.write(converter.convert())

layers = keras.layers
images = keras.Input((8, 6, 3), name="images")
a, b = (
    layers.Conv2D(4, 3, use_bias=False, name=name)(layers.Dropout(0.5)(images)) for name in ("first", "second")
)
product = layers.Multiply(name="result")([layers.Add()([a, b]), layers.Subtract()([a, b])])
model = keras.Model(images, product)
model.get_layer("first").set_weights([first])
model.get_layer("second").set_weights([second])
model.save("model.keras")
model.save("model.h5")

keras.utils.set_random_seed(0)
stack = [keras.Input((8, 6, 3)), layers.Conv2D(4, 3), layers.BatchNormalization(), layers.Flatten(), layers.Dense(5)]
keras.Sequential(stack).save("sequential.keras")
ends = {"words": keras.Input((5,), dtype="int32", name="words"), "extra": keras.Input((5, 4), name="extra")}
embedded = layers.Embedding(9, 4, name="z")(ends["words"])
keras.Model(ends, [embedded, layers.Subtract(name="a")([embedded, ends["extra"]])]).save("several.keras")
"""

MXNET = """
import mxnet as mx

data = mx.sym.var("data")
a, b = (mx.sym.Convolution(data, kernel=(3, 3), num_filter=4, no_bias=True, name=name) for name in ("a", "b"))
weights = {"a_weight": mx.nd.array(first), "b_weight": mx.nd.array(second)}
mx.model.save_checkpoint("model", 7, (a + b) * (a - b), weights, {})

means = mx.sym.mean(mx.sym.BatchNorm(a, fix_gamma=False, name="norm"), axis=3)
mx.random.seed(0)
# The exporter does not know that FullyConnected flattens by default.
for name, features in [("classifier", mx.sym.Flatten(means)), ("mistaken", means)]:
    module = mx.mod.Module(mx.sym.SoftmaxOutput(mx.sym.FullyConnected(features, num_hidden=5), name="softmax"))
    module.bind([("data", (2, 3, 8, 6))], [("softmax_label", (2,))])
    module.init_params(mx.init.Xavier())
    module.save_checkpoint(name, 0)
"""

CAFFE = """
import os
import caffe

def layer(name, kind, bottoms, settings="", top=None):
    bottoms = " ".join('bottom: "%s"' % bottom for bottom in bottoms)
    return 'layer { name: "%s" type: "%s" %s top: "%s" %s }\\n' % (name, kind, bottoms, top or name, settings)

def save(folder, text):
    os.mkdir(folder)
    with open(folder + "/deploy.prototxt", "w") as file:
        file.write(text)
    network = caffe.Net(folder + "/deploy.prototxt", caffe.TEST)
    network.params["a"][0].data[...] = first
    network.params["b"][0].data[...] = second
    network.save(folder + "/trained.caffemodel")

convolution = "convolution_param { num_output: 4 kernel_size: 3 bias_term: false }"
start = layer("data", "Input", [], "input_param { shape { dim: 2 dim: 3 dim: 8 dim: 6 } }")
start += layer("a", "Convolution", ["data"], convolution) + layer("b", "Convolution", ["data"], convolution)
save("model", start + layer("sum", "Eltwise", "ab")
     + layer("difference", "Eltwise", "ab", "eltwise_param { coeff: 1 coeff: -1 }")
     + layer("result", "Eltwise", ["sum", "difference"], "eltwise_param { operation: PROD }"))
dense = 'inner_product_param { num_output: 5 weight_filler { type: "xavier" } }'
save("classifier", start + layer("c", "Eltwise", "ab", "eltwise_param { operation: MAX }")
     + layer("d", "Eltwise", "abc", "eltwise_param { coeff: 0.5 coeff: 1 coeff: -2 }")
     + layer("relu", "ReLU", "d", top="d") + layer("dense", "InnerProduct", "d", dense, top="scores"))
# The converter's softmax is over the channels and every later axis, and Caffe's over the channels alone.
save("mistaken", start + layer("c", "Eltwise", "ab") + layer("softmax", "Softmax", "c"))
save("unknown", start + layer("c", "Eltwise", "ab") + layer("d", "BNLL", "c"))
"""


def expected(images):
    windows = np.lib.stride_tricks.sliding_window_view(images.astype(np.float64), (3, 3), axis=(2, 3))
    a, b = (np.einsum("nchwij,ocij->nohw", windows, kernel) for kernel in (FIRST, SECOND))
    return (a + b) * (a - b)


class Framework:
    """An environment, and a folder of the models that `script` saves in it."""

    def __init__(self, name, script, tmp_path_factory):
        self.python = ENVIRONMENTS / name / "bin/python"
        assert self.python.exists(), f"{self.python} is missing: run scripts/setup-converters {name}"
        self.folder = tmp_path_factory.mktemp(name)
        np.save(self.folder / "weights.npy", [FIRST, SECOND])
        made = subprocess.run([self.python, "-c", PRELUDE + script], cwd=self.folder, capture_output=True, text=True)
        assert made.returncode == 0, made.stderr

    def convert(self, name, output, **options):
        return ingot.convert(self.folder / name, output, python=self.python, **options)

    def command(self, name, output, *flags):
        command = [sys.executable, "-m", "ingot.convert", name, "-o", output, "--python", self.python, *flags]
        return subprocess.run(command, cwd=self.folder, capture_output=True, text=True)


@pytest.fixture(scope="module", autouse=True)
def keras_home(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("KERAS_HOME", str(tmp_path_factory.mktemp("keras")))
        yield


@pytest.fixture(scope="module")
def tensorflow(tmp_path_factory):
    return Framework("tensorflow", TENSORFLOW, tmp_path_factory)


@pytest.fixture(scope="module")
def mxnet(tmp_path_factory):
    return Framework("mxnet", MXNET, tmp_path_factory)


@pytest.fixture(scope="module")
def caffe(tmp_path_factory):
    return Framework("caffe", CAFFE, tmp_path_factory)


@pytest.fixture
def output(tmp_path):
    return tmp_path / "model.onnx"


def run(model, images, device="cpu"):
    engine = ingot.build(model, device=device)
    (only,) = engine.inputs
    (result,) = engine.run({only.name: images}).values()
    return result


def relative_error(actual, wanted):
    assert actual.shape == wanted.shape
    return np.linalg.norm(actual - wanted) / np.linalg.norm(wanted)


@pytest.mark.parametrize(
    ("framework", "name", "flags"),
    [
        ("tensorflow", "saved", []),
        ("tensorflow", "frozen.pb", []),
        ("tensorflow", "model.keras", []),
        ("tensorflow", "model.h5", []),
        ("tensorflow", "model.tflite", []),
        ("mxnet", "model-symbol.json", ["--shape", "data=2x3x8x6"]),
        ("mxnet", "model-0007.params", ["--shape", "data=2x3x8x6"]),
        ("caffe", "model/deploy.prototxt", []),
        ("caffe", "model/trained.caffemodel", []),
    ],
)
def test_a_model_is_recognised_converted_and_right(request, cli, output, framework, name, flags):
    source = request.getfixturevalue(framework)
    refused = cli("build", name, "-o", output.with_suffix(".ingot"), status=2, cwd=source.folder)
    assert f"python -m ingot.convert {name} -o model.onnx" in refused.stderr

    converted = source.command(name, output, *flags)
    assert converted.returncode == 0, converted.stderr
    assert "relative error" in converted.stdout
    order = (0, 2, 3, 1) if framework == "tensorflow" else (0, 1, 2, 3)
    for device in ("ref", "cpu"):
        assert relative_error(run(output, IMAGES.transpose(order), device), expected(IMAGES).transpose(order)) < 1e-5


@pytest.mark.parametrize(
    ("framework", "name", "shapes"),
    [
        ("tensorflow", "sequential.keras", None),
        ("tensorflow", "several.keras", None),
        ("mxnet", "classifier-symbol.json", {"data": "2x3x8x6"}),
        ("caffe", "classifier/deploy.prototxt", None),
    ],
)
def test_other_layers_and_interfaces_match_their_framework(request, output, framework, name, shapes):
    assert request.getfixturevalue(framework).convert(name, output, shapes=shapes) < 1e-5
    onnx.checker.check_model(output)


def test_a_quantised_tflite_model_stays_quantised(tensorflow, output):
    assert tensorflow.convert("quantised.tflite", output) < 0.1
    assert "DequantizeLinear" in {node.op_type for node in onnx.load(output).graph.node}
    images = np.random.default_rng(2).random(IMAGES.shape, np.float32)
    assert relative_error(run(output, images.transpose(0, 2, 3, 1)), expected(images).transpose(0, 2, 3, 1)) < 0.1


def test_a_graph_is_cut_at_the_node_that_is_named(tensorflow, output):
    assert tensorflow.convert("frozen.pb", output, output_nodes="sum") < 1e-5
    assert [info.name for info in ingot.build(output, device="ref").outputs] == ["sum:0"]


@pytest.mark.parametrize(
    ("framework", "arguments", "status", "words"),
    [
        ("tensorflow", "unsigned", 2, "no signature serving_default"),
        ("tensorflow", "unfrozen.pb", 2, 'not frozen, so it has no value for "scale"'),
        ("mxnet", "model-symbol.json", 2, "give --shape data=SHAPE"),
        ("mxnet", "mistaken-symbol.json --shape data=2x3x8x6", 2, "cannot multiply"),
        ("caffe", "unknown/deploy.prototxt", 2, "BNLL"),
        ("caffe", "mistaken/deploy.prototxt", 1, 'differs from Caffe: output "softmax"'),
    ],
)
def test_what_cannot_be_converted_rightly_is_not_written(request, output, framework, arguments, status, words):
    name, *flags = arguments.split()
    refused = request.getfixturevalue(framework).command(name, output, *flags)
    assert refused.returncode == status, refused.stderr
    assert words in refused.stderr
    assert not list(output.parent.iterdir())


def test_without_its_framework_a_model_is_converted_and_said_to_be_unchecked(caffe, output, tmp_path, monkeypatch):
    (tmp_path / "caffe.py").write_text("raise ImportError('hidden by the test')")
    monkeypatch.setenv("PYTHONPATH", os.pathsep.join([str(tmp_path), *filter(None, [os.environ.get("PYTHONPATH")])]))
    converted = caffe.command("model/deploy.prototxt", output)
    assert converted.returncode == 0, converted.stderr
    assert "not checked against Caffe" in converted.stderr
    assert relative_error(run(output, IMAGES), expected(IMAGES)) < 1e-5
