"""Times models in INT8 on the CPU: Ingot beside its own FP32, and beside ONNX Runtime on the same quantised file. The
exit status is 1 if any answer is wrong."""

import argparse
import contextlib
import dataclasses
import logging
import os
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import torch
from onnxruntime import quantization

import ingot
from bench import exports, machine, models, options, results
from bench.rigs import CpuRig, Runner, alternate
from bench.trial import Case, bind_ingot, make_case
from bench.workloads import WORKLOADS, Export, Workload

QUANTISERS = ("onnxruntime-static", "onnxruntime-dynamic", "ingot")
SAMPLES = 4
# Two right runtimes round a few ties apart, and a deep model makes of that another draw of the same noise.
ERROR_OVER_PEERS = 1.25


class Samples(quantization.CalibrationDataReader):  # type: ignore[misc]
    def __init__(self, files: Sequence[Path]) -> None:
        self.files = iter(files)

    def get_next(self) -> dict[str, np.ndarray] | None:
        file = next(self.files, None)
        return dict(np.load(file)) if file else None


def quantise(workload: Workload, quantiser: str, source: Path, target: Path) -> None:
    """ONNX Runtime's get unsigned activations and signed weights, which is its fastest form on x86."""
    with tempfile.TemporaryDirectory(dir=target.parent) as folder:
        torch.manual_seed(1)
        samples = [Path(folder, f"{index}.npz") for index in range(SAMPLES)]
        for index, file in enumerate(samples):
            np.savez(file, **models.random_inputs(workload, padded=index % 2 == 1))
        written = Path(folder, target.name)
        # In a transformer only the products by weights, as its own guide advises.
        layers = {"op_types_to_quantize": ["MatMul"], "extra_options": {"MatMulConstBOnly": True}}
        if quantiser == "ingot":
            command = [sys.executable, "-m", "ingot", "quantize", source, "-o", written, "--calibrate", folder]
            subprocess.run([*map(str, command), "--device", "cpu"], check=True, stdout=sys.stderr)
        elif quantiser == "onnxruntime-dynamic":
            quantization.quantize_dynamic(source, written, per_channel=True, **layers)
        else:
            unsigned = quantization.QuantType.QUInt8
            chosen = layers if workload.length else {}
            quantization.quantize_static(
                source, written, Samples(samples), per_channel=True, activation_type=unsigned, **chosen
            )
        written.rename(target)


@dataclasses.dataclass(frozen=True)
class Side:
    milliseconds: float
    least_milliseconds: float
    errors: list[float]
    """Relative L2 against the FP32 module: of the timed runs, and on other inputs with padded masks."""


def measure(source: Path, quantised: Path, cases: Sequence[Case], rig: CpuRig, runs: int) -> results.Finding:
    engines = [ingot.build(path, device="cpu") for path in (source, quantised)]
    contexts = [engine.context() for engine in engines]

    def bind(case: Case) -> list[Runner]:
        own = [bind_ingot(context, case, rig.stream) for context in contexts]
        return [*own, rig.bind_peer(quantised, case.inputs, case.blank_output())]

    timed, fresh = map(bind, cases)
    sides = []
    for times, *runners in zip(alternate(rig, timed, runs), timed, fresh, strict=True):
        runners[1].launch()
        errors = [models.relative_l2(runner.output, case.expected) for runner, case in zip(runners, cases, strict=True)]
        sides.append(Side(times.median, min(times.milliseconds), errors))
    named = dict(zip(("fp32", "int8", "ONNX Runtime"), sides, strict=True))
    wide, narrow, peer = sides

    faults = results.over_limit({"fp32": max(wide.errors)}, machine.TOLERANCES["cpu"])
    for inputs, error, peers in zip(("timed", "fresh"), narrow.errors, peer.errors, strict=True):
        # An error of 1 is what zeros would score.
        faults += results.over_limit({f"int8 on the {inputs} inputs": error}, min(ERROR_OVER_PEERS * peers, 0.9))
    if fallbacks := engines[1].inspect()["fallbacks"]:
        faults.append(f"{len(fallbacks)} nodes fell back to another device")
    speedups = {name: named[name].milliseconds / narrow.milliseconds for name in ("fp32", "ONNX Runtime")}
    lines = [
        f"{name:<12} {side.milliseconds:8.2f} ms, least {side.least_milliseconds:8.2f}; "
        f"relative L2 {side.errors[0]:.1e}, fresh {side.errors[1]:.1e}"
        for name, side in named.items()
    ]
    lines.append(f"int8's speed-up over {results.listed(speedups, '.2f')}")
    figures = {name: dataclasses.asdict(side) for name, side in named.items()}
    return results.Finding(lines, {**figures, "speedups": speedups}, "; ".join(faults) or None)


def parse_arguments() -> argparse.Namespace:
    parser = options.make_parser("python -m bench.quantised_cpu", __doc__, "bench-quantised-cpu.json", device=False)
    add = parser.add_argument
    add("workloads", nargs="*", metavar="WORKLOAD", default=["resnet50-1", "bert_base-1x128"], help="%(default)s")
    add(
        "--quantiser", action="append", choices=QUANTISERS, help="default: all; the dynamic one takes only transformers"
    )
    add("--runs", type=options.positive, default=100, help="default: %(default)s")
    arguments = parser.parse_args()
    if unknown := set(arguments.workloads) - set(WORKLOADS):
        parser.error(f"there is no workload '{unknown.pop()}'; they are {', '.join(WORKLOADS)}")
    return arguments


def main() -> int:
    arguments = parse_arguments()
    logging.disable(logging.WARNING)  # ONNX Runtime's quantiser gives advice.
    threads = int(os.environ.get("OMP_NUM_THREADS", machine.cores()))
    rig = CpuRig(threads)
    print(f"{threads} threads of {machine.processor()}, median of {arguments.runs} runs", flush=True)
    findings = {}
    with contextlib.ExitStack() as stack:
        folder = arguments.models or Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="ingot-bench-")))
        folder.mkdir(parents=True, exist_ok=True)
        for workload in (WORKLOADS[name] for name in arguments.workloads):
            source = exports.obtain(Export(workload, "script"), folder, arguments.timeout)
            model, inputs = models.load(workload)
            cases = [make_case(model, each, "cpu") for each in (inputs, models.random_inputs(workload, padded=True))]
            for quantiser in arguments.quantiser or QUANTISERS:
                if quantiser == "onnxruntime-dynamic" and not workload.length:
                    continue
                quantised = source.with_name(f"{quantiser}.onnx")
                if not quantised.exists():
                    quantise(workload, quantiser, source, quantised)
                name = f"{workload.name} by {quantiser}"
                findings[name] = measure(source, quantised, cases, rig, arguments.runs)
                print(results.text_of(name, findings[name]), flush=True)
    found = {name: {"fault": finding.fault, **finding.figures} for name, finding in findings.items()}
    results.write_json(arguments.json, {"threads": threads, "runs": arguments.runs, "results": found})
    return int(any(finding.fault for finding in findings.values()))


if __name__ == "__main__":
    sys.exit(main())
