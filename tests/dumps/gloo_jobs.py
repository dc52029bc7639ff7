"""Runs a four-rank Gloo job with a known fault, and saves its Flight Recorder dumps.

Usage: gloo_jobs.py JOB FOLDER

Ranks dump from a thread once the job stands still, or where they catch an error.
"""

import os
import pickle
import sys
import tempfile
import threading
import time
from collections.abc import Callable
from datetime import timedelta
from pathlib import Path

import torch
import torch._inductor.codecache  # The first dump would import it, which takes seconds.
import torch.distributed as dist

RANKS = 4
STANDSTILL_SECONDS = 4


def exchange(rank: int) -> None:
    """Sends to the next rank and receives from the last, in one batch."""
    ops = [
        dist.P2POp(dist.isend, torch.ones(4), (rank + 1) % RANKS),
        dist.P2POp(dist.irecv, torch.ones(4), (rank - 1) % RANKS),
    ]
    for work in dist.batch_isend_irecv(ops):
        work.wait()


def sound(rank: int) -> None:
    one, many = torch.ones(2), torch.ones(2 * RANKS)
    parts = list(torch.ones(RANKS, 2))
    dist.broadcast(one, 1)
    dist.reduce(one, 2)
    dist.all_gather(parts, one)
    dist.all_gather_into_tensor(many, one)
    dist.reduce_scatter_tensor(one, many)
    dist.all_to_all_single(torch.ones(2 * RANKS), many)
    dist.gather(one, parts if rank == 0 else None, 0)
    dist.scatter(one, parts if rank == 3 else None, 3)
    dist.barrier()


def stopped(rank: int) -> None:
    if rank != 2:
        exchange(rank)
        dist.all_reduce(torch.ones(8))


def receive_first(rank: int) -> None:
    if rank >= 2:
        dist.recv(torch.ones(4), rank ^ 1)
        dist.send(torch.ones(4), rank ^ 1)
    dist.all_reduce(torch.ones(8))


def unwaited(rank: int) -> None:
    """Every message arrives, but no rank has waited for one."""
    works = [dist.isend(torch.ones(4), rank ^ 1), dist.irecv(torch.ones(4), rank ^ 1)]
    time.sleep(2 * STANDSTILL_SECONDS)
    del works


def tags_differ(rank: int) -> None:
    if rank == 0:
        dist.send(torch.ones(4), 1, tag=1)
    if rank == 1:
        dist.recv(torch.ones(4), 0, tag=2)
    dist.all_reduce(torch.ones(8))


def crashed(rank: int) -> None:
    if rank == 3:
        time.sleep(1)
        os._exit(1)
    dist.all_reduce(torch.ones(8))


def timed_out(rank: int) -> None:
    group = dist.new_group(timeout=timedelta(seconds=2))
    if rank != 2:
        dist.all_reduce(torch.ones(8), group=group)


JOBS: list[Callable[[int], None]] = [
    sound,
    stopped,
    receive_first,
    unwaited,
    tags_differ,
    crashed,
    timed_out,
]


def save(file: Path) -> None:
    """Stacks lose the paths of the machine that the job ran on."""
    dump = pickle.loads(torch._C._distributed_c10d._dump_fr_trace())  # type: ignore[attr-defined]
    for frame in (frame for entry in dump["entries"] for frame in entry["frames"]):
        _, found, within = frame["filename"].partition("/lib/python3")
        frame["filename"] = f"/usr{found}{within}" if found else "/srv/job/gloo_jobs.py"
    if not file.exists():
        file.write_bytes(pickle.dumps(dump, protocol=2))


def run_rank(rank: int, job: Callable[[int], None], store: str, file: Path) -> None:
    dist.init_process_group("gloo", f"file://{store}", rank=rank, world_size=RANKS)
    dist.all_reduce(torch.ones(8))
    exchange(rank)
    threading.Timer(STANDSTILL_SECONDS, save, [file]).start()
    threading.Timer(STANDSTILL_SECONDS + 3, os._exit, [0]).start()
    try:
        job(rank)
    except RuntimeError:
        save(file)
    threading.Event().wait()


def main() -> None:
    job = next(job for job in JOBS if job.__name__ == sys.argv[1].replace("-", "_"))
    folder = Path(sys.argv[2])
    folder.mkdir(parents=True)
    os.environ.update(GLOO_SOCKET_IFNAME="lo", TORCH_FR_BUFFER_SIZE="2000")
    with tempfile.TemporaryDirectory() as scratch:
        for rank in range(RANKS):
            if os.fork() == 0:
                run_rank(rank, job, f"{scratch}/store", folder / f"rank_{rank}")
        for _ in range(RANKS):
            os.wait()


if __name__ == "__main__":
    main()
