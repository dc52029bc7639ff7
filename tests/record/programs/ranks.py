"""Runs the function that the command line names on forked Gloo ranks."""

import multiprocessing
import os
import sys
import tempfile

import torch
import torch.distributed as dist


def _rank(function, rank, ranks, store):
    torch.set_num_threads(1)
    dist.init_process_group("gloo", init_method=f"file://{store}", rank=rank, world_size=ranks)
    function(rank)


def launch(function, ranks=2, method="fork"):
    os.environ["GLOO_SOCKET_IFNAME"] = "lo"
    os.environ["RECORDER"] = str(os.getppid())
    context = multiprocessing.get_context(method)
    with tempfile.TemporaryDirectory() as folder:
        store = os.path.join(folder, "store")
        processes = [
            context.Process(target=_rank, args=(function, rank, ranks, store))
            for rank in range(ranks)
        ]
        for process in processes:
            process.start()
        for process in processes:
            process.join()
    if any(process.exitcode for process in processes):
        sys.exit(1)


def main(functions):
    """The arguments are the function's name, and then perhaps the ranks and the start method."""
    name, *rest = sys.argv[1:]
    launch(functions[name], *map(int, rest[:1]), *rest[1:])
