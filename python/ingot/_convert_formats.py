"""Which framework a file is from, and which other file belongs with it.

src/onnx/foreign_files.cpp knows the same formats, so that `ingot build` can send a user here.
"""

import re
from pathlib import Path
from typing import NamedTuple

from ingot._core import Error


class Framework(NamedTuple):
    name: str
    converter: str
    driver: str
    converter_modules: tuple[str, ...]
    module: str
    how_to_install: str


TENSORFLOW = Framework(
    name="TensorFlow",
    converter="tf2onnx",
    driver="_convert_tensorflow",
    converter_modules=("tensorflow", "tf2onnx"),
    module="tensorflow",
    how_to_install="pip install tf2onnx tensorflow",
)
CAFFE = Framework(
    name="Caffe",
    converter="caffe2onnx",
    driver="_convert_caffe",
    converter_modules=("caffe2onnx.convert",),
    module="caffe",
    how_to_install="pip install caffe2onnx==2.0.1 'protobuf<3.21', in Python 3.6 or 3.7",
)
MXNET = Framework(
    name="MXNet",
    converter="mxnet.onnx",
    driver="_convert_mxnet",
    converter_modules=("mxnet.onnx", "onnx.mapping"),
    module="mxnet",
    how_to_install="pip install mxnet==1.9.1 'numpy<1.24' 'onnx<1.15', in Python 3.11 or older",
)


class Source(NamedTuple):
    framework: Framework
    kind: str
    path: Path
    weights: Path | None = None


# A network's text has its first layer well within this.
_HEAD_BYTES = 1 << 16
_SAVED_MODEL_FILES = ("saved_model.pb", "saved_model.pbtxt")
_LENGTH = rb"[\x80-\xff]{0,4}[\x00-\x7f]"


def recognise(path: Path, weights: Path | None) -> Source:
    source = _recognise(path)
    if source.framework is TENSORFLOW:
        if weights is not None:
            raise Error(f"{path} holds its own weights; --weights is for Caffe and MXNet")
        return source
    if source.kind == "weights":
        if weights is not None:
            raise Error(f"{path} holds only weights; with --weights, give the file that describes the network")
        return Source(source.framework, "network", _network_beside(source), path)
    weights = weights or _weights_beside(source)
    _head(weights)
    return source._replace(weights=weights)


def _recognise(path: Path) -> Source:
    if any((path / name).is_file() for name in _SAVED_MODEL_FILES):
        return Source(TENSORFLOW, "saved_model", path)
    head = _head(path)
    if _is_graph_def(head):
        return Source(TENSORFLOW, "graph_def", path)
    if path.name in _SAVED_MODEL_FILES and head.startswith((b"\x08\x01\x12", b"saved_model_")):
        return Source(TENSORFLOW, "saved_model", path.parent)
    if head[4:8] == b"TFL3":
        return Source(TENSORFLOW, "tflite", path)
    if head.startswith(b"\x89HDF") or (head.startswith(b"PK\x03\x04") and head[30:43] == b"metadata.json"):
        return Source(TENSORFLOW, "keras", path)
    if head.startswith(b"\x12\x01\0\0\0\0\0\0"):
        return Source(MXNET, "weights", path)
    if re.match(rb'\s*\{\s*"nodes"\s*:\s*\[\s*\{\s*"op"', head):
        return Source(MXNET, "network", path)
    if _is_caffe_weights(head):
        return Source(CAFFE, "weights", path)
    if re.search(rb"(?m)^[ \t]*layers?\s*:?\s*\{", head):
        return Source(CAFFE, "network", path)
    raise Error(
        f"{path} is not a TensorFlow, Keras, TensorFlow Lite, Caffe or MXNet model; "
        "an ONNX model needs no converting, and `ingot build` says what any other file is"
    )


def _head(path: Path) -> bytes:
    if path.is_dir():
        raise Error(f"cannot read {path}: it is a folder with no saved_model.pb; give the path of the model's file")
    if path.exists() and not path.is_file():
        raise Error(f"cannot read {path}: it is a pipe, a socket or a device; give the path of a file")
    with path.open("rb") as file:
        return file.read(_HEAD_BYTES)


def _after_name(message: bytes) -> bytes:
    """What follows the string in a protobuf message's field 1, or all of it if it starts with another field."""
    start = re.match(rb"\x0a(%b)" % _LENGTH, message)
    if not start:
        return message
    length = sum((byte & 0x7F) << (7 * place) for place, byte in enumerate(start[1]))
    return message[start.end() + length :]


def _is_graph_def(head: bytes) -> bool:
    """Field 1 is a node, which starts with its name and its operator's."""
    node = re.match(rb"\x0a%b(?=\x0a)" % _LENGTH, head)
    return node is not None and re.match(rb"\x12[\x01-\x7f][A-Z_]", _after_name(head[node.end() :])) is not None


def _is_caffe_weights(head: bytes) -> bool:
    """After the network's name comes a layer: field 100, or field 2 in files from before 2015."""
    return re.match(rb"\xa2\x06%b\x0a|\x12%b[\x0a\x12\x1a\x22]" % (_LENGTH, _LENGTH), _after_name(head)) is not None


def _weights_beside(network: Source) -> Path:
    if network.framework is CAFFE:
        own = re.escape(network.path.stem) + r"\.caffemodel"
        patterns = [own, r".*\.caffemodel"]
    else:
        patterns = [re.escape(network.path.stem.removesuffix("-symbol")) + r"(-\d+)?\.params"]
    return _only_match(network.path, patterns, "weights", "name them with --weights FILE")


def _network_beside(weights: Source) -> Path:
    if weights.framework is CAFFE:
        patterns = [re.escape(weights.path.stem) + r"\.prototxt", r".*deploy.*\.prototxt", r".*\.prototxt"]
    else:
        patterns = [re.escape(re.sub(r"-\d+$", "", weights.path.stem)) + r"(-symbol)?\.json"]
    suffix = ".prototxt" if weights.framework is CAFFE else "-symbol.json"
    return _only_match(weights.path, patterns, "network", f"give the {suffix} file, and this one with --weights")


def _only_match(known: Path, patterns: list[str], wanted: str, remedy: str) -> Path:
    """The file beside `known` that the first pattern to match anything matches."""
    names = sorted(path.name for path in known.parent.iterdir() if not path.name.startswith("."))
    for pattern in patterns:
        matches = [name for name in names if re.fullmatch(pattern, name)]
        if len(matches) == 1:
            return known.with_name(matches[0])
        if matches:
            raise Error(f"the {wanted} of {known} could be any of {', '.join(matches)}; {remedy}")
    raise Error(f"cannot find the {wanted} of {known} in its folder; {remedy}")
