"""Times BERT-base as a plain graph, with TensorRT's plugins, and after ONNX Runtime's optimiser. The exit status is 1
if any answer is wrong, or if on a GPU a form is more than 10% slower than the plain one."""

import argparse
import concurrent.futures
import json
import multiprocessing
import os
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import onnx
import onnxruntime

import ingot
from bench import bert_forms, machine, options, results
from bench.bert_forms import Array, Sizes

BATCH, LENGTH = 8, 128
MOST_SLOWDOWN = 1.1


def write(form: str, sizes: Sizes, folder: Path) -> Path:
    path = folder / f"bert-{sizes.layers}-{form}.onnx"
    if not path.exists():
        partial = path.with_suffix(".partial")
        onnx.save(bert_forms.FORMS[form](sizes, bert_forms.seeded_weights(sizes)), partial)
        partial.rename(path)
    return path


def answer_of(plain: Path, inputs: dict[str, Array]) -> Array:
    session = onnxruntime.InferenceSession(plain, providers=["CPUExecutionProvider"])
    return np.asarray(session.run(None, inputs)[0])


def build(model: Path, target: Path, device: str, inputs: dict[str, Array]) -> tuple[Array, int]:
    """Saves the engine, and gives its answer and its number of launches."""
    shapes = {"batch": BATCH, "length": LENGTH}
    engine = ingot.build(model, device=device, precision=machine.PRECISIONS[device], shapes=shapes, fallback=False)
    engine.save(target)
    return np.asarray(engine.run(inputs)["hidden"]), len(engine.inspect()["launches"])


def milliseconds_of(engine: Path, inputs: Path, device: str, timeout: float) -> float:
    program = [os.environ["INGOT_CLI"]] if "INGOT_CLI" in os.environ else [sys.executable, "-m", "ingot"]
    command = [*program, "bench", str(engine), "--device", device, "--input", str(inputs), "--json"]
    output = subprocess.run(command, stdout=subprocess.PIPE, check=True, timeout=timeout).stdout
    return float(json.loads(output)["without_copies"]["median_ms"])


def measure(arguments: argparse.Namespace, folder: Path, scratch: Path) -> dict[str, results.Finding]:
    device, sizes = arguments.device, Sizes(layers=arguments.layers)
    inputs = bert_forms.seeded_inputs(sizes, BATCH, LENGTH)
    np.savez(scratch / "inputs.npz", allow_pickle=False, **inputs)
    # The models are written side by side. They are built in turn, since tuning needs the device to itself.
    with concurrent.futures.ProcessPoolExecutor(len(bert_forms.FORMS), multiprocessing.get_context("spawn")) as pool:
        paths = {form: pool.submit(write, form, sizes, folder) for form in bert_forms.FORMS}
        oracle = pool.submit(answer_of, paths["plain"].result(arguments.timeout), inputs)
        built = {
            form: build(path.result(arguments.timeout), scratch / f"{form}.ingot", device, inputs)
            for form, path in paths.items()
        }
        expected = oracle.result(arguments.timeout)

    times = {
        form: milliseconds_of(scratch / f"{form}.ingot", scratch / "inputs.npz", device, arguments.timeout)
        for form in built
    }
    findings = {}
    for form, (answer, launches) in built.items():
        difference = (answer.swapaxes(0, 1) if form == "tensorrt" else answer) - expected
        error, ratio = float(np.linalg.norm(difference) / np.linalg.norm(expected)), times[form] / times["plain"]
        faults = results.over_limit({"relative L2": error}, machine.TOLERANCES[device])
        if device == "cuda" and ratio > MOST_SLOWDOWN:
            faults.append(f"it takes more than {MOST_SLOWDOWN} times as long as the plain form")
        line = f"{times[form]:.3f} ms, {ratio:.3f} of the plain form's; {launches} launches; relative L2 {error:.1e}"
        figures = {"milliseconds": times[form], "over_plain": ratio, "launches": launches, "error": error}
        findings[form] = results.Finding([line], figures, "; ".join(faults) or None)
    return findings


def main() -> int:
    parser = options.make_parser("python -m bench.other_engines", __doc__, "bench-other-engines.json")
    parser.add_argument("--layers", type=options.positive, default=Sizes.layers, help="default: %(default)s")
    arguments = parser.parse_args()
    precision = machine.PRECISIONS[arguments.device]
    print(f"{arguments.layers} layers at {BATCH} x {LENGTH}, in {precision} on {arguments.device}", flush=True)
    with tempfile.TemporaryDirectory(prefix="ingot-bench-") as scratch:
        folder = arguments.models or Path(scratch)
        folder.mkdir(parents=True, exist_ok=True)
        findings = measure(arguments, folder, Path(scratch))
    for form, finding in findings.items():
        print(results.text_of(form, finding))
    found = {form: {"fault": finding.fault, **finding.figures} for form, finding in findings.items()}
    settings = {"device": arguments.device, "precision": precision, "layers": arguments.layers}
    results.write_json(arguments.json, {**settings, "results": found})
    return int(any(finding.fault for finding in findings.values()))


if __name__ == "__main__":
    sys.exit(main())
