import signal

import numpy as np
import onnx
import pytest
import tiny_models
from edit_models import operators, parsed, session, sizes
from onnx import numpy_helper
from pictures import NORMALISING, SIDE, by_pillow, normalised, picture, write
from tiny_models import normal, save


def long_model(fault, place, **weights):
    """300 nodes, in residual blocks. `fault` makes "after" from "before"."""
    lines, x = [], "x"
    for i in range(74):
        if i == place:
            lines.append(f"before = Neg({x}) {fault}")
            x = "after"
        lines.append(f"p{i} = MatMul({x}, w) q{i} = Tanh(p{i}) r{i} = Mul(q{i}, small) s{i} = Add({x}, r{i})")
        x = f"s{i}"
    text = f"(float[n, 8] x) => (float[n, 8] y) {{ {' '.join(lines)} y = Neg({x}) }}"
    model = parsed(text, w=normal(8, 8) / 4, small=np.float32(0.01), **weights)
    assert len(model.graph.node) == 300
    return model


def input_of(folder, index=0):
    return numpy_helper.to_array(onnx.load_tensor(folder / f"input_{index}.pb"))


@pytest.mark.parametrize("place", [0, 41, 73])
def test_finds_a_fault_of_verify_among_300_nodes(cli, tmp_path, place):
    """The planted product is 1e9 + x - 1e9, which is x on ref and 0 in a sum of float32."""
    options, small = ["--device", "cpu"], tmp_path / "small"
    cancelling = np.vstack([np.full(8, 1e9), np.eye(8), np.full(8, -1e9)]).astype(np.float32)
    fault = "wide = Pad(before, pads, one) after = MatMul(wide, cancelling)"
    model = long_model(fault, place, pads=np.array([0, 1, 0, 1]), one=np.float32(1), cancelling=cancelling)
    path = save(model, tmp_path / "model.onnx")
    result = cli.json("reduce", path, "-o", small, "--shape", "n=4", *options)
    print("measured:", result["remarks"][0])
    onnx.checker.check_model(result["file"], full_check=True)
    left = [node.name for node in onnx.load(result["file"]).graph.node]
    assert "make_after" in left
    assert len(left) <= 3
    assert "FAILED" in (small / "failure.txt").read_text()
    cli("verify", small / "model.onnx", "--data", small, *options, status=1)
    assert sorted(file.name for file in small.iterdir()) == ["failure.txt", "input_0.pb", "model.onnx"]


def test_a_command_that_crashes_on_two_nodes_gets_their_true_inputs(cli, tmp_path):
    model, small = long_model("e = Erf(before) after = Softsign(e)", 20), tmp_path / "a small one's"
    np.save(tmp_path / "x.npy", normal(2, 8))
    command = "test -f {data}/input_0.pb && if grep -q Erf {model} && grep -q Softsign {model}; then kill -SEGV $$; fi"
    path = save(model, tmp_path / "model.onnx")
    result = cli("reduce", path, "-o", small, "--input", f"x={tmp_path}/x.npy", "--command", "ulimit -c 0; " + command)
    assert "status is 139" in result.stdout
    assert operators(onnx.load(small / "model.onnx")) == ["Erf", "Softsign"]
    model.graph.output.add(name="before")
    np.testing.assert_allclose(input_of(small), session(model).run(["before"], {"x": normal(2, 8)})[0], atol=1e-5)


def test_an_image_is_prepared_for_the_candidates(cli, tmp_path):
    text = f"(float[1, 3, {SIDE}, {SIDE}] x) => (float[1, 3, {SIDE}, {SIDE}] y) {{ p = Cosh(x) y = Neg(p) }}"
    path, pixels = save(parsed(text), tmp_path / "model.onnx"), picture(40, 56)
    image = "--input", f"x={write(tmp_path / 'x.png', pixels)}", "--resize", "crop", *NORMALISING
    cli("reduce", path, "-o", tmp_path / "small", *image, "--command", "! grep -q Cosh {model}")
    expected = normalised(by_pillow(pixels, SIDE, "crop")[None])
    np.testing.assert_allclose(input_of(tmp_path / "small"), expected, atol=1e-5)


def test_an_input_that_does_not_suit_is_no_fault_to_reduce(cli, tmp_path):
    np.save(tmp_path / "x.npy", normal(2, 5))
    path = save(tiny_models.dense(), tmp_path / "model.onnx")
    result = cli("reduce", path, "-o", tmp_path / "small", "--input", f"x={tmp_path}/x.npy", status=2)
    assert 'input "x"' in result.stderr
    assert not (tmp_path / "small").exists()


def test_another_failure_does_not_lead_it_astray(cli, tmp_path):
    path = save(parsed("(float[2] x) => (float[2] y) { p = Erf(x) q = Exp(p) y = Cosh(q) }"), tmp_path / "model.onnx")
    command = "if grep -q Cosh {model}; then exit 7; elif grep -q Erf {model}; then exit 8; fi"
    cli("reduce", path, "-o", tmp_path / "small", "--command", command)
    assert operators(onnx.load(tmp_path / "small/model.onnx")) == ["Cosh"]


@pytest.mark.parametrize(
    ("node", "operator"), [("org.example.Sharpen(q)", "Sharpen"), ("Gather(q, far)", "Gather"), ("Add(q, w)", "Add")]
)
def test_finds_a_node_that_is_unknown_or_cannot_run(cli, tmp_path, node, operator):
    text = f"(float[2] x) => (float[2] y) {{ p = Exp(x) q = Neg(p) r = {node} y = Abs(r) }}"
    path = save(parsed(text, far=np.array([0, 9]), w=normal(3)), tmp_path / "model.onnx")
    cli("reduce", path, "-o", tmp_path / "small", "--device", "ref")
    assert operators(onnx.load(tmp_path / "small/model.onnx")) == [operator]


def test_sequences_are_computed_through_and_constants_stay_constant(cli, tmp_path):
    text = "(float[n, 4] x) => (float[n, 4] y) { s = SequenceConstruct(x, x) p = SequenceAt(s, one) k = Sqrt(four)"
    path = save(parsed(text + " y = PRelu(p, k) }", one=np.int64(1), four=np.float32([4])), tmp_path / "model.onnx")
    cli("reduce", path, "-o", tmp_path / "small", "--command", "! grep -q PRelu {model}")
    small = onnx.load(tmp_path / "small/model.onnx")
    assert (operators(small), [info.name for info in small.graph.input]) == (["PRelu"], ["p"])
    assert [numpy_helper.to_array(weight).tolist() for weight in small.graph.initializer] == [[2]]


def test_goes_into_the_branch_that_was_taken(cli, tmp_path):
    text = "(float[2] x) => (float[2] y) { p = Exp(x) s = ReduceSum<keepdims=0>(p) c = Less(s, zero) y = If(c)"
    text += "<then_branch = t () => (float[2] r) { r = Abs(p) },"
    text += " else_branch = f () => (float[2] r) { q = Neg(p) e = Cosh(q) r = Abs(e) }> }"
    path = save(parsed(text, zero=np.float32(0)), tmp_path / "model.onnx")
    cli("reduce", path, "-o", tmp_path / "small", "--command", "! grep -q Cosh {model}")
    assert operators(onnx.load(tmp_path / "small/model.onnx")) == ["Cosh"]
    assert (input_of(tmp_path / "small") < 0).all()


def test_a_fault_that_needs_a_dynamic_size_keeps_it(cli, tmp_path):
    path = save(tiny_models.dense(), tmp_path / "model.onnx")
    command = "! (grep -q batch {model} && grep -q Relu {model})"
    result = cli("reduce", path, "-o", tmp_path / "small", "--shape", "batch=1..2..4", "--command", command)
    small = onnx.load(tmp_path / "small/model.onnx")
    assert (operators(small), sizes(small.graph.input[0])) == (["Relu"], ["batch", 8])
    assert "batch=1..2..4" in result.stdout


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--device", "ref"], "nothing to reduce"),
        (["--command", "true"], "must have {model}"),
        (["--command", "./no-such-program {model}"], "fails even on a model of one Identity"),
        (["--precision", "fp7"], "fp7"),
        (["--state", "y=x"], "speaks of the whole model"),
    ],
)
def test_bad_options_are_named(cli, tmp_path, options, message):
    path = save(tiny_models.dense(), tmp_path / "model.onnx")
    assert message in cli("reduce", path, "-o", tmp_path / "small", *options, status=2).stderr
    assert list(tmp_path.glob("small/*")) == []


def test_a_signal_leaves_the_failure_so_far_and_nothing_else(cli, tmp_path):
    path, small = save(long_model("e = Erf(before) after = Softsign(e)", 20), tmp_path / "model.onnx"), tmp_path / "out"
    command = f"if [ -e {small}/model.onnx ]; then kill -TERM $PPID; else echo {{model}}; ! grep -q Erf {{model}}; fi"
    cli("reduce", path, "-o", small, "--command", command, status=-signal.SIGTERM)
    assert sorted(file.name for file in small.iterdir()) == ["failure.txt", "input_0.pb", "model.onnx"]
    assert (small / "failure.txt").read_text() == f"{small}/model.onnx\n"


def test_leaves_a_folder_with_files_alone(cli, tmp_path):
    path = save(tiny_models.dense(), tmp_path / "model.onnx")
    assert "new or an empty folder" in cli("reduce", path, "-o", tmp_path, status=2).stderr
    assert "not a folder that can be written" in cli("reduce", path, "-o", path / "small", status=2).stderr
    assert onnx.load(path) == tiny_models.dense()
