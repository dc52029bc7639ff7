"""A rank's streams. They are numbered as in the plan, and kept from run to run."""

from __future__ import annotations

from typing import Any

import torch

from .messages import Config, Formula
from .payload import Payload

DEFAULT, HOST = 0, 1
"""The host has a stream too, for its own reads and writes. It waits for each at once."""


class Streams:
    """Each has its own maker of payloads, since a maker's scratch memory can't be shared."""

    def __init__(self, payload: Payload, config: Config) -> None:
        self._device, self._config = payload.device, config
        self._gpu: Any = torch.get_device_module(self._device)
        self._streams = [self._gpu.current_stream()]
        self._payloads = [payload]
        self.current = DEFAULT

    def __getitem__(self, stream: int) -> Any:
        return self._streams[stream]

    @property
    def payload(self) -> Payload:
        """What fills buffers on the current stream."""
        return self._payloads[self.current]

    def make_up_to(self, last: int) -> None:
        """That synchronizes the device, so it is done before anything is posted."""
        while len(self._streams) <= last:
            self._streams.append(self._gpu.Stream())
            self._payloads.append(Payload(self._device, self._config))
            self._gpu.synchronize()

    def set_formulas(self, formulas: dict[int, Formula]) -> None:
        """Gives every maker of payloads the formulas of a run."""
        for payload in self._payloads:
            payload.formulas = formulas

    def use(self, stream: int) -> None:
        """Makes `stream` the one that torch queues work on."""
        if stream != self.current:
            self._gpu.set_stream(self._streams[stream])
            self.current = stream
