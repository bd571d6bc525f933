"""Models that are defined in code."""

import numpy as np
import pytest
import tiny_models as tiny

import ingot


def test_a_network_matches_the_same_model(device):
    network = ingot.Network()
    x = network.input("x", np.float32, ["batch", 16])
    weight = tiny.WEIGHT.copy()
    network.output(network.add("Relu", network.add("Gemm", x, weight, tiny.BIAS)), "y")
    weight[:] = 0
    engine = ingot.build(network, device=device)
    assert (engine.inputs, engine.outputs) == ([("x", "float32", ("batch", 16))], [("y", "float32", ("batch", 8))])
    x = tiny.normal(3, 16)
    assert tiny.relative_l2(engine.run({"x": x})["y"], tiny.dense_answer(x)) < 1e-5


def test_every_kind_of_attribute_and_operand():
    network = ingot.Network()
    x = network.input("x", "float32", [None, 4])
    left, right = network.add_node("Split", [x], ["left", "right"], axis=1, num_outputs=2)
    network.output(network.add("Transpose", left, perm=(1, 0)), "integers")
    network.output(network.add("LeakyRelu", right, alpha=0.5), "real")
    network.output(network.add("Einsum", x, equation="ij->i"), "text")
    network.output(network.add("Constant", value_floats=[1, 2.5]), "reals")
    network.output(network.add("ConstantOfShape", np.array([2]), value=np.array([7], np.int32)), "tensor")
    network.output(network.add("Clip", x, None, np.float32(1)), "left out")
    outputs = ingot.build(network, device="ref").run({"x": np.float32([[1, 2, -4, 8]])})
    assert {name: value.tolist() for name, value in outputs.items()} == {
        "integers": [[1], [2]],
        "real": [[-2, 8]],
        "text": [7],
        "reals": [1, 2.5],
        "tensor": [7, 7],
        "left out": [[1, 1, -4, 1]],
    }


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (lambda network: network.add("Relu", "z"), 'no value "z"'),
        (lambda network: network.input("x", "float32", []), '"x" already'),
        (lambda network: network.input("z", "complex64", []), "complex64"),
        (lambda network: network.input("z", "real", []), "not a type"),
        (lambda network: network.input("z", "float32", [-2]), "whole number"),
        (lambda network: network.add("Relu", "x", alpha={}), "attribute alpha"),
        (lambda network: network.add_node("Relu", ["x"], []), "needs an output"),
        (lambda network: network.output(network.add("Sharpen", "x")), "Sharpen"),
        (lambda network: network.output(network.add("MatMul", "x", tiny.WEIGHT)), r"MatMul_\d"),
        (lambda network: None, "no outputs"),
    ],
)
def test_mistakes(mistake, message):
    network = ingot.Network()
    network.input("x", "float32", [2, 3])
    with pytest.raises(ingot.Error, match=message):
        mistake(network)
        ingot.build(network, device="ref")
