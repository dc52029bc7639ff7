"""Records device synchronizes, and names the uses of a device that a schedule can't hold."""

import functools
from typing import Any

import torch

from . import compute, memory
from .patch import Function, replace
from .session import DEFAULT_CPU_STREAM, USER_STREAM, Session


def install() -> None:
    for module in (torch.cpu, torch.cuda, torch.xpu, torch.accelerator):
        replace(module, "synchronize", _synchronize)
        replace(module, "set_stream", _set_stream)
        replace(getattr(module, "StreamContext", None), "__enter__", _enter_stream)
    for module in (torch.cuda, torch.xpu):
        for name in ("Stream", "Event"):
            host_read = functools.partial(_host_read, f"`{name}.synchronize()`")
            replace(getattr(module, name), "synchronize", host_read)
    for graph in (torch.cuda.CUDAGraph, getattr(torch.xpu, "XPUGraph", None)):
        replace(graph, "replay", _replay_graph)
    # These reach a tensor's memory, or would on a GPU, without an operator that says so.
    for name in ("tolist", "numpy", "cpu"):
        replace(torch.Tensor, name, functools.partial(_host_read, f"`{name}`"))


def _recording() -> Session | None:
    """None while `torch.compile` is only tracing the caller."""
    return None if torch.compiler.is_compiling() else Session.current


def _synchronize(original: Function) -> Function:
    def synchronize(*args: Any, **kwargs: Any) -> Any:
        session = _recording()
        if session is None:
            return original(*args, **kwargs)
        session.trace.write(f'{{"sync":{session.here()}}}\n')
        result = original(*args, **kwargs)
        session.trace.write('"returned"\n')
        return result

    return synchronize


def _is_default(stream: Any) -> bool:
    return stream is None or stream is DEFAULT_CPU_STREAM or getattr(stream, "stream_id", 1) == 0


def _set_stream(original: Function) -> Function:
    def set_stream(stream: Any) -> Any:
        session = _recording()
        if session is not None and not _is_default(stream):
            session.note(USER_STREAM)
        return original(stream)

    return set_stream


def _enter_stream(original: Function) -> Function:
    def enter(context: Any) -> Any:
        session = _recording()
        if session is not None and not _is_default(context.stream):
            session.note(USER_STREAM)
        return original(context)

    return enter


def _replay_graph(original: Function) -> Function:
    def replay(*args: Any, **kwargs: Any) -> Any:
        if Session.current is not None:
            Session.current.note("graph capture is not modelled; a replay's ops are left out")
        return original(*args, **kwargs)

    return replay


def _host_read(what: str, original: Function) -> Function:
    def read(source: Any, *args: Any, **kwargs: Any) -> Any:
        session = _recording()
        if session is not None:
            compute.note_host_read(session, what, source)
        result = original(source, *args, **kwargs)
        if session is not None and session.in_flight:
            for tensor in memory.inner_tensors(source):
                session.touch(tensor, writes=False)
        return result

    return read
