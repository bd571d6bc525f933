"""A model defined in code. Importing NumPy starts threads, which importing Ingot must not, so it is imported late."""

import numbers
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, Any

from ingot import _core
from ingot._core import Error
from ingot._options import string

if TYPE_CHECKING:
    from ingot._core import Plain


class Network:
    """A model made of ONNX's operators, for `build`. Values go by their names.

    >>> network = ingot.Network()
    >>> x = network.input("x", "float32", ["batch", 16])
    >>> network.output(network.add("Softmax", network.add("MatMul", x, weights), axis=1), "y")
    """

    def __init__(self, opset: int = 21) -> None:
        if not isinstance(opset, int):
            raise Error(f"opset must be an integer, not {opset!r}")
        self._state = _core.Network(opset)

    def input(self, name: str, dtype: Any, shape: Iterable[int | str | None]) -> str:
        """A size that is not fixed is a name, or None."""
        from ingot import _tensors

        sizes = [-1 if size is None else size if isinstance(size, str) else _size(size) for size in shape]
        return self._state.input(string("a name", name), _tensors.type_name(dtype), sizes)

    def constant(self, value: Any, name: str = "") -> str:
        """Copies an array."""
        from ingot import _tensors

        return self._state.constant(_tensors.borrow_host("a constant", value), string("a name", name))

    def add(self, op: str, /, *inputs: Any, **attributes: Any) -> str:
        """Adds a node with one output, and returns that.

        `op` is "Name" or "domain::Name". An input is a value's name, an array, or None for one that is left out.
        """
        return self._state.add(string("an operator", op), self._names(inputs), _attributes(attributes))

    def add_node(self, op: str, inputs: Sequence[Any], outputs: Sequence[str], /, **attributes: Any) -> list[str]:
        """The same for a node whose outputs get these names, which it returns."""
        if isinstance(inputs, str) or isinstance(outputs, str):
            raise Error("the inputs and the outputs of add_node must be lists")
        names = [string("a name", name) for name in outputs]
        self._state.add_node(string("an operator", op), self._names(inputs), names, _attributes(attributes))
        return names

    def output(self, value: str, name: str = "") -> None:
        """Makes a value an output, under another name if one is given."""
        self._state.output(string("a value", value), string("a name", name))

    def SerializeToString(self) -> bytes:
        """The bytes of an ONNX model whose outputs state no types."""
        return self._state.serialise()

    def _names(self, inputs: Iterable[Any]) -> list[str]:
        return ["" if each is None else each if isinstance(each, str) else self.constant(each) for each in inputs]


def _size(size: object) -> int:
    if not isinstance(size, numbers.Integral) or int(size) < 0:
        raise Error(f"a size must be a whole number, a name or None, not {size!r}")
    return int(size)


def _attributes(given: dict[str, Any]) -> "dict[str, Plain | _core.Tensor]":
    return {name: _attribute(name, value) for name, value in given.items() if value is not None}


def _attribute(name: str, value: Any) -> "Plain | _core.Tensor":
    from ingot import _tensors

    items = value if isinstance(value, list | tuple) else [value]
    for kind, convert in (numbers.Integral, int), (numbers.Real, float), (str, str):
        if all(isinstance(item, kind) for item in items):
            converted: Any = [convert(item) for item in items] if items is value else convert(value)
            return converted  # type: ignore[no-any-return]
    if not hasattr(value, "__array__"):
        raise Error(f"the attribute {name} is {value!r}; give a number, a string, a list of them or an array")
    return _tensors.borrow_host(f"the attribute {name}", value)
