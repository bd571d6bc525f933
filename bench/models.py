"""The workloads as PyTorch modules: public architectures with seeded weights, so nothing is downloaded."""

import warnings
from pathlib import Path
from typing import Any

import torch

from bench.workloads import OUTPUT, Workload

Inputs = dict[str, torch.Tensor]

TIMM_NAMES = {
    "resnet50": "resnet50",
    "efficientnet_b0": "efficientnet_b0",
    "vit_b16": "vit_base_patch16_224",
    "convnext_t": "convnext_tiny",
    "mobilenet_v3": "mobilenetv3_large_100",
    "swin_t": "swin_tiny_patch4_window7_224",
}
# Their first stages are so narrow that with the usual deviation of 0.02 a branch adds next to nothing.
NARROW_MODELS = ("convnext_t", "swin_t")
BERT_SIZES: dict[str, dict[str, int]] = {
    "bert_base": {},
    "minilm": {"hidden_size": 384, "intermediate_size": 1536, "num_attention_heads": 12, "num_hidden_layers": 6},
}
IMAGE_SHAPE = (3, 224, 224)


class HiddenStates(torch.nn.Module):
    """A BERT with plain tensors in and out."""

    def __init__(self, bert: torch.nn.Module) -> None:
        super().__init__()
        self.bert = bert

    def forward(self, input_ids: torch.Tensor, attention_mask: torch.Tensor) -> torch.Tensor:
        return self.bert(input_ids=input_ids, attention_mask=attention_mask).last_hidden_state


def construct(name: str) -> torch.nn.Module:
    # Each library takes seconds to import, and a process needs only one of them.
    if name in TIMM_NAMES:
        import timm

        return timm.create_model(TIMM_NAMES[name])
    import transformers

    return HiddenStates(transformers.BertModel(transformers.BertConfig(**BERT_SIZES[name]), add_pooling_layer=False))


def random_inputs(workload: Workload, padded: bool = False) -> Inputs:
    """With `padded`, each row of tokens ends in at least one masked position, unless it has only one."""
    if workload.length is None:
        return {"images": torch.randn(workload.batch, *IMAGE_SHAPE)}
    ids = torch.randint(1000, 30000, (workload.batch, workload.length))
    mask = torch.ones_like(ids)
    if padded:
        lengths = torch.randint(1, max(workload.length, 2), (workload.batch, 1))
        mask = (torch.arange(workload.length) < lengths).long()
    return {"input_ids": ids * mask, "attention_mask": mask}


def initialise(name: str, parameter: torch.Tensor) -> None:
    if parameter.dim() > 1:
        if name.endswith(("query.weight", "key.weight", "qkv.weight")):
            width = parameter.shape[1]
            queries_and_keys = parameter[: 2 * width]
            queries_and_keys.normal_(0, 1.5 / width**0.5)
    elif name.endswith("bias"):
        parameter.normal_(0, 0.05)
    elif parameter.abs().max() < 1e-3:  # The scale that ends a residual branch.
        parameter.uniform_(0.1, 0.3)
    else:
        parameter.uniform_(0.8, 1.2)


def keep_variance(name: str, parameter: torch.Tensor) -> None:
    if name.endswith("position_bias_table"):
        parameter.normal_(0, 1)
    elif parameter.dim() > 1:
        parameter.normal_(0, parameter[0].numel() ** -0.5)


def calibrate_batch_norms(model: torch.nn.Module, images: torch.Tensor | None = None) -> None:
    norms = [module for module in model.modules() if isinstance(module, torch.nn.BatchNorm2d)]
    for norm in norms:
        norm.momentum = 1.0
    if norms:
        model.train()(torch.randn(8, *IMAGE_SHAPE) if images is None else images)


def load(workload: Workload) -> tuple[torch.nn.Module, Inputs]:
    """The model and the inputs to time it on, the same in every process.

    An untrained model has zero biases, residual branches scaled to nothing and uniform attention, behind all of which
    a wrong result would hide. So those parameters are drawn again.
    """
    torch.manual_seed(0)
    model = construct(workload.model)
    inputs = random_inputs(workload)
    with torch.no_grad():
        for name, parameter in model.named_parameters():
            if workload.model in NARROW_MODELS:
                keep_variance(name, parameter)
            initialise(name, parameter)
        calibrate_batch_norms(model)
    return model.eval().requires_grad_(False), inputs


def export(model: torch.nn.Module, inputs: Inputs, path: Path, exporter: str, dynamic: bool = False) -> None:
    """With `dynamic` the dimensions are named `batch` and `length`, and neither may be 1 in `inputs`."""
    dynamo = exporter == "dynamo"
    options: dict[str, Any] = {}
    if dynamic:
        axes = {name: {0: "batch"} if name == "images" else {0: "batch", 1: "length"} for name in inputs}
        options = {"dynamic_shapes": tuple(axes.values())} if dynamo else {"dynamic_axes": axes}
    with warnings.catch_warnings(), torch.no_grad():
        warnings.simplefilter("ignore")
        torch.onnx.export(
            model,
            tuple(inputs.values()),
            str(path),
            input_names=list(inputs),
            output_names=[OUTPUT],
            dynamo=dynamo,
            verbose=False,
            **options,
        )


def use_true_fp32() -> None:
    """By default PyTorch lets cuDNN round to TF32."""
    torch.backends.cuda.matmul.allow_tf32 = False
    torch.backends.cudnn.allow_tf32 = False


def exact_output(model: torch.nn.Module, inputs: Inputs) -> torch.Tensor:
    use_true_fp32()
    return model(*inputs.values()).contiguous()


def count_operations(model: torch.nn.Module, inputs: Inputs) -> int:
    """Of the products, convolutions and attention, with a multiply-add as two."""
    from torch.nn.attention import SDPBackend, sdpa_kernel
    from torch.utils.flop_counter import FlopCounterMode

    # The counter does not know every fused attention kernel.
    with sdpa_kernel(SDPBackend.MATH), FlopCounterMode(display=False) as counter:
        model(*inputs.values())
    return int(counter.get_total_flops())


def count_weights(model: torch.nn.Module) -> int:
    """Without the embedding tables, of which a run reads only a few rows."""
    layers = [module for module in model.modules() if not isinstance(module, torch.nn.Embedding)]
    return sum(parameter.numel() for layer in layers for parameter in layer.parameters(recurse=False))


def relative_l2(actual: torch.Tensor, expected: torch.Tensor) -> float:
    """Infinite where there is a NaN, so that it fails every limit and wins every maximum."""
    if actual.shape != expected.shape:
        raise ValueError(f"the output has shape {list(actual.shape)}, not {list(expected.shape)}")
    error = (actual.double() - expected.double()).norm() / expected.double().norm()
    return float(error.nan_to_num(nan=torch.inf, posinf=torch.inf))
