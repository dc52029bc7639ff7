"""Issues the ops of real.rs on Gloo, with no filling and no checking.

Usage: bare.py EXCHANGES RANKS free|lockstep
"""

import json
import os
import sys
import tempfile
import time
from pathlib import Path

import torch
import torch.distributed as dist
import torch.multiprocessing


def read_exchanges(path, rank):
    for line in Path(path).read_text().splitlines():
        batched, *numbers = map(int, line.split())
        ops = []
        for start in range(0, len(numbers), 3):
            sender, receiver, elements = numbers[start : start + 3]
            if sender == rank:
                ops.append((dist.isend, torch.empty(elements), receiver))
            if receiver == rank:
                ops.append((dist.irecv, torch.empty(elements), sender))
        yield batched, ops


def time_exchanges(exchanges, lockstep):
    dist.barrier()
    start = time.perf_counter()
    for batched, ops in exchanges:
        if batched and ops:
            handles = dist.batch_isend_irecv([dist.P2POp(*op) for op in ops])
        else:
            handles = [post(tensor, peer) for post, tensor, peer in ops]
        for handle in handles:
            handle.wait()
        if lockstep:
            dist.barrier()
    dist.barrier()
    return time.perf_counter() - start


def run(rank, ranks, store, path, lockstep):
    torch.set_num_threads(1)
    dist.init_process_group("gloo", init_method=f"file://{store}", rank=rank, world_size=ranks)
    exchanges = list(read_exchanges(path, rank))
    time_exchanges(exchanges, False)  # warms up
    seconds = time_exchanges(exchanges, lockstep)
    if rank == 0:
        print(json.dumps({"seconds": seconds}), flush=True)
    dist.destroy_process_group()


if __name__ == "__main__":
    path, ranks, pace = sys.argv[1], int(sys.argv[2]), sys.argv[3]
    os.environ["GLOO_SOCKET_IFNAME"] = "lo"
    with tempfile.TemporaryDirectory() as folder:
        args = (ranks, f"{folder}/store", path, pace == "lockstep")
        torch.multiprocessing.start_processes(run, args, nprocs=ranks, start_method="fork")
