"""Finds the line of the user's own code that a call came from."""

import functools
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


@functools.lru_cache(maxsize=4096)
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
        self._numbers: dict[tuple[str, int], int] = {}
        self._next = itertools.count(NOWHERE + 1)

    def here(self) -> int:
        frame: FrameType | None = sys._getframe()
        while frame is not None:
            file = frame.f_code.co_filename
            if _is_users(file):
                place = (file, frame.f_lineno or 0)
                return self._numbers.get(place) or self._number(place)
            frame = frame.f_back
        return NOWHERE

    def _number(self, place: tuple[str, int]) -> int:
        number = next(self._next)
        self._trace.write(f'{{"site":[{number},{quote(place[0])},{place[1]}]}}\n')
        self._numbers[place] = number
        return number
