"""A `torch.nn.Module` as an ONNX model, for `ingot.build`. Importing this does not import PyTorch."""

import contextlib
import importlib.util
import inspect
import tempfile
import warnings
from collections.abc import Container, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from ingot._core import Error

# Protobuf holds no message of 2 GB.
_MOST_INLINE_BYTES = 1 << 30
_TRIED_SIZES = 256


def require_exporter() -> None:
    if missing := [name for name in ("torch", "onnx", "onnxscript") if importlib.util.find_spec(name) is None]:
        raise Error(f"PyTorch's models go through its ONNX exporter; pip install {' '.join(missing)}")


@contextlib.contextmanager
def model_source(model: Any) -> Iterator[bytes | Path]:
    """What `build` takes, for a model in the exporter's own form."""
    from onnxscript import ir

    if sum(value.const_value.nbytes for value in model.graph.initializers.values()) <= _MOST_INLINE_BYTES:
        yield ir.to_proto(model).SerializeToString()
        return
    with tempfile.TemporaryDirectory(prefix="ingot-") as folder:
        path = Path(folder, "model.onnx")
        ir.save(model, path, external_data="weights")
        yield path


def export(module: Any, example_inputs: object, shapes: Mapping[str, str]) -> tuple[Any, dict[str, str]]:
    """The model, and `shapes` by its inputs' names."""
    require_exporter()
    import torch
    from torch.utils import _pytree as pytree

    from ingot._torch_faults import export_fault, export_risk
    from ingot._torch_report import logger

    if any(each.training for each in module.modules()):
        raise Error("the module is in training mode, and Ingot is for inference; call its eval() first")
    args, kwargs, inputs = _arguments(module, example_inputs)
    ranges = _ranges(inputs, shapes)
    # The exporter takes one tensor that is given twice for one input, and a size of 1 for one that broadcasts.
    examples = {name: _resized(tensor, ranges.get(name, ())) for name, tensor in inputs.items()}
    fresh = iter(examples.values())
    args, kwargs = pytree.tree_map_only(torch.Tensor, lambda _: next(fresh), (args, kwargs))
    dynamic = torch.export.ShapesCollection()
    for name, axes in ranges.items():
        free = [axis for axis, text in enumerate(axes) if len(set(_bounds(text))) > 1]
        dynamic[examples[name]] = dict.fromkeys(free, torch.export.Dim.DYNAMIC)
    try:
        with warnings.catch_warnings(), torch.no_grad(), _no_hooks_left():
            warnings.simplefilter("ignore", FutureWarning)
            program = torch.export.export(module, args, kwargs, dynamic_shapes=dynamic if ranges else None)
            _check_assumptions(program, list(inputs), ranges)
            exported = torch.onnx.export(program, verbose=False)
    except Error:
        raise
    except Exception as error:  # Tracing runs the module's own code.
        raise Error(
            f"PyTorch cannot export the module: {_first_cause(error)}\n"
            'Change that, or use torch.compile(module, backend="ingot"), which leaves such parts to PyTorch.'
        ) from error
    risks: dict[str, None] = {}
    for graph in (each.graph for each in exported.exported_program.graph_module.modules()):
        for node in graph.nodes:
            if fault := export_fault(node):
                raise Error(f"{node.target}: {fault}. torch.compile with Ingot leaves such operators to PyTorch")
            if risk := export_risk(node):
                risks[f"{node.target}: {risk}. torch.compile with Ingot leaves such operators to PyTorch"] = None
    signature = exported.exported_program.graph_signature
    mutations = signature.buffers_to_mutate | signature.parameters_to_mutate | signature.user_inputs_to_mutate
    if written := list(mutations.values()):
        raise Error(
            f'the module writes to "{written[0]}", which an engine cannot; return the value, or use torch.compile'
        )
    for risk in risks:
        logger.warning(risk)
    _rename(exported.model.graph, list(inputs), _output_names(program), ranges.keys() - shapes.keys())
    return exported.model, {name: "x".join(axes) for name, axes in ranges.items()}


@contextlib.contextmanager
def _no_hooks_left() -> Iterator[None]:
    """A failed export leaves PyTorch's hook on all buffers, which makes later `torch.compile` graphs break there."""
    from torch.nn.modules.module import _global_buffer_registration_hooks as hooks

    before = set(hooks)
    try:
        yield
    finally:
        for key in hooks.keys() - before:
            if getattr(hooks[key], "__module__", "").startswith("torch."):
                del hooks[key]


def _arguments(module: Any, examples: object) -> tuple[tuple[Any, ...], dict[str, Any], dict[str, Any]]:
    """The arguments of the call, and their tensors by name, in order."""
    import torch
    from torch.utils import _pytree as pytree

    if isinstance(examples, torch.Tensor):
        examples = (examples,)
    if not isinstance(examples, tuple | list | Mapping):
        raise Error(
            "a module needs example_inputs: a tensor, a tuple of its arguments or a dict of them by name, "
            f"not {type(examples).__name__}"
        )
    args, kwargs = ((), dict(examples)) if isinstance(examples, Mapping) else (tuple(examples), {})
    try:
        bound = inspect.signature(module.forward).bind(*args, **kwargs)
    except TypeError as error:
        raise Error(f"example_inputs do not suit the module's forward: {error}") from None
    named = kwargs or dict(bound.arguments)
    leaves = [(path, leaf) for path, leaf in pytree.tree_leaves_with_path(named) if isinstance(leaf, torch.Tensor)]
    if not leaves:
        raise Error("example_inputs hold no torch.Tensor; convert arrays with torch.from_numpy")
    return args, kwargs, {_name(path): leaf for path, leaf in leaves}


def _name(path: Sequence[Any]) -> str:
    return ".".join(
        str(next(getattr(key, field) for field in ("key", "name", "idx") if hasattr(key, field))) for key in path
    )


def _ranges(inputs: Mapping[str, Any], shapes: Mapping[str, str]) -> dict[str, list[str]]:
    """Each axis's size or range, for the inputs that `shapes` bears on."""
    ranges = {}
    if "batch" in shapes and "batch" not in inputs:
        first = next((tensor.shape[0] for tensor in inputs.values() if tensor.dim() > 0), None)
        batched = {name: tensor for name, tensor in inputs.items() if tensor.shape[:1] == (first,)}
        ranges = {name: [shapes["batch"], *map(str, tensor.shape[1:])] for name, tensor in batched.items()}
    for name, text in shapes.items():
        if name in inputs:
            ranges[name] = text.split("x") if text else []
            if len(ranges[name]) != inputs[name].dim():
                raise Error(f'input "{name}" has the shape {list(inputs[name].shape)}, so "{text}" has the wrong rank')
        elif name != "batch":
            raise Error(f'shapes names "{name}"; give "batch" or an input, one of {", ".join(inputs)}')
    return ranges


def _bounds(text: str) -> list[int]:
    parts = text.split("..")
    if len(parts) not in (1, 3) or not all(map(str.isdecimal, parts)) or sorted(parts, key=int) != parts:
        raise Error(f'"{text}" in shapes is neither a size nor least..usual..most, as in 1..8..32')
    return [int(part) for part in parts]


def _resized(example: Any, axes: Sequence[str]) -> Any:
    """A copy, cut or repeated where it is outside a range, or too short to stand for one."""
    import torch

    tensor = example.detach().clone()
    for axis, text in enumerate(axes):
        bounds, size = _bounds(text), tensor.shape[axis]
        wanted = min(max(size, bounds[0], 2), bounds[-1])
        if wanted != size and size == 0:
            raise Error("an example input is empty; give one that has elements")
        if wanted != size:
            tensor = tensor.index_select(axis, torch.arange(wanted, device=tensor.device) % size)
    return tensor


def _check_assumptions(program: Any, names: Sequence[str], ranges: Mapping[str, Sequence[str]]) -> None:
    """A trace holds for the sizes that take the example's path through the code, and ONNX has no place to say which."""
    import torch

    user_inputs = set(program.graph_signature.user_inputs)
    values = [node.meta["val"] for node in program.graph.find_nodes(op="placeholder") if node.name in user_inputs]
    tensors = [value for value in values if isinstance(value, torch.Tensor)]
    for name, tensor in zip(names, tensors, strict=True):
        for axis, text in enumerate(ranges.get(name, ())):
            size, bounds = tensor.shape[axis], _bounds(text)
            if not isinstance(size, torch.SymInt):
                continue
            symbol, env = size.node.expr, size.node.shape_env
            guards = [env.replace(guard.expr) for guard in env.guards]
            own = [guard for guard in guards if guard.free_symbols == {symbol}]
            # Tracing takes every size for 2 or more, and its conditions say nothing of 0 and 1.
            least = max(bounds[0], 2)
            named = {int(atom) for guard in own for atom in guard.atoms() if atom.is_Integer}
            for tried in sorted({*range(least, least + _TRIED_SIZES), *named, bounds[-1]}):
                for guard in own:
                    if least <= tried <= bounds[-1] and not guard.xreplace({symbol: tried}):
                        condition = str(guard).replace(str(symbol), "size")
                        raise Error(
                            f'the module\'s code depends on axis {axis} of "{name}": its trace needs {condition}, '
                            f"but {text} includes {tried}; narrow the range, or use torch.compile"
                        )


def _first_cause(error: BaseException) -> str:
    while error.__cause__ is not None:
        error = error.__cause__
    return "\n".join(str(error).strip().splitlines()[:3]) or type(error).__name__


def _output_names(program: Any) -> list[str]:
    """A dict's keys and a named tuple's fields, and otherwise "output" with the place in a tuple."""
    from torch.export.graph_signature import ConstantArgument, OutputKind
    from torch.utils import _pytree as pytree

    results = [spec.arg for spec in program.graph_signature.output_specs if spec.kind == OutputKind.USER_OUTPUT]
    places = pytree.tree_leaves_with_path(pytree.tree_unflatten(range(len(results)), program.call_spec.out_spec))
    names = [_name(path) for path, place in places if not isinstance(results[place], ConstantArgument)]
    return [f"output.{name}" if name[:1].isdecimal() else name or "output" for name in names]


def _rename(graph: Any, inputs: Sequence[str], outputs: Sequence[str], batched: Container[str]) -> None:
    from onnxscript import ir

    if len(graph.inputs) != len(inputs) or len(graph.outputs) != len(outputs):
        raise Error("the module's inputs and outputs must be tensors, alone or in tuples, lists or dicts")
    names = [*inputs, *(f"output.{name}" if name in inputs else name for name in outputs)]
    for index, value in enumerate(list(graph.outputs)):
        node = ir.node("Identity", [value])
        graph.append(node)
        graph.outputs[index] = node.outputs[0]
    ports = [*graph.inputs, *graph.outputs]
    inner = [*graph.initializers.values(), *(value for node in graph.all_nodes() for value in node.outputs)]
    for value in inner:
        if value.name in names and value not in ports:
            value.name += "/inner"
    for value, name in zip(ports, names, strict=True):
        value.name = name
    # Axes that the trace took to be equal get one name, so that the engine checks it.
    dimensions = {value.shape[0]: "batch" for name, value in zip(inputs, graph.inputs, strict=True) if name in batched}
    for name, value in zip(inputs, graph.inputs, strict=True):
        sizes = enumerate(value.shape)
        value.shape = ir.Shape(
            [
                size if isinstance(size, int) else dimensions.setdefault(size, f"{name}_dim{axis}")
                for axis, size in sizes
            ]
        )
