"""Converted operators joined into one ONNX model."""

import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any

import onnx
import torch
from onnx import TensorProto, helper
from torch.utils._sympy.functions import FloorDiv

from ingot._torch_convert import DOMAIN, IR_VERSION, OPSETS, element_type, results_of

UNBOUNDED = 2**63 - 1


@dataclasses.dataclass(frozen=True)
class Port:
    """A tensor that enters or leaves an engine. The engine sees its axes in `order`, that of its memory, if given."""

    name: str
    dtype: Any
    sizes: tuple[Any, ...]
    order: tuple[int, ...] | None

    @classmethod
    def of(cls, node: Any, is_weight: bool = False) -> "Port":
        value = node.meta["val"]
        sizes = tuple(expression_of(size) for size in value.shape)
        return cls(node.name, value.dtype, sizes, None if is_weight else memory_order(value))

    @property
    def stored_sizes(self) -> tuple[Any, ...]:
        return self.sizes if self.order is None else tuple(self.sizes[axis] for axis in self.order)


@dataclasses.dataclass(frozen=True)
class Number:
    """An integer that no tensor's shape tells the engine.

    A size goes in as the length of an empty tensor, so that Ingot takes it for a dimension and reads nothing back.
    """

    name: str
    expression: Any
    is_size: bool


def expression_of(size: Any) -> Any:
    expression = size.node.expr if isinstance(size, torch.SymInt) else size
    return int(expression) if isinstance(expression, int) or expression.is_number else expression


def memory_order(value: Any) -> tuple[int, ...] | None:
    """The axes from the outermost in memory to the innermost, or None if that is their own order."""
    sizes, strides = ([_hint(each) for each in numbers] for numbers in (value.shape, value.stride()))
    moving = [axis for axis in range(value.dim()) if sizes[axis] > 1 and strides[axis] > 0]
    by_stride = iter(sorted(moving, key=lambda axis: -strides[axis]))
    order = tuple(next(by_stride) if axis in moving else axis for axis in range(value.dim()))
    return None if order == tuple(range(value.dim())) else order


def _hint(size: Any) -> int:
    return int(size.node.hint if isinstance(size, torch.SymInt) else size)


class Assembly:
    """`model` has every weight as an input, and `shapes` gives its dimensions their ranges."""

    def __init__(
        self, functions: Mapping[Any, onnx.FunctionProto], inputs: Sequence[Port], outputs: Sequence[Port], env: Any
    ) -> None:
        """`functions` has the nodes in order, and `env` is the `ShapeEnv` of their sizes."""
        self.numbers: list[Number] = []
        self.shapes: dict[str, str] = {}
        self._env = env
        self._graph = helper.make_graph([], "torch", [], [])
        self._axes: dict[Any, tuple[str, int]] = {}
        self._integers: dict[Any, str] = {}
        for port in inputs:
            self._declare(stored_name(port), element_type(port.dtype), port.stored_sizes)
            if port.order is not None:
                back = [port.order.index(axis) for axis in range(len(port.order))]
                self._add("Transpose", [stored_name(port)], port.name, perm=back)
        for node, function in functions.items():
            operands = [self._operand(operand) for operand in node.all_input_nodes]
            results = [result.name for result in results_of(node)]
            self._graph.node.append(helper.make_node(function.name, operands, results, node.name, domain=DOMAIN))
        for port in outputs:
            if port.order is not None:
                self._add("Transpose", [port.name], stored_name(port), perm=port.order)
            self._graph.output.append(helper.make_empty_tensor_value_info(stored_name(port)))
        used = list({function.name: function for function in functions.values()}.values())
        self.model = helper.make_model(self._graph, opset_imports=OPSETS, functions=used, ir_version=IR_VERSION)

    def _declare(self, name: str, dtype: int, sizes: Sequence[Any]) -> None:
        for axis, size in enumerate(sizes):
            if not isinstance(size, int):
                self._axes.setdefault(size, (name, axis))
                self.shapes[str(size)] = self._range(size)
        shape = [size if isinstance(size, int) else str(size) for size in sizes]
        self._graph.input.append(helper.make_tensor_value_info(name, dtype, shape))

    def _range(self, size: Any) -> str:
        """Dynamo's guards keep a size in its bounds, and the first call's is the one to tune for."""
        bounds, usual = self._env.bound_sympy(size), int(self._env.size_hint(size))
        least = int(bounds.lower) if bounds.lower >= 0 else 0
        most = int(bounds.upper) if bounds.upper < UNBOUNDED - 1 else UNBOUNDED
        return f"{min(least, usual)}..{usual}..{max(most, usual)}"

    def _add(self, op: str, inputs: Sequence[str], output: str | None = None, **attributes: Any) -> str:
        name = output or f"size.{len(self._graph.node)}"
        self._graph.node.append(helper.make_node(op, inputs, [name], name, **attributes))
        return name

    def _operand(self, node: Any) -> str:
        value = node.meta["val"]
        return str(node.name) if isinstance(value, torch.Tensor) else self._integer(expression_of(value))

    def _integer(self, expression: Any) -> str:
        if expression not in self._integers:
            self._integers[expression] = self._compute(expression)
        return self._integers[expression]

    def _compute(self, expression: Any) -> str:
        if isinstance(expression, int) or expression.is_Integer:
            return self._add("Constant", [], value_int=int(expression))
        if expression in self._axes:
            name, axis = self._axes[expression]
            return self._add("Gather", [self._add("Shape", [name]), self._integer(axis)])
        op, operands = self._arithmetic(expression)
        if op:
            result = self._integer(operands[0])
            for operand in operands[1:]:
                result = self._add(op, [result, self._integer(operand)])
            return result
        number = Number(f"number.{len(self.numbers)}", expression, self._is_size(expression))
        self.numbers.append(number)
        self._declare(number.name, TensorProto.INT64, (expression, 0) if number.is_size else ())
        return self._compute(expression) if number.is_size else number.name

    def _arithmetic(self, expression: Any) -> tuple[str, Sequence[Any]]:
        operands = expression.args
        if (expression.is_Add or expression.is_Mul) and all(operand.is_integer for operand in operands):
            return "Add" if expression.is_Add else "Mul", operands
        if expression.is_Pow and operands[1].is_Integer and operands[1] > 0:
            return "Mul", [operands[0]] * int(operands[1])
        # ONNX's Div rounds towards zero.
        if isinstance(expression, FloorDiv) and all(map(self._is_size, operands)):
            return "Div", operands
        return "", ()

    def _is_size(self, expression: Any) -> bool:
        return bool(self._env.bound_sympy(expression).lower >= 0)


def stored_name(port: Port) -> str:
    return port.name if port.order is None else f"{port.name}.stored"
