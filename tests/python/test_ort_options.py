"""The ONNX Runtime provider's options, errors, and ways of being added to a session."""

import re
import shlex
import subprocess
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import ort_sessions as ort
import pytest
import tiny_models as tiny
from onnx.helper import make_node
from onnxruntime.capi.onnxruntime_pybind11_state import InvalidArgument

import ingot

pytestmark = ort.needs_provider

ROOT = Path(__file__).parents[2]
X = {"x": tiny.normal(4, 16)}


def error_of(made):
    return tiny.relative_l2(made.run(None, X)[0], tiny.dense_answer(X["x"]))


def test_an_option_wins_over_its_variable(monkeypatch):
    monkeypatch.setenv("INGOT_PRECISION", "bf16")
    assert 1e-4 < error_of(ort.session(tiny.dense(), "ref")) < 2e-2
    assert error_of(ort.session(tiny.dense(), "ref", precision="fp32")) < 1e-6


@pytest.mark.parametrize(
    ("option", "text", "message"),
    [
        ("device", "tpu", 'no device "tpu"'),
        ("precision", "half", 'is "half"'),
        ("precision", "int8", "ingot quantize"),
        ("workspace", "much", 'is "much"'),
        ("threads", "-2", "whole number"),
        ("shapes", "batch", "NAME=SHAPE"),
        ("shapes", "batch=1,batch=2", "given twice"),
        ("shapes", "batch=8..4..2", "shapes.*least..usual..most"),
        ("shapes", "x=4x17", "fixes axis 1 at 16"),
        ("min_subgraph_size", "-1", "number of nodes"),
        ("dump_subgraphs", "/dev/null/folder", "cannot create /dev/null/folder"),
    ],
)
def test_a_bad_value_stops_the_session(monkeypatch, option, text, message):
    with pytest.raises(InvalidArgument, match=message):
        ingot.ort.session(tiny.dense(), **{option: text})
    monkeypatch.setenv(f"INGOT_{option.upper()}", text)
    with pytest.raises(InvalidArgument, match=message):
        ingot.ort.session(tiny.dense())


def test_only_the_variable_may_name_shapes_that_the_model_lacks(monkeypatch):
    with pytest.raises(InvalidArgument, match='no input or dimension is named "length"'):
        ort.session(tiny.dense(), shapes={"length": 8})
    monkeypatch.setenv("INGOT_SHAPES", "length=8, batch=1..2..3")
    with pytest.raises(InvalidArgument, match="batch is 4"):
        ort.session(tiny.dense()).run(None, X)


def test_an_unknown_option_is_named():
    with pytest.raises(ingot.Error, match='no option "precison"; choose from device, precision'):
        ort.session(tiny.dense(), precison="fp16")


def two_dimensions():
    inputs, outputs = [tiny.value("x", "float32", ["batch", None])], [tiny.value("y", "float32", None)]
    nodes = [make_node("Sin", ["x"], ["a"]), make_node("Softmax", ["a"], ["y"])]
    return tiny.make_model(nodes, inputs, outputs)


@pytest.mark.parametrize("excluded", [[], ["Sin"]])
@pytest.mark.parametrize(
    ("shapes", "remedy"),
    [
        ("batch=1..8..32", "batch=1..8..64"),
        ("batch=8", "batch=8..8..64"),
        ("x=1..8..32x2..4..9", "batch=1..8..64,x_dim1=2..4..9"),
        ("x=1..8..32x5..6..9", "batch=1..8..64,x_dim1=3..6..9"),
    ],
)
def test_a_size_outside_a_range_gets_the_value_that_would_do(device, shapes, remedy, excluded):
    inputs = {"x": tiny.normal(64, 3)}
    with pytest.raises(InvalidArgument, match="batch is 64, but the option shapes has batch=") as caught:
        ort.session(two_dimensions(), device, shapes=shapes, exclude_operators=excluded).run(None, inputs)
    assert re.search(r'INGOT_SHAPES\) set to "(.*)"', str(caught.value))[1] == remedy
    made = ort.session(two_dimensions(), device, shapes=remedy, exclude_operators=excluded)
    ort.assert_as_plain(made, two_dimensions(), inputs)


def test_a_failed_run_raises_and_the_session_goes_on_with_ingot(device):
    inputs, outputs = [tiny.value("at", "int64", [2])], [tiny.value("y", "float32", [2, 8])]
    model = tiny.make_model([make_node("Gather", ["table", "at"], ["y"])], inputs, outputs, {"table": tiny.WEIGHT})
    made = ort.session(model, device, ort.settings(ort.FATAL))
    made.enable_fallback()
    with pytest.raises(InvalidArgument, match=r"Ingot: .*Gather"):
        made.run(None, {"at": np.int64([0, 16])})
    assert ort.NAME in made.get_providers()
    ort.assert_as_plain(made, model, {"at": np.int64([3, 15])})


def test_dumped_subgraphs_are_models(tmp_path):
    ort.session(ort.split_dense(), dump_subgraphs=tmp_path / "new" / "folder")
    first, second = sorted(map(onnx.load, tmp_path.glob("new/folder/*")), key=lambda model: -len(model.graph.node))
    for model in (first, second):
        onnx.checker.check_model(model, full_check=True)
    assert [node.op_type for node in second.graph.node] == ["Mul"]
    product = ingot.build(first, device="cpu").run(X)["product"]
    np.testing.assert_allclose(product, X["x"] @ tiny.WEIGHT, atol=1e-5)


def test_the_workspace_and_the_ranges_reach_the_engine(tmp_path):
    ort.session(tiny.dense(), workspace="3MiB", shapes={"batch": "1..8..32"}, engine_cache=tmp_path)
    (engine,) = tmp_path.iterdir()
    # An engine's file keeps its options as text.
    assert b"3145728" in engine.read_bytes() and b"x=1..8..32x16" in engine.read_bytes()


def test_session_options_can_be_used_again():
    shared = ort.settings(3)
    first = ort.session(tiny.dense(), "ref", shared, precision="bf16")
    second = ort.session(tiny.dense(), "ref", shared)
    assert error_of(second) < 1e-6 < 1e-4 < error_of(first)
    with pytest.raises(ingot.Error, match="have been used for ref"):
        ort.session(tiny.dense(), "cpu", shared)


def test_intercepting_lasts_for_its_block_and_spares_ingots_own_sessions():
    with ingot.ort.intercept(device="ref", precision="bf16"):
        inside, own = ort.plain(tiny.dense()), ort.session(tiny.dense(), "ref")
    assert ort.NAME in inside.get_providers() and ort.NAME not in ort.plain(tiny.dense()).get_providers()
    assert error_of(own) < 1e-6 < 1e-4 < error_of(inside)


def test_intercepting_blocks_may_end_in_any_order():
    first, second = ingot.ort.intercept(device="ref"), ingot.ort.intercept(device="ref", precision="bf16")
    first.__enter__()
    second.__enter__()
    first.__exit__(None, None, None)
    inside = ort.plain(tiny.dense())
    second.__exit__(None, None, None)
    assert error_of(inside) > 1e-4 and ort.NAME not in ort.plain(tiny.dense()).get_providers()


def test_intercepting_warns_only_if_no_session_was_made(caplog):
    with ingot.ort.intercept(device="cpu", shapes={"of_another_model": 8}):
        assert error_of(ort.plain(tiny.dense())) < 1e-6
    assert not caplog.text
    with ingot.ort.intercept(device="cpu"):
        pass
    assert "no session was made" in caplog.text


def test_an_entry_of_the_users_own_serves_every_session():
    shared = ort.settings(ep__ingotexecutionprovider__precision="bf16")
    assert all(error_of(ort.session(tiny.dense(), "ref", shared)) > 1e-4 for _ in range(2))


def test_a_misspelt_operator_to_exclude_gets_a_warning(capfd):
    ort.session(tiny.dense(), exclude_operators="relu")
    assert 'exclude_operators has "relu", which is not among' in capfd.readouterr().err


def added_the_standard_way(**options):
    ort.session(tiny.dense())  # Registers the library.
    devices = [each for each in onnxruntime.get_ep_devices() if each.ep_name == ort.NAME]
    chosen = ort.settings()
    chosen.add_provider_for_devices([each for each in devices if each.ep_metadata["device"] == "cpu"], options)
    return onnxruntime.InferenceSession(tiny.dense().SerializeToString(), chosen)


def test_the_standard_way_does_not_fall_back_on_a_bad_option():
    assert ort.left(added_the_standard_way()) == []
    with pytest.raises(InvalidArgument, match='no option "speed"'):
        added_the_standard_way(speed="high")


def test_the_example_in_cpp(cli, tmp_path):
    build = Path(cli.program).resolve().parents[1]
    headers = re.search(r"^INGOT_ORT_HEADERS:PATH=(.*)", (build / "CMakeCache.txt").read_text(), re.MULTILINE)[1]
    (library,) = Path(onnxruntime.__file__).parent.glob("capi/libonnxruntime.so.*")
    (tmp_path / "libonnxruntime.so.1").symlink_to(library)
    flags = shlex.split(f"-std=c++17 -isystem '{headers}' '{library}' '-Wl,-rpath,{tmp_path}' -o '{tmp_path}/main'")
    subprocess.run(["c++", ROOT / "examples/classify_ort.cpp", *flags], check=True)
    command = [tmp_path / "main", ingot.ort.library_path(), ROOT / "examples/digits/model.onnx"]
    assert subprocess.run(command, capture_output=True, text=True, check=True).stdout.startswith("read 7 on c")


@pytest.mark.gpu
def test_bound_gpu_memory():
    made = ort.session(ort.split_dense(), "cuda")
    (expected,) = ort.plain(ort.split_dense()).run(None, X)
    x = onnxruntime.OrtValue.ortvalue_from_shape_and_type([4, 16], np.float32, "gpu", 0, 0x10DE)
    y = onnxruntime.OrtValue.ortvalue_from_shape_and_type([4, 8], np.float32, "gpu", 0, 0x10DE)
    onnxruntime.copy_tensors([onnxruntime.OrtValue.ortvalue_from_numpy(X["x"])], [x])
    binding = made.io_binding()
    binding.bind_ortvalue_input("x", x)
    binding.bind_ortvalue_output("y", y)
    made.run_with_iobinding(binding)
    assert binding.get_outputs()[0].data_ptr() == y.data_ptr()
    np.testing.assert_allclose(binding.copy_outputs_to_cpu()[0], expected, atol=1e-5)


@pytest.mark.gpu
@pytest.mark.peers
def test_bound_pytorch_tensors():
    import torch

    made = ort.session(tiny.dense(), "cuda")
    x, y = torch.from_numpy(X["x"]).cuda(), torch.empty(4, 8, device="cuda")
    binding = made.io_binding()
    binding.bind_input("x", "cuda", 0, np.float32, x.shape, x.data_ptr())
    binding.bind_output("y", "cuda", 0, np.float32, y.shape, y.data_ptr())
    made.run_with_iobinding(binding)
    torch.cuda._sleep(200_000_000)  # The run must wait for the write after this.
    x *= 2
    made.run_with_iobinding(binding)
    np.testing.assert_allclose(y.cpu().numpy(), tiny.dense_answer(X["x"] * 2), atol=1e-5)
