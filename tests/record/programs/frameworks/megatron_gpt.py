"""Trains a small GPT with megatron-core: two pipeline stages, each split over two ranks.

The arguments are any of `interleaved`, `overlap`, `data-parallel`, `missing-wait` and `mismatch`.
"""

import os
import sys

import no_triton  # noqa: F401
import torch
import torch.distributed as dist
from megatron.core import parallel_state
from megatron.core.distributed import (
    DistributedDataParallel,
    DistributedDataParallelConfig,
    finalize_model_grads,
)
from megatron.core.models.gpt import GPTModel
from megatron.core.models.gpt.gpt_layer_specs import get_gpt_layer_local_spec
from megatron.core.optimizer import OptimizerConfig, get_megatron_optimizer
from megatron.core.pipeline_parallel import get_forward_backward_func, p2p_communication, schedules
from megatron.core.tensor_parallel import layers, model_parallel_cuda_manual_seed
from megatron.core.transformer import TransformerConfig
from plant import plant

LENGTH, VOCABULARY, MICROBATCHES = 8, 32, 4
overlap = "overlap" in sys.argv
chunks = 2 if "interleaved" in sys.argv else None
tensor_parallel = 1 if "data-parallel" in sys.argv else 2

torch.cuda.set_device(int(os.environ["LOCAL_RANK"]))
dist.init_process_group("nccl")
parallel_state.initialize_model_parallel(tensor_parallel, 2, chunks)
model_parallel_cuda_manual_seed(0)

if "missing-wait" in sys.argv and chunks:
    plant(schedules, "recv_prev_wait_handle.wait()", "pass", count=-1)
elif "missing-wait" in sys.argv:
    plant(p2p_communication, "req.wait()\n            reqs = None", "pass\n            reqs = None")
if "mismatch" in sys.argv and dist.get_rank() == 1:
    plant(
        layers, "all_reduce(grad_input, group=tp_group", "all_reduce(grad_input[1:], group=tp_group"
    )

config = TransformerConfig(
    num_layers=4,
    hidden_size=16,
    num_attention_heads=2,
    tensor_model_parallel_size=tensor_parallel,
    pipeline_model_parallel_size=2,
    virtual_pipeline_model_parallel_size=chunks,
    pipeline_dtype=torch.float32,
    overlap_p2p_comm=overlap and bool(chunks),
    batch_p2p_comm=not overlap,
    finalize_model_grads_func=finalize_model_grads,
)
replication = DistributedDataParallelConfig(
    overlap_grad_reduce=overlap, use_distributed_optimizer=True, overlap_param_gather=overlap
)


def make_chunk(index):
    stage = {"ignore_virtual": not chunks, "vp_stage": index if chunks else None}
    model = GPTModel(
        config,
        get_gpt_layer_local_spec(),
        VOCABULARY,
        LENGTH,
        pre_process=parallel_state.is_pipeline_first_stage(**stage),
        post_process=parallel_state.is_pipeline_last_stage(**stage),
        share_embeddings_and_output_weights=True,
        vp_stage=stage["vp_stage"],
    )
    return DistributedDataParallel(config, replication, model.cuda())


def forward_step(_, model):
    tokens = torch.randint(VOCABULARY, (2, LENGTH), device="cuda")
    positions = torch.arange(LENGTH, device="cuda").expand(2, -1)
    output = model(tokens, positions, None, labels=tokens)
    return output, lambda losses: (losses.mean(), {"loss": losses.mean().detach()})


models = [make_chunk(index) for index in range(chunks or 1)]
if overlap:
    no_sync = [model.no_sync for model in models]
    config.no_sync_func = no_sync if chunks else no_sync[0]
optimizer = get_megatron_optimizer(OptimizerConfig(lr=1e-3, use_distributed_optimizer=True), models)
for _ in range(2):
    for model in models:
        model.zero_grad_buffer()
    optimizer.zero_grad()
    get_forward_backward_func()(
        forward_step_func=forward_step,
        data_iterator=[None] * len(models) if chunks else None,
        model=models if chunks else models[0],
        num_microbatches=MICROBATCHES,
        seq_length=LENGTH,
        micro_batch_size=2,
    )
    optimizer.step()
torch.cuda.synchronize()
dist.destroy_process_group()
