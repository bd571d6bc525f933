"""What test_operators.py runs, by family."""

import numpy as np
import onnx
from onnx import numpy_helper
from operator_models import Fed, case, f32, given, real, truth, weights, whole

LOWEST, HIGHEST = -(2**63), 2**63 - 1

ROWS = real("n", "w")
CUBE = real("n", "h", "w")
IMAGE = real("n", 4, "h", "w")
WHOLE = whole("n", "w")


def elementwise():
    for name in ("Abs", "Neg", "Sign", "Ceil", "Floor", "Round", "Exp", "Erf", "Relu"):
        yield case(name, ROWS)
    for name in ("Sin", "Cos", "Atan", "Sinh", "Cosh", "Tanh", "Asinh", "Sigmoid"):
        yield case(name, ROWS)
    for name in ["Log", "Sqrt", "Reciprocal", "Asin", "Acos", "Atanh", "Tan"]:
        yield case(name, real("n", "w", low=0.1, high=0.9))
    yield case("Acosh", real("n", "w", low=1.1))
    for name in ["Add", "Sub", "Mul", "Div", "Min", "Max", "Less", "LessOrEqual", "Greater", "GreaterOrEqual", "Equal"]:
        yield case(name, real("n", 1, "w"), real("h", 1, low=0.5))
        yield case(name, whole("n", "w", low=-(2**62), high=2**62), whole("w", low=1, high=2**40))
    for name in ("And", "Or", "Xor"):
        yield case(name, truth("n", "w"), truth("w"))
        yield case("Bitwise" + name, WHOLE, whole("w"))
    yield case("Not", truth("n"))
    yield case("BitwiseNot", whole("n", low=0, dtype=np.uint8))
    yield case(
        "BitShift", whole("n", "w", low=0, dtype=np.uint32), whole("w", low=0, dtype=np.uint32), direction="LEFT"
    )
    yield case("Sum", ROWS, real("w"), real())
    yield case("Mean", ROWS, ROWS, ROWS)
    yield case("Mod", WHOLE, whole("w", high=-1))
    yield case("Mod", ROWS, real("w", low=0.5), fmod=1)
    yield case("Pow", ROWS, whole("w", low=0, high=3))
    yield case("Pow", whole("n", "w", low=1, dtype=np.int32), f32(0.5))
    yield case("Where", truth("n", 1), ROWS, f32(-1))
    yield case("Clip", ROWS, opset=7, min=-1.0)
    yield case("Clip", WHOLE, None, whole())
    yield case("Clip", ROWS, f32(1), f32(-1))
    yield case("IsInf", given([np.inf, -np.inf, np.nan, 1], np.float32), detect_positive=0)
    yield case("IsNaN", given([np.inf, np.nan, 1], np.float32))
    for target in (onnx.TensorProto.INT32, onnx.TensorProto.BOOL, onnx.TensorProto.DOUBLE):
        yield case("Cast", ROWS, to=target)
    yield case("CastLike", WHOLE, f32(0))


def activations():
    for name in ("LeakyRelu", "ThresholdedRelu", "Elu", "Selu", "Celu", "Gelu"):
        yield case(name, ROWS)
    for name in ("HardSigmoid", "HardSwish", "Softsign", "Shrink"):
        yield case(name, ROWS)
    for name in ("Softplus", "Mish"):
        yield case(name, real("n", "w", low=-200, high=200))
    yield case("Gelu", ROWS, approximate="tanh")
    yield case("Swish", ROWS, opset=24, alpha=1.7)
    yield case("PRelu", IMAGE, weights(4, 1, 1))
    yield case("Dropout", ROWS, outputs=2)
    for name in ("Softmax", "LogSoftmax", "Hardmax"):
        yield case(name, CUBE, opset=11)
        yield case(name, CUBE, axis=1)


def generators():
    yield case("Shape", CUBE, start=-2)
    yield case("Size", CUBE)
    yield case("ConstantOfShape", given([2, 0, 3]))
    yield case("ConstantOfShape", given([2, 3]), value=numpy_helper.from_array(np.array([HIGHEST])))
    yield case("Range", whole(), whole(), given(-2))
    yield case("Range", whole(high=0), whole(), 3)
    yield case("Range", f32(0.5), real(high=9), f32(0.25))
    yield case("EyeLike", real("h", "w"), k=-1, dtype=onnx.TensorProto.INT64)
    yield case("OneHot", WHOLE, given(6), f32([-1, 5]), axis=1)


def shapes():
    yield case("Reshape", IMAGE, [0, 2, 2, -1], empty=False)
    yield case("Reshape", real("n", 6), [-1, 2, 3])
    yield case("Reshape", real("n", 6), given([-1, 3]))
    yield case("Reshape", real("n", 6), given([0, 3, 2]))
    yield case("Reshape", real(0, 6), given([6, 0]), allowzero=1)
    for axis in (0, -1, 3):
        yield case("Flatten", CUBE, axis=axis)
    yield case("Squeeze", real("n", 1, "w", 1), [-1, 1])
    yield case("Squeeze", real(1, 3, 1), opset=7)
    yield case("Unsqueeze", ROWS, opset=11, axes=[-1, 0])
    yield case("Transpose", CUBE)
    yield case("Expand", real("n", 1), [2, 1, 3])
    yield case("Expand", real("n", 1), given([2, 1, 3]))
    yield case("Tile", ROWS, [2, 3])
    yield case("Tile", ROWS, given([0, 2]))
    yield case("Concat", ROWS, real("n", 0), real("n", "h"), axis=-1)
    yield case("Split", real("n", 6), opset=11, outputs=3, axis=1)
    yield case("Split", real("n", 6), given([2, 0, 4]), outputs=3, axis=1)
    yield case("Split", ROWS, outputs=2, axis=1, num_outputs=2)
    for mode in ("DCR", "CRD"):
        yield case("DepthToSpace", real("n", 8, "h", "w"), blocksize=2, mode=mode)
    yield case("SpaceToDepth", real("n", 2, 4, 6), blocksize=2)


def slices():
    bounds = [
        (1, HIGHEST, 1),
        (-3, -1, 1),
        (LOWEST, 5, 2),
        (4, 2, 1),
        (-1, LOWEST, -1),
        (6, -8, -3),
        (2, 2**32 + 1, HIGHEST),
    ]
    for start, end, step in bounds:
        yield case("Slice", CUBE, [start, start], [end, end], [0, -1], [step, step])
        yield case("Slice", CUBE, given([start]), given([end]), [1], [step])
    yield case("Slice", CUBE, opset=9, starts=[0, 1], ends=[100, -1])
    for mode in ("constant", "reflect", "edge", "wrap"):
        yield case("Pad", CUBE, [0, 2, 0, 0, 1, 3], mode=mode, empty=mode != "wrap")
        yield case("Pad", CUBE, given([2, 1]), f32(7), [-1], mode=mode, empty=mode != "wrap")
        yield case(
            "Pad", real("n", *[2] * 6, "w"), given([0, 1, 0, 0, 0, 0, 0, -1] + [0] * 7 + [1]), mode=mode, empty=False
        )
    yield case("Pad", CUBE, [0, -1, 2, 0, 1, -2], mode="edge")
    yield case("Pad", CUBE, given([0, -1, 2, 1, 1, -2]), real())
    yield case("Pad", ROWS, opset=7, pads=[1, 0, 0, 2], value=1.5)
    yield case("CenterCropPad", CUBE, [6, 6], axes=[1, 2])
    yield case("Trilu", CUBE, whole(low=-2, high=2))
    yield case("Trilu", whole("n", "h", "w"), upper=0)
    yield case("ReverseSequence", CUBE, whole("n", low=1, high=4), batch_axis=0, time_axis=1)
    yield case("ReverseSequence", real("h", "n", 2), whole("n", low=1, high=4))


def indexing():
    yield case("Gather", CUBE, whole(2, 3, low=-4, high=3, dtype=np.int32), axis=1)
    yield case("Gather", CUBE, -1, axis=-1)
    yield case("GatherElements", CUBE, whole("n", 9, 2, low=-4, high=3), axis=1)
    yield case("GatherND", real("h", "w", 2), whole("n", 2, low=-4, high=3))
    yield case("GatherND", CUBE, whole("n", 3, 1, low=-4, high=3), batch_dims=1, empty=False)
    yield case("Scatter", real(3, "w"), given([[2, 0], [1, 2]]), real(2, 2), opset=9)
    for reduction in ("add", "mul", "min", "max"):
        yield case("ScatterElements", ROWS, whole("n", 5, low=-4, high=3), real("n", 5), axis=1, reduction=reduction)
    yield case("ScatterND", real("h", "w"), given([[3], [0]]), real(2, "w"))
    yield case("ScatterND", real("h", "w"), whole("n", 2, low=0, high=1), real("n"), reduction="add")
    yield case("TensorScatter", real("n", 2, 6, 3), real("n", 2, 2, 3), whole("n", low=0, high=4), opset=24)
    yield case("TopK", whole("n", "w", low=0, high=3), given([3]), outputs=2, largest=0, empty=False)
    yield case("TopK", CUBE, opset=9, outputs=2, k=2, axis=1, empty=False)
    yield case("NonZero", whole("n", "h", "w", low=-1, high=1))
    yield case("Compress", CUBE, truth(4), axis=1)
    yield case("Compress", ROWS, truth("n"))
    yield case("Unique", WHOLE, outputs=4)
    yield case("Unique", whole(40, 5, low=0, high=1), outputs=4, axis=0)
    yield case("Unique", whole("w", 2, low=0, high=1), outputs=4, axis=0, sorted=0)


def reductions():
    for name in ["L1", "L2", "LogSum", "LogSumExp", "Max", "Mean", "Min", "Prod", "Sum", "SumSquare"]:
        yield case("Reduce" + name, real("n", "h", "w", low=0.5, high=1.5), [2, 1], keepdims=0)
        yield case("Reduce" + name, real("h", "w", low=0.5, high=1.5), opset=11, axes=[-1])
    for name in ("Sum", "Prod", "Max", "Min"):
        yield case("Reduce" + name, ROWS, [0])
    yield case("ReduceSum", CUBE)
    yield case("ReduceSum", ROWS, noop_with_empty_axes=1)
    yield case("ReduceLogSumExp", real("n", "w", low=-500, high=500), [1])
    yield case("ReduceMean", whole("n", "w", dtype=np.int32), [1])
    yield case("ArgMax", whole("n", "w", low=0, high=2, dtype=np.int32), axis=1, select_last_index=1)
    yield case("ArgMin", CUBE, axis=1, keepdims=0)
    yield case("CumSum", CUBE, 0, exclusive=1, reverse=1)
    yield case("CumSum", WHOLE, -1)


def matrices():
    yield case("MatMul", CUBE, real("w", 3))
    yield case("MatMul", real("h"), real("n", 1, "h", "w"), empty=False)
    yield case("MatMul", real(2, "n"), real("n", 3))
    yield case("MatMul", whole("n", "w", dtype=np.int32), whole("w", 2, dtype=np.int32))
    yield case("Gemm", real("w", "n"), real(3, "w"), weights(3), transA=1, transB=1, alpha=0.5, beta=2.0)
    yield case("Gemm", real("n", 4), weights(4, 3))
    yield case("Det", real("n", 4, 4, low=-1, high=1))
    yield case("Einsum", CUBE, real("n", "w", 3), equation="bij, bjk -> bki")
    yield case("Einsum", real("n", "w", "w"), equation="...ii->...i")
    yield case("Einsum", real("h", "w"), real("w", 2), real(2, 3), equation="ij,jk,ka")
    yield case("Einsum", CUBE, real("w"), equation="...hw,v->v...")


def windows():
    for padding in (
        {"pads": [0, 1, 2, 0]},
        {"auto_pad": "SAME_UPPER"},
        {"auto_pad": "SAME_LOWER"},
        {"auto_pad": "VALID"},
    ):
        yield case("Conv", IMAGE, weights(6, 2, 3, 3), weights(6), group=2, strides=[2, 2], **padding)
        yield case("ConvTranspose", IMAGE, weights(4, 3, 3, 3), weights(6), group=2, strides=[2, 2], **padding)
        yield case("MaxPool", IMAGE, outputs=2, kernel_shape=[3, 3], strides=[2, 1], **padding)
        yield case("AveragePool", IMAGE, kernel_shape=[3, 3], strides=[2, 1], **padding)
    yield case("Conv", real("n", 2, "w"), real(3, 2, 2), dilations=[2])
    yield case("Conv", real("n", 1, "h", "w", 3), weights(2, 1, 2, 2, 2))
    yield case("ConvTranspose", IMAGE, weights(4, 1, 2, 3), strides=[3, 2], dilations=[2, 1], output_padding=[2, 1])
    yield case("ConvTranspose", real("n", 1, 3, 3), weights(1, 2, 3, 3), strides=[2, 2], output_shape=[6, 8])
    ceiling = {"kernel_shape": [3, 2], "strides": [2, 2], "pads": [1, 1, 1, 1], "ceil_mode": 1}
    yield case("MaxPool", IMAGE, outputs=2, storage_order=1, **ceiling)
    yield case("MaxPool", whole("n", 2, "w", dtype=np.int8), kernel_shape=[2], dilations=[2], pads=[1, 1])
    yield case("AveragePool", IMAGE, **ceiling)
    yield case("AveragePool", IMAGE, count_include_pad=1, **ceiling)
    yield case("LpPool", IMAGE, kernel_shape=[2, 2], p=3)
    for name in ("GlobalAveragePool", "GlobalMaxPool", "GlobalLpPool"):
        yield case(name, IMAGE)
    yield case("MaxUnpool", real(1, 1, 2, 2), given([[[[5, 7], [13, 15]]]]), kernel_shape=[2, 2], strides=[2, 2])
    yield case("Col2Im", real("n", 8, 12), given([5, 6]), [2, 2], strides=[1, 2], dilations=[2, 1], pads=[0, 1, 0, 1])
    yield case(
        "DeformConv",
        real("n", 4, 4, 4),
        weights(2, 2, 2, 2),
        real("n", 16, 3, 3),
        weights(2),
        real("n", 8, 3, 3),
        group=2,
        offset_group=2,
    )


def norms():
    yield case("BatchNormalization", IMAGE, weights(4), weights(4) + 1, -weights(4), weights(4, low=0.1), epsilon=0.01)
    yield case("InstanceNormalization", IMAGE, weights(4), real(4))
    yield case("GroupNormalization", IMAGE, weights(4), real(4), num_groups=2, empty=False)
    yield case("LayerNormalization", CUBE, real("h", "w"), real("h", "w"), outputs=3, axis=1)
    yield case("LayerNormalization", CUBE, real("w"))
    yield case("RMSNormalization", CUBE, real("w"), opset=23)
    yield case("LpNormalization", CUBE, axis=1, p=1)
    yield case("MeanVarianceNormalization", IMAGE, axes=[2, 3])
    yield case("LRN", IMAGE, size=3, alpha=0.5)
    for reduction in ("none", "sum"):
        yield case(
            "NegativeLogLikelihoodLoss",
            real("n", 4, "w"),
            whole("n", "w", low=-1, high=3),
            weights(4),
            ignore_index=-1,
            reduction=reduction,
        )
    yield case("SoftmaxCrossEntropyLoss", real("h", 4), whole("h", low=0, high=3), outputs=2)


def resampling():
    for coordinates in ("half_pixel", "half_pixel_symmetric", "pytorch_half_pixel", "asymmetric"):
        for mode in ("nearest", "linear", "cubic"):
            yield case(
                "Resize", IMAGE, None, f32([1, 1, 1.5, 0.75]), mode=mode, coordinate_transformation_mode=coordinates
            )
    for rounding in ("round_prefer_floor", "round_prefer_ceil", "floor", "ceil"):
        yield case(
            "Resize",
            IMAGE,
            None,
            f32([1, 1, 0.5, 0.6]),
            nearest_mode=rounding,
            coordinate_transformation_mode="asymmetric",
        )
    yield case("Resize", IMAGE, None, given([1, 1, 2, 0.7], np.float32), mode="linear")
    yield case(
        "Resize",
        IMAGE,
        None,
        None,
        given([1, 8]),
        axes=[2, 3],
        mode="linear",
        coordinate_transformation_mode="align_corners",
    )
    yield case("Resize", IMAGE, None, None, [3, 3], axes=[2, 3], mode="cubic", antialias=1, exclude_outside=1)
    yield case("Resize", IMAGE, None, None, [11, 11], axes=[2, 3], keep_aspect_ratio_policy="not_larger", mode="linear")
    yield case(
        "Resize",
        IMAGE,
        f32([0.1, -0.3, 0.9, 0.8]),
        None,
        [3, 4],
        axes=[2, 3],
        mode="linear",
        coordinate_transformation_mode="tf_crop_and_resize",
        extrapolation_value=9.0,
    )
    yield case("Resize", IMAGE, f32([1, 1, 0.75, 1.5]), opset=10)
    yield case("Upsample", IMAGE, opset=7, scales=[1.0, 1.0, 2.0, 3.0], mode="linear")
    for padding in ("zeros", "border", "reflection"):
        for align, mode in enumerate(("linear", "nearest", "cubic")):
            yield case(
                "GridSample",
                IMAGE,
                real("n", 3, 2, 2, low=-2, high=2),
                mode=mode,
                padding_mode=padding,
                align_corners=align % 2,
            )
    yield case("GridSample", real("n", 2, 3, "h", "w"), real("n", 2, 2, 2, 3, low=-1, high=1))
    yield case("AffineGrid", real(2, 2, 3), given([2, 1, 3, 4]))
    boxes = Fed(("n", 4), np.float32, lambda rng, sizes: np.sort(rng.uniform(-2, 12, sizes)))
    for mode, ratio in (("avg", 0), ("avg", 2), ("max", 1)):
        yield case(
            "RoiAlign",
            real(2, 3, "h", "w"),
            boxes,
            whole("n", low=0, high=1),
            mode=mode,
            sampling_ratio=ratio,
            output_height=2,
            output_width=3,
            spatial_scale=0.5,
        )
    yield case(
        "MaxRoiPool",
        real(2, 3, "h", "w"),
        f32([[1, 1, 0, 9, 5], [0, 8, 6, 30, 30]]),
        pooled_shape=[2, 3],
        spatial_scale=0.5,
    )


def attention():
    query, key = real("n", 4, "h", 8), real("n", 2, "w", 8)
    yield case("Attention", query, key, key, opset=23, empty=False)
    yield case("Attention", query, key, key, real("h", "w"), opset=23, softcap=2.0, scale=0.5, empty=False)
    yield case("Attention", query, key, key, opset=23, is_causal=1, empty=False)
    yield case(
        "Attention",
        real("n", "h", 32),
        real("n", "h", 16),
        real("n", "h", 16),
        None,
        key,
        key,
        opset=23,
        outputs=3,
        is_causal=1,
        q_num_heads=4,
        kv_num_heads=2,
        empty=False,
    )
    for interleaved in (0, 1):
        yield case(
            "RotaryEmbedding",
            query,
            weights(9, 2),
            -weights(9, 2),
            whole("n", "h", low=0, high=8),
            opset=23,
            interleaved=interleaved,
            rotary_embedding_dim=4,
        )


def quantization():
    def unsigned(*shape):
        return whole(*shape, low=0, high=255, dtype=np.uint8)

    zero = np.uint8(120)
    yield case("QuantizeLinear", ROWS, f32(1 / 64), np.int8(3))
    yield case("QuantizeLinear", IMAGE, f32([1, 0.5, 0.25, 2]), np.uint8([1, 2, 3, 4]))
    yield case("DequantizeLinear", unsigned("n", 5), real("n", 3), unsigned("n", 3), block_size=2)
    yield case("DynamicQuantizeLinear", real("h", "w"), outputs=3)
    yield case("MatMulInteger", unsigned("n", "w"), unsigned("w", 3), zero, np.uint8([1, 2, 3]))
    yield case("ConvInteger", unsigned("n", 2, "h", "w"), unsigned(3, 2, 2, 2), zero, pads=[1, 0, 0, 1])
    scale = f32(1 / 16)
    yield case("QLinearMatMul", unsigned("n", "w"), scale, zero, unsigned("w", 3), scale, zero, f32(2), zero)
    yield case(
        "QLinearConv",
        unsigned("n", 2, "h", "w"),
        scale,
        zero,
        unsigned(2, 2, 2, 2),
        f32([0.125, 0.25]),
        zero,
        f32(4),
        zero,
        np.int32([50, -70]),
    )


def recurrent_layers():
    lengths = whole("n", low=0, high=4, dtype=np.int32)
    for name, gates in (("RNN", 1), ("GRU", 3), ("LSTM", 4)):

        def layer(directions, *others, name=name, gates=gates, **attributes):
            x, w, r = real("h", "n", 3), weights(directions, gates * 5, 3), weights(directions, gates * 5, 5) / 2
            outputs = 3 if name == "LSTM" else 2
            return case(name, x, w, r, *others, outputs=outputs, empty=False, hidden_size=5, **attributes)

        given_state = [weights(2, gates * 10), lengths, *[real(2, "n", 5)] * (2 if name == "LSTM" else 1)]
        yield layer(1)
        yield layer(1, real(1, gates * 10), direction="reverse")
        yield layer(2, *given_state, direction="bidirectional")
        yield layer(2, *given_state, direction="bidirectional", clip=0.7)
        if name == "RNN":
            for pair in (["Relu", "Softplus"], ["Softsign", "Sigmoid"], ["Elu", "ThresholdedRelu"]):
                yield layer(2, direction="bidirectional", activations=pair, activation_alpha=[0.5, 0.3])
        elif name == "GRU":
            yield layer(2, *given_state, direction="bidirectional", linear_before_reset=1)
            yield layer(1, weights(1, 30), activations=["Sigmoid", "Softsign"], linear_before_reset=1)
        else:
            yield layer(2, *given_state, weights(2, 15), direction="bidirectional")
            yield layer(1, input_forget=1)
            yield layer(
                2,
                direction="bidirectional",
                activations=["HardSigmoid", "Tanh", "LeakyRelu", "Sigmoid", "ScaledTanh", "Affine"],
                activation_alpha=[0.3, 0.1, 0.9, 0.6],
                activation_beta=[0.4, 1.2, 0.2],
            )


def detection():
    boxes, scores = real("n", "w", 4), real("n", 3, "w")
    tied = whole("n", 2, "w", low=0, high=2, dtype=np.float32)
    yield case("NonMaxSuppression", boxes, scores, [2], f32([0.1]), empty=False)
    yield case("NonMaxSuppression", boxes, tied, given([HIGHEST]), real(1, low=0, high=0.5), f32([0]), empty=False)
    yield case(
        "NonMaxSuppression", real("n", "w", 4, low=0.5), scores, [9], f32([0.2]), center_point_box=1, empty=False
    )
    yield case("NonMaxSuppression", boxes, scores, empty=False)
    for least in (2.0, 9.0):
        yield case("NonMaxSuppression", real(2, 2500, 4), real(2, 2, 2500), [40], f32([0.3]), f32([least]))


def ngrams():
    pool = {"pool_int64s": [2, 0, 1, 0, 1, 2, 2, 1, 0, 0, 1, 2], "ngram_counts": [0, 3, 9], "max_gram_length": 3}
    pool |= {"ngram_indexes": [6, 0, 1, 5, 2, 4, 3], "weights": [0.5, 1.0, 1.5, 2.0, 2.5, 3.0, 3.5], "empty": False}
    yield case(
        "TfIdfVectorizer", whole("n", "w", low=0, high=2), mode="TF", min_gram_length=1, max_skip_count=2, **pool
    )
    yield case("TfIdfVectorizer", whole("n", low=0, high=2), mode="IDF", min_gram_length=1, max_skip_count=0, **pool)
    yield case("TfIdfVectorizer", whole("w", low=0, high=2), mode="TFIDF", min_gram_length=2, max_skip_count=9, **pool)


def signals():
    for name in ("HannWindow", "HammingWindow", "BlackmanWindow"):
        yield case(name, given(9), periodic=0)
    yield case("DFT", real("n", "w", 1), onesided=1)
    yield case("DFT", real("n", "w", 2, 2), 6, opset=17, inverse=1)
    yield case("STFT", real("n", 16, 1), 3, weights(4), 4)
    yield case("MelWeightMatrix", 8, 64, 8000, f32(20), f32(3900))


FAMILIES = (
    elementwise,
    activations,
    generators,
    shapes,
    slices,
    indexing,
    reductions,
    matrices,
    windows,
    norms,
    resampling,
    attention,
    quantization,
    recurrent_layers,
    detection,
    ngrams,
    signals,
)
CASES = [one for family in FAMILIES for one in family()]
