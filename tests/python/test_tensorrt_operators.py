"""TensorRT's plugin nodes, against tensorrt_references.py. One case of each also runs on the GPU."""

import dataclasses
import functools

import numpy as np
import pytest
from onnx import TensorProto, numpy_helper
from operator_models import Fed, case, f32, given, in_float16, numbered, real, weights, whole
from tensorrt_references import REFERENCES, pyramid_anchors
from tiny_models import relative_l2

import ingot
from bench import bert_forms

# The batch; an image's sides; and a number of boxes, queries or tokens.
SIZES = [{"n": 2, "h": 7, "w": 6, "k": 40}, {"n": 1, "h": 4, "w": 9, "k": 3}, {"n": 3, "h": 5, "w": 5, "k": 17}]

node = functools.partial(case, domain="trt.plugins")
on_the_host = pytest.mark.parametrize("device", ["ref", "cpu"])


def unit(*shape):
    return real(*shape, low=0, high=1)


def tensor(*shape, low=-1.0):
    return numpy_helper.from_array(weights(*shape, low=low))


def int32(*shape, low=0, high):
    return whole(*shape, low=low, high=high, dtype=np.int32)


def corners(*shape, scale=1):
    """Crowded boxes, of which some leave the image and some give their corners the other way round."""

    def make(rng, sizes):
        centres, halves = rng.uniform(0.2, 0.8, (*sizes[:-1], 2)), rng.uniform(0.15, 0.35, (*sizes[:-1], 2))
        halves *= rng.choice([1, 1, 1, -1], halves.shape)
        return np.concatenate([centres - halves, centres + halves], -1) * scale

    return Fed((*shape, 4), np.float32, make)


def efficient(*operands, **attributes):
    usual = {"score_threshold": 0.4, "iou_threshold": 0.45, "max_output_boxes": 25, "background_class": -1}
    usual |= {"score_activation": 0, "box_coding": 0}
    return node("EfficientNMS_TRT", *operands, outputs=4, **usual | attributes)


def batched(boxes, scores, **attributes):
    usual = {"shareLocation": int(boxes.shape[2] == 1), "backgroundLabelId": -1, "numClasses": scores.shape[2]}
    usual |= {"topK": 20, "keepTopK": 18, "scoreThreshold": 0.3, "iouThreshold": 0.45}
    return node("BatchedNMSDynamic_TRT", boxes, scores, outputs=4, **usual | attributes)


def proposals(height, width, joined=False, spread=0.5, **attributes):
    counts = [len(anchors) for anchors in pyramid_anchors(height, width)]
    if joined:
        operands = [unit("n", sum(counts), 2, 1), real("n", sum(counts), 4, 1, low=-spread, high=spread)]
    else:
        levels = [(real("n", count, 4, 1, low=-spread, high=spread), unit("n", count, 1, 1)) for count in counts]
        operands = [operand for level in levels for operand in level]
    usual = {"prenms_topk": 20, "keep_topk": 30, "fg_threshold": 0.2, "iou_threshold": 0.6}
    return node("MultilevelProposeROI_TRT", *operands, image_size=[3, height, width], **usual | attributes)


def crops(height, width, **attributes):
    """Regions for every level. The first is the whole image; then come one that is empty and one that leaves it."""

    def make(rng, sizes):
        sides = (height, width) * 0.5 ** rng.uniform(0, 4, (*sizes[:2], 1))
        low = rng.random((*sizes[:2], 2)) * ((height, width) - sides)
        regions = np.floor(np.concatenate([low, low + sides], 2) * 4) / 4
        regions[:, :3] = [[0, 0, height, width], [0, 0, 0, 0], [3, 3, 9, width + 1]]
        return regions

    maps = [unit("n", 2, -(-height // stride), -(-width // stride)) for stride in (4, 8, 16, 32, 64)]
    regions = Fed(("n", "k", 4), np.float32, make)
    return node("MultilevelCropAndResize_TRT", regions, *maps, image_size=[3, height, width], **attributes)


def deformable_attention(make):
    levels = make([[4, 5], [2, 3], [1, 2]], np.int32), make([0, 20, 26], np.int32)
    points = real("n", "k", 2, 3, 2, 2, low=-0.3, high=1.3), unit("n", "k", 2, 3, 2)
    return node("MultiscaleDeformableAttnPlugin_TRT", real("n", 28, 2, 4), *levels, *points)


def priors(**attributes):
    usual = {"minSize": [10.0], "variance": [0.1, 0.1, 0.2, 0.2], "offset": 0.5}
    return node("PriorBox_TRT", real("n", 2, "h", "w"), real("n", 3, 30, "k"), **usual | attributes)


def embedding(*operands, **attributes):
    tables = {"word": tensor(11, 8), "position": tensor(40, 8), "token_type": tensor(2, 8)}
    fields = {f"bert_embeddings_{name}_embeddings": table for name, table in tables.items()}
    fields |= {"bert_embeddings_layernorm_gamma": tensor(8), "bert_embeddings_layernorm_beta": tensor(8, low=0)}
    return node("CustomEmbLayerNormPluginDynamic", *operands, outputs=2, output_fp16=0, **fields | attributes)


def skip_norm(x, **attributes):
    fields = {"ld": 8, "type_id": 0, "gamma": tensor(1, 1, 8), "beta": tensor(8)}
    return node("CustomSkipLayerNormPluginDynamic", x, x, **fields | attributes)


def context(*operands, **attributes):
    fields = {"type_id": 0, "hidden_size": 16, "num_heads": 2, "has_mask": int(len(operands) > 1)}
    return node("CustomQKVToContextPluginDynamic", *operands, **fields | attributes)


IMAGE, SCORES, QKV = real("n", 6, "h", "w"), unit("n", "k", 3), real("k", "n", 48, 1, 1, low=-1.5, high=1.5)
MASK = Fed(("k", "n"), np.int32, lambda rng, sizes: np.arange(sizes[0])[:, None] < rng.integers(1, 20, sizes[1]))
SSD = {"minSize": [8.0, 14.0], "maxSize": [12.0, 25.0], "aspectRatios": [2.0, 3.0], "flip": 1, "clip": 1}
SIDES = real("n", "k", 4, low=0.3, high=0.7)
TOKENS = int32("k", "n", high=10), int32("k", "n", high=1)

MAIN = [
    efficient(corners("n", "k"), SCORES),
    efficient(real("n", "k", 4, low=-0.3, high=0.3), real("n", "k", 3), SIDES, box_coding=1, score_activation=1),
    batched(corners("n", "k", 1), SCORES, backgroundLabelId=0),
    node("GroupNormalizationPlugin", IMAGE, weights(6), weights(6, low=0), num_groups=3, eps=0.1),
    node("InstanceNormalization_TRT", IMAGE, epsilon=0.1, scales=tensor(6), bias=tensor(6, low=0), relu=1, alpha=0.2),
    priors(**SSD),
    proposals(64, 128),
    crops(1024, 960, pooled_size=4),
    deformable_attention(given),
    node(
        "ModulatedDeformConv2d",
        *(real("n", 4, "h", "w"), real("n", 36, "h", "w"), unit("n", 18, "h", "w"), weights(6, 2, 3, 3), weights(6)),
        stride=[1, 1],
        padding=[1, 1],
        dilation=[1, 1],
        group=2,
        deformable_group=2,
    ),
    embedding(*TOKENS, MASK),
    skip_norm(real("k", "n", 8, 1, 1), bias=tensor(8, low=-2)),
    context(QKV, int32("n", 1, low=1, high=20)),
]

VARIANTS = [
    efficient(corners("n", "k", 3), SCORES, background_class=1),
    efficient(corners("n", "k", 1), unit("n", "k", 3, 1), class_agnostic=1),
    efficient(corners("n", "k"), unit("n", "k", "h"), max_output_boxes=4, score_threshold=0.0),
    efficient(corners("n", "k"), SCORES, score_threshold=1.5),
    efficient(SIDES, SCORES, box_coding=1),
    efficient(real("n", "k", 3, 4, low=-0.1, high=0.1), SCORES, corners(1, "k")),
    efficient(corners("n", "k"), real("n", "k", 1, low=-9), score_activation=1, score_threshold=0.0),
    dataclasses.replace(efficient(corners("n", "k"), SCORES, plugin_version="1", plugin_namespace=""), domain=""),
    dataclasses.replace(efficient(corners("n", "k"), SCORES), domain="TRT"),
    batched(corners("n", "k", 3), unit("n", "k", 3, 1), clipBoxes=0),
    batched(corners("n", "k", 1), SCORES, topK=4, keepTopK=4, iouThreshold=0.1, scoreBits=16),
    batched(corners("n", "k", 1), SCORES, topK=200, keepTopK=150, scoreThreshold=0.0),
    batched(corners("n", "k", 1, scale=8), SCORES, isNormalized=0, clipBoxes=0),
    batched(corners("n", "k", 1, scale=8), SCORES, isNormalized=0, caffeSemantics=0),
    node("GroupNormalizationPlugin", real("n", 6, "k"), real(6), real(6), num_groups=6),
    node("GroupNormalizationPlugin", real("n", 6, 2, "h", "w"), weights(6, 1, 1), weights(6, 1, 1, low=0)),
    node("InstanceNormalization_TRT", real("n", 2, 3, "h", "w"), epsilon=1e-5, scales=[2.0, 3.0], bias=[0.5, -1.0]),
    node("InstanceNormalization_TRT", IMAGE, epsilon=1e-5, scale=tensor(6), bias=tensor(6, low=0), relu=1),
    priors(),
    priors(aspectRatios=[1.0, 2.0, 0.5, 2.0], flip=1, imgH=300, imgW=200, stepH=16.0, stepW=8.0, offset=0.25),
    priors(maxSize=[20.0], aspectRatios=[2.0, 0.5], flip=0, clip=0, imgH=60, imgW=0, stepH=0.0, stepW=0.0),
    proposals(128, 64, joined=True),
    proposals(100, 70, keep_topk=8, fg_threshold=0.0, spread=1),
    proposals(64, 64, prenms_topk=300, fg_threshold=0.99),
    proposals(40, 40, prenms_topk=5, spread=5),
    crops(50, 70, pooled_size=7),
    deformable_attention(np.array),
    node(
        "ModulatedDeformConv2d",
        *(real("n", 3, 8, 7), real("n", 12, 4, 5), unit("n", 6, 4, 5), real(4, 3, 3, 2)),
        stride=[1, 2],
        padding=[0, 1],
        dilation=[2, 1],
        group=1,
        deformable_group=1,
    ),
    node("ModulatedDeformConv2d", real("n", 2, 4, 4), real("n", 8, 3, 3), unit("n", 4, 3, 3), weights(3, 2, 2, 2)),
    embedding(*TOKENS, MASK, bert_embeddings_word_embeddings=weights(88).tolist(), full_mask=1, mha_type_id=0),
    skip_norm(real("k", "n", 8)),
    skip_norm(real("k", 8, 1, 1), plugin_version="2", bias=tensor(8, low=-2)),
    context(QKV),
    context(QKV, int32("n", low=1, high=3), plugin_version="2", var_seqlen=0, num_heads=4),
]


def answers_of(case, inputs):
    operands = [inputs.get(f"x{index}", operand) for index, operand in enumerate(case.operands)]
    attributes = {
        name: numpy_helper.to_array(value) if isinstance(value, TensorProto) else value
        for name, value in case.attributes.items()
        if not name.startswith("plugin_")
    }
    return REFERENCES[case.operator](*operands, **attributes)


def assert_agrees(case, engine, inputs, tolerance=1e-5):
    """The tolerance is a share of an output's largest value, since boxes are in pixels."""
    results = engine.run(inputs)
    for index, expected in enumerate(answers_of(case, inputs)):
        actual, where = np.asarray(results[f"y{index}"]), f"y{index} for {[x.shape for x in inputs.values()]}"
        assert (actual.dtype, actual.shape) == (expected.dtype, expected.shape), where
        scale = np.abs(expected).max(initial=1) if np.issubdtype(expected.dtype, np.floating) else 0
        np.testing.assert_allclose(actual, expected, rtol=0, atol=tolerance * scale, err_msg=where)


def assert_agrees_at(all_sizes, case, device, fixed=None):
    engine = ingot.build(case.model(fixed or {}), device=device, fallback=False)
    for sizes in all_sizes:
        assert_agrees(case, engine, case.inputs(sizes))


@pytest.mark.parametrize("case", list(numbered(MAIN)))
def test_dynamic_shapes(case, device):
    assert_agrees_at(SIZES, case, device)


@on_the_host
@pytest.mark.parametrize("case", list(numbered(VARIANTS)))
def test_dynamic_shapes_of_variants(case, device):
    assert_agrees_at(SIZES, case, device)


@pytest.mark.parametrize("case", list(numbered(MAIN[:3])))
def test_fixed_shapes_of_suppression(case, device):
    assert_agrees_at(SIZES[:1], case, device, SIZES[0])


@on_the_host
@pytest.mark.parametrize("case", list(numbered(MAIN[3:] + VARIANTS)))
def test_fixed_shapes(case, device):
    for sizes in SIZES[:2]:
        assert_agrees_at([sizes], case, device, sizes)


@on_the_host
@pytest.mark.parametrize("case", list(numbered(MAIN)))
def test_an_empty_batch(case, device):
    inputs = case.inputs(SIZES[1] | {"n": 0})
    results = ingot.build(case.model({}), device=device).run(inputs)
    assert all(np.asarray(result).size == 0 for result in results.values())


@on_the_host
@pytest.mark.parametrize("case", list(numbered(MAIN[:3])))
def test_no_boxes(case, device):
    assert_agrees_at([SIZES[0] | {"k": 0}], case, device)


@on_the_host
@pytest.mark.parametrize("case", list(numbered(each for each in MAIN if each.operator != "PriorBox_TRT")))
def test_float16(case, device):
    case = in_float16(case)
    assert_agrees(case, ingot.build(case.model({}), device=device), case.inputs(SIZES[0]), tolerance=2e-3)


def test_a_number_may_be_a_list_or_a_tensor():
    plain = efficient(corners("n", "k"), SCORES, iou_threshold=0.25, max_output_boxes=7)
    spelt = efficient(*plain.operands, iou_threshold=numpy_helper.from_array(f32([0.25])), max_output_boxes=[7])
    assert_agrees(plain, ingot.build(spelt.model({}), device="ref"), plain.inputs(SIZES[0]))


@on_the_host
def test_ties_with_the_thresholds(device):
    """The second box covers half of the first, and the third has the threshold for its score."""
    boxes, scores = f32([[[0, 0, 1, 1], [0, 0, 1, 0.5], [0, 0.75, 0.25, 1]]]), f32([[[0.75], [0.5], [0.25]]])
    fed = given(boxes[:, :, None], np.float32), given(scores, np.float32)
    for each, kept in [
        (efficient(*fed, score_threshold=0.25, iou_threshold=0.5), [0.75, 0.25, 0]),
        (batched(*fed, scoreThreshold=0.25, iouThreshold=0.5), [0.75, 0.5, 0]),
    ]:
        engine = ingot.build(each.model({}), device=device)
        assert_agrees(each, engine, each.inputs({}))
        assert engine.run(each.inputs({}))["y2"][0, :3].tolist() == kept


@on_the_host
def test_only_the_best_4096_scores_are_candidates(device):
    boxes = np.tile(f32([0, 0, 1, 1]), (1, 4098, 1))
    boxes[0, 4095:] += f32([[2], [4], [6]])
    each = efficient(given(boxes, np.float32), given(np.linspace(1, 0.5, 4098).reshape(1, -1, 1), np.float32))
    engine = ingot.build(each.model({}), device=device)
    assert_agrees(each, engine, each.inputs({}))
    assert engine.run(each.inputs({}))["y0"] == 2


PACKED = {"plugin_version": "2"}
STARTS, LONGEST = int32("n", high=0), int32("h", high=0)
VARIABLE = [
    embedding(int32("k", high=10), int32("k", high=1), STARTS, LONGEST, **PACKED),
    context(real("k", 48, 1, 1, low=-1.5, high=1.5), int32(0, high=0), STARTS, LONGEST, var_seqlen=1, **PACKED),
]


def packed_inputs(case, lengths, longest):
    inputs = case.inputs({"k": sum(lengths), "n": len(lengths) + 1, "h": longest})
    return inputs | {"x2": np.cumsum([0, *lengths], dtype=np.int32)}


@pytest.mark.parametrize("case", list(numbered(VARIABLE)))
def test_variable_lengths(case, device):
    engine = ingot.build(case.model({}), device=device, fallback=False)
    for lengths, longest in ([3, 7, 1], 7), ([5], 16), ([0, 2, 0, 4, 0], 4):
        assert_agrees(case, engine, packed_inputs(case, lengths, longest))


@on_the_host
def test_a_sequence_longer_than_max_seqlen_is_an_error(device):
    with pytest.raises(ingot.Error, match="out of range"):
        ingot.build(VARIABLE[1].model({}), device=device).run(packed_inputs(VARIABLE[1], [3, 7], 5))


BERT = bert_forms.Sizes(layers=2, hidden=64, heads=2, inner=128, words=50, positions=40)


@pytest.mark.parametrize("precision", ["fp32", "fp16"])
@pytest.mark.parametrize("packed", [False, True], ids=["padded", "packed"])
def test_bert_of_plugins_is_the_plain_one(packed, precision, device):
    seeded = bert_forms.seeded_weights(BERT)
    plain = ingot.build(bert_forms.plain(BERT, seeded), device="ref")
    model = bert_forms.with_plugins(BERT, seeded, packed)
    engine = ingot.build(model, device=device, precision=precision, fallback=False)
    for batch, length in (3, 19), (1, 40):
        inputs = bert_forms.seeded_inputs(BERT, batch, length)
        expected = plain.run(inputs)["hidden"]
        if packed:
            is_real = inputs.pop("mask") == 1
            inputs = {name: x[is_real] for name, x in inputs.items()}
            inputs["cu_seqlens"] = np.cumsum([0, *is_real.sum(1)], dtype=np.int32)
            inputs["max_seqlen"] = np.zeros(length, np.int32)
        error = relative_l2(engine.run(inputs)["hidden"], expected[is_real] if packed else expected.swapaxes(0, 1))
        assert error < (5e-3 if precision == "fp16" else 1e-5)


@pytest.mark.parametrize("fixed", [SIZES[0], {}], ids=["fixed", "dynamic"])
def test_prior_boxes_survive_saving_twice(fixed, device, tmp_path):
    each = priors(**SSD)
    inputs = each.inputs(SIZES[0])
    engine = ingot.build(each.model(fixed), device=device)
    assert_agrees(each, engine, inputs)
    first = engine.run(inputs)["y0"].tobytes()
    for name in "once", "twice":
        engine.save(tmp_path / name)
        engine = ingot.load(tmp_path / name, device=device)
        assert engine.run(inputs)["y0"].tobytes() == first
    assert (tmp_path / "once").read_bytes() == (tmp_path / "twice").read_bytes()


REFUSED = {
    "version 3 of this plugin": embedding(*TOKENS, MASK, plugin_version="3"),
    "version 4 of this plugin": skip_norm(real("k", "n", 8), plugin_version="4"),
    "version 3 of this plugin is not supported": context(QKV, plugin_version="3"),
    "hidden_size": context(QKV, num_heads=3),
    "max_output_boxes must be positive": efficient(corners("n", "k"), SCORES, max_output_boxes=0),
    "iou_threshold is required": efficient(corners("n", "k"), SCORES, iou_threshold=None),
    "box_coding": efficient(corners("n", "k"), SCORES, box_coding=2),
    "numClasses": batched(corners("n", "k", 1), SCORES, numClasses=4),
    "maxSize": priors(maxSize=[20.0, 30.0]),
    "minSize must be positive": priors(minSize=[-1.0], maxSize=[20.0]),
    "the number of channels": node("GroupNormalizationPlugin", IMAGE, weights(6), weights(6), num_groups=4),
    "image_size": node("MultilevelProposeROI_TRT", *proposals(64, 64).operands, **proposals(64, 128).attributes),
    "the list of inputs": node("MultilevelCropAndResize_TRT", corners("n", "k"), IMAGE, pooled_size=7),
}


@pytest.mark.parametrize("reason", REFUSED)
def test_refusals(reason):
    with pytest.raises(ingot.Error, match=reason) as raised:
        ingot.build(REFUSED[reason].model({}), device="ref")
    assert REFUSED[reason].operator in str(raised.value)
