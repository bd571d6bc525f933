"""Greedy generation at batch 1, with the cache and the token on the device. It runs in a worker process."""

import copy
import functools
import statistics
import traceback
from pathlib import Path
from typing import Protocol

import torch

import ingot
from bench import gpt2, machine, models, results
from bench.results import Finding, Settings
from bench.rigs import Rig, compile_frozen, make_rig, wall_milliseconds
from bench.trial import build, release_spare_memory
from bench.workloads import Workload

PROMPT = 8
REPEATS = 3
CACHE_MULTIPLE = 16  # For any other length PyTorch pads the mask in every layer.


class Decoder(Protocol):
    token: torch.Tensor
    logits: torch.Tensor

    def start(self, prompt: torch.Tensor) -> None:
        """Forgets the past, takes in all of the prompt but its last token, and leaves that in `token`."""

    def step(self, index: int) -> None:
        """Queues the work that replaces `token` by the next one."""


class IngotDecoder:
    def __init__(self, engine: ingot.Engine, steps: int, vocabulary: int, device: str, stream: int) -> None:
        self.context, self.stream = engine.context(), stream
        self.token = torch.zeros(1, 1, dtype=torch.int64, device=device)
        self.logits = torch.zeros(1, 1, vocabulary, device=device)
        self.outputs = {"logits": self.logits, "token": self.token}
        is_masked = any(info.name == "attention_mask" for info in engine.inputs)
        self.mask = torch.ones(1, PROMPT + steps, dtype=torch.int64, device=device) if is_masked else None
        self.inputs = [self.inputs_for(self.token, PROMPT + index) for index in range(steps)]

    def inputs_for(self, tokens: torch.Tensor, total: int) -> models.Inputs:
        return {"input_ids": tokens} | ({} if self.mask is None else {"attention_mask": self.mask[:, :total]})

    def start(self, prompt: torch.Tensor) -> None:
        self.context.wait()
        self.context.reset()
        self.context.enqueue(self.inputs_for(prompt[:, :-1], PROMPT - 1), self.outputs, self.stream)
        self.token.copy_(prompt[:, -1:])

    def step(self, index: int) -> None:
        self.context.enqueue(self.inputs[index], self.outputs, self.stream)


class PeerDecoder:
    def __init__(self, model: torch.nn.Module, attend: gpt2.Attention, steps: int, rig: Rig) -> None:
        like = model.lm_head.weight
        length = -(-(PROMPT - 1 + steps) // CACHE_MULTIPLE) * CACHE_MULTIPLE
        self.cache = [like.new_zeros(gpt2.cache_shape(model, length)) for _ in range(2 * model.config.n_layer)]
        self.token = like.new_zeros(1, 1, dtype=torch.int64)
        self.position = like.new_zeros(1, dtype=torch.int64)
        self.compiled = compile_frozen(gpt2.StaticStep(model, attend).eval())
        self.replay = rig.capture(self.advance)

    def advance(self) -> None:
        with torch.no_grad():
            self.logits = self.compiled(self.token, self.position, self.cache)

    def start(self, prompt: torch.Tensor) -> None:
        self.position.zero_()
        for token in prompt[0, :-1]:
            self.token.copy_(token)
            self.replay()
        self.token.copy_(prompt[:, -1:])

    def step(self, index: int) -> None:
        self.replay()


class Trial:
    def __init__(self, workload: Workload, settings: Settings) -> None:
        assert workload.length
        self.settings, self.steps = settings, workload.length
        self.rig = make_rig(settings.device, settings.threads)
        self.model = gpt2.load(workload.model).to(settings.device)
        self.prompt = torch.randint(self.model.config.vocab_size, (1, PROMPT)).to(settings.device)
        self.tokens = self.prompt.new_zeros(self.steps, 1, 1)
        self.slots = list(self.tokens)
        self.peers: dict[str, Decoder] = {}
        self.peer_faults = []
        for name, attend in gpt2.ATTENTIONS.items() if settings.peer else ():
            model = copy.deepcopy(self.model).to(torch.float16 if settings.device == "cuda" else torch.float32)
            try:
                self.peers[f"peer with {name}"] = PeerDecoder(model, attend, self.steps, self.rig)
            except Exception as error:  # The other sides can still be measured.
                traceback.print_exc()
                self.peer_faults.append(f"the peer with {name} failed: {type(error).__name__}")
        release_spare_memory(settings.device)

    def generate_queued(self, decoder: Decoder, tokens: list[int]) -> None:
        for index, slot in enumerate(self.slots):
            decoder.step(index)
            slot.copy_(decoder.token)
        tokens += self.tokens.flatten().tolist()

    def generate_reading(self, decoder: Decoder, tokens: list[int]) -> None:
        for index in range(self.steps):
            decoder.step(index)
            tokens.append(decoder.token.item())

    def check(self, decoder: Decoder) -> tuple[list[int], float]:
        """The tokens, and the worst step's error against the FP32 module that is given the same tokens."""
        decoder.start(self.prompt)
        steps = []
        for index, slot in enumerate(self.slots):
            decoder.step(index)
            slot.copy_(decoder.token)
            steps.append(decoder.logits.flatten().clone())
        logits, tokens = torch.stack(steps).float(), self.tokens.view(-1, 1)
        models.use_true_fp32()
        expected = self.model(torch.cat([self.prompt, tokens.T[:, :-1]], 1), use_cache=False).logits[0, PROMPT - 1 :]
        errors = (logits - expected).norm(dim=1) / expected.norm(dim=1)
        # A token that is not the likeliest counts as an error of its own, so a tie in FP16 may go either way.
        shortfalls = 1 - logits.gather(1, tokens)[:, 0] / logits.amax(1)
        worst = torch.maximum(errors, shortfalls).nan_to_num(nan=torch.inf, posinf=torch.inf).max()
        return tokens.flatten().tolist(), float(worst)

    def measure(self, path: Path, form: str) -> Finding:
        device = self.settings.device
        ranges = {"length": f"1..1..{PROMPT}", "past": f"0..{self.steps // 2}..{PROMPT + self.steps}"}
        if form == "masked":
            ranges["past + length"] = f"1..{self.steps // 2 + 1}..{PROMPT + self.steps}"
        engine = build(path, device, state=gpt2.STATE, shapes=ranges)
        ours = IngotDecoder(engine, self.steps, self.model.config.vocab_size, device, self.rig.stream)
        sides: dict[str, Decoder] = {"Ingot": ours, **self.peers}
        checked = {name: self.check(side) for name, side in sides.items()}
        errors = {name: error for name, (_, error) in checked.items()}
        faults = self.peer_faults + results.over_limit(errors, machine.TOLERANCES[device])

        lines: list[str] = []
        figures: dict[str, object] = {}
        for mode, generate in (("no host wait", self.generate_queued), ("each token read", self.generate_reading)):
            samples: dict[str, list[float]] = {name: [] for name in sides}
            for name, side in [*sides.items()] * REPEATS:
                tokens: list[int] = []
                side.start(self.prompt)
                self.rig.synchronize()
                samples[name].append(wall_milliseconds(functools.partial(generate, side, tokens)))
                if side is ours and tokens != checked[name][0]:
                    faults.append(f"with {mode}, Ingot's tokens are not those that were checked")
            times = {name: statistics.median(values) for name, values in samples.items()}
            speedup = min(times[name] for name in self.peers) / times["Ingot"] if self.peers else None
            verdict = f": {speedup:.2f} times as fast as the faster peer" if speedup else ""
            lines.append(f"{self.steps} tokens, {mode}, ms: {results.listed(times, '.1f')}{verdict}")
            figures[mode] = {"milliseconds": times, "speedup": speedup}
        ours.context.wait()

        report = engine.inspect()
        counts = {
            "launches": len(report["launches"]),
            "stages": report["stages"],
            "fallbacks": len(report["fallbacks"]),
            "distinct tokens": len(set(checked["Ingot"][0])),
        }
        lines.append(f"{results.listed(counts, 'd')}; worst step's relative L2: {results.listed(errors, '.1e')}")
        return Finding(lines, {**figures, **counts, "errors": errors}, "; ".join(dict.fromkeys(faults)) or None)
