"""`--on-cpu`: stand-ins for a GPU and for NCCL or XCCL, on top of the CPU and Gloo.

The program is told that it has a GPU. Torch's own code is told the truth, so that it keeps to the
kernels that a CPU has.
"""

from . import attention, collectives, groups, runtime, tensors, transport
from .transport import deliver_sends

__all__ = ["deliver_sends", "install"]


def install() -> None:
    for stand_ins in (runtime, tensors, attention, groups, transport, collectives):
        stand_ins.install()
