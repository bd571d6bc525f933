"""From Dynamo's graph to a function that runs it.

AOTAutograd makes the graph functional, and wraps the result in whatever mutates inputs, restores aliases and unwraps
tensor subclasses. Autocast is by then explicit casts.
"""

import collections
import dataclasses
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch._export.utils import _is_preservable_cia_op, _special_op_to_preserve_cia
from torch._functorch.aot_autograd import aot_module_simplified
from torch._guards import TracingContext
from torch.autograd import forward_ad
from torch.export.exported_program import _override_composite_implicit_decomp

from ingot._core import Error
from ingot._torch_part import Settings
from ingot._torch_partition import partition
from ingot._torch_report import Record, source_of

NO_GRADIENTS = (
    "Ingot is for inference and computes no gradients; call the model under torch.no_grad() or "
    "torch.inference_mode(), and train it without this back end"
)

# AOTAutograd would break these into pieces that differ from device to device, and that hide them from Ingot's patterns.
# Not every composite is safe to keep: some, as einsum, return views without saying so.
_KEPT_WHOLE = (
    "linear", "matmul", "scaled_dot_product_attention", "layer_norm", "group_norm", "rms_norm", "lstm", "gru",
    "upsample_nearest1d", "upsample_nearest2d", "upsample_nearest3d", "upsample_linear1d", "upsample_bilinear2d",
    "upsample_trilinear3d", "upsample_bicubic2d",
)  # fmt: skip


def compile_graph(module: Any, inputs: Sequence[Any], settings: Settings) -> tuple[Callable[..., Any], Record]:
    record = Record(next(filter(None, (source_of(node, 0) for node in module.graph.nodes)), "torch.compile"))
    gradients = _cut_gradients(module, inputs)
    writes = False

    def for_inference(graph: Any, _: Sequence[Any]) -> Callable[..., Any]:
        nonlocal writes
        facts = TracingContext.get().fw_metadata
        writes = any(info.mutates_data for info in facts.input_info)
        weights = {index for index in facts.static_input_indices if not facts.input_info[index].mutates_data}
        forward = partition(graph, weights, settings, record).forward

        def boxed(arguments: list[Any]) -> Any:
            return forward(*arguments)

        boxed._boxed_call = True  # type: ignore[attr-defined]
        return boxed

    def for_training(graph: Any, _: Sequence[Any]) -> Callable[..., Any]:
        raise Error(NO_GRADIENTS)

    with _override_composite_implicit_decomp(dict.fromkeys(_kept_whole(), _special_op_to_preserve_cia)):
        compiled = aot_module_simplified(module, inputs, fw_compiler=for_training, inference_compiler=for_inference)
    record.log()
    if writes:
        compiled = _for_these_overlaps(compiled, module.forward, inputs, record)
    if gradients.outputs:
        record.remark(f"the outputs require a gradient, and asking for it is an error. {NO_GRADIENTS}")

    def call(*arguments: Any) -> Any:
        if forward_ad._current_level >= 0 and any(map(_has_tangent, arguments)):
            raise Error("Ingot computes no gradients, in forward mode either; call the model without this back end")
        results = compiled(*arguments)
        return gradients.refuse(results, arguments) if gradients.outputs else results

    return call, record


def _for_these_overlaps(
    compiled: Callable[..., Any], eager: Callable[..., Any], inputs: Sequence[Any], record: Record
) -> Callable[..., Any]:
    """A functional graph fixes which inputs see a write to another, and Dynamo does not guard that."""
    places = [index for index, value in enumerate(inputs) if _has_storage(value)]
    traced = _overlaps([inputs[index] for index in places])

    def call(*arguments: Any) -> Any:
        if _overlaps([arguments[index] for index in places]) == traced:
            return compiled(*arguments)
        record.remark("the graph writes to an input, so PyTorch runs the calls whose inputs share memory in a new way")
        return eager(*arguments)

    return call


def _has_storage(value: Any) -> bool:
    return type(value) in (torch.Tensor, torch.nn.Parameter) and value.layout == torch.strided


def _overlaps(tensors: Sequence[Any]) -> list[object]:
    """The groups whose spans in one storage meet, each tensor with its place and its layout."""
    addresses = list(map(torch._C._data_address, tensors))
    if len(set(addresses)) == len(addresses):
        return []
    sharing = collections.defaultdict(list)
    for index, (address, tensor) in enumerate(zip(addresses, tensors, strict=True)):
        if address and tensor.numel():
            first, width = tensor.storage_offset(), tensor.element_size()
            last = first + sum((size - 1) * step for size, step in zip(tensor.shape, tensor.stride(), strict=True))
            sharing[address].append((first * width, (last + 1) * width, index, tensor.shape, tensor.stride()))
    groups: list[list[object]] = []
    for spans in sharing.values():
        reach = 0
        for span in sorted(spans):
            if span[0] >= reach:
                groups.append([])
            groups[-1].append(span)
            reach = max(reach, span[1])
    return [group for group in groups if len(group) > 1]


def _has_tangent(value: object) -> bool:
    return isinstance(value, torch.Tensor) and forward_ad.unpack_dual(value).tangent is not None


def _kept_whole() -> list[Any]:
    packets = [getattr(torch.ops.aten, name) for name in _KEPT_WHOLE]
    overloads = [getattr(packet, name) for packet in packets for name in packet.overloads()]
    return [overload for overload in overloads if _is_preservable_cia_op(overload)]


class _NoGradient(torch.autograd.Function):  # type: ignore[misc]
    @staticmethod
    def forward(context: Any, output: Any, *sources: Any) -> Any:
        return output.detach()

    @staticmethod
    def backward(context: Any, gradient: Any) -> None:
        raise Error(NO_GRADIENTS)


@dataclasses.dataclass
class _Gradients:
    """The places of the inputs and the outputs that require one."""

    inputs: list[int]
    outputs: list[int]

    def refuse(self, results: Sequence[Any], arguments: Sequence[Any]) -> list[Any]:
        """Without this, a loss that has other terms too would silently lack these outputs' share of its gradient."""
        sources, marked = [arguments[index] for index in self.inputs], list(results)
        with torch.enable_grad():
            for index in self.outputs:
                marked[index] = _NoGradient.apply(marked[index], *sources)
        return marked


def _cut_gradients(module: Any, inputs: Sequence[Any]) -> _Gradients:
    """Detaches the graph's inputs, so that AOTAutograd sees inference."""
    graph = module.graph
    placeholders = graph.find_nodes(op="placeholder")
    gradients = _Gradients(
        [index for index, value in enumerate(inputs) if _requires_grad(value)],
        [index for index, node in enumerate(graph.output_node().args[0]) if _requires_grad(_traced_value(node))],
    )
    if any(
        _requires_grad(_traced_value(node)) > _requires_grad(x) for node, x in zip(placeholders, inputs, strict=True)
    ):
        raise Error(f"the model writes a value that requires a gradient into an input or a buffer. {NO_GRADIENTS}")
    if not torch.is_grad_enabled() and not graph.find_nodes(op="call_function", target=torch._C._set_grad_enabled):
        return _Gradients([], [])
    first = next(node for node in graph.nodes if node.op != "placeholder")
    for index in gradients.inputs:
        if any(user.target is torch.Tensor.set_ for user in placeholders[index].users):
            raise Error("the model assigns to the .data of a tensor that requires a gradient; do that before the call")
        with graph.inserting_before(first):
            detached = graph.call_method("detach", (placeholders[index],))
        placeholders[index].replace_all_uses_with(detached)
        detached.args = (placeholders[index],)
    module.recompile()
    return gradients


def _traced_value(node: object) -> object:
    return node.meta.get("example_value") if isinstance(node, torch.fx.Node) else None


def _requires_grad(value: object) -> bool:
    return isinstance(value, torch.Tensor) and bool(value.requires_grad)
