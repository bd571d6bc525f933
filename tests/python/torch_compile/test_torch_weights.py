"""Under torch.compile an engine follows its module's weights."""

import copy
import gc
import weakref

import pytest
from backend_report import report, total

import ingot

pytestmark = pytest.mark.peers


CHANGES = {
    "in place": lambda torch, layer: layer.weight.mul_(2),
    "through data": lambda torch, layer: layer.weight.data[0].add_(1),
    "new data": lambda torch, layer: setattr(layer.weight, "data", layer.weight.data * 3),
    "new parameter": lambda torch, layer: setattr(layer, "bias", torch.nn.Parameter(layer.bias + 1)),
    "state dict": lambda torch, layer: layer.load_state_dict({k: -v for k, v in layer.state_dict().items()}),
}


@pytest.mark.parametrize("change", CHANGES)
@pytest.mark.parametrize("inference_mode", [False, True])
def test_a_changed_weight_is_never_stale(torch, randn, dense, compiled, check, change, inference_mode):
    with torch.inference_mode() if inference_mode else torch.no_grad():
        model = dense()
        fast, inputs = compiled(model, dynamic=False), [randn(2, 16), randn(3, 16)]
        for _ in range(2):
            for x in inputs:
                check(fast(x), model(x))
            CHANGES[change](torch, model[0])
    assert total("builds") == 4


def test_a_weight_moved_within_its_storage(torch, randn, dense, compiled, check):
    model, x, flat = dense(), randn(2, 16), randn(64)
    fast = compiled(model)
    for start in (0, 32):
        model[0].bias.data = flat[start : start + 32]
        check(fast(x), model(x))


def test_a_weight_transposed_in_place(torch, place, randn, compiled, check):
    model, x = torch.nn.Sequential(torch.nn.Linear(4, 4)).to(place), randn(2, 4)
    fast = compiled(model)
    for _ in range(3):
        check(fast(x), model(x))
        model[0].weight.t_()


@pytest.mark.parametrize("change", [lambda weight: weight[:, :2], lambda weight: weight.half()])
def test_a_weight_of_another_shape_or_type_asks_for_a_reset(torch, place, compiled, check, change):
    table, x = torch.nn.Embedding(5, 4).to(place), torch.tensor([0, 4], device=place)
    fast = compiled(table)
    fast(x)
    table.weight.data = change(table.weight.data)
    with pytest.raises(ingot.Error, match=r"was torch.float32 \[5, 4\].*torch.compiler.reset"):
        fast(x)
    torch.compiler.reset()
    check(fast(x), table(x))


def test_every_reset_empties_the_report(torch, compiled):
    fast = compiled(lambda x: x + 1)
    for _ in range(2):
        fast(torch.ones(2))
        assert len(report()) == 1
        torch.compiler.reset()
        assert report() == []


def test_looking_at_weights_builds_nothing(randn, dense, compiled, check):
    model, x = dense(), randn(2, 16)
    fast = compiled(model)
    for _ in range(3):
        check(fast(x), model(x))
        model[0].weight.data_ptr()
        model.load_state_dict(copy.deepcopy(model.state_dict()))
    assert (total("builds"), report()[0]["remarks"]) == (1, [])


def test_a_weight_that_keeps_changing_becomes_an_input(randn, dense, compiled, check):
    model, x = dense(), randn(2, 16)
    fast = compiled(model)
    for _ in range(30):
        model[2].bias.add_(1)
        check(fast(x), model(x))
    assert total("builds") == 4
    assert "keep being changed" in report()[0]["remarks"][0]
    model[0].weight.neg_()
    check(fast(x), model(x))


def test_weights_in_numpys_memory(torch, compiled, check):
    model, x = torch.nn.Linear(4, 4), torch.randn(2, 4)
    array = model.weight.numpy().copy()
    model.weight.data = torch.from_numpy(array)
    fast = compiled(model)
    for _ in range(2):
        check(fast(x), model(x))
        array += 1
    assert total("builds") == 1
    assert "NumPy" in report()[0]["remarks"][0]


def test_instances_share_a_graph_and_not_weights(randn, dense, compiled, check):
    models, x = [dense() for _ in range(3)], randn(2, 16)
    pairs = [(compiled(model), model) for model in models]
    for fast, model in pairs * 3:
        check(fast(x), model(x))
    assert (len(report()), total("builds")) == (1, 3)
    models[0][0].weight.data, models[1][0].weight.data = models[1][0].weight.data, models[0][0].weight.data
    for fast, model in pairs:
        check(fast(x), model(x))


def test_an_engine_goes_with_its_weights(randn, dense, compiled):
    def engines():
        gc.collect()
        return weakref.WeakSet(each for each in gc.get_objects() if type(each) is ingot.Engine)

    first, second, x = dense(), dense(), randn(2, 16)
    compiled(first)(x)
    before = engines()
    compiled(second)(x)
    new = engines() - before
    assert len(new) == 1
    del second
    gc.collect()
    assert len(new) == 0
