"""What a call from Python on PyTorch's tensors adds to work that takes next to no time. It runs in a worker process."""

import tempfile
from collections.abc import Callable
from pathlib import Path

import torch

from bench import machine, models, results
from bench.results import Finding, Settings
from bench.rigs import alternate, alternate_on_host, make_rig
from bench.trial import bind_ingot, build, make_case
from bench.workloads import OUTPUT, Workload

ELEMENTS = 256
CALLS_PER_RUN = 10  # A call is so short that many more of them are timed.


def in_turn(first: Callable[[], object], second: Callable[[], object]) -> Callable[[], object]:
    return lambda: (first(), second())


class Trial:
    def __init__(self, workload: Workload, settings: Settings) -> None:
        self.settings = settings
        self.rig = make_rig(settings.device, settings.threads)
        torch.manual_seed(0)
        model, inputs = torch.nn.Tanh(), {"values": torch.randn(workload.batch, ELEMENTS)}
        with tempfile.TemporaryDirectory(prefix="ingot-bench-") as folder:
            models.export(model, inputs, Path(folder, "model.onnx"), "script")
            self.engine = build(Path(folder, "model.onnx"), settings.device)
        self.case = make_case(model, inputs, settings.device)

    def measure(self) -> Finding:
        rig, inputs, context = self.rig, self.case.inputs, self.engine.context()
        runner, theirs = bind_ingot(context, self.case, rig.stream), self.case.blank_output()
        replay = rig.capture(lambda: torch.tanh(inputs["values"], out=theirs))
        calls = {
            "enqueue": runner.launch,
            "replay": replay,
            "run": lambda: context.run(inputs),
            "synchronise": rig.synchronize,
            "replay and synchronise": in_turn(replay, rig.synchronize),
            "enqueue and wait": in_turn(runner.launch, context.wait),
        }
        device_time = alternate(rig, [runner], self.settings.runs)[0].median
        medians = alternate_on_host(rig, list(calls.values()), CALLS_PER_RUN * self.settings.runs)
        times = {name: 1e3 * value for name, value in zip([*calls, "device"], [*medians, device_time], strict=True)}
        added = {
            "enqueue over replay": times["enqueue"] - times["replay"],
            "run over device and synchronise": times["run"] - times["device"] - times["synchronise"],
            "run over replay and synchronise": times["run"] - times["replay and synchronise"],
        }
        errors = {
            "enqueue": models.relative_l2(runner.output, self.case.expected),
            "run": models.relative_l2(torch.from_dlpack(context.run(inputs)[OUTPUT]), self.case.expected),
        }
        lines = [f"us: {results.listed(times, '.1f')}", f"added, us: {results.listed(added, '.1f')}"]
        fault = "; ".join(results.over_limit(errors, machine.TOLERANCES[self.settings.device]))
        return Finding(lines, {"microseconds": times, "added_microseconds": added, "errors": errors}, fault or None)
