"""How each device times its work, and who Ingot is compared with there."""

import dataclasses
import statistics
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Protocol

import torch

from bench import machine
from bench.models import Inputs
from bench.workloads import OUTPUT

RUNS_PER_BLOCK = 20


@dataclasses.dataclass(frozen=True)
class Runner:
    """One side, bound to its buffers. `output` holds the answer once the device has passed a `launch`."""

    launch: Callable[[], object]
    output: torch.Tensor


@dataclasses.dataclass(frozen=True)
class Block:
    milliseconds: list[float]
    host_bound: bool = False
    """Whether the GPU may have waited for the host, whose overhead would then be in the times."""

    @property
    def median(self) -> float:
        return statistics.median(self.milliseconds)


class Rig(Protocol):
    stream: int

    def prepare_peer(self, model: torch.nn.Module, inputs: Inputs) -> None:
        """The slow part, which may run beside other work. It may change `model`."""

    def bind_peer(self, path: Path, inputs: Inputs, output: torch.Tensor) -> Runner:
        """The peer may answer in a buffer of its own in place of `output`."""

    def capture(self, work: Callable[[], object]) -> Callable[[], object]:
        """The cheapest way to repeat PyTorch's `work`, which it first does a few times."""

    def synchronize(self) -> None: ...

    def time(self, launch: Callable[[], object], runs: int) -> Block: ...


def compile_frozen(model: torch.nn.Module) -> torch.nn.Module:
    from torch._inductor import config

    config.freezing = True  # Dynamo reads this too, so it cannot be one of torch.compile's options.
    return torch.compile(model)


class GpuRig:
    """CUDA events, and torch.compile in a CUDA graph."""

    CYCLES_PER_QUEUED_RUN = 1_000_000  # Half a millisecond for the host to queue each run.

    def __init__(self) -> None:
        # Not the default stream, which can neither be captured nor be named to DLPack by its handle.
        self.torch_stream = torch.cuda.Stream()
        torch.cuda.set_stream(self.torch_stream)
        self.stream: int = self.torch_stream.cuda_stream

    def prepare_peer(self, model: torch.nn.Module, inputs: Inputs) -> None:
        self.compiled = compile_frozen(model.half().to(memory_format=torch.channels_last))
        self.peer_inputs = [
            tensor.half().contiguous(memory_format=torch.channels_last) if tensor.dim() == 4 else tensor.clone()
            for tensor in inputs.values()
        ]

        def answer() -> None:
            self.peer_output = self.compiled(*self.peer_inputs)

        with torch.no_grad():
            self.replay_peer = self.capture(answer)

    def bind_peer(self, path: Path, inputs: Inputs, output: torch.Tensor) -> Runner:
        for captured, tensor in zip(self.peer_inputs, inputs.values(), strict=True):
            captured.copy_(tensor)
        return Runner(self.replay_peer, self.peer_output)

    def capture(self, work: Callable[[], object]) -> Callable[[], object]:
        for _ in range(3):
            work()
        graph = torch.cuda.CUDAGraph()
        with torch.cuda.graph(graph, stream=self.torch_stream):
            work()
        torch.cuda.synchronize()
        replay: Callable[[], object] = graph.replay
        return replay

    def synchronize(self) -> None:
        self.torch_stream.synchronize()

    def time(self, launch: Callable[[], object], runs: int) -> Block:
        """The runs queue up behind a kernel that only waits, so the events see the GPU's time and not the host's."""
        pairs = [[torch.cuda.Event(enable_timing=True) for _ in range(2)] for _ in range(runs)]
        torch.cuda._sleep(self.CYCLES_PER_QUEUED_RUN * runs)
        host_bound = False
        for start, end in pairs:
            start.record()
            launch()
            end.record()
            host_bound = host_bound or start.query()
        torch.cuda.synchronize()
        return Block([start.elapsed_time(end) for start, end in pairs], host_bound)


class CpuRig:
    """The wall clock, and ONNX Runtime on as many threads as Ingot has."""

    stream = 0

    def __init__(self, threads: int) -> None:
        self.threads = threads

    def prepare_peer(self, model: torch.nn.Module, inputs: Inputs) -> None:
        """ONNX Runtime starts from the exported file."""

    def bind_peer(self, path: Path, inputs: Inputs, output: torch.Tensor) -> Runner:
        import onnxruntime

        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = self.threads
        session = onnxruntime.InferenceSession(path, options, providers=["CPUExecutionProvider"])
        binding = session.io_binding()
        for name, tensor in inputs.items():
            binding.bind_cpu_input(name, tensor.numpy())
        binding.bind_output(OUTPUT, "cpu", 0, output.numpy().dtype, list(output.shape), output.data_ptr())
        return Runner(lambda: session.run_with_iobinding(binding), output)

    def capture(self, work: Callable[[], object]) -> Callable[[], object]:
        work()
        return work

    def synchronize(self) -> None:
        """A call returns when its work is over."""

    def time(self, launch: Callable[[], object], runs: int) -> Block:
        machine.wait_for_idle_threads()
        launch()  # Wakes this side's threads, and brings its weights back into the caches.
        return Block([wall_milliseconds(launch) for _ in range(runs)])


def make_rig(device: str, threads: int) -> Rig:
    return GpuRig() if device == "cuda" else CpuRig(threads)


def block_sizes(runs: int) -> list[int]:
    return [min(RUNS_PER_BLOCK, runs - done) for done in range(0, runs, RUNS_PER_BLOCK)]


def alternate(rig: Rig, runners: Sequence[Runner], runs: int) -> list[Block]:
    """Each runner's times. They take turns, so that a drift in the clocks or the load falls on all."""
    sizes = block_sizes(runs)
    for runner in runners:
        rig.time(runner.launch, sizes[0])
        runner.output.fill_(torch.nan)  # What is checked must come from a timed run, not from the warm-up.
    rounds = [[rig.time(runner.launch, size) for runner in runners] for size in sizes]
    return [
        Block(
            [value for block in blocks for value in block.milliseconds],
            host_bound=2 * sum(block.host_bound for block in blocks) >= len(blocks),
        )
        for blocks in zip(*rounds, strict=True)
    ]


def wall_milliseconds(call: Callable[[], object]) -> float:
    start = time.perf_counter()
    call()
    return (time.perf_counter() - start) * 1e3


def alternate_on_host(rig: Rig, calls: Sequence[Callable[[], object]], runs: int) -> list[float]:
    """Each call's median milliseconds by the wall clock. The device is idle at the start of every block."""
    sizes = block_sizes(runs)
    samples: list[list[float]] = [[] for _ in calls]
    for size in [sizes[0], *sizes]:
        for call, times in zip(calls, samples, strict=True):
            rig.synchronize()
            times += [wall_milliseconds(call) for _ in range(size)]
    rig.synchronize()
    return [statistics.median(times[sizes[0] :]) for times in samples]
