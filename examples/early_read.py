"""Gathers sharded weights, and uses them before it waits. docs/debugging.md records it."""

import os

import torch
import torch.distributed as dist

torch.cuda.set_device(int(os.environ["LOCAL_RANK"]))
dist.init_process_group("nccl")
inputs = torch.randn(4, 8 * dist.get_world_size(), device="cuda")
shard = torch.randn(8, 8, device="cuda")
weights = torch.empty(8 * dist.get_world_size(), 8, device="cuda")

handle = dist.all_gather_into_tensor(weights, shard, async_op=True)
output = inputs @ weights
handle.wait()

dist.destroy_process_group()
