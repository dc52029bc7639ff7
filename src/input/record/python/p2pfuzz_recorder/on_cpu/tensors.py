"""Keeps on the CPU every tensor that is meant for a GPU.

A storage that the program makes for the host is marked. Any other counts as the GPU's, so moving
a tensor copies it where it would on a GPU, and a tensor tells the program where it would be.
"""

import functools
from typing import Any

import torch
import torch.utils._device as default_device

from ..memory import is_on_host, mark_on_host
from ..patch import Function, replace
from ..sites import called_by_program
from .runtime import GPU_TYPES, current_gpu, is_gpu, note_gpu_type

_CPU = torch.device("cpu")
_DEFAULT_GPU = torch.device("cpu")
"""Stands for a GPU as the default device, and is known by its identity."""
_BASE: Any = torch._C.TensorBase


def install() -> None:
    # This set is made at its first use, and must hold torch's own functions.
    constructors = default_device._device_constructors()
    for module in (torch, torch.fft, torch.nested):
        for name, function in list(vars(module).items()):
            is_constructor = any(function is it for it in constructors)
            if is_constructor or (module is torch and name in ("from_numpy", "frombuffer")):
                _replace_factory(module, name, inherits=False)
            elif module is torch and (name.endswith("_like") or name == "normal"):
                _replace_factory(module, name, inherits=True)
    for name in dir(torch.Tensor):
        if name.startswith("new_"):
            replace(torch.Tensor, name, functools.partial(_factory, True))
    replace(torch.Tensor, "to", _to)
    replace(torch.Tensor, "type", _type)
    _replace_methods()
    _replace_properties()
    replace(torch._C._nn, "_parse_to", _parse_to)
    replace(default_device.DeviceContext, "__init__", _set_default_device)
    replace(torch.serialization, "default_restore_location", _restore_location)
    replace(torch.amp.autocast, "__init__", _autocast)
    for name in ("is_autocast_enabled", "get_autocast_dtype"):
        replace(torch, name, _about_autocast)
    replace(torch, "get_rng_state", functools.partial(_factory, False))
    torch.Generator = _Generator


def _replace_factory(module: Any, name: str, inherits: bool) -> None:
    operator = torch.jit._builtins._find_builtin(getattr(module, name))
    replace(module, name, functools.partial(_factory, inherits))
    if operator is not None:
        torch.jit._builtins._register_builtin(getattr(module, name), operator)


def _is_gpu_the_default() -> bool:
    modes = torch.overrides._get_current_function_mode_stack()
    devices = [mode.device for mode in modes if isinstance(mode, default_device.DeviceContext)]
    return bool(devices) and devices[-1] is _DEFAULT_GPU


def _factory(inherits: bool, original: Function) -> Function:
    """Given no device, one that `inherits` puts its result where its first argument is."""

    def make(*args: Any, **kwargs: Any) -> Any:
        kwargs.pop("pin_memory", None)
        device = kwargs.get("device")
        source = args[0] if args and isinstance(args[0], torch.Tensor) else None
        if is_gpu(device):
            note_gpu_type(device)
            kwargs["device"] = _CPU
            result = original(*args, **kwargs)
            # `as_tensor` shares the memory that it is given, which a GPU can't.
            is_shared = isinstance(result, torch.Tensor) and is_on_host(result)
            return result.clone() if is_shared else result
        result = original(*args, **kwargs)
        if device is not None:
            on_host = called_by_program()
        elif source is not None:
            on_host = inherits and is_on_host(source)
        else:
            on_host = not _is_gpu_the_default()
        if on_host and result is not source and kwargs.get("out") is None:
            mark_on_host(result)
        return result

    return make


def _move(tensor: torch.Tensor, to_host: bool, *args: Any, **kwargs: Any) -> Any:
    result = _BASE.to(tensor, _CPU, *args, **kwargs)
    # A subclass that wraps other tensors has no storage of its own to tell by.
    if hasattr(tensor, "__tensor_flatten__"):
        return result
    if result is tensor and is_on_host(tensor) != to_host:
        result = tensor.clone()
    if to_host:
        mark_on_host(result)
    return result


def _to(original: Function) -> Function:
    def to(tensor: torch.Tensor, *args: Any, **kwargs: Any) -> Any:
        is_positional = bool(args) and not isinstance(args[0], (torch.dtype, torch.Tensor))
        device = args[0] if is_positional else kwargs.get("device")
        to_gpu = is_gpu(device)
        if not to_gpu and not (str(device) == "cpu" and called_by_program()):
            return original(tensor, *args, **kwargs)
        note_gpu_type(device)
        kwargs.pop("device", None)
        return _move(tensor, not to_gpu, *args[is_positional:], **kwargs)

    return to


def _type(original: Function) -> Function:
    def type_(tensor: torch.Tensor, dtype: Any = None, *args: Any, **kwargs: Any) -> Any:
        if isinstance(dtype, str):
            dtype = dtype.replace("torch.cuda.", "torch.").replace("torch.xpu.", "torch.")
        if dtype is not None:
            return original(tensor, dtype, *args, **kwargs)
        name = original(tensor)
        if called_by_program() and _is_on_gpu(tensor):
            return name.replace("torch.", f"torch.{current_gpu().type}.")
        return name

    return type_


def _is_on_gpu(tensor: torch.Tensor) -> bool:
    with torch._C.DisableTorchFunction():
        return _BASE.is_cpu.__get__(tensor) and not is_on_host(tensor)


def _replace_methods() -> None:
    def mover(gpu_type: str) -> Function:
        return lambda tensor, *args, **kwargs: tensor.to(gpu_type)

    def pin_memory(tensor: torch.Tensor, device: object = None) -> Any:
        return _move(tensor.clone(), True)

    for gpu_type in GPU_TYPES:
        setattr(torch.Tensor, gpu_type, mover(gpu_type))
    torch.Tensor.cpu = lambda tensor, **kwargs: _move(tensor, True)
    torch.Tensor.pin_memory = pin_memory
    torch.Tensor.record_stream = lambda tensor, stream: None


def _replace_properties() -> None:
    def on_gpu(name: str, answer: Function) -> property:
        truth = getattr(_BASE, name).__get__

        def get(tensor: torch.Tensor) -> Any:
            return answer() if called_by_program() and _is_on_gpu(tensor) else truth(tensor)

        return property(get)

    answers: dict[str, Function] = {
        "device": current_gpu,
        "is_cpu": lambda: False,
        "is_cuda": lambda: current_gpu().type == "cuda",
        "is_xpu": lambda: current_gpu().type == "xpu",
    }
    for name, answer in answers.items():
        setattr(torch.Tensor, name, on_gpu(name, answer))


def _parse_to(original: Function) -> Function:
    """`Module.to` takes a GPU's number too."""

    def parse(*args: Any, **kwargs: Any) -> Any:
        if args and type(args[0]) is int:
            args = (current_gpu(), *args[1:])
        if type(kwargs.get("device")) is int:
            kwargs["device"] = current_gpu()
        return original(*args, **kwargs)

    return parse


def _set_default_device(original: Function) -> Function:
    def init(context: Any, device: Any) -> None:
        original(context, _CPU if is_gpu(device) else device)
        if is_gpu(device):
            note_gpu_type(device)
            context.device = _DEFAULT_GPU

    return init


def _restore_location(original: Function) -> Function:
    def restore(storage: Any, location: str) -> Any:
        return original(storage, "cpu" if is_gpu(location) else location)

    return restore


def _autocast(original: Function) -> Function:
    def init(context: Any, device_type: str, dtype: Any = None, *args: Any, **kwargs: Any) -> None:
        if is_gpu(device_type):
            device_type, dtype = "cpu", dtype or torch.float16
        original(context, device_type, dtype, *args, **kwargs)

    return init


def _about_autocast(original: Function) -> Function:
    def ask(device_type: str = "cuda") -> Any:
        return original("cpu" if is_gpu(device_type) else device_type)

    return ask


class _AnyGenerator(type(torch.Generator)):  # type: ignore[misc]
    def __instancecheck__(cls, instance: object) -> bool:
        return isinstance(instance, torch._C.Generator)

    def __call__(cls, device: object = "cpu") -> Any:
        return torch._C.Generator("cpu" if is_gpu(device) else device)


class _Generator(metaclass=_AnyGenerator):
    pass
