"""Operators on strings, against ONNX Runtime where it has them and otherwise against NumPy."""

import numpy as np
import onnxruntime
import pytest
import tiny_models as tiny
from onnx import TensorProto, helper
from text_models import strings

import ingot
from ingot import backend

WORDS = strings([["pear", "", "Äpfel"], ["fig", "pear", "a long name for a plum"]])
OTHERS = strings([["kiwi", "", "pear"]])


def model_of(operator, inputs, outputs=1, **attributes):
    """Each axis of an input that holds strings has any size."""
    infos = [
        tiny.value(f"x{index}", x.dtype, [None] * x.ndim if x.dtype == object else x.shape)
        for index, x in enumerate(inputs)
    ]
    names = [f"y{index}" for index in range(outputs)]
    node = helper.make_node(operator, [info.name for info in infos], names, **attributes)
    return tiny.make_model([node], infos, [helper.make_empty_tensor_value_info(name) for name in names], opset=20)


def answer(model, inputs, device):
    return backend.run_model(model, inputs, device)


def oracle(model, inputs):
    session = onnxruntime.InferenceSession(model.SerializeToString(), providers=["CPUExecutionProvider"])
    return session.run(None, {f"x{index}": x for index, x in enumerate(inputs)})


NGRAMS = {
    "mode": "TF",
    "min_gram_length": 1,
    "max_gram_length": 2,
    "max_skip_count": 1,
    "pool_strings": ["pear", "lime", "pear", "Äpfel", "fig", "pear"],
    "ngram_counts": [0, 2],
    "ngram_indexes": [3, 2, 1, 0],
}
CASES = [
    ("Transpose", [WORDS], {}),
    ("Concat", [WORDS, OTHERS, WORDS], {"axis": 0}),
    ("Gather", [WORDS, np.int64([2, 0, 2])], {"axis": 1}),
    ("Slice", [WORDS, np.int64([1]), np.int64([3]), np.int64([1])], {}),
    ("Unsqueeze", [WORDS, np.int64([0])], {}),
    ("Reshape", [WORDS, np.int64([3, -1])], {}),
    ("Split", [WORDS], {"outputs": 2, "num_outputs": 2}),
    ("Where", [np.array([True, False, False]), WORDS, OTHERS], {}),
    ("ScatterND", [WORDS, np.int64([[1]]), OTHERS], {}),
    ("Compress", [WORDS, np.array([True, False, True])], {"axis": 1}),
    ("Shape", [WORDS], {}),
    ("Equal", [WORDS, OTHERS], {}),
    ("Unique", [WORDS], {"outputs": 4}),
    ("Unique", [WORDS], {"outputs": 4, "sorted": 0}),
    ("StringConcat", [WORDS, OTHERS], {}),
    ("StringSplit", [WORDS], {"outputs": 2, "maxsplit": 2}),
    ("StringSplit", [strings(["a--b-", "--"])], {"outputs": 2, "delimiter": "--"}),
    ("TfIdfVectorizer", [WORDS], NGRAMS),
    ("Cast", [strings(["3.14", "-1E8", "+INF", "-inf", "NaN", "7"])], {"to": TensorProto.FLOAT}),
    ("Cast", [strings(["9007199254740993", "-5", "100.5"])], {"to": TensorProto.INT64}),
    ("Cast", [np.int64([-(2**63), 0, 42])], {"to": TensorProto.STRING}),
    ("Cast", [np.float32([0.1, -2, 314.125, np.nan, -np.inf])], {"to": TensorProto.STRING}),
]


@pytest.mark.parametrize(("operator", "inputs", "attributes"), CASES, ids=[case[0] for case in CASES])
def test_agrees_with_onnx_runtime(operator, inputs, attributes, device):
    model = model_of(operator, inputs, **attributes)
    for actual, expected in zip(answer(model, inputs, device), oracle(model, inputs), strict=True):
        np.testing.assert_array_equal(actual, expected, strict=True)


def test_padding_is_the_empty_string(device):
    inputs = [strings(["b", "a"]), np.int64([1, 2])]
    assert answer(model_of("Pad", inputs), inputs, device)[0].tolist() == ["", "b", "a", "", ""]


def test_case_changes_beyond_ascii(device):
    inputs = [strings(["Äpfel", "ÜBER", "Ω"])]
    model = model_of("StringNormalizer", inputs, case_change_action="LOWER", stopwords=["über"])
    assert answer(model, inputs, device)[0].tolist() == ["äpfel", "ω"]


def test_constants_survive_an_engine_file(device, tmp_path):
    nodes = [
        helper.make_node("Constant", [], ["mark"], value_string="!"),
        helper.make_node("Gather", ["labels", "x"], ["label"]),
        helper.make_node("StringConcat", ["label", "mark"], ["y"]),
    ]
    infos = [tiny.value("x", "int64", ["n"])], [tiny.value("y", object, None)]
    model = tiny.make_model(nodes, *infos, {"labels": strings(["cat", "dög"])}, opset=20)
    ingot.build(model, device=device).save(tmp_path / "engine")
    engine = ingot.load(tmp_path / "engine", device=device)
    assert engine.outputs == [("y", "string", ("n",))]
    assert engine.run({"x": np.int64([1, 0, 1])})["y"].tolist() == ["dög!", "cat!", "dög!"]
    assert engine.run({"x": np.int64([])})["y"].shape == (0,)


def test_any_bytes_come_back():
    engine = ingot.build(tiny.identity(object, ["n"]), device="ref")
    for given in (np.array(["a\0b", "é"]), np.array([b"a\0b", "é".encode()])):
        assert engine.run({"x": given})["y"].tolist() == ["a\0b", "é"]
    (text,) = engine.run({"x": strings([b"\xff\0"])})["y"]
    assert text.encode(errors="surrogateescape") == b"\xff\0"


PATTERNS = [
    *("", "a|ab|", "(a|b)*c?", "(a*)*b", "a{2}", "a{1,2}?b", "(?:ab){2,}", "a{,2}", ".+", "(?s).+", "[^a]", "[]a-]+"),
    *(r"\w+\s\d", r"[\D]+", r"[[:upper:][:punct:]]+", "(?i)äB", "(?i:a)b", r"\bab\b.*", r"a\Bb", r"(?m)a$\n^b", "a$.*"),
    *(r"\Qa{,\E2}", r"\x61\142", r"\x{e4}.", "(?P<name>a)+", r"\Aab\z"),
]
TEXTS = strings(["", "a", "b", "aa", "ab", "Ab", "AB", "aab", "abab", "abc", "a\nb", "ab 7", "Äb", "äb", "]-", "a{,2}"])


@pytest.mark.parametrize("pattern", PATTERNS)
def test_patterns_match_as_in_re2(pattern):
    model = model_of("RegexFullMatch", [TEXTS], pattern=pattern)
    np.testing.assert_array_equal(answer(model, [TEXTS], "ref")[0], oracle(model, [TEXTS])[0])


@pytest.mark.parametrize(
    "pattern",
    ["(a", "a)", "[a", "*", "a**", "a{1001}", "[z-a]", r"(a)\1", "(?=a)", r"\pL", "(" * 999, "(a{999}){999}"],
    ids=lambda pattern: pattern[:16],
)
def test_a_bad_pattern_is_refused_at_build(pattern):
    with pytest.raises(ingot.Error, match=r"RegexFullMatch.*pattern"):
        ingot.build(model_of("RegexFullMatch", [TEXTS], pattern=pattern), device="ref")


def test_matching_does_not_backtrack():
    inputs = [strings(["a" * 100_000])]
    assert answer(model_of("RegexFullMatch", inputs, pattern="(a+)+b"), inputs, "ref")[0].tolist() == [False]


def test_faults_are_named():
    inputs = [strings(["twelve"])]
    with pytest.raises(ingot.Error, match="twelve"):
        answer(model_of("Cast", inputs, to=TensorProto.FLOAT), inputs, "ref")
    with pytest.raises(ingot.Error, match="strings"):
        answer(model_of("Neg", inputs), inputs, "ref")
    with pytest.raises(ingot.Error, match=r"float32.*string"):
        answer(model_of("Shape", inputs), [np.float32([1])], "ref")


@pytest.mark.parametrize("dtype", ["<U", ">U", "S"])
@pytest.mark.parametrize("order", ["C", "F"])
def test_the_command_line_reads_and_writes_them(cli, tmp_path, dtype, order):
    tiny.save(tiny.identity(object, [2, 3]), tmp_path / "model.onnx")
    x = np.char.encode(WORDS.astype(str), "utf-8") if dtype == "S" else WORDS.astype(f"{dtype}30")
    np.save(tmp_path / "x.npy", np.asarray(x, order=order))
    cli("run", "model.onnx", "--device", "ref", "--input", "x=x.npy", "--output-dir", ".", cwd=tmp_path)
    assert np.load(tmp_path / "output_0.npy").tolist() == WORDS.tolist()


def test_choices_among_the_same_strings_share_one_table(device):
    nodes = []
    for step in range(40):
        nodes.append(helper.make_node("Gather", [f"t{step}", "swap"], [f"s{step}"]))
        nodes.append(helper.make_node("Where", ["keep", f"t{step}", f"s{step}"], [f"t{step + 1}"]))
    inputs = [tiny.value("t0", object, [2]), tiny.value("keep", bool, [2])]
    model = tiny.make_model(nodes, inputs, [tiny.value("t40", object, [2])], {"swap": np.int64([1, 0])})
    outputs = ingot.build(model, device=device).run({"t0": strings(["a", "b"]), "keep": np.array([True, False])})
    assert outputs["t40"].tolist() == ["a", "a"]


def test_a_lone_node_takes_any_byte_order():
    (result,) = backend.run_node(helper.make_node("Neg", ["x"], ["y"]), [np.array([2], ">f4")], "CPU")
    assert result.tolist() == [-2]
