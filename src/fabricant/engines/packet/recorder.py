"""Samples every port as a run goes on. A run's length is not known, so intervals double whenever there are too many."""

import numpy as np

from fabricant.base.arrays import Array, Floats
from fabricant.engines.packet.state import State
from fabricant.engines.run import Telemetry

_MOST_INTERVALS, _FEWEST_INTERVALS = 256, 16
_MOST_CELLS = 2**23
_QUEUE = 1


def paused_s(s: State, now_s: float) -> Floats:
    """By arc, with a pause that has not ended."""
    waiting_s = np.maximum(0, now_s - s.tallies["paused_at_s"]) * (s.ports["blocked"] > 0)
    return np.asarray(s.tallies["paused_s"] + waiting_s)


def peak_queue_bytes(s: State) -> Floats:
    return np.asarray(s.ports["peak_s"] / s.ports["s_per_byte"])


class Recorder:
    def __init__(self, arcs: int, interval_s: float) -> None:
        self.peak_queue_bytes = np.zeros(arcs)
        self._interval_s, self._ends_s = interval_s, [0.0]
        self._most = 2 * int(np.clip(_MOST_CELLS // arcs, _FEWEST_INTERVALS, _MOST_INTERVALS) // 2)
        self._samples: list[Array] = []
        self._totals = np.zeros((6, arcs))

    @property
    def due_s(self) -> float:
        return (len(self._samples) + 1) * self._interval_s

    def sample(self, s: State, now_s: float) -> None:
        ports, tallies = s.ports, s.tallies
        promised_s = np.maximum(0, ports["free_s"] - now_s)
        # A packet counts as sent when it starts, so take off what is still to go.
        busy_s = ports["sent_bytes"] * ports["s_per_byte"] - promised_s
        totals = np.stack(
            [busy_s, 0 * busy_s, tallies["marks"], tallies["trims"], tallies["drops"], paused_s(s, now_s)]
        )
        sample = (totals - self._totals).astype(np.float32)
        sample[_QUEUE] = peak_queue_bytes(s)
        self.peak_queue_bytes = np.maximum(self.peak_queue_bytes, sample[_QUEUE])
        ports["peak_s"], self._totals = promised_s + s.queues["bytes"].sum(axis=1) * ports["s_per_byte"], totals
        self._samples.append(sample)
        self._ends_s.append(now_s)
        if len(self._samples) == self._most:
            self._samples = [_merged(*both) for both in zip(self._samples[::2], self._samples[1::2], strict=True)]
            self._interval_s, self._ends_s = 2 * self._interval_s, self._ends_s[::2]

    def telemetry(self, origin_s: float) -> Telemetry:
        length_s = np.diff(self._ends_s)
        busy_s, *others = np.stack(self._samples, axis=1)
        load = np.clip(busy_s / np.maximum(length_s, 1e-15)[:, None].astype(np.float32), 0, 1)
        return Telemetry(np.array(self._ends_s[1:]) + origin_s, length_s, load, *others)


def _merged(first: Array, second: Array) -> Array:
    merged = first + second
    merged[_QUEUE] = np.maximum(first[_QUEUE], second[_QUEUE])
    return np.asarray(merged)
