"""The operands and results of reductions, which the tool's `payload::Formula` defines."""

from __future__ import annotations

import itertools

import torch
from torch import Tensor

from .messages import Formula

_COMBINE = {
    "sum": torch.add,
    "avg": torch.add,
    "product": torch.mul,
    "min": torch.minimum,
    "max": torch.maximum,
    "band": torch.bitwise_and,
    "bor": torch.bitwise_or,
    "bxor": torch.bitwise_xor,
}


def values(formulas: dict[int, Formula], write: int, elements: Tensor) -> Tensor:
    """Those elements of `write`, as 64-bit integers."""
    ((kind, it),) = formulas[write].items()
    if kind == "numbers":
        x = elements.add(2**33 + 17, alpha=it["seed"]) * -0x61C8864680B583EB
        start = (x >> 48 & 0xFFFF) * it["choices"] >> 16
        stride = 1 + ((x >> 32 & 0xFFFF) * (it["choices"] - 1) >> 16)
        return it["first"] + it["step"] * ((start + it["member"] * stride) % it["choices"])
    result = None
    for term, equal in itertools.groupby(it["terms"]):
        operand = values(formulas, term["write"], elements + term["shift"])
        for _ in equal:
            result = operand if result is None else _COMBINE[it["op"]](result, operand)
    assert result is not None
    return result // len(it["terms"]) if it["op"] == "avg" else result
