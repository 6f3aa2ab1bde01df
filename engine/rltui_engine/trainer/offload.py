"""Keeps tensors in host RAM while the sampler has the GPU."""

from __future__ import annotations

import weakref
from collections.abc import Iterable

import torch
from torch import Tensor

from rltui_engine.trainer.weights import local


class Parking:
    """Empties and refills the tensors' storage in place, so FSDP's own views of it stay valid."""

    def __init__(self) -> None:
        self._host = torch.empty(0, dtype=torch.uint8)
        self._parked: list[tuple[torch.UntypedStorage, Tensor]] = []

    def park(self, tensors: Iterable[Tensor]) -> None:
        if self._parked:
            return
        storages = [storage for tensor in tensors if (storage := local(tensor).untyped_storage()).nbytes()]
        if not storages:
            return
        sizes = [storage.nbytes() for storage in storages]
        is_cuda = storages[0].device.type == "cuda"
        if len(self._host) < sum(sizes):
            self._host = _host_buffer(sum(sizes), pinned=is_cuda)
        self._parked = list(zip(storages, self._host[: sum(sizes)].split(sizes), strict=True))
        for storage, place in self._parked:
            place.copy_(_as_bytes(storage), non_blocking=True)
        if is_cuda:
            torch.cuda.synchronize()
        for storage in storages:
            storage.resize_(0)

    def fetch(self) -> None:
        for storage, place in self._parked:
            storage.resize_(len(place))
            _as_bytes(storage).copy_(place, non_blocking=True)
        self._parked = []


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
