"""After vllm-project/vllm#49274: both ranks block in a send on Gloo, unless `fixed`."""

import sys

import torch
import torch.distributed as dist

dist.init_process_group("gloo")
host, device = dist.new_group(backend="gloo"), dist.new_group()
me = dist.get_rank()
peer = 1 - me
dist.barrier(device)
header, their_header = torch.tensor([64]), torch.empty(1, dtype=torch.int64)
data, their_data = torch.ones(64), torch.empty(64)
pending = []
if "fixed" in sys.argv:
    pending.append(dist.isend(header, peer, host))
else:
    dist.send(header, peer, host)
dist.recv(their_header, peer, host)
ops = [dist.P2POp(dist.isend, data, peer, device), dist.P2POp(dist.irecv, their_data, peer, device)]
for handle in pending + dist.batch_isend_irecv(ops):
    handle.wait()
dist.destroy_process_group()
