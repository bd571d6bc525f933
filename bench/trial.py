"""One workload's measurement. It runs in a worker process."""

import dataclasses
import os
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch

import ingot
from bench import machine, models
from bench.results import Measurement, Settings, Side
from bench.rigs import Block, Runner, alternate, make_rig
from bench.workloads import OUTPUT, Workload


@dataclasses.dataclass(frozen=True)
class Case:
    inputs: models.Inputs
    expected: torch.Tensor

    def blank_output(self) -> torch.Tensor:
        return torch.full_like(self.expected, torch.nan)


def make_case(model: torch.nn.Module, inputs: models.Inputs, device: str) -> Case:
    inputs = {name: tensor.to(device) for name, tensor in inputs.items()}
    return Case(inputs, models.exact_output(model, inputs))


def build(path: Path, device: str, **options: Any) -> ingot.Engine:
    return ingot.build(path, device=device, precision=machine.PRECISIONS[device], **options)


def is_cache_empty() -> bool:
    return not any(path.is_file() for path in Path(os.environ["INGOT_CACHE_DIR"]).rglob("*"))


def release_spare_memory(device: str) -> None:
    """For the processes that share the GPU with this one."""
    if device == "cuda":
        torch.cuda.synchronize()
        torch.cuda.empty_cache()


def bind_ingot(context: ingot.Context, case: Case, stream: int) -> Runner:
    outputs = {OUTPUT: case.blank_output()}
    return Runner(lambda: context.enqueue(case.inputs, outputs, stream), outputs[OUTPUT])


def error_on(context: ingot.Context, case: Case, stream: int) -> float:
    runner = bind_ingot(context, case, stream)
    runner.launch()
    context.wait()
    return models.relative_l2(runner.output, case.expected)


def gpu_bytes(engine: ingot.Engine, case: Case, stream: int) -> int:
    """What the card loses to a loaded copy of the engine and one context that has run, so none of the tuner's."""
    outputs = {OUTPUT: case.blank_output()}
    with tempfile.TemporaryDirectory(prefix="ingot-bench-") as folder:
        file = Path(folder, "model.ingot")
        engine.save(file)
        torch.cuda.synchronize()
        free_before = torch.cuda.mem_get_info()[0]
        context = ingot.load(file, device=engine.device).context()
        context.enqueue(case.inputs, outputs, stream)
        context.wait()
        return int(free_before - torch.cuda.mem_get_info()[0])


class Trial:
    """Constructing it may share the machine with other work; `measure` must have the machine to itself."""

    def __init__(self, workload: Workload, settings: Settings) -> None:
        self.settings = settings
        self.rig = make_rig(settings.device, settings.threads)
        model, inputs = models.load(workload)
        model.to(settings.device)
        self.timed = make_case(model, inputs, settings.device)
        self.fresh = make_case(model, models.random_inputs(workload, padded=True), settings.device)
        self.operations = models.count_operations(model, self.timed.inputs)
        self.weights = models.count_weights(model)
        if settings.peer:
            self.rig.prepare_peer(model, self.timed.inputs)
        release_spare_memory(settings.device)

    def measure(self, path: Path) -> Measurement:
        cold, start = is_cache_empty(), time.perf_counter()
        engine = build(path, self.settings.device)
        build_seconds = time.perf_counter() - start

        context = engine.context()
        binders: list[Callable[[Case], Runner]] = [lambda case: bind_ingot(context, case, self.rig.stream)]
        if self.settings.peer:
            binders.append(lambda case: self.rig.bind_peer(path, case.inputs, case.blank_output()))
        # These keep their buffers to the end, so the fresh case cannot be given the same addresses.
        runners = [bind(self.timed) for bind in binders]
        timings = alternate(self.rig, runners, self.settings.runs)
        sides = [self.judge(*side) for side in zip(runners, timings, binders, strict=True)]
        context.wait()

        report = engine.inspect()
        return Measurement(
            ingot=sides[0],
            peer=sides[1] if self.settings.peer else None,
            tolerance=machine.TOLERANCES[self.settings.device],
            launches=len(report["launches"]),
            fallbacks=len(report["fallbacks"]),
            build_seconds=build_seconds,
            cold=cold,
            operations=self.operations,
            weights=self.weights,
            gpu_bytes=gpu_bytes(engine, self.timed, self.rig.stream) if self.settings.device == "cuda" else None,
        )

    def judge(self, timed: Runner, times: Block, bind: Callable[[Case], Runner]) -> Side:
        error = models.relative_l2(timed.output, self.timed.expected)
        fresh = bind(self.fresh)
        fresh.launch()
        return Side(
            milliseconds=times.median,
            error=error,
            fresh_error=models.relative_l2(fresh.output, self.fresh.expected),
            host_bound=times.host_bound,
        )
