import numpy as np
import pytest
import tiny_models
from edit_models import editor, operators, parsed, session, sizes
from tiny_models import BIAS, WEIGHT, normal, save

import ingot


@pytest.fixture
def dense(tmp_path):
    return save(tiny_models.dense(), tmp_path / "dense.onnx")


@pytest.fixture
def extract(cli, tmp_path):
    return editor(cli, "extract", tmp_path / "part.onnx")


def ports(infos):
    return [(info.name, sizes(info)) for info in infos]


def test_cuts_between_tensors(extract):
    part = extract(tiny_models.dense(), "--inputs", "product", "--outputs", "sum")
    assert [node.name for node in part.graph.node] == ["add_bias"]
    assert [weight.name for weight in part.graph.initializer] == ["bias"]
    assert ports(part.graph.input) == [("product", ["batch", 8])]
    assert ports(part.graph.output) == [("sum", ["batch", 8])]
    assert part.metadata_props == tiny_models.dense().metadata_props
    np.testing.assert_array_equal(session(part).run(None, {"product": normal(3, 8)})[0], normal(3, 8) + BIAS)


@pytest.mark.parametrize("names", [["sum,product"], ["sum", "product"]])
def test_outputs_come_in_the_order_given(extract, names):
    part = extract(tiny_models.dense(), "--outputs", *names)
    assert [info.name for info in part.graph.output] == ["sum", "product"]


@pytest.mark.parametrize("shape", ["batch=5", "x=5x16", "product=5x8"])
def test_a_shape_may_name_the_whole_or_the_part(extract, shape):
    part = extract(tiny_models.dense(), "--inputs", "product", "--shape", shape)
    assert ports(part.graph.input) + ports(part.graph.output) == [("product", [5, 8]), ("y", [5, 8])]


def test_a_weight_or_one_of_two_results_can_be_an_input(extract):
    text = "(float[4] x) => (float[2] y) { p, q = Split<num_outputs=2>(x) y = Sum(p, q, w) }"
    part = extract(parsed(text, w=normal(2)), "--inputs", "q", "w")
    assert ports(part.graph.input) == [("q", [2]), ("w", [2]), ("x", [4])]
    inputs = {"q": np.float32([10, 20]), "w": np.float32([100, 200]), "x": np.float32([1, 2, 3, 4])}
    assert session(part).run(None, inputs)[0].tolist() == [111, 222]


def test_keeps_what_a_branch_reads(extract, cli, tmp_path):
    text = "(float[2] x, bool c) => (float[2] y) { p = Exp(x) q = Neg(p) y = If(c)"
    text += (
        "<then_branch = t () => (float[2] r) { r = Abs(q) }, else_branch = f () => (float[2] r) { r = Mul(p, w) }> }"
    )
    part = extract(parsed(text, w=normal(2)), "--inputs", "p")
    assert operators(part) == ["Neg", "If", "Abs", "Mul"]
    error = cli("extract", tmp_path / "model.onnx", "-o", tmp_path / "other.onnx", "--outputs", "r", status=2).stderr
    assert "inside an If" in error


def test_cuts_an_unknown_node_off(extract, cli, tmp_path):
    model = parsed("(float[2] x) => (float[2] y) { p = Exp(x) q = org.example.Sharpen(p) r = Neg(q) y = Abs(r) }")
    assert operators(extract(model, "--outputs", "p")) == ["Exp"]
    cli("verify", tmp_path / "model.onnx", "--device", "ref", "--outputs", "p")
    error = cli("extract", tmp_path / "model.onnx", "-o", tmp_path / "other.onnx", "--inputs", "q", status=2).stderr
    assert "value_info" in error
    model.graph.value_info.append(tiny_models.value("q", "float32", [2]))
    assert ports(extract(model, "--inputs", "q", "--outputs", "r").graph.output) == [("r", [2])]


def test_an_output_with_no_type_is_warned_of(cli, tmp_path):
    path = save(parsed("(float[4] x) => (float[4] y) { p = org.example.Odd(x) y = Neg(p) }"), tmp_path / "model.onnx")
    assert 'output "p" has no type' in cli("extract", path, "-o", tmp_path / "part.onnx", "--outputs", "p").stderr


def test_no_size_is_stated_that_a_caller_can_change(extract):
    text = "(float[6] x, int64[2] to) => (float[?, ?] y, float[6] z)"
    text += "{ p = Reshape(x, to) y = Neg(p) q = Exp(x) z = Neg(q) }"
    part = extract(parsed(text, to=np.array([2, 3])), "--outputs", "p", "q")
    assert [[isinstance(size, int) for size in sizes(info)] for info in part.graph.output] == [[False, False], [True]]
    assert session(part).run(None, {"x": normal(6), "to": np.array([3, 2])})[0].shape == (3, 2)


def test_mistakes_in_a_list_of_names_are_named(cli, dense, tmp_path):
    part = tmp_path / "part.onnx"
    assert "a name is empty" in cli("extract", dense, "-o", part, "--outputs", "sum,", status=2).stderr
    assert "goes before --inputs" in cli("extract", "--outputs", "sum", dense, "-o", part, status=2).stderr


def test_builds_a_part_with_the_ranges_of_the_whole(cli, dense, tmp_path):
    options = ["--inputs", "product", "--outputs", "sum", "--shape", "x=1..2..4x16", "--device", "cpu"]
    cli("build", dense, "-o", tmp_path / "part.ingot", *options)
    engine = ingot.load(tmp_path / "part.ingot", device="cpu")
    np.testing.assert_array_equal(engine.run({"product": normal(4, 8)})["sum"], normal(4, 8) + BIAS)
    with pytest.raises(ingot.Error, match="batch"):
        engine.run({"product": normal(5, 8)})


def test_runs_and_verifies_a_part(cli, dense, tmp_path):
    np.save(tmp_path / "x.npy", normal(2, 16))
    cli(
        "run", dense, "--outputs", "product", "--input", f"x={tmp_path}/x.npy", "--output-dir", tmp_path, "--device=cpu"
    )
    np.testing.assert_allclose(np.load(tmp_path / "output_0.npy"), normal(2, 16) @ WEIGHT, atol=1e-5)
    result = cli.json("verify", dense, "--inputs", "product", "--outputs", "sum", "--layers", "--device", "cpu")
    assert [output["name"] for output in result["outputs"]] == ["sum"]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ([], "say where to cut"),
        (["--outputs", "lost"], "no tensor of that name"),
        (["--outputs", "fc"], 'such as its output "product"'),
        (["--inputs", "sum", "--outputs", "product"], "no output of the part depends on it"),
        (["--outputs", "sum", "--shape", "batch=1..2..4"], "cannot hold a range"),
        (["--outputs", "sum", "--shape", "rows=2"], "no input or dimension"),
    ],
)
def test_bad_options_write_nothing(cli, dense, tmp_path, options, message):
    assert message in cli("extract", dense, "-o", tmp_path / "part.onnx", *options, status=2).stderr
    assert list(tmp_path.iterdir()) == [dense]
