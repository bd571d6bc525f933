"""Small graphs of the kinds that inference engines are known to get wrong, against ONNX Runtime."""

import numpy as np
import onnx
import onnxruntime
import pytest
from onnx import numpy_helper
from onnx.reference import ReferenceEvaluator
from tiny_models import normal, relative_l2

import ingot


def parse(graph, opset=18, **weights):
    model = onnx.parser.parse_model(f'<ir_version: 10, opset_import: ["" : {opset}]> {graph}')
    model.graph.initializer.extend(numpy_helper.from_array(np.asarray(array), name) for name, array in weights.items())
    return model


def assert_agrees(model, device, runs, precision="fp32"):
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.intra_op_num_threads = 1
    oracle = onnxruntime.InferenceSession(model.SerializeToString(), options, providers=["CPUExecutionProvider"])
    engine = ingot.build(model, device=device, precision=precision)
    for values in runs:
        inputs = {given.name: value for given, value in zip(model.graph.input, values, strict=True)}
        results = engine.run(inputs)
        for output, expected in zip(model.graph.output, oracle.run(None, inputs), strict=True):
            actual = results[output.name]
            assert (actual.dtype, actual.shape) == (expected.dtype, expected.shape), output.name
            if precision == "fp16":
                assert relative_l2(actual, expected) <= 1e-2, output.name
            elif expected.dtype == np.float32:
                np.testing.assert_allclose(actual, expected, rtol=1e-4, atol=2e-5, err_msg=output.name)
            else:
                np.testing.assert_array_equal(actual, expected, err_msg=output.name)
    return engine


def test_a_spelled_out_norm_whose_squares_pass_half(device):
    model = parse(
        """g(float[n, 16] x) => (float[n, 16] y) <int64[1] last = {-1}, float two = {2}, float tiny = {1e-5}> {
            h = MatMul(x, w)  mean = ReduceMean(h, last)  d = Sub(h, mean)  squares = Pow(d, two)
            variance = ReduceMean(squares, last)  padded = Add(variance, tiny)  root = Sqrt(padded)  y = Div(d, root)
        }""",
        w=normal(16, 16) * np.float32([200, 300, *[1] * 14]),
    )
    assert_agrees(model, device, [[normal(5, 16)], [normal(1, 16)]], "fp16")


def test_a_mask_of_the_lowest_float_in_half(device):
    model = parse(
        """g(float[b, n, 16] x, float[b, 1, n] kept) => (float[b, n, 16] y) <float one = {1}> {
            q = MatMul(x, w)  k = Transpose<perm = [0, 2, 1]>(x)  scores = MatMul(q, k)
            hidden = Sub(one, kept)  mask = Mul(hidden, lowest)  masked = Add(scores, mask)
            weights = Softmax(masked)  y = MatMul(weights, x)
        }""",
        w=normal(16, 16) / 16,
        lowest=np.finfo(np.float32).min,
    )
    assert_agrees(model, device, [[normal(2, 4, 16), np.float32([[[1, 1, 1, 1]], [[1, 1, 0, 0]]])]], "fp16")


def test_hashing_is_exact_past_53_bits(device):
    model = parse(
        """g(int64[n] ids) => (int64[n] high, bool[n] same, float[n, 3] y) {
            spread = Mul(ids, factor)  mixed = Add(spread, offset)  high = Div(mixed, divisor)
            same = Equal(mixed, offset)  bucket = Mod(mixed, buckets)  y = Gather(table, bucket)
        }""",
        factor=3,
        offset=2**57 + 1,
        divisor=2**33 + 5,
        buckets=97,
        table=normal(97, 3),
    )
    assert_agrees(model, device, [[np.array([0, 1, -1, 2**32, -(2**58) - 1, 2**53 + 1])], [np.array([7])]])


def test_folding_a_norm_leaves_shared_weights_alone(device):
    model = parse(
        """g(float[n, 3, 6, 6] x, float[n, 3, 6, 6] x2, float[n, 3, 6, 6] x3) => (float[] y, float[] y2, float[] y3) {
            a = Conv(x, w, b)  y = BatchNormalization(a, p, q, b, p)
            a2 = Conv(x2, w, b)  y2 = BatchNormalization(a2, q, b, p, p)
            y3 = Conv(x3, w, b)
        }""",
        w=normal(4, 3, 3, 3),
        b=normal(4),
        p=np.exp(normal(4, seed=1)),
        q=normal(4, seed=2),
    )
    assert_agrees(model, device, [[normal(2, 3, 6, 6, seed=seed) for seed in range(3)]])


def test_outputs_that_are_inner_values_repeats_inputs_or_weights(device):
    model = parse(
        """g(float[n, 3, 5, 5] x) => (float[] c, float[] s, float[] y, float[] again, float[] x, float[] w) {
            c = Conv(x, w)  s = Sigmoid(c)  y = Mul(c, s)  again = Identity(y)
        }""",
        w=normal(4, 3, 3, 3),
    )
    assert_agrees(model, device, [[normal(1, 3, 5, 5)], [normal(3, 3, 5, 5)]])


def test_bytes_above_127_under_names_that_differ_in_punctuation(device):
    model = parse(
        """g(uint8[n, 4, 4, 3] "in:0/é, x") => (uint8[] "out:0", float[] "out_0") <float half = {0.5}> {
            "a/b" = Cast<to = 1>("in:0/é, x")  "a:b" = Transpose<perm = [0, 3, 1, 2]>("a/b")
            "out_0" = Mul("a:b", half)  "a b" = Add("out_0", "out_0")  "out:0" = Cast<to = 2>("a b")
        }"""
    )
    assert_agrees(model, device, [[np.arange(160, 256, dtype=np.uint8).reshape(2, 4, 4, 3)]])


def test_a_size_from_another_tensor_copies_when_it_is_zero(device):
    model = parse(
        """g(float[n, m] x, float[k] w) => (float[a, b] y, float[c, d] z) <int64[1] rest = {-1}> {
            rows = Shape(w)  shape = Concat<axis = 0>(rows, rest)  y = Reshape(x, shape)  z = Softmax(y)
        }"""
    )
    assert_agrees(model, device, [[normal(2, 6), normal(k)] for k in (3, 0, 1)])


@pytest.mark.parametrize("width", [1, 257, 1000])
def test_unique_slices_of_any_size(width, device):
    rows = np.tile(normal(1, width), (9, 1))
    for row, column in enumerate([-1, 0, -1, width // 2, 0, -1]):
        rows[row, column] += row % 4 - 1
    model = parse(
        f"g(float[n, {width}] x) => (y, first, inverse, counts) {{ y, first, inverse, counts = Unique<axis = 0>(x) }}"
    )
    engine = ingot.build(model, device=device)
    expected = np.unique(rows, return_index=True, return_inverse=True, return_counts=True, axis=0)
    for actual, wanted in zip(engine.run({"x": rows}).values(), expected, strict=True):
        np.testing.assert_array_equal(actual, wanted, strict=True)
    assert engine.inspect()["fallbacks"] == []


@pytest.mark.parametrize("dtype", ["float32", "float64", "int32", "int64"])
@pytest.mark.parametrize("largest", [0, 1])
def test_top_k_in_each_wide_type(dtype, largest, device):
    name = {"float32": "float", "float64": "double"}.get(dtype, dtype)
    model = parse(f"g({name}[2, n] x, int64[1] k) => (y, places) {{ y, places = TopK<largest = {largest}>(x, k) }}")
    engine = ingot.build(model, device=device)
    scale = 2.0 ** (8 * np.dtype(dtype).itemsize - 8)
    for length, k in [(9, 4), (3000, 1), (3000, 50), (3000, 2000)]:
        x = ((normal(2, length) * 8).round() * scale).astype(dtype) + np.arange(length, dtype=dtype) % 2
        order = np.argsort(-x if largest else x, axis=1, kind="stable")[:, :k]
        outputs = engine.run({"x": x, "k": np.int64([k])})
        np.testing.assert_array_equal(outputs["places"], order)
        np.testing.assert_array_equal(outputs["y"], np.take_along_axis(x, order, 1), strict=True)
    assert engine.inspect()["fallbacks"] == []


@pytest.mark.parametrize("dtype", ["int8", "int16", "uint8", "uint16", "uint32", "uint64"])
def test_the_other_integers_are_sorted(dtype, device):
    engine = ingot.build(parse(f"g({dtype}[n] x) => (y) {{ y = Unique(x) }}"), device=device)
    x = np.random.default_rng(0).integers(np.iinfo(dtype).min, np.iinfo(dtype).max, 500, dtype, endpoint=True)
    np.testing.assert_array_equal(engine.run({"x": x})["y"], np.unique(x), strict=True)
    assert device != "cpu" or all("TopK" not in fallback["reason"] for fallback in engine.inspect()["fallbacks"])


@pytest.mark.parametrize(("operator", "width"), [("ScatterND", 3), ("ScatterElements", 1)])
def test_scattering_into_empty_data_is_an_error(operator, width, device):
    model = parse(f"g(float[n, 3] x, int64[k, 1] i, float[k, {width}] u) => (y) {{ y = {operator}(x, i, u) }}")
    engine = ingot.build(model, device=device)
    assert engine.run({"x": normal(0, 3), "i": np.zeros((0, 1), np.int64), "u": normal(0, width)})["y"].shape == (0, 3)
    with pytest.raises(ingot.Error, match=f"{operator}.*out of range"):
        engine.run({"x": normal(0, 3), "i": np.int64([[5]]), "u": normal(1, width)})


def test_a_large_k_that_is_cut_down_to_the_length(device):
    model = parse(
        """g(float[n] x, int64[1] k) => (float[] y, int64[] places) {
            length = Shape(x)  count = Min(k, length)  y, places = TopK(x, count)
        }"""
    )
    runs = [(normal(5000), 4500), (normal(9), 100), (normal(3000).round(), 2500)]
    assert_agrees(model, device, [[x, np.array([k])] for x, k in runs])


def test_a_detector_that_finds_nothing_and_then_something(device):
    model = parse(
        """g(float[1, n, 4] boxes, float[1, 2, n] scores) => (float[] y)
        <int64 most = {5}, float overlap = {0.3}, float least = {0.5}, int64 two = {2}> {
            kept = NonMaxSuppression(boxes, scores, most, overlap, least)
            which = Gather<axis = 1>(kept, two)  chosen = Gather<axis = 1>(boxes, which)  y = Mul(chosen, least)
        }"""
    )
    runs = [[normal(1, n, 4), normal(1, 2, n) + shift] for n, shift in [(20, 0), (20, -9), (31, 0)]]
    assert_agrees(model, device, runs)


def test_the_size_that_a_convolution_leaves_stays_one_expression(device):
    model = parse(
        """g(float[1, 1, n] x) => (float[] c, float[] y)
        <int64 zero = {0}, int64 one = {1}, int64 two = {2}, int64[1] start = {0}, int64[1] keep = {-1}> {
            c = Conv<strides = [2]>(x, w)  dims = Shape(c)  length = Gather(dims, two)
            places = Range(zero, length, one)
            is_kept = Equal(dims, keep)  target = Where(is_kept, one, dims)  spread = Expand(places, target)
            end = Shape<start = 2>(c)  whole = Slice(c, start, end, keep)
            real = Cast<to = 1>(spread)  y = Add(whole, real)
        }""",
        w=normal(1, 1, 9),
    )
    convolved, result = assert_agrees(model, device, [[normal(1, 1, 9)], [normal(1, 1, 30)]]).outputs
    assert result.shape == convolved.shape


@pytest.mark.parametrize("length", [-1, 4])
def test_a_sequence_length_out_of_range_is_an_error(device, length):
    model = parse(
        """g(float[3, 1, 2] x, int32[1] lengths) => (float[] y) {
            [memory] y = GRU<hidden_size = 2>(x, w, w, "", lengths)
        }""",
        w=normal(1, 6, 2),
    )
    engine = assert_agrees(model, device, [[normal(3, 1, 2), np.int32([3])]])
    assert engine.inspect()["fallbacks"] == []
    with pytest.raises(ingot.Error, match=r"(?s)memory.*out of range"):
        engine.run({"x": normal(3, 1, 2), "lengths": np.int32([length])})


def test_linear_attention_carries_its_state_through_any_number_of_tokens(device):
    model = parse(
        """g(float[b, t, 8] q, float[b, t, 4] k, float[b, t, 6] v, float[b, 2, 2, 3] past, float[b, t, 4] decay,
             float[b, t, 2] beta) => (float[] y, float[] present) {
            y, present = LinearAttention<q_num_heads = 4, kv_num_heads = 2>(q, k, v, past, decay, beta)
        }""",
        opset=27,
    )
    engine = ingot.build(model, device=device)
    for b, t in [(2, 5), (1, 1), (3, 0)]:
        widths = {"q": 8, "k": 4, "v": 6, "decay": 4, "beta": 2}
        inputs = {name: normal(b, t, width, seed=ord(name[0])) / 2 for name, width in widths.items()}
        inputs["past"] = normal(b, 2, 2, 3)
        for actual, expected in zip(
            engine.run(inputs).values(), ReferenceEvaluator(model).run(None, inputs), strict=True
        ):
            np.testing.assert_allclose(actual, expected, rtol=1e-4, atol=2e-5, strict=True)


def test_squeeze_by_a_list_of_any_length(device):
    model = parse("g (float[3,1,4,1] x, int64[count] axes) => (float[] y) { y = Squeeze(x, axes) }")
    engine = ingot.build(model, device=device)
    x = normal(3, 1, 4, 1)
    for axes in ([1], [-1], [1, 3]):
        assert np.array_equal(engine.run({"x": x, "axes": np.int64(axes)})["y"], x.squeeze(tuple(axes)))
