"""Checks that in FP32 a detector finds exactly what its module does. It runs in a worker process."""

import tempfile
from pathlib import Path

import ingot
from bench import detections, yolo
from bench.results import Finding, Settings
from bench.workloads import Workload


class Trial:
    """Nothing is timed, so all the work is part of the preparation."""

    def __init__(self, workload: Workload, settings: Settings) -> None:
        assert workload.length
        network, images = yolo.load(workload.model, workload.length)
        self.counts, self.faults = {}, []
        for form in yolo.SELECTIONS:
            detector = yolo.Detector(network, workload.length, form)
            with tempfile.TemporaryDirectory(prefix="ingot-bench-") as folder:
                engine = ingot.build(yolo.export(detector, images, Path(folder, "model.onnx")), device=settings.device)
            found = detections.detections_of(engine.run({"images": images.numpy()}))
            self.counts[form] = len(found.scores)
            if fault := detections.exact_fault(found, yolo.Detections(*detector(images))):
                self.faults.append(f"{form}: {fault}")

    def measure(self) -> Finding:
        lines = [f"{form}: {count} detections" for form, count in self.counts.items()]
        return Finding(lines, {"detections": self.counts}, "; ".join(self.faults) or None)
