"""Sequences and optionals, inside a model and at its edge."""

import numpy as np
import pytest
from text_models import NO, YES, Example, each, parse, real, whole

import ingot

MATRICES = [real(2, 3), real(0, 3), real(4, 3)]
MIXED = [real(2), real(), real(1, 2, 2)]
WORDS = np.array(["a", "", "longer"], object)

EXAMPLES = {
    "a list of known length": Example(
        """g(float[n, 2] x, float[m, 2] z) => (float[] y, int64 count, seq(float[]) s, seq(float[]) none)
                <int64 zero = {0}, int64 last = {-1}> {
            none = SequenceEmpty()
            a = SequenceConstruct(x, z)
            r = Neg(x)
            b = SequenceInsert(a, r, last)
            s = SequenceErase(b, zero)
            count = SequenceLength(s)
            y = ConcatFromSequence<axis = 0>(s)
        }""",
        [(real(1, 2), real(3, 2)), (real(0, 2), real(1, 2))],
    ),
    "positions that are data": Example(
        """g(seq(float[n, 3]) s, float[1, 3] x, int64 i) => (float[] y, seq(float[]) more, seq(float[]) fewer) {
            at = SequenceAt(s, i)
            y = Transpose(at)
            more = SequenceInsert(s, x, i)
            fewer = SequenceErase(s, i)
        }""",
        [(MATRICES, real(1, 3), whole(i)) for i in (0, 1, -1)] + [([real(2, 3)], real(1, 3), whole(0))],
    ),
    "tensors of different ranks": Example(
        """g(seq(float[]) s, float[2, 1] x, int32 i) => (float[] y, seq(float[]) more, seq(float[]) fewer) {
            at = SequenceAt(s, i)
            y = Neg(at)
            more = SequenceInsert(s, x)
            fewer = SequenceErase(s)
        }""",
        [(MIXED, real(2, 1), np.array(i, np.int32)) for i in range(3)],
    ),
    "joining along each axis": Example(
        """g(seq(float[a, b, c]) s, seq(float[]) t) => (float[] y, float[] z, float[] w, float[] v) {
            y = ConcatFromSequence<axis = 1>(s)
            z = ConcatFromSequence<axis = -1, new_axis = 1>(t)
            w = ConcatFromSequence<axis = 0, new_axis = 1>(t)
            v = ConcatFromSequence<axis = -1>(t)
        }""",
        [
            ([real(2, 1, 3), real(2, 0, 3), real(2, 4, 3)], [real(2, 3), -real(2, 3)]),
            ([real(0, 1, 3), real(0, 2, 3)], [real(4)]),
        ],
    ),
    "splitting a dynamic axis": Example(
        """g(float[2, n, 3] x, int64 each, int64[k] lengths)
                => (seq(float[]) a, seq(float[]) b, seq(float[]) c, seq(float[]) d) {
            a = SplitToSequence<axis = 1, keepdims = 0>(x)
            b = SplitToSequence<axis = -2>(x, each)
            c = SplitToSequence<axis = 1>(x, lengths)
            d = SplitToSequence<axis = 2>(x)
        }""",
        [(real(2, 5, 3), whole(2), whole([1, 0, 4])), (real(2, 1, 3), whole(3), whole([1]))],
    ),
    "filled by a loop": Example(
        """g(int64 n, float[m, 2] x) => (seq(float[]) s, int64 count) {
            none = SequenceEmpty()
            s, last = Loop(n, "", none, x) <body = b(int64 i, bool c, seq(float[]) p, float[] u)
                                                    => (bool c, seq(float[]) q, float[] v) {
                v = Concat<axis = 0>(u, x)
                q = SequenceInsert(p, v)
            }>
            count = SequenceLength(s)
        }""",
        [(whole(3), real(1, 2)), (whole(0), real(2, 2))],
    ),
    "chosen by a branch": Example(
        """g(bool c, float[2] x) => (seq(float[]) s) {
            s = If(c) <then_branch = t() => (seq(float[]) a) { a = SequenceEmpty() },
                       else_branch = e() => (seq(float[]) b) { n = Neg(x)  b = SequenceConstruct(x, n) }>
        }""",
        [(YES, real(2)), (NO, real(2))],
    ),
    "mapped": Example(
        """g(seq(float[n, 3]) s, float[3] x) => (seq(float[]) a, seq(int64[]) b, seq(float[]) c) {
            a, b = SequenceMap(s, x) <body = f(float[n, 3] p, float[3] q) => (float[] r, int64[] t) {
                r = Add(p, q)
                t = Shape(p)
            }>
            two = SequenceConstruct(x, x)
            c = SequenceMap(two) <body = h(float[3] u) => (float[] v) { v = Mul(u, x) }>
        }""",
        [(MATRICES, real(3)), ([real(1, 3)], real(3))],
    ),
    "strings": Example(
        """g(seq(string[n]) s, string[m] x, int64 i) => (seq(string[]) more, string[] y, string[] all) {
            more = SequenceInsert(s, x, i)
            y = SequenceAt(more, i)
            all = ConcatFromSequence<axis = 0>(more)
        }""",
        [([WORDS[:2], WORDS[:1]], WORDS, whole(1))],
    ),
    "an optional input": Example(
        """g(optional(float[n]) o, float[1] x) => (float[] y, bool has) {
            has = OptionalHasElement(o)
            y = If(has) <then_branch = t() => (float[] a) { v = OptionalGetElement(o)  a = Add(v, x) },
                         else_branch = e() => (float[] b) { b = Neg(x) }>
        }""",
        [(real(3), real(1)), (None, real(1))],
    ),
    "an optional output": Example(
        """g(bool c, float[n, 2] x) => (optional(float[]) y) {
            y = If(c) <then_branch = t() => (optional(float[]) a) { a = Optional<type: type_proto = float[]>() },
                       else_branch = e() => (optional(float[]) b) { b = Optional(x) }>
        }""",
        [(YES, real(3, 2)), (NO, real(3, 2))],
    ),
}


@each(EXAMPLES)
def test_agrees_with_onnx_runtime_when_built_and_when_loaded(example, device, tmp_path):
    example.check_built_and_loaded(device, tmp_path)


@pytest.mark.parametrize(
    ("node", "tensors", "position", "message"),
    [
        ("SequenceAt(s, i)", MATRICES, 3, "SequenceAt"),
        ("SequenceErase(s, i)", MATRICES, -4, "within the sequence"),
        ("SequenceErase(s)", [], 0, "within the sequence"),
        ("SequenceAt(s, i)", MIXED, 0, "have rank 2"),
        ("ConcatFromSequence<axis = 1>(s)", MATRICES, 0, "same sizes"),
        ("ConcatFromSequence<axis = 1>(s)", [real(2, 3), real(3, 3)], 0, "same sizes on all axes but 1"),
        ("ConcatFromSequence<axis = 0>(s)", [], 0, "must not be empty"),
        ("OptionalGetElement(o)", [], 0, "must hold a value"),
    ],
)
def test_faults_of_a_run_are_named(node, tensors, position, message, device):
    model = parse(f"g(seq(float[n, m]) s, int64 i, optional(float[2]) o) => (y) {{ y = {node} }}")
    with pytest.raises(ingot.Error, match=message):
        ingot.build(model, device=device).run({"s": tensors, "i": whole(position), "o": None})


@pytest.mark.parametrize(
    ("node", "message"),
    [
        ("Neg(s)", "is a sequence, but must be a tensor"),
        ("SequenceLength(i)", "is a tensor, but must be a sequence"),
        ("SequenceInsert(s, i)", "must be of one type"),
        ("SequenceConstruct(s)", "not sequences"),
    ],
)
def test_faults_of_a_model_are_named(node, message):
    with pytest.raises(ingot.Error, match=message):
        ingot.build(parse(f"g(seq(float[]) s, int64 i) => (y) {{ y = {node} }}"), device="ref")
