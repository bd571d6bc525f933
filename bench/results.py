"""What a run found, as a table and as JSON. Nothing here imports PyTorch."""

import dataclasses
import json
import math
import statistics
from collections.abc import Mapping, Sequence
from pathlib import Path

from bench import machine
from bench.workloads import UNTUNED_MODELS, Export

PEERS = {"cuda": "torch.compile", "cpu": "ONNX Runtime"}


@dataclasses.dataclass(frozen=True)
class Settings:
    device: str
    runs: int
    threads: int
    peer: bool


@dataclasses.dataclass(frozen=True)
class Side:
    milliseconds: float
    error: float
    """Relative L2 against the FP32 model, of the timed runs' output."""
    fresh_error: float
    """The same on other inputs, in other buffers, with padded masks."""
    host_bound: bool = False


@dataclasses.dataclass(frozen=True)
class Measurement:
    ingot: Side
    peer: Side | None
    tolerance: float
    launches: int
    fallbacks: int
    build_seconds: float
    cold: bool = False
    """Whether the build began with empty caches."""
    operations: int = 0
    weights: int = 0
    gpu_bytes: int | None = None

    def fault(self) -> str | None:
        for kind, inputs in (("error", "timed"), ("fresh_error", "fresh")):
            peer_error = getattr(self.peer, kind) if self.peer else 0.0
            if not math.isfinite(peer_error):
                return f"the peer's output on the {inputs} inputs is not finite"
            error, limit = getattr(self.ingot, kind), max(self.tolerance, 2 * peer_error)
            if not error <= limit:
                return f"wrong on the {inputs} inputs: relative L2 {error:.1e} is over {limit:.1e}"
        return None


@dataclasses.dataclass(frozen=True)
class Row:
    export: Export
    measurement: Measurement | None = None
    failure: str | None = None
    """Why there is no measurement."""

    @property
    def fault(self) -> str | None:
        return self.measurement.fault() if self.measurement else self.failure

    @property
    def speedup(self) -> float | None:
        """A time counts only with a right answer."""
        if self.fault or not self.measurement or not self.measurement.peer:
            return None
        return self.measurement.peer.milliseconds / self.measurement.ingot.milliseconds


@dataclasses.dataclass(frozen=True)
class Finding:
    """The result of a part that is not a workload's latency."""

    lines: Sequence[str] = ()
    figures: Mapping[str, object] = dataclasses.field(default_factory=dict)
    fault: str | None = None


def over_limit(errors: Mapping[str, float], limit: float) -> list[str]:
    return [
        f"{name}: relative L2 {error:.1e} is over {limit:.1e}" for name, error in errors.items() if not error <= limit
    ]


def listed(values: Mapping[str, object], layout: str) -> str:
    return ", ".join(f"{name} {value:{layout}}" for name, value in values.items())


def text_of(name: str, finding: Finding) -> str:
    return "\n    ".join([name, *finding.lines, *([f"FAILED: {finding.fault}"] if finding.fault else [])])


def geometric_means(rows: Sequence[Row]) -> dict[str, float | None]:
    """A group with a failed row has no mean, since one over the rest would flatter it."""
    groups: dict[str, list[Row]] = {}
    for row in rows:
        workload = row.export.workload
        tuned = ["all", row.export.exporter, f"batch {workload.batch}"]
        for name in ["untuned"] if workload.model in UNTUNED_MODELS else tuned:
            groups.setdefault(name, []).append(row)
    speedups = {name: [row.speedup for row in group if row.speedup] for name, group in groups.items()}
    return {
        name: statistics.geometric_mean(values) if len(values) == len(groups[name]) else None
        for name, values in speedups.items()
    }


COLUMNS = {
    "Workload": "<18",
    "Exporter": "<8",
    "Ingot, ms": ">9",
    "Peer, ms": ">9",
    "Speed-up": ">8",
    "Error": ">7",
    "Fresh": ">7",
    "Peer's": ">7",
    "Launches": ">8",
    "Build, s": ">8",
    "Cache": "<5",
    "GPU, MiB": ">8",
}


def aligned(cells: Sequence[str]) -> str:
    return "  ".join(format(cell, layout) for cell, layout in zip(cells, COLUMNS.values(), strict=False))


def heading(settings: Settings) -> str:
    where = f"{settings.threads} threads of {machine.processor()}" if settings.device == "cpu" else "the GPU"
    peer = f" against {PEERS[settings.device]}" if settings.peer else ""
    title = f"Ingot in {machine.PRECISIONS[settings.device]}{peer} on {where}, median of {settings.runs} runs"
    return f"{title}\n{aligned(list(COLUMNS))}"


def line_of(row: Row) -> str:
    cells = [row.export.workload.name, row.export.exporter]
    notes = [f"FAILED: {row.fault}"] if row.fault else []
    if found := row.measurement:
        cells += [
            f"{found.ingot.milliseconds:.3f}",
            f"{found.peer.milliseconds:.3f}" if found.peer else "-",
            f"{row.speedup:.2f}" if row.speedup else "-",
            f"{found.ingot.error:.1e}",
            f"{found.ingot.fresh_error:.1e}",
            f"{found.peer.error:.1e}" if found.peer else "-",
            str(found.launches),
            f"{found.build_seconds:.1f}",
            "cold" if found.cold else "warm",
            "-" if found.gpu_bytes is None else f"{found.gpu_bytes / 2**20:.0f}",
        ]
        if found.fallbacks:
            notes.append(f"{found.fallbacks} nodes fell back to another device")
        sides = {"Ingot": found.ingot, "the peer": found.peer}
        notes += [f"{name} kept the GPU waiting" for name, side in sides.items() if side and side.host_bound]
    return f"{aligned(cells)}  {'; '.join(notes)}".rstrip()


def summary(rows: Sequence[Row], findings: Mapping[str, Finding], settings: Settings) -> str:
    faults = [row.fault for row in rows] + [finding.fault for finding in findings.values()]
    verdict = f"{sum(not fault for fault in faults)} of {len(faults)} right"
    if not settings.peer or not rows:
        return verdict
    means = ", ".join(f"{name} {f'{mean:.3f}' if mean else 'none'}" for name, mean in geometric_means(rows).items())
    return f"{verdict}. Geometric mean of the speed-up: {means}"


def as_json(rows: Sequence[Row], findings: Mapping[str, Finding], settings: Settings) -> dict[str, object]:
    return {
        "settings": dataclasses.asdict(settings),
        "precision": machine.PRECISIONS[settings.device],
        "peer": PEERS[settings.device] if settings.peer else None,
        "geometric_means": geometric_means(rows),
        "results": [
            {"workload": row.export.workload.name, "exporter": row.export.exporter}
            | {"fault": row.fault, "speedup": row.speedup}
            | (dataclasses.asdict(row.measurement) if row.measurement else {})
            for row in rows
        ],
        "features": {name: {"fault": finding.fault, **finding.figures} for name, finding in findings.items()},
    }


def write_json(path: Path, findings: Mapping[str, object]) -> None:
    """Adds the machine's description. JSON has no infinity, so one is written as null."""
    document = json.loads(json.dumps({**machine.describe(), **findings}), parse_constant=lambda _: None)
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(json.dumps(document, indent=2) + "\n")
