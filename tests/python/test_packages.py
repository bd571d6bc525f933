"""The installed forms of Ingot, each running the demo's model outside the checkout."""

import os
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import ort_sessions
import pytest

pytestmark = pytest.mark.packages

ROOT = Path(__file__).parents[2]
LABELS = "".join(map(str, np.load(ROOT / "examples/digits/labels.npy")))
EMITTED_MAIN = """
#include <stdio.h>
#include "digits.h"
int main(void) {
  float images[640], probabilities[100];
  if (fread(images, sizeof images, 1, stdin) != 1 || digits_run(images, 10, probabilities) != INGOT_OK) return 1;
  for (int i = 0; i < 100; ++i) if (probabilities[i] > 0.5f) printf("%d", i % 10);
}
"""
THROUGH_ONNX_RUNTIME = """
import ingot, numpy, onnxruntime
options = onnxruntime.SessionOptions()
options.add_session_config_entry("session.disable_cpu_ep_fallback", "1")
session = ingot.ort.session("digits/model.onnx", device="cpu", sess_options=options)
print(*session.run(None, {"images": numpy.load("digits/images.npy")})[0].argmax(1), sep="")
"""


def run(*command, cwd, env=None, **options):
    inherited = {name: value for name, value in os.environ.items() if name not in ("PYTHONPATH", "LD_LIBRARY_PATH")}
    done = subprocess.run(
        list(map(str, command)), cwd=cwd, env=inherited | (env or {}), capture_output=True, check=False, **options
    )
    assert done.returncode == 0, (done.stdout + done.stderr).decode()[-4000:]
    return done.stdout.decode()


@pytest.fixture
def work(tmp_path):
    return Path(shutil.copytree(ROOT / "examples", tmp_path / "work"))


@pytest.fixture(scope="module")
def prefix(cli, tmp_path_factory):
    folder = tmp_path_factory.mktemp("installed")
    run("cmake", "--install", Path(cli.program).resolve().parents[1], "--prefix", folder / "first", cwd=folder)
    return (folder / "first").rename(folder / "moved")


@pytest.fixture(scope="module")
def pip(tmp_path_factory):
    """Runs pip of a new environment on the checkout's last commit."""
    folder = tmp_path_factory.mktemp("pip")
    source = f"git+file://{ROOT}@{run('git', 'rev-parse', 'HEAD', cwd=ROOT).strip()}"
    # With the same relative paths each time, ccache makes the second build quick.
    env = {
        "TMPDIR": str(folder),
        "CCACHE_BASEDIR": str(folder),
        "ONNXRUNTIME_ROOT": os.environ.get("ONNXRUNTIME_ROOT", str(ROOT / ".venv/onnxruntime")),
        "SKBUILD_BUILD_DIR": "build/release",
    }

    def call(environment, *words):
        run(sys.executable, "-m", "venv", environment, cwd=folder)
        words = [source if word == "SOURCE" else word for word in words]
        run(environment / "bin/pip", "--cache-dir", folder / "cache", *words, cwd=folder, env=env)

    return call


def build_and_run(work, lists, prefix, *arguments, **options):
    (work / "CMakeLists.txt").write_text("cmake_minimum_required(VERSION 3.16)\n" + lists)
    run("cmake", "-B", "build", "-G", "Ninja", f"-DCMAKE_PREFIX_PATH={prefix}", cwd=work)
    run("cmake", "--build", "build", cwd=work)
    return run(work / "build/main", *arguments, cwd=work, **options)


def assert_emitted_runs(work, program, prefix):
    run(program, "emit", "digits/model.onnx", "-o", "emitted", "--name", "digits", cwd=work)
    images = (work / "digits/images.npy").read_bytes()[-640 * 4 :]
    shutil.rmtree(work / "digits")
    (work / "main.c").write_text(EMITTED_MAIN)
    lists = "project(app C)\nadd_subdirectory(emitted)\nadd_executable(main main.c)\ntarget_link_libraries(main digits)"
    assert build_and_run(work, lists, prefix, input=images) == LABELS


def assert_package_runs(work, environment):
    assert f"read{LABELS}" in "".join(run(environment / "bin/python", "classify.py", cwd=work).split())
    run(environment / "bin/ingot", "verify", "digits/model.onnx", "--device", "cpu", cwd=work)
    run(environment / "bin/ingot", "inspect", "digits/model.onnx", "--target", "sm_86", cwd=work, env=nvrtc_path())


def nvrtc_path():
    """For a machine whose NVRTC is only in the checkout's environment."""
    return {
        "LD_LIBRARY_PATH": ":".join(str(folder) for folder in Path(sys.prefix).glob("lib/*/site-packages/nvidia/*/lib"))
    }


def test_a_c99_program_with_pkg_config(work, prefix):
    (folder,) = prefix.glob("lib*/**/pkgconfig")
    flags = shlex.split(
        run("pkg-config", "--cflags", "--libs", "ingot", cwd=work, env={"PKG_CONFIG_PATH": str(folder)})
    )
    run("cc", "-std=c99", "-pedantic", "-Wall", "-Wextra", "-Werror", "classify.c", *flags, "-o", "main", cwd=work)
    env = {"LD_LIBRARY_PATH": str(folder.parent), "CUDA_VISIBLE_DEVICES": ""}
    assert run(work / "main", "digits/model.onnx", cwd=work, env=env) == "read 7 on cpu\n"


def test_a_cmake_project(work, prefix):
    lists = """project(app CXX)
    find_package(ingot 0.1 REQUIRED)
    add_executable(main classify.cpp)
    target_link_libraries(main ingot::ingot)"""
    assert "read 7 on" in build_and_run(work, lists, prefix, "digits/model.onnx")


def test_the_output_of_emit(work, prefix):
    assert_emitted_runs(work, prefix / "bin/ingot", prefix)


def test_pip_installs_from_git(work, pip):
    pip(work / "env", "install", "SOURCE")
    assert_package_runs(work, work / "env")


def test_the_wheel(work, pip):
    pip(work / "maker", "wheel", "--no-deps", "--wheel-dir", work, "SOURCE")
    (wheel,) = work.glob("ingot_rt-*.whl")
    pip(work / "env", "install", wheel)
    assert_package_runs(work, work / "env")
    (package,) = work.glob("env/lib/*/site-packages/ingot")
    assert (package / "py.typed").exists() and (package / "_core.pyi").exists()
    assert "ingot = ingot.torch:backend" in next(package.parent.glob("ingot_rt-*/entry_points.txt")).read_text()
    if ort_sessions.has_provider():
        run(work / "env/bin/pip", "install", f"{wheel}[onnxruntime]", cwd=work)
        assert run(work / "env/bin/python", "-c", THROUGH_ONNX_RUNTIME, cwd=work).strip() == LABELS
    assert_emitted_runs(work, work / "env/bin/ingot", package)
