"""The bytes of a write, made on the device without ever waiting for it.

Word `i` of write `w` is `x ^ (x >> 32)` for `x = (w * WRITE_STRIDE + i) * MULTIPLIER`, with each
zero byte then raised to 1. A write that has a formula follows that instead.
"""

from __future__ import annotations

import itertools
from collections.abc import Iterable

import torch
from torch import Tensor

from .formulas import values
from .messages import Config, Formula, Run, Trouble, Write

WRITE_STRIDE = (1 << 33) + 17
MULTIPLIER = 0x9E37_79B9_7F4A_7C15
SHORT_BYTES = 64 << 10
"""Up to this length, calling torch costs more than a pass over the bytes."""

# Bytes are made in whole blocks, the period of the special values of the widest dtype.
_BLOCK = 128
# A CPU wants the scratch memory in its cache; a GPU wants few kernels.
_CPU_CHUNK = 1 << 20
_GPU_CHUNK = 16 << 20
_SCRATCH_STEP = 4 << 10
_MOST_PREPARED = _CPU_CHUNK
# A formula takes several 64-bit tensors of this many elements.
_FORMULA_CHUNK = 1 << 18
_INTEGERS = {2: torch.int16, 4: torch.int32, 8: torch.int64}


class _Scratch:
    """Room to make a number of blocks, with its views taken once."""

    def __init__(self, ramp: Tensor, words: Tensor, high_halves: Tensor) -> None:
        self.ramp = ramp
        self.words = words
        self.bytes = words.view(torch.uint8)
        self.length = self.bytes.numel()
        self._halves = words.view(torch.int32)[:-1]
        self._high_halves = high_halves
        self._shifted = high_halves.view(torch.int32)[1:]

    def mix(self) -> None:
        """`x ^= x >> 32` for each word. torch has no logical shift, so a view does the shifting."""
        torch.bitwise_and(self.words, -1 << 32, out=self._high_halves)
        self._halves.bitwise_xor_(self._shifted)


class Payload:
    """Fills tensors of bytes, on the current stream."""

    def __init__(self, device: torch.device, config: Config) -> None:
        self.device = device
        self.chunk_bytes = _CPU_CHUNK if device.type == "cpu" else _GPU_CHUNK
        words = (self.chunk_bytes + _BLOCK) // 8
        self._ramp = torch.arange(words, device=device) * _signed(MULTIPLIER, 8)
        self._words = torch.empty_like(self._ramp)
        self._high_halves = torch.empty_like(self._ramp)
        self._scratches: dict[int, _Scratch] = {}
        self._prepared: dict[tuple[int, int, int], Tensor] = {}
        self.formulas: dict[int, Formula] = {}
        self._dtypes = {name: getattr(torch, long) for name, long in config["dtypes"].items()}
        self._specials = {}
        for dtype, bits in config["specials"].items():
            size = self._dtypes[dtype].itemsize
            twice = [_signed(value, size) for value in bits * 2]
            self._specials[dtype] = torch.tensor(twice, dtype=_INTEGERS[size], device=device)

    def prepare(self, runs: Iterable[Run]) -> None:
        """Makes short runs all at once, which costs less than making two of them one by one.

        This may wait for the device, so it belongs before the first step.
        """
        places: dict[tuple[int, int, int], None] = {}
        # For each word, what to add to the ramp to get its counter.
        addends = bytearray()
        cuts = []
        for run in runs:
            write, offset, length = run["write"], run["offset"], run["len"]
            key, made = (write["id"], offset, length), len(addends)
            is_plain = write["id"] and not write["specials"] and write["id"] not in self.formulas
            if length > SHORT_BYTES or not is_plain or key in places:
                continue
            if made + length + 16 > _MOST_PREPARED:
                break
            addend = _counter(write["id"], (offset - made) // 8).to_bytes(8, "little", signed=True)
            addends += addend * ((offset % 8 + length) // 8 + 1)
            cuts += [made + offset % 8, made + offset % 8 + length]
            places[key] = None
        self._prepared = {}
        if addends:
            scratch = self._scratch(len(addends))
            addends += bytes(scratch.length - len(addends))
            on_device = torch.frombuffer(addends, dtype=torch.int64).to(self.device)
            torch.add(scratch.ramp, on_device, out=scratch.words)
            scratch.mix()
            pieces = scratch.bytes.clamp_min(1).tensor_split(cuts)
            self._prepared = dict(zip(places, pieces[1::2], strict=True))

    def prepared(self, run: Run) -> Tensor | None:
        """The bytes of `run`, if the last `prepare` made them."""
        return self._prepared.get((run["write"]["id"], run["offset"], run["len"]))

    def fill(self, out: Tensor, write: Write, offset: int) -> None:
        """Fills `out` with the bytes of `write` from position `offset` on."""
        length = out.numel()
        ready = self._prepared.get((write["id"], offset, length))
        if ready is not None:
            out.copy_(ready)
            return
        for done in range(0, length, self.chunk_bytes):
            chunk = out[done : done + self.chunk_bytes]
            self.make(write, offset + done, chunk.numel(), chunk)

    def make(self, write: Write, offset: int, length: int, out: Tensor | None = None) -> Tensor:
        """Up to `chunk_bytes` of `write`: in `out`, or else in memory that the next call reuses."""
        if write["id"] in self.formulas:
            return self._compute(write["id"], offset, length, out)
        skip = offset % _BLOCK
        scratch = self._scratch(skip + length)
        torch.add(scratch.ramp, _counter(write["id"], (offset - skip) // 8), out=scratch.words)
        scratch.mix()
        made = scratch.bytes
        if length < scratch.length:
            made = made[skip : skip + length]
        if write["specials"] is None:
            return torch.clamp_min(made, 1, out=made if out is None else out)
        bits = self._specials[write["specials"]][write["id"] % 8 :][:8]
        scratch.bytes.clamp_min_(1).view(bits.dtype).view(-1, 16)[:, 1::2].copy_(bits)
        return made if out is None else out.copy_(made)

    def _compute(self, write: int, offset: int, length: int, out: Tensor | None) -> Tensor:
        (fields,) = self.formulas[write].values()
        dtype = self._dtypes[fields["dtype"]]
        first, skip = divmod(offset, dtype.itemsize)
        end = -(-(offset + length) // dtype.itemsize)
        parts = []
        for start in range(first, end, _FORMULA_CHUNK):
            elements = torch.arange(start, min(end, start + _FORMULA_CHUNK), device=self.device)
            parts.append(values(self.formulas, write, elements).to(dtype))
        made = torch.cat(parts).view(torch.uint8)[skip : skip + length]
        return made if out is None else out.copy_(made)

    def _scratch(self, length: int) -> _Scratch:
        """Room for `length` bytes. It comes in few sizes, so that the views can be kept."""
        step = max(_SCRATCH_STEP, 1 << length.bit_length() >> 3)
        words = min(-(-length // step) * step, self.chunk_bytes + _BLOCK) // 8
        if words not in self._scratches:
            self._scratches[words] = _Scratch(
                self._ramp[:words], self._words[:words], self._high_halves[:words]
            )
        return self._scratches[words]

    def self_test(self, config: Config) -> None:
        """Holds the device's arithmetic to the test vectors, at each alignment.

        That also loads the kernels of fills and reads. Loading one in mid-run would wait for the
        messages in flight, and could turn a sound schedule into a hang.
        """
        self.formulas = dict(config["test_vectors"]["formulas"])
        for vector in config["test_vectors"]["runs"]:
            write = Write(id=vector["write"], specials=vector["specials"])
            wanted = list(bytes.fromhex(vector["hex"]))
            run = Run(write=write, offset=vector["offset"], len=len(wanted))
            ways = itertools.product([[run], []], [0, 1, 2, 4, 8])
            for prepared, shift in [([], 0)] if write["id"] in self.formulas else ways:
                self.prepare(prepared)
                room = torch.zeros(shift + len(wanted), dtype=torch.uint8, device=self.device)
                self.fill(room[shift:], write, run["offset"])
                if room[shift:].clone().tolist() != wanted:
                    raise Trouble("failed", f"torch computes wrong test data on {self.device}")


def _counter(write: int, word: int) -> int:
    return _signed((write * WRITE_STRIDE + word) * MULTIPLIER, 8)


def _signed(value: int, size: int) -> int:
    half = 1 << (8 * size - 1)
    return (value + half) % (2 * half) - half
