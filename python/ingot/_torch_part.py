"""The operators of one stage, as engines that run on PyTorch's tensors."""

import dataclasses
import functools
import threading
import weakref
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import onnx
import torch
from onnxscript import ir

from ingot._core import Error
from ingot._engine import Context, Engine, build
from ingot._network import Network
from ingot._torch_convert import initializer
from ingot._torch_module import model_source
from ingot._torch_onnx import Assembly, Port, stored_name
from ingot._torch_report import Record, logger
from ingot._torch_weights import Engines

_OPTIONS = ("device", "fallback", "precision", "threads", "wait", "weights", "workspace")


@dataclasses.dataclass(frozen=True)
class Settings:
    build_options: dict[str, Any]
    device: str | None
    wait: bool

    @classmethod
    def parse(cls, options: Mapping[str, Any] | None, mode: str | None) -> "Settings":
        if mode is not None:
            raise Error(
                f'mode="{mode}" is for Inductor; leave it out, and give options such as {{"precision": "fp16"}}'
            )
        given = dict(options or {})
        if unknown := [name for name in given if name not in _OPTIONS]:
            raise Error(f"torch.compile with Ingot has no option {unknown[0]!r}; it has {', '.join(_OPTIONS)}")
        if given.get("precision") in ("int8", "fp8"):
            raise Error(
                f"{given['precision']} needs samples, which torch.compile does not take; "
                "call ingot.build(module, example_inputs=..., calibrate=...)"
            )
        device, wait = given.pop("device", None), bool(given.pop("wait", False))
        # The library checks the values, and should do so before the conversion.
        trial = Network()
        trial.output(trial.add("MatMul", trial.input("x", "float32", [1, 32]), np.ones((32, 32), np.float32)), "y")
        build(trial, device="ref" if device is None else device, **given)
        return cls(given, device, wait)


class Part:
    """It holds no node, since a node would keep the whole trace alive."""

    def __init__(
        self,
        functions: Mapping[Any, onnx.FunctionProto],
        inputs: Sequence[Any],
        weights: Sequence[Any],
        outputs: Sequence[Any],
        symbols: Sequence[Any],
        env: Any,
        device: Any,
        settings: Settings,
        record: Record,
    ) -> None:
        self._inputs = [Port.of(node) for node in inputs]
        self._weights = [Port.of(node, is_weight=True) for node in weights]
        self._outputs = [Port.of(node) for node in outputs]
        assembly = Assembly(functions, self._inputs + self._weights, self._outputs, env)
        self._model, self._shapes, self._numbers = assembly.model, assembly.shapes, assembly.numbers
        self._device = device
        self._gpu: int | None = device.index if device.type == "cuda" else None
        self._is_asynchronous = self._gpu is not None and not settings.wait
        self._settings = settings
        self._record = record
        self._engines = Engines(self._build, record.remark)
        self._sizes = functools.lru_cache(256)(functools.partial(self._evaluate, symbols))

    def run(self, tensors: Sequence[Any], weights: Sequence[Any], integers: tuple[int, ...]) -> list[Any]:
        # Checking the weights takes a while, which the GPU can spend on the run that is nearly always the right one.
        guess = self._engines.only() if self._is_asynchronous else None
        results = [] if guess is None else self._launch(*guess, tensors, weights, integers)
        found = self._engines.find(weights)
        return results if found == guess else self._launch(*found, tensors, weights, integers)

    def _launch(
        self,
        runner: "_Runner",
        loose: Sequence[int],
        tensors: Sequence[Any],
        weights: Sequence[Any],
        integers: tuple[int, ...],
    ) -> list[Any]:
        shapes, numbers = self._sizes(integers)
        inputs = dict(numbers)
        for port, tensor in zip(self._inputs, tensors, strict=True):
            inputs[stored_name(port)] = _dense(tensor if port.order is None else tensor.permute(port.order))
        for index in loose:
            inputs[self._weights[index].name] = _dense(weights[index])
        results, outputs = [], {}
        for port, shape in zip(self._outputs, shapes, strict=True):
            if port.order is None:
                result = outputs[port.name] = torch.empty(shape, dtype=port.dtype, device=self._device)
            else:
                result = torch.empty_permuted(shape, port.order, dtype=port.dtype, device=self._device)
                outputs[stored_name(port)] = result.permute(port.order)
            results.append(result)
        # The allocator reuses a tensor's memory in this stream's order, so a copy above may die before the run starts.
        context = runner.context()
        context.enqueue(inputs, outputs, 0 if self._gpu is None else torch._C._cuda_getCurrentRawStream(self._gpu))
        if not self._is_asynchronous:
            context.wait()
        return results

    def _evaluate(self, symbols: Sequence[Any], integers: tuple[int, ...]) -> tuple[list[list[int]], dict[str, Any]]:
        values = dict(zip(symbols, integers, strict=True))

        def value_of(size: Any) -> int:
            return size if isinstance(size, int) else int(size.xreplace(values))

        numbers = {
            number.name: torch.empty(value_of(number.expression), 0, dtype=torch.int64, device=self._device)
            if number.is_size
            else torch.tensor(value_of(number.expression), dtype=torch.int64, device="cpu")
            for number in self._numbers
        }
        return [[value_of(size) for size in port.sizes] for port in self._outputs], numbers

    def _build(self, constants: Mapping[int, Any]) -> "_Runner":
        model = ir.from_proto(self._model)
        inputs = {value.name: value for value in model.graph.inputs}
        for index, tensor in constants.items():
            port = self._weights[index]
            if (tensor.dtype, tuple(tensor.shape)) != (port.dtype, port.sizes):
                raise Error(
                    f"a weight was {port.dtype} {list(port.sizes)} when the model was compiled, and is now "
                    f"{tensor.dtype} {list(tensor.shape)}; call torch.compiler.reset() after such a change"
                )
            name = port.name
            value = inputs[name]
            model.graph.inputs.remove(value)
            value.const_value = initializer(name, tensor)
            model.graph.register_initializer(value)
        if self._settings.build_options.get("weights"):
            ir.passes.common.InlinePass()(model)  # Ingot quantises nothing inside a function.
        device = self._settings.device
        if self._gpu is not None and device not in (None, "auto", "cuda", str(self._device)):
            raise Error(f'the tensors are on {self._device}, but the option device is "{device}"; leave it out')
        if self._gpu is not None or device is None:
            device = str(self._device)
        with model_source(model) as source:
            engine = build(source, device=device, shapes=self._shapes, **self._settings.build_options)
        self._record.builds += 1
        return _Runner(engine)


class _Runner:
    """An engine with a context for each thread, so that an error reaches the thread that caused it."""

    def __init__(self, engine: Engine) -> None:
        self._engine = engine
        self._local = threading.local()

    def context(self) -> Context:
        try:
            held: _HeldContext = self._local.held
        except AttributeError:
            held = self._local.held = _HeldContext(self._engine.context())
            if self._engine.device.startswith("cuda"):
                weakref.finalize(held, _log_last_error, held.context)
        return held.context


@dataclasses.dataclass(eq=False)
class _HeldContext:
    context: Context


def _log_last_error(context: Context) -> None:
    """No later call is left to raise it."""
    try:
        context.wait()
    except Error as error:
        logger.error(f"an earlier call of a compiled model failed, and its results are wrong: {error}")


def _dense(tensor: Any) -> Any:
    return (tensor.detach() if tensor.requires_grad else tensor).contiguous()
