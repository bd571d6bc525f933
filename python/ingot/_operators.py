"""Operators that are written in Python."""

import os
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

from ingot import _core
from ingot._core import Error
from ingot._network import Network
from ingot._options import encode_path, string

Function = Callable[..., Any]


class Operator:
    """What `operator` and `composition` make, for the `plugins` of `build` and `load`. A call reaches its function."""

    def __init__(self, function: Function, state: _core.Operator) -> None:
        self._function = function
        self._state = state

    def __call__(self, *arguments: Any, **attributes: Any) -> Any:
        return self._function(*arguments, **attributes)


class Described(NamedTuple):
    dtype: Any
    shape: tuple[int, ...]


Plugin = str | os.PathLike[str] | Operator
Plugins = Plugin | Iterable[Plugin]


def operator(name: str, *, shapes: Function | None = None) -> Callable[[Function], Operator]:
    """Makes a function on NumPy arrays the operator "domain::Name". It runs on the host.

    It gets a node's inputs, then its attributes by name, and returns an array or a tuple of them. `shapes` gets the
    same, with only a `dtype` and a `shape` for each input, and returns a list of (dtype, shape). By default there is
    one output, like the first input.
    """
    from ingot import _tensors

    def declare(inputs: list[tuple[str, list[int]]], attributes: dict[str, Any]) -> list[tuple[str, list[int]]]:
        described = [Described(_tensors.numpy_type(dtype), tuple(shape)) for dtype, shape in inputs]
        outputs = described[:1] if shapes is None else shapes(*described, **_values(attributes))
        if not all(isinstance(output, list | tuple) and len(output) == 2 for output in outputs):
            raise Error(f"the shape rule gave {outputs!r}; it must give a list of (dtype, shape)")
        return [(_tensors.type_name(dtype), [int(size) for size in shape]) for dtype, shape in outputs]

    def decorate(function: Function) -> Operator:
        def compute(inputs: list[_core.Tensor], attributes: dict[str, Any]) -> list[_core.Tensor]:
            results = function(*map(_tensors.result_of, inputs), **_values(attributes))
            return [_tensors.borrow_host("a result", result) for result in _several(results)]

        return Operator(function, _core.function_operator(checked, declare, compute))

    checked = string("an operator's name", name)
    return decorate


def composition(name: str) -> Callable[[Function], Operator]:
    """Defines the operator "domain::Name" by others, so it is fused and runs on any device.

    The function gets a `Network` of opset 21, the names of a node's inputs, with None for one that is left out, then
    its attributes by name. It adds nodes, and returns the name of the result, or a tuple of them.
    """

    def decorate(function: Function) -> Operator:
        def compose(state: _core.Network, inputs: list[str], attributes: dict[str, Any]) -> list[str]:
            network = Network()
            network._state = state
            results = function(network, *(each or None for each in inputs), **_values(attributes))
            return [string("what a composition returns", result) for result in _several(results)]

        return Operator(function, _core.composed_operator(checked, compose))

    checked = string("an operator's name", name)
    return decorate


def operators_of(plugins: Plugins) -> list[_core.Operator]:
    operators = []
    for plugin in plugins if isinstance(plugins, Iterable) and not isinstance(plugins, str) else [plugins]:
        if not isinstance(plugin, str | os.PathLike | Operator):
            raise Error(f"a plugin must be a path, or come from ingot.operator or ingot.composition, not {plugin!r}")
        operators += [plugin._state] if isinstance(plugin, Operator) else _core.load_plugin(encode_path(plugin))
    return operators


def _several(results: Any) -> Iterable[Any]:
    return results if isinstance(results, list | tuple) else [results]


def _values(attributes: dict[str, Any]) -> dict[str, Any]:
    from ingot import _tensors

    return {
        name: _tensors.result_of(each) if isinstance(each, _core.Tensor) else each for name, each in attributes.items()
    }
