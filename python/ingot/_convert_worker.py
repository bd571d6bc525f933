"""The program that a converter's interpreter runs: `python _convert_worker.py REQUEST.json`.

It and the drivers beside it use nothing of Ingot, and keep to Python 3.6, since Caffe is that old.
A driver has `convert(request)` and `run(request, inputs)`, and refuses a model with `SystemExit("why")`.
"""

import errno
import importlib
import json
import sys
import traceback
from pathlib import Path
from typing import Any


def import_failure(modules: "list[str]") -> "str | None":
    for module in modules:
        try:
            importlib.import_module(module)
        except Exception as error:  # Beside too new a NumPy or protobuf, an old package raises anything.
            cause = traceback.format_exception_only(type(error), error)[0]
            return cause.splitlines()[0]
    return None


def lowest_precision(path: str) -> str:
    import onnx

    graph = onnx.load(path).graph
    if any(node.op_type == "DequantizeLinear" for node in graph.node):
        return "int8"
    types = {tensor.data_type for tensor in graph.initializer}
    types.update(value.type.tensor_type.elem_type for value in [*graph.input, *graph.output])
    if onnx.TensorProto.BFLOAT16 in types:
        return "bf16"
    return "fp16" if onnx.TensorProto.FLOAT16 in types else "fp32"


def run(driver: Any, request: "dict[str, Any]") -> "dict[str, Any]":
    import numpy as np

    # The archives go by position, since a tensor's name need not be a valid name for a member.
    with np.load(request["arrays"]) as archive:
        inputs = {name: archive[f"arr_{index}"] for index, name in enumerate(request["input_names"])}
    outputs, is_quantised = driver.run(request, inputs)
    np.savez(request["arrays"], *(np.asarray(outputs[name]) for name in request["output_names"]))
    return {"precision": "int8" if is_quantised else lowest_precision(request["onnx"])}


def answer(request: "dict[str, Any]") -> "dict[str, Any]":
    failure = import_failure(request["modules"])
    if failure:
        return {"import_failure": failure}
    driver = importlib.import_module(request["driver"])
    try:
        if request["step"] == "run":
            return run(driver, request)
        driver.convert(request)
    except SystemExit as stop:
        if not isinstance(stop.code, str):
            raise
        return {"refusal": stop.code}
    return {}


def main() -> None:
    request = json.loads(Path(sys.argv[1]).read_text())
    try:
        Path(request["answer"]).write_text(json.dumps(answer(request)))
    # With no room left an answer cannot be written, so the exit status tells.
    except MemoryError:
        sys.exit(errno.ENOMEM)
    except Exception as error:
        if isinstance(error, OSError) and error.errno in (errno.EDQUOT, errno.ENOSPC):
            sys.exit(errno.ENOSPC)
        traceback.print_exc(limit=-1, chain=False)
        sys.exit(1)


if __name__ == "__main__":
    main()
