"""Imports Megatron without the modules that import Triton, which a CPU can't run."""

import sys
from unittest.mock import MagicMock

for name in (
    "transformer.moe.ops.paged_stash",
    "transformer.moe.ops.virtual_expert_triton",
    "ssm.ops.common.causal_conv1d_varlen",
):
    sys.modules[f"megatron.core.{name}"] = MagicMock()

import megatron.core.models.gpt  # noqa: E402, F401
