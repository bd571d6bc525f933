"""Judges a detector's answer by the FP32 module's."""

from collections.abc import Mapping
from typing import Any

import torch
from torchvision.ops import box_iou

from bench import yolo
from bench.yolo import Detections

SLACK = {"fp16": 2.5e-2, "fp32": 2e-4}
"""For a score, an overlap, and a corner as a share of its box's size."""


def detections_of(outputs: Mapping[str, Any]) -> Detections:
    return Detections(*(torch.from_dlpack(outputs[name]).cpu() for name in Detections._fields))


def distances(found: Detections, boxes: torch.Tensor, scores: torch.Tensor) -> torch.Tensor:
    """From each detection to each of `boxes`, whose score in that detection's class is in `scores`."""
    corners = (found.boxes[:, None] - boxes).abs().amax(2) / (boxes[:, 2:] - boxes[:, :2]).mean(1)
    return torch.maximum(corners, (found.scores[:, None] - scores).abs())


def exact_fault(found: Detections, expected: Detections) -> str | None:
    """The same detections in the same order, but that two of all but equal scores may change places."""
    if len(found.scores) != len(expected.scores):
        return f"{len(found.scores)} detections, not {len(expected.scores)}"
    slack = SLACK["fp32"]
    same = (distances(found, expected.boxes, expected.scores) <= slack) & (found.classes[:, None] == expected.classes)
    if missing := int((~same.any(0)).sum()):
        return f"{missing} of the module's detections are missing"
    return None if (found.scores - expected.scores).abs().max() <= slack else "the detections are in another order"


def tolerant_fault(found: Detections, boxes: torch.Tensor, scores: torch.Tensor, form: str, slack: float) -> str | None:
    """Whether suppression could give `found` from values within `slack` of `boxes` and `scores`, as `decode` has them.

    One borderline box changes the fate of its neighbours, so two right answers need not share all their detections.
    The limits on the number of detections are taken not to be reached.
    """
    boxes, scores = boxes[0], scores[0]
    if not len(found.scores) or not 0 <= found.classes.min() <= found.classes.max() < len(scores):
        return "there are no detections, or their classes are out of range"
    # Below these scores an anchor does not take part in a class.
    least = scores.amax(0) - 2 * slack if form == "best_class" else torch.zeros(len(boxes))
    takes_part = scores[found.classes] >= least

    is_known = ((distances(found, boxes, scores[found.classes]) <= slack) & takes_part).any(1)
    if count := int((~is_known | (found.scores < yolo.LEAST_SCORE - slack)).sum()):
        return f"{count} detections are not among the module's candidates"

    overlapping = box_iou(found.boxes, found.boxes).triu(1) > yolo.MOST_OVERLAP + slack
    if count := int((overlapping & (found.classes[:, None] == found.classes)).sum()):
        return f"{count} pairs of detections overlap"

    covers = box_iou(found.boxes, boxes) > yolo.MOST_OVERLAP - slack
    covers &= takes_part & (found.scores[:, None] >= scores[found.classes] - slack)
    is_covered = torch.zeros_like(scores).index_add(0, found.classes, covers.float()) > 0
    is_certain = scores > yolo.LEAST_SCORE + slack
    if form == "best_class":
        is_covered, is_certain = is_covered.any(0), is_certain.any(0)
    if count := int((is_certain & ~is_covered).sum()):
        return f"{count} candidates are neither detected nor suppressed"
    return None
