"""What a rank really runs on, for the reports."""

from __future__ import annotations

import os
import platform
import re
import sys

import torch


def describe(
    backend: str, device: torch.device, prefixes: list[str], known: dict[str, str]
) -> dict[str, object]:
    """The fields of the supervisor's `Description`, with the facts that are `known` already."""
    libraries = mapped_libraries()
    facts = {
        **known,
        "torch": str(torch.__version__),
        "python": platform.python_version(),
        "python-path": sys.executable,
        "kernel": f"{platform.system()} {platform.release()}",
    }
    versions = {
        "libtorch_cpu": facts["torch"],
        f"libtorch_{device.type}": facts["torch"],
    }
    device_line = "host memory"
    if device.type != "cpu":
        gpu = torch.get_device_module(device).get_device_properties(device)
        device_line = f"{device}: {gpu.name}, {gpu.total_memory / 2**30:.1f} GiB"
        facts[device.type] = str(getattr(torch.version, device.type))
        driver = getattr(gpu, "driver_version", None) or _nvidia_driver(libraries)
        if driver:
            facts["driver"] = driver
    if backend == "nccl":
        facts["nccl"] = ".".join(map(str, torch.cuda.nccl.version()))
    wanted = tuple(prefixes)
    return {
        "facts": facts,
        "device": device_line,
        "libraries": libraries,
        "versions": versions,
        "settings": {name: value for name, value in os.environ.items() if name.startswith(wanted)},
    }


def mapped_libraries() -> list[str]:
    """The paths of the shared libraries in this process."""
    with open("/proc/self/maps", errors="replace") as maps:
        paths = {line[line.index("/") :].rstrip("\n") for line in maps if "/" in line}
    return sorted(path for path in paths if ".so" in os.path.basename(path))


def _nvidia_driver(libraries: list[str]) -> str | None:
    found = re.search(r"/libcuda\.so\.(\d+\.[\d.]+)", "\n".join(libraries))
    return found[1] if found else None
