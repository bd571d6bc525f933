"""Runs inside the caller's CUDA graph, and the C ABI on the GPU's memory."""

import ctypes
import importlib
from pathlib import Path

import numpy as np
import pytest
import tiny_models as tiny

import ingot

pytestmark = [pytest.mark.peers, pytest.mark.gpu]

DIGITS = Path(__file__).parents[2] / "examples" / "digits"


@pytest.fixture
def torch():
    return importlib.import_module("torch")


def finder():
    network = ingot.Network()
    x = network.input("x", "float32", ["n"])
    network.output(network.add("NonZero", x), "found")
    network.output(network.add("Neg", x), "y")
    return network


@pytest.mark.parametrize("precision", ["fp32", "fp16"])
@pytest.mark.parametrize("offset", [0, 1])
def test_a_run_joins_the_callers_graph(torch, precision, offset):
    engine = ingot.build(DIGITS / "model.onnx", device="cuda", precision=precision)
    context, images = engine.context(), np.load(DIGITS / "images.npy")
    given = torch.zeros(images.shape, device="cuda")
    x = torch.zeros(offset + images.size, device="cuda")[offset:].view(images.shape)
    first, second = torch.zeros(2, 10, 10, device="cuda")
    context.enqueue({"images": x}, {"probabilities": first})

    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        stream = torch.cuda.current_stream().cuda_stream
        for scale, y in (1, first), (0.5, second):
            x.copy_(given * scale)
            context.enqueue({"images": x}, {"probabilities": y}, stream)
        both = torch.stack([first, second])

    for pixels in images, images[::-1].copy():
        given.copy_(torch.from_numpy(pixels))
        graph.replay()
        actual = both.cpu().numpy()
        expected = [context.run({"images": pixels * np.float32(scale)})["probabilities"] for scale in (1, 0.5)]
        np.testing.assert_array_equal(actual, expected)


def test_a_run_that_must_wait_refuses_to_be_captured(torch):
    context = ingot.build(finder(), device="cuda").context()
    x = torch.ones(4, device="cuda")
    outputs = {"found": torch.zeros(1, 4, dtype=torch.int64, device="cuda"), "y": torch.zeros(4, device="cuda")}
    context.enqueue({"x": np.ones(4, np.float32)}, outputs)
    with torch.cuda.graph(torch.cuda.CUDAGraph()):
        x.mul_(2)
        with pytest.raises(ingot.Error, match="cannot be captured"):
            context.enqueue({"x": x}, outputs, torch.cuda.current_stream().cuda_stream)
        with pytest.raises(ingot.Error, match="would outlive"):
            context.enqueue({"x": np.ones(4, np.float32)}, outputs, torch.cuda.current_stream().cuda_stream)
        with pytest.raises(ingot.Error, match="only `enqueue`"):
            context.run({"x": x})
    assert context.run({"x": np.float32([0, 3])})["found"].tolist() == [[1]]


def test_a_cuda_plugin_is_ordered_on_the_callers_stream(torch, cli):
    network = ingot.Network()
    hidden = network.add("com.example::Swish", network.add("Neg", network.input("x", "float32", [1000])))
    network.output(network.add("Neg", hidden), "y")
    plugin = Path(cli.program).resolve().parents[1] / "lib" / "libswish.so"
    context = ingot.build(network, device="cuda", plugins=plugin, fallback=False).context()
    ready, late, y = torch.randn(1000, device="cuda"), *torch.zeros(2, 1000, device="cuda")
    context.enqueue({"x": late}, {"y": y})
    torch.cuda.synchronize()
    with torch.cuda.stream(torch.cuda.Stream()):
        torch.cuda._sleep(200_000_000)
        late.copy_(ready)
        context.enqueue({"x": late}, {"y": y}, torch.cuda.current_stream().cuda_stream)
        torch.testing.assert_close(y, -torch.nn.functional.silu(-ready))


class CTensor(ctypes.Structure):
    _fields_ = (
        ("data", ctypes.c_void_p),
        ("type", ctypes.c_int32),
        ("rank", ctypes.c_int32),
        ("shape", ctypes.c_int64 * 16),
        ("on_gpu", ctypes.c_int32),
    )


def test_the_c_abi_takes_the_gpus_memory_and_the_callers_stream(torch):
    library = ctypes.CDLL(str(Path(ingot.__file__).with_name("libingot.so")))
    library.ingot_last_error.restype = ctypes.c_char_p

    def call(name, *arguments):
        assert getattr(library, f"ingot_{name}")(*arguments) == 0, library.ingot_last_error()

    def view(tensor):
        return ctypes.byref(CTensor(tensor.data_ptr(), 1, 1, (len(tensor),), 1))

    found = []

    @ctypes.CFUNCTYPE(None, ctypes.c_void_p, ctypes.c_char_p, ctypes.c_size_t, ctypes.POINTER(CTensor))
    def allocate(_user, _name, _bytes, output):
        found.append(torch.empty(output[0].shape[:2], dtype=torch.int64, device="cuda"))
        output[0].data, output[0].on_gpu = found[-1].data_ptr(), 1

    model, engine, context = finder().SerializeToString(), ctypes.c_void_p(), ctypes.c_void_p()
    call("build_memory", model, ctypes.c_size_t(len(model)), None, ctypes.byref(engine))
    call("context_create", engine, ctypes.byref(context))
    values = np.maximum(tiny.normal(100), 0)
    ready, late, y = torch.from_numpy(values).cuda(), *torch.zeros(2, 100, device="cuda")
    call("context_set_input", context, b"x", view(late))
    call("context_set_output", context, b"y", view(y))
    call("context_set_allocator", context, allocate, None)
    torch.cuda.synchronize()
    with torch.cuda.stream(torch.cuda.Stream()):
        torch.cuda._sleep(200_000_000)
        late.copy_(ready)
        call("context_enqueue", context, ctypes.c_void_p(torch.cuda.current_stream().cuda_stream))
        assert (y.tolist(), [each.tolist() for each in found]) == (
            (-values).tolist(),
            [[np.flatnonzero(values).tolist()]],
        )
    call("context_wait", context)
    library.ingot_context_free(context)
    library.ingot_engine_free(engine)
