"""Gives the CPU the GPU's flash attention operator, which ring attention is built around."""

from typing import Any

import torch

from ..patch import Function, replace

_libraries: list[Any] = []
"""A library's kernels last only as long as it does."""


def install() -> None:
    library = torch.library.Library("aten", "IMPL")
    library.impl("_scaled_dot_product_flash_attention", _forward, "CPU")
    library.impl("_scaled_dot_product_flash_attention_backward", _backward, "CPU")
    _libraries.append(library)
    replace(torch.nn.functional, "scaled_dot_product_attention", _attention)
    torch.jit._builtins._register_builtin(
        torch.nn.functional.scaled_dot_product_attention, "aten::scaled_dot_product_attention"
    )


def _attention(original: Function) -> Function:
    """Torch's context parallelism knows only the GPU's operators, and would leave out its ring."""

    def attention(
        query: Any,
        key: Any,
        value: Any,
        attn_mask: Any = None,
        dropout_p: float = 0.0,
        is_causal: bool = False,
        **kwargs: Any,
    ) -> Any:
        if type(query).__name__ != "DTensor" or attn_mask is not None:
            return original(query, key, value, attn_mask, dropout_p, is_causal, **kwargs)
        flash = torch.ops.aten._scaled_dot_product_flash_attention
        return flash(query, key, value, dropout_p, is_causal, scale=kwargs.get("scale"))[0]

    return attention


# The CPU's kernels have no dropout, which changes no message's size or order.
def _forward(
    query: Any,
    key: Any,
    value: Any,
    dropout_p: float = 0.0,
    is_causal: bool = False,
    return_debug_mask: bool = False,
    scale: float | None = None,
) -> tuple[Any, ...]:
    on_cpu = torch.ops.aten._scaled_dot_product_flash_attention_for_cpu
    output, logsumexp = on_cpu(query, key, value, 0.0, is_causal, scale=scale)
    seed, offset = torch.zeros(2, dtype=torch.uint64), torch.zeros((), dtype=torch.uint64)
    lengths = query.size(2), key.size(2)
    return output, logsumexp, None, None, *lengths, seed, offset, query.new_empty(0)


def _backward(*args: Any, scale: float | None = None) -> Any:
    gradient, query, key, value, output, logsumexp, *_, is_causal, _seed, _offset = args
    on_cpu = torch.ops.aten._scaled_dot_product_flash_attention_for_cpu_backward
    return on_cpu(gradient, query, key, value, output, logsumexp, 0.0, is_causal, scale=scale)
