"""Watches compute for reads and writes of buffers in flight, while there are any."""

import re
import sys
from typing import Any

import torch

from . import ON_CPU, dispatch, memory
from .dispatch import COMPUTE
from .memory import inner_tensors
from .patch import Function, replace
from .session import Session

_NOT_COMPUTE = re.compile(r"_?c10d|profiler::|prims?::|inductor::|debug")
_NO_ELEMENTS = re.compile(
    r"aten::(\w+_like|_?new_\w+|sym_\w+|is_(?!nonzero)\w+|size|stride|result_type|record_stream"
    r"|_has_\w+|_version|_assert_tensor_metadata|retains?_grad|_?backward|set_data|_fw_primal)(\.|$)"
)
_SHAPE_FROM_SECOND = re.compile(r"aten::((view|expand|reshape|type)_as|to\.other)$")
_SOME_OF_FIRST = re.compile(
    r"aten::_?(unsafe_)?(index|masked|scatter|gather|take|put|embedding|fill_diagonal|diag|trace"
    r"|tri[lu]|pad|constant_pad|\w+_copy\b|\w+_scatter\b)"
)
_TO_THE_HOST = re.compile(
    r"aten::(item|_local_scalar_dense|is_nonzero|equal|allclose|nonzero|masked_select)$"
)
_NUMBERS = {bool: torch.bool, int: torch.int64, float: torch.float64, complex: torch.complex128}

# The calls that run kernels without the dispatcher, by the module that has them.
_LAUNCHERS = {
    "torch._inductor.output_code": ("CompiledFxGraph", "__call__"),
    "triton.runtime.jit": ("JITFunction", "run"),
}

_intercepted: set[str] = set()
_modules_at_last_look = 0


def install() -> None:
    # `torch.jit.trace` follows sizes through tensors that a Python kernel would turn into numbers.
    for name in ("_create_function_from_trace", "_create_graph_by_tracing"):
        replace(torch._C, name, _unwatched)
    replace(torch._C.ScriptModule, "_create_method_from_trace", _unwatched)
    replace(torch.autograd, "_engine_run_backward", _watched)


def _watched(original: Function) -> Function:
    """Each node of a backward pass gets the keys that were on when the pass began."""

    def run_backward(*args: Any, **kwargs: Any) -> Any:
        if Session.current is not None:
            watch()
        return original(*args, **kwargs)

    return run_backward


def _unwatched(original: Function) -> Function:
    def call(*args: Any, **kwargs: Any) -> Any:
        COMPUTE.switch(False)
        try:
            return original(*args, **kwargs)
        finally:
            COMPUTE.switch(True)

    return call


def prepare() -> None:
    """Intercepts the operators that exist by now, which any import may add to."""
    global _modules_at_last_look
    _modules_at_last_look = len(sys.modules)
    for module in _LAUNCHERS.keys() & sys.modules.keys() - _intercepted:
        class_name, method = _LAUNCHERS[module]
        if hasattr(sys.modules[module], class_name):
            _intercepted.add(module)
            replace(getattr(sys.modules[module], class_name), method, _launch_unseen)
    COMPUTE.open()
    for name in set(dispatch.operators()) - _intercepted:
        schema = dispatch.schema(name)
        if schema is not None:
            _intercepted.add(name)
            if _may_use_elements(name, schema):
                COMPUTE.intercept(name, _kernel(name))


def _launch_unseen(original: Function) -> Function:
    def launch(*args: Any, **kwargs: Any) -> Any:
        session = Session.current
        if session is not None and session.in_flight:
            addresses = map(memory.address_of, inner_tensors([args, *kwargs.values()]))
            if any(address in session.in_flight for address in addresses):
                session.note("a compiled kernel is given a buffer in flight; its use is left out")
        return original(*args, **kwargs)

    return launch


def watch() -> None:
    """Starts watching this thread. The watch ends by itself once nothing is pending."""
    if len(sys.modules) != _modules_at_last_look:
        prepare()
    COMPUTE.force_on()


def note_host_read(session: Session, what: str, source: object) -> None:
    if not session.unwaited_handles:
        return
    if not (isinstance(source, torch.Tensor) and memory.is_on_host(source)):
        session.note(
            f"{what} is a host read while ops are pending: on a GPU it blocks the host until "
            "the stream gets there, which is not modelled",
            topic="host read",
        )


def _may_use_elements(name: str, schema: Any) -> bool:
    if _NOT_COMPUTE.match(name) or _NO_ELEMENTS.match(name):
        return False
    if not any("Tensor" in str(argument.type) for argument in schema.arguments):
        return False
    aliases = [result.alias_info for result in schema.returns]
    gives_view = any(alias is not None and not alias.is_write for alias in aliases)
    # A composite such as `reshape` or `to` copies when it must.
    return not gives_view or dispatch.is_composite(name)


def _kernel(name: str) -> Function:
    operator: _Operator | None = None

    def kernel(*args: Any, **kwargs: Any) -> Any:
        nonlocal operator
        if operator is None:
            operator = _Operator(name)
        if operator.refuses_numbers:
            args = operator.with_tensors_for_numbers(args)
        result = COMPUTE.call(operator.function, args, kwargs)
        session = Session.current
        if session is None or not (session.in_flight or session.unwaited_handles):
            COMPUTE.switch(False)
        else:
            operator.report(session, args, kwargs, result)
            if ON_CPU and session.unwaited_handles:
                _keep_on_host(args, result)
        return result

    return kernel


def _keep_on_host(args: tuple[Any, ...], result: object) -> None:
    """What is computed from the host's tensors is the host's, so reading it waits for no GPU."""
    tensors = inner_tensors(args)
    if tensors and all(map(memory.is_on_host, tensors)):
        memory.mark_on_host(result)


class _Operator:
    """What an operator does to its arguments."""

    def __init__(self, name: str) -> None:
        self.function, tags = dispatch.resolve(name)
        arguments = dispatch.schema(name).arguments
        self._tensors = [
            (index, argument.name, argument.alias_info is not None and argument.alias_info.is_write)
            for index, argument in enumerate(arguments)
            if "Tensor" in str(argument.type)
        ]
        self._single_tensors = [
            index
            for index, argument in enumerate(arguments)
            if str(argument.type) in ("Tensor", "Optional[Tensor]") and not argument.kwarg_only
        ]
        self.refuses_numbers = not dispatch.takes_numbers_as_tensors(name)
        if _SHAPE_FROM_SECOND.match(name):
            del self._tensors[1:]
        self._only_reshapes = torch.Tag.inplace_view in tags
        # There is no telling how much of its arguments an operator from outside torch uses.
        self._is_known = name.startswith("aten::")
        self._uses_some_of_first = bool(_SOME_OF_FIRST.match(name))
        self._host_read = f"`{name.removeprefix('aten::')}`" if _TO_THE_HOST.match(name) else ""

    def with_tensors_for_numbers(self, args: tuple[Any, ...]) -> tuple[Any, ...]:
        """The tensor that C++ makes of the 2 in `x * 2` reaches a Python kernel as a number."""
        for index in self._single_tensors:
            if index < len(args) and type(args[index]) in _NUMBERS:
                options = {"dtype": _NUMBERS[type(args[index])], "device": "cpu"}
                tensor = torch.scalar_tensor(args[index], **options)
                args = (*args[:index], tensor, *args[index + 1 :])
        return args

    def report(
        self, session: Session, args: tuple[Any, ...], kwargs: dict[str, Any], result: object
    ) -> None:
        for index, name, writes in self._tensors:
            for tensor in inner_tensors(args[index] if index < len(args) else kwargs.get(name)):
                if type(tensor).__name__ == "FakeTensor":
                    session.note("compiled code ran while ops were pending; its reads aren't seen")
                    return
                address = memory.address_of(tensor)
                storage = session.in_flight.get(address)
                if storage is None:
                    continue
                if self._only_reshapes:
                    storage.changes += 1
                elif writes or address not in map(memory.address_of, inner_tensors(result)):
                    exactly = self._is_known and not (self._uses_some_of_first and index == 0)
                    with torch._C.DisableTorchFunction():
                        session.touch(tensor, writes, exactly)
        if self._host_read:
            note_host_read(session, self._host_read, args[0])
