"""Makes a Gloo group wherever the program asks for a GPU library's."""

import inspect
import weakref
from types import SimpleNamespace
from typing import Any

import torch
import torch.distributed as dist
from torch.distributed import device_mesh
from torch.distributed import distributed_c10d as c10d

from ..groups import asks_for_gloo
from ..patch import Function, replace
from ..sites import called_by_program
from .runtime import current_gpu, is_gpu, note_gpu_type

_on_gloo: weakref.WeakSet[Any] = weakref.WeakSet()


def stands_in(process_group: Any) -> bool:
    """Whether it stands for a GPU library's group: all do, but a `new_group` that asks for Gloo."""
    return process_group not in _on_gloo


class _Options:
    def __init__(self, is_high_priority_stream: bool = False) -> None:
        self.is_high_priority_stream = is_high_priority_stream
        self.config = SimpleNamespace()


def install() -> None:
    replace(c10d, "init_process_group", _init_process_group)
    dist.init_process_group = c10d.init_process_group
    replace(c10d, "_new_group_with_tag", _new_group)
    replace(c10d, "_new_process_group_helper", _create)
    c10d.default_pg_nccl_timeout = c10d.default_pg_nccl_timeout or c10d.default_pg_timeout
    for library in ("nccl", "xccl"):
        replace(dist, f"is_{library}_available", _is_available)
        name = f"ProcessGroup{library.upper()}"
        if not hasattr(dist, name):
            setattr(dist, name, type(name, (), {"Options": _Options}))
    replace(device_mesh.DeviceMesh, "__init__", _device_mesh)
    replace(torch.nn.parallel.DistributedDataParallel, "__init__", _data_parallel)


def _is_available(original: Function) -> Function:
    def is_available() -> bool:
        return called_by_program() or bool(original())

    return is_available


def _init_process_group(original: Function) -> Function:
    def init(backend: str | None = None, *args: Any, **kwargs: Any) -> None:
        note_gpu_type(kwargs.pop("device_id", None))
        original(backend or {"cuda": "nccl", "xpu": "xccl"}[current_gpu().type], *args, **kwargs)

    return init


def _new_group(original: Function) -> Function:
    signature = inspect.signature(original)

    def new_group(*args: Any, **kwargs: Any) -> Any:
        group = original(*args, **kwargs)
        backend = signature.bind(*args, **kwargs).arguments.get("backend")
        if isinstance(group, dist.ProcessGroup) and asks_for_gloo(backend):
            _on_gloo.add(group)
        return group

    return new_group


def _create(original: Function) -> Function:
    def create(size: int, rank: int, ranks: Any, asked: str, *args: Any, **kwargs: Any) -> Any:
        # Where one process plays every rank, no group has a peer to connect to.
        world_backend = dist.get_backend() if dist.is_initialized() else asked
        backend = "fake" if "fake" in (asked, world_backend) else "gloo"
        kwargs.update(backend_options=None, device_id=None)
        group, store = original(size, rank, ranks, backend, *args, **kwargs)
        if isinstance(group, dist.ProcessGroup):
            c10d._world.pg_map[group] = (asked, store)
        return group, store

    return create


def _device_mesh(original: Function) -> Function:
    def init(mesh: Any, device_type: str, *args: Any, **kwargs: Any) -> None:
        note_gpu_type(device_type)
        original(mesh, "cpu" if is_gpu(device_type) else device_type, *args, **kwargs)

    return init


def _data_parallel(original: Function) -> Function:
    def init(wrapper: Any, module: Any, *args: Any, **kwargs: Any) -> None:
        """The first two of `args` would be `device_ids` and `output_device`."""
        kwargs.pop("device_ids", None)
        kwargs.pop("output_device", None)
        original(wrapper, module, None, None, *args[2:], **kwargs)

    return init
