"""PyTorch's tensors through DLPack, on the host and on the GPU."""

import gc
import importlib

import numpy as np
import pytest
import tiny_models as tiny

import ingot

pytestmark = pytest.mark.peers

# About a tenth of a second: long enough that work which does not wait for it runs first.
DELAY_CYCLES = 200_000_000


@pytest.fixture
def torch():
    return importlib.import_module("torch")


@pytest.fixture
def engine():
    return ingot.build(tiny.dense(), device="cuda")


def assert_right(y, x):
    assert tiny.relative_l2(y.cpu().numpy(), tiny.dense_answer(x)) < 1e-5


def test_host_tensors(torch, device):
    engine = ingot.build(tiny.dense(), device=device)
    x = torch.from_numpy(tiny.normal(6, 16))
    for form in (x, x[1:], x[::2], x.half(), x.bfloat16(), x.to(torch.float8_e5m2), x.T.contiguous().T):
        assert_right(torch.from_numpy(engine.run({"x": form})["y"]), form.float().numpy())

    context, y = engine.context(), torch.empty(6, 8)
    context.enqueue({"x": x}, {"y": y})
    context.wait()
    assert_right(y, x.numpy())


def test_tensors_that_cannot_be_shared(torch):
    engine = ingot.build(tiny.dense(), device="ref")
    x = torch.ones(2, 16)
    for form in (x.to_sparse(), x.to("meta"), x.to(torch.complex64), x.double()):
        with pytest.raises(ingot.Error, match='input "x"'):
            engine.run({"x": form})


@pytest.mark.gpu
def test_gpu_inputs_give_gpu_outputs(torch, engine):
    x = tiny.normal(4, 16)
    y = engine.run({"x": torch.from_numpy(x).cuda()})["y"]
    assert (type(y), y.shape, y.dtype, y.__dlpack_device__()) == (ingot.GpuTensor, (4, 8), "float32", (2, 0))
    assert torch.from_dlpack(y).data_ptr() == torch.from_dlpack(y).data_ptr()
    assert_right(torch.from_dlpack(y), x)


@pytest.mark.gpu
def test_gpu_outputs_outlive_later_runs_and_the_engine(torch):
    engine = ingot.build(tiny.dense(), device="cuda")
    inputs = [tiny.normal(4, 16, seed=seed) for seed in range(8)]
    outputs = [torch.from_dlpack(engine.run({"x": torch.from_numpy(x).cuda()})["y"]) for x in inputs]
    del engine
    gc.collect()
    for x, y in zip(inputs, outputs, strict=True):
        assert_right(y, x)


@pytest.mark.gpu
def test_one_engines_output_is_anothers_input(torch, engine):
    x = tiny.normal(4, 16)
    first = ingot.build(tiny.identity("float32", ["batch", 16]), device="cuda")
    passed = first.run({"x": torch.from_numpy(x).cuda()})["y"]
    assert_right(torch.from_dlpack(engine.run({"x": passed})["y"]), x)


@pytest.mark.gpu
def test_host_and_gpu_inputs_mix(torch):
    engine = ingot.build(tiny.sum_and_difference(), device="cuda")
    outputs = engine.run({"b": torch.ones(2, 3, device="cuda"), "a": np.full((2, 3), 2, np.float32)})
    assert torch.from_dlpack(outputs["difference"]).tolist() == [[-1] * 3] * 2


@pytest.mark.gpu
@pytest.mark.parametrize("on_default_stream", [True, False])
def test_run_waits_for_the_producers_stream(torch, engine, on_default_stream):
    x = tiny.normal(4, 16)
    ready, late = torch.from_numpy(x).cuda(), torch.zeros(4, 16, device="cuda")
    engine.run({"x": late})
    with torch.cuda.stream(torch.cuda.default_stream() if on_default_stream else torch.cuda.Stream()):
        torch.cuda._sleep(DELAY_CYCLES)
        late.copy_(ready)
        y = engine.run({"x": late})["y"]
    assert_right(torch.from_dlpack(y), x)


@pytest.mark.gpu
@pytest.mark.parametrize("streams", ["default", "same", "different"])
def test_enqueue_is_ordered_on_streams(torch, engine, streams):
    consumer = torch.cuda.default_stream() if streams == "default" else torch.cuda.Stream()
    producer = torch.cuda.Stream() if streams == "different" else consumer
    x = tiny.normal(4, 16)
    ready, late, y = torch.from_numpy(x).cuda(), torch.zeros(4, 16, device="cuda"), torch.empty(4, 8, device="cuda")
    context = engine.context()
    context.enqueue({"x": late}, {"y": y}, consumer.cuda_stream)
    torch.cuda.synchronize()
    with torch.cuda.stream(producer):
        torch.cuda._sleep(DELAY_CYCLES)
        late.copy_(ready)
        context.enqueue({"x": late}, {"y": y}, consumer.cuda_stream)
    with torch.cuda.stream(consumer):
        assert_right(y.clone(), x)
    context.wait()


@pytest.mark.gpu
def test_enqueue_follows_buffers_that_move_or_are_misaligned(torch, engine):
    context, runs = engine.context(), []
    for offset in range(6):
        x = tiny.normal(4, 16, seed=offset)
        given = torch.empty(offset + 64, device="cuda")[offset:].view(4, 16).copy_(torch.from_numpy(x))
        y = torch.empty(offset + 32, device="cuda")[offset:].view(4, 8)
        context.enqueue({"x": given}, {"y": y}, torch.cuda.current_stream().cuda_stream)
        runs.append((x, given, y))
    context.wait()
    for x, _, y in runs:
        assert_right(y, x)


@pytest.mark.gpu
def test_gpu_tensors_are_never_copied_or_converted(torch, engine):
    x = torch.ones(4, 16, device="cuda")
    with pytest.raises(ingot.Error, match='input "x".*contiguous'):
        engine.run({"x": x[::2]})
    with pytest.raises(ingot.Error, match="float16.*float32"):
        engine.run({"x": x.half()})
    with pytest.raises(ingot.Error, match='"x"'):
        ingot.build(tiny.dense(), device="ref").run({"x": x})
