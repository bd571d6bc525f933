"""What is measured. Nothing here imports PyTorch."""

import dataclasses

EXPORTERS = ("script", "dynamo")
OUTPUT = "output"
UNTUNED_MODELS = ("convnext_t", "mobilenet_v3", "swin_t")
"""They show whether the speed carries over, so no tactic or rule may be fitted to them."""


@dataclasses.dataclass(frozen=True)
class Workload:
    model: str
    batch: int
    length: int | None = None
    """Tokens in a row or to generate, or the side of a detector's image; None for a classifier of images."""

    @property
    def name(self) -> str:
        return f"{self.model}-{self.batch}" + (f"x{self.length}" if self.length else "")


WORKLOADS = {
    workload.name: workload
    for workload in (
        Workload("resnet50", 1),
        Workload("efficientnet_b0", 1),
        Workload("vit_b16", 1),
        Workload("bert_base", 1, 128),
        Workload("minilm", 1, 128),
        Workload("resnet50", 32),
        Workload("efficientnet_b0", 32),
        Workload("vit_b16", 32),
        Workload("bert_base", 32, 384),
        Workload("minilm", 32, 128),
        *(Workload(model, batch) for batch in (1, 32) for model in UNTUNED_MODELS),
    )
}


@dataclasses.dataclass(frozen=True)
class Export:
    """One ONNX file of a workload's model."""

    workload: Workload
    exporter: str
    dynamic: bool = False
    form: str | None = None
    """For a decoder: "plain", or "masked" if it takes an attention mask."""

    @property
    def name(self) -> str:
        return "-".join(
            filter(None, [self.workload.name, self.exporter, "dynamic" if self.dynamic else None, self.form])
        )
