"""Runs over Gloo the collectives that NCCL takes and Gloo doesn't.

Gloo has fewer dtypes, wants shapes to fit where NCCL counts elements, and has no uneven lists.
"""

import functools
from collections.abc import Sequence
from typing import Any

import torch
import torch.distributed as dist

from .. import calls, memory
from ..patch import Function, replace
from .groups import stands_in
from .transport import Step, as_bytes, post

_ALL_TO_ALL: Function = dist.ProcessGroup.alltoall_base
_ALL_REDUCE: Function = dist.ProcessGroup.allreduce


def install() -> None:
    for method in filter(calls.kind_of, dir(dist.ProcessGroup)):
        if method != "monitored_barrier":
            replace(dist.ProcessGroup, method, functools.partial(_collective, method))


def _collective(method: str, original: Function) -> Function:
    kind = calls.kind_of(method)

    def collective(group: Any, *args: Any, **kwargs: Any) -> Any:
        if kind == "barrier":
            for options in (*args, *kwargs.values()):
                if isinstance(options, torch._C._distributed_c10d.BarrierOptions):
                    options.device = torch.device("cpu")
        if not stands_in(group):
            return original(group, *args, **kwargs)
        call = functools.partial(original, group, **kwargs)
        if kind == "barrier":
            return post(group, [call(*args).wait], [])
        if method == "allgather" and _is_uneven(args[0]):
            steps = _uneven_all_gather(group, *map(memory.operands, args[:2]))
        elif method == "reduce_scatter" and _is_uneven(args[1]):
            outputs, inputs = map(memory.operands, args[:2])
            steps = _uneven_reduce_scatter(group, outputs, inputs, args[2])
        elif method == "alltoall":
            steps = _exchange(group, *map(memory.operands, args[:2]))
        else:
            steps = [call(*_for_gloo(kind, args)).wait]
        return post(group, steps, memory.operands(args[0]))

    return collective


def _for_gloo(kind: str, args: Sequence[Any]) -> list[Any]:
    operands = memory.operands(args[0] if kind in calls.IN_PLACE else args[:2])
    # Of other strides, Gloo takes and refuses what NCCL does.
    if kind in ("all_reduce", "reduce") or not all(it.is_contiguous() for it in operands):
        return list(args)
    if kind == "reduce_scatter":
        return [_each(_flat, args[0]), _each(_flat, args[1]), *args[2:]]
    if kind == "broadcast":
        return [_each(as_bytes, args[0]), *args[1:]]
    rest = list(args[2:])
    if kind == "all_to_all":
        rest[:2] = map(_splits_in_bytes, rest[:2], args[:2])
    return [_each(as_bytes, args[0]), _each(as_bytes, args[1]), *rest]


def _each(function: Function, tensors: Any) -> Any:
    if isinstance(tensors, torch.Tensor):
        return function(tensors)
    return [_each(function, item) for item in tensors]


def _flat(tensor: torch.Tensor) -> torch.Tensor:
    return as_bytes(tensor).view(tensor.dtype)


def _splits_in_bytes(rows: Sequence[int], tensor: torch.Tensor) -> list[int]:
    return [count * tensor.shape[1:].numel() * tensor.element_size() for count in rows]


def _is_uneven(tensors: Any) -> bool:
    return len({tensor.numel() for tensor in memory.operands(tensors)}) > 1


def _exchange(group: Any, outputs: list[torch.Tensor], inputs: list[torch.Tensor]) -> list[Step]:
    targets = list(map(as_bytes, outputs))
    receiving = [target.numel() for target in targets]
    sending = [tensor.nbytes for tensor in inputs]
    arrived = torch.empty(sum(receiving), dtype=torch.uint8)
    leaving = torch.cat([as_bytes(tensor.contiguous()) for tensor in inputs])
    work = _ALL_TO_ALL(group, arrived, leaving, receiving, sending)

    def unpack() -> None:
        for target, part in zip(targets, arrived.split(receiving), strict=True):
            target.copy_(part)

    return [work.wait, unpack]


def _uneven_all_gather(
    group: Any, outputs: list[torch.Tensor], inputs: list[torch.Tensor]
) -> list[Step]:
    return _exchange(group, outputs, inputs * len(outputs))


def _uneven_reduce_scatter(
    group: Any, outputs: list[torch.Tensor], inputs: list[torch.Tensor], options: Any
) -> list[Step]:
    total = torch.cat([tensor.detach().reshape(-1) for tensor in inputs])
    work = _ALL_REDUCE(group, [total], options.reduceOp)
    own = total.split([tensor.numel() for tensor in inputs])[group.rank()]
    return [work.wait, lambda: _flat(outputs[0]).copy_(own)]
