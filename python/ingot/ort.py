"""Ingot as an execution provider of ONNX Runtime, which runs whatever Ingot leaves.

>>> session = ingot.ort.session("model.onnx", precision="fp16")
>>> outputs = session.run(None, {"images": images})
"""

import contextlib
import dataclasses
import functools
import logging
import os
import threading
from collections.abc import Callable, Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

from ingot import _core
from ingot._core import Error
from ingot._options import Model, source_of

__all__ = ["intercept", "library_path", "session"]

_NAME = "IngotExecutionProvider"
_PREFIX = f"ep.{_NAME.lower()}."
_OPTIONS = (
    "device",
    "precision",
    "workspace",
    "threads",
    "shapes",
    "min_subgraph_size",
    "exclude_operators",
    "engine_cache",
    "dump_subgraphs",
)
# A keyword that InferenceSession ignores. It tells `intercept` that the session has Ingot already.
_SETTLED = "has_ingot"
# Entries of a session's options: the names of the options that this module gave it, and whether `intercept` did.
_GIVEN = "ingot.given"
_INTERCEPTED = "ingot.intercepted"


@dataclasses.dataclass(eq=False)
class _Block:
    texts: dict[str, str]
    is_used: bool = False


_blocks: list[_Block] = []
_lock = threading.Lock()
_logger = logging.getLogger("ingot")


def library_path() -> str:
    """The provider's library, for `onnxruntime.register_execution_provider_library`."""
    path = Path(_core.__file__).with_name("libingot_ort.so")
    if not path.exists():
        raise Error(
            "this copy of Ingot was built without ONNX Runtime's headers, so it has no provider; "
            "build it again with them, as docs/onnxruntime.md describes"
        )
    return str(path)


def session(model: Model, *, sess_options: Any = None, **options: Any) -> Any:
    """An `onnxruntime.InferenceSession` in which Ingot runs all that it can.

    `model` is a path, bytes or an `onnx.ModelProto`. The provider is added to `sess_options`, if they are given.
    The options are `device`, `precision` and `workspace` as for `ingot.build`; `shapes`, such as
    {"batch": "1..8..32"}; `min_subgraph_size`; `exclude_operators`; and the folders `engine_cache` and
    `dump_subgraphs`. One that is not given is taken from its variable, such as INGOT_PRECISION.
    """
    source, is_path = source_of(model)
    chosen = _with_provider(sess_options, _texts(options))
    given = os.fsdecode(source) if is_path else source
    return _runtime().InferenceSession(given, chosen, enable_fallback=False, **{_SETTLED: True})


@contextlib.contextmanager
def intercept(**options: Any) -> Iterator[None]:
    """Gives Ingot, with these options of `session`, to each `InferenceSession` that any thread makes meanwhile.

    It is for a package that opens its own sessions. Ingot takes the place of the providers that the package asks for.
    Where blocks overlap, the newest decides.
    """
    block = _Block(_texts(options))
    kind = _runtime().InferenceSession
    with _lock:
        if not _blocks:
            kind.__init__ = _intercepting(kind.__init__)
        _blocks.append(block)
    try:
        yield
    finally:
        with _lock:
            _blocks.remove(block)
            if not _blocks:
                kind.__init__ = kind.__init__.__wrapped__
    if not block.is_used:
        _logger.warning(
            "no session was made inside ingot.ort.intercept, so none has Ingot; "
            "if the package opens its models at first use, make that first call inside the block too"
        )


def _intercepting(original: Callable[..., None]) -> Callable[..., None]:
    @functools.wraps(original)
    def initialise(self: Any, path_or_bytes: Any, sess_options: Any = None, *given: Any, **others: Any) -> None:
        newest = _blocks[-1:]
        if not newest or others.get(_SETTLED):
            return original(self, path_or_bytes, sess_options, *given, **others)
        newest[0].is_used = True
        others.update(providers=None, provider_options=None, enable_fallback=False)
        return original(self, path_or_bytes, _with_provider(sess_options, newest[0].texts, True), **others)

    return initialise


def _runtime() -> Any:
    try:
        import onnxruntime
    except ImportError as error:
        raise Error(f"cannot import ONNX Runtime ({error}); pip install 'onnxruntime>=1.24'") from error
    if tuple(map(int, onnxruntime.__version__.split(".")[:2])) < (1, 24):
        raise Error(f"ONNX Runtime is {onnxruntime.__version__}, which is too old; pip install 'onnxruntime>=1.24'")
    return onnxruntime


def _texts(options: Mapping[str, Any]) -> dict[str, str]:
    for name in options.keys() - set(_OPTIONS):
        raise Error(f'there is no option "{name}"; choose from {", ".join(_OPTIONS)}')
    return {name: _text(value) for name, value in options.items() if value is not None}


def _text(value: object) -> str:
    if isinstance(value, str | bytes | os.PathLike):
        return os.fsdecode(value)
    if isinstance(value, Mapping):
        return ",".join(f"{name}={shape}" for name, shape in value.items())
    return ",".join(map(str, value)) if isinstance(value, Iterable) else str(value)


def _devices() -> dict[str, Any]:
    """By Ingot's names for them. It registers the library, unless the program has."""
    runtime = _runtime()
    with _lock:
        if not any(device.ep_name == _NAME for device in runtime.get_ep_devices()):
            runtime.register_execution_provider_library(_NAME, library_path())
    return {device.ep_metadata["device"]: device for device in runtime.get_ep_devices() if device.ep_name == _NAME}


def _resolved(name: str, devices: Mapping[str, Any]) -> str:
    if name != "auto":
        return "cuda:0" if name == "cuda" else name
    gpus = [each for each in devices if each != "cpu"]
    if not gpus:
        _logger.warning("using the CPU, since there is no usable GPU; `ingot doctor` says why")
    return gpus[0] if gpus else "cpu"


def _entry(sess_options: Any, key: str) -> str:
    try:
        return str(sess_options.get_session_config_entry(key))
    except RuntimeError:
        return ""


def _with_provider(sess_options: Any, texts: Mapping[str, str], is_intercepted: bool = False) -> Any:
    runtime = _runtime()
    if sess_options is None:
        sess_options = runtime.SessionOptions()
    if not isinstance(sess_options, runtime.SessionOptions):
        raise Error(f"sess_options must be an onnxruntime.SessionOptions, not {type(sess_options).__name__}")
    devices = _devices()
    device = _resolved(texts.get("device") or os.environ.get("INGOT_DEVICE") or "auto", devices)
    texts = {**texts, "device": device}

    earlier = _entry(sess_options, _GIVEN)
    if not earlier:
        # The host's provider takes any name, and says what is wrong with one that is not there.
        sess_options.add_provider_for_devices([devices.get(device, devices["cpu"])], texts)
    elif (used := _entry(sess_options, _PREFIX + "device")) != device:
        raise Error(f"these SessionOptions have been used for {used}; make new ones for {device}")

    # SessionOptions can neither be copied nor lose a provider, but their entries can change.
    entries = {_PREFIX + name: texts.get(name, "") for name in {*texts, *earlier.split()}}
    entries |= {_GIVEN: " ".join(sorted(texts)), _INTERCEPTED: "1" if is_intercepted else ""}
    for key, text in entries.items():
        if _entry(sess_options, key) != text:
            sess_options.add_session_config_entry(key, text)
    return sess_options
