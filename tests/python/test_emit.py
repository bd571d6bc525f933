"""`ingot emit`, with its output compiled and run."""

import subprocess
from pathlib import Path

import numpy as np
import pytest
import tiny_models as tiny

import ingot

INCLUDE = Path(__file__).parents[2] / "include"


@pytest.fixture
def run_program(cli, tmp_path):
    """Emits a model, deletes it, and runs C statements as the body of a program."""
    libraries = Path(cli.program).resolve().parents[1] / "lib"

    def run(model, body, *options, device="cpu"):
        path, folder = tmp_path / "my model.onnx", tmp_path / "out"
        path.write_bytes(model.SerializeToString())
        cli("emit", path, "-o", folder, "--device", "cpu", *options)
        path.unlink()
        assert {file.name for file in folder.iterdir()} == {
            "CMakeLists.txt",
            "my_model.c",
            "my_model.h",
            "my_model_engine.o",
        }
        main = tmp_path / "main.c"
        main.write_text(
            f'#include <stdio.h>\n#include <stdlib.h>\n#include "my_model.h"\nint main(void) {{ {body} }}\n'
        )
        flags = (
            "-std=c99",
            "-pedantic",
            "-Wall",
            "-Wextra",
            "-Werror",
            "-Wl,--fatal-warnings",
            "-I",
            INCLUDE,
            "-I",
            folder,
        )
        linking = "-L", libraries, f"-Wl,-rpath,{libraries}", "-lingot", "-pthread", "-o", tmp_path / "main"
        subprocess.run(["cc", *flags, main, folder / "my_model.c", folder / "my_model_engine.o", *linking], check=True)
        return subprocess.run(
            [tmp_path / "main"], env={"INGOT_DEVICE": device}, capture_output=True, text=True, check=True
        ).stdout

    return run


@pytest.mark.parametrize("device", ["cpu", "ref"])
def test_the_function_runs_on_the_device_that_is_chosen_at_the_start(run_program, device):
    body = """
    float x[32], y[16];
    for (int i = 0; i < 32; ++i) x[i] = (float)i;
    if (my_model_run(x, 1, y) != INGOT_OK || my_model_run(x, 2, y) != INGOT_OK) return 1;
    for (int i = 0; i < 16; ++i) printf("%.9g ", y[i]);
    """
    y = np.array(run_program(tiny.dense(), body, device=device).split(), float).reshape(2, 8)
    assert tiny.relative_l2(y, tiny.dense_answer(np.arange(32).reshape(2, 16))) < 1e-6


@pytest.mark.parametrize(
    ("options", "device", "message"),
    [
        ([], "tpu", 'no device "tpu"'),
        (["--strict"], "ref", "--strict allows"),
        (["--shape", "batch=2..2..4"], "cpu", '"x"'),
    ],
)
def test_failures_are_codes_with_messages(run_program, options, device, message):
    body = "float x[16] = {0}, y[8]; if (my_model_run(x, 1, y) != INGOT_OK) puts(ingot_last_error());"
    assert message in run_program(tiny.dense(), body, *options, device=device)


def test_awkward_names_and_outputs_sized_by_the_data(run_program):
    network = ingot.Network()
    x = network.input('0 "*/ é??/', "int32", ["int"])
    gain = network.input("int", "int32", [])
    network.output(network.add("NonZero", x), "a.b")
    network.output(network.add("Mul", x, gain), "a/b")
    body = """
    const int32_t x[] = {0, 5, 0, 7}, gain = 2;
    int32_t doubled[4];
    int64_t *found, shape[2];
    if (my_model_run(x, 4, &gain, &found, shape, doubled) != INGOT_OK) return 1;
    printf("%d %d %d %d %d", (int)shape[0], (int)shape[1], (int)found[0], (int)found[1], doubled[3]);
    free(found);
    """
    assert run_program(network, body) == "1 2 1 3 14"


def test_an_engine_is_embedded_as_it_is(cli, tmp_path):
    engine = tmp_path / "model.ingot"
    cli("build", tiny.save(tiny.dense(), tmp_path / "model.onnx"), "-o", engine, "--device", "ref")
    cli("emit", engine, "-o", tmp_path, "--strict")
    assert engine.read_bytes() in (tmp_path / "model_engine.o").read_bytes()


def test_an_output_that_is_listed_twice_has_one_parameter(run_program):
    model = tiny.identity("float32", [1])
    model.graph.output.append(model.graph.output[0])
    assert run_program(model, 'float x = 3, y = 0; my_model_run(&x, &y); printf("%g", y);') == "3"


def test_what_is_refused(cli, tmp_path):
    model = tiny.save(tiny.dense(), tmp_path / "model.onnx")
    assert "cannot be used in C" in cli("emit", model, "-o", tmp_path, "--name", "a-b", status=2).stderr
    for _ in range(2):
        cli("emit", model, "-o", tmp_path, "--device", "ref")
    assert "would be lost" in cli("emit", model, "-o", tmp_path, "--name", "other", status=2).stderr
    (tmp_path / "CMakeLists.txt").write_text("project(mine)")
    assert "would be lost" in cli("emit", model, "-o", tmp_path, status=2).stderr
    assert (tmp_path / "CMakeLists.txt").read_text() == "project(mine)"
    strings = tiny.save(tiny.identity(object, [2]), tmp_path / "strings.onnx")
    assert "only tensors of numbers" in cli("emit", strings, "-o", tmp_path / "out", status=2).stderr
