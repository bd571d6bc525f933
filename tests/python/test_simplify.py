import numpy as np
import onnx
import pytest
import tiny_models
from edit_models import assert_same_results, editor, operators, parsed, seeded_inputs, session, sizes
from onnx import helper
from tiny_models import normal, save


@pytest.fixture
def simplify(cli, tmp_path):
    return editor(cli, "simplify", tmp_path / "simple.onnx")


def ints(*values):
    return np.array(values, np.int64)


IMAGE = "(float[n, 4, 5, 5] x) => (float[n, c, h, w] y)"
CUBE = "(float[n, m, 6] x) => (float[a, b, c] y)"
ROWS = "(float[n, 4] x) => (float[a, b] y)"
NORM = {"s": normal(6, seed=1), "b": normal(6, seed=2), "mean": normal(6, seed=3), "v": normal(6, seed=4) ** 2 + 0.1}
KERNEL = normal(6, 4, 3, 3)
CUTS = {"zero": ints(0), "one": ints(1), "two": ints(2), "last": ints(-1), "end": ints(99)}
TWO = np.float32(2)

# The graph, its initializers, and the operators that are left.
CASES = {
    "constants": (
        ROWS + "{ c = Constant<value_float=2.0>() d = Sqrt(c) t = Transpose(w) e = Mul(t, d) y = MatMul(x, e) }",
        {"w": normal(3, 4)},
        "MatMul",
    ),
    "dead and unsorted": (ROWS + "{ y = Neg(r) dead = Exp(x) r = Relu(x) }", {}, "Relu Neg"),
    "repeated": (ROWS + "{ p = Exp(x) q = Exp(x) r = Neg(p) s = Neg(q) y = Mul(r, s) }", {}, "Exp Neg Mul"),
    "other attributes": (
        ROWS + "{ p = Elu<alpha=1.0>(x) q = Elu<alpha=2.0>(x) y = Mul(p, q) }",
        {},
        "Elu Elu Mul",
    ),
    "no effect": (
        ROWS + "{ p = Cast<to=1>(x) q = Dropout(p) r = Mul(q, one) s = Exp(r) y = Identity(s) }",
        {"one": np.ones(4, np.float32)},
        "Exp",
    ),
    "zeros that broadcast": (
        "(float[1, 4] x) => (float[3, 4] y) { y = Add(x, zeros) }",
        {"zeros": np.zeros((3, 4), np.float32)},
        "Add",
    ),
    "zero minus": (ROWS + "{ y = Sub(zero, x) }", {"zero": np.float32(0)}, "Sub"),
    "rounding": (ROWS + "{ h = Cast<to=10>(x) y = Cast<to=1>(h) }", {}, "Cast Cast"),
    "outputs that are equal, constant or an input": (
        "(float[2] x) => (float[2] p, float[2] q, float[2] r, int64[1] s)"
        "{ p = Exp(x) q = Exp(x) r = Identity(x) s = Shape(x) }",
        {},
        "Exp Identity Identity Identity",
    ),
    "shape arithmetic": (
        "(float[n, m, 6] x) => (float[n, m, 2, 3] y)"
        "{ s = Shape(x) p = Slice(s, zero, two) t = Concat<axis=0>(p, rest) y = Reshape(x, t) }",
        {"zero": ints(0), "two": ints(2), "rest": ints(2, 3)},
        "Reshape",
    ),
    "reshapes": (
        ROWS + "{ p = Unsqueeze(x, one) q = Transpose<perm=[1, 0, 2]>(p) y = Reshape(q, to) }",
        {"one": ints(1), "to": ints(-1, 2)},
        "Reshape",
    ),
    "a reshape that copies a size": (
        ROWS + "{ p = Reshape(x, pairs) y = Reshape(p, to) }",
        {"pairs": ints(-1, 1, 2), "to": ints(0, 2)},
        "Reshape",
    ),
    "transposes": (CUBE + "{ p = Transpose<perm=[1, 0, 2]>(x) y = Transpose<perm=[0, 2, 1]>(p) }", {}, "Transpose"),
    "slices": (CUBE + "{ p = Slice(x, one, end, zero) y = Slice(p, zero, two, last) }", CUTS, "Slice"),
    "slices of one axis": (CUBE + "{ p = Slice(x, one, end, two) y = Slice(p, zero, two, last) }", CUTS, "Slice Slice"),
    "concats": (
        ROWS + "{ p = Concat<axis=0>(x, none, w) q = Concat<axis=0>(p, x) y = Concat<axis=1>(q, q) }",
        {"none": normal(0, 4), "w": normal(2, 4)},
        "Concat Concat",
    ),
    "reduction": (ROWS + "{ p = ReduceSum<keepdims=0>(x, one) y = Unsqueeze(p, one) }", {"one": ints(1)}, "ReduceSum"),
    "gather": (
        ROWS + "{ p = Gather<axis=1>(x, i) y = Unsqueeze(p, one) }",
        {"i": np.int64(2), "one": ints(1)},
        "Gather",
    ),
    "convolution": (
        IMAGE + "{ p = Pad(x, pads) q = Conv<pads=[1, 0, 0, 0]>(p, k) r = BatchNormalization(q, s, b, mean, v)"
        " t = Mul(each, r) y = Add(t, two) }",
        {"pads": ints(0, 0, 1, 2, 0, 0, 0, 1), "k": KERNEL, "each": normal(6, 1, 1), "two": TWO, **NORM},
        "Conv",
    ),
    "transposed convolution": (
        IMAGE + "{ q = ConvTranspose<group=2>(x, k, b) y = BatchNormalization(q, s, b, mean, v) }",
        {"k": normal(4, 3, 2, 2), **NORM},
        "ConvTranspose",
    ),
    "padding that is not zero": (
        IMAGE + "{ p = Pad(x, pads, two) y = Conv(p, k) }",
        {"pads": ints(0, 0, 1, 1, 0, 0, 1, 1), "two": TWO, "k": KERNEL},
        "Pad Conv",
    ),
    "a factor for each column": (
        IMAGE + "{ q = Conv(x, k) y = Mul(q, each) }",
        {"k": normal(3, 4, 3, 3), "each": normal(3)},
        "Conv Mul",
    ),
    "shared weights": (
        IMAGE + "{ p = Conv(x, k) q = Mul(p, two) e = Exp(x) r = Conv(e, k) y = Add(q, r) }",
        {"k": KERNEL, "two": TWO},
        "Conv Mul Exp Conv Add",
    ),
    "product": (ROWS + "{ p = MatMul(x, w) y = Add(b, p) }", {"w": normal(4, 3), "b": normal(3)}, "Gemm"),
    "quantised weights": (
        ROWS + "{ q = QuantizeLinear(w, s, z) d = DequantizeLinear(q, s, z) y = MatMul(x, d) }",
        {"w": normal(4, 3), "s": np.float32(0.1), "z": np.int8(0)},
        "QuantizeLinear DequantizeLinear MatMul",
    ),
    "a pair for each reader": (
        ROWS + "{ p = QuantizeLinear(x, s) q = QuantizeLinear(x, s) d = DequantizeLinear(p, s)"
        " e = DequantizeLinear(q, s) y = Add(d, e) }",
        {"s": np.float32(0.1)},
        "QuantizeLinear QuantizeLinear DequantizeLinear DequantizeLinear Add",
    ),
    "a fold that would be large": (
        "(float[1] x) => (float[1024, 1024] y) { e = Expand(two, to) y = Add(x, e) }",
        {"two": TWO, "to": ints(1024, 1024)},
        "Expand Add",
    ),
    "known branches with the same names": (
        ROWS + "{ s = Shape<start=1>(x) c = Equal(s, four)"
        " p = If(c) <then_branch = t () => (float[n, 4] r) { e = Exp(x) r = Neg(e) },"
        "            else_branch = f () => (float[n, 4] r) { r = Abs(x) }>"
        " y = If(c) <then_branch = t () => (float[n, 4] r) { e = Sin(p) r = Cos(e) },"
        "            else_branch = f () => (float[n, 4] r) { r = Abs(p) }> }",
        {"four": ints(4)},
        "Exp Neg Sin Cos",
    ),
    "branches that read outer names": (
        "(float[n, 4] x, bool c) => (float[n, 4] y) { p = Exp(x) q = Exp(x) k = Sqrt(two) only = Neg(x)"
        " y = If(c) <then_branch = t () => (float[n, 4] r) { j = Add(k, k) u = Add(p, q) r = Mul(u, j) },"
        "            else_branch = f () => (float[n, 4] r) { r = Identity(only) }> }",
        {"two": TWO},
        "Exp Neg If Add Mul Identity",
    ),
    "a body's input that hides an outer name": (
        ROWS + "{ p = Exp(x) q = Identity(p) y = Loop(count, , x) <body = b (int64 i, bool go, float[n, 4] p)"
        " => (bool on, float[n, 4] r) { on = Identity(go) r = Add(p, q) }> }",
        {"count": np.int64(3)},
        "Exp Loop Identity Add",
    ),
}


@pytest.mark.parametrize("case", CASES)
def test_rewrites(simplify, case):
    text, weights, left = CASES[case]
    model = parsed(text, **weights)
    simple = simplify(model)
    assert sorted(operators(simple)) == sorted(left.split())
    assert (simple.graph.input, simple.graph.output) == (model.graph.input, model.graph.output)
    assert_same_results(simple, model, seeded_inputs(model, m=2))
    assert simplify(simple) == simple


def test_an_empty_batch_still_runs(simplify):
    text = "(float[n, m, 6] x) => (float[n, k, 2] y) { s = Shape(x) p = Slice(s, zero, two) t = Mul(p, factors)"
    text += " u = Concat<axis=0>(t, two) y = Reshape(x, u) }"
    model = parsed(text, zero=ints(0), two=ints(2), factors=ints(1, 3))
    assert_same_results(simplify(model), model, seeded_inputs(model, n=0))


def test_with_nothing_to_do_the_file_is_the_same(cli, tmp_path):
    model = parsed(ROWS + "{ p = MatMul(x, w) y = Relu(p) }", w=normal(4, 300))
    result = cli.json("simplify", save(model, tmp_path / "model.onnx"), "-o", tmp_path / "simple.onnx")
    assert result["remarks"] == ["2 nodes, as before"]
    assert (tmp_path / "simple.onnx").read_bytes() == (tmp_path / "model.onnx").read_bytes()


def test_keeps_names_metadata_functions_and_unknown_nodes(simplify):
    text = ROWS + "{ k = Sqrt(two) p = org.example.Sharpen<radius=0>(x, k) q = org.example.Sharpen<radius=0>(x, k)"
    text += " r = Exp(p) s = Exp(p) t = org.example.Twice(two) y = Sum(q, r, s, t) }"
    model = parsed(
        text + ' <domain: "org.example", opset_import: ["": 18]> Twice (a) => (b) { b = Add(a, a) }', two=TWO
    )
    helper.set_model_props(model, {"labels": "cat,dog"})
    model.doc_string, model.graph.node[1].doc_string, model.producer_name = "a model", "a node", "someone"
    simple = simplify(model)
    assert [node.name for node in simple.graph.node] == ["make_p", "make_q", "make_r", "make_t", "make_y"]
    assert simple.graph.node[0] == model.graph.node[1]
    simple.ClearField("graph")
    model.ClearField("graph")
    assert simple == model


def test_random_nodes_are_neither_folded_nor_merged(simplify):
    text = (
        "(float[4] x) => (float[4] y) { p = RandomNormal<shape=[4], seed=1.0>() q = RandomNormal<shape=[4], seed=1.0>()"
    )
    model = parsed(text + " r = Dropout(w, half, yes) y = Sum(x, p, q, r) }", w=normal(4), half=TWO / 4, yes=True)
    assert operators(simplify(model)) == operators(model)


@pytest.mark.parametrize(("ratio", "left"), [(0.5, ["Dropout", "Neg"]), (0, ["Neg"])])
def test_a_dropout_that_a_caller_can_turn_on_stays(simplify, ratio, left):
    text = "(float[4] x, bool trains) => (float[4] y) { p = Dropout(x, ratio, trains) y = Neg(p) }"
    assert operators(simplify(parsed(text, ratio=np.float32(ratio)))) == left


def test_the_initializers_of_an_old_models_loop_stop_being_its_inputs(simplify):
    body = "b (int64 i, bool go, float[4] s, float[4] w) => (bool on, float[4] t) { on = Identity(go) t = Add(s, w) }"
    text = f"(int64 n, bool c, float[4] x) => (float[4] y) {{ y = Loop(n, c, x) <body = {body}> }}"
    model = parsed(text, opset=8, ir_version=3)
    model.graph.node[0].attribute[0].g.initializer.append(onnx.numpy_helper.from_array(normal(4), "w"))
    onnx.checker.check_model(model, full_check=True)
    assert_same_results(simplify(model), model, {"n": np.array(3), "c": np.array(True), "x": normal(4, seed=1)})


@pytest.mark.parametrize(("scale", "left"), [(1e-3, ["Conv", "Mul"]), (0.5, ["Conv"])])
def test_a_fusion_does_not_round_half_weights_away(simplify, scale, left):
    text = "(float16[1, 1, 2, 2] x) => (float16[1, 2, 2, 2] y) { p = Conv(x, w) y = Mul(p, scale) }"
    model = parsed(text, w=np.float16([1, 1e-3]).reshape(2, 1, 1, 1), scale=np.float16(scale))
    assert operators(simplify(model)) == left


def test_annotations_go_with_their_tensors(simplify):
    text = ROWS + "{ p = Exp(x) dead = Neg(x) y = Identity(p) }"
    model = parsed(text, p_scale=TWO, dead_scale=TWO)
    for name in ("p", "dead"):
        annotation = model.graph.quantization_annotation.add(tensor_name=name)
        annotation.quant_parameter_tensor_names.add(key="SCALE_TENSOR", value=f"{name}_scale")
    graph = simplify(model).graph
    assert [annotation.tensor_name for annotation in graph.quantization_annotation] == ["y"]
    assert [tensor.name for tensor in graph.initializer] == ["p_scale"]


def test_an_input_with_a_default_can_still_be_given(simplify):
    model = parsed("(float[4] x, float[4] w) => (float[4] y) { e = Exp(w) y = Mul(x, e) }", w=np.zeros(4, np.float32))
    assert_same_results(simplify(model), model, {"x": normal(4), "w": normal(4, seed=1)})


def test_an_old_model_must_list_its_weights_as_inputs_and_they_fold(simplify):
    model = parsed("(float[4] x, float[4] w) => (float[4] y) { e = Exp(w) y = Mul(x, e) }", 8, 3, w=normal(4))
    simple = simplify(model)
    assert operators(simple) == ["Mul"]
    assert_same_results(simple, model, {"x": normal(4)})


def test_external_data_is_brought_along(cli, tmp_path):
    model = parsed(ROWS + "{ t = Transpose(w) p = MatMul(x, t) y = Mul(p, s) }", w=normal(500, 4), s=normal(500))
    expected = onnx.ModelProto.FromString(model.SerializeToString())
    (tmp_path / "source").mkdir()
    onnx.save(model, tmp_path / "source/model.onnx", save_as_external_data=True, location="weights")
    cli("simplify", tmp_path / "source/model.onnx", "-o", tmp_path / "simple.onnx")
    (tmp_path / "source/weights").unlink()
    assert operators(onnx.load(tmp_path / "simple.onnx")) == ["MatMul", "Mul"]
    assert_same_results(tmp_path / "simple.onnx", expected, seeded_inputs(expected))
    assert "weights" in cli("simplify", tmp_path / "source/model.onnx", "-o", tmp_path / "other.onnx", status=2).stderr


@pytest.mark.large
def test_weights_past_2_gb_go_to_a_second_file(cli, tmp_path):
    rows, last = 2**19 + 1, normal(1024)
    model = parsed("(int64[1] i) => (float[1, 1024] y) { t = Identity(table) y = Gather(t, i) }")
    table = model.graph.initializer.add(name="table", data_type=1, dims=[rows, 1024], data_location=1)
    table.external_data.add(key="location", value="table")
    with (tmp_path / "table").open("wb") as file:
        file.seek((rows - 1) * last.nbytes)
        file.write(last.tobytes())
    (tmp_path / "model.onnx").write_bytes(model.SerializeToString())
    cli("simplify", tmp_path / "model.onnx", "-o", tmp_path / "simple.onnx")
    (tmp_path / "table").unlink()
    np.testing.assert_array_equal(session(tmp_path / "simple.onnx").run(None, {"i": ints(-1)})[0][0], last)
    (tmp_path / "simple.onnx.data").unlink()


@pytest.mark.parametrize("shape", ["n=2", "x=2x4"])
def test_fixed_sizes_fold_and_reach_the_outputs(simplify, shape):
    model = parsed(ROWS + "{ s = Shape(x) z = ConstantOfShape(s) y = Concat<axis=0>(x, z) }")
    simple = simplify(model, "--shape", shape)
    assert operators(simple) == ["Concat"]
    assert (sizes(simple.graph.input[0]), sizes(simple.graph.output[0])) == ([2, 4], [4, 4])
    assert_same_results(simple, model, seeded_inputs(simple))


def test_a_freed_batch_passes_through_reshapes(simplify):
    text = "(float[1, 2, 4] x) => (float[1, 4, 2] y) { p = Reshape(x, flat) q = Softmax(p) y = Reshape(q, to) }"
    model = onnx.shape_inference.infer_shapes(parsed(text, flat=ints(1, -1), to=ints(1, 4, 2)))
    simple, x = simplify(model, "--free", "x:0=batch"), normal(3, 2, 4)
    assert (sizes(simple.graph.input[0]), sizes(simple.graph.output[0])) == (["batch", 2, 4], ["batch", 4, 2])
    expected = [session(model).run(None, {"x": row[None]})[0][0] for row in x]
    np.testing.assert_allclose(session(simple).run(None, {"x": x})[0], expected, rtol=1e-6)


def reshaped(shape, first, second):
    text = f"(float{shape} x) => (float[{', '.join('?' * len(second))}] y)"
    body = "{ p = Reshape(x, first) q = Softmax(p) y = Reshape(q, second) }"
    return parsed(text + body, first=ints(*first), second=ints(*second))


@pytest.mark.parametrize(
    ("model", "axis", "shape", "result"),
    [
        (reshaped([1, 4, 8], [-1, 8], [-1, 4, 8]), 0, (3, 4, 8), (3, 4, 8)),
        (reshaped([2, 4, 8], [-1, 8], [2, -1, 2, 4]), 1, (2, 5, 8), None),
        (reshaped([1, 6, 8], [1, -1, 2, 4], [1, -1, 8]), 1, (1, 5, 8), (1, 5, 8)),
        (reshaped([4, 1, 8], [4, -1, 2, 4], [4, -1, 8]), 1, (4, 3, 8), (4, 3, 8)),
        (reshaped([1, 4, 8], [4, -1], [1, 4, -1]), 0, (3, 4, 8), None),
        (reshaped([1, 4, 8], [-1, 8], [1, -1, 8]), 0, (3, 4, 8), None),
        (reshaped([4, 1, 8], [4, 1, 2, -1], [4, 1, -1]), 1, (4, 3, 8), None),
        (reshaped([4, 1, 8], [-1, 2, 4], [-1, 8]), 1, (4, 3, 8), None),
        (reshaped([4, 2, 8], [-1, 4, 4], [-1, 8]), 1, (4, 3, 8), None),
    ],
)
def test_a_freed_size_goes_into_a_minus_one_only_where_it_must_have(cli, tmp_path, model, axis, shape, result):
    path, simple = save(model, tmp_path / "model.onnx"), tmp_path / "simple.onnx"
    error = cli("simplify", path, "-o", simple, "--free", f"x:{axis}=n", status=0 if result else 2).stderr
    if result is None:
        assert "(Reshape) would turn" in error
        assert not simple.exists()
    else:
        x = normal(*shape)
        (y,) = session(simple).run(None, {"x": x})
        assert y.shape == result
        rows = [session(simple).run(None, {"x": row})[0] for row in np.split(x, shape[axis], axis)]
        np.testing.assert_allclose(y, np.concatenate(rows, axis), rtol=1e-6)


@pytest.mark.parametrize(
    "body",
    [
        "{ y = If(c) <then_branch = t () => (float[?, ?] p) { p = Reshape(x, to) },"
        " else_branch = e () => (float[?, ?] q) { q = Flatten(x) }> }",
        '{ y = org.example.Flat(x, to) } <domain: "org.example", opset_import: ["": 18]>'
        " Flat (a, b) => (r) { r = Reshape(a, b) }",
    ],
)
def test_a_freed_size_is_followed_into_branches_and_functions(cli, tmp_path, body):
    model = parsed("(float[1, 2, 4] x, bool c) => (float[?, ?] y)" + body, to=ints(1, -1))
    path = save(model, tmp_path / "model.onnx")
    error = cli("simplify", path, "-o", tmp_path / "simple.onnx", "--free", "x:0=n", status=2).stderr
    assert "would turn [n, 2, 4] into [1, 8*n]" in error


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--free", "x:1=width"], 'works only if "width" is 16: node "fc" (MatMul)'),
        (["--free", "x=batch"], "write INPUT:AXIS=NAME"),
        (["--free", "z:0=batch"], 'no input is named "z"'),
        (["--free", "x:2=batch"], "that input has 2 axes"),
        (["--free", "x:0=8"], "--shape is for sizes"),
        (["--free", "x:0=None"], '"None" names no dimension'),
        (["--shape", "batch=1..2..4"], "cannot hold a range"),
        (["--shape", "rows=2"], 'no input or dimension is named "rows"'),
    ],
)
def test_bad_options_write_nothing(cli, tmp_path, options, message):
    path = save(tiny_models.dense(), tmp_path / "model.onnx")
    assert message in cli("simplify", path, "-o", tmp_path / "simple.onnx", *options, status=2).stderr
    assert list(tmp_path.iterdir()) == [path]


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ("{ y = MatMul(x, w) }", 'node "make_y" (MatMul): cannot multiply'),
        ("{ y = Add(x, lost) }", "nothing defines"),
        ("{ p = Exp(y) y = Exp(p) }", "cycle"),
    ],
)
def test_an_invalid_model_is_named(cli, tmp_path, body, message):
    path = save(parsed(ROWS + body, w=normal(5, 3)), tmp_path / "model.onnx")
    error = cli("simplify", path, "-o", tmp_path / "simple.onnx", status=2).stderr
    assert message in error
    assert str(path) in error


def test_neither_overwrites_the_model_nor_takes_an_engine(cli, tmp_path):
    path = save(tiny_models.dense(), tmp_path / "model.onnx")
    assert "would overwrite" in cli("simplify", path, "-o", path, status=2).stderr
    cli("build", path, "-o", tmp_path / "model.ingot", "--device", "ref")
    assert "is an engine" in cli("simplify", tmp_path / "model.ingot", "-o", tmp_path / "simple.onnx", status=2).stderr
