"""After NVIDIA/Megatron-LM#5749: the ranks start collectives of two groups in different orders."""

import torch
import torch.distributed as dist

dist.init_process_group("gloo")
experts, replicas = dist.new_group(), dist.new_group()
tokens, routed, grads = torch.ones(8), torch.empty(8), torch.ones(8)
for step in range(2):
    starts = [
        lambda: dist.all_to_all_single(routed, tokens, group=experts, async_op=True),
        lambda: dist.all_reduce(grads, group=replicas, async_op=True),
    ]
    if step == 1 and dist.get_rank() == 1:
        starts.reverse()
    for handle in [start() for start in starts]:
        handle.wait()
dist.destroy_process_group()
