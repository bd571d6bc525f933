"""FlexAttention beyond ONNX's node tests: dynamic shapes, graphs that read outer values, and faults."""

import numpy as np
import pytest
from onnx import helper
from text_models import assert_same, parse, real

import ingot


def model_with(attributes):
    model = parse(
        f"""g(float[b, 4, l, 8] q, float[b, 2, s, 8] k, float[b, 2, s, 6] v, float[l, s] bias) => (float[] y) {{
            y = ai.onnx.preview.FlexAttention{attributes}(q, k, v)
        }}"""
    )
    model.opset_import.append(helper.make_opsetid("ai.onnx.preview", 1))
    return model


@pytest.mark.parametrize("is_modified", [False, True])
def test_one_engine_serves_every_shape(is_modified, device):
    graphs = "<score_mod = f(x) => (z) { z = Add(x, bias) }, prob_mod = h(p) => (r) { r = Mul(p, p) }>"
    engine = ingot.build(model_with(graphs if is_modified else ""), device=device)
    for batch, queries, keys in [(2, 3, 5), (1, 7, 1), (0, 2, 2)]:
        q, k, v = real(batch, 4, queries, 8), real(batch, 2, keys, 8), real(batch, 2, keys, 6)
        bias = real(queries, keys)
        weights = np.exp(q @ k.repeat(2, 1).swapaxes(2, 3) / 8**0.5 + (bias if is_modified else 0))
        weights = (weights / weights.sum(3, keepdims=True)) ** (2 if is_modified else 1)
        assert_same(engine.run({"q": q, "k": k, "v": v, "bias": bias})["y"], weights @ v.repeat(2, 1))


@pytest.mark.parametrize(
    ("graph", "message"),
    [
        ("(z) { z = Cast<to = 7>(x) }", "score_mod must give a tensor of float32"),
        ("(z) { z = Flatten(x) }", "the output of score_mod has the shape"),
        ("(z, x) { z = Neg(x) }", "outputs of score_mod has 2 elements"),
        ("(z) { z = Odd(x) }", "operator Odd"),
    ],
)
def test_faults_are_named(graph, message):
    with pytest.raises(ingot.Error, match=message):
        ingot.build(model_with(f"<score_mod = f(x) => {graph}>"), device="ref")
