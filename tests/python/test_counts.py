"""Sizes that depend on the data stay on the GPU, so a detector is one stage."""

import numpy as np
import onnx
import pytest
from text_models import Example, each, real

import ingot


def boxes(count):
    return np.concatenate([real(1, count, 2) * 4, real(1, count, 2) * 4 + 2 + real(1, count, 1)], axis=2)


def scores(share, *shape):
    return real(*shape) - 1 + 2 * np.float32(share)


DETECTORS = {
    "by_class": Example(
        """g (float[1, 3000, 4] boxes, float[1, 5, 3000] scores) => (float[k, 4] kept, float[k] best, int64[k] label)
        <int64[1] most = {40}, float[1] overlap = {0.3}, float[1] least = {0}, int64 zero = {0}, int64 one = {1},
         int64 two = {2}> {
            chosen = NonMaxSuppression(boxes, scores, most, overlap, least)
            label = Gather<axis = 1>(chosen, one)
            index = Gather<axis = 1>(chosen, two)
            first = Gather(boxes, zero)
            kept = Gather(first, index)
            best = GatherND(scores, chosen)
        }""",
        [[boxes(3000), scores(share, 1, 5, 3000)] for share in (0.05, 0, 0.9, 0.002)],
    ),
    "filtered_first": Example(
        """g (float[1, 3000, 4] boxes, float[3000] scores) => (float[k, 4] kept, float[25, 4] padded)
        <int64[1] all = {9223372036854775807}, float[1] overlap = {0.3}, float least = {0}, int64 two = {2},
         int64 zero = {0}, int64[1] start = {0}, int64[1] most = {25}, int64[2] outer = {0, 1},
         int64[2] none = {0, 0}> {
            passes = Greater(scores, least)
            where = NonZero(passes)
            places = Gather(where, zero)
            some = Gather<axis = 1>(boxes, places)
            ranks = Gather(scores, places)
            ranks3 = Unsqueeze(ranks, outer)
            chosen = NonMaxSuppression(some, ranks3, all, overlap)
            index = Gather<axis = 1>(chosen, two)
            first = Slice(index, start, most)
            flat = Gather(some, zero)
            kept = Gather(flat, first)
            count = Shape(first)
            missing = Sub(most, count)
            pads = Concat<axis = 0>(none, missing, start)
            padded = Pad(kept, pads)
        }""",
        [[boxes(3000), scores(share, 3000)] for share in (0.05, 0, 0.9, 0.002)],
    ),
}


@each(DETECTORS)
def test_a_detector_agrees_with_onnx_runtime(example, device, tmp_path):
    example.check_built_and_loaded(device, tmp_path)


@each(DETECTORS)
@pytest.mark.parametrize("target", ["sm_90a", "sm_86"])
def test_a_detector_is_one_stage(example, target, cli, tmp_path):
    onnx.save(example.model, tmp_path / "model.onnx")
    assert cli.json("inspect", tmp_path / "model.onnx", "--target", target)["stages"] == 1


def test_a_counted_output_outlives_later_runs(device):
    example = DETECTORS["by_class"]
    engine = ingot.build(example.model, device=device)
    runs = [dict(zip(["boxes", "scores"], values, strict=True)) for values in example.runs]
    first = engine.run(runs[0])
    copy = first["kept"].copy()
    engine.run(runs[2])
    np.testing.assert_array_equal(first["kept"], copy)


def test_what_a_bound_would_make_huge_waits_for_the_count(device, cli, tmp_path):
    example = Example(
        """g (float[200000] x) => (float[k, k] y) <float least = {0.999}, int64[1] first = {0}, int64[1] last = {1}> {
            passes = Greater(x, least)
            some = Compress(x, passes)
            row = Unsqueeze(some, first)
            column = Unsqueeze(some, last)
            y = Sub(row, column)
        }""",
        [[real(200000)]],
    )
    example.check(ingot.build(example.model, device=device))
    onnx.save(example.model, tmp_path / "model.onnx")
    assert cli.json("inspect", tmp_path / "model.onnx", "--target", "sm_90a")["stages"] == 2
