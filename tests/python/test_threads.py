"""How many threads a run on the CPU takes, and what they do afterwards."""

import os
import subprocess
import sys

import pytest
import tiny_models as tiny

import ingot

# Prints the threads that one run added to the process, and the states of those once they have had time to settle.
PROBE = """
import os, sys, time
from pathlib import Path
import numpy as np
import ingot

{before}
engine = {opening}
others = set(os.listdir("/proc/self/task"))
engine.run({{"x": np.ones((50000, 16), np.float32)}})
team = set(os.listdir("/proc/self/task")) - others
awake = lambda: [id for id in team if Path("/proc/self/task", id, "stat").read_text().rsplit(")")[-1].split()[0] != "S"]
for _ in range(6000):
    if not awake():
        break
    time.sleep(0.01)
print(len(team) + 1, len(awake()))
"""


@pytest.fixture
def files(tmp_path):
    ingot.build(tiny.save(tiny.dense(), tmp_path / "model.onnx"), device="cpu", threads=5).save(
        tmp_path / "model.ingot"
    )
    return tmp_path


@pytest.mark.parametrize(
    ("before", "opening", "threads"),
    [
        ("", 'ingot.build("model.onnx", device="cpu", threads=3)', 3),
        ("", 'ingot.load("model.ingot", device="cpu", threads=1)', 1),
        ('os.environ["OMP_NUM_THREADS"] = "4"', 'ingot.load("model.ingot", device="cpu")', 4),
        ('os.environ["OMP_NUM_THREADS"] = "4"', 'ingot.load("model.ingot", device="cpu", threads=7)', 7),
        ("os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])", 'ingot.load("model.ingot", device="cpu")', 1),
    ],
)
def test_a_run_takes_so_many_threads_and_leaves_them_asleep(files, before, opening, threads):
    environment = {name: value for name, value in os.environ.items() if not name.startswith(("OMP_", "GOMP_"))}
    command = [sys.executable, "-c", PROBE.format(before=before, opening=opening)]
    done = subprocess.run(command, cwd=files, env=environment, capture_output=True, text=True, check=True)
    assert done.stdout.split() == [str(threads), "0"]


@pytest.mark.parametrize("threads", [-1, 1025, 2**40, 1.5, "2", True])
def test_a_bad_number_is_refused(files, threads):
    with pytest.raises(ingot.Error, match=r"threads.*whole number"):
        ingot.build(files / "model.onnx", device="cpu", threads=threads)
    with pytest.raises(ingot.Error, match=r"threads.*whole number"):
        ingot.load(files / "model.ingot", device="cpu", threads=threads)


@pytest.mark.parametrize("name", ["model.onnx", "model.ingot"])
def test_the_command_line_sets_them(cli, files, name):
    assert "3 threads" in cli("inspect", files / name, "--device", "cpu", "--threads", "3").stdout
    assert "whole number" in cli("inspect", files / name, "--threads", "many", status=2).stderr
