"""Four tests, each with a world of its own. Two of them deadlock on NCCL."""

import multiprocessing

import torch
import torch.distributed as dist


def run(size, body, folder):
    def main(rank):
        dist.init_process_group(
            "gloo", init_method=f"file://{folder}/store", rank=rank, world_size=size
        )
        body(rank, size)
        dist.barrier()
        dist.destroy_process_group()

    ranks = [
        multiprocessing.get_context("fork").Process(target=main, args=(r,)) for r in range(size)
    ]
    for process in ranks:
        process.start()
    for process in ranks:
        process.join()
    assert not any(process.exitcode for process in ranks)


def ring(rank, size):
    ops = [
        dist.P2POp(dist.isend, torch.ones(4), (rank + 1) % size),
        dist.P2POp(dist.irecv, torch.ones(4), (rank - 1) % size),
    ]
    for handle in dist.batch_isend_irecv(ops):
        handle.wait()


def send_first(rank, size):
    handle = dist.isend(torch.ones(4), 1 - rank)
    dist.recv(torch.ones(4), 1 - rank)
    handle.wait()


def receive_first(rank, size):
    handle = dist.irecv(torch.ones(4), 1 - rank)
    dist.send(torch.ones(4), 1 - rank)
    handle.wait()


def test_ring_of_two(tmp_path):
    run(2, ring, tmp_path)


def test_send_first(tmp_path):
    run(2, send_first, tmp_path)


def test_ring_of_three(tmp_path):
    run(3, ring, tmp_path)


def test_receive_first(tmp_path):
    run(2, receive_first, tmp_path)
