"""Sees operators as they enter torch's dispatcher.

A `TorchFunctionMode` or `TorchDispatchMode` would see them too, but torch notices those and takes
other paths: no fused attention, no compilation, other roundings. It doesn't notice a kernel under a
dispatch key that it has no use for, and a key that is switched off costs nothing.
"""

from collections.abc import Iterator
from typing import Any

import torch

from .patch import Function, hide_from_compiler

_C: Any = torch._C


class Key:
    """A dispatch key above all of torch's own. Each thread switches it on or off for itself."""

    def __init__(self, name: str) -> None:
        self._name = name
        self._key = _C._parse_dispatch_key(name)
        self._libraries: dict[str, Any] = {}

    def open(self) -> None:
        """Lets through the operators that have no kernel here. Must precede `switch(True)`."""
        if "_" not in self._libraries:
            self._library("_").fallback(torch.library.fallthrough_kernel, self._name)

    def switch(self, on: bool) -> None:
        if self._libraries:
            _C._dispatch_tls_set_dispatch_key_included(self._key, on)

    def intercept(self, operator: str, kernel: Function) -> None:
        hide_from_compiler(kernel)
        self._library(operator.partition("::")[0]).impl(operator, kernel, self._name)

    def call(self, operator: Function, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        """Runs an intercepted operator, with the key off for whatever it calls in turn."""
        _C._dispatch_tls_set_dispatch_key_included(self._key, False)
        try:
            # `__torch_function__` has had its turn before the dispatcher.
            with _C.DisableTorchFunction():
                return operator(*args, **kwargs)
        finally:
            _C._dispatch_tls_set_dispatch_key_included(self._key, True)

    def _library(self, namespace: str) -> Any:
        if namespace not in self._libraries:
            library: Any = torch.library.Library
            self._libraries[namespace] = library(namespace, "IMPL")
        return self._libraries[namespace]


COMPUTE = Key("TESTING_ONLY_GenericMode")
COLLECTIVES = Key("TESTING_ONLY_GenericWrapper")


def operators() -> list[str]:
    """Their names, as in `aten::add.Tensor`."""
    return list(_C._dispatch_get_all_op_names())


def schema(operator: str) -> Any:
    """None for an operator that has kernels but no definition yet."""
    name, _, overload = operator.partition(".")
    try:
        return _C._get_schema(name, overload)
    except RuntimeError:
        return None


def resolve(operator: str) -> tuple[Function, list[Any]]:
    """The function that calls `operator`, and its tags."""
    name, _, overload = operator.partition(".")
    function, _, tags = _C._get_operation_overload(name, overload)
    return function, tags


def is_composite(operator: str) -> bool:
    return bool(_C._dispatch_has_kernel_for_dispatch_key(operator, "CompositeImplicitAutograd"))


def takes_numbers_as_tensors(operator: str) -> bool:
    name = operator.partition(".")[0].removeprefix("aten::")
    return bool(_C._should_allow_numbers_as_tensors(name))


def tensors_in(value: object) -> Iterator[torch.Tensor]:
    if isinstance(value, torch.Tensor):
        yield value
    elif isinstance(value, (list, tuple)):
        for item in value:
            yield from tensors_in(item)
