"""The worker's three roles. Nothing here imports torch before a failure to can be reported."""

from __future__ import annotations

import gc
import json
import signal
import traceback
from collections.abc import Iterator
from contextlib import contextmanager

from . import forker, install
from .link import Link
from .messages import Trouble


def main(role: str, argument: str) -> None:
    """`role` is `probe` with a label for its answer, or `rank` or `forker` with a backend."""
    if role == "probe":
        print(f"\n{argument}{json.dumps({'Ok': install.probe()})}", flush=True)
    else:
        _work(argument, forks=role == "forker")


def _work(backend: str, *, forks: bool) -> None:
    # As an exception, an interrupt would wait for the library's call and then look like a crash.
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    if forks:
        link = Link()
        with _reporting_trouble(link):
            _load(backend)
            forker.serve(link)
    link = Link()
    link.watch()
    with _reporting_trouble(link):
        _load(backend)
        from . import rank

        rank.serve(link, backend)


def _load(backend: str) -> None:
    """Does what is slow and touches no device, so that forked ranks needn't."""
    install.require(backend)
    from . import rank  # noqa: F401

    # Otherwise each full collection walks all of torch, and copies a forked rank's pages.
    gc.freeze()


@contextmanager
def _reporting_trouble(link: Link) -> Iterator[None]:
    try:
        yield
    except Trouble as trouble:
        link.end_run("failed", kind=trouble.kind, message=str(trouble))
        link.linger()
    except Exception:
        message = f"the torch worker failed:\n{traceback.format_exc()}"
        link.end_run("failed", kind="failed", message=message)
        link.linger()
