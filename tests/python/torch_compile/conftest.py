import importlib

import pytest

import ingot


@pytest.fixture
def torch():
    module = importlib.import_module("torch")
    module.manual_seed(0)
    module.compiler.reset()
    with module.no_grad(), module.backends.cudnn.flags(enabled=True, allow_tf32=False):
        yield module
    module.compiler.reset()


@pytest.fixture(params=["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def place(request):
    """Where the tensors are."""
    return request.param


@pytest.fixture
def randn(torch, place):
    return lambda *shape: torch.randn(shape).to(place)


@pytest.fixture
def compiled(torch):
    return lambda model, **options: torch.compile(model, backend="ingot", **options)


@pytest.fixture
def dense(torch, place):
    nn = torch.nn
    return lambda: nn.Sequential(nn.Linear(16, 32), nn.GELU(), nn.Linear(32, 8)).eval().to(place)


@pytest.fixture
def check(torch):
    """Compares values, types and shapes."""

    def compare(actual, expected, tolerance=1e-5):
        torch.testing.assert_close(actual, expected, rtol=tolerance, atol=tolerance)

    return compare


@pytest.fixture
def engines(torch, monkeypatch):
    """Those that the back end has built, the latest last."""
    built = []

    def build(*arguments, **options):
        built.append(ingot.build(*arguments, **options))
        return built[-1]

    monkeypatch.setattr("ingot._torch_part.build", build)
    return built
