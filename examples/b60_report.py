"""The four tests of the B60 report (intel/torch-xpu-ops#3022), written anew.

    p2pfuzz record --out b60.p2p -- torchrun --nproc-per-node 4 examples/b60_report.py

In tests 1 and 2 a rank receives from both its neighbours into one buffer. That is a race, so wrong
data proves nothing there. Tests 3 and 4 are a valid halo exchange: wrong data is the backend's.
"""

import argparse
import os
from collections.abc import Callable

import torch
import torch.distributed as dist

ELEMENTS = 64


def filled(value: int) -> torch.Tensor:
    return torch.full((ELEMENTS,), float(value))


def neighbours() -> list[int]:
    rank = dist.get_rank()
    return [peer for peer in (rank - 1, rank + 1) if 0 <= peer < dist.get_world_size()]


def shared_buffer_single(mine: torch.Tensor) -> bool:
    shared = filled(0)
    handles = []
    for peer in neighbours():
        if peer > dist.get_rank():
            handles.append(dist.isend(mine, peer))
        handles.append(dist.irecv(shared, peer))  # The race of test 1.
        if peer < dist.get_rank():
            handles.append(dist.isend(mine, peer))
    finish(handles)
    return any(shared.equal(filled(peer + 1)) for peer in neighbours())


def shared_buffer_batched(mine: torch.Tensor) -> bool:
    shared = filled(0)
    ops = []
    for peer in neighbours():
        ops.append(dist.P2POp(dist.isend, mine, peer))
        ops.append(dist.P2POp(dist.irecv, shared, peer))  # The race of test 2.
    finish(dist.batch_isend_irecv(ops))
    return any(shared.equal(filled(peer + 1)) for peer in neighbours())


def halo_single(mine: torch.Tensor) -> bool:
    halos = {peer: filled(0) for peer in neighbours()}
    handles = []
    for peer, halo in halos.items():
        if peer > dist.get_rank():
            handles += [dist.isend(mine, peer), dist.irecv(halo, peer)]
        else:
            handles += [dist.irecv(halo, peer), dist.isend(mine, peer)]
    finish(handles)
    return all(halo.equal(filled(peer + 1)) for peer, halo in halos.items())


def halo_batched(mine: torch.Tensor) -> bool:
    halos = {peer: filled(0) for peer in neighbours()}
    ops = []
    for peer, halo in halos.items():
        ops += [dist.P2POp(dist.isend, mine, peer), dist.P2POp(dist.irecv, halo, peer)]
    finish(dist.batch_isend_irecv(ops))
    return all(halo.equal(filled(peer + 1)) for peer, halo in halos.items())


def finish(handles: list[dist.Work]) -> None:
    for handle in handles:
        handle.wait()
    dist.barrier()


TESTS: dict[int, Callable[[torch.Tensor], bool]] = {
    1: shared_buffer_single,
    2: shared_buffer_batched,
    3: halo_single,
    4: halo_batched,
}


def main() -> None:
    parser = argparse.ArgumentParser(description="The four tests of the B60 report.")
    parser.add_argument("tests", nargs="*", type=int, default=list(TESTS), help="1 to 4")
    parser.add_argument("--device", default="cpu", choices=["cpu", "cuda", "xpu"])
    args = parser.parse_args()
    if args.device != "cpu":
        torch.accelerator.set_device_index(int(os.environ["LOCAL_RANK"]))
        torch.set_default_device(args.device)
    dist.init_process_group(dist.get_default_backend_for_device(args.device))
    for number in args.tests:
        dist.barrier()
        passed = TESTS[number](filled(dist.get_rank() + 1))
        print(f"test {number}, rank {dist.get_rank()}: {'pass' if passed else 'FAIL'}\n", end="")
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
