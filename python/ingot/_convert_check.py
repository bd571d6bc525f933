"""Compares a converted model, run by Ingot, with its source, run by its own framework."""

import logging
import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ingot._convert_process import DifferenceError, MachineError, Worker
from ingot._core import Error
from ingot._engine import TensorInfo, build

_logger = logging.getLogger("ingot")

# As for `ingot verify`.
_TOLERANCES = {"fp32": 1e-4, "fp16": 1e-2, "bf16": 5e-2, "int8": 0.1}
# A batch of two shows samples that were mixed up. Five halvings leave something of the other axes.
_FREE_BATCH = 2
_FREE_SIZE = 32
_WITHOUT_CHECK = "--no-check writes the model all the same"


def check(worker: Worker, shapes: dict[str, tuple[int, ...]]) -> float | None:
    """The largest relative error of any output, or None where the framework is not installed."""
    source, framework = worker.source.path, worker.source.framework
    try:
        engine = build(worker.onnx, device="cpu")
    except Error as error:
        cause = str(error).replace(f"{worker.onnx}: ", "")
        raise Error(
            f"Ingot cannot build what {framework.converter} made of {source}: {cause}\n{_WITHOUT_CHECK}"
        ) from None

    names = [info.name for info in engine.inputs]
    if unknown := shapes.keys() - names:
        raise Error(f'--shape names "{min(unknown)}", but the inputs of the converted model are {", ".join(names)}')
    random = np.random.default_rng(0)
    inputs = {info.name: _sample(info, _shape(info, shapes.get(info.name)), random) for info in engine.inputs}
    np.savez(worker.arrays, *inputs.values())
    try:
        answer = worker.run(names, [info.name for info in engine.outputs])
        if "import_failure" in answer:
            _logger.warning(
                f"the model was not checked against {framework.name}, "
                f"which {worker.python} cannot import ({answer['import_failure']})"
            )
            return None
        outputs = engine.run(inputs)
    except MachineError:
        raise
    except Error as error:
        tried = ", ".join(f"{name} {list(array.shape)}" for name, array in inputs.items())
        raise Error(
            f"{error}\nThe check ran on random {tried}; --shape gives other sizes, and {_WITHOUT_CHECK}"
        ) from None

    largest = 0.0
    with np.load(worker.arrays) as archive:
        for index, (name, actual) in enumerate(outputs.items()):
            try:
                largest = max(largest, compare(actual, archive[f"arr_{index}"], answer["precision"]))
            except DifferenceError as difference:
                raise DifferenceError(
                    f'what {framework.converter} made of {source} differs from {framework.name}: output "{name}" '
                    f"{difference}; nothing was written, and {_WITHOUT_CHECK}"
                ) from None
    return largest


def compare(actual: NDArray[Any], expected: NDArray[Any], precision: str) -> float:
    if actual.shape != expected.shape:
        raise DifferenceError(f"has the shape {list(actual.shape)}, not {list(expected.shape)}")
    is_rounded = expected.dtype.kind == "f" or (precision == "int8" and expected.dtype.name in ("int8", "uint8"))
    if not is_rounded:
        if wrong := np.count_nonzero(actual != expected):
            raise DifferenceError(f"differs in {wrong} of its {expected.size} elements")
        return 0.0
    error = _relative_error(actual.astype(np.float64).ravel(), expected.astype(np.float64).ravel())
    if not error <= _TOLERANCES[precision]:
        raise DifferenceError(f"has a relative error of {error:.3g}, and at most {_TOLERANCES[precision]:g} passes")
    return error


def _relative_error(actual: NDArray[np.float64], expected: NDArray[np.float64]) -> float:
    finite = np.isfinite(expected)
    if not np.array_equal(actual[~finite], expected[~finite], equal_nan=True):
        return math.inf
    distance, size = np.linalg.norm(actual[finite] - expected[finite]), np.linalg.norm(expected[finite])
    if distance == 0:
        return 0.0
    return float(distance / size) if size else math.inf


def _shape(info: TensorInfo, given: tuple[int, ...] | None) -> tuple[int, ...]:
    if info.shape is None:
        if given is None:
            raise Error(f'input "{info.name}" has no stated shape; give one for the check with --shape')
        return given
    if given is None:
        free = [_FREE_BATCH, *[_FREE_SIZE] * len(info.shape)]
        return tuple(size if isinstance(size, int) else free[axis] for axis, size in enumerate(info.shape))
    if len(given) != len(info.shape) or any(
        isinstance(own, int) and own != size for own, size in zip(info.shape, given, strict=True)
    ):
        raise Error(f'--shape gives "{info.name}" {list(given)}, but the model has {list(info.shape)}')
    return given


def _sample(info: TensorInfo, shape: tuple[int, ...], random: np.random.Generator) -> NDArray[Any]:
    """Floats are positive, as a logarithm needs. Bytes may be pixels; a wider integer may be an index or a mask."""
    if info.dtype in ("float16", "float32", "float64"):
        return np.asarray(random.random(shape), info.dtype)
    if info.dtype in ("int8", "uint8"):
        return np.asarray(random.integers(0, 256, shape)).astype(info.dtype)
    if info.dtype in ("bool", "int16", "int32", "int64", "uint16", "uint32", "uint64"):
        return np.asarray(random.integers(0, 2, shape), info.dtype)
    raise Error(f'the check cannot make up a {info.dtype} for input "{info.name}"; {_WITHOUT_CHECK}')
