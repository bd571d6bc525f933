"""Recognising other frameworks' files, and all of `ingot.convert` that needs no converter."""

import ast
import os
import shlex
import signal
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pytest

import ingot
from ingot._convert_check import compare
from ingot._convert_formats import recognise

SAVED_MODEL = b"\x08\x01\x12\x02\x0a\x00"
PROTOTXT = b'# A comment\nname: "net"\nlayer {\n  type: "Input"\n}\n'
CAFFEMODEL = b"\x0a\x03net\xa2\x06\x06\x0a\x04data"
SYMBOL = b'{\n  "nodes": [\n    {\n      "op": "null"'
PARAMS = b"\x12\x01" + bytes(22)

# The files of a folder, of which the first is given; what `ingot build` calls it; the converter that it needs.
FOREIGN = [
    ({"saved_model.pb": SAVED_MODEL}, "SavedModel", "tf2onnx"),
    ({"saved_model.pbtxt": b"saved_model_schema_version: 1\n"}, "SavedModel", "tf2onnx"),
    ({"frozen.pb": b"\x0a\x90\x01\x0a\x01x\x12\x0bPlaceholder"}, "GraphDef", "tf2onnx"),
    ({"it's $here.tflite": b"\x1c\0\0\0TFL3"}, "TensorFlow Lite", "tf2onnx"),
    ({"net.h5": b"\x89HDF\r\n\x1a\n"}, "Keras", "tf2onnx"),
    ({"net.keras": b"PK\x03\x04" + bytes(26) + b"metadata.json"}, "Keras", "tf2onnx"),
    ({"net.prototxt": PROTOTXT, "net.caffemodel": CAFFEMODEL}, "Caffe", "caffe2onnx"),
    ({"old.prototxt": b'input: "data"\r\nlayers: {\r\n', "old.caffemodel": CAFFEMODEL}, "Caffe", "caffe2onnx"),
    ({"net.caffemodel": CAFFEMODEL, "net.prototxt": PROTOTXT}, "Caffe", "caffe2onnx"),
    ({"old.caffemodel": b"\x0a\x03net\x12\x06\x1a\x04data", "old.prototxt": PROTOTXT}, "Caffe", "caffe2onnx"),
    ({"net-symbol.json": SYMBOL, "net-0000.params": PARAMS}, "MXNet", "mxnet"),
    ({"net-0000.params": PARAMS, "net-symbol.json": SYMBOL}, "MXNet", "mxnet"),
]

# Stand-ins for the few calls that a SavedModel needs. Its folder holds the converter's result and the source's code.
TENSORFLOW = """
import pathlib, types
constant = lambda array: array
def load(path, tags):
    return types.SimpleNamespace(signatures={"serving_default": eval(pathlib.Path(path, "function").read_text())})
saved_model = types.SimpleNamespace(load=load)
"""
TF2ONNX = """
import os, shutil, sys, time, types
def main():
    flags = dict(zip(sys.argv[1::2], sys.argv[2::2]))
    shutil.copy(flags["--saved-model"] + "/made.onnx", flags["--output"])
    exec(os.environ.get("AFTER_CONVERTING", ""))
convert = types.SimpleNamespace(main=main)
"""


def write(folder, files):
    folder.mkdir(exist_ok=True)
    for name, contents in files.items():
        (folder / name).write_bytes(contents)
    return folder / next(iter(files))


def command(*arguments, status):
    result = subprocess.run([sys.executable, "-m", "ingot.convert", *arguments], capture_output=True, text=True)
    assert result.returncode == status, result.stdout + result.stderr
    assert not result.stderr.startswith("Traceback")
    return result


@pytest.fixture
def bare_python(tmp_path):
    """An interpreter with no packages, whatever this one has."""
    program = write(tmp_path / "bin", {"python": f'#!/bin/sh\nexec "{sys.executable}" -ES "$@"\n'.encode()})
    program.chmod(0o755)
    return program


@pytest.fixture
def output(tmp_path):
    return write(tmp_path / "out", {"model.onnx": b"earlier"})


def assert_untouched(output):
    assert list(output.parent.iterdir()) == [output]
    assert output.read_bytes() == b"earlier"


def negation(op="Neg"):
    network = ingot.Network()
    network.output(network.add(op, network.input("x", "float32", ["batch", 3])), "y")
    return network.SerializeToString()


@pytest.fixture
def saved(tmp_path, monkeypatch):
    packages = write(
        tmp_path / "packages", {"tensorflow.py": TENSORFLOW.encode(), "tf2onnx.py": TF2ONNX.encode()}
    ).parent
    monkeypatch.setenv("PYTHONPATH", str(packages), prepend=os.pathsep)
    files = {"saved_model.pb": SAVED_MODEL, "made.onnx": negation(), "function": b"lambda x: {'y': -x}"}
    return write(tmp_path / "saved", files).parent


@pytest.mark.parametrize(("files", "name", "converter"), FOREIGN, ids=[next(iter(case[0])) for case in FOREIGN])
def test_build_prints_a_command_that_asks_for_the_converter(cli, tmp_path, bare_python, output, files, name, converter):
    path = write(tmp_path, files)
    message = cli("build", path, "-o", tmp_path / "model.ingot", status=2).stderr.splitlines()[-1]
    assert name in message
    with pytest.raises(ingot.Error) as raised:
        ingot.build(path, device="ref")
    assert message.endswith(str(raised.value))

    words = shlex.split(message[message.index("python -m") :])
    assert words == ["python", "-m", "ingot.convert", str(path), "-o", "model.onnx"]
    missing = command(path, "-o", output, "--python", bare_python, status=3).stderr
    assert all(part in missing for part in (f"needs {converter}", "pip install", "--python", "No module named"))
    assert_untouched(output)


@pytest.mark.parametrize("verb", ["run", "inspect", "verify"])
def test_a_saved_model_is_recognised_by_its_folder(cli, saved, verb):
    assert f"python -m ingot.convert {saved} -o" in cli(verb, saved, status=2).stderr
    with pytest.raises(ingot.Error, match="SavedModel.*ingot.convert"):
        ingot.build(saved)


@pytest.mark.parametrize(
    "files",
    [
        {"empty.pb": b""},
        {"cut.onnx": negation()[:-9]},
        {"input_0.pb": b"\x0a\x01\x02\x10\x01\x4a\x08" + bytes(8)},
        {"saved_model.pb": b"version https://git-lfs.github.com/spec/v1\n"},
        {"model.pt": b"PK\x03\x04" + bytes(26) + b"archive/data.pkl"},
        {"config.json": b'{"nodes": 3, "layers": {}}'},
        {"solver.prototxt": b'net: "train.prototxt"\nlayer_wise_reduce: true\n'},
    ],
    ids=lambda files: next(iter(files)),
)
def test_other_files_are_not_sent_to_a_converter(tmp_path, output, files):
    path = write(tmp_path, files)
    with pytest.raises(ingot.Error) as raised:
        ingot.build(path, device="ref")
    assert "ingot.convert" not in str(raised.value)
    with pytest.raises(ingot.Error, match="is not a TensorFlow"):
        ingot.convert(path, output)


@pytest.mark.parametrize(
    ("names", "found"),
    [
        (["a.prototxt", "a.caffemodel", "b.caffemodel"], "a.caffemodel"),
        (["deploy.prototxt", "b.caffemodel"], "b.caffemodel"),
        (["b.caffemodel", "deploy.prototxt", "solver.prototxt"], "deploy.prototxt"),
        (["net-50-symbol.json", "net-50-0010.params", "net-18-0010.params"], "net-50-0010.params"),
        (["net-50-0010.params", "net-50-symbol.json", "net-symbol.json"], "net-50-symbol.json"),
        (["deploy.prototxt", "a.caffemodel", "b.caffemodel"], None),
        (["net-symbol.json", "net-0001.params", "net-0002.params"], None),
        (["net-symbol.json", "other-0001.params"], None),
        (["net.caffemodel"], None),
    ],
)
def test_the_second_file_is_found_and_never_guessed(tmp_path, names, found):
    contents = {".prototxt": PROTOTXT, ".caffemodel": CAFFEMODEL, ".json": SYMBOL, ".params": PARAMS}
    given = write(tmp_path, {name: contents[Path(name).suffix] for name in names})
    if found:
        source = recognise(given, None)
        assert {source.path, source.weights} == {given, tmp_path / found}
        assert source.weights.suffix in (".caffemodel", ".params")
    else:
        with pytest.raises(ingot.Error, match="--weights"):
            recognise(given, None)


def test_a_model_that_passes_is_written(saved, output):
    assert "relative error 0 " in command(saved, "-o", output, status=0).stdout
    assert output.read_bytes() == negation()
    assert list(output.parent.iterdir()) == [output]
    (saved / "function").write_text("lambda x: {'y': -x * (1.00001 if x.shape == (5, 3) else 2)}")
    assert ingot.convert(saved, output, shapes={"x": "5x3"}) == pytest.approx(1e-5, rel=0.05)


@pytest.mark.parametrize(
    ("files", "status", "words"),
    [
        ({"function": b"lambda x: {'y': -x * 1.001}"}, 1, 'output "y" has a relative error of 0.000999'),
        ({"function": b"lambda x: {'y': -x[::-1]}"}, 1, "relative error"),
        ({"function": b"lambda x: {'y': -x[0]}"}, 1, "the shape [2, 3], not [3]"),
        ({"function": b"lambda x: 1 / 0"}, 2, "ZeroDivisionError"),
        ({"made.onnx": negation("Unheard")}, 2, "Unheard"),
    ],
)
def test_a_model_that_fails_is_written_only_without_the_check(saved, output, files, status, words):
    write(saved, files)
    message = command(saved, "-o", output, status=status).stderr
    assert words in message
    assert "--no-check" in message
    assert_untouched(output)
    assert ingot.convert(saved, output, check=False) is None
    assert output.read_bytes() == (saved / "made.onnx").read_bytes()


@pytest.mark.parametrize(
    ("code", "status", "words"),
    [
        ("raise ValueError('no such layer')", 2, "ValueError: no such layer"),
        ("print('giving up'); sys.exit(-1)", 2, "giving up"),
        ("sys.exit(0)", 2, "no answer"),
        ("os.kill(os.getpid(), 9)", 3, "killed"),
        ("raise MemoryError", 3, "memory"),
        ("raise OSError(28, 'No space left on device')", 3, "No space"),
    ],
)
def test_a_converter_that_fails_leaves_nothing(saved, output, monkeypatch, code, status, words):
    monkeypatch.setenv("AFTER_CONVERTING", code)
    assert words in command(saved, "-o", output, status=status).stderr
    assert_untouched(output)


def test_stopping_the_command_stops_the_converter(saved, output, tmp_path, monkeypatch):
    scratch, mark = tmp_path / "scratch", tmp_path / "pid"
    scratch.mkdir()
    monkeypatch.setenv("TMPDIR", str(scratch))
    monkeypatch.setenv("AFTER_CONVERTING", f"os.symlink(str(os.getpid()), {str(mark)!r}); time.sleep(120)")
    with subprocess.Popen([sys.executable, "-m", "ingot.convert", saved, "-o", output]) as process:
        while not mark.is_symlink() and process.poll() is None:
            time.sleep(0.02)
        process.terminate()
    assert process.returncode == 128 + signal.SIGTERM
    with pytest.raises(ProcessLookupError):
        os.kill(int(str(mark.readlink())), 0)
    assert not list(scratch.iterdir())
    assert_untouched(output)


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["lost"], "cannot read lost"),
        (["out"], "folder with no saved_model.pb"),
        (["saved", "-o", "lost/model.onnx"], "create its folder"),
        (["saved", "-o", "out"], "give the path of a file"),
        (["saved", "-o", "saved/saved_model.pb"], "would overwrite"),
        (["saved", "--python", "out"], "is not a program"),
        (["saved", "--weights", "saved/function"], "holds its own weights"),
        (["saved", "--output-node", "y"], "frozen GraphDef"),
        (["saved", "--shape", "2x3"], "a name and a shape"),
        (["saved", "--shape", "x=2,3"], "sizes such as"),
        (["saved", "--shape", "z=2x3"], "inputs of the converted model are x"),
        (["saved", "--shape", "x=2x4"], "the model has"),
    ],
)
def test_bad_usage(saved, output, tmp_path, monkeypatch, arguments, words):
    monkeypatch.chdir(tmp_path)
    assert words in command("-o", output, *arguments, status=2).stderr
    assert_untouched(output)


@pytest.mark.parametrize("options", [{"python": 3}, {"shapes": [1]}, {"shapes": {"x": (2, 3)}}, {"output_nodes": 1}])
def test_options_of_the_wrong_type(saved, output, options):
    with pytest.raises(ingot.Error, match="must be|give"):
        ingot.convert(saved, output, **options)


@pytest.mark.parametrize(
    ("actual", "expected", "passes"),
    [
        ([np.nan, -np.inf, 0.0], [np.nan, -np.inf, 0.0], True),
        ([np.nan, 1.0], [1.0, 1.0], False),
        ([1.0, 1.0], [np.nan, 1.0], False),
        ([1e-9], [0.0], False),
        ([100000, 1], [100000, 2], False),
    ],
)
def test_what_counts_as_a_difference(actual, expected, passes):
    if passes:
        assert compare(np.array(actual), np.array(expected), "fp32") == 0
    else:
        with pytest.raises(ingot.Error):
            compare(np.array(actual), np.array(expected), "fp32")


@pytest.mark.parametrize("start", ["import ingot", "import ingot.convert", "import ingot, ingot.convert as convert"])
def test_convert_is_a_function_however_it_is_imported(start):
    code = f"""{start}
import sys
from ingot import convert
assert not {{"numpy", "onnx", "onnxruntime", "torch", "ingot.ort", "ingot.torch"}} & set(sys.modules)
assert not hasattr(ingot, "absent")
assert convert is ingot.convert
ingot.convert("lost", output="model.onnx")
"""
    result = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert "ingot.Error: cannot read lost" in result.stderr


@pytest.mark.parametrize("name", ["worker", "tensorflow", "caffe", "mxnet"])
def test_what_a_converter_runs_needs_neither_ingot_nor_a_new_python(name):
    tree = ast.parse(Path(ingot.__file__).with_name(f"_convert_{name}.py").read_text(), feature_version=(3, 6))
    imports = [ast.unparse(node) for node in ast.walk(tree) if isinstance(node, ast.Import | ast.ImportFrom)]
    assert not [line for line in imports if "ingot" in line or "__future__" in line]
