"""TensorRT's plugin nodes in NumPy, read from the READMEs of its release 9.3 and, where they are silent, its source.

A function takes a node's inputs in order and its attributes by name, and returns the list of its outputs. They are
loops over single boxes and pixels, so that they share no trick with the importer.
"""

import itertools
import math

import numpy as np


def normalised(x, axes, epsilon):
    x = x.astype(np.float64)
    return (x - x.mean(axes, keepdims=True)) / np.sqrt(x.var(axes, keepdims=True) + epsilon)


def per_channel(values, x):
    return np.reshape(values, [-1] + [1] * (x.ndim - 2))


def group_norm(x, gamma, beta, *, num_groups=1, eps=1e-5):
    y = normalised(x.reshape(len(x), num_groups, -1), 2, eps).reshape(x.shape)
    return [(y * per_channel(gamma, x) + per_channel(beta, x)).astype(x.dtype)]


def instance_norm(x, *, epsilon, bias, scale=None, scales=None, relu=0, alpha=0.0):
    scales = scale if scales is None else scales  # The README has the one name, and the source the other.
    y = normalised(x, tuple(range(2, x.ndim)), epsilon) * per_channel(scales, x) + per_channel(bias, x)
    return [(np.where(y < 0, alpha * y, y) if relu else y).astype(x.dtype)]


def prior_box(features, image, *, minSize, variance, offset, maxSize=(), aspectRatios=(), **options):
    rows, columns = features.shape[2:]
    height, width = options.get("imgH") or image.shape[2], options.get("imgW") or image.shape[3]
    step_y, step_x = options.get("stepH") or height / rows, options.get("stepW") or width / columns
    ratios = [1.0]
    for ratio in aspectRatios:
        if all(abs(ratio - known) >= 1e-6 for known in ratios):
            ratios += [ratio, 1 / ratio] if options.get("flip") else [ratio]
    sizes = []
    for index, least in enumerate(minSize):
        sizes.append((least, least))
        if maxSize:
            sizes.append((math.sqrt(least * maxSize[index]),) * 2)
        sizes += [(least * math.sqrt(ratio), least / math.sqrt(ratio)) for ratio in ratios[1:]]
    boxes = []
    for row, column, (w, h) in itertools.product(range(rows), range(columns), sizes):
        x, y = (column + offset) * step_x, (row + offset) * step_y
        boxes += [(x - w / 2) / width, (y - h / 2) / height, (x + w / 2) / width, (y + h / 2) / height]
    both = np.array([np.clip(boxes, 0, 1) if options.get("clip") else boxes, list(variance) * (len(boxes) // 4)])
    return [np.tile(both[None, :, :, None], (len(features), 1, 1, 1)).astype(np.float32)]


def ordered(box):
    return np.concatenate([np.minimum(box[:2], box[2:]), np.maximum(box[:2], box[2:])])


def overlap(a, b, margin=0):
    """Intersection over union, with a margin added to every width and height."""
    common = np.prod(np.maximum(np.minimum(a[2:], b[2:]) - np.maximum(a[:2], b[:2]) + margin, 0))
    areas = np.prod(a[2:] - a[:2] + margin) + np.prod(b[2:] - b[:2] + margin)
    return common / (areas - common) if common > 0 else 0


def best_first(found):
    """Of tuples that start with a score. The sort is stable."""
    return sorted(found, key=lambda one: -one[0])


def survivors(found, hides):
    kept = []
    for one in found:
        if not any(hides(better, one) for better in kept):
            kept.append(one)
    return kept


def detections(images, limit, dtype, classes):
    """The four outputs from each image's (score, box, class). `classes` fills what is left of the last."""
    counts = np.zeros((len(images), 1), np.int32)
    boxes, scores = np.zeros((len(images), limit, 4), dtype), np.zeros((len(images), limit), dtype)
    labels = np.full(scores.shape, classes)
    for image, found in enumerate(images):
        for place, one in enumerate(found[:limit]):
            scores[image, place], boxes[image, place], labels[image, place] = one
            counts[image] += 1
    return [counts, boxes, scores, labels]


def efficient_nms(boxes, scores, anchors=None, *, score_threshold, iou_threshold, max_output_boxes, **options):
    dtype = scores.dtype
    boxes = (boxes[:, :, None] if boxes.ndim == 3 else boxes).astype(np.float64)
    scores = scores.reshape(scores.shape[:3]).astype(np.float64)
    if options["score_activation"]:
        scores = 1 / (1 + np.exp(-scores))

    def corners(image, index, label):
        box = boxes[image, index, label % boxes.shape[2]]
        anchor = None if anchors is None else anchors[image % len(anchors), index].astype(np.float64)
        if options["box_coding"] == 0:
            return box if anchor is None else ordered(box) + ordered(anchor)
        centre, size = box[:2], box[2:]
        if anchor is not None:
            centre, size = centre * anchor[2:] + anchor[:2], np.exp(size) * anchor[2:]
        return np.concatenate([centre - size / 2, centre + size / 2])

    def hides(a, b):
        is_rival = options.get("class_agnostic") or a[2] == b[2]
        return is_rival and overlap(ordered(a[1]), ordered(b[1])) >= iou_threshold

    images = []
    for image, table in enumerate(scores):
        found = [
            (score, corners(image, index, label), label)
            for (index, label), score in np.ndenumerate(table)
            if score >= score_threshold and label != options["background_class"]
        ]
        images.append(survivors(best_first(found)[:4096], hides))
    return detections(images, max_output_boxes, dtype, np.int32(0))


def batched_nms(boxes, scores, *, numClasses, topK, keepTopK, scoreThreshold, iouThreshold, **options):
    dtype = scores.dtype
    boxes, scores = boxes.astype(np.float64), scores.reshape(scores.shape[:3]).astype(np.float64)
    is_normalised = options.get("isNormalized", 1)
    margin = 1 if not is_normalised and options.get("caffeSemantics", 1) else 0

    def hides(a, b):
        return overlap(ordered(a[1]), ordered(b[1]), margin) > iouThreshold

    images = []
    for image, table in enumerate(scores):
        kept = []
        for label in set(range(numClasses)) - {options["backgroundLabelId"]}:
            own = boxes[image, :, 0 if options["shareLocation"] else label]
            found = [(score, box, label) for score, box in zip(table[:, label], own, strict=True)]
            kept += survivors(best_first(one for one in found if one[0] > scoreThreshold)[:topK], hides)
        if is_normalised and options.get("clipBoxes", 1):
            kept = [(score, np.clip(box, 0, 1), label) for score, box, label in kept]
        images.append(best_first(kept))
    return detections(images, keepTopK, dtype, dtype.type(-1))


def pyramid_anchors(height, width):
    """For each of the levels 2 to 6, its anchors as [y1, x1, y2, x2]."""
    levels = []
    for stride in (4, 8, 16, 32, 64):
        centres = itertools.product(range(stride // 2, height, stride), range(stride // 2, width, stride))
        halves = [4 * stride * np.array(shape) for shape in [(1, 1), (0.7, 1.4), (1.4, 0.7)]]
        levels.append([np.concatenate([centre - half, centre + half]) for centre in centres for half in halves])
    return levels


def propose_roi(*inputs, prenms_topk, keep_topk, fg_threshold, iou_threshold, image_size=(3, 832, 1344)):
    levels = pyramid_anchors(*image_size[1:])
    if len(inputs) == 2:
        ends = np.cumsum([len(anchors) for anchors in levels])[:-1]
        scores, deltas = np.split(inputs[0][:, :, 1:], ends, 1), np.split(inputs[1], ends, 1)
    else:
        deltas, scores = inputs[0::2], inputs[1::2]

    def refined(anchor, delta):
        size = anchor[2:] - anchor[:2] + 1
        centre = anchor[:2] + size / 2 + delta[:2] * size
        size = size * np.exp(np.minimum(delta[2:], math.log(1000 / 16)))
        last = np.array(image_size[1:]) - 1
        return np.concatenate([np.clip(centre - size / 2, 0, last), np.clip(centre + size / 2 - 1, 0, last)])

    result = np.zeros((len(inputs[0]), keep_topk, 4), inputs[0].dtype)
    for image, proposals in enumerate(result):
        kept = []
        for anchors, score, delta in zip(levels, scores, deltas, strict=True):
            every = zip(score[image].ravel(), anchors, delta[image, :, :, 0].astype(np.float64), strict=True)
            found = [(s, refined(a, d)) for s, a, d in best_first(every)[:prenms_topk] if s >= fg_threshold]
            kept += survivors(found, lambda a, b: overlap(a[1], b[1]) > iou_threshold)
        for place, (_, box) in enumerate(best_first(kept)[:keep_topk]):
            proposals[place] = box
    return [result]


def sampled(planes, y, x):
    """Bilinear over the last two axes, with zeros all around."""
    total = np.zeros(planes.shape[:-2])
    for row, column in itertools.product([math.floor(y), math.floor(y) + 1], [math.floor(x), math.floor(x) + 1]):
        if 0 <= row < planes.shape[-2] and 0 <= column < planes.shape[-1]:
            total += planes[..., row, column].astype(np.float64) * (1 - abs(y - row)) * (1 - abs(x - column))
    return total


def crop_and_resize(rois, *maps, pooled_size, image_size=(3, 832, 1344)):
    """TensorRT writes nothing for a region that is empty or leaves the image. Here that is zeros."""
    result = np.zeros((*rois.shape[:2], maps[0].shape[1], pooled_size, pooled_size), maps[0].dtype)
    for image, index in np.ndindex(rois.shape[:2]):
        y1, x1, y2, x2 = map(float, rois[image, index])
        if not (0 <= y1 < y2 <= image_size[1] and 0 <= x1 < x2 <= image_size[2]):
            continue
        level = sum((y2 - y1) * (x2 - x1) > side**2 for side in (112, 224, 448, 896))
        planes, stride = maps[level][image], 4 << level
        for row, column in np.ndindex(pooled_size, pooled_size):
            y = min((y1 + (y2 - y1) * (row + 0.5) / pooled_size) / stride, planes.shape[1] - 1)
            x = min((x1 + (x2 - x1) * (column + 0.5) / pooled_size) / stride, planes.shape[2] - 1)
            result[image, index, :, row, column] = sampled(planes, y, x)
    return [result]


def deformable_attention(value, shapes, starts, locations, weights):
    result = np.zeros((*weights.shape[:3], value.shape[3]))
    for image, query, head, level, point in np.ndindex(weights.shape):
        (height, width), start = shapes[level], starts[level]
        planes = value[image, start : start + height * width, head].T.reshape(-1, height, width)
        x, y = locations[image, query, head, level, point].astype(np.float64)
        weight = weights[image, query, head, level, point]
        result[image, query, head] += weight * sampled(planes, y * height - 0.5, x * width - 0.5)
    return [result.astype(value.dtype)]


def deformable_convolution(x, offset, mask, weight, bias=None, *, group=1, deformable_group=1, **window):
    usual = {"stride": (1, 1), "padding": (0, 0), "dilation": (1, 1)}
    stride, padding, dilation = (np.flip(window.get(name, usual[name])) for name in usual)  # They give the width first.
    kernel = weight.shape[2:]
    offset = offset.reshape(len(x), deformable_group, *kernel, 2, *offset.shape[2:])
    mask = mask.reshape(len(x), deformable_group, *kernel, *mask.shape[2:])
    result = np.zeros((len(x), len(weight), *mask.shape[4:]))
    for image, row, column, i, j in np.ndindex(len(x), *mask.shape[4:], *kernel):
        place = stride * (row, column) - padding + dilation * (i, j)
        taps = [
            sampled(planes, *(place + offset[image, part, i, j, :, row, column])) * mask[image, part, i, j, row, column]
            for part, planes in enumerate(np.split(x[image], deformable_group))
        ]
        pairs = zip(np.split(weight[:, :, i, j], group), np.split(np.concatenate(taps), group), strict=True)
        result[image, :, row, column] += np.concatenate([filters @ channels for filters, channels in pairs])
    return [(result if bias is None else result + per_channel(bias, result)).astype(x.dtype)]


def layer_norm(x, gamma, beta):
    return normalised(x, -1, 1e-12) * np.ravel(gamma) + np.ravel(beta)


def embed_layer_norm(ids, segments, mask_or_starts, longest=None, **attributes):
    """The second output of the variable-length form means nothing, and is left out."""
    gamma, beta = (attributes[f"bert_embeddings_layernorm_{name}"] for name in ("gamma", "beta"))
    words, types, positions = (
        np.reshape(attributes[f"bert_embeddings_{name}_embeddings"], (-1, np.size(gamma)))
        for name in ("word", "token_type", "position")
    )
    if longest is None:
        places = np.arange(len(ids))[:, None]
        lengths = [np.array([[[*column, 0].index(0)] for column in mask_or_starts.T], np.int32)]
    else:
        places, lengths = np.concatenate([np.arange(length) for length in np.diff(mask_or_starts)]), []
    y = layer_norm(words[ids] + types[segments] + positions[places], gamma, beta)
    return [y[..., None, None].astype(np.float32), *lengths]


def skip_layer_norm(x, skip, *, gamma, beta, bias=0, **_):
    rows = (x.astype(np.float64) + skip).reshape(-1, np.size(gamma)) + np.ravel(bias)
    return [layer_norm(rows, gamma, beta).reshape(x.shape).astype(x.dtype)]


def attended(rows, heads, keys):
    """One sequence, [length, heads * 3 * size], of which the first `keys` are seen."""
    q, k, v = rows.reshape(len(rows), heads, 3, -1).astype(np.float64).transpose(2, 1, 0, 3)
    weights = np.exp(q @ k[:, :keys].transpose(0, 2, 1) / math.sqrt(q.shape[2]))
    return (weights / weights.sum(2, keepdims=True) @ v[:, :keys]).transpose(1, 0, 2).reshape(len(rows), -1, 1, 1)


def qkv_to_context(x, mask=None, starts=None, longest=None, *, num_heads, has_mask, var_seqlen=0, **_):
    if var_seqlen:
        parts = [attended(x[start:end], num_heads, None) for start, end in itertools.pairwise(starts) if end > start]
        return [np.concatenate(parts).astype(x.dtype)]
    lengths = mask.ravel() if has_mask else [None] * x.shape[1]
    return [np.stack([attended(x[:, at], num_heads, keys) for at, keys in enumerate(lengths)], 1).astype(x.dtype)]


REFERENCES = {
    "BatchedNMSDynamic_TRT": batched_nms,
    "CustomEmbLayerNormPluginDynamic": embed_layer_norm,
    "CustomQKVToContextPluginDynamic": qkv_to_context,
    "CustomSkipLayerNormPluginDynamic": skip_layer_norm,
    "EfficientNMS_TRT": efficient_nms,
    "GroupNormalizationPlugin": group_norm,
    "InstanceNormalization_TRT": instance_norm,
    "ModulatedDeformConv2d": deformable_convolution,
    "MultilevelCropAndResize_TRT": crop_and_resize,
    "MultilevelProposeROI_TRT": propose_roi,
    "MultiscaleDeformableAttnPlugin_TRT": deformable_attention,
    "PriorBox_TRT": prior_box,
}
