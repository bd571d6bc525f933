"""`python -m ingot.convert FILE -o model.onnx`, the command line of the function `ingot.convert`."""

import argparse
import logging
import os
import signal
import sys
import types

from ingot import _convert
from ingot._convert_process import DifferenceError, MachineError
from ingot._core import Error

__all__: list[str] = []


class _CallableModule(types.ModuleType):
    """Importing this module puts it in the place of the function with the same name, so it must serve as that too."""

    __call__ = staticmethod(_convert.convert)


def _named_shape(text: str) -> tuple[str, str]:
    name, _, shape = text.rpartition("=")
    if not name:
        raise argparse.ArgumentTypeError(f"give a name and a shape, such as data=1x3x224x224, not {text!r}")
    return name, shape


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="python -m ingot.convert",
        description="Convert a TensorFlow, Keras, TensorFlow Lite, Caffe or MXNet model to ONNX, and check the result.",
        epilog="Exit status: 0 done, 1 the check found a difference, 2 bad usage or input, 3 the machine failed.",
        allow_abbrev=False,
    )
    add = parser.add_argument
    add("model", metavar="FILE", help="the model's file, or a SavedModel's folder")
    add("-o", "--output", required=True, metavar="MODEL.onnx", help="the file to write")
    add("--python", metavar="PATH", help="the interpreter of the environment that has the converter")
    add("--weights", metavar="FILE", help="the .caffemodel or .params file, if its name does not tell")
    add(
        "--shape",
        action="append",
        default=[],
        type=_named_shape,
        metavar="NAME=1x3x224x224",
        help="an input's shape: required for MXNet, and otherwise used by the check",
    )
    add("--output-node", action="append", default=[], metavar="NAME", help="an output of a frozen GraphDef")
    add("--no-check", action="store_true", help="do not run the result or compare it with its source")
    return parser


def _main() -> int:
    arguments = _parser().parse_args()
    logging.basicConfig(format="notice: %(message)s")
    # Unwinding ends the converter and removes its files.
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, lambda received, _: sys.exit(128 + received))
    try:
        largest_error = _convert.convert(
            arguments.model,
            arguments.output,
            python=arguments.python,
            weights=arguments.weights,
            shapes=dict(arguments.shape),
            output_nodes=arguments.output_node,
            check=not arguments.no_check,
        )
    except Error as error:
        print(f"error: {error}", file=sys.stderr)
        return 1 if isinstance(error, DifferenceError) else 3 if isinstance(error, MachineError) else 2
    verdict = "not checked" if largest_error is None else f"relative error {largest_error:.2g} against its source"
    # A path need not be valid text.
    sys.stdout.buffer.write(os.fsencode(f"wrote {arguments.output} ({verdict})\n"))
    return 0


if __name__ == "__main__":
    sys.exit(_main())
sys.modules[__name__].__class__ = _CallableModule
