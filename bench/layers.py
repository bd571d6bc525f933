"""Cuts a quantised model at its codes, so that a device can compute every layer from the inputs that `ref` gave it."""

import dataclasses
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import onnx
import torch
from onnx import helper

import ingot
from bench import models

Tensors = dict[str, torch.Tensor]
TYPES = {torch.float32: onnx.TensorProto.FLOAT, torch.int8: onnx.TensorProto.INT8, torch.uint8: onnx.TensorProto.UINT8}
GIVEN = "_given"


def save_with_outputs(model: onnx.ModelProto, names: list[str], path: Path) -> None:
    del model.graph.output[:]
    del model.graph.value_info[:]
    model.graph.output.extend(helper.make_empty_tensor_value_info(name) for name in names)
    onnx.save(model, path)


def run(engine: ingot.Engine, inputs: Mapping[str, Any]) -> Tensors:
    return {name: torch.from_dlpack(tensor) for name, tensor in engine.run(inputs).items()}


def ends_of_layers(graph: onnx.GraphProto, precision: str) -> tuple[list[str], list[str]]:
    """The tensors that layers start from, and those that they give.

    In INT8 a layer goes from codes to codes. In FP8 it is a product, from the numbers that codes stand for, which
    quantise to the same codes again.
    """
    codes = [node.output[0] for node in graph.node if node.op_type == "QuantizeLinear"]
    if precision == "int8":
        return codes, [*codes, graph.output[0].name]
    numbers = [node.output[0] for node in graph.node if node.op_type == "DequantizeLinear" and node.input[0] in codes]
    return numbers, [node.output[0] for node in graph.node if node.input and node.input[0] in numbers]


@dataclasses.dataclass(frozen=True)
class Layers:
    path: Path
    precision: str
    inputs: Tensors
    expected: Tensors

    def differences(self, device: str, shapes: dict[str, int]) -> dict[str, float]:
        """The most steps by which a code is off, and the largest relative L2 error of a layer that gives floats."""
        engine = ingot.build(self.path, device=device, precision=self.precision, shapes=shapes, fallback=False)
        counts = [size // self.sizes()[name] for name, size in shapes.items()]

        def repeated(tensor: torch.Tensor) -> torch.Tensor:
            return tensor.to(device).repeat(*counts, *[1] * (tensor.dim() - len(counts)))

        steps, errors = [0], [0.0]
        for name, actual in run(engine, {name: repeated(tensor) for name, tensor in self.inputs.items()}).items():
            expected = repeated(self.expected[name])
            if expected.is_floating_point():
                errors.append(models.relative_l2(actual, expected))
            else:
                steps.append(int((actual.int() - expected.int()).abs().max()))
        return {"layers": len(self.expected), "steps": max(steps), "relative L2": max(errors)}

    def sizes(self) -> dict[str, int]:
        return dict(zip(("batch", "length"), next(iter(self.inputs.values())).shape, strict=False))


def cut(quantised: Path, precision: str, inputs: Tensors, target: Path) -> Layers:
    """`inputs` are one short item, which is later repeated to the sizes that are asked for."""
    model = onnx.load(quantised)
    graph = model.graph
    starts, ends = ends_of_layers(graph, precision)
    save_with_outputs(model, list(dict.fromkeys(starts + ends)), target)
    values = run(ingot.build(target, device="ref", precision=precision), inputs)

    free = ["batch", "length"] if "input_ids" in inputs else ["batch"]
    makers = {node.output[0]: node for node in graph.node}
    for name in starts:
        shape = [*free, *values[name].shape[len(free) :]]
        graph.input.append(helper.make_tensor_value_info(name + GIVEN, TYPES[values[name].dtype], shape))
        if precision == "int8":
            for node in graph.node:
                node.input[:] = [each + GIVEN if each == name else each for each in node.input]
        else:
            makers[makers[name].input[0]].input[0] = name + GIVEN
    save_with_outputs(model, ends, target)
    given = inputs | {name + GIVEN: values[name] for name in starts}
    return Layers(target, precision, given, {name: values[name] for name in ends})
