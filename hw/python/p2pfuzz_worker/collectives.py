"""Calling the collectives that have operands, as an application would."""

from __future__ import annotations

from typing import Any

import torch.distributed as dist
from torch import Tensor

from .messages import Collective, Trouble

# torch 2.13 renamed these, and warns of the old names.
_all_gather = getattr(dist, "all_gather_single", dist.all_gather_into_tensor)
_reduce_scatter = getattr(dist, "reduce_scatter_single", dist.reduce_scatter_tensor)


def start(call: Collective, source: Any, target: Any, group: dist.ProcessGroup) -> Any:
    """Starts `call` on its input and output, either of which may be None, and gives its handle."""
    kind, root = call["kind"], call["root"]
    options: dict[str, Any] = {"group": group, "async_op": True}
    if call["reduction"] is not None:
        options["op"] = getattr(dist.ReduceOp, call["reduction"].upper())
    if kind == "all_to_all":
        return dist.all_to_all_single(target, source, call["receiving"], call["sending"], **options)
    if kind == "all_gather":
        return _all_gather(target, source, **options)
    if kind == "broadcast":
        return dist.broadcast(source, root, **options)
    if kind == "all_reduce":
        return dist.all_reduce(source, **options)
    if kind == "reduce_scatter":
        return _reduce_scatter(target, source, **options)
    if kind == "reduce":
        return dist.reduce(source, root, **options)
    if kind == "gather":
        return dist.gather(source, _shares(target, group), root, **options)
    if kind == "scatter":
        return dist.scatter(target, _shares(source, group), root, **options)
    raise Trouble("refused", f"the torch worker can't run `{kind}`")


def _shares(whole: Tensor | None, group: dist.ProcessGroup) -> list[Tensor] | None:
    return None if whole is None else list(whole.tensor_split(group.size()))
