"""The measurements of `python -m bench.cpu`. Each runs in a new process, and only `write_cases` loads PyTorch."""

import concurrent.futures
import ctypes
import importlib.util
import json
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import numpy as np

import ingot
from bench import cpu_sides, machine
from bench.cpu_sides import Arrays, Call
from bench.workloads import Workload

ROOT = Path(__file__).parents[1]
CASES = ("timed", "fresh")
SECONDS_PER_BLOCK = 0.25
STARTS = 3


def write_cases(workload: Workload, folder: Path) -> None:
    from bench import models

    model, inputs = models.load(workload)
    for name, case in zip(CASES, (inputs, models.random_inputs(workload, padded=True)), strict=True):
        np.savez(folder / f"{name}.npz", **case)
        np.save(folder / f"{name}.npy", models.exact_output(model, case))
    (folder / "operations").write_text(str(models.count_operations(model, inputs)))


def relative_l2(actual: Any, expected: np.ndarray) -> float:
    error = np.linalg.norm(np.asarray(actual, np.float64) - expected) / np.linalg.norm(expected)
    return float(np.nan_to_num(error, nan=np.inf, posinf=np.inf))


def peak_meter(threads: int) -> Callable[[], float]:
    """Measures the operations a second that so many threads can do at best."""
    with tempfile.TemporaryDirectory() as folder:
        library = Path(folder, "peak.so")
        flags = "-O2", "-march=native", "-ffp-contract=fast", "-shared", "-fPIC"
        subprocess.run(["cc", *flags, "-o", library, Path(__file__).with_name("peak.c")], check=True)
        function = ctypes.CDLL(str(library)).multiply_add
    function.restype = ctypes.c_double

    def one_thread(_: int) -> float:
        start = time.perf_counter()
        operations: float = function(ctypes.c_long(30_000_000), ctypes.byref(ctypes.c_float(0.5)))
        return operations / (time.perf_counter() - start)

    def measure() -> float:
        machine.wait_for_idle_threads()
        with concurrent.futures.ThreadPoolExecutor(threads) as pool:
            return sum(pool.map(one_thread, range(threads)))

    return measure


def time_block(call: Call, inputs: Arrays) -> tuple[float, Any]:
    """The median milliseconds of the runs that fill a block, and the last one's outputs."""
    machine.wait_for_idle_threads()
    times: list[float] = []
    while sum(times) < SECONDS_PER_BLOCK:
        start = time.perf_counter()
        outputs = call(inputs)
        times.append(time.perf_counter() - start)
    # The first wakes the threads and refills the caches, which matters only to a short run.
    return statistics.median(times[1:] or times) * 1e3, outputs


def alternate(
    calls: Mapping[str, Call], inputs: Arrays, rounds: int, after_round: Callable[[], object] = lambda: None
) -> tuple[dict[str, float], dict[str, Any]]:
    """Each side's median of its blocks' medians, and its last outputs."""
    blocks: dict[str, list[float]] = {side: [] for side in calls}
    outputs = {side: call(inputs) for side, call in calls.items()}
    for _ in range(rounds):
        for side, call in calls.items():
            milliseconds, outputs[side] = time_block(call, inputs)
            blocks[side].append(milliseconds)
        after_round()
    return {side: statistics.median(times) for side, times in blocks.items()}, outputs


def speed(model: Path, sides: list[str], threads: int, precision: str, rounds: int) -> dict[str, Any]:
    calls = {side: cpu_sides.open_side(side, model, threads, precision) for side in sides}
    timed, fresh = (dict(np.load(model.with_name(f"{name}.npz"))) for name in CASES)
    expected = [np.load(model.with_name(f"{name}.npy")) for name in CASES]
    meter, peaks = peak_meter(threads), []
    milliseconds, outputs = alternate(calls, timed, rounds, lambda: peaks.append(meter()))
    errors = {side: relative_l2(outputs[side][0], expected[0]) for side in sides}
    errors = {side: max(errors[side], relative_l2(calls[side](fresh)[0], expected[1])) for side in sides}
    operations = int(model.with_name("operations").read_text())
    return {"milliseconds": milliseconds, "errors": errors, "operations": operations, "peak": statistics.median(peaks)}


def small_model(name: str) -> tuple[Path, Arrays]:
    if name == "digits":
        return ROOT / "examples/digits/model.onnx", {"images": np.load(ROOT / "examples/digits/images.npy")[:1]}
    # Importing the package would load PyTorch.
    package = importlib.util.find_spec("silero_vad")
    if package is None or package.origin is None:
        raise ModuleNotFoundError("silero-vad is not installed")
    random = np.random.default_rng(0)
    return Path(package.origin).parent / "data/silero_vad.onnx", {
        "input": random.normal(0, 0.1, (1, 576)).astype(np.float32),
        "state": random.normal(0, 0.1, (2, 1, 128)).astype(np.float32),
        "sr": np.array(16000),
    }


def overhead(name: str, threads: int, rounds: int) -> dict[str, Any]:
    model, inputs = small_model(name)
    calls = {side: cpu_sides.open_side(side, model, threads) for side in cpu_sides.SIDES[:2]}
    milliseconds, outputs = alternate(calls, inputs, rounds)
    error = max(relative_l2(*pair) for pair in zip(outputs["ingot"], outputs["onnxruntime"], strict=True))
    return {"milliseconds": milliseconds, "errors": {"ingot": error}}


def start(model: Path, threads: int) -> dict[str, Any]:
    """For each way to open the model, the seconds to its first answer and the process's peak memory."""
    with tempfile.TemporaryDirectory() as folder:
        engine, optimised = Path(folder, "model.ingot"), Path(folder, "optimised.onnx")
        ingot.build(model, device="cpu").save(engine)
        cpu_sides.open_onnxruntime(model, threads, save_as=optimised)
        ways = {
            "ingot, engine": ("ingot", engine),
            "ingot, model": ("ingot", model),
            "onnxruntime, optimised": ("onnxruntime", optimised),
            "onnxruntime, model": ("onnxruntime", model),
        }
        found: dict[str, list[dict[str, float]]] = {way: [] for way in ways}
        for _ in range(STARTS):
            for way, (side, path) in ways.items():
                command = [sys.executable, "-m", cpu_sides.__name__, side, path, model.with_name("timed.npz"), threads]
                done = subprocess.run(list(map(str, command)), cwd=ROOT, check=True, stdout=subprocess.PIPE)
                found[way].append(json.loads(done.stdout))
    return {
        figure: {way: statistics.median(each[figure] for each in runs) for way, runs in found.items()}
        for figure in ("seconds", "bytes")
    }
