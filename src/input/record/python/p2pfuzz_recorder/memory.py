"""Tells which memory a tensor covers, and whether it changed unseen."""

import ctypes
import weakref
import zlib

import torch

FINGERPRINT_BYTES = 4096

_DTYPES = {
    dtype: f'"{str(dtype).removeprefix("torch.")}",{dtype.itemsize}'
    for dtype in vars(torch).values()
    if isinstance(dtype, torch.dtype)
}


class Storage(weakref.ref[torch.UntypedStorage]):
    """A storage that has been sent from or received into. Never keeps it alive.

    It has a number of its own, since the allocator gives its address to others afterwards.
    """

    __slots__ = ("address", "changes", "in_flight", "number", "received_into", "version")

    address: int
    number: int
    in_flight: int
    """How many of its ops are not waited."""
    changes: int
    """How many changes in place the recorder has seen."""
    received_into: bool
    version: int | None
    """Of the tensor last posted."""


def address_of(tensor: torch.Tensor) -> int:
    """Is the same for tensors that share a storage, and 0 for one that has none."""
    try:
        return int(torch._C._storage_id(tensor))
    except RuntimeError:
        return 0


def region(storage: Storage, tensor: torch.Tensor) -> str:
    """The JSON of the elements that `tensor` covers."""
    if tensor.is_contiguous():
        layout = f"[{tensor.numel()}],[1]"
    else:
        layout = f"{list(tensor.shape)},{list(tensor.stride())}"
    return f"[{storage.number},{_DTYPES[tensor.dtype]},{tensor.storage_offset()},{layout}]"


def fingerprint(tensor: torch.Tensor) -> int | None:
    """A checksum of the tensor's start, for memory that NumPy may share and write to unseen.

    Such a storage isn't resizable.
    """
    if type(tensor) is not torch.Tensor or not tensor.is_cpu or not tensor.is_contiguous():
        return None
    return zlib.crc32(ctypes.string_at(tensor.data_ptr(), min(tensor.nbytes, FINGERPRINT_BYTES)))
