"""Calls that PyTorch's exporter converts without complaint to ONNX that computes something else."""

import ctypes
import math
from typing import Any

import torch
from torch.utils import _pytree as pytree

# Arguments that it drops, which matters unless they are None, false or zero.
_DROPPED = ("divisor_override", "label_smoothing")
_SCALES = ("scales", "scales_d", "scales_h", "scales_w")
_RESIZED_BY_SCALES = ("aten.upsample_bilinear2d.vec", "aten.upsample_bicubic2d.vec")
_WRONG_FOR = {
    "atan2": "on the negative axis",
    **dict.fromkeys(("log1p", "expm1", "erfc", "special_erfc", "special_erfcx"), "for results near zero"),
    **dict.fromkeys(("logaddexp", "logaddexp2", "logcumsumexp"), "for operands whose exponential is out of range"),
}
_HALF = torch.finfo(torch.float16)


def arguments_of(node: Any) -> dict[str, Any]:
    """An ATen call's arguments by name, with the defaults."""
    declared = node.target._schema.arguments
    given = {argument.name: value for argument, value in zip(declared, node.args, strict=False)}
    return {argument.name: argument.default_value for argument in declared} | given | dict(node.kwargs)


def export_fault(node: Any) -> str | None:
    """Why the call's ONNX is wrong for ordinary values."""
    return _sentence(_fault(str(node.target), arguments_of(node)) if _is_aten(node) else None)


def export_risk(node: Any) -> str | None:
    """Why the call's ONNX is wrong for some values, or in its last digits."""
    return _sentence(_risk(node.target.overloadpacket.__name__, node) if _is_aten(node) else None)


def _is_aten(node: Any) -> bool:
    return isinstance(node.target, torch._ops.OpOverload) and node.target.namespace == "aten"


def _sentence(case: str | None) -> str | None:
    return case and f"PyTorch's exporter converts it wrongly {case}"


def _risk(name: str, node: Any) -> str | None:
    arguments = arguments_of(node)
    values = pytree.tree_leaves([each.meta.get("val") for each in (node, *node.all_input_nodes)])
    dtypes = [value.dtype for value in values if isinstance(value, torch.Tensor)]
    if not dtypes:
        return None
    rounds = name in ("floor_divide", "remainder") or arguments.get("rounding_mode") == "floor"
    if rounds and dtypes[0].is_floating_point:
        return "where the quotient is large or nearly whole"
    if arguments.get("rounding_mode") and not dtypes[0].is_floating_point:
        return "for integers past 2**24; the operator // is exact"
    if name == "baddbmm" and arguments["beta"] == 0:
        return "where beta is 0 and the ignored operand is not finite"
    # Rounding an epsilon does no harm.
    given = pytree.tree_leaves([value for key, value in arguments.items() if key not in ("eps", "momentum")])
    numbers = [value for value in given if isinstance(value, int | float) and value != 0 and math.isfinite(value)]
    if torch.float64 in dtypes and (name in ("log2", "log10") or not all(map(_fits_float32, numbers))):
        return "in float64, by rounding a number to float32"
    is_half_scaled = dtypes[0] == torch.float16 and name in ("mul", "div", "scalar_tensor")
    if is_half_scaled and not all(_HALF.tiny <= abs(number) <= _HALF.max for number in numbers):
        return "for a number outside the range of float16"
    return _WRONG_FOR.get(name)


def _fits_float32(number: float) -> bool:
    return isinstance(number, int) or ctypes.c_float(number).value == number


def _fault(name: str, arguments: dict[str, Any]) -> str | None:
    if dropped := [argument for argument in _DROPPED if arguments.get(argument)]:
        return f"with {dropped[0]}"
    if "batch_norm" in name and arguments.get("training") and arguments.get("running_mean") is not None:
        return "in training mode; call eval() on the model"
    if "scatter_reduce" in name and arguments["reduce"] == "mean":
        return "for a mean"
    if "allclose" in name and arguments["equal_nan"]:
        return "with equal_nan"
    if "hamming_window" in name:
        return "with other coefficients"
    if "scaled_dot_product" in name and isinstance(arguments.get("scale"), float) and arguments["scale"] < 0:
        return "with a negative scale"
    if name.startswith(("aten.as_strided.", "aten.as_strided_copy.")) and not _is_plain(arguments["self"].meta["val"]):
        return "for a tensor that is permuted or a slice"
    if "upsample" in name and _may_ignore_a_scale(name, arguments):
        return "with a scale so near 1 or 2 that PyTorch may round it; give the size instead"
    if "replication_pad" in name or "reflection_pad" in name or arguments.get("mode") in ("replicate", "reflect"):
        padding = arguments.get("padding") or arguments.get("pad") or ()
        return "with negative padding" if any(isinstance(size, int) and size < 0 for size in padding) else None
    if "upsample" in name and "align_corners" in arguments:
        if "_aa" in name and arguments["align_corners"]:
            return "with both antialias and align_corners"
        if (arguments["align_corners"] or name not in _RESIZED_BY_SCALES) and _rounds_a_size(arguments):
            return "with a scale that may give a fraction of a pixel; give the size instead"
    return None


def _is_plain(value: Any) -> bool:
    return bool(value.is_contiguous() and value.storage_offset() == 0)


def _sizes_and_scales(arguments: dict[str, Any]) -> list[tuple[Any, Any]]:
    scales = arguments.get("scale_factors") or [arguments[name] for name in _SCALES if name in arguments]
    return list(zip(next(iter(arguments.values())).meta["val"].shape[2:], scales, strict=False))


def _may_ignore_a_scale(name: str, arguments: dict[str, Any]) -> bool:
    """PyTorch copies an axis that keeps its size, and for the nearest pixel repeats one whose size doubles."""
    return any(
        isinstance(scale, float) and 0 < (scale - whole) * (size if isinstance(size, int) else 2) < 1
        for size, scale in _sizes_and_scales(arguments)
        for whole in ((1, 2) if "nearest" in name else (1,))
    )


def _rounds_a_size(arguments: dict[str, Any]) -> bool:
    return any(
        scale is not None
        and not (isinstance(scale, float) and (scale * (size if isinstance(size, int) else 1)) % 1 == 0)
        for size, scale in _sizes_and_scales(arguments)
    )
