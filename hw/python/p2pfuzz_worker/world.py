"""Choosing a device and meeting the other ranks: all that depends on the backend."""

from __future__ import annotations

import contextlib
import ctypes
import fcntl
import os
import socket
import struct
import tempfile
from datetime import timedelta

import torch
import torch.distributed as dist

from . import install
from .describe import mapped_libraries
from .link import Link
from .messages import Start, Trouble

# The supervisor decides what is a hang. After a timeout of torch's own a group is useless.
_NEVER = timedelta(days=1)
_SIOCGIFADDR = 0x8915


def choose_device(backend: str, start: Start) -> torch.device:
    """Local rank i takes GPU i, before anything else can make a context on GPU 0."""
    if backend == "gloo":
        return torch.device("cpu")
    try:
        gpus = install.count_gpus(backend)
    except Trouble as trouble:
        # A fork may have spoiled the driver, and after `failed` the supervisor tries without one.
        raise Trouble("failed", str(trouble)) from None
    local_rank = start["local_rank"]
    if local_rank >= gpus and not (start["config"]["share_gpu"] or start["spare"]):
        message = f"{start['local_size']} ranks need a GPU each, and this machine has {gpus}"
        raise Trouble("refused", message)
    device = torch.device(install.DEVICE_TYPES[backend], local_rank % gpus)
    torch.get_device_module(device).set_device(device)
    return device


def free_memory(device: torch.device) -> int:
    """The bytes of a GPU that neither torch's cache nor, where that is known, anything else has."""
    if device.type == "cuda":
        return int(torch.cuda.mem_get_info(device)[0])
    # Not every Intel GPU can tell how much is free.
    total = torch.xpu.get_device_properties(device).total_memory
    return int(total - torch.xpu.memory_reserved(device))


def share_cores() -> None:
    """Keeps this process's threads from preempting each other when they wake.

    Gloo's socket thread otherwise spins on a lock that the thread it displaced still holds.
    """
    with contextlib.suppress(OSError):
        os.sched_setscheduler(0, os.SCHED_BATCH, os.sched_param(0))


def set_environment(backend: str, start: Start, address: str | None) -> None:
    """Adds what differs from rank to rank. No library has read it yet."""
    if backend == "gloo":
        # Gloo would take whatever the host's name resolves to, often a loopback address.
        interface = "lo" if address is None else _interface_with(address)
        if interface is not None:
            os.environ.setdefault("GLOO_SOCKET_IFNAME", interface)
    elif backend == "nccl" and start["config"]["share_gpu"]:
        # NCCL refuses two ranks on one GPU unless they seem to be on different hosts.
        os.environ["NCCL_HOSTID"] = f"p2pfuzz-rank-{start['rank']}"
    elif backend == "xccl":
        # oneCCL reads a rank's place from the variables of the launcher that it is told to expect.
        if not (_uses_mpi() and "MPI_LOCALRANKID" in os.environ):
            os.environ.setdefault("CCL_PROCESS_LAUNCHER", "none")
        rank, size = str(start["local_rank"]), str(start["local_size"])
        os.environ.update(CCL_LOCAL_RANK=rank, CCL_LOCAL_SIZE=size)
        if os.environ.get("CCL_PROCESS_LAUNCHER") == "torchrun":
            os.environ.update(LOCAL_RANK=rank, LOCAL_WORLD_SIZE=size)


def join(backend: str, device: torch.device, start: Start, link: Link) -> list[dist.ProcessGroup]:
    """Makes the world and then the groups. Their communicators stay cold unless `eager`."""
    world = start["world"]
    dist.init_process_group(
        backend,
        store=_store(start, link),
        rank=0 if start["spare"] else start["rank"],
        world_size=world["ranks"],
        timeout=_NEVER,
        device_id=device if start["config"]["eager"] else None,
    )
    groups = [dist.new_group(members, timeout=_NEVER) for members in world["groups"]]
    if backend == "xccl" and (_uses_mpi() or not start["spare"]):
        # oneCCL's first communicator starts its transport. MPI then waits for the whole job, and
        # OFI refuses one with fewer ranks than the machine has. So a group of its own goes first.
        # On Arc, an all-reduce would write past its one float, and throw on three ranks.
        dist.broadcast(torch.zeros(1, device=device), 0, group=dist.new_group(timeout=_NEVER))
        torch.xpu.synchronize()
    return [dist.group.WORLD, *groups]


def transport_facts(backend: str) -> dict[str, str]:
    """The transport that oneCCL took. Where it can't start MPI it takes OFI, and only warns."""
    if backend != "xccl":
        return {}
    has_mpi = _is_mpi_running()
    if os.environ.get("CCL_ATL_TRANSPORT") == "mpi" and not has_mpi:
        message = (
            "oneCCL was asked for its MPI transport, but couldn't start MPI and took OFI\n"
            "run `pip install impi-rt`, and put its lib folder on LD_LIBRARY_PATH"
        )
        raise Trouble("missing", message)
    return {"transport": "mpi" if has_mpi else "ofi"}


def _is_mpi_running() -> bool:
    is_running = ctypes.c_int(0)
    for path in mapped_libraries():
        if os.path.basename(path).startswith("libmpi.so") and not is_running.value:
            ctypes.CDLL(path).MPI_Initialized(ctypes.byref(is_running))
    return bool(is_running.value)


def _store(start: Start, link: Link) -> dist.Store:
    if start["spare"]:
        return dist.HashStore()
    first = start["rank"] == 0
    host = link.address
    if host is None:
        # On one machine a file needs no port and no name lookup.
        folder = tempfile.mkdtemp(dir=start["config"]["scratch"]) if first else None
        store = dist.FileStore(os.path.join(link.share("store", folder), "store"))
        store.set_timeout(_NEVER)
        return store
    if not first:
        host, _, port = link.share("store", None).rpartition(":")
        return dist.TCPStore(host, int(port), timeout=_NEVER)
    # Left to itself, the store would listen on every interface.
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    listener = socket.create_server((host, 0), family=family)
    number = listener.getsockname()[1]
    server = dist.TCPStore(
        host, number, is_master=True, timeout=_NEVER, master_listen_fd=listener.detach()
    )
    link.share("store", f"{host}:{number}")
    return server


def _interface_with(address: str) -> str | None:
    with socket.socket(socket.AF_INET, socket.SOCK_DGRAM) as handle:
        for _, name in socket.if_nameindex():
            try:
                request = fcntl.ioctl(handle, _SIOCGIFADDR, struct.pack("40s", name.encode()))
            except OSError:  # It has no IPv4 address.
                continue
            if socket.inet_ntoa(request[20:24]) == address:
                return name
    return None


def _uses_mpi() -> bool:
    """Whether oneCCL will take its MPI transport, as it does by default under an MPI launcher."""
    launched = any(name in os.environ for name in ("MPI_LOCALRANKID", "PMI_RANK", "PMIX_RANK"))
    return os.environ.get("CCL_ATL_TRANSPORT", "mpi" if launched else "ofi") == "mpi"
