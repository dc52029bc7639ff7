"""What this Python's torch can do, and what to install where it can't."""

from __future__ import annotations

import platform
import sys

from .messages import Trouble

OLDEST_TORCH = (2, 9)
DEVICE_TYPES = {"gloo": "cpu", "nccl": "cuda", "xccl": "xpu"}
_INSTALL_ARGUMENTS = {
    "gloo": "torch --index-url https://download.pytorch.org/whl/cpu",
    "nccl": "torch",
    "xccl": "torch --index-url https://download.pytorch.org/whl/xpu",
}
_NO_DEVICE = {
    "nccl": "torch finds no NVIDIA GPU\nif there is one, check `nvidia-smi` and "
    "CUDA_VISIBLE_DEVICES, and give a container `--gpus all`",
    "xccl": "torch finds no XPU\nif there is one, check `p2pfuzz doctor` and ZE_AFFINITY_MASK, "
    "and give a container `--device /dev/dri`",
}


def require(backend: str) -> None:
    """Imports torch and makes sure that it has `backend`. This touches no device."""
    lack = _lack(backend)
    if lack is not None:
        remedy = f"{sys.executable} -m pip install --upgrade {_INSTALL_ARGUMENTS[backend]}"
        raise Trouble("missing", f"{lack}\nname another Python with --python, or run `{remedy}`")


def count_gpus(backend: str) -> int:
    """How many GPUs `backend` has, at least one. A process that has asked can't fork ranks."""
    import torch

    count = int(torch.get_device_module(DEVICE_TYPES[backend]).device_count())
    if count == 0:
        raise Trouble("missing", _NO_DEVICE[backend])
    return count


def probe() -> dict[str, object]:
    """The fields of the supervisor's `Probe`."""
    backends = []
    obstacles = {}
    for backend in DEVICE_TYPES:
        try:
            require(backend)
            backends.append(backend)
            if backend != "gloo":
                count_gpus(backend)
        except Trouble as trouble:
            obstacles[backend] = str(trouble)
    c10d = sys.modules.get("torch.distributed.distributed_c10d")
    return {
        "python_version": platform.python_version(),
        "prefix": sys.prefix,
        "torch_version": getattr(sys.modules.get("torch"), "__version__", None),
        "has_legacy_nccl": getattr(c10d, "_NCCL_LEGACY_AVAILABLE", True),
        "oneccl_version": _package_version("oneccl"),
        "backends": backends,
        "cuda_devices": [] if "nccl" in obstacles else _gpu_names("nccl"),
        "xpu_devices": [] if "xccl" in obstacles else _gpu_names("xccl"),
        "obstacles": obstacles,
    }


def _package_version(name: str) -> str | None:
    from importlib import metadata

    return next((package.version for package in metadata.distributions(name=name)), None)


def _gpu_names(backend: str) -> list[str]:
    import torch

    module = torch.get_device_module(DEVICE_TYPES[backend])
    return [module.get_device_name(index) for index in range(count_gpus(backend))]


def _lack(backend: str) -> str | None:
    try:
        import torch
        import torch.distributed as dist
    except Exception as error:  # A broken install raises anything.
        return f"{sys.executable} can't import torch: {error}"
    found = f"{sys.executable} has torch {torch.__version__}"
    if tuple(map(int, torch.__version__.split(".")[:2])) < OLDEST_TORCH:
        return f"{found}, and {'.'.join(map(str, OLDEST_TORCH))} or later is needed"
    if not (dist.is_available() and getattr(dist, f"is_{backend}_available")()):
        return f"{found}, which was built without {backend}"
    return None
