"""Runs first in every Python process of the recorded command, and then steps aside."""

import importlib.util
import os
import sys

import p2pfuzz_recorder


def _run_the_users_own() -> None:
    here = os.path.dirname(__file__)
    sys.path[:] = [entry for entry in sys.path if entry != here]
    ours = sys.modules.pop(__name__)
    if importlib.util.find_spec(__name__) is None:
        sys.modules[__name__] = ours
    else:
        importlib.import_module(__name__)


p2pfuzz_recorder.start()
_run_the_users_own()
