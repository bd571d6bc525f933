"""The three runtimes on the CPU, each as a Python program would call it. Only the one that is asked for is imported.

As a program, it opens one file in one runtime and prints what that cost.
"""

import importlib
import json
import sys
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np

Arrays = dict[str, np.ndarray]
Call = Callable[[Arrays], Sequence[Any]]

SIDES = ("ingot", "onnxruntime", "openvino")
OPENVINO_TYPES = {"fp32": "f32", "bf16": "bf16"}


def import_side(side: str) -> Any:
    # OpenVINO's converter reports usage when it is imported, and the package does without it if it cannot be.
    sys.modules["openvino.tools.ovc"] = None  # type: ignore[assignment]
    return importlib.import_module(side)


def open_ingot(path: Path, threads: int, precision: str) -> Call:
    ingot = import_side("ingot")
    if path.suffix == ".ingot":
        engine = ingot.load(path, device="cpu", threads=threads)
    else:
        engine = ingot.build(path, device="cpu", threads=threads, precision=precision)
    return lambda inputs: list(engine.run(inputs).values())


def open_onnxruntime(path: Path, threads: int, save_as: Path | None = None) -> Call:
    onnxruntime = import_side("onnxruntime")
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    options.log_severity_level = 3
    if save_as:
        options.optimized_model_filepath = str(save_as)
    if path.stem == "optimised":
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    session = onnxruntime.InferenceSession(path, options, providers=["CPUExecutionProvider"])
    return lambda inputs: session.run(None, inputs)


def open_openvino(path: Path, threads: int, precision: str) -> Call:
    settings = {
        "PERFORMANCE_HINT": "LATENCY",
        "INFERENCE_NUM_THREADS": threads,
        "INFERENCE_PRECISION_HINT": OPENVINO_TYPES[precision],
    }
    request = import_side("openvino").Core().compile_model(path, "CPU", settings).create_infer_request()
    return lambda inputs: request.infer(inputs, share_inputs=True, share_outputs=True).to_tuple()


def open_side(side: str, path: Path, threads: int, precision: str = "fp32") -> Call:
    if side == "onnxruntime":
        return open_onnxruntime(path, threads)
    return (open_ingot if side == "ingot" else open_openvino)(path, threads, precision)


def peak_bytes() -> int:
    lines = Path("/proc/self/status").read_text().splitlines()
    return next(int(line.split()[1]) * 1024 for line in lines if line.startswith("VmHWM"))


def main(side: str, path: str, inputs_file: str, threads: str) -> None:
    inputs = dict(np.load(inputs_file))
    import_side(side)
    start = time.perf_counter()
    call = open_side(side, Path(path), int(threads))
    call(inputs)
    seconds = time.perf_counter() - start
    call(inputs)  # ONNX Runtime lays out its memory anew for the second run.
    print(json.dumps({"seconds": seconds, "bytes": peak_bytes()}))


if __name__ == "__main__":
    main(*sys.argv[1:])
