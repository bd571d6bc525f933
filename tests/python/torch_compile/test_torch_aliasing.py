"""Under torch.compile, writes, views and strides behave as they do eagerly."""

import pytest
from backend_report import report, total

pytestmark = pytest.mark.peers


def test_mutated_inputs_and_buffers(torch, place, randn, compiled, check):
    class Model(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.register_buffer("sum", torch.zeros(4))

        def forward(self, x, same):
            x[:, 1].mul_(2)
            self.sum += x.sum(0)
            return same + self.sum

    eager, model = Model().to(place), Model().to(place)
    fast = compiled(model)
    for _ in range(5):
        x = randn(3, 4)
        y = x.clone()
        check((fast(x, x[1]), x, model.sum), (eager(y, y[1]), y, eager.sum))
    assert total("builds") == total("parts")


@pytest.mark.parametrize("starts", [(4, 1, 5), (1, 2, 1)])
def test_a_write_is_seen_by_inputs_that_overlap_in_a_new_way(randn, compiled, check, starts):
    def function(written, read):
        written.add_(1)
        return read * 2

    fast = compiled(function)
    for call, start in enumerate(starts):
        x = randn(9)
        y = x.clone()
        check((fast(x[:4], x[start : start + 4]), x), (function(y[:4], y[start : start + 4]), y))
        assert call > 0 or report()[0]["remarks"] == []


def test_a_buffer_given_as_an_input_that_is_written(torch, place, compiled):
    class Model(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.register_buffer("ones", torch.ones(2))

        def forward(self, x):
            x.add_(1)
            return self.ones * 2

    model = Model().to(place)
    fast = compiled(model)
    assert fast(torch.ones(2, device=place)).tolist() == [2, 2]
    assert fast(model.ones[:]).tolist() == [4, 4]
    assert "share memory" in report()[0]["remarks"][0]
    assert fast(torch.ones(2, device=place)).tolist() == [4, 4]


def test_outputs_alias_as_they_do_eagerly(torch, randn, compiled, check):
    def function(x):
        y = x.exp()
        torch.einsum("ii->i", y).fill_(0)
        return x, x.t(), y, y[1], y, y.clone(), x.clone(), y[:, :1].expand(3, 3)

    def sharing(tensors):
        storages = [tensor.untyped_storage().data_ptr() for tensor in tensors]
        return [(storages.index(at), t.stride(), t.storage_offset()) for at, t in zip(storages, tensors, strict=True)]

    x, fast = randn(3, 3), compiled(function)
    first, expected = fast(x), function(x)
    fast(x + 1)
    check(first, expected)
    assert sharing([x, *first]) == sharing([x, *expected])


def test_strided_inputs_and_outputs(torch, randn, compiled, check):
    def function(x):
        y = x * 2
        return y, y.as_strided((2, 2), (1, 3)) + 1

    fast = compiled(function, dynamic=False)
    forms = [randn(4, 3, 5).permute(2, 0, 1), randn(8, 6)[1::2, 1:], randn(1, 6).expand(4, 6), randn(25)[1:].view(4, 6)]
    for x in forms:
        check(fast(x), function(x))
        assert fast(x)[0].stride() == function(x)[0].stride()
