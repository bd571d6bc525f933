"""Work in other processes, so that it runs side by side and a crash or a hang costs only its own result.

The processes are spawned and import what they need by name, so the parent never loads PyTorch or CUDA.
"""

import contextlib
import faulthandler
import importlib
import multiprocessing
import os
import sys
import time
import traceback
from collections.abc import Mapping
from multiprocessing.connection import Connection
from typing import Any


class WorkerError(Exception):
    pass


def say(message: str) -> None:
    print(message, file=sys.stderr, flush=True)


def serve(connection: Connection, module: str, environment: Mapping[str, str]) -> None:
    os.environ.update(environment)
    faulthandler.enable()
    os.dup2(2, 1)  # Standard output is for the table, whatever the libraries print.
    subject: Any = None
    with contextlib.suppress(EOFError):
        while True:
            name, arguments, keep = connection.recv()
            try:
                result = getattr(subject or importlib.import_module(module), name)(*arguments)
                if keep:
                    subject, result = result, None
                connection.send((result, None))
            except Exception as error:
                traceback.print_exc()
                connection.send((None, f"{type(error).__name__}: {error}"))


class Worker:
    """A process that calls the functions of one module. `submit` starts a call and `result` waits for it."""

    def __init__(self, module: str, environment: Mapping[str, str], timeout: float) -> None:
        context = multiprocessing.get_context("spawn")
        self.connection, theirs = context.Pipe()
        self.process = context.Process(target=serve, args=(theirs, module, environment))
        self.process.start()
        theirs.close()
        self.timeout = timeout
        self.deadline = 0.0

    def submit(self, name: str, *arguments: object, keep: bool = False) -> None:
        """With `keep` the result stays in the worker, and later calls go to its methods."""
        self.deadline = time.monotonic() + self.timeout
        with contextlib.suppress(BrokenPipeError):  # `result` reports a process that has ended.
            self.connection.send((name, arguments, keep))

    def result(self) -> Any:
        if not self.connection.poll(max(self.deadline - time.monotonic(), 0)):
            self.process.kill()
            self.process.join(timeout=10)  # Until it has ended it holds its share of the GPU.
            raise WorkerError(f"no answer in {self.timeout:g} s")
        try:
            result, error = self.connection.recv()
        except (EOFError, ConnectionResetError):
            self.process.join()
            raise WorkerError(f"the process ended with status {self.process.exitcode}") from None
        if error:
            raise WorkerError(error)
        return result

    def call(self, name: str, *arguments: object) -> Any:
        self.submit(name, *arguments)
        return self.result()

    def dismiss(self) -> None:
        """Lets the process start to end, which takes seconds with PyTorch."""
        self.connection.close()

    def close(self) -> None:
        self.dismiss()
        self.process.join(timeout=10)
        self.process.kill()
        self.process.join()
