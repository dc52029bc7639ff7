"""After vllm-project/vllm#26205: the sending stream doesn't wait for compute, unless `fixed`."""

import sys

import torch
import torch.distributed as dist

dist.init_process_group("gloo")
dev = torch.cpu
cache, side = torch.zeros(1024), dev.Stream()
if dist.get_rank() == 0:
    cache.add_(1)
    if "fixed" in sys.argv:
        side.wait_stream(dev.current_stream())
    with dev.stream(side):
        dist.send(cache, 1)
else:
    dist.recv(cache, 0)
dist.destroy_process_group()
