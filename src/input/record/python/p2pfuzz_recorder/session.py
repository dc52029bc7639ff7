"""What one rank has in flight, from `init_process_group` to its end, and the events that say so."""

from __future__ import annotations

import itertools
import os
import threading
import time
import weakref
from collections.abc import Sequence
from typing import Any, ClassVar

import torch
from torch.distributed import distributed_c10d as c10d

from . import memory
from .memory import Storage
from .sites import NOWHERE, Sites, quote
from .trace import Trace

WORLD = 0
MESSAGE_CHARS = 300
DEFAULT_CPU_STREAM = torch.cpu.current_stream()

# p2pfuzz knows these two by how they start: see notes.rs.
USER_STREAM = "user streams are not recorded; everything is listed as if on one stream"
OTHER_THREAD = "several threads communicate; their ops are listed in the order seen"


class Op:
    """A send, a receive or an operand of a collective that is not waited yet."""

    __slots__ = ("changes", "fingerprint", "storage", "tensor", "version")

    def __init__(self, storage: Storage, tensor: torch.Tensor) -> None:
        self.storage = storage
        self.tensor = tensor
        self.version = storage.version
        self.changes = storage.changes
        self.fingerprint: int | None = None

    def has_other_content(self) -> bool:
        """Than when it was posted, with no receive to explain that."""
        if self.storage.received_into:
            return False
        return memory.fingerprint(self.tensor) not in (self.fingerprint, None)


class Handle(weakref.ref[Any]):
    """A `Work` that the program holds. Holding it here too would hide a dropped handle."""

    __slots__ = ("address", "any_source", "collectives", "ops", "post", "wait_site", "waited")

    address: int
    post: int
    ops: Sequence[Op]
    waited: bool
    wait_site: int
    """Where it will be waited, if that is known: finding a site takes time."""
    any_source: Group | None
    collectives: Sequence[int]
    """The posts of the collectives that were coalesced with its batch."""


class Group(weakref.ref[Any]):
    """A process group."""

    __slots__ = ("members", "number")

    number: int
    members: dict[int, int]
    """The global rank for each of the group's own."""


def is_in_backward() -> bool:
    return bool(torch._C._current_graph_task_id() != -1)


class Session:
    current: ClassVar[Session | None] = None

    def __init__(self, world: Any) -> None:
        self.trace = Trace()
        self.here = Sites(self.trace).here
        self.next_number = itertools.count(WORLD + 1).__next__
        self.handles: dict[int, Handle] = {}
        self.unwaited_handles = 0
        self.gave_up = False
        self.in_flight: dict[int, Storage] = {}
        self.functional: dict[int, list[list[tuple[int, Sequence[Op]]]]] = {}
        """The posts that `wait_tensor` waits for, with their ops, by their result's address."""
        self._storages: dict[int, Storage] = {}
        self._groups: dict[int, Group] = {}
        self._notes: set[tuple[int, str]] = set()
        self._thread = threading.get_ident()
        self._add_group(world, WORLD, {rank: rank for rank in range(world.size())})
        self.trace.write(f'{{"start":[{world.rank()},{world.size()},{time.time_ns()}]}}\n')
        # It ends in the test's phase, as in "test_ring.py::test_two (call)".
        test = os.environ.get("PYTEST_CURRENT_TEST", "").rpartition(" (")[0]
        if test:
            self.trace.write(f'{{"test":{quote(test[:MESSAGE_CHARS])}}}\n')

    def note(self, text: str, topic: str = "") -> None:
        """Names something that a schedule can't say, once for each line that does it."""
        site = self.here()
        if (site, topic or text) not in self._notes:
            self._notes.add((site, topic or text))
            self.trace.write(f'{{"note":[{site},{quote(text)}]}}\n')

    def raised(self, post: int, error: BaseException) -> None:
        """`post` is the post that torch refused, or 0 if a wait raised the error."""
        message = f"{type(error).__name__}: {error}".splitlines()[0][:MESSAGE_CHARS]
        self.trace.write(f'{{"raised":[{post},{quote(message)}]}}\n')

    def group(self, process_group: Any) -> Group | None:
        """The group that the program is about to post in."""
        self._check_thread()
        known = self._groups.get(id(process_group))
        if known is not None and known() is process_group:
            return known
        ranks = c10d._world.pg_group_ranks.get(process_group)
        if ranks is None:
            self.note("ops on a group that torch.distributed didn't make are left out")
            return None
        number = self.next_number()
        name = quote(process_group.group_name)
        description = quote(process_group.group_desc[:MESSAGE_CHARS])
        self.trace.write(f'{{"group":[{number},{name},{sorted(map(int, ranks))},{description}]}}\n')
        members = {int(own): int(rank) for rank, own in ranks.items()}
        return self._add_group(process_group, number, members)

    def _add_group(self, process_group: Any, number: int, members: dict[int, int]) -> Group:
        group = self._groups[id(process_group)] = Group(process_group)
        group.number, group.members = number, members
        return group

    def _check_thread(self) -> None:
        # Autograd's threads take turns with the one that called `backward`.
        if threading.get_ident() != self._thread and not is_in_backward():
            self.note(OTHER_THREAD)

    def check_stream(self, tensor: torch.Tensor) -> None:
        if tensor.is_cpu:
            is_default = torch.cpu.current_stream() is DEFAULT_CPU_STREAM
        else:
            device = tensor.device
            is_default = tensor.is_meta or torch.accelerator.current_stream(device).stream_id == 0
        if not is_default:
            self.note(USER_STREAM)

    def launch(self, tensor: torch.Tensor) -> tuple[Op, str]:
        """Puts `tensor` in flight. Gives the JSON of its elements, and of whether they changed."""
        storage = self._storage(tensor.untyped_storage())
        region = memory.region(storage, tensor)
        # Every view shares this count of changes in place, which inference mode doesn't keep.
        version = None if tensor.is_inference() else tensor._version
        changed = "true" if version != storage.version else "false"
        storage.version = version
        storage.in_flight += 1
        self.in_flight[storage.address] = storage
        return Op(storage, tensor), f"{region},{changed}"

    def _storage(self, untyped: torch.UntypedStorage) -> Storage:
        address = untyped._cdata
        storage = self._storages.get(address)
        if storage is None:
            storage = self._storages[address] = Storage(untyped, self._storage_died)
            storage.address, storage.number = address, self.next_number()
            storage.in_flight = storage.changes = storage.version = 0
            storage.received_into = False
            self.trace.write(f'{{"storage":[{storage.number},{untyped.nbytes()}]}}\n')
        return storage

    def _storage_died(self, storage: Storage) -> None:
        del self._storages[storage.address]
        self.in_flight.pop(storage.address, None)
        self.trace.write(f'{{"free":{storage.number}}}\n')

    def land(self, ops: Sequence[Op]) -> None:
        for op in ops:
            op.storage.in_flight -= 1
            if op.storage.in_flight == 0:
                self.in_flight.pop(op.storage.address, None)

    def touch(self, tensor: torch.Tensor, writes: bool, exactly: bool = True) -> None:
        """Compute uses `tensor`: all its elements if `exactly`, or else some of them."""
        storage = self.in_flight.get(memory.address_of(tensor))
        if storage is None:
            return
        storage.changes += writes
        if tensor.is_nested:
            self.note("a nested tensor shares a buffer in flight; its use is left out")
            return
        kind, exact = "write" if writes else "read", "true" if exactly else "false"
        self.trace.write(f'{{"{kind}":[{self.here()},{memory.region(storage, tensor)},{exact}]}}\n')

    def hold(self, work: Any, post: int, ops: Sequence[Op]) -> Handle:
        handle = self.handles[id(work)] = Handle(work, self._handle_died)
        handle.address, handle.post, handle.ops = id(work), post, ops
        handle.waited, handle.any_source, handle.collectives = False, None, ()
        handle.wait_site = NOWHERE
        self.unwaited_handles += 1
        return handle

    def _handle_died(self, handle: Handle) -> None:
        self.handles.pop(handle.address, None)
        if not handle.waited:
            self.unwaited_handles -= 1
            self.trace.write(f'{{"drop":[{handle.post},{self.here()}]}}\n')

    def begin_wait(self, handle: Handle) -> None:
        for post in handle.collectives:
            self.list_wait(post)
        for op in handle.ops:
            if op.changes != op.storage.changes:
                continue
            # Another thread, compiled code and NumPy all write without passing the watch.
            if op.version is not None and op.version != op.tensor._version:
                self._written_unseen(op, op.tensor.nbytes == op.tensor.untyped_storage().nbytes())
            elif op.fingerprint is not None and op.has_other_content():
                self._written_unseen(op, certainly=True)
        site = handle.wait_site or self.here(own_frames=2)
        self.trace.write(f'{{"wait":[{handle.post},{site}]}}\n')

    def list_wait(self, post: int) -> None:
        """For a wait that the program doesn't make through a handle of this post."""
        self.trace.write(f'{{"wait":[{post},{self.here()}]}}\n"returned"\n')

    def end_wait(self, handle: Handle) -> None:
        self.trace.write('"returned"\n')
        self.settle(handle)

    def settle(self, handle: Handle) -> None:
        """Stops following the ops of `handle`, and lets go of their tensors."""
        if handle.waited:
            return
        handle.waited = True
        self.unwaited_handles -= 1
        self.land(handle.ops)
        handle.ops = ()

    def _written_unseen(self, op: Op, certainly: bool) -> None:
        """Unless `certainly`, the write may have been to another view of the op's storage."""
        if certainly:
            self.note("the write before this wait was noticed only here; its own line is unknown")
            self.touch(op.tensor, writes=True)
        else:
            self.note("some part of a buffer in flight was written unseen; that write is left out")
