"""Times Ingot beside its peer and checks every result: in FP16 against torch.compile on a GPU, in FP32 against ONNX
Runtime on the CPU. The exit status is 1 if any part fails or is wrong."""

import argparse
import contextlib
import fnmatch
import sys
import tempfile
import time
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from bench import exports, machine, options, results
from bench.parts import LATENCY, Part, all_parts
from bench.results import Finding, Row, Settings
from bench.workers import Worker, WorkerError, say
from bench.workloads import EXPORTERS, UNTUNED_MODELS, Export


def parse_arguments() -> argparse.Namespace:
    parser = options.make_parser("python -m bench", __doc__, "bench.json")
    parser.epilog = (
        f"Parts: {', '.join(all_parts(EXPORTERS))}. The default is all on a GPU, and five of batch 1 on the CPU."
    )
    add = parser.add_argument
    add("patterns", nargs="*", metavar="PART", help="names or patterns, such as 'bert*', in the order to measure them")
    add("--exporter", choices=EXPORTERS, help="default: both")
    add("--no-peer", action="store_true", help="only time and check Ingot")
    add("--small", action="store_true", help="try the features at tiny sizes")
    add("--cache", type=Path, metavar="DIR", help="build with this cache, and not with empty ones")
    add("--runs", type=options.positive, default=200, help="default: %(default)s")
    add(
        "--patience", type=options.positive, metavar="SECONDS", help="for one result, once prepared; default: --timeout"
    )
    add("--threads", type=options.positive, default=machine.cores(), help="for both sides on the CPU")
    add("--jobs", type=options.positive, default=2 * machine.cores(), help="parts that are prepared side by side")
    arguments = parser.parse_args()

    known = all_parts([arguments.exporter] if arguments.exporter else EXPORTERS, arguments.small)
    for pattern in arguments.patterns:
        if not fnmatch.filter(known, pattern):
            parser.error(f"no part matches '{pattern}'; they are {', '.join(known)}")
    names = [name for pattern in arguments.patterns for name in fnmatch.filter(known, pattern)]
    names = names or [name for name, part in known.items() if arguments.device == "cuda" or suits_cpu(part)]
    arguments.parts = [known[name] for name in dict.fromkeys(names)]
    return arguments


def suits_cpu(part: Part) -> bool:
    return part.module == LATENCY and part.workload.batch == 1 and part.workload.model not in UNTUNED_MODELS


def worker_environment(settings: Settings, cache: Path) -> dict[str, str]:
    return {
        "INGOT_CACHE_DIR": str(cache / "ingot"),
        "CUDA_CACHE_PATH": str(cache / "driver"),
        "OMP_NUM_THREADS": str(settings.threads if settings.device == "cpu" else 2),
        # By default each workload would start a compiler for every core.
        "TORCHINDUCTOR_COMPILE_THREADS": str(max(machine.cores() // 4, 1)),
    }


def measure(
    parts: Sequence[Part], settings: Settings, arguments: argparse.Namespace, scratch: Path
) -> Iterator[tuple[Part, str, Any, str | None]]:
    """Each result's part, name, and value or failure.

    It prepares all the parts side by side; then each in turn has the machine to itself.
    """
    wanted = [export for part in parts for name in part.results for export in part.exports_of(name)]
    with contextlib.ExitStack() as stack:
        say(f"Preparing {', '.join(part.name for part in parts)}")
        start = time.monotonic()
        workers, failures = {}, {}
        for part in parts:
            environment = worker_environment(settings, arguments.cache or scratch / "caches" / part.workload.name)
            worker = Worker(part.module, environment, arguments.timeout)
            workers[part.name] = stack.enter_context(contextlib.closing(worker))
            worker.submit("Trial", part.workload, settings, *part.options, keep=True)
        with exports.in_background(wanted, arguments.models or scratch, arguments.timeout) as paths:
            for name, worker in workers.items():
                try:
                    worker.result()
                except WorkerError as error:
                    failures[name] = str(error)
        say(f"Prepared in {time.monotonic() - start:.0f} s")

        for part in parts:
            workers[part.name].timeout = arguments.patience or arguments.timeout
            for name, given in part.results.items():
                value, failure = None, failures.get(part.name)
                try:
                    if not failure:
                        resolved = [paths[each].result() if isinstance(each, Export) else each for each in given]
                        value = workers[part.name].call("measure", *resolved)
                except WorkerError as error:
                    failure = str(error)
                yield part, name, value, failure
        for worker in workers.values():
            worker.dismiss()


def main() -> int:
    arguments = parse_arguments()
    settings = Settings(arguments.device, arguments.runs, arguments.threads, peer=not arguments.no_peer)
    rows: list[Row] = []
    findings: dict[str, Finding] = {}
    with tempfile.TemporaryDirectory(prefix="ingot-bench-") as scratch:
        for first in range(0, len(arguments.parts), arguments.jobs):
            parts = arguments.parts[first : first + arguments.jobs]
            for part, name, value, failure in measure(parts, settings, arguments, Path(scratch)):
                if part.module == LATENCY:
                    if not rows:
                        print(results.heading(settings))
                    rows.append(Row(part.exports_of(name)[0], value, failure))
                    print(results.line_of(rows[-1]), flush=True)
                else:
                    findings[name] = value or Finding(fault=failure)
                    print(results.text_of(name, findings[name]), flush=True)
                results.write_json(arguments.json, results.as_json(rows, findings, settings))
    print(results.summary(rows, findings, settings))
    return 1 if any(row.fault for row in rows) or any(finding.fault for finding in findings.values()) else 0


if __name__ == "__main__":
    sys.exit(main())
