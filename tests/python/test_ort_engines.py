"""The ONNX Runtime provider's engine cache, and EPContext models."""

import shutil

import networks
import onnx
import onnxruntime
import ort_sessions as ort
import pytest
import tiny_models as tiny
from onnxruntime.capi.onnxruntime_pybind11_state import InvalidArgument, InvalidGraph

pytestmark = ort.needs_provider

X = {"x": tiny.normal(4, 16)}


def files_in(folder):
    return {path.name: path.stat().st_ino for path in folder.iterdir()}


@pytest.fixture
def new_store(monkeypatch, tmp_path_factory):
    """Moves Ingot's own cache, where all that is tuned or compiled goes, to an empty folder."""

    def move():
        folder = tmp_path_factory.mktemp("store")
        monkeypatch.setenv("INGOT_CACHE_DIR", str(folder))
        return folder

    return move


def test_a_second_session_takes_its_engines_from_the_cache(device, tmp_path, capfd, new_store):
    ort.session(ort.split_dense(), device, engine_cache=tmp_path)
    written, store = files_in(tmp_path), new_store()
    made = ort.session(ort.split_dense(), device, ort.settings(ort.INFO), engine_cache=tmp_path)
    ort.assert_as_plain(made, ort.split_dense(), X)
    assert capfd.readouterr().err.count("took the engine from") == len(written) == 2
    assert (files_in(tmp_path), files_in(store)) == (written, {})


def test_a_large_graph_has_one_name_in_the_cache(tmp_path):
    for _ in range(3):
        ort.session(networks.encoder("batch", "length", 32, 4, 2), engine_cache=tmp_path)
    assert len(files_in(tmp_path)) == 1


def test_the_cache_tells_weights_and_options_apart(tmp_path):
    ort.session(ort.split_dense(), engine_cache=tmp_path)
    retrained = ort.split_dense(tiny.normal(16, 8, seed=7))
    ort.assert_as_plain(ort.session(retrained, engine_cache=tmp_path), retrained, X)
    assert len(files_in(tmp_path)) == 3
    for options in ({"precision": "fp16"}, {"shapes": "batch=4"}, {"workspace": "1GB"}, {"device": "ref"}):
        before = len(files_in(tmp_path))
        ort.session(retrained, engine_cache=tmp_path, **options)
        assert len(files_in(tmp_path)) == before + 2, options


@pytest.mark.parametrize("kept", [0, 100, -1])
def test_a_damaged_engine_in_the_cache_is_built_again(tmp_path, capfd, kept):
    ort.session(tiny.dense(), engine_cache=tmp_path)
    (path,) = tmp_path.iterdir()
    whole = path.read_bytes()
    path.write_bytes(whole[:kept])
    ort.assert_as_plain(ort.session(tiny.dense(), engine_cache=tmp_path), tiny.dense(), X)
    assert "building a cached engine again" in capfd.readouterr().err
    assert path.read_bytes() == whole


def test_a_cache_that_cannot_be_written_costs_a_warning(capfd):
    ort.assert_as_plain(ort.session(tiny.dense(), engine_cache="/dev/null/cache"), tiny.dense(), X)
    assert "the engine is not cached: cannot create /dev/null/cache" in capfd.readouterr().err


def write_context(folder, device="cpu", embed=0, **options):
    folder.mkdir()
    entries = {"ep__context_enable": 1, "ep__context_file_path": folder / "ctx.onnx", "ep__context_embed_mode": embed}
    ort.session(ort.split_dense(), device, ort.settings(**entries), **options)
    return folder / "ctx.onnx"


@pytest.mark.parametrize("embed", [0, 1])
def test_a_context_model_runs_from_another_folder_and_tunes_nothing(device, tmp_path, embed, new_store):
    write_context(tmp_path / "made", device, embed, shapes="batch=1..4..8")
    folder, store = shutil.move(tmp_path / "made", tmp_path / "moved"), new_store()
    assert len(files_in(folder)) == (1 if embed else 3)
    graph = onnx.load(folder / "ctx.onnx").graph
    assert sorted(node.op_type for node in graph.node) == ["EPContext", "EPContext", "Scaler"] and not graph.initializer
    made = ort.session(folder / "ctx.onnx", device, ort.settings(ort.FATAL))
    ort.assert_as_plain(made, ort.split_dense(), X)
    assert files_in(store) == {}
    with pytest.raises(InvalidArgument, match=r'Make the EPContext model again.*"batch=1\.\.4\.\.9"'):
        made.run(None, {"x": tiny.normal(9, 16)})


@pytest.mark.parametrize("embed", [False, True])
def test_onnx_runtimes_compiler(tmp_path, embed):
    chosen = ort.settings()
    ort.session(tiny.dense(), sess_options=chosen)
    source = tiny.save(ort.split_dense(), tmp_path / "model.onnx")
    onnxruntime.ModelCompiler(chosen, source, embed).compile_to_file(str(tmp_path / "compiled.onnx"))
    assert len(list(tmp_path.glob("compiled_*.ingot"))) == (0 if embed else 2)
    ort.assert_as_plain(ort.session(tmp_path / "compiled.onnx"), ort.split_dense(), X)


def test_a_context_model_keeps_its_precision_and_says_so(tmp_path, capfd):
    ort.assert_as_plain(ort.session(write_context(tmp_path / "made"), precision="bf16"), ort.split_dense(), X)
    assert "stays in fp32" in capfd.readouterr().err


def test_a_context_model_in_memory_needs_to_be_told_its_folder(tmp_path):
    path = write_context(tmp_path / "made")
    with pytest.raises(InvalidArgument, match=r"ep\.context_file_path"):
        ort.session(path.read_bytes())
    made = ort.session(path.read_bytes(), sess_options=ort.settings(ep__context_file_path=path))
    ort.assert_as_plain(made, ort.split_dense(), X)


@pytest.mark.parametrize(
    ("embed", "contents", "message"),
    [
        (0, b"../other.ingot", "not in the model's folder"),
        (0, b"ctx.onnx", "is not an Ingot engine"),
        (0, b"missing.ingot", r"missing\.ingot"),
        (1, b"rubbish", "is not an Ingot engine"),
        (1, None, "an engine that was not made for it"),
    ],
)
def test_a_bad_context_node_is_refused(tmp_path, embed, contents, message):
    path = write_context(tmp_path / "made", embed=embed)
    model = onnx.load(path)
    first, second = (each for node in model.graph.node for each in node.attribute if each.name == "ep_cache_context")
    first.s = contents or second.s
    with pytest.raises((InvalidArgument, InvalidGraph), match=message):
        ort.session(tiny.save(model, path))
