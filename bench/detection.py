"""The share of a detector's time that comes after its last convolution. It runs in a worker process."""

import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

import numpy as np

import ingot
from bench import detections, machine, results, yolo
from bench.results import Finding, Settings
from bench.rigs import alternate_on_host, make_rig
from bench.trial import build
from bench.workloads import Workload

PROFILE_SECONDS = 60


def profile(engine: ingot.Engine, images: np.ndarray, folder: Path) -> list[dict[str, Any]]:
    engine.save(folder / "whole.ingot")
    np.save(folder / "images.npy", images)
    program = [os.environ["INGOT_CLI"]] if "INGOT_CLI" in os.environ else [sys.executable, "-m", "ingot"]
    options = ["--device", engine.device, "--input", f"images={folder / 'images.npy'}", "--profile", "--json"]
    command = [*program, "bench", str(folder / "whole.ingot"), *options]
    output = subprocess.run(command, stdout=subprocess.PIPE, check=True, timeout=PROFILE_SECONDS).stdout
    launches: list[dict[str, Any]] = json.loads(output)["profile"]
    return launches


def after_convolutions(launches: list[dict[str, Any]]) -> list[dict[str, Any]]:
    last = max(index for index, launch in enumerate(launches) if any(node["op"] == "Conv" for node in launch["nodes"]))
    return launches[last + 1 :]


class Trial:
    def __init__(self, workload: Workload, settings: Settings, form: str) -> None:
        assert workload.length
        self.settings, self.form = settings, form
        self.rig = make_rig(settings.device, settings.threads)
        # The calibration's last bits depend on the number of threads, so this process exports its own weights.
        network, self.images = yolo.load(workload.model, workload.length)
        detector = yolo.Detector(network, workload.length, form)
        self.folder = tempfile.TemporaryDirectory(prefix="ingot-bench-")
        self.paths = [
            yolo.export(model, self.images, Path(self.folder.name, f"{name}.onnx"))
            for name, model in (("whole", detector), ("cut", yolo.Cut(network)))
        ]
        self.boxes, self.scores = detector.decode(self.images)
        self.inputs = {"images": self.images.to(settings.device)}

    def measure(self) -> Finding:
        whole, cut = (build(path, self.settings.device) for path in self.paths)
        contexts = whole.context(), cut.context()
        calls = [lambda: contexts[0].run(self.inputs), lambda: contexts[1].run(self.inputs)]
        whole_ms, cut_ms = alternate_on_host(self.rig, calls, self.settings.runs)
        found = detections.detections_of(contexts[0].run(self.inputs))
        slack = detections.SLACK[machine.PRECISIONS[self.settings.device]]
        fault = detections.tolerant_fault(found, self.boxes, self.scores, self.form, slack)

        report, share = whole.inspect(), (whole_ms - cut_ms) / whole_ms
        counts = {
            "stages": report["stages"],
            "launches": len(report["launches"]),
            "launches when cut": len(cut.inspect()["launches"]),
            "fallbacks": len(report["fallbacks"]),
            "candidates": int((self.scores > yolo.LEAST_SCORE).sum()),
            "detections": len(found.scores),
            "the module's": len(yolo.SELECTIONS[self.form](self.boxes, self.scores).scores),
        }
        lines = [
            f"{whole_ms:.3f} ms whole, {cut_ms:.3f} ms cut: {share:.1%} after the last convolution",
            results.listed(counts, "d"),
        ]
        figures = {"whole_ms": whole_ms, "cut_ms": cut_ms, "share": share, **counts}
        try:
            launches = profile(whole, self.images.numpy(), Path(self.folder.name))
            tail = after_convolutions(launches)
        except (OSError, ValueError, subprocess.SubprocessError) as error:  # The times above are still worth having.
            return Finding(lines, figures, "; ".join(filter(None, [fault, f"no profile: {error}"])))
        tail_us, all_us = (sum(launch["microseconds"] for launch in each) for each in (tail, launches))
        lines.append(f"profile: {len(tail)} launches after the last convolution take {tail_us:.1f} of {all_us:.1f} us")
        return Finding(lines, {**figures, "tail_us": tail_us, "all_us": all_us, "tail": tail}, fault)
