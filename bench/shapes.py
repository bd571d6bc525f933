"""What it costs one engine to serve every shape of its range. It runs in a worker process."""

import itertools
import os
import random
import time
from pathlib import Path

import numpy as np
import torch

import ingot
from bench import machine, models
from bench.rigs import make_rig
from bench.trial import Case, error_on, make_case
from bench.workloads import OUTPUT, Workload

Shape = tuple[int, int]

MOST_BATCH, USUAL_BATCH = 32, 8
MOST_LENGTH, USUAL_LENGTH = 512, 128
CHECKED_SHAPES = {
    "cuda": [(1, 1), (1, 512), (32, 1), (3, 17), (5, 65), (8, 128), (13, 255), (32, 512)],
    "cpu": [(1, 1), (1, 512), (32, 1), (3, 17), (5, 65), (8, 128)],
}
MEMORY_SAMPLES = 10


class Server:
    """Runs any shape in the same device buffers, so that all the memory that grows is Ingot's."""

    def __init__(self, context: ingot.Context, stream: int, width: int, device: str) -> None:
        self.context, self.stream, self.width = context, stream, width
        largest = models.random_inputs(Workload("", MOST_BATCH, MOST_LENGTH))
        self.inputs = {name: tensor.flatten().to(device) for name, tensor in largest.items()}
        self.output = torch.zeros(MOST_BATCH * MOST_LENGTH * width, device=device)

    def enqueue(self, shape: Shape) -> None:
        tokens = shape[0] * shape[1]
        inputs = {name: tensor[:tokens].view(shape) for name, tensor in self.inputs.items()}
        self.context.enqueue(inputs, {OUTPUT: self.output[: tokens * self.width].view(*shape, -1)}, self.stream)

    def milliseconds(self, shape: Shape) -> float:
        start = time.perf_counter()
        self.enqueue(shape)
        self.context.wait()
        return (time.perf_counter() - start) * 1e3


def first_sight(server: Server, shapes: list[Shape]) -> dict[str, object]:
    """How much longer a shape's first run takes than its second."""
    extra = [server.milliseconds(shape) - server.milliseconds(shape) for shape in shapes]
    return {
        "shapes": len(shapes),
        "median_ms": float(np.median(extra)),
        "p99_ms": float(np.percentile(extra, 99)),
        "max_ms": max(extra),
        "worst_shape": shapes[int(np.argmax(extra))],
    }


def memory_in_use(device: str) -> dict[str, float]:
    """In MiB. The GPU's figure is for the whole card, which must be otherwise idle."""
    resident_pages = int(Path("/proc/self/statm").read_text().split()[1])
    use = {"host_mib": resident_pages * os.sysconf("SC_PAGE_SIZE") / 2**20}
    if device == "cuda":
        free, total = torch.cuda.mem_get_info()
        use["gpu_mib"] = (total - free) / 2**20
    return use


def soak(server: Server, shapes: list[Shape], device: str) -> list[dict[str, float]]:
    samples = [{"shapes": 0} | memory_in_use(device)]
    interval = max(len(shapes) // MEMORY_SAMPLES, 1)
    for done, shape in enumerate(shapes, start=1):
        server.enqueue(shape)
        if done % interval == 0 or done == len(shapes):
            server.context.wait()
            samples.append({"shapes": done} | memory_in_use(device))
    return samples


def reference_cases(workload: Workload, device: str) -> dict[Shape, Case]:
    model = models.load(workload)[0].to(device)
    inputs = {shape: models.random_inputs(Workload(workload.model, *shape), True) for shape in CHECKED_SHAPES[device]}
    return {shape: make_case(model, tensors, device) for shape, tensors in inputs.items()}


def cached_files() -> set[Path]:
    return {path for path in Path(os.environ["INGOT_CACHE_DIR"]).rglob("*") if path.is_file()}


def measure(workload: Workload, path: Path, device: str, new_shapes: int, random_shapes: int) -> dict[str, object]:
    stream = make_rig(device, machine.cores()).stream
    cases = reference_cases(workload, device)
    if device == "cuda":
        torch.cuda.synchronize()

    ranges = {"batch": f"1..{USUAL_BATCH}..{MOST_BATCH}", "length": f"1..{USUAL_LENGTH}..{MOST_LENGTH}"}
    start = time.perf_counter()
    engine = ingot.build(path, device=device, precision=machine.PRECISIONS[device], shapes=ranges)
    build_seconds = time.perf_counter() - start
    after_build = cached_files()

    usual = (USUAL_BATCH, USUAL_LENGTH)
    server = Server(engine.context(), stream, cases[usual].expected.shape[-1], device)
    server.context.warmup()
    server.milliseconds(usual)

    generator = random.Random(0)
    every_shape = list(itertools.product(range(1, MOST_BATCH + 1), range(1, MOST_LENGTH + 1)))
    unseen = [shape for shape in every_shape if shape != usual]
    return {
        "build_seconds": build_seconds,
        "first_sight": first_sight(server, generator.sample(unseen, min(new_shapes, len(unseen)))),
        "memory": soak(server, generator.choices(every_shape, k=random_shapes), device),
        # Last, so that they also show that all those shapes did the engine no harm.
        "errors": {
            f"{batch}x{length}": error_on(server.context, case, stream) for (batch, length), case in cases.items()
        },
        "files_added_to_cache": len(cached_files() - after_build),
    }
