"""Imports torch once and forks the ranks of each launch, which gives them a common parent too."""

from __future__ import annotations

import os
import signal
import warnings

from .link import Link

_POLL_SECONDS = 0.02


def serve(link: Link) -> None:
    """Obeys the supervisor. It returns only in a child, which is then to become a rank."""
    # The threads that Python warns of are the idle pools of BLAS libraries, which expect a fork.
    warnings.filterwarnings("ignore", ".*multi-threaded.*fork", DeprecationWarning)
    ranks: dict[int, int] = {}
    link.send("ready")
    while True:
        while ranks and not link.has_message(_POLL_SECONDS):
            _report_exits(link, ranks)
        name, fields = link.receive()
        if name == "reap":
            _reap(ranks)
            link.send("reaped")
            continue
        for rank, environment in enumerate(fields["environments"]):
            pid = os.fork()
            if pid == 0:
                link.close()
                os.environ.update(environment)
                return
            ranks[pid] = rank


def _report_exits(link: Link, ranks: dict[int, int]) -> None:
    for pid in list(ranks):
        ended, status = os.waitpid(pid, os.WNOHANG)
        if ended:
            link.send("exited", rank=ranks.pop(pid), status=status)


def _reap(ranks: dict[int, int]) -> None:
    for pid in ranks:
        os.kill(pid, signal.SIGKILL)
    for pid in ranks:
        os.waitpid(pid, 0)
    ranks.clear()
