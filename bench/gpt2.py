"""GPT-2 with seeded weights: as ONNX with its cache among the inputs and outputs, and as a step on a static cache."""

import warnings
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import torch

from bench import models

SIZES: dict[str, dict[str, int]] = {"gpt2": {}, "gpt2_tiny": {"n_layer": 2, "n_embd": 128, "n_head": 2}}
STATE = {"present.*": "past.*"}

Attention = Callable[[torch.Tensor, torch.Tensor, torch.Tensor, torch.Tensor], torch.Tensor]


def load(name: str) -> torch.nn.Module:
    import transformers

    torch.manual_seed(0)
    model = transformers.GPT2LMHeadModel(transformers.GPT2Config(**SIZES[name])).eval().requires_grad_(False)
    width = model.config.n_embd
    for key, parameter in model.named_parameters():
        models.initialise(key, parameter)
        if key.endswith("c_attn.weight"):  # It is stored transposed.
            parameter[:, : 2 * width].normal_(0, 1.5 / width**0.5)
        elif key.endswith(("wte.weight", "wpe.weight")):  # Or the biases drown them.
            parameter.normal_(0, 0.3)
        elif key.endswith("ln_f.weight"):  # Of both signs, or the tied embedding makes each token predict itself.
            parameter.normal_(0, 1)
    return model


def cache_shape(model: torch.nn.Module, length: int) -> tuple[int, ...]:
    return 1, model.config.n_head, length, model.config.n_embd // model.config.n_head


class GrowingStep(torch.nn.Module):
    """From tokens, an attention mask if `masked`, and the cache, to the last logits, their argmax and the new cache."""

    def __init__(self, model: torch.nn.Module, masked: bool) -> None:
        super().__init__()
        self.model, self.masked = model, masked

    def forward(self, input_ids: torch.Tensor, *past: torch.Tensor) -> tuple[torch.Tensor, ...]:
        import transformers

        options = {}
        if self.masked:
            mask, past = past[0], past[1:]
            positions = (mask.cumsum(1) - 1).clamp(min=0)[:, -input_ids.shape[1] :]
            options = {"attention_mask": mask, "position_ids": positions}
        cache = transformers.DynamicCache()
        for index, (keys, values) in enumerate(zip(past[::2], past[1::2], strict=True)):
            cache.update(keys, values, index)
            # The update joins them to a tensor of another rank, which ONNX does not allow.
            cache.layers[index].keys, cache.layers[index].values = keys, values
        logits = self.model(input_ids, past_key_values=cache, logits_to_keep=1, **options).logits
        return logits, logits.argmax(-1), *(tensor for layer in cache.layers for tensor in (layer.keys, layer.values))


def export(model: torch.nn.Module, path: Path, masked: bool) -> None:
    names = [f"{layer}.{kind}" for layer in range(model.config.n_layer) for kind in ("key", "value")]
    inputs: dict[str, Any] = {"input_ids": (torch.ones(1, 2, dtype=torch.int64), {1: "length"})}
    if masked:
        inputs["attention_mask"] = torch.ones(1, 5, dtype=torch.int64), {1: "past + length"}
    inputs |= {f"past.{name}": (torch.randn(cache_shape(model, 3)), {2: "past"}) for name in names}
    with warnings.catch_warnings(), torch.no_grad():
        warnings.simplefilter("ignore")
        torch.onnx.export(
            GrowingStep(model, masked).eval(),
            tuple(example for example, _ in inputs.values()),
            str(path),
            input_names=list(inputs),
            output_names=["logits", "token", *(f"present.{name}" for name in names)],
            dynamic_axes={name: axes for name, (_, axes) in inputs.items()},
            opset_version=18,
            dynamo=False,
        )


def attend_by_library(
    query: torch.Tensor, keys: torch.Tensor, values: torch.Tensor, seen: torch.Tensor
) -> torch.Tensor:
    return torch.nn.functional.scaled_dot_product_attention(query, keys, values, seen.view(1, 1, 1, -1))


def attend_by_sums(query: torch.Tensor, keys: torch.Tensor, values: torch.Tensor, seen: torch.Tensor) -> torch.Tensor:
    """The compiler generates these, and for a single query they can beat the library's kernel."""
    scores = (query.float() * keys).sum(-1) * query.shape[-1] ** -0.5
    weights = scores.masked_fill(~seen, -torch.inf).softmax(-1)
    return (weights.unsqueeze(-1) * values).sum(-2, keepdim=True).to(query.dtype)


ATTENTIONS: dict[str, Attention] = {"sdpa": attend_by_library, "sums": attend_by_sums}


class StaticStep(torch.nn.Module):
    """One token through the model's own layers. It updates its arguments in place, so a CUDA graph can repeat it."""

    def __init__(self, model: torch.nn.Module, attend: Attention) -> None:
        super().__init__()
        self.model, self.attend = model, attend

    def forward(self, token: torch.Tensor, position: torch.Tensor, cache: Sequence[torch.Tensor]) -> torch.Tensor:
        body = self.model.transformer
        hidden = body.wte(token) + body.wpe(position)
        seen = torch.arange(cache[0].shape[2], device=token.device) <= position
        for block, keys, values in zip(body.h, cache[::2], cache[1::2], strict=True):
            query, key, value = block.attn.c_attn(block.ln_1(hidden)).view(3, *cache_shape(self.model, 1))
            keys[:, :, position] = key
            values[:, :, position] = value
            hidden = hidden + block.attn.c_proj(self.attend(query, keys, values, seen).reshape(hidden.shape))
            hidden = hidden + block.mlp(block.ln_2(hidden))
        logits = self.model.lm_head(body.ln_f(hidden))
        token.copy_(logits.argmax(-1))
        position.add_(1)
        return logits
