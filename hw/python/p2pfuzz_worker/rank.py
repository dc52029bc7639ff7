"""A rank's life: start, then one run after another."""

from __future__ import annotations

from typing import NoReturn

import torch

from . import world
from .describe import describe
from .execution import LIBRARY_STEPS, STEPS_PER_MARK, Execution, Resources
from .link import Link
from .messages import Formula, Start, Step, Trouble
from .payload import Payload
from .streams import Streams
from .verify import Verifier

_LARGE_RUN_BYTES = 16 << 20
_LONGEST_MESSAGE = 4000
_OUT_OF_MEMORY = ("can't allocate memory", "OUT_OF_DEVICE_MEMORY", "OUT_OF_HOST_MEMORY")
# A fault in a library's kernel surfaces in whichever call to the device comes next.
_DEVICE_FAULTS = ("CUDA error", "UR_RESULT_ERROR")


def serve(link: Link, backend: str) -> NoReturn:
    """Obeys the supervisor until it hangs up."""
    rank = Rank(link, backend, link.receive()[1])
    rank.describe()
    link.send("ready")
    # Without autograd's bookkeeping, the many small views cost a fifth less.
    with torch.inference_mode():
        while True:
            name, fields = link.receive()
            if name == "run":
                rank.run(fields["steps"], fields["streams"], dict(fields["formulas"]))
            else:
                link.send("healed", reads=rank.look_again())


class Rank:
    """A member of one launch."""

    def __init__(self, link: Link, backend: str, start: Start) -> None:
        self._link, self._backend, self._start = link, backend, start
        self._last: Execution | None = None
        self._wrong_reads: set[int] = set()
        config = start["config"]
        torch.set_num_threads(1)
        if backend == "gloo":
            world.share_cores()
        world.set_environment(backend, start, link.address)
        device = world.choose_device(backend, start)
        payload = Payload(device, config)
        payload.self_test(config)
        groups = world.join(backend, device, start, link)
        sizes = [start["world"]["ranks"], *map(len, start["world"]["groups"])]
        self._facts = world.transport_facts(backend)
        self._resources = Resources(
            device=device,
            groups=groups,
            dtypes={name: getattr(torch, long) for name, long in config["dtypes"].items()},
            payload=payload,
            streams=Streams(payload, config),
            verifier=Verifier(payload, config, link.note_progress),
            # oneCCL 2021 writes past an all-reduce with under 16 bytes for each member.
            operands=[torch.zeros(4 * size, device=device) for size in sizes],
            link=link,
            no_floats=config["no_floats"],
            no_views=config["no_views"],
        )

    def describe(self) -> None:
        device, prefixes = self._resources.device, self._start["setting_prefixes"]
        self._link.send("described", **describe(self._backend, device, prefixes, self._facts))

    def run(self, steps: list[Step], streams: list[int], formulas: dict[int, Formula]) -> None:
        """Takes the steps, compares, and reports."""
        link = self._link
        cold = self._last is None
        link.step, kind = 0, ""
        try:
            self._last = None
            self._make_room(steps)
            execution = self._last = Execution(self._resources, steps, streams, formulas)
            for link.step, step in enumerate(steps):
                ((kind, operands),) = step.items()
                execution.take(link.step, kind, operands)
                if link.step % STEPS_PER_MARK == STEPS_PER_MARK - 1:
                    execution.note_progress()
            link.step, kind = len(steps), ""
            diffs, guard_hits = execution.verify()
        except Trouble:
            raise
        except Exception as error:
            self._give_up(error, kind)
        self._wrong_reads = {diff["read"] for diff in diffs}
        if self._backend != "gloo" and (cold or diffs):
            self.describe()  # A communicator loads more libraries as it is made.
        link.end_run("done", diffs=diffs, guard_hits=guard_hits)

    def look_again(self) -> list[int]:
        """The last run's wrong reads whose data has arrived since."""
        return self._last.healed(self._wrong_reads) if self._last else []

    def _make_room(self, steps: list[Step]) -> None:
        """Empties a GPU's cache, but only if torch might otherwise have to in mid-run.

        That would synchronize, and could hang a sound schedule. A real free has set off defects
        of its own, and no reproducer shows it, so the report says when there has been one.
        """
        device = self._resources.device
        if device.type == "cpu":
            return
        needed = sum(
            step[kind]["len"] for step in steps for kind in step.keys() & {"alloc", "read"}
        )
        if needed > _LARGE_RUN_BYTES and 2 * needed > world.free_memory(device):
            torch.get_device_module(device).empty_cache()
            self._facts["empty-cache"] = "called before a run, as the GPU was nearly full"
            self.describe()

    def _give_up(self, error: Exception, kind: str) -> NoReturn:
        """Blames the library only for what it can have done."""
        message = f"{type(error).__name__}: {error}"[:_LONGEST_MESSAGE]
        exhausted = isinstance(error, MemoryError | torch.OutOfMemoryError)
        if exhausted or any(sign in message for sign in _OUT_OF_MEMORY):
            raise Trouble("refused", f"the schedule needs more memory than there is: {message}")
        if "average operation is not supported" in message:  # oneCCL has only some
            raise Trouble("refused", message)
        if kind not in LIBRARY_STEPS and not any(sign in message for sign in _DEVICE_FAULTS):
            raise error
        self._link.end_run("error", step=self._link.step, message=message)
        self._link.linger()
