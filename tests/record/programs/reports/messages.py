"""Point-to-point programs on two ranks. The argument names one."""

import sys
import time

import torch
import torch.distributed as dist
from torch.distributed import irecv, isend

dist.init_process_group("gloo")
rank, case = dist.get_rank(), sys.argv[1]
peer = 1 - rank
a, b, x, y = (torch.full((4, 8), value) for value in (1.0, 2.0, 0.0, 0.0))


def batch(*ops):
    return dist.batch_isend_irecv([dist.P2POp(*op) for op in ops])


if case == "crossed":
    a.p2p_label = x.p2p_label = "activation"
    b.p2p_label = y.p2p_label = "gradient"
    for handle in batch((isend, b, peer), (irecv, x, peer), (isend, a, peer), (irecv, y, peer)):
        handle.wait()
if case == "fp8":
    dist.send(a.to(torch.float8_e4m3fn), 1) if rank == 0 else dist.recv(x.to(torch.float8_e5m2), 0)
if case == "last-handle-only":
    batch((irecv, x, peer), (isend, a, peer))[-1].wait()
    _ = x + 1
    dist.barrier()
if case == "self":
    for handle in batch((isend, a, rank), (irecv, x, rank), (isend, a, peer), (irecv, y, peer)):
        handle.wait()
if case == "channels-last":
    image = torch.ones(1, 3, 4, 4).contiguous(memory_format=torch.channels_last)
    dist.send(image, 1) if rank == 0 else dist.recv(image, 0)
if case == "dropped":
    if rank == 0:
        isend(a, 1)
    else:
        time.sleep(0.5)
        dist.recv(x, 0)
    dist.barrier()
