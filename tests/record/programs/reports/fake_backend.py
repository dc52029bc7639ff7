"""A sound send and receive. One process plays both ranks in turn, on the fake backend."""

import torch
import torch.distributed as dist
from torch.testing._internal.distributed.fake_pg import FakeStore

for r in range(2):
    dist.init_process_group("fake", rank=r, world_size=2, store=FakeStore())
    x = torch.ones(8)
    dist.send(x, 1) if r == 0 else dist.recv(x, 0)
    y = x + 1
    dist.destroy_process_group()
