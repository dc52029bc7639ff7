"""Records what the program does with a `Work`."""

from typing import Any

import torch.distributed as dist

from .patch import Function, replace
from .session import Handle, Session


def install() -> None:
    for method in ("wait", "synchronize", "block_current_stream"):
        replace(dist.Work, method, _wait)
    replace(dist.Work, "is_completed", _is_completed)
    replace(dist.Work, "get_future", _get_future)


def _wait(original: Function) -> Function:
    def wait(work: Any, *args: Any, **kwargs: Any) -> Any:
        session = Session.current
        handle = None if session is None else session.handles.get(id(work))
        if session is None or handle is None:
            return original(work, *args, **kwargs)
        session.begin_wait(handle)
        try:
            result = original(work, *args, **kwargs)
        except BaseException as error:
            session.raised(0, error)
            session.settle(handle)
            raise
        if handle.any_source is not None:
            _name_source(session, handle, work)
        session.end_wait(handle)
        return result

    return wait


def _name_source(session: Session, handle: Handle, work: Any) -> None:
    group, handle.any_source = handle.any_source, None
    source = None if group is None else group.members.get(work._source_rank())
    if source is not None:
        session.trace.write(f'{{"source":[{handle.post},{source}]}}\n')


def _is_completed(original: Function) -> Function:
    """A poll that says yes is as good as a wait."""

    def is_completed(work: Any) -> Any:
        completed = original(work)
        session = Session.current
        handle = None if session is None else session.handles.get(id(work))
        if session is not None and handle is not None and completed and not handle.waited:
            session.begin_wait(handle)
            _name_source(session, handle, work)
            session.end_wait(handle)
        return completed

    return is_completed


def _get_future(original: Function) -> Function:
    def get_future(work: Any) -> Any:
        future = original(work)
        session = Session.current
        handle = None if session is None else session.handles.get(id(work))
        if session is None or handle is None or handle.waited:
            return future
        if handle.ops:
            session.note("futures are not followed; the op counts as waited at `get_future`")
            session.begin_wait(handle)
            session.end_wait(handle)
        else:
            session.trace.write(f'{{"waited_unseen":{handle.post}}}\n')
            session.settle(handle)
        return future

    return get_future
