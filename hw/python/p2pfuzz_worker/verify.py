"""Comparing every byte that a run's reads saw, and its guards, once the run is over."""

from __future__ import annotations

import ctypes
from collections.abc import Callable, Iterator
from typing import NamedTuple

import torch
from torch import Tensor

from .messages import Config, Diff, GuardHit, Run
from .payload import SHORT_BYTES, Payload

_memcmp = ctypes.CDLL(None).memcmp
_memcmp.argtypes = (ctypes.c_void_p, ctypes.c_void_p, ctypes.c_size_t)


class Snapshot(NamedTuple):
    """What one read saw."""

    read: int
    slot: int
    offset: int
    seen: Tensor
    expected: list[Run]


class Guards(NamedTuple):
    """The bytes around one slot. `front` may be empty."""

    slot: int
    slot_bytes: int
    front: Tensor
    back: Tensor


class Verifier:
    """Compares on the device, and brings only what differs to the host."""

    def __init__(self, payload: Payload, config: Config, on_progress: Callable[[], None]) -> None:
        self._payload = payload
        self._on_progress = on_progress
        """Each comparison waits for the device, and thousands of them would look like a hang."""
        self._config = config
        self._guard_byte = config["guard_byte"]
        shape = (config["guard_bytes"],)
        self._guard = torch.full(shape, self._guard_byte, dtype=torch.uint8, device=payload.device)

    def allocate(self, front: int, length: int) -> list[Tensor]:
        """One allocation in three parts: a guard, `length` bytes to be filled, and a guard."""
        sizes = (front, length, self._config["guard_bytes"])
        if length <= SHORT_BYTES:
            whole = self._guard.new_full((sum(sizes),), self._guard_byte)
            return list(whole.split_with_sizes(sizes))
        before, buffer, after = self._guard.new_empty(sum(sizes)).split_with_sizes(sizes)
        return [before.copy_(self._guard[:front]), buffer, after.copy_(self._guard)]

    def verify(
        self, snapshots: list[Snapshot], guards: list[Guards]
    ) -> tuple[list[Diff], list[GuardHit]]:
        """The earliest wrong reads and changed guards."""
        seen = [guard.back for guard in guards]
        seen += [guard.front for guard in guards if guard.front.numel()]
        wanted = [self._guard] * len(seen)
        doubtful = []
        for snapshot in snapshots:
            pieces = [self._payload.prepared(run) for run in snapshot.expected]
            ready = [piece for piece in pieces if piece is not None]
            if len(ready) == len(pieces):
                seen.append(snapshot.seen)
                wanted += ready
            else:
                doubtful.append(snapshot)
        # Nearly every run is clean, and one comparison settles all its short reads and its guards.
        hits = []
        if seen and not _same(torch.cat(seen), torch.cat(wanted)):
            doubtful = snapshots
            hits = [hit for hit in map(self._guard_hit, guards) if hit]
        diffs = [diff for diff in map(self.diff, doubtful) if diff]
        most = self._config["most_diffs"]
        return diffs[:most], hits[:most]

    def diff(self, snapshot: Snapshot) -> Diff | None:
        """How a snapshot differs from what was expected, if it does."""
        first, last, wrong_bytes = -1, -1, 0
        for start, wanted in self._chunks(snapshot.expected):
            self._on_progress()
            seen = snapshot.seen[start : start + wanted.numel()]
            if not _same(seen, wanted) and len(wrong := (seen != wanted).nonzero()):
                first = start + int(wrong[0]) if first < 0 else first
                last = start + int(wrong[-1])
                wrong_bytes += len(wrong)
        if wrong_bytes == 0:
            return None
        sample = snapshot.seen[first - first % 8 :][: self._config["sample_bytes"]].tolist()
        return Diff(
            read=snapshot.read,
            first=first,
            last=last,
            wrong_bytes=wrong_bytes,
            sample=sample,
            healed=False,
        )

    def _chunks(self, runs: list[Run]) -> Iterator[tuple[int, Tensor]]:
        """The bytes of `runs` a piece at a time, each with its offset from the first.

        Write 0 stands for bytes that may hold anything, and gives no pieces.
        """
        start = 0
        for run in runs:
            for done in range(
                0, run["len"] if run["write"]["id"] else 0, self._payload.chunk_bytes
            ):
                length = min(self._payload.chunk_bytes, run["len"] - done)
                yield start + done, self._payload.make(run["write"], run["offset"] + done, length)
            start += run["len"]

    def _guard_hit(self, guards: Guards) -> GuardHit | None:
        self._on_progress()
        wrong = (torch.cat([guards.front, guards.back]) != self._guard_byte).nonzero()
        if len(wrong) == 0:
            return None
        offset = int(wrong[0]) - guards.front.numel()
        offset += guards.slot_bytes if offset >= 0 else 0
        return GuardHit(slot=guards.slot, offset=offset, wrong_bytes=len(wrong))


def _same(a: Tensor, b: Tensor) -> bool:
    if a.is_cpu and a.numel() == b.numel():
        # There `torch.equal` takes one byte at a time.
        return bool(_memcmp(a.data_ptr(), b.data_ptr(), a.numel()) == 0)
    return bool(torch.equal(a, b))
