"""Taking one run's steps, through torch's public API as an application would."""

from __future__ import annotations

import time
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor

from . import collectives
from .link import Link
from .messages import Collective, Diff, Formula, GuardHit, Op, Operand, Run, Step, Trouble, Write
from .payload import SHORT_BYTES, Payload
from .streams import HOST, Streams
from .verify import Guards, Snapshot, Verifier

LIBRARY_STEPS = {
    "single",
    "batch",
    "collective",
    "barrier",
    "wait",
    "drop",
    "sync",
    "sync_event",
    "sync_stream",
    "finish",
}
"""The steps that call the library under test, so that an exception from one is its error."""

STEPS_PER_MARK = 32
"""A long run marks its stream this often. A short one is left exactly as a program would run it."""

_LAST_TAG = 2**31 - 1


@dataclass
class Resources:
    """What outlives a run."""

    device: torch.device
    groups: list[dist.ProcessGroup]
    dtypes: dict[str, torch.dtype]
    payload: Payload
    streams: Streams
    verifier: Verifier
    operands: list[Tensor]
    """What each group's collectives reduce. One whose handle is dropped may still write to it."""
    link: Link
    no_floats: str | None
    """Why floats must not be sent, if they mustn't."""
    no_views: str | None
    """The same for views that aren't contiguous."""


class Execution:
    """The buffers, handles and snapshots of one run. Each step has a method of its name.

    Nothing but the `sync`s, `barrier` and `finish` makes the host wait for the device.
    """

    def __init__(
        self,
        resources: Resources,
        steps: list[Step],
        streams: list[int],
        formulas: dict[int, Formula],
    ) -> None:
        self._resources = resources
        self._streams, self._stream_of_step = resources.streams, streams
        self._events: dict[int, Any] = {}
        self._kept: list[Tensor] = []
        if streams:
            awaited = [it["stream"] for step in steps for it in step.values() if "stream" in it]
            self._streams.make_up_to(max(HOST, *streams, *awaited))
        self._is_finished = False
        self._buffers: dict[int, Tensor] = {}
        self._guards: dict[int, Guards] = {}
        self._snapshots: list[Snapshot] = []
        self._handles: dict[int, list[Any]] = {}
        self._waits_left = Counter(step["wait"]["post"] for step in steps if "wait" in step)
        self._streams.set_formulas(formulas)
        resources.payload.prepare(_runs_in(steps))

    def take(self, index: int, kind: str, operands: dict[str, Any]) -> None:
        """Takes the step with this index, on its stream."""
        if not self._stream_of_step:
            getattr(self, kind)(**operands)
            return
        # Another stream may use an empty buffer at once, so the host writes its guards.
        stream = HOST if operands.get("empty") else self._stream_of_step[index]
        self._streams.use(stream)
        getattr(self, kind)(**operands)
        if stream == HOST:
            self._streams[HOST].synchronize()

    def alloc(
        self, slot: int, len: int, front: int, write: Write, replaces: int | None, empty: bool
    ) -> None:
        # Whether it takes the storage that it `replaces` is up to torch's allocator, as for users.
        before, buffer, after = self._resources.verifier.allocate(front, len)
        self._streams.payload.fill(buffer, write, 0)
        self._buffers[slot] = buffer
        if empty and self._stream_of_step:
            # It is the host stream's storage, which torch would reuse without waiting for others.
            self._kept.append(buffer)
        self._guards[slot] = Guards(slot, len, before, after)

    def fill(self, slot: int, offset: int, len: int, write: Write) -> None:
        self._streams.payload.fill(self._bytes(slot, offset, len), write, offset)

    def read(self, read: int, slot: int, offset: int, len: int, expected: list[Run]) -> None:
        seen = self._bytes(slot, offset, len)
        # After `finish` no step changes a buffer, so a long one is compared where it lies.
        if not (self._is_finished and len > SHORT_BYTES):
            seen = seen.clone()
        self._snapshots.append(Snapshot(read, slot, offset, seen, expected))

    def free(self, slot: int) -> None:
        guards = self._guards[slot]
        self._guards[slot] = guards._replace(front=guards.front.clone(), back=guards.back.clone())
        del self._buffers[slot]

    def single(self, post: int, group: int, op: Op) -> None:
        call = dist.isend if op["send"] else dist.irecv
        handle = call(self._tensor(op), op["peer"], self._resources.groups[group], _tag(op))
        self._handles[post] = [handle]

    def batch(self, post: int, group: int, ops: list[Op]) -> None:
        members = [
            dist.P2POp(
                dist.isend if op["send"] else dist.irecv,
                self._tensor(op),
                op["peer"],
                self._resources.groups[group],
                _tag(op),
            )
            for op in ops
        ]
        self._handles[post] = dist.batch_isend_irecv(members)

    def collective(self, post: int, group: int, call: Collective | None) -> None:
        members = self._resources.groups[group]
        if call is None:
            handle = dist.all_reduce(self._resources.operands[group], group=members, async_op=True)
        else:
            source, target = (it and self._flat(it) for it in (call["input"], call["output"]))
            handle = collectives.start(call, source, target, members)
        self._handles[post] = [handle]

    def barrier(self, post: int, group: int) -> None:
        # Only an asynchronous one runs on the communicator's stream, behind its earlier posts.
        device = self._resources.device
        ids = None if device.type == "cpu" else [device.index]
        members = self._resources.groups[group]
        self._handles[post] = [dist.barrier(members, async_op=True, device_ids=ids)]

    def wait(self, post: int) -> None:
        for handle in self._handles[post]:
            handle.wait()
        self._waits_left[post] -= 1
        if self._waits_left[post] == 0:
            # A handle keeps its tensors alive, and would make a later `free` an empty gesture.
            del self._handles[post]

    def drop(self, post: int) -> None:
        self._handles.pop(post, None)

    def sync(self) -> None:
        device = self._resources.device
        if device.type != "cpu":
            torch.get_device_module(device).synchronize(device)

    def record(self, event: int) -> None:
        self._events[event] = self._streams[self._streams.current].record_event()

    def wait_event(self, event: int) -> None:
        if event in self._events:
            self._streams[self._streams.current].wait_event(self._events[event])

    def wait_stream(self, stream: int) -> None:
        self._streams[self._streams.current].wait_stream(self._streams[stream])

    def sync_event(self, event: int) -> None:
        if event in self._events:
            self._events[event].synchronize()

    def sync_stream(self, stream: int) -> None:
        self._streams[stream].synchronize()

    def sleep(self, micros: int) -> None:
        time.sleep(micros / 1e6)

    def finish(self) -> None:
        for handles in self._handles.values():
            for handle in handles:
                handle.wait()
            if len(self._handles) >= STEPS_PER_MARK:
                self.note_progress()
        self.sync()
        self._handles.clear()
        self._is_finished = True

    def note_progress(self) -> None:
        """Has the supervisor told once all that was queued so far has finished."""
        device = self._resources.device
        if device.type == "cpu":
            self._resources.link.note_progress()
        else:
            event = torch.get_device_module(device).Event()
            event.record()
            self._resources.link.expect(event.query)

    def verify(self) -> tuple[list[Diff], list[GuardHit]]:
        """The wrong reads and changed guards."""
        return self._resources.verifier.verify(self._snapshots, list(self._guards.values()))

    def healed(self, wrong_reads: set[int]) -> list[int]:
        """Those of `wrong_reads` whose memory is still allocated and now holds what it should."""
        self.sync()
        again = [
            old._replace(seen=self._bytes(old.slot, old.offset, old.seen.numel()))
            for old in self._snapshots
            if old.read in wrong_reads and old.slot in self._buffers
        ]
        return [new.read for new in again if self._resources.verifier.diff(new) is None]

    def _bytes(self, slot: int, offset: int, length: int) -> Tensor:
        buffer = self._buffers[slot]
        return buffer if length == buffer.numel() else buffer[offset : offset + length]

    def _flat(self, operand: Operand) -> Tensor:
        data = self._bytes(operand["slot"], operand["offset"], operand["len"])
        tensor = data.view(self._resources.dtypes[operand["dtype"]])
        if self._resources.no_floats and tensor.is_floating_point():
            raise Trouble("refused", f"{self._resources.no_floats}\nunset it, or send integers")
        return tensor

    def _tensor(self, op: Op) -> Tensor:
        tensor, view = self._flat(op), op["view"]
        if view is None:
            return tensor
        if self._resources.no_views:
            raise Trouble("refused", f"{self._resources.no_views}\nsend a contiguous copy")
        return tensor.as_strided(view["shape"], view["strides"])


def _tag(op: Op) -> int:
    if op["tag"] > _LAST_TAG:
        raise Trouble("refused", f"torch takes tags up to {_LAST_TAG}, not {op['tag']}")
    return op["tag"]


def _runs_in(steps: list[Step]) -> Iterator[Run]:
    for step in steps:
        if "read" in step:
            yield from step["read"]["expected"]
        elif "alloc" in step:
            yield {
                "write": step["alloc"]["write"],
                "offset": 0,
                "len": step["alloc"]["len"],
            }
        elif "fill" in step:
            yield step["fill"]
