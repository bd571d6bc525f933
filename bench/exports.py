"""Exports models to ONNX in the background, into a folder from which later runs may take them."""

import concurrent.futures
import contextlib
import dataclasses
import logging
import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path

from bench import machine
from bench.workers import Worker
from bench.workloads import Export

# On the CPU, as a user would: PyTorch picks other operators for a model that is on a GPU.
ENVIRONMENT = {"CUDA_VISIBLE_DEVICES": "", "OMP_NUM_THREADS": str(min(machine.cores(), 4))}


def export_to(export: Export, path: Path) -> None:
    from bench import gpt2, models

    workload = export.workload
    if export.form:
        gpt2.export(gpt2.load(workload.model), path, masked=export.form == "masked")
        return
    model, inputs = models.load(workload)
    if export.dynamic:
        inputs = models.random_inputs(dataclasses.replace(workload, batch=2))
    models.export(model, inputs, path, export.exporter, export.dynamic)


def write(export: Export, path: Path) -> None:
    logging.disable(logging.WARNING)  # The exporter reports every constant that it could not fold.
    # The weights may be a second file, so it is the folder that appears at once or not at all.
    with tempfile.TemporaryDirectory(dir=path.parent.parent) as scratch:
        folder = Path(scratch, "export")
        folder.mkdir()
        export_to(export, folder / path.name)
        folder.rename(path.parent)


def obtain(export: Export, folder: Path, timeout: float) -> Path:
    path = folder / export.name / "model.onnx"
    if not path.exists():
        with contextlib.closing(Worker(__name__, ENVIRONMENT, timeout)) as worker:
            worker.call("write", export, path)
    return path


@contextlib.contextmanager
def in_background(
    exports: Sequence[Export], folder: Path, timeout: float
) -> Iterator[dict[Export, concurrent.futures.Future[Path]]]:
    """Leaving the block waits until all are written."""
    folder.mkdir(parents=True, exist_ok=True)
    slowest_first = sorted(dict.fromkeys(exports), key=lambda export: -export.workload.batch)
    with concurrent.futures.ThreadPoolExecutor(max(machine.cores() * 5 // 8, 1)) as pool:
        yield {export: pool.submit(obtain, export, folder, timeout) for export in slowest_first}
