"""A detector with YOLOv8's architecture and seeded weights, whose graph holds its decoding and its suppression."""

import warnings
from pathlib import Path
from typing import Any, NamedTuple

import torch
import torchvision
from torch import nn

from bench import models

WIDTHS = {"yolo_n": 16, "yolo_s": 32}
STRIDES = (8, 16, 32)
CLASSES = 80
BINS = 16
LEAST_SCORE = 0.25
MOST_OVERLAP = 0.45
MOST_PER_CLASS = 100
MOST_IN_ALL = 300
CLASS_OFFSET = 2048.0  # More than the span of all boxes, so that those of two classes never meet.
ANCHORS_PER_CANDIDATE = 20


class Detections(NamedTuple):
    boxes: torch.Tensor
    scores: torch.Tensor
    classes: torch.Tensor


def convolution(inputs: int, outputs: int, size: int = 1, stride: int = 1) -> nn.Module:
    layer = nn.Conv2d(inputs, outputs, size, stride, size // 2, bias=False)
    return nn.Sequential(layer, nn.BatchNorm2d(outputs, eps=1e-3), nn.SiLU())


class C2f(nn.Module):
    def __init__(self, inputs: int, outputs: int, depth: int = 1, residual: bool = False) -> None:
        super().__init__()
        self.width, self.residual = outputs // 2, residual
        self.first = convolution(inputs, outputs)
        self.blocks = nn.ModuleList(
            nn.Sequential(*(convolution(self.width, self.width, 3) for _ in range(2))) for _ in range(depth)
        )
        self.last = convolution((2 + depth) * self.width, outputs)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        parts = list(self.first(x).split([self.width, self.width], 1))
        for block in self.blocks:
            parts.append(parts[-1] + block(parts[-1]) if self.residual else block(parts[-1]))
        return self.last(torch.cat(parts, 1))


class Sppf(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.first, self.last = convolution(width, width // 2), convolution(2 * width, width)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        parts = [self.first(x)]
        for _ in range(3):
            parts.append(nn.functional.max_pool2d(parts[-1], 5, 1, 2))
        return self.last(torch.cat(parts, 1))


def stage(inputs: int, depth: int) -> nn.Module:
    return nn.Sequential(convolution(inputs, 2 * inputs, 3, 2), C2f(2 * inputs, 2 * inputs, depth, residual=True))


def branch(inputs: int, width: int, outputs: int) -> nn.Module:
    return nn.Sequential(convolution(inputs, width, 3), convolution(width, width, 3), nn.Conv2d(width, outputs, 1))


class Network(nn.Module):
    """Up to the head's last convolutions: for each stride, a map of distances' bins and one of classes' logits."""

    def __init__(self, width: int) -> None:
        super().__init__()
        fine, middle, coarse = widths = 4 * width, 8 * width, 16 * width
        self.to_fine = nn.Sequential(convolution(3, width, 3, 2), stage(width, 1), stage(2 * width, 2))
        self.to_middle = stage(fine, 2)
        self.to_coarse = nn.Sequential(stage(middle, 1), Sppf(coarse))
        self.upsample = nn.Upsample(scale_factor=2)
        self.top_down = nn.ModuleList([C2f(coarse + middle, middle), C2f(middle + fine, fine)])
        self.downsample = nn.ModuleList([convolution(fine, fine, 3, 2), convolution(middle, middle, 3, 2)])
        self.bottom_up = nn.ModuleList([C2f(fine + middle, middle), C2f(middle + coarse, coarse)])
        self.box_branches = nn.ModuleList(branch(each, 4 * BINS, 4 * BINS) for each in widths)
        self.class_branches = nn.ModuleList(branch(each, max(fine, CLASSES), CLASSES) for each in widths)

    def forward(self, images: torch.Tensor) -> list[tuple[torch.Tensor, torch.Tensor]]:
        fine = self.to_fine(images)
        middle = self.to_middle(fine)
        coarse = self.to_coarse(middle)
        middle = self.top_down[0](torch.cat([self.upsample(coarse), middle], 1))
        fine = self.top_down[1](torch.cat([self.upsample(middle), fine], 1))
        middle = self.bottom_up[0](torch.cat([self.downsample[0](fine), middle], 1))
        coarse = self.bottom_up[1](torch.cat([self.downsample[1](middle), coarse], 1))
        levels = zip((fine, middle, coarse), self.box_branches, self.class_branches, strict=True)
        return [(boxes(features), classes(features)) for features, boxes, classes in levels]


class Suppression(torch.autograd.Function):
    """ONNX's NonMaxSuppression on one image: a row of (image, class, box) for each detection."""

    @staticmethod
    def forward(context: Any, boxes: torch.Tensor, scores: torch.Tensor) -> torch.Tensor:
        rows = []
        for label, column in enumerate(scores[0]):
            (passed,) = torch.where(column > LEAST_SCORE)
            kept = passed[torchvision.ops.nms(boxes[0, passed], column[passed], MOST_OVERLAP)[:MOST_PER_CLASS]]
            rows.append(torch.stack([torch.zeros_like(kept), torch.full_like(kept, label), kept], 1))
        return torch.cat(rows)

    @staticmethod
    def symbolic(graph: Any, boxes: Any, scores: Any) -> Any:
        limits = MOST_PER_CLASS, MOST_OVERLAP, LEAST_SCORE
        constants = [graph.op("Constant", value_t=torch.tensor([limit])) for limit in limits]
        return graph.op("NonMaxSuppression", boxes, scores, *constants)


def per_class(boxes: torch.Tensor, scores: torch.Tensor) -> Detections:
    selected = Suppression.apply(boxes, scores)
    classes, anchors = selected[:, 1], selected[:, 2]
    return Detections(boxes[0][anchors], scores[0][classes, anchors], classes)


def best_class(boxes: torch.Tensor, scores: torch.Tensor) -> Detections:
    best, classes = scores[0].max(0)
    passed = best > LEAST_SCORE
    boxes, best, classes = boxes[0][passed], best[passed], classes[passed]
    kept = torchvision.ops.nms(boxes + classes[:, None] * CLASS_OFFSET, best, MOST_OVERLAP)[:MOST_IN_ALL]
    return Detections(boxes[kept], best[kept], classes[kept])


SELECTIONS = {"per_class": per_class, "best_class": best_class}


class Detector(nn.Module):
    def __init__(self, network: Network, side: int, form: str) -> None:
        super().__init__()
        self.network, self.select = network, SELECTIONS[form]
        cells = [torch.cartesian_prod(*[torch.arange(side // stride) + 0.5] * 2).flip(1).T for stride in STRIDES]
        strides = [torch.full((each.shape[1],), float(stride)) for each, stride in zip(cells, STRIDES, strict=True)]
        self.register_buffer("centres", torch.cat(cells, 1))
        self.register_buffer("strides", torch.cat(strides))
        self.register_buffer("distances", torch.arange(float(BINS)).view(BINS, 1))

    def decode(self, images: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        """The corners [1, anchors, 4] and the scores [1, classes, anchors]."""
        maps = [torch.cat(pair, 1).view(1, 4 * BINS + CLASSES, -1) for pair in self.network(images)]
        bins, logits = torch.cat(maps, 2).split([4 * BINS, CLASSES], 1)
        before, after = (bins.view(1, 4, BINS, -1).softmax(2) * self.distances).sum(2).split([2, 2], 1)
        corners = torch.cat([self.centres - before, self.centres + after], 1) * self.strides
        return corners.transpose(1, 2), logits.sigmoid()

    def forward(self, images: torch.Tensor) -> tuple[torch.Tensor, ...]:
        return tuple(self.select(*self.decode(images)))


class Cut(nn.Module):
    """Every convolution, and then one number that depends on them all."""

    def __init__(self, network: Network) -> None:
        super().__init__()
        self.network = network

    def forward(self, images: torch.Tensor) -> torch.Tensor:
        first, *others = (each[:, :1, :1, :1] for pair in self.network(images) for each in pair)
        return sum(others, first)


def scene(side: int) -> torch.Tensor:
    """Rectangles of flat colour. In noise, neighbouring anchors would not agree and nothing would be suppressed."""
    image = torch.rand(1, 3, 1, 1).repeat(1, 1, side, side)
    for _ in range(24):
        (top, left), (height, width) = torch.randint(side, (2,)), torch.randint(side // 16, side // 3, (2,))
        image[:, :, top : top + height, left : left + width] = torch.rand(3, 1, 1)
    return image + 0.02 * torch.randn_like(image)


def set_class_biases(network: Network, images: torch.Tensor) -> None:
    """So that a few of each stride's scores pass, with the threshold in the widest gap near there."""
    for (_, logits), layers in zip(network(images), network.class_branches, strict=True):
        count = max(logits[0, 0].numel() // ANCHORS_PER_CANDIDATE, 4)
        near = logits.flatten().topk(count + count // 4 + 1).values[count - count // 4 :]
        gap = int(near.diff().argmin())
        layers[-1].bias += torch.tensor(LEAST_SCORE).logit() - near[gap : gap + 2].mean()


def load(name: str, side: int) -> tuple[Network, torch.Tensor]:
    """The network, and the image to time it on."""
    torch.manual_seed(1)  # With 0, one overlap is so near its limit that FP32 has two right answers.
    network, images = Network(WIDTHS[name]).requires_grad_(False), scene(side)
    for key, parameter in network.named_parameters():
        models.keep_variance(key, parameter)
        models.initialise(key, parameter)
    for module in network.modules():
        if isinstance(module, nn.BatchNorm2d):
            # Around zero, so many random layers would magnify a rounding error far more than trained ones do.
            module.bias += 1
    models.calibrate_batch_norms(network, torch.cat([images, scene(side)]))
    set_class_biases(network.eval(), images)
    return network, images


def export(model: nn.Module, images: torch.Tensor, path: Path) -> Path:
    names = list(Detections._fields) if isinstance(model, Detector) else ["number"]
    with warnings.catch_warnings(), torch.no_grad():
        warnings.simplefilter("ignore")
        torch.onnx.export(
            model.eval(),
            (images,),
            str(path),
            input_names=["images"],
            output_names=names,
            dynamic_axes={name: {0: "detections"} for name in names if name in Detections._fields},
            opset_version=18,
            dynamo=False,
        )
    return path
