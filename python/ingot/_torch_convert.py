"""One ATen operator as an ONNX function, by the steps that `torch.onnx.export` takes for a whole program.

The exporter's public call refuses a program whole, and traces it again with size symbols of its own, whose assumptions
Dynamo would not guard.
"""

import functools
import operator
import re
from typing import Any

import onnx
import torch
from onnxscript import ir, version_converter
from torch._subclasses.fake_tensor import unset_fake_temporarily
from torch.fx.experimental.proxy_tensor import make_fx
from torch.onnx._internal.exporter import _core as exporter
from torch.onnx._internal.exporter import _decomp, _fx_passes, _ir_passes, _registration

from ingot._core import Error
from ingot._torch_faults import export_fault, export_risk

OPSET = 20
IR_VERSION = 10
DOMAIN = "torch"
OPSETS = [onnx.helper.make_opsetid("", OPSET), onnx.helper.make_opsetid(DOMAIN, 1)]


def element_type(dtype: Any) -> int:
    return int(exporter.torch_dtype_to_onnx_dtype(dtype))


def initializer(name: str, tensor: Any) -> Any:
    return exporter.TorchTensor(tensor, name=name)


def results_of(node: Any) -> list[Any]:
    """The nodes that stand for its tensors: itself, or those that pick from its tuple."""
    return list(node.users) if isinstance(node.meta.get("val"), list | tuple) else [node]


def signature(node: Any) -> str:
    """Nodes with the same signature have the same function."""

    def describe(operand: Any) -> str:
        value = operand.meta["val"]
        kind = f"{value.dtype}{list(value.shape)}" if isinstance(value, torch.Tensor) else value
        return f"{node.all_input_nodes.index(operand)}:{kind}"

    picks = [result.args[1] for result in results_of(node) if result is not node]
    return f"{node.target}{torch.fx.map_arg((node.args, node.kwargs), describe)}{picks}"


def convert(node: Any, name: str) -> onnx.FunctionProto:
    """A function from the node's `all_input_nodes` to its `results_of`."""
    try:
        graph = _translate(_decompose(node))
    except Error:
        raise
    except Exception as error:  # The exporter and the decompositions raise every kind.
        cause: BaseException = error
        while cause.__cause__ is not None:
            cause = cause.__cause__
        detail = str(cause).strip().partition("\n")[0] or type(cause).__name__
        detail = re.sub(r"No ONNX function found for <\w+\(op='([\w.]+)'.*", r"it has no ONNX for \1", detail)
        raise Error(f"PyTorch's exporter refuses it: {detail}") from None
    # A function's output must be a node's, and no other output's.
    outputs = [f"result_{index}" for index in range(len(graph.output))]
    ends = [onnx.helper.make_node("Identity", [v.name], [end]) for v, end in zip(graph.output, outputs, strict=True)]
    inputs = [value.name for value in graph.input]
    return onnx.helper.make_function(DOMAIN, name, inputs, outputs, [*graph.node, *ends], OPSETS)


@functools.cache
def _tables() -> tuple[Any, Any]:
    with unset_fake_temporarily():
        registry = _registration.ONNXRegistry.from_torchlib(opset_version=OPSET)
        converted = set(_decomp.get_onnx_implemented_overloads(registry))
        return registry, _decomp.create_onnx_friendly_decomposition_table(converted)


def _decompose(node: Any) -> Any:
    registry, decompositions = _tables()
    operands = node.all_input_nodes
    if registry.is_registered(node.target):
        graph = torch.fx.Graph()
        copies = {}
        for index, operand in enumerate(operands):
            copies[operand] = graph.placeholder(f"operand_{index}")
            copies[operand].meta["val"] = operand.meta["val"]
        for each in dict.fromkeys([node, *results_of(node)]):
            copies[each] = graph.node_copy(each, copies.__getitem__)
            copies[each].meta = {"val": each.meta["val"]}
        graph.output([copies[result] for result in results_of(node)])
        module = torch.fx.GraphModule({}, graph)
    else:

        def call(*values: Any) -> list[Any]:
            args, kwargs = torch.fx.map_arg((node.args, node.kwargs), lambda operand: values[operands.index(operand)])
            value = node.target(*args, **kwargs)
            return [value if result is node else operator.getitem(value, result.args[1]) for result in results_of(node)]

        module = make_fx(call, decompositions)(*(operand.meta["val"] for operand in operands))
        module.graph.eliminate_dead_code()
        for piece in module.graph.nodes:
            if fault := export_fault(piece) or export_risk(piece):
                raise Error(f"it needs {piece.target}, and {fault}")
    _fx_passes.insert_type_promotion_nodes(module)
    return _fx_passes.remove_assertion_nodes(module)


def _translate(module: Any) -> onnx.GraphProto:
    for node in module.graph.nodes:
        node.meta.setdefault("nn_module_stack", {})  # The exporter warns of each node that has none.
    model = ir.Model(ir.Graph([], [], nodes=[], name="operator"), ir_version=IR_VERSION)
    with unset_fake_temporarily():
        exporter._translate_fx_graph(
            module.graph, model, graph_like=model.graph, owned_graphs={}, lower="at_conversion", registry=_tables()[0]
        )
        _ir_passes.add_opset_imports(model)
        model.opset_imports.setdefault("", OPSET)
        version_converter.convert_version(model, OPSET)
        ir.passes.common.NameFixPass()(model)
        graph: onnx.GraphProto = ir.to_proto(model.graph)
    return graph
