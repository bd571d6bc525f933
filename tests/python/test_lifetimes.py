"""Ownership, threads, forks, exits and the cache folder."""

import gc
import os
import subprocess
import sys
import textwrap
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import onnx
import pytest
import tiny_models as tiny
from onnx import helper

import ingot

HANG_SECONDS = 120

PRELUDE = """
import os, sys, threading
import numpy as np
import ingot

def build():
    return ingot.build("model.onnx", device=sys.argv[1])

def check(engine):
    assert np.allclose(engine.run({"x": example["x"]})["y"], example["y"], atol=1e-4)

example = dict(np.load("example.npz"))
"""


@pytest.fixture
def script(tmp_path, device):
    """Runs Python in a process of its own, after PRELUDE, and returns its standard error."""
    tiny.save(tiny.dense(), tmp_path / "model.onnx")
    # Enough rows that the CPU's threads take part.
    x = tiny.normal(20_000, 16)
    np.savez(tmp_path / "example.npz", x=x, y=tiny.dense_answer(x))

    def run(code, **changes):
        environment = {name: str(value) for name, value in {**os.environ, **changes}.items() if value is not None}
        # The package may have been found by a relative path.
        environment["PYTHONPATH"] = os.pathsep.join(sys.path)
        command = [sys.executable, "-W", "ignore::DeprecationWarning", "-c", PRELUDE + textwrap.dedent(code), device]
        result = subprocess.run(
            command, cwd=tmp_path, env=environment, capture_output=True, text=True, timeout=HANG_SECONDS, check=False
        )
        assert result.returncode == 0, result.stderr
        return result.stderr

    return run


def slow_engine():
    nodes = [helper.make_node("MatMul", ["x", "x"], ["y"])]
    model = tiny.make_model(nodes, [tiny.value("x", "float32", [200, 200])], [tiny.value("y", "float32", [200, 200])])
    return ingot.build(model, device="ref"), {"x": tiny.normal(200, 200)}


def test_outputs_survive_later_runs_and_the_engine(device):
    engine = ingot.build(tiny.dense(), device=device)
    inputs = [tiny.normal(batch, 16, seed=seed) for seed, batch in enumerate([3, 3, 500, 3, 1])]
    outputs = [engine.run({"x": x})["y"] for x in inputs]
    del engine
    gc.collect()
    ingot.build(tiny.dense(), device=device).run({"x": tiny.normal(500, 16)})
    for x, y in zip(inputs, outputs, strict=True):
        assert tiny.relative_l2(y, tiny.dense_answer(x)) < 1e-5


def test_large_outputs_survive_while_dropped_ones_are_used_again(device):
    engine, kept = ingot.build(tiny.dense(), device=device), []
    for seed, rows in enumerate([40_000, 40_000, 50_000, 40_000, 35_000, 50_000, 40_000]):
        x = tiny.normal(rows, 16, seed=seed)
        engine.run({"x": -x})
        kept.append((x[1:], engine.run({"x": x})["y"][1:]))
    del engine
    gc.collect()
    for x, y in kept:
        assert tiny.relative_l2(y, tiny.dense_answer(x)) < 1e-5


def test_outputs_share_no_memory_with_inputs_or_weights(device):
    nodes = [helper.make_node("Identity", ["x"], ["same"]), helper.make_node("Identity", ["w"], ["weight"])]
    outputs = [tiny.value(name, "float32", [2]) for name in ("same", "weight")]
    model = tiny.make_model(nodes, [tiny.value("x", "float32", [2])], outputs, {"w": np.float32([3, 4])})
    engine, x = ingot.build(model, device=device), np.float32([1, 2])
    for y in engine.run({"x": x}).values():
        y[:] = 0
    assert [y.tolist() for y in engine.run({"x": x}).values()] == [[1, 2], [3, 4]]


def test_an_engine_survives_the_replacing_of_its_file(device, tmp_path):
    path = tmp_path / "model.ingot"
    ingot.build(tiny.dense(), device=device).save(path)
    engine = ingot.load(path, device=device)
    engine.save(path)
    ingot.build(tiny.lookup(), device=device).save(path)
    x = tiny.normal(2, 16)
    assert tiny.relative_l2(engine.run({"x": x})["y"], tiny.dense_answer(x)) < 1e-5


def test_an_engine_survives_the_overwriting_of_its_model(device, tmp_path):
    table, ids = tiny.normal(4096, 16), np.int64([5, 4000])
    nodes = [helper.make_node("Gather", ["table", "ids"], ["y"])]
    model = tiny.make_model(
        nodes, [tiny.value("ids", "int64", [2])], [tiny.value("y", "float32", [2, 16])], {"table": table}
    )
    onnx.save(model, tmp_path / "model.onnx", save_as_external_data=True, location="weights")
    engine = ingot.build(tmp_path / "model.onnx", device=device)
    (tmp_path / "weights").write_bytes(bytes(table.nbytes))
    engine.save(tmp_path / "model.ingot")
    for each in (engine, ingot.load(tmp_path / "model.ingot", device=device)):
        assert np.array_equal(each.run({"ids": ids})["y"], table[ids])


def test_eight_threads_run_while_a_ninth_builds(device):
    engine = ingot.build(tiny.dense(), device=device)
    start, built = threading.Barrier(9), threading.Event()

    def run(thread):
        start.wait()
        count = 0
        while count < 50 or not built.is_set():
            x = tiny.normal(4 + (thread + count) % 7, 16, seed=8 * count + thread)
            assert tiny.relative_l2(engine.run({"x": x})["y"], tiny.dense_answer(x)) < 1e-5
            count += 1

    def build():
        start.wait()
        try:
            for batch in (11, 12, 13):
                other = ingot.build(tiny.dense(), device=device, precision="fp16", shapes={"batch": batch})
                x = tiny.normal(batch, 16)
                assert tiny.relative_l2(other.run({"x": x})["y"], tiny.dense_answer(x)) < 1e-2
        finally:
            built.set()

    with ThreadPoolExecutor(9) as pool:
        for future in [pool.submit(build), *(pool.submit(run, thread) for thread in range(8))]:
            future.result()


def test_a_run_releases_the_gil_and_its_context_refuses_a_second_thread():
    engine, inputs = slow_engine()
    context, refused = engine.context(), threading.Event()

    def run():
        for _ in range(200):
            if refused.is_set():
                return
            try:
                context.run(inputs)
            except ingot.Error as error:
                assert "another thread" in str(error)
                refused.set()

    with ThreadPoolExecutor(2) as pool:
        for future in [pool.submit(run), pool.submit(run)]:
            future.result()
    assert refused.is_set()


FORK = """
import signal

def in_child(work):
    child = os.fork()
    if child == 0:
        signal.alarm(60)
        try:
            work()
        except ingot.Error as error:
            assert sys.argv[1] == "cuda" and "fork" in str(error), error
        sys.exit(0)
    assert os.waitpid(child, 0)[1] == 0
"""


def test_a_forked_child_works_or_gets_an_error(script):
    code = """
        engine = build()
        context = engine.context()
        check(engine)
        check(context)
        in_child(lambda: check(engine))
        in_child(lambda: check(context))
        in_child(lambda: check(build()))
        in_child(lambda: None)
        check(engine)
        check(context)
    """
    assert script(FORK + textwrap.dedent(code)) == ""


def test_forking_while_another_thread_runs(script):
    code = """
        engine, stop = build(), threading.Event()
        check(engine)

        def run():
            while not stop.is_set():
                engine.run({"x": example["x"][:3]})

        thread = threading.Thread(target=run, daemon=True)
        thread.start()
        for _ in range(20):
            in_child(lambda: check(engine))
        stop.set()
        thread.join()
    """
    assert script(FORK + textwrap.dedent(code)) == ""


def test_exiting_with_live_engines_is_clean(script):
    code = """
        import atexit, ctypes
        engine, leaked = build(), build()
        context, outputs = engine.context(), engine.run({"x": example["x"]})
        engine.cycle = engine
        ctypes.pythonapi.Py_IncRef(ctypes.py_object(leaked))
        check(leaked)
        atexit.register(check, engine)
    """
    assert script(code) == ""


def test_exiting_while_daemon_threads_run_is_clean(script):
    code = """
        engine, running = build(), threading.Barrier(3)

        def run():
            check(engine)
            running.wait()
            while True:
                engine.run({"x": example["x"]})

        for _ in range(2):
            threading.Thread(target=run, daemon=True).start()
        running.wait()
    """
    assert script(code) == ""


@pytest.mark.parametrize("home", ["unset", "read-only"])
def test_a_bad_home_only_warns(script, cli, tmp_path, device, home):
    # Permissions do not stop root, but nobody can make a folder under a file.
    changes = {"HOME": tmp_path / "model.onnx" / "home" if home == "read-only" else None}
    changes |= {"INGOT_CACHE_DIR": None, "XDG_CACHE_HOME": None}
    warnings = script("check(build())", **changes).splitlines()
    # Only the GPU's back end has anything to keep.
    assert len(warnings) == 1 if device == "cuda" else len(warnings) <= 1
    assert all("INGOT_CACHE_DIR" in warning for warning in warnings)

    environment = {name: str(value) for name, value in {**os.environ, **changes}.items() if value is not None}
    cli("verify", tmp_path / "model.onnx", "--device", device, env=environment)
    assert not cli.json("doctor", env=environment)["cache"]["writable"]


def test_the_cache_can_be_moved(script, tmp_path, device):
    home, moved = tmp_path / "home", tmp_path / "moved" / "cache"
    home.mkdir()
    assert script("check(build())", HOME=home, XDG_CACHE_HOME=None, INGOT_CACHE_DIR=moved) == ""
    assert not (home / ".cache" / "ingot").exists()
    assert device != "cuda" or any(moved.iterdir())


def test_importing_starts_no_thread_and_loads_no_back_end():
    code = """
        import os, ingot
        assert len(os.listdir("/proc/self/task")) == 1
        loaded = open("/proc/self/maps").read()
        assert "libingot" in loaded
        assert not any(name in loaded for name in ("libcuda", "libnvrtc", "libdnnl", "libgomp"))
    """
    assert subprocess.run([sys.executable, "-c", textwrap.dedent(code)], check=False).returncode == 0
