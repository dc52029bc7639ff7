"""Records collectives and barriers, for their place in the order and the buffers they use."""

import functools
import re
from typing import Any

import torch
import torch.distributed as dist

from . import compute, dispatch
from .dispatch import COLLECTIVES, COMPUTE, tensors_in
from .patch import Function, replace
from .session import Session

_COLLECTIVE = re.compile(
    r"_?(all_?reduce|all_?gather|all_?to_?all|reduce|broadcast|gather|scatter|(monitored_)?barrier)"
)
_FUNCTIONAL_P2P = re.compile(r"_c10d_functional::(isend|irecv|batch_p2p_ops)")
_BACKEND: Any = torch._C._distributed_c10d.Backend


def install() -> None:
    for method in filter(_COLLECTIVE.match, dir(dist.ProcessGroup)):
        replace(dist.ProcessGroup, method, functools.partial(_from_python, method))
    for method in dir(_BACKEND):
        if method.startswith(("send", "recv")) or _COLLECTIVE.match(method):
            replace(_BACKEND, method, _on_bare_backend)


@functools.cache
def prepare() -> None:
    """DDP and DTensor start their collectives from C++, where only the dispatcher sees them."""
    COLLECTIVES.open()
    for name in dispatch.operators():
        if name.startswith("c10d::") and _COLLECTIVE.match(name.removeprefix("c10d::")):
            COLLECTIVES.intercept(name, _from_cpp(name))
        elif _FUNCTIONAL_P2P.match(name):
            COLLECTIVES.intercept(name, _functional_p2p(name))


def _announce(session: Session, process_group: Any, name: str) -> int | None:
    group = session.group(process_group)
    if group is None:
        return None
    post, kind = session.next_number(), "barrier" if "barrier" in name else "collective"
    session.trace.write(f'{{"{kind}":[{post},{session.here(own_frames=2)},{group.number}]}}\n')
    return post


def _from_python(method: str, original: Function) -> Function:
    def collective(process_group: Any, *args: Any, **kwargs: Any) -> Any:
        session = Session.current
        post = None if session is None else _announce(session, process_group, method)
        if session is None or post is None:
            return original(process_group, *args, **kwargs)
        arguments = (*args, *kwargs.values())
        blocks = bool(arguments) and not getattr(arguments[-1], "asyncOp", True)
        COLLECTIVES.switch(False)
        if session.in_flight:
            COMPUTE.switch(False)
        try:
            work = original(process_group, *args, **kwargs)
        except BaseException as error:
            session.raised(post, error)
            raise
        finally:
            COLLECTIVES.switch(True)
            if session.in_flight or not blocks:
                compute.watch()
        touches = _touches(method, process_group, arguments) if session.in_flight else []
        if work is None:
            session.trace.write(f'{{"wait":[{post},{session.here()}]}}\n"returned"\n')
        else:
            handle = session.hold(work, post, ())
            if blocks:
                handle.touches, touches = touches, []
        for tensor, writes in touches:
            session.touch(tensor, writes)
        return work

    return collective


def _touches(
    method: str, process_group: Any, arguments: tuple[Any, ...]
) -> list[tuple[torch.Tensor, bool]]:
    """Each tensor, and whether it is written. The output always comes first."""
    writes_first = True
    if method in ("broadcast", "reduce") and len(arguments) > 1:
        is_root = getattr(arguments[1], "rootRank", arguments[1]) == process_group.rank()
        writes_first = is_root == (method == "reduce")
    return [
        (tensor, writes_first and index == 0)
        for index, argument in enumerate(arguments)
        for tensor in tensors_in(argument)
    ]


def _from_cpp(name: str) -> Function:
    function, _ = dispatch.resolve(name)
    parameters = [argument.name for argument in dispatch.schema(name).arguments]
    group_index = parameters.index("process_group")

    def kernel(*args: Any, **kwargs: Any) -> Any:
        session = Session.current
        if session is not None and not any(map(_is_imaginary, tensors_in(args))):
            post = _announce(session, dist.ProcessGroup.unbox(args[group_index]), name)
            if post is not None:
                session.trace.write(f'{{"waited_unseen":{post}}}\n')
        return COLLECTIVES.call(function, args, kwargs)

    return kernel


def _is_imaginary(tensor: torch.Tensor) -> bool:
    return type(tensor).__name__ in ("FakeTensor", "FunctionalTensor") or tensor.is_meta


def _functional_p2p(name: str) -> Function:
    function, _ = dispatch.resolve(name)

    def kernel(*args: Any, **kwargs: Any) -> Any:
        if Session.current is not None:
            Session.current.note(f"the messages of `{name}` are left out")
        return COLLECTIVES.call(function, args, kwargs)

    return kernel


def _on_bare_backend(original: Function) -> Function:
    def call(*args: Any, **kwargs: Any) -> Any:
        if Session.current is not None:
            Session.current.note("ops called on a backend rather than on its group are left out")
        return original(*args, **kwargs)

    return call
