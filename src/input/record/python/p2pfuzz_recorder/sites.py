"""Finds the lines of the user's own code that a call came from."""

import inspect
import itertools
import json
import os
import sys
from types import CodeType, FrameType

import torch

from . import PACKAGE
from .trace import Trace

NOWHERE = 0
STACK_FRAMES = 4

_TORCH = os.path.dirname(torch.__file__) + os.sep
_OURS = (_TORCH, PACKAGE + os.sep, "<frozen ", "<eval_with_key>")
_TORCH_TESTING = _TORCH + "testing" + os.sep
_STANDARD_LIBRARY = os.path.dirname(os.__file__) + os.sep
_INSTALLED = "-packages" + os.sep
_TEST_RUNNER = ("/_pytest/", "/pluggy/", "/pytest/__main__.py", "/bin/pytest")
_TAKES_ANYTHING = inspect.CO_VARARGS | inspect.CO_VARKEYWORDS

# Where in a stack a function's frame is shown.
_NEVER, _IF_INNERMOST, _ALWAYS = range(3)


def called_by_program() -> bool:
    """Whether the caller's own caller is the program, rather than torch or the recorder."""
    caller = sys._getframe(1).f_back
    file = caller.f_code.co_filename if caller else _TORCH
    return not file.startswith(_OURS) or file.startswith(_TORCH_TESTING)


def _when_shown(code: CodeType) -> int:
    file = code.co_filename
    is_installed = _INSTALLED in file
    if file.startswith(_OURS) or any(part in file for part in _TEST_RUNNER):
        return _NEVER
    if file.startswith(_STANDARD_LIBRARY) and not is_installed:
        return _NEVER
    takes_anything = code.co_flags & _TAKES_ANYTHING == _TAKES_ANYTHING
    is_decorator = takes_anything and code.co_argcount == 0 and code.co_freevars
    if is_decorator:
        return _NEVER if is_installed else _IF_INNERMOST
    return _ALWAYS


def quote(text: str) -> str:
    """`text` as a JSON string, even if it is a path that isn't Unicode."""
    return json.dumps(text.encode(errors="replace").decode())


class Sites:
    """Numbers the stacks, so that a trace spells each of them once."""

    def __init__(self, trace: Trace) -> None:
        self._trace = trace
        # Hashing code is slow, so it is known by its address, and kept alive for that.
        self._shown: dict[int, int] = {}
        self._codes: list[CodeType] = []
        self._numbers: dict[tuple[int, ...], int] = {(): NOWHERE}
        self._next = itertools.count(NOWHERE + 1)

    def here(self, own_frames: int = 1) -> int:
        """`own_frames` of the callers are the recorder's. Looking at a frame takes time."""
        try:
            frame: FrameType | None = sys._getframe(own_frames + 1)
        except ValueError:
            return NOWHERE
        frames: list[FrameType] = []
        key: tuple[int, ...] = ()
        shown_of = self._shown
        while frame is not None:
            address = id(frame.f_code)
            try:
                shown = shown_of[address]
            except KeyError:
                shown = shown_of[address] = _when_shown(frame.f_code)
                self._codes.append(frame.f_code)
            if shown and (shown == _ALWAYS or not frames):
                frames.append(frame)
                key += (address, frame.f_lasti)
                if len(frames) == STACK_FRAMES:
                    break
            frame = frame.f_back
        try:
            return self._numbers[key]
        except KeyError:
            return self._numbers.setdefault(key, self._declare(frames))

    def _declare(self, frames: list[FrameType]) -> int:
        number = next(self._next)
        own, *callers = (f"{quote(it.f_code.co_filename)},{it.f_lineno or 0}" for it in frames)
        stack = ",".join(f"[{caller}]" for caller in callers)
        self._trace.write(f'{{"site":[{number},{own},[{stack}]]}}\n')
        return number
