"""The connection to the supervisor. The process ends when it does."""

from __future__ import annotations

import contextlib
import json
import os
import select
import signal
import socket
import struct
import threading
import time
from collections.abc import Callable
from typing import Any, NoReturn

VERSION = 2
HEARTBEAT_MILLIS = 40
PLACE_VARIABLES = [
    ("P2PFUZZ_RANK", "P2PFUZZ_SIZE"),
    ("RANK", "WORLD_SIZE"),
    ("OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE"),
    ("PMI_RANK", "PMI_SIZE"),
    ("SLURM_PROCID", "SLURM_NTASKS"),
]

_HEADER = struct.Struct("<I")
_encode = json.JSONEncoder(separators=(",", ":")).encode


class Link:
    """Connects to the supervisor and says hello."""

    def __init__(self) -> None:
        self.step: int | None = None
        """The step that the host is in, while a run is busy."""
        self._queued: set[Callable[[], bool]] = set()
        """For each mark in the run's queued work: whether it has been reached."""
        self._socket = _connect(os.environ["P2PFUZZ_CONNECT"])
        self._sending = threading.RLock()
        self._signals: int | None = None
        """A pipe that gets a byte for each SIGCONT, once the link is watched."""
        rank, size = _place()
        self.send(
            "hello",
            version=VERSION,
            secret=os.environ["P2PFUZZ_SECRET"],
            rank=rank,
            size=size,
            host=socket.gethostname(),
            pid=os.getpid(),
        )

    @property
    def address(self) -> str | None:
        """This machine's address as the supervisor sees it, unless all ranks are local."""
        if self._socket.family == socket.AF_UNIX:
            return None
        return str(self._socket.getsockname()[0])

    def send(self, name: str, **fields: object) -> None:
        body = _encode({name: fields}).encode()
        with self._sending:
            try:
                self._socket.sendall(_HEADER.pack(len(body)) + body)
            except OSError:
                _end()

    def end_run(self, name: str, **fields: object) -> None:
        """Sends a run's last message, which no heartbeat follows."""
        with self._sending:
            self.step = None
            self._queued = set()
            self._report_continued()
            self.send(name, **fields)

    def expect(self, is_finished: Callable[[], bool]) -> None:
        """Counts it as progress when some queued work finishes while the host waits."""
        self._queued.add(is_finished)

    def note_progress(self) -> None:
        """Counts as progress what the host has just done within one step."""
        self.expect(_at_once)

    def receive(self) -> tuple[str, Any]:
        (length,) = _HEADER.unpack(self._read(_HEADER.size))
        ((name, fields),) = json.loads(self._read(length)).items()
        return name, fields

    def has_message(self, seconds: float) -> bool:
        return bool(select.select([self._socket], [], [], seconds)[0])

    def share(self, key: str, value: str | None) -> str:
        """Gives every rank the value that one of them brings."""
        if value is not None:
            self.send("put", key=key, value=value)
            return value
        self.send("get", key=key)
        return str(self.receive()[1]["value"])

    def watch(self) -> None:
        """From now on reports the step of a busy run, and ends even from inside a hung call."""
        _send_output_to_own_pipe()
        # Python would run a handler only after the call that the main thread is in.
        self._signals, writer = os.pipe2(os.O_NONBLOCK | os.O_CLOEXEC)
        signal.set_wakeup_fd(writer, warn_on_full_buffer=False)
        signal.signal(signal.SIGCONT, lambda *_: None)
        threading.Thread(target=self._watch, daemon=True).start()
        threading.Thread(target=self._watch_queue, daemon=True).start()

    def linger(self) -> NoReturn:
        """Stays until the supervisor hangs up, so that no peer is blamed for losing this rank."""
        while True:
            self.receive()

    def close(self) -> None:
        self._socket.close()

    def _watch(self) -> None:
        hangup = select.poll()
        hangup.register(self._socket, select.POLLRDHUP)
        while not hangup.poll(HEARTBEAT_MILLIS):
            with self._sending:
                self._report_continued()
                if self.step is not None:
                    self.send("at", step=self.step)
        _end()

    def _watch_queue(self) -> None:
        """Asking a device may block, so the heartbeat's thread doesn't."""
        while True:
            step = self.step
            time.sleep(HEARTBEAT_MILLIS / 1000)
            queued = self._queued
            if step is None or step != self.step:
                continue
            finished = set()
            # A device's error is for the host's own next call to report.
            with contextlib.suppress(RuntimeError):
                finished = {is_finished for is_finished in queued.copy() if is_finished()}
            queued -= finished
            with self._sending:
                if finished and self.step is not None:
                    self.send("draining")

    def _report_continued(self) -> None:
        with contextlib.suppress(BlockingIOError):
            if self._signals is not None and signal.SIGCONT in os.read(self._signals, 256):
                self.send("continued")

    def _read(self, length: int) -> bytes:
        data = b""
        while len(data) < length:
            try:
                more = self._socket.recv(length - len(data), socket.MSG_WAITALL)
            except OSError:
                _end()
            if not more:
                _end()
            data += more
        return data


def _at_once() -> bool:
    return True


def _end() -> NoReturn:
    # No exit handler may run: those of a hung communicator hang too.
    os._exit(0)


def _send_output_to_own_pipe() -> None:
    """Without a pipe of its own, a rank's output goes where its parent's does."""
    with contextlib.suppress(KeyError, OSError):
        path = os.path.join(os.environ["P2PFUZZ_OUTPUT"], str(_place()[0]))
        pipe = os.open(path, os.O_WRONLY | os.O_NONBLOCK)
        os.set_blocking(pipe, True)
        for stream in (1, 2):
            os.dup(stream)  # A launcher takes the end of a rank's output for the end of the rank.
            os.dup2(pipe, stream)


def _connect(address: str) -> socket.socket:
    scheme, _, place = address.partition(":")
    if scheme == "unix":
        connection = socket.socket(socket.AF_UNIX)
        connection.connect(place)
        return connection
    host, _, port = place.rpartition(":")
    connection = socket.create_connection((host.strip("[]"), int(port)))
    connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return connection


def _place() -> tuple[int, int]:
    for rank, size in PLACE_VARIABLES:
        if rank in os.environ and size in os.environ:
            return int(os.environ[rank]), int(os.environ[size])
    return 0, 1
