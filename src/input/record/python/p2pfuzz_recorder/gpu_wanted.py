"""Leaves a mark when the program wants a GPU that isn't there, so that `--on-cpu` is suggested."""

from typing import Any

import torch
from torch.distributed import distributed_c10d as c10d

from . import leave_mark
from .patch import Function, replace
from .sites import called_by_program

_MARK = "gpu"


def install() -> None:
    for module in (torch.cuda, torch.xpu, torch.accelerator):
        for name in ("_lazy_init", "set_device", "set_device_index"):
            replace(module, name, _on_error)
        for name in ("is_available", "device_count"):
            replace(module, name, _on_none)
    replace(c10d, "_new_process_group_helper", _on_error_of_gpu_backend)


def _on_error(original: Function) -> Function:
    def call(*args: Any, **kwargs: Any) -> Any:
        try:
            return original(*args, **kwargs)
        except Exception:
            leave_mark(_MARK)
            raise

    return call


def _on_none(original: Function) -> Function:
    def ask() -> Any:
        answer = original()
        if not answer and not torch.compiler.is_compiling() and called_by_program():
            leave_mark(_MARK)
        return answer

    return ask


def _on_error_of_gpu_backend(original: Function) -> Function:
    marking = _on_error(original)

    def create(size: int, rank: int, ranks: Any, backend: str, *args: Any, **kwargs: Any) -> Any:
        function = marking if "ccl" in backend else original
        return function(size, rank, ranks, backend, *args, **kwargs)

    return create
