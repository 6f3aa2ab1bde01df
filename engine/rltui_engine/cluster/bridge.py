"""Carries weights from the trainers to workers that only generate, by broadcast and in bounded buckets."""

from __future__ import annotations

import pickle
from collections import deque
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from datetime import timedelta
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor

from rltui_engine.cluster.environment import RankInfo
from rltui_engine.compute.limits import WEIGHT_BUCKET_BYTES

ALIGNMENT = 256  # bytes; a sampler may compute from a bucket's tensors where they lie

Weights = Iterable[tuple[str, Tensor]]


class Bridge:
    """A process group of the first trainer and every sampler: gloo on CPUs, NCCL on GPUs.

    Each bucket follows a header with its tensors' names, shapes and types. An empty header ends the weights.
    """

    def __init__(self, info: RankInfo, store: dist.Store, device: torch.device, timeout: timedelta) -> None:
        self.role, self._device = info.role, device
        self._group: Any = None  # the other trainers only help to gather each weight
        if info.role == "sampler" or info.rank == 0:
            rank = info.peers.index(info.rank) + 1 if info.role == "sampler" else 0
            backend: Any = dist.ProcessGroupNCCL if device.type == "cuda" else dist.ProcessGroupGloo
            self._group = backend(dist.PrefixStore("bridge", store), rank, info.samplers + 1, timeout)
            self._broadcast(self._bytes(1))  # a broken link shows now, and not after the weights have loaded

    def send(self, weights: Weights) -> None:
        """Every trainer takes all the weights, also after a fault, so that they can still save together."""
        with _to_its_end(iter(weights)) as remaining:
            if self._group is None:
                return
            for bucket in buckets(remaining, WEIGHT_BUCKET_BYTES):
                self._send_header([(name, each.shape, each.dtype) for name, each in bucket])
                self._broadcast(self._packed([each for _, each in bucket]))
                bucket.clear()
            self._send_header([])

    @contextmanager
    def receive(self) -> Iterator[Weights]:
        """What the sampler leaves unread is received all the same, since the trainer would wait for that."""
        with _to_its_end(self._arriving()) as weights:
            yield weights

    def _arriving(self) -> Iterator[tuple[str, Tensor]]:
        while header := self._receive_header():
            sizes = [shape.numel() * dtype.itemsize for _, shape, dtype in header]
            bucket = self._broadcast(self._bytes(sum(map(_aligned, sizes))))
            for (name, shape, dtype), place in zip(header, _places(bucket, sizes), strict=True):
                yield name, place.view(dtype).view(shape)

    def _packed(self, tensors: list[Tensor]) -> Tensor:
        pieces = [each.detach().contiguous().view(-1).view(torch.uint8) for each in tensors]
        sizes = [len(each) for each in pieces]
        if len(pieces) == 1 and sizes[0] == _aligned(sizes[0]):
            return pieces[0].to(self._device)  # a tensor beyond the limit isn't copied
        bucket = self._bytes(sum(map(_aligned, sizes)))
        for place, piece in zip(_places(bucket, sizes), pieces, strict=True):
            place.copy_(piece)
        return bucket

    def _send_header(self, header: list[tuple[str, torch.Size, torch.dtype]]) -> None:
        data = torch.frombuffer(bytearray(pickle.dumps(header)), dtype=torch.uint8)
        self._broadcast(torch.tensor([len(data)], device=self._device))
        self._broadcast(data.to(self._device))

    def _receive_header(self) -> list[tuple[str, torch.Size, torch.dtype]]:
        size = int(self._broadcast(torch.tensor([0], device=self._device)))
        return pickle.loads(self._broadcast(self._bytes(size)).cpu().numpy().tobytes())

    def _broadcast(self, tensor: Tensor) -> Tensor:
        self._group.broadcast(tensor, 0).wait()
        return tensor

    def _bytes(self, count: int) -> Tensor:
        return torch.empty(count, dtype=torch.uint8, device=self._device)


def buckets(weights: Weights, limit: int) -> Iterator[list[tuple[str, Tensor]]]:
    """Runs of tensors of at most `limit` bytes in all. A larger tensor goes alone."""
    bucket: list[tuple[str, Tensor]] = []
    held = 0
    for name, tensor in weights:
        if bucket and held + _aligned(tensor.nbytes) > limit:
            yield bucket
            bucket, held = [], 0
        bucket.append((name, tensor))
        held += _aligned(tensor.nbytes)
    if bucket:
        yield bucket


def _aligned(size: int) -> int:
    return -(-size // ALIGNMENT) * ALIGNMENT


def _places(bucket: Tensor, sizes: list[int]) -> list[Tensor]:
    slots = bucket.split([_aligned(size) for size in sizes])
    return [slot[:size] for slot, size in zip(slots, sizes, strict=True)]


@contextmanager
def _to_its_end(weights: Iterator[tuple[str, Tensor]]) -> Iterator[Iterator[tuple[str, Tensor]]]:
    try:
        yield weights
    finally:
        deque(weights, maxlen=0)
