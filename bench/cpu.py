"""Times Ingot on the CPU beside ONNX Runtime and OpenVINO, with the same threads and precision. The exit status is 1 if
any answer is wrong."""

import argparse
import contextlib
import dataclasses
import fnmatch
import statistics
import sys
import tempfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from bench import cpu_sides, exports, machine, options, results
from bench.workers import Worker
from bench.workloads import EXPORTERS, UNTUNED_MODELS, WORKLOADS, Export, Workload

SMALL_MODELS = ("silero_vad", "digits")
TOLERANCES = {"fp32": machine.TOLERANCES["cpu"], "bf16": 5e-2}
BY_NAME = {
    each.name: each
    for batch in (1, 8)
    for each in (dataclasses.replace(one, batch=batch) for one in WORKLOADS.values() if one.batch == 1)
}
TUNED = [name for name, workload in BY_NAME.items() if workload.model not in UNTUNED_MODELS]
PARTS = [*BY_NAME, *SMALL_MODELS, *(f"start-{name}" for name in BY_NAME)]
DEFAULT_PARTS = [*TUNED, *SMALL_MODELS, *(f"start-{name}" for name in TUNED)]


def parse_arguments() -> argparse.Namespace:
    parser = options.make_parser("python -m bench.cpu", __doc__, "bench-cpu.json", device=False)
    parser.epilog = f"Parts: {', '.join(PARTS)}. The default leaves out {', '.join(UNTUNED_MODELS)}."
    add = parser.add_argument
    add("patterns", nargs="*", metavar="PART", help="names or patterns, such as 'bert*'")
    add("--precision", choices=TOLERANCES, default="fp32", help="of the workloads; in bf16 the peer is OpenVINO alone")
    add("--exporter", choices=EXPORTERS, default="script", help="default: %(default)s")
    add("--rounds", type=options.positive, default=15, help="the turns that each side takes; default: %(default)s")
    add("--threads", type=options.positive, default=machine.cores(), help="for all sides; default: %(default)s")
    arguments = parser.parse_args()
    for pattern in arguments.patterns:
        if not fnmatch.filter(PARTS, pattern):
            parser.error(f"no part matches '{pattern}'; they are {', '.join(PARTS)}")
    names = [name for pattern in arguments.patterns for name in fnmatch.filter(PARTS, pattern)]
    arguments.parts = list(dict.fromkeys(names)) or DEFAULT_PARTS
    return arguments


def trial(arguments: argparse.Namespace, function: str, *given: object) -> Any:
    with contextlib.closing(Worker("bench.cpu_trials", {}, arguments.timeout)) as worker:
        return worker.call(function, *given)


def obtain(workload: Workload, arguments: argparse.Namespace) -> Path:
    model = exports.obtain(Export(workload, arguments.exporter), arguments.models, arguments.timeout)
    if not model.with_name("operations").exists():
        trial(arguments, "write_cases", workload, model.parent)
    return model


def speedups(found: Mapping[str, Any]) -> dict[str, float]:
    times = found["milliseconds"]
    return {side: times[side] / times["ingot"] for side in times if side != "ingot"}


def judge(found: dict[str, Any], tolerance: float) -> results.Finding:
    times = found["milliseconds"]
    lines = [
        f"ms: {results.listed(times, '.4g')}; speed-up over {results.listed(speedups(found), '.2f')}",
        f"relative L2: {results.listed(found['errors'], '.1e')}",
    ]
    if "peak" in found:
        shares = {side: found["operations"] / (time / 1e3) / found["peak"] for side, time in times.items()}
        lines.append(f"of an FP32 peak of {found['peak'] / 1e9:.0f} GFLOP/s: {results.listed(shares, '.0%')}")
    return results.Finding(lines, found, "; ".join(results.over_limit(found["errors"], tolerance)) or None)


def measure(part: str, arguments: argparse.Namespace) -> results.Finding:
    if part in SMALL_MODELS:
        return judge(trial(arguments, "overhead", part, arguments.threads, arguments.rounds), TOLERANCES["fp32"])
    model = obtain(BY_NAME[part.removeprefix("start-")], arguments)
    if part in BY_NAME:
        sides = [side for side in cpu_sides.SIDES if arguments.precision == "fp32" or side != "onnxruntime"]
        found = trial(arguments, "speed", model, sides, arguments.threads, arguments.precision, arguments.rounds)
        return judge(found, TOLERANCES[arguments.precision])
    found = trial(arguments, "start", model, arguments.threads)
    lines = [f"{way}: {time:.3f} s, {found['bytes'][way] / 1e6:.0f} MB" for way, time in found["seconds"].items()]
    return results.Finding(lines, found)


def main() -> int:
    arguments = parse_arguments()
    print(f"{arguments.threads} threads of {machine.processor()}, {arguments.precision}", flush=True)
    findings = {}
    with tempfile.TemporaryDirectory(prefix="ingot-bench-") as scratch:
        arguments.models = arguments.models or Path(scratch)
        arguments.models.mkdir(parents=True, exist_ok=True)
        for part in arguments.parts:
            findings[part] = measure(part, arguments)
            print(results.text_of(part, findings[part]), flush=True)
    ratios = [speedups(findings[name].figures) for name in TUNED if name in findings and not findings[name].fault]
    means = {side: statistics.geometric_mean(each[side] for each in ratios) for side in (ratios[0] if ratios else ())}
    if means:
        print(f"Geometric mean of {len(ratios)} speed-ups: {results.listed(means, '.2f')}")
    found = {name: {"fault": finding.fault, **finding.figures} for name, finding in findings.items()}
    settings = {"threads": arguments.threads, "precision": arguments.precision, "rounds": arguments.rounds}
    results.write_json(arguments.json, {**settings, "geometric_means": means, "results": found})
    return int(any(finding.fault for finding in findings.values()))


if __name__ == "__main__":
    sys.exit(main())
