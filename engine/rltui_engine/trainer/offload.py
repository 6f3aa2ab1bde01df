"""Keeps tensors in host RAM while the sampler has the GPU."""

from __future__ import annotations

import weakref
from collections.abc import Iterable

import torch
from torch import Tensor

from rltui_engine.trainer.weights import local


class Offloader:
    """Moves tensors to host RAM and back.

    It empties and refills their storage in place, as FSDP does itself: `Module.to` would make new tensors,
    and leave FSDP's own views and the optimizer pointing at the old ones.
    """

    def __init__(self) -> None:
        self._host = torch.empty(0, dtype=torch.uint8)
        self._offloaded: list[tuple[torch.UntypedStorage, Tensor]] = []

    def offload(self, tensors: Iterable[Tensor]) -> None:
        if self._offloaded:
            return
        storages = [storage for tensor in tensors if (storage := local(tensor).untyped_storage()).nbytes()]
        if not storages:
            return
        sizes = [storage.nbytes() for storage in storages]
        is_cuda = storages[0].device.type == "cuda"
        if len(self._host) < sum(sizes):
            self._host = _host_buffer(sum(sizes), pinned=is_cuda)
        self._offloaded = list(zip(storages, self._host[: sum(sizes)].split(sizes), strict=True))
        for storage, place in self._offloaded:
            place.copy_(_as_bytes(storage), non_blocking=True)
        if is_cuda:
            torch.cuda.synchronize()
        for storage in storages:
            storage.resize_(0)

    def reload(self) -> None:
        for storage, place in self._offloaded:
            storage.resize_(len(place))
            _as_bytes(storage).copy_(place, non_blocking=True)
        self._offloaded = []


def _as_bytes(storage: torch.UntypedStorage) -> Tensor:
    return torch.empty(0, dtype=torch.uint8, device=storage.device).set_(storage)


def _host_buffer(size: int, pinned: bool) -> Tensor:
    buffer = torch.empty(size, dtype=torch.uint8)
    if pinned:
        # pin_memory=True would round the size up to a power of two.
        runtime = torch.cuda.cudart()
        torch.cuda.check_error(runtime.cudaHostRegister(buffer.data_ptr(), size, 0))
        weakref.finalize(buffer, _unpin, buffer.untyped_storage()).atexit = False
    return buffer


def _unpin(storage: torch.UntypedStorage) -> None:
    torch.cuda.synchronize()
    torch.cuda.cudart().cudaHostUnregister(storage.data_ptr())
