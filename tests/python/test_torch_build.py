"""ingot.build on a torch.nn.Module."""

import collections
import importlib
import subprocess
import sys

import pytest
import tiny_models as tiny

import ingot

pytestmark = pytest.mark.peers


@pytest.fixture
def torch():
    module = importlib.import_module("torch")
    module.manual_seed(0)
    return module


@pytest.fixture
def dense(torch):
    return torch.nn.Sequential(torch.nn.Linear(16, 32), torch.nn.ReLU(), torch.nn.Linear(32, 8)).eval()


@pytest.fixture
def module_of(torch):
    """A module whose forward is the function."""
    return lambda forward: type("Model", (torch.nn.Module,), {"forward": forward})().eval()


def assert_right(actual, expected):
    assert actual.shape == expected.shape
    assert tiny.relative_l2(actual, expected.detach().cpu().numpy()) < 1e-5


def test_importing_ingot_imports_no_framework():
    code = "import ingot, sys; print([name for name in ('torch', 'numpy', 'onnx') if name in sys.modules])"
    assert subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout == "[]\n"


def test_sizes_are_the_examples(torch, dense, device, tmp_path):
    x = torch.randn(4, 16)
    ingot.build(dense, example_inputs=x, device=device).save(tmp_path / "dense.ingot")
    engine = ingot.load(tmp_path / "dense.ingot", device=device)
    assert (engine.inputs, engine.outputs) == ([("input", "float32", (4, 16))], [("output", "float32", (4, 8))])
    assert_right(engine.run({"input": x})["output"], dense(x))


@pytest.mark.parametrize("shapes", [{"batch": "1..4..9"}, {"input": "1..4..9x16"}])
def test_a_range_from_an_example_of_one(torch, dense, device, shapes):
    engine = ingot.build(dense, example_inputs=(torch.randn(1, 16),), shapes=shapes, device=device)
    for batch in (1, 2, 9):
        x = torch.randn(batch, 16)
        assert_right(engine.run({"input": x})["output"], dense(x))
    with pytest.raises(ingot.Error, match="10.*9"):
        engine.run({"input": torch.randn(10, 16)})


@pytest.mark.gpu
def test_a_module_on_the_gpu(torch, dense):
    x = torch.randn(4, 16).cuda()
    engine = ingot.build(dense.cuda(), example_inputs=x, device="cuda")
    assert_right(torch.from_dlpack(engine.run({"input": x})["output"]).cpu().numpy(), dense(x))


def test_names_follow_the_arguments_and_the_results(torch, module_of):
    pair = collections.namedtuple("Pair", ["low", "high"])

    def forward(self, x, extras, scale=1, *, mask=None):
        y = (x - extras[0] * 2 + extras[1]) * scale * mask
        return {"x": x, "nothing": None, "bounds": pair(y.amin(1), y.amax(1)), "add": y, "again": y}

    model, x = module_of(forward), torch.randn(3, 4)
    examples = {"mask": x, "scale": 3, "extras": [x, x], "x": x}
    engine = ingot.build(model, example_inputs=examples, shapes={"batch": "1..3..8"}, device="ref")
    assert [(info.name, info.shape) for info in engine.inputs] == [
        (name, ("batch", 4)) for name in ("mask", "extras.0", "extras.1", "x")
    ]
    inputs = {info.name: torch.randn(5, 4) for info in engine.inputs}
    expected = model(inputs["x"], [inputs["extras.0"], inputs["extras.1"]], 3, mask=inputs["mask"])
    outputs = engine.run(inputs)
    assert list(outputs) == ["output.x", "bounds.low", "bounds.high", "add", "again"]
    wanted = [expected["x"], *expected["bounds"], expected["add"], expected["again"]]
    for actual, each in zip(outputs.values(), wanted, strict=True):
        assert_right(actual, each)


def test_tuples_are_numbered(torch, module_of):
    model = module_of(lambda self, *xs: (xs[0] + xs[1], xs[0] - xs[1]))
    engine = ingot.build(model, example_inputs=(torch.ones(2), torch.ones(2)), device="ref")
    assert [info.name for info in engine.inputs + engine.outputs] == ["xs.0", "xs.1", "output.0", "output.1"]


def test_other_options_apply(torch, dense):
    x = torch.randn(64, 16)
    engine = ingot.build(dense, example_inputs=x, precision="int8", calibrate=[x], device="cpu")
    assert 1e-4 < tiny.relative_l2(engine.run({"input": x})["output"], dense(x).detach().numpy()) < 0.05


def test_weights_too_large_for_one_message(torch, dense, monkeypatch):
    monkeypatch.setattr("ingot._torch_module._MOST_INLINE_BYTES", 0)
    x = torch.randn(4, 16)
    assert_right(ingot.build(dense, example_inputs=x, device="cpu").run({"input": x})["output"], dense(x))
    with torch.no_grad():
        assert_right(torch.compile(dense, backend="ingot")(x).numpy(), dense(x))


def test_a_write_to_a_parameter_is_refused(torch):
    model = torch.nn.Linear(2, 2).eval()
    model.forward = lambda x: x * model.bias.mul_(2)
    with pytest.raises(ingot.Error, match='writes to "bias"'):
        ingot.build(model, example_inputs=torch.ones(2), device="ref")


def test_a_branch_on_one_large_size_is_refused(torch, module_of):
    model = module_of(lambda self, x: x * 2 if x.shape[0] == 512 else x * 3)
    with pytest.raises(ingot.Error, match="includes 512"):
        ingot.build(model, example_inputs=torch.ones(4, 2), shapes={"batch": "1..4..1024"}, device="ref")


def test_calls_that_are_wrong_for_some_values_get_a_warning(torch, module_of, caplog):
    model, x = module_of(lambda self, x: (x.log1p(), x.double() * 0.1, x.half() / 1e5)), torch.ones(2)
    assert_right(ingot.build(model, example_inputs=x, device="ref").run({"x": x})["output.0"], x.log1p())
    for case in ("for results near zero", "in float64", "for a number outside the range of float16"):
        assert f"converts it wrongly {case}" in caplog.text


def test_a_failed_export_leaves_no_hook(torch, dense):
    with pytest.raises(ingot.Error, match="cannot export"):
        ingot.build(dense, example_inputs=torch.ones(4, 3), device="ref")
    assert not torch.nn.modules.module._global_buffer_registration_hooks


def test_bad_arguments(torch, dense):
    x = torch.randn(4, 16)
    for options, message in [
        ({}, "needs example_inputs"),
        ({"example_inputs": (x, x)}, "do not suit"),
        ({"example_inputs": (x.numpy(),)}, "torch.from_numpy"),
        ({"example_inputs": x[:, :3]}, "cannot export"),
        ({"example_inputs": x, "shapes": {"x": "4x16"}}, 'names "x".*input'),
        ({"example_inputs": x, "shapes": {"input": "4"}}, "wrong rank"),
        ({"example_inputs": x, "shapes": {"batch": "8..4..2"}}, "least..usual..most"),
        ({"example_inputs": x, "shapes": {"input": "4x1..16..32"}}, "cannot export"),
    ]:
        with pytest.raises(ingot.Error, match=message):
            ingot.build(dense, device="ref", **options)
    with pytest.raises(ingot.Error, match="training mode.*eval"):
        ingot.build(dense.train(), example_inputs=x)
    with pytest.raises(ingot.Error, match="example_inputs is for a torch.nn.Module"):
        ingot.build(tiny.dense(), example_inputs=x)


@pytest.mark.parametrize(
    ("forward", "message"),
    [
        (lambda self, x: x.cummax(0).values, "(?s)cummax.*torch.compile"),
        (lambda self, x: x if x.sum() > 0 else -x, "(?s)cannot export.*torch.compile"),
        (lambda self, x: x.scatter_reduce(0, x.long(), x, "mean"), "(?s)scatter_reduce.*wrongly.*torch.compile"),
        (lambda self, x: x.t().as_strided((2, 2), (1, 2)) + 1, "as_strided.*permuted"),
        (lambda self, x: x.mul_(2) + 1, 'writes to "x"'),
        (lambda self, x: x * 2 if x.shape[0] < 6 else x * 3, 'axis 0 of "x".*size < 6.*includes 6'),
    ],
)
def test_what_an_engine_cannot_do_is_refused(torch, module_of, forward, message):
    with pytest.raises(ingot.Error, match=message):
        ingot.build(module_of(forward), example_inputs=torch.ones(4, 2), shapes={"batch": "1..4..8"}, device="ref")
