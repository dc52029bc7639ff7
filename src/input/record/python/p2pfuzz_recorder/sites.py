"""Finds the line of the user's own code that a call came from."""

import itertools
import json
import os
import sys
from types import FrameType

import torch

from . import PACKAGE
from .trace import Trace

NOWHERE = 0

_OURS = (os.path.dirname(torch.__file__) + os.sep, PACKAGE + os.sep, "<frozen ", "<eval_with_key>")
_STANDARD_LIBRARY = os.path.dirname(os.__file__) + os.sep


def _is_users(file: str) -> bool:
    if file.startswith(_OURS):
        return False
    return not file.startswith(_STANDARD_LIBRARY) or "-packages" + os.sep in file


def quote(text: str) -> str:
    """`text` as a JSON string, even if it is a path that isn't Unicode."""
    return json.dumps(text.encode(errors="replace").decode())


class Sites:
    """Numbers the lines, so that a trace spells each of them once."""

    def __init__(self, trace: Trace) -> None:
        self._trace = trace
        self._files: dict[str, dict[int, int] | None] = {}
        """The numbers of each file's lines; None for a file that isn't the user's."""
        self._next = itertools.count(NOWHERE + 1)

    def here(self, own_frames: int = 1) -> int:
        """`own_frames` of the callers are the recorder's. Looking at a frame takes time."""
        try:
            frame: FrameType | None = sys._getframe(own_frames + 1)
        except ValueError:
            return NOWHERE
        while frame is not None:
            file = frame.f_code.co_filename
            try:
                lines = self._files[file]
            except KeyError:
                lines = self._files[file] = {} if _is_users(file) else None
            if lines is not None:
                line = frame.f_lineno or 0
                return lines.get(line) or lines.setdefault(line, self._number(file, line))
            frame = frame.f_back
        return NOWHERE

    def _number(self, file: str, line: int) -> int:
        number = next(self._next)
        self._trace.write(f'{{"site":[{number},{quote(file)},{line}]}}\n')
        return number
