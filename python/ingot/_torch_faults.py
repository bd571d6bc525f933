"""Calls that PyTorch's exporter converts without complaint to ONNX that computes something else."""

from typing import Any

# Arguments that it drops, which matters unless they are None, false or zero.
_DROPPED = ("divisor_override", "label_smoothing")
_SCALES = ("scales", "scales_d", "scales_h", "scales_w")
_RESIZED_BY_SCALES = ("aten.upsample_bilinear2d.vec", "aten.upsample_bicubic2d.vec")


def arguments_of(node: Any) -> dict[str, Any]:
    """An ATen call's arguments by name, with the defaults."""
    declared = node.target._schema.arguments
    given = {argument.name: value for argument, value in zip(declared, node.args, strict=False)}
    return {argument.name: argument.default_value for argument in declared} | given | dict(node.kwargs)


def export_fault(node: Any) -> str | None:
    if not str(node.target).startswith("aten."):
        return None
    fault = _fault(str(node.target), arguments_of(node))
    return fault and f"PyTorch's exporter converts it wrongly {fault}"


def _fault(name: str, arguments: dict[str, Any]) -> str | None:
    if dropped := [argument for argument in _DROPPED if arguments.get(argument)]:
        return f"with {dropped[0]}"
    if "batch_norm" in name and arguments.get("training") and arguments.get("running_mean") is not None:
        return "in training mode; call eval() on the model"
    if "scatter_reduce" in name and arguments["reduce"] == "mean":
        return "for a mean"
    if "allclose" in name and arguments["equal_nan"]:
        return "with equal_nan"
    if "replication_pad" in name or "reflection_pad" in name or arguments.get("mode") in ("replicate", "reflect"):
        padding = arguments.get("padding") or arguments.get("pad") or ()
        return "with negative padding" if any(isinstance(size, int) and size < 0 for size in padding) else None
    if "upsample" in name and "align_corners" in arguments:
        if "_aa" in name and arguments["align_corners"]:
            return "with both antialias and align_corners"
        if (arguments["align_corners"] or name not in _RESIZED_BY_SCALES) and _rounds_a_size(arguments):
            return "with a scale that may give a fraction of a pixel; give the size instead"
    return None


def _rounds_a_size(arguments: dict[str, Any]) -> bool:
    scales = arguments.get("scale_factors") or [arguments[name] for name in _SCALES if name in arguments]
    sizes = next(iter(arguments.values())).meta["val"].shape[2:]
    return any(
        scale is not None
        and not (isinstance(scale, float) and (scale * (size if isinstance(size, int) else 1)) % 1 == 0)
        for size, scale in zip(sizes, scales, strict=False)
    )
