"""`max_error` raises the layers that matter, and no others."""

import re

import numpy as np
import pytest
from networks import Network
from quantised_models import Index, as_written, finished, linear, one_product, quantised, rows
from tiny_models import relative_l2, value

import ingot


def chain(count, loud):
    """A residual chain in which the branches that are `loud` weigh a hundred times as much as the others."""
    net = Network()
    x = "x"
    for layer in range(count):
        branch = linear(net, net.op("Tanh", x), f"fc{layer}")
        x = net.op("Add", x, net.op("Mul", branch, 2.0 if layer in loud else 0.02))
    return finished(net, x)


def worst_error(engine, model, samples):
    return max(relative_l2(engine.run(inputs)["y"], as_written(model, inputs)[0]) for inputs in samples)


def raised(engine):
    remarks = "\n".join(engine.inspect()["remarks"])
    return set(re.findall(r'node "(\w+)" .*to meet the limit', remarks))


@pytest.mark.parametrize(
    ("options", "limit"),
    [({"precision": "int8"}, 4e-3), ({"precision": "fp8"}, 1e-2), ({"weights": "int4"}, 2e-2)],
)
def test_only_the_sensitive_layers_return(options, limit, device, caplog):
    model, samples = chain(8, loud={2, 5}), rows(6)
    assert worst_error(ingot.build(model, device=device, calibrate=samples, **options), model, samples) > limit
    engine = ingot.build(model, device=device, calibrate=samples, max_error=limit, **options)
    assert worst_error(engine, model, samples) <= limit
    assert raised(engine) == {"fc2", "fc5"}
    assert re.search("with these layers in higher precision: (fc2, fc5|fc5, fc2)", caplog.text)


def test_three_are_found_among_a_hundred(tmp_path):
    model = chain(100, loud={7, 50, 93})
    index = Index(quantised(model, tmp_path, weights="int8", calibrate=rows(2), max_error=1.5e-3))
    assert [node.name for node in index.of("MatMul") if index.sources(node)[1] is None] == ["fc7", "fc50", "fc93"]


def test_a_limit_that_is_met_changes_nothing(tmp_path):
    model = chain(4, loud={1})
    assert quantised(model, tmp_path, calibrate=rows(2), max_error=0.1) == quantised(model, tmp_path, calibrate=rows(2))


@pytest.mark.parametrize(("precision", "limit"), [("fp16", 2e-4), ("bf16", 1e-3), ("int8", 2e-4)])
def test_layers_return_to_fp32_where_16_bits_are_too_few(precision, limit):
    net = Network()
    quiet = [net.op("Mul", linear(net, "x", f"fc{layer}"), 1e-3) for layer in range(3)]
    model, samples = finished(net, net.op("Sum", *quiet, linear(net, "x", "loud"))), rows(2)
    assert worst_error(ingot.build(model, device="cpu", precision=precision, calibrate=samples), model, samples) > limit
    engine = ingot.build(model, device="cpu", precision=precision, calibrate=samples, max_error=limit)
    assert worst_error(engine, model, samples) <= limit
    assert raised(engine) == {"loud"}


def test_a_limit_below_the_rounding_of_fp32_is_refused():
    net = Network()
    # The quantiser folds the norm into the weights, in another order than the passes do.
    parameters = [net.weight(name, (32,), mean=1) for name in ("scale", "bias", "mean", "variance")]
    y = net.op("Gemm", "x", net.weight("weight", (32, 32)), net.weight("offset", (32,)), alpha=0.7)
    model = finished(net, net.op("BatchNormalization", y, *parameters))
    with pytest.raises(ingot.Error, match="--max-error 1e-12 cannot be met: with every layer in fp32"):
        ingot.build(model, device="cpu", precision="int8", calibrate=rows(1), max_error=1e-12)


def test_a_limit_that_leaves_nothing_quantised_says_so(caplog):
    engine = ingot.build(one_product(), device="cpu", precision="int8", calibrate=rows(1), max_error=1e-3)
    assert worst_error(engine, one_product(), rows(1)) <= 1e-3
    assert "nothing was quantised" in caplog.text


def test_a_model_with_no_float_output_is_refused():
    net = Network()
    net.op("ArgMax", linear(net, "x", "fc"), axis=1, output="y")
    model = net.model([value("x", "float32", [16, 32])], [value("y", np.int64, [16, 1])])
    with pytest.raises(ingot.Error, match="measured on float outputs, and the model has none"):
        ingot.build(model, device="cpu", precision="int8", calibrate=rows(1), max_error=0.1)
