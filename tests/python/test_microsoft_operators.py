"""The nodes that ONNX Runtime's optimiser writes, against ONNX Runtime. One case of each also runs on the GPU."""

import dataclasses
import functools

import numpy as np
import onnx
import onnxruntime
import pytest
from operator_models import Fed, case, given, in_float16, numbered, real, weights, whole
from tiny_models import relative_l2

import ingot
from bench import bert_forms

# The batch, the new tokens, the past ones and their sum; another length; and twice the batch.
SIZES = [
    {"n": 2, "s": 5, "p": 3, "t": 8, "k": 6, "m": 4},
    {"n": 1, "s": 1, "p": 6, "t": 7, "k": 4, "m": 2},
    {"n": 3, "s": 4, "p": 0, "t": 4, "k": 9, "m": 6},
]

node = functools.partial(case, domain="com.microsoft")
on_the_host = pytest.mark.parametrize("device", ["ref", "cpu"])


def int32(*shape, low=0, high):
    return whole(*shape, low=low, high=high, dtype=np.int32)


def unit(*shape):
    return real(*shape, low=-1, high=1)


def mask(*shape):
    """With holes, but the first key is always shown."""
    return Fed(shape, np.int32, lambda rng, sizes: (rng.random(sizes) < 0.6) | (np.arange(sizes[-1]) == 0))


def angles(half):
    turns = np.arange(24)[:, None] * 0.6 ** np.arange(half)
    return np.cos(turns).astype(np.float32), np.sin(turns).astype(np.float32)


def attention(*optional, width=48, **attributes):
    return node(
        "Attention", unit("n", "s", 12), weights(12, width), weights(width), *optional, num_heads=2, **attributes
    )


def multi_head(*optional, keys="k", width=16, **attributes):
    given_heads = real("n", "s", 16), real("n", keys, 16), real("n", keys, width)
    return node("MultiHeadAttention", *given_heads, *optional, num_heads=2, **attributes)


def embedding(*optional, segments=True, **attributes):
    types, table = (int32("n", "s", high=1), weights(2, 8)) if segments else (None, None)
    tables = weights(11, 8), weights(9, 8), table, weights(8), weights(8, low=0)
    return node("EmbedLayerNormalization", int32("n", "s", high=10), types, *tables, *optional, **attributes)


def convolution(*optional, **attributes):
    return node("FusedConv", real("n", 4, "t", "k"), weights(6, 4, 3, 3), *optional, pads=[1] * 4, **attributes)


def codes(*optional, depth=64, block=32, bits=4, zero=None, **attributes):
    rng, blocks = np.random.default_rng(depth), -(-depth // block)
    packed = rng.integers(0, 256, (8, blocks, block * bits // 8), np.uint8)
    zeros = {
        None: None,
        "packed": rng.integers(0, 256, (8, -(-blocks * bits // 8)), np.uint8),
        "float": weights(8, blocks, low=0) * 2**bits,
    }
    operands = unit("n", "s", depth), packed, weights(8, blocks) / 2**bits, zeros[zero], *optional
    return node("MatMulNBits", *operands, K=depth, N=8, bits=bits, block_size=block, **attributes)


X, GAMMA, BETA, BIAS = real("n", "s", 8), weights(8), weights(8, low=0), weights(8, low=-2)
PAST = real("n", 2, "p", 8)
ENDS_AND_STARTS = Fed(("m",), np.int32, lambda rng, sizes: [4] * (sizes[0] // 2) + [0, 2, 1][: sizes[0] // 2])

MAIN = [
    attention(mask("n", "t"), real(2, "n", 2, "p", 8), unidirectional=1, outputs=2),
    multi_head(weights(48), mask("n", "k"), real(1, 2, "s", "k")),
    node("RotaryEmbedding", real("n", "s", 16), whole("n", "s", low=0, high=23), *angles(4)),
    node("SkipLayerNormalization", X, X, GAMMA, BETA, BIAS, epsilon=0.1, outputs=4, unnamed=(1, 2)),
    node("SkipSimplifiedLayerNormalization", X, X, GAMMA, BIAS, epsilon=0.1, outputs=4, unnamed=(1, 2)),
    case("SimplifiedLayerNormalization", X, GAMMA, epsilon=0.1),
    embedding(mask("n", "s"), epsilon=0.1, outputs=3),
    node("Gelu", X),
    node("BiasGelu", X, BIAS),
    node("FastGelu", X, BIAS),
    node("QuickGelu", X),
    convolution(weights(6), real("n", 6, "t", "k"), activation="Relu"),
    node("FusedGemm", real("n", 8), weights(5, 8), weights(5), transB=1, activation="LeakyRelu", activation_alpha=0.2),
    node("FusedMatMul", real("n", 8, "s"), real("n", "k", 8), transA=1, transB=1, alpha=0.3),
    codes(None, weights(8), zero="packed"),
]

VARIANTS = [
    attention(),
    attention(unidirectional=1),
    attention(int32("n", low=1, high=4)),
    attention(int32("n", low=0, high=0), mask_filter_value=-3.0),
    attention(ENDS_AND_STARTS),
    attention(mask("n", "s"), mask_filter_value=-2.0, scale=0.2),
    attention(mask("n", "s", "s")),
    attention(int32("n", 1, high=1), mask_filter_value=-2.0),
    attention(None, None, real("n", 2, "s", "s")),
    attention(mask("n", "s"), None, real(1, 1, "s", "s"), unidirectional=1),
    attention(None, real(2, "n", 2, "p", 8), outputs=2),
    attention(outputs=2),
    attention(width=40, qkv_hidden_sizes=[16, 16, 8]),
    multi_head(),
    multi_head(weights(40), width=8, scale=0.5),
    multi_head(None, int32("n", low=1, high=4)),
    multi_head(None, mask("n", "s", "k"), mask_filter_value=-2.0),
    multi_head(keys="s", unidirectional=1),
    multi_head(unidirectional=1),
    multi_head(None, None, None, PAST, PAST, unidirectional=1, outputs=3),
    multi_head(keys="s", outputs=3),
    multi_head(weights(48), mask("n", "t"), None, PAST, PAST, keys="s", unidirectional=1, outputs=3),
    multi_head(None, None, real("n", 1, "s", "t"), PAST, PAST, keys="s", outputs=3),
    node("MultiHeadAttention", real("n", "s", 16), *[real("n", 2, "k", 8)] * 2, weights(48), num_heads=2),
    node("RotaryEmbedding", real("n", "s", 16), whole(1, low=0, high=9), *angles(4), interleaved=1),
    node("RotaryEmbedding", real("n", 3, "s", 8), whole("n", "s", low=0, high=23), *angles(4)),
    node("RotaryEmbedding", real("n", 3, "s", 8), np.array([2]), *angles(2), rotary_embedding_dim=4, num_heads=3),
    node("RotaryEmbedding", X, whole(1, low=1), *angles(1), rotary_embedding_dim=2, num_heads=2, interleaved=1),
    node("SkipLayerNormalization", X, X, GAMMA),
    node("SkipLayerNormalization", X, real(1, "s", 8), GAMMA, BETA),
    node("SkipLayerNormalization", X, real("s", 8), real(8), None, real(8)),
    node("SkipLayerNormalization", real("s", 8), real("s", 8), GAMMA, BETA, outputs=4, unnamed=(1, 2)),
    node("SkipSimplifiedLayerNormalization", X, X, GAMMA),
    node("SkipSimplifiedLayerNormalization", X, real("s", 8), GAMMA, BIAS),
    case("SimplifiedLayerNormalization", X, GAMMA, outputs=2),
    case("SimplifiedLayerNormalization", real("n", 3, 8), weights(3, 8), axis=1, outputs=2),
    embedding(outputs=2),
    embedding(segments=False, outputs=2),
    embedding(mask("n", "s"), int32("n", "s", high=8), outputs=3),
    embedding(None, int32(1, "s", high=8), outputs=2),
    node("FastGelu", X),
    node("QuickGelu", X, alpha=1.0),
    node("QuickGelu", X, alpha=-0.4),
    convolution(),
    convolution(activation="Tanh", strides=[2, 1], dilations=[1, 2]),
    convolution(weights(6), activation="Sigmoid"),
    convolution(weights(6), activation="LeakyRelu", activation_params=[0.3]),
    convolution(weights(6), activation="HardSigmoid", activation_params=[0.3, 0.4]),
    convolution(weights(6), activation="Clip", activation_params=[-0.5, 2.0]),
    node("FusedConv", real("n", 4, "k"), weights(4, 2, 3), group=2, auto_pad="SAME_UPPER", activation="Relu"),
    node("FusedGemm", real(8, "n"), weights(8, 5), weights(5), transA=1, alpha=0.5, beta=2.0, activation="Tanh"),
    node("FusedGemm", real("n", 8), weights(8, 5), activation="HardSigmoid", activation_alpha=0.1, activation_beta=0.3),
    node("FusedMatMul", X, weights(8, 5)),
    node("FusedMatMul", X, weights(8), transB=1, alpha=2.0),
    node("FusedMatMul", real("s", "n", 2, 8), real("n", 2, 8, "k"), transBatchA=1),
    node("FusedMatMul", real(8, "n", "s"), real("k", "n", 8), transA=1, transB=1, transBatchA=1, transBatchB=1),
    codes(),
    codes(depth=40, block=16),
    codes(depth=40, block=16, zero="packed"),
    codes(zero="float"),
    codes(np.arange(64, dtype=np.int32) % 2),
    codes(bits=8),
    codes(bits=8, zero="packed"),
    codes(bits=2, depth=96),
    codes(bits=2, depth=96, zero="packed"),
]


def oracle_of(model):
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.intra_op_num_threads = 1
    options.log_severity_level = 3
    session = onnxruntime.InferenceSession(model.SerializeToString(), options, providers=["CPUExecutionProvider"])
    return lambda inputs: dict(zip((each.name for each in model.graph.output), session.run(None, inputs), strict=True))


def assert_same(results, answers, where):
    for name, expected in answers.items():
        actual = np.asarray(results[name])
        assert (actual.dtype, actual.shape) == (expected.dtype, expected.shape), f"{name} at {where}"
        relative, absolute = (1e-2, 1e-2) if expected.dtype == np.float16 else (1e-4, 2e-5)
        np.testing.assert_allclose(actual, expected, rtol=relative, atol=absolute, err_msg=f"{name} at {where}")


def assert_agrees(case, model, device, all_sizes):
    oracle, engine = oracle_of(model), ingot.build(model, device=device, fallback=False)
    for sizes in all_sizes:
        inputs = case.inputs(sizes)
        assert_same(engine.run(inputs), oracle(inputs), sizes)


@pytest.mark.parametrize("case", list(numbered(MAIN)))
def test_dynamic_shapes(case, device):
    assert_agrees(case, case.model({}), device, SIZES)


@on_the_host
@pytest.mark.parametrize("case", list(numbered(VARIANTS)))
def test_dynamic_shapes_of_variants(case, device):
    assert_agrees(case, case.model({}), device, SIZES)


@on_the_host
@pytest.mark.parametrize("case", list(numbered(MAIN + VARIANTS)))
def test_fixed_shapes(case, device):
    for sizes in SIZES[:2]:
        assert_agrees(case, case.model(sizes), device, [sizes])


@on_the_host
@pytest.mark.parametrize("case", list(numbered(MAIN)))
def test_float16(case, device):
    """ONNX Runtime has few of these in float16 on a CPU, so it is given the same numbers in float32."""
    narrow = in_float16(case)
    inputs = narrow.inputs(SIZES[0])
    answers = oracle_of(case.model({}))({name: inputs[name].astype(fed.dtype) for name, fed in case.fed().items()})
    answers = {name: y.astype(np.float16) if y.dtype == np.float32 else y for name, y in answers.items()}
    assert_same(ingot.build(narrow.model({}), device=device).run(inputs), answers, "float16")


@on_the_host
@pytest.mark.parametrize("packed", ["key and value", "all"])
def test_packed_heads(packed, device):
    """ONNX Runtime takes these only on a GPU, so it is given the heads apart."""
    apart = multi_head(keys="s")
    inputs = apart.inputs(SIZES[0])
    heads = [x.reshape(2, 5, 2, 8) for x in inputs.values()]
    values = [np.stack(heads, 3)] if packed == "all" else [inputs["x0"], np.stack(heads[1:], 3)]
    together = node("MultiHeadAttention", *(given(x, np.float32) for x in values), num_heads=2)
    results = ingot.build(together.model({}), device=device).run(together.inputs({}))
    assert_same(results, oracle_of(apart.model({}))(inputs), packed)


def grouped(*optional, packed=False, cached=True, **attributes):
    """Four heads of 16 that share two. `run_steps` fills in the cache and the lengths."""
    heads = (unit("n", "s", 128), None, None) if packed else (unit("n", "s", 64), *[real("n", "s", 32)] * 2)
    cache = real("n", 2, "p", 16) if cached else None
    operands = *heads, cache, cache, int32("n", high=0), int32(high=0), *optional
    return node("GroupQueryAttention", *operands, **{"num_heads": 4, "kv_num_heads": 2, "outputs": 3, **attributes})


def run_steps(case, device, prompts, steps, capacity=0, fixed=None):
    """Prompts of these lengths, padded to the longest, and then steps of so many tokens. A cache with a capacity keeps
    its size. Only the real tokens are compared, since ONNX Runtime says nothing of the others."""
    model = case.model(fixed or {})
    oracle, engine = oracle_of(model), ingot.build(model, device=device, fallback=False)
    lengths = np.zeros(len(prompts), np.int32)
    cache = {name: np.zeros((len(prompts), 2, capacity, 16), np.float32) for name in ("x3", "x4") if name in case.fed()}
    for new in [np.array(prompts), *(np.full(len(prompts), step) for step in steps)]:
        lengths += new
        sizes = {"n": len(prompts), "s": int(new.max()), "p": 0, "t": int(lengths.max())}
        inputs = case.inputs(sizes) | cache | {"x5": lengths - 1, "x6": np.array(lengths.max())}
        results, answers = {name: np.array(y) for name, y in engine.run(inputs).items()}, oracle(inputs)
        cache = {"x3": answers["y1"].copy(), "x4": answers["y2"].copy()}
        for outputs in results, answers:
            for row, (tokens, length) in enumerate(zip(new, lengths, strict=True)):
                outputs["y0"][row, tokens:] = outputs["y1"][row, :, length:] = outputs["y2"][row, :, length:] = 0
        assert_same(results, answers, sizes)


@pytest.mark.parametrize("capacity", [0, 12])
def test_grouped_attention_generates(capacity, device):
    run_steps(grouped(*angles(8), do_rotary=1), device, [5, 3], [1, 1], capacity)


GROUPED = [
    grouped(),
    grouped(packed=True, scale=0.4),
    grouped(*angles(8), packed=True, do_rotary=1, rotary_interleaved=1),
    grouped(*angles(8), whole("n", "s", low=0, high=23), do_rotary=1),
    grouped(local_window_size=2),
    grouped(softcap=1.5),
    grouped(smooth_softmax=1),
    grouped(None, None, None, real("n", 1, "s", "t")),
    grouped(None, None, None, real(1, 4, "s", "t"), weights(4), softcap=1.5, local_window_size=3),
    grouped(causal=0),
]


@on_the_host
@pytest.mark.parametrize("case", list(numbered(GROUPED)))
def test_variants_of_grouped_attention(case, device):
    run_steps(case, device, [4, 2, 5], [1, 1])
    run_steps(case, device, [3], [4, 1], capacity=10)


@on_the_host
def test_grouped_attention_of_fixed_shapes(device):
    run_steps(grouped(cached=False), device, [5, 3], [], fixed={"n": 2, "s": 5})
    run_steps(grouped(*angles(8), do_rotary=1), device, [1, 1], [1, 1], capacity=4, fixed={"n": 2, "s": 1, "p": 4})


def test_four_bit_weights_stay_compressed():
    rng = np.random.default_rng(0)
    packed = rng.integers(0, 256, (256, 16, 16), np.uint8)
    product = node("MatMulNBits", unit(1, 512), packed, weights(256, 16), K=512, N=256, bits=4, block_size=32)
    assert ingot.build(product.model({}), device="cpu").inspect()["weight_bytes"] < 2 * 512 * 256


BERT = bert_forms.Sizes(layers=2, hidden=64, heads=2, inner=128, words=50, positions=40)


def assert_is_bert(model, plain, device, precision):
    oracle, engine = oracle_of(plain), ingot.build(model, device=device, precision=precision, fallback=False)
    for shape in (3, 19), (1, 40):
        inputs = bert_forms.seeded_inputs(BERT, *shape)
        error = relative_l2(engine.run(inputs)["hidden"], oracle(inputs)["hidden"])
        assert error < (5e-3 if precision == "fp16" else 1e-5)


@pytest.mark.parametrize("precision", ["fp32", "fp16"])
def test_bert_after_the_optimiser_for_transformers(precision, device):
    seeded = bert_forms.seeded_weights(BERT)
    assert_is_bert(bert_forms.optimised(BERT, seeded), bert_forms.plain(BERT, seeded), device, precision)


@on_the_host
def test_bert_as_a_session_saves_it(device, tmp_path):
    plain = bert_forms.plain(BERT, bert_forms.seeded_weights(BERT))
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_EXTENDED
    options.optimized_model_filepath = str(tmp_path / "model.onnx")
    onnxruntime.InferenceSession(plain.SerializeToString(), options, providers=["CPUExecutionProvider"])
    saved = onnx.load(tmp_path / "model.onnx")
    assert any(each.domain == "com.microsoft" for each in saved.graph.node)
    assert_is_bert(saved, plain, device, "fp32")


REFUSED = {
    "past_present_share_buffer is not": attention(None, real(2, "n", 2, "p", 8), past_present_share_buffer=1),
    "do_rotary is not": attention(do_rotary=1),
    "this form of the mask": attention(mask("n", 1, "s", "s")),
    "shares its buffer": multi_head(None, None, None, PAST, PAST, int32(1, high=3), keys="s"),
    "the output qk": multi_head(outputs=4),
    "a quantised cache": grouped(*[None] * 5, weights(1), weights(1), k_quant_type="PER_TENSOR"),
    "normalising the queries": grouped(*[None] * 7, weights(16), weights(16)),
    "sliding_window_cache": grouped(sliding_window_cache=1),
    "B is supported only as a constant": dataclasses.replace(
        codes(), operands=(unit("n", 64), whole(8, 2, 16, low=0, dtype=np.uint8), weights(8, 2))
    ),
    "codes of 3 bits": codes(bits=3),
    "mean and inv_std_var": node("SkipLayerNormalization", X, X, GAMMA, outputs=3),
    "the hidden size": attention(width=45),
    "Swish": convolution(activation="Swish"),
}


@pytest.mark.parametrize("reason", REFUSED)
def test_refusals(reason):
    with pytest.raises(ingot.Error, match=reason) as raised:
        ingot.build(REFUSED[reason].model({}), device="ref")
    assert REFUSED[reason].operator in str(raised.value)
