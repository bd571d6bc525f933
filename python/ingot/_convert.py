"""Makes an ONNX model of another framework's, with that framework's established converter."""

import errno
import os
import re
import shutil
import tempfile
from collections.abc import Iterable, Mapping
from pathlib import Path

from ingot._convert_formats import Source, recognise
from ingot._convert_process import MachineError, Worker, find_interpreter
from ingot._core import Error
from ingot._options import encode_path, listed, string

_PathLike = str | os.PathLike[str]
_BAD_PATH = (errno.EACCES, errno.ELOOP, errno.ENAMETOOLONG, errno.ENOENT, errno.ENOTDIR, errno.EPERM, errno.EROFS)


def convert(
    model: _PathLike,
    output: _PathLike,
    *,
    python: _PathLike | None = None,
    weights: _PathLike | None = None,
    shapes: Mapping[str, str] | None = None,
    output_nodes: str | Iterable[str] = (),
    check: bool = True,
) -> float | None:
    """Writes a TensorFlow, Keras, TensorFlow Lite, Caffe or MXNet model as ONNX, whole or not at all.

    The converter runs in the interpreter `python`, by default this one. `weights` is the second file of a Caffe or
    MXNet model, if its name does not tell. `shapes`, such as {"data": "1x3x224x224"}, is required for MXNet, and
    otherwise sizes the inputs of the check. `output_nodes` names the outputs of a frozen GraphDef.

    With `check`, Ingot and the source's framework run the same random inputs, and a difference is an error.
    Returns the largest relative L2 error of an output, or None if `check` is off or the framework is not installed.
    """
    target = _path(output)
    sizes = _parse_shapes({} if shapes is None else shapes)
    nodes = [string("a name in output_nodes", name) for name in listed(output_nodes)]
    interpreter = find_interpreter(None if python is None else _path(python))
    try:
        source = recognise(_path(model), None if weights is None else _path(weights))
        if nodes and source.kind != "graph_def":
            raise Error(f"{source.path} states its own outputs; --output-node is for a frozen GraphDef")
        _try_output(target, source)
        with tempfile.TemporaryDirectory(prefix="ingot-convert-") as folder:
            worker = Worker(interpreter, source, Path(folder))
            worker.convert(sizes, nodes)
            largest_error = _check(worker, sizes) if check else None
            _copy_whole(worker.onnx, target)
    except OSError as error:
        what = f"{error.filename or target}: {error.strerror}"
        if error.errno in _BAD_PATH:
            raise Error(f"cannot read {what}; check the path and its permissions") from None
        raise MachineError(f"{what}; check the disk's free space and the process's limits") from None
    return largest_error


def _check(worker: Worker, shapes: dict[str, tuple[int, ...]]) -> float | None:
    # Importing NumPy starts threads, which importing Ingot must not.
    from ingot._convert_check import check

    return check(worker, shapes)


def _path(path: object) -> Path:
    return Path(os.fsdecode(encode_path(path)))


def _parse_shapes(shapes: object) -> dict[str, tuple[int, ...]]:
    if not isinstance(shapes, Mapping):
        raise Error(f'shapes is {shapes!r}; give a dict such as {{"data": "1x3x224x224"}}')
    sizes = {}
    for name, shape in shapes.items():
        if not isinstance(shape, str | int) or not re.fullmatch(r"[1-9][0-9]{0,8}(x[1-9][0-9]{0,8})*", str(shape)):
            raise Error(f'the shape of "{name}" is {shape!r}; give sizes such as 1x3x224x224')
        sizes[string("a name in shapes", name)] = tuple(int(size) for size in str(shape).split("x"))
    return sizes


def _try_output(target: Path, source: Source) -> None:
    """Converting can take minutes, so an output that cannot be written is refused first."""
    try:
        if target.exists() and not target.is_file():
            raise Error(f"cannot write {target}: it is a folder, a pipe or a device; give the path of a file")
        parts = [source.path, source.weights, source.path / "saved_model.pb"]
        if target.exists() and any(part and part.exists() and target.samefile(part) for part in parts):
            raise Error(f"writing {target} would overwrite the model; give another name, such as model.onnx")
        tempfile.TemporaryFile(dir=target.parent).close()
    except OSError as error:
        if error.errno not in _BAD_PATH:
            raise
        raise Error(f"cannot write {target}: {error.strerror}; create its folder, or choose another path") from None


def _copy_whole(made: Path, target: Path) -> None:
    temporary = target.with_name(f".ingot-{os.urandom(8).hex()}.tmp")
    try:
        with made.open("rb") as reader, temporary.open("xb") as writer:
            shutil.copyfileobj(reader, writer)
            writer.flush()
            os.fsync(writer.fileno())
        temporary.replace(target)
    finally:
        temporary.unlink(missing_ok=True)
