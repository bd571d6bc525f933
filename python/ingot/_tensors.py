"""The caller's arrays as the library's tensors, and back. The library checks names, types and shapes."""

import importlib
from collections.abc import Container, Mapping
from typing import Any

import numpy as np

from ingot._core import Borrower, Error, Tensor, borrow_array, copy_strings
from ingot._gpu_tensor import GpuTensor

HOST_DEVICES = (1, 3)  # DLPack's CPU and pinned memory.
GPU_DEVICES = (2, 13)  # DLPack's CUDA and managed memory.
DEFAULT_STREAM = 1  # DLPack's name for CUDA's stream 0.
TYPES = "floats of 16 to 64 bits, integers or booleans"
# The types that NumPy gets from ml_dtypes, with their numbers in ONNX.
EXTRA_TYPES = {
    "bfloat16": 16, "float8_e4m3fn": 17, "float8_e4m3fnuz": 18, "float8_e5m2": 19, "float8_e5m2fnuz": 20, "uint4": 21,
    "int4": 22, "float4_e2m1fn": 23, "float8_e8m0fnu": 24, "uint2": 25, "int2": 26, "float6_e2m3fn": 27,
    "float6_e3m2fn": 28,
}  # fmt: skip


def make_borrower() -> Borrower:
    return Borrower(np.ndarray, _adapt)


def borrow_any(inputs: Mapping[str, Any], stream: int, sequences: Container[str]) -> dict[str, Any]:
    """For a model whose inputs may be None, or, for those in `sequences`, lists."""
    borrowed: dict[str, Any] = {}
    for name, value in inputs.items():
        if name in sequences and isinstance(value, list | tuple):
            borrowed[name] = [_adapt(name, member, stream, False) for member in value]
        else:
            borrowed[name] = None if value is None else _adapt(name, value, stream, False)
    return borrowed


def borrow_sample(inputs: Mapping[str, Any]) -> dict[str, Tensor]:
    borrowed = {name: _adapt(name, value, 0, False) for name, value in inputs.items() if value is not None}
    if any(tensor.gpu >= 0 for tensor in borrowed.values()):
        raise Error("it is on a GPU; move it to the host, in PyTorch with .cpu()")
    return borrowed


def borrow_host(label: str, value: Any) -> Tensor:
    return _from_numpy(label, np.asarray(value), False)


def numpy_type(name: str) -> Any:
    return np.dtype(_extra_type(name) if name in EXTRA_TYPES else name)


def type_name(dtype: Any) -> str:
    try:
        return dtype if isinstance(dtype, str) and dtype in ("string", *EXTRA_TYPES) else str(np.dtype(dtype).name)
    except TypeError:
        raise Error(f'{dtype!r} is not a type; give one such as "float32"') from None


def result_of(value: Tensor | list[Tensor] | None) -> Any:
    if not isinstance(value, Tensor):
        return None if value is None else [result_of(member) for member in value]
    if value.gpu >= 0:
        return GpuTensor(value)
    dtype = value.dtype
    if dtype == "string":
        return np.array([text.decode(errors="surrogateescape") for text in value.strings()], object).reshape(
            value.shape
        )
    array = np.asarray(value.export())
    return array.view(_extra_type(dtype)) if dtype in EXTRA_TYPES else array


def _extra_type(name: str) -> Any:
    try:
        return getattr(importlib.import_module("ml_dtypes"), name)
    except (ImportError, AttributeError):
        raise Error(f"the model has a {name} output, a type that NumPy lacks; pip install ml_dtypes") from None


def _adapt(name: str, value: Any, stream: int, is_output: bool) -> Tensor:
    label = f'{"output" if is_output else "input"} "{name}"'
    if isinstance(value, np.ndarray) or (isinstance(value, np.generic) and not is_output):
        return _from_numpy(label, np.asarray(value), is_output)
    if not (hasattr(value, "__dlpack__") and hasattr(value, "__dlpack_device__")):
        raise Error(f"{label} is of type {type(value).__name__}; give a NumPy array or a tensor that has __dlpack__")
    try:
        return _from_dlpack(label, value, stream, is_output)
    except (BufferError, RuntimeError, TypeError, ValueError) as error:
        raise Error(f"{label} cannot be shared through DLPack: {error}") from error


def _from_numpy(label: str, array: "np.ndarray[Any, Any]", is_output: bool) -> Tensor:
    if array.dtype.kind in "OSUT" and not is_output:
        return copy_strings([_encoded(label, text) for text in array.flat], array.shape)
    extra_type = EXTRA_TYPES.get(array.dtype.name)
    if extra_type:
        array = array.view(f"u{array.dtype.itemsize}")
    if array.dtype.kind not in "fiub" or array.dtype.itemsize > 8:
        raise Error(f"{label} is {array.dtype}; give {TYPES}")
    if not is_output:
        array = np.require(array, array.dtype.newbyteorder("="), ["C_CONTIGUOUS", "ALIGNED"])
    tensor = borrow_array(array, is_output)
    if tensor is None and is_output:
        raise Error(f"{label} must be writable, contiguous and in the machine's byte order; make it with numpy.empty")
    if tensor is None:
        raise Error(f"{label} is {array.dtype}; give {TYPES}")
    if extra_type:
        tensor.treat_as(extra_type)
    return tensor


def _encoded(label: str, text: object) -> bytes:
    if isinstance(text, bytes):
        return bytes(text)
    if not isinstance(text, str):
        raise Error(f"{label} is object and holds a {type(text).__name__}; give strings, or an array of {TYPES}")
    try:
        return text.encode(errors="surrogateescape")
    except UnicodeError as error:
        raise Error(f"{label} holds a string that UTF-8 cannot express: {error}; give it as bytes") from None


def _from_dlpack(label: str, value: Any, stream: int, is_output: bool) -> Tensor:
    device, _ = value.__dlpack_device__()
    if device not in HOST_DEVICES + GPU_DEVICES:
        raise Error(f"{label} is on a device of DLPack's type {int(device)}; move it to the host or a CUDA GPU")
    on_gpu = device in GPU_DEVICES
    tensor = borrow_array(_capsule(value, (stream or DEFAULT_STREAM) if on_gpu else None), is_output)
    if tensor is not None:
        return tensor
    if on_gpu or is_output:
        needs = "writable, contiguous" if is_output else "contiguous"
        raise Error(f"{label} is used in place, so it must be {needs} and of {TYPES}; in PyTorch, call .contiguous()")
    return _from_numpy(label, np.from_dlpack(value), is_output)


def _capsule(value: Any, stream: int | None) -> object:
    try:
        return value.__dlpack__(stream=stream, max_version=(1, 0))
    except TypeError:  # A producer from before DLPack 1.0.
        return value.__dlpack__(stream=stream)
