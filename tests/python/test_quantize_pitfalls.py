"""Graphs that a quantiser, or the runtime that takes its result, is likely to get wrong."""

import numpy as np
import onnxruntime
import pytest
from quantised_models import answer, as_written, one_product, quantised, rows
from test_pitfalls import parse
from tiny_models import normal, relative_l2, save

import ingot

W = normal(32, 32, seed=1) / 5
FILTERS = normal(16, 16, 1, 1, seed=2) / 4


def optimised_by_onnx_runtime(model, inputs):
    options = onnxruntime.SessionOptions()
    # Without VNNI, its integer sums would saturate.
    options.add_session_config_entry("session.x64quantprecision", "1")
    return onnxruntime.InferenceSession(model.SerializeToString(), options).run(None, inputs)[0]


@pytest.mark.parametrize("clamp", ["Relu(h)", "Clip(h, low, high)", "Clip(h, low)", 'Clip(h, "", high)'])
def test_an_fp8_model_keeps_its_clamps_in_onnx_runtime(clamp, tmp_path):
    model = parse(
        f"""g(float[32, 32] x) => (float[32, 32] y) {{
            h = MatMul(x, w)  c = {clamp}  t = Transpose(c)  y = MatMul(t, v)
        }}""",
        w=W,
        v=W.T,
        low=np.float32(0),
        high=np.float32(1),
    )
    inputs = {"x": normal(32, 32)}
    written = quantised(model, tmp_path, precision="fp8", calibrate=[inputs])
    assert relative_l2(optimised_by_onnx_runtime(written, inputs), as_written(model, inputs)[0]) < 0.08


def test_a_dead_channels_bias_fits_onnx_runtimes_integers(tmp_path):
    model = parse(
        "g(float[2, 16, 8, 8] x) => (float[2, 16, 8, 8] y) { h = Conv(x, w, b)  r = Relu(h)  y = Conv(r, v) }",
        w=FILTERS * np.float32([1e-7] * 4 + [1] * 12).reshape(16, 1, 1, 1),
        b=abs(normal(16)),
        v=FILTERS,
    )
    inputs = {"x": abs(normal(2, 16, 8, 8))}
    written = quantised(model, tmp_path, calibrate=[inputs])
    assert relative_l2(optimised_by_onnx_runtime(written, inputs), as_written(model, inputs)[0]) < 0.02


@pytest.mark.parametrize("reader", ["z = Log(p)", "z = Reciprocal(p)", "d = Add(p, p)  z = Log(d)", "z = Add(p, p)"])
def test_only_what_leads_to_layers_reads_a_convolutions_codes(reader):
    model = parse(
        f"""g(float[1, 16, 8, 8] x) => (float[1, 16, 8, 8] z, float[1, 16, 8, 8] y) {{
            p = Sigmoid(x)  y = Conv(p, w)  {reader}
        }}""",
        w=FILTERS,
    )
    inputs = {"x": normal(1, 16, 8, 8) * 3}
    np.testing.assert_allclose(
        answer(model, inputs, precision="int8", calibrate=[inputs]), as_written(model, inputs)[0], rtol=2e-3, atol=2e-3
    )


@pytest.mark.parametrize("options", [{"keep_fp32": ["h", "far"]}, {"max_error": 0.03}])
def test_a_written_model_remembers_what_stays_in_fp32(options, tmp_path):
    model = parse(
        """g(float[8, 32] x) => (float[8, 32] y) {
            h = MatMul(x, w)  far = Add(h, offset)  n = LayerNormalization(far, gain)  y = MatMul(n, v)
        }""",
        w=W,
        v=W.T,
        offset=np.float32(2000),
        gain=np.ones(32, np.float32),
    )
    inputs = {"x": normal(8, 32)}
    ingot.quantize(model, tmp_path / "small.onnx", device="ref", calibrate=[inputs], **options)
    assert (
        relative_l2(answer(tmp_path / "small.onnx", inputs, "ref", precision="int8"), as_written(model, inputs)[0])
        < 0.03
    )


def test_a_written_model_with_its_samples_gives_the_same_engine(tmp_path):
    model = parse(
        "g(float[8, 32] x) => (float[8, 32] y) { h = MatMul(x, w)  y = LayerNormalization(h, gain) }",
        w=W * 50,
        gain=np.ones(32, np.float32),
    )
    samples = [{"x": normal(8, 32) * 5000}]
    again = answer(
        quantised(model, tmp_path, calibrate=samples), samples[0], "ref", precision="fp16", calibrate=samples
    )
    assert relative_l2(again, as_written(model, samples[0])[0]) < 0.02
    np.testing.assert_array_equal(again, answer(model, samples[0], "ref", precision="int8", calibrate=samples))


def test_a_very_deep_sum_does_not_wrap():
    model = parse(
        "g(float[2, 67000] x) => (float[2, 8] y) { y = MatMul(x, w) }", w=np.full((67000, 8), 0.01, np.float32)
    )
    inputs = {"x": np.ones((2, 67000), np.float32)}
    np.testing.assert_allclose(answer(model, inputs, precision="int8", calibrate=[inputs]), 670, rtol=0.01)


@pytest.mark.parametrize(("weights", "limit"), [("int8", 0.01), ("int4", 0.15)])
def test_compressed_weights_past_the_range_of_fp16(weights, limit):
    model = parse("g(float[8, 32] x) => (float[8, 32] y) { s = Mul(x, x)  y = MatMul(s, w) }", w=W * 1e6)
    inputs = {"x": normal(8, 32) / 50}
    actual = answer(model, inputs, "ref", precision="fp16", weights=weights, calibrate=[inputs])
    assert relative_l2(actual, as_written(model, inputs)[0]) < limit


@pytest.mark.parametrize(
    ("precision", "scale", "message"), [("int8", 0, "is 0 for every sample"), ("fp32", 1, "do not change")]
)
def test_samples_that_say_nothing_cost_a_warning(precision, scale, message, caplog):
    ingot.build(one_product(), device="cpu", precision=precision, calibrate=[normal(4, 32) * scale])
    assert message in caplog.text


def test_verify_allows_for_ties_in_a_model_that_came_quantised(cli, tmp_path):
    path = save(quantised(one_product(), tmp_path, calibrate=rows(2)), tmp_path / "model.onnx")
    assert cli.json("verify", path, "--device", "cpu")["tolerance"] == 0.1


def test_one_dead_channel_costs_no_warning(caplog):
    ingot.build(one_product(), device="cpu", precision="int8", calibrate=[normal(4, 32) * (np.arange(32) > 0)])
    assert "is 0 for every sample" not in caplog.text
