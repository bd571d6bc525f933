"""Quantising raises a model's opset, which must change nothing that its other nodes compute."""

import numpy as np
import onnx
import pytest
from networks import Network
from onnx import helper
from quantised_models import as_written, quantised
from tiny_models import normal, value

import ingot

GRID = np.clip(normal(2, 3, 3, 2, seed=1), -1, 1)
ONES = np.ones(4, np.float32)

# The opset, the operator, its inputs after x[2, 4, 6, 6], its attributes, and how many outputs it has.
CASES = {
    "batch norm": (7, "BatchNormalization", [ONES, ONES, ONES, 2 * ONES], {"spatial": 1}, 1),
    "upsample by attribute": (7, "Upsample", [], {"scales": [1.0, 1.0, 2.0, 3.0]}, 1),
    "upsample by input": (9, "Upsample", [np.float32([1, 1, 2, 2])], {"mode": "linear"}, 1),
    "resize down": (10, "Resize", [np.float32([1, 1, 0.7, 0.7])], {}, 1),
    "resize up": (10, "Resize", [np.float32([1, 1, 1.5, 1.5])], {}, 1),
    "top": (9, "TopK", [], {"k": 2}, 2),
    "slice": (9, "Slice", [], {"starts": [1], "ends": [3], "axes": [2]}, 1),
    "clip above": (10, "Clip", [], {"max": 0.0}, 1),
    "pad": (10, "Pad", [], {"pads": [0, 0, 1, 0, 0, 0, 0, 2], "value": 3.0}, 1),
    "scatter": (10, "Scatter", [np.ones((1, 1, 1, 1), np.int64), np.ones((1, 1, 1, 1), np.float32)], {}, 1),
    "dropout": (11, "Dropout", [], {"ratio": 0.3}, 1),
    "unsqueeze": (11, "Unsqueeze", [], {"axes": [0, -1]}, 1),
    "sum": (11, "ReduceSum", [], {"axes": [1], "keepdims": 0}, 1),
    "split by sizes": (11, "Split", [], {"axis": 1, "split": [1, 3]}, 2),
    "softmax of many axes": (11, "Softmax", [], {}, 1),
    "softmax of all": (11, "LogSoftmax", [], {"axis": 0}, 1),
    "softmax of the last": (11, "Softmax", [], {"axis": 3}, 1),
    "boxes": (13, "RoiAlign", [np.float32([[0, 1, 4, 4]]), np.int64([1])], {"output_height": 2}, 1),
    "even split": (13, "Split", [], {"axis": 2}, 3),
    "mean": (17, "ReduceMean", [], {"axes": [-1, 1]}, 1),
    "grid": (16, "GridSample", [GRID], {"mode": "bicubic"}, 1),
}


def beside_a_product(opset, kind, constants, attributes, count, place="graph"):
    net = Network()
    names = [f"y{index}" for index in range(count)]
    operands = ["x", *map(net.constant, constants)]
    node = helper.make_node(kind, operands, names, name="old", **attributes)
    functions = []
    if place == "branch":
        node.output[:] = [f"inner_{name}" for name in names]
        branch = helper.make_graph([node], "branch", [], [onnx.ValueInfoProto(name=name) for name in node.output])
        node = helper.make_node("If", [net.constant(True)], names, then_branch=branch, else_branch=branch)
    if place == "function":
        functions = [helper.make_function("local", "Old", operands, names, [node], [helper.make_opsetid("", opset)])]
        node = helper.make_node("Old", operands, names, domain="local")
    net.nodes.append(node)
    net.op("MatMul", "rows", net.weight("weight", (32, 32)), output="product")
    inputs = [value("x", "float32", [2, 4, 6, 6]), value("rows", "float32", [1, 32])]
    model = net.model(inputs, [onnx.ValueInfoProto(name=name) for name in [*names, "product"]])
    model.opset_import[0].version = opset
    model.opset_import.append(helper.make_opsetid("local", 1))
    model.functions.extend(functions)
    return model


def check(model, weights, folder):
    inputs = {"x": normal(2, 4, 6, 6), "rows": normal(1, 32)}
    expected = ingot.build(model, device="ref").run(inputs)
    del model.graph.output[:]
    model.graph.output.extend(value(name, array.dtype, array.shape) for name, array in expected.items())
    written = quantised(model, folder, weights=weights)
    assert written.opset_import[0].version >= {"int8": 13, "int4": 21}[weights]
    in_ingot = list(ingot.build(written, device="ref").run(inputs).values())
    for results in (as_written(written, inputs), in_ingot):
        for actual, wanted in zip(results[:-1], list(expected.values())[:-1], strict=True):
            np.testing.assert_allclose(actual, wanted, atol=1e-5)


@pytest.mark.parametrize("weights", ["int8", "int4"])
@pytest.mark.parametrize("case", CASES)
def test_a_node_computes_what_it_did(case, weights, tmp_path):
    check(beside_a_product(*CASES[case]), weights, tmp_path)


def test_a_group_norm_gets_a_scale_for_each_channel(tmp_path):
    parameters = [np.float32([1, 2]), np.float32([3, 4])]
    check(beside_a_product(18, "GroupNormalization", parameters, {"num_groups": 2}, 1), "int4", tmp_path)


@pytest.mark.parametrize("place", ["branch", "function"])
@pytest.mark.parametrize("case", ["softmax of many axes", "mean"])
def test_so_does_an_inner_one(case, place, tmp_path):
    check(beside_a_product(*CASES[case], place), "int4", tmp_path)


def test_initializers_stop_being_inputs_after_ir_version_3(tmp_path):
    model = beside_a_product(*CASES["batch norm"])
    model.ir_version = 3
    model.graph.input.extend(value(tensor.name, "float32", list(tensor.dims)) for tensor in model.graph.initializer)
    check(model, "int8", tmp_path)
    assert [each.name for each in onnx.load(tmp_path / "quantised.onnx").graph.input] == ["x", "rows"]


def test_a_node_that_later_opsets_cannot_spell_is_refused():
    model = beside_a_product(10, "Resize", [np.float32([1, 1, 0.7, 1.5])], {}, 1)
    with pytest.raises(
        ingot.Error, match=r'needs opset 13, and node "old" \(Resize\) cannot be taken there from opset 10'
    ):
        ingot.build(model, device="ref", weights="int8")
