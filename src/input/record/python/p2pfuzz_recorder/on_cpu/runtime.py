"""Stands in for `torch.cuda`, `torch.xpu` and `torch.accelerator`."""

import contextlib
import functools
import os
import time
from types import SimpleNamespace
from typing import Any

import torch

from ..patch import Function, replace
from ..sites import called_by_program

GPU_TYPES = ("cuda", "xpu")
_DEFAULT_GPUS = 4
_NAME = "CPU (p2pfuzz record --on-cpu)"
_MEMORY_BYTES = 80 << 30
_CAPABILITY = (8, 0)

_current = torch.device("cuda", 0)
_generator = torch.Generator()
"""A GPU's generator is apart from the CPU's, so seeding one must leave the other alone."""


def current_gpu() -> torch.device:
    return _current


def is_gpu(device: object) -> bool:
    """Whether `device`, as torch's functions take it, names a GPU."""
    if isinstance(device, torch.device):
        return device.type in GPU_TYPES
    if isinstance(device, str):
        return device.partition(":")[0] in GPU_TYPES
    return type(device) is int


def note_gpu_type(device: object) -> None:
    """Tensors say that they are on the type of GPU that the program last named."""
    global _current
    name = str(device).partition(":")[0]
    if name != _current.type and name in GPU_TYPES:
        _current = torch.device(name, _current.index)


class Event:
    def __init__(self, *args: Any, **kwargs: Any) -> None:
        self._seconds = 0.0

    def record(self, stream: object = None) -> None:
        self._seconds = time.perf_counter()

    def elapsed_time(self, end: "Event") -> float:
        return (end._seconds - self._seconds) * 1000

    def query(self) -> bool:
        return True

    def wait(self, stream: object = None) -> None:
        pass

    def synchronize(self) -> None:
        pass


class Stream:
    cuda_stream = sycl_queue = 0

    def __init__(self, device: object = None, priority: int = 0, **kwargs: Any) -> None:
        self.device = _current
        self.priority = priority
        self._contexts: list[Any] = []

    def __enter__(self) -> "Stream":
        self._contexts.append(_stream_context(self))
        self._contexts[-1].__enter__()
        return self

    def __exit__(self, *exception: object) -> None:
        self._contexts.pop().__exit__(*exception)

    @staticmethod
    def priority_range() -> tuple[int, int]:
        return 0, -1

    def record_event(self, event: Event | None = None) -> Event:
        event = event or Event()
        event.record()
        return event

    def query(self) -> bool:
        return True

    def wait_stream(self, stream: object) -> None:
        pass

    def wait_event(self, event: object) -> None:
        pass

    def synchronize(self) -> None:
        pass


class _DefaultStream(Stream):
    stream_id = 0


_default_stream = _DefaultStream()


def _stream_context(stream: Any) -> Any:
    """The CPU keeps track of its current stream too, and the recorder looks there."""
    return torch.cpu.stream(torch.cpu._default_cpu_stream if stream is _default_stream else stream)


def _current_stream(device: object = None) -> Any:
    stream = torch.cpu.current_stream()
    return stream if isinstance(stream, Stream) else _default_stream


def _set_stream(stream: Any) -> None:
    _stream_context(stream).__enter__()


class _Device(contextlib.nullcontext[None]):
    def __init__(self, device: object) -> None:
        super().__init__()


def _set_device(gpu_type: str | None, device: Any) -> None:
    global _current
    index = device if isinstance(device, int) else torch.device(device).index
    _current = torch.device(gpu_type or _current.type, max(index or 0, 0))


def _device_count() -> int:
    visible = os.environ.get("CUDA_VISIBLE_DEVICES") or os.environ.get("ZE_AFFINITY_MASK")
    if visible:
        return len(visible.split(","))
    return int(os.environ.get("LOCAL_WORLD_SIZE", _DEFAULT_GPUS))


def _properties(device: object = None) -> SimpleNamespace:
    major, minor = _CAPABILITY
    return SimpleNamespace(
        name=_NAME, major=major, minor=minor, total_memory=_MEMORY_BYTES, multi_processor_count=1
    )


def _giving(value: object) -> Function:
    return lambda *args, **kwargs: value


def _to_program(stand_in: Function, original: Function) -> Function:
    def ask(*args: Any, **kwargs: Any) -> Any:
        return stand_in() if called_by_program() else original(*args, **kwargs)

    return ask


def _stand_ins(gpu_type: str | None) -> dict[str, Any]:
    nothing = _giving(None)
    return {
        "Event": Event,
        "Stream": Stream,
        "StreamContext": _stream_context,
        "stream": _stream_context,
        "current_stream": _current_stream,
        "default_stream": _giving(_default_stream),
        "set_stream": _set_stream,
        "is_current_stream_capturing": _giving(False),
        "device": _Device,
        "device_of": _Device,
        "device_index": _Device,
        "set_device": functools.partial(_set_device, gpu_type),
        "set_device_index": functools.partial(_set_device, gpu_type),
        "current_device": lambda: _current.index,
        "current_device_index": lambda: _current.index,
        "get_device_properties": _properties,
        "get_device_name": _giving(_NAME),
        "get_device_capability": _giving(_CAPABILITY),
        "is_bf16_supported": _giving(True),
        "can_device_access_peer": _giving(True),
        "mem_get_info": _giving((_MEMORY_BYTES, _MEMORY_BYTES)),
        "default_generators": (_generator,) * max(_device_count(), 64),
        "get_rng_state": lambda *args, **kwargs: _generator.get_state(),
        "get_rng_state_all": lambda: [_generator.get_state()],
        "set_rng_state": lambda state, *args, **kwargs: _generator.set_state(state.cpu()),
        "set_rng_state_all": nothing,
        "initial_seed": _generator.initial_seed,
        "init": nothing,
        "ipc_collect": nothing,
        "reset_peak_memory_stats": nothing,
        "reset_max_memory_allocated": nothing,
        "reset_max_memory_cached": nothing,
        "reset_accumulated_memory_stats": nothing,
        "_sleep": nothing,
    }


def install() -> None:
    questions: dict[str, Function] = {
        "is_available": _giving(True),
        "is_initialized": _giving(True),
        "_lazy_init": _giving(None),
        "device_count": _device_count,
        "current_accelerator": lambda: torch.device(_current.type),
    }
    modules = {"cuda": torch.cuda, "xpu": torch.xpu, None: torch.accelerator}
    for gpu_type, module in modules.items():
        for name, stand_in in _stand_ins(gpu_type).items():
            for owner in (module, getattr(module, "random", None), getattr(module, "memory", None)):
                if hasattr(owner, name):
                    setattr(owner, name, stand_in)
        for name, answer in questions.items():
            replace(module, name, functools.partial(_to_program, answer))
    for name in ("range_push", "range_pop", "range_start", "range_end", "mark"):
        setattr(torch.cuda.nvtx, name, _giving(0))
    for name in ("Half", "BFloat16", "Float", "Double", "Byte", "Char", "Int", "Long", "Bool"):
        setattr(torch.cuda, f"{name}Tensor", getattr(torch, f"{name}Tensor"))
