"""Engines that are built in one place and used in another: targets, --strict, refit, --workspace and the cache."""

import logging
import os
import signal
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import onnx
import pytest
import tiny_models as tiny
from onnx import numpy_helper

import ingot

DIGITS = Path(__file__).parents[2] / "examples" / "digits"
IMAGES = {"images": np.load(DIGITS / "images.npy")}


@pytest.fixture
def model(tmp_path):
    return tiny.save(tiny.dense(), tmp_path / "model.onnx")


@pytest.fixture
def own_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("INGOT_CACHE_DIR", str(tmp_path / "cache"))
    return tmp_path / "cache" / "entries-1"


def assert_dense(engine):
    x = tiny.normal(4, 16)
    assert tiny.relative_l2(engine.run({"x": x})["y"], tiny.dense_answer(x)) < 1e-5


def assert_reads_digits(engine):
    expected = ingot.build(DIGITS / "model.onnx", device="ref").run(IMAGES)["probabilities"]
    assert tiny.relative_l2(engine.run(IMAGES)["probabilities"], expected) < 5e-3


def notices_for(cli, engine, *options):
    return cli("inspect", engine, *options).stderr


def test_one_file_serves_several_targets_and_the_cpu(cli, model, tmp_path, own_cache, caplog):
    engine = tmp_path / "model.ingot"
    assert (
        "sm_86, sm_90 are untimed" in cli("build", model, "-o", engine, "--target", "sm_86", "--target", "sm_90").stderr
    )
    with caplog.at_level(logging.WARNING, "ingot"):
        on_cpu = ingot.load(engine, device="cpu")
    assert "built for sm_86 and sm_90a, and is planned again for CPU" in caplog.text
    assert_dense(on_cpu)

    on_cpu.save(engine)
    cli("cache", "--clear")
    for place in ("--target", "sm_86"), ("--target", "sm_90a"), ("--device", "cpu"):
        assert notices_for(cli, engine, *place) == ""
    assert not list(own_cache.iterdir())
    assert "planned again for sm_80" in notices_for(cli, engine, "--target", "sm_80")
    assert list(own_cache.iterdir())


@pytest.mark.gpu
@pytest.mark.parametrize("precision", ["fp32", "fp16"])
def test_an_engine_built_with_no_gpu_runs_on_one(cli, tmp_path, precision):
    target = cli.json("inspect", DIGITS / "model.onnx")["device_description"].split("(")[-1][:-1]
    engine = tmp_path / "digits.ingot"
    options = "--precision", precision, "--target", "sm_75", "--target", target
    cli("build", DIGITS / "model.onnx", "-o", engine, *options, env={**os.environ, "CUDA_VISIBLE_DEVICES": ""})
    # In fp32 the layers go to NVIDIA's libraries, which only the GPU can ask whether they take them.
    loaded = ingot.load(engine, strict=precision == "fp16")
    assert loaded.device == "cuda:0"
    assert_reads_digits(loaded)


@pytest.mark.parametrize("precision", ["fp32", "fp16"])
def test_an_engine_keeps_its_bits_and_runs_elsewhere(device, precision, tmp_path):
    engine = ingot.build(DIGITS / "model.onnx", device=device, precision=precision)
    first = engine.run(IMAGES)["probabilities"]
    for name in "first", "second":
        engine.save(tmp_path / name)
        engine = ingot.load(tmp_path / name, strict=True)
        assert engine.device.startswith(device)
        assert engine.run(IMAGES)["probabilities"].tobytes() == first.tobytes()
    assert (tmp_path / "first").read_bytes() == (tmp_path / "second").read_bytes()
    assert_reads_digits(ingot.load(tmp_path / "second", device="ref" if device == "cpu" else "cpu"))


def test_two_builds_with_one_cache_give_the_same_bytes(cli, model, device, tmp_path, own_cache):
    for name in "first", "second":
        cli("build", model, "-o", tmp_path / name, "--device", device, "--precision", "fp16")
    assert (tmp_path / "first").read_bytes() == (tmp_path / "second").read_bytes()


def test_strict_refuses_another_device_or_compiling(cli, model, tmp_path):
    engine = tmp_path / "model.ingot"
    no_gpu = {**os.environ, "CUDA_VISIBLE_DEVICES": ""}
    cli("build", model, "-o", engine, "--target", "sm_86")
    for device in "auto", "cpu":
        refusal = cli("inspect", engine, "--strict", "--device", device, status=3, env=no_gpu).stderr
        assert "built for sm_86, and --strict allows no other device" in refusal
    cli("inspect", engine, "--strict", "--target", "sm_86")
    assert "--strict forbids" in cli("inspect", engine, "--strict", "--target", "sm_80", status=3).stderr
    assert "not an engine" in cli("inspect", model, "--strict", status=2).stderr

    cli("build", model, "-o", engine, "--target", "sm_86", "--target", "cpu")
    cli("inspect", engine, "--strict", status=3, env=no_gpu)
    assert_dense(ingot.load(engine, device="cpu", strict=True))


def retrained(path, folder):
    model = onnx.load(path)
    for tensor in model.graph.initializer:
        values = numpy_helper.to_array(tensor)
        tensor.CopyFrom(numpy_helper.from_array(values + tiny.normal(*values.shape) / 4, tensor.name))
    return tiny.save(model, folder / "retrained.onnx")


@pytest.mark.parametrize("place", ["cpu", "sm_86", pytest.param("cuda", marks=pytest.mark.gpu)])
def test_refit_keeps_the_options_and_needs_no_tuning(cli, model, place, tmp_path, own_cache):
    old, new = tmp_path / "old.ingot", tmp_path / "new.ingot"
    where = ("--target", place) if place.startswith("sm_") else ("--device", place)
    cli("build", model, "-o", old, *where, "--precision", "fp16", "--shape", "batch=1..4..9")
    cli("cache", "--clear")
    later = retrained(model, tmp_path)
    cli("refit", old, later, "-o", new, *(() if place.startswith("sm_") else where))
    assert cli.json("cache")["entries"] == 0
    before, after = (cli.json("inspect", engine, *where) for engine in (old, new))
    assert before == after

    x = {"x": tiny.normal(4, 16)}
    actual = ingot.load(new, device="cuda" if place == "cuda" else "cpu").run(x)["y"]
    assert tiny.relative_l2(actual, ingot.build(later, device="ref").run(x)["y"]) < 2e-3


def test_refit_refuses_what_it_cannot_repeat(cli, model, tmp_path):
    old, new, sample = tmp_path / "old.ingot", tmp_path / "new.ingot", tmp_path / "sample.npy"
    np.save(sample, tiny.normal(8, 16))
    cli("build", model, "-o", old, "--device", "cpu", "--precision", "int8", "--calibrate", sample)
    assert "--calibrate" in cli("refit", old, model, "-o", new, status=2).stderr
    assert cli.json("refit", old, model, "-o", new, "--device", "cpu", "--calibrate", sample)["precision"] == "int8"
    assert new.read_bytes() == old.read_bytes()
    assert "is not an engine" in cli("refit", model, old, "-o", new, status=2).stderr
    cli("build", model, "-o", old, "--device", "cpu")
    assert "for another model" in cli("refit", old, DIGITS / "model.onnx", "-o", new, status=2).stderr


def attention():
    network = ingot.Network(opset=23)
    x = network.input("x", "float32", [1, 2, "length", 16])
    network.output(network.add("Attention", x, x, x), "y")
    return network


def test_the_workspace_is_capped_while_building_and_running(tmp_path):
    def scratch(length):
        memory = ingot.build(attention(), device="cpu", shapes={"length": length}).inspect()["memory"]
        return memory["largest"]["scratch_bytes"]

    needed = scratch("1..8..64")
    assert 0 < needed < scratch(4096)
    with pytest.raises(ingot.Error, match=f"needs {needed} bytes of scratch memory on cpu; raise --workspace"):
        ingot.build(attention(), device="cpu", shapes={"length": "1..8..64"}, workspace=needed - 1)
    ingot.build(attention(), device="cpu", workspace=scratch(4096) - 1).save(tmp_path / "capped")
    engine = ingot.load(tmp_path / "capped", device="cpu")
    assert engine.run({"x": tiny.normal(1, 2, 64, 16)})["y"].shape == (1, 2, 64, 16)
    with pytest.raises(ingot.Error, match="at these sizes; raise --workspace"):
        engine.run({"x": tiny.normal(1, 2, 4096, 16)})


@pytest.mark.gpu
def test_the_gpu_chooses_tactics_that_fit_the_workspace():
    engine = ingot.build(DIGITS / "model.onnx", device="cuda", shapes={"batch": 10}, workspace=0)
    assert engine.inspect()["memory"]["usual"]["scratch_bytes"] == 0
    assert_reads_digits(engine)


def test_inspect_gives_the_memory_of_a_run(cli, model, device):
    memory = cli.json("inspect", model, "--device", device, "--shape", "batch=1..8..1000")["memory"]
    assert [memory[size]["buffer_bytes"] for size in ("usual", "largest")] == [8 * 24 * 4, 1000 * 24 * 4]
    assert all(each["run_bytes"] >= each["buffer_bytes"] + each["scratch_bytes"] for each in memory.values())
    assert cli.json("inspect", model, "--device", device)["memory"]["largest"] is None


def test_the_cache_keeps_within_its_limit(cli, model, own_cache, monkeypatch):
    cli("inspect", model, "--target", "sm_86")
    one = cli.json("cache")
    assert one["entries"] > 0
    assert one["bytes"] == sum(path.stat().st_size for path in own_cache.iterdir())
    monkeypatch.setenv("INGOT_CACHE_LIMIT", str(one["bytes"] * 3 // 2))
    for target in "sm_80", "sm_89":
        cli("inspect", model, "--target", target)
        assert 0 < cli.json("cache")["bytes"] <= one["bytes"] * 3 // 2
    assert cli.json("cache", "--clear")["entries"] == 0
    monkeypatch.setenv("INGOT_CACHE_LIMIT", "plenty")
    assert 'INGOT_CACHE_LIMIT is "plenty"' in cli("cache", status=2).stderr


def test_eight_processes_start_cold_together_and_mend_a_damaged_cache(cli, model, tmp_path, own_cache):
    def build(name):
        cli("build", model, "-o", tmp_path / f"{name}.ingot", "--target", "sm_86")
        return (tmp_path / f"{name}.ingot").read_bytes()

    with ThreadPoolExecutor(8) as pool:
        (engine,) = set(pool.map(build, range(8)))
    entries = {path: path.read_bytes() for path in own_cache.iterdir()}
    for path, contents in entries.items():
        path.write_bytes(contents[:-1] + bytes([contents[-1] ^ 1]))
    assert build("mended") == engine
    assert {path: path.read_bytes() for path in own_cache.iterdir()} == entries


def test_a_killed_build_leaves_the_old_engine_and_a_sound_cache(cli, model, tmp_path, own_cache):
    engine = tmp_path / "model.ingot"
    cli("build", model, "-o", engine, "--device", "cpu")
    old = engine.read_bytes()
    words = ["build", DIGITS / "model.onnx", "-o", engine, "--target", "sm_86", "--target", "sm_80"]
    with subprocess.Popen([cli.program, *words], stderr=subprocess.DEVNULL) as build:
        while build.poll() is None and not list(own_cache.glob("[!.]*")):
            time.sleep(0.001)
        build.kill()
    assert (build.returncode, engine.read_bytes()) == (-signal.SIGKILL, old)
    cli(*words)
    assert_reads_digits(ingot.load(engine, device="cpu"))
