"""Makes torch misbehave in the way that SABOTAGE names. Python imports this as it starts."""

import ctypes
import os
import signal
import threading
import time

import torch
import torch.distributed as dist


def flip_a_bit(data):
    data[-1:].bitwise_xor_(4)


def overrun(data):
    ctypes.memset(data.data_ptr() + len(data), 0, 4)


def land_after_the_read(data):
    arrived, real_clone = data.clone(), torch.Tensor.clone

    def clone(tensor):
        torch.Tensor.clone = real_clone
        seen = tensor.clone()
        data.copy_(arrived)
        return seen

    data.zero_()
    torch.Tensor.clone = clone


def refuse(_):
    print("a warning from the library", flush=True)
    raise RuntimeError("the library says no")


def send_from_outside(*names):
    os.system("; ".join(f"kill -{name} {os.getpid()}" for name in names))


def receives():
    """A receive's tag chooses what happens to it once it has been waited."""
    real_irecv = dist.irecv
    mishaps = [
        lambda _: None,
        flip_a_bit,
        overrun,
        land_after_the_read,
        refuse,
        lambda _: os.kill(os.getpid(), signal.SIGSEGV),
        lambda _: threading.Event().wait(),
        lambda _: send_from_outside("KILL"),
        lambda _: send_from_outside("STOP", "CONT"),
    ]

    class Handle:
        def __init__(self, tensor, peer, group, tag):
            self.work = real_irecv(tensor, peer, group, tag)
            self.spoil = lambda: mishaps[tag](tensor.view(torch.uint8))

        def wait(self):
            self.work.wait()
            self.spoil()

    dist.irecv = Handle


def reduce_wrongly(is_spoiled):
    real_all_reduce, ops = dist.all_reduce, dist.ReduceOp

    def all_reduce(tensor, op=ops.SUM, **options):
        if is_spoiled(tensor, op):
            op = ops.MAX if op == ops.MIN else ops.MIN
        return real_all_reduce(tensor, op, **options)

    dist.all_reduce = all_reduce


def wrong_maximum():
    reduce_wrongly(lambda _, op: op == dist.ReduceOp.MAX)


def wrong_small_sizes():
    reduce_wrongly(lambda tensor, _: tensor.numel() <= 4)


def bad_arithmetic():
    torch.clamp_min = lambda tensor, _, out: out.copy_(tensor)


def old():
    torch.__version__ = "2.8.1+cpu"


def no_forks():
    born, real_init = os.getpid(), dist.init_process_group

    def init_process_group(*arguments, **options):
        if os.getpid() != born:
            raise RuntimeError("Cannot re-initialize XPU in forked subprocess")
        real_init(*arguments, **options)

    dist.init_process_group = init_process_group


def two_xpus():
    """Ranks get as far as choosing their device, and then tell what they would start with."""
    asked_by = set()

    def device_count():
        asked_by.add(os.getpid())
        return 2

    def set_device(device):
        names = ["CCL_PROCESS_LAUNCHER", "CCL_LOCAL_RANK", "CCL_LOCAL_SIZE", "CCL_KVS_IFACE"]
        settings = [os.environ.get(name, "-") for name in [*names, "ZE_AFFINITY_MASK"]]
        with open(os.path.join(os.environ["RECORD"], str(device)), "a", buffering=1) as record:
            print(*settings, "spoiled" if asked_by != {os.getpid()} else "fresh", file=record)
        while len(os.listdir(os.environ["RECORD"])) < 2:
            time.sleep(0.01)
        raise RuntimeError("no real XPU")

    dist.is_xccl_available = lambda: True
    torch.xpu.device_count = device_count
    torch.xpu.get_device_name = lambda _: "Imaginary B60"
    torch.xpu.set_device = set_device


def one_nvidia_gpu():
    dist.is_nccl_available = lambda: True
    torch.cuda.device_count = lambda: 1
    torch.cuda.get_device_name = lambda _: "Imaginary H200"


def torch_2_15():
    one_nvidia_gpu()
    torch.__version__ = "2.15.0+cu130"


def logs_imports():
    """Each process that imports torch leaves a record of the settings that it did so with."""
    names = ["NCCL_PROTO", "THP_MEM_ALLOC_ENABLE"]
    with open(os.path.join(os.environ["RECORD"], "imports"), "a") as record:
        print(*(os.environ.get(name, "-") for name in names), file=record)


globals()[os.environ["SABOTAGE"]]()
