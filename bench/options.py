"""The options that the commands share."""

import argparse
from pathlib import Path

from bench import machine


def positive(text: str) -> int:
    if int(text) < 1:
        raise argparse.ArgumentTypeError("must be at least 1")
    return int(text)


def make_parser(program: str, description: str | None, output: str, device: bool = True) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(program, description=description)
    add = parser.add_argument
    if device:
        add("--device", choices=["cuda", "cpu"], default=machine.default_device(), help="default here: %(default)s")
    add("--models", type=Path, metavar="DIR", help="keep the exported models here, and reuse those that are")
    add("--json", type=Path, metavar="FILE", default=Path("build", output), help="default: %(default)s")
    add("--timeout", type=positive, metavar="SECONDS", default=900, help="for any one step; default: %(default)s")
    return parser
