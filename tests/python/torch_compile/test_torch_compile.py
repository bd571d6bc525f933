"""torch.compile with Ingot as its back end, against the same module run eagerly."""

import concurrent.futures
import copy
import gc
import importlib
import subprocess
import sys

import pytest
from backend_report import left, report, total

import ingot

pytestmark = pytest.mark.peers


def test_the_name_is_found_with_no_import():
    code = "import torch; print(torch.compile(lambda x: x * 2 + 1, backend='ingot')(torch.ones(2)).tolist())"
    result = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=False)
    assert result.stdout == "[3.0, 3.0]\n", result.stderr


def test_an_unconvertible_operator_a_graph_break_and_a_changed_batch(torch, place, randn, compiled, check, caplog):
    class Model(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.first, self.second, self.third = (torch.nn.Linear(16, 16) for _ in range(3))

        def forward(self, x):
            x = self.second(torch.cummax(self.first(x).relu(), 1).values).tanh()
            torch._dynamo.graph_break()
            return self.third(x).softmax(-1)

    model = Model().eval().to(place)
    fast = compiled(model)
    for batch in (4, 7, 1, 33):
        x = randn(batch, 16)
        check(fast(x), model(x))
    before, after = report()[:2]
    assert (before["in_ingot"], before["parts"], after["in_ingot"], after["parts"]) == (4, 2, 2, 1)
    (entry,) = before["in_pytorch"]
    assert entry["operator"] == "aten.cummax.default"
    assert "exporter refuses" in entry["reason"]
    assert entry["source"].startswith(__file__)
    assert "PyTorch runs 1 of 5 operators:\n  aten.cummax.default" in caplog.text


def test_what_ingot_refuses_stays_in_pytorch(torch, randn, compiled, check):
    def function(x):
        return torch.linalg.det(x / 64 + torch.eye(257, device=x.device)).abs().log() + 1

    x = randn(257, 257)
    check(compiled(function)(x), function(x), 1e-4)
    (reason,) = left().values()
    assert "Ingot refuses" in reason
    assert "256" in reason


MISCONVERTED = {
    "divisor": lambda f, x: f.avg_pool2d(x, 2, divisor_override=3),
    "aligned scale": lambda f, x: f.interpolate(x, scale_factor=1.7, mode="bilinear", align_corners=True),
    "linear scale": lambda f, x: f.interpolate(x[0], scale_factor=1.7, mode="linear"),
    "antialiased scale": lambda f, x: f.interpolate(x, scale_factor=0.7, mode="bilinear", antialias=True),
    "antialiased corners": lambda f, x: f.interpolate(x, 3, mode="bilinear", antialias=True, align_corners=True),
    "negative padding": lambda f, x: f.pad(x, (-4, 2, 0, 0), mode="replicate"),
    "mean": lambda f, x: x.scatter_reduce(0, (x > 0).long(), x, "mean"),
    "negative axis": lambda f, x: x.relu().atan2(x),
    "a scale that keeps a size": lambda f, x: f.interpolate(x, scale_factor=1.1, mode="bilinear"),
    "a scale that doubles a size": lambda f, x: f.interpolate(x, scale_factor=2.1),
    "negative attention": lambda f, x: f.scaled_dot_product_attention(x, x, x, scale=-0.5),
}


@pytest.mark.parametrize("case", MISCONVERTED)
def test_what_the_exporter_gets_wrong_stays_in_pytorch(torch, randn, compiled, check, case):
    def function(x):
        return MISCONVERTED[case](torch.nn.functional, x * 2) + 1

    x = randn(2, 3, 4, 5)
    check(compiled(function)(x), function(x))
    (reason,) = left().values()
    assert "wrong" in reason


INEXACT = {
    "log1p": lambda torch, x: (x * 1e-10).log1p(),
    "log1p inside another": lambda torch, x: torch.special.xlog1py(x, x * 1e-10),
    "expm1": lambda torch, x: (x * 1e-10).expm1(),
    "erfc": lambda torch, x: x.erfc(),
    "logaddexp": lambda torch, x: torch.logaddexp(x * 200, x),
    "logcumsumexp": lambda torch, x: (x * 200).logcumsumexp(0),
    "floor of floats": lambda torch, x: x // 0.1,
    "remainder of floats": lambda torch, x: x * 2**30 % 7,
    "large integers": lambda torch, x: (x.long() + 2**40).div(3, rounding_mode="trunc") % 16,
    "ignored operand": lambda torch, x: torch.baddbmm(x / 0, x.view(1, 3, 1), x.view(1, 1, 3), beta=0),
    "window": lambda torch, x: torch.hamming_window(3, device=x.device) * x,
    "float64 number": lambda torch, x: x.double() * 1e-60,
    "float64 logarithm": lambda torch, x: x.double().log10(),
    "float16 number": lambda torch, x: x.half() * 1024 / 1e5,
}


@pytest.mark.parametrize("case", INEXACT)
def test_what_the_exporter_gets_wrong_for_some_values_stays_in_pytorch(torch, place, compiled, case):
    def function(x):
        return INEXACT[case](torch, x)

    x = torch.tensor([1.0, 2.0, 6.0], device=place)
    torch.testing.assert_close(compiled(function)(x), function(x), rtol=0, atol=0)
    (reason,) = left().values()
    assert "wrong" in reason


def test_an_unbacked_size_stays_in_pytorch(torch, randn, compiled, check):
    x = randn(3, 4)
    torch._dynamo.decorators.mark_unbacked(x, 0)
    check(compiled(lambda x: x * 2)(x), x * 2)
    assert "unbacked" in left()["aten.mul.Tensor"]


def test_a_conversion_of_another_shape_stays_in_pytorch(torch, compiled, check):
    def function(x, mean, variance):
        return torch.native_batch_norm(x, None, None, mean, variance, False, 0.1, 1e-5)

    inputs = torch.randn(2, 3, 4), torch.randn(3), torch.rand(3)
    check(compiled(function, dynamic=True)(*inputs), function(*inputs))
    (reason,) = left().values()
    assert "gives float32 (3,), and PyTorch float32 (0,)" in reason


@pytest.mark.parametrize(("scale", "align_corners"), [(2, True), (0.5, True), (1.7, False)])
def test_other_resizes_run_in_ingot(torch, randn, compiled, check, scale, align_corners):
    resize, x = torch.nn.Upsample(scale_factor=scale, mode="bilinear", align_corners=align_corners), randn(2, 3, 4, 6)
    check(compiled(resize)(x), resize(x))
    assert (total("in_ingot"), left()) == (1, {})


def test_custom_operators_and_control_flow(torch, randn, compiled, check):
    calls = []

    @torch.library.custom_op("ingot_test::bump", mutates_args=["x"])
    def bump(x: torch.Tensor) -> None:
        calls.append(x.shape)
        x.add_(1)

    def function(x):
        y = x.sin()
        bump(y)
        return torch.cond(x.sum() > 0, torch.cos, torch.exp, (y * 2,)) + y

    fast = compiled(function, fullgraph=True)
    for x in (randn(3, 4).abs(), -randn(3, 4).abs()):
        check(fast(x), function(x))
    assert len(calls) == 4
    assert len(left()) == 2


def test_dynamic_shapes_build_once(torch, place, randn, compiled, check, monkeypatch):
    monkeypatch.setattr(torch.backends.mha, "_is_fastpath_enabled", False)
    layer = torch.nn.TransformerEncoderLayer(16, 2, 32, batch_first=True).eval().to(place)
    fast = compiled(layer, dynamic=True)
    for batch, length in ((3, 5), (2, 9), (17, 4), (3, 5)):
        x = randn(batch, length, 16)
        check(fast(x), layer(x))
    assert (total("builds"), left()) == (1, {})


def test_integers_go_in_and_come_out(torch, randn, compiled, check):
    def function(x, count, shift):
        rows = x.shape[0]
        ramp = torch.arange(count, device=x.device).float()
        halves = x.reshape(rows * 2, -1)[: (rows + 1) // 2]
        return halves.sum() * ramp + shift + shift // 3 + rows % 3, rows * count

    fast = compiled(function, dynamic=True)
    for rows, count, shift in ((5, 3, 7), (8, 9, -7), (7, 2, -2)):
        x = randn(rows, 6)
        check(fast(x, count, shift), function(x, count, shift))
    assert left() == {}


def test_floats_that_change(randn, compiled, check):
    def function(x, scale):
        return (x * scale).relu() / x.shape[0] ** 0.5 + 1

    fast = compiled(function)
    for rows, scale in ((3, 0.5), (4, 1.5), (5, -2.25), (6, 3.0)):
        x = randn(rows, 4)
        check(fast(x, scale), function(x, scale))


def test_sizes_that_depend_on_data(torch, randn, compiled, check):
    def function(x):
        return (x * 2)[x > 0].exp().sum() + x

    fast = compiled(function, fullgraph=True)
    for x in (randn(4, 5), randn(4, 5), -randn(4, 5).abs()):
        check(fast(x), function(x))
    assert "depends on the data" in left()["aten.exp.default"]


def test_random_numbers_are_pytorchs(torch, randn, compiled, check):
    def function(x):
        first = torch.nn.functional.dropout(x.exp(), 0.5, training=True)
        return first * 2 + torch.rand_like(x)

    x, fast = randn(8, 8), compiled(function)
    fast(x)
    torch.manual_seed(1)
    expected = torch.compile(function, backend="aot_eager")(x)
    torch.manual_seed(1)
    check(fast(x), expected)
    assert all("random" in reason for reason in left().values())


def test_empty_and_scalar_tensors(torch, randn, compiled, check):
    def function(x, y):
        return x.sum(0) + y, x * y, y > 0

    for x in (randn(0, 3), randn(2, 3)):
        check(compiled(function)(x, torch.tensor(2.0)), function(x, torch.tensor(2.0)))


@pytest.mark.parametrize("channels_last", [False, True])
def test_a_convolutional_network(torch, place, randn, compiled, check, channels_last):
    nn = torch.nn
    model = nn.Sequential(
        nn.Conv2d(3, 8, 3), nn.BatchNorm2d(8), nn.ReLU(inplace=True), nn.MaxPool2d(2), nn.Upsample(scale_factor=2),
        nn.GroupNorm(2, 8), nn.Dropout(), nn.Conv2d(8, 4, 1, bias=False),
    )  # fmt: skip
    layout = torch.channels_last if channels_last else torch.contiguous_format
    model(torch.randn(4, 3, 8, 8))
    fast = compiled(model.eval().to(place, memory_format=layout))
    for shape in ((2, 3, 12, 12), (3, 3, 9, 14), (4, 3, 17, 10)):
        x = randn(*shape).contiguous(memory_format=layout)
        check(fast(x), model(x), 1e-4)
        assert fast(x).is_contiguous(memory_format=layout)
    assert (total("builds"), left()) == (2, {})


@pytest.mark.parametrize(("name", "tolerance"), [("float16", 2e-3), ("bfloat16", 2e-2), ("float64", 1e-12)])
def test_other_types(torch, randn, dense, compiled, check, name, tolerance):
    dtype = getattr(torch, name)
    model, x = dense().to(dtype), randn(4, 16).to(dtype)
    check(compiled(model)(x), model(x), tolerance)
    assert left() == {}


def test_autocast(torch, place, randn, dense, compiled, check):
    model, x = dense(), randn(4, 16)
    fast = compiled(model)
    with torch.autocast(place, torch.bfloat16):
        check(fast(x), model(x), 2e-2)
    check(fast(x), model(x))
    assert left() == {}


def test_precision_is_an_option(torch, randn, dense, compiled, check):
    model, x = dense(), randn(4, 16)
    options = {"precision": "bf16"} | ({} if x.is_cuda else {"device": "ref"})
    y = compiled(model, options=options)(x)
    check(y, model(x), 2e-2)
    assert (y - model(x)).abs().max() > 1e-4


def test_quantised_weights_are_an_option(torch, place, randn, compiled):
    model, x = torch.nn.Linear(256, 256).to(place), randn(4, 256)
    y = compiled(model, options={"weights": "int8", "fallback": False, "workspace": 1 << 24})(x)
    assert 1e-4 < (y - model(x)).norm() / y.norm() < 1e-2


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"options": {"precison": "fp16"}}, "no option 'precison'.*precision"),
        ({"options": {"precision": "half"}}, "half.*fp16"),
        ({"options": {"precision": "int8"}}, "needs samples.*ingot.build"),
        ({"options": {"device": "tpu"}}, "tpu"),
        ({"options": {"threads": -1}}, "threads.*whole number"),
        ({"mode": "max-autotune"}, "for Inductor"),
    ],
)
def test_bad_options(torch, compiled, arguments, message):
    with pytest.raises(torch._dynamo.exc.BackendCompilerFailed, match=message) as caught:
        compiled(lambda x: x + 1, **arguments)(torch.ones(2))
    assert isinstance(caught.value.inner_exception, ingot.Error)


def test_a_gradient_is_refused(torch, randn, dense, compiled, check, caplog):
    model, x = dense(), randn(4, 16)
    with torch.enable_grad():
        y = compiled(model)(x)
        check(y, model(x))
        assert "computes no gradients" in caplog.text
        with pytest.raises(ingot.Error, match="no gradients.*torch.no_grad"):
            (y.relu_().sum() + model[0].weight.sum()).backward()
        x.requires_grad_()
        with pytest.raises(ingot.Error, match="no gradients"):
            torch.autograd.grad(compiled(model.requires_grad_(False))(x).sum(), x)


@pytest.mark.parametrize("target_has_one", [False, True])
def test_a_gradient_is_not_lost_in_a_mutation(torch, randn, compiled, target_has_one):
    def function(target, weight):
        target.mul_(weight * 2)

    with torch.enable_grad(), pytest.raises(torch._dynamo.exc.BackendCompilerFailed, match="no gradients"):
        compiled(function)(randn(3).requires_grad_(target_has_one) + 1, randn(3).requires_grad_(not target_has_one))


def test_a_tangent_is_refused(torch, randn, compiled, check):
    forward_ad, fast, x = torch.autograd.forward_ad, compiled(lambda x: x * 2), randn(3)
    with forward_ad.dual_level():
        check(fast(x), x * 2)
        with pytest.raises(ingot.Error, match="forward mode"):
            fast(forward_ad.make_dual(x, x))


def test_new_data_for_a_parameter_is_not_lost(torch, randn, compiled):
    def function(weight):
        weight.data = weight.data * 2
        return weight + 1

    with torch.enable_grad(), pytest.raises(torch._dynamo.exc.BackendCompilerFailed, match="assigns to the .data"):
        compiled(function)(torch.nn.Parameter(randn(3)))


def test_training_mode_without_gradients(torch, place, randn, compiled, check):
    model = torch.nn.Sequential(torch.nn.Linear(4, 4), torch.nn.BatchNorm1d(4)).to(place)
    eager, fast = copy.deepcopy(model), compiled(model)
    for _ in range(3):
        x = randn(8, 4)
        check((fast(x), model.state_dict()), (eager(x), eager.state_dict()))


def test_threads(torch, place, randn, dense, compiled, check):
    models = [dense(), dense()]
    fast = [compiled(model, dynamic=True) for model in models]
    fast[0](randn(3, 16))
    inputs = [randn(2 + index % 5, 16) for index in range(64)]

    def call(index):
        with torch.no_grad():
            return fast[index % 2](inputs[index])

    with concurrent.futures.ThreadPoolExecutor(8) as pool:
        for index, y in enumerate(pool.map(call, range(len(inputs)))):
            check(y, models[index % 2](inputs[index]))
    assert total("builds") == 2


def test_an_index_out_of_range_is_an_error(torch, place, compiled, check):
    table = torch.nn.Embedding(5, 4).to(place)
    fast, good = compiled(table, options={"wait": True}), torch.tensor([0, 4], device=place)
    with pytest.raises(ingot.Error, match="embedding.*range"):
        fast(good + 1)
    check(fast(good), table(good))


@pytest.mark.gpu
def test_a_device_error_is_raised_by_a_later_call_or_logged(torch, compiled, caplog):
    table = torch.nn.Embedding(5, 4).cuda()
    fast, good = compiled(table), torch.tensor([0, 4], device="cuda")
    fast(good + 1)
    torch.cuda.synchronize()
    with pytest.raises(ingot.Error, match="range"):
        fast(good)
    fast(good + 1)
    table.weight = torch.nn.Parameter(table.weight + 1)
    gc.collect()
    assert "its results are wrong" in caplog.text


@pytest.mark.gpu
def test_calls_follow_the_current_stream(torch, compiled, check):
    model, ready = torch.nn.Linear(16, 8).cuda(), torch.randn(4, 16).cuda()
    fast, late = compiled(model), torch.zeros_like(ready)
    fast(late)
    torch.cuda.synchronize()
    with torch.cuda.stream(torch.cuda.Stream()):
        torch.cuda._sleep(200_000_000)
        late.copy_(ready)
        y = fast(late).clone()
        assert not torch.cuda.current_stream().query()
        check(y, model(ready))


@pytest.mark.gpu
def test_a_graph_on_two_devices(torch, compiled, check):
    def function(x):
        return (x.exp().cuda() * 2).cpu() + 1

    x = torch.randn(4)
    check(compiled(function)(x), function(x))


def test_resnet(torch, place, randn, compiled, check, engines):
    model = importlib.import_module("torchvision").models.resnet18().eval().to(place)
    fast = compiled(model, dynamic=True)
    for batch in (2, 3):
        x = randn(batch, 3, 64, 64)
        check(fast(x), model(x), 1e-4)
    assert (total("builds"), left()) == (1, {})
    assert len(engines[-1].inputs) == 1


def test_bert(torch, place, compiled, check, engines):
    transformers = importlib.import_module("transformers")
    sizes = {"vocab_size": 99, "hidden_size": 64, "num_attention_heads": 2, "intermediate_size": 96}
    model = transformers.BertModel(transformers.BertConfig(num_hidden_layers=2, **sizes)).eval().to(place)
    fast = compiled(model, dynamic=True)
    for batch, length in ((3, 12), (5, 7)):
        tokens = torch.randint(99, (batch, length), device=place)
        mask = (torch.arange(length) < torch.randint(1, length, (batch, 1))).long().to(place)
        check(dict(fast(tokens, mask)), dict(model(tokens, mask)), 1e-4)
    assert (total("builds"), left()) == (1, {})
    assert len(engines[-1].inputs) == 2
    assert engines[-1].inspect()["ops"]["Attention"] == 2
