"""`ingot verify --layers`."""

import networks
import numpy as np
import pytest
from test_pitfalls import parse
from tiny_models import normal, save

X = normal(32, 16, seed=7)
W = normal(16, 16, seed=1) / 4


@pytest.fixture
def verify(cli, tmp_path):
    """Gives the JSON, or with `text` what is printed."""

    def run(model, x, *flags, status, device="ref", text=False):
        np.savez(tmp_path / "inputs.npz", **{model.graph.input[0].name: x})
        inputs = "--input", tmp_path / "inputs.npz"
        words = "verify", save(model, tmp_path / "model.onnx"), "--layers", "--device", device, *inputs, *flags
        return cli(*words, status=status).stdout if text else cli.json(*words, status=status)

    return run


def names_of(report):
    return [layer["node"]["name"] for layer in report["layers"]]


def amplifier():
    """`gain` passes float16's range only if the input is about 1000 times as large as seeded ones."""
    return parse(
        """g(float[n, 16] x) => (float[n, 16] y) {
            [first] a = MatMul(x, w)  [relu] b = Relu(a)  [gain] c = MatMul(b, large)
            [norm] d = LayerNormalization(c, ones)  [last] y = MatMul(d, w)
        }""",
        w=W,
        large=W * 100,
        ones=np.ones(16, np.float32),
    )


@pytest.mark.parametrize("device", ["ref", pytest.param("cuda", marks=pytest.mark.gpu)])
def test_a_planted_overflow_is_traced_to_its_node(verify, device):
    report = verify(amplifier(), X * 1000, "--precision=fp16", status=1, device=device)
    assert report["error_starts"]["node"] == {"name": "gain", "op": "MatMul"}
    assert report["error_starts"]["relative_l2"] is None
    assert [layer["passed"] for layer in report["layers"]] == [True, True, False, False, False]
    text = verify(amplifier(), X * 1000, "--precision=fp16", status=1, device=device, text=True)
    assert 'the error starts at node "gain" (MatMul), whose result is not finite' in text


def test_what_it_advises_mends_the_overflow(verify, tmp_path):
    np.save(tmp_path / "sample.npy", X * 1000)
    for flag in ("--keep-fp32=gain", f"--calibrate={tmp_path / 'sample.npy'}"):
        assert verify(amplifier(), X * 1000, "--precision=fp16", flag, status=0)["error_starts"] is None


def test_an_error_that_reaches_no_output_is_not_blamed(verify):
    model = parse(
        """g(float[n, 16] x) => (float[n, 16] y) {
            [harmless] a = MatMul(x, large)  [sign] b = Sign(a)  [fine] c = MatMul(x, w)  [sum] d = Add(b, c)
            [guilty] y = MatMul(d, large)
        }""",
        w=W,
        large=W * 100,
    )
    report = verify(model, X * 1000, "--precision=fp16", status=1)
    assert not report["layers"][names_of(report).index("harmless")]["passed"]
    assert report["error_starts"]["node"]["name"] == "guilty"


def test_layers_are_what_the_passes_keep(verify, device):
    model = networks.resnet(1, 32, widths=(8, 16), blocks=1, classes=10)
    report = verify(model, normal(1, 3, 32, 32), status=0, device=device)
    kinds = [layer["node"]["op"] for layer in report["layers"]]
    assert "Conv" not in kinds
    assert kinds.count("BatchNormalization") == [node.op_type for node in model.graph.node].count("Conv")
    assert max(layer["relative_l2"] for layer in report["layers"]) <= 1e-4


@pytest.mark.parametrize("precision", ["int8", "fp8"])
def test_a_range_that_calibration_missed_is_traced(verify, precision, device, tmp_path):
    """The norm's channels differ so much that they are smoothed, which is no error. `second` sees the input's scale."""
    model = parse(
        """g(float[n, 64] x) => (float[n, 64] y) {
            [norm] a = LayerNormalization(x, gains)  [first] b = MatMul(a, evens)  [sum] c = Add(b, x)
            [second] y = MatMul(c, w)
        }""",
        gains=np.float32([100, 50, *[1] * 62]),
        evens=normal(64, 64, seed=3) / 8 * np.float32([0.01, 0.02, *[1] * 62])[:, None],
        w=normal(64, 64, seed=4) / 8,
    )
    np.save(tmp_path / "sample.npy", normal(256, 64))
    flags = f"--precision={precision}", f"--calibrate={tmp_path / 'sample.npy'}"
    report = verify(model, normal(32, 64, seed=5), *flags, status=0, device=device)
    assert all(layer["passed"] for layer in report["layers"])
    report = verify(model, normal(32, 64, seed=5) * 20, *flags, status=1, device=device)
    assert report["error_starts"]["node"]["name"] == "second"


def test_with_no_inputs_it_runs_on_the_first_sample(cli, tmp_path):
    np.save(tmp_path / "sample.npy", X[:5])
    model = save(amplifier(), tmp_path / "model.onnx")
    report = cli.json("verify", model, "--device=ref", "--precision=fp16", "--calibrate", tmp_path / "sample.npy")
    assert report["outputs"][0]["shape"] == [5, 16]


def test_a_state_is_no_layer(verify):
    model = parse(
        """g(float[n, 16] x, float[n, 16] old) => (float[n, 16] y, float[n, 16] new) {
            [in] a = MatMul(x, large)  [sum] new = Add(a, old)  [out] y = MatMul(new, w)
        }""",
        w=W,
        large=W * 100,
    )
    report = verify(model, X * 1000, "--precision=fp16", "--state=new=old", status=1)
    assert (names_of(report), report["error_starts"]["node"]["name"]) == (["in", "out"], "in")


def test_an_engine_has_no_layers(cli, tmp_path):
    cli("build", save(amplifier(), tmp_path / "model.onnx"), "-o", tmp_path / "model.ingot", "--device=ref")
    assert "give --layers the ONNX model" in cli("verify", tmp_path / "model.ingot", "--layers", status=2).stderr
