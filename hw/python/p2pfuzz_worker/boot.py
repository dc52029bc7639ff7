"""Imports this package from memory, so that a rank's machine needs no file of ours."""

from __future__ import annotations

import importlib
import sys
from importlib.machinery import ModuleSpec
from types import ModuleType

PACKAGE = "p2pfuzz_worker"


class Importer:
    """Finds and loads modules whose sources it holds by name."""

    def __init__(self, sources: dict[str, str]) -> None:
        self._sources = {f"{PACKAGE}.{name}": source for name, source in sources.items()}
        self._sources[PACKAGE] = ""

    def find_spec(self, name: str, _path: object, _target: object = None, /) -> ModuleSpec | None:
        if name not in self._sources:
            return None
        return ModuleSpec(name, self, is_package=name == PACKAGE)  # type: ignore[arg-type]

    def create_module(self, _spec: ModuleSpec) -> None:
        return None

    def exec_module(self, module: ModuleType) -> None:
        source = self._sources[module.__name__]
        exec(compile(source, f"<{module.__name__}>", "exec"), module.__dict__)


def boot(sources: dict[str, str]) -> None:
    """Runs `main` of the package that `sources` make up."""
    sys.meta_path.insert(0, Importer(sources))
    importlib.import_module(f"{PACKAGE}.main").main(*sys.argv[1:])
