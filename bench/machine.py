"""What the figures were measured on. Nothing here imports PyTorch."""

import functools
import importlib.metadata
import os
import platform
import subprocess
import time
from pathlib import Path

import ingot

PACKAGES = ("torch", "triton", "timm", "transformers", "onnxruntime", "openvino", "nvidia-cublas", "nvidia-cudnn-cu13")
PRECISIONS = {"cuda": "fp16", "cpu": "fp32"}
TOLERANCES = {"cuda": 1e-2, "cpu": 1e-4}


def cores() -> int:
    return len(os.sched_getaffinity(0))


def gpus() -> list[str]:
    query = ["nvidia-smi", "--query-gpu=name,memory.total,driver_version", "--format=csv,noheader"]
    try:
        return subprocess.run(query, capture_output=True, text=True, check=True).stdout.splitlines()
    except (OSError, subprocess.CalledProcessError):
        return []


def default_device() -> str:
    return "cuda" if gpus() else "cpu"


def processor() -> str:
    lines = Path("/proc/cpuinfo").read_text().splitlines()
    return next((line.split(":", 1)[1].strip() for line in lines if line.startswith("model name")), platform.machine())


def wait_for_idle_threads() -> None:
    """Both sides' threads spin for a while after a run, on cores that the other side is about to need."""
    pause = 0.02
    for _ in range(250):
        before = time.process_time()
        time.sleep(pause)
        if time.process_time() - before < pause / 10:
            return
    raise RuntimeError("threads are still spinning 5 s after a run; unset OMP_WAIT_POLICY and GOMP_SPINCOUNT")


def version_of(package: str) -> str | None:
    try:
        return importlib.metadata.version(package)
    except importlib.metadata.PackageNotFoundError:
        return None


@functools.cache
def describe() -> dict[str, object]:
    versions = {"ingot": ingot.__version__, "python": platform.python_version()}
    return {
        "hardware": {"cpu": processor(), "cores": cores(), "gpus": gpus()},
        "versions": versions | {package: version_of(package) for package in PACKAGES},
    }
