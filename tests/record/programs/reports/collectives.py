"""Mistakes in collectives, on two ranks. The argument names one."""

import sys

import torch
import torch.distributed as dist

dist.init_process_group("gloo")
rank, case = dist.get_rank(), sys.argv[1]
x = torch.full((8,), rank + 1.0)
if case == "kind":
    dist.all_reduce(x) if rank == 0 else dist.all_gather([torch.empty(8), torch.empty(8)], x)
if case == "dtype":
    dist.all_reduce(x.to(torch.bfloat16 if rank == 0 else torch.float16))
if case == "splits":
    dist.all_to_all_single(
        torch.zeros(6 if rank else 4), x[:4].clone(), [4, 2] if rank else [2, 2], [2, 2]
    )
if case == "read-early":
    gathered = torch.zeros(16)
    handle = dist.all_gather_into_tensor(gathered, x, async_op=True)
    _ = gathered @ gathered
    handle.wait()
if case == "new-group":
    if rank == 0:
        dist.new_group([0])
    dist.all_reduce(x, group=dist.new_group([0, 1]))
