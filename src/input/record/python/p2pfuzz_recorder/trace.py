"""The file that one rank's events go to, a line of JSON each."""

import contextlib
import fcntl
import mmap
import os
import tempfile
import threading

from . import TRACES

WINDOW_BYTES = 1 << 18


class Trace:
    """Writes through a sliding memory map.

    That takes no system call for an event, holds a fixed amount of memory, and loses nothing when
    the process is killed. The unused end of each window stays zero.
    """

    def __init__(self) -> None:
        self._file, _ = tempfile.mkstemp(suffix=".trace", dir=TRACES)
        # p2pfuzz waits for this lock, in case the command ends before its ranks do.
        with contextlib.suppress(OSError):
            fcntl.flock(self._file, fcntl.LOCK_EX)
        self._size = 0
        self._lock = threading.RLock()
        self._window = self._next_window(WINDOW_BYTES)

    def write(self, event: str) -> None:
        line = event.encode()
        try:
            self._window.write(line)
        except ValueError:
            self._slide(line)

    def close(self) -> None:
        """Ignores every later event."""
        if self._file >= 0:
            file, self._file = self._file, -1
            self._window.close()
            with contextlib.suppress(OSError):
                os.close(file)

    def _slide(self, line: bytes) -> None:
        if self._file < 0:
            return
        with self._lock:
            try:
                self._window = self._next_window(WINDOW_BYTES * (1 + len(line) // WINDOW_BYTES))
                self._window.write(line)
            except OSError:
                # The disk is full. The program goes on, and its trace reads as cut off.
                self.close()

    def _next_window(self, size: int) -> mmap.mmap:
        start, self._size = self._size, self._size + size
        # Writing to a page that the disk has no room for would kill the program.
        os.posix_fallocate(self._file, start, size)
        return mmap.mmap(self._file, size, offset=start)
