"""If, Loop and Scan, and nodes that wait for an axis or a rank."""

import time

import numpy as np
import onnx
import pytest
from onnx import helper
from text_models import NO, YES, Example, assert_same, each, parse, real, strings, whole

import ingot

SQUEEZE_IF_ONE = """
    dims = Shape<start = -1>(x)
    one = Constant<value_ints = [1]>()
    last = Constant<value_ints = [-1]>()
    is_one = Equal(dims, one)
    s = If(is_one) <then_branch = t() => (a) { a = Squeeze(x, last) }, else_branch = e() => (b) { b = Identity(x) }>
"""

# A loop's state has no decision to hang on, so its rank is known only at run time.
UNRANKED = """
    first = Constant<value_ints = [0]>()
    u = Loop(n, "", x) <body = b(int64 i, bool c, float[] s) => (bool c, float[] t) { t = Unsqueeze(s, first) }>
"""

EXAMPLES = {
    "branches of different sizes": Example(
        """g(bool c, float[n, 3] x) => (float[] y, float[] z) <float[3] w = {1, 2, 3}> {
            r = Relu(x)
            p, z = If(c) <then_branch = t() => (a, a2) { a = Concat<axis = 0>(r, x)  a2 = Mul(x, w) },
                          else_branch = e() => (b, b2) { b = Transpose(x)  b2 = Identity(r) }>
            y = Neg(p)
        }""",
        [(YES, real(2, 3)), (NO, real(2, 3)), (NO, real(0, 3)), (YES, real(5, 3))],
    ),
    "branches of different ranks": Example(
        """g(bool c, float[n, 3] x) => (float[] y, int64[] z, float[] other) {
            p = If(c) <then_branch = t() => (a) { a = ReduceSum<keepdims = 0>(x) },
                       else_branch = e() => (b) { b = Neg(x) }>
            other = Abs(x)
            y = Exp(p)
            z = Shape(p)
        }""",
        [(YES, real(2, 3)), (NO, real(2, 3))],
    ),
    "a rank that follows from a shape": Example(
        f"g(float[n, m] x) => (float[] y) {{ {SQUEEZE_IF_ONE} y = Flatten<axis = 0>(s) }}",
        [(real(2, 1),), (real(2, 3),)],
    ),
    "Squeeze with no axes, on more dimensions than are decided": Example(
        "g(float[a, b, c, d, e, f] x) => (float[] y) { s = Squeeze(x)  y = Neg(s) }",
        [(real(2, 1, 3, 1, 1, 2),), (real(1, 1, 1, 1, 1, 1),)],
    ),
    "a state that grows": Example(
        """g(int64 n, bool go, float[m, 2] x) => (float[] y, float[] sums) {
            y, sums = Loop(n, go, x) <body = b(int64 i, bool c, float[] s) => (bool c, float[] t, float[] sum) {
                f = Cast<to = 1>(i)
                more = Add(x, f)
                t = Concat<axis = 0>(s, more)
                sum = ReduceSum<keepdims = 0>(t)
            }>
        }""",
        [(whole(3), YES, real(1, 2)), (whole(0), YES, real(2, 2)), (whole(4), NO, real(2, 2))],
    ),
    "states that swap until a condition fails": Example(
        """g(float[2] x, float[3] y, float limit) => (float[] p, float[] q, int64[] passes) <bool go = {1}> {
            p, q, passes = Loop("", go, x, y) <body = b(int64 i, bool c, float[] s, float[] t)
                                                       => (bool d, float[] s2, float[] t2, int64 j) {
                s2 = Add(t, t)
                t2 = Abs(s)
                most = ReduceMax<keepdims = 0>(t2)
                d = Less(most, limit)
                j = Identity(i)
            }>
        }""",
        [(real(2), real(3), np.array(20, np.float32)), (real(2), real(3), np.array(0, np.float32))],
    ),
    "an If in a Loop in a Loop, in a function": Example(
        """g(int64 n, float[k] x) => (float[] y) { y = local.f(n, x) }
        <domain: "local", opset_import: ["" : 18]>
        f(n, x) => (y) {
            two = Constant<value_int = 2>()
            y = Loop(n, "", x) <body = outer(int64 i, bool c, float[] s) => (bool c, float[] t) {
                t = Loop(i, "", s) <body = inner(int64 j, bool d, float[] u) => (bool d, float[] v) {
                    is_early = Less(j, two)
                    v = If(is_early) <then_branch = t() => (a) { a = Concat<axis = 0>(u, x) },
                                      else_branch = e() => (b) { b = Sin(u) }>
                }>
            }>
        }""",
        [(whole(5), real(2)), (whole(1), real(3))],
    ),
    "operators on a state of changing rank": Example(
        f"""g(int64 n, float[2, 3] x) => (float[] y, int64[] shape, float[] flat) <float[3, 1] w = {{1, 2, 3}}> {{
            {UNRANKED}
            both = Add(u, u)
            y = MatMul(both, w)
            shape = Shape(u)
            all = Constant<value_ints = [-1]>()
            flat = Reshape(y, all)
        }}""",
        [(whole(0), real(2, 3)), (whole(2), real(2, 3))],
    ),
    "an axis that is data, of a tensor whose rank is too": Example(
        f"g(int64 n, float[2, 3] x, int64[1] axes) => (float[] y) {{ {UNRANKED} y = ReduceSum(u, axes) }}",
        [(whole(0), real(2, 3), whole([1])), (whole(2), real(2, 3), whole([2]))],
    ),
    "collecting values of an unknown rank": Example(
        f"""g(int64 n, float[2] x) => (float[] y) <int64 three = {{3}}> {{
            {UNRANKED}
            y = Loop(three, "") <body = b(int64 j, bool d) => (bool d, float[] v) {{ v = Neg(u) }}>
        }}""",
        [(whole(0), real(2)), (whole(2), real(2))],
    ),
    "Scan with axes and directions": Example(
        """g(float[2] s0, float[2, n] x, float[n, 2] z) => (float[] s, float[] y, float[] w) {
            s, y, w = Scan(s0, x, z) <num_scan_inputs = 2, scan_input_axes = [-1, 0], scan_input_directions = [1, 0],
                                      scan_output_axes = [1, 0], scan_output_directions = [0, 1],
                body = b(float[2] p, float[2] a, float[2] b) => (float[2] q, float[2] c, float[2] d) {
                    m = Mul(p, a)
                    q = Add(m, b)
                    c = Neg(q)
                    d = Abs(m)
                }>
        }""",
        [(real(2), real(2, 3), real(3, 2)), (real(2), real(2, 1), real(1, 2))],
    ),
    "Scan of opset 8": Example(
        """g(int64[2] lengths, float[2, 3] s0, float[2, 4, 3] x) => (float[] s, float[] y) {
            s, y = Scan(lengths, s0, x) <num_scan_inputs = 1, directions = [1],
                body = b(float[3] p, float[3] a) => (float[3] q, float[3] c) { q = Add(p, a)  c = Neg(q) }>
        }""",
        [(whole([4, 2]), real(2, 3), real(2, 4, 3))],
        opset=8,
    ),
    "Scan over a tensor whose rank is data": Example(
        f"""g(int64 n, float[2, 3, 4] x) => (float[] y, float[] z, float[] w) {{
            {UNRANKED}
            y, z, w = Scan(u, u) <num_scan_inputs = 2, scan_input_axes = [-2, -2], scan_input_directions = [0, 1],
                                  scan_output_axes = [0, -1, 1], scan_output_directions = [1, 0, 1],
                body = b(float[] a, float[] b) => (float[] c, float[] d, float[] e) {{
                    c = Sub(a, b)  d = Neg(a)  e = Abs(b)
                }}>
        }}""",
        [(whole(0), real(2, 3, 4)), (whole(2), real(2, 3, 4))],
        expected=lambda n, x: [
            np.moveaxis((u := x.reshape((1,) * int(n) + x.shape)) - u[..., ::-1, :], -2, 0)[::-1],
            np.moveaxis(-u, -2, -1),
            np.moveaxis(abs(u), -2, 1),
        ],
    ),
    "Scan over strings": Example(
        """g(string[2] s0, string[2, n] x) => (string[] s, string[] y, string[] z) {
            s, y, z = Scan(s0, x) <num_scan_inputs = 1, scan_input_axes = [1], scan_output_axes = [1, 0],
                                   scan_output_directions = [0, 1],
                body = b(string[2] p, string[2] a) => (string[2] q, string[2] c, string[2] d) {
                    q = StringConcat(p, a)  c = Identity(q)  d = Identity(a)
                }>
        }""",
        [(strings(["", "é"]), strings([["a", "", "long"], ["b", "cc", "d"]]))],
        opset=20,
        expected=lambda s0, x: [s0 + x.sum(1), s0[:, None] + x.cumsum(1), x.T[::-1]],
    ),
    "Scan of opset 8 over strings": Example(
        """g(int64[2] lengths, string[2, 3] x) => (string[] y) {
            y = Scan(lengths, x) <num_scan_inputs = 1, directions = [1],
                                   body = b(string a) => (string c) { c = Identity(a) }>
        }""",
        [(whole([3, 2]), strings([["a", "b", "c"], ["dd", "e", "f"]]))],
        opset=8,
        expected=lambda *_: [strings([["c", "b", "a"], ["e", "dd", ""]])],
    ),
    "collecting strings": Example(
        """g(int64 n, string[2] x) => (int64[] numbers, string[] y) {
            numbers, y = Loop(n, "") <body = b(int64 i, bool c) => (bool c, int64 square, string[2] t) {
                square = Mul(i, i)  digits = Cast<to = 8>(square)  t = StringConcat(x, digits)
            }>
        }""",
        [(whole(n), strings(["a", ""])) for n in (12, 1, 0)],
        opset=20,
        expected=lambda n, x: [np.arange(n) ** 2, strings([x + str(i * i) for i in range(n)]).reshape(n, 2)],
    ),
    "strings that are joined in every pass": Example(
        """g(int64 n, string[2] x, string[2] w, bool[2] keep) => (string[] y, string[] z) <int64[2] swap = {1, 0}> {
            y, z = Loop(n, "", x, w) <body = b(int64 i, bool c, string[2] s, string[2] t)
                                             => (bool c, string[2] s2, string[2] t2) {
                r = Gather(t, swap)  s2 = Where(keep, r, s)  t2 = Where(keep, s, r)
            }>
        }""",
        [(whole(101), strings(["a", "bb"]), strings(["", "d"]), np.array([True, False]))],
    ),
    "strings that are inserted in every pass": Example(
        """g(int64 n, string[1] x) => (string[] y) <int64 front = {0}> {
            none = SequenceEmpty<dtype = 8>()
            all = Loop(n, "", none) <body = b(int64 i, bool c, seq(string[]) s) => (bool c, seq(string[]) t) {
                digits = Cast<to = 8>(i)  word = StringConcat(x, digits)  t = SequenceInsert(s, word, front)
            }>
            y = ConcatFromSequence<axis = 0>(all)
        }""",
        [(whole(60), strings(["a"]))],
        opset=20,
    ),
    "axes that are data": Example(
        """g(float[n, 3, 4] x, int64[1] axes, int64 axis) => (float[] y, float[] z, float[] w) {
            r = ReduceSum<keepdims = 0>(x, axes)
            y = Relu(r)
            z = CumSum(x, axis)
            u = Unsqueeze(x, axes)
            w = Squeeze(u, axes)
        }""",
        [(real(2, 3, 4), whole([axis]), whole(axis)) for axis in (0, -1, 0)],
    ),
    "lists whose length is data": Example(
        """g(float[2, 3, 4] x, int64[k] axes, int64[m] shape) => (float[] y, float[] z) {
            y = ReduceMax(x, axes)
            z = Reshape(x, shape)
        }""",
        [(real(2, 3, 4), whole([0, 2]), whole([-1])), (real(2, 3, 4), whole([]), whole([0, 2, 3, 2]))],
    ),
    "a window whose size is dynamic": Example(
        "g(float[n, 2, 6] x, float[3, 2, k] w) => (float[] y) { y = Conv(x, w) }",
        [(real(1, 2, 6), real(3, 2, 3)), (real(2, 2, 6), real(3, 2, 1))],
    ),
    "a deferred node in a loop": Example(
        """g(float[2, 3] x) => (float[] y) <int64 n = {2}> {
            y = Loop(n, "", x) <body = b(int64 i, bool c, float[] s) => (bool c, float[] t) { t = CumSum(s, i) }>
        }""",
        [(real(2, 3),)],
    ),
}


@each(EXAMPLES)
def test_agrees_with_onnx_runtime_when_built_and_when_loaded(example, device, tmp_path):
    example.check_built_and_loaded(device, tmp_path)


def test_products_inside_a_loop_take_a_lower_precision(device):
    example = Example(
        """g(int64 n, float[m, 2] x, int64[1] axes) => (float[] y) <float[2, 2] w = {0.5, 0.25, -0.5, 1}> {
            h = MatMul(x, w)
            s = Loop(n, "", h) <body = b(int64 i, bool c, float[] p) => (bool c, float[] q) { q = MatMul(p, w) }>
            k = MatMul(s, w)
            y = ReduceSum(k, axes)
        }""",
        [(whole(3), real(4, 2), whole([1]))],
    )
    example.check(ingot.build(example.model, device=device, precision="fp16"), tolerance=5e-3)


def test_what_follows_a_decision_keeps_its_rank():
    engine = ingot.build(EXAMPLES["a rank that follows from a shape"].model, device="ref")
    assert len(engine.outputs[0].shape) == 2


def test_a_branch_that_cannot_run_fails_only_the_runs_that_take_it(device):
    model = parse(f"g(float[n, m] x) => (float[] y) {{ {SQUEEZE_IF_ONE} y = Transpose<perm = [0]>(s) }}")
    engine = ingot.build(model, device=device)
    assert_same(engine.run({"x": real(3, 1)})["y"], real(3, 1)[:, 0])
    with pytest.raises(ingot.Error, match=r"branch that cannot run.*Transpose"):
        engine.run({"x": real(3, 2)})


def test_an_axis_out_of_range_is_an_error_of_that_run(device):
    example = EXAMPLES["axes that are data"]
    engine = ingot.build(example.model, device=device)
    with pytest.raises(ingot.Error, match="axis 7 is out of range"):
        engine.run({"x": real(2, 3, 4), "axes": whole([0]), "axis": whole(7)})
    example.check(engine)


def test_a_fault_in_a_deferred_node_names_it_once(device):
    engine = ingot.build(parse("g(float[2, 3] x, int64[k, w] i) => (y) { y = GatherND(x, i) }"), device=device)
    for indices in ([[1, 3]], [[0, 0, 0]]):
        with pytest.raises(ingot.Error) as caught:
            engine.run({"x": real(2, 3), "i": whole(indices)})
        assert str(caught.value).count("(GatherND)") == 1


def test_collected_values_must_keep_their_shape(device):
    model = parse("""g(int64 n) => (int64[] y) <int64 zero = {0}, int64 one = {1}> {
        y = Loop(n, "") <body = b(int64 i, bool c) => (bool c, int64[] r) { r = Range(zero, i, one) }>
    }""")
    with pytest.raises(ingot.Error, match=r"Loop.*\[0\] in the first pass and \[1\]"):
        ingot.build(model, device=device).run({"n": whole(2)})


@pytest.mark.parametrize(
    ("node", "message"),
    [
        ("If(c) <then_branch = t() => (a) { a = Neg(x) }, else_branch = e() => (b) { b = Not(c) }>", "of one type"),
        ("If(x) <then_branch = t() => (a) { a = Neg(x) }, else_branch = e() => (b) { b = Neg(x) }>", "a boolean"),
        ("If(c) <then_branch = t() => (a) { a = Neg(x) }>", "else_branch is required"),
        ("If(c) <then_branch = t() => (a) { a = Neg(x) }, else_branch = e() => (b) { b = Odd(x) }>", "operator Odd"),
        ('Loop("", "", x) <body = b(i, d, s) => (d, t) { t = Neg(s) }>', "never ends"),
        ('Loop("", c, x) <body = b(i, d) => (d, t) { t = Neg(x) }>', "takes 2 inputs, but is given 3"),
        ('Loop("", c, x) <body = b(i, d, s) => (e) { e = Not(d) }>', "a condition and 1 states"),
        ('Loop("", c, x) <body = b(i, d, s) => (d, t) { t = Odd(s) }>', "operator Odd"),
        ("Scan(x) <num_scan_inputs = 2, body = b(s) => (t) { t = Neg(s) }>", "only 1 inputs"),
    ],
)
def test_faults_are_named(node, message):
    with pytest.raises(ingot.Error, match=message):
        ingot.build(parse(f"g(bool c, float[2] x) => (float[] y) {{ y = {node} }}"), device="ref")


def nested_loops(depth, step):
    """Each level starts from `x` and changes it by `step`, so that each body has to be converted again."""
    value = lambda name: onnx.ValueInfoProto(name=name)  # noqa: E731
    inner = helper.make_node("Identity", ["x"], [f"y{depth}"])
    for level in reversed(range(depth)):
        grow = step(f"s{level}", f"y{level + 1}", f"t{level}")
        inputs = [value(f"{name}{level}") for name in "ics"]
        body = helper.make_graph([inner, grow], "body", inputs, [value(f"{name}{level}") for name in "ct"])
        inner = helper.make_node("Loop", ["n", "", "x"], [f"y{level}"], body=body)
    model = parse("g(int64 n, float[1] x) => (float[] y0) {}")
    model.graph.node.append(inner)
    return model


def test_deep_loops_do_not_take_exponential_time():
    model = nested_loops(28, lambda state, inner, result: helper.make_node("Concat", [state, inner], [result], axis=0))
    start = time.process_time()
    engine = ingot.build(model, device="ref")
    assert time.process_time() - start < 5
    assert_same(engine.run({"n": whole(1), "x": real(1)})["y0"], np.tile(real(1), 29))


def test_deep_loops_that_keep_changing_ranks_are_refused_quickly():
    model = nested_loops(28, lambda _, inner, result: helper.make_node("Gather", [inner, "corner"], [result]))
    model.graph.initializer.append(onnx.numpy_helper.from_array(whole([[0]]), "corner"))
    start = time.process_time()
    with pytest.raises(ingot.Error, match=r"over 100 times.*limit"):
        ingot.build(model, device="ref")
    assert time.process_time() - start < 5


def test_a_chain_of_decisions_does_not_take_exponential_time():
    steps = "\n".join(
        f"""x{i + 1} = If(c{i}) <then_branch = t() => (a{i}) {{ a{i} = Unsqueeze(x{i}, first) }},
                                 else_branch = e() => (b{i}) {{ b{i} = Identity(x{i}) }}>"""
        for i in range(20)
    )
    conditions = ", ".join(f"bool c{i}" for i in range(20))
    model = parse(f"g(float[2] x0, {conditions}) => (float[] x20) <int64[1] first = {{0}}> {{ {steps} }}")
    start = time.process_time()
    engine = ingot.build(model, device="ref")
    assert time.process_time() - start < 5
    inputs = {f"c{i}": np.array(i % 7 == 0) for i in range(20)}
    assert_same(engine.run({"x0": real(2), **inputs})["x20"], real(2).reshape(1, 1, 1, 2))


def report_on(cli, folder, name, *options):
    onnx.save(EXAMPLES[name].model, folder / "model.onnx")
    return cli.json("inspect", folder / "model.onnx", *options)


def test_a_condition_on_shapes_is_not_computed_by_the_device(cli, tmp_path):
    report = report_on(cli, tmp_path, "a rank that follows from a shape", "--device", "ref")
    assert report["ops"]["If"] == 1
    assert len(report["launches"]) == 2  # One copy in each branch.


@pytest.mark.parametrize("name", ["an If in a Loop in a Loop, in a function", "axes that are data"])
def test_plans_wholly_for_a_gpu_that_is_not_there(name, cli, tmp_path):
    missing = [item for item in cli.json("doctor")["findings"] if "nvrtc" in item["name"].lower() and not item["found"]]
    if missing:
        pytest.skip(f"NVRTC is missing: {missing[0]['remedy']}")
    report = report_on(cli, tmp_path, name, "--target", "sm_90a")
    assert {"Loop", "Deferred"} & set(report["ops"])
    assert {launch["device"] for launch in report["launches"]} == {report["device"]}
    assert report["fallbacks"] == []
