"""Single-operator models, and their inputs.

An operand is a Fed, which becomes an input of the model; None, which is left out; or anything else, which becomes an
initializer. In a Fed's shape a letter is a dynamic dimension, and takes its sizes from SIZES.
"""

import collections
import dataclasses

import numpy as np
import onnx
import pytest
from onnx import helper, numpy_helper

SIZES = [{"n": 2, "h": 7, "w": 6}, {"n": 1, "h": 4, "w": 9}, {"n": 3, "h": 5, "w": 5}]
EMPTY = {"n": 0, "h": 5, "w": 4}


@dataclasses.dataclass
class Fed:
    shape: tuple
    dtype: type
    make: object  # From a random generator and a shape to an array.


def real(*shape, low=-3.0, high=3.0, dtype=np.float32):
    return Fed(shape, dtype, lambda rng, sizes: rng.uniform(low, high, sizes))


def whole(*shape, low=-9, high=9, dtype=np.int64):
    return Fed(shape, dtype, lambda rng, sizes: rng.integers(low, high, sizes, endpoint=True))


def truth(*shape):
    return whole(*shape, low=0, high=1, dtype=np.bool_)


def given(values, dtype=np.int64):
    """Fixed values that the engine learns only at run time."""
    return Fed(np.shape(values), dtype, lambda rng, sizes: values)


def f32(values):
    return np.array(values, np.float32)


def weights(*shape, low=-1.0):
    return np.random.default_rng(shape).uniform(low, 1, shape).astype(np.float32)


@dataclasses.dataclass
class Case:
    operator: str
    operands: tuple
    opset: int
    outputs: int
    attributes: dict
    empty: bool  # Whether ONNX Runtime, the oracle, can answer for an empty batch.
    domain: str = ""
    unnamed: tuple = ()  # The outputs that are left out.

    def fed(self):
        return {f"x{i}": operand for i, operand in enumerate(self.operands) if isinstance(operand, Fed)}

    def model(self, sizes):
        """Dimensions that `sizes` lacks stay dynamic."""
        names = ["" if operand is None else f"x{i}" for i, operand in enumerate(self.operands)]
        results = ["" if i in self.unnamed else f"y{i}" for i in range(self.outputs)]
        inputs = [
            helper.make_tensor_value_info(
                name, helper.np_dtype_to_tensor_dtype(np.dtype(fed.dtype)), [sizes.get(dim, dim) for dim in fed.shape]
            )
            for name, fed in self.fed().items()
        ]
        constants = [
            numpy_helper.from_array(np.asarray(operand), name)
            for name, operand in zip(names, self.operands, strict=True)
            if name and not isinstance(operand, Fed)
        ]
        node = helper.make_node(self.operator, names, results, domain=self.domain or None, **self.attributes)
        graph = helper.make_graph(
            [node], "case", inputs, [onnx.ValueInfoProto(name=name) for name in results if name], constants
        )
        opsets = [helper.make_opsetid(*each) for each in {self.domain: 1, "": self.opset}.items()]
        return helper.make_model(graph, opset_imports=opsets, ir_version=10)

    def inputs(self, sizes):
        rng = np.random.default_rng(list(sizes.values()))
        return {
            name: np.asarray(fed.make(rng, [sizes.get(dim, dim) for dim in fed.shape]), fed.dtype)
            for name, fed in self.fed().items()
        }


def case(operator, *operands, opset=21, outputs=1, empty=True, domain="", unnamed=(), **attributes):
    return Case(operator, operands, opset, outputs, attributes, empty, domain, unnamed)


def numbered(cases):
    counts = collections.Counter()
    for each in cases:
        counts[each.operator] += 1
        yield pytest.param(each, id=f"{each.operator}-{counts[each.operator]}")


def in_float16(case):
    def narrowed(operand):
        if operand is None or operand.dtype != np.float32:
            return operand
        return (
            dataclasses.replace(operand, dtype=np.float16) if isinstance(operand, Fed) else operand.astype(np.float16)
        )

    return dataclasses.replace(case, operands=tuple(map(narrowed, case.operands)))
