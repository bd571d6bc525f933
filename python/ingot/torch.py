"""Ingot as a back end of `torch.compile`. It needs the `torch`, `onnx` and `onnxscript` packages.

>>> compiled = torch.compile(model.eval(), backend="ingot", options={"precision": "fp16"})
>>> with torch.no_grad():
...     scores = compiled(images)
>>> ingot.torch.report()
"""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from ingot._torch_module import require_exporter

require_exporter()

from torch._dynamo.eval_frame import cached_backends  # noqa: E402

from ingot._torch_graph import compile_graph  # noqa: E402
from ingot._torch_part import Settings  # noqa: E402
from ingot._torch_report import Record  # noqa: E402

__all__ = ["backend", "report"]

_records: list[Record] = []


def backend(
    graph: Any, example_inputs: Sequence[Any], *, options: Mapping[str, Any] | None = None, mode: str | None = None
) -> Callable[..., Any]:
    """What `torch.compile` calls for `backend="ingot"`, once for each graph."""
    compiled, record = compile_graph(graph, example_inputs, Settings.parse(options, mode))
    _records.append(record)
    # A reset forgets the back end until the next `torch.compile`, though older functions compile again without one.
    cached_backends.setdefault(id(backend), backend)
    return compiled


def report() -> list[dict[str, Any]]:
    """For each graph since `torch.compiler.reset()`, what runs in Ingot, and what stays in PyTorch and why."""
    return [record.as_dict() for record in list(_records)]


# `torch.compiler.reset()` calls this.
backend.reset = _records.clear  # type: ignore[attr-defined]
