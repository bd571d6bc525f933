"""Replaces what Ingot takes of a functional graph by as few engines as can be.

A run is a series of stages: in each, PyTorch runs what it can, and then one engine does. Views cost nothing and are
taken by whichever side needs them, so an engine's outputs never alias and PyTorch's aliases stay as they were.
"""

import collections
import operator
from collections.abc import Iterable
from typing import Any

import torch
from torch._guards import TracingContext

from ingot._torch_convert import results_of
from ingot._torch_part import Part, Settings
from ingot._torch_report import Record
from ingot._torch_support import Support, is_random, is_view


def partition(module: Any, weight_places: set[int], settings: Settings, record: Record) -> Any:
    graph = module.graph
    env = TracingContext.get().fake_mode.shape_env
    placeholders = graph.find_nodes(op="placeholder")
    integers = [node for node in placeholders if isinstance(node.meta.get("val"), torch.SymInt)]
    device = _device_of(graph)
    support = Support(graph, device, set(_symbols(integers)), env)
    answers = {node: support.function(node) for node in graph.nodes if _is_operator(node)}
    functions = {node: answer for node, answer in answers.items() if not isinstance(answer, str)}
    sources = [placeholders[index] for index in weight_places] + graph.find_nodes(op="get_attr")
    plan = _Plan(graph, set(functions), {node for node in sources if _has_fixed_shape(node)})
    # Conversion may have found symbols to be equal or constant.
    symbols = _symbols(integers)

    result = torch.fx.Graph()
    copies = {node: result.node_copy(node) for node in placeholders}
    for stage in range(plan.stage_count):
        for node in plan.in_pytorch[stage]:
            copies[node] = result.node_copy(node, copies.__getitem__)
            if isinstance(reason := answers.get(node), str):
                record.leave(node, reason)
        if outputs := plan.outputs[stage]:
            nodes, operands = plan.members(stage)
            inputs, weights = ([x for x in operands if (x in plan.weights) == wanted] for wanted in (False, True))
            members = {node: functions[node] for node in nodes}
            part = Part(members, inputs, weights, outputs, list(symbols), env, device, settings, record)
            arguments = tuple(tuple(copies[node] for node in group) for group in (inputs, weights, symbols.values()))
            setattr(module, f"part_{stage}", part)
            call = result.call_method("run", (result.get_attr(f"part_{stage}"), *arguments))
            copies |= {node: result.call_function(operator.getitem, (call, i)) for i, node in enumerate(outputs)}
            record.parts += 1
    result.node_copy(graph.output_node(), copies.__getitem__)
    record.in_ingot = sum(node in plan.taken for node in functions)
    return torch.fx.GraphModule(module, result)


class _Plan:
    def __init__(self, graph: Any, accepted: set[Any], weights: set[Any]) -> None:
        self.weights = weights
        self.taken: set[Any] = set()
        self.in_pytorch: dict[int, list[Any]] = collections.defaultdict(list)
        self.outputs: dict[int, list[Any]] = collections.defaultdict(list)
        self._nodes = [node for node in graph.nodes if node.op not in ("placeholder", "output")]
        self._accepted = accepted | {result for node in accepted for result in results_of(node)}
        self._views = {node for node in self._accepted if is_view(_maker(node))}
        # What follows from weights and sizes alone, each engine computes for itself, mostly while it is built.
        self._fixed = set(weights)
        # The first stage in which an engine can have a value, and the first in which PyTorch can.
        self._for_ingot: dict[Any, int] = collections.defaultdict(int)
        self._for_pytorch: dict[Any, int] = collections.defaultdict(int)
        self._assign_stages()
        self.stage_count = max(self._for_pytorch.values(), default=0) + 1
        self._find_needs(graph.output_node().all_input_nodes)

    def _assign_stages(self) -> None:
        ordered = 0  # Effects and draws of random numbers keep their order.
        for node in self._nodes:
            in_pytorch = max((self._for_pytorch[operand] for operand in node.all_input_nodes), default=0)
            if node in self._accepted:
                operands = _tensor_operands(node)
                self._for_ingot[node] = max((self._for_ingot[operand] for operand in operands), default=0)
                self._for_pytorch[node] = in_pytorch if node in self._views else self._for_ingot[node] + 1
                if self._fixed.issuperset(operands):
                    self._fixed.add(node)
                continue
            if _has_effect(node):
                in_pytorch = ordered = max(in_pytorch, ordered)
            self._for_ingot[node] = self._for_pytorch[node] = in_pytorch

    def _find_needs(self, results: Iterable[Any]) -> None:
        wanted = {*results, *(node for node in self._nodes if _has_effect(node))}
        for stage in reversed(range(self.stage_count)):
            made = [node for node in self._nodes if node in wanted and self._is_computed(node)]
            self.outputs[stage] = [node for node in made if self._for_ingot[node] == stage]
            nodes, operands = self.members(stage)
            self.taken.update(nodes)
            wanted.update(operands)
            for node in reversed(self._nodes):
                if node in wanted and not self._is_computed(node) and self._for_pytorch[node] == stage:
                    self.in_pytorch[stage].insert(0, node)
                    wanted.update(node.all_input_nodes)

    def _is_computed(self, node: Any) -> bool:
        return node in self._accepted and node not in self._views

    def members(self, stage: int) -> tuple[list[Any], list[Any]]:
        """The operators of the stage's engine, in order, and the tensors that it takes."""
        inside: set[Any] = set()
        operands: dict[Any, None] = {}
        waiting = list(self.outputs[stage])
        while waiting:
            node = waiting.pop()
            is_here = node in self._views or node in self._fixed or self._for_ingot[node] == stage
            if node not in self._accepted or not is_here:
                operands[node] = None
            elif node not in inside:
                inside.add(node)
                waiting += _tensor_operands(node)
        return [node for node in self._nodes if node in inside and _maker(node) is node], list(operands)


def _maker(node: Any) -> Any:
    return node.args[0] if node.target is operator.getitem else node


def _tensor_operands(node: Any) -> list[Any]:
    """An engine has integers from their formulas, and does not wait for the nodes that compute them."""
    return [operand for operand in node.all_input_nodes if not isinstance(operand.meta["val"], torch.SymInt | int)]


def _has_effect(node: Any) -> bool:
    if isinstance(node.target, torch._ops.OpOverload):
        return is_random(node) or bool(node.is_impure(impure_random=False))
    return _is_operator(node)


def _is_operator(node: Any) -> bool:
    """Arithmetic on sizes and picking from a tuple are Python's, and do not count."""
    if node.op != "call_function" or node.target is operator.getitem:
        return False
    is_number = isinstance(node.meta.get("val"), torch.SymInt | torch.SymFloat | torch.SymBool | int | float)
    return not is_number or node.target is torch.ops.aten._local_scalar_dense.default


def _has_fixed_shape(node: Any) -> bool:
    value = node.meta.get("val")
    return isinstance(value, torch.Tensor) and all(isinstance(size, int) for size in (*value.shape, *value.stride()))


def _symbols(integers: Iterable[Any]) -> dict[Any, Any]:
    """An unbacked size has no usual value to build for."""
    sizes = {node: node.meta["val"].node for node in integers}
    return {size.expr: node for node, size in sizes.items() if size.expr.is_Symbol and size.hint is not None}


def _device_of(graph: Any) -> Any:
    """The GPU that has most of the graph's tensors, or else the CPU."""
    values = [node.meta.get("val") for node in graph.nodes]
    gpus = collections.Counter(value.device for value in values if isinstance(value, torch.Tensor) and value.is_cuda)
    return gpus.most_common(1)[0][0] if gpus else torch.device("cpu")
