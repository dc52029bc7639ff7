"""After intel/torch-xpu-ops#3021. Sound. With `permuted`, its tensors aren't contiguous."""

import sys

import torch
import torch.distributed as dist

dist.init_process_group("gloo")
me, n = dist.get_rank(), dist.get_world_size()
heads = torch.stack([torch.full((4, 8), 10.0 * me + to) for to in range(n)])
if "permuted" in sys.argv:
    heads = heads.transpose(0, 1).contiguous().transpose(0, 1)
got = torch.empty_like(heads)
dist.all_to_all_single(got, heads)
print("RESULT", "right" if all(got[src].eq(10 * src + me).all() for src in range(n)) else "wrong")
dist.destroy_process_group()
