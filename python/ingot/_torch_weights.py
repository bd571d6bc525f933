"""Keeps engines true to the weights that they hold as constants.

Dynamo passes weights to a graph as arguments, and uses one graph for every instance of a module. A tensor's version
does not show every write: `weight.data` counts apart, and inference tensors do not count. So a weight's storage is
marked copy-on-write. No copy of it exists, and none is ever made, but any access through PyTorch that could write
clears the mark. A digest then tells a write from a look. Dynamo skips its guards on a weight that is still the same
object, so layouts are checked here too.
"""

import collections
import dataclasses
import hashlib
import threading
import weakref
from collections.abc import Callable, Mapping, Sequence
from typing import Any, Generic, TypeVar

import torch
from torch._C._dynamo.guards import TensorGuards

Runner = TypeVar("Runner")

# A weight becomes an input of the engine once it has cost this much with no calm run of calls in between.
_MOST_COST = 12
_BUILD_COST = 4
_DIGEST_COST = 1
_CALM_CALLS = 16

_FOREIGN = "are in shared, mapped or NumPy's memory, which hides writes (`p.data = p.data.clone()` moves one out)"

_is_marked = torch._C._is_cow_tensor
_address = torch._C._data_address
_offset = torch.Tensor.storage_offset


@dataclasses.dataclass(eq=False)
class _Contents:
    """What one storage holds. It ends when that changes, or with the storage."""

    digest: bytes
    digests_taken: int = 1
    has_ended: bool = False
    builds: "weakref.WeakSet[_Build[Any]]" = dataclasses.field(default_factory=weakref.WeakSet)

    def end(self) -> None:
        """The collector calls this, in any thread and at any time, so it takes no lock."""
        self.has_ended = True
        for build in list(self.builds):
            build.runner = None


@dataclasses.dataclass(eq=False)
class _Build(Generic[Runner]):
    runner: Runner | None
    constants: dict[int, tuple[_Contents, object]]  # By the weight's place, with its layout in the storage.
    loose: list[int]


class _Storages:
    """One for the process, since a storage has one mark however many engines hold it."""

    def __init__(self) -> None:
        self.lock = threading.RLock()
        self.markings = 0  # While this stands still, a marked storage at a known address is unchanged.
        self._known: weakref.WeakKeyDictionary[Any, tuple[_Contents, Any]] = weakref.WeakKeyDictionary()

    def contents(self, tensor: Any) -> _Contents | None:
        """None for memory that PyTorch did not allocate, which cannot be marked."""
        storage = tensor.untyped_storage()
        known, finalizer = self._known.get(storage, (None, None))
        if known is not None and _is_marked(tensor):
            return known
        self.markings += 1
        digest = _mark_and_digest(tensor)
        if known is not None and known.digest == digest:
            known.digests_taken += 1
            return known
        if finalizer is not None:
            finalizer()
            del self._known[storage]
        if digest is None:
            return None
        found = _Contents(digest)
        self._known[storage] = found, weakref.finalize(storage, found.end)
        return found


def _mark_and_digest(tensor: Any) -> bytes | None:
    try:
        torch._lazy_clone(tensor.detach())
    except RuntimeError:
        return None
    whole = torch.empty(0, dtype=torch.uint8, device=tensor.device).set_(tensor.untyped_storage())
    digest = hashlib.sha256()
    for piece in whole.split(1 << 24):
        digest.update(host_copy(piece).numpy())
    return digest.digest()


def host_copy(tensor: Any) -> Any:
    """Reading through NumPy or a pointer would clear the mark."""
    return tensor.detach().to("cpu", copy=True, memory_format=torch.contiguous_format)


_storages = _Storages()


class Engines(Generic[Runner]):
    """One part's engines: one for each set of weights that is alive."""

    def __init__(self, build: Callable[[Mapping[int, Any]], Runner], remark: Callable[[str], None]) -> None:
        self._build = build
        self._remark = remark
        self._builds: list[_Build[Runner]] = []
        self._seen: dict[tuple[Any, ...], tuple[int, _Build[Runner], Any]] = {}
        self._restless: set[int] = set()
        self._constant: Sequence[int] | None = None  # The places of the others, if any is restless.
        self._costs: collections.Counter[int] = collections.Counter()
        self._calm_calls = 0

    def only(self) -> tuple[Runner, list[int]] | None:
        """What `find` gives if nothing has changed, where there is one set of weights."""
        builds = self._builds[:2]
        runner = builds[0].runner if len(builds) == 1 else None
        return None if runner is None else (runner, builds[0].loose)

    def find(self, weights: Sequence[Any]) -> tuple[Runner, list[int]]:
        """An engine that is right for these weights, and the places of those that it takes as inputs."""
        watched = weights if self._constant is None else [weights[index] for index in self._constant]
        markings, build, layouts = self._seen.get(_identity(watched), (-1, None, None))
        runner = None if build is None else build.runner
        # The count is read last, since another thread raises it before it marks.
        if (
            build is not None
            and runner is not None
            and layouts is not None
            and layouts.check(*watched)
            and all(map(_is_marked, watched))
            and markings == _storages.markings
        ):
            self._calm_calls += 1
            return runner, build.loose
        with _storages.lock:
            return self._settle(weights)

    def _settle(self, weights: Sequence[Any]) -> tuple[Runner, list[int]]:
        found: dict[int, tuple[_Contents, object]] = {}
        costs: dict[int, int] = {}
        for index, weight in enumerate(weights):
            if index in self._restless:
                continue
            was_marked = _is_marked(weight)
            if (contents := _storages.contents(weight)) is None:
                self._loosen(index, _FOREIGN)
                continue
            found[index] = contents, (_offset(weight), weight.shape, weight.stride(), weight.dtype, weight.is_neg())
            if not was_marked and contents.digests_taken > 1:
                costs[index] = _DIGEST_COST
        for stale in [build for build in self._builds if build.runner is None]:
            self._builds.remove(stale)
            costs |= {index: _BUILD_COST for index, (contents, _) in stale.constants.items() if contents.has_ended}
        self._charge(costs)
        constants = {index: entry for index, entry in found.items() if index not in self._restless}

        build = next((build for build in self._builds if build.constants == constants), None)
        runner = None if build is None else build.runner
        if build is None or runner is None:
            runner = self._build({index: host_copy(weights[index]) for index in constants})
            build = _Build(runner, constants, sorted(self._restless))
            for contents, _ in constants.values():
                contents.builds.add(build)
            self._builds = [*(other for other in self._builds if other.loose == build.loose), build]
        self._constant = list(constants) if self._restless else None
        seen = {key: entry for key, entry in self._seen.items() if entry[0] == _storages.markings}
        self._seen = {key: entry for key, entry in seen.items() if entry[1] in self._builds}
        watched = [weights[index] for index in constants]
        layouts = TensorGuards(*watched, dynamic_dims_sizes=None, dynamic_dims_strides=None)
        self._seen[_identity(watched)] = _storages.markings, build, layouts
        return runner, build.loose

    def _charge(self, costs: Mapping[int, int]) -> None:
        if not costs:
            return
        if self._calm_calls >= _CALM_CALLS:
            self._costs.clear()
        self._calm_calls = 0
        self._costs.update(costs)
        for index in costs:
            if self._costs[index] >= _MOST_COST:
                self._loosen(index, "keep being changed, replaced or opened for writing")

    def _loosen(self, index: int, why: str) -> None:
        self._restless.add(index)
        self._remark(f"some weights {why}; the engine reads them at each call, which is slower")


def _identity(weights: Sequence[Any]) -> tuple[Any, ...]:
    return *map(_address, weights), *map(_offset, weights)
