"""After NVIDIA/nccl#1610: two threads start all-to-alls on one group, in no agreed order."""

import sys
import threading
import time

import torch
import torch.distributed as dist

dist.init_process_group("gloo")
me = dist.get_rank()


def exchange(job):
    time.sleep(0.3 * (job ^ me if "unlucky" in sys.argv else job))
    got = torch.empty(8)
    dist.all_to_all_single(got, torch.full((8,), float(job)))
    print("RESULT", "right" if got.eq(job).all() else "wrong")


threads = [threading.Thread(target=exchange, args=(job,)) for job in (0, 1)]
for thread in threads:
    thread.start()
for thread in threads:
    thread.join()
dist.destroy_process_group()
