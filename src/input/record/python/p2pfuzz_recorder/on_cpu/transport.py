"""Sends and receives over Gloo, with what NCCL allows.

A batch has one handle. A rank may send to itself, and send a dense view. Tags select nothing. A
handle may be dropped: a later wait on its communicator, or a synchronize, completes its ops.

A send takes a copy and is done at once, as the host is on NCCL. So a program whose sends would
deadlock runs to its end, and the verdict comes from its whole schedule.
"""

import collections
import contextlib
import queue
import threading
from collections.abc import Callable, Hashable, Sequence
from typing import Any

import torch
import torch.distributed as dist
from torch.distributed import distributed_c10d as c10d

from ..dispatch import COMPUTE
from ..patch import Function, replace
from .groups import stands_in

Step = Callable[[], object]

_CPU = torch.device("cpu")
_TAG = 0


class _Post:
    """The steps that complete a post, in the order of its communicator."""

    def __init__(self, communicator: Hashable, steps: Sequence[Step]) -> None:
        self.communicator = communicator
        self.steps = list(steps)
        self.is_done = not steps
        if steps:
            _pending.setdefault(communicator, collections.deque()).append(self)
        # What has no steps of its own is still complete only after the earlier posts.
        waiting = _pending.get(communicator)
        self._latest = waiting[-1] if waiting else None

    def complete(self) -> None:
        was_watching = COMPUTE.pause()
        try:
            while self._latest is not None and not self._latest.is_done:
                _pending[self.communicator].popleft()._run()
            self._latest = None
        finally:
            COMPUTE.switch(was_watching)

    def _run(self) -> None:
        steps, self.steps, self.is_done, self._latest = self.steps, [], True, None
        for step in steps:
            step()


_pending: dict[Hashable, collections.deque[_Post]] = {}


class Work(dist.Work):  # type: ignore[misc]
    def __init__(self, communicator: Hashable, steps: Sequence[Step], result: object) -> None:
        super().__init__()
        self._post = _Post(communicator, steps)
        self._result = result

    def wait(self, timeout: object = None) -> bool:
        self._post.complete()
        return True

    def synchronize(self) -> None:
        self._post.complete()

    def block_current_stream(self) -> None:
        self._post.complete()

    def is_completed(self) -> bool:
        """Gloo can't be polled for a receive, so this waits."""
        self._post.complete()
        return True

    def result(self) -> object:
        return self._result

    def get_future(self) -> Any:
        self._post.complete()
        future = torch.futures.Future()
        future.set_result(self._result)
        return future


class _Thread(threading.local):
    batch: list[Step] | None = None


_thread = _Thread()


def post(communicator: Hashable, steps: Sequence[Step], result: object) -> Work | None:
    """Gives a handle for `steps`, unless they join an open batch."""
    if _thread.batch is None:
        return Work(communicator, steps, result)
    _thread.batch.extend(steps)
    return None


def as_bytes(tensor: torch.Tensor) -> torch.Tensor:
    """The memory of a dense tensor, in storage order."""
    if hasattr(tensor, "trigger_wait"):
        tensor = tensor.trigger_wait()
    dimensions = sorted(range(tensor.dim()), key=tensor.stride, reverse=True)
    in_storage_order = tensor.detach().permute(dimensions)
    if not in_storage_order.is_contiguous():
        raise ValueError("NCCL takes only tensors that are dense, with no gaps or overlaps")
    return in_storage_order.as_strided((tensor.numel(),), (1,)).view(torch.uint8)


class _Outbox:
    """Holds each send's handle until it is delivered, since Gloo cancels one that is dropped."""

    def __init__(self) -> None:
        self.handles: queue.SimpleQueue[Any] = queue.SimpleQueue()
        self.thread = threading.Thread(target=self._wait_for_each, daemon=True)
        self.thread.start()

    def _wait_for_each(self) -> None:
        for work, _group in iter(self.handles.get, None):
            # The peer has gone without receiving it, which the schedule shows.
            with contextlib.suppress(RuntimeError):
                work.wait()


_outbox: _Outbox | None = None
_to_self: dict[Any, collections.deque[torch.Tensor]] = collections.defaultdict(collections.deque)


def deliver_sends() -> None:
    """Ends a world. Its connections must stay open until the peers have what was sent."""
    global _outbox
    outbox, _outbox = _outbox, None
    if outbox is not None:
        outbox.handles.put(None)
        outbox.thread.join()
    _pending.clear()
    _to_self.clear()


def install() -> None:
    replace(dist.ProcessGroup, "send", _send)
    replace(dist.ProcessGroup, "recv", _recv)
    replace(dist.ProcessGroup, "_start_coalescing", _start_coalescing)
    replace(dist.ProcessGroup, "_end_coalescing", _end_coalescing)
    replace(c10d, "batch_isend_irecv", _batch_isend_irecv)
    for module in (torch.cpu, torch.cuda, torch.xpu, torch.accelerator):
        module.synchronize = _synchronize


def _synchronize(device: object = None) -> None:
    for waiting in list(_pending.values()):
        if waiting:
            waiting[-1].complete()


def _send(original: Function) -> Function:
    def send(group: Any, tensors: Any, peer: int, tag: int) -> Any:
        global _outbox
        if not stands_in(group):
            return original(group, tensors, peer, tag)
        was_watching = COMPUTE.pause()
        try:
            copy = as_bytes(tensors[0]).clone()
        finally:
            COMPUTE.switch(was_watching)
        if peer == group.rank():
            _to_self[group].append(copy)
        else:
            if _outbox is None or not _outbox.thread.is_alive():
                _outbox = _Outbox()
            _outbox.handles.put((original(group, [copy], peer, _TAG), group))
        return post((group, peer), (), tensors)

    return send


def _recv(original: Function) -> Function:
    def recv(group: Any, tensors: Any, peer: int, tag: int) -> Any:
        if not stands_in(group):
            return original(group, tensors, peer, tag)
        target = as_bytes(tensors[0])
        if peer != group.rank():
            return post((group, peer), [original(group, [target], peer, _TAG).wait], tensors)

        def take_own() -> None:
            if not _to_self[group]:
                raise RuntimeError("this rank receives from itself what it hasn't sent")
            # Through `data`, which keeps this from counting as a write by the program.
            target.data.copy_(_to_self[group].popleft())

        return post((group, peer), [take_own], tensors)

    return recv


def _start_coalescing(original: Function) -> Function:
    def start(group: Any, device: Any) -> None:
        if stands_in(group):
            _thread.batch = []
        else:
            original(group, _CPU)

    return start


def _end_coalescing(original: Function) -> Function:
    def end(group: Any, device: Any) -> Any:
        if not stands_in(group):
            return original(group, _CPU)
        steps, _thread.batch = _thread.batch or [], None
        return Work(group, steps, None)

    return end


def _batch_isend_irecv(original: Function) -> Function:
    def batch_isend_irecv(p2p_op_list: Any) -> Any:
        c10d._check_p2p_op_list(p2p_op_list)
        group = p2p_op_list[0].group or dist.group.WORLD
        if not stands_in(group) or _thread.batch is not None:
            return original(p2p_op_list)
        group._start_coalescing(_CPU)
        try:
            original(p2p_op_list)
            return [group._end_coalescing(_CPU)]
        finally:
            _thread.batch = None

    return batch_isend_irecv
